"""Normal and Student t columns that are independent given the class."""

from functools import cached_property

import numpy as np

from bothways._core.columnwise import Columnwise
from bothways._core.distribution import LinearScores
from bothways._util.arrays import Array, dot_rows, split_gaps
from bothways._util.normal import log_kernel, standard_log_tail
from bothways.families._gaussian.level_sets import lower_density_mass

_FAR = 1e3  # standard deviations, beyond which expanding the square cancels too many digits


class IndependentNormal(Columnwise):
    """Means (draws, classes, columns) and variances (draws, classes or 1, columns).

    With `dof` the columns are Student t, and `variance` is their squared scale.
    """

    def __init__(self, mean: Array, variance: Array, dof: Array | None = None) -> None:
        self.location, self.variance, self.dof = mean, variance, dof
        self._centre = mean.mean((0, 1))
        near = (np.square(mean - self._centre) < _FAR**2 * variance).all((0, 1))
        self._expands = near & (dof is None)
        self.cells_per_row = mean[..., 0].size * max(int((~self._expands).sum()), 1)

    @cached_property
    def _near_and_far(self) -> list[tuple[Array, "IndependentNormal"]]:
        return [
            (columns, IndependentNormal(self.location[..., columns], self.variance[..., columns]))
            for columns in (self._expands, ~self._expands)
        ]

    @cached_property
    def _polynomial(self) -> tuple[Array, Array, Array]:
        offset = self.location - self._centre
        constant = log_kernel(offset**2 / self.variance, 1) - np.log(self.variance) / 2
        return -0.5 / self.variance, offset / self.variance, constant

    def log_density(self, X: Array) -> Array:
        if not self._expands.any():
            return self.terms(X).sum(-1)
        if not self._expands.all():
            return np.add(
                *(part.log_density(X[:, columns]) for columns, part in self._near_and_far)
            )
        square, slope, constant = self._polynomial
        centred = X - self._centre
        scores = dot_rows(slope, centred)
        if np.isnan(scores[0, 0]).any():
            centred, gaps = split_gaps(centred)
            scores = dot_rows(slope, centred) - dot_rows(constant, gaps)
        with np.errstate(over="ignore"):
            scores += dot_rows(square, np.square(centred, out=centred))
        return scores + constant.sum(-1, keepdims=True)

    def terms(self, X: Array) -> Array:
        variance = self.variance[:, :, None]
        with np.errstate(over="ignore"):
            distance = np.square(X - self.location[:, :, None]) / variance
        dof = None if self.dof is None else self.dof[:, None]
        return np.where(np.isnan(X), 0, log_kernel(distance, 1, dof) - np.log(variance) / 2)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        sd = np.broadcast_to(np.sqrt(self.variance[0]), self.location.shape[1:])
        noise = rng.standard_normal(X.shape)
        return np.where(np.isnan(X), self.location[0, y] + sd[y] * noise, X)

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.location[:, :, None], X)

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        variance = np.broadcast_to(self.variance, self.location.shape)[:, y, j]
        dof = None if self.dof is None else np.broadcast_to(self.dof, self.location.shape[1:])[y, j]
        with np.errstate(over="ignore"):
            return standard_log_tail((x - self.location[:, y, j]) / np.sqrt(variance), dof, upper)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues, sd, scores = np.ones(X.shape), np.sqrt(self.variance), scores + self.log_density(X)
        for j, cells in enumerate(X.T):
            if (seen := np.flatnonzero(~np.isnan(cells))).size:
                dof = None if self.dof is None else self.dof[:, j, None]
                conditional = self.location[..., j, None], sd[..., j, None], dof
                pvalues[seen, j] = lower_density_mass(cells[seen], scores[..., seen], *conditional)
        return pvalues

    def linear(self) -> LinearScores | None:
        if self.dof is not None or self.variance.shape[1] > 1:
            return None
        _, slope, constant = self._polynomial
        return LinearScores(
            slope[0], constant[0].sum(1) - slope[0] @ self._centre, self.location[0]
        )
