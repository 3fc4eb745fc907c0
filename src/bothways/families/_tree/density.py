"""The density of rows under a forest of tables over bins and levels."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from bothways._core.distribution import Distribution, LevelGaps, level_pvalues, levels_by_blocks
from bothways._data.region import Region
from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways._util.scores import log, shares_of_all
from bothways.families._tree.coding import Coding
from bothways.families._tree.forest import Forest, Tables


class TreeRows(Distribution):
    """Tables (draws, classes, entries). The shapes within bins say nothing of the class."""

    def __init__(
        self, coding: Coding, forest: Forest, probability: Array, *, by_column: bool
    ) -> None:
        self.coding, self.by_column, self._models = coding, by_column, probability.shape[:2]
        self.tables = Tables(forest, probability.reshape(-1, forest.n_entries))
        self.cells_per_row = 2 * len(self.tables.probability)
        self._within, self._evidence = coding, dict[int, Array]()

    def log_density(self, X: Array) -> Array:
        return self.discriminants(X) + self.coding.log_shape(X)

    def discriminants(self, X: Array) -> Array:
        scores = self.tables.log_probability(self.coding.codes(X), self._evidence)
        return scores.T.reshape(*self._models, len(X))

    def terms(self, X: Array) -> Array:
        if not self.by_column:
            return super().terms(X)
        terms = self.tables.log_entries[self.tables.forest.entries(self.coding.codes(X))]
        for j, bins in self.coding.bins.items():
            terms[:, j] += np.nan_to_num(bins.log_shape(X[:, j]))[:, None]
        for j, kept in self._evidence.items():
            terms[:, j] = log(self.tables.forest.table(self.tables.probability, j)[:, 0] @ kept)
        return terms.transpose(2, 0, 1).reshape(*self._models, *X.shape)

    def mean(self, X: Array) -> Array:
        n_models, codes = len(self.tables.probability), self.coding.codes(X)
        filled = np.tile(X, (n_models, 1, 1))
        for block in row_blocks(len(X), self.tables.cells_per_gappy_row, WORK_CELLS):
            each = np.ones((block.stop - block.start, n_models))
            for j, rows, posterior in self.tables.marginals(codes[block], each, self._evidence):
                if j in self.coding.bins:
                    filled[:, block.start + rows, j] = (posterior @ self._within.bins[j].means).T
        return filled.reshape(*self._models, *X.shape)

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        codes, weight = self.coding.codes(X), share.reshape(-1, len(X)).T

        def of_block(rows: slice) -> Iterator[LevelGaps]:
            for j, gappy, posterior in self.tables.marginals(codes[rows], weight[rows]):
                if sizes[j]:
                    by_code, pool = np.einsum("rms->rs", posterior), self.coding.pools.get(j)
                    yield j, gappy, pool.spread(by_code) if pool else by_code

        return levels_by_blocks(
            of_block, len(X) * int(sizes.any()), max(self.tables.cells_per_gappy_row, sizes.max())
        )

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        codes = self.coding.codes(X)
        for rows in row_blocks(len(X), self.coding.sizes.sum() / 4, WORK_CELLS):
            codes[rows] = self.tables.draw(codes[rows], y[rows], rng, self._evidence)
        return self._within.fill(X, codes, rng)

    def restricted(self, region: Region, width: int) -> "TreeRows":
        twin = copy(self)
        twin._within, twin._evidence = self.coding.within(region)
        return twin

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues, codes, tables = np.ones(X.shape), self.coding.codes(X), self.tables
        if not tables.probability.all():  # a zero could not be divided out again
            tables = Tables(tables.forest, np.maximum(tables.probability, 1e-15))
        term = tables.log_probability(codes).T
        scores = (scores + term.reshape(*self._models, -1)).reshape(term.shape)
        for block in row_blocks(len(X), self.tables.cells_per_gappy_row / 8, WORK_CELLS // 4):
            for j, seen, conditional in tables.conditionals(codes[block]):
                rows = block.start + seen
                term = conditional[np.arange(len(rows)), :, codes[rows, j]].T
                share = shares_of_all((scores[:, rows] - np.log(np.maximum(term, 1e-300)))[None])[0]
                probability = (share.T[:, None] @ conditional)[:, 0]
                if shape := self.coding.shapes.get(j):
                    pvalues[rows, j] = shape.lower_density_mass(X[rows, j], probability)
                else:
                    pvalues[rows, j] = level_pvalues(probability, X[rows, j])
        return pvalues
