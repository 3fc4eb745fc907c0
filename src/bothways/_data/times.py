"""Dates, times of day and durations, whichever library held them."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bothways._util.arrays import Array

DAY = 86_400_000_000  # in microseconds, which int64 holds for any year
type Moment = datetime.date | datetime.time | datetime.timedelta | pd.Period

_MICROS = {"s": 10**6, "ms": 10**3, "us": 1}
_FIRST, _LAST = -719_162 * DAY, 2_932_897 * DAY - 1  # the years 1 to 9999, which Python can write
_NANOSECOND_REACH = 106_750 * DAY
_KINDS = {
    datetime.datetime: "datetime",  # a subclass of date
    datetime.date: "date",
    datetime.timedelta: "duration",
    datetime.time: "time",
    pd.Period: "period",
}


class Form(NamedTuple):
    """How a column holds its moments."""

    kind: str  # "datetime", "date", "period", "time" or "duration"
    unit: str  # "s", "ms", "us" or "ns"
    zone: str | None = None
    period: str | None = None  # its frequency
    layout: str | None = None  # of dates that are held as text, such as "####-##-##T##:##Z"

    @property
    def exact(self) -> "Form":
        """The same moments, in a form that rounds none of them to a day or a period."""
        kind = "datetime" if self.has_calendar else self.kind
        return Form(kind, "ns" if self.unit == "ns" else "us", self.zone)

    @property
    def has_calendar(self) -> bool:
        return self.kind not in ("time", "duration")

    @property
    def noun(self) -> str:
        if not self.has_calendar:
            return "times of day" if self.kind == "time" else "durations"
        return "dates with a time zone" if self.zone else "dates"


class Times(NamedTuple):
    """A column of moments, as the time since 1970 (in UTC, if it has a zone) or since zero."""

    elapsed: Array  # timedelta64, with NaT for a gap
    form: Form

    @classmethod
    def of_micros(cls, micros: Array, rest: Array, form: Form) -> "Times":
        """Add fractions of a microsecond, NaN at gaps, and round to what the form can hold."""
        length = DAY if form.kind == "date" else _MICROS.get(form.unit, 1)
        low, high = (0, DAY - 1) if form.kind == "time" else (_FIRST, _LAST)
        if form.unit == "ns":
            low, high = max(low, -_NANOSECOND_REACH), min(high, _NANOSECOND_REACH)
        gaps, rest = np.isnan(rest), np.nan_to_num(rest)
        if form.unit == "ns" and length == 1:
            nanos = micros.clip(low, high) * 1000 + np.rint(rest * 1000).astype(int)
            elapsed = nanos.view("m8[ns]")
        else:
            nearest = (micros + (rest >= 0.5) + length // 2).clip(low, high) // length * length
            elapsed = nearest.view("m8[us]").astype(f"m8[{form.unit}]")
        elapsed[gaps] = "NaT"
        return cls(elapsed, form)

    def micros(self) -> tuple[Array, Array]:
        """Return whole microseconds, and the fraction of one that is left; that is NaN at gaps."""
        gaps, counts = np.isnat(self.elapsed), self.elapsed.view(np.int64)
        counts = np.where(gaps, 0, counts)
        if self.form.unit == "ns":
            return counts // 1000, np.where(gaps, np.nan, counts % 1000 / 1000)
        return counts * _MICROS[self.form.unit], np.where(gaps, np.nan, 0)

    def take(self, rows: Array) -> "Times":
        return self._replace(elapsed=self.elapsed[rows])

    def as_pandas(self) -> pd.Series:
        """Return a Series, of objects where pandas has no dtype: for days, and times of day."""
        kind, unit, zone, period, _ = self.form
        if kind == "duration":
            return pd.Series(self.elapsed)
        stamps = pd.Series(self.elapsed.view(f"M8[{unit}]"))
        if kind in ("date", "time"):
            return getattr(stamps.dt, kind).astype(object).where(stamps.notna(), None)
        if period:  # each stands at its start, so the nearest may be the next
            own = stamps.dt.to_period(period)
            is_late = stamps - own.dt.start_time > (own + 1).dt.start_time - stamps
            return own.mask(is_late, own + 1)
        return stamps.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else stamps

    def as_series(self, backend: Any, name: str) -> Any:
        """Return a column of polars or Arrow."""
        kind, unit, zone, *_ = self.form
        if kind == "time":
            since = nw.new_series(name, self.elapsed.astype("m8[ns]"), backend=backend)
            times = since.cast(nw.Int64).cast(nw.Time).to_native()
            bits = 32 if unit in ("s", "ms") else 64
            return times.cast(f"time{bits}[{unit}]") if backend == "pyarrow" else times
        cells = self.elapsed.astype(
            "m8[ms]" if (backend, unit) == ("polars", "s") else f"m8[{unit}]"
        )
        cells = cells if kind == "duration" else cells.view(cells.dtype.str.replace("m8", "M8"))
        series = nw.new_series(
            name, cells.astype("M8[D]") if kind == "date" else cells, backend=backend
        )
        if zone:
            series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        return series.to_native()


def wall_clock(micros: Array, zone: str | None) -> Array:
    """Return what the clocks of a zone show at these instants."""
    if not zone:
        return micros
    inside = micros.clip(_FIRST + DAY, _LAST - DAY)  # a zone has no rules beyond
    local = pd.DatetimeIndex(inside.view("M8[us]"), tz="UTC").tz_convert(zone)
    return local.tz_localize(None).asi8 + (micros - inside)


def instants(wall: Array, zone: str | None, again: Array | bool = False) -> Array:
    """Undo `wall_clock`. A skipped hour is the next, and a repeated one the first but `again`."""
    if not zone:
        return wall
    inside = wall.clip(_FIRST + DAY, _LAST - DAY)
    local = pd.DatetimeIndex(inside.view("M8[us]")).tz_localize(
        zone,
        ambiguous=np.ones(len(wall), bool) & ~np.asarray(again),
        nonexistent=pd.Timedelta(hours=1),
    )
    return local.as_unit("us").asi8 + (wall - inside)


def is_moment(value: Any) -> bool:
    """Say whether a value is a date, a time or a duration."""
    return isinstance(value, (*_KINDS, np.datetime64, np.timedelta64))


def spelt(value: Any) -> str:
    """Write any value as text, and a midnight as its day."""
    return str(value).removesuffix(" 00:00:00") if is_moment(value) else str(value)


def read_times(values: Any) -> Times:
    """Read a Series or an array whose dtype is one of moments."""
    dtype = values.dtype
    if isinstance(values, nw.Series):
        if dtype == nw.Time:
            unit = getattr(getattr(values.to_native(), "type", None), "unit", "ns")  # of Arrow
            elapsed = values.cast(nw.Time).cast(nw.Int64).fill_null(np.iinfo(int).min).to_numpy()
            return Times(elapsed.view("m8[ns]").astype(f"m8[{unit}]"), Form("time", unit))
        times = read_times(values.to_numpy())
        return times._replace(form=times.form._replace(zone=getattr(dtype, "time_zone", None)))
    if isinstance(dtype, pd.PeriodDtype):
        starts = pd.PeriodIndex(values).to_timestamp().as_unit("us").to_numpy().view("m8[us]")
        return Times(starts, Form("period", "us", period=str(dtype)[len("period[") : -1]))
    if isinstance(dtype, pd.ArrowDtype):
        if str(dtype).startswith("date"):
            return read_times(values.array.__arrow_array__().to_numpy().astype("M8[D]"))
        return read_times(nw.from_native(values.array.__arrow_array__(), series_only=True))
    zone = _zone_name(getattr(dtype, "tz", None))
    cells = np.asarray(pd.DatetimeIndex(values).tz_convert(None) if zone else values)
    unit = np.datetime_data(cells.dtype)[0]
    if dtype.kind == "m" and unit in ("Y", "M"):
        raise ValueError("durations in months or years, which have no one length")
    days = unit in ("Y", "M", "W", "D")
    unit = unit if unit in (*_MICROS, "ns") else "ns" if unit in ("ps", "fs", "as") else "s"
    kind = "duration" if dtype.kind == "m" else "date" if days else "datetime"
    elapsed = cells.astype(f"{dtype.kind}8[{unit}]", copy=False).view(f"m8[{unit}]")
    return Times(elapsed, Form(kind, unit, zone))


def read_moments(values: Sequence[Any]) -> Times:
    """Read objects of one kind, among which None is a gap. Several zones are read in the first."""
    seen = [value for value in values if value is not None]
    kinds = {_kind(value) for value in seen} or {"datetime"}
    if len(kinds) > 1 and kinds != {"date", "datetime"}:
        raise ValueError(f"a mix of {' and '.join(sorted(kinds))}")
    zones = [getattr(value, "tzinfo", None) for value in seen]
    if len({zone is None for zone in zones}) > 1:
        raise ValueError("some dates with a time zone and some without")
    zone = zones[0] if zones else None
    match max(kinds):
        case "time" if zone is not None:
            raise ValueError("times of day with a time zone, which need a date")
        case "time":
            text = [None if value is None else value.isoformat() for value in values]
            return Times(pd.to_timedelta(text).as_unit("us").to_numpy(), Form("time", "us"))
        case "duration":
            return read_times(pd.to_timedelta(values))
        case "period":
            return read_times(pd.PeriodIndex(values))
        case "date":
            return read_times(np.array(values, "M8[D]"))
    unit = "ns" if any(pd.Timestamp(value).nanosecond for value in seen) else "us"
    stamps = pd.DatetimeIndex(values, dtype=f"datetime64[{unit}{', UTC' if zone else ''}]")
    return read_times(stamps if zone is None else stamps.tz_convert(zone))


def _kind(value: Any) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return "datetime" if isinstance(value, np.datetime64) else "duration"
    return next(
        (kind for cls, kind in _KINDS.items() if isinstance(value, cls)), type(value).__name__
    )


def _zone_name(zone: Any) -> str | None:
    """Spell a zone of zoneinfo, pytz or dateutil as pandas reads it back."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    if file := getattr(zone, "_filename", None):
        return "dateutil/" + file.rpartition("zoneinfo/")[2]
    raise ValueError(f"dates in {zone!r}, a zone that has no name")
