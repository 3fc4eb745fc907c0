"""The histogram that a link starts from, and the scores by which the columns tilt it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtr, ndtri

from bothways._link.anchor import Anchored
from bothways._link.cells import LevelCells, NumberCells
from bothways._link.squares import HUBER
from bothways._util.arrays import Array
from bothways._util.records import record
from bothways.families._tree.bins import LOG_STRAY, Bins

_LEAST_NEW = 0.03  # share of a score's variance that the earlier scores must leave
_REMAINDER_BINS, _TAIL = 32, np.array([0.5, 1.25, 2.5, 5, 10])  # the last, in the tail's own scale
_FARTHEST_SCORE = 5.0
_FAR = np.array([1, 1e2, 1e4, 1e6])  # times a column's span, at which its measure has knots
_DISCOUNTS, _MOST_REPEATED, _CLEAR = (0.5, 0.9, 2, 4, 16), 2048, 5.0
_COPIES = 16  # of each row, in a simulation of the column


@record
class Histogram:
    """Cells, their log probabilities before any tilt, and their scores (cells, scores)."""

    cells: LevelCells | NumberCells
    base: Array
    scores: Array
    names: tuple[str, ...]  # of the scores
    n_leading: int  # that have a line for every column


class _Scores(NamedTuple):
    share: Array

    def centred(self, score: Array) -> Array:
        return score - self.share @ score / self.share.sum()

    def orthonormal(self, scores: dict[str, Array], after: list[Array]) -> dict[str, Array]:
        """Keep what is new in each score, given the earlier ones and those it comes `after`."""
        kept: dict[str, Array] = {}
        for name, score in scores.items():
            score, earlier = self.centred(score), np.array([0 * score, *after, *kept.values()]).T
            root = np.sqrt(self.share)[:, None]
            new = score - earlier @ np.linalg.lstsq(earlier * root, score * root[:, 0])[0]
            if self.share @ new**2 > _LEAST_NEW * (self.share @ score**2):
                kept[name] = new / np.sqrt(self.share @ new**2)
        return kept

    @property
    def normal(self) -> Array:
        return ndtri(
            ((self.share.cumsum() - self.share / 2) / self.share.sum()).clip(1e-4, 1 - 1e-4)
        )


def of_numbers(bins: Bins, y: Array, weight: Array, heaps: Array) -> Histogram:
    """Tilt a column's own bins by their rank, marks for its heaps, their value and the square."""
    if y.min() > 0 or y.max() < 0:  # then 0 is of another sign
        wrong = (np.sign(y[0]) * (bins.knots[1:] + bins.knots[:-1]) < 1) & (bins.step > 0)
        bins = replace(bins, share=bins.share * np.exp(LOG_STRAY * wrong))
    count = np.bincount(bins.codes(y), weight, len(bins)) + 1e-3 * weight.min()
    make, means = _Scores(count / count.sum()), bins.means - bins.means[0]
    at = {f"heap {k + 1}": np.arange(len(bins)) == code for k, code in enumerate(bins.codes(heaps))}
    marks = {name: make.centred(mark * 1.0) for name, mark in at.items()}
    location = make.orthonormal({"location": make.normal}, [*marks.values()])
    leading = location | marks
    lesser = {"value": means / (means[-1] or 1), "spread": make.normal**2, "skew": make.normal**3}
    scores = leading | make.orthonormal(lesser, [*leading.values()])
    edges = np.hstack([bins.knots[0], bins.knots[1:-1][np.diff(bins.bin) > 0], bins.knots[-1]])
    table = np.array([*scores.values()]).reshape(-1, len(bins)).T
    return Histogram(
        NumberCells(bins, edges, np.empty(0)),
        np.log(make.share),
        table,
        tuple(scores),
        len(leading),
    )


def of_remainders(
    bins: Bins,
    anchored: Anchored,
    y: Array,
    weight: Array,
    n_seen: Array,
    heaps: Array,
    heap_share: Array,
    *,
    has_zero: bool,
) -> tuple[Histogram, float]:
    """Bin what the anchor leaves of rows that it has not seen.

    Also return how much more those rows spread than the anchor's own do, by the spread's score.
    """
    used = weight > 0
    z, weight, count = anchored.left_out[used], weight[used], n_seen[used]
    edges, share = _smoothed(z, weight, count.sum())
    middle, make = (edges[1:] + edges[:-1]) / 2, _Scores(share)
    location, pull = (
        make.centred(middle.clip(-HUBER, HUBER)),
        middle.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE),
    )
    spread = pull.clip(-HUBER, HUBER) * (pull - pull.clip(-HUBER, HUBER) / 2)
    lesser = make.orthonormal({"spread": spread, "skew": spread * np.sign(pull)}, [location])
    in_bin = (
        np.interp(v, middle, lesser.get("spread", 0 * middle))
        for v in (z, anchored.remainder[used])
    )
    optimism = float(weight @ np.subtract(*in_bin))
    share = np.append(heap_share, share * (1 - heap_share.sum()))
    marks = {f"heap {k + 1}": (np.arange(len(share)) == k) - p for k, p in enumerate(heap_share)}
    padded = {
        name: np.pad(v, (len(heaps), 0)) for name, v in ({"location": location} | lesser).items()
    }
    scores = {"location": padded["location"]} | marks | padded
    measure = _measure(
        bins, y[used], count, _simulated(anchored, y, used, edges, make.share), heaps, has_zero
    )
    cells = NumberCells(measure, edges, heaps, anchored.anchor)
    return Histogram(
        cells, np.log(share), np.array([*scores.values()]).T, tuple(scores), 1 + len(heaps)
    ), optimism


