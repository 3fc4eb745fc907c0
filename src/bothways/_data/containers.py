"""Writing columns back into the user's kind of container."""

import re
from collections.abc import Hashable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bothways._data.iso import write_iso
from bothways._data.table import Coded, Column, as_times, is_level
from bothways._data.times import Times, is_moment
from bothways._util.arrays import Array

ORDERED = {"ordered": "category", "Enum": "Categorical"}  # each dtype, and that without the order
_DECIMAL = re.compile(r"decimal\d*\((\d*), (\d+)\)")  # its digits in all, and after the point


@lru_cache
def dtype_kind(dtype: str) -> str:
    """Classify the name of a NumPy, pandas or polars dtype: bool, int, float or other."""
    name = dtype.lower().removeprefix("u").replace("double", "float")
    return next(
        (kind for kind in ("bool", "int", "float") if re.match(f"{kind}(?!erval)", name)), "other"
    )


def exact_dtype(dtype: str) -> str:
    """Name NumPy's dtype for a boolean or whole-number dtype of any library."""
    bits = "".join(filter(str.isdigit, dtype)) or "64"
    return (
        "bool"
        if dtype_kind(dtype) == "bool"
        else f"{'u' * (dtype[0] in 'uU')}int{min(int(bits), 64)}"
    )


def whole_limits(dtype: str) -> tuple[int, int] | None:
    """Return the least and the greatest value of a boolean or whole-number dtype."""
    if dtype_kind(dtype) != "int" or dtype == "int object":
        return (0, 1) if dtype_kind(dtype) == "bool" else None
    limits = np.iinfo(exact_dtype(dtype))
    return limits.min, limits.max


def common_dtype(first: str, second: str) -> str:
    """Choose, in either order, a dtype for a column that two tables held differently."""
    rank = ["bool", "int", "float", "other"]

    def generality(dtype: str) -> tuple[int, int, str]:
        bits = "".join(filter(str.isdigit, dtype))
        return rank.index(dtype_kind(dtype)), int(bits or 0), dtype.swapcase()

    return max(first, second, key=generality)


def join_columns(
    container: str, names: Sequence[Hashable], written: Sequence[Any], index: Any = None
) -> Any:
    """Build a dense table from what `write_column` gives."""
    if container == "numpy":
        kinds = {"f" if column.dtype.kind in "biu" else column.dtype.kind for column in written}
        return np.stack(written, axis=1, dtype=object if len(kinds) > 1 else None)
    if container == "pandas":
        frame = pd.DataFrame(dict(zip(names, written, strict=True)), copy=False)
        return frame if index is None else frame.set_axis(index)
    series = {str(name): column for name, column in zip(names, written, strict=True)}
    return nw.from_dict(series, backend=container).to_native()  # type: ignore[arg-type]


def with_columns(frame: Any, others: Any) -> Any:
    """Return a DataFrame with some of its columns replaced by those of another."""
    if not isinstance(frame, pd.DataFrame):
        replacements = nw.from_native(others, eager_only=True).iter_columns()
        return nw.from_native(frame, eager_only=True).with_columns(*replacements).to_native()
    result = frame.copy()
    for name, column in others.items():
        result.isetitem(frame.columns.get_loc(name), column.array)
    return result


def without_column(frame: Any, name: Any) -> Any:
    """Return a DataFrame without one of its columns."""
    return frame.drop(columns=[name]) if isinstance(frame, pd.DataFrame) else frame.drop([name])


