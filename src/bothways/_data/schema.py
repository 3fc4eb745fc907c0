"""What training learns of a table's columns: names, dtypes, levels and ranges."""

import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property, reduce
from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bothways._data.containers import ORDERED, common_dtype, dtype_kind, whole_limits
from bothways._data.descriptions import (
    WITHHELD,
    DateColumn,
    Description,
    LevelColumn,
    NumberColumn,
    about,
)
from bothways._data.iso import read_iso
from bothways._data.support import Kind, Request
from bothways._data.table import Column, UserTable, as_coded, canonical, level_order, recode
from bothways._data.times import Times
from bothways._util.arrays import Array, dense, row_blocks
from bothways._util.messages import listed
from bothways._util.records import record


class Checks(NamedTuple):
    """One value for each column, or a single one where all columns agree."""

    empty: Array
    bounds: tuple[tuple[int, Array, float], ...]  # the side, -1 or 1; each limit; the tightest
    whole: Array
    zero_or_one: Array
    thresholded: Array
    threshold: Array


def _summed_up(values: Array) -> Array:
    return values[0] if (values == values[0]).all() else values


def column_names(names: Sequence[Hashable] | None, index: Iterable[int]) -> list[Hashable]:
    """Name columns; those of an array are x0, x1, ..."""
    return [f"x{j}" if names is None else canonical(names[j]) for j in index]


