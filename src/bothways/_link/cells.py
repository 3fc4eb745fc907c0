"""The cells of a link's histogram, and what they are in each row.

Cells are constants of the graph. Given the rows' sums of terms they are `Placed`, and then turn
the cells' probabilities (cells, rows) into densities, means, quantiles and draws.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bothways._bins.bins import Bins
from bothways._data.censoring import EXACT, LEFT
from bothways._link.measure import Limits, Measure, are_within, both, taken
from bothways._regression.terms import Bases
from bothways._util.arrays import Array
from bothways._util.records import record

LOG_FLOOR = -28.0  # of a probability, or a density by the sd, under which an outlier pulls no more
TINY = 1e-150  # stands in for no room, so that a row without any keeps a finite density


class Placed:
    """Cells at some rows. Arrays are (cells, rows), or (cells, 1) where the rows are alike."""

    @property
    def room(self) -> Array | None:
        """What multiplies each cell's probability: the share of it that limits leave."""
        return None

    @property
    def gain(self) -> Array | float:
        """What multiplies each output's sum in the tilts."""
        return 1.0

    def units(self, n_outputs: int) -> Array:
        """Return a small change of each sum, and then of each offset."""
        return np.full((n_outputs, 1), 0.1)

    def codes(self, y: Array) -> Array:
        """Return the cell of each row's value."""
        raise NotImplementedError

    def log_shape(self, y: Array) -> Array:
        """Return the log density of each value in its cell, plus the cell's log `room`."""
        raise NotImplementedError

    def log_density(self, probability: Array, y: Array) -> Array:
        own = np.take_along_axis(probability, codes := self.codes(y)[None], 0)
        if self.room is not None:
            room = np.take_along_axis(self.room, codes, 0)
            own = np.where(room > TINY**0.7, own / room, np.minimum(own / room, 1))
        return np.log(own[0]) + self.log_shape(y)

    def values(self, codes: Array, uniform: Array) -> Array:
        """Return the values that lie these shares of the way through these cells."""
        raise NotImplementedError


class Cells:
    """By default the sums only tilt them."""

    horizon = np.inf  # the last follow-up: in a mean, larger values count as this

    @property
    def placing(self) -> list[int]:
        """The outputs that move the cells."""
        return []

    @property
    def columns(self) -> tuple[int, ...]:
        """Those that `offsets` reads."""
        return ()

    def is_exposure(self, j: int) -> bool:
        return False

    def described(self, name: object) -> str:
        return str(name)

    def offsets(self, bases: Bases) -> Array:
        """Return what else places the cells, and has no coefficient: (offsets, rows)."""
        return np.empty((0, len(bases.X)))

    def offsets_by_column(self, bases: Bases) -> Array:
        return np.empty((0, *bases.X.shape))

    def place(self, sums: Array, offsets: Array, limits: Limits, variances: Any = None) -> Any:
        """Lay the cells out for rows, given their sums, and any `variances` of those that place."""
        raise NotImplementedError


