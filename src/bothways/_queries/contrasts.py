"""How the mean prediction over some rows changes when columns are set to other values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bothways._data.event import Event, position
from bothways._data.schema import Schema
from bothways._data.target import NO_TARGET
from bothways._data.times import spelt
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array
from bothways._util.messages import listed

SCALES = ("difference", "ratio", "odds_ratio")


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
        return self.value + np.append(0, ndtri(tails))[:, None] * np.linalg.norm(
            self.varied, axis=0
        )


class Averaging(Protocol):
    """A conditional model."""

    def average(self, X: Array) -> MeanPrediction: ...


def average_at(
    state: Averaging, blocks: Iterable[Array], cells: Mapping[int, float]
) -> MeanPrediction:
    """Return the mean prediction of rows that are given these cells."""
    parts, n_rows = [], 0
    for block in blocks:
        block, n_rows = block.copy(), n_rows + len(block)
        block[:, list(cells)] = list(cells.values())
        parts.append(state.average(block))
    if not n_rows:
        raise ValueError("X has no rows to average over.")
    total = reduce(MeanPrediction.plus, parts)
    return total.mapped(np.eye(len(total.value)) / n_rows)


def read_changes(changes: Any, schema: Schema, scale: Any) -> tuple[list[dict[int, float]], str]:
    """Return the cells before and after, and the change in words."""
    if not (isinstance(scale, str) and scale in SCALES):
        raise ValueError(f"scale must be one of {listed(SCALES)}; got {scale!r}.")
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


def contrast_table(
    before: MeanPrediction,
    after: MeanPrediction,
    scale: str,
    prob: float,
    index: Any,
    heading: str,
) -> pd.DataFrame:
    """Set the later outcomes of one average against another's. Odds are against the first."""
    size = len(before.value)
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
    found = after.mapped(later).plus(before.mapped(-later)).with_bounds(interval_tails(prob))
    columns = pd.Index(["estimate", "lower", "upper"], name=f"{heading}; {interval_name(prob)}")
    with np.errstate(over="ignore"):
        return pd.DataFrame((found if scale == "difference" else np.exp(found)).T, index, columns)
