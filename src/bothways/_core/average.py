"""The posterior predictive, where there are only draws to make it from."""

from collections.abc import Callable, Iterator

import numpy as np

from bothways._core.distribution import LevelGaps, Predictive, levels_by_blocks
from bothways._data.region import Region
from bothways._util.arrays import WORK_CELLS, Array, Matrix, by_row_blocks, row_blocks
from bothways._util.scores import log_mean_exp, log_sum_exp, softmax


class Average(Predictive):
    """The posterior predictive, from a distribution at many draws.

    Where the posterior `factorises` over columns, each column is averaged by itself: on wide
    data an average of whole rows rests on a handful of draws, and comes out far too low.
    """

    def __init__(self, draws: Predictive, width: int, *, factorises: bool = False) -> None:
        self.draws, self.width, self.factorises = draws, width, factorises
        self.by_column, self.takes_ranges = draws.by_column, draws.takes_ranges
        self.cells_per_row = 0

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

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        def of_block(rows: slice) -> Iterator[LevelGaps]:
            weight = softmax(np.maximum(self.draws.log_density(X[rows]), -1e300), 0)
            return self.draws.levels(X[rows], weight * share[..., rows], sizes)

        if self.factorises:
            return super().levels(X, share, sizes)
        return levels_by_blocks(of_block, len(X), self.draws.cells_per_row)

    def restricted(self, region: Region, width: int) -> "Average":
        return Average(self.draws.restricted(region, width), width, factorises=self.factorises)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        blocks = row_blocks(len(X), self.draws.cells_per_row * self.width, WORK_CELLS)
        return np.vstack([self.draws.cell_pvalues(X[b], scores[..., b], sizes) for b in blocks])

    def _by_blocks(self, function: Callable[[Matrix], Array], X: Matrix, width: int) -> Array:
        return by_row_blocks(function, X, self.draws.cells_per_row * width, axis=1)[None]