@record
class Levels(Cells, Placed):
    """The `cell` of each level, and its `share` of that cell. Rare levels have one together.

    Rows may have `limits` on their codes. Limits that pass each other shut out what lies between.
    """

    cell: Array
    share: Array
    limits: Limits = None

    def place(self, sums: Array, offsets: Array, limits: Limits, variances: Any = None) -> Self:
        return self if limits is None else replace(self, limits=limits)

    def taken(self, rows: Array | slice) -> Self:
        return replace(self, limits=taken(self.limits, rows)) if self.limits else self

    @cached_property
    def _stretch(self) -> tuple[Array, Array, Array]:
        """Each cell's share before the limits and between them; and whether that is shut out."""
        assert self.limits
        low, high = np.broadcast_arrays(*self.limits)
        is_shut = low > high
        ends = np.where(is_shut, [high + 1, low], [low, high + 1]).clip(0, len(self.cell))
        shares = (np.arange(self.cell.max() + 1)[:, None] == self.cell) * self.share
        before, after = np.pad(shares.cumsum(1), ((0, 0), (1, 0)))[:, ends.astype(int)].swapaxes(
            0, 1
        )
        return before, after - before, is_shut

    @cached_property
    def room(self) -> Array | None:
        if self.limits is None:
            return None
        _, between, is_shut = self._stretch
        return np.where((left := np.abs(is_shut - between)) > 1e-12, left, TINY)

    def codes(self, y: Array) -> Array:
        return self.cell[y.astype(int)]

    def log_shape(self, y: Array) -> Array:
        return np.log(self.share)[y.astype(int)]

    def of_levels(self, probability: Array) -> Array:
        """Share the cells' probabilities among their levels."""
        if self.limits is None:
            return probability[self.cell] * self.share[:, None]
        allowed = are_within(np.arange(len(self.cell))[:, None], self.limits)
        return (probability / self.room)[self.cell] * self.share[:, None] * allowed + TINY

    def values(self, codes: Array, uniform: Array) -> Array:
        order, uniform = self.cell.argsort(stable=True), uniform.clip(1e-9, 1 - 1e-9)
        if self.room is not None:
            before, between, room = (_of_cell(v, codes) for v in (*self._stretch[:2], self.room))
            uniform = uniform * room
            uniform += np.where(self._stretch[2], between * (uniform > before), before)
        at = self.share[order].cumsum().searchsorted(codes + uniform.clip(1e-12, 1 - 1e-12))
        return order[at.clip(max=len(order) - 1)] * 1.0


@dataclass(frozen=True)
class PlacedNumbers(Placed):
    """Any `heaps`, and then cells that spread along the axis of a `measure`, within `limits`."""

    measure: Measure
    heaps: Array
    limits: Limits

    def _below(self, places: Array) -> Array:
        """Return how much of each cell that spreads lies below a place in each row."""
        raise NotImplementedError

    def _place_in(self, codes: Array, uniform: Array) -> Array:
        raise NotImplementedError

    def _place_of(self, probability: Array, levels: Array) -> Array:
        """Return the places (levels, rows) below which the cells that spread hold so much."""
        raise NotImplementedError

    @property
    def means(self) -> Array:
        """That of each cell."""
        raise NotImplementedError

    @cached_property
    def span(self) -> tuple[Array, Array]:
        return self.measure.span(self.limits)

    @cached_property
    def _left(self) -> Array:
        """What limits leave of each cell that spreads."""
        return np.maximum(self._below(self.span[1]) - self._below(self.span[0]), TINY)

    def beside_heaps(self, of_heaps: Array, of_others: Array) -> Array:
        if not len(self.heaps):
            return of_others
        return np.vstack([of_heaps + 0 * of_others[:1], of_others + 0 * of_heaps[:1]])

    def within_limits(self, values: Array) -> Array:
        low, high = self.limits or (-np.inf, np.inf)
        return (low <= values[:, None]) & (values[:, None] <= high)

    @cached_property
    def allowed(self) -> Array:
        """What limits leave of each cell."""
        return self.beside_heaps(np.maximum(self.within_limits(self.heaps), TINY), self._left)

    @property
    def room(self) -> Array | None:
        return None if self.limits is None else self.allowed

    def taken(self, rows: Array | slice) -> Self:
        return replace(self, limits=self.limits and taken(self.limits, rows))

    def within(self, limits: tuple[Array, Array]) -> Self:
        """Cut the same cells at further limits."""
        return replace(self, limits=both(self.limits, limits))

    def _spread_below(self, probability: Array, places: Array) -> Array:
        weight, start = probability[len(self.heaps) :] / self._left, self._below(self.span[0])
        each = (self._below(at) - start for at in places.clip(*self.span))
        return np.array([np.einsum("kr,kr->r", *np.broadcast_arrays(weight, b)) for b in each])

    def cdf(self, probability: Array, at: Array) -> Array:
        """Return the probability of the values up to some numbers: (numbers, rows)."""
        on_heaps = (self.heaps[:, None, None] <= at) * probability[: len(self.heaps), None]
        return self._spread_below(probability, self.measure.up_to(at)) + on_heaps.sum(0)

    def log_beyond(self, probability: Array, y: Array, side: Array) -> Array:
        """Return the log probability of the values that censored ones stand for."""
        step = self.measure.bins.step / self.measure.bins.scale
        under = y - 1e-5 * step if step else np.nextafter(y, -np.inf)
        below = self.cdf(probability, np.where(side == LEFT, under, y)[None])[0]
        return np.log(np.where(side == LEFT, below, 1 - below).clip(0) + np.exp(LOG_FLOOR))

    def values(self, codes: Array, uniform: Array) -> Array:
        spreading = (codes - len(self.heaps)).clip(0)
        return self._values_at(self._place_in(spreading, uniform.clip(1e-6, 1 - 1e-6)), codes)

    def _values_at(self, places: Array, codes: Array) -> Array:
        values = self.measure.values(places)
        if len(self.heaps):
            values = np.where(codes < len(self.heaps), self.heaps.take(codes, mode="clip"), values)
        return values if self.limits is None else values.clip(*self.limits)

    def quantiles(self, probability: Array, levels: Array) -> Array:
        """Return (levels, rows)."""
        rest = levels[:, None].clip(1e-12, 1 - 1e-12) + 0 * probability[0]
        found = np.full(rest.shape, n_heaps := len(self.heaps))
        for code, heap in enumerate(self.heaps):  # each steps in where it lies
            over = rest - self._spread_below(probability, self.measure.under(heap[None, None]))
            found[(found == n_heaps) & (over > 0) & (over <= probability[code])] = code
            rest = rest - over.clip(0, probability[code])
        return self._values_at(self._place_of(probability[n_heaps:], rest), found)


