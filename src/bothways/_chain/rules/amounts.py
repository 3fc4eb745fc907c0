"""Cells as the numbers that rules do arithmetic on: dates are days, and booleans 0 and 1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bothways._bins.line import resolution
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.times import DAY, wall_clock
from bothways._util.arrays import Array, level_codes
from bothways._util.messages import distinct
from bothways._util.records import record

_PARTS = "year", "month", "day_of_week", "hour", "day", "minute", "day_of_year"
# Stretches of time that are counted since 1970: so many of NumPy's units, which begin so early.
COUNTS = {
    "years": ("M", 12, 0),
    "quarters": ("M", 3, 0),
    "months": ("M", 1, 0),
    "weeks": ("D", 7, 3),
    "weeks from Sunday": ("D", 7, 4),
    "days": ("D", 1, 0),
    "hours": ("h", 1, 0),
}
_DAYS_IN = {"M": 30.5, "D": 1, "h": 1 / 24}
_WEEKS_A_YEAR = 365.2425 / 7
_ROUNDING = 5e-7  # of a number without a resolution, which may have passed through float32


@record
class Amounts:
    """Each column's cells are multiples of `step / scale`, or of nothing where `step` is 0.

    Times of day in a zone are all read on one clock that never changes, `offset` microseconds ahead
    of UTC, so that rules compare their instants. Whole days go by their own calendar.
    """

    schema: Schema
    step: Array
    scale: Array
    offset: int | None = None  # None reads each on its own wall clock

    @classmethod
    def of(cls, schema: Schema, X: Array) -> "Amounts":
        found = np.tile([1, 1], (X.shape[1], 1))
        for j in np.flatnonzero(~schema.has_levels & ~np.isnan(X).all(0)).tolist():
            step, scale = resolution(X[~np.isnan(X[:, j]), j])
            found[j] = (step and scale == 1, 1) if j in schema.dates else (step, scale)
        zoned = (dates for dates in schema.dates.values() if dates.tells_time_of_day)
        # The furthest ahead, so that no moment comes before the midnight of its own day.
        ahead = (int((wall_clock(d.seen, d.form.zone) - d.seen).max()) for d in zoned)
        return cls(schema, found[:, 0], found[:, 1], max(ahead, default=None))

    def widened(
        self,
        names: Sequence[str],
        X: Array,
        like: Mapping[int, int] = {},
        levels: Mapping[int, tuple[str, ...]] = {},
    ) -> "Amounts":
        """Add columns, whose cells are X: `like` some that it has, of `levels`, or else numbers."""
        n = self.schema.n_columns
        schema = _with_columns(self.schema, names, X, like, levels)
        found = Amounts.of(schema, np.hstack([np.full((len(X), n), np.nan), X]))
        for own, old in (found.step, self.step), (found.scale, self.scale):
            own[:n], own[[n + k for k in like]] = old, old[[*like.values()]]
        return found

    def _by_instant(self, j: int) -> bool:
        dates = self.schema.dates.get(j)
        return bool(dates and dates.tells_time_of_day and self.offset is not None)

    def has_amounts(self, j: int) -> bool:
        levels = self.schema.levels(j)
        return not self.schema.empty[j] and all(isinstance(level, Real) for level in levels)

    def _of_levels(self, j: int) -> Sequence[float]:
        """Levels that are no numbers count by their place."""
        levels = self.schema.levels(j)
        return levels if self.has_amounts(j) else range(len(levels))

    def of_cells(self, j: int, cells: Array) -> Array:
        if levels := self._of_levels(j):
            return np.array([*levels, np.nan], float)[level_codes(cells)]
        if self._by_instant(j):
            dates = self.schema.dates[j]
            micros, rest = dates.decode(cells, dates.form.exact).micros()
            return (micros + self.offset + rest) / DAY
        return self._on_own_clock(j, cells)

    def _on_own_clock(self, j: int, cells: Array) -> Array:
        if not ((dates := self.schema.dates.get(j)) and dates.unit):
            return cells
        if not (dates.unit.months or dates.unit.weekdays):
            return (cells * dates.unit.length + dates.unit.offset) / DAY
        micros, rest = dates.unit.moments(cells)
        return (micros + rest) / DAY

    def cells(self, j: int, amounts: Array, side: int = 0) -> Array:
        """Return the nearest cells that a column can hold, or the nearest above or below."""
        if levels := self._of_levels(j):
            nearest = np.abs(amounts[:, None] - np.array(levels, float)).argmin(1)
            return np.where(np.isnan(amounts), np.nan, nearest)
        if not ((dates := self.schema.dates.get(j)) and dates.unit):
            return self.on_grid(j, amounts, side)
        micros = np.rint(np.nan_to_num(amounts).clip(-4e6, 4e6) * DAY).astype(np.int64)
        instant = micros - (self.offset or 0)
        wall = wall_clock(instant, dates.form.zone) if self._by_instant(j) else micros
        cells = self.on_grid(j, dates.unit.place(wall, 0 * wall), side)
        if self._by_instant(j):
            cells = dates.passed_again(cells, instant)
        return np.where(np.isfinite(amounts), cells, amounts)

    def on_grid(self, j: int, cells: Array, side: int = 0) -> Array:
        if not self.step[j]:
            return cells
        steps = cells * (self.scale[j] / self.step[j])
        whole = side * np.ceil(side * steps - 1e-6) if side else np.rint(steps)
        return whole * self.step[j] / self.scale[j] + 0.0

    def calendar_parts(self, j: int) -> tuple[str, ...]:
        """List those of a column of dates: the counts that are coarser than it, and the cycles."""
        if not (j in self.schema.dates and self.schema.dates[j].form.has_calendar):
            return ()
        coarser = (c for c, (unit, n, _) in COUNTS.items() if n * _DAYS_IN[unit] > self.unit(j))
        return *coarser, *_PARTS

    def part_of(self, j: int, cells: Array, part: str | None) -> Array:
        """Return one of the `calendar_parts` of dates, or else the cells as they are."""
        if part is None:
            return cells
        millis = np.rint(np.nan_to_num(self._on_own_clock(j, cells)) * DAY / 1e3)
        moments = (millis.astype(np.int64) * 1000).view("M8[us]")
        if part in COUNTS:
            unit, n, early = COUNTS[part]
            found = (moments.astype(f"M8[{unit}]").view(np.int64) + early) // n
        else:
            found = getattr(pd.DatetimeIndex(moments), part)
        return np.where(np.isnan(cells), np.nan, found)

    def first_of(self, j: int, counts: Array, part: str) -> Array:
        """Return the first cell of each of some `COUNTS`."""
        (unit, n, early), ticks = COUNTS[part], self.schema.dates[j].unit
        assert ticks
        start = (np.nan_to_num(counts).astype(np.int64) * n - early).view(f"M8[{unit}]")
        return ticks.floor(start.astype("M8[us]").view(np.int64) - 1) + 1 + 0 * counts

    def radices(self, j: int) -> dict[str, float]:
        """Return, for each cycle that dates show, how many turns of the next finer one it holds."""
        dates = self.schema.dates.get(j)
        if not (dates and dates.unit and dates.form.has_calendar and self.step[j]):
            return {}
        if dates.cycles:
            day, week = dates.cycles
            found = {"season": _WEEKS_A_YEAR, "weekday": week / day, "time": day}
        elif dates.unit.months:
            found = {"season": 12 / dates.unit.months}
        else:
            found = {"season": _WEEKS_A_YEAR * (dates.unit.length == 7 * DAY)}
        return {name: radix for name, radix in found.items() if radix > 1}

    def cell_step(self, j: int) -> float:
        return float(self.step[j] / self.scale[j])

    def unit(self, j: int) -> float:
        """Return a column's resolution as an amount."""
        if (dates := self.schema.dates.get(j)) and dates.unit:
            return (dates.unit.length / DAY or 30.5 * dates.unit.months) * self.cell_step(j)
        return self.cell_step(j)

    def slack(self, j: int, amounts: Array) -> Array:
        """Return how far a column's values may lie from those that they were rounded from."""
        return np.maximum(0.55 * self.unit(j), self.blur(j, amounts))

    def blur(self, j: int, amounts: Array) -> Array | float:
        """Return how far rounding may have moved values. Whole numbers and dates are exact."""
        if j in self.schema.dates:
            return 1e-10
        if self.step[j] and self.scale[j] == 1:
            return 0.0
        return self.cell_step(j) / 2 + _ROUNDING * np.abs(amounts)


