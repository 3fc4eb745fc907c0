"""A table's rules together: what they derive, what they need, and what breaks them."""

from collections.abc import Container, Mapping
from dataclasses import field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.expressions import (
    Among,
    Comparison,
    Condition,
    addends,
)
from bothways._chain.rules.kinds import (
    ON,
    Applies,
    Calendar,
    Check,
    Formula,
    Lookup,
    Pivot,
    Rule,
    values_in,
)
from bothways._chain.rules.parsing import read_rule
from bothways._data.schema import Schema
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class Rules:
    """Rules as they are written, with the table and the part of each lookup.

    In `lenient` ones an `if` is a guess. Where it fails, a cell has a value that is never seen.
    Further columns may be `hidden`, each in aid of one of the table's own: the gates of rules that
    are only `near`, the differences of dates, and their parts.
    """

    amounts: Amounts
    texts: tuple[str, ...] = ()
    tables: tuple[tuple[Array, str | None] | None, ...] = ()
    lenient: bool = False
    fixed: Container[int] = ()  # while rules are sought, the columns that none may derive
    hidden: Mapping[int, int] = field(default_factory=dict)
    near: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # a gate, and its share

    @cached_property
    def parsed(self) -> list[Rule]:
        return [self._read(*pair) for pair in zip(self.texts, self.tables, strict=True)]

    def _read(self, text: str, table: tuple[Array, str | None] | None) -> Rule:
        is_calendar = table is not None and table[0].ndim == 1
        rule = read_rule(text, self.amounts, is_hidden=is_calendar or text in self.near)
        if isinstance(rule, Lookup) and table:
            rule = replace(rule, table=table[0], part=table[1])
        if isinstance(rule, Calendar) and table:
            return replace(rule, ends=table[0])
        if isinstance(rule, Formula | Lookup) and text in self.near:
            return Pivot(rule, self.near[text][0])
        return rule

    def including(self, text: str, X: Array) -> "Rules":
        """Add a rule, and learn any table from these rows."""
        if isinstance(rule := read_rule(text, self.amounts), Lookup):
            rule = Lookup.of(rule.key, rule.target, X, self.amounts)
        more = self.adding(text, (rule.table, rule.part) if isinstance(rule, Lookup) else None)
        vars(more)["parsed"] = [*self.parsed, rule]
        return more

    def adding(self, text: str, table: tuple[Array, str | None] | None = None) -> "Rules":
        return replace(self, texts=(*self.texts, text), tables=(*self.tables, table))

    def hiding(
        self, owner: int, columns: Mapping[str, Array], levels: tuple[str, ...] = ()
    ) -> "Rules":
        """Add hidden columns, by their names and some of their cells."""
        X, of_levels = np.column_stack([*columns.values()]), {0: levels} if levels else {}
        amounts = self.amounts.widened([*columns], X, levels=of_levels)
        added = range(self.schema.n_columns, amounts.schema.n_columns)
        hidden = {**self.hidden, **dict.fromkeys(added, self.hidden.get(owner, owner))}
        return replace(self, amounts=amounts, hidden=hidden)

    @cached_property
    def exact(self) -> tuple[str, ...]:
        """The texts of those that a user could list."""
        pairs = zip(self.texts, self.parsed, strict=True)
        return tuple(text for text, rule in pairs if self.hidden.keys().isdisjoint(rule.columns))

    @cached_property
    def gates(self) -> set[int]:
        return {gate for gate, _ in self.near.values()}

    @property
    def shares(self) -> dict[str, float]:
        """The near rules as they are shown, with the share of the rows that keep each."""
        return {str(self.schema.named([gate])[0]): share for gate, share in self.near.values()}

    def widened(self, X: Array) -> Array:
        """Add any columns that rows lack, and work out the hidden cells that follow from theirs."""
        if X.shape[1] == self.schema.n_columns and not self.hidden:
            return X
        wide = np.full((len(X), self.schema.n_columns), np.nan, order="F")
        wide[:, : X.shape[1]] = X
        for rule in self.parsed if self.hidden else ():
            if isinstance(rule, Pivot):
                wide[:, rule.gate] = rule.sides(wide, self.amounts)
            elif isinstance(rule, Calendar):
                wide[:, rule.parts] = rule.digits(wide[:, rule.target]).T
            elif isinstance(rule, Formula):
                for j in self.hidden.keys() & rule.columns:
                    wide[:, j] = self.amounts.cells(
                        j, rule.solved(j, values_in(wide, self.amounts))
                    )
        return wide

    def only(self, kept: list[int]) -> "Rules":
        texts = tuple(self.texts[k] for k in kept)
        return replace(self, texts=texts, tables=tuple(self.tables[k] for k in kept))

    @cached_property
    def _making(self) -> dict[int, Formula | Lookup | Pivot | Calendar]:
        kinds = Formula, Lookup, Pivot, Calendar
        return {r.target: r for r in reversed(self.parsed) if isinstance(r, kinds)}

    @cached_property
    def shared(self) -> dict[int, Lookup | Pivot]:
        """The rule that gives some of a column's cells, and leaves the others to its link."""
        return {
            j: rule
            for j, rule in self._making.items()
            if isinstance(rule, Pivot) or (isinstance(rule, Lookup) and rule.is_partial)
        }

    @cached_property
    def derived(self) -> dict[int, Formula | Lookup | Calendar]:
        """The rule that takes the place of a column's link."""
        rules = self._making.items()
        return {j: r for j, r in rules if not isinstance(r, Pivot) and j not in self.shared}

    def is_ruled(self, j: int) -> bool:
        return j in self._making

    def are_tied(self, *columns: int) -> bool:
        """Say whether some columns are all derived from one alone, which may be among them."""
        each = (self.derived[j].columns[:-1] if j in self.derived else [j] for j in columns)
        return len(set().union(*each) - self.hidden.keys()) == 1

    def gives(self, j: int, X: Array) -> Array:
        """Return the cells that a `shared` rule gives a column, and NaN where it gives none."""
        if not (rule := self.shared.get(j)):
            return np.full(len(X), np.nan)
        own = rule.rule if isinstance(rule, Pivot) else rule
        cells = own.computed(X, self.amounts)
        cells = self.amounts.cells(j, cells) if isinstance(own, Formula) else cells
        return np.where(X[:, rule.gate] == ON, cells, np.nan) if isinstance(rule, Pivot) else cells

    @cached_property
    def bridges(self) -> dict[int, int]:
        """The hidden columns by which a rule's target tells of its inputs, each with that one."""
        rules = (r for r in self._making.values() if not isinstance(r, Calendar))
        found = {j: r.target for r in rules for j in r.columns[:-1] if j in self.hidden}
        return {j: target for j, target in found.items() if target not in self.hidden}

    @cached_property
    def calendars(self) -> dict[int, Calendar]:
        """That of each part of a date."""
        return {j: calendar for calendar in self.of_kind(Calendar) for j in calendar.parts}

    @cached_property
    def lookups(self) -> dict[int, Lookup]:
        """That which gives all of a column's cells, or some."""
        own = ((j, r.rule if isinstance(r, Pivot) else r) for j, r in self._making.items())
        return {j: rule for j, rule in own if isinstance(rule, Lookup)}

    @cached_property
    def codes(self) -> set[int]:
        """The numbers that act as levels, by what they fix."""
        keys = {rule.key for rule in self.lookups.values() if rule.is_scattered}
        return {j for j in keys if self.schema.has_numbers[j] and j not in self.schema.dates}

    def source(self, j: int) -> int:
        """Follow a column back through the lookups that fix it."""
        return self.source(self.lookups[j].key) if j in self.lookups else j

    @cached_property
    def needs(self) -> dict[int, set[int]]:
        """The columns that must come before each."""
        needs: dict[int, set[int]] = {}
        for rule in *self._making.values(), *self.of_kind(Applies):
            needs.setdefault(rule.target, set()).update(rule.columns[:-1])
        for j, target in self.bridges.items():
            needs.setdefault(j, set()).update({*self._making[target].columns[:-1]} - {j})
        for j, calendar in self.calendars.items():
            needs[j] = {*calendar.parts[: calendar.parts.index(j)]}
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
            if isinstance(rule, Formula | Lookup) and self.derived.get(rule.target) is not rule:
                return True
            if isinstance(rule, Pivot) or (isinstance(rule, Lookup) and rule.part):
                return True
            for condition in rule.conditions if isinstance(rule, Check) else ():
                last = max(condition.columns, key=order.index)
                limits = [
                    c
                    for c, target in self.conditions.get(last, ())
                    if target is None and isinstance(c, Comparison)
                ]
                if self.is_ruled(last) or not (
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
    def conditions(self) -> dict[int, list[tuple[Condition, int | None]]]:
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

    @cached_property
    def rivals(self) -> dict[int, list[int]]:
        """For each indicator of a set of which a row has one at most, the others."""
        found: dict[int, list[int]] = {}
        for condition in (c for check in self.of_kind(Check) for c in check.conditions):
            match condition:
                case Comparison(left, "<=", 1.0) if len(columns := addends(left)) > 1:
                    if all(self.is_indicator(j) for j in columns):
                        for j in columns:
                            found.setdefault(j, []).extend({*columns} - {j})
        return found

    def is_indicator(self, j: int) -> bool:
        ends = self.schema.levels(j) or (self.schema.low[j], self.schema.high[j])
        return ends == (0, 1) and self.amounts.cell_step(j) == 1

    @property
    def schema(self) -> Schema:
        return self.amounts.schema
