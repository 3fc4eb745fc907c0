"""A number with a location and a scale: power(y) = location + scale z.

The histogram of z is smooth, a mixture of logistic kernels, so that the likelihood has a gradient.
A value of y stands for a stretch of power(y): its step, or more where it is often repeated.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from bothways._data.censoring import EXACT
from bothways._link.cells import LOG_FLOOR, TINY, Cells, PlacedNumbers
from bothways._link.extrapolation import Novelty
from bothways._link.measure import Limits, Measure, both, taken
from bothways._link.power import Power
from bothways._regression.terms import Bases
from bothways._util.arrays import Array
from bothways._util.records import record

LEAST_ROOM = 1e-12  # or a location far beyond the limits would seem to explain what lies on them
SHORTEST, FARTHEST = 1e-25, 1e12  # stand in for a z of 0 and of infinity
_LOG_LEAK = -7.0  # of its density, for a value beyond the bounds that the rows only suggest
_NARROW = 1e-9  # of power(y): the ends of a shorter stretch differ in too few digits
_TAIL = np.array([1.5, 3, 5, 8, 14, 30])  # widths beyond the last kernel, at which its tail is cut


class Stretch(NamedTuple):
    """Where values lie, as powers of y. Their density is exp(`log_factor`) times their mass."""

    low: Array
    high: Array
    length: Array
    log_factor: Array
    log_floor: Array  # the density of a value that no kernel reaches
    heap: Array  # the one that it is on, or -1


@record
class Kernels(Cells):
    """The cells are the `heaps` and then the kernels. So are the outputs: see `placing`."""

    measure: Measure
    power: Power
    heaps: Array
    centres: Array
    widths: Array
    novelty: Novelty
    reach: Array  # of the log scale, down and up
    bounds: Array  # (3, 2): in rows whose trends lie within their range, beyond it, and far beyond
    usual_stretch: float = 0.0  # of the power, where a last output tilts by the value
    horizon: float = np.inf

    @property
    def placing(self) -> list[int]:
        """The location and, after an output for each heap, the log of the sd and of the scale."""
        return [0, 1 + len(self.heaps), 2 + len(self.heaps)]

    @property
    def columns(self) -> tuple[int, ...]:
        return self.novelty.columns

    def described(self, name: object) -> str:
        return f"({self.power.name(name)} - location) / scale"

    def offsets(self, bases: Bases) -> Array:
        return np.array([self.novelty.variance(bases.X), self.novelty.follows_a_trend(bases.X)])

    def offsets_by_column(self, bases: Bases) -> Array:
        return np.array([parts := self.novelty.by_column(bases.X), 0 * parts])

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> "PlacedKernels":
        location, log_sd, log_scale = sums[self.placing]
        log_scale = (log_sd + log_scale * self.damping(log_scale)).clip(-40, 40)
        variance = np.exp(2 * log_scale) + offsets[0].clip(0)
        if variances is not None:
            # To first order, the second factor makes a normal's 93% interval that of Student's t.
            variance = (variance + variances[0]) * np.exp(
                4 * (variances[1] + variances[2]).clip(0, 0.25)
            )
        bounds = None
        if np.isfinite(self.bounds).any():
            low, high = self.bounds[np.rint(offsets[1]).astype(int).clip(0, 2)].T
            bounds = low, high
        moved = location, np.sqrt(variance), len(sums), bounds
        return PlacedKernels(self.measure, self.heaps, limits, self, *moved)

    def damping(self, log_scale: Any, xp: Any = np) -> Any:
        """Return a smooth factor that keeps a log scale within `reach`, and is 1 well inside."""
        ratio = log_scale / xp.where(log_scale < 0, *self.reach)
        return 1 / xp.sqrt(xp.sqrt(1 + xp.square(xp.square(ratio))))

    def by_value(self, location: Any, scale: Any, xp: Any = np) -> Any:
        """Return what multiplies a tilt by y itself: how wide y lies."""
        return xp.minimum(self.power.stretch(location, scale, xp) / self.usual_stretch, 1e9)

    def transformed(self, places: Array) -> Array:
        return self.power(self.measure.bins.numbers(places))

    def stretch(self, y: Array, side: Array | None = None) -> Stretch:
        """Where there are `side`s there are no heaps, and no `bounds`."""
        if side is not None:
            low, high = map(self.transformed, self.measure.beyond(y, side))
            whole: Any = low, high, np.maximum(high - low, _NARROW**1.5), 0, LOG_FLOOR, -1
            pairs = zip(self.stretch(y), whole, strict=True)
            return Stretch(*(np.where(side == EXACT, *pair) for pair in pairs))
        bins = self.measure.bins
        held = bins.numbers(np.rint(bins.positions(y))) if bins.step else y
        first, last = self.measure.span((held, held))
        low, high = self.transformed(first), self.transformed(last)
        is_wide = high - low > _NARROW
        length = np.where(is_wide, high - low, _NARROW**1.5)
        log_rise = np.where(
            is_wide,
            np.log(length / np.maximum(last - first, TINY)),
            self.power.log_derivative(bins.numbers(first)) + np.log(bins.numbers(np.ones(1))),
        )
        log_width, heap = bins.log_shape(y) + log_rise, np.full(len(y), -1)
        for code, value in enumerate(self.heaps):
            heap[np.abs(y - value) <= 1e-12 * abs(value)] = code
        log_floor = LOG_FLOOR + np.minimum(log_width, 0) - 2 * np.log1p(np.abs(low + high) / 2)
        # Off a grid, a heap is a probability, and the kernels give only a density.
        log_factor = log_width - np.log(length) - 1e4 * ((heap >= 0) & (not bins.step))
        return Stretch(low, high, length, log_factor, log_floor, heap)

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """Values of z that resolve the kernels, and each kernel's share below them."""
        gaps = np.diff(self.centres, prepend=-np.inf, append=np.inf)
        nodes = [self.centres, self.centres[:-1] + gaps[1:-1] / 2]
        for sign, room in (-1, gaps[:-1]), (1, gaps[1:]):  # and the tails that face no neighbour
            away = np.outer(_TAIL, self.widths)
            nodes.append((self.centres + sign * away)[away < room / 2])
        z = np.unique(np.concatenate(nodes))
        return z, expit((z[:, None] - self.centres) / self.widths)

    def logistic(self, z: Array, sign: int = 1, dtype: Any = float) -> Array:
        """Return each kernel's share below z or, with a `sign` of -1, above it."""
        rate, most = (-sign / self.widths[:, None]).astype(dtype), clip_of(dtype)
        share = z.astype(dtype) * rate
        share -= (self.centres[:, None] * rate).astype(dtype)
        np.exp(np.clip(share, -most, most, out=share), out=share)
        share += 1
        return np.reciprocal(share, out=share)

    def information(self, share: Array) -> Array:
        """Return Fisher's information in one z: of its location, log scale and log shares."""
        grid = self.grid[0]
        z, rate = (grid[1:] + grid[:-1]) / 2, 1 / self.widths[:, None]
        below = self.logistic(z)
        density = share[:, None] * rate * below * (1 - below)
        owner = density / density.sum(0)
        by_location = (owner * rate * (2 * below - 1)).sum(0)
        scores = np.vstack([by_location, z * by_location - 1, owner])
        return np.cov(scores, ddof=0, aweights=density.sum(0) * np.diff(grid))


