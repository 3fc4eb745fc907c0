"""The user's table as columns of numbers, coded values and moments."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bothways._data.times import Times, is_moment, read_moments, spelt
from bothways._util.arrays import Array, Matrix, take_rows
from bothways._util.messages import listed

_MOST_EXPLAINED = 12  # columns, beyond which an error only names them


class CellError(TypeError, ValueError):
    """A column that cannot be read; scikit-learn expects a TypeError of some."""


class Coded(NamedTuple):
    """A column of text or categories, as positions in `values`; -1 is a gap."""

    codes: Array
    values: tuple[Any, ...]
    declared: bool = False  # the dtype lists the values, so unused ones count too
    numeric: bool = False  # whole numbers with gaps, which floats would run together

    def numbers(self) -> Array:
        """Return the values as floats, with NaN for anything else."""
        numbers = [value if isinstance(value, Real | Decimal) else np.nan for value in self.values]
        return np.array([*numbers, np.nan], dtype=float)[self.codes]

    def present(self) -> tuple[Any, ...]:
        """Return the values that occur."""
        counts = np.bincount(self.codes + np.intp(1), minlength=len(self.values) + 1)[1:]
        return tuple(value for value, count in zip(self.values, counts, strict=True) if count)


type Column = Array | Coded | Times
type Faults = tuple[tuple[Hashable, str], ...]  # of columns: the name, and what is wrong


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
    faults: Faults = ()  # these columns are left empty, for whoever uses them to refuse
    originals: Sequence[Any] = ()  # the user's own Series or arrays, which `columns` are read from

    @property
    def is_sparse(self) -> bool:
        return self.container.startswith("sparse")

    @property
    def coded(self) -> dict[int, Coded]:
        return {j: column for j, column in enumerate(self.columns) if isinstance(column, Coded)}

    @property
    def times(self) -> dict[int, Times]:
        return {j: column for j, column in enumerate(self.columns) if isinstance(column, Times)}

    def column(self, j: int) -> Column:
        if sparse.issparse(self.matrix):
            return self.matrix[:, [j]].toarray()[:, 0]
        return self.columns[j] if self.matrix is None else self.matrix[:, j]

    def numbers(self, rows: slice) -> Matrix:
        """Return rows as float64, with codes for coded columns. Moments must be counted first."""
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
        originals = [self.originals[j] for j in order] if self.originals else ()
        columns = [self.column(j) for j in order]
        return replace(self.with_columns(columns), dtypes=dtypes, originals=originals)

    def take(self, keep: Array) -> "UserTable":
        """Keep the rows that a mask marks."""
        if keep.all():
            return self
        matrix = None if self.matrix is None else self.matrix[keep]
        columns = [take_cells(column, keep) for column in self.columns]
        return replace(
            self, n_rows=int(keep.sum()), matrix=matrix, columns=columns, index=None, originals=()
        )

    def with_columns(self, columns: Sequence[Column]) -> "UserTable":
        return replace(self, matrix=None, columns=columns)


def take_cells(column: Column, keep: Array) -> Column:
    """Keep the cells that a mask marks."""
    if isinstance(column, Times):
        return column.take(keep)
    return column._replace(codes=column.codes[keep]) if isinstance(column, Coded) else column[keep]


def is_missing(column: Column) -> Array:
    """Mark the gaps of a column."""
    if isinstance(column, Times):
        return np.isnat(column.elapsed)
    return column.codes < 0 if isinstance(column, Coded) else np.isnan(column)


def as_coded(column: Column) -> Coded:
    """Code a column by its distinct values, whatever they are."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, Times):
        codes, distinct = pd.factorize(column.elapsed)
        moments = column._replace(elapsed=distinct).as_pandas()
        return Coded(compact(codes, len(moments)), tuple(moments))
    if column.dtype.kind in "iu" and len(column):
        low, high = int(column.min()), int(column.max())
        if high - low < 100:  # small codes need no hashing
            return Coded((column - low).astype(np.int8), tuple(range(low, high + 1)))
    codes, values = pd.factorize(column)
    return Coded(compact(codes, len(values)), tuple(values.tolist()))


def as_times(column: Coded) -> Times:
    """Spell out a coded column of moments."""
    return read_moments([*column.values, None]).take(column.codes)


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
    return isinstance(value, str | pd.Interval) or is_moment(value)


def level_order(value: Any) -> tuple[bool, bool, Any]:
    """Sort numbers before intervals, and intervals before text."""
    return isinstance(value, str), isinstance(value, pd.Interval), value


def recode(values: Sequence[Any], levels: Sequence[Any]) -> Array:
    """Find values among levels, -2 for an unknown one. Intervals and dates go by their text too."""
    if values == levels:
        return compact(np.append(np.arange(len(levels)), -1), len(levels))
    position = {spelt(v): code for code, v in enumerate(levels) if _has_text(v)}
    position |= {level: code for code, level in enumerate(levels)}
    found = (position.get(v, position.get(spelt(v), -2) if _has_text(v) else -2) for v in values)
    return compact(np.array([*found, -1]), len(levels))


def _has_text(value: Any) -> bool:
    return not isinstance(value, str | int | float) and is_level(value)


def refuse(faults: Faults) -> None:
    """Raise one error that names every column with a fault."""
    if not (said := dict(faults)):
        return
    lines, names = list(said.values()), list(said)
    if len(lines) > _MOST_EXPLAINED:
        lines[_MOST_EXPLAINED:] = [f"Nor can {listed(names[_MOST_EXPLAINED:], len(names))}."]
    heading = [f"{len(names)} columns cannot be read."] * (len(names) > 1)
    raise CellError("\n".join(heading + lines))
