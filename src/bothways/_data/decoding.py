"""From the matrix that models see back to the user's kind of table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.containers import dtype_kind, exact_dtype, write_table
from bothways._data.schema import Schema, column_names
from bothways._data.support import Kind
from bothways._data.table import Coded, Column, UserTable, as_coded, is_missing, recode
from bothways._util.arrays import Array, Matrix, dense, stored_cells, with_cells


def decode(X: Matrix, schema: Schema, keep: Sequence[int] | None = None) -> Any:
    """Write rows in the container and dtypes of training, or only the columns in `keep`."""
    if schema.is_sparse:
        return _write_sparse(X, schema, schema.container, schema.dtypes[0])
    X, keep = dense(X), range(schema.n_columns) if keep is None else keep
    columns = [_decode_column(X[:, j], schema, j) for j in keep]
    dtypes = [_dtype(schema, j, schema.dtypes[j]) for j in keep]
    return write_table(schema.container, schema.named(keep), columns, dtypes)


def within_dtypes(X: Array, drawn: Array, schema: Schema) -> Array:
    """Bring drawn whole numbers back from beyond what their column's dtype holds."""
    for j in np.flatnonzero(
        np.isin(schema.kind, (Kind.ANY, Kind.NUMBERS, Kind.INTEGER)) & (schema.sizes == 0)
    ):
        kind = dtype_kind(schema.dtypes[j])
        if kind in ("bool", "int") and schema.dtypes[j] != "int object":
            limits = np.iinfo(exact_dtype(schema.dtypes[j])) if kind == "int" else None
            cells = drawn[:, j] & (X[:, j] % 1 == 0)
            X[cells, j] = X[cells, j].clip(*((limits.min, limits.max) if limits else (0, 1)))
    return X


def decode_into(table: UserTable, X: Matrix, schema: Schema, order: Sequence[int]) -> Any:
    """Write an aligned table back as it came, with its gaps filled from X.

    `order` lists the training columns in the order that they are to be written.
    """
    if table.is_sparse:
        return _write_sparse(X, schema, table.container, str(table.dtypes[0]), table.matrix)
    columns, dtypes = list[Column](), []
    for j in order:
        original, column = table.column(j), _decode_column(X[:, j], schema, j)
        gaps, dtype = is_missing(original), str(table.dtypes[j])
        if gaps.all():
            dtype = schema.dtypes[j] if table.container == schema.container else ""
        if schema.empty[j]:
            column, dtype = original, str(table.dtypes[j])
        elif not np.isnan(schema.threshold[j]) and not isinstance(original, Coded):
            column = np.where(gaps, X[:, j] + schema.levels(j)[0], original)
        elif isinstance(column, Coded):
            column = _in_gaps(column, as_coded(original))
            dtype = str(table.dtypes[j]) if column.declared else dtype
        elif _is_beyond_floats(original):
            whole = np.array([int(v) for v in column], object)
            column = _in_gaps(as_coded(whole), as_coded(original))
        columns.append(column)
        dtypes.append(dtype if isinstance(column, Coded) else _dtype(schema, j, dtype))
    return write_table(
        table.container, column_names(table.names, order), columns, dtypes, table.index
    )


def _is_beyond_floats(column: Column) -> bool:
    if isinstance(column, Coded):
        return column.numeric
    return (
        column.dtype.kind in "iu"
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


def _decode_column(cells: Array, schema: Schema, j: int) -> Column:
    if not schema.sizes[j]:
        return cells
    return Coded(np.nan_to_num(cells, nan=-1).astype(np.intp), schema.levels(j))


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
