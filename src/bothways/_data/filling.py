"""Writing values into the gaps of the user's own columns. No seen cell changes."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bothways._data.containers import join_columns, write_column
from bothways._data.decoding import widened, write_sparse
from bothways._data.descriptions import DateColumn, LevelColumn
from bothways._data.iso import read_iso, write_iso
from bothways._data.schema import Schema, column_names
from bothways._data.table import Coded, Column, UserTable, as_coded, is_missing, recode
from bothways._data.times import Times
from bothways._util.arrays import Array, Matrix


def write_filled(
    table: UserTable, X: Matrix, schema: Schema, order: Sequence[int], keeps_dtypes: bool
) -> Any:
    """Write an aligned table back as it came, with its gaps filled from X.

    `order` lists the training columns in the order that they are to be written. With
    `keeps_dtypes`, whole numbers stay so even where the model takes them for continuous.
    """
    if table.is_sparse:
        return write_sparse(X, schema, table.container, str(table.dtypes[0]), table.matrix)
    written = [
        written_over(table, j, *filled_column(table, X[:, j], schema, j, keeps_dtypes))
        for j in order
    ]
    return join_columns(table.container, column_names(table.names, order), written, table.index)


def filled_column(
    table: UserTable, cells: Array, schema: Schema, j: int, keeps_dtype: bool
) -> tuple[Column, str]:
    """Return a dense table's column with its gaps filled from `cells`, and its dtype."""
    original, described, dtype = table.column(j), schema.column(j), str(table.dtypes[j])
    gaps = is_missing(original)
    if schema.empty[j] or not gaps.any() or (j in schema.pooled and np.isnan(cells[gaps]).all()):
        return original, dtype
    if gaps.all() and not (isinstance(original, Coded) and original.declared and original.values):
        # Its dtype is an accident, such as the floats or dates that pandas gives to nothing.
        dtype = schema.dtypes[j] if table.container == schema.container else ""
        original = np.full(len(gaps), np.nan)
    if isinstance(described, DateColumn):
        return _with_moments(original, cells, described), dtype
    if not np.isnan(schema.threshold[j]) and isinstance(original, np.ndarray):
        return np.where(gaps, cells + schema.levels(j)[0], original), dtype
    if isinstance(described, LevelColumn):
        return _in_gaps(described.decode(cells), as_coded(original)), dtype
    if isinstance(original, Coded) and original.numeric:
        whole = np.array([None if np.isnan(v) else int(v) for v in cells], np.object_)
        return _in_gaps(as_coded(whole), original), dtype
    numbers = np.where(gaps, cells, original) if isinstance(original, np.ndarray) else cells
    return numbers, dtype if keeps_dtype else widened(schema, j, dtype)


def written_over(table: UserTable, j: int, column: Column, dtype: str) -> Any:
    """Write a filled column. Its other cells are the user's own, and not what was read of them."""
    own, original = table.originals[j] if table.originals else None, table.column(j)
    changed = is_missing(original) & ~is_missing(column)
    is_recoded = isinstance(column, Coded) and column.declared and column is not original
    if own is None or is_recoded or dtype != str(table.dtypes[j]) or changed.all():
        return write_column(table.container, column, dtype)
    if isinstance(own, nw.Series):
        if not changed.any():
            return own.to_native()
        new = nw.from_native(write_column(table.container, column, dtype), series_only=True)
        if own.dtype == new.dtype == nw.Decimal:
            new = new.zip_with(nw.new_series("", changed, backend=own.implementation), own)
        is_arrow = own.implementation.is_pyarrow() and own.dtype == new.dtype
        return new.to_native().cast(own.to_native().type) if is_arrow else new.to_native()
    result = own.reset_index(drop=True) if isinstance(own, pd.Series) else own
    if not changed.any():
        return result.copy()
    new = write_column(table.container, column, dtype)
    if own.dtype != object and not dtype.startswith("decimal"):
        return new
    (result := result.copy())[changed] = np.asarray(new.astype(object))[changed]
    return result


def with_levels(
    own: Sequence[Any], levels: Sequence[Any], needed: Sequence[Any]
) -> tuple[Any, ...]:
    """Add the `needed` ones of some levels to a column's own, each before those that follow it."""
    found = list(own)
    for level in (v for v, code in zip(needed, recode(needed, own), strict=False) if code < 0):
        later = recode(found, levels)[:-1] > levels.index(level)
        found.insert(int(later.argmax()) if later.any() else len(found), level)
    return tuple(found)


def _with_moments(original: Column, cells: Array, described: DateColumn) -> Column:
    """Fill a column's gaps on its step. Its own values keep every digit, and its form."""
    held, gaps = described.held(cells), is_missing(original)
    if isinstance(original, Times):
        filling = described.decode(held, original.form).elapsed
        return original._replace(elapsed=np.where(gaps, filling, original.elapsed))
    if gaps.all():
        return described.decode(held)
    if isinstance(text := read_iso(original), Times):
        return _in_gaps(write_iso(described.decode(held, text.form)), as_coded(original))
    return _in_gaps(as_coded(described.decode(np.where(gaps, held, cells))), as_coded(original))


def _in_gaps(filling: Coded, original: Coded) -> Coded:
    """Fill a column's gaps. Its own values stay, known or not, and so do its categories."""
    gaps = original.codes < 0
    if original.declared:
        needed = filling._replace(codes=filling.codes[gaps]).present()
        values = with_levels(original.values, filling.values, needed)
    else:
        values = tuple(dict.fromkeys((*filling.values, *original.present())))
    codes = (recode(column.values, values)[column.codes] for column in (filling, original))
    return Coded(np.where(gaps, *codes), values, original.declared)
