"""Correlated normal and Student t columns, with gaps integrated out.

Gaps are handled through the precision P: the missing cells M of a row have covariance
inv(P[M, M]) given the rest. Only a matrix as large as the row's gaps is ever factorised,
and rows with equally many gaps go through in one batch, whatever their patterns.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bothways._data.region import Region
from bothways._data.rows import Batch
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    by_row_blocks,
    dot_rows,
    group_rows,
    has_gaps,
    members,
    row_blocks,
)
from bothways._util.triangular import inverse_root, log_diagonal
from bothways.families._distribution import Distribution, LinearScores
from bothways.families._math.box import Boxed, Elliptical
from bothways.families._math.level_sets import lower_density_mass
from bothways.families._math.standard import log_kernel

_WORTH_SHARING = 4096  # cells of factorisation saved that pay for a batch of one pattern


class MultivariateNormal(Distribution):
    """Means (draws, classes, columns) and covariances (draws, classes or 1, columns, columns).

    With `dof` (classes or 1, 1) the rows are Student t, with scale `covariance` times
    `factor` (classes, 1).
    """

    by_column = False

    def __init__(
        self, mean: Array, covariance: Array, dof: Array | None = None, factor: Array | None = None
    ) -> None:
        self.location, self.covariance, self.dof, self.factor = mean, covariance, dof, factor
        self.whitener = inverse_root(covariance)
        self._shared = covariance.shape[1] == 1
        self._centre = mean.mean((0, 1))
        self.cells_per_row = mean.size / (mean.shape[-1] if self._shared and dof is None else 1)

    @cached_property
    def precision(self) -> Array:
        return self.whitener.mT @ self.whitener

    @cached_property
    def _whitened_mean(self) -> Array:
        return self.whitener @ (self.location - self._centre)[..., None]

    @cached_property
    def _log_root(self) -> Array:
        return log_diagonal(self.whitener)[..., None]

    def log_density(self, X: Array) -> Array:
        return by_row_blocks(self._log_density, X, self.location.size)

    def _log_density(self, X: Array) -> Array:
        if has_gaps(X):
            offset, log_root = self._complete_for_every_class(X)
            whitened = self.whitener @ offset.mT
            size = np.count_nonzero(~np.isnan(X), axis=1)
            return np.where(size > 0, self._score(whitened, size, self._log_root + log_root), 0)
        whitened = dot_rows(self.whitener, X - self._centre)
        whitened = np.subtract(
            whitened, self._whitened_mean, out=None if self._shared else whitened
        )
        return self._score(whitened, X.shape[1], self._log_root)

    def _score(self, whitened: Array, size: Array | int, log_root: Array) -> Array:
        distance = np.einsum("...ij,...ij->...j", whitened, whitened)
        if self.factor is not None:
            distance, log_root = distance / self.factor, log_root - size / 2 * np.log(self.factor)
        return log_kernel(distance, size, self.dof) + log_root

    @cached_property
    def _linear(self) -> tuple[Array, Array, bool] | None:
        """Slopes and intercepts about the centre, and whether X must be centred first."""
        if self.dof is not None or not self._shared:
            return None
        slope = (self.whitener.mT @ self._whitened_mean)[..., 0]
        intercept = -np.square(self._whitened_mean).sum(-2) / 2
        return slope, intercept, bool((np.abs(slope) @ np.abs(self._centre) > 1e4).any())

    def discriminants(self, X: Array) -> Array:
        if self._linear is None:
            return self.log_density(X)
        slope, intercept, far = self._linear
        scores = dot_rows(slope, X - self._centre if far else X)
        scores += intercept if far else intercept - (slope @ self._centre)[..., None]
        if (gappy := np.isnan(scores[0, 0])).any():
            scores[..., gappy] = self.log_density(X[gappy])
        return scores

    def linear(self) -> LinearScores | None:
        if self._linear is None:
            return None
        slope, intercept = self._linear[0][0], self._linear[1][0, :, 0]
        return LinearScores(slope, intercept - slope @ self._centre, self.location[0])

    def mean(self, X: Array) -> Array:
        offset, _ = self._complete_for_every_class(X)
        return np.where(np.isnan(X), offset + self.location[:, :, None], X)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = X.copy()
        for rows, missing, mean, root in self._conditionals(X, y):
            noise = _times(root.mT, rng.standard_normal(mean.shape))
            filled[rows[:, None], missing] = mean + noise
        return filled

    def restricted(self, region: Region) -> Boxed:
        shape = self.location.shape
        scale = self.covariance * (1 if self.factor is None else self.factor[..., None])
        dof = None if self.dof is None else np.broadcast_to(self.dof[:, 0], shape[:2])
        vectors = Elliptical(self.location, np.broadcast_to(scale, (*shape, shape[-1])), dof)
        return Boxed(self, vectors, region)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        # With gaps integrated out, a cell's precision loses what the gaps explain of it.
        gaps, offset = np.isnan(X), self._complete_for_every_class(X)[0]
        pull = offset @ self.precision
        precision = self.precision.diagonal(0, -2, -1)[:, :, None].repeat(len(X), 2)
        for rows, missing in _gap_batches(gaps, self.precision[..., 0].size):
            root = inverse_root(self.precision[..., missing[:, :, None], missing[:, None, :]])
            precision[:, :, rows] -= np.square(root @ self.precision[..., missing, :]).sum(-2)
        pvalues, distance = np.ones(X.shape), (pull * offset).sum(-1)
        for j, cells in enumerate(X.T):
            if not (seen := np.flatnonzero(~gaps[:, j])).size:
                continue
            variance, dof = 1 / precision[:, :, seen, j], None
            shift = pull[:, :, seen, j] * variance
            if self.dof is not None and self.factor is not None:
                dof = self.dof + np.count_nonzero(~gaps[seen], axis=1) - 1
                rest = np.maximum(distance[..., seen] - shift**2 / variance, 0)
                variance = variance * (self.dof * self.factor + rest) / dof
            conditional = cells[seen] - shift, np.sqrt(variance), dof
            pvalues[seen, j] = lower_density_mass(cells[seen], scores[..., seen], *conditional)
        return pvalues

    def expect(self, batch: Batch) -> tuple[Array, Array]:
        """Fill gaps with their means, and sum their weighted covariances as `precision` is."""
        X, y, weight = batch
        filled, shape = X.copy(), self.precision.shape[1:]
        spread = np.zeros(self.precision[0].size)
        for rows, missing, mean, root in self._conditionals(X, y):
            filled[rows[:, None], missing] = mean
            mass = weight[rows] if len(root) == len(rows) else weight[rows].sum(keepdims=True)
            where = self._matrix(y[rows[: len(root)]]), missing[:, :, None], missing[:, None, :]
            cells = np.ravel_multi_index(where, shape).ravel()
            spread += np.bincount(
                cells, (mass[:, None, None] * root.mT @ root).ravel(), len(spread)
            )
        return filled, spread.reshape(shape)

    def _matrix(self, y: Array) -> Array:
        return (np.zeros_like(y) if self._shared else y)[:, None, None]

    def _conditionals(self, X: Array, y: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield rows, their gaps, and the gaps' mean and covariance root' root in class y."""
        gaps, precision, location = np.isnan(X), self.precision[0], self.location[0, y]
        offset = np.where(gaps, 0, X - location)
        pull = np.empty_like(offset)
        for k, rows in enumerate(members(self._matrix(y).ravel())):
            pull[rows] = offset[rows] @ precision[k]
        for rows, missing in _gap_batches(gaps, 1, None if self._shared else y):
            matrix = self._matrix(y[rows[: len(missing)]])
            root = inverse_root(precision[matrix, missing[:, :, None], missing[:, None, :]])
            cells = rows[:, None], missing
            yield rows, missing, location[cells] - _times(root.mT, _times(root, pull[cells])), root

    def _complete_for_every_class(self, X: Array) -> tuple[Array, Array]:
        """Return X - mean with gaps at their conditional means, and half their log det."""
        gaps = np.isnan(X)
        offset = np.where(gaps, 0, X - self.location[:, :, None])
        pull = offset @ self.precision
        log_root = np.zeros((*self.precision.shape[:2], len(X)))
        for rows, missing in _gap_batches(gaps, log_root[..., 0].size):
            root = inverse_root(self.precision[..., missing[:, :, None], missing[:, None, :]])
            cells = (..., rows[:, None], missing)
            offset[cells] = -_times(root.mT, _times(root, pull[cells]))
            log_root[..., rows] = log_diagonal(root)
        return offset, log_root