def write_column(container: str, column: Column, dtype: str, name: Hashable = None) -> Any:
    """Build a 1-D array or a Series. Numbers keep a dtype only where it loses nothing."""
    if container == "pandas" and isinstance(column, Coded) and dtype in ("category", "ordered"):
        categories = pd.CategoricalDtype(list(column.values), ordered=dtype == "ordered")
        return pd.Series(pd.Categorical.from_codes(column.codes, dtype=categories), name=name)
    if container == "pyarrow" and isinstance(column, Coded) and dtype == "ordered":
        import pyarrow as pa

        return pa.chunked_array([pa.array(write_column("pandas", column, dtype))])
    if isinstance(column, Coded) and column.values and all(map(is_moment, column.values)):
        column = as_times(column)
    if isinstance(column, Times) and column.form.layout:
        column = write_iso(column)
    if isinstance(column, Times):
        return _write_times(container, column, dtype, name)
    if digits := _DECIMAL.match(dtype):
        numbers = column.numbers() if isinstance(column, Coded) else column
        return _write_decimals(container, numbers, int(digits[1] or 0), int(digits[2]), name)
    values, holds = _cast(
        column,
        dtype,
        takes_gaps=container != "numpy" and (container != "pandas" or dtype not in np.sctypeDict),
    )
    if container == "pandas" and dtype.startswith("interval"):
        return pd.Series(values, dtype="interval", name=name)
    if container == "pandas" and dtype.startswith("string_view"):  # which pandas cannot make
        import pyarrow as pa

        return pd.Series(
            pd.arrays.ArrowExtensionArray(pa.array(values, pa.string_view())), name=name
        )
    if dtype.endswith("object"):
        values, dtype = values.astype(object), "object"
    if container == "numpy":
        if dtype[1:2] == "U" and not pd.isna(values).any():
            return values.astype(str)
        return values.astype(dtype) if holds and dtype in np.sctypeDict else values
    if container == "pandas":
        return pd.Series(values, dtype=dtype if holds or dtype == "object" else None, name=name)
    if isinstance(column, Coded) and dtype == "Enum":
        target: Any = nw.Enum(column.values)
    else:
        target = getattr(nw, dtype)() if holds and hasattr(nw, dtype) else None
    cells = values.tolist() if values.dtype == object else values
    exact = target if dtype_kind(dtype) == "int" else None
    series = nw.new_series(str(name or ""), cells, exact, backend=container)  # type: ignore[arg-type]
    series = series.fill_nan(None) if series.dtype.is_float() else series
    if container == "pyarrow" and dtype == "Categorical" and not holds:
        return series.to_native().dictionary_encode()
    return (series if target is None else series.cast(target)).to_native()


def _write_times(container: str, times: Times, dtype: str, name: Hashable) -> Any:
    if container not in ("numpy", "pandas"):
        return times.as_series(container, str(name or ""))
    if container == "numpy" and dtype.startswith(("datetime64", "timedelta64")):
        held = times.elapsed.view(f"{np.dtype(dtype).kind}8[{times.form.unit}]")
        return held.astype(dtype)
    series = times.as_pandas().rename(name)
    if container == "numpy":
        return series.to_numpy(object)
    return series.astype(dtype) if dtype == "object" or dtype.endswith("[pyarrow]") else series


def _write_decimals(container: str, numbers: Array, precision: int, scale: int, name: Any) -> Any:
    """Round to `scale` places. With a `precision` of 0 they are Python's own, and have no limit."""
    most = Decimal(f"{'9' * precision}e-{scale}" if precision else "Infinity")
    held = (min(Decimal(repr(abs(v))), most) for v in np.nan_to_num(numbers).tolist())
    cells = [
        None if np.isnan(v) else Decimal(f"{'-' * int(v < 0)}{size:.{scale}f}")
        for v, size in zip(numbers, held, strict=True)
    ]
    if container == "numpy":
        return np.array(cells, object)
    if not precision:
        return pd.Series(cells, dtype=object, name=name)
    if container == "pandas":
        import pyarrow as pa

        dtype = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
        return pd.Series(cells, dtype=pd.ArrowDtype(dtype), name=name)
    series = nw.new_series(str(name or ""), cells, backend=container)  # type: ignore[arg-type]
    return series.cast(nw.Decimal(precision, scale)).to_native()


def _cast(column: Array | Coded, dtype: str, *, takes_gaps: bool) -> tuple[Array, bool]:
    """Return the column's values, and whether the dtype can hold them."""
    kind = dtype_kind(dtype)
    if isinstance(column, Coded):
        values = np.array([*column.values, None], dtype=object)[column.codes]
        if any(map(is_level, column.values)):
            return values, kind == "other" and bool(dtype)
        complete, (low, high) = (column.codes >= 0).all(), whole_limits(dtype) or (1, 0)
        fit = kind == "int" and all(type(v) is int and low <= v <= high for v in column.values)
        if fit and (complete or takes_gaps):  # not by way of floats, which would round the largest
            return values.astype(exact_dtype(dtype)) if complete else values, True
        column = np.array(column.values)[column.codes] if complete else values.astype(float)
    if dtype == "int object" and (column % 1 == 0).all():  # Python's own have no limit
        return np.array([int(value) for value in column], object), True
    if kind in ("bool", "int"):
        with np.errstate(invalid="ignore"):
            cast = column.astype(exact_dtype(dtype))
        if takes_gaps and (gaps := np.isnan(column * 1.0)).any() and (cast == column)[~gaps].all():
            return np.where(gaps, np.array(None), cast.astype(object)), True
        return (cast, True) if (cast == column).all() else (column, False)
    return column, kind == "float"
