"""A column of levels, the rare ones of which may share one code, as the numbers of a bin do."""

from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.columns import Novelty
from bothways._core.distribution import level_pvalues
from bothways._data.duplicates import Sample
from bothways._util.arrays import Array, row_blocks
from bothways._util.records import record
from bothways._util.scores import log

_MANY, _RARE = 64, 5  # levels of a column that pools; observations of a level with its own code
_PAIRS, _CLEAR = 1000, 20  # of rows; by how many more must differ, which is four standard errors
_UNSEEN = 0.05  # observations that the levels without any share


@record
class Levels:
    """Each level's observations, its code, and its share of that code."""

    count: Array
    bin: Array
    share: Array

    @classmethod
    def of(cls, sample: Sample, j: int, size: int, *, may_pool: bool) -> "Levels":
        X, y, _ = sample.batch
        seen = ~np.isnan(X[:, j])
        count = np.bincount(X[seen, j].astype(np.intp), sample.n_seen[seen], size) * 1.0
        rare = (count < _RARE) & (may_pool and np.count_nonzero(count) > _MANY)
        return cls.pooling(count, rare & (rare.any() and not _fixes_another_column(X, y, j)))

    @classmethod
    def pooling(cls, count: Array, rare: Array) -> "Levels":
        """Give the rare levels the last code, and share it by their observations."""
        rare = rare & (rare.sum() > 1)
        bin = np.where(rare, np.count_nonzero(~rare), (~rare).cumsum() - 1)
        mass = np.where(count > 0, count, _UNSEEN / np.maximum((count == 0).sum(), 1))
        return cls(count, bin, mass / np.bincount(bin, mass)[bin])

    def __len__(self) -> int:
        return int(self.bin.max()) + 1

    @cached_property
    def rare(self) -> Array:
        return np.bincount(self.bin)[self.bin] > 1

    def among(self, positions: Array, size: int) -> "Levels":
        """Move the levels to positions among more. A new one counts as seen once."""
        count, rare = np.ones(size), np.full(size, self.rare.any())
        count[positions], rare[positions] = self.count, self.rare
        return self.pooling(count, rare)

    @property
    def novelty(self) -> Novelty | None:
        """Good and Turing's share. Among rare levels, that none was seen just once is chance."""
        count = np.where(self.count > 0.5, self.count, np.inf)
        if count.min() >= _RARE:
            return None
        once = max(np.count_nonzero(count < 1.5), 0.5)
        return Novelty(once / self.count.sum(), int(count.argmin()), self.count == 0)

    # These three serve the graph too, with `xp` as pytensor.tensor.

    def codes(self, cells: Any, xp: Any = np) -> Any:
        return xp.take(self.bin, self._positions(cells, xp))

    def log_shape(self, cells: Any, xp: Any = np) -> Any:
        return xp.take(log(self.share), self._positions(cells, xp))

    def values(self, level: Any, uniform: Any, xp: Any = np) -> Any:
        return level

    def _positions(self, cells: Any, xp: Any) -> Any:
        return xp.where(cells >= 0, xp.minimum(cells, len(self.bin) - 1), 0).astype("int64")

    def within(self, allowed: Array) -> tuple["Levels", Array]:
        """Keep some levels. Also return the share of each code that is left."""
        kept = np.bincount(self.bin, self.share * allowed)[self.bin]
        share = np.divide(self.share * allowed, kept, out=self.share.copy(), where=kept > 0)
        return Levels(self.count, self.bin, share), np.bincount(self.bin, self.share * allowed)

    def level_probabilities(self, probability: Array) -> Array:
        """Turn probabilities (rows, codes) into those of the levels."""
        return probability[:, self.bin] * self.share

    def lower_density_mass(self, cells: Array, probability: Array) -> Array:
        blocks = row_blocks(len(cells), len(self.bin))
        return np.hstack(
            [level_pvalues(self.level_probabilities(probability[b]), cells[b]) for b in blocks]
        )

    def draw(self, codes: Array, rng: np.random.Generator) -> Array:
        levels, rare = np.append(np.flatnonzero(~self.rare), -1)[codes], np.flatnonzero(self.rare)
        levels[levels < 0] = rng.choice(rare, np.count_nonzero(levels < 0), p=self.share[rare])
        return levels


def _fixes_another_column(X: Array, y: Array, j: int) -> bool:
    """Say whether rows of one level mostly agree in some other column, as a town's do on its state.

    Pooled levels would lose that.
    """
    order = X[:, j].argsort(stable=True)
    pairs = np.flatnonzero(np.diff(X[order, j]) == 0)
    pairs = pairs[:: len(pairs) // _PAIRS + 1]
    first, second = (
        np.column_stack([np.delete(X[rows], j, 1), y[rows]])
        for rows in (order[pairs], order[pairs + 1])
    )
    strangers = np.random.default_rng(0).permutation(second)
    within, between = ((np.abs(first - other) > 0).sum(0) for other in (second, strangers))
    return bool((2 * within + _CLEAR < between).any())
