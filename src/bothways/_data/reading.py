"""Reading the user's containers as columns of numbers, coded values and moments."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from bothways._data.table import CellError, Coded, Column, UserTable, as_times, canonical, compact
from bothways._data.times import Times, is_moment, read_times
from bothways._util.arrays import CACHE_CELLS, Array
from bothways._util.messages import listed


def _repeated(dtype: Any, count: int) -> Any:
    """List one dtype for every column, at no cost however many there are."""
    return np.broadcast_to(np.array(dtype, object), count)


def is_dask(X: Any) -> bool:
    """Say whether X is a Dask collection."""
    return type(X).__module__.partition(".")[0] in ("dask", "dask_expr")


def read_table(X: Any, wanted: Sequence[Hashable] | None = None) -> UserTable:
    """Read a DataFrame, a sparse matrix, or anything that NumPy takes for a 2-D array.

    A frame's columns other than those `wanted` are left unread, if it has all of those.
    """
    if isinstance(X, UserTable):
        return X
    if isinstance(X, pd.DataFrame):
        table = _read_pandas(X if (kept := _among(X.columns, wanted)) is None else X.iloc[:, kept])
    elif sparse.issparse(X):
        table = _read_sparse(X)
    elif is_dask(X):
        raise TypeError("This method needs its rows in memory: pass X.compute(), or a part of X.")
    elif not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        table = _read_frame(
            frame if (kept := _among(frame.columns, wanted)) is None else frame[:, kept]
        )
    elif isinstance(X, Mapping | str) or nw.dependencies.is_polars_lazyframe(X):
        raise TypeError(f"X must be an array or a DataFrame in memory; got a {type(X).__name__}.")
    else:
        table = _read_array(as_array(X))
    if not len(table.dtypes):
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape=({table.n_rows}, 0)) "
            "while a minimum of 1 is required."
        )
    return table


def _among(names: Sequence[Hashable], wanted: Sequence[Hashable] | None) -> list[int] | None:
    if wanted is None or len(names) <= len(wanted):
        return None
    known = set(map(canonical, wanted))
    kept = [j for j, name in enumerate(names) if canonical(name) in known]
    return kept if len(kept) >= len(known) else None


def read_column(values: Any, name: str) -> tuple[Column, Any]:
    """Read a Series or a 1-D array, and return it with its dtype."""
    if isinstance(values, nw.Series):
        return _read_series(values, name)
    if isinstance(values.dtype, pd.ArrowDtype) and str(values.dtype).startswith("dictionary"):
        values = values.array.__arrow_array__().to_pandas()
    if isinstance(dtype := values.dtype, pd.CategoricalDtype):
        categories = tuple(dtype.categories.tolist())
        _require_scalars([value for value in categories if not is_moment(value)], name)
        coded = Coded(values.array.codes, categories, declared=True)
        return coded, "ordered" if dtype.ordered else "category"
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return np.asarray(values), dtype
        if dtype.kind in "iu" and _beyond_floats(values):
            return _read_objects(values, name)[0], dtype
        return values.to_numpy(float, na_value=np.nan), dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} holds complex numbers.")
    if dtype.kind in "mM" or str(dtype).startswith(("period", "time")):
        return _as_times(read_times, values, name), dtype
    if str(dtype).startswith("decimal"):
        return _read_objects(values, name)[0], dtype
    if isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]":
        return _read_objects(values, name)[0], "utf8[pyarrow]"  # the other name is ambiguous
    return _read_objects(values, name)


def _as_times(read: Callable[[Any], Times], values: Any, name: str) -> Times:
    try:
        return read(values)
    except ValueError as cause:
        raise CellError(f"Cannot read {name}: it holds {cause}.") from None


def _beyond_floats(integers: Any) -> bool:
    """Say whether float64 would run some of a Series' whole numbers together."""
    return any(
        not pd.isna(end) and abs(int(end)) > 2**53 for end in (integers.min(), integers.max())
    )


