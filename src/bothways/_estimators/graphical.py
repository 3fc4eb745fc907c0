"""What every estimator with a PyMC graph shares: parameters, uncertainty and ArviZ."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bothways._data.encoding import Encoded
from bothways._data.partitions import read_sample
from bothways._data.rows import Batch, HeldRows, Rows, row_digest
from bothways._data.support import Request
from bothways._data.table import UserTable, is_dask
from bothways._data.training import Survey, TrainingSet
from bothways._estimators.base import Estimator
from bothways._estimators.classifier import Classifier, over_scores
from bothways._inference.draws import coordinate
from bothways._inference.export import to_datatree
from bothways._inference.settings import Sampling, draw_seed, read_inference
from bothways._inference.state import Fitted, GraphState
from bothways._util.arrays import Array, Matrix, require_room
from bothways._util.messages import distinct, listed, warn
from bothways._util.scores import softmax, softmax_quantiles


class Graphical[S: GraphState](Estimator[S]):
    """An estimator that a PyMC graph defines."""

    inference: Any
    random_state: Any

    @property
    def params_(self) -> Any:
        """The mode, or the posterior mean: a labelled xarray.Dataset in the user's units."""
        return self._state.parameters().as_point()

    def with_posterior(self, tree: Any) -> Self:
        """Return a copy that answers from the draws of any sampler or variational fit.

        Parameters
        ----------
        tree : xarray.DataTree
            With a posterior of the graph from this fitted model's `build_model`, edited or not.
            Its other variables are left out.

        Returns
        -------
        estimator
            Its `engine_` is "given".
        """
        from bothways._inference.given import read_draws

        state = self._state
        draws = read_draws(tree, state.prior_model(), state.needed_variables())
        n_draws, seed = len(next(iter(draws.values.values()))), draw_seed(self.random_state)
        sampling = Sampling(n_draws // draws.chains, draws.chains, seed)
        return self._holding(
            replace(self._fit, state=state.given(draws, sampling), fingerprint=None)
        )

    def _graph(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Build the graph with the fit's constants, where there is a fit and these rows suit it."""
        if self.__sklearn_is_fitted__() and repr(self._fit.settings) == repr(self._settings()):
            try:
                rows = self._rows_as_fitted(X, y, sample_weight)
            except ValueError as cause:
                graph = self._build(*self._read(X, y, sample_weight))
                warn(f"This graph is a fresh one, in which the fit's draws mean nothing. {cause}")
                return graph
            return self._rebuild(rows)
        return self._build(*self._read(X, y, sample_weight))

    def _rows_as_fitted(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        schema, sample = self._fit.schema, TrainingSet.read(X, y, sample_weight)
        if extra := [
            name for name in sample.table.names or () if schema.names and name not in schema.names
        ]:
            raise ValueError(f"The fit has no column {listed(extra)}.")
        rows = sample.aligned(schema, type(self).__name__).encode(schema, self._fit.target)
        rows.X.refuse_unseen()
        return HeldRows(rows.whole())

    @abstractmethod
    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        """Survey and check a whole training set, and encode it."""

    @abstractmethod
    def _build(self, survey: Survey, rows: Rows) -> Any:
        """Return the graph, with constants taken from these rows."""

    @abstractmethod
    def _rebuild(self, rows: Rows) -> Any:
        """Return the graph, with the fit's constants."""

    def _keep(self, fitted: Fitted[S]) -> Self:
        """Take on a fit that the present settings describe."""
        self._fitted = replace(fitted, settings=self._settings())
        return self

    def _settings(self) -> dict[str, Any]:
        """Copy the arguments that shape the graph."""
        names = vars(self).keys() - {"inference", "random_state"}
        return {name: copy(vars(self)[name]) for name in sorted(names) if name[0] != "_"}

    def _known_rows(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Batch, Array]:
        """Encode training rows again; also return their positions among the user's."""
        schema = self._fit.schema
        sample = TrainingSet.read(X, y, sample_weight, schema.names).aligned(
            schema, type(self).__name__
        )
        sample = sample.labelled() if schema.complete else sample
        rows = sample.encode(schema, self._fit.target)
        rows.X.refuse_unseen()
        return rows.whole(), sample.positions

    def _sampling(self, method: str) -> Sampling:
        if (sampling := self._state.sampling) is None:
            raise ValueError(
                f"{method} needs a posterior, and this model holds only a mode (MAP). "
                "Fit it with inference='posterior'."
            )
        return sampling


class GraphClassifier[S: GraphState](Graphical[S], Classifier[S], ABC):
    """A classifier that a PyMC graph defines."""

    @abstractmethod
    def _request(self, header: UserTable) -> Request:
        """Say how each column is to be read."""

    @abstractmethod
    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> S:
        """Fit the model."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the mode or the posterior, as `inference` asks.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            A NumPy array, a pandas or polars DataFrame, a Dask collection or, where the model
            takes it, a SciPy sparse matrix.
        y : array-like of shape (n_rows,)
            Labels of any type. None or NaN makes an unlabelled row.
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice, and weight 0 equals no row.

        Returns
        -------
        self
        """
        sampling = read_inference(self.inference, self.random_state)
        survey, rows = self._read(X, y, sample_weight)
        state = self._infer(survey, rows, sampling)
        sampled = sampling is not None and state.engine != "exact"
        fingerprint = self._fingerprint(rows) if sampled else None
        return self._keep(Fitted(survey.schema, survey.target, state, fingerprint))

    def build_model(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Return the PyMC model that defines this estimator. It needs no fit.

        A fitted model keeps its levels, centring and other constants, so that its draws mean the
        same in the graph. Other columns or new levels get a fresh graph, and a warning.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        pymc.Model
            With `y` observed as class indices and, in a joint model, `x` observed too. Gaps
            and missing labels are summed out.
        """
        return self._graph(X, y, sample_weight)

    def predict_proba_draws(self, X: Any) -> Any:
        """Return P(y | x) under every posterior draw.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (chain, draw, row, class)
        """
        sampling, encoded = self._sampling("predict_proba_draws"), self._encode(X)
        tail = (sampling.total, len(self._fit.target.classes))
        advice = "Pass fewer rows, or use predict_interval, which never holds them all."
        require_room((encoded.n_rows, *tail), "The probability draws", advice)
        draws = _over_draws(self._state, lambda s: softmax(s).transpose(2, 0, 1), tail, encoded)
        values = draws.reshape(-1, sampling.chains, sampling.draws, tail[1]).transpose(1, 2, 0, 3)
        leading = {"chain": np.arange(sampling.chains), "draw": np.arange(sampling.draws)}
        return xr.DataArray(
            values, leading | self._coords(X, encoded.n_rows), (*leading, "row", "class")
        )

    def predict_interval(self, X: Any, prob: float = 0.89) -> Any:
        """Return an equal-tailed posterior interval of P(y | x), in bounded memory.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        prob : float, default=0.89
            The posterior probability between the bounds.

        Returns
        -------
        xarray.DataArray of dims (row, class, bound)
            `bound` is "lower" or "upper".
        """
        self._sampling("predict_interval")
        finish, tail = (
            partial(softmax_quantiles, levels=interval_tails(prob)),
            (len(self.classes_), 2),
        )
        bounds = self._by_rows(X, partial(_over_draws, self._state, finish, tail), tail, sized=True)
        coords = self._coords(X, len(bounds)) | {"bound": ["lower", "upper"]}
        return xr.DataArray(bounds, coords, ("row", "class", "bound"))

    def explain(self, X: Any) -> Any:
        """Split each row's log-odds into a baseline and a term for each column.

        Columns that interact share one term. Every term is centred over the classes, so the
        difference between two classes is its share of their log-odds. After a MAP fit, the
        softmax of the terms' sum is `predict_proba`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (row, class, term)
        """
        schema, state, encoded = self._fit.schema, self._state, self._encode(X)
        owners = state.term_columns()
        order = sorted(
            range(len(owners)), key=lambda t: owners[t].min(initial=schema.n_columns) if t else -1
        )
        tail = (len(self._fit.target.classes), len(order))
        require_room((encoded.n_rows, *tail), "The explanation", "Pass fewer rows.")

        def centred_terms(block: Matrix) -> Array:
            terms = state.terms(block)[..., order]
            terms[:, np.isneginf(terms.sum(-1)).all(0), 1:] = 0  # an impossible row says nothing
            finite = np.isfinite(terms)
            return (terms - np.where(finite, terms, 0).sum(0) / finite.sum(0)).transpose(1, 0, 2)

        values = encoded.map(centred_terms, tail[0] * tail[1], tail)
        encoded.warn_of_unseen()
        names = [schema.named(owners[t].tolist()) for t in order[1:]]
        labels = distinct(["baseline", *(" & ".join(map(str, own)) for own in names)])
        return xr.DataArray(
            values, self._coords(X, encoded.n_rows) | {"term": labels}, ("row", "class", "term")
        )

    def to_arviz(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: str | Iterable[str] | None = None,
        by_column: bool = False,
    ) -> Any:
        """Return the posterior for ArviZ, with further groups if given the training rows.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
        y : array-like of shape (n_rows,), optional
        sample_weight : array-like of shape (n_rows,), optional
            As they were given to `fit`.
        groups : iterable of str, optional
            Which of "observed_data", "log_likelihood", "prior", "log_prior", "prior_predictive"
            and "posterior_predictive" to add. By default, all that exist where X is given.
        by_column : bool, default=False
            Gives each column its own variables, so that ArviZ's plots keep units apart. Levels
            are integers, and the `standard_` variables are left out.

        Returns
        -------
        xarray.DataTree
            A generative model's log likelihood is that of x and y together, and is named
            "joint": compare models with `bothways.compare`. In the posterior predictive, x is
            drawn given each row's label, and y given each row's x.
        """
        self._sampling("to_arviz")
        if (X is None) != (y is None):
            raise ValueError("to_arviz takes the training X and y together, or neither.")
        rows = None if X is None else self._known_rows(X, y, sample_weight)
        return to_datatree(self._fit, rows, groups, by_column)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        sample = read_sample(X, y, sample_weight)
        return self._training_rows(sample, self._request(sample.header))

    def _fingerprint(self, rows: Rows) -> tuple[str, float]:
        settings = {k: v for k, v in self.get_params(deep=False).items() if k != "random_state"}
        return repr(settings), float(rows.sum(row_digest))

    def _coords(self, X: Any, n_rows: int) -> dict[str, Any]:
        rows = {} if is_dask(X) else {"row": row_labels(X, n_rows)}
        return rows | {"class": coordinate(self._fit.target.coordinate)}


def row_labels(X: Any, n_rows: int) -> Array:
    """Label rows by a plain pandas index, or else by position."""
    indexed = isinstance(X, pd.DataFrame) and X.index.nlevels == 1
    return X.index.to_numpy() if indexed else np.arange(n_rows)


def _over_draws(state: GraphState, finish: Any, tail: tuple[int, ...], encoded: Encoded) -> Array:
    scorer = state.scorer(lambda: encoded[:])
    return over_scores(
        state, scorer.discriminants, scorer.cells_per_row, finish, tail, float, encoded
    )


def interval_tails(prob: Any) -> Array:
    """Return the two quantiles that bound an equal-tailed interval."""
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must lie between 0 and 1; got {prob!r}.")
    return (1 + np.array([-1, 1]) * float(prob)) / 2
