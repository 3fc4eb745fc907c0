"""The density of rows under a mixture in each class."""

import math
from collections.abc import Callable, Iterator
from copy import copy

import numpy as np

from bothways._core.distribution import Distribution, Marginal, marginals_by_blocks
from bothways._core.factors import Factors
from bothways._core.product import Product
from bothways._data.region import Region
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Matrix,
    Params,
    by_row_blocks,
    members,
    row_blocks,
    unless_alike,
)
from bothways._util.scores import draw_index, log_sum_exp, shares


class MixtureRows(Distribution):
    """Sums over components, which lie class by class where the inner family has its classes."""

    by_column = False

    def __init__(self, parts: Factors, params: Params, n_classes: int, size: int) -> None:
        self.components, self._shape = parts.at(params), (n_classes, size)
        self._region: Region = {}
        self._parts, self._params, self._by_class = parts, params, dict[int, Product]()
        self.cells_per_row = 2 * self.components.cells_per_row
        self.is_positive = self.components.is_positive

    def _by_component(self, values: Array) -> Array:
        """Split the axis of (draws, classes * components, ...) in two."""
        values = np.broadcast_to(values, (len(values), math.prod(self._shape), *values.shape[2:]))
        return values.reshape(len(values), *self._shape, *values.shape[2:])

    def log_density(self, X: Matrix) -> Array:
        return self._summed(self.components.log_density, X)

    def discriminants(self, X: Matrix) -> Array:
        return self._summed(self.components.discriminants, X)

    def component_scores(self, X: Matrix) -> Array:
        """Return the discriminants as (draws, classes, components, rows)."""
        return self._by_component(self.components.discriminants(X))

    def _summed(self, scores: Callable[[Matrix], Array], X: Matrix) -> Array:
        return by_row_blocks(
            lambda x: log_sum_exp(self._by_component(scores(x)), 2), X, self.cells_per_row
        )

    def marginals(self, X: Array, scores: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        def of_block(rows: slice) -> Iterator[Marginal]:
            others = self._for_components(scores[..., rows])
            return self.components.marginals(X[rows], others, sizes, means)

        return marginals_by_blocks(of_block, row_blocks(len(X), self.cells_per_row, WORK_CELLS))

    def _for_components(self, scores: Array) -> Array:
        return scores.repeat(self._shape[1], axis=1)

    def restricted(self, region: Region, width: int) -> "MixtureRows":
        other = copy(self)
        other.components = self.components.restricted(region, width)
        other._region, other._by_class = region, {}
        return other

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        return self.components.cell_pvalues(X, self._for_components(scores), sizes)

    def shares(self, X: Array, k: int) -> Array:
        """Return P(component | row, class k) under the first draw: (components, rows)."""
        if k not in self._by_class:
            params, size = {}, self._shape[1]
            for name, dims in self._parts.dims().items():
                params[name] = self._params[name][:1]
                if dims[0] == self._parts[0].columns.class_dim:
                    params[name] = params[name][:, k * size : (k + 1) * size]
            params["weight"] = params["weight"][:, k, None]
            varying = self._parts.where(lambda part: part.dims())
            self._by_class[k] = varying.at(params).restricted(self._region, X.shape[1])
        return shares(self._by_class[k].discriminants(X)[0])

    def draw_components(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Draw the component of each row, given its class and its cells."""
        found = y * self._shape[1]
        for k, in_class in enumerate(members(y)):
            for block in row_blocks(len(in_class), self._shape[1] + X.shape[1], WORK_CELLS // 4):
                rows = in_class[block]
                cells = np.asfortranarray(unless_alike(X[rows]))
                share = np.broadcast_to(self.shares(cells, k), (self._shape[1], len(rows)))
                found[rows] += draw_index(share, rng)
        return found

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.components.draw(X, self.draw_components(X, y, rng), rng)

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        return self.components.replicate(
            X, self.draw_components(np.full(X.shape, np.nan), y, rng), rng
        )
