"""Ranges of numbers and sets of levels."""

from collections.abc import Callable, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.table import recode
from bothways._util.arrays import Array, is_whole
from bothways._util.messages import listed, warn


class Spans(NamedTuple):
    """Disjoint ranges that hold both their ends. An open end is the next float inwards."""

    low: Array
    high: Array


type Allowed = Spans | Array  # or a mask of levels
type Region = Mapping[int, Allowed]  # by column


def is_range_or_set(value: Any, levels: Sequence[Any]) -> bool:
    """Tell a range or a set from one value, which may itself be an interval."""
    if isinstance(value, pd.Interval):
        return recode([value], levels)[0] < 0
    return isinstance(value, slice | Set)


def holds(allowed: Allowed, cells: Array) -> Array:
    """Mark the encoded cells that are allowed."""
    if isinstance(allowed, Spans):
        return ((allowed.low <= cells[..., None]) & (cells[..., None] <= allowed.high)).any(-1)
    return allowed[cells.astype(np.intp)]


def overlap(one: Allowed, other: Allowed) -> Allowed:
    """Return what both allow."""
    if isinstance(one, Spans) and isinstance(other, Spans):
        low, high = np.maximum.outer(one.low, other.low), np.minimum.outer(one.high, other.high)
        return Spans(low[low <= high], high[low <= high])
    return np.logical_and(one, other)


def is_empty(allowed: Allowed) -> bool:
    """Say whether nothing is allowed."""
    return not (allowed.low.size if isinstance(allowed, Spans) else allowed.any())


def read_spans(
    value: Any, what: str, step: float = 0, cell: Callable[[Any], Any] = lambda end: end
) -> Spans:
    """Read a range or a set of numbers, forgiving rounding noise about multiples of `step`.

    `cell` turns other values than numbers into them.
    """
    if isinstance(value, Set):
        points = np.unique([_number(cell(point), what, step) for point in value])
        return _require_some(Spans(points, points), value, what)
    low, high, closed = _ends(value, what)
    ends = np.array([-np.inf, np.inf])
    for side, end in enumerate((low, high)):
        ends[side] = ends[side] if end is None else _number(cell(end), what, step)
    ends = np.where(closed | np.isinf(ends), ends, np.nextafter(ends, [np.inf, -np.inf]))
    some = ends[0] <= ends[1] and ends[0] < np.inf and ends[1] > -np.inf
    return _require_some(Spans(*ends[:, None][:, : int(some)]), value, what)


def read_levels(value: Any, levels: Sequence[Any], what: str, order: Sequence[Any] = ()) -> Array:
    """Read a set of levels, or a range of levels that are numbers or have an `order`."""

    def positions(values: Sequence[Any], among: Sequence[Any]) -> Array:
        if ((found := recode(values, among)[:-1]) < 0).any():
            unknown = listed(v for v, at in zip(values, found, strict=True) if at < 0)
            raise ValueError(f"{what} has no level {unknown}; it has {listed(among)}.")
        return found

    if isinstance(value, Set):
        mask = np.isin(np.arange(len(levels)), positions(list(value), levels))
    elif all(isinstance(level, Real | Decimal) for level in levels):
        mask = holds(read_spans(value, what), np.array(levels, float))
        if list(order) != sorted(order):
            warn(f"{what} has numbers in an order of its own, but {value!r} goes by their size.")
    elif isinstance(value, slice) and (order or isinstance(levels[0], pd.Interval)):
        order, ends = order or levels, _ends(value, what)[:2]
        low, high = (None if end is None else int(positions([end], order)[0]) for end in ends)
        mask = np.isin(positions(levels, order), np.arange(len(order))[low:][: _size(low, high)])
    else:
        raise ValueError(
            f"{what} has levels ({listed(levels, 3)}) that {value!r} cannot select from. Give a "
            "set of levels, or fit with an ordered categorical dtype and give a slice of levels."
        )
    return _require_some(mask, value, what)


def _size(low: int | None, high: int | None) -> int | None:
    return None if high is None else max(high + 1 - (low or 0), 0)


def _ends(value: slice | pd.Interval, what: str) -> tuple[Any, Any, Array]:
    if isinstance(value, pd.Interval):
        return value.left, value.right, np.array([value.closed_left, value.closed_right])
    if value.step is not None:
        raise ValueError(f"{what} is given {value!r}, but a range takes no step. Give a set.")
    return value.start, value.stop, np.ones(2, bool)


def _number(value: Any, what: str, step: float) -> float:
    if not isinstance(value, Real | Decimal) or value != value:
        raise ValueError(f"{what} holds numbers, but its range or set holds {value!r}.")
    number = float(str(value) if isinstance(value, np.float32) else value)
    on_grid = step and abs(number) < 2**51 * step and is_whole(number / step)
    return round(round(number / step) * step, 6) if on_grid else number


def _require_some[A: Allowed](allowed: A, value: Any, what: str) -> A:
    if is_empty(allowed):
        raise ValueError(f"{what} is given {value!r}, which is empty or reversed.")
    return allowed
