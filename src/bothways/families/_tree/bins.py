"""A column of numbers as a few bins, each with a shape that all classes share.

The shape is uniform within narrow pieces. A piece may be one value: a point mass. On a column
with a resolution, pieces are measured in its steps, and densities are probabilities.
"""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.special import xlogy

from bothways._data.region import Spans
from bothways._util.arrays import Array, is_whole, members, towards_ends
from bothways._util.records import record

_FEWEST_ROWS = 8  # of a bin that is not one value
_MOST_PIECES = 256  # that are not point masses
_MOST_POINTS = 1024
_MOST_DECIMALS = 6
_COARSENESS, _DISCOUNTS = (16, 4, 1), (1, 2, 4, 8, 32)
_INDIFFERENCE = 1.0  # nats, within which wider pieces and then a smaller discount are taken
_TAIL = np.array([1, 2, 3, 5, 8, 12, 20])  # where the pieces of a tail end, in its own scale
_LOG_STRAY = -40.0  # the density of what has another sign or resolution, or lies beyond the tails


@record
class Bins:
    """Pieces [knots[i], knots[i + 1]), with the bin of each and its share of that bin."""

    knots: Array
    bin: Array
    share: Array
    step: int  # values are multiples of step / scale; 0 where they have no resolution
    scale: int

    @classmethod
    def of(cls, cells: Array, y: Array, weight: Array, n_bins: int) -> "Bins":
        if not (seen := ~np.isnan(cells)).any():
            return cls.of(np.zeros(1), np.zeros(1, int), np.ones(1), n_bins)
        values, which = np.unique(cells[seen], return_inverse=True)
        step, scale = _resolution(values)
        if step:
            values, merged = np.unique(np.rint(values * scale / step), return_inverse=True)
            which = merged[which]
        by_class = np.zeros((len(values), y.max() + 1))
        np.add.at(by_class, (which, y[seen]), weight[seen])
        line = _Line(values, by_class.sum(1), on_grid=step > 0)
        cuts = line.cuts(n_bins, _thresholds(by_class, 2))
        knots, mass = line.pieces(cuts)
        bin = cuts.searchsorted(knots[:-1], "right")
        return cls(knots, bin, mass / np.bincount(bin, mass)[bin], step, scale)

    def __len__(self) -> int:
        return int(self.bin[-1]) + 1

    @cached_property
    def _cuts(self) -> Array:
        return self.knots[1:-1][np.diff(self.bin) > 0]

    @property
    def edges(self) -> Array:
        """Where the bins meet, from -inf to inf, in the column's own units."""
        return np.concatenate([[-np.inf], self._values(self._cuts), [np.inf]])

    def _positions(self, cells: Array) -> Array:
        return cells * (self.scale / self.step) if self.step else cells

    def _values(self, positions: Array) -> Array:
        return positions * self.step / self.scale if self.step else positions

    @cached_property
    def _log_height(self) -> Array:
        return np.log(self.share) - np.log(self.widths + (self.widths == 0))

    # These two serve the graph too, with `xp` as pytensor.tensor.

    def codes(self, cells: Any, xp: Any = np) -> Any:
        """Return the bin of each cell."""
        return xp.searchsorted(self._cuts, self._positions(cells), side="right")

    def log_shape(self, cells: Any, xp: Any = np) -> Any:
        """Return the log density of each cell given its bin."""
        at, knots = self._positions(cells), self.knots
        height = xp.take(self._log_height, xp.searchsorted(knots[1:-1], at, side="right"))
        beyond = xp.maximum(xp.maximum(knots[0] - at, at - knots[-1]), 0)
        stray = (beyond > 0) | ~is_whole(at, xp) if self.step else beyond > 0
        return height + stray * (_LOG_STRAY - 2 * xp.log1p(beyond / np.ptp(knots)))

    def misfit(self, cells: Array, weight: Array) -> Array:
        """Return how far `log_shape` falls short of that of drawn cells, and the weight seen."""
        usual, seen = np.bincount(self.bin, self.share * self._log_height), ~np.isnan(cells)
        shortfall = usual[self.codes(cells[seen])] - self.log_shape(cells[seen])
        return np.array([weight[seen] @ shortfall, weight[seen].sum()])

    @cached_property
    def widths(self) -> Array:
        is_point = self.knots[1:] == np.nextafter(self.knots[:-1], np.inf)
        return np.where(is_point, 0, np.diff(self.knots))

    def numbers(self, piece: Any, uniform: Any, xp: Any = np) -> Any:
        """Return the numbers that lie these shares of the way through these pieces."""
        at = xp.take(self.knots, piece) + xp.take(self.widths, piece) * uniform
        return self._values(xp.floor(at + 0.5)) if self.step else at

    @cached_property
    def means(self) -> Array:
        """The mean of each bin."""
        return self._values(np.bincount(self.bin, self.share * (self.knots[:-1] + self.widths / 2)))

    def within(self, spans: Spans) -> tuple["Bins", Array]:
        """Cut the pieces down to what some ranges hold. Also return the share of each bin left."""
        low, high = spans.low, np.nextafter(spans.high, np.inf)
        if self.step:
            first, last = np.rint(self._positions(np.array(spans).clip(-1e290, 1e290)))
            low = first + (self._values(first) < spans.low) - 0.5
            high = last - (self._values(last) > spans.high) + 0.5
        knots = np.union1d(self.knots, np.clip([low, high], self.knots[0], self.knots[-1]))
        whole = self.knots.searchsorted(knots[:-1], "right") - 1
        inside = ((low <= knots[:-1, None]) & (knots[1:, None] <= high)).any(1)
        if not self.step:  # a single number has no mass, unless it is a point mass
            inside &= (knots[1:] > np.nextafter(knots[:-1], np.inf)) | (self.widths[whole] == 0)
        share = self.share[whole] * inside * (np.diff(knots) / np.diff(self.knots)[whole])
        bin = self.bin[whole]
        kept = np.bincount(bin, share)
        share = np.where(kept[bin] > 0, share, 1)
        return Bins(knots, bin, share / np.bincount(bin, share)[bin], self.step, self.scale), kept

    def lower_density_mass(self, cells: Array, probability: Array) -> Array:
        """Add up what is no more dense than each cell, given the bins' probability (rows, bins)."""
        # A point mass counts as spread over a usual piece, so that no unit decides.
        usual = np.log(np.median(self.widths[self.widths > 0]))
        height = self._log_height - usual * (self.widths == 0)
        piece = self.knots[1:-1].searchsorted(self._positions(cells), "right")
        log_probability = np.log(np.maximum(probability, 1e-300))
        bar = self.log_shape(cells) + (height - self._log_height)[piece] + 1e-9
        bar += log_probability[np.arange(len(cells)), self.bin[piece]]
        total = np.zeros(len(cells))
        for b, pieces in enumerate(members(self.bin)):
            order = pieces[height[pieces].argsort()]
            n_lower = height[order].searchsorted(bar - log_probability[:, b])
            total += probability[:, b] * np.append(0, self.share[order].cumsum())[n_lower]
        return total

    def draw(self, codes: Array, rng: np.random.Generator) -> Array:
        """Draw a number from each of these bins."""
        piece = self.share.cumsum().searchsorted(codes + rng.random(len(codes)), "right")
        starts = self.bin.searchsorted(np.arange(len(self) + 1))
        return self.numbers(
            piece.clip(starts[codes], starts[codes + 1] - 1), rng.random(len(codes))
        )


