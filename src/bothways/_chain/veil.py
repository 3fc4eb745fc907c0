"""Stand-ins for the numbers that few subjects hold.

A chain takes its knots, bins, bounds and heaps from these, and fits its coefficients to the real
values. A stand-in keeps its value's rank, and lies on a line between means of `min_count` subjects,
as in microaggregation. The ends are rounded outwards, and a value far beyond all others is
top-coded: nothing that is learnt depends on how far.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.amounts import Amounts
from bothways._data.census import holders
from bothways._data.rows import Batch, row_digest
from bothways._data.schema import Schema
from bothways._regression.catalogue import Unveiled
from bothways._util.arrays import Array

_FENCE = 5  # scales of an exponential tail beyond its fifth value, which 1 tail in 40 passes
_SPACINGS = 20  # that measure that scale
_BENDS = 2.0 ** np.arange(5)  # powers of their rank, by which the last few values near the end


class _Column(NamedTuple):
    """Sorted values, with the `ranks` that lie between them, and the knots of their stand-ins."""

    values: Array
    is_common: Array
    ranks: Array
    knots: Array  # (2, knots): ranks and values
    ends: Array
    on_grid: Callable[[Array], Array]

    def places(self, cells: Array) -> tuple[Array, Array]:
        """Locate cells among the values, and mark those that are common."""
        at = self.values.searchsorted(cells).clip(0, len(self.values) - 1)
        return at, self.is_common[at] & np.isclose(self.values[at], cells, 1e-12, 0)


@dataclass(frozen=True)
class Veil(Unveiled):
    """What `min_count` leaves of each column."""

    common: dict[int, Array]  # marks of each column's levels
    numbers: dict[int, _Column]
    min_count: int

    def over(self, amounts: Amounts, X: Array, subjects: Array, columns: Iterable[int]) -> "Veil":
        """Add some columns of rows that belong to these subjects."""
        schema, numbers, common = amounts.schema, dict(self.numbers), dict(self.common)
        for j in {*columns} - numbers.keys() if self.min_count > 1 else ():
            if schema.has_levels[j]:
                common.setdefault(j, holders(X[:, j], subjects, schema.sizes[j]) >= self.min_count)
            elif (seen := ~np.isnan(X[:, j])).any():
                numbers[j] = _column(amounts, j, X[seen, j], subjects[seen], self.min_count)
        return replace(self, numbers=numbers, common=common)

    def is_common(self, j: int, cells: Array) -> Array:
        if j in self.common:
            return self.common[j][cells.astype(int)]
        return (
            self.numbers[j].places(cells)[1] if j in self.numbers else super().is_common(j, cells)
        )

    def shown(self, j: int, cells: Array) -> Array:
        if not (column := self.numbers.get(j)):
            return cells
        (at, is_common), shown = column.places(cells), cells.copy()
        rare = np.flatnonzero(~is_common & ~np.isnan(cells))
        rare = rare[cells[rare].argsort(stable=True)]
        # Equal values part, or they would be a heap.
        first, last = (at[rare].searchsorted(at[rare], side) for side in ("left", "right"))
        through = (np.arange(len(rare)) - first + 0.5) / (last - first)
        ranks = np.interp(at[rare] + through, np.arange(len(column.ranks)), column.ranks)
        shown[rare] = column.on_grid(np.interp(ranks, *column.knots))
        return shown

    def covering(self, j: int, cells: Array) -> Array:
        shown = self.shown(j, cells)
        for side, at in enumerate((np.nanargmin, np.nanargmax)) if j in self.numbers else ():
            if self.numbers[j].places(cells[[at(cells)]])[0] == -side % len(self.numbers[j].values):
                shown[at(shown)] = self.ends(j)[side]
        return shown

    def ends(self, j: int) -> Array:
        return self.numbers[j].ends

    def ends_of_dates(self, schema: Schema, X: Array) -> dict[int, Array]:
        """Return those of each column of dates, which rows X show."""
        seen = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
        return {j: self.ends(j) if j in self.numbers else seen[:, j] for j in schema.dates}

    def coded(self, X: Array) -> Array:
        """Bring the cells that lie beyond a column's ends back to those."""
        X = X.copy(order="F")
        for j in (j for j in self.numbers if j < X.shape[1]):
            X[:, j] = X[:, j].clip(*self.ends(j))
        return X

    def described(self, schema: Schema) -> Schema:
        """Take the real values out of a schema."""
        ends, dates = np.array([schema.low, schema.high]), dict(schema.dates)
        for j in self.numbers:
            ends[:, j] = self.ends(j)
        for j in dates.keys() & self.numbers.keys():
            dates[j] = dates[j].veiled(self.ends(j), partial(self.is_common, j))
        return replace(schema, low=ends[0], high=ends[1], dates=dates)


def top_coded_digest(schema: Schema, batch: Batch) -> float:
    """Return a checksum of rows that does not tell how far a value lies beyond the ends."""
    coded = np.where(schema.has_levels, batch.X, batch.X.clip(schema.low, schema.high))
    return row_digest(batch._replace(X=coded))


