"""The Regressor estimator."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from bothways._data.censoring import Censored, read_sides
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
_CURVES = "predict_cdf gives the risk by any time up to that."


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
    exposure : column, optional
        The time at risk, or any size to which the mean of a count or an amount is proportional.
    monotone : dict of column to 1 or -1, optional
        The mean and the quantiles never fall, or never rise, along that column. It is in no pair,
        and leaves the spread alone.
    """

    _column_lists = ("groups",)  # which is stored as a list, whatever holds it

    def __init__(
        self,
        inference: Any = "map",
        random_state: Any = None,
        *,
        groups: Any = "auto",
        exposure: Hashable = None,
        monotone: Mapping[Hashable, int] | None = None,
    ) -> None:
        self.inference = inference
        self.random_state = random_state
        self.groups = groups
        self.exposure = exposure
        self.monotone = monotone

    @property
    def groups_(self) -> list[Hashable]:
        """The columns that name the groups, outermost first."""
        return self._fit.schema.named(self._state.groups)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, censored: Any = None
    ) -> Self:
        """Learn the histogram and the terms, and find the mode or the posterior.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            A NumPy array, a pandas or polars DataFrame, or a Dask collection.
        y : array-like of shape (n_rows,)
            Numbers, dates or durations. Rows where it is missing are set aside.
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice, and weight 0 equals no row.
        censored : array-like of shape (n_rows,), optional
            True or "right" where the true y is larger, as when a follow-up ended without the
            event; "left" where it is smaller, as under a limit of detection; else False or "none".

        Returns
        -------
        self
        """
        return super().fit(X, Censored(y, censored), sample_weight)

    def build_model(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, censored: Any = None
    ) -> Any:
        """Return the PyMC model that defines this estimator. It needs no fit.

        A fitted model keeps its constants, so that its draws mean the same in the graph.

        Parameters
        ----------
        X, y, sample_weight, censored
            As for `fit`.

        Returns
        -------
        pymc.Model
        """
        return super().build_model(X, Censored(y, censored), sample_weight)

    def to_arviz(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: str | Iterable[str] | None = None,
        by_column: bool = False,
        *,
        censored: Any = None,
    ) -> Any:
        """Return the posterior for ArviZ, with further groups if given the training rows.

        Parameters
        ----------
        X, y, sample_weight, censored : optional
            As they were given to `fit`.
        groups : iterable of str, optional
            Which of "observed_data", "log_likelihood", "prior", "log_prior", "prior_predictive"
            and "posterior_predictive" to add. By default, all that exist where X is given.
        by_column : bool, default=False
            As for a classifier.

        Returns
        -------
        xarray.DataTree
            Its predictive draws are of the true y, which nothing censors.
        """
        y = y if y is None else Censored(y, censored)
        return super().to_arviz(X, y, sample_weight, groups, by_column)

    def predict(self, X: Any) -> Array:
        """Return the mean of y for each row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            Floats, or dates where y holds dates. After a fit to rows that are censored on the
            right, it is the mean restricted to the last follow-up, with a warning.
        """
        if self._state.follow_up:
            warn(f"predict gives the mean restricted to {_last(self._state)}. {_CURVES}")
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
            With the sign, resolution and dtype of y. Beyond the last follow-up they are NaN, with
            a warning; so after a fit to rows that are censored on the right, numbers are floats.
        """
        return self._quantiles(X, read_shares(q))

    def predict_cdf(self, X: Any, at: Any) -> Array:
        """Return P(y <= at) for each row: the risk by some times, or 1 less the survival.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        at : value of y, or array-like of shape (n_values,)

        Returns
        -------
        ndarray of shape (n_rows, n_values)
            NaN beyond the last follow-up, with a warning.
        """
        state = self._state
        if (is_beyond := (cells := state.outcome.thresholds(at)) > state.horizon).any():
            warn(f"The data say nothing beyond {_last(state)}, so predict_cdf is NaN there.")
        known: Any = partial(np.where, is_beyond, np.nan)
        return self._answer(X, partial(state.cdf, at=cells), cells.shape, known)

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

    def log_prob(self, X: Any, y: Any, *, censored: Any = None) -> Array:
        """Return log p(y | x), which is never -inf.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        censored : array-like of shape (n_rows,), optional
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The probability of the value where y has a resolution, such as 0.01, and else a
            density; of a censored row, that of all values beyond its y. NaN where y is missing.
        """
        (encoded, values, side, _), state = self._with_outcome(X, y, None, censored), self._state

        def of_block(rows: slice) -> Array:
            known = _inputs(encoded, rows), np.nan_to_num(values[rows]), side[rows]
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
            In the container and dtype of training. Draws stop at any last follow-up, with a
            warning.
        """
        rng, encoded, state = read_random_state(random_state), self._encode(X), self._state
        point = rng.choice(state.points, 1)

        def draw(X: Array) -> Array:
            return state.link.at(Bases(X), point).draw(rng)

        drawn = self._over_blocks(draw, (), np.asarray, encoded)
        if n_beyond := np.count_nonzero(drawn > state.horizon):
            warn(f"{n_beyond:,} draws lie beyond {_last(state)}, and are given as that.")
        return state.outcome.column(np.minimum(drawn, state.horizon), encoded.index)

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
        It refuses where gaps in the other columns could confound it. Means are restricted to any
        last follow-up, which the table's index then states.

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
        index = pd.Index([state.mean_name(" in days" * bool(dates))], name="mean")
        blocks = self._blocks(X)
        if not any(j in state.groups for side in asked.sides for j in side):
            for block in blocks:
                block[:, state.groups] = -1
        shares = gap_shares(state.link.predictor.terms)
        return checked_table(asked, self._mean_at, blocks, index, shares, self._means)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, censored: Any = None) -> float:
        """Return the share of y's variance that `predict` explains, on the rows that have a y.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
        censored : array-like of shape (n_rows,), optional
            As for `fit`. With it, the score is the mean of `log_prob`.

        Returns
        -------
        float
        """
        encoded, values, _, weight = self._with_outcome(X, y, sample_weight, None)
        if not (seen := ~np.isnan(values) & (weight > 0)).any():
            raise ValueError("There is nothing to score: no row has a y and a weight.")
        if censored is not None:
            return float(
                np.average(self.log_prob(X, y, censored=censored)[seen], weights=weight[seen])
            )
        if self._state.n_censored:
            warn(
                "The fit had censored rows, but score takes every y for exact. Pass it censored; "
                "in a search, enable metadata routing and call set_score_request(censored=True)."
            )
        means = self._over_blocks(self._state.means, (), np.asarray, encoded)
        values = np.minimum(values[seen], self._state.horizon)
        return float(r2_score(values, means[seen], sample_weight=weight[seen]))

    def _with_outcome(
        self, X: Any, y: Any, sample_weight: Any, censored: Any
    ) -> tuple[Encoded, Array, Array, Array]:
        """Encode X and y; also return the rows' sides and weights."""
        encoded = self._encode(X)
        values = self._state.outcome.encode(y, encoded.n_rows)
        side, weight = (
            read_sides(censored, ~np.isnan(values)),
            read_weights(sample_weight, len(values)),
        )
        if side.any() and self._state.has_exposure:
            raise ValueError("A model that has an exposure takes no censored rows.")
        warn_if_shuffled(X, y=y, sample_weight=sample_weight, censored=censored)
        return encoded, values, side, weight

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
        quantiles = partial(state.quantiles, levels=levels)
        finish = partial(_within_follow_up, state) if state.follow_up else state.outcome.values
        return self._answer(X, quantiles, levels.shape, finish, sized=sized)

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
        return self._by_rows(X, answer, tail, finish(np.empty((0, *tail))).dtype, sized=sized)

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
        y, censored = y
        encoded, values, side, weight = self._with_outcome(X, y, sample_weight, censored)
        encoded.refuse_unseen()
        if self._state.n_censored and censored is None:
            raise ValueError("The fit had censored rows. Pass censored too.")
        if side.any() and not self._state.n_censored:
            raise ValueError("censored marks some rows, but the fit had none such.")
        kept = np.flatnonzero(~np.isnan(values) & (weight > 0))
        return Batch(np.column_stack([dense(encoded[:]), values]), side, weight).take(kept), kept

    def _read(self, X: Any, y: Censored, sample_weight: Any) -> tuple[Survey, Rows]:
        return read_with_outcome(X, *y, sample_weight, self.groups, self.exposure, self.monotone)

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> RegressionState:
        assert isinstance(survey, OutcomeSurvey)
        return fit_regression(survey, rows, sampling)

    def _build(self, survey: Survey, rows: Rows) -> Any:
        return self._infer(survey, rows, None).graph(rows)


def _inputs(encoded: Encoded, rows: slice) -> Array:
    """Return a block of rows, in which a new level is not a gap."""
    X = np.array(dense(encoded[rows]), order="F")
    for j, unseen in encoded.unseen_cells.items():
        X[unseen[rows], j] = -1
    return X


def _last(state: RegressionState) -> str:
    return f"the last follow-up, {state.follow_up}"


def _within_follow_up(state: RegressionState, cells: Array) -> Array:
    if n_beyond := np.count_nonzero(is_beyond := cells > state.horizon):
        warn(f"{n_beyond:,} quantiles lie beyond {_last(state)}, and are NaN. {_CURVES}")
    return state.outcome.means(np.where(is_beyond, np.nan, cells))
