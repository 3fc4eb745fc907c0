"""Dates as ISO 8601 text, which is how a CSV file holds them."""

import datetime
import re
from collections.abc import Sequence
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from bothways._data.table import Coded, Column
from bothways._data.times import Times, read_times, wall_clock

_ISO = re.compile(
    r"(?P<clock>\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?)"
    r"(?P<zone>(?(time)(Z|[-+]\d\d(:?\d\d)?)?))"
)


def read_iso(column: Column) -> Column:
    """Read text as dates if every value is one, and else leave the column as it is.

    Its form keeps the layout of the longest value.
    """
    if not isinstance(column, Coded) or not (matches := _matches(column.values)):
        return column
    zones = {match["zone"] for match in matches}
    if "" in zones and len(zones) > 1:
        return column
    stamps = pd.to_datetime(column.values, format="ISO8601", utc="" not in zones, errors="coerce")
    if stamps.hasnans:
        return column
    if zone := max(sorted(zones), key=len):
        stamps = stamps.tz_convert(_zone(stamps, [_offset(match["zone"]) for match in matches]))
    longest = max((match["clock"] for match in matches), key=lambda text: (len(text), text[10:11]))
    elapsed, form = read_times(stamps)
    elapsed = np.append(elapsed, np.array("NaT", elapsed.dtype))[column.codes]
    layout = re.sub(r"\d", "#", longest) + re.sub(r"\d", "0", zone.replace("-", "+"))
    return Times(elapsed, form._replace(layout=layout))


def _zone(stamps: pd.DatetimeIndex, offsets: list[datetime.timedelta]) -> datetime.tzinfo:
    """Find a zone whose clocks show what was written, or else keep to the least offset."""
    example = dict(zip(offsets, stamps, strict=True))
    for zone in map(ZoneInfo, sorted(available_timezones()) if len(example) > 1 else ()):
        if all(stamp.tz_convert(zone).utcoffset() == own for own, stamp in example.items()):
            shown = stamps.tz_convert(zone).tz_localize(None) - stamps.tz_localize(None)
            if (shown == pd.TimedeltaIndex(offsets)).all():
                return zone
    return datetime.timezone(min(example))


def _matches(values: Sequence[Any]) -> list[re.Match[str]]:
    found = []
    for value in values:
        if not (isinstance(value, str) and (match := _ISO.fullmatch(value))):
            return []
        found.append(match)
    return found


@cache
def _offset(zone: str) -> datetime.timedelta:
    return datetime.time.fromisoformat(f"00:00{zone}").utcoffset() or datetime.timedelta()


def _spelt_offset(minutes: int, like: str) -> str:
    if like in ("", "Z"):
        return like
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}{':' * (':' in like)}{rest:02}"[: len(like)]


def write_iso(times: Times) -> Coded:
    """Spell moments in the layout of their form, to its last digit."""
    clock, digit, zone = (times.form.layout or "").rpartition("#")
    codes, distinct = pd.factorize(times.elapsed)
    micros, rest = times._replace(elapsed=distinct).micros()
    wall = wall_clock(micros, times.form.zone)
    texts, ahead = (
        np.datetime_as_string(wall.view("M8[us]")).tolist(),
        (wall - micros) // 60_000_000,
    )
    spelt = [
        f"{text}{round(part * 1000):03}"[: len(clock + digit)].replace("T", clock[10:11])
        + _spelt_offset(minutes, zone)
        for text, part, minutes in zip(texts, rest.tolist(), ahead.tolist(), strict=True)
    ]
    same, values = pd.factorize(np.array(spelt, object))
    return Coded(np.append(same, -1)[codes], tuple(values))
