"""A table's cells as the codes that a tree counts."""

from copy import copy
from typing import Self

import numpy as np

from bothways._bins.bins import Bins
from bothways._core.columns import Columns
from bothways._data.duplicates import Sample
from bothways._data.region import Region, Spans
from bothways._util.arrays import Array
from bothways.families._tree.levels import Levels

_MOST_ORDERED = 256  # levels that are smoothed, as many as there may be bins


class Coding:
    """Numbers go by their bins. Levels stay as they are, unless rare ones are pooled."""

    def __init__(self, bins: dict[int, Bins], columns: Columns, levels: dict[int, Levels]) -> None:
        self.bins, self.levels = bins, levels
        self.binned, self.sizes = columns.sizes == 0, columns.sizes.copy()
        self.pools = {j: of_column for j, of_column in levels.items() if of_column.rare.any()}
        self.shapes: dict[int, Bins | Levels] = {**bins, **self.pools}
        self.sizes[list(self.shapes)] = [*map(len, self.shapes.values())]
        self.ordered = self.binned | _in_order(columns)  # a code is like its neighbours
        self.ordered[list(self.pools)] = False

    @classmethod
    def of(cls, sample: Sample, columns: Columns, n_bins: int, *, may_pool: bool) -> Self:
        (X, y, weight), bins, levels = sample.batch, {}, {}
        pooling = may_pool & ~_in_order(columns)
        for j, size in enumerate(columns.sizes.tolist()):
            if size:
                levels[j] = Levels.of(sample, j, size, may_pool=pooling[j])
            else:
                bins[j] = Bins.of(X[:, j], y, weight, sample.n_seen, n_bins, columns.dates.get(j))
        return cls(bins, columns, levels)

    def within(self, region: Region) -> tuple["Coding", dict[int, Array]]:
        """Keep what a region holds. Also return the share that is left of its columns' codes."""
        other, kept = copy(self), {}
        other.bins, other.shapes = dict(self.bins), dict(self.shapes)
        for j, allowed in region.items():
            if isinstance(allowed, Spans):
                other.bins[j], kept[j] = self.bins[j].within(allowed)
                other.shapes[j] = other.bins[j]
            elif j in self.pools:
                other.shapes[j], kept[j] = self.pools[j].within(allowed)
            else:
                kept[j] = allowed * 1.0
        return other, kept

    def codes(self, X: Array) -> Array:
        """Return the code of each cell, or -1 for a gap."""
        codes, gaps = np.empty(X.shape, np.intp, "F"), np.isnan(X)
        codes[:, ~self.binned] = np.nan_to_num(X[:, ~self.binned])
        for j, shape in self.shapes.items():
            codes[:, j] = shape.codes(X[:, j])
        codes[gaps] = -1
        return codes

    def log_shape(self, X: Array) -> Array:
        """Return the log density of each row's cells, given their codes."""
        total = np.zeros(len(X))
        for j, shape in self.shapes.items():
            if not (gaps := np.isnan(X[:, j])).all():
                total += np.where(gaps, 0, shape.log_shape(X[:, j]))
        return total

    def fill(self, X: Array, codes: Array, rng: np.random.Generator) -> Array:
        """Fill the gaps of X with values drawn from these codes."""
        gaps = np.isnan(X)
        filled = np.where(gaps, codes, X)
        for j, shape in self.shapes.items():
            filled[gaps[:, j], j] = shape.draw(codes[gaps[:, j], j], rng)
        return filled


def _in_order(columns: Columns) -> Array:
    return columns.ordered & (columns.sizes > 2) & (columns.sizes <= _MOST_ORDERED)
