"""The step that a column's dates keep: quarter hours, days, weekdays, first days of months."""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bothways._data.times import DAY
from bothways._util.arrays import Array

UNITS = {
    "days": DAY,
    "hours": DAY // 24,
    "minutes": 60 * 10**6,
    "seconds": 10**6,
    "milliseconds": 10**3,
    "microseconds": 1,
}
_WITNESSES = 64  # distinct values: enough for any of the rules below
_FEWEST_FOR_A_FACTOR, _FEWEST_FOR_MONTHS = 12, 3  # that are not taken for chance
_CHANCE = 0.01  # of missing some days of the week, below which those are closed
_USUAL_STEPS = sorted([*UNITS.values(), 15 * UNITS["minutes"]], reverse=True)
_FARTHEST, _MOST_STRAYS, _STRAY_SHARE = 2, 16, 0.01  # values at each end, and within; of the rows
_WORKING_DAYS = (0, 1, 4, 5, 6)  # counted from Thursday, as days are since 1970


class Ticks(NamedTuple):
    """Numbered ticks on the line of microseconds since 1970."""

    length: int  # between ticks, unless they go by months
    offset: int = 0  # of tick 0; or of each from the start of its month, or before it if negative
    months: int = 0  # between ticks
    first_month: int = 0
    weekdays: tuple[int, ...] = ()  # that have ticks, if only some do

    @classmethod
    def of(cls, values: Array, has_calendar: bool) -> "Ticks":
        """Find the widest step that sorted, distinct values keep beyond chance."""
        if has_calendar and len(values) >= _FEWEST_FOR_MONTHS:
            for month in (_month(values), _month(values) + 1):
                if not np.ptp(offsets := values - _start(month)):
                    every = math.gcd(*np.diff(month), 12)
                    return cls(0, int(offsets[0]), every, int(month[0] % every))
        length = math.gcd(*np.diff(values))
        if len(values) < _FEWEST_FOR_A_FACTOR:
            length = next(unit for unit in UNITS.values() if not (values % unit).any())
        weekdays = _open_days(values) if has_calendar and not DAY % length else ()
        return cls(length, int(values[0] % length) if len(values) else 0, weekdays=weekdays)

    def at(self, ticks: Array) -> Array:
        if self.months:
            return _start(ticks * self.months + self.first_month) + self.offset
        if not self.weekdays:
            return ticks * self.length + self.offset
        day, within = np.divmod(ticks, DAY // self.length)
        week, weekday = np.divmod(day, len(self.weekdays))
        return (
            (7 * week + np.take(self.weekdays, weekday)) * DAY + within * self.length + self.offset
        )

    def floor(self, micros: Array) -> Array:
        """Return the last tick at or before each moment."""
        if self.months:
            return (_month(micros - self.offset) - self.first_month) // self.months
        ticks = (micros - self.offset) // self.length
        if not self.weekdays:
            return ticks
        day, within = np.divmod(ticks, each_day := DAY // self.length)
        opened = day // 7 * len(self.weekdays) + np.searchsorted(self.weekdays, day % 7)
        return opened * each_day + np.where(np.isin(day % 7, self.weekdays), within, -1)

    def place(self, micros: Array, rest: Array) -> Array:
        """Number moments by their ticks. One between two ticks gets a fraction."""
        start = self.at(ticks := self.floor(micros))
        return ticks + (micros - start + rest) / (self.at(ticks + 1) - start)

    def moments(self, cells: Array) -> tuple[Array, Array]:
        """Undo `place`, dropping digits that are only float64's rounding."""
        reach = 4e6 * DAY / (self.length or self.months * 31 * DAY)  # past the year 9999
        known = np.nan_to_num(cells).clip(-reach, reach)
        start = self.at(ticks := np.floor(known).astype(np.int64))
        length = self.at(ticks + 1) - start
        noise = 10 ** np.ceil(np.log10(2 * np.spacing(np.abs(known) + 1e-9) * length))
        part = np.rint((known - ticks) * length / noise) * noise
        return start + part.astype(np.int64), np.where(np.isnan(cells), np.nan, part % 1)

    @property
    def ticks_in_day_and_week(self) -> tuple[int, int] | None:
        if self.months or DAY % self.length:
            return None
        return DAY // self.length, DAY // self.length * (len(self.weekdays) or 7)


def strays(values: Array, count: Array, has_calendar: bool) -> Array:
    """Mark the few of some sorted, distinct values that break the step of all the others."""
    odd = np.zeros(len(values), bool)
    if len(values) < _FEWEST_FOR_A_FACTOR:
        return odd
    low, high = values[_FARTHEST], values[-1 - _FARTHEST]
    far = (values < 2 * low - high) | (values > 2 * high - low)  # as 9999-12-31 is
    month = _month(values)
    in_month = (values - _start(month), values + DAY - _start(month + 1)) if has_calendar else ()
    for offset in chain(in_month, (values % length for length in _USUAL_STEPS)):
        off = (offset != 0) & ~far
        if off.sum() <= _MOST_STRAYS and count[off].sum() <= _STRAY_SHARE * count[~far].sum():
            odd = off
            break
    rest = values[~(odd := odd | far)]
    step = Ticks.of(rest[witnesses(rest)], has_calendar)
    odd[odd] = step.at(step.floor(values[odd])) != values[odd]
    return odd


def witnesses(values: Array) -> Array:
    """Pick from sorted, distinct values a few that have the same step, and the same ends."""
    if len(values) <= _WITNESSES:
        return np.arange(len(values))
    month = _month(values)
    factors = (np.gcd.accumulate(counts - counts[0]) for counts in (values, month))
    offsets = (values - _start(start) for start in (month, month + 1))
    picked: list[Any] = [
        np.arange(_WITNESSES),
        len(values) - 1,
        np.unique(values // DAY % 7, return_index=True)[1],
        *(np.flatnonzero(np.diff(factor)) + 1 for factor in factors),
        *((offset != offset[0]).argmax() for offset in offsets),
    ]
    return np.unique(np.hstack(picked))


def _month(micros: Array) -> Array:
    return micros.view("M8[us]").astype("M8[M]").view(np.int64)


def _start(month: Array) -> Array:
    return month.view("M8[M]").astype("M8[us]").view(np.int64)


def _open_days(values: Array) -> tuple[int, ...]:
    """Return the days of the week that have values, if the others were passed over."""
    days = values // DAY
    seen = tuple(np.unique(days % 7).tolist())
    choices = 1 if seen == _WORKING_DAYS else math.comb(7, len(seen))
    by_chance = choices * (len(seen) / 7) ** min(len(values), _WITNESSES) > _CHANCE
    return () if by_chance or not len(days) or np.ptp(days) < 7 else seen
