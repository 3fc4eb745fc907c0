"""What a column's values say of its resolution, of where to cut it, and of its shape."""

from itertools import product

import numpy as np
from scipy.special import xlogy

from bothways._bins.cycle import EVEN, Even
from bothways._util.arrays import Array, is_whole, towards_ends

_FEWEST_ROWS = 8  # of a bin that is not one value
_MOST_PIECES = 256  # that are not point masses
_MOST_POINTS = 1024
_MOST_DECIMALS = 6
_COARSENESS, _DISCOUNTS = (16, 4, 1), (1, 2, 4, 8, 32)
_INDIFFERENCE = 1.0  # nats, within which wider pieces and then a smaller discount are taken
_TAIL = np.array([1, 2, 3, 5, 8, 12, 20])  # where the pieces of a tail end, in its own scale
_ROWS_FOR_A_TAIL = 20  # on fewer, half a row beyond each end would be much of the column
PLAIN_BOUNDS = np.array([0, 1, 100])  # that a column does not cross if its values do not
# A stretch is empty if it is so many times as long as the span of so many values beside it: by
# chance, under 1 in 100,000 are. It keeps so little of a row, to rank what falls into it.
_EMPTY, _BESIDE, _IN_EMPTY = 4, 12, 1e-3


def resolution(cells: Array) -> tuple[int, int]:
    """Find the largest step / scale that all values are multiples of."""
    values = np.unique(cells)
    for scale in 10 ** np.arange(_MOST_DECIMALS + 1):
        scaled = values * scale
        if np.abs(scaled).max() > 2**51:
            break
        if scale == 1:  # to within one float, by which a repeated hour of the clock is set apart
            whole = np.abs(scaled - np.rint(scaled)) <= np.spacing(np.abs(scaled)).clip(0, 1e-3)
        else:
            whole = is_whole(scaled)
        if whole.all():
            step = np.gcd.reduce(np.rint(scaled).astype(np.int64))
            # A few values have a common factor by chance.
            return int(step) if len(values) >= 12 else 1, int(scale)
    return 0, 1


def thresholds(by_class: Array, depth: int) -> list[int]:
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
    later = [i + 1 + j for j in thresholds(by_class[i + 1 :], depth - 1)]
    return [*thresholds(by_class[: i + 1], depth - 1), i, *later]