def _quantiles(values: Array, weight: Array, levels: Array) -> Array:
    order = values.argsort()
    return np.interp(
        levels, (weight[order].cumsum() - weight[order] / 2) / weight.sum(), values[order]
    )


def _smoothed(z: Array, weight: Array, n_rows: float) -> tuple[Array, Array]:
    """Return edges, and the share between each two, of a kernel estimate with long tails."""
    low, middle, high = _quantiles(z, weight, np.array([0.16, 0.5, 0.84]))
    width = max((high - low) / 2, 0.05) * 0.4 * n_rows**-0.2
    noise = logit((np.arange(8) + 0.5) / 8) * width
    points = (middle + (z[:, None] - middle + noise) / np.sqrt(1 + noise.var())).ravel()
    levels = ndtr(np.linspace(1, -1, _REMAINDER_BINS + 1) * ndtri(min(max(1 / n_rows, 1e-3), 0.05)))
    inner = _quantiles(points, weight.repeat(len(noise)), levels)
    inner = np.maximum.accumulate(inner - (apart := 1e-3 * np.arange(len(inner)))) + apart
    tails = []
    for sign, ends in (-1, inner[:5][::-1]), (1, inner[-5:]):
        scale = max(abs(ends[-1] - ends[0]) / np.log(levels[4] / levels[0]), 0.5)
        far = max((sign * z).max() - sign * ends[-1] + scale, _TAIL[-1] * scale, 8 - abs(ends[-1]))
        tails.append(ends[-1] + sign * np.append(_TAIL[:-1] * scale, far))
    outer = -np.diff(np.exp(-np.append(0, _TAIL))) * levels[0]
    share = np.hstack([outer[::-1], np.diff(levels), outer])
    return np.hstack([tails[0][::-1], inner, tails[1]]), share / share.sum()


def _simulated(anchored: Anchored, y: Array, used: Array, edges: Array, share: Array) -> Array:
    """Return sorted values of the column, as the anchor and the remainder's histogram make them."""
    power, z = anchored.anchor.power, anchored.left_out[used]
    levels = np.arange(_COPIES)[:, None] + (np.arange(len(z)) * 0.6180339887) % 1
    drawn = np.interp(levels / _COPIES, np.append(0, share.cumsum()), edges)
    return np.sort(power.undone(power(y[used]) + (drawn - z) * anchored.spread[used]), axis=None)


def _measure(
    bins: Bins, y: Array, count: Array, simulated: Array, heaps: Array, has_zero: bool
) -> Bins:
    """Spread evenly between the column's bounds, but for values that repeat beyond chance."""
    half = 0.5 * bool(bins.step)
    at, made = np.rint(bins.positions(y)) if half else y, bins.positions(simulated)
    values, which = np.unique(at, return_inverse=True)
    span, each = np.ptp(values), count.sum() / len(made)
    far = np.hstack([values[0] - span * _FAR[::-1], values[[0, -1]], values[-1] + span * _FAR])
    plain = bins.positions(np.array([1.0, 100])) if has_zero else np.empty(0)
    low = -_bound(-values[0], -made, each, -plain, half, has_zero)
    high = _bound(values[-1], made, each, plain, half, has_zero)
    count, nearby = np.bincount(which, count), made.searchsorted(values)
    ends = (nearby + np.array([[-2], [2]]) * _COPIES).clip(0, len(made) - 1)
    width = np.maximum(made[ends[1]], values + half) - np.minimum(made[ends[0]], values - half)
    density = (
        np.maximum(
            made.searchsorted(values + half) - made.searchsorted(values - half),
            (ends[1] - ends[0]) / np.maximum(width, 1e-12 * span),
        )
        * each
    )
    kept = _kept(count, density * (1 if half else 1e-9 * span)) * (
        type(bins.cycle) is type(Bins.cycle)
    )
    points = np.append(values[kept > 0], np.rint(bins.positions(heaps)) if half else [])
    points_end = points + half if half else np.nextafter(points, np.inf)
    knots = np.unique(
        np.hstack([np.floor(far) + half if half else far, points - half, points_end]).clip(
            low, high
        )
    )
    mass = bins.cycle.measure(knots) * (1 - kept.sum() / count.sum())
    piece = (knots.searchsorted(points, "right") - 1).clip(0, len(mass) - 1)
    mass[piece[: (n := np.count_nonzero(kept))]] += (kept / density)[kept > 0]
    mass[piece[n:][(low < points[n:]) & (points[n:] < high)]] = np.exp(LOG_STRAY)
    return replace(bins, knots=knots, bin=np.zeros(len(mass), int), share=mass)


def _bound(
    last: float, made: Array, each: float, plain: Array, half: float, has_zero: bool
) -> float:
    """Return where a column stops, going up: at 0, or where the anchor's rows would pass it."""
    bounds = [
        np.inf,
        *(b + half for b in plain if b >= last and np.sum(made > b + half) * each > 1),
    ]
    if has_zero and last <= 0:
        bounds.append(half if last == 0 else -half)
    if np.sum(made > last + half) * each > 8:
        bounds.append(last + half)
    return max(min(bounds), np.nextafter(last, np.inf))


def _kept(count: Array, expected: Array) -> Array:
    """Return the part of each value's count that stays on it, as leave-one-out asks."""
    best, gain = 0 * count, _CLEAR
    common = count > np.sort(count)[::-1][_MOST_REPEATED:].max(initial=1.5)
    for discount in _DISCOUNTS:
        kept = (count - discount).clip(0) * common
        found = count @ np.log(1 - kept.sum() / count.sum() + (kept - 1).clip(0) / expected)
        best, gain = (kept, found) if found > gain else (best, gain)
    return best