def as_array(values: Any) -> Array:
    """Convert to NumPy, keeping masked cells as gaps and numbers beside text as numbers."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind in "mM":
            return np.where(values.mask, np.array("NaT", values.dtype), values.data)
        kind = float if values.dtype.kind in "biuf" else object
        return np.ma.filled(values.astype(kind), np.nan) if values.mask.any() else values.data
    array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)
    return array


def _read_objects(values: Any, name: str) -> tuple[Column, Any]:
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):
        _require_scalars(values[~pd.isna(values)], name)
        raise
    if len(distinct) and all(map(is_moment, distinct)):
        return _as_times(as_times, Coded(codes, tuple(distinct)), name), "object"
    found = tuple(v.item() if isinstance(v, np.generic) else v for v in distinct.tolist())
    _require_scalars(found, name)
    if not all(isinstance(value, Real | Decimal) for value in found):
        return Coded(compact(codes, len(found)), found), values.dtype
    if all(isinstance(value, int) for value in found) and _beyond_floats(pd.Series(found)):
        coded = Coded(compact(codes, len(found)), found, numeric=True)
        held = (codes >= 0).all() and np.array(found).dtype.kind in "iu"
        return np.array(found)[codes] if held else coded, "int object"
    numbers = np.array([*found, np.nan], dtype=float)[codes]
    if found and all(isinstance(value, Decimal) and value.is_finite() for value in found):
        places = max(-int(value.as_tuple().exponent) for value in found)
        return numbers, f"decimal(, {max(places, 0)}) object"
    for kind in (bool, int):
        if found and all(isinstance(value, kind) for value in found):
            return numbers, f"{kind.__name__} object"
    return numbers, values.dtype


def _require_scalars(values: Any, name: str) -> None:
    for value in dict(zip(map(type, values), values, strict=True)).values():
        if not isinstance(value, str | Real | Decimal | pd.Interval):
            raise _unreadable(name, f"{value!r}, a {type(value).__name__}")


def _unreadable(name: str, content: str) -> CellError:
    return CellError(
        f"Cannot read {name}: it holds {content}, and a cell's argument must be a string or "
        "a real number. Derive numbers or categories from it, or drop it."
    )


def _read_pandas(X: pd.DataFrame) -> UserTable:
    names = tuple(map(canonical, X.columns.tolist()))
    if not X.columns.is_unique:
        repeated = listed(name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"X has duplicate column names: {repeated}. Rename or drop them.")
    dtypes = X.dtypes.tolist()
    if dtypes and all(map(_holds_zeros_sparsely, dtypes)):
        matrix = sparse.csr_array(X.sparse.to_coo())
        return UserTable(
            "pandas", names, [d.subtype for d in dtypes], len(X), matrix, index=X.index
        )
    # Joining columns is quicker than visiting each, but may copy: only for small frames.
    uniform = len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype)
    if uniform and dtypes[0].kind in "biuf" and X.size <= CACHE_CELLS:
        return UserTable("pandas", names, dtypes, len(X), X.to_numpy(), index=X.index)
    return _read_columns("pandas", names, X.items(), len(X), X.index)


def _holds_zeros_sparsely(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" and dtype.fill_value == 0


def _read_frame(frame: nw.DataFrame[Any]) -> UserTable:
    named = zip(frame.columns, frame.iter_columns(), strict=True)
    return _read_columns(str(frame.implementation), tuple(frame.columns), named, len(frame))


def _read_series(series: Any, name: str) -> tuple[Column, str]:
    if series.implementation.is_pyarrow() and str(series.to_native().type) == "date64[ms]":
        series = series.cast(nw.Date)
    dtype = series.dtype
    label = type(dtype).__name__
    if dtype in (nw.Int128, nw.UInt128) or (
        dtype.is_integer() and series.null_count() and _beyond_floats(series)
    ):
        return _read_objects(np.array(series.to_list(), object), name)[0], label
    if isinstance(dtype, nw.Decimal):  # by way of text, which gives the nearest float
        numbers = series.cast(nw.String).cast(nw.Float64).to_numpy()
        return numbers, f"decimal({dtype.precision}, {dtype.scale})"
    if dtype.is_numeric() or dtype == nw.Boolean:
        return (series.cast(nw.Float64) if series.null_count() else series).to_numpy(), label
    if dtype.is_temporal():
        return _as_times(read_times, series, name), label
    if series.null_count() == len(series):
        return np.full(len(series), np.nan), "Float64"
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        # Arrow's dictionaries may hold anything, where other libraries' hold text.
        levels = series.to_native().to_pandas()
        if levels.cat.ordered or not pd.api.types.is_string_dtype(levels.cat.categories):
            return read_column(levels, name)[0], "ordered" if levels.cat.ordered else label
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        raise _unreadable(name, f"values of type {dtype}")
    text = series.cast(nw.String)
    declared = isinstance(dtype, nw.Enum)
    values = list(dtype.categories if isinstance(dtype, nw.Enum) else text.drop_nulls().unique())
    codes = text.replace_strict(values, range(len(values)), return_dtype=nw.Int64).fill_null(-1)
    return Coded(compact(codes.to_numpy(), len(values)), tuple(values), declared), label


def _read_sparse(X: Any) -> UserTable:
    container = "sparse_matrix" if sparse.isspmatrix(X) else "sparse_array"
    _require_two_dimensions(X)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported, but X holds complex numbers.")
    if X.format == "csr":
        matrix = X if container == "sparse_array" else sparse.csr_array(X)
    if X.format != "csr" or not (X.has_canonical_format or _is_duplicate_free(matrix)):
        # Duplicate entries add up, and must do so in float64, where they cannot overflow.
        entries = X.tocoo()
        matrix = sparse.csr_array((entries.data.astype(float), entries.coords), shape=X.shape)
    return UserTable(container, None, _repeated(X.dtype, X.shape[1]), X.shape[0], matrix)


def _is_duplicate_free(X: sparse.csr_array) -> bool:
    """Check a matrix with unsorted rows, as text vectorisers make, without sorting it."""
    marks = sparse.csr_array((np.ones(X.nnz, bool), X.indices, X.indptr), shape=X.shape)
    return bool((marks + sparse.csr_array(X.shape, dtype=bool)).nnz == X.nnz)


def _read_array(X: Array) -> UserTable:
    _require_two_dimensions(X)
    if X.dtype.kind in "biuf":
        return UserTable("numpy", None, _repeated(X.dtype, X.shape[1]), len(X), X)
    return _read_columns("numpy", None, ((f"x{j}", x) for j, x in enumerate(X.T)), len(X))


def _read_columns(
    container: str,
    names: tuple[Hashable, ...] | None,
    named: Iterable[tuple[Hashable, Any]],
    n_rows: int,
    index: Any = None,
) -> UserTable:
    read, faults, originals = [], [], []
    for name, values in named:
        originals.append(values)
        try:
            read.append(read_column(values, f"column {name!r}"))
        except ValueError as fault:
            read.append((np.full(n_rows, np.nan), "object"))
            faults.append((canonical(name), str(fault)))
    columns, dtypes = [column for column, _ in read], [dtype for _, dtype in read]
    return UserTable(
        container, names, dtypes, n_rows, None, columns, index, tuple(faults), originals
    )


def _require_two_dimensions(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but it has shape {X.shape}. Reshape your "
            "data: X.reshape(-1, 1) is one column, and X.reshape(1, -1) is one row."
        )
