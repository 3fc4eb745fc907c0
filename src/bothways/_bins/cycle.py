"""How much likelier some weekdays and times of day are than others.

Places count a column's steps, and the step numbered t covers [t - 0.5, t + 0.5).
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bothways._bins.lift import lift
from bothways._util.arrays import Array
from bothways._util.records import record

_HOURS, _QUARTERS = 24, 96
_CLEAR = 6.0  # nats of leave-one-out likelihood; under 1 column in 100 gains so much by chance
_FEWEST_TURNS = 2  # of a day or a week, without which a cycle cannot be told from a trend
_BUSIEST = 0.95  # quantile of the days, beyond which one is an event and not a habit


class Even:
    """No cycle: every step counts alike."""

    def warped(self, places: Array) -> Array:
        """Return places on a line that is stretched where values are likelier."""
        return places

    def measure(self, knots: Array) -> Array:
        """Return the length of each piece on that line."""
        return np.diff(knots)

    def centres(self, knots: Array, widths: Array) -> Array:
        return knots[:-1] + widths / 2

    def parts(self, knots: Array) -> tuple[Array, Array, Array]:
        """Split pieces into parts of one weight: the piece, log weight and share of each."""
        return np.arange(len(knots) - 1), np.zeros(len(knots) - 1), np.ones(len(knots) - 1)

    # These two serve the graph too, with `xp` as pytensor.tensor.

    def log_weight(self, places: Any, xp: Any = np) -> Any:
        return 0.0

    def through(self, start: Any, width: Any, share: Any, xp: Any = np) -> Any:
        """Return the places that lie a share of the way through pieces."""
        return start + width * share


EVEN = Even()


@record
class Cycle(Even):
    """The weights of slots that follow each other round and round. Their mean is 1."""

    slot: int  # steps in one
    weight: Array

    @cached_property
    def _period(self) -> float:
        return float(self.slot * len(self.weight))

    @cached_property
    def _before(self) -> Array:
        return (self.weight.cumsum() - self.weight) * self.slot

    def _slot_of(self, places: Any, xp: Any = np) -> Any:
        passed = xp.floor((places + 0.5) / self.slot)
        slot = passed - len(self.weight) * xp.floor(passed / len(self.weight))  # quicker than %
        return xp.where(xp.isnan(places), 0, slot).astype("int64")

    def warped(self, places: Any, xp: Any = np) -> Any:
        slot, passed = self._slot_of(places, xp), xp.floor((places + 0.5) / self.slot)
        within = (places + 0.5 - passed * self.slot) * xp.take(self.weight, slot)
        return (passed - slot) * self.slot + xp.take(self._before, slot) + within

    def _moments(self, knots: Array) -> tuple[Array, Array]:
        """Return each piece's weight in each slot, and its moment about the piece's start."""
        start = ((knots[:-1] + 0.5) % self._period)[:, None]
        opens, slot = np.arange(len(self.weight)) * float(self.slot), float(self.slot)
        turns, rest = np.divmod([start, start + np.diff(knots)[:, None]], self._period)
        last, away = np.clip(rest - opens, 0, slot), opens - start
        length = turns * slot + last
        moment = turns * slot * (away + slot / 2 + self._period * (turns - 1) / 2)
        moment += last * (turns * self._period + away + last / 2)
        return (length[1] - length[0]) * self.weight, (moment[1] - moment[0]) * self.weight

    def measure(self, knots: Array) -> Array:
        start, lengths = (knots[:-1] + 0.5) % self._period - 0.5, np.diff(knots)
        weighed = self.warped(start + lengths) - self.warped(start)
        return np.maximum(weighed, lengths * self.weight.min())

    def centres(self, knots: Array, widths: Array) -> Array:
        return knots[:-1] + (self._moments(knots)[1].sum(1) / self.measure(knots)).clip(0, widths)

    def parts(self, knots: Array) -> tuple[Array, Array, Array]:
        piece, slot = np.nonzero((mass := self._moments(knots)[0]) > 0)
        return piece, np.log(self.weight[slot]), mass[piece, slot] / mass.sum(1)[piece]

    def log_weight(self, places: Any, xp: Any = np) -> Any:
        return xp.take(np.log(self.weight), self._slot_of(places, xp))

    def through(self, start: Any, width: Any, share: Any, xp: Any = np) -> Any:
        first = (start + 0.5) % self._period - 0.5  # near zero, where no digit is lost
        low, high = self.warped(first, xp), self.warped(first + width, xp)
        target = low + share * (high - low)
        slot = xp.searchsorted(self._before[1:], within := target % self._period, side="right")
        into_slot = (within - xp.take(self._before, slot)) / xp.take(self.weight, slot)
        inside = target - within + slot * self.slot + into_slot - 0.5 - first
        return start + xp.clip(inside, 0, xp.maximum(width - 0.5, 0))


def find_cycle(ticks: Array, count: Array, day: int, week: int) -> Even:
    """Weigh weekdays, hours, quarter hours and each weekday's hours, where they clearly differ.

    `day` and `week` are in steps. Each factor is shrunk as far as leave-one-out asks.
    """
    per_day = math.gcd(day, _QUARTERS) if day > _QUARTERS else day
    weekday, quarter = np.divmod(np.arange(week // (slot := day // per_day)), per_day)
    hour = quarter * _HOURS // per_day if per_day > _HOURS else quarter

    low, high = np.quantile(ticks, [0.01, 0.99], method="nearest")
    inside = (low <= ticks) & (ticks <= high)
    ticks, count = ticks[inside], count[inside]
    daily = np.bincount(days := np.unique(ticks // day, return_inverse=True)[1], count)
    count = count * np.minimum(np.quantile(daily, _BUSIEST) / daily, 1)[days]

    cycle = Cycle(slot, np.ones(len(weekday)))
    observed = np.bincount(cycle._slot_of(ticks), count, len(weekday))
    exposure, weight = cycle._moments(np.array([low - 0.5, high + 0.5]))[0][0], cycle.weight
    factors = (weekday, week), (hour, day), (quarter, day), (weekday * _HOURS + hour, week)
    for group, turn in factors:
        if high - low + 1 >= _FEWEST_TURNS * turn:
            seen, due = np.bincount(group, observed), np.bincount(group, exposure * weight)
            tilt = lift(seen[None, None], due[None, None] * seen.sum() / due.sum(), None, None)
            weight = weight * tilt.ratio[0, 0, group] if tilt.gain > _CLEAR else weight
    return Cycle(slot, weight / weight.mean()) if np.ptp(weight) else EVEN
