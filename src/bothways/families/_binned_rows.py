"""The density of rows under a forest of tables over bins and levels."""

from collections.abc import Iterator

import numpy as np

from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways.families._distribution import Distribution, LevelGaps, levels_by_blocks
from bothways.families._math.binning import Binning
from bothways.families._math.forest import Forest, Tables


class BinnedRows(Distribution):
    """Tables (draws, classes, entries). The shapes within bins say nothing of the class."""

    def __init__(
        self, binning: Binning, forest: Forest, probability: Array, *, by_column: bool
    ) -> None:
        self.binning, self.by_column, self._models = binning, by_column, probability.shape[:2]
        self.tables = Tables(forest, probability.reshape(-1, forest.n_entries))
        self.cells_per_row = 2 * len(self.tables.probability)

    def log_density(self, X: Array) -> Array:
        return self.discriminants(X) + self.binning.log_shape(X)

    def discriminants(self, X: Array) -> Array:
        return self.tables.log_probability(self.binning.codes(X)).T.reshape(*self._models, len(X))

    def terms(self, X: Array) -> Array:
        if not self.by_column:
            return super().terms(X)
        terms = self.tables.log_entries[self.tables.forest.entries(self.binning.codes(X))]
        for j, bins in self.binning.bins.items():
            terms[:, j] += np.nan_to_num(bins.log_shape(X[:, j]))[:, None]
        return terms.transpose(2, 0, 1).reshape(*self._models, *X.shape)

    def mean(self, X: Array) -> Array:
        n_models, codes = len(self.tables.probability), self.binning.codes(X)
        filled = np.tile(X, (n_models, 1, 1))
        for block in row_blocks(len(X), self.tables.cells_per_gappy_row, WORK_CELLS):
            each = np.ones((block.stop - block.start, n_models))
            for j, rows, posterior in self.tables.marginals(codes[block], each):
                if j in self.binning.bins:
                    filled[:, block.start + rows, j] = (posterior @ self.binning.bins[j].means).T
        return filled.reshape(*self._models, *X.shape)

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        codes, weight = self.binning.codes(X), share.reshape(-1, len(X)).T

        def of_block(rows: slice) -> Iterator[LevelGaps]:
            for j, gappy, posterior in self.tables.marginals(codes[rows], weight[rows]):
                if sizes[j]:
                    yield j, gappy, np.einsum("rms->rs", posterior)

        return levels_by_blocks(
            of_block, len(X) * int(sizes.any()), self.tables.cells_per_gappy_row
        )

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        codes = self.binning.codes(X)
        for rows in row_blocks(len(X), self.binning.sizes.sum() / 4, WORK_CELLS):
            codes[rows] = self.tables.draw(codes[rows], y[rows], rng)
        return self.binning.fill(X, codes, rng)
