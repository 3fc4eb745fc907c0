"""The density of rows under a forest of tables over bins and levels."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from bothways._core.distribution import Distribution, Marginal, level_pvalues
from bothways._data.region import Region
from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways._util.scores import log, shares
from bothways.families._tree.coding import Coding
from bothways.families._tree.forest import Forest, Tables

_LEAST_ENTRY = 1e-30  # that can be divided out of a row's probability again, several at a time


class TreeRows(Distribution):
    """Tables (draws, classes, entries). The shapes within bins say nothing of the class."""

    def __init__(
        self, coding: Coding, forest: Forest, probability: Array, *, by_column: bool
    ) -> None:
        self.coding, self.by_column, self._models = coding, by_column, probability.shape[:2]
        self.tables = Tables(forest, probability.reshape(-1, forest.n_entries))
        self.cells_per_row = 2 * len(self.tables.probability)
        self._within, self._evidence = coding, dict[int, Array]()
        self.is_positive = bool(probability.all())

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

    def evidence(self, X: Array) -> Array:
        return self.discriminants(X)

    def marginals(self, X: Array, scores: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        codes, wanted = self.coding.codes(X), np.where(self.coding.binned, means, sizes > 0)
        found = self.tables.marginals(codes, self._by_model(scores), wanted, self._evidence)
        for j, rows, by_code in found:
            if self.coding.binned[j]:
                yield j, rows, by_code @ self._within.bins[j].means
            elif pool := self.coding.pools.get(j):
                for some in row_blocks(len(rows), sizes[j], WORK_CELLS):
                    yield j, rows[some], pool.level_probabilities(by_code[some])
            else:
                yield j, rows, by_code

    def _by_model(self, scores: Array) -> Array:
        """Lay scores out as (rows, models)."""
        n_rows = scores.shape[-1]
        return np.broadcast_to(scores, (*self._models, n_rows)).reshape(-1, n_rows).T

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        codes = self.coding.codes(X)
        for rows in row_blocks(len(X), self.coding.sizes.sum() / 4, WORK_CELLS):
            codes[rows] = self.tables.draw(codes[rows], y[rows], rng, self._evidence)
        return self._within.fill(X, codes, rng)

    def restricted(self, region: Region, width: int) -> "TreeRows":
        other = copy(self)
        other._within, other._evidence = self.coding.within(region)
        return other

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues, codes, tables = np.ones(X.shape), self.coding.codes(X), self.tables
        if tables.probability.min() < _LEAST_ENTRY:
            tables = Tables(tables.forest, np.maximum(tables.probability, _LEAST_ENTRY))
        total = tables.log_probability(codes)
        share = shares(np.add(total, self._by_model(scores), out=total), 1)
        for j, rows, probability in tables.conditionals(codes, share):
            if shape := self.coding.shapes.get(j):
                pvalues[rows, j] = shape.lower_density_mass(X[rows, j], probability)
            else:
                pvalues[rows, j] = level_pvalues(probability, X[rows, j])
        return pvalues
