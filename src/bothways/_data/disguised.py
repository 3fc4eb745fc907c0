"""Dates that a table holds as text or as whole numbers, and the call that mends them."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bothways._util.arrays import Array

_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d)([ T].*)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOOSE_DATE = re.compile(
    rf"(\w+,? )?(\d\d?\W?{_MONTH}\W?\d\d|{_MONTH}\.? \d\d?,? \d{{4}}).*|\d{{4}}-[01]\d"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d",
    re.I,
)
_CLOCK = re.compile(r"\d\d?:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?", re.I)
_OFFSET = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$")
_TRIED = 2000  # values, spread over the column
FIRST_PACKED, LAST_PACKED = 1800_01_01, 2199_12_31


def text_dates(levels: Sequence[Any], *, loosely: bool = False) -> list[str]:
    """Return the levels that are written as dates, if most are. `loosely` takes months' names."""
    patterns = (_DATE, _LOOSE_DATE) if loosely else (_DATE,)
    dates = [v for v in levels if isinstance(v, str) and any(p.fullmatch(v) for p in patterns)]
    return dates if len(dates) > len(levels) / 2 else []


def are_clock_times(levels: Sequence[Any]) -> bool:
    """Say whether most levels are written as times of day."""
    return sum(bool(_CLOCK.fullmatch(str(level))) for level in levels) > len(levels) / 2


def conversion(values: Sequence[Any], kind: str = "datetime") -> str:
    """Spell the call that turns a column of these values into moments."""
    if kind == "duration":
        return "pandas.to_timedelta(column)"
    if kind == "time":
        return "pandas.to_datetime(column, format='mixed').dt.time"
    if not (dates := text_dates(values, loosely=True)):
        return "pandas.to_datetime"
    tried = dates[:: -(-len(dates) // _TRIED)]
    options = ", utc=True" * any(map(_OFFSET.search, tried))
    options += ", errors='coerce'" * (len(dates) < len(values))
    first, *others = _formats(tried) or ["mixed"]
    call = f"pandas.to_datetime(column, format={first!r}{options})"
    return call + "".join(f", or format={other!r} if the day comes first" for other in others)


def _formats(dates: list[str]) -> list[str]:
    """List the formats that read all of these: with the month first, and with the day first."""
    with warnings.catch_warnings(action="ignore"):  # that the day did not come where it was said to
        guesses = [guess_datetime_format(dates[0], dayfirst) for dayfirst in (False, True)]
    if not any(guesses):
        guesses = ["%m/%d/%y", "%d/%m/%y"]
    if dates[0][:4].isdigit():
        guesses = ["ISO8601" if dates[0][4:5] == "-" else guesses[0]]
    return [
        guess
        for guess in dict.fromkeys(guesses)
        if guess and pd.to_datetime(dates, format=guess, utc=True, errors="coerce").notna().all()
    ]


def are_packed_dates(cells: Array) -> bool:
    """Say whether all numbers that were seen are days, written as yyyymmdd."""
    values = np.unique(cells[~np.isnan(cells)])
    if ((values < FIRST_PACKED) | (values > LAST_PACKED) | (values % 1 > 0)).any():
        return False
    text = values.astype(int).astype(str)
    return bool(pd.to_datetime(text, format="%Y%m%d", errors="coerce").notna().all())
