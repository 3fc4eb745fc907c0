"""What every estimator with a PyMC graph shares: parameters, uncertainty and ArviZ."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self

from bothways._data.partitions import read_sample
from bothways._data.reading import read_table
from bothways._data.rows import Batch, HeldRows, Rows, row_digest
from bothways._data.schema import Schema
from bothways._data.support import Request, Support
from bothways._data.table import UserTable
from bothways._data.target import NO_LABELS
from bothways._data.training import Survey
from bothways._data.training_set import training_rows
from bothways._estimators.base import Estimator
from bothways._inference.export import to_datatree
from bothways._inference.fitted import Fitted, GraphState
from bothways._inference.settings import Sampling, draw_seed, read_inference
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn


class Graphical[S: GraphState](Estimator[S], ABC):
    """An estimator that a PyMC graph defines."""

    inference: Any
    random_state: Any

    @property
    def params_(self) -> Any:
        """The mode, or the posterior mean: a labelled xarray.Dataset in the user's units."""
        return self._state.parameters().as_point()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the mode or the posterior, as `inference` asks.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            A NumPy array, a pandas or polars DataFrame, a Dask collection or, where the model
            takes it, a SciPy sparse matrix.
        y : array-like of shape (n_rows,)
            Labels of any type. None or NaN makes an unlabelled row. `Density` and `Chain`
            ignore it, and a `Regressor` takes numbers or dates.
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice, and weight 0 equals no row. Pass those of
            a survey through `bothways.survey_weights`.

        Returns
        -------
        self
        """
        sampling = read_inference(self.inference, self.random_state)
        survey, rows = self._read(X, self._labels(y), sample_weight)
        state = self._infer(survey, rows, sampling)
        sampled = sampling is not None and state.engine != "exact"
        fingerprint = self._fingerprint(rows, survey.schema) if sampled else None
        return self._keep(Fitted(survey.schema, survey.target, state, fingerprint))

    def build_model(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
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
            A classifier's `y` is observed as class indices, and a joint model observes the
            columns too. Gaps and missing labels are summed out, except in a `Chain`.
        """
        y = self._labels(y)
        if self.__sklearn_is_fitted__() and self._fit_is_current():
            try:
                rows = self._rows_as_fitted(X, y, sample_weight)
            except ValueError as cause:
                graph = self._build(*self._read(X, y, sample_weight))
                warn(f"This graph is a fresh one, in which the fit's draws mean nothing. {cause}")
                return graph
            return self._state.graph(rows)
        return self._build(*self._read(X, y, sample_weight))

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
        if (y := self._labels(y)) is not NO_LABELS and (X is None) != (y is None):
            raise ValueError("to_arviz takes the training X and y together, or neither.")
        rows = None if X is None else self._known_rows(X, y, sample_weight)
        return to_datatree(self._fit, rows, groups, by_column)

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
        from bothways._inference.reading import read_draws

        state = self._state
        draws = read_draws(tree, state.prior_model(), state.needed_variables())
        n_draws, seed = len(next(iter(draws.values.values()))), draw_seed(self.random_state)
        sampling = Sampling(n_draws // draws.chains, draws.chains, seed)
        return self._holding(
            replace(self._fit, state=state.with_posterior(draws, sampling), fingerprint=None)
        )

    def _rows_as_fitted(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        known = self._fit.schema.names
        if extra := [name for name in read_table(X).names or () if known and name not in known]:
            raise ValueError(f"The fit has no column {listed(extra)}.")
        return HeldRows(self._known_rows(X, y, sample_weight)[0])

    def _request(self, header: UserTable) -> Request:
        """Say how each column is to be read."""
        return Request.of([(slice(None), Support())], len(header.dtypes))

    @abstractmethod
    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> S:
        """Fit the model."""

    def _labels(self, y: Any) -> Any:
        return y

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        sample = read_sample(X, y, sample_weight)
        return training_rows(sample, self._survey(sample), y is not NO_LABELS)

    def _survey(self, sample: Any) -> Survey:
        return sample.survey(self._request(sample.header))

    @abstractmethod
    def _build(self, survey: Survey, rows: Rows) -> Any:
        """Return the graph, with constants taken from these rows."""

    def _keep(self, fitted: Fitted[S]) -> Self:
        """Take on a fit that the present settings describe."""
        self._fitted = replace(fitted, settings=self._settings("inference"))
        return self

    def _fit_is_current(self) -> bool:
        return repr(self._fit.settings) == repr(self._settings("inference"))

    def _settings(self, *without: str) -> dict[str, Any]:
        """Copy the arguments, but for the seed."""
        names = sorted(vars(self).keys() - {"random_state", *without})
        return {name: copy(vars(self)[name]) for name in names if name[0] != "_"}

    def _fingerprint(self, rows: Rows, schema: Schema) -> tuple[str, float]:
        return repr(self._settings()), float(rows.sum(row_digest))

    def _known_rows(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Batch, Array]:
        """Encode training rows again; also return their positions among the user's."""
        schema, sample = self._fit.schema, self._aligned(X, y, sample_weight)
        sample = sample.labelled() if schema.complete else sample
        rows = sample.encode(schema, self._fit.target)
        rows.X.refuse_unseen()
        return rows.whole(), sample.positions
