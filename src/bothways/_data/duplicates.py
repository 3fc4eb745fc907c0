"""How many observations lie behind weighted and repeated rows.

A weight of 5, or a row five times, may be five people who are alike or one person who counts for
five. Whatever is chosen by leaving rows out must know which, or duplicates would predict it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bothways._data.rows import Batch, Reservoir, Rows
from bothways._util.arrays import Array, group_rows, members

_FEWEST_ROWS = 20  # distinct ones; so few are a table of frequencies, whatever they hold
_TRIALS, _RARE_TRIALS = 0.1, 0.5  # shares of a class's rows, or rare rows, in another class too
_UNEXPECTED = 0.1  # observations that a generous guess allows a row whose repeats are duplicates
# By chance, 1 in 8 rows repeats of which a quarter of an observation is expected. Twice that
# share, among enough of them, is no chance.
_RARE, _WIDESPREAD, _FEWEST_RARE = 0.25, 0.25, 10
_HEAP = 10  # times the median weight of rare rows, beyond which one is no guide to the others
_VARYING, _APART = 1.2, 0.98  # distinct numbers for each cluster, and for each distinct row
_MOST_COMPARED_CELLS, _FEWEST_COMPARED = 2**24, 64


class Observations(NamedTuple):
    """Rows, each with the number of independent observations that its weight stands for."""

    batch: Batch
    n_seen: Array
    unit: Array  # the usual weight of one of them
    unit_in_table: Array  # which may hold more of their copies than a sample does

    @classmethod
    def among(cls, rows: Rows, sizes: Array, groups: Sequence[int] = ()) -> "Observations":
        """Look at all rows, or at a sample of many. `sizes` is 0 for a column of numbers.

        The columns in `groups` name clusters, within which rows are expected to be alike.
        """
        given, share = (reservoir := rows.sum(Reservoir.of)).batch, reservoir.share
        first, same = group_rows(_cells(given))
        batch = given.take(first)._replace(weight=np.bincount(same, given.weight))
        listed = np.bincount(same) * 1.0 if (given.weight % 1).any() else None
        n_seen = _count(batch, listed, sizes, groups)
        if (n_seen == batch.weight).all():
            return cls(given, given.weight, *np.ones((2, len(given.y))))
        own = np.bincount(same, given.weight * (given.weight / batch.weight[same]))
        unit = np.maximum(batch.weight / n_seen, 0 if listed is None else own)
        # A sample holds a row's own weight in full, but only its share of the row's copies.
        return cls(batch, n_seen, unit, unit + np.maximum(unit - own, 0) * (1 / share - 1))


class Sample(NamedTuple):
    """Labelled rows to learn constants from, weighted so that 1 is a usual observation."""

    batch: Batch
    n_seen: Array  # each row's observations
    unit: Array  # (classes,): the table's weight that counts as 1 here

    @classmethod
    def of(cls, seen: Observations, labelled: Callable[[Batch], Batch], n_classes: int) -> "Sample":
        """Scale each class to Kish's effective number of rows, once all rows are `labelled`."""
        given = seen.batch.weight
        X, y, weight = labelled(seen.batch)
        count, here, in_table = (
            labelled(seen.batch._replace(weight=values)).weight
            for values in (seen.n_seen, given * seen.unit, given * seen.unit_in_table)
        )
        total = np.bincount(y, weight, n_classes)
        scale, unit = (
            np.divide(np.bincount(y, v, n_classes), total, out=np.ones(n_classes), where=total > 0)
            for v in (here, in_table)
        )
        return cls(Batch(X, y, weight / scale[y]), count, unit)

    @property
    def weighted(self) -> Batch:
        """The rows on the scale of the table's own weights."""
        return self.batch._replace(weight=self.batch.weight * self.unit[self.batch.y])


def _cells(batch: Batch) -> Array:
    """Join cells and label, with one spelling of zero and of a gap."""
    return np.nan_to_num(np.column_stack([batch.X, batch.y]) + 0.0, copy=False, nan=np.inf)


def _count(batch: Batch, listed: Array | None, sizes: Array, groups: Sequence[int]) -> Array:
    """Count the observations of distinct rows; under fractional weights, at most as `listed`."""
    weight = batch.weight
    if len(weight) <= _FEWEST_ROWS or (weight == 1).all():
        return weight
    neighbours = _Neighbours(batch, sizes)
    trials = neighbours.share_in_other_class(np.arange(len(weight))) > _TRIALS
    if groups:
        if not trials and _numbers_tell_apart(batch, sizes, groups):
            return np.ones(len(weight))
        return weight if listed is None or (trials and listed.max() == 1) else listed
    n_seen = _as_among_rare_rows(batch, listed, neighbours)
    if not trials and (repeated := np.flatnonzero(n_seen > 1)).size:
        n_seen[repeated[neighbours.are_unexpected(repeated)]] = 1
    return n_seen


def _numbers_tell_apart(batch: Batch, sizes: Array, groups: Sequence[int]) -> bool:
    """Say whether a cluster's rows differ in their numbers, so equal ones are duplicates."""
    cells = _cells(batch)
    n_clusters = max(len(np.unique(cells[:, j])) for j in groups)
    n_distinct = len(group_rows(cells[:, [*groups, *np.flatnonzero(sizes == 0)]])[0])
    return 0 in sizes and n_distinct > max(_VARYING * n_clusters, _APART * len(cells))