@record
class Schema:
    """The columns of the training table. Schemas of parts add up to that of the whole.

    `low` and `high` bound only as many rows as it took to tell that a numeric column varies,
    and are NaN where it is empty. `values` holds the levels of the columns that list theirs;
    a binary column of numbers does not. `filled` counts their observed cells. `dates` describes
    the columns of moments that are read as numbers. A model that needs `complete` rows `takes_gaps`
    in some columns as values, and a new level of those has the code -1. Some columns'
    rare names are `withheld`; any name that they do not list is then their level `WITHHELD`.
    """

    container: str
    names: tuple[Hashable, ...] | None
    dtypes: tuple[str, ...]
    n_rows: int
    kind: Array
    lower: Array
    upper: Array
    threshold: Array
    complete: bool
    low: Array
    high: Array
    zero_one: Array
    values: dict[int, tuple[Any, ...]]
    filled: dict[int, int]
    declared: tuple[int, ...]
    dates: dict[int, DateColumn] = field(default_factory=dict)
    takes_gaps: tuple[int, ...] = ()
    withheld: tuple[int, ...] = ()
    subjects: dict[int, int] = field(
        default_factory=dict
    )  # their columns, and a first fresh number

    @classmethod
    def survey(cls, table: UserTable, request: Request, weight: Array) -> "Schema":
        """Describe a table, reading no more of it than is needed."""
        distinct = set(table.dtypes if table.matrix is None else table.dtypes[:1])
        labels = {dtype: str(dtype) for dtype in distinct}
        uniform = (*labels.values(),) * len(table.dtypes) if len(labels) == 1 else None
        dtypes = uniform or tuple(labels[dtype] for dtype in table.dtypes)
        threshold = request.threshold.copy()
        truth = np.zeros(len(dtypes), bool)
        if not table.is_sparse and "bool" in map(dtype_kind, labels.values()):
            truth = np.array([dtype_kind(dtype) == "bool" for dtype in dtypes])
        threshold[truth & ~np.isnan(threshold)] = 0

        groups = request.kind == Kind.GROUPS
        levelled = groups | (request.kind == Kind.LEVELS)
        as_text = levelled | (request.kind == Kind.BINARY)
        read = {j: read_iso(c) for j, c in table.coded.items() if not (c.declared or as_text[j])}
        times = table.times | {j: c for j, c in read.items() if isinstance(c, Times)}
        dates = {j: DateColumn.of(column) for j, column in times.items() if not levelled[j]}
        recast: dict[int, Column] = {
            j: c.numbers() for j, c in table.coded.items() if c.numeric and not levelled[j]
        }
        recast |= {j: dates[j].encode(c) if j in dates else as_coded(c) for j, c in times.items()}
        if recast:
            table = table.with_columns([recast.get(j, c) for j, c in enumerate(table.columns)])
        coded = table.coded
        for j in np.flatnonzero(levelled).tolist():
            coded[j] = as_coded(table.column(j))
            coded[j] = coded[j]._replace(declared=False) if groups[j] else coded[j]
        values = {
            j: column.values if column.declared else _sorted_levels(column.present())
            for j, column in coded.items()
        }
        for j, fewest in enumerate(request.fewest_levels):
            values[j] = _at_least(fewest, values.get(j, ()), column_names(table.names, [j]))
        values = {j: levels for j, levels in values.items() if levels}
        declared = tuple(j for j in values if coded[j].declared)
        filled = {j: int(np.maximum(weight, 1) @ (coded[j].codes >= 0)) for j in values}
        threshold[list(values)] = np.nan
        low, high, zero_one = _ranges(table, request.kind, threshold, list(values))
        zero_one |= truth
        zero_one[list(dates)] = False
        kind, lower, upper, _, complete, _ = request
        return cls(
            table.container, table.names, dtypes, table.n_rows, kind, lower, upper, threshold,
            complete, low, high, zero_one, values, filled, declared, dates,
        )  # fmt: skip

    @property
    def n_columns(self) -> int:
        return len(self.dtypes)

    @property
    def is_sparse(self) -> bool:
        return self.container.startswith("sparse")

    def named(self, index: Iterable[int] | None = None) -> list[Hashable]:
        return column_names(self.names, range(self.n_columns) if index is None else index)

    @cached_property
    def empty(self) -> Array:
        """Mark the columns in which nothing was seen."""
        return np.isnan(self.low)

    @cached_property
    def binary_numbers(self) -> Array:
        """Mark the columns of numbers that are read as two levels."""
        by_content = (self.kind == Kind.GUESSED) | (self.kind == Kind.ANY)
        binary = (self.kind == Kind.BINARY) | (by_content & self.zero_one)
        binary[list(self.values)] = False
        return binary & ~self.empty

    @cached_property
    def sizes(self) -> Array:
        """Count each column's levels; a column of numbers has none."""
        sizes = 2 * self.binary_numbers
        sizes[list(self.values)] = [len(levels) for levels in self.values.values()]
        return sizes * ~self.empty

    @cached_property
    def has_levels(self) -> Array:
        """Mark the columns that `column` describes as levels."""
        return self.sizes > 0

    @cached_property
    def has_numbers(self) -> Array:
        """Mark the columns of numbers or moments. An empty column has neither these nor levels."""
        return ~self.has_levels & ~self.empty

    @cached_property
    def continuous(self) -> Array:
        """Mark the columns that the model takes for continuous, whatever they hold."""
        return np.isin(self.kind, (Kind.REAL, Kind.GUESSED)) & ~self.has_levels

    @cached_property
    def keeps_resolution(self) -> Array:
        """Mark the columns of numbers or moments that the model draws on their own grid."""
        return np.isin(self.kind, (Kind.ANY, Kind.NUMBERS, Kind.INTEGER)) & ~self.has_levels

    @cached_property
    def constant(self) -> Array:
        """Mark the columns that can take only one value."""
        single = (self.low == self.high) & ~self.has_levels & (self.kind != Kind.AMOUNTS)
        return single | (self.sizes == 1)

    @cached_property
    def checks(self) -> "Checks":
        """What encoding must do to each block of rows, worked out once."""
        thresholded = ~np.isnan(self.threshold)
        sides = (-1, self.lower, self.lower.max()), (1, self.upper, self.upper.min())
        bounds = tuple(
            (side, _summed_up(each), one) for side, each, one in sides if math.isfinite(one)
        )
        marks = (
            self.empty,
            self.kind == Kind.INTEGER,
            self.binary_numbers & ~thresholded,
            thresholded,
        )
        empty, whole, zero_or_one, any_cut = map(_summed_up, marks)
        threshold = _summed_up(self.threshold) if thresholded.any() else self.threshold[0]
        return Checks(empty, bounds, whole, zero_or_one, any_cut, threshold)

    @cached_property
    def keeps_sparse(self) -> bool:
        """Whether the model has formulas for sparse rows; if not, it gets them dense by blocks."""
        discrete = np.isin(self.kind, (Kind.BINARY, Kind.AMOUNTS)).all()
        plain = self.complete or (discrete and not self.constant.any())
        return self.is_sparse or bool(plain and not self.empty.any())

    def levels(self, j: int) -> tuple[Any, ...]:
        """Return the values that the codes 0, 1, ... of a column stand for."""
        if j in self.values:
            truth = dtype_kind(self.dtypes[j]) == "bool"
            return tuple(map(bool, self.values[j])) if truth else self.values[j]
        if not self.binary_numbers[j]:
            return ()
        if dtype_kind(self.dtypes[j]) == "bool":
            return False, True
        below = 0 if np.isnan(self.threshold[j]) else math.floor(self.threshold[j])
        return below, below + 1

    @cached_property
    def pooled(self) -> dict[int, int]:
        """The code of `WITHHELD`, in the columns that have it."""
        return {
            j: self.values[j].index(WITHHELD) for j in self.withheld if WITHHELD in self.values[j]
        }

    def require_names(self, j: int, values: Iterable[Any]) -> None:
        """Refuse to single out a name that may have been withheld."""
        values = [v for v in values if v is not None and v == v] if j in self.withheld else []
        if unknown := list(compress(values, recode(values, self.levels(j)) < 0)):
            raise ValueError(
                f"Column {listed(self.named([j]))} has no level {listed(unknown)}; it has "
                f"{listed(self.levels(j))}. Names that fewer than min_count subjects hold are "
                "withheld: to ask about one, fit with a lower min_count."
            )

    def column(self, j: int) -> Description:
        """Describe a column."""
        if self.has_levels[j]:
            return LevelColumn(self.levels(j), self.pooled.get(j))
        if j in self.dates:
            return self.dates[j]
        return NumberColumn(whole_limits(self.dtypes[j]) if self.keeps_resolution[j] else None)

    def value(self, j: int, cell: float) -> Any:
        """Return what an encoded cell stands for."""
        return self.column(j).values(np.array([cell], float))[0]

    def in_days(self, j: int, cells: Array) -> Array:
        """Restate moments in days, as graphs and ArviZ have them. Other cells stay."""
        return self.dates[j].in_days().recounted(cells, self.dates[j]) if j in self.dates else cells

    def from_days(self, j: int, values: Array) -> Array:
        """Undo `in_days`, and its rounding."""
        if j not in self.dates:
            return values
        whole = np.rint(cells := self.dates[j].recounted(values, self.dates[j].in_days()))
        return np.where(np.abs(cells - whole) < 1e-5 + 4 * np.spacing(np.abs(whole)), whole, cells)

    @cached_property
    def ordered(self) -> Array:
        """Mark the columns of levels whose dtype puts them in order."""
        ordered = np.zeros(self.n_columns, bool)
        ordered[[j for j in self.declared if self.dtypes[j] in ORDERED]] = True
        return ordered & (self.kind != Kind.GROUPS) & ~self.empty

    def with_units(self) -> "Schema":
        """Choose what each column of moments is counted in, unless an earlier fit has."""

        def counted(j: int, column: DateColumn) -> DateColumn:
            if self.complete:
                return column.in_natural_unit()
            # Days are the same for any rows, so that fits on parts of a table can be pooled.
            return column.in_steps() if self.keeps_resolution[j] else column.in_days()

        open_columns = (j for j, c in self.dates.items() if not (c.unit or self.empty[j]))
        return self.counted_as({j: counted(j, self.dates[j]) for j in open_columns})

    def counted_as(self, dates: dict[int, DateColumn]) -> "Schema":
        """Describe some columns of moments otherwise."""
        if not dates:
            return self
        ends = np.array([self.low, self.high])
        for j in dates.keys() & self.dates.keys():
            if not self.empty[j]:
                ends[:, j] = dates[j].recounted(ends[:, j], self.dates[j])
        return replace(self, low=ends[0], high=ends[1], dates=self.dates | dates)

    def positions(self, names: Sequence[Hashable] | None, count: int, owner: str) -> Array | None:
        """Locate the training columns among others; None where they are already in order."""
        if self.names is None or names is None:
            if count != self.n_columns:
                raise ValueError(
                    f"X has {count} features, but {owner} is expecting {self.n_columns} "
                    "features as input."
                )
            return None
        if names == self.names:
            return None
        position = {canonical(name): j for j, name in enumerate(names)}
        if absent := [name for name in self.named() if name not in position]:
            raise ValueError(
                f"X lacks the training column {listed(absent)}. "
                "If its values are unknown, add it and leave it empty."
            )
        return np.array([position[name] for name in self.named()])

    def reordered(self, order: Array) -> "Schema":
        """Take the columns, or some of them, in another order."""
        moved = {int(old): new for new, old in enumerate(order)}
        per_column = ("kind", "lower", "upper", "threshold", "low", "high", "zero_one")
        return replace(
            self,
            names=tuple(self.named(order)),
            dtypes=tuple(self.dtypes[j] for j in order),
            values={moved[j]: levels for j, levels in self.values.items() if j in moved},
            filled={moved[j]: count for j, count in self.filled.items() if j in moved},
            declared=tuple(moved[j] for j in self.declared if j in moved),
            subjects={moved[j]: start for j, start in self.subjects.items() if j in moved},
            dates={moved[j]: column for j, column in self.dates.items() if j in moved},
            **{field: getattr(self, field)[order] for field in per_column},
        )

    def __add__(self, other: "Schema") -> "Schema":
        values = {j: self._pooled_levels(other, j) for j in sorted({*self.values, *other.values})}
        dates = {
            j: c for j in sorted({*self.dates, *other.dates}) if (c := self._pooled_dates(other, j))
        }
        other, dtypes = other.counted_as(dates), list(self.dtypes)
        if self.container == other.container and self.dtypes != other.dtypes:
            dtypes = [
                b if self.empty[j] else a if other.empty[j] or j in dates else common_dtype(a, b)
                for j, (a, b) in enumerate(zip(dtypes, other.dtypes, strict=True))
            ]
        for j, levels in values.items():
            if not any(part.ordered[j] and part.values[j] == levels for part in (self, other)):
                dtypes[j] = ORDERED.get(dtypes[j], dtypes[j])
        threshold = np.where(self.empty, other.threshold, self.threshold)
        return replace(
            self,
            dtypes=tuple(dtypes),
            dates=dates,
            n_rows=self.n_rows + other.n_rows,
            subjects=dict(sorted([*self.subjects.items(), *other.subjects.items()])),
            threshold=threshold,
            low=np.fmin(self.low, other.low),
            high=np.fmax(self.high, other.high),
            zero_one=self.zero_one & other.zero_one,
            values=values,
            filled={j: self.filled.get(j, 0) + other.filled.get(j, 0) for j in values},
            declared=tuple(sorted({*self.declared, *other.declared})),
        )

    def _pooled_dates(self, other: "Schema", j: int) -> DateColumn | None:
        parts = [part.dates.get(j) for part in (self, other) if not part.empty[j]]
        if not (found := [column for column in parts if column]):
            return None if parts else self.dates.get(j) or other.dates[j]
        with about(self.named([j])[0]):
            if len(found) < len(parts):
                raise ValueError(
                    f"holds {found[0].form.noun} in one part of the data and numbers in another."
                )
            return reduce(operator.add, found)

    def _pooled_levels(self, other: "Schema", j: int) -> tuple[Any, ...]:
        parts = (self, other)
        union = dict.fromkeys(level for part in parts for level in part.values.get(j, ()))
        if any(j not in part.values and not part.empty[j] for part in parts):
            held = "dates" if j in self.dates or j in other.dates else "numbers"
            raise ValueError(
                f"Column {listed(self.named([j]))} holds {held} in one part of the data and "
                f"levels ({listed(union, 3)}) in another. Give it one dtype throughout."
            )
        for part in parts:
            if j in part.declared and len(part.values[j]) == len(union):
                return part.values[j]
        return _sorted_levels(union)


