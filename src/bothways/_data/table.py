"""Reading the user's containers as columns of numbers and coded values."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from bothways._util.arrays import CACHE_CELLS, Array, Matrix, take_rows
from bothways._util.messages import listed


class CellError(TypeError, ValueError):
    """A cell that is neither a number nor text; scikit-learn expects a TypeError."""


class Coded(NamedTuple):
    """A column of text or categories, as positions in `values`; -1 is a gap."""

    codes: Array
    values: tuple[Any, ...]
    declared: bool = False  # the dtype lists the values, so unused ones count too
    numeric: bool = False  # whole numbers with gaps, which floats would run together
    dates: bool = False  # written out as text, which only a column of groups may hold

    def numbers(self) -> Array:
        """Return the values as floats, with NaN for anything else."""
        numbers = [value if isinstance(value, Real | Decimal) else np.nan for value in self.values]
        return np.array([*numbers, np.nan], dtype=float)[self.codes]

    def present(self) -> tuple[Any, ...]:
        """Return the values that occur."""
        counts = np.bincount(self.codes + np.intp(1), minlength=len(self.values) + 1)[1:]
        return tuple(value for value, count in zip(self.values, counts, strict=True) if count)


type Column = Array | Coded


def _repeated(dtype: Any, count: int) -> Any:
    """List one dtype for every column, at no cost however many there are."""
    return np.broadcast_to(np.array(dtype, object), count)


@dataclass(frozen=True)
class UserTable:
    """A view of the user's table: one numeric matrix, or else separate columns.

    Nothing is copied that can be shared, and nothing shared is ever written to.
    """

    container: str  # "numpy", "sparse_array", "sparse_matrix" or a DataFrame library
    names: tuple[Hashable, ...] | None
    dtypes: Sequence[Any]
    n_rows: int
    matrix: Matrix = None
    columns: Sequence[Column] = ()
    index: Any = None  # of a pandas DataFrame

    @property
    def is_sparse(self) -> bool:
        return self.container.startswith("sparse")

    @property
    def coded(self) -> dict[int, Coded]:
        return {j: column for j, column in enumerate(self.columns) if isinstance(column, Coded)}

    def column(self, j: int) -> Column:
        if sparse.issparse(self.matrix):
            return self.matrix[:, [j]].toarray()[:, 0]
        return self.columns[j] if self.matrix is None else self.matrix[:, j]

    def numbers(self, rows: slice) -> Matrix:
        """Return rows as float64, with codes standing for coded columns."""
        if self.matrix is not None:
            return take_rows(self.matrix, rows).astype(float, copy=False)
        block = np.empty((len(range(self.n_rows)[rows]), len(self.columns)), order="F")
        for j, column in enumerate(self.columns):
            if isinstance(column, Coded):
                block[:, j] = np.where(column.codes[rows] < 0, np.nan, column.codes[rows])
            else:
                block[:, j] = column[rows]
        return block

    def select(self, order: Array) -> "UserTable":
        """Keep the columns at these positions."""
        dtypes = [self.dtypes[j] for j in order]
        if sparse.issparse(self.matrix):
            return replace(self, matrix=self.matrix[:, order], dtypes=dtypes)
        return replace(self.with_columns([self.column(j) for j in order]), dtypes=dtypes)

    def take(self, keep: Array) -> "UserTable":
        """Keep the rows that a mask marks."""
        if keep.all():
            return self
        matrix = None if self.matrix is None else self.matrix[keep]
        columns = [take_cells(column, keep) for column in self.columns]
        return replace(self, n_rows=int(keep.sum()), matrix=matrix, columns=columns, index=None)

    def with_columns(self, columns: Sequence[Column]) -> "UserTable":
        return replace(self, matrix=None, columns=columns)


def take_cells(column: Column, keep: Array) -> Column:
    """Keep the cells that a mask marks."""
    return column._replace(codes=column.codes[keep]) if isinstance(column, Coded) else column[keep]


def is_missing(column: Column) -> Array:
    """Mark the gaps of a column."""
    return column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def as_coded(column: Column) -> Coded:
    """Code a column by its distinct values, whatever they are."""
    if isinstance(column, Coded):
        return column
    if column.dtype.kind in "iu" and len(column):
        low, high = int(column.min()), int(column.max())
        if high - low < 100:  # small codes need no hashing
            return Coded((column - low).astype(np.int8), tuple(range(low, high + 1)))
    codes, values = pd.factorize(column)
    return Coded(compact(codes, len(values)), tuple(values.tolist()))


def compact(codes: Array, n_values: int) -> Array:
    """Store codes in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-n_values - 2), copy=False)


def canonical(name: Hashable) -> Hashable:
    """Spell a name so that it can be looked up: NaN equals nothing, but `np.nan` is itself."""
    if isinstance(name, tuple):
        return tuple(map(canonical, name))
    return np.nan if isinstance(name, float) and name != name else name