def _as_among_rare_rows(batch: Batch, listed: Array | None, neighbours: "_Neighbours") -> Array:
    """Take each class's observations to weigh what its rarest rows do."""
    weight, classes = batch.weight, [rows for rows in members(batch.y + 1) if len(rows)]
    if listed is None:
        classes = [rows for rows in classes if np.mean(weight[rows] > 1) > _WIDESPREAD]
    rarest = [neighbours.rarest(rows) for rows in classes]
    every = np.concatenate([np.empty(0, int), *rarest])
    if len(every) < _FEWEST_RARE or neighbours.share_in_other_class(every) > _RARE_TRIALS:
        return weight.copy() if listed is None or listed.max() == 1 else listed  # frequencies
    factor = np.gcd.reduce(np.minimum(weight, 2**62).astype(np.int64)) if listed is None else 1
    n_seen = weight / factor if listed is None else listed
    for rows, rare in zip(classes, rarest, strict=True):
        if np.mean(n_seen[rare := rare if len(rare) >= _FEWEST_RARE else every] > 1) > _WIDESPREAD:
            usual = weight[rare].clip(max=_HEAP * np.median(weight[rare]))
            n_seen[rows] = (weight[rows] / np.average(usual, weights=usual)).clip(1, n_seen[rows])
    return n_seen


class _Neighbours:
    """The weight that distinct rows lead one to expect of each other.

    Each adds its chance of turning into the other, were the cells in which they differ drawn anew.
    That follows any dependence among the columns, and needs no model.
    """

    def __init__(self, batch: Batch, sizes: Array) -> None:
        self.weight, self.y, self.is_number = batch.weight, batch.y, np.append(sizes, 1) == 0
        self.columns = [np.unique(column, return_inverse=True) for column in _cells(batch).T]
        self.n_judged = max(_MOST_COMPARED_CELLS // batch.X.size, _FEWEST_COMPARED)
        same = group_rows(_cells(batch._replace(y=0 * batch.y)))[1]
        self.in_other_class = (np.bincount(same, batch.y >= 0)[same] > 1) & (batch.y >= 0)

    def share_in_other_class(self, rows: Array) -> float:
        """Say how often some class's rows occur with another label too, as duplicates never do."""
        shared = np.bincount(self.y[rows] + 1, self.in_other_class[rows])
        return float(np.max(shared * (shared > 2) / np.maximum(np.bincount(self.y[rows] + 1), 1)))

    def are_unexpected(self, rows: Array) -> Array:
        """Mark the rows whose repeats even a generous guess does not allow."""
        heaviest = np.argsort(-self.weight[rows], stable=True)[: self.n_judged]
        judged = rows[heaviest]
        chances = [np.bincount(code, self.weight)[code[judged]] for _, code in self.columns]
        found = self._expected(
            judged, np.array(chances) / self.weight.sum()
        ) < _UNEXPECTED * np.quantile(self.weight, 0.1)
        unexpected = np.full(len(rows), found[len(found) // 2 :].mean() > 0.5)  # as the lightest
        unexpected[heaviest] = found
        return unexpected

    def rarest(self, rows: Array) -> Array:
        """Select, without regard to their own weight, rows that chance would seldom repeat."""
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), self.n_judged)).astype(int)]
        chances = np.array([self._chance(j, rows) for j in range(len(self.columns))])
        # Under independence, that many sets of differing cells each give the expected weight.
        n_sets = np.expm1(np.log(2 - chances).sum(0).clip(1e-9, 700))
        expected = self._expected(rows, chances) / n_sets
        rare = expected <= np.sort(expected)[: max(len(rows) // 5, 4 * _FEWEST_RARE)][-1]
        while rare.any() and expected[rare].max() >= (
            bar := _RARE * np.median(self.weight[rows[rare]])
        ):
            rare &= expected < bar
        return rows[rare]

    def _chance(self, j: int, rows: Array) -> Array:
        values, code = self.columns[j]
        mass = np.bincount(code, self.weight)
        # In a lone column of plain counts, nothing tells a duplicate from a heap.
        lone = len(values) == len(code) and len(self.columns) == 2 and self.weight.min() == 1
        if lone or not self.is_number[j] or len(seen := values[values < np.inf]) <= _FEWEST_ROWS:
            return mass[code[rows]] / mass.sum()
        # A number is as likely as other rows make it, or as the values around it.
        around = np.convolve(mass[: len(seen)], [0.5, 0, 0.5], "same")
        around = np.append(around * np.diff(seen).min() / np.gradient(seen), 0)
        return np.maximum(mass[code[rows]] - self.weight[rows], around[code[rows]]) / mass.sum()

    def _expected(self, rows: Array, chances: Array) -> Array:
        log_chance = np.zeros((len(rows), len(self.weight)), np.float32)
        costs = np.log(np.maximum(chances, 1e-30), dtype=np.float32)
        for (_, code), cost in zip(self.columns, costs, strict=True):
            log_chance += (code[rows, None] != code) * cost[:, None]
        log_chance[np.arange(len(rows)), rows] = -np.inf
        return np.exp(log_chance) @ self.weight
