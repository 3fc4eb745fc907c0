"""Training rows as plain arrays, visited a block at a time."""

import operator
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from bothways._data.encoding import Encoded
from bothways._util.arrays import (
    CACHE_CELLS,
    WORK_CELLS,
    Array,
    Matrix,
    row_blocks,
    row_width,
    stored_cells,
    take_rows,
    with_cells,
)
from bothways._util.messages import listed

type Row = tuple[Array, Array]  # cells (rows, columns) and labels (rows,), as far as known
type Complete = Callable[[Array, Array], Row]

RESERVOIR_ROWS, RESERVOIR_CELLS = 2**16, 2**23


class Batch(NamedTuple):
    """Rows with their class indices (-1 where unlabelled) and positive weights."""

    X: Matrix
    y: Array
    weight: Array

    @classmethod
    def empty(cls, width: int) -> "Batch":
        return cls(np.empty((0, width)), np.empty(0, np.intp), np.empty(0))

    def take(self, rows: Array) -> "Batch":
        """Select rows by position, or by a mask."""
        if rows.dtype == bool and rows.all():
            return self
        return Batch(self.X[rows], self.y[rows], self.weight[rows])

    def thinned(self, chance: Array) -> "Batch":
        """Keep each row by its chance, always the same ones, with a weight that makes up for it."""
        is_kept = np.random.default_rng(0).random(len(chance)) < chance
        return self._replace(weight=self.weight / chance.clip(max=1)).take(is_kept)

    def joined(self, other: "Batch") -> "Batch":
        return Batch(*map(np.concatenate, zip(self, other, strict=True)))

    def spelt_out(self) -> "Batch":
        """Repeat each row as often as its whole weight says."""
        X, y, _ = self.take(np.arange(len(self.y)).repeat(self.weight.astype(int)))
        return Batch(X, y, np.ones(len(y)))

    def weight_by_class(self, n_classes: int) -> Array:
        """Return each row's weight under its own class, and else 0: (classes, rows)."""
        return (np.arange(n_classes)[:, None] == self.y) * self.weight


def row_digest(batch: Batch) -> float:
    """Return a number that adds up over rows, and that any change of a row moves."""
    X, y, weight = batch
    cells = np.nan_to_num(
        np.modf(np.frexp(stored_cells(X))[0] * 977)[0] + np.frexp(stored_cells(X))[1], nan=0.37
    )
    mixed = with_cells(X, cells) @ np.sqrt(np.arange(2, X.shape[1] + 2))
    return float(weight @ np.sin(mixed + np.pi**0.5 * y))


class Sums(dict[Any, Any]):
    """A dict that adds key by key."""

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self | {k: self[k] + v if k in self else v for k, v in other.items()})


@dataclass(frozen=True)
class Reservoir:
    """All rows or, past a limit, a random part of them. Reservoirs of parts add up."""

    batch: Batch
    keys: Array  # the rows with the smallest are kept

    @classmethod
    def of(cls, batch: Batch) -> "Reservoir":
        rng = np.random.default_rng(zlib.crc32(batch.X.tobytes()))
        return cls(batch, rng.random(len(batch.y)))._trimmed()

    def __add__(self, other: "Reservoir") -> "Reservoir":
        return Reservoir(
            self.batch.joined(other.batch), np.append(self.keys, other.keys)
        )._trimmed()

    @property
    def share(self) -> float:
        """About how much of the table this is."""
        return float(self.keys.max()) if len(self.keys) == self._most else 1.0

    @property
    def _most(self) -> int:
        return min(RESERVOIR_ROWS, RESERVOIR_CELLS // self.batch.X.shape[1])

    def _trimmed(self) -> "Reservoir":
        if len(self.keys) <= (most := self._most):
            return self
        kept = self.keys.argpartition(most)[:most]
        return Reservoir(self.batch.take(kept), self.keys[kept])


class Rows(Protocol):
    """Encoded rows, here or spread over a cluster."""

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        """Apply `function` to every block of rows, and add up the results."""

    def whole(self) -> Batch:
        """Return all rows at once, for engines that cannot work from sums."""

    def subsample(self, n_rows: int) -> "Rows | None":
        """Return about `n_rows` reweighted rows, where that is cheap and far fewer than all."""
        return None


@dataclass(frozen=True)
class LocalRows:
    """Rows in this process's memory."""

    X: Encoded
    y: Array
    weight: Array
    kept: Array | None = None  # their positions among the user's, if any were dropped

    def describe(self, row: int) -> str:
        """Name a row by its position among the user's, and by any other label that it has."""
        position, index = row if self.kept is None else self.kept[row], self.X.index
        return f"{position}" + (
            "" if index is None or index[row] == position else f" ({listed([index[row]])})"
        )

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        if self.X.n_rows * max(self.X.schema.n_columns, cells_per_row) <= CACHE_CELLS:
            return function(self._small)
        parts = (function(self._batch(rows)) for rows in self.X.blocks(cells_per_row))
        return reduce(operator.add, parts)

    def whole(self) -> Batch:
        return self._batch(slice(None))

    def subsample(self, n_rows: int) -> Rows | None:
        stride = self.X.n_rows // n_rows
        if stride < 8 or self.X.is_sparse:
            return None
        X, y, weight = self._batch(slice(None, None, stride))
        return HeldRows(Batch(np.ascontiguousarray(X), y, weight * stride))

    @cached_property
    def _small(self) -> Batch:
        return self.whole()

    def _batch(self, rows: slice) -> Batch:
        return Batch(self.X[rows], self.y[rows].astype(np.intp), self.weight[rows].copy())


@dataclass(frozen=True)
class HeldRows(Rows):
    """One batch, already encoded."""

    batch: Batch

    @classmethod
    def of(cls, X: Array) -> "HeldRows":
        """Hold rows that have no labels, and count once each."""
        return cls(Batch(X, np.zeros(len(X), np.intp), np.ones(len(X))))

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        X, y, weight = self.batch
        blocks = row_blocks(len(y), max(row_width(X), cells_per_row), WORK_CELLS // 4)
        parts = (function(Batch(take_rows(X, rows), y[rows], weight[rows])) for rows in blocks)
        return reduce(operator.add, parts)

    def whole(self) -> Batch:
        return self.batch


@dataclass(frozen=True)
class Reweighted:
    """Labelled rows, with each class's weights multiplied."""

    rows: Rows
    by_class: Array

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        return self.rows.sum(partial(_reweighted, self.by_class, function), cells_per_row)

    def whole(self) -> Batch:
        return _reweighted(self.by_class, lambda batch: batch, self.rows.whole())

    def subsample(self, n_rows: int) -> Rows | None:
        return (rows := self.rows.subsample(n_rows)) and Reweighted(rows, self.by_class)


def _reweighted[T](by_class: Array, function: Callable[[Batch], T], batch: Batch) -> T:
    return function(batch._replace(weight=batch.weight * by_class[batch.y]))
