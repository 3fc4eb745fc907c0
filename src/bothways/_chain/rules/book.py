"""A table's rules together: what they derive, what they allow, and what breaks them."""

from collections.abc import Container
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.expressions import Among, Comparison, Condition, columns_in, evaluate
from bothways._chain.rules.kinds import Applies, Check, Formula, Lookup, Rule, values_in
from bothways._chain.rules.parsing import read_rule
from bothways._data.schema import Schema
from bothways._link.measure import taken
from bothways._util.arrays import Array
from bothways._util.records import record


class Room(NamedTuple):
    """What a column's cells may be, row by row: limits of a number, or a mask (levels, rows)."""

    limits: tuple[Array, Array] | None = None
    mask: Array | None = None

    def within(self, low: Array | float, high: Array | float) -> "Room":
        own = self.limits or (np.array([-np.inf]), np.array([np.inf]))
        return self._replace(limits=(np.fmax(own[0], low), np.fmin(own[1], high)))

    def among(self, mask: Array) -> "Room":
        return self._replace(mask=mask if self.mask is None else self.mask & mask)

    def taken(self, rows: Array) -> "Room":
        mask = self.mask if self.mask is None or self.mask.shape[1] == 1 else self.mask[:, rows]
        return Room(self.limits and taken(self.limits, rows), mask)


