"""The Joint estimator."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags

from bothways._core.shortcuts import Trait
from bothways._data.decoding import decode
from bothways._data.encoding import Encoded
from bothways._data.rows import Batch, HeldRows
from bothways._data.schema import Schema, column_names
from bothways._data.support import Kind, Request
from bothways._data.table import UserTable
from bothways._data.target import NO_LABELS, NO_TARGET, Target
from bothways._data.training import TrainingSet
from bothways._data.training_set import training_rows
from bothways._data.validation import validate
from bothways._estimators.classifier import Classifier, row_labels
from bothways._estimators.logistic import LogisticRegression
from bothways._estimators.queryable import Queryable
from bothways._generative.engines import infer
from bothways._generative.identifiers import warn_of_identifiers
from bothways._generative.network import Network, request_for
from bothways._generative.state import GenerativeState
from bothways._inference.fitted import Fitted
from bothways._inference.settings import draw_seed
from bothways._joint.fitting import fit_by_em
from bothways._joint.state import JointState
from bothways._storage.models import storable
from bothways._util.arguments import interval_tails
from bothways._util.arrays import Array, dense, group_rows, members
from bothways._util.messages import Absent, listed, progress
from bothways._util.scores import log, softmax
from bothways.families import Family
from bothways.families._independent import ByDtype

_NO_GRAPH = (
    "its conditional may be any classifier, so it has no graph and no posterior. Ask "
    "conditional_ about complete rows, or use a generative model"
)


def _offers(method: str) -> Callable[[Any], bool]:
    return lambda joint: hasattr(joint.conditional, method)


@storable
class Joint(Queryable[JointState], Classifier[JointState]):
    """P(y | x) from any classifier, times P(x) from a family: a joint distribution.

    Rows with gaps are learnt from by EM, and unlabelled rows inform the marginal. In answers,
    gaps are integrated over p(missing | observed): exactly where they are few and discrete,
    and otherwise by seeded Monte Carlo.

    Parameters
    ----------
    conditional : classifier with predict_proba
        It is cloned, and given tables in the container and dtypes of training.
    marginal : bothways.families.Family, optional
        By default numbers are one correlated Gaussian, and other columns are independent. With
        a histogram, a tree or a mixture, P(x) is the sum over the classes of a generative model.
        The conditional sees columns as the marginal reads them: 0 or 1 under `Bernoulli`.
    random_state : int or numpy.random.Generator, optional
        Seeds the Monte Carlo integration.
    """

    build_model = Absent(_NO_GRAPH)
    to_arviz = Absent(_NO_GRAPH)
    predict_proba_draws = Absent(_NO_GRAPH)
    prob_interval = Absent(_NO_GRAPH)
    imputations = Absent(_NO_GRAPH)
    with_posterior = Absent(_NO_GRAPH)

    def __init__(
        self, conditional: Any, marginal: Family | None = None, random_state: Any = None
    ) -> None:
        self.conditional = conditional
        self.marginal = marginal
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.conditional, "__sklearn_tags__"):
            tags.classifier_tags = (
                get_tags(self.conditional).classifier_tags or tags.classifier_tags
            )
        return tags

    @property
    def conditional_(self) -> Any:
        """The fitted clone of `conditional`."""
        return self._state.conditional

    @property
    def params_(self) -> Any:
        """The mode of the marginal's parameters: a labelled xarray.Dataset."""
        parameters = self._state.marginal.parameters().as_point()
        return (
            parameters.squeeze("class", drop=True)
            if parameters.sizes.get("class") == 1
            else parameters
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the conditional and the marginal.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            None or NaN makes an unlabelled row, which informs the marginal.
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice.

        Returns
        -------
        self
        """
        if not hasattr(self.conditional, "predict_proba"):
            raise TypeError(
                f"conditional must be a classifier with predict_proba; got {self.conditional!r}."
            )
        seed, sample = draw_seed(self.random_state), TrainingSet.read(X, y, sample_weight)
        survey = self._with_subjects(sample.survey(self._request(sample.table)), sample)
        survey, rows = training_rows(sample, survey)
        schema, batch = survey.schema, rows.whole()
        warn_of_identifiers(Network.without_classes(self._family(), schema), rows, schema)
        refit = partial(self._fit_marginal, schema=schema, target=survey.target)
        conditional, marginal = fit_by_em(
            self.conditional, refit(batch), refit, batch, schema, survey.target.classes, seed
        )
        state = JointState(conditional, marginal, schema, np.flatnonzero(~schema.empty), seed)
        return self._keep(Fitted(schema, survey.target, state))

    @Absent("its conditional has no posterior draws").unless(_offers("predict_proba_draws"))
    def predict_interval(self, X: Any, prob: float = 0.95) -> Any:
        """Return the conditional's posterior interval of P(y | x), averaged over any gaps.

        The marginal stays at its mode, and completed training rows count as observed, so the
        interval is somewhat narrow where gaps are many.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        prob : float, default=0.95

        Returns
        -------
        xarray.DataArray of dims (row, class, bound)
        """
        tails, conditional = interval_tails(prob), self.conditional_

        def draws(table: Any) -> Array:
            found = conditional.predict_proba_draws(table).to_numpy()
            return found.reshape(-1, *found.shape[2:]).swapaxes(0, 1)

        def of_gappy(state: JointState, row: Array) -> Array:
            mean, correction = state.averaged(row, draws)
            return np.quantile(softmax(log(mean * correction), axis=1), tails, axis=0).T

        return self._over_gaps(X, partial(conditional.predict_interval, prob=prob), of_gappy)

    @Absent("its conditional has none").unless(_offers("explain"))
    def explain(self, X: Any) -> Any:
        """Return the conditional's terms of the log-odds, averaged over any gaps.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (row, class, term)
        """
        explain = self.conditional_.explain
        return self._over_gaps(X, explain, lambda state, row: state.averaged(row, explain)[0])

    def _over_gaps(
        self, X: Any, of_whole: Callable[[Any], Any], of_gappy: Callable[[JointState, Array], Array]
    ) -> Any:
        encoded, state = self._encode(X), self._state
        cells, inputs = dense(encoded[:]), state.inputs
        gaps, new = np.isnan(cells[:, inputs]), _new_groups(encoded, slice(None))
        filled = np.where(
            np.isnan(cells), np.where(state.schema.has_levels, 0, state.schema.low), cells
        )
        answer = of_whole(decode(filled, state.schema, inputs.tolist()))
        for i in progress(rows := np.flatnonzero(gaps.any(1)), "Integrating gaps", len(rows)):
            answer.data[i] = of_gappy(state.with_new_groups(new[i]), cells[i])
        encoded.warn_of_unseen()
        return answer.assign_coords(row=row_labels(X, encoded.n_rows))

    def with_marginal(self, X: Any, sample_weight: Any = None) -> Self:
        """Return a copy with the same conditional, and P(x) fitted to other rows.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        Joint
        """
        old, sample = self._fit.schema, self._aligned(X, NO_LABELS, sample_weight)
        new = sample.survey(self._request(replace(sample.table, names=old.names))).schema
        if new.n_rows and (lost := np.flatnonzero(new.empty & ~old.empty)).size:
            raise ValueError(f"Column {listed(old.named(lost))} is entirely missing from X.")
        # The levels of both worlds stay known, but only the new rows say what varies.
        new = new.counted_as((both := old + new).dates)
        low, high = np.where(old.empty, np.nan, [new.low, new.high])
        schema = replace(both, n_rows=new.n_rows, low=low, high=high)
        validate(schema, NO_TARGET, sample.table.faults)
        marginal = self._fit_marginal(sample.encode(schema, NO_TARGET).whole(), schema, NO_TARGET)
        conditional = deepcopy(self.conditional_)
        state = replace(self._state, conditional=conditional, marginal=marginal, schema=schema)
        return self._holding(Fitted(schema, self._fit.target, state))

    def _family(self) -> Family:
        return ByDtype((), covariance="full") if self.marginal is None else self.marginal

    def _request(self, header: UserTable) -> Request:
        """Read columns as the marginal does, but the conditional's groups always as levels."""
        request, conditional = request_for(self._family(), header), self.conditional
        groups = conditional._groups(header) if isinstance(conditional, LogisticRegression) else []
        open_kinds = Kind.ANY, Kind.GUESSED, Kind.LEVELS
        if numbers := [j for j in groups if request.kind[j] not in (*open_kinds, Kind.BINARY)]:
            raise ValueError(
                f"Column {listed(column_names(header.names, numbers))} is in groups, but the "
                "marginal reads it as numbers. Give it a family of levels, such as Categorical()."
            )
        request.kind[[j for j in groups if request.kind[j] in open_kinds]] = Kind.GROUPS
        return request

    @staticmethod
    def _scores(state: JointState, encoded: Encoded, rows: slice) -> Array:
        """A gap is one of the known groups, and a new group is none of them."""
        X, new = encoded[rows], _new_groups(encoded, rows)
        if not new.any():
            return state.scores(X)
        scores = np.empty((len(state.labels), len(new)))
        for alike in members(group_rows(new)[1]):
            scores[:, alike] = state.with_new_groups(new[alike[0]]).scores(X[alike])
        return scores

    def _fit_marginal(self, batch: Batch, schema: Schema, target: Target) -> GenerativeState:
        network = Network.without_classes(self._family(), schema)
        if network.features.having(Trait.FLEXIBLE) and target is not NO_TARGET:
            network = Network.lay_out(self._family(), schema, target, None)
        else:
            batch = batch._replace(y=np.zeros_like(batch.y))
        return infer(network, HeldRows(batch), bool((batch.y < 0).any()), None)


def _new_groups(encoded: Encoded, rows: slice) -> Array:
    """Mark the cells (rows, columns) of groups that training never saw."""
    new = np.zeros((len(range(encoded.n_rows)[rows]), encoded.schema.n_columns), bool)
    for j, unseen in encoded.unseen_cells.items():
        new[:, j] = unseen[rows] & (encoded.schema.kind[j] == Kind.GROUPS)
    return new
