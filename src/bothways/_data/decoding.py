"""From the matrix that models see back to the user's kind of table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.containers import dtype_kind, join_columns, write_column
from bothways._data.region import Region
from bothways._data.schema import Schema
from bothways._data.table import Column
from bothways._util.arrays import Array, Matrix, dense, stored_cells, with_cells


def decode(
    X: Matrix,
    schema: Schema,
    keep: Sequence[int] | None = None,
    instead: Mapping[int, Column] | None = None,
) -> Any:
    """Write rows in the container and dtypes of training, or only the columns in `keep`."""
    if schema.is_sparse:
        return write_sparse(X, schema, schema.container, schema.dtypes[0])
    X, keep = dense(X), range(schema.n_columns) if keep is None else keep
    columns = [
        instead[j] if instead and j in instead else schema.column(j).decode(X[:, j]) for j in keep
    ]
    written = [
        write_column(schema.container, column, widened(schema, j, schema.dtypes[j]))
        for j, column in zip(keep, columns, strict=True)
    ]
    return join_columns(schema.container, schema.named(keep), written)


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


def widened(schema: Schema, j: int, dtype: str) -> str:
    """Widen whole numbers to floats where the model takes them for continuous."""
    if schema.continuous[j] and dtype_kind(dtype) in ("bool", "int"):
        return "object" if dtype.endswith("object") else ""
    return dtype


def write_sparse(
    X: Matrix, schema: Schema, container: str, dtype: str, original: Matrix | None = None
) -> Any:
    """Write sparse rows. With an `original`, only its gaps are taken from X."""
    X = sparse.csr_array(X, copy=True)
    X.data *= np.floor(np.nan_to_num(schema.threshold))[X.indices] + 1
    if original is not None:
        cells = stored_cells(original).astype(float)
        gaps = with_cells(original, np.isnan(cells).astype(float))
        X = with_cells(original, np.nan_to_num(cells)) + X.multiply(gaps)
    if (X.data.astype(dtype) == X.data).all():
        X = X.astype(dtype)
    return sparse.csr_matrix(X) if container == "sparse_matrix" else X