@dataclass(frozen=True)
class PlacedBins(PlacedNumbers):
    """Cells that are even between `edges` on the measure's axis."""

    edges: Array
    horizon: float = field(default=np.inf, kw_only=True)  # which is among the edges

    def _below(self, places: Array) -> Array:
        share = places - self.edges[:-1]
        share /= np.maximum(np.diff(self.edges, axis=0), TINY)
        return share.clip(0, 1, out=share)

    def codes(self, y: Array) -> Array:
        return self.measure.bins.codes(y)

    def log_shape(self, y: Array) -> Array:
        return self.measure.bins.log_shape(y)

    def holding(self, y: Array, side: Array) -> Array:
        """Return the share of each cell that a y stands for: all of its own, if it is exact."""
        low, high = map(self._below, self.measure.beyond(y, side))
        is_own = np.arange(len(low))[:, None] == self.codes(y)
        return np.where(side == EXACT, is_own, high - low + np.exp(LOG_FLOOR))

    def _place_in(self, codes: Array, uniform: Array) -> Array:
        low, high = (_of_cell(self.edges, codes + side).clip(*self.span) for side in range(2))
        return low + (high - low) * uniform

    def _place_of(self, probability: Array, levels: Array) -> Array:
        total = np.vstack([0 * probability[0], probability.cumsum(0)])
        levels = np.minimum(levels, total[-1] * (1 - 1e-15))
        codes = np.array([(total[1:-1] < level).sum(0) for level in levels])
        low, high = _of_cell(total, codes), _of_cell(total, codes + 1)
        share = (levels - low) / np.maximum(high - low, TINY)
        return self._place_in(codes, share.clip(1e-6, 1 - 1e-6))

    @property
    def means(self) -> Array:
        return np.minimum(self.measure.bins.means, self.horizon)[:, None]


def _of_cell(table: Array, codes: Array) -> Array:
    return np.take_along_axis(table, np.atleast_2d(codes), 0).reshape(codes.shape)


@record
class Binned(Cells):
    """A number's own bins. Their shapes keep its resolution, its repeated values and any cycle."""

    bins: Bins
    horizon: float = np.inf

    @cached_property
    def _measure(self) -> Measure:
        return Measure(self.bins, np.append(0, self.bins.share.cumsum()))

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> PlacedBins:
        first = self.bins.bin.searchsorted(np.arange(len(self.bins) + 1))
        edges = self._measure.totals[first, None]
        return PlacedBins(self._measure, np.empty(0), limits, edges, horizon=self.horizon)