def _sorted_levels(values: Iterable[Any]) -> tuple[Any, ...]:
    # A column of whole numbers turns to floats wherever it has a gap.
    values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return tuple(sorted(values, key=level_order))


def _at_least(fewest: int, levels: tuple[Any, ...], name: list[Hashable]) -> tuple[Any, ...]:
    if all(isinstance(level, int) and level >= 0 for level in levels):
        return tuple(range(max(fewest, max(levels) + 1))) if levels else ()
    if len(levels) < fewest:
        raise ValueError(
            f"min_categories adds codes 0, 1, ..., but column {listed(name)} holds "
            f"{listed(levels, 3)}. List its levels in a categorical dtype."
        )
    return levels


def _ranges(
    table: UserTable, kind: Array, threshold: Array, coded: list[int]
) -> tuple[Array, Array, Array]:
    """Scan rows until every column is known to vary, and whether it holds only 0 and 1."""
    n_columns = len(kind)
    if table.is_sparse:  # its columns are taken as they come, however rarely used
        return np.zeros(n_columns), np.full(n_columns, np.inf), kind == Kind.BINARY
    low, high = np.full((2, n_columns), np.nan)
    zero_one = (kind == Kind.GUESSED) | ((kind == Kind.BINARY) & np.isnan(threshold))
    zero_one[coded] = False
    undecided = np.arange(n_columns)
    for rows in row_blocks(table.n_rows, n_columns):
        block = dense(table.numbers(rows))
        block = block if len(undecided) == n_columns else block[:, undecided]
        low[undecided] = np.fmin(low[undecided], np.fmin.reduce(block))
        high[undecided] = np.fmax(high[undecided], np.fmax.reduce(block))
        if zero_one.any():
            zero_one[undecided] &= ((block == 0) | (block == 1) | np.isnan(block)).all(0)
        one_sided = (low > threshold) | (high <= threshold)
        undecided = np.flatnonzero(~(low < high) | zero_one | one_sided)
        if not undecided.size:
            break
    return low, high, zero_one


def locate(columns: Sequence[Hashable], names: Sequence[Hashable], what: str) -> list[int]:
    """Find columns by name or, where no name is a whole number, by position."""
    position: dict[Hashable, int] = {name: j for j, name in enumerate(names)}
    if tuple(columns) in position:  # one name of several levels
        return [position[tuple(columns)]]
    if not any(isinstance(name, Integral) for name in names):
        position |= {j: j for j in range(len(names))}
    if unknown := [name for name in columns if name not in position]:
        raise ValueError(
            f"{what} is given for column {listed(unknown)}, but the columns are {listed(names)}."
        )
    return [position[name] for name in columns]
