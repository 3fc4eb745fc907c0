"""The kinds of rule, and how encoded rows break them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._chain.rules.amounts import COUNTS, Amounts
from bothways._chain.rules.expressions import (
    Condition,
    Operation,
    Values,
    any_fails,
    columns_in,
    solve,
)
from bothways._link.measure import Limits
from bothways._util.arrays import Array

SIDES = "below", "on", "above"  # of a pivot; a level that is not on it counts as below
BELOW, ON, ABOVE = range(3)
_TURNS = 8  # up and down, of a table that follows no curve


def values_in(X: Array, amounts: Amounts) -> Values:
    """Read the amounts of any column of some rows."""
    return lambda j: amounts.of_cells(j, X[:, j])


@dataclass(frozen=True, eq=False)
class Check:
    """Bounds, orders and any other conditions that hold together."""

    conditions: tuple[Condition, ...]

    @cached_property
    def columns(self) -> list[int]:
        return sorted({j for condition in self.conditions for j in condition.columns})

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return any_fails(self.conditions, X, values_in(X, amounts))


@dataclass(frozen=True, eq=False)
class Applies:
    """A column is a gap wherever a condition fails."""

    target: int
    where: Check

    @property
    def columns(self) -> list[int]:
        return [*self.where.columns, self.target]

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return self.where.breaks(X, amounts) & ~np.isnan(X[:, self.target])


@dataclass(frozen=True, eq=False)
class Formula:
    """A `difference` is 0, to the resolution of the `target` and the rounding of the others."""

    target: int
    difference: Operation

    @cached_property
    def columns(self) -> list[int]:
        return [*sorted(set(columns_in(self.difference)) - {self.target}), self.target]

    def can_solve(self, j: int) -> bool:
        return columns_in(self.difference).count(j) == 1

    def solved(self, j: int, values: Values) -> Array:
        return solve(self.difference, j, np.zeros(()), values)

    def computed(self, X: Array, amounts: Amounts) -> Array:
        """Return the amount that the others give the target."""
        return self.solved(self.target, values_in(X, amounts)) + np.zeros(len(X))

    def slope(self, j: int, values: Values) -> Array:
        """Return how fast the target moves with another column."""
        nudge = 1e-6 * np.abs(values(j)) + 1e-9
        moved = self.solved(self.target, lambda k: values(k) + nudge * (k == j))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.abs(moved - self.solved(self.target, values)) / nudge)

    def breaks(self, X: Array, amounts: Amounts, *, strictly: bool = False) -> Array:
        held = {j: amounts.of_cells(j, X[:, j]) for j in self.columns}
        values, j = held.__getitem__, self.target
        error = np.abs(self.solved(j, values) - held[j])
        slack = amounts.slack(j, held[j])
        if not strictly and (error > slack).any():
            slack = slack + sum(
                self.slope(k, values) * amounts.blur(k, held[k]) for k in self.columns[:-1]
            )
        return ~(error <= slack) & ~np.isnan(X[:, self.columns]).any(1)


@dataclass(frozen=True, eq=False)
class Lookup:
    """The `key` fixes the `target`. A number that is not in the table follows its neighbour.

    Of a date, one `part` may be enough, such as its weekday; a table of the keys 0 and 1 is then
    a line. A key whose entry is NaN fixes nothing.
    """

    key: int
    target: int
    table: Array  # (2, keys): sorted keys, and the target's cells
    part: str | None = None

    @classmethod
    def of(cls, key: int, target: int, X: Array, amounts: Amounts) -> "Lookup":
        X, found = X[~np.isnan(X[:, [key, target]]).any(1)], []
        for part in *amounts.calendar_parts(key), None:
            keys, values = amounts.part_of(key, X[:, key], part), X[:, target]
            distinct, first, which = np.unique(keys, return_index=True, return_inverse=True)
            table = np.array([distinct, values[first]])
            table[1, distinct == amounts.schema.pooled.get(key)] = np.nan
            offset = values - keys
            if (
                part
                and len(first) > 1
                and not (amounts.schema.has_levels[target] or np.ptp(offset))
            ):
                return cls(key, target, np.array([[0, 1], offset[0] + [0, 1]]), part)
            if part is None or (2 * len(first) < len(X) and (table[1, which] == values).all()):
                found.append(cls(key, target, table, part))
        return min(found, key=lambda lookup: lookup.table.size)

    @property
    def columns(self) -> list[int]:
        return [self.key, self.target]

    @cached_property
    def is_partial(self) -> bool:
        return bool(np.isnan(self.table[1]).any())

    @cached_property
    def is_scattered(self) -> bool:
        """Whether neighbouring keys have little in common, as codes do."""
        values = self.table[1][~np.isnan(self.table[1])]
        steps = np.sign(np.diff(values))
        return bool(not self.part and np.count_nonzero(np.diff(steps[steps != 0])) >= _TURNS)

    @cached_property
    def is_line(self) -> bool:
        keys, values = self.table
        return bool(self.part and keys.tolist() == [0, 1] and values[1] - values[0] == 1)

    def looked_up(self, cells: Array, amounts: Amounts) -> Array:
        (keys, values), cells = self.table, amounts.part_of(self.key, cells, self.part)
        if self.is_line and not amounts.schema.has_levels[self.target]:
            return values[0] + cells
        return np.where(
            np.isnan(cells), np.nan, values[(keys[1:] / 2 + keys[:-1] / 2).searchsorted(cells)]
        )

    def computed(self, X: Array, amounts: Amounts) -> Array:
        return self.looked_up(X[:, self.key], amounts)

    def keys_of(self, wanted: Array, amounts: Amounts) -> Array:
        """Return the least and the greatest key that may give each value, or NaN: (2, values)."""
        (keys, given), ends = self.table, np.full((2, len(wanted)), np.nan)
        if self.part in COUNTS and self.is_line:
            first, after = (
                amounts.first_of(self.key, wanted - given[0] + n, self.part) for n in (0, 1)
            )
            return np.array([first, after - 1])
        if self.part or self.is_partial:
            return ends
        values, which = np.unique(np.nan_to_num(wanted), return_inverse=True)
        edges = np.hstack([-np.inf, keys[1:] / 2 + keys[:-1] / 2, np.inf])
        at = values.searchsorted(given).clip(0, len(values) - 1)
        used = values[at] == given
        np.fmin.at(ends[0], at[used], np.append(-np.inf, np.nextafter(edges[1:-1], np.inf))[used])
        np.fmax.at(ends[1], at[used], edges[1:][used])
        return ends[:, which] + 0 * wanted

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        keys, values = amounts.part_of(self.key, X[:, self.key], self.part), X[:, self.target]
        found, listed = self.computed(X, amounts), np.isin(keys, self.table[0]) | self.is_line
        has_levels = amounts.schema.has_levels
        if not (has_levels[self.key] or self.part):  # either neighbour may be followed
            after = self.table[0].searchsorted(keys)
            beside = self.table[1].take([after - 1, after], mode="clip")
            found = np.where(~listed & (beside == values).any(0), values, found)
            listed = ~np.isnan(keys)
        elif self.part in COUNTS and has_levels[self.target]:  # no level names a further year
            found, listed = np.where(listed, found, -1 + 0 * found), ~np.isnan(keys)
        return listed & (np.abs(found - values) > 1e-6 * np.abs(values) * (values % 1 != 0))


@dataclass(frozen=True, eq=False)
class Pivot:
    """A heap that moves with the row: the value that a `rule` gives, which only some rows have.

    The `gate` is a hidden column of the target's `SIDES`, with a link of its own. On the pivot the
    rule derives the target, and beside it the target's link is cut there.
    """

    rule: Formula | Lookup
    gate: int

    @property
    def target(self) -> int:
        return self.rule.target

    @property
    def columns(self) -> list[int]:
        return [*self.rule.columns[:-1], self.gate, self.target]

    @staticmethod
    def beside(cells: Array, pivots: Array, *, has_levels: bool) -> Array:
        """Return the gates of cells whose pivots are cells too."""
        return (
            1.0 * (cells == pivots) + 0 * (cells + pivots)
            if has_levels
            else ON + np.sign(cells - pivots)
        )

    def _reach(self, X: Array, amounts: Amounts) -> Array:
        """Return the least and the greatest cell that is on the pivot: (2, rows)."""
        j, value = self.target, self.rule.computed(X, amounts)
        if isinstance(self.rule, Lookup):
            return value + np.array([[-1e-9], [1e-9]]) * np.abs(value)
        value = np.where(np.isfinite(value), value, np.nan)
        slack = amounts.slack(j, value) + 1e-300
        return np.array([amounts.cells(j, value - side * slack, side) for side in (1, -1)])

    def sides(self, X: Array, amounts: Amounts) -> Array:
        """Return the gates of rows, or NaN where the rule or the target has no value."""
        (low, high), cells = self._reach(X, amounts), X[:, self.target]
        half = amounts.cell_step(self.target) / 2 * (not amounts.schema.has_levels[self.target])
        above = BELOW if amounts.schema.has_levels[self.target] else ABOVE
        found = np.where(cells < low - half, BELOW, np.where(cells > high + half, above, ON))
        return found + 0 * (cells + low)

    def limits(self, X: Array, amounts: Amounts) -> tuple[Array, Array]:
        """Return those of the target. Those of levels pass each other, and so shut one out."""
        (low, high), side = self._reach(X, amounts), X[:, self.gate]
        if amounts.schema.has_levels[self.target]:
            level, is_off = np.rint(low), (side == BELOW) & ~np.isnan(low)
            return np.where(is_off, level + 1, -np.inf), np.where(is_off, level - 1, np.inf)
        step = amounts.cell_step(self.target)
        over, under = amounts.on_grid(self.target, np.array([high + step, low - step]))
        return (
            np.fmax(np.where(side == ABOVE, over, np.nan), -np.inf),
            np.fmin(np.where(side == BELOW, under, np.nan), np.inf),
        )

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return np.abs(self.sides(X, amounts) - X[:, self.gate]) > 0


@dataclass(frozen=True, eq=False)
class Calendar:
    """Dates within two `ends`, as the digits of a count of turns and of each cycle in turn.

    The `parts` are hidden columns of those digits, coarse to fine, with a link each.
    """

    target: int
    parts: tuple[int, ...]
    radices: tuple[float, ...]  # of all parts but the first; a year has no whole number of weeks
    ends: Array

    @property
    def columns(self) -> list[int]:
        return [*self.parts, self.target]

    def digits(self, cells: Array) -> Array:
        """Return (parts, rows)."""
        found, rest = [], np.rint(cells)
        for radix in self.radices[::-1]:
            turns = np.floor(rest / radix)
            found.append(rest - np.ceil(turns * radix))
            rest = turns
        return np.array([rest, *found[::-1]])

    def joined(self, digits: Array) -> Array:
        """Undo `digits`, as far as the first few go."""
        total = digits[0]
        for digit, radix in zip(digits[1:], self.radices, strict=False):
            total = np.ceil(total * radix) + digit
        return total

    def limits(self, j: int, X: Array, ends: Limits) -> tuple[Array, Array]:
        """Return those of a part that keep the date within some ends, given the coarser parts."""
        k, (low, high) = self.parts.index(j), ends or self.ends
        coarser = X[:, self.parts[:k]].T
        first, last = (
            self.digits(end + np.zeros(len(X)))
            for end in (np.ceil(np.fmax(low, self.ends[0])), np.floor(np.fmin(high, self.ends[1])))
        )
        most = np.inf
        if k:
            turns = self.joined(coarser)
            most = (
                np.ceil((turns + 1) * self.radices[k - 1])
                - np.ceil(turns * self.radices[k - 1])
                - 1
            )
        return (
            np.where((coarser == first[:k]).all(0), first[k], 0),
            np.fmin(np.where((coarser == last[:k]).all(0), last[k], most), np.inf),
        )

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return (X[:, self.target] < self.ends[0] - 0.5) | (X[:, self.target] > self.ends[1] + 0.5)


@dataclass(frozen=True, eq=False)
class Unique:
    """An identifier, or free text: it tells nothing, and is generated fresh."""

    target: int

    @property
    def columns(self) -> list[int]:
        return [self.target]

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return np.zeros(len(X), bool)


type Rule = Check | Applies | Formula | Lookup | Pivot | Calendar | Unique
