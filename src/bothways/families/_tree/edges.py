"""Which column depends on which: a maximum spanning forest."""

from functools import cache
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from bothways._bins.lift import kernels, lift
from bothways._data.rows import Batch
from bothways._util.arrays import WORK_CELLS, Array, offsets, row_blocks
from bothways.families._tree.coding import Coding

MAX_TABLE = 2**22  # entries of one column's table, over all classes
_CANDIDATES = 8  # partners of each column that are scored in full
_COARSE = 6  # groups of bins that a column of numbers is screened in
_MOST_SCREENED_LEVELS = 64
_MOST_SCREENED = 12_000  # groups and levels, of all columns


class Dependence:
    """How far pairs of columns depend on each other within the classes."""

    def __init__(self, coding: Coding, sample: Batch) -> None:
        self.codes, self.y, self.weight = coding.codes(sample.X), sample.y, sample.weight
        self.sizes, self.ordered = coding.sizes, coding.ordered
        columns = zip(self.codes.T, self.sizes, strict=True)
        self.margins = [np.bincount(x + 1, self.weight, size + 1)[1:] for x, size in columns]
        self._smoothers = [kernels(*pair) for pair in zip(self.margins, self.ordered, strict=True)]
        self.gain = cache(self._gain)

    def _gain(self, i: int, j: int) -> float:
        """Return the leave-one-out likelihood that each of two columns gains by the other."""
        shape = self.y.max() + 1, self.sizes[i] + 1, self.sizes[j] + 1
        if shape[0] * self.sizes[i] * self.sizes[j] > MAX_TABLE:
            return 0
        cells = (self.y * shape[1] + self.codes[:, i] + 1) * shape[2] + self.codes[:, j] + 1
        counts = np.bincount(cells, self.weight, np.prod(shape)).reshape(shape)[:, 1:, 1:]
        observed, expected = counts.sum(0)[None], _independent(counts)[None]
        down, across = self._smoothers[i], self._smoothers[j]
        return (
            lift(observed, expected, down, across).gain
            + lift(observed.mT, expected.mT, across, down).gain
        )

    def best_parents(self) -> Array:
        """Find the forest whose edges gain the most."""
        sizes, margins = self.sizes, self.margins
        gain = np.zeros((len(sizes),) * 2)
        for i, j in _candidates(self.codes, self.y, self.weight, sizes, self.ordered):
            gain[i, j] = self.gain(i, j)
        tree = minimum_spanning_tree(-np.where(gain > 1, gain.round(6), 0))
        strength = -(tree + tree.T).sum(0).round(6).ravel()
        parent, (_, island) = np.full(len(sizes), -1), connected_components(tree, directed=False)
        for k in np.flatnonzero(np.bincount(island) > 1):
            root = max(
                np.flatnonzero(island == k), key=lambda j: (strength[j], -(margins[j] ** 2).sum())
            )
            order, above = breadth_first_order(tree, root, directed=False)
            parent[order[1:]] = above[order[1:]]
        return parent

    def strengths(self, parent: Array) -> Array:
        """Return what each column gains by its parent, in nats a row."""
        gains = [self.gain(*sorted((i, j))) if i >= 0 else 0 for j, i in enumerate(parent.tolist())]
        return np.maximum(gains, 0) / (2 * self.weight.sum())


def _candidates(
    codes: Array, y: Array, weight: Array, sizes: Array, ordered: Array
) -> list[tuple[int, int]]:
    """Screen a wide table's pairs by chi-square, on coarse bins."""
    groups = _coarse_sizes(sizes, ordered)
    if len(screened := np.flatnonzero(groups > 1)) <= 2 * _CANDIDATES:
        return list(combinations(np.flatnonzero(sizes > 1).tolist(), 2))
    groups = groups[screened]
    starts, by_class = offsets(groups), sparse.csr_array((weight, (y, np.arange(len(y)))))
    residuals = np.empty((len(y), groups.sum()), np.float32, order="F")
    for j, start, n in zip(screened, starts, groups, strict=True):
        merged = (
            (codes[:, j] * (n - 1) - 1) // (sizes[j] - 1) + 1 if ordered[j] else codes[:, j] % n
        )
        coarse = np.where(codes[:, j] > 0, merged, codes[:, j])
        marks = coarse[:, None] == np.arange(n)
        count = by_class @ marks
        share = count / np.maximum(count.sum(1, keepdims=True), 1e-300)
        scaled = (marks - share[y]) / np.sqrt(np.maximum(count.sum(0), 1))
        residuals[:, start : start + n] = scaled * np.sqrt(weight * (coarse >= 0))[:, None]
    excess = np.empty((len(groups),) * 2)
    for some in row_blocks(len(groups), groups.max() * groups.sum(), WORK_CELLS):
        first, end = starts[some.start], starts[some.start] + groups[some].sum()
        squares = np.square(residuals[:, first:end].T @ residuals)
        excess[some] = np.add.reduceat(np.add.reduceat(squares, starts[some] - first), starts, 1)
    excess = excess * weight.sum() - np.outer(groups - 1, groups - 1)
    np.fill_diagonal(excess, -np.inf)
    chosen = np.ones((len(sizes),) * 2, bool)
    bar = np.sort(excess)[:, -_CANDIDATES]
    best = excess >= bar[:, None] - 1e-3 * np.abs(bar[:, None])
    chosen[np.ix_(screened, screened)] = (best | best.T) & (excess > 0)
    return [
        (i, j) for i, j in np.argwhere(np.triu(chosen, 1)).tolist() if min(sizes[i], sizes[j]) > 1
    ]


def _coarse_sizes(sizes: Array, ordered: Array) -> Array:
    """Count the groups that each column is screened in; 0 has it scored with every other."""
    groups, is_large = (
        np.where(ordered, np.minimum(sizes, _COARSE), sizes),
        sizes > _MOST_SCREENED_LEVELS,
    )
    is_large &= ~ordered
    groups[is_large | (sizes < 2)] = 0
    if groups.sum() > _MOST_SCREENED and np.count_nonzero(groups) > 2 * _CANDIDATES:
        raise ValueError(
            f"Learning a tree would compare {groups.sum():,} levels and groups of bins, and the "
            f"limit is {_MOST_SCREENED:,}. Give edges, or split the columns with Independent."
        )
    if is_large.sum() > 2 * _CANDIDATES:  # too many for that: their levels share what room is left
        room = (_MOST_SCREENED - groups.sum()) // is_large.sum()
        groups[is_large] = np.clip(room, _COARSE, _MOST_SCREENED_LEVELS)
    return groups


def _independent(counts: Array) -> Array:
    """Return the pooled table that independence within each of (classes, a, b) would give."""
    first, second = counts.sum(2), counts.sum(1)
    return first.T @ (second / np.maximum(second.sum(1, keepdims=True), 1e-300))
