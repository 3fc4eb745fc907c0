"""Finding the columns that name their rows, and measure nothing."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bothways._data.disguised import are_clock_times, are_packed_dates, text_dates
from bothways._data.schema import Schema
from bothways._data.validation import are_numbers_as_text
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn

_FEWEST_ROWS = 10
_DISTINCT, NEARLY_ALL = 0.75, 0.9  # shares of the rows: of text, and of numbers named as a key
_REPEATS = 7.0  # that chance would have given whole numbers which are all different
_CHANCE, _TESTED_ROWS, _STRETCHES = 0.01, 4000, 8  # of a test that a column tells of the others
_COUNTS_ROWS = re.compile(
    r"(?i)(^|[\W_])(key|seqn?|row|rownames|case|subject)$|^index$|^unnamed"
    r"|(^|[\W_])id([\W_]|n[or]$|num)"
)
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
        if schema.filled[j] < _FEWEST_ROWS or (share := len(levels) / schema.filled[j]) < _DISTINCT:
            return False
        if (
            share > 1
            or schema.ordered[j]
            or not all(isinstance(level, str | int) for level in levels)
        ):
            return False
        if text_dates(levels, loosely=True) or are_clock_times(levels):
            return False
        return not are_numbers_as_text(levels) or all(str(level).isdigit() for level in levels)

    return [j for j, levels in schema.values.items() if is_one(j, levels)]


class Keys(NamedTuple):
    """The columns of whole numbers that may name their rows."""

    forgotten: list[int]
    renumbered: list[int]  # which tell of the others, but are named as keys are
    modelled: list[int]  # which tell of the others

    def announce(self, schema: Schema) -> None:
        """Say which reading was taken of those whose names leave a doubt."""
        doubted = [j for j in self.forgotten if not may_be_a_key(_name(schema, j))]
        for columns, reading, other in (
            (
                doubted,
                "is taken for an identifier, and new rows get fresh ones",
                "model it, list the rules without its unique",
            ),
            (
                self.renumbered,
                "is modelled, but new rows get fresh ones in the same order",
                "keep its values, list the rules",
            ),
            (
                self.modelled,
                "is modelled, so new rows may have real ones",
                "forget it, list unique(name) in rules",
            ),
        ):
            if columns:
                warn(
                    f"Column {listed(schema.named(columns))} holds whole numbers that never "
                    f"repeat. It {reading}. To {other}."
                )


def number_identifiers(schema: Schema, X: Array, *, in_any_step: bool = False) -> Keys:
    """Find the whole numbers that never repeat, though they lie so close that chance would.

    One that tells of the others is modelled, unless it is clearly named as a key. Keys may go by
    tens, but so do doses: `in_any_step` is for a warning, and not for forgetting.
    """
    found, keys = list[int](), Keys([], [], [])
    for j in np.flatnonzero(schema.has_numbers).tolist():
        values, n_seen = np.unique(X[seen := ~np.isnan(X[:, j]), j]), seen.sum()
        if j in schema.dates or len(values) < 2 * _FEWEST_ROWS or (values % 1).any():
            continue
        if _is_clearly_a_key(name := _name(schema, j)) and len(values) >= NEARLY_ALL * n_seen:
            keys.forgotten.append(j)
        elif len(values) == n_seen and not (are_packed_dates(values) or is_measure(name)):
            steps = np.minimum(np.diff(values), 2**62).astype(np.int64)
            step = np.gcd.reduce(steps) if in_any_step else 1
            # Long keys may lie far apart. Numbers that are drawn like them are no one's by chance.
            is_long = values[0] >= 1e7 and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
            is_dense = (2.0 * step / (values[4:] - values[:-4])).sum() > _REPEATS
            found += [j] * bool(is_dense or (is_long and is_key(name)))
    clear = keys.forgotten.copy()
    for j in found:
        is_number = is_key(name := _name(schema, j)) and not name.lower().endswith("index")
        if not _tells(schema, j, X, clear) or (is_number and np.isnan(X[:, j]).any()):
            keys.forgotten.append(j)
        else:
            (keys.renumbered if is_number else keys.modelled).append(j)
    return keys


def may_be_a_key(name: str) -> bool:
    """Say whether a column is named as keys are, or as a count of the rows."""
    return is_key(name) or _is_clearly_a_key(name)


def _name(schema: Schema, j: int) -> str:
    return str(schema.named([j])[0])


def _is_clearly_a_key(name: str) -> bool:
    return is_key(name, clearly=True) or bool(_COUNTS_ROWS.search(name))


def column_scores(schema: Schema, X: Array, columns: list[int]) -> Array:
    """Return the standardised ranks of some columns, and marks of gaps and of common levels."""
    table = pd.DataFrame(X)[columns]
    commonest = (
        table[k] == level
        for k in columns
        for level in table[k].value_counts().index[: _STRETCHES * (schema.sizes[k] > 2)]
    )
    scores = pd.concat([table.rank(), table.isna(), *commonest], axis=1).astype(float)
    scores = (scores - scores.mean()) / scores.std()
    return scores.dropna(axis=1, how="all").fillna(0).to_numpy()


def _tells(schema: Schema, j: int, X: Array, keys: list[int]) -> bool:
    """Say whether another column, or its gaps, goes with this one: on a line, or by stretches."""
    X = X[~np.isnan(X[:, j])][:_TESTED_ROWS]
    X = X[X[:, j].argsort()]
    scores = column_scores(schema, X, [k for k in range(X.shape[1]) if k not in (j, *keys)])
    line = np.linspace(-1, 1, len(X)) * (3 / len(X)) ** 0.5
    between = sum(part.sum(0) ** 2 / len(part) for part in np.array_split(scores, _STRETCHES))
    chances = np.append(chdtrc(1, (line @ scores) ** 2), chdtrc(_STRETCHES - 1, between))
    return bool(chances.min(initial=1) * len(chances) < _CHANCE) and bool(chances.size)