class Line:
    """Sorted distinct values with their observations and weights, and the places between them."""

    def __init__(
        self, cells: Array, weight: Array, count: Array, step: int, scale: int, cycle: Even = EVEN
    ) -> None:
        self.on_grid, self.unit, self.cycle = step > 0, step / scale or 1, cycle
        values, self.which = np.unique(
            np.rint(cells * scale / step) if step else cells, return_inverse=True
        )
        self.values, self.count = values, np.bincount(self.which, count)
        self.weight = np.bincount(self.which, weight)
        self.starts = values - 0.5 if step else values.copy()
        self.ends = values + 0.5 if step else np.nextafter(values, np.inf)
        self.between = np.maximum(self._snapped(values[:-1] / 2 + values[1:] / 2), self.ends[:-1])
        self.empty = _empty_stretches(np.diff(cycle.warped(values)))
        # A far value that was seen once has no neighbour to spread towards, yet is no point mass.
        self.far = np.append(True, self.empty) & np.append(self.empty, True) & self.empty.any()
        for i in np.flatnonzero(self.far & (self.count < 2)).tolist():
            sign = 1 if i == 0 else -1
            room = min(self._scale(i, sign), abs(values[i + sign] - values[i]) / 8)
            (self.ends if i == 0 else self.starts)[i] += sign * (np.floor(room) if step else room)

    def spellings(self, cells: Array) -> Array:
        """Return the repeated values that are not quite the multiples which they count as."""
        spelt = np.full(len(self.values), -np.inf)
        np.maximum.at(spelt, self.which, cells)
        exact = np.bincount(self.which, cells == cells.round(_MOST_DECIMALS)) > 0
        return spelt[~exact & self._are_points(self.count) & self.on_grid]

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
        values, count, each = self.values, self.count, self.weight / self.count
        places, discount = self._smoothing(cuts)
        point = (spread := self._spread(count, discount)) < count
        below = np.append(0, (spread * each).cumsum())[values.searchsorted(places)]
        layers = [(places, np.diff(below)), self._tail(0, -1), self._tail(len(values) - 1, 1)]
        for i in np.flatnonzero(self.empty).tolist():
            stretch = np.array([self.ends[i], self.starts[i + 1]]), np.array([_IN_EMPTY])
            layers += [self._tail(i, 1), stretch, self._tail(i + 1, -1)]
        # Each layer's pieces are split by those of the others, and by the point masses.
        knots = np.unique(
            np.hstack([self.starts[point], self.ends[point], *(at for at, _ in layers)])
        )
        mass, lengths = np.zeros(len(knots) - 1), self._lengths(knots)
        for at, layer in layers:
            first, last = knots.searchsorted(at[[0, -1]])
            whole = at.searchsorted(knots[first:last], "right") - 1
            mass[first:last] += layer[whole] * (lengths[first:last] / self._lengths(at)[whole])
        mass[knots.searchsorted(self.starts[point])] += ((count - spread) * each)[point]
        return knots, np.maximum(mass, 1e-20 * count.sum())

    def _lengths(self, knots: Array) -> Array:
        return np.maximum(np.diff(self.cycle.warped(knots)), 1e-9 * np.diff(knots))

    def _are_points(self, count: Array) -> Array:
        return count >= max(2, self.count.sum() / _MOST_POINTS)

    def _spread(self, count: Array, discount: float) -> Array:
        """Return how much of each value's count goes to the piece around it."""
        return np.where(self._are_points(count), np.minimum(count, discount), count)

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
        shores = self.ends[:-1][self.empty], self.starts[1:][self.empty]
        inner = np.unique(np.hstack([self.between[after - 1], cuts, *shores]))
        return np.concatenate([self.starts[:1], inner, self.ends[-1:]])

    def _left_out(self, knots: Array, discount: float) -> float:
        piece, rest = knots.searchsorted(self.values, "right") - 1, np.maximum(self.count - 1, 0)
        spread, spread_without = self._spread(self.count, discount), self._spread(rest, discount)
        around = np.maximum(np.bincount(piece, spread)[piece] - spread + spread_without, 1e-3)
        log_around = np.log(around) - np.log(self._lengths(knots)[piece])
        log_around, kept = log_around + self.cycle.log_weight(self.values), rest - spread_without
        # Off a grid, a point mass outweighs any density.
        fit = np.log(kept + np.exp(log_around)) if self.on_grid else log_around * (kept == 0)
        return float((self.count @ fit).round(6))

    def _scale(self, end: int, sign: int) -> float:
        """Measure how the values thin out towards one of them, leaving out empty stretches."""
        steps = np.diff(self.values) * ~self.empty
        inwards = steps[:end][::-1] if sign > 0 else steps[end:]
        near = inwards[inwards > 0][:3] if inwards.any() else steps[steps > 0][::-sign][-3:]
        return max(near.sum() / 2, 1 if self.on_grid else 1e-9 * abs(self.values[end]))

    def _tail(self, end: int, sign: int) -> tuple[Array, Array]:
        """Return the knots and masses of an exponential tail, which stops at a plain bound."""
        start, scale = (self.ends if sign > 0 else self.starts)[end], self._scale(end, sign)
        places = self._snapped(start + sign * scale * _TAIL - 0.25 * self.on_grid)
        distance = np.minimum(np.append(0, sign * (places - start)), self._room(end, sign, start))
        distance = np.maximum.accumulate(distance)
        places = np.append(
            start,
            np.where(sign * (places - start) == distance[1:], places, start + sign * distance[1:]),
        )
        kept = sign * np.diff(places) > 0
        # A heap at the end of a column is likely to be its bound, and a far value stands alone.
        mass = (
            (0.02 if self.far[end] else 0.5)
            * min(self.count[end], 1)
            / max(self.count[end], 1) ** 2
        )
        mass *= (
            min(self.count.sum() / _ROWS_FOR_A_TAIL, 1) ** 2 * self.weight[end] / self.count[end]
        )
        masses = mass * -np.diff(np.exp(-distance / scale))[kept]
        return places[np.append(True, kept)][::sign], masses[::sign]

    def _room(self, end: int, sign: int, start: float) -> float:
        """Return how far a tail may go: to a bound, or to the middle of an empty stretch."""
        room, bounds = np.inf, PLAIN_BOUNDS if self.values.any() or sign < 0 else PLAIN_BOUNDS[:0]
        if (
            ahead := bounds[bounds >= sign * self.values[end] * self.unit - 1e-12] / self.unit
        ).size:
            room = (np.floor(ahead[0] + 1e-9) + 0.5 if self.on_grid else ahead[0]) - sign * start
        if 0 <= (stretch := end - (sign < 0)) < len(self.between):
            room = min(room, sign * (self.between[stretch] - start))
        return max(room, 0)


def _empty_stretches(steps: Array) -> Array:
    """Mark the steps between sorted values that dwarf those on one side of them."""
    empty, at = np.zeros(len(steps), bool), np.arange(len(steps))
    n_beside = np.minimum([at, at[::-1]], _BESIDE - 1)
    with np.errstate(divide="ignore", over="ignore"):  # few values must be further apart
        factor = np.where(n_beside > 1, np.maximum(1e5 ** (1 / n_beside) - 1, _EMPTY), np.inf)
    for _ in range(3):  # a far value hides a nearer one
        usual = np.convolve(np.append(steps * ~empty, 0), np.ones(_BESIDE - 1))
        spans = np.array([np.append(0, usual)[at], usual[at + _BESIDE - 1]])
        empty |= (steps / factor > np.where(spans > 0, spans, np.inf)).any(0)
    return empty
