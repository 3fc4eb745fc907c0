"""Smooth functions of one column, and their products, as bases with standard normal weights."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.interpolate import BSpline

from bothways._util.arrays import Array, level_codes, towards_ends
from bothways._util.records import record

_KNOTS = 20
# The k-th wave has a weight of k to minus this power. Above 0.5 the waves' variances have a finite
# sum, so more waves do not widen the prior; below 1 a sharp bend is still within reach.
_DECAY = 0.8


@record
class Curve:
    """Cubic splines on quantile knots, whose coefficients follow Legendre's polynomials.

    Later waves are faster and smaller, which is the penalty. Beyond the knots each is a line.
    """

    column: int
    knots: Array
    weights: Array  # (B-splines, waves)

    @classmethod
    def of(cls, column: int, cells: Array, weight: Array, n_waves: int) -> "Curve":
        values, which = np.unique(cells, return_inverse=True)
        count = np.bincount(which, weight)
        mass = np.minimum(count, count.sum() / _KNOTS)  # a heap needs one knot, however large
        place = (mass.cumsum() - mass / 2) / mass.sum()
        levels = towards_ends(np.linspace(0, 1, _KNOTS))
        chosen = place.round(9).searchsorted(levels).clip(0, len(values) - 1)
        knots = values if len(values) <= _KNOTS else values[np.unique(chosen)]
        order = np.arange(1, min(n_waves, len(knots) - 1) + 1)
        along = (np.arange(len(knots) + 2) + 0.5) / (len(knots) + 2)
        waves = legvander(2 * along - 1, len(order))[:, 1:] * np.sqrt(order + 0.5) / order**_DECAY
        return cls(
            column, knots, waves - count @ cls(column, knots, waves).at(values) / count.sum()
        )

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def __len__(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def _spline(self) -> Any:
        return BSpline(np.pad(self.knots, 3, "edge"), self.weights, 3)

    def at(self, cells: Array) -> Array:
        inside = cells.clip(self.knots[0], self.knots[-1])
        values, beyond = self._spline(inside), np.flatnonzero(cells != inside)
        values[beyond] += (cells - inside)[beyond, None] * self._spline(inside[beyond], 1)
        return values

    def basis(self, X: Array) -> Array:
        return self.at(X[:, self.column])

    def name(self, names: Sequence[Hashable]) -> str:
        return f"s({names[self.column]})"


@record
class Marks:
    """Centred functions of levels: a mark for each, or a trend. An unseen level has 0."""

    column: int
    weights: Array  # (levels + 1, marks)

    @classmethod
    def of(cls, column: int, cells: Array, weight: Array, size: int) -> "Marks":
        share = np.bincount(cells.astype(int), weight, size) / weight.sum()
        marks = (np.eye(size) - share)[:, int(size == 2) :] * (2 if size == 2 else 2**0.5)
        return cls(column, np.vstack([marks, 0 * marks[0]]))

    @classmethod
    def waves(cls, column: int, cells: Array, weight: Array, size: int, n_waves: int) -> "Marks":
        """Lay a curve over levels that have an order."""
        waves = Curve.of(column, cells, weight, n_waves).at(np.arange(float(size)))
        return cls(column, np.vstack([waves, 0 * waves[0]]))

    @classmethod
    def line(cls, column: int, cells: Array, weight: Array, size: int) -> "Marks":
        """Rise evenly from level to level, with a standard deviation of 1."""
        rank = np.arange(size) - np.average(cells, weights=weight)
        sd = np.sqrt(np.average(rank[cells.astype(int)] ** 2, weights=weight))
        return cls(column, np.append(rank / sd, 0)[:, None])

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def __len__(self) -> int:
        return self.weights.shape[1]

    def basis(self, X: Array) -> Array:
        return self.weights[level_codes(X[:, self.column])]

    def name(self, names: Sequence[Hashable]) -> str:
        return f"{'s' if len(self) > 1 else 'trend'}({names[self.column]})"


@record
class Pair:
    """An interaction: all products of a few functions of each of two columns."""

    first: Curve | Marks
    second: Curve | Marks

    @property
    def columns(self) -> tuple[int, ...]:
        return self.first.column, self.second.column

    def __len__(self) -> int:
        return len(self.first) * len(self.second)

    def basis(self, X: Array) -> Array:
        # Clipped, or the product of two lines would grow as a square beyond the data.
        first, second = (part.basis(X).clip(-3, 3) for part in (self.first, self.second))
        return (first[:, :, None] * second[:, None]).reshape(len(X), len(self))

    def name(self, names: Sequence[Hashable]) -> str:
        return f"s({names[self.first.column]}, {names[self.second.column]})"