def _with_columns(
    schema: Schema,
    names: Sequence[str],
    X: Array,
    like: Mapping[int, int],
    levels: Mapping[int, tuple[str, ...]],
) -> Schema:
    n, every, low = schema.n_columns, range(len(names)), np.sign(np.fmin.reduce(X)).clip(max=0)
    plain = {
        "kind": Kind.ANY,
        "lower": -np.inf,
        "upper": np.inf,
        "threshold": np.nan,
        "zero_one": False,
        "low": low,  # which tell only of a sign, as the real ends are someone's
        "high": low + 1,
    }
    fields: dict[str, Any] = {}
    for field, value in plain.items():
        old = getattr(schema, field)
        new = np.broadcast_to(value, len(names)).astype(old.dtype)
        new[[*like]] = old[[*like.values()]]
        fields[field] = np.append(old, new)
    for field in "values", "filled", "dates":
        old = getattr(schema, field)
        fields[field] = old | {n + k: old[j] for k, j in like.items() if j in old}
    fields["values"] |= {n + k: own for k, own in levels.items()}
    return replace(
        schema,
        names=(*schema.named(), *distinct([*schema.named(), *names])[n:]),
        dtypes=schema.dtypes + tuple(schema.dtypes[like[k]] if k in like else "" for k in every),
        declared=schema.declared + tuple(n + k for k, j in like.items() if j in schema.declared),
        **fields,
    )
