"""From a table to the matrix that models see."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.descriptions import LevelColumn, NumberColumn, about
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.table import Column, UserTable, as_coded, is_missing, refuse
from bothways._util.arrays import (
    CACHE_CELLS,
    WORK_CELLS,
    Array,
    Matrix,
    dense,
    row_blocks,
    row_width,
    stored_cells,
    sum_of_squares,
    with_cells,
)
from bothways._util.messages import listed, progress, warn

_FEWEST_BLOCK_ROWS = 256


def align(table: UserTable, schema: Schema, owner: str = "the model") -> UserTable:
    """Put a table's columns in the order of training: by name where both have names."""
    order = schema.positions(table.names, len(table.dtypes), owner)
    if order is None:
        return table
    return replace(table.select(order), names=schema.names)


class Encoded:
    """An aligned table as a float64 matrix, made and checked a block of rows at a time.

    A level that training never saw becomes a gap; `unseen` and `unseen_cells` record it.
    """

    def __init__(self, table: UserTable, schema: Schema) -> None:
        self.schema = schema
        self.n_rows = table.n_rows
        self.index = table.index
        self.unseen: dict[int, list[Any]] = {}
        self.unseen_cells: dict[int, Array] = {}
        self._source = table
        self._checks = schema.checks
        self._sparse = sparse.issparse(table.matrix) and schema.keeps_sparse
        self._gaps_unchecked = schema.complete
        if sparse.issparse(table.matrix) and (self._checks.threshold < 0).any():
            self._sparse &= table.is_sparse
        if table.is_sparse:
            self._require_sparse_readable()
            self._table = table
        else:
            self._table = self._recoded(
                table, {*schema.values, *schema.dates, *table.coded, *table.times}
            )
            self._table = self._recoded(self._table, set(self._not_zero_one()))

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self._table.matrix)

    def blocks(self, cells_per_row: float = 0) -> Iterator[slice]:
        """Cut the rows for work that holds `cells_per_row` cells for each."""
        if self._sparse:
            cells = max(row_width(self._table.matrix), cells_per_row)
            return row_blocks(self.n_rows, cells, WORK_CELLS)
        width = self.schema.n_columns
        # Larger blocks take fewer calls, and are still a small share of a large table.
        usual = min(max(self.n_rows * width // 48, CACHE_CELLS), 2 * CACHE_CELLS)
        budget = max(usual, min(_FEWEST_BLOCK_ROWS * max(width, cells_per_row), WORK_CELLS))
        return row_blocks(self.n_rows, max(width, cells_per_row), int(budget))

    def map(
        self,
        function: Callable[[slice], Array],
        cells_per_row: float,
        tail: tuple[int, ...],
        dtype: Any = float,
    ) -> Array:
        """Fill an array (rows, *tail) with a function of each block of rows."""
        result = np.empty((self.n_rows, *tail), dtype)
        blocks = list(self.blocks(cells_per_row))
        for rows in progress(blocks, "Scoring blocks of rows", len(blocks)):
            result[rows] = function(rows)
        return result

    def __getitem__(self, rows: slice) -> Matrix:
        block, checks = self._table.numbers(rows), self._checks
        block = block if self._sparse else dense(block)
        if not self._sparse and checks.empty.any():
            block = np.where(self.schema.empty, np.nan, block)
        cells = stored_cells(block)
        finite = math.isfinite(sum_of_squares(cells))
        if not finite:
            self._refuse(block, np.isinf(cells), "", "Mark unknown values as NaN.")
            if self._gaps_unchecked:
                self._refuse_gaps()
                self._gaps_unchecked = False
        self._require_support(block)
        for j in self.unseen_cells.keys() & self.schema.takes_gaps:
            block[self.unseen_cells[j][rows], j] = -1
        if checks.thresholded.any():
            threshold = self._per_cell(checks.threshold, block)
            if self._sparse and np.all(threshold < 1) and (cells == 1).all():
                return block
            above = (cells > threshold).astype(float)
            if not (finite and checks.thresholded.all()):
                above = np.where(np.isnan(cells + threshold), cells, above)
            return with_cells(block, above)
        return block

    def warn_of_unseen(self, fate: str = "counts as missing") -> None:
        if surprising := [j for j in self.unseen if self.schema.kind[j] != Kind.GROUPS]:
            warn(f"{self._describe_unseen(surprising)} Such a cell {fate}.")
        for j in self.unseen.keys() - surprising:
            known = {bare(level): level for level in self.schema.levels(j)}
            if respelt := [value for value in self.unseen[j] if bare(value) in known]:
                warn(
                    f"Column {listed(self.schema.named([j]))} holds {listed(respelt, 3)}, where "
                    f"training had {listed((known[bare(v)] for v in respelt), 3)}. They count as "
                    "new groups: give the column the type and spelling of training."
                )

    def refuse_unseen(self) -> None:
        if self.unseen:
            known = listed(self.schema.levels(next(iter(self.unseen))))
            raise ValueError(f"{self._describe_unseen(self.unseen)} The known levels are {known}.")

    def _describe_unseen(self, columns: Iterable[int]) -> str:
        return " ".join(
            f"Column {listed(self.schema.named([j]))} holds {listed(self.unseen[j], 5)}, "
            "which training never saw."
            for j in columns
        )

    def _recoded(self, table: UserTable, chosen: set[int]) -> UserTable:
        """Encode some columns as training described them."""
        recoded, faults = {}, table.faults
        for j in sorted(chosen):
            try:
                with about(name := self.schema.named([j])[0]):
                    recoded[j] = self._recode(j)
            except ValueError as fault:
                faults += ((name, str(fault)),)
        refuse(faults)
        if not recoded:
            return table
        self._sparse, every = False, range(self.schema.n_columns)
        return table.with_columns([recoded[j] if j in chosen else table.column(j) for j in every])

    def _recode(self, j: int) -> Column:
        column, schema = self._source.column(j), self.schema
        if schema.empty[j]:
            return np.full(self.n_rows, np.nan)
        # A threshold cuts its numbers later, block by block.
        described = schema.column(j) if np.isnan(schema.threshold[j]) else NumberColumn()
        if not isinstance(described, LevelColumn):
            return described.encode(column)
        coded = described.encode(column := as_coded(column))
        if (unseen := coded.codes == -2).any():
            self.unseen[j] = [column.values[code] for code in np.unique(column.codes[unseen])]
            if math.inf in self.unseen[j] or -math.inf in self.unseen[j]:
                raise ValueError("holds inf.")
            self.unseen_cells[j] = unseen
        return coded

    def _not_zero_one(self) -> list[int]:
        """Find the columns that held only 0 and 1 in training, and now hold more."""
        strict, n_columns = self._checks.zero_or_one, self.schema.n_columns
        if not strict.any():
            return []
        other = np.zeros(n_columns, bool)
        for rows in row_blocks(self.n_rows, n_columns):
            block = dense(self._table.numbers(rows))
            other |= ((block != 0) & (block != 1) & ~np.isnan(block)).any(0)
        return np.flatnonzero(strict & other).tolist()

    def _require_sparse_readable(self) -> None:
        schema, X = self.schema, self._source.matrix
        if schema.values or (self._checks.thresholded.any() and np.any(self._checks.threshold < 0)):
            raise ValueError("A sparse X cannot hold levels, nor be cut at a negative binarize.")
        if (strict := self._checks.zero_or_one).any():
            other = (X.data != 0) & (X.data != 1) & ~np.isnan(X.data) & self._per_cell(strict, X)
            self._refuse(X, other, "", "With binarize=None it must hold only 0 and 1.")

    def _require_support(self, block: Matrix) -> None:
        cells, checks = stored_cells(block), self._checks
        for sign, bound, tightest in checks.bounds:
            if (np.fmax if sign > 0 else np.fmin).reduce(cells, None, initial=tightest) == tightest:
                continue
            if (outside := sign * (cells - self._per_cell(bound, block)) > 0).any():
                limit = np.broadcast_to(self._per_cell(bound, block), cells.shape)[outside][0]
                lead = "Negative values in data: " if limit == 0 and sign < 0 else ""
                side = "more" if sign < 0 else "less"
                self._refuse(block, outside, lead, f"Its family takes {limit:g} or {side}.")
        if checks.whole.any():
            fractional = (cells > np.floor(cells)) & self._per_cell(checks.whole, block)
            self._refuse(block, fractional, "", "Its family takes whole numbers.")

    def _per_cell(self, per_column: Array, block: Matrix) -> Array:
        return (
            per_column[block.indices] if per_column.ndim and sparse.issparse(block) else per_column
        )

    def _refuse(self, block: Matrix, bad: Array, lead: str, advice: str) -> None:
        if bad.any():
            at = block.indices[bad] if sparse.issparse(block) else bad.nonzero()[1]
            (name, *others), value = (
                self.schema.named(dict.fromkeys(at.tolist())),
                stored_cells(block)[bad][0],
            )
            alike = f" So it is with {listed(others, 50)}." if others else ""
            raise ValueError(f"{lead}Column {listed([name])} holds {value:g}. {advice}{alike}")

    def _refuse_gaps(self) -> None:
        table, schema = self._source, self.schema
        if sparse.issparse(table.matrix):
            gappy = np.unique(table.matrix.indices[np.isnan(table.matrix.data)]).tolist()
        else:
            used = np.flatnonzero(~schema.empty & (schema.kind != Kind.GROUPS)).tolist()
            gappy = [
                j for j in used if j not in schema.takes_gaps and is_missing(table.column(j)).any()
            ]
        if gappy:
            raise ValueError(
                f"Column {listed(schema.named(gappy), 20)} has gaps (NaN), and a conditional "
                "model has no P(x) to integrate them over. With smooth=True a gap is a value of "
                "its column. bothways.Joint(LogisticRegression()), or any joint model, sums it out."
            )


def bare(value: Any) -> str:
    """Spell an identifier without what another type, or a spreadsheet, adds to it."""
    return str(value).strip().casefold().removesuffix(".0").lstrip("0")