def _resolution(values: Array) -> tuple[int, int]:
    """Find the largest step / scale that all values are multiples of."""
    for scale in 10 ** np.arange(_MOST_DECIMALS + 1):
        scaled = values * scale
        if np.abs(scaled).max() > 2**51:
            break
        whole = scaled % 1 == 0 if scale == 1 else is_whole(scaled)
        if whole.all():
            step = np.gcd.reduce(np.rint(scaled).astype(np.int64))
            # A few values have a common factor by chance.
            return int(step) if len(values) >= 12 else 1, int(scale)
    return 0, 1


def _thresholds(by_class: Array, depth: int) -> list[int]:
    """Find the values after which the classes' shares change beyond doubt, as a stump would."""

    def fit(counts: Array) -> Array:
        return xlogy(counts, counts).sum(-1) - xlogy(counts.sum(-1), counts.sum(-1))

    below, total = by_class.cumsum(0)[:-1], by_class.sum(0)
    above = np.maximum(total - below, 0)
    gain = (fit(below) + fit(above) - fit(total)).round(7)
    gain[np.minimum(below.sum(1), above.sum(1)) < _FEWEST_ROWS] = 0
    if not depth or gain.max(initial=0) <= max(len(total) * np.log1p(total.sum()), 0):
        return []
    i = int(gain.argmax())
    later = [i + 1 + j for j in _thresholds(by_class[i + 1 :], depth - 1)]
    return [*_thresholds(by_class[: i + 1], depth - 1), i, *later]


