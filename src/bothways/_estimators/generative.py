"""GenerativeClassifier: a class prior and one family."""

from copy import copy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bothways._core.factor import Factor
from bothways._data.partitions import read_sample
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.table import UserTable
from bothways._data.target import Target, read_labels
from bothways._data.totals import refuse_totals
from bothways._data.training import Survey
from bothways._data.training_set import require_classes
from bothways._data.validation import validate, warn_of_packed_dates
from bothways._estimators.classifier import Classifier
from bothways._estimators.graphical import Graphical
from bothways._estimators.logistic import LogisticRegression
from bothways._estimators.queryable import Queryable, component_proba
from bothways._generative.classes import class_factor, read_class_prior
from bothways._generative.engines import fresh_graph, infer
from bothways._generative.identifiers import warn_of_identifiers
from bothways._generative.independence import dependent_pairs
from bothways._generative.influence import warn_of_narrow_columns, warn_of_wild_row
from bothways._generative.linear import linear_scores
from bothways._generative.merging import Placed, merge_fits, not_poolable, require_statistics
from bothways._generative.network import Network, request_for, takes_sparse
from bothways._generative.reasons import ByColumn
from bothways._generative.state import GenerativeState
from bothways._inference.fitted import Fitted
from bothways._inference.mixing import mixture_weights
from bothways._inference.settings import Sampling, read_inference
from bothways._storage.models import storable
from bothways._util.arguments import read_flag
from bothways._util.arrays import Array
from bothways._util.messages import listed
from bothways.families import Family


