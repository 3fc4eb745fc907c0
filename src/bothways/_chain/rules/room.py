"""What the rules allow a cell, given the others of its row."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.book import Rules
from bothways._chain.rules.expressions import (
    Among,
    Comparison,
    columns_in,
    evaluate,
)
from bothways._chain.rules.kinds import (
    ON,
    Formula,
    Lookup,
    Pivot,
    values_in,
)
from bothways._link.measure import taken
from bothways._util.arrays import Array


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


def limits_of(
    rules: Rules, j: int, X: Array, earlier: Container[int]
) -> tuple[Array, Array] | None:
    """Return the limits at which a link is cut: those that the columns before it set."""
    room, rule = Room(), rules.shared.get(j)
    if isinstance(rule, Pivot):
        room = Room(rule.limits(X, rules.amounts))
    elif rivals := [k for k in rules.rivals.get(j, ()) if k in earlier]:
        room = room.within(-np.inf, 1.0 - (X[:, rivals] == 1).any(1))
    elif calendar := rules.calendars.get(j):
        room = Room(calendar.limits(j, X, limits_of(rules, calendar.target, X, earlier)))
    for condition, target in rules.conditions.get(j, ()):
        if (
            target is None
            and isinstance(condition, Comparison)
            and all(k in earlier for k in columns_in(condition.right))
        ):
            ends = _ends(rules, j, condition, X)
            if rules.extrapolates(j) and _is_extreme(condition):
                ends = tuple(np.where(rules.excludes(j, X), np.nan, end) for end in ends)
            room = room.within(*ends)
    return room.limits


def room_of(rules: Rules, j: int, X: Array, earlier: Container[int], seen: Array) -> Room:
    """Return what else the rules allow a cell, given what is known of its row.

    A lenient `if` holds only where its column is `seen`.
    """
    room = Room()
    for condition, target in rules.conditions.get(j, ()):
        idle = np.zeros(1, bool)
        if target is not None:
            idle = ~seen[:, target] if rules.lenient else np.isnan(X[:, target])
        if isinstance(condition, Among):
            room = room if idle.all() else room.among(condition.allowed[:, None] | idle)
        elif isinstance(condition, Comparison) and (
            target is not None or any(k not in earlier for k in columns_in(condition.right))
        ):
            low, high = (np.where(idle, np.nan, end) for end in _ends(rules, j, condition, X))
            room = room.within(low, high) if np.isfinite([low, high]).any() else room
    if (is_taken := (X[:, rules.rivals.get(j, [])] == 1).any(1)).any():
        mask, has_levels = np.array([[True], [False]]) | ~is_taken, rules.schema.has_levels[j]
        room = room.among(mask) if has_levels else room.within(0, 1.0 - is_taken)
    for rule in rules.of_kind(Lookup) + rules.of_kind(Pivot):
        lookup, wanted = rule.rule if isinstance(rule, Pivot) else rule, X[:, rule.target]
        if isinstance(rule, Pivot):
            wanted = np.where(X[:, rule.gate] == ON, wanted, np.nan)
        if isinstance(lookup, Lookup) and lookup.key == j and not np.isnan(wanted).all():
            room = _among_keys(rules, room, lookup, wanted)
    if calendar := rules.calendars.get(j):
        ends = room_of(rules, calendar.target, X, earlier, seen).limits
        room = room.within(*calendar.limits(j, X, ends)) if ends else room
    return room


def towards(rules: Rules, j: int, X: Array, room: Room, low: float, high: float) -> Room:
    """Narrow the room of a hidden column, so that its owner lies between two cells."""
    if calendar := rules.calendars.get(j):
        return room.within(*calendar.limits(j, X, (np.array(low), np.array(high))))
    if not isinstance(rule := rules.derived.get(owner := rules.hidden[j]), Formula):
        return room
    if j not in rule.columns:
        return room
    ends, held = [], {k: rules.amounts.of_cells(k, X[:, k]) for k in rule.columns}
    for side, cell in (1, low), (-1, high):
        held[owner] = rules.amounts.of_cells(owner, np.where(np.isinf([cell]), np.nan, cell))
        ends.append(rules.amounts.cells(j, rule.solved(j, held.__getitem__), side))
    return room.within(*ends)


def _among_keys(rules: Rules, room: Room, lookup: Lookup, wanted: Array) -> Room:
    if not (size := rules.schema.sizes[lookup.key]):
        ends = lookup.keys_of(wanted, rules.amounts)
        return room if np.isnan(ends).all() else room.within(*ends)
    values, which = np.unique(np.nan_to_num(wanted), return_inverse=True)
    given = lookup.looked_up(np.arange(float(size)), rules.amounts)[:, None]
    gives = (given == values) | np.isnan(given)
    return room.among(gives[:, which] | np.isnan(wanted) | ~gives.any(0)[which])


def _ends(rules: Rules, j: int, condition: Comparison, X: Array) -> tuple[Array, ...]:
    bound = np.atleast_1d(evaluate(condition.right, values_in(X, rules.amounts)))
    ends = [np.full(len(bound), -np.inf), np.full(len(bound), np.inf)]
    for side, signs in (1, (">", ">=", "==")), (-1, ("<", "<=", "==")):
        if condition.sign in signs:
            inside = (
                (1e-3 * rules.amounts.unit(j) or 1e-12 * np.abs(bound) + 1e-300)
                if len(condition.sign) == 1
                else 0
            )
            ends[0 if side > 0 else 1] = rules.amounts.cells(j, bound + side * inside, side)
    return ends[0], ends[1]


def _is_extreme(limit: Comparison) -> bool:
    """Say whether a limit may be no more than the furthest value that happens to be seen."""
    is_constant = limit.sign != "==" and not columns_in(limit.right)
    return is_constant and evaluate(limit.right, np.empty) not in PLAIN_BOUNDS
