"""A row of totals, as a spreadsheet ends in. No model should take it for an observation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bothways._data.incomplete import spelt_row
from bothways._data.rows import Batch, HeldRows, LocalRows, Rows
from bothways._data.schema import Schema
from bothways._data.target import NO_TARGET
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed

_FEWEST_PARTS = 8  # cells other than 0; a few small counts often add up to another
_TIMES_THE_NEXT = 2  # that a total is at least, beside the largest of its parts
_ROUNDING = 1e-3  # of a total: its parts may have been rounded after they were added
# That one wild value, in any column, would come as near to the sum. It is squared for the sums of
# the first rows, of which there are many.
_CHANCE = 0.01
_GLIMPSED_CELLS, _MOST_HEADS = 2**15, 16


@dataclass(frozen=True)
class _Extremes:
    """The sums of some columns, and the two cells furthest from zero. Those of parts add up."""

    total: Array
    count: Array
    is_whole: Array
    largest: Array  # (2, columns), the furthest first
    row: Array  # a checksum of the row that holds each column's furthest

    @classmethod
    def of(cls, columns: Array, batch: Batch) -> "_Extremes":
        cells = np.nan_to_num(np.vstack([dense(batch.X[:, columns]), np.zeros(len(columns))]))
        first = np.abs(cells).argmax(0)
        sums = cells.sum(0), np.count_nonzero(cells, 0), (cells % 1 == 0).all(0)
        return cls(*sums, _furthest(cells), (cells * np.sqrt(columns + 2)).sum(1)[first])

    def __add__(self, other: "_Extremes") -> "_Extremes":
        is_own = np.abs(self.largest[0]) >= np.abs(other.largest[0])
        return _Extremes(
            self.total + other.total,
            self.count + other.count,
            self.is_whole & other.is_whole,
            _furthest(np.vstack([self.largest, other.largest])),
            np.where(is_own, self.row, other.row),
        )

    def chances(self) -> Array:
        """Return each column's chance of so near a match, or 1 where its furthest is no total."""
        size, following = np.abs(self.largest)
        miss = np.abs(2 * self.largest[0] - self.total)
        is_total = (self.count > _FEWEST_PARTS) & (size > _TIMES_THE_NEXT * following)
        is_total &= miss <= _ROUNDING * size
        return np.divide(np.maximum(miss, self.is_whole), size, np.ones(len(size)), where=is_total)


def _furthest(cells: Array) -> Array:
    return np.take_along_axis(cells, np.argpartition(-np.abs(cells), 1, axis=0)[:2], 0)


def refuse_totals(schema: Schema, rows: Rows) -> None:
    """Raise if one row holds the sums of all others, or of those above it."""
    if schema.is_sparse or not (numbers := schema.has_numbers).any():
        return
    with np.errstate(over="ignore", invalid="ignore"):
        for part, suspects in *_heads(rows, numbers), (rows, numbers & _stand_out(rows)):
            if not (columns := np.flatnonzero(suspects)).size:
                continue
            chances = (found := part.sum(partial(_Extremes.of, columns))).chances()
            in_its_row = (found.row == found.row[chances.argmin()]) & (chances < 1)
            if chances[in_its_row].prod() * numbers.sum() < _CHANCE ** (1 if part is rows else 2):
                cells = np.full(schema.n_columns, np.nan)
                cells[summed := columns[in_its_row]] = found.largest[0, in_its_row]
                raise ValueError(
                    f"{_named(rows, cells, summed[0])} ({spelt_row(cells, -1, schema, NO_TARGET)}) "
                    f"holds the total of other rows in column {listed(schema.named(summed))}. "
                    "Drop it, and any other summary rows."
                )


def _heads(rows: Rows, numbers: Array) -> Iterator[tuple[Rows, Array]]:
    """Yield the rows down to each one that may be their sum, as more may follow a subtotal."""
    if isinstance(rows, LocalRows):
        X = np.nan_to_num(dense(rows.X[: _GLIMPSED_CELLS // len(numbers)]))
        is_sum = numbers & (np.abs(X.cumsum(0) - 2 * X) < _ROUNDING * np.abs(X))
        for row in np.flatnonzero(is_sum[_FEWEST_PARTS:].any(1))[:_MOST_HEADS] + _FEWEST_PARTS:
            yield HeldRows.of(X[: row + 1]), is_sum[row]


def _stand_out(rows: Rows) -> Array | bool:
    """Spare most tables a pass. Of a long one, only some rows are seen, and the two ends."""
    if not isinstance(rows, LocalRows):
        return True
    stride = -(-rows.X.n_rows * rows.X.schema.n_columns // _GLIMPSED_CELLS)
    parts = (slice(None, -1, stride), slice(-1, None))
    size = np.abs(np.vstack([dense(rows.X[part]) for part in parts]))
    return np.count_nonzero(size >= np.fmax.reduce(size) / _TIMES_THE_NEXT, 0) == 1


def _named(rows: Rows, cells: Array, j: int) -> str:
    if not isinstance(rows, LocalRows):
        return "One row"
    column = np.concatenate([dense(rows.X[part])[:, j] for part in rows.X.blocks()])
    return f"Row {rows.describe(int((column == cells[j]).argmax()))}"
