"""Sequential importance sampling: each unknown cell is drawn or deduced, and each known one scored.

The mean of the particles' weights is the density of the known cells.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bothways._bins.bins import LOG_STRAY
from bothways._chain.model import Links, Points
from bothways._chain.proposals import Message, propose_level, propose_number
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import ON, Calendar, Formula, Lookup, Pivot
from bothways._chain.rules.room import Room, limits_of, room_of, towards
from bothways._data.region import Region, Spans, holds
from bothways._link.cells import Levels
from bothways._link.measure import taken
from bothways._regression.terms import Bases, Tiled
from bothways._util.arrays import Array

type Uniforms = Callable[[int, Array], Array]  # of a column and some rows: (2, rows)

_LEAST_GAP_SHARE = 1e-6

type Deriving = Formula | Lookup | Pivot | Calendar


class Task(NamedTuple):
    """What is asked of the particles."""

    points: Points
    region: Region | None = None
    whole: bool = True  # every cell is wanted; else it stops after the last that is known
    scored: bool = False  # the weight must be the density itself, and not just in proportion
    own_terms: bool = False  # the `terms` of drawn cells are wanted too
    gaps_tell: bool = False  # the unknown cells are a table's gaps, and not merely unasked
    rough: bool = False  # single precision will do
    unseen: Sequence[int] = ()  # columns whose known cells are only supposed, as a question's are
    held: Array | None = None  # values that unknown cells take, and are weighed as if drawn at
    named: bool = False  # no cell may be drawn that has a withheld name
    log_broken: float = LOG_STRAY  # the weight of a row for each rule that it breaks

    @property
    def limited(self) -> Region:
        return self.region or {}


class Particles(NamedTuple):
    """Completed rows."""

    X: Array
    log_weight: Array
    astray: Array  # marks those in which a cell that was drawn or deduced breaks a rule
    terms: Array  # the log density of each known cell, where it was worked out


class PartialRows:
    """Rows that are being completed. A known gap is a cell that does not apply."""

    def __init__(
        self, rules: Rules, X: Array, uniforms: Uniforms, unseen: Sequence[int] = ()
    ) -> None:
        self.rules, self.X, self._uniforms = rules, np.array(X, order="F"), uniforms
        self.given = ~np.isnan(self.X)
        self.seen = self.given & ~np.isin(np.arange(X.shape[1]), unseen)
        self.known, self.log_weight = self.given.copy(order="F"), np.zeros(len(X))
        kinds = Formula, Lookup, Pivot, Calendar
        self._deriving = [rule for rule in rules.parsed if isinstance(rule, kinds)]
        self._deduce(self._deriving)

    def fill(self, j: int, rows: Array, values: Array | float) -> None:
        """Set some cells, and all that follows from them."""
        self.X[rows, j], self.known[rows, j] = values, True
        self._deduce([rule for rule in self._deriving if j in rule.columns])

    def exclude(self, j: int) -> Array:
        """Empty a column where it does not apply, and mark those rows."""
        excluded = self.rules.empties(j, self.X) & ~self.given[:, j]
        if excluded.any():
            self.fill(j, np.flatnonzero(excluded), np.nan)
        return excluded

    def _deduce(self, rules: list[Deriving]) -> None:
        for rule in rules:
            if isinstance(rule, Calendar):
                self._convert(rule)
            elif isinstance(rule, Pivot):
                self._set_gate(rule)
                self._derive(rule.rule, self.X[:, rule.gate] == ON, is_shared=True)
            else:
                self._derive(rule, True, is_shared=rule.target in self.rules.shared)

    def _derive(self, rule: Formula | Lookup, holds: Array | bool, *, is_shared: bool) -> None:
        lacks_one = ((unknown := ~self.known[:, rule.columns]).sum(1) == 1) & holds
        for k, j in enumerate(rule.columns):
            can = rule.can_solve(j) if isinstance(rule, Formula) else j == rule.target
            rows = np.flatnonzero(lacks_one & unknown[:, k] & ~self.known[:, j] & can)
            if is_shared and j == rule.target and rows.size:  # or else its link draws it
                rows = rows[np.isfinite(rule.computed(self.X[rows], self.rules.amounts))]
            if rows.size and isinstance(rule, Lookup):
                self.fill(j, rows, rule.looked_up(self.X[rows, rule.key], self.rules.amounts))
            elif rows.size and isinstance(rule, Formula):
                self._solve(rule, j, rows)

    def _set_gate(self, pivot: Pivot) -> None:
        """Say on which side the target lies, or that there is no pivot."""
        is_open = self.known[:, pivot.rule.columns[:-1]].all(1) & ~self.known[:, pivot.gate]
        if (rows := np.flatnonzero(is_open)).size:
            X, amounts = self.X[rows], self.rules.amounts
            is_told = self.known[rows, pivot.target] | ~np.isfinite(pivot.rule.computed(X, amounts))
            if is_told.any():
                self.fill(pivot.gate, rows[is_told], pivot.sides(X[is_told], amounts))

    def _convert(self, calendar: Calendar) -> None:
        has_parts, has_date = self.known[:, calendar.parts].all(1), self.known[:, calendar.target]
        if (rows := np.flatnonzero(has_date & ~has_parts)).size:
            at = np.ix_(rows, calendar.parts)
            self.X[at], self.known[at] = calendar.digits(self.X[rows, calendar.target]).T, True
        if (rows := np.flatnonzero(has_parts & ~has_date)).size:
            self.fill(calendar.target, rows, calendar.joined(self.X[rows][:, calendar.parts].T))

    def _solve(self, formula: Formula, j: int, rows: Array) -> None:
        amounts = self.rules.amounts
        held = {k: amounts.of_cells(k, self.X[rows, k]) for k in formula.columns}
        found = formula.solved(j, held.__getitem__) + np.zeros(len(rows))
        if j != formula.target:
            usable = np.isfinite(found)  # else the others do not apply, or leave it free
            rows, held = rows[usable], {k: v[usable] for k, v in (held | {j: found}).items()}
            found = self._within_stretch(formula, j, rows, held)
        if rows.size:
            self.fill(j, rows, amounts.cells(j, np.where(np.isfinite(found), found, np.nan)))

    def _within_stretch(
        self, formula: Formula, j: int, rows: Array, held: dict[int, Array]
    ) -> Array:
        """Draw among all the values of a part that give a formula's result, and weigh them."""
        amounts, target, uniform = self.rules.amounts, formula.target, self._uniforms(j, rows)
        unit, own = amounts.unit(target), amounts.unit(j)
        reach = unit or 1e-6 * np.abs(held[target]) + 1e-12
        ends = (
            formula.solved(j, (held | {target: held[target] + side * reach}).__getitem__)
            for side in (-0.5, 0.5)
        )
        first, last = (np.where(np.isfinite(end), end, held[j]) for end in ends)
        n_steps = np.abs(last - first) / (own or 1) / (1 if unit else reach)
        self.log_weight[rows] += np.log(np.maximum(n_steps, 1 if own and unit else 1e-300))
        found = np.where(
            bool(unit) & ((n_steps > 1.01) | (not own)),
            first + (last - first) * uniform[0],
            held[j],
        )
        if amounts.schema.low[j] < 0 and not amounts.schema.has_levels[j]:  # a square has two roots
            results = (formula.solved(target, (held | {j: x}).__getitem__) for x in (found, -found))
            is_even = np.equal(*results) & (found != 0)
            self.log_weight[rows] += np.log(2) * is_even
            found = np.where(is_even & (uniform[1] < 0.5), -found, found)
        return found


