"""The density of factors side by side."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Self

import numpy as np

from bothways._core.distribution import Distribution, LevelGaps, Predictive, removable
from bothways._core.factor import Factor
from bothways._data.region import Region
from bothways._util.arrays import (
    Array,
    Matrix,
    dense,
)
from bothways._util.messages import listed


class PredictiveProduct[P: Predictive](Predictive):
    """Independent parts, each on its factor's columns. With P(y) among them, p(x, y)."""

    def __init__(self, parts: dict[Factor, P]) -> None:
        self.parts = parts
        self.cells_per_row = max((part.cells_per_row for part in parts.values()), default=0)

    def of(self, factor: Factor) -> P:
        return next(part for other, part in self.parts.items() if other.name == factor.name)

    def _each(self, X: Matrix) -> Iterator[tuple[P, Matrix]]:
        return ((part, factor.cells(X)) for factor, part in self.parts.items())

    def log_density(self, X: Matrix) -> Array:
        return reduce(np.add, (part.log_density(x) for part, x in self._each(X)))

    def discriminants(self, X: Matrix) -> Array:
        return reduce(np.add, (part.discriminants(x) for part, x in self._each(X)))

    def terms(self, X: Matrix) -> Array:
        terms = [part.terms(x) for part, x in self._each(X)]
        shape = np.broadcast_shapes(*(term.shape[:-1] for term in terms))
        return np.concatenate([np.broadcast_to(t, (*shape, t.shape[-1])) for t in terms], axis=-1)

    def mean(self, X: Array) -> Array:
        means = [part.mean(x) for part, x in self._each(X)]
        shape = np.broadcast_shapes(*(mean.shape[:2] for mean in means))
        filled = np.broadcast_to(X, (*shape, *X.shape)).copy()
        for factor, mean in zip(self.parts, means, strict=True):
            filled[..., factor.columns.index] = mean
        return filled

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        for factor, part in self.parts.items():
            index = factor.columns.index
            for j, rows, probability in part.levels(factor.cells(X), share, sizes[index]):
                yield index[j], rows, probability

    def restricted(self, region: Region, width: int) -> Self:
        parts = {}
        for factor, part in self.parts.items():
            columns = factor.columns
            within = {i: region[j] for i, j in enumerate(columns.index.tolist()) if j in region}
            if within and not part.takes_ranges:
                raise ValueError(
                    f"Column {listed(columns.names[i] for i in within)} takes no range: "
                    f"{factor.family!r} has no logcdf for a column by itself."
                )
            parts[factor] = part.restricted(within, len(columns)) if within else part
        return type(self)(parts)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues, each = np.ones(X.shape), [removable(p.discriminants(x)) for p, x in self._each(X)]
        total = sum(each, scores)
        for (factor, part), term in zip(self.parts.items(), each, strict=True):
            if len(index := factor.columns.index):
                pvalues[:, index] = part.cell_pvalues(factor.cells(X), total - term, sizes[index])
        return pvalues


class Product(PredictiveProduct[Distribution], Distribution):
    """Independent parts at known parameters."""

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self._assemble(X, lambda part, cells: part.draw(cells, y, rng))

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        return self._assemble(X, lambda part, cells: part.replicate(cells, y, rng))

    def _assemble(self, X: Matrix, make: Callable[[Distribution, Matrix], Matrix]) -> Matrix:
        for part, cells in self._each(X):
            if cells is X:
                return make(part, X)
        filled = np.full(X.shape, np.nan)
        for factor, part in self.parts.items():
            filled[:, factor.columns.index] = dense(make(part, factor.cells(X)))
        return filled
