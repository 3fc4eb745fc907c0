"""How much each value of a column counts: its resolution, its bounds and the values that repeat."""

from functools import cached_property

import numpy as np

from bothways._bins.bins import Bins
from bothways._bins.cycle import Even
from bothways._data.censoring import LEFT, RIGHT
from bothways._util.arrays import Array
from bothways._util.records import record

type Limits = tuple[Array, Array] | None  # the least and the greatest value of each row


@record
class Measure:
    """An axis on which each piece of some `bins` is as long as its share.

    `totals` are the knots on that axis. Where the column has a resolution, each of its values is
    a stretch of the axis; where it has none, only a repeated one is.
    """

    bins: Bins
    totals: Array

    @cached_property
    def _warped_knots(self) -> Array:
        return self.bins.cycle.warped(self.bins.knots)

    def at(self, positions: Array) -> Array:
        inside = positions.clip(*self.bins.knots[[0, -1]])
        return np.interp(self.bins.cycle.warped(inside), self._warped_knots, self.totals)

    def under(self, cells: Array) -> Array:
        """Return where the values under some numbers end."""
        at = self.bins.positions(cells)
        return self.at(np.ceil(at - 1e-7) - 0.5 if self.bins.step else at)

    def up_to(self, cells: Array) -> Array:
        """Return where the values up to some numbers end."""
        at = self.bins.positions(cells)
        return self.at(np.floor(at + 1e-6) + 0.5 if self.bins.step else np.nextafter(at, np.inf))

    def span(self, limits: Limits) -> tuple[Array, Array]:
        """Return the stretch of the values within limits."""
        if limits is None:
            return self.totals[:1], self.totals[-1:]
        return (low := self.under(limits[0])), np.maximum(low, self.up_to(limits[1]))

    def beyond(self, y: Array, side: Array) -> tuple[Array, Array]:
        """Return the stretch of the values that each censored one stands for."""
        low, high = self.totals[[0, -1]]
        return np.where(side == RIGHT, self.up_to(y), low), np.where(
            side == LEFT, self.under(y), high
        )

    def _pieces(self, places: Array) -> tuple[Array, Array]:
        piece = self.totals[1:-1].searchsorted(places, "right")
        return piece, ((places - self.totals[piece]) / self.bins.share[piece]).clip(0, 1 - 1e-12)

    def positions(self, places: Array) -> Array:
        """Undo `at`."""
        if type(self.bins.cycle) is Even:
            return np.interp(places, self.totals, self.bins.knots)
        piece, share = self._pieces(places)
        return self.bins.cycle.through(self.bins.knots[piece], self.bins.widths[piece], share)

    def values(self, places: Array) -> Array:
        """Return the values whose stretches hold some places."""
        return self.bins.values(*self._pieces(places))


def taken(limits: tuple[Array, Array], rows: Array | slice) -> tuple[Array, Array]:
    """Keep the limits of some rows. One limit may serve for all."""
    low, high = (end if len(end) == 1 else end[rows] for end in limits)
    return low, high


def are_within(cells: Array, limits: Limits) -> Array:
    """Mark the cells that limits allow. Those of levels may pass each other, to shut some out."""
    low, high = limits or (-np.inf, np.inf)
    over, under = cells >= low - 1e-9 * np.abs(cells), cells <= high + 1e-9 * np.abs(cells)
    return np.where(low > high, over | under, over & under)


def both(first: Limits, second: Limits) -> Limits:
    """Return the limits that two pairs set together."""
    if first is None or second is None:
        return first or second
    return np.maximum(first[0], second[0]), np.minimum(first[1], second[1])
