"""What a column is: numbers, levels or dates. Each kind turns its values into floats, and back.

An error says what the column holds, and `about` adds its name.
"""

import datetime
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.calendar import UNITS, Ticks, strays, witnesses
from bothways._data.disguised import conversion
from bothways._data.iso import read_iso
from bothways._data.region import holds
from bothways._data.table import Coded, Column, as_coded, as_times, is_level, is_missing, recode
from bothways._data.times import DAY, Form, Times, instants, is_moment, read_moments, wall_clock
from bothways._util.arrays import Array, level_codes
from bothways._util.messages import listed
from bothways._util.records import record

WITHHELD = "(withheld)"  # the one level of all the names that too few subjects hold
_FEWEST_UNITS = 3  # that a regression's column spans, so that a coefficient for one is easy to read


class NumberColumn(NamedTuple):
    """Numbers are their own cells."""

    whole_limits: tuple[int, int] | None = None  # of a dtype that drawn whole numbers must fit

    def encode(self, column: Column) -> Array:
        if isinstance(column, Times):
            raise ValueError(f"held numbers in training, but now holds {column.form.noun}.")
        if not isinstance(column, Coded):
            return column
        if text := list(filter(is_level, column.present())):
            raise ValueError(
                f"held numbers in training, but now holds text: {listed(text, 3)}. "
                "Convert it with pandas.to_numeric."
            )
        return column.numbers()

    def decode(self, cells: Array) -> Array:
        return cells

    def values(self, cells: Array) -> list[float]:
        return cells.tolist()

    def held(self, drawn: Array, allowed: Any = None) -> Array:
        """Bring drawn whole numbers back from beyond what the column's dtype holds."""
        if self.whole_limits is None:
            return drawn
        return np.where(drawn % 1 == 0, drawn.clip(*self.whole_limits), drawn)


class LevelColumn(NamedTuple):
    """Levels go by their position, and one that training never saw by -2, or as the `pooled`."""

    levels: tuple[Any, ...]
    pooled: int | None = None

    def encode(self, column: Column) -> Coded:
        codes = recode((column := as_coded(column)).values, self.levels)
        codes = codes if self.pooled is None else np.where(codes == -2, self.pooled, codes)
        return Coded(codes[column.codes], self.levels)

    def decode(self, cells: Array) -> Coded:
        return Coded(level_codes(cells), self.levels)

    def values(self, cells: Array) -> list[Any]:
        return [self.levels[int(cell)] for cell in cells]

    def held(self, drawn: Array, allowed: Any = None) -> Array:
        return drawn