def _times(matrices: Array, vectors: Array) -> Array:
    """Multiply vectors (..., rows, size) by matrices (..., rows or 1, size, size)."""
    if matrices.shape[-3] == 1:
        return vectors @ matrices[..., 0, :, :].mT
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _gap_batches(
    gaps: Array, n_matrices: int, y: Array | None = None
) -> Iterator[tuple[Array, Array]]:
    """Yield rows with equally many gaps, and the gaps' columns (rows, n_gaps).

    Rows that share a pattern, and a class if `y` is given, may share one row of columns.
    """
    n_gaps = np.count_nonzero(gaps, axis=1)
    rest = np.flatnonzero(n_gaps)
    if len(rest) * n_matrices * n_gaps.max(initial=0) ** 2 > _WORTH_SHARING:
        first, group = group_rows(gaps[rest])
        if y is not None:
            keys = group * (y.max() + 1) + y[rest]
            _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        saved = (np.bincount(group) - 1) * n_matrices * n_gaps[rest[first]] ** 2
        for common in np.flatnonzero(saved > _WORTH_SHARING):
            yield rest[group == common], np.flatnonzero(gaps[rest[first[common]]])[None]
        rest = rest[saved[group] <= _WORTH_SHARING]
    for count, equal in enumerate(members(n_gaps[rest])):
        for part in row_blocks(len(equal), n_matrices * count**2, WORK_CELLS // 4):
            rows = rest[equal[part]]
            yield rows, gaps[rows].nonzero()[1].reshape(-1, count)
