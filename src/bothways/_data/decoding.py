"""From the matrix that models see back to the user's kind of table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.containers import dtype_kind, write_table
from bothways._data.descriptions import DateColumn, LevelColumn
from bothways._data.region import Region
from bothways._data.schema import Schema, column_names
from bothways._data.table import Coded, Column, UserTable, as_coded, is_missing, recode
from bothways._data.times import Times
from bothways._util.arrays import Array, Matrix, dense, stored_cells, with_cells


def decode(
    X: Matrix,
    schema: Schema,
    keep: Sequence[int] | None = None,
    instead: Mapping[int, Column] | None = None,
) -> Any:
    """Write rows in the container and dtypes of training, or only the columns in `keep`."""
    if schema.is_sparse:
        return _write_sparse(X, schema, schema.container, schema.dtypes[0])
    X, keep = dense(X), range(schema.n_columns) if keep is None else keep
    columns = [
        instead[j] if instead and j in instead else schema.column(j).decode(X[:, j]) for j in keep
    ]
    dtypes = [_dtype(schema, j, schema.dtypes[j]) for j in keep]
    return write_table(schema.container, schema.named(keep), columns, dtypes)


def dates_as_days(X: Matrix, schema: Schema) -> tuple[Array, Schema]:
    """Restate rows and their schema, with plain numbers of days for moments."""
    X, dtypes = dense(X).copy(), list(schema.dtypes)
    for j, column in schema.dates.items():
        X[:, j], dtypes[j] = column.in_days().recounted(X[:, j], column), ""
    return X, replace(schema, dates={}, dtypes=tuple(dtypes))


def as_held(X: Array, filled: Array, schema: Schema, region: Region | None = None) -> Array:
    """Move the marked cells to values that their columns can hold, within any region."""
    for j in {*np.flatnonzero(schema.keeps_resolution).tolist(), *schema.dates}:
        if (rows := np.flatnonzero(filled[:, j])).size:
            X[rows, j] = schema.column(j).held(X[rows, j], (region or {}).get(j))
    return X


def decode_into(
    table: UserTable, X: Matrix, schema: Schema, order: Sequence[int], keeps_dtypes: bool = False
) -> Any:
    """Write an aligned table back as it came, with its gaps filled from X.

    `order` lists the training columns in the order that they are to be written. With
    `keeps_dtypes`, whole numbers stay so even where the model takes them for continuous.
    """
    if table.is_sparse:
        return _write_sparse(X, schema, table.container, str(table.dtypes[0]), table.matrix)
    columns, dtypes = filled_columns(table, X, schema, order, keeps_dtypes)
    return write_table(
        table.container, column_names(table.names, order), columns, dtypes, table.index
    )


def filled_columns(
    table: UserTable, X: Array, schema: Schema, order: Sequence[int], keeps_dtypes: bool
) -> tuple[list[Column], list[str]]:
    """Return some of a dense table's columns with their gaps filled from X, and their dtypes."""
    columns, dtypes = list[Column](), []
    for j in order:
        original, described = table.column(j), schema.column(j)
        gaps, dtype = is_missing(original), str(table.dtypes[j])
        if gaps.all():
            dtype = schema.dtypes[j] if table.container == schema.container else ""
        if schema.empty[j]:
            column, dtype = original, str(table.dtypes[j])
        elif isinstance(described, DateColumn):
            column = _with_moments(original, gaps, X[:, j], described)
            dtype = str(table.dtypes[j]) if isinstance(original, Times) else dtype
        elif not np.isnan(schema.threshold[j]) and isinstance(original, np.ndarray):
            column = np.where(gaps, X[:, j] + schema.levels(j)[0], original)
        elif isinstance(described, LevelColumn):
            column = _in_gaps(described.decode(X[:, j]), as_coded(original))
            dtype = str(table.dtypes[j]) if column.declared else dtype
        elif _is_beyond_floats(original):
            whole = np.array([int(v) for v in X[:, j]], np.object_)
            column = _in_gaps(as_coded(whole), as_coded(original))
        else:
            column = X[:, j]
        columns.append(column)
        dtypes.append(
            dtype if keeps_dtypes or isinstance(column, Coded) else _dtype(schema, j, dtype)
        )
    return columns, dtypes


def _with_moments(original: Column, gaps: Array, cells: Array, described: DateColumn) -> Column:
    """Fill a column's gaps on its step. Its own values keep every digit, and its form."""
    held = described.held(cells)
    if isinstance(original, Times):
        filling = described.decode(held, original.form).elapsed
        return original._replace(elapsed=np.where(gaps, filling, original.elapsed))
    column = described.decode(np.where(gaps, held, cells))
    return column if gaps.all() else _in_gaps(as_coded(column), as_coded(original))


def _is_beyond_floats(column: Column) -> bool:
    if isinstance(column, Coded):
        return column.numeric
    return (
        isinstance(column, np.ndarray)
        and column.dtype.kind in "iu"
        and bool(len(column))
        and np.abs(column.astype(float)).max() > 2**53
    )


def _in_gaps(filling: Coded, original: Coded) -> Coded:
    """Fill a column's gaps. Its own values stay, known or not, and so do its categories."""
    gaps = original.codes < 0
    needed = filling._replace(codes=filling.codes[gaps]).present()
    kept = original.values if original.declared else (*filling.values, *original.present())
    values = tuple(dict.fromkeys((*kept, *needed)))
    codes = (recode(column.values, values)[column.codes] for column in (filling, original))
    return Coded(np.where(gaps, *codes), values, original.declared)


def _dtype(schema: Schema, j: int, dtype: str) -> str:
    """Widen whole numbers to floats where the model takes them for continuous."""
    if schema.continuous[j] and dtype_kind(dtype) in ("bool", "int"):
        return "object" if dtype.endswith("object") else ""
    return dtype


def _write_sparse(
    X: Matrix, schema: Schema, container: str, dtype: str, original: Matrix | None = None
) -> Any:
    X = sparse.csr_array(X, copy=True)
    X.data *= np.floor(np.nan_to_num(schema.threshold))[X.indices] + 1
    if original is not None:
        cells = stored_cells(original).astype(float)
        gaps = with_cells(original, np.isnan(cells).astype(float))
        X = with_cells(original, np.nan_to_num(cells)) + X.multiply(gaps)
    if (X.data.astype(dtype) == X.data).all():
        X = X.astype(dtype)
    return sparse.csr_matrix(X) if container == "sparse_matrix" else X
