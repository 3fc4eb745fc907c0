"""A table of groups as a chain sees it: widened by hidden columns, and drawn stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._chain.groups.summaries import Summary
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import SIDES, Pivot
from bothways._data.groups import Grouping, Nesting
from bothways._util.arrays import Array
from bothways._util.records import record

OWN = "", "constant", "aid"  # the roles of a table's values
DESIGN = "size", "start", "only", "place", "last"  # which only a copy needs


class Hidden(NamedTuple):
    """A column that is added. Its `role` is one of these, and says what it is of its `source`.

    constant   an expression of it that has one value in each group
    aid        a hidden column of the rules, such as its time since another date
    effect     its mean in the group, as a long history would show it; never seen
    size       the members of the group, unless they are rows that have a time
    start      its value in the group's first row
    first      whether the row is that one
    only       whether that row is also the last
    place      how many rows come before
    previous   its value in the row before
    step       its change since then
    same       whether it has changed, as the gate of a pivot
    last       whether no row comes after
    """

    name: str
    role: str
    source: int
    depth: int
    cells: Array


class Stage(NamedTuple):
    """The groups of a depth; or the rows, that either `follow` another or are drawn alone."""

    depth: int
    follow: bool = False

    def rows(self, nesting: Nesting) -> Array:
        """Return those that it draws. A group stands in its first row."""
        if self.depth < nesting.depth:
            return nesting.heads(self.depth)
        return np.flatnonzero(nesting.follows == self.follow)

    def learns_from(self, nesting: Nesting) -> Array:
        """Any row shows what one is like whose past is unknown."""
        return self.rows(nesting) if self.follow else nesting.heads(self.depth)


@record
class Layout:
    """For each column of the wide table, what its `Hidden` says; the table's own have no role."""

    grouping: Grouping
    depth: Array
    roles: tuple[str, ...]
    source: Array
    expressions: tuple[str, ...] = ()  # of the constants
    summaries: tuple[Summary, ...] = ()
    carried: tuple[tuple[int, int], ...] = ()  # a column, and the one whose last value it holds
    directions: tuple[tuple[int, int], ...] = ()  # a column that never falls has 1, and else -1

    @cached_property
    def summed(self) -> list[int]:
        """The columns that sum up rows."""
        return [summary.column for summary in self.summaries]

    @property
    def of_rows(self) -> int:
        """The depth of the rows."""
        return len(self.grouping.keys)

    @cached_property
    def n_seen(self) -> int:
        """The columns of the table itself, which come first."""
        return self.roles.count("")

    @cached_property
    def stages(self) -> list[Stage]:
        alone = [Stage(depth) for depth in range(self.of_rows + 1)]
        return alone + [Stage(self.of_rows, True)] * (self.grouping.time is not None)

    def beside(self, rules: Rules) -> "Layout":
        """Add the hidden columns of some rules."""
        if not (
            owners := [rules.hidden[j] for j in range(len(self.roles), rules.schema.n_columns)]
        ):
            return self
        depth, source = np.append(self.depth, self.depth[owners]), np.append(self.source, owners)
        return replace(self, depth=depth, roles=self.roles + ("aid",) * len(owners), source=source)

    def having(self, *roles: str, depth: int | None = None) -> list[int]:
        every = enumerate(zip(self.roles, self.depth, strict=True))
        return [j for j, (role, own) in every if role in roles and depth in (None, own)]

    def of(self, role: str) -> dict[int, int]:
        """Return the column that has a role, by its source."""
        return {int(self.source[j]): j for j in self.having(role)}

    def padded(self, X: Array) -> Array:
        """Add the hidden columns to rows, as gaps."""
        wide = np.full((len(X), len(self.roles)), np.nan, order="F")
        wide[:, : X.shape[1]] = X
        return wide

    def spread(self, X: Array, nesting: Nesting) -> Array:
        """Give all rows of a group the own cells that any shows, in place."""
        for depth in range(self.of_rows):
            own = self.having("", "constant", depth=depth)
            X[:, own] = nesting.spread(depth, X[:, own])
        return X

    def after(self, before: Array, X: Array, amounts: Amounts) -> Array:
        """Let rows follow others, in place."""
        previous = self.of("previous")
        X[:, [*previous.values()]] = before[:, [*previous]]
        for j, step in self.of("step").items():
            change = amounts.of_cells(j, X[:, j]) - amounts.of_cells(j, before[:, j])
            X[:, step] = amounts.cells(step, change)
        for j, gate in self.of("same").items():
            has_levels = amounts.schema.has_levels[j]
            X[:, gate] = Pivot.beside(X[:, j], before[:, j], has_levels=has_levels)
        return X

    def in_sequence(self, X: Array, nesting: Nesting, amounts: Amounts) -> Array:
        """Let each row follow the one before it, where it does; in place."""
        before = np.roll(X, 1, 0)
        before[~nesting.follows] = np.nan
        return self.after(before, X, amounts)

    def carry(self, X: Array, is_open: Array, nesting: Nesting, amounts: Amounts) -> Array:
        """Give open cells what is carried to them, and then what they carried; in place."""
        rows = np.flatnonzero(nesting.follows)
        for j, k in self.carried:
            for (at, to), (other, of) in permutations([(rows, j), (rows - 1, k)]):
                cells = amounts.cells(to, amounts.of_cells(of, X[other, of]))
                X[at, to] = np.where(is_open[at, to], cells, X[at, to])
        return X

    def straightened(self, X: Array, missing: Array, nesting: Nesting) -> Array:
        """Move the missing cells of columns that go one way, so that they do; in place."""
        runs = np.cumsum(~nesting.follows)
        for j, sign in self.directions:
            ceiling = pd.Series(sign * X[:, j]).mask(missing[:, j]).groupby(runs).bfill()
            rising = pd.Series(np.fmin(sign * X[:, j], ceiling)).groupby(runs).cummax()
            X[:, j] = np.where(missing[:, j], sign * rising, X[:, j])
        return X

    def with_design(self, X: Array, nesting: Nesting) -> Array:
        """Set what says how many rows a group has, and where they start; in place."""
        for j in self.having("size"):
            X[:, j] = nesting.sizes(self.depth[j])[nesting.codes(self.depth[j])]
        first = nesting.heads(self.of_rows - 1)[nesting.codes(self.of_rows - 1)]
        for j, start in self.of("start").items():
            X[:, start] = X[first, j]
        place, is_last = np.arange(len(X)) - first, np.roll(nesting.is_head[-2], -1)
        only = np.where(place, np.nan, is_last)
        for role, cells in ("only", only), ("place", place), ("last", is_last):
            X[:, self.having(role)] = cells[:, None]
        return X

    def widened(self, amounts: Amounts, hidden: Sequence[Hidden]) -> tuple["Layout", Amounts]:
        """Add columns. A start or a previous value is of its source's kind."""
        if not hidden:
            return self, amounts
        names, roles, sources, depths, cells = zip(*hidden, strict=True)
        like = {k: h.source for k, h in enumerate(hidden) if h.role in ("start", "previous")}
        levels = {k: SIDES for k, role in enumerate(roles) if role == "same"}
        found = amounts.widened(names, np.column_stack(cells), like, levels)
        found.step[[len(self.roles) + k for k, role in enumerate(roles) if role == "effect"]] = 0
        depth, source = np.append(self.depth, depths), np.append(self.source, sources)
        return replace(self, depth=depth, roles=self.roles + roles, source=source), found
