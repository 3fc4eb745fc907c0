"""Rows that come in groups: the columns that say which, and rows laid out group by group."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.schema import Schema, column_names
from bothways._data.table import UserTable, as_coded
from bothways._util.arrays import Array, uneven_blocks
from bothways._util.messages import listed, warn
from bothways._util.records import record


def joint_codes(columns: Sequence[Array]) -> Array:
    """Number the combinations of some codes as they first appear. A gap in any gives -1."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * (int(column.max(initial=0)) + 2) + column + 1)[0]
    return np.where(np.min(columns, 0) < 0, -1, codes)


class Nesting(NamedTuple):
    """Marks of rows that lie group by group, and in order of time within the innermost.

    Depth 0 is that of the outermost groups, and the last that of the rows themselves.
    """

    is_head: Array  # (depths, rows): the first row of each group
    follows: Array  # the row before is an earlier one of the same group

    @classmethod
    def of(cls, codes: Array, time: Array | None) -> tuple["Nesting", Array]:
        """Also return the order of the rows. One without a name, or a time, stands alone."""
        n_rows = codes.shape[1]
        codes = np.where(codes < 0, n_rows + np.arange(n_rows), codes)
        order = np.lexsort([*([] if time is None else [time]), *codes[::-1]])
        is_head = np.diff(np.vstack([codes[:, order], order]), prepend=-1) != 0
        later = time is not None and np.diff(time[order], prepend=np.nan) > 0
        return cls(is_head, ~is_head[-2] & later), order

    @property
    def depth(self) -> int:
        """That of the rows."""
        return len(self.is_head) - 1

    def codes(self, depth: int) -> Array:
        return self.is_head[depth].cumsum() - 1

    def heads(self, depth: int) -> Array:
        return np.flatnonzero(self.is_head[depth])

    def take(self, rows: Array | slice) -> "Nesting":
        return Nesting(self.is_head[:, rows], self.follows[rows])

    def sums(self, depth: int, values: Array) -> Array:
        return np.add.reduceat(values, self.heads(depth), dtype=float)

    def sizes(self, depth: int) -> Array:
        """Count the members of each group: rows, or the groups that are nested in it."""
        return self.sums(depth, self.is_head[depth + 1])

    def means(self, depth: int, values: Array) -> Array:
        return (self.sums(depth, values).T / self.sums(depth, self.is_head[-1])).T

    def deviations(self, X: Array) -> Array:
        """Take the mean of its innermost group's seen cells from each cell."""
        total, count = (self.sums(-2, values) for values in (np.nan_to_num(X), ~np.isnan(X)))
        return X - (total / count.clip(1))[self.codes(-2)]

    def ends(self, depth: int, X: Array) -> Array:
        """Return the least and the greatest cells of each group: (2, groups, ...)."""
        return np.array([end.reduceat(X, self.heads(depth)) for end in (np.fmin, np.fmax)])

    def spread(self, depth: int, X: Array) -> Array:
        """Fill gaps with what other rows of the group show."""
        return np.where(np.isnan(X), self.ends(depth, X)[0][self.codes(depth)], X)

    def agreement(self, X: Array) -> Array:
        """Count, by depth and column, the groups that show it; twice or more; and differently."""
        found = []
        for depth in range(self.depth):
            n_seen = self.sums(depth, ~np.isnan(X))
            found.append([n_seen > 0, n_seen > 1, np.less(*self.ends(depth, X))])
        return np.array([np.sum(marks, 1) for marks in found]).swapaxes(0, 1)

    def last_seen(self, cells: Array) -> Array:
        """Return each row's last earlier cell that is no gap, in its own run of rows."""
        rows = np.arange(len(cells))
        last = np.maximum.accumulate(np.where(np.isnan(cells) & self.follows, 0, rows))
        return np.where(self.follows, cells[np.roll(last, 1)], np.nan)

    def blocks(self, n_rows: int) -> Iterator[slice]:
        """Cut about so many rows at a time, between outermost groups."""
        starts = np.append(self.heads(0), len(self.follows))
        return (slice(*starts[[b.start, b.stop]]) for b in uneven_blocks(np.diff(starts), n_rows))


@record
class Grouping:
    """The columns that tell the groups of each depth apart, and any that orders their rows.

    A key of one column is a name. One of several is made of the group's own values.
    """

    keys: tuple[tuple[int, ...], ...] = ()
    time: int | None = None
    is_declared: bool = False
    time_is_declared: bool = False

    @property
    def names(self) -> list[int]:
        return [key[0] for key in self.keys if len(key) == 1]

    def spelt(self, schema: Schema) -> list[Any]:
        """Name the groups as the argument `groups` does."""
        each = map(schema.named, self.keys)
        return [names[0] if len(names) == 1 else tuple(names) for names in each]

    def announce(self, schema: Schema, consequence: str) -> None:
        """Say what was found that nobody declared."""
        told = []
        if self.keys and not self.is_declared:
            told.append(
                f"Rows are taken to come in groups, by {listed(self.spelt(schema))}: "
                f"{consequence}. Name them in groups to confirm it, or pass groups=None for "
                "independent rows."
            )
        if self.time is not None and not self.time_is_declared:
            told.append(
                f"Column {listed(schema.named([self.time]))} is taken to order a group's rows. "
                "Name it in time to confirm it, or pass time=None."
            )
        if told:
            warn(" ".join(told))

    def codes(self, table: UserTable) -> Array:
        """Number a table's groups: (depths, rows). An inner name is read within its outer group."""
        found = [np.zeros(table.n_rows, int)]
        for key in self.keys:
            columns = [as_coded(table.column(j)).codes for j in key]
            if self.is_declared and (n_gaps := np.count_nonzero(np.min(columns, 0) < 0)):
                raise ValueError(
                    f"groups names column {listed(column_names(table.names, key))}, which has a "
                    f"gap in {n_gaps:,} rows. Give those rows a group, or drop them."
                )
            found.append(joint_codes([found[-1], *columns]))
        return np.array(found[1:])

    def outermost(self, table: UserTable, depth: int = 0) -> Array:
        """Number what a fold must keep together, from a depth on. A row without one is alone."""
        codes = self.codes(table)[depth] if self.keys else -1
        return np.where(codes < 0, table.n_rows + np.arange(table.n_rows), codes)

    def nesting(self, table: UserTable, X: Array) -> tuple[Nesting, Array]:
        """Lay out a table whose encoded cells are X; also return the order of its rows."""
        time = None if self.time is None else X[:, self.time]
        nesting, order = Nesting.of(self.codes(table), time)
        if time is not None and self.time_is_declared:
            name = listed(column_names(table.names, [self.time or 0]))
            if n_gaps := np.count_nonzero(np.isnan(time)):
                raise ValueError(
                    f"time names column {name}, which has a gap in {n_gaps:,} rows. Give those "
                    "rows a time, drop them, or pass time=None."
                )
            if (again := order[~nesting.follows & ~nesting.is_head[-2]]).size:
                raise ValueError(
                    f"time names column {name}, which repeats within a group in {len(again):,} "
                    f"rows, such as that at position {again.min()}. Drop the repeats, list the "
                    "column that tells them apart last in groups, or pass time=None."
                )
        return nesting, order
