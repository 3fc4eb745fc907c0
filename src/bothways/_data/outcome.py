"""A y of numbers or dates. It is read as one more column, the last, and written back alone."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bothways._data.censoring import SidedSet, read_sides
from bothways._data.containers import dtype_kind, exact_dtype, whole_limits, write_column
from bothways._data.descriptions import DateColumn, NumberColumn, about
from bothways._data.groups import Grouping
from bothways._data.iso import read_iso
from bothways._data.panels import require_groups
from bothways._data.partitions import read_sample
from bothways._data.reading import is_dask, read_column, read_table
from bothways._data.roles import Roles
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema, column_names
from bothways._data.subjects import find_grouping, group_identifiers
from bothways._data.support import Request, Support
from bothways._data.table import CellError, Coded, Column, UserTable, as_coded, is_level
from bothways._data.target import NO_LABELS, as_vector, warn_if_shuffled
from bothways._data.training import Survey, TrainingSet
from bothways._data.training_set import training_rows
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn
from bothways._util.records import field_values, record


@dataclass(frozen=True)
class OutcomeSurvey(Survey):
    """That of X, with the schema of the encoded rows, whose last column is y."""

    joined: Schema
    outcome: "Outcome"
    groups: list[int]
    roles: Roles


def read_with_outcome(
    X: Any, y: Any, censored: Any, sample_weight: Any, groups: Any, exposure: Any, monotone: Any
) -> tuple[OutcomeSurvey, Rows]:
    """Survey and encode a training set, without the rows whose y is a gap."""
    sample = read_sample(X, y, sample_weight, read=with_outcome, censored=censored)
    width = len(sample.header.dtypes) + is_dask(X)
    inputs = column_names(sample.header.names, range(width - 1))
    roles = Roles.read(inputs, exposure, monotone)
    supports: Any = [(slice(None), Support()), (slice(-1, None), Support("numbers"))]
    table = sample.part().table
    grouping = find_grouping(table, groups, n_inputs=width - 1, but=roles.columns)
    if len(grouping.names) < len(grouping.keys):
        raise TypeError(f"groups must name columns, or list nested ones; got {groups!r}.")
    spared = {*roles.columns, width - 1} - {*grouping.names}
    names_of_groups = [j for j in group_identifiers(table, grouping) if j not in spared]
    grouping = _where_y_varies(grouping, table)
    supports.append((np.array(names_of_groups, int), Support("groups")))
    survey = sample.survey(Request.of(supports, width))
    if survey.schema.n_rows and survey.schema.empty[-1]:
        raise ValueError("Input y contains NaN or None only: no row has a value.")
    survey, rows = training_rows(sample, survey, False)
    roles.check(survey.schema)
    if grouping.keys:
        require_groups(sample, survey.schema, grouping, whole=False)
        grouping.announce(survey.schema, "each has an effect, and a new one gets a wider interval")
    if n_gaps := rows.sum(_count_gaps):
        warn(f"{n_gaps:,} rows whose y is missing are set aside: they say nothing of P(y | x).")
    joined, names = survey.schema, sample.header.names if is_dask(X) else read_table(X).names
    of_X = replace(joined.reordered(np.arange(width - 1)), names=names)
    parts = field_values(replace(survey, schema=of_X))
    parts |= {"joined": joined, "outcome": Outcome.of(joined, y), "roles": roles}
    return OutcomeSurvey(**parts, groups=grouping.names), _Answered(rows)


def _where_y_varies(grouping: Grouping, table: UserTable) -> Grouping:
    """Leave out groups whose rows all repeat one y: their effects cannot be told from noise."""
    if not grouping.keys:
        return grouping
    y = as_coded(table.column(-1)).codes
    for depth, codes in enumerate(grouping.codes(table)):
        pairs = np.column_stack([codes, y])[(y >= 0) & (codes >= 0)]
        if len(np.unique(pairs, axis=0)) == len(np.unique(pairs[:, 0])) < len(pairs):
            name = listed(column_names(table.names, grouping.keys[depth]))
            fault = f"y has one value in each group of column {name}. Keep one row of each"
            if grouping.is_declared:
                raise ValueError(f"{fault}, and drop the column from groups.")
            warn(f"{fault}, or the intervals will be too narrow.")
            return replace(grouping, keys=grouping.keys[:depth])
    return grouping


def _count_gaps(batch: Batch) -> int:
    return int(np.isnan(batch.X[:, -1]).sum())


def _read_outcome(y: Any, n_rows: int) -> tuple[Column, Any, Any]:
    if y is None:
        raise ValueError("A Regressor requires y to be passed, but the target y is None.")
    y, name, _ = as_vector(y)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)} values.")
    column, dtype = read_column(y, "y")
    if isinstance(column := read_iso(column), Coded):
        if text := list(filter(is_level, column.present())):
            raise CellError(
                f"y holds {listed(text, 3)}, and a Regressor predicts numbers or dates. Convert "
                "it with pandas.to_numeric or pandas.to_datetime, or use a classifier."
            )
        dtype, column = dtype if column.numeric else "float64", column.numbers()
    if isinstance(column, np.ndarray) and np.isinf(column).any():
        raise ValueError("Input y contains infinity. Mark unknown values as NaN.")
    return column, dtype, "y" if name is None else name


def with_outcome(X: Any, y: Any, sample_weight: Any, censored: Any = None) -> TrainingSet:
    """Read a table with y as its last column."""
    if (table := read_table(X)).is_sparse:
        raise TypeError("A Regressor needs dense data, and X is sparse. Pass X.toarray().")
    column, dtype, name = _read_outcome(y, table.n_rows)
    warn_if_shuffled(X, y=y, sample_weight=sample_weight, censored=censored)
    every = range(len(table.dtypes))
    table = replace(
        table.with_columns([*map(table.column, every), column]),
        names=(*column_names(table.names, every), name),
        dtypes=[*table.dtypes, dtype],
    )
    sample = TrainingSet.read(table, NO_LABELS, sample_weight)
    if censored is None:
        return sample
    return SidedSet.of(sample, read_sides(censored, as_coded(column).codes >= 0))


@dataclass(frozen=True)
class _Answered(Rows):
    rows: Rows

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        return self.rows.sum(lambda batch: function(answered(batch)), cells_per_row)

    def whole(self) -> Batch:
        return answered(self.rows.whole())


def answered(batch: Batch) -> Batch:
    """Keep the rows that have a y."""
    return batch.take(~np.isnan(batch.X[:, -1]))


@record
class Outcome:
    """How y is encoded, and how it is handed back."""

    name: Any
    container: str
    dtype: str
    dates: DateColumn | None

    @classmethod
    def of(cls, schema: Schema, y: Any) -> "Outcome":
        """Describe the last column of a schema, which came from `y`."""
        container = "pandas" if hasattr(y, "iloc") else "numpy"
        if nw.dependencies.is_into_series(y) and not isinstance(y, np.ndarray):
            container = as_vector(y)[2]
        last = schema.n_columns - 1
        return cls(schema.named([last])[0], container, schema.dtypes[last], schema.dates.get(last))

    def encode(self, y: Any, n_rows: int) -> Array:
        with about(self.name):
            return (self.dates or NumberColumn()).encode(_read_outcome(y, n_rows)[0]).astype(float)

    def thresholds(self, at: Any) -> Array:
        """Encode one value of y, or several. Numbers may be infinite."""
        values, cells = at if pd.api.types.is_list_like(at) else [at], np.empty(0)
        with suppress(TypeError, ValueError):
            cells = self.encode(pd.Series(values), len(values)) if self.dates else np.array(values)
        if (
            cells.dtype.kind not in "iuf"
            or cells.ndim != 1
            or not cells.size
            or np.isnan(cells).any()
        ):
            kind = self.dates.form.noun if self.dates else "numbers"
            raise ValueError(f"at must hold {kind}, as y does, and no gap; got {at!r}.")
        return cells.astype(float)

    def means(self, cells: Array) -> Array:
        """Return numbers as they are, and moments as an array of their own type."""
        if not self.dates:
            return cells
        return self.dates.decode(cells.ravel()).as_pandas().to_numpy().reshape(cells.shape)

    def values(self, cells: Array) -> Array:
        """Return an array of values that y can hold."""
        if self.dates or (kind := dtype_kind(self.dtype)) == "other":
            return self.means(cells)
        if kind == "float":
            return cells.astype(np.float32) if "32" in self.dtype else cells
        return self._held(cells).astype(exact_dtype(self.dtype))

    def column(self, cells: Array, index: Any) -> Any:
        """Return values in the container and dtype of training."""
        column = self.dates.decode(cells) if self.dates else self._held(cells)
        written = write_column(self.container, column, self.dtype, self.name)
        return (
            written.set_axis(index)
            if index is not None and isinstance(written, pd.Series)
            else written
        )

    def amounts(self, cells: Array) -> Array:
        """Return numbers as they are, and moments in days."""
        return (
            self.dates.in_days().recounted(cells.ravel(), self.dates).reshape(cells.shape)
            if self.dates
            else cells
        )

    def parts(self, cells: Array) -> Array:
        """Restate a baseline and what is added to it, (rows, parts), as `amounts`."""
        return np.diff(self.amounts(cells.cumsum(1)), prepend=0) if self.dates else cells

    def _held(self, cells: Array) -> Array:
        return NumberColumn(whole_limits(self.dtype)).held(cells)