@record
class DateColumn:
    """Dates, times or durations are counted in a `unit`, from 1970 or from zero.

    Descriptions of parts add up. The unit is chosen once, for the whole of the first table.
    """

    form: Form
    seen: Array  # a few of the instants, in microseconds, that tell the step of all
    strays: Array  # but these, which count as the step that they fall in
    unit: Ticks | None = None  # until it is chosen, days
    by_wall_clock: bool = False  # whether that of the zone is counted, or the time that passes
    is_veiled: bool = False  # then the instants are no one's, and the step is the unit
    has_strays: bool = False  # beyond those listed, so that any instant counts as its step

    @classmethod
    def of(cls, times: Times) -> "DateColumn":
        micros, rest = times.micros()
        # A value with nanoseconds keeps no step, which its two neighbours show as well.
        micros, form = np.append(micros[rest >= 0], micros[rest > 0] + 1), times.form
        wall, first, count = np.unique(wall_clock(micros, form.zone), True, return_counts=True)
        odd = strays(wall, count, form.has_calendar)
        return cls(form, micros[first[~odd][witnesses(wall[~odd])]], micros[first[odd]])

    def __add__(self, other: "DateColumn") -> "DateColumn":
        if self.form.noun != other.form.noun:
            raise ValueError(
                f"holds {self.form.noun} in one part of the data and {other.form.noun} in another."
            )
        if self.unit and other.unit and self._counting != other._counting:
            raise ValueError(
                "has another step or zone in each model, so their counts cannot be pooled. Add "
                "the other rows with partial_fit, or fit on all rows."
            )
        seen = np.append(self.seen, other.seen)
        wall, first = np.unique(wall_clock(seen, self.form.zone), return_index=True)
        odd = np.union1d(self.strays, other.strays)
        return replace(self, seen=seen[first[witnesses(wall)]], strays=odd)

    @cached_property
    def step(self) -> Ticks:
        if self.is_veiled and self.unit:
            return self.unit
        return Ticks.of(wall_clock(self.seen, self.form.zone), self.form.has_calendar)

    def in_steps(self) -> "DateColumn":
        return replace(self, unit=self.step, by_wall_clock=True)

    def veiled(self, ends: Array, is_common: Callable[[Array], Array]) -> "DateColumn":
        """Keep only the `ends` of a column that counts its steps, and the strays that many hold."""
        strays, usual = (
            1.0 * self.step.floor(wall_clock(v, self.form.zone)) for v in (self.strays, self.seen)
        )
        early, late = is_common(strays) & np.array([strays < usual.min(), strays > usual.max()])
        # Thirteen instants meet each season's clock, and the strays that are kept lie beyond them.
        low = max(ends[0], strays[early].max(initial=-np.inf) + 1)
        high = min(ends[1], strays[late].min(initial=np.inf) - 1)
        seen = instants(self.step.moments(np.linspace(low, high, 13).round())[0], self.form.zone)
        kept = self.strays[early | late]
        return replace(self, seen=seen, strays=kept, is_veiled=True, has_strays=len(strays) > 0)

    def in_days(self) -> "DateColumn":
        return replace(self, unit=Ticks(DAY), by_wall_clock=False, is_veiled=False)

    def in_natural_unit(self) -> "DateColumn":
        """Count days, or a finer unit for a column that spans too few. No dtype has a say."""
        whole_days = not self.step.length % DAY
        span = DAY * _FEWEST_UNITS if whole_days else np.ptp(self.seen)
        length = next((n for n in UNITS.values() if span >= _FEWEST_UNITS * n), 1)
        return replace(self, unit=Ticks(length), by_wall_clock=whole_days)

    @property
    def unit_name(self) -> str:
        return {Ticks(length): name for name, length in UNITS.items()}.get(
            self._counting[0], "steps"
        )

    @property
    def one_unit(self) -> pd.Timedelta:
        return pd.Timedelta(microseconds=self._counting[0].length)

    def cells_in(self, duration: pd.Timedelta) -> float:
        """Return how many cells a duration spans, on average."""
        ends = self._counting[0].at(np.array([0, 4200]))  # whole weeks and years of any step
        return 4200 * (duration / pd.Timedelta(microseconds=1)) / float(ends[1] - ends[0])

    @property
    def cycles(self) -> tuple[int, int] | None:
        """The cells in a day and in a week, where cells count steps that fit into a day."""
        if not (self.by_wall_clock and self.form.has_calendar):
            return None
        return self._counting[0].ticks_in_day_and_week

    @property
    def _counting(self) -> tuple[Ticks, str | None]:
        return self.unit or Ticks(DAY), self.form.zone if self.by_wall_clock else None

    @property
    def tells_time_of_day(self) -> bool:
        """Whether its ticks are finer than days, on the clocks of a zone."""
        unit, zone = self._counting
        return bool(zone and unit.length % DAY)

    def encode(self, column: Column) -> Array:
        if (gaps := is_missing(column)).all():
            return np.full(len(gaps), np.nan)
        if isinstance(column, Coded) and all(map(is_moment, column.values)):
            column = as_times(column)
        if not isinstance(column := read_iso(column), Times):
            found = as_coded(column).present()
            raise ValueError(
                f"held {self.form.noun} in training, but now holds {listed(found, 3)}. "
                f"Convert it with {conversion(found, self.form.kind)}."
            )
        if column.form.noun != self.form.noun and column.form.kind not in ("date", "period"):
            zoned = column.form.has_calendar and self.form.has_calendar
            advice = f" Say what they mean with .dt.tz_localize({self.form.zone!r})." * zoned
            raise ValueError(
                f"held {self.form.noun} in training, but now holds {column.form.noun}.{advice}"
            )
        return self._counted(column)

    def cell(self, value: Any) -> float:
        """Read a moment or an ISO string. One without a zone is in the column's."""
        if value is None or pd.isna(value) is True:
            return np.nan
        moment = _parsed(value, self.form) if isinstance(value, str) else value
        if not is_moment(moment):
            raise ValueError(
                f"holds {self.form.noun}; got {value!r}. Give one, or a string in ISO 8601."
            )
        times = read_moments([moment])
        if self._is_a_stretch(value, times.form):
            raise ValueError(
                f"holds {self.form.noun}, and {value!r} spans many. Give a slice of days."
            )
        if times.form.zone and self.form.noun == "dates":
            raise ValueError(f"holds dates without a time zone, but {value!r} has one.")
        return float(self._counted(times)[0])

    def _is_a_stretch(self, value: Any, form: Form) -> bool:
        if isinstance(value, str) and self.form.has_calendar:
            months = {len("2021"): 12, len("2021-06"): 1}.get(len(value), 0)
            return months > self.step.months * (not self.step.offset)
        return form.period not in (None, self.form.period)

    def _counted(self, times: Times) -> Array:
        if times.form.noun != self.form.noun and not (times.form.has_calendar and self.form.zone):
            raise ValueError(f"holds {self.form.noun}, but is given {times.form.noun}.")
        (unit, zone), (micros, rest) = self._counting, times.micros()
        if not self.by_wall_clock:
            return unit.place(micros if times.form.zone else instants(micros, self.form.zone), rest)
        wall = wall_clock(micros, times.form.zone and zone)
        cells = unit.place(wall, rest)
        if times.form.zone and self.tells_time_of_day:
            cells = self.passed_again(cells, micros)
        if self.strays.size or self.has_strays:
            stray = np.isin(wall, wall_clock(self.strays, zone)) | self.has_strays & (
                np.abs(cells - np.rint(cells)) > 1e-6
            )
            stray &= ~np.isnan(rest)
            cells[stray] = unit.floor(wall[stray])
        return cells

    def passed_again(self, cells: Array, micros: Array) -> Array:
        """Set apart the cells of instants in an hour that the clock shows for the second time.

        They lie one float above their tick. No model can tell, and yet the instant is not lost.
        """
        unit, zone = self._counting
        wall = unit.moments(cells)[0]
        first, second = (np.abs(instants(wall, zone, again) - micros) for again in (False, True))
        return np.where(second < first, np.nextafter(cells, np.inf), cells)

    def recounted(self, cells: Array, other: "DateColumn") -> Array:
        """Restate the cells of another description of this column."""
        if self._counting == other._counting:
            return cells
        return self.encode(other.decode(cells, other.form.exact))

    def decode(self, cells: Array, form: Form | None = None) -> Times:
        """Return moments in the form of training, or in that of another table."""
        (unit, zone), form = self._counting, form or self.form
        micros, rest = unit.moments(cells)
        micros = instants(micros, zone, _is_repeat(cells))
        if self.by_wall_clock and self.strays.size:  # one that has a step to itself comes back
            own, usual = (unit.floor(wall_clock(v, zone)) for v in (self.strays, self.seen))
            for stray, cell in zip(self.strays, own, strict=True):
                micros[(cells == cell) & (cell < usual.min() or cell > usual.max())] = stray
        return Times.of_micros(
            micros if form.zone else wall_clock(micros, self.form.zone), rest, form
        )

    def values(self, cells: Array) -> list[Any]:
        return self.decode(cells).as_pandas().tolist()

    def held(self, drawn: Array, allowed: Any = None) -> Array:
        """Move cells to the nearest tick of the column's step that is allowed, if one is near."""
        (unit, zone), step = self._counting, self.step
        if step.length == 1:
            return drawn
        micros, rest = unit.moments(drawn)
        ticks = step.place(micros if zone else wall_clock(micros, self.form.zone), rest)
        if self.form.kind == "time":
            ticks = ticks.clip(0, step.floor(np.array(DAY - 1)))
        nearest, before = np.rint(ticks), drawn
        for choice in nearest + np.sign(ticks - nearest), nearest:
            wall, rest = step.moments(choice)
            cells = unit.place(wall if zone else instants(wall, self.form.zone), rest)
            drawn = cells if allowed is None else np.where(holds(allowed, cells), cells, drawn)
        return np.where(_is_repeat(before), before, drawn) if zone else drawn


def _is_repeat(cells: Array) -> Array:
    return cells == np.nextafter(np.rint(cells), np.inf)


type Description = NumberColumn | LevelColumn | DateColumn


@contextmanager
def about(name: Hashable) -> Iterator[None]:
    """Begin a description's error with the name of its column."""
    try:
        yield
    except ValueError as fault:
        raise ValueError(f"Column {listed([name])} {fault}") from None


def _parsed(text: str, form: Form) -> Any:
    with suppress(ValueError):
        if form.kind == "time":
            return datetime.time.fromisoformat(text)
        if form.kind == "duration":
            return pd.Timedelta(text) if any(map(str.isalpha, text)) or ":" in text else None
        return pd.to_datetime(text, format="ISO8601") if text[:1].isdigit() else None
    return None