@storable
class GenerativeClassifier(
    Queryable[GenerativeState], Graphical[GenerativeState], Classifier[GenerativeState]
):
    """The joint model P(y) P(x | y), for any family.

    Gaps are integrated out, and rows without a label are learnt from.

    Parameters
    ----------
    family : bothways.families.Family
        P(x | y) and its prior.
    class_prior : list or dict of label to float, optional
        Fixes P(y). By default it is estimated, under a Dirichlet(1) prior.
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
        The mode; the posterior by the fastest correct route; or always `pm.sample`.
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws.
    """

    def __init__(
        self,
        family: Family,
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.family = family
        self._set_shared(class_prior, inference, random_state)

    def _set_shared(self, class_prior: Any, inference: Any, random_state: Any) -> None:
        self.class_prior = class_prior
        self.inference = inference
        self.random_state = random_state

    def _family(self) -> Family:
        return self.family

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            family = self._family()
        except (TypeError, ValueError):  # bad settings are for `fit` to report
            return tags
        if isinstance(family, Family):
            kind = family.support.kind
            tags.input_tags.sparse = takes_sparse(family)
            tags.input_tags.positive_only = family.support.lower >= 0
            tags.input_tags.allow_nan = kind != "amounts"  # only whole rows of them
            # scikit-learn tries every classifier on continuous blobs.
            tags.classifier_tags.poor_score = kind in ("amounts", "binary")
        return tags

    @property
    def class_log_prior_(self) -> Array:
        """Log P(y): ndarray of shape (n_classes,)."""
        return self._state.class_scores()[:, 0]

    @property
    def class_count_(self) -> Array:
        """The weight of each class's rows: shape (n_classes,). EM shares out unlabelled ones."""
        return self._counted(self._state.network.classes)[:, 0].copy()

    def _counted(self, factor: Factor) -> Any:
        if factor.name not in (statistics := self._state.counted | self._state.statistics):
            raise AttributeError(f"This fit, by {self.engine_!r}, kept no counts.")
        return statistics[factor.name]

    def _parameter(self, name: str, constant: float | None = 0.0) -> Array:
        """Return a parameter of the only family, over all of the table's columns.

        A constant column gets `constant`, or else its own value; an ignored one gets NaN.
        """
        schema, index = self._fit.schema, self._state.network.features[0].columns.index
        if name not in self._state.point:
            raise AttributeError(f"There is no {name}: every column is constant.")
        value = self._state.point[name][0]
        fill = np.where(schema.empty, np.nan, schema.low if constant is None else constant)
        cells: Any = (..., index)
        if name == "covariance":
            fill, cells = fill + fill[:, None], (..., index[:, None], index)
        full = np.broadcast_to(fill, value.shape[: -fill.ndim] + fill.shape).copy()
        full[cells] = value
        return full

    def explain(self, X: Any, by_column: bool = False) -> Any:
        """Split each row's log-odds into a baseline and terms.

        Every term is centred over the classes, so the difference between two classes is its share
        of their log-odds. After a MAP fit, the softmax of the terms' sum is `predict_proba`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        by_column : bool, default=False
            Columns that interact share one term, as those of a tree do. True gives each its own:
            what it adds to those before it, in the tree's order or else the table's.

        Returns
        -------
        xarray.DataArray of dims (row, class, term)
        """
        read_flag("by_column", by_column)
        state: Any = ByColumn(self._state) if by_column else self._state
        return self._explanation(X, replace(self._fit, state=state))

    component_proba = component_proba

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. A conjugate model becomes exactly the fit on all rows so far.

        A batch may hold one class, new classes or new levels. Where the pooled fit would not
        be conjugate (unlabelled rows, gaps among correlated columns, a user's family or NUTS)
        this raises, and leaves the model as it was.

        Histograms, trees and mixtures keep the first batch's bins, edges and components, and warn
        of rows that those do not suit. After a MAP fit,
        a mixture or a tree with gaps goes on by incremental EM, which is not exact.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        classes : array-like of shape (n_classes,), optional
            Classes to include although no row has shown them yet.
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        earlier = [self._poolable("partial_fit")] if self.__sklearn_is_fitted__() else []
        sample = read_sample(X, y, sample_weight, earlier[0].schema.names if earlier else None)
        for fit in earlier:
            sample = sample.aligned(fit.schema, type(self).__name__)
        header = replace(sample.header, names=earlier[0].schema.names) if earlier else sample.header
        survey = self._with_subjects(sample.survey(self._request(header)), sample)
        if survey.n_unlabelled:
            require_classes(survey, 1)
            raise not_poolable("partial_fit", "unlabelled rows")
        schema, target = survey.schema, survey.target
        for fit in earlier:
            schema, target = fit.schema + schema, fit.target + target
        if classes is not None:
            target = target.including(Target.survey(read_labels(classes)).classes)
        if hasattr(self.class_prior, "keys"):
            named = read_labels(list(self.class_prior.keys()))
            target = target.including(Target.survey(named).classes)
        validate(schema := schema.with_units(), target, survey.faults)

        network = self._network(schema, target)
        if not network.features.are_conjugate:
            raise not_poolable("partial_fit", "a family with a prior or likelihood of its own")
        rows = sample.encode(schema, target) if survey.schema.n_rows else None
        if rows:
            refuse_totals(schema, rows)
        if rows and not earlier:
            warn_of_packed_dates(schema, rows)
        parts = [_placed(fit, target) for fit in earlier]
        state = merge_fits(network, parts, rows, self._exact_sampling("partial_fit"))
        return self._keep(Fitted(schema, target, state))

    def merge(self, other: "GenerativeClassifier") -> Self:
        """Return a new model: the fit on the rows of both.

        Parameters
        ----------
        other : GenerativeClassifier
            A conjugate fit of the same family to the same columns, in any order. It may have
            seen other levels and classes, but must have the same bins and edges.

        Returns
        -------
        GenerativeClassifier
            With this model's settings.
        """
        if not isinstance(other, GenerativeClassifier):
            raise TypeError(f"merge takes another generative classifier; got {other!r}.")
        mine, theirs = self._poolable("merge"), other._poolable("merge")
        priors = [fit.state.network.fixed_classes for fit in (mine, theirs)]
        if self._family() != other._family() or priors[0] != priors[1]:
            raise ValueError(f"merge needs one family and class_prior; got {self!r} and {other!r}.")
        order = mine.schema.positions(
            theirs.schema.names, theirs.schema.n_columns, type(self).__name__
        )
        if mine.schema.n_columns != theirs.schema.n_columns:
            extra = set(theirs.schema.named()).difference(mine.schema.named())
            raise ValueError(f"Only the other model has column {listed(extra)}.")
        schema = mine.schema + (theirs.schema if order is None else theirs.schema.reordered(order))
        target = mine.target + theirs.target
        validate(schema, target)
        parts = [_placed(mine, target), _placed(theirs, target, order)]
        state = merge_fits(
            self._network(schema, target), parts, None, self._exact_sampling("merge")
        )
        return self._holding(mine)._keep(Fitted(schema, target, state))

    def with_class_prior(self, p: Any) -> Self:
        """Return a copy under other class frequencies, with the same P(x | y).

        Parameters
        ----------
        p : list of shape (n_classes,), or dict of label to float

        Returns
        -------
        GenerativeClassifier
        """
        if p is None:
            raise ValueError("p must be a list or a dict of class probabilities; got None.")
        classes = self._fit.target.classes
        state = self._state.with_classes(class_factor(len(classes), read_class_prior(p, classes)))
        other = self._holding(self._fit).set_params(class_prior=copy(p))
        fit = replace(self._fit, state=state)
        return other._keep(fit) if self._fit_is_current() else other._holding(fit)

    def estimate_class_prior(self, X: Any) -> Array:
        """Estimate the class frequencies among unlabelled rows, by maximum likelihood.

        This assumes that P(x | y) is as it was in training.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_classes,)
            In the order of `classes_`, as `with_class_prior` takes it.
        """
        n_classes = len(self._fit.target.classes)
        likelihood = self.with_class_prior(np.full(n_classes, 1 / n_classes)).predict_proba(X)
        if not len(likelihood := np.asarray(likelihood)):
            raise ValueError("X has no rows to estimate the class frequencies from.")
        return mixture_weights(likelihood)

    def to_logistic(self) -> LogisticRegression:
        """Return the fitted logistic regression with the same probabilities on complete rows.

        Returns
        -------
        LogisticRegression

        Raises
        ------
        ValueError
            Where the log-odds are not linear, as with a variance for each class.
        """
        state, fit = self._state, self._fit
        design, coef, intercept = linear_scores(state.network, state.predictive, fit.schema)
        if not np.isfinite(intercept).all():
            impossible = listed(fit.target.classes[~np.isfinite(intercept)])
            raise ValueError(
                f"Class {impossible} has probability zero, so its log-odds are infinite."
            )
        return LogisticRegression._of_scores(design, fit.target, coef, intercept)

    def check_independence(self, X: Any, y: Any, *, level: float = 0.05) -> pd.DataFrame:
        """Find pairs of columns whose dependence within classes the model does not reproduce.

        The labelled rows are compared with tables replicated from the posterior, or from the
        mode after a MAP fit. The check is seeded, and sees association of ranks, of spreads
        and of levels.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        level : float, default=0.05
            The chance of reporting any pair at all where the model is right.

        Returns
        -------
        pandas.DataFrame
            One row for each pair that fails, worst first: `first`, `second`, `discrepancy`
            (in standard deviations of the replicates) and the family-wise `p_value`.
        """
        if not (isinstance(level, Real) and 0 < float(level) <= 1):
            raise ValueError(f"level must be above 0 and at most 1; got {level!r}.")
        batch, schema = self._known_rows(X, y)[0], self._fit.schema
        discrepancy, p_value = dependent_pairs(self._state, batch.take(batch.y >= 0), schema.sizes)
        first, second = np.nonzero(np.triu(p_value <= level, 1))
        pairs = {
            "first": schema.named(first.tolist()),
            "second": schema.named(second.tolist()),
            "discrepancy": discrepancy[first, second],
            "p_value": p_value[first, second],
        }
        return pd.DataFrame(pairs).sort_values("discrepancy", ascending=False, ignore_index=True)

    def _survey(self, sample: Any) -> Survey:
        return self._with_subjects(super()._survey(sample), sample)

    def _request(self, header: UserTable) -> Request:
        return request_for(self._family(), header)

    def _class_prior(self, target: Target) -> Any:
        return self.class_prior

    def _network(self, schema: Schema, target: Target) -> Network:
        return Network.lay_out(self._family(), schema, target, self._class_prior(target))

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> GenerativeState:
        schema, network = survey.schema, self._network(survey.schema, survey.target)
        state = infer(network, rows, survey.n_unlabelled > 0, sampling)
        warn_of_wild_row(
            state,
            rows,
            schema,
            lambda rest: infer(network, rest, bool((rest.whole().y < 0).any()), None),
        )
        warn_of_narrow_columns(state, rows, schema)
        warn_of_identifiers(network, rows, schema)
        return state

    def _build(self, survey: Survey, rows: Rows) -> Any:
        return fresh_graph(
            self._network(survey.schema, survey.target), rows, survey.n_unlabelled > 0
        )

    def _poolable(self, method: str) -> Fitted[GenerativeState]:
        require_statistics(self._state, method)
        if self._state.network.family != self._family():
            raise ValueError(f"The settings have changed since the fit, so {method} cannot go on.")
        return self._fit

    def _exact_sampling(self, method: str) -> Sampling | None:
        sampling = read_inference(self.inference, self.random_state)
        if sampling is not None and sampling.nuts is not None:
            raise not_poolable(method, "NUTS")
        return sampling


def _placed(fit: Fitted[GenerativeState], target: Target, order: Array | None = None) -> Placed:
    position = {label: k for k, label in enumerate(target.classes.tolist())}
    classes = np.array([position[label] for label in fit.target.classes.tolist()])
    return fit.state, classes, np.arange(fit.schema.n_columns) if order is None else order.argsort()
