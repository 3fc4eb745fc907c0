"""What a dict says of one new row: values, ranges and sets, of columns and of the class."""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from bothways._data.containers import ORDERED
from bothways._data.descriptions import about
from bothways._data.encoding import Encoded
from bothways._data.reading import read_column, read_table
from bothways._data.region import (
    Allowed,
    Region,
    holds,
    is_empty,
    is_range_or_set,
    overlap,
    read_levels,
    read_spans,
)
from bothways._data.schema import Schema
from bothways._data.table import CellError, Coded, Column, UserTable, canonical
from bothways._data.target import Target, read_labels
from bothways._util.arrays import Array
from bothways._util.messages import listed, no_such_column, warn

CLASS = -1  # the target's position among the columns


@dataclass(frozen=True)
class Event:
    """Rows that have these cells, lie in this region and belong to one of these classes."""

    X: Array  # (alternatives, columns), with gaps
    region: Region  # of columns that are gaps in X
    classes: Array  # a mask

    @property
    def columns(self) -> list[int]:
        """Those that it says something of."""
        return [*np.flatnonzero(~np.isnan(self.X[0])).tolist(), *self.region]

    @classmethod
    def read(
        cls,
        values: Any,
        schema: Schema,
        target: Target,
        argument: str,
        steps: Mapping[Hashable, float],
    ) -> Self:
        """Read the dict that the user gave as `argument`; `steps` are columns' resolutions."""
        if not isinstance(values, Mapping):
            raise TypeError(f"{argument} must be a dict of column to value; got {values!r}.")
        cells, region = np.full((1, schema.n_columns), np.nan, object), dict[int, Allowed]()
        classes = np.ones(len(target.classes), bool)
        for name, value in values.items():
            if isinstance(value, list | tuple | range | np.ndarray):
                raise CellError(
                    f"{argument} takes for {name!r} one value, a slice for a range, or a set of "
                    f"levels; got {value!r}."
                )
            if (j := position(name, schema, target)) == CLASS:
                classes = _read_classes(value, target)
            elif is_range_or_set(value, schema.levels(j)):
                schema.require_names(j, value if isinstance(value, Set) else ())
                region[j] = _read_allowed(value, schema, j, steps.get(canonical(name), 0))
            else:
                schema.require_names(j, [value])
                cells[0, j] = read_cell(schema, j, value)
        return cls(_encode(cells, schema), region, classes)

    @property
    def is_certain(self) -> bool:
        return bool(np.isnan(self.X).all() and not self.region and self.classes.all())

    def __and__(self, other: "Event") -> "Event":
        """Join two events that fix different cells. One that lies outside a region gets no row."""
        X, region = np.where(np.isnan(self.X), other.X, self.X), dict(self.region)
        for j, allowed in other.region.items():
            region[j] = overlap(region[j], allowed) if j in region else allowed
        possible = np.full(len(X), not any(map(is_empty, region.values())))
        for j in [j for j in region if not np.isnan(X[0, j])]:
            possible &= holds(region.pop(j), X[:, j])
        return Event(X, region, self.classes & other.classes & possible[:, None])

    @classmethod
    def each(cls, j: int, cells: Array, like: "Event") -> Self:
        """Make one alternative for each value of a column, or for each class."""
        X, classes = np.full((len(cells), like.X.shape[1]), np.nan), np.ones_like(like.classes)
        if j == CLASS:
            return cls(X, {}, cells[:, None] == np.arange(len(classes)))
        X[:, j] = cells
        return cls(X, {}, classes)


def position(name: Hashable, schema: Schema, target: Target) -> int:
    """Locate a modelled column, or the target."""
    names, name = schema.named(), canonical(name)
    is_target = target.name is not None and name == target.name
    if name not in names:
        if is_target:
            return CLASS
        known = names if target.name is None else [target.name, *names]
        raise no_such_column([name], known)
    if is_target:
        raise ValueError(
            f"{name!r} names both a column and the target. Fit with a y of another name."
        )
    if schema.empty[j := names.index(name)]:
        raise ValueError(
            f"Column {name!r} was entirely missing in training, or is an identifier, "
            "so it is not modelled. To keep the names of groups, fit a Chain with groups=None."
        )
    return j


def read_cell(schema: Schema, j: int, value: Any) -> Any:
    """Count a moment as its column does. Any other value stays as it is."""
    if j not in schema.dates:
        return value
    with about(schema.named([j])[0]):
        return schema.dates[j].cell(value)


def _read_classes(value: Any, target: Target) -> Array:
    classes = target.classes.tolist()
    if is_range_or_set(value, classes):
        order = target.categories if target.dtype in ORDERED else ()
        return read_levels(value, classes, repr(target.name), order)
    label = np.full(1, None)
    label[0] = value
    (code,) = target.encode(read_labels(label))
    return (np.arange(len(classes)) == code) | (code < 0)


def _read_allowed(value: Any, schema: Schema, j: int, step: float) -> Allowed:
    what, levels = f"Column {listed(schema.named([j]))}", schema.levels(j)
    if not levels:
        if schema.continuous[j] and not schema.constant[j] and isinstance(value, Set) and value:
            warn(
                f"{what} is modelled as continuous, so a set of its values has no probability. "
                "Give a range, or fit it with Histogram, Poisson or a categorical dtype."
            )
        # A date is exactly on its step or off it, so nothing is forgiven.
        return read_spans(
            value, what, step * (j not in schema.dates), partial(read_cell, schema, j)
        )
    if not (isinstance(value, set | frozenset) or np.isnan(schema.threshold[j])):
        spans, cut = read_spans(value, what), schema.threshold[j]
        # Whether a number lies above the threshold is all that is known of it.
        whole_side = spans.low[0] <= levels[0] or cut < spans.low[0] <= levels[1]
        if not (whole_side and spans.high[0] in (np.inf, cut, *levels)):
            raise ValueError(f"{what} is read only as above {cut:g} or not; got {value!r}.")
    return read_levels(value, levels, what, levels if schema.dtypes[j] in ORDERED else ())


def _encode(cells: Array, schema: Schema) -> Array:
    if not schema.values and all(isinstance(value, Real) for value in cells[0]):
        table = read_table(cells.astype(float))
    else:
        columns = [_column(cell, schema, j) for j, cell in enumerate(cells.T)]
        table = UserTable("numpy", None, schema.dtypes, 1, None, columns)
    # `read_cell` has counted the dates already.
    encoded = Encoded(table, replace(schema, dates={}) if schema.dates else schema)
    encoded.refuse_unseen()
    return encoded[:]


def _column(cell: Array, schema: Schema, j: int) -> Column:
    if not isinstance(cell[0], float):
        return read_column(cell, f"column {listed(schema.named([j]))}")[0]
    is_gap = j in schema.values and cell[0] != cell[0]
    return Coded(np.full(1, -1), schema.levels(j)) if is_gap else cell.astype(float)
