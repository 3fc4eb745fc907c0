"""The links of format 2 that measured a number from a first guess, as the engine's cells.

That guess was a constant, so their bins have edges that move with the row but not with a
parameter. No fit makes one, and nothing here may change.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bothways._bins.bins import LOG_STRAY, Bins
from bothways._link.cells import TINY, Cells, PlacedBins
from bothways._link.extrapolation import Novelty
from bothways._link.measure import Limits, Measure
from bothways._link.power import Power
from bothways._regression.predictor import Predictor
from bothways._regression.prior import Prior
from bothways._regression.terms import Bases, Indicators, Linear
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class LeaningPrior(Prior):
    """A point is the variables plus a `centre`, which leans on them."""

    centre: Any = 0.0
    lean: Any = 0.0

    def variables(self, points: Array) -> Array:
        return points - self.centre * (1 - points @ self.lean)[..., None]

    def points(self, variables: Any, xp: Any = np) -> Any:
        return variables + self.centre * (1 - variables @ self.lean)[..., None]


@record
class Sum:
    """One equation, with coefficients that are constants."""

    equations: Predictor
    coef: Array


@record
class Spread:
    """log spread = own(x) + a curve of the guess. A new level adds the variance between levels."""

    own: Sum
    by_location: Array
    limits: Array
    known: tuple[Indicators, ...] = ()
    between: Array | tuple[()] = ()


@record
class Anchor:
    """power(y) is about location(x) + spread(x) z. The `onward` lines go on beyond the data."""

    power: Power
    location: Sum
    onward: tuple[Linear, ...]
    slopes: Array
    spread: Spread

    def undone(self, values: Array) -> Array:
        numbers = self.power.undone(values)
        return numbers if self.power.power == 1 else np.maximum(numbers, -self.power.shift)


@record
class Anchored(Cells):
    """The `heaps`, and then the bins of z between `edges`."""

    measure: Bins
    edges: Array
    heaps: Array
    anchor: Anchor
    usual_stretch: float = 0.0
    by_value: int = -1  # the output that tilts by the number itself
    n_outputs: int = 1

    @cached_property
    def _measure(self) -> Measure:
        share, middle = self.measure.share, np.diff(self.measure.knots).argmin()
        totals = np.hstack([-share[:middle][::-1].cumsum()[::-1], 0, share[middle:].cumsum()])
        return Measure(self.measure, totals)

    @property
    def columns(self) -> tuple[int, ...]:
        return *self.anchor.location.equations.columns, *self.anchor.spread.own.equations.columns

    def described(self, name: object) -> str:
        return f"{self.anchor.power.name(name)} less its first guess"

    def offsets(self, bases: Bases) -> Array:
        anchor, spread = self.anchor, self.anchor.spread
        guess, own = (
            s.equations.sums(s.coef[None], bases)[0, 0] for s in (anchor.location, spread.own)
        )
        for line, slope in zip(anchor.onward, anchor.slopes, strict=True):
            guess = guess + slope * line.beyond(bases.X).sum(1)
        return np.array([guess, own, Novelty(spread.known, spread.between).variance(bases.X)])

    def offsets_by_column(self, bases: Bases) -> Array:
        anchor, spread = self.anchor, self.anchor.spread
        guess, own = (
            s.equations.by_column(s.coef, bases)[0] for s in (anchor.location, spread.own)
        )
        for line, slope in zip(anchor.onward, anchor.slopes, strict=True):
            guess[:, line.column] += slope * line.beyond(bases.X).sum(1)
        return np.array([guess, own, Novelty(spread.known, spread.between).by_column(bases.X)])

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> "_Placed":
        (guess, own, novelty), anchor, bins = offsets, self.anchor, self.measure
        log_spread = (own + np.interp(guess, *anchor.spread.by_location)).clip(
            *anchor.spread.limits
        )
        spread = np.sqrt(np.exp(2 * log_spread) + novelty.clip(0))
        ends = bins.numbers(bins.knots[[0, -1]] + np.array([0.5, -0.5]) * bool(bins.step))
        low, high = ends if limits is None else (end.clip(*ends) for end in limits)
        guess = np.fmin(np.fmax(guess, anchor.power(low)), anchor.power(high))
        numbers = anchor.undone(guess + spread * self.edges[:, None])
        gains = np.ones((self.n_outputs, len(spread)))
        gains[0] /= spread
        if self.usual_stretch:
            stretch = anchor.undone(guess + spread / 2) - anchor.undone(guess - spread / 2)
            gains[self.by_value] = (stretch / self.usual_stretch).clip(0, 5)
        edges = self._measure.under(numbers)
        return _Placed(self._measure, self.heaps, limits, edges, bins.positions(numbers), gains)


@dataclass(frozen=True)
class _Placed(PlacedBins):
    positions: Array  # of the edges
    gains: Array

    @property
    def gain(self) -> Array:
        return self.gains

    def units(self, n_outputs: int) -> Array:
        least = 0.1 / self.gains
        return np.vstack([least, 5 * least[0], 0.1 + 0 * least[0], least[0] ** 2])

    def taken(self, rows: Array | slice) -> Self:
        part = super().taken(rows)
        return replace(part, edges=self.edges[:, rows], positions=self.positions[:, rows])

    @cached_property
    def _size(self) -> Array:
        return np.maximum(np.diff(self.positions, axis=0), TINY)

    @cached_property
    def room(self) -> Array:
        room = np.diff(self.edges.clip(*self.span), axis=0) / self._size
        return np.maximum(self.beside_heaps(self.within_limits(self.heaps), room), TINY)

    def codes(self, y: Array) -> Array:
        bins = self.measure.bins
        at = bins.positions(y) + 1e-7 * bool(bins.step)
        codes = len(self.heaps) + (at >= self.positions[1:-1]).sum(0)
        for code, heap in enumerate(self.heaps):
            codes = np.where(abs(y - heap) <= 1e-12 * abs(heap), code, codes)
        return codes

    def log_shape(self, y: Array) -> Array:
        bin, at = self.codes(y) - len(self.heaps), self.measure.bins.positions(y)
        density = super().log_shape(y) - np.log(self._size[bin.clip(0), np.arange(len(y))])
        beyond = np.maximum(np.maximum(self.positions[0] - at, at - self.positions[-1]), 0)
        density += (beyond > 0) * (LOG_STRAY - 2 * np.log1p(beyond / self._size.sum(0)))
        return np.where(bin < 0, 0, density)

    @cached_property
    def means(self) -> Array:
        """A bin's median serves."""
        middle = self.measure.positions((self.edges[1:] + self.edges[:-1]) / 2)
        return self.beside_heaps(self.heaps[:, None], self.measure.bins.numbers(middle))
