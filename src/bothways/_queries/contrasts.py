"""How the mean prediction over some rows changes when columns are set to other values."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bothways._data.descriptions import DateColumn
from bothways._data.event import Event, position
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.target import NO_TARGET
from bothways._data.times import spelt
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array, level_codes
from bothways._util.messages import listed

SCALES = ("difference", "ratio", "odds_ratio")
_REACH = 0.025  # of the rows, on each side of a number: a slope over them also sees thresholds
_CYCLES = [pd.Timedelta(days=days) for days in (364, 7, 1)]  # whole weeks stand for a year


class MeanPrediction(NamedTuple):
    """Predictions (outcomes,) added up over rows, and how they vary: (draws, outcomes).

    After a MAP fit, the outer products of `varied` add up to the covariance instead.
    """

    value: Array
    varied: Array
    is_drawn: bool

    def plus(self, other: "MeanPrediction") -> "MeanPrediction":
        return MeanPrediction(self.value + other.value, self.varied + other.varied, self.is_drawn)

    def mapped(self, matrix: Array) -> "MeanPrediction":
        return MeanPrediction(self.value @ matrix, self.varied @ matrix, self.is_drawn)

    def is_positive(self, outcomes: slice) -> bool:
        values = np.vstack([self.value, self.varied]) if self.is_drawn else self.value[None]
        return bool((values[:, outcomes] > 0).all())

    def logarithm(self) -> "MeanPrediction":
        varied = np.log(self.varied) if self.is_drawn else self.varied / self.value
        return MeanPrediction(np.log(self.value), varied, self.is_drawn)

    def with_bounds(self, tails: Array) -> Array:
        """Return the estimate, the lower bound and the upper: (3, outcomes)."""
        if self.is_drawn:
            return np.vstack([self.value, np.quantile(self.varied, tails, axis=0)])
        return self.value + np.append(0, ndtri(tails))[:, None] * self.se

    @property
    def se(self) -> Array:
        return self.varied.std(0) if self.is_drawn else np.linalg.norm(self.varied, axis=0)


type Average = Callable[[Array, Array], MeanPrediction]  # adds up some rows, with their weights


def average_at(
    average: Average,
    blocks: Sequence[Array],
    cells: Mapping[int, Array | float],
    weight: Array | None = None,
) -> MeanPrediction:
    """Return the mean prediction of rows that are given these cells, one for all or one each."""
    if not (n_rows := sum(map(len, blocks))):
        raise ValueError("X has no rows to average over.")
    weight, parts, start = np.ones(n_rows) if weight is None else weight, [], 0
    for block in blocks:
        block, rows = block.copy(), slice(start, start := start + len(block))
        for j, values in cells.items():
            block[:, j] = np.broadcast_to(values, n_rows)[rows]
        parts.append(average(block, weight[rows] / weight.sum()))
    return reduce(MeanPrediction.plus, parts)


def _read_changes(changes: Any, schema: Schema) -> tuple[list[dict[int, float]], str]:
    """Return the cells before and after, and the change in words."""
    if not (
        isinstance(changes, Mapping)
        and changes
        and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in changes.values())
    ):
        raise TypeError(f"changes must be a dict of column to (before, after); got {changes!r}.")
    columns, sides = [position(name, schema, NO_TARGET) for name in changes], []
    for side in range(2):
        values = {name: pair[side] for name, pair in changes.items()}
        event = Event.read(values, replace(schema, complete=False), NO_TARGET, "changes", {})
        if event.region or (schema.complete and np.isnan(event.X[0, columns]).any()):
            raise ValueError(f"changes must give each column two single values; got {changes!r}.")
        sides.append(dict(zip(columns, event.X[0, columns], strict=True)))
    words = (
        f"{name}: {spelt(after)} against {spelt(before)}"
        for name, (before, after) in changes.items()
    )
    return sides, ", ".join(words)


class Contrast(NamedTuple):
    """What is asked of a conditional model: two `sides`, or else the effect of every column."""

    schema: Schema
    sides: list[dict[int, float]]
    words: str
    scale: str
    prob: float

    @classmethod
    def read(cls, schema: Schema, changes: Any, scale: Any, prob: float) -> "Contrast":
        interval_tails(prob)
        if not (isinstance(scale, str) and scale in SCALES):
            raise ValueError(f"scale must be one of {listed(SCALES)}; got {scale!r}.")
        if changes is not None:
            return cls(schema, *_read_changes(changes, schema), scale, prob)
        if scale != "difference":
            raise ValueError(f"scale={scale!r} needs changes, such as {{'age': (40, 50)}}.")
        return cls(schema, [], "", scale, prob)

    def table(
        self, mean_at: Callable[..., MeanPrediction], blocks: Sequence[Array], outcomes: pd.Index
    ) -> pd.DataFrame:
        """Set the later outcomes of averages against each other. `mean_at` is as `average_at`."""
        if self.sides:
            found = self._compared(*(mean_at(blocks, side) for side in self.sides))
            return self._framed([found], outcomes, [self.words])
        if not sum(map(len, blocks)):
            raise ValueError("X has no rows to average over.")
        rows: dict[tuple[Hashable, int], Array] = {}
        varies = ~(self.schema.empty | self.schema.constant)
        for j in np.flatnonzero(varies & (self.schema.kind != Kind.GROUPS)).tolist():
            cells, name = (
                np.concatenate([block[:, j] for block in blocks]),
                self.schema.named([j])[0],
            )
            if levels := self.schema.levels(j):
                count = np.bincount(level_codes(cells) + 1, minlength=len(levels) + 1)[1:]
                before = mean_at(blocks, {j: (usual := int(count.argmax()))})
                for code in np.flatnonzero(count * (np.arange(len(count)) != usual)).tolist():
                    after = mean_at(blocks, {j: code})
                    rows[f"{name}={spelt(levels[code])}", j] = self._compared(before, after)
            elif not np.isnan(cells).all():
                ends = _neighbours(cells, self.schema.dates.get(j))
                rate = np.nan_to_num(
                    1 / np.subtract(*(self.schema.in_days(j, e) for e in ends[::-1]))
                )
                found = self._compared(*(mean_at(blocks, {j: end}, rate) for end in ends))
                rows[name, j] = found * rate[rate > 0].mean()
        index = pd.Index([name for name, _ in rows], name="term", tupleize_cols=False)
        notes = [*outcomes] * (len(outcomes) == 1) + ["dates per day"] * bool(self.schema.dates)
        if len(outcomes) > 1:
            index = pd.MultiIndex.from_product([index, outcomes])
        return self._framed([*rows.values()], index, notes)

    def _compared(self, before: MeanPrediction, after: MeanPrediction) -> Array:
        """Return estimates, bounds and standard errors. Odds are against the first outcome."""
        size, scale = len(before.value), self.scale
        later = np.eye(size)[:, 1:] - (scale == "odds_ratio") * np.eye(size, 1)
        if scale != "difference":
            used = slice(scale == "ratio", None)
            if not all(a.is_positive(used) for a in (before, after)):
                needed = "above 0" if scale == "ratio" else "between 0 and 1"
                raise ValueError(
                    f"scale={scale!r} needs mean predictions {needed}, "
                    f"and they are {before.value[-1]:g} and {after.value[-1]:g}, give or take."
                )
            before, after = (a.mapped(np.eye(size)[:, used]).logarithm() for a in (before, after))
            later = later[used]
        change = after.mapped(later).plus(before.mapped(-later))
        found = change.with_bounds(interval_tails(self.prob))
        if scale == "difference":
            return np.vstack([found, change.se]).T
        with np.errstate(over="ignore"):
            return np.vstack([found := np.exp(found), found[0] * change.se]).T

    def _framed(self, rows: list[Array], index: pd.Index, notes: list[str]) -> pd.DataFrame:
        name = "; ".join([*notes, interval_name(self.prob)])
        columns = pd.Index(["estimate", "lower", "upper", "se"], name=name)
        table = pd.DataFrame(np.reshape(rows, (-1, 4)), index, columns)
        table.attrs["scale"] = self.scale  # by which `pool` knows a ratio
        return table


def _neighbours(cells: Array, dates: DateColumn | None) -> Array:
    """Return a number under each and one over it, within their range unless they have none.

    They lie just off any heap and, for dates, a whole number of cycles apart.
    """
    seen = np.sort(cells[~np.isnan(cells)])
    if not (span := seen[-1] - seen[0]):
        return cells + np.array([[-1], [1]]) * 1e-3 * max(abs(seen[0]), 1e-3)
    reach = int(_REACH * len(seen))
    places = seen.searchsorted(cells) - 1 - reach, seen.searchsorted(cells, "right") + reach
    low, high = seen.take(places, mode="clip") + 0 * cells
    turns = [round(dates.cells_in(c)) for c in _CYCLES] if dates and dates.form.has_calendar else []
    if turn := next((turn for turn in turns if 1 < turn < span), 0):
        low = (cells - turn // 2).clip(seen[0], seen[-1] - turn)
        high = low + turn
    return np.array([low, high]) + 1e-9 * (high - low) * (not dates)
