"""The posterior predictive, where there are only draws to make it from."""

from collections.abc import Callable, Iterator

import numpy as np

from bothways._core.distribution import Marginal, Predictive, marginals_by_blocks
from bothways._data.region import Region
from bothways._util.arrays import WORK_CELLS, Array, Matrix, by_row_blocks, row_blocks
from bothways._util.scores import label_scores, log_mean_exp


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
        """Serve factorised columns, of which the rest of a row says nothing."""
        nothing = np.full((1, self.width), np.nan)
        classes = np.arange(self.draws.log_density(nothing).shape[1])
        means = self.draws.expected(nothing[0 * classes], label_scores(classes, len(classes)))
        return np.where(np.isnan(X), means[:, None], X)[None]

    def marginals(self, X: Array, scores: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        def of_block(rows: slice) -> Iterator[Marginal]:
            return self.draws.marginals(X[rows], scores[..., rows], sizes, means)

        if self.factorises:
            return super().marginals(X, scores, sizes, means)
        return marginals_by_blocks(
            of_block, row_blocks(len(X), self.draws.cells_per_row, WORK_CELLS)
        )

    def restricted(self, region: Region, width: int) -> "Average":
        return Average(self.draws.restricted(region, width), width, factorises=self.factorises)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        blocks = self._blocks(X)
        return np.vstack([self.draws.cell_pvalues(X[b], scores[..., b], sizes) for b in blocks])

    def _blocks(self, X: Array) -> Iterator[slice]:
        return row_blocks(len(X), self.draws.cells_per_row * self.width, WORK_CELLS)

    def _by_blocks(self, function: Callable[[Matrix], Array], X: Matrix, width: int) -> Array:
        return by_row_blocks(function, X, self.draws.cells_per_row * width, axis=1)[None]