def clip_of(dtype: Any) -> float:
    """Return the largest log-odds, such that no product is subnormal, and slow."""
    return 300 if dtype is float else 55


class Mass(NamedTuple):
    """The kernels' shares of a stretch of z in each row, and the three factors of these."""

    low: Array
    high: Array
    above_low: Array
    below_high: Array
    steps: Array  # the stretch's length, in widths
    within: Array  # 1 - exp(-steps)

    @classmethod
    def of(cls, kernels: Kernels, low: Array, high: Array, length: Array, dtype: Any) -> "Mass":
        low, high = (z.clip(-FARTHEST, FARTHEST) for z in (low, high))
        length = length.clip(SHORTEST, FARTHEST)
        steps = length.astype(dtype) / kernels.widths[:, None].astype(dtype)
        np.minimum(steps, 40, out=steps)
        shares = kernels.logistic(low, -1, dtype), kernels.logistic(high, 1, dtype)
        half = np.tanh(steps / 2)  # as exact as `expm1`, and several times as fast
        return cls(low, high, *shares, steps, 2 * half / (1 + half))

    @property
    def value(self) -> Array:
        return self.above_low * self.below_high * self.within

    def moves(self, kernels: Kernels, weight: Array) -> Array:
        """Add up the weighted derivatives of the log masses, by z's location and its log scale."""
        rate = (1 / kernels.widths).astype(weight.dtype)
        below, above = (rate @ (weight * (1 - s)) for s in (self.above_low, self.below_high))
        narrow = np.einsum("kr,kr,kr->r", weight, self.steps, 1 / self.within - 1)
        return np.array([below - above, self.low * below - self.high * above - narrow])