@record
class Rules:
    """Rules as they are written, with the table and the part of each lookup.

    In `lenient` ones an `if` is a guess. Where it fails, a cell has a value that is never seen.
    """

    amounts: Amounts
    texts: tuple[str, ...] = ()
    tables: tuple[tuple[Array, str | None] | None, ...] = ()
    lenient: bool = False
    fixed: Container[int] = ()  # while rules are sought, the columns that none may derive

    @cached_property
    def parsed(self) -> list[Rule]:
        rules = (read_rule(text, self.amounts) for text in self.texts)
        return [
            replace(r, table=t[0], part=t[1]) if isinstance(r, Lookup) and t is not None else r
            for r, t in zip(rules, self.tables, strict=True)
        ]

    def including(self, text: str, X: Array) -> "Rules":
        """Add a rule, and learn any table from these rows."""
        if isinstance(rule := read_rule(text, self.amounts), Lookup):
            rule = Lookup.of(rule.key, rule.target, X, self.amounts)
        table = (rule.table, rule.part) if isinstance(rule, Lookup) else None
        more = replace(self, texts=(*self.texts, text), tables=(*self.tables, table))
        vars(more)["parsed"] = [*self.parsed, rule]
        return more

    def only(self, kept: list[int]) -> "Rules":
        texts = tuple(self.texts[k] for k in kept)
        return replace(self, texts=texts, tables=tuple(self.tables[k] for k in kept))

    @cached_property
    def derived(self) -> dict[int, Formula | Lookup]:
        """The rule that takes the place of a column's link."""
        return {r.target: r for r in reversed(self.parsed) if isinstance(r, Formula | Lookup)}

    def source(self, j: int) -> int:
        """Follow a column back through the lookups that fix it."""
        return self.source(rule.key) if isinstance(rule := self.derived.get(j), Lookup) else j

    @cached_property
    def needs(self) -> dict[int, set[int]]:
        """The columns that must come before each."""
        needs: dict[int, set[int]] = {}
        for rule in *self.derived.values(), *self.of_kind(Applies):
            needs.setdefault(rule.target, set()).update(rule.columns[:-1])
        return needs

    @cached_property
    def conditional(self) -> set[int]:
        """The columns that apply only sometimes."""
        return {rule.target for rule in self.of_kind(Applies)}

    def extrapolates(self, j: int) -> bool:
        """Say whether a column has values in rows unlike any that show it."""
        return self.lenient and j in self.conditional

    @property
    def circle(self) -> list[int]:
        """Columns that each need the next, if there are any."""
        try:
            TopologicalSorter(self.needs).prepare()
        except CycleError as error:
            return error.args[1][:-1]
        return []

    def can_derive(self, X: Array) -> bool:
        """Say whether the last rule has its inputs wherever its target applies."""
        *inputs, target = self.parsed[-1].columns
        applies = ~self.excludes(target, X)
        lacks_input = any((self.excludes(j, X) & applies).any() for j in inputs)
        return not (self.circle or lacks_input or target in self.fixed)

    def may_break(self, order: list[int]) -> bool:
        """Say whether drawn rows may break a rule, as they cannot one that limits a link."""
        for rule in self.parsed:
            if isinstance(rule, Formula | Lookup) and self.derived[rule.target] is not rule:
                return True
            for condition in rule.conditions if isinstance(rule, Check) else ():
                last = max(condition.columns, key=order.index)
                limits = [
                    c
                    for c, target in self._conditions.get(last, ())
                    if target is None and isinstance(c, Comparison)
                ]
                if last in self.derived or not (
                    isinstance(condition, Comparison) and condition.about(last) in limits
                ):
                    return True
        return False

    def of_kind[R](self, kind: type[R]) -> list[R]:
        return [rule for rule in self.parsed if isinstance(rule, kind)]

    def as_seen(self, X: Array, seen: Array | bool = False) -> Array:
        """Empty the cells that lenient rules exclude, but for those that are `seen`."""
        if not (self.lenient and self.conditional):
            return X
        shown, seen = X.copy(), np.broadcast_to(seen, X.shape)
        for j in TopologicalSorter(self.needs).static_order():
            shown[self.excludes(j, shown) & ~seen[:, j], j] = np.nan
        return shown

    def breaks(self, X: Array) -> Array:
        """Mark the rules that rows are known to break: (rules, rows)."""
        return np.array([rule.breaks(X, self.amounts) for rule in self.parsed], bool).reshape(
            -1, len(X)
        )

    def excludes(self, j: int, X: Array) -> Array:
        """Mark the rows that a column is known not to apply to."""
        wheres = (r.where.breaks(X, self.amounts) for r in self.of_kind(Applies) if r.target == j)
        return np.any([np.zeros(len(X), bool), *wheres], 0)

    def empties(self, j: int, X: Array) -> Array:
        """Mark the rows in which a column has no value at all, not even an unseen one."""
        return np.zeros(len(X), bool) if self.lenient else self.excludes(j, X)

    @cached_property
    def _conditions(self) -> dict[int, list[tuple[Condition, int | None]]]:
        """Those that bear on each column, with any column whose value makes them hold."""
        found: dict[int, list[tuple[Condition, int | None]]] = {}
        checks = [(check, None) for check in self.of_kind(Check)]
        for check, target in *checks, *((r.where, r.target) for r in self.of_kind(Applies)):
            for condition in check.conditions:
                for j in set(condition.columns):
                    form = condition.about(j) if isinstance(condition, Comparison) else condition
                    is_limit = (
                        isinstance(form, Comparison)
                        and form.sign != "!="
                        and not self.amounts.schema.has_levels[j]
                    )
                    if form and (is_limit or isinstance(form, Among)):
                        found.setdefault(j, []).append((form, target))
        return found

    def limits(self, j: int, X: Array, earlier: Container[int]) -> tuple[Array, Array] | None:
        """Return the limits at which a link is cut: those that the columns before it set."""
        room = Room()
        for condition, target in self._conditions.get(j, ()):
            if (
                target is None
                and isinstance(condition, Comparison)
                and all(k in earlier for k in columns_in(condition.right))
            ):
                ends = self._ends(j, condition, X)
                if self.extrapolates(j) and _is_extreme(condition):
                    ends = tuple(np.where(self.excludes(j, X), np.nan, end) for end in ends)
                room = room.within(*ends)
        return room.limits

    @property
    def schema(self) -> Schema:
        return self.amounts.schema

    def room(self, j: int, X: Array, earlier: Container[int], seen: Array) -> Room:
        """Return what else the rules allow a cell, given what is known of its row.

        A lenient `if` holds only where its column is `seen`.
        """
        room = Room()
        for condition, target in self._conditions.get(j, ()):
            idle = np.zeros(1, bool)
            if target is not None:
                idle = ~seen[:, target] if self.lenient else np.isnan(X[:, target])
            if isinstance(condition, Among):
                room = room if idle.all() else room.among(condition.allowed[:, None] | idle)
            elif isinstance(condition, Comparison) and (
                target is not None or any(k not in earlier for k in columns_in(condition.right))
            ):
                low, high = (np.where(idle, np.nan, end) for end in self._ends(j, condition, X))
                room = room.within(low, high) if np.isfinite([low, high]).any() else room
        for lookup in self.of_kind(Lookup):
            if (
                lookup.key == j
                and not lookup.part
                and not (idle := np.isnan(wanted := X[:, lookup.target])).all()
            ):
                values, which = np.unique(np.nan_to_num(wanted), return_inverse=True)
                if size := self.amounts.schema.sizes[j]:
                    gives = (
                        lookup.looked_up(np.arange(float(size)), self.amounts)[:, None] == values
                    )
                    room = room.among(gives[:, which] | idle | ~gives.any(0)[which])
                else:
                    room = room.within(*np.where(idle, np.nan, _keys_of(lookup, values)[:, which]))
        return room

    def _ends(self, j: int, condition: Comparison, X: Array) -> tuple[Array, ...]:
        bound = np.atleast_1d(evaluate(condition.right, values_in(X, self.amounts)))
        ends = [np.full(len(bound), -np.inf), np.full(len(bound), np.inf)]
        for side, signs in (1, (">", ">=", "==")), (-1, ("<", "<=", "==")):
            if condition.sign in signs:
                inside = (
                    (1e-3 * self.amounts.unit(j) or 1e-12 * np.abs(bound) + 1e-300)
                    if len(condition.sign) == 1
                    else 0
                )
                ends[0 if side > 0 else 1] = self.amounts.cells(j, bound + side * inside, side)
        return ends[0], ends[1]


def _is_extreme(limit: Comparison) -> bool:
    """Say whether a limit may be no more than the furthest value that happens to be seen."""
    is_constant = limit.sign != "==" and not columns_in(limit.right)
    return is_constant and evaluate(limit.right, np.empty) not in PLAIN_BOUNDS


def _keys_of(lookup: Lookup, values: Array) -> Array:
    """Return the least and the greatest key that gives each value, or NaN: (2, values)."""
    keys, given = lookup.table
    edges = np.hstack([-np.inf, keys[1:] / 2 + keys[:-1] / 2, np.inf])
    ends = np.full((2, len(values)), np.nan)
    at = values.searchsorted(given).clip(0, len(values) - 1)
    used = values[at] == given
    np.fmin.at(ends[0], at[used], np.append(-np.inf, np.nextafter(edges[1:-1], np.inf))[used])
    np.fmax.at(ends[1], at[used], edges[1:][used])
    return ends
