"""The terms that a table's columns offer, evaluated once at its rows."""

from copy import copy
from functools import cache, cached_property

import numpy as np

from bothways._data.schema import Schema
from bothways._link.terms import (
    PERIODS,
    Bases,
    Bend,
    Levels,
    Line,
    Product,
    Rhythm,
    Single,
    Spot,
    Trend,
)
from bothways._regression.curves import Curve, Marks
from bothways._util.arrays import Array, towards_ends

MOST_MARKS = 128  # of a column, beyond which they are held sparse
_WAVES, _FEWEST_WAVES, _ALL_WAVES = 10, 4, 2000
_PAIR_WAVES, _PAIR_LEVELS = 3, 8
_MOST_BUMPS, _FEWEST_BUMPS, _ROWS_A_BUMP = 48, 12, 12
_HEAP_SHARE, _HEAP_RISE, _MOST_HEAPS, _FEWEST_VALUES = 0.05, 4, 3, 8
_FEWEST_RARE = 20
_RHYTHMS = {"day": 6, "week": 3, "year": 6}


def heaps_among(values: Array, count: Array) -> Array:
    """Find the few sorted values that hold many rows, and far more than their neighbours."""
    if len(values) < _FEWEST_VALUES:
        return np.empty(0, int)
    beside = np.maximum(np.append(count[1:], 0), np.append(0, count[:-1]))
    high = (count >= max(_HEAP_SHARE * count.sum(), 5)) & (count >= _HEAP_RISE * beside)
    return np.sort(np.argsort(-count * high, stable=True)[: min(high.sum(), _MOST_HEAPS)])


class Offer:
    """The terms of one column."""

    def __init__(self, schema: Schema, j: int, cells: Array, weight: Array, fewest: float) -> None:
        seen = ~np.isnan(cells)
        self.j, self.schema, self._fewest = j, schema, fewest
        self.values, which = np.unique(cells[seen], return_inverse=True)
        self.count, self.total = np.bincount(which, weight[seen]), weight.sum()
        self.gap_share = float(weight[~seen].sum() / self.total)
        self._is_number = not schema.sizes[j] and len(self.values) > 1
        self._in_order = (self._is_number or schema.ordered[j]) and len(self.values) > 2

    @cached_property
    def plain(self) -> list[Single]:
        """Those that every regression on the column has: a line or marks, and a mark for a gap."""
        gap: list[Single] = [Spot(self.j, np.nan, self.gap_share)] * (0 < self.gap_share < 1)
        if self._is_number:
            return [self._line, *gap]
        marks = [] if self.effect else self._marks(MOST_MARKS)
        return [*marks, *([self._trend(1)] if self._in_order else []), *gap]

    @cached_property
    def effect(self) -> Levels | None:
        """A mark for every level, where they are very many."""
        n_rare = np.count_nonzero((self.count >= 2) & (self.count < self._fewest))
        n_common = np.count_nonzero(self.count >= self._fewest)
        if self._is_number or (n_common <= MOST_MARKS and n_rare < _FEWEST_RARE):
            return None
        every = np.arange(self.schema.sizes[self.j])
        marked = self.values[self.count >= 2].astype(int) if self._fewest else every
        return Levels(self.j, marked, np.zeros(1))

    @cached_property
    def smooth(self) -> list[Single]:
        """Those that it has where the evidence asks for them."""
        if not self._in_order:
            return []
        n_waves = int(np.clip(_ALL_WAVES // self.schema.n_columns, _FEWEST_WAVES, _WAVES))
        if not self._is_number:
            return [self._trend(n_waves)]
        heaps = heaps_among(self.values, self.count)
        spots = [Spot(self.j, float(self.values[i]), self.count[i] / self.total) for i in heaps]
        return [self._bend(n_waves), *self._logarithm, *spots, *self._rhythms]

    @cached_property
    def fine(self) -> list[Single]:
        """Bumps, for what a curve is too smooth to follow."""
        n_knots = int(min(_MOST_BUMPS, self.count.sum() / _ROWS_A_BUMP))
        if not self._is_number or min(n_knots, len(self.values)) < _FEWEST_BUMPS:
            return []
        mass = np.minimum(self.count, self.count.sum() / n_knots)
        place, levels = (mass.cumsum() - mass / 2) / mass.sum(), np.linspace(0, 1, n_knots)
        chosen = place.round(9).searchsorted((levels + towards_ends(levels)) / 2)
        knots = self.values[np.unique(chosen.clip(0, len(place) - 1))]
        bumps = Curve(self.j, knots, np.eye(len(knots) + 2)).at(self.values)
        return [Bend(self.j, knots, None, self.count @ bumps / self.count.sum())]

    @cached_property
    def side(self) -> tuple[Single, ...]:
        """The few that it has in a pair."""
        if self._is_number:
            return (self._line, *([self._bend(_PAIR_WAVES)] if self._in_order else []))
        if self._in_order and len(self.values) > _PAIR_LEVELS:
            return (self._trend(_PAIR_WAVES),)
        return tuple(self._marks(_PAIR_LEVELS))

    @cached_property
    def _line(self) -> Line:
        return Line.of(self.j, self.values, self.count)

    @property
    def _logarithm(self) -> list[Line]:
        wide = 0 < 3 * self.values[0] < self.values[-1] and self.j not in self.schema.dates
        return [Line.of(self.j, self.values, self.count, logged=True)] if wide else []

    def _bend(self, n_waves: int) -> Bend:
        curve = Curve.of(self.j, self.values, self.count, n_waves)
        return Bend(self.j, curve.knots, curve.weights)

    def _trend(self, n_waves: int) -> Trend:
        known = self.j, self.values, self.count, self.schema.sizes[self.j]
        return Trend(
            self.j, (Marks.waves(*known, n_waves) if n_waves > 1 else Marks.line(*known)).weights
        )

    def _marks(self, most: int) -> list[Levels]:
        is_common = self.count >= self._fewest
        values, count = self.values[is_common].astype(int), self.count[is_common]
        if len(values) < 2:
            return []
        kept = [1] if len(values) == 2 else np.sort(np.argsort(-count.round(9), stable=True)[:most])
        return [Levels(self.j, values[kept], count[kept] / count.sum(), self.values[~is_common])]

    @property
    def _rhythms(self) -> list[Rhythm]:
        dates = self.schema.dates.get(self.j)
        if not (dates and dates.unit and dates.form.has_calendar):
            return []
        moments = dates.unit.moments(self.values)[0]
        span, step = np.ptp(moments), np.diff(moments).min()
        return [
            Rhythm(self.j, dates.unit, period, n_waves)
            for period, n_waves in _RHYTHMS.items()
            if 3 * step < PERIODS[period] < span / 1.2
        ]


class Catalogue:
    """Rows to choose terms on. A level of under `fewest` rows counts only among many such."""

    def __init__(self, schema: Schema, X: Array, weight: Array, fewest: float = 0) -> None:
        self.schema, self.weight, self.bases = schema, weight, Bases(X)
        self.offer = cache(lambda j: Offer(schema, j, X[:, j], weight, fewest))
        self._products: dict[tuple[int, int], Product] = {}

    def at(self, X: Array, weight: Array) -> "Catalogue":
        """Offer the same terms at other rows."""
        other = copy(self)
        other.bases, other.weight = Bases(X), weight
        return other

    def product(self, i: int, j: int) -> Product:
        return self._products.setdefault((i, j), Product(self.offer(i).side, self.offer(j).side))