@dataclass(frozen=True)
class PlacedKernels(PlacedNumbers):
    """Kernels that are moved to each row's location, and stretched by its scale."""

    kernels: Kernels
    location: Array
    scale: Array
    n_outputs: int
    bounds: Limits  # of the kernels alone: a heap may lie beyond them

    @cached_property
    def span(self) -> tuple[Array, Array]:
        return self.measure.span(both(self.limits, self.bounds))

    @cached_property
    def gain(self) -> Array | float:
        if not self.kernels.usual_stretch:
            return 1.0
        by_value = self.kernels.by_value(self.location, self.scale)
        return np.vstack([np.ones((self.n_outputs - 1, len(by_value))), by_value])

    def units(self, n_outputs: int) -> Array:
        units = np.full((n_outputs + 2, len(self.scale)), 0.1)
        units[0], units[-2] = 0.1 * self.scale, (0.1 * self.scale) ** 2
        return units

    def taken(self, rows: Array | slice) -> Self:
        location, scale = self.location[rows], self.scale[rows]
        bounds = self.bounds and taken(self.bounds, rows)
        return replace(super().taken(rows), location=location, scale=scale, bounds=bounds)

    def _z(self, places: Array) -> Array:
        return (self.kernels.transformed(places) - self.location) / self.scale

    def _places(self, z: Array) -> Array:
        numbers = self.kernels.power.undone(self.location + self.scale * z)
        return self.measure.bins.positions(numbers).clip(*self.span)

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest z."""
        return self._z(self.span[0]), self._z(self.span[1])

    @cached_property
    def cut(self) -> Array:
        """The rows whose limits, or the column's bounds, come within reach of a cell."""
        z, shuts_out = self.kernels.grid[0], ~self.within_limits(self.heaps).all(0)
        return np.flatnonzero((self.ends[0] > z[1]) | (self.ends[1] < z[-2]) | shuts_out)

    def mass_within_limits(self, dtype: Any = float) -> Mass:
        low, high = (end[self.cut] for end in self.ends)
        return Mass.of(self.kernels, low, high, high - low, dtype)

    def log_leak(self, y: Array) -> Array:
        low, high = self.bounds or (-np.inf, np.inf)
        return _LOG_LEAK * ((y < low) | (y > high))

    def mass_of(self, stretch: Stretch, dtype: Any = float) -> Mass:
        low, high = ((end - self.location) / self.scale for end in stretch[:2])
        return Mass.of(self.kernels, low, high, stretch.length / self.scale, dtype)

    @cached_property
    def _left(self) -> Array:
        left = np.ones((len(self.kernels.centres), len(self.scale) if self.cut.size else 1))
        left[:, self.cut] = self.mass_within_limits().value + LEAST_ROOM
        return left * (self.span[1] > self.span[0]) + TINY if self.cut.size else left

    @property
    def room(self) -> Array | None:
        return self.allowed if self.cut.size else None

    def _below(self, places: Array) -> Array:
        return self.kernels.logistic(self._z(places))

    def log_density(self, probability: Array, y: Array) -> Array:
        stretch, n_heaps = self.kernels.stretch(y), len(self.heaps)
        weight = probability / np.maximum(self.allowed, LEAST_ROOM)
        mass = np.einsum("kr,kr->r", weight[n_heaps:], self.mass_of(stretch).value)
        on_heap = (weight[:n_heaps] * (np.arange(n_heaps)[:, None] == stretch.heap)).sum(0)
        with np.errstate(divide="ignore"):
            of_kernels = np.log(mass) + stretch.log_factor + self.log_leak(y)
            parts = of_kernels, np.log(on_heap), stretch.log_floor
        return np.logaddexp.reduce(parts)

    def _place_in(self, codes: Array, uniform: Array) -> Array:
        centre, width = self.kernels.centres[codes], self.kernels.widths[codes]
        low, high = ((end - centre) / width for end in self.ends)
        below, above = (
            (1 - uniform) * expit(sign * low) + uniform * expit(sign * high) + TINY
            for sign in (1, -1)
        )
        return self._inside(self._places(centre + width * np.log(below / above)))

    def _inside(self, places: Array) -> Array:
        return places.clip(np.nextafter(self.span[0], np.inf), np.nextafter(self.span[1], -np.inf))

    def _place_of(self, probability: Array, levels: Array) -> Array:
        """Interpolate the log-odds on the grid, and then take a step of Newton's."""
        kernels, (z, below), rows = self.kernels, self.kernels.grid, np.arange(levels.shape[1])
        total = (weight := probability / self._left).sum(0)
        weight = weight / total
        start = (weight * kernels.logistic(self.ends[0])).sum(0) if self.cut.size else 0
        known, found = below @ weight, []
        for level in (start + levels / total).clip(TINY, 1 - 1e-15):
            at = (known[1:-1] < level).sum(0)
            low, high = logit(known[[at, at + 1], rows].clip(TINY, 1 - 1e-15))
            through = (logit(level) - low) / np.maximum(high - low, TINY)
            guess = z[at] + (z[at + 1] - z[at]) * through.clip(0, 1)
            held = weight * (share := kernels.logistic(guess))
            density = (1 / kernels.widths) @ (held * (1 - share))
            found.append((guess + (level - held.sum(0)) / (density + TINY)).clip(z[at], z[at + 1]))
        return self._inside(self._places(np.array(found)))

    @cached_property
    def means(self) -> Array:
        """Take y as even between the grid's values, and round it to its step."""
        (z, below), bins = self.kernels.grid, self.measure.bins
        at = self.measure.positions(self._places(z[:, None]))
        at = np.minimum(at, bins.positions(np.array(self.kernels.horizon)))
        middle = (at[1:] + at[:-1]) / 2
        if bins.step:
            rise, off = np.diff(at, axis=0), np.diff((at - np.rint(at)) ** 2, axis=0)
            is_wide = rise > 1e-6
            middle = np.where(is_wide, middle - off / (2 * rise + TINY), np.rint(middle))
        inside = (
            np.diff(z[:, None].clip(*self.ends), axis=0) + TINY
            if self.cut.size
            else np.diff(z)[:, None]
        )
        density = (np.diff(below, axis=0) / np.diff(z)[:, None]).T + TINY
        means = bins.numbers(density @ (inside * middle) / (density @ inside))
        return self.beside_heaps(self.heaps[:, None], means)