def rounded_ends(counts: Array, min_count: int) -> list[float]:
    """Return the ends of some subjects' whole numbers."""
    each = np.arange(len(counts))
    return [sign * _end(np.sort(sign * counts), each, min_count, 1, True)[2] for sign in (-1, 1)]


def _column(amounts: Amounts, j: int, cells: Array, subjects: Array, min_count: int) -> _Column:
    order = cells.argsort(stable=True)
    cells, subjects, step = cells[order], subjects[order], amounts.cell_step(j)
    values, which, count = np.unique(cells, return_inverse=True, return_counts=True)
    is_common = holders(which, subjects) >= min_count
    has_zero, n = j not in amounts.schema.dates, len(cells)
    (n_low, first, low), (n_high, last, high) = (
        _end(sign * cells[::sign], subjects[::sign], min_count, step, has_zero) for sign in (-1, 1)
    )
    cells, inner = cells.clip(-low, high), slice(n_low, n - n_high)
    knots = _means(cells[inner], subjects[inner], is_common[which][inner], min_count)
    knots = knots + np.array([[n_low], [0]]) if knots.size else np.array([[n / 2], [cells.mean()]])
    below = _tail(-cells[:n_low][::-1], -knots[1, 0], first)[::-1]
    above = _tail(cells[n - n_high :], knots[1, -1], last)
    ranks = np.hstack([np.arange(n_low) + 0.5, knots[0], n - np.arange(n_high)[::-1] - 0.5])
    knots = np.array([ranks, np.hstack([-below, knots[1], above]) + 0.0])
    edges, ends = np.append(0, count.cumsum()), np.array([-low, high]) + 0.0
    return _Column(values, is_common, edges, knots, ends, partial(amounts.on_grid, j))


def _end(
    cells: Array, subjects: Array, min_count: int, step: float, has_zero: bool
) -> tuple[int, float, float]:
    """Count the rising cells that too few subjects reach; return the last stand-in, and the end."""
    tops = cells[::-1][np.sort(np.unique(subjects[::-1], return_index=True)[1])]
    if tops[0] == tops[min(min_count, len(tops)) - 1]:
        return 0, tops[0], tops[0]
    k = min(min_count, (len(tops) + 1) // 2)
    inner = tops[k - 1 :][: np.clip(len(tops) - 2 * k + 2, 2, _SPACINGS)]  # without either tail
    scale, n_beyond = _tail_scale(inner, k), int(np.count_nonzero(cells > inner[0]))
    fence = inner[0] + max(_FENCE * scale, 2 * step)
    if has_zero and inner[0] > 0:  # then the tail may be Pareto's
        of_logs = _tail_scale(np.log(inner.clip(inner[0] / 8)), k)
        fence = max(fence, inner[0] * np.exp(_FENCE * of_logs))
    top = cells[cells <= fence][-1]
    if not (reach := max(top - inner[0] or scale, 2 * step)):
        return n_beyond, top, top
    # The last value is told only by its stretch, among those of a length near its own reach.
    origin, length = (inner.mean(), scale) if scale and len(inner) >= min_count else (0, step or 1)
    length *= 2 ** np.floor(np.log2(reach / length))
    end = origin + (np.floor((top - origin) / length) + 1) * length
    start = end - length
    if has_zero and top < 0 <= end:  # a sign is kept
        start = 2 * (end := -length * 2 ** np.floor(np.log2(-top / length)))
    end = np.floor(end / step + 1e-9) * step if step else end
    end = min(
        [
            min(end, -step) if has_zero and top < 0 else end,
            *PLAIN_BOUNDS[top <= PLAIN_BOUNDS][: 3 * has_zero],
        ]
    )
    return n_beyond, min((start + end) / 2, end), end


def _tail_scale(falling: Array, first: int) -> float:
    """Spacings times their ranks, from a `first` on, have an exponential tail's scale (Renyi)."""
    return float(np.mean(-np.diff(falling) * np.arange(first, first + len(falling) - 1)))


def _means(cells: Array, subjects: Array, is_common: Array, min_count: int) -> Array:
    """Return the mean rank and value of each run of enough subjects, and those of common values."""
    knots, run = list[tuple[float, float]](), dict[int, int]()
    is_edge = (np.diff(cells, prepend=np.nan) != 0) | (np.diff(cells, append=np.nan) != 0)
    at, values = np.flatnonzero(is_edge | ~is_common), cells.tolist()
    for i, subject, common in zip(
        *(v.tolist() for v in (at, subjects[at], is_common[at])), strict=True
    ):
        run.setdefault(subject, i)
        if common:
            knots.append((i + 0.5, values[i]))
        elif len(run) == min_count:
            rows = run.values()
            knots.append((sum(rows) / min_count + 0.5, sum(values[r] for r in rows) / min_count))
        else:
            continue
        run = {}
    return np.reshape(knots, (-1, 2)).T


def _tail(cells: Array, start: float, end: float) -> Array:
    """Spread rising cells from a start to the end, with about their own sum."""
    options = start + max(end - start, 0) * np.linspace(0, 1, len(cells) + 1)[1:] ** _BENDS[:, None]
    return options[np.abs(options.sum(1) - cells.sum()).argmin()]
