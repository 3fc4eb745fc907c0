"""Dates as ISO 8601 text, which is how a CSV file holds them."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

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

    Its form keeps the layout of the longest value. Of several offsets the least is taken, which
    is standard time where clocks change.
    """
    if not isinstance(column, Coded) or not (matches := _matches(column.values)):
        return column
    zones = {match["zone"] for match in matches}
    if "" in zones and len(zones) > 1:
        return column
    stamps = pd.to_datetime(column.values, format="ISO8601", utc="" not in zones, errors="coerce")
    if stamps.hasnans:
        return column
    if zone := min(sorted(zones), key=_offset):
        stamps = stamps.tz_convert(datetime.timezone(_offset(zone)))
    longest = max((match["clock"] for match in matches), key=lambda text: (len(text), text[10:11]))
    elapsed, form = read_times(stamps)
    elapsed = np.append(elapsed, np.array("NaT", elapsed.dtype))[column.codes]
    return Times(elapsed, form._replace(layout=re.sub(r"\d", "#", longest) + zone))


def _matches(values: Sequence[Any]) -> list[re.Match[str]]:
    found = []
    for value in values:
        if not (isinstance(value, str) and (match := _ISO.fullmatch(value))):
            return []
        found.append(match)
    return found


def _offset(zone: str) -> datetime.timedelta:
    return datetime.time.fromisoformat(f"00:00{zone}").utcoffset() or datetime.timedelta()


def write_iso(times: Times) -> Coded:
    """Spell moments in the layout of their form, to its last digit."""
    clock, digit, zone = (times.form.layout or "").rpartition("#")
    codes, distinct = pd.factorize(times.elapsed)
    micros, rest = times._replace(elapsed=distinct).micros()
    texts = np.datetime_as_string(wall_clock(micros, times.form.zone).view("M8[us]")).tolist()
    spelt = [
        f"{text}{round(part * 1000):03}"[: len(clock + digit)].replace("T", clock[10:11]) + zone
        for text, part in zip(texts, rest.tolist(), strict=True)
    ]
    same, values = pd.factorize(np.array(spelt, object))
    return Coded(np.append(same, -1)[codes], tuple(values))
