"""Finding the columns that name their rows, and measure nothing."""

import re
from statistics import fmean

import numpy as np
import pandas as pd

from bothways._data.disguised import are_clock_times, are_packed_dates, text_dates
from bothways._data.schema import Schema
from bothways._data.validation import are_numbers_as_text
from bothways._util.arrays import Array

_FEWEST_ROWS = 10
_DISTINCT, _DISTINCT_TEXT, _WORDS = 0.75, 0.3, 3.5  # shares of the rows; and the words of free text
_REPEATS = 7.0  # that chance would have given whole numbers which are all different
_TREND = 0.8  # rank correlation with a measured column, at which a count of rows tells something
_KEY = re.compile(r"(?i)(id|key|seqn?|number|code|(^|[\W_])(no|nr|num|row|index|case|subject))$")
_NO_KEY = re.compile(  # words that merely end so
    r"(?i)(^|[\W_])((un|pre|re)?paid|(in)?valid|aid|bid|acid|fluid|liquid|solid|lipid|grid|kid"
    r"|humid|hybrid|turkey|hockey|whiskey|monkey)$"
)
_MEASURE = re.compile(r"(?i)year|month|week|day|date|time|period|trend|rank|^t$|^age$")


def is_key(name: str, *, clearly: bool = False) -> bool:
    """Say whether a column's name is that of a key. A code or a number need not be a subject's."""
    found = _KEY.search(name) and not _NO_KEY.search(name)
    return bool(found) and (not clearly or name.lower().endswith("id"))


def is_measure(name: str) -> bool:
    """Say whether a column's name is that of a time or a rank."""
    return bool(_MEASURE.search(name))


def text_identifiers(schema: Schema) -> list[int]:
    """Find the columns whose text hardly repeats. Numbers and dates as text are not among them."""

    def is_one(j: int, levels: tuple) -> bool:
        if (
            schema.filled[j] < _FEWEST_ROWS
            or (share := len(levels) / schema.filled[j]) < _DISTINCT_TEXT
        ):
            return False
        if (
            share > 1
            or schema.ordered[j]
            or not all(isinstance(level, str | int) for level in levels)
        ):
            return False
        text = [str(level) for level in levels]
        if text_dates(levels, loosely=True) or are_clock_times(levels):
            return False
        if are_numbers_as_text(levels) and not all(map(str.isdigit, text)):
            return False
        return share >= _DISTINCT or fmean(len(words.split()) for words in text) >= _WORDS

    return [j for j, levels in schema.values.items() if is_one(j, levels)]


def number_identifiers(schema: Schema, X: Array, *, in_any_step: bool = False) -> list[int]:
    """Find the whole numbers that never repeat, though they lie so close that chance would.

    Keys may go by tens, but so do doses: `in_any_step` is for a warning, and not for forgetting.
    """
    found = []
    for j in np.flatnonzero(schema.has_numbers).tolist():
        values = np.sort(X[~np.isnan(X[:, j]), j])
        if (
            j in schema.dates
            or len(values) < 2 * _FEWEST_ROWS
            or (values % 1).any()
            or not np.diff(values).all()
            or are_packed_dates(values)
        ):
            continue
        # Keys that are too long to be amounts: all of one length, and spread evenly over it.
        is_long = values[0] >= 1e7 and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
        is_even = (
            np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, len(values))).max()
            < 1.5 / len(values) ** 0.5
        )
        steps = np.minimum(np.diff(values), 2**62).astype(np.int64)
        step = np.gcd.reduce(steps) if in_any_step else 1
        if (2.0 * step / (values[4:] - values[:-4])).sum() > _REPEATS or (is_long and is_even):
            found.append(j)
    return [j for j in found if not _is_a_measure(schema, j, X, found)]


def _is_a_measure(schema: Schema, j: int, X: Array, others: list[int]) -> bool:
    """Tell a year or a rank from a key: by its name, or else by what follows it."""
    if is_key(name := str(schema.named([j])[0])) or is_measure(name):
        return not is_key(name)
    table = pd.DataFrame(X[:1000])
    measured = table.loc[:, ~schema.has_levels & (table.nunique() > 0.5 * len(table))]
    measured = measured.drop(columns=[*others, *schema.dates], errors="ignore")
    return bool((measured.rank().corrwith(table[j].rank()).abs() > _TREND).any())
