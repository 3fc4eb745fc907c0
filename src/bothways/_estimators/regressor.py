"""The Regressor estimator."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from bothways._data.encoding import Encoded
from bothways._data.outcome import OutcomeSurvey, read_with_outcome
from bothways._data.reading import is_dask
from bothways._data.rows import Batch, Rows
from bothways._data.target import warn_if_shuffled
from bothways._data.training import Survey
from bothways._data.weights import read_weights
from bothways._estimators.classifier import labelled_bounds, row_labels
from bothways._estimators.graphical import Graphical
from bothways._inference.settings import Sampling, read_random_state
from bothways._link.explanation import mean_by_column
from bothways._link.regression import fit_regression
from bothways._link.state import RegressionState
from bothways._queries.confounding import checked_table
from bothways._queries.contrasts import Contrast, MeanPrediction, average_at
from bothways._regression.terms import Bases, gap_shares
from bothways._storage.models import storable
from bothways._util.arguments import interval_tails, read_shares
from bothways._util.arrays import Array, dense, require_room
from bothways._util.messages import distinct, listed, warn
from bothways._util.scores import log_mean_exp

_UNSEEN = "counts as the average level"


@storable
class Regressor(RegressorMixin, Graphical[RegressionState]):
    """P(y | x) for a number or a date, of any shape, with smooth effects on it.

    Columns may be numbers, levels or dates, and a gap is a value of its column. Curves, pairs and
    their prior scales are learnt, so there is nothing to tune, and units do not matter.

    Parameters
    ----------
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
        "posterior" is Laplace's normal approximation, moved from the mode to the mean.
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws.
    groups : "auto", column, list of columns or None, default="auto"
        The column, of any dtype, that names a row's subject or cluster; nested ones, outermost
        first. Each has random intercepts, and the innermost a random slope if it needs one.
    """

    _column_lists = ("groups",)  # which is stored as a list, whatever holds it

    def __init__(
        self, inference: Any = "map", random_state: Any = None, *, groups: Any = "auto"
    ) -> None:
        self.inference = inference
        self.random_state = random_state
        self.groups = groups

    @property
    def groups_(self) -> list[Hashable]:
        """The columns that name the groups, outermost first."""
        return self._fit.schema.named(self._state.groups)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the histogram and the terms, and find the mode or the posterior.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            A NumPy array, a pandas or polars DataFrame, or a Dask collection.
        y : array-like of shape (n_rows,)
            Numbers, dates or durations. Rows where it is missing are set aside.
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice, and weight 0 equals no row.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Return the mean of y for each row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            Floats, or dates where y holds dates.
        """
        return self._answer(X, self._state.means, (), self._state.outcome.means)

    def predict_quantiles(self, X: Any, q: Any) -> Array:
        """Return quantiles of y for each row. They never cross.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        q : float or array-like of shape (n_quantiles,)
            Each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, n_quantiles)
            With the sign, resolution and dtype of y.
        """
        return self._quantiles(X, read_shares(q))

    def predict_interval(self, X: Any, prob: float = 0.95) -> Any:
        """Return an equal-tailed interval for y itself, after either kind of fit.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        prob : float, default=0.95
            The probability between the bounds.

        Returns
        -------
        xarray.DataArray of dims (row, bound)
            `bound` is "lower" or "upper". Its attribute `long_name` states the level.
        """
        bounds = self._quantiles(X, interval_tails(prob), sized=True)
        rows = {} if is_dask(X) else {"row": row_labels(X, len(bounds))}
        return labelled_bounds(bounds, prob, rows, ("row",))

    def log_prob(self, X: Any, y: Any) -> Array:
        """Return log p(y | x), which is never -inf.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)

        Returns
        -------
        ndarray of shape (n_rows,)
            The probability of the value where y has a resolution, such as 0.01, and else a
            density. NaN where y is missing.
        """
        (encoded, values, _), state = self._with_outcome(X, y), self._state

        def of_block(rows: slice) -> Array:
            known = _inputs(encoded, rows), np.nan_to_num(values[rows])
            return log_mean_exp(state.log_densities(*known, state.few_points))

        found = encoded.map(of_block, state.cells_per_row, ())
        encoded.warn_of_unseen(_UNSEEN)
        return np.where(np.isnan(values), np.nan, found)

    def sample(self, X: Any, random_state: Any = None) -> Any:
        """Draw a y for each row. After a posterior fit, each call draws one set of parameters.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        random_state : int or numpy.random.Generator, optional
            Without it, every call gives new values.

        Returns
        -------
        array-like of shape (n_rows,)
            In the container and dtype of training.
        """
        rng, encoded, state = read_random_state(random_state), self._encode(X), self._state
        point = rng.choice(state.points, 1)

        def draw(X: Array) -> Array:
            return state.link.at(Bases(X), point).draw(rng)

        return state.outcome.column(self._over_blocks(draw, (), np.asarray, encoded), encoded.index)

    def explain(self, X: Any) -> Any:
        """Split each row's prediction into a baseline and a term for each column.

        The baseline is the prediction for an average row. The terms are in the units of y, or in
        days, and a pair is shared between its columns. After a MAP fit they add up to `predict`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (row, term)
        """
        encoded, state = self._encode(X), self._state
        terms = distinct(["baseline", *self._fit.schema.named()])
        require_room((encoded.n_rows, len(terms)), "The explanation", "Pass fewer rows.")
        split = partial(mean_by_column, state.link, state.points.mean(0))
        values = self._over_blocks(split, (len(terms),), state.outcome.parts, encoded)
        return xr.DataArray(
            values, {"row": row_labels(X, len(values)), "term": terms}, ("row", "term")
        )

    def contrast(
        self,
        X: Any,
        changes: Mapping[Hashable, Any] | None = None,
        scale: str = "difference",
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return how the mean prediction over X's rows changes, when columns are set to values.

        Rows count as those of new groups, so that it holds for the population that they come from.
        It refuses where gaps in the other columns could confound it.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        changes : dict of column to (before, after), optional
            Several columns change together. Without it, each number has a row for its mean
            slope, and each level in X has one against the commonest of its column.
        scale : {"difference", "ratio", "odds_ratio"}, default="difference"
            The last needs a y between 0 and 1. Dates differ in days.
        prob : float, default=0.95
            The probability between the bounds: Laplace's after a MAP fit, and posterior
            quantiles otherwise.

        Returns
        -------
        pandas.DataFrame
            Columns `estimate`, `lower`, `upper` and `se`.
        """
        state, asked = self._state, Contrast.read(self._fit.schema, changes, scale, prob)
        if (dates := state.outcome.dates) and dates.form.has_calendar and scale != "difference":
            raise ValueError(f"scale must be 'difference' where y holds dates; got {scale!r}.")
        cells = (cell for side in asked.sides for cell in side.items())
        if beyond := sorted({j for j, cell in cells if state.link.stops_before(j, cell)}):
            warn(
                f"changes takes column {listed(self._fit.schema.named(beyond))} beyond its "
                "training rows, where its effect is held at its last value."
            )
        index = pd.Index([f"{state.outcome.name}" + " in days" * bool(dates)], name="mean")
        blocks = self._blocks(X)
        if not any(j in state.groups for side in asked.sides for j in side):
            for block in blocks:
                block[:, state.groups] = -1
        shares = gap_shares(state.link.predictor.terms)
        return checked_table(asked, self._mean_at, blocks, index, shares, self._means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of y's variance that `predict` explains, on the rows that have a y.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        encoded, values, weight = self._with_outcome(X, y, sample_weight)
        if not (seen := ~np.isnan(values) & (weight > 0)).any():
            raise ValueError("There is nothing to score: no row has a y and a weight.")
        means = self._over_blocks(self._state.means, (), np.asarray, encoded)
        return float(r2_score(values[seen], means[seen], sample_weight=weight[seen]))

    def _with_outcome(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[Encoded, Array, Array]:
        encoded = self._encode(X)
        values = self._state.outcome.encode(y, encoded.n_rows)
        weight = read_weights(sample_weight, encoded.n_rows)
        warn_if_shuffled(X, y=y, sample_weight=sample_weight)
        return encoded, values, weight

    def _blocks(self, X: Any) -> list[Array]:
        (encoded := self._encode(X)).warn_of_unseen(_UNSEEN)
        return [_inputs(encoded, rows) for rows in encoded.blocks(self._state.cells_per_row)]

    def _means(self, X: Array) -> Array:
        means, outcome = self._state.means(X), self._state.outcome
        return np.outer(outcome.amounts(means) if outcome.dates else means, [-1, 1])

    def _mean_at(self, *where: Any) -> MeanPrediction:
        """Average in y's units, and put 1 - mean first, as a share has its other class."""
        value, varied, is_drawn = average_at(self._state.average, *where)
        if (outcome := self._state.outcome).dates:
            mean = outcome.amounts(value)
            varied = outcome.amounts(varied) if is_drawn else outcome.amounts(value + varied) - mean
            value = mean
        both = np.append(1 - value, value), np.hstack([is_drawn - varied, varied])
        return MeanPrediction(*both, is_drawn)

    def _quantiles(self, X: Any, levels: Array, *, sized: bool = False) -> Array:
        state = self._state
        quantiles = partial(_transposed, partial(state.quantiles, levels=levels))
        return self._answer(X, quantiles, levels.shape, state.outcome.values, sized=sized)

    def _answer(
        self,
        X: Any,
        of_block: Callable[[Array], Array],
        tail: tuple[int, ...],
        finish: Callable[[Array], Array],
        *,
        sized: bool = False,
    ) -> Array:
        answer = partial(
            self._holding(self._fit)._over_blocks if is_dask(X) else self._over_blocks,
            of_block,
            tail,
            finish,
        )
        return self._by_rows(X, answer, tail, finish(np.zeros(1)).dtype, sized=sized)

    def _over_blocks(
        self,
        of_block: Callable[[Array], Array],
        tail: tuple[int, ...],
        finish: Callable[[Array], Array],
        encoded: Encoded,
    ) -> Array:
        cells = encoded.map(
            lambda rows: of_block(_inputs(encoded, rows)), self._state.cells_per_row, tail
        )
        encoded.warn_of_unseen(_UNSEEN)
        return finish(cells)

    def _known_rows(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Batch, Array]:
        encoded, values, weight = self._with_outcome(X, y, sample_weight)
        encoded.refuse_unseen()
        kept = np.flatnonzero(~np.isnan(values) & (weight > 0))
        return Batch(
            np.column_stack([dense(encoded[:]), values]), np.zeros(len(values), int), weight
        ).take(kept), kept

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        return read_with_outcome(X, y, sample_weight, self.groups)

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> RegressionState:
        assert isinstance(survey, OutcomeSurvey)
        return fit_regression(survey.joined, survey.outcome, rows, sampling, survey.groups)

    def _build(self, survey: Survey, rows: Rows) -> Any:
        return self._infer(survey, rows, None).graph(rows)


def _inputs(encoded: Encoded, rows: slice) -> Array:
    """Return a block of rows, in which a new level is not a gap."""
    X = np.array(dense(encoded[rows]), order="F")
    for j, unseen in encoded.unseen_cells.items():
        X[unseen[rows], j] = -1
    return X


def _transposed(function: Callable[[Array], Array], X: Array) -> Array:
    return function(X).T
