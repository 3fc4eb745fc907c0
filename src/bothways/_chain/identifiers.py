"""Identifiers and free text. A chain forgets their values, and generates fresh ones."""

import re
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd

from bothways._data.disguised import are_clock_times, text_dates
from bothways._data.review import are_numbers_as_text
from bothways._data.schema import Schema
from bothways._data.table import Coded, Column
from bothways._util.arrays import Array
from bothways._util.records import record

_FEWEST_ROWS = 10
_DISTINCT, _DISTINCT_TEXT, _WORDS = 0.75, 0.3, 3.5  # shares of the rows; and the words of free text
_REPEATS = 7.0  # that chance would have given whole numbers which are all different
_TREND = 0.8  # rank correlation with a measured column, at which a count of rows tells something
_KEY = re.compile(r"(?i)(id|key|seqn?|number|code|(^|[\W_])(no|nr|num|row|index|case|subject))$")
_MEASURE = re.compile(r"(?i)year|month|week|day|date|time|period|trend|rank|^t$|^age$")
_NUMBERED = re.compile(r"(\D*)([0-9]{1,15})")


@record
class Identifier:
    """Fresh values count up from `start`. Text has a `prefix`, and at least `width` digits."""

    column: int
    gap_share: float
    start: int
    prefix: str | None = None
    width: int = 0

    @classmethod
    def of(cls, schema: Schema, j: int, cells: Array | None = None) -> "Identifier":
        """Describe a column of levels by the schema, and one of numbers by its `cells`."""
        if cells is not None and not schema.sizes[j]:
            return cls(
                j, float(np.isnan(cells).mean()), int(np.nan_to_num(np.fmax.reduce(cells))) + 1
            )
        levels = schema.levels(j)
        gap_share = max(1 - schema.filled.get(j, schema.n_rows) / schema.n_rows, 0)
        if all(isinstance(level, int) for level in levels):
            return cls(j, gap_share, max(levels, default=0) + 1)
        parts = [_NUMBERED.fullmatch(str(level)) for level in levels]
        prefixes = {part and part[1] for part in parts}
        prefix = prefixes.pop() if len(prefixes) == 1 and all(parts) else f"{schema.named([j])[0]} "
        numbers = [part[2] for part in parts if part and part[1] == prefix]
        return cls(
            j,
            gap_share,
            max(map(int, numbers), default=0) + 1,
            prefix,
            min(map(len, numbers), default=0),
        )

    def fresh(self, is_gap: Array) -> Column:
        numbers = range(self.start, self.start + len(is_gap))
        if self.prefix is None and numbers.stop < 2**53:
            return np.where(is_gap, np.nan, numbers) if is_gap.any() else np.array(numbers)
        values = (
            numbers if self.prefix is None else (f"{self.prefix}{n:0{self.width}}" for n in numbers)
        )
        return Coded(np.where(is_gap, -1, np.arange(len(is_gap))), tuple(values))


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


def number_identifiers(schema: Schema, X: Array) -> list[int]:
    """Find the whole numbers that never repeat, though they lie so close that chance would."""
    found = []
    for j in np.flatnonzero((schema.sizes == 0) & ~schema.empty).tolist():
        values = np.sort(X[~np.isnan(X[:, j]), j])
        if (
            j in schema.dates
            or len(values) < 2 * _FEWEST_ROWS
            or (values % 1).any()
            or not np.diff(values).all()
        ):
            continue
        # Keys that are too long to be amounts: all of one length, and spread evenly over it.
        is_long = values[0] >= 1e7 and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
        is_even = (
            np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, len(values))).max()
            < 1.5 / len(values) ** 0.5
        )
        if (2 / (values[4:] - values[:-4])).sum() > _REPEATS or (is_long and is_even):
            found.append(j)
    return [j for j in found if not _is_a_measure(schema, j, X, found)]


def _is_a_measure(schema: Schema, j: int, X: Array, others: list[int]) -> bool:
    """Tell a year or a rank from a key: by its name, or else by what follows it."""
    if _KEY.search(name := str(schema.named([j])[0])) or _MEASURE.search(name):
        return not _KEY.search(name)
    table = pd.DataFrame(X[:1000])
    measured = table.loc[:, (schema.sizes == 0) & (table.nunique() > 0.5 * len(table))]
    measured = measured.drop(columns=[*others, *schema.dates], errors="ignore")
    return bool((measured.rank().corrwith(table[j].rank()).abs() > _TREND).any())


def forgetting(schema: Schema, columns: list[int]) -> Schema:
    """Describe some columns as empty, so that they are neither read nor stored."""
    ends = np.array([schema.low, schema.high])
    ends[:, columns] = np.nan
    values = {j: levels for j, levels in schema.values.items() if j not in columns}
    filled = {j: schema.filled[j] for j in values}
    declared = tuple(j for j in schema.declared if j not in columns)
    return replace(
        schema, low=ends[0], high=ends[1], values=values, filled=filled, declared=declared
    )
