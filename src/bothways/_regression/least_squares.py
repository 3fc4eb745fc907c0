"""Quick, robust likelihoods of a mean and of a scale, on which terms are chosen for a number."""

from copy import copy

import numpy as np

from bothways._regression.draft import Draft
from bothways._regression.hessian import Hessian
from bothways._regression.laplace import Laplace
from bothways._regression.predictor import DesignMatrix
from bothways._regression.smoothing import Likelihood
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, weighted_quantiles

HUBER = 2.0  # standard deviations, beyond which a residual pulls no harder
_GROSS = 8  # times the residual that 1 row in 20 passes; no usual tail reaches so far
LEAST_SD = 1e-7  # of a residual, as a share of the target's: the precision of a Hessian
_MOST_LEVERAGE = 0.9
_SIZE_DISPERSION = np.pi / 2 - 1  # the squared coefficient of variation of a normal's size


def are_usual(residual: Array, weight: Array) -> Array:
    """Mark the rows that are no gross outliers."""
    size = np.abs(residual)
    return size <= _GROSS * weighted_quantiles(size, weight, np.array(0.95)) + 10 * LEAST_SD


class LeastSquares(Likelihood):
    """A target of variance about 1, whose errors are in proportion to a `scale`.

    Rows far from the draft's fit weigh less, as Huber has it, and gross outliers next to nothing.
    """

    def __init__(
        self,
        bases: Bases,
        target: Array,
        weight: Array,
        scale: Array | float,
        draft: Draft,
        huber: float = HUBER,
    ) -> None:
        self.design, self.target, self.bases = DesignMatrix(draft.predictor, bases), target, bases
        self.weight, self.n_rows, self.scale = weight, weight.sum(), scale
        size = np.abs(self.residual(draft.point)) / scale + 1e-100
        usual = are_usual(size, weight)
        bar = huber * np.sqrt(np.average(size**2, weights=weight * usual))
        self.precision = np.minimum(1, bar / size) ** (2 - usual) / scale**2

    def with_design(self, draft: Draft) -> "LeastSquares":
        """Keep the rows' weights, for other terms."""
        other = copy(self)
        other.design = DesignMatrix(draft.predictor, self.bases)
        return other

    def residual(self, point: Array) -> Array:
        return self.target - self.design.times(point)[0]

    def gradient(self, point: Array) -> tuple[float, Array]:
        pull = self.weight * self.precision * (residual := self.residual(point))
        return pull @ residual / 2, -self.design.pulled(pull[None], np.float32)

    def hessian(self, point: Array) -> Hessian:
        return self.design.hessian((self.weight * self.precision)[None, None])

    def residuals(self, point: Array) -> tuple[Array, Array]:
        return (self.residual(point) * self.precision)[None], self.precision[None]

    def dispersion(self, loss: float) -> float:
        return max(2 * loss / max(self.n_rows - 1, 1), LEAST_SD**2)

    def left_out(self, point: Array, laplace: Laplace, n_seen: Array) -> Array:
        """Return each row's residual from the fit without one of its observations."""
        variance = laplace.covariances_of_sums(self.design.single, self.design.indicators)[:, 0, 0]
        leverage = variance * self.weight * self.precision / n_seen
        return self.residual(point) / (1 - np.minimum(leverage, _MOST_LEVERAGE))


class LogScale(Likelihood):
    """A gamma regression of the sizes of residuals, with a log link."""

    def __init__(self, bases: Bases, size: Array, weight: Array, draft: Draft) -> None:
        self.design, self.size = DesignMatrix(draft.predictor, bases), size
        self.weight, self.n_rows = weight / _SIZE_DISPERSION, weight.sum()

    def _ratio(self, point: Array) -> tuple[Array, Array]:
        log_mean = self.design.times(point)[0].clip(-200, 200)
        return self.size * np.exp(-log_mean), log_mean

    def gradient(self, point: Array) -> tuple[float, Array]:
        ratio, log_mean = self._ratio(point)
        return self.weight @ (ratio + log_mean), self.design.pulled(self.weight * (1 - ratio)[None])

    def hessian(self, point: Array) -> Hessian:
        return self.design.hessian(self.weight[None, None])

    def residuals(self, point: Array) -> tuple[Array, Array]:
        score = (self._ratio(point)[0] - 1)[None] / _SIZE_DISPERSION
        return score, np.full(score.shape, 1 / _SIZE_DISPERSION)
