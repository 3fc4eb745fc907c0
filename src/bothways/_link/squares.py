"""Penalised least squares, with its terms and widths learnt."""

from functools import cached_property

import numpy as np

from bothways._link.draft import Draft
from bothways._link.equations import Sum
from bothways._link.search import Search
from bothways._link.settling import Loss, Settled, settle
from bothways._link.terms import One
from bothways._regression.laplace import Curvature
from bothways._util.arrays import Array, weighted_quantiles

HUBER = 2.0  # standard deviations, beyond which a residual pulls no harder
_UPDATES, _FIRST_UPDATES = 2, 4
_OF_A_WIDTH, _OF_A_PAIR = 0.5, 2.5  # degrees of freedom that choosing one takes
_LEAST_VARIANCE, _MOST_LEVERAGE = 1e-14, 0.9  # the first is a share of the target's
_FAR, _MOST_REFITS = 8, 6  # times the residual that 1 row in 20 passes


def without_far(residual: Array, weight: Array) -> Array:
    """Mark the rows that are no gross outliers."""
    return (
        np.abs(residual)
        <= _FAR * weighted_quantiles(np.abs(residual), weight, np.array(0.95)) + 1e-6
    )


class _Squares(Loss):
    def __init__(
        self, search: Search, draft: Draft, target: Array, weight: Array, n_rows: float
    ) -> None:
        self.inputs = draft.equations.at(search.catalogue.bases)
        self.target, self.weight, self.n_rows = target, weight, n_rows

    def slope(self, point: Array) -> tuple[float, Array]:
        error = self.inputs.times(point)[0] - self.target
        return self.weight @ error**2 / 2, self.inputs.pulled((self.weight * error)[None])

    def curvature(self, point: Array) -> Curvature:
        nothing = np.empty((0, len(self.weight)))
        return self.inputs.curvature(self.weight[None, None], np.empty((0, 0)), lambda _: nothing)

    def dispersion(self, loss: float) -> float:
        return max(2 * loss / max(self.n_rows - 1, 1), _LEAST_VARIANCE)


class LeastSquares:
    """A fit of a target that has a variance of about 1. Rows of weight 0 take no part."""

    def __init__(
        self,
        search: Search,
        target: Array,
        weight: Array,
        draft: Draft | None = None,
        precision: Array | float = 1.0,
        n_updates: int = _UPDATES,
    ) -> None:
        if draft is None:
            draft = Draft.empty()
            draft = draft.including(
                [(0, term) for term in (One(), *search.plain)], search.first_width
            )
            draft = search.with_effects(draft)
            n_updates += _FIRST_UPDATES
        self.search, self.target, self.weight, self.precision = search, target, weight, precision
        self._loss = _Squares(search, draft, target, weight * precision, weight.sum())
        settled: Settled = settle(self._loss, draft, n_updates, search.effort.least_line)
        self.draft, self._laplace, self.variance = settled
        self.residual = target - self._loss.inputs.times(self.draft.point)[0]

    @property
    def sum(self) -> Sum:
        return Sum(self.draft.equations, self.draft.point)

    def robust(self, precision: Array | float = 1.0) -> Array:
        """Lower the precision of rows far from the fit as Huber does, and more for gross ones."""
        size = np.abs(self.residual) * np.sqrt(precision)
        usual = without_far(self.residual, self.weight)
        in_sample = max(self.weight @ (self.residual**2 * self.precision), 1e-300)
        bar = HUBER * np.sqrt(self.variance * (usual * self.weight @ size**2) / in_sample)
        return precision * np.minimum(1, (bar + 1e-300) / (size + 1e-300)) ** (2 - usual)

    def beside_outliers(self) -> "LeastSquares":
        """Refit until gross outliers no longer swell the variance."""
        fit = self
        for _ in range(_MOST_REFITS):
            squares = fit.weight * fit.precision * fit.residual**2
            if squares @ without_far(fit.residual, fit.weight) >= 0.8 * squares.sum():
                break
            fit = fit.reweighted(1.0)
        return fit

    def grown(self, *, pairs: bool) -> "LeastSquares":
        """Refit with further terms, if the residuals ask for any."""
        precision = self.robust()
        residual = (self.residual * precision / self.variance**0.5)[None]
        draft = self.search.grown(
            self.draft, residual, precision[None], self.weight, [0], pairs=pairs
        )
        if draft is self.draft or self.variance <= _LEAST_VARIANCE:
            return self
        return LeastSquares(self.search, self.target, self.weight, draft, precision)

    def reweighted(self, precision: Array | float) -> "LeastSquares":
        return LeastSquares(
            self.search, self.target, self.weight, self.draft, self.robust(precision), 1
        )

    @cached_property
    def _variances(self) -> Array:
        inputs = self._loss.inputs
        return self._laplace.variances_of(inputs.rough, inputs.marks)

    def mean_leverage(self, n_seen: Array) -> float:
        return float(np.average(self._variances * self._loss.weight / n_seen, weights=self.weight))

    def left_out(self, n_seen: Array) -> Array:
        """Return each row's residual from the fit without one of its observations."""
        leverage = self._variances * self._loss.weight / n_seen
        # Each width was learnt from these rows too, and each pair was picked among many.
        n_pairs = sum(len(term.columns) > 1 for term in self.draft.equations.terms)
        n_choices = _OF_A_WIDTH * len(np.unique(self.draft.widths[2:])) + _OF_A_PAIR * n_pairs
        optimism = np.sqrt(1 + 2 * n_choices / self._loss.n_rows)
        return self.residual * optimism / (1 - np.minimum(leverage, _MOST_LEVERAGE))