def at_random(rng: np.random.Generator) -> Uniforms:
    """Give every row numbers of its own."""
    return lambda j, rows: rng.random((2, len(rows)))


def deduced(rules: Rules, order: Sequence[int], X: Array) -> PartialRows:
    """Fill in all that follows from the rules alone."""
    cells = PartialRows(rules, X, lambda j, rows: np.full((2, len(rows)), 0.5))
    for j in (j for j in order if j in rules.conditional):
        cells.exclude(j)
    return cells


def sample_particles(
    links: Links, X: Array, task: Task, uniforms: Uniforms, n_tries: int = 1
) -> Particles:
    """Complete each row so often: the first try of all rows, then the second, and so on."""
    each = np.tile(np.arange(len(X)), n_tries)
    X, task = X[each], task if task.held is None else task._replace(held=task.held[each])
    rules, cells = links.rules, PartialRows(links.rules, X, uniforms, task.unseen)
    cells.seen[:, [j for j in task.limited if j not in task.unseen]] = True
    bases = Tiled(cells.X, n_tries, np.flatnonzero(~cells.given.all(0)))
    terms = np.zeros(X.shape, order="F")
    asked = cells.known[:, links.order].any(0) | np.isin(links.order, [*task.limited])
    last = (
        len(links.order) if task.whole or links.log_kept else asked.nonzero()[0].max(initial=-1) + 1
    )
    varies, strays = ~cells.known, np.zeros(len(X), bool)
    messages = _Messages(links, cells)
    _cross_bridges(links, cells, task, uniforms)
    for j in links.order[:last]:
        excluded = cells.exclude(j)
        if excluded.any():
            varies[:, j] &= ~excluded | varies[:, [*rules.needs[j]]].any(1)
        if task.gaps_tell and j in rules.conditional:
            is_gap = ~cells.given[:, j] & ~rules.excludes(j, cells.X)
            cells.log_weight += is_gap * np.log(max(links.gap_shares[j], _LEAST_GAP_SHARE))
        if j in links.linked:
            is_free = ~cells.known[:, j]
            is_scored = links.draws(j, cells.X) & (task.scored or varies[:, links.reads[j]].any(1))
            if (rows := np.flatnonzero(is_free | is_scored)).size:
                terms[rows, j] = _visit(links, j, cells, bases, rows, task, messages, uniforms)
                cells.log_weight += terms[:, j] * ~is_free
                strays |= ~cells.given[:, j] & ~is_free & (terms[:, j] < LOG_STRAY)

    broken = rules.breaks(rules.as_seen(cells.X, cells.seen))
    for rule, marks in zip(rules.parsed, broken, strict=True):
        strays |= marks.any() and marks & ~cells.given[:, rule.columns].all(1)
    log_weight = cells.log_weight + task.log_broken * broken.sum(0) - links.log_kept
    for j, allowed in task.limited.items():
        outside = np.isnan(cells.X[:, j]) | ~holds(allowed, np.nan_to_num(cells.X[:, j]))
        log_weight[outside], strays = -np.inf, strays | outside
    return Particles(cells.X, log_weight, strays, terms)


