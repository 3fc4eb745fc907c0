"""The cells of a link's histogram: levels, bins of a number, or bins of its remainder.

Within a bin a number follows a `Bins`, whose shares serve as a measure. That keeps the column's
resolution, its repeated values and any rhythm of its dates.
"""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from bothways._bins.bins import LOG_STRAY, Bins
from bothways._link.anchor import Anchor
from bothways._util.arrays import Array
from bothways._util.records import record

type Limits = tuple[Array, Array] | None  # the least and the greatest value of each row

_TINY = 1e-150
_MANY_KNOTS, _MOST_STEPS = 32, 2**12


@record
class LevelCells:
    """The `cell` of each level, and its `share` of that cell. Rare levels have one together."""

    cell: Array
    share: Array

    anchor, room, spread = None, None, None

    def place(self, sums: Array, limits: Limits = None) -> "LevelCells":
        """Every row has the same cells."""
        return self

    def codes(self, y: Any, xp: Any = np) -> Any:
        return xp.take(self.cell, y.astype("int64"))

    def log_shape(self, y: Any, codes: Any, xp: Any = np) -> Any:
        return xp.take(np.log(self.share), y.astype("int64"))

    def values(self, codes: Array, uniform: Array) -> Array:
        order = self.cell.argsort(stable=True)
        at = self.share[order].cumsum().searchsorted(codes + uniform.clip(1e-9, 1 - 1e-9))
        return order[at] * 1.0


@record
class NumberCells:
    """The `heaps`, and then the bins between `edges`: of an anchor's remainder, if there is one."""

    measure: Bins
    edges: Array
    heaps: Array
    anchor: Anchor | None = None
    usual_stretch: float = 0.0  # of the anchor, where the value itself is a score

    @cached_property
    def _totals(self) -> tuple[Array, Array]:
        """The knots, and the measure up to each from the smallest piece, where digits count."""
        share, knots = self.measure.share, self.measure.knots
        middle = np.diff(knots).argmin() if self.anchor else 0
        totals = np.hstack([-share[:middle][::-1].cumsum()[::-1], 0, share[middle:].cumsum()])
        return self.measure.cycle.warped(knots), totals

    def below(self, positions: Array) -> Array:
        """Return the measure of the values that lie below each position."""
        if not self.measure.step:
            return self._interpolated(positions)
        (first, table), steps = self._table, np.ceil(positions - 1e-7)
        if not len(table):
            return self._interpolated(steps - 0.5)
        at = np.fmax(np.fmin(steps - first, len(table) - 1), 0)
        below, beyond = table.take(at.astype(np.intp)), at != steps - first
        below[beyond] = self._interpolated(steps[beyond] - 0.5)
        return below

    def _interpolated(self, positions: Array) -> Array:
        inside = positions.clip(*self.measure.knots[[0, -1]])
        return np.interp(self.measure.cycle.warped(inside), *self._totals)

    @cached_property
    def _table(self) -> tuple[float, Array]:
        """A first step, and `below` from there on: quicker than a search among many knots."""
        first, last = np.ceil(np.quantile(self.measure.knots, [0.2, 0.8], method="nearest"))
        pays = len(self.measure.knots) > _MANY_KNOTS and last - first < _MOST_STEPS
        first -= 2 * _MOST_STEPS
        return first, self._interpolated(first + np.arange(5 * _MOST_STEPS * pays) - 0.5)

    def pieces(self, below: Array) -> tuple[Array, Array]:
        """Undo `below`: the piece of the measure, and the share of the way through it."""
        piece = self._totals[1][1:-1].searchsorted(below, "right")
        return piece, ((below - self._totals[1][piece]) / self.measure.share[piece]).clip(
            0, 1 - 1e-12
        )

    def place(self, sums: Array, limits: Limits = None) -> "PlacedNumbers":
        """Lay the cells out for rows, given their anchor's sums."""
        return PlacedNumbers(self, sums, limits)


