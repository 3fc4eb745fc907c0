"""The labels: their classes, their type, and their codes."""

from collections.abc import Hashable
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from bothways._data.containers import common_dtype, dtype_kind, write_column
from bothways._data.reading import as_array, is_dask, read_column
from bothways._data.table import CellError, Coded, as_coded, is_level, level_order, recode
from bothways._data.times import is_moment, spelt
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn
from bothways._util.records import record


class Labels(NamedTuple):
    """A view of the user's y."""

    column: Coded
    name: Hashable
    container: str
    dtype: str


class _Nothing(Enum):
    LABELS = 0


NO_LABELS = _Nothing.LABELS  # stands for y where there is only a P(x)


def read_labels(y: Any, n_rows: int | None = None) -> Labels:
    """Read a Series or anything that NumPy takes for a 1-D array."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    if y is NO_LABELS:
        return Labels(Coded(np.zeros(n_rows or 0, np.int8), (0,)), None, "numpy", "int64")
    y, name, container = as_vector(y)
    if n_rows is not None and len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)} labels.")
    column, dtype = read_column(y, "y")
    column = as_coded(column)
    if column.values and is_moment(column.values[0]):
        raise CellError(
            f"y holds dates or times ({listed(map(spelt, column.values), 2)}), and a class is "
            "text, a boolean or a whole number. Derive one, or predict it with a Regressor."
        )
    return Labels(column, "y" if name is None else name, container, str(dtype))


def as_vector(y: Any) -> tuple[Any, Hashable, str]:
    """Return y as a Series or a 1-D array, with its name and its container."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, pd.Series):
        name, container = y.name, "pandas"
    elif not isinstance(y, np.ndarray) and nw.dependencies.is_into_series(y):
        y = nw.from_native(y, series_only=True)
        name, container = y.name or None, str(y.implementation)
    elif isinstance(y, pd.api.extensions.ExtensionArray):
        y, name, container = pd.Series(y), None, "pandas"
    else:
        masked = isinstance(y, np.ma.MaskedArray) and y.mask.any()
        y, name, container = _raveled(as_array(y.astype(object) if masked else y)), None, "numpy"
    return y, name, container


def warn_if_shuffled(X: Any, **others: Any) -> None:
    """Warn where pandas would pair the rows otherwise than by position."""
    for name, other in others.items():
        if not (
            isinstance(other, pd.Series | pd.DataFrame)
            and hasattr(X, "columns")
            and hasattr(X, "loc")
        ):
            continue
        mine, theirs = X.index.compute() if is_dask(X) else X.index, other.index
        if not mine.equals(theirs) and mine.is_unique and mine.isin(theirs).all():
            warn(
                f"X and {name} have the same index in different orders, but their rows are paired "
                f"by position. Pass {name}.loc[X.index], or {name}.to_numpy() if that is meant."
            )


def _raveled(y: Array) -> Array:
    if y.ndim == 2 and y.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        return y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array with one label a row, got shape {y.shape}.")
    return y


@record
class Target:
    """The classes, in sorted order, and how to hand labels back as they came."""

    name: Hashable
    classes: Array
    container: str
    dtype: str
    categories: tuple[Any, ...] = ()  # of a categorical dtype, used or not

    @classmethod
    def survey(cls, labels: Labels) -> "Target":
        """Find the classes that occur."""
        column = labels.column
        classes = _sorted_classes(column.present(), labels.dtype)
        declared = column.values if column.declared else ()
        return cls(labels.name, classes, labels.container, labels.dtype, declared)

    def __add__(self, other: "Target") -> "Target":
        if not len(self.classes) or not len(other.classes):
            return self if len(self.classes) else other
        same = self.container == other.container
        dtype = common_dtype(self.dtype, other.dtype) if same else self.dtype
        categories = tuple(dict.fromkeys(self.categories + other.categories))
        return replace(self, dtype=dtype, categories=categories).including(other.classes)

    def including(self, classes: Array) -> "Target":
        """Add classes."""
        union = {*self.classes.tolist(), *classes.tolist()}
        return replace(self, classes=_sorted_classes(tuple(union), self.dtype))

    def encode(self, labels: Labels) -> Array:
        """Return each row's class index, or -1 where it has no label."""
        column = labels.column
        codes = recode(column.values, self.classes.tolist())[column.codes]
        if (codes == -2).any():
            unknown = [column.values[code] for code in np.unique(column.codes[codes == -2])]
            raise ValueError(
                f"{self.name!r} has no class {listed(unknown)}; it has {listed(self.classes)}."
            )
        return codes

    def decode(self, y: Array, index: Any = None) -> Any:
        """Turn class indices into labels, in the container and dtype of training."""
        classes = self.classes.tolist()
        values = tuple(dict.fromkeys((*self.categories, *classes)))
        codes = np.array([values.index(label) for label in classes])[y]
        labels = write_column(self.container, Coded(codes, values), self.dtype, self.name)
        return labels.set_axis(index) if index is not None and hasattr(labels, "iloc") else labels

    @property
    def coordinate(self) -> list[Any]:
        """Name the classes for xarray, where booleans would act as a mask."""
        return [str(c) if isinstance(c, bool | pd.Interval) else c for c in self.classes.tolist()]


NO_TARGET = Target(None, np.zeros(1, int), "numpy", "int64")


def _sorted_classes(values: tuple[Any, ...], dtype: str) -> Array:
    text = list(map(is_level, values))
    if any(text):
        if not all(text):
            raise ValueError(f"Unknown label type: y mixes text and numbers ({listed(values)}).")
        return np.array(sorted(values, key=level_order), dtype=str if dtype[1:2] == "U" else object)
    classes = np.array(sorted(values))
    if classes.dtype.kind == "f":
        if np.isinf(classes).any():
            raise ValueError("Input y contains infinity. A missing label is None or NaN.")
        if (fractional := classes[classes % 1 != 0]).size:
            raise ValueError(
                f"Unknown label type: y is continuous (it holds {fractional[0]}), "
                "and a classifier needs classes."
            )
    exact = dtype if dtype in np.sctypeDict else dtype_kind(dtype)
    if exact in ("object", "other") or (classes.astype(exact) != classes).any():
        return classes
    return classes.astype(exact)
