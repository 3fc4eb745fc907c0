"""The density of factors side by side."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import accumulate
from typing import Any, Self

import numpy as np

from bothways._core.distribution import Distribution, Marginal, NoTailError, Predictive
from bothways._core.factor import Factor
from bothways._data.region import Region
from bothways._util.arrays import Array, Matrix, dense
from bothways._util.messages import listed


class PredictiveProduct[P: Predictive](Predictive):
    """Independent parts, each on its factor's columns. With P(y) among them, p(x, y)."""

    def __init__(self, parts: dict[Factor, P]) -> None:
        self.parts = parts
        self.cells_per_row = max((part.cells_per_row for part in parts.values()), default=0)
        self.is_positive = all(part.is_positive for part in parts.values())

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

    def _beside_others(self, X: Array, scores: Array) -> Iterator[tuple[Array, P, Array, Array]]:
        """Yield each part that has columns: those, the part, its cells, and what all else says."""
        asked = [factor for factor in self.parts if len(factor.columns)]
        # A part scores its own cells, so the only one that is asked need not do so here too.
        terms: list[Any] = [
            0 if [f] == asked else part.evidence(f.cells(X)) for f, part in self.parts.items()
        ]
        before, after = accumulate(terms, initial=scores), [*accumulate(terms[::-1], initial=0)]
        for (factor, part), earlier, later in zip(
            self.parts.items(), before, after[-2::-1], strict=False
        ):
            if len(factor.columns):
                yield factor.columns.index, part, factor.cells(X), earlier + later

    def evidence(self, X: Matrix) -> Array:
        return reduce(np.add, (part.evidence(x) for part, x in self._each(X)))

    def marginals(self, X: Array, scores: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        for index, part, cells, others in self._beside_others(X, scores):
            for j, rows, found in part.marginals(cells, others, sizes[index], means):
                yield index[j], rows, found

    def restricted(self, region: Region, width: int) -> Self:
        parts = {}
        for factor, part in self.parts.items():
            columns = factor.columns
            within = {i: region[j] for i, j in enumerate(columns.index.tolist()) if j in region}
            if within and not part.takes_ranges:
                raise NoTailError(
                    f"Column {listed(columns.names[i] for i in within)} takes no range: "
                    f"{factor.family!r} has no logcdf for a column by itself."
                )
            parts[factor] = part.restricted(within, len(columns)) if within else part
        return type(self)(parts)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues = np.ones(X.shape)
        for index, part, cells, others in self._beside_others(X, scores):
            pvalues[:, index] = part.cell_pvalues(cells, others, sizes[index])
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
