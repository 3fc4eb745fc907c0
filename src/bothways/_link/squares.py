"""Penalised least squares, with its terms and widths learnt."""

from functools import cached_property

import numpy as np

from bothways._link.equations import Equations, Sum
from bothways._link.newton import Draft, Loss, Settled, settle
from bothways._link.search import Search
from bothways._link.terms import One
from bothways._regression.laplace import Curvature
from bothways._util.arrays import Array

HUBER = 2.0  # standard deviations, beyond which a residual pulls no harder
_UPDATES = 2
_CHOICES = (0, 0.5, 3)  # degrees of freedom of the intercept, of a term and of a pair
_LEAST_VARIANCE, _MOST_LEVERAGE = 1e-14, 0.9  # the first is a share of the target's


class _Squares(Loss):
    def __init__(
        self,
        search: Search,
        draft: Draft,
        target: Array,
        weight: Array,
        n_rows: float,
        variance: float,
    ) -> None:
        self.inputs = draft.equations.at(search.catalogue.X, search.catalogue.basis)
        self.target, self.weight, self.n_rows, self.variance = target, weight, n_rows, variance
        self.total_weight = np.inf

    def slope(self, point: Array) -> tuple[float, Array]:
        error = self.inputs.times(point)[0] - self.target
        return self.weight @ error**2 / 2, self.inputs.pulled((self.weight * error)[None])

    def curvature(self, point: Array) -> Curvature:
        nothing = np.empty((0, len(self.weight)))
        return self.inputs.curvature(self.weight[None, None], np.empty((0, 0)), lambda _: nothing)

    def dispersion(self, loss: float, n_determined: float) -> float:
        if loss:
            left = max(self.n_rows - n_determined, (1 - _MOST_LEVERAGE) * self.n_rows)
            self.variance = max(2 * loss / left, _LEAST_VARIANCE)
        return self.variance


class LeastSquares:
    """A fit of a target that has a variance of about 1. Rows of weight 0 take no part."""

    def __init__(
        self,
        search: Search,
        target: Array,
        weight: Array,
        draft: Draft | None = None,
        precision: Array | float = 1.0,
        variance: float = 1.0,
        n_updates: int = _UPDATES,
    ) -> None:
        if draft is None:
            effects = search.catalogue.effects(search.columns)
            draft = Draft.empty(Equations(1, (), np.empty((0, 2), int), effects))
            draft = draft.including([(0, term) for term in (One(), *search.plain)], 0.5)
        self.search, self.target, self.weight, self.precision = search, target, weight, precision
        self._loss = _Squares(search, draft, target, weight * precision, weight.sum(), variance)
        settled: Settled = settle(self._loss, draft, n_updates, search.effort.least_line)
        self.draft, self._laplace, self.variance = settled
        self.residual = target - self._loss.inputs.times(self.draft.point)[0]

    @property
    def sum(self) -> Sum:
        return Sum(self.draft.equations, self.draft.point)

    def robust(self, precision: Array | float = 1.0) -> Array:
        """Lower the precision of rows far from the fit, as Huber does."""
        size = np.abs(self.residual) * np.sqrt(precision)
        bar = HUBER * np.sqrt(
            self.variance
            * (self.weight @ size**2)
            / max(self.weight @ (self.residual**2 * self.precision), 1e-300)
        )
        return precision * np.minimum(1, (bar + 1e-300) / (size + 1e-300))

    def grown(self, *, pairs: bool) -> "LeastSquares":
        """Refit with further terms, if the residuals ask for any."""
        precision = self.robust()
        residual = (self.residual * precision / self.variance**0.5)[None]
        draft = self.search.grown(
            self.draft, residual, precision[None], self.weight, [0], pairs=pairs
        )
        if draft is self.draft or self.variance <= _LEAST_VARIANCE:
            return self
        return LeastSquares(self.search, self.target, self.weight, draft, precision, self.variance)

    def reweighted(self, precision: Array) -> "LeastSquares":
        return LeastSquares(
            self.search,
            self.target,
            self.weight,
            self.draft,
            self.robust(precision),
            self.variance,
            1,
        )

    @cached_property
    def _variances(self) -> Array:
        inputs = self._loss.inputs
        return self._laplace.variances_of(inputs.rough, inputs.marks)

    def left_out(self, n_seen: Array) -> Array:
        """Return each row's residual from the fit without one of its observations."""
        leverage = self._variances * self._loss.weight / n_seen
        # Each width was learnt from these rows too, and each pair was picked among many.
        n_choices = sum(_CHOICES[len(term.columns)] for term in self.draft.equations.terms)
        optimism = np.sqrt(1 + 2 * n_choices / self._loss.n_rows)
        return self.residual * optimism / (1 - np.minimum(leverage, _MOST_LEVERAGE))
