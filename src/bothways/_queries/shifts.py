"""Moving imputed cells, to see what gaps that depend on the missing value would do."""

from collections.abc import Hashable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.event import position
from bothways._data.incomplete import Incomplete
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._data.table import canonical, recode
from bothways._data.target import NO_TARGET
from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways._util.messages import listed

_MOST_TRIES = 2**11  # draws of a row; a level that is rarer than this is not sought out


class Tilt(NamedTuple):
    """What is added to the log probability of each of a column's sorted cells; at most 0."""

    cells: Array
    log_factors: Array

    def at(self, drawn: Array) -> Array:
        return np.nan_to_num(np.interp(drawn, self.cells, self.log_factors))


class Shift(NamedTuple):
    """Amounts that are added to numbers, and tilts of the log-odds of levels."""

    moves: dict[int, float]
    tilts: dict[int, Tilt]

    @classmethod
    def read(cls, shift: Any, table: Incomplete, steps: Mapping[Hashable, float]) -> "Shift":
        if not (shift is None or isinstance(shift, Mapping)):
            raise TypeError(f"shift must be a dict of column to amount; got {shift!r}.")
        schema, found = table.encoded.schema, cls({}, {})
        for name, amount in (shift or {}).items():
            j = position(name, schema, NO_TARGET)
            if j in schema.dates and isinstance(amount, timedelta | np.timedelta64):
                found.moves[j] = schema.dates[j].cells_in(pd.Timedelta(amount))
            elif (
                j not in schema.dates
                and (cells := _levels(table, j, steps.get(canonical(name)))).size
            ):
                log_odds = _log_odds(amount, schema, j, cells)
                found.tilts[j] = Tilt(cells, log_odds - log_odds.max())
            elif j not in schema.dates and _is_finite(amount):
                found.moves[j] = float(amount)
            else:
                raise ValueError(
                    "shift moves a column of numbers by a number, or one of dates by a timedelta; "
                    f"got {amount!r} for {name!r}."
                )
        return found

    def moved(self, X: Array, filled: Array) -> Array:
        return filled + np.isnan(X) * [self.moves.get(j, 0) for j in range(X.shape[1])]

    def tilted(self, complete: Complete, rng: np.random.Generator) -> Complete:
        """Accept each completion with the chance that its tilts give, which is exact."""

        def complete_tilted(X: Array, y: Array) -> Row:
            filled, labels = complete(X, y)
            chance, tries = self.log_chance(X, filled), 1
            pending = np.flatnonzero(-rng.standard_exponential(len(X)) > chance)
            while pending.size and tries < _MOST_TRIES:
                for block in row_blocks(len(pending), tries * X.shape[1], WORK_CELLS):
                    rows = pending[block]
                    drawn, drawn_labels = complete(X[again := np.tile(rows, tries)], y[again])
                    own = self.log_chance(X[again], drawn).reshape(tries, -1)
                    # An accepted draw counts as certain. Until there is one, the likeliest stands.
                    own[-rng.standard_exponential(own.shape) <= own] = 0
                    best = own.argmax(0) * len(rows) + np.arange(len(rows))
                    best = best[own.max(0) > chance[rows]]
                    filled[again[best]], labels[again[best]] = drawn[best], drawn_labels[best]
                    chance[again[best]] = own.flat[best]
                pending, tries = pending[chance[pending] < 0], 2 * tries
            return filled, labels

        return complete_tilted if self.tilts else complete

    def log_chance(self, X: Array, filled: Array) -> Array:
        each = (tilt.at(filled[:, j]) * np.isnan(X[:, j]) for j, tilt in self.tilts.items())
        return sum(each, np.zeros(len(X)))


def read_where(where: Any, n_rows: int, shift: Shift) -> Array:
    """Mark the rows (rows, 1) that a shift is for."""
    if where is None:
        return np.ones((n_rows, 1), bool)
    marks = pd.array(where) if pd.api.types.is_list_like(where) and np.ndim(where) == 1 else None
    if marks is None or len(marks) != n_rows or marks.dtype.kind != "b" or marks.isna().any():
        raise ValueError(f"where must hold True or False for each of the {n_rows:,} rows of X.")
    if not any(shift):
        raise ValueError("where marks the rows that shift is for. Give a shift too.")
    return marks.to_numpy(bool)[:, None]


def _is_finite(amount: Any) -> bool:
    return isinstance(amount, Real) and bool(np.isfinite(float(amount)))


def _levels(table: Incomplete, j: int, step: float | None) -> Array:
    """List the cells of a column of levels, or of numbers that take only two values."""
    schema = table.encoded.schema
    ends = np.array([schema.low[j], schema.high[j]])
    if schema.has_levels[j]:
        return np.arange(float(schema.sizes[j]))
    if step is None:  # its draws are continuous
        return np.empty(0)
    seen = np.unique((cells := table.encoded[:][:, j])[~np.isnan(cells)])
    has_two = np.array_equal(seen, ends) or (step and np.isclose(np.ptp(ends), step, atol=0))
    return ends if has_two else np.empty(0)


def _log_odds(amount: Any, schema: Schema, j: int, cells: Array) -> Array:
    levels = schema.column(j).values(cells)
    if _is_finite(amount) and (len(levels) <= 2 or schema.ordered[j]):
        return float(amount) * np.arange(len(levels))
    if isinstance(amount, Mapping) and all(map(_is_finite, amount.values())):
        codes = recode(list(amount), levels)[:-1]
        if (codes >= 0).all():
            return np.bincount(codes, [*amount.values()], len(levels))
    raise ValueError(
        f"shift moves the log-odds of column {listed(schema.named([j]))}. Give a dict of level to "
        f"number, such as {{{levels[-1]!r}: 0.5}}, or one number if there are two levels or they "
        f"are ordered; got {amount!r}. Its levels are {listed(levels)}."
    )