class _Messages:
    """The normal proposal's coordinates of the known cells, kept up as they are drawn.

    Those that come `early`, before a rule's inputs are known, hear nothing of what rules give.
    """

    def __init__(self, links: Links, cells: PartialRows, *, early: bool = False) -> None:
        self.early = early
        self.is_heard = np.array([not (early and links.rules.is_ruled(j)) for j in links.order])
        self.links, self.cells, self.counted = links, cells, np.full(len(links.order), -1)
        self.scores = np.zeros((len(links.proposal.owner), len(cells.X)))

    def message(self, j: int, rows: Array) -> Message | None:
        proposal, order, place = self.links.proposal, self.links.order, self.links.place[j]
        later = ~np.isnan(self.cells.X[:, order[place + 1 :]][rows]) & self.is_heard[place + 1 :]
        if not (later.any() and len(proposal.coordinates[place])):
            return None
        counts = self.cells.known.sum(0)[list(order)]
        for changed in np.flatnonzero(counts != self.counted).tolist():
            self.scores[proposal.owner == changed] = proposal.coordinates[changed].at(
                self.cells.X[:, order[changed]]
            )
        self.counted = counts
        said = proposal.message(place, self.scores[:, rows], later)
        return Message(proposal.coordinates[place], *said, later.any(1))


def _cross_bridges(links: Links, cells: PartialRows, task: Task, uniforms: Uniforms) -> None:
    """Propose a hidden column first where its rule's target is known, so that it is solved back.

    Its link weighs it again in its own place, given all that comes before.
    """
    for j in sorted(links.rules.bridges.keys() & links.linked, key=links.place.__getitem__)[::-1]:
        is_open = ~cells.known[:, j] & ~np.isnan(cells.X[:, links.rules.bridges[j]])
        if (rows := np.flatnonzero(is_open)).size:
            known = links, j, cells, Bases(cells.X), rows, task._replace(own_terms=True)
            log_density = _visit(*known, _Messages(links, cells, early=True), uniforms)
            cells.log_weight[rows] -= log_density


def _visit(
    links: Links,
    j: int,
    cells: PartialRows,
    bases: Bases,
    rows: Array,
    task: Task,
    messages: _Messages,
    uniforms: Uniforms,
) -> Array:
    """Draw a column in those of some rows where it is free. Return the log density there."""
    earlier, every = links.earlier(j), len(rows) == len(cells.X)
    limits = limits_of(links.rules, j, cells.X, earlier)
    placed, probability = links.linked[j].at(
        bases,
        task.points[j],
        limits and taken(limits, rows),
        slice(None) if every else rows,
        dtype=np.float32 if task.rough else float,
    )
    is_free = ~cells.known[rows, j]
    if is_free.any():
        free, at = rows[is_free], slice(None) if is_free.all() else np.flatnonzero(is_free)
        room = room_of(links.rules, j, cells.X, earlier, cells.seen)
        room = _asked(links.rules, j, cells.X, room, task).taken(free)
        message, numbers = messages.message(j, free), uniforms(j, free)
        held = np.array(np.nan) if task.held is None else task.held[free, j]
        known = probability[:, at], room, message, numbers, held
        if isinstance(placed, Levels):
            explores = task.scored & (messages.early or (message.is_told if message else False))
            values, log_weight = propose_level(placed.taken(at), *known, explores)
        else:
            values, log_weight = propose_number(placed.taken(at), *known)
        cells.log_weight[free] += log_weight
        cells.fill(j, free, values)
    if is_free.all() and not task.own_terms:
        return np.zeros(len(rows))
    return placed.log_density(probability, cells.X[rows, j])


def _asked(rules: Rules, j: int, X: Array, room: Room, task: Task) -> Room:
    """Narrow a cell's room to what a task allows it, or the date that it is in aid of."""
    allowed, owner = task.limited.get(j), task.limited.get(rules.hidden.get(j, -1))
    if task.named and rules.schema.sizes[j] > 1 and j in rules.schema.pooled:
        room = room.among(np.arange(rules.schema.sizes[j])[:, None] != rules.schema.pooled[j])
    if isinstance(owner, Spans):
        return towards(rules, j, X, room, owner.low.min(), owner.high.max())
    if isinstance(allowed, Spans):
        return room.within(allowed.low.min(), allowed.high.max())
    return room if allowed is None else room.among(allowed[:, None])