def is_level(value: Any) -> bool:
    """Say whether a value can only be a level, and not a number."""
    return isinstance(value, str | pd.Interval)


def level_order(value: Any) -> tuple[bool, bool, Any]:
    """Sort numbers before intervals, and intervals before text."""
    return isinstance(value, str), isinstance(value, pd.Interval), value


def recode(values: Sequence[Any], levels: Sequence[Any]) -> Array:
    """Find values among levels, -2 for an unknown one. An interval also goes by its text."""
    if values == levels:
        return compact(np.append(np.arange(len(levels)), -1), len(levels))
    position = {str(v): code for code, v in enumerate(levels) if isinstance(v, pd.Interval)}
    position |= {level: code for code, level in enumerate(levels)}
    found = (
        position.get(v, position.get(str(v), -2) if isinstance(v, pd.Interval) else -2)
        for v in values
    )
    return compact(np.array([*found, -1]), len(levels))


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
        _require_scalars(categories, name)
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
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return _read_dates(values), dtype
    if isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]":
        return _read_objects(values, name)[0], "utf8[pyarrow]"  # the other name is ambiguous
    return _read_objects(values, name)


def _read_dates(values: Any) -> Coded:
    codes, dates = pd.factorize(pd.Series(values))
    text = (str(date).removesuffix(" 00:00:00") for date in dates)
    return Coded(compact(codes, len(dates)), tuple(text), dates=True)


def refuse_dates(column: Column, name: str) -> None:
    """Raise if a column holds dates or times."""
    if isinstance(column, Coded) and column.dates:
        raise _unreadable(name, f"dates or times ({listed(column.values, 2)})")


def _beyond_floats(integers: Any) -> bool:
    """Say whether float64 would run some of a Series' whole numbers together."""
    return any(
        not pd.isna(end) and abs(int(end)) > 2**53 for end in (integers.min(), integers.max())
    )


def as_array(values: Any) -> Array:
    """Convert to NumPy, keeping masked cells as gaps and numbers beside text as numbers."""
    if isinstance(values, np.ma.MaskedArray):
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
    found = tuple(v.item() if isinstance(v, np.generic) else v for v in distinct.tolist())
    _require_scalars(found, name)
    if not all(isinstance(value, Real | Decimal) for value in found):
        return Coded(compact(codes, len(found)), found), values.dtype
    if all(isinstance(value, int) for value in found) and _beyond_floats(pd.Series(found)):
        coded = Coded(compact(codes, len(found)), found, numeric=True)
        held = (codes >= 0).all() and np.array(found).dtype.kind in "iu"
        return np.array(found)[codes] if held else coded, "int object"
    numbers = np.array([*found, np.nan], dtype=float)[codes]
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
    read = [read_column(series, f"column {name!r}") for name, series in X.items()]
    return _from_columns("pandas", names, read, len(X), X.index)


def _holds_zeros_sparsely(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" and dtype.fill_value == 0


def _read_frame(frame: nw.DataFrame[Any]) -> UserTable:
    read = [_read_series(series, f"column {series.name!r}") for series in frame.iter_columns()]
    return _from_columns(str(frame.implementation), tuple(frame.columns), read, len(frame))


def _read_series(series: Any, name: str) -> tuple[Column, str]:
    dtype = series.dtype
    label = type(dtype).__name__
    if dtype in (nw.Int128, nw.UInt128) or (
        dtype.is_integer() and series.null_count() and _beyond_floats(series)
    ):
        return _read_objects(np.array(series.to_list(), object), name)[0], label
    if dtype.is_numeric() or dtype == nw.Boolean:
        lossless = not series.null_count() and dtype != nw.Decimal
        return (series if lossless else series.cast(nw.Float64)).to_numpy(), label
    if series.null_count() == len(series):
        return np.full(len(series), np.nan), "Float64"
    if dtype.is_temporal():
        return _read_dates(series.to_list()), label
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        # Arrow's dictionaries may hold anything, where other libraries' hold text.
        levels = series.to_native().to_pandas()
        if not pd.api.types.is_string_dtype(levels.cat.categories):
            return read_column(levels, name)[0], label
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
    read = [read_column(column, f"column 'x{j}'") for j, column in enumerate(X.T)]
    return _from_columns("numpy", None, read, len(X))


def _from_columns(
    container: str,
    names: tuple[Hashable, ...] | None,
    read: list[tuple[Column, Any]],
    n_rows: int,
    index: Any = None,
) -> UserTable:
    columns, dtypes = [column for column, _ in read], [dtype for _, dtype in read]
    return UserTable(container, names, dtypes, n_rows, None, columns, index)


def _require_two_dimensions(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but it has shape {X.shape}. Reshape your "
            "data: X.reshape(-1, 1) is one column, and X.reshape(1, -1) is one row."
        )
