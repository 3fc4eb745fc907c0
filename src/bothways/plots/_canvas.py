"""What the pictures share. The user's text is drawn as typed, and never as mathematics."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bothways._data import event
from bothways._data.calendar import UNITS
from bothways._data.descriptions import DateColumn
from bothways._data.target import NO_TARGET
from bothways._data.times import DAY, spelt
from bothways._estimators.base import Estimator
from bothways._estimators.queryable import Queryable
from bothways._util.arrays import Array, dense
from bothways._util.messages import distinct

GRID, _MOST_LEVELS, _BARS = 100, 20, 30


def axes(ax: Any) -> Any:
    """Return the caller's axes, or new ones."""
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def panel_grid(n_panels: int) -> Array:
    """Return new axes, side by side."""
    import matplotlib.pyplot as plt

    across = min(n_panels, 4 if n_panels <= 16 else 6)
    down = -(-n_panels // across)
    size = 3 * across, 2.4 * down
    grid = plt.subplots(down, across, figsize=size, layout="constrained", squeeze=False)[1].ravel()
    for spare in grid[n_panels:]:
        spare.remove()
    return grid[:n_panels]


def bar_edges(samples: Sequence[Array]) -> Array:
    """Cut the range of some numbers into bars, without their outermost 0.5%."""
    low, high = np.quantile(np.concatenate(samples), [0.005, 0.995], method="nearest")
    if (samples[0] % 1 == 0).all() and high - low < 1e9:  # each bar holds as many whole numbers
        width = np.ceil((high - low + 1) / _BARS)
        return np.arange(np.floor(low), high + width + 0.5, width) - 0.5
    return np.histogram_bin_edges([low, high], _BARS)


def titles(ax: Any, x: object, y: object) -> None:
    """Name the axes."""
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)


def legend(ax: Any, handles: Sequence[Any], title: Hashable = None) -> None:
    """List the handles, even those whose labels begin with an underscore."""
    title = None if title is None else str(title)
    drawn = ax.legend(handles, ["-"] * len(handles), title=title, fontsize="small")
    for text, handle in zip(drawn.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)
    drawn.get_title().set_parse_math(False)


def level_ticks(ax: Any, levels: Sequence[Any], shown: Array, axis: Any = None) -> None:
    """Write some of a column's levels along the x axis, or another."""
    labels = np.array(distinct(map(spelt, levels)), object)[shown].tolist()
    slant = {"rotation": 45, "ha": "right"} if len(labels) > 6 or len("".join(labels)) > 24 else {}
    slant = {} if axis is ax.yaxis else slant
    (axis or ax.xaxis).set_ticks(range(len(labels)), labels, parse_math=False, **slant)


def commonest(cells: Array, size: int) -> Array:
    """Choose the levels to draw."""
    counts = np.bincount(cells[~np.isnan(cells)].astype(int), minlength=size)
    return np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])


def read_rows(model: Estimator[Any], X: Any, y: Any) -> tuple[Array, Array]:
    """Encode a table and its labels."""
    batch = model._aligned(X, y).encode(model._fit.schema, model._fit.target).whole()
    return dense(batch.X), batch.y


def position(model: Estimator[Any], column: Hashable) -> int:
    """Locate a modelled column."""
    return event.position(column, model._fit.schema, NO_TARGET)


def span(values: Array) -> Array:
    """Return a grid over the values, and a little beyond."""
    if np.isnan(values).all():
        raise ValueError("X has no value in the column to be drawn.")
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.08 * (high - low) or 1
    return np.linspace(low - margin, high + margin, GRID)


def rows_along(model: Estimator[Any], cells: Array, columns: Any, grid: Array) -> Array:
    """Vary some columns. A joint leaves the others as gaps; else they are typical of `cells`."""
    has_levels = model._fit.schema.has_levels
    rows = np.full((len(grid), len(has_levels)), np.nan)
    for j, column in enumerate([] if isinstance(model, Queryable) else cells.T):
        seen = column[~np.isnan(column)] if not np.isnan(column).all() else np.zeros(1)
        rows[:, j] = np.bincount(seen.astype(int)).argmax() if has_levels[j] else np.median(seen)
    rows[:, columns] = grid
    return rows


class Ruler:
    """Places a column's cells along an axis, which reads as dates where they are."""

    def __init__(self, dates: DateColumn | None) -> None:
        self._dates = dates

    def __call__(self, cells: Array) -> Array:
        """Return numbers as they are, and moments as matplotlib counts them: in days."""
        if not self._dates:
            return cells
        from matplotlib.dates import date2num

        exact = self._dates.form._replace(kind="datetime", unit="us")
        micros, rest = self._dates.decode(np.ravel(cells), exact).micros()
        origin = date2num(np.datetime64(0, "s")) * self._dates.form.has_calendar
        return ((micros + rest) / DAY + origin).reshape(np.shape(cells))

    def label(self, axis: Any) -> None:
        if not self._dates:
            return
        from matplotlib import dates, ticker

        if self._dates.form.has_calendar:
            ends = dates.date2num(np.array(["0001-01-03", "9999-12-30"], "M8[D]"))
            axis.axes.set(**{f"{axis.axis_name}lim": axis.get_view_interval().clip(*ends)})
            axis.axis_date(zone := pd.Timestamp(0, tz=self._dates.form.zone or "UTC").tzinfo)
            axis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
            return
        span = np.ptp(axis.get_view_interval()) * DAY
        unit = next((length for length in UNITS.values() if span >= 2 * length), 1) / DAY
        places = ticker.MaxNLocator(4, integer=True).tick_values(*axis.get_view_interval() / unit)
        axis.set_major_locator(ticker.FixedLocator([place * unit for place in places]))
        axis.set_major_formatter(lambda days, _: _duration(days))


def _duration(days: float) -> str:
    text = spelt(pd.Timedelta(microseconds=round(abs(days) * DAY))).removeprefix("0 days ")
    sign = "-" if days < 0 else ""
    return sign + (text.rstrip("0") if "." in text else text) if days else "0"
