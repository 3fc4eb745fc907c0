"""The terms that a table's columns offer, evaluated once at its rows."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cache, cached_property
from typing import Any

import numpy as np

from bothways._data.schema import Schema
from bothways._regression import splines
from bothways._regression.terms import (
    PERIODS,
    SLOTS,
    Bases,
    Contrasts,
    Fourier,
    Indicators,
    Interaction,
    Linear,
    Monotone,
    OfColumn,
    PointMass,
    Slots,
    Term,
)
from bothways._util.arrays import Array

FEW_ROWS = 5  # under so many, a value is taken for no more than the rows that hold it
MOST_INDICATORS = 128  # of a column, beyond which they are held sparse, as random intercepts
# Sizes of bases. They only bound the work, as the prior decides how smooth a curve is.
_WAVES, _FEWEST_WAVES, _ALL_WAVES = 10, 4, 2000
_PAIR_WAVES, _PAIR_LEVELS = 3, 8
_MOST_BUMPS, _ROWS_A_BUMP = 48, 12
_FOURIER_WAVES = {"day": 6, "week": 3, "year": 6}
# A heap is worth an equation of its own if it holds this share, and so many times its neighbours'.
_HEAP_SHARE, _HEAP_RISE, _MOST_HEAPS = 0.05, 4, 3
_MANY_RARE = 20  # levels, which together show how much a rare one differs


def heaps_among(values: Array, count: Array) -> Array:
    """Find the few sorted values that hold many rows, and far more than their neighbours."""
    if len(values) < _PAIR_LEVELS:  # a curve can follow each of so few
        return np.empty(0, int)
    beside = np.maximum(np.append(count[1:], 0), np.append(0, count[:-1]))
    high = (count >= max(_HEAP_SHARE * count.sum(), FEW_ROWS)) & (count >= _HEAP_RISE * beside)
    return np.sort(np.argsort(-count * high, stable=True)[: min(high.sum(), _MOST_HEAPS)])


class Unveiled:
    """What a model may take its constants from. By default, that is any cell as it is."""

    min_count = 1

    def shown(self, j: int, cells: Array) -> Array:
        """Return stand-ins for the cells of a column."""
        return cells

    def covering(self, j: int, cells: Array) -> Array:
        """Do so, with the outermost at ends that no cell passes."""
        return cells

    def is_common(self, j: int, cells: Array) -> Array:
        """Mark the cells whose value may have a constant of its own."""
        return np.ones(len(cells), bool)


class Offer:
    """The terms of one column."""

    def __init__(self, catalogue: "Catalogue", j: int, cells: Array, weight: Array) -> None:
        seen, schema = ~np.isnan(cells), catalogue.schema
        self.j, self.schema, self._fewest = j, schema, catalogue.fewest
        self.values, which = np.unique(catalogue.veil.covering(j, cells[seen]), return_inverse=True)
        self.count, self.total = np.bincount(which, weight[seen]), weight.sum()
        self._held = self.count * catalogue.veil.is_common(j, self.values)
        self._gap_share = float(weight[~seen].sum() / self.total)
        self.is_number = not schema.has_levels[j] and len(self.values) > 1
        self._is_few = len(self.values) <= catalogue.as_levels
        self._in_order = (self.is_number or schema.ordered[j]) and len(self.values) > 2

    @cached_property
    def plain(self) -> list[OfColumn]:
        """Those that every regression on the column has: a line or indicators, and one of a gap."""
        if self.is_number:
            inner = np.flatnonzero(self._held[1:-1] >= self._fewest) + 1 if self._is_few else ()
            return [self.line, *map(self._point_mass, inner), *self._gap]
        indicators = [] if self.intercepts else self._indicators(MOST_INDICATORS)
        return [*indicators, *([self._trend] if self._in_order else []), *self._gap]

    @cached_property
    def _gap(self) -> list[OfColumn]:
        return [PointMass(self.j, np.nan, self._gap_share)] * (0 < self._gap_share < 1)

    def monotone(self, sign: int) -> list[Term]:
        """Return all that it has if its effect must rise, or fall: lines, ramps and a gap's."""
        if len(self.values) < 2:
            return [*self._gap]
        rising: list[OfColumn] = [*self.lines] if self.is_number else [self._trend]
        if len(self.values) > 2:
            ramps = splines.ramps(self.j, self.values, self.count)
            rising.append(ramps if self.is_number else self._at_levels(ramps.basis, "ramp"))
        return [*(Monotone(term, sign) for term in rising), *self._gap]

    @cached_property
    def intercepts(self) -> Indicators | None:
        """A random intercept for every level, where they are very many."""
        # Where the rarest are pooled, those just above them show a long tail.
        few = self._fewest * (1 + (self.j in self.schema.pooled))
        n_rare = np.count_nonzero((self._held >= 2) & (self._held < few))
        n_common = np.count_nonzero(self._held >= self._fewest)
        if self.is_number or (n_common <= MOST_INDICATORS and n_rare < _MANY_RARE):
            return None
        every = np.arange(self.schema.sizes[self.j])
        marked = self.values[self._held >= 2].astype(int) if self._fewest else every
        return Indicators(self.j, marked, np.zeros(1))

    @cached_property
    def curve(self) -> list[OfColumn]:
        n_waves = int(np.clip(_ALL_WAVES // self.schema.n_columns, _FEWEST_WAVES, _WAVES))
        return [self._waves(n_waves)] if self._in_order else []

    @cached_property
    def smooth(self) -> list[OfColumn]:
        """Those that it has where the evidence asks for them."""
        if not (self.is_number and self._in_order):
            return self.curve
        heaps = map(self._point_mass, heaps_among(self.values, self._held))
        return [*self.curve, *self.lines[1:], *heaps, *self._cycles] * (not self._is_few)

    def _point_mass(self, i: int | np.integer) -> PointMass:
        return PointMass(self.j, float(self.values[i]), self.count[i] / self.total)

    @cached_property
    def fine(self) -> list[OfColumn]:
        """Bumps, where they would be finer than the curve."""
        n_knots = int(min(_MOST_BUMPS, self.count.sum() / _ROWS_A_BUMP))
        if not self.is_number or min(n_knots, len(self.values)) <= _WAVES + 1:
            return []
        return [splines.bumps(self.j, self.values, self.count, n_knots)]

    @cached_property
    def factor(self) -> tuple[OfColumn, ...]:
        """The few that it has in an interaction."""
        if self.is_number:
            return (self.line, *([self._waves(_PAIR_WAVES)] if self._in_order else []))
        if self._in_order and len(self.values) > _PAIR_LEVELS:
            return (self._waves(_PAIR_WAVES),)
        return tuple(self._indicators(_PAIR_LEVELS))

    @cached_property
    def line(self) -> Linear:
        return Linear.of(self.j, self.values, self.count)

    @cached_property
    def lines(self) -> list[Linear]:
        """That of the number, and that of its logarithm if the two differ."""
        if not spans_a_factor(self.values) or self.values[0] <= 0 or self.j in self.schema.dates:
            return [self.line]
        return [self.line, Linear.of(self.j, self.values, self.count, logged=True)]

    def _waves(self, n_waves: int) -> OfColumn:
        spline = splines.waves(self.j, self.values, self.count, n_waves)
        return spline if self.is_number else self._at_levels(spline.basis, "s")

    @cached_property
    def _trend(self) -> Contrasts:
        return self._at_levels(self.line.basis, "trend")

    def _at_levels(self, basis: Callable[[Array], Array], kind: str) -> Contrasts:
        codes = np.append(np.arange(self.schema.sizes[self.j]), np.nan)
        return Contrasts(self.j, basis(np.broadcast_to(codes, (self.j + 1, len(codes))).T), kind)

    def _indicators(self, most: int) -> list[Indicators]:
        is_common = self._held >= self._fewest
        values, count = self.values[is_common].astype(int), self.count[is_common]
        if len(values) < 2:
            return []
        kept = [1] if len(values) == 2 else np.sort(np.argsort(-count.round(9), stable=True)[:most])
        share = count[kept] / count.sum()
        return [Indicators(self.j, values[kept], share, self.values[~is_common])]

    @cached_property
    def _moments(self) -> tuple[Any, float, float]:
        """The ticks of a column of dates, its least step and its span; or else no span."""
        dates = self.schema.dates.get(self.j)
        if not (dates and dates.unit and dates.form.has_calendar and self._in_order):
            return None, 0, 0
        moments = dates.unit.moments(self.values)[0]
        return dates.unit, np.diff(moments).min(), np.ptp(moments)

    @property
    def _cycles(self) -> list[OfColumn]:
        ticks, step, span = self._moments
        # A cycle needs a few moments in a turn, and more than a turn to be told from a trend.
        waves = (
            Fourier(self.j, ticks, period, n_waves)
            for period, n_waves in _FOURIER_WAVES.items()
            if 3 * step < PERIODS[period] < span / 1.2
        )
        return [*waves, *self.slots["month"]]

    @cached_property
    def slots(self) -> dict[str, list[OfColumn]]:
        """Those of each cycle. Where it has waves, they mend what those blur."""
        ticks, step, span = self._moments
        return {
            period: [Slots(self.j, ticks, part)] * bool(step < 1.1 * length < span / n_slots / 1.8)
            for part, (n_slots, length, period) in SLOTS.items()
        }


def spans_a_factor(values: Array) -> bool:
    """Say whether numbers are so far apart that a root or a logarithm bends them."""
    return bool(0 <= 3 * values.min() < values.max())


class Catalogue:
    """Rows to choose terms on. A level of under `fewest` rows counts only among many such.

    The terms of some columns may be `offered` already, from other rows. A column of no more numbers
    than `as_levels` has an indicator for each.
    """

    def __init__(
        self,
        schema: Schema,
        X: Array,
        weight: Array,
        fewest: float = 0,
        offered: Mapping[int, Offer] | None = None,
        veil: Unveiled | None = None,
        as_levels: int = 0,
    ) -> None:
        self.schema, self.weight, self.bases = schema, weight, Bases(X)
        self.fewest, self.veil, self.as_levels = fewest, veil or Unveiled(), as_levels
        self.offer = cache(lambda j: (offered or {}).get(j) or Offer(self, j, X[:, j], weight))
        self._pairs: dict[tuple[int, int], Interaction] = {}

    def at(self, X: Array, weight: Array) -> "Catalogue":
        """Offer the same terms at other rows."""
        other = copy(self)
        other.bases, other.weight = Bases(X), weight
        return other

    def monotone(self, signs: Mapping[int, int]) -> list[Term]:
        """List the terms of the columns whose effects have these signs."""
        return [term for j, sign in signs.items() for term in self.offer(j).monotone(sign)]

    def interaction(self, i: int, j: int) -> Interaction:
        made = Interaction(self.offer(i).factor, self.offer(j).factor)
        return self._pairs.setdefault((i, j), made)
