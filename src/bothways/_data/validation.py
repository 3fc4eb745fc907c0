"""Checks that a training table is what its model takes it for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import partial
from typing import Any

import numpy as np

from bothways._data.descriptions import about
from bothways._data.disguised import (
    FIRST_PACKED,
    LAST_PACKED,
    are_clock_times,
    are_packed_dates,
    conversion,
    text_dates,
)
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.table import Faults, refuse
from bothways._data.target import Target
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed, warn

_NUMBER = re.compile(
    r"[-+−(<>]?\s?[$€£]?\s?[-+]?[.,]?\d([\d\s.,'’_]*\d)?\.?(e[-+]?\d+)?\s?[%$€£)]?"
)
_UNIT = re.compile(r"(?<=\d)\s?(°|[^\W\d])[^\s\d]*$")
_INTEGER = re.compile(r"[-+]?\d+")
_PLACEHOLDERS = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
MOST_INTEGER_LEVELS = 20
_IDENTIFIER_ROWS, _IDENTIFIER_SHARE = 50, 0.9


def validate(
    schema: Schema, target: Target, faults: Faults = (), ignored: Container[int] = ()
) -> None:
    """Raise on columns that cannot be read as asked, and warn of doubtful ones."""
    if schema.n_rows == 0:
        raise ValueError("There are no rows to fit: X is empty, or every sample_weight is zero.")
    for j in (j for j in sorted({*schema.values, *schema.dates}) if j not in ignored):
        try:
            with about(column := schema.named([j])[0]):
                (_validate_dates if j in schema.dates else _validate_levels)(schema, j)
        except ValueError as fault:
            faults += ((column, str(fault)),)
    refuse(faults)
    if schema.empty.all():
        raise ValueError("Every cell of X is missing.")
    for j, levels in (item for item in schema.values.items() if item[0] not in ignored):
        _validate_spelling(name := listed(schema.named([j])), levels)
        if _is_guessed(schema, j) and (dates := text_dates(levels, loosely=True)):
            warn(f"Column {name} {_as_text(dates, levels)}")
    strict = schema.binary_numbers & np.isnan(schema.threshold) & ~schema.zero_one
    if strict.any():
        raise ValueError(
            f"Column {listed(schema.named(np.flatnonzero(strict)))} holds numbers other than 0 "
            "and 1. Set binarize to a threshold, or use a categorical model."
        )
    one_sided = (schema.low > schema.threshold) | (schema.high <= schema.threshold)
    varies = (schema.low < schema.high) & np.isfinite(schema.low) & np.isfinite(schema.high)
    if (flattened := np.flatnonzero(one_sided & varies)).size:
        warn(
            f"Column {listed(schema.named(flattened))} varies, but lies wholly on one side of "
            f"binarize={schema.threshold[flattened[0]]:g} and so reads as constant. "
            "Choose a threshold between its values."
        )
    if empty := listed(
        schema.named(j for j in np.flatnonzero(schema.empty).tolist() if j not in ignored)
    ):
        warn(f"Column {empty} is entirely missing, and is ignored.")
    _validate_spelling(repr(target.name), target.classes.tolist())


def _validate_dates(schema: Schema, j: int) -> None:
    if schema.kind[j] in (Kind.BINARY, Kind.AMOUNTS) and not schema.empty[j]:
        raise ValueError(
            f"holds {schema.dates[j].form.noun}, but this model needs "
            f"{'counts' if schema.kind[j] == Kind.AMOUNTS else 'two levels'} there. Use "
            "NaiveBayes, which gives each column a family of its own."
        )


def _is_guessed(schema: Schema, j: int) -> bool:
    return schema.kind[j] in (Kind.ANY, Kind.GUESSED) and j not in schema.declared


def _validate_levels(schema: Schema, j: int) -> None:
    levels, kind, guessed = schema.values[j], schema.kind[j], _is_guessed(schema, j)
    try:
        _require_suitable(levels, kind, schema.ordered[j])
        if guessed:
            _refuse_numbers_as_text(levels)
            _refuse_identifier(levels, schema.filled[j])
    except ValueError:
        _refuse_dates(text_dates(levels, loosely=True), levels)  # the likelier cause
        if guessed and are_clock_times(levels):
            raise ValueError(
                f"holds times of day as text ({listed(levels, 3)}). "
                f"Convert it with {conversion(levels, 'time')}."
            ) from None
        raise
    if guessed:
        _refuse_dates(text_dates(levels), levels)


def _require_suitable(levels: tuple[Any, ...], kind: int, ordered: bool) -> None:
    if kind in (Kind.REAL, Kind.INTEGER, Kind.AMOUNTS) or (kind == Kind.NUMBERS and not ordered):
        odd = [level for level in levels if not _parses(level)] or levels
        raise ValueError(
            f"holds text or categories ({listed(odd, 3)}), but this model needs "
            "numbers there. Use NaiveBayes, which gives each column a family of its own, keep "
            "the numeric columns alone, or convert numbers in text with pandas.to_numeric."
        )
    if kind == Kind.BINARY and len(levels) > 2:
        raise ValueError(
            f"has {len(levels)} levels ({listed(levels, 5)}), but a Bernoulli "
            "column has two. Use CategoricalNB or NaiveBayes."
        )
    if any(isinstance(level, float) and np.isinf(level) for level in levels):
        raise ValueError("holds inf. Mark unknown values as NaN.")


def _refuse_dates(dates: list[str], levels: tuple[Any, ...]) -> None:
    if dates:
        raise ValueError(_as_text(dates, levels))


def _as_text(dates: list[str], levels: tuple[Any, ...]) -> str:
    others = listed(sorted(set(levels) - set(dates), key=str), 3)
    return (
        f"holds dates as text ({listed(dates, 3)}){f' beside {others}' * bool(others)}. "
        f"Convert it with {conversion(levels)}. "
        "A categorical dtype keeps each date as a level."
    )


def _refuse_identifier(levels: tuple[Any, ...], filled: int) -> None:
    if filled >= _IDENTIFIER_ROWS and len(levels) >= _IDENTIFIER_SHARE * filled:
        raise ValueError(
            f"looks like an identifier or free text: {len(levels):,} distinct "
            f"values in {filled:,} rows. Drop it, turn text into word counts, or "
            "give it a categorical dtype to keep it."
        )


def _validate_spelling(name: str, levels: Iterable[Any]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        folded = unicodedata.normalize("NFKC", str(level)).casefold()
        spellings[" ".join(folded.split()).removesuffix(".")].append(level)
    if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
        warn(
            f"Column {name} has levels that differ only in case, spaces, Unicode form or a final "
            f"stop: {listed(alike)}. They are kept apart; if they are the same, clean the column "
            "first."
        )


def are_numbers_as_text(levels: tuple[Any, ...]) -> bool:
    """Say whether text is mostly numbers, and not just a few plain codes like '1', '2', '3+'."""
    text = _without_unit([str(level).strip().lower() for level in levels])
    numbers = [value for value in text if _NUMBER.fullmatch(value)]
    placeholders = [value for value in text if value in _PLACEHOLDERS]
    words = len(text) - len(numbers) - len(placeholders)
    plain = all(_INTEGER.fullmatch(value) for value in numbers)
    if len(numbers) < max(2 if plain else 1, 2 * words):
        return False
    return not (plain and not placeholders and len(numbers) <= MOST_INTEGER_LEVELS)


def _refuse_numbers_as_text(levels: tuple[Any, ...]) -> None:
    if not are_numbers_as_text(levels):
        return
    offending = [level for level in levels if not _parses(level)] or levels
    raise ValueError(
        f"looks like numbers read as text; it holds {listed(offending, 3)}. "
        "Read the file with na_values=, decimal= or thousands=, or convert the column with "
        "pandas.to_numeric. If these are levels, give the column a categorical dtype."
    )


def _without_unit(text: list[str]) -> list[str]:
    """Drop a unit, as in '39.2 mm', that most values end in."""
    units = Counter(match[0].strip() for match in map(_UNIT.search, text) if match)
    for unit, count in units.most_common(1):
        if count > len(text) / 2:
            return [value.removesuffix(unit).rstrip() for value in text]
    return text


def _parses(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def warn_of_packed_dates(schema: Schema, rows: Rows) -> None:
    """Warn of whole numbers that are all dates, written as yyyymmdd."""
    if not (likely := schema.low >= FIRST_PACKED).any():
        return
    likely &= (schema.high <= LAST_PACKED) & ~schema.has_levels
    likely[list(schema.dates)] = False
    if (suspects := np.flatnonzero(likely)).size:
        others = rows.sum(partial(_other_than_dates, suspects))
        if (packed := suspects[others == 0]).size:
            warn(
                f"Column {listed(schema.named(packed))} holds whole numbers that are all dates, "
                "as yyyymmdd. They are read as numbers, which leap at the end of each month. "
                "Convert it with pandas.to_datetime(column, format='%Y%m%d')."
            )


def _other_than_dates(columns: Array, batch: Batch) -> Array:
    return np.array([not are_packed_dates(x) for x in dense(batch.X[:, columns]).T], int)
