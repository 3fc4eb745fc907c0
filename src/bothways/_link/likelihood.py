"""The likelihood of a link's rows, where the sums only tilt its cells: a softmax."""

from functools import cached_property
from typing import Any

import numpy as np

from bothways._link.histograms import Histogram, normalised
from bothways._link.measure import Limits
from bothways._regression.distinct import DistinctDesign
from bothways._regression.hessian import Hessian
from bothways._regression.predictor import DesignMatrix, Predictor
from bothways._regression.smoothing import Likelihood
from bothways._regression.terms import Bases
from bothways._util.arrays import Array

_STALE = 0.04  # nats a row
# Where a column is nearly a formula, steps creep on towards it. This is a tenth of the half nat a
# coefficient by which a posterior draw lies under the mode.
CREEP = 0.05


class OfLink(Likelihood):
    """That of some rows, in a `dtype`: single precision does for a search, at half the cost."""

    creep = CREEP

    def __init__(
        self,
        histogram: Histogram,
        predictor: Predictor,
        bases: Bases,
        y: Array,
        weight: Array,
        limits: Limits,
        dtype: Any,
        side: Array | None = None,
    ) -> None:
        self.side = side  # of each row, where any is censored
        self.histogram, self.bases, self.y, self.weight = histogram, bases, y, weight
        self.limits, self.dtype, self.n_rows = limits, dtype, weight.sum()
        self.stale = _STALE * self.n_rows
        self.predictor = predictor
        self._last: tuple[Array, tuple[float, Array]] | None = None

    @cached_property
    def design(self) -> DesignMatrix:
        dtype = float if self.histogram.cells.placing else self.dtype  # a location needs all digits
        return DesignMatrix(self.predictor, self.bases, dtype)

    def gradient_once(self, point: Array) -> tuple[float, Array]:
        """Return it without laying out every function at every row."""
        self.design = DistinctDesign(self.predictor, self.bases)
        return self.gradient(point)

    def heights_and_sums(self, point: Array) -> tuple[Array, Array]:
        heights, coef = np.split(point, [len(self.histogram.base)])
        return heights, self.design.times(coef, self.dtype)

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        """Return each row's log density, and its derivatives by the logits and by the sums."""
        raise NotImplementedError

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._last is None or self._last[0] is not point:  # each descent starts where one ended
            log_density, by_logit, by_sum = self.by_row(point)
            weight = self.weight.astype(by_logit.dtype)
            gradient = np.append(by_logit @ weight, self.design.pulled(by_sum * weight, self.dtype))
            self._last = point, (-float(self.weight @ log_density), -gradient)
        return self._last[1]

    def gain(self, point: Array) -> float:
        """Return about how many nats a row the tilts tell."""
        raise NotImplementedError


class Softmax(OfLink):
    """That of the cells that the rows are in."""

    @cached_property
    def _placed(self) -> Any:
        return self.histogram.cells.place(self.y, self.y, self.limits)

    @cached_property
    def _observed(self) -> tuple[Array, Array]:
        return self._placed.codes(self.y), np.arange(len(self.y))

    def _probability(self, point: Array) -> Array:
        return self.histogram.tilted(self._placed, *self.heights_and_sums(point), self.dtype)

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        logits = self.histogram.logits(*self.heights_and_sums(point), self.dtype)
        own = logits[self._observed]
        probability, log_total = normalised(logits, self._placed.room)
        by_logit = np.negative(probability, out=probability)
        by_logit[self._observed] += 1
        return own - log_total, by_logit, self.histogram.scores.T.astype(self.dtype) @ by_logit

    def residuals(self, point: Array) -> tuple[Array, Array]:
        scores, probability = self.histogram.scores.astype(self.dtype), self._probability(point)
        mean = scores.T @ probability
        return scores[self._observed[0]].T - mean, (scores.T**2 @ probability - mean**2).clip(0)

    def hessian(self, point: Array) -> Hessian:
        scores, probability = self.histogram.scores, self._probability(point).astype(float)
        mean, weighted = scores.T @ probability, probability * self.weight
        products = np.tensordot(scores.T[:, None] * scores.T, probability, 1)
        own = np.diag((together := weighted @ probability.T).sum(1)) - together
        return self.design.hessian(
            (products - mean[:, None] * mean) * self.weight,
            own,
            lambda r: weighted * (scores[:, r, None] - mean[r]),
        )

    def gain(self, point: Array) -> float:
        before = self.weight @ self.histogram.base[self._observed[0]]
        return -(self.gradient(point)[0] + before) / self.n_rows
