"""Correlated normal and Student t columns, with gaps integrated out.

Gaps are handled through the precision P: the missing cells M of a row have covariance
inv(P[M, M]) given the rest. Only a matrix as large as the row's gaps is ever factorised,
and rows with equally many gaps go through in one batch, whatever their patterns.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bothways._core.distribution import Distribution, LinearScores
from bothways._data.region import Region
from bothways._data.rows import Batch
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    along_draws,
    by_row_blocks,
    dot_rows,
    group_rows,
    has_gaps,
    members,
    row_blocks,
)
from bothways._util.normal import log_kernel
from bothways._util.scores import beside_zeros
from bothways._util.triangular import inverse_root, invert_stacked, log_diagonal
from bothways.families._gaussian.box import Boxed, Elliptical
from bothways.families._gaussian.level_sets import lower_density_mass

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
        """Slopes and intercepts, and whether those are about the centre, as X must then be."""
        if self.dof is not None or not self._shared:
            return None
        slope = (self.whitener.mT @ self._whitened_mean)[..., 0]
        intercept = -np.square(self._whitened_mean).sum(-2) / 2
        far = bool((np.abs(slope) @ np.abs(self._centre) > 1e4).any())
        intercept = intercept if far else intercept - (slope @ self._centre)[..., None]
        return slope, intercept, far

    @cached_property
    def _affine(self) -> Array:
        assert self._linear is not None
        return along_draws(np.concatenate(self._linear[:2], -1))

    @cached_property
    def _quadratic(self) -> tuple[Array, Array, float] | None:
        """The log-odds of two classes as one form about the centre, where no digits are lost."""
        if self.dof is not None or self.whitener.shape[:2] != (1, 2):
            return None
        sd = np.sqrt(self.covariance[0].diagonal(0, 1, 2).max(0))
        if max(np.abs(self.whitener * sd).max(), np.abs(self._whitened_mean).max()) > 100:
            return None
        slope = (self.whitener.mT @ self._whitened_mean)[0, ..., 0]
        intercept = (self._log_root - np.square(self._whitened_mean).sum(-2) / 2)[0, :, 0]
        first, second = self.precision[0]
        return (first - second) / 2, slope[1] - slope[0], intercept[1] - intercept[0]

    def discriminants(self, X: Array) -> Array:
        if self._linear is not None:
            slope, intercept, far = self._linear
            rows = X - self._centre if far else X
            if len(slope) > 1:  # among draws, a column of ones costs less than a sum
                scores = dot_rows(self._affine, np.column_stack([rows, np.ones(len(X))]))
            else:
                scores = dot_rows(slope, rows)
                scores += intercept
        elif self._quadratic is not None and not has_gaps(X):
            (square, slope, constant), centred = self._quadratic, X - self._centre
            scores = np.einsum("ij,ij->i", centred @ square, centred) + (centred @ slope + constant)
            if np.isfinite(scores.sum()):  # two classes share one form; overflow needs each
                return beside_zeros(scores[None, None])
            return self.log_density(X)
        else:
            return self.log_density(X)
        if (gappy := np.isnan(scores[0, 0])).any():
            scores[..., gappy] = self.log_density(X[gappy])
        return scores

    def linear(self) -> LinearScores | None:
        if self._linear is None:
            return None
        (slope, *_), intercept, far = self._linear
        return LinearScores(
            slope, intercept[0, :, 0] - far * slope @ self._centre, self.location[0]
        )

    def mean(self, X: Array) -> Array:
        offset, _ = self._complete_for_every_class(X)
        return np.where(np.isnan(X), offset + self.location[:, :, None], X)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        (gaps, pull), filled, location = self._pull(X, y), X.copy(), self.location[0, y]
        for rows, missing in _gap_batches(gaps, 1, None if self._shared else y):
            matrix = self._matrix(y[rows[: len(missing)], None, None])
            cells = (rows[:, None], missing)
            root = inverse_root(self.precision[0, matrix, missing[:, :, None], missing[:, None, :]])
            whitened = rng.standard_normal(location[cells].shape) - _times(root, pull[cells])
            filled[cells] = location[cells] + _times(root.mT, whitened)
        return filled

    def restricted(self, region: Region, width: int) -> Boxed:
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
        scores = scores + self.discriminants(X)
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
        (gaps, pull), size = self._pull(X, y), X.shape[1]
        filled = np.ascontiguousarray(np.where(gaps, self.location[0, y], X))
        spread = np.zeros(self.precision[0].size)
        for rows, missing in _gap_batches(gaps, 1, None if self._shared else y):
            columns = np.ascontiguousarray(missing.T)  # rows go last, for long inner loops
            entries = ((self._matrix(y[rows[: len(missing)]]) * size + columns) * size)[
                :, None
            ] + columns
            covariance = invert_stacked(self.precision[0].take(entries))
            cells = rows * size + columns
            filled.reshape(-1)[cells] -= np.einsum("ijr,jr->ir", covariance, pull.take(cells))
            covariance *= weight[rows] if len(missing) == len(rows) else weight[rows].sum()
            spread += np.bincount(entries.ravel(), covariance.ravel(), len(spread))
        return filled, spread.reshape(self.precision.shape[1:])

    def _matrix(self, y: Array) -> Array:
        return np.zeros_like(y) if self._shared else y

    def _pull(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Return the gaps, and the precision times the observed offsets from the class's mean."""
        gaps = np.isnan(X)
        offset = np.where(gaps, 0, X - self.location[0, y])
        if self._shared:
            return gaps, offset @ self.precision[0, 0]
        for k, rows in enumerate(members(y)):
            offset[rows] = offset[rows] @ self.precision[0, k]
        return gaps, offset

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
            yield rows, (np.flatnonzero(gaps[rows]) % gaps.shape[1]).reshape(-1, count)
