"""The kinds of rule, and how encoded rows break them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.expressions import (
    Condition,
    Operation,
    Values,
    any_fails,
    columns_in,
    solve,
)
from bothways._util.arrays import Array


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
        slack = np.maximum(0.55 * amounts.unit(j), amounts.blur(j, held[j]))
        if not strictly and (error > slack).any():
            slack = slack + sum(
                self.slope(k, values) * amounts.blur(k, held[k]) for k in self.columns[:-1]
            )
        return ~(error <= slack) & ~np.isnan(X[:, self.columns]).any(1)


@dataclass(frozen=True, eq=False)
class Lookup:
    """The `key` fixes the `target`. A number that is not in the table follows its neighbour.

    Of a date, one `part` may be enough, such as its weekday.
    """

    key: int
    target: int
    table: Array  # (2, keys): sorted keys, and the target's cells
    part: str | None = None

    @classmethod
    def of(cls, key: int, target: int, X: Array, amounts: Amounts) -> "Lookup":
        X, found = X[~np.isnan(X[:, [key, target]]).any(1)], []
        for part in *amounts.calendar_parts(key), None:
            keys = amounts.part_of(key, X[:, key], part)
            distinct, first, which = np.unique(keys, return_index=True, return_inverse=True)
            if part is None or (
                2 * len(first) < len(X) and (X[first, target][which] == X[:, target]).all()
            ):
                found.append(cls(key, target, np.array([distinct, X[first, target]]), part))
        return min(found, key=lambda lookup: lookup.table.size)

    @property
    def columns(self) -> list[int]:
        return [self.key, self.target]

    def looked_up(self, cells: Array, amounts: Amounts) -> Array:
        (keys, values), cells = self.table, amounts.part_of(self.key, cells, self.part)
        return np.where(
            np.isnan(cells), np.nan, values[(keys[1:] / 2 + keys[:-1] / 2).searchsorted(cells)]
        )

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        keys, values = amounts.part_of(self.key, X[:, self.key], self.part), X[:, self.target]
        found, listed = self.looked_up(X[:, self.key], amounts), np.isin(keys, self.table[0])
        if not (
            amounts.schema.has_levels[self.key] or self.part
        ):  # either neighbour may be followed
            after = self.table[0].searchsorted(keys)
            beside = self.table[1].take([after - 1, after], mode="clip")
            found = np.where(~listed & (beside == values).any(0), values, found)
            listed = ~np.isnan(keys)
        return listed & (np.abs(found - values) > 1e-6 * np.abs(values) * (values % 1 != 0))


@dataclass(frozen=True, eq=False)
class Unique:
    """An identifier, or free text: it tells nothing, and is generated fresh."""

    target: int

    @property
    def columns(self) -> list[int]:
        return [self.target]

    def breaks(self, X: Array, amounts: Amounts) -> Array:
        return np.zeros(len(X), bool)


type Rule = Check | Applies | Formula | Lookup | Unique