class _Line:
    """Sorted distinct values with their weights, and the places between them."""

    def __init__(self, values: Array, count: Array, *, on_grid: bool) -> None:
        self.values, self.count, self.on_grid = values, count, on_grid
        self.starts = values - 0.5 if on_grid else values
        self.ends = values + 0.5 if on_grid else np.nextafter(values, np.inf)
        self.between = np.maximum(self._snapped(values[:-1] / 2 + values[1:] / 2), self.ends[:-1])

    def _snapped(self, places: Array) -> Array:
        return np.floor(places) + 0.5 if self.on_grid else places

    def cuts(self, n_bins: int, thresholds: list[int]) -> Array:
        """Give each heap a bin, and share the other bins among the runs between heaps."""
        count = self.count
        if len(count) <= n_bins and (count.sum() >= 2 * len(count)):
            return self.between
        heap = count >= max(count.sum() / n_bins, _FEWEST_ROWS / 2)
        rest = np.where(heap, 0, count)
        n_rest = int(min(n_bins - heap.sum(), rest.sum() / _FEWEST_ROWS))
        targets = rest.sum() * towards_ends(np.arange(1, n_rest) / max(n_rest, 1))
        least = _FEWEST_ROWS * np.arange(1, n_rest)
        targets = targets.clip(least, rest.sum() - least[::-1])
        group = targets.searchsorted((rest.cumsum() - rest / 2).round(9))
        before, after = heap[:-1], heap[1:]
        places = np.where(
            before == after, self.between, np.where(before, self.ends[:-1], self.starts[1:])
        )
        free, below = np.diff(group) > 0, count.cumsum()[:-1]
        for i in thresholds:  # each takes the place of the nearest cut, and of any too near
            distance = np.abs(below - below[i]).round(9)
            free &= distance > max(
                distance[free].min(initial=np.inf) * (n_rest > 3), _FEWEST_ROWS - 1
            )
        free[thresholds] = True
        return places[before | after | free]

    def pieces(self, cuts: Array) -> tuple[Array, Array]:
        """Return knots and masses: repeated values stay put, and the rest is spread."""
        values, count = self.values, self.count
        knots, discount = self._smoothing(cuts)
        point = (spread := self._spread(count, discount)) < count
        below = np.append(0, spread.cumsum())[values.searchsorted(knots)]
        lower, upper = self._tail(0), self._tail(-1)
        places = np.concatenate([lower[0][::-1], knots, upper[0]])
        mass = np.concatenate([lower[1][::-1], np.diff(below), upper[1]])
        # Point masses split the pieces that they lie in.
        knots = np.union1d(places, [self.starts[point], self.ends[point]])
        whole = places.searchsorted(knots[:-1], "right") - 1
        mass = mass[whole] * (np.diff(knots) / np.diff(places)[whole])
        mass[knots.searchsorted(self.starts[point])] += (count - spread)[point]
        return knots, np.maximum(mass, 1e-20 * count.sum())

    def _spread(self, count: Array, discount: float) -> Array:
        """Return how much of each value's count goes to the piece around it."""
        is_point = count >= max(2, self.count.sum() / _MOST_POINTS)
        return np.where(is_point, np.minimum(count, discount), count)

    def _smoothing(self, cuts: Array) -> tuple[Array, float]:
        """Choose the pieces, and the discount of repeated values, by leave-one-out likelihood."""
        count, finest = self.count, max(4, len(self.count) // _MOST_PIECES)
        # As in Kneser-Ney smoothing, values seen once say how often a new one is to be expected.
        once, twice = (count < 2).sum(), ((count >= 2) & (count < 3)).sum()
        least = max(once / np.maximum(once + 2 * twice, 1), 0.01)
        discounts = [least, *_DISCOUNTS] if self.on_grid else [least]
        options = list(product([self._knots(cuts, finest * k) for k in _COARSENESS], discounts))
        fits = np.array([self._left_out(*option) for option in options])
        return options[(fits >= fits.max() - _INDIFFERENCE).argmax()]

    def _knots(self, cuts: Array, every: int) -> Array:
        """Part the values into pieces of about `every`, and of fewer towards the ends."""
        n, taken = len(self.values), self.values.searchsorted(cuts)
        outer = 4 << np.arange(int(np.log2(every)) - 2)
        after = np.arange(every, n - every // 2 + 1, every)
        after = after[(np.abs(after[:, None] - taken) >= every / 2).all(1)]
        after = np.concatenate([after, outer[outer < n / 2], n - outer[outer < n / 2]])
        inner = np.union1d(self.between[after - 1], cuts)
        return np.concatenate([self.starts[:1], inner, self.ends[-1:]])

    def _left_out(self, knots: Array, discount: float) -> float:
        piece, rest = knots.searchsorted(self.values, "right") - 1, np.maximum(self.count - 1, 0)
        spread, spread_without = self._spread(self.count, discount), self._spread(rest, discount)
        around = np.maximum(np.bincount(piece, spread)[piece] - spread + spread_without, 1e-3)
        log_around, kept = np.log(around) - np.log(np.diff(knots)[piece]), rest - spread_without
        # Off a grid, a point mass outweighs any density.
        fit = np.log(kept + np.exp(log_around)) if self.on_grid else log_around * (kept == 0)
        return float((self.count @ fit).round(6))

    def _tail(self, end: int) -> tuple[Array, Array]:
        """Return the outer knots and masses of an exponential tail that stops at zero."""
        sign, start = (-1, self.starts[0]) if end == 0 else (1, self.ends[-1])
        outermost = self.values[::-sign][:4]
        scale = max(np.ptp(outermost) / 2, 1 if self.on_grid else 1e-9 * abs(start))
        places = self._snapped(start + sign * scale * _TAIL - 0.25 * self.on_grid)
        if (sign * self.values <= 0).all() and (self.values.any() or sign < 0):
            places = sign * np.minimum(sign * places, 0.5 * self.on_grid)
        distance = np.maximum.accumulate(np.append(0, sign * (places - start)))
        kept = np.diff(distance) > 0
        # A heap at the end of a column is likely to be its bound.
        mass = 0.5 * min(self.count[end], 1) / max(self.count[end], 1) ** 2
        return places[kept], mass * -np.diff(np.exp(-distance / scale))[kept]