class PlacedNumbers:
    """Each row's cells. Arrays are (cells, rows), or (cells, 1) where the rows are alike."""

    def __init__(self, cells: NumberCells, sums: Array, limits: Limits) -> None:
        self.cells, self.n_heaps, self.limits = cells, len(cells.heaps), limits
        self.edges, self.spread, measure = cells.edges[:, None], None, cells.measure
        if anchor := cells.anchor:
            location, self.spread = sums[0], anchor.spread(sums[0], sums[1:])
            low, high = self._reach
            with np.errstate(divide="ignore", invalid="ignore"):
                location = np.fmin(np.fmax(location, anchor.power(low)), anchor.power(high))
            self.location = location
            self.edges = measure.positions(anchor.power.around(location, self.spread, cells.edges))

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        measure = self.cells.measure
        low, high = measure.numbers(
            measure.knots[[0, -1]] + np.array([0.5, -0.5]) * bool(measure.step)
        )
        if self.limits is None:
            return np.array([low]), np.array([high])
        return self.limits[0].clip(low, high), self.limits[1].clip(low, high)

    @cached_property
    def below(self) -> Array:
        """The measure below each edge, within the limits."""
        below, measure = self.cells.below(self.edges), self.cells.measure
        if self.limits is None:
            return below
        low, high = map(measure.positions, self.limits)
        high = np.floor(high + 1e-6) + 0.5 if measure.step else np.nextafter(high, np.inf)
        return below.clip(self.cells.below(low), self.cells.below(high))

    @cached_property
    def _size(self) -> Array:
        """What the measure of each bin would be, were there no limits and no repeated values."""
        return (
            np.maximum(np.diff(self.edges, axis=0), _TINY)
            if self.cells.anchor
            else np.ones((len(self.edges) - 1, 1))
        )

    @cached_property
    def room(self) -> Array | None:
        """What multiplies each cell's probability."""
        if self.limits is None and not self.cells.anchor:
            return None
        room = np.diff(self.below, axis=0)
        room /= self._size
        room = np.vstack([self._heaps_allowed(room.shape[1]), room]) if self.n_heaps else room
        return np.maximum(room, _TINY, out=room)

    def taken(self, rows: Array | slice) -> "PlacedNumbers":
        """Keep some of the rows."""
        part = object.__new__(PlacedNumbers)
        part.cells, part.n_heaps, part.spread = self.cells, self.n_heaps, None
        part.edges, part.below = (
            v if v.shape[1] == 1 else v[:, rows] for v in (self.edges, self.below)
        )
        part.limits = self.limits and taken(self.limits, rows)
        return part

    def within(self, limits: tuple[Array, Array]) -> "PlacedNumbers":
        """Cut the same cells at further limits."""
        part, (low, high) = copy(self), self.limits or limits
        part.limits = np.maximum(low, limits[0]), np.minimum(high, limits[1])
        for cached in "below", "room", "means", "_reach":
            vars(part).pop(cached, None)
        return part

    def share_of(self, whole: "PlacedNumbers") -> Array:
        """Return how much of each cell is left of what it is in the `whole`."""
        share = np.diff(self.below, axis=0) / np.maximum(np.diff(whole.below, axis=0), _TINY)
        return np.vstack([self._heaps_allowed(share.shape[1]), share])

    def _heaps_allowed(self, n_rows: int) -> Array:
        heaps, (low, high) = self.cells.heaps[:, None], self.limits or (-np.inf, np.inf)
        return np.ones(n_rows) * ((low <= heaps) & (heaps <= high))

    # These two serve the graph too, with `xp` as pytensor.tensor.

    def codes(self, y: Any, xp: Any = np) -> Any:
        """Return the cell of each row's value."""
        if not self.cells.anchor:
            return self.cells.measure.codes(y, xp)
        at = self.cells.measure.positions(y) + 1e-7 * bool(self.cells.measure.step)
        codes = self.n_heaps + (at >= self.edges[1:-1]).sum(0)
        for code, heap in enumerate(self.cells.heaps):
            codes = xp.where(abs(y - heap) <= 1e-12 * abs(heap), code, codes)
        return codes

    def log_shape(self, y: Any, codes: Any, xp: Any = np) -> Any:
        """Return the log density of each value in its cell, plus the cell's log `room`."""
        density = self.cells.measure.log_shape(y, xp)
        if not self.cells.anchor:
            return density
        bin, at = xp.maximum(codes - self.n_heaps, 0), self.cells.measure.positions(y)
        density -= xp.take(
            np.log(self._size).T.ravel(), np.arange(self._size.shape[1]) * len(self._size) + bin
        )
        beyond = xp.maximum(xp.maximum(self.edges[0] - at, at - self.edges[-1]), 0)
        density += (beyond > 0) * (LOG_STRAY - 2 * xp.log1p(beyond / self._size.sum(0)))
        return xp.where(codes < self.n_heaps, 0, density)

    def _of_bin(self, table: Array, bin: Array) -> Array:
        return np.take_along_axis(table, np.atleast_2d(bin), 0).reshape(bin.shape)

    def span_of(self, codes: Array) -> tuple[Array, Array]:
        """Return the measure below the two ends of some bins."""
        bin = (codes - self.n_heaps).clip(0)
        return self._of_bin(self.below, bin), self._of_bin(self.below, bin + 1)

    def values(self, codes: Array, uniform: Array) -> Array:
        """Return the numbers that lie these shares of the way through these cells (..., rows)."""
        low, high = self.span_of(codes)
        values = self.cells.measure.values(
            *self.cells.pieces(low + (high - low) * uniform.clip(1e-6, 1 - 1e-6))
        )
        if self.n_heaps:
            values = np.where(
                codes < self.n_heaps, self.cells.heaps.take(codes, mode="clip"), values
            )
        return values if self.limits is None else values.clip(*self.limits)

    @cached_property
    def means(self) -> Array:
        """The mean of each cell. For a narrow bin, its median serves."""
        measure = self.cells.measure
        if self.room is None:
            return measure.means[:, None]
        piece, share = self.cells.pieces((self.below[1:] + self.below[:-1]) / 2)
        middle = measure.numbers(
            measure.cycle.through(measure.knots[piece], measure.widths[piece], share)
        )
        return np.vstack([self.cells.heaps[:, None].repeat(middle.shape[1], 1), middle])

    def quantiles(self, probability: Array, levels: Array) -> Array:
        """Return (levels, rows) from the cells' probabilities."""
        total = np.vstack([0 * probability[0], probability[self.n_heaps :].cumsum(0)])
        rest = levels[:, None].clip(1e-12, 1 - 1e-12) + 0 * total[0]
        found = np.full((len(levels), total.shape[1]), -1)
        for code, heap in enumerate(self.cells.heaps):  # each steps in where it lies
            at = self.cells.below(self.cells.measure.positions(heap[None]))
            under = (at - self.below[:-1]) / np.maximum(np.diff(self.below, axis=0), _TINY)
            over = rest - (probability[self.n_heaps :] * under.clip(0, 1)).sum(0)
            found[(found < 0) & (over > 0) & (over <= probability[code])] = code
            rest = rest - over.clip(0, probability[code])
        rest = np.minimum(rest, total[-1] * (1 - 1e-15))
        bin = np.array([(total[1:-1] < level).sum(0) for level in rest])
        low, high = self._of_bin(total, bin), self._of_bin(total, bin + 1)
        return self.values(
            np.where(found < 0, bin + self.n_heaps, found),
            (rest - low) / np.maximum(high - low, _TINY),
        )


def taken(limits: tuple[Array, Array], rows: Array | slice) -> tuple[Array, Array]:
    """Keep the limits of some rows. One limit may serve for all."""
    low, high = (end if len(end) == 1 else end[rows] for end in limits)
    return low, high
