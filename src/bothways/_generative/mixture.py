"""Distributions made of distributions: products over blocks, and averages over draws."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from bothways._arrays import Array, Matrix, by_row_blocks, dense, take_columns
from bothways._scores import log_mean_exp, log_sum_exp
from bothways.families._distribution import Distribution


class Product(Distribution):
    """Independent parts, each on its own columns. With the classes among them, p(x, y)."""

    def __init__(self, parts: Sequence[tuple[Array, Distribution]]) -> None:
        self.parts = parts
        self.cells_per_row = max(part.cells_per_row for _, part in parts)

    def log_density(self, X: Matrix) -> Array:
        return reduce(np.add, (part.log_density(take_columns(X, i)) for i, part in self.parts))

    def discriminants(self, X: Matrix) -> Array:
        return reduce(np.add, (part.discriminants(take_columns(X, i)) for i, part in self.parts))

    def terms(self, X: Matrix) -> Array:
        terms = [part.terms(take_columns(X, index)) for index, part in self.parts]
        shape = np.broadcast_shapes(*(term.shape[:-1] for term in terms))
        return np.concatenate([np.broadcast_to(t, (*shape, t.shape[-1])) for t in terms], axis=-1)

    def mean(self, X: Array) -> Array:
        means = [(index, part.mean(X[:, index])) for index, part in self.parts]
        shape = np.broadcast_shapes(*(mean.shape[:2] for _, mean in means))
        filled = np.broadcast_to(X, (*shape, *X.shape)).copy()
        for index, mean in means:
            filled[..., index] = mean
        return filled

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self._assemble(X, lambda part, cells: part.draw(cells, y, rng))

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        return self._assemble(X, lambda part, cells: part.replicate(cells, y, rng))

    def conditions(self, X: Matrix) -> Array:
        return np.hstack([part.conditions(take_columns(X, index)) for index, part in self.parts])

    def _assemble(self, X: Matrix, make: Callable[[Distribution, Matrix], Matrix]) -> Matrix:
        for index, part in self.parts:
            if take_columns(X, index) is X:
                return make(part, X)
        filled = np.full(X.shape, np.nan)
        for index, part in self.parts:
            filled[:, index] = dense(make(part, take_columns(X, index)))
        return filled


class Average(Distribution):
    """The posterior predictive, from a distribution at many draws.

    Where the posterior `factorises` over columns, each column is averaged by itself: on wide
    data an average of whole rows rests on a handful of draws, and comes out far too low.
    """

    def __init__(self, draws: Distribution, *, factorises: bool = False) -> None:
        self.draws, self.factorises = draws, factorises
        self.by_column, self.cells_per_row = draws.by_column, 0

    def log_density(self, X: Matrix) -> Array:
        if self.factorises:
            return self.terms(X).sum(-1)
        return self._by_blocks(lambda x: log_mean_exp(self.draws.log_density(x)), X, 1)

    def terms(self, X: Matrix) -> Array:
        return self._by_blocks(lambda x: log_mean_exp(self.draws.terms(x)), X, X.shape[1])

    def mean(self, X: Array) -> Array:
        def average(x: Array) -> Array:
            if self.factorises:
                return self.draws.mean(x).mean(0)
            scores = np.maximum(self.draws.log_density(x), -1e300)
            weight = np.exp(scores - log_sum_exp(scores, 0))
            return (weight[..., None] * self.draws.mean(x)).sum(0)

        return self._by_blocks(average, X, X.shape[1])

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        raise NotImplementedError("Rows are drawn under one set of parameters, not an average.")

    def _by_blocks(self, function: Callable[[Matrix], Array], X: Matrix, width: int) -> Array:
        return by_row_blocks(function, X, self.draws.cells_per_row * width, axis=1)[None]
