"""The histogram that a link starts from, and the scores by which the columns tilt it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bothways._bins.bins import LOG_STRAY, Bins
from bothways._link.cells import Binned, Cells, Levels, Placed
from bothways._link.kernels import Kernels
from bothways._link.location_scale import Response
from bothways._regression.catalogue import FEW_ROWS
from bothways._regression.predictor import indicator_matrix
from bothways._regression.search import Search
from bothways._util.arrays import Array, weighted_quantiles
from bothways._util.normal import log_kernel
from bothways._util.records import record

_LEAST_NEW = 0.03  # share of a score's variance that the earlier scores must leave
# These bound the work: levels with cells, with leading scores, and with lesser ones.
_MOST_LEVELS, _MOST_SCORES, _LESSER_LEVELS = 96, 6, 12
FEW_NUMBERS = 5  # that may as well be levels, as grades are
# A bin at the end of a column has so much of it beyond, thinning out over ten spans. That is never
# drawn by chance, yet other columns can tell that a value lies there.
_BEYOND, _SPANS = 1e-7, np.array([0.25, 0.5, 1, 2, 4, 10])


@record
class Histogram:
    """Cells, their log probabilities before any tilt, and each output's score (cells, outputs)."""

    cells: Cells
    base: Array
    scores: Array
    names: tuple[str, ...]  # of the outputs
    n_leading: int  # that have a line for every column

    def logits(self, heights: Array, tilts: Array, dtype: Any = float) -> Array:
        logits = self.scores.astype(dtype) @ tilts.astype(dtype, copy=False)
        logits += (self.base + heights).astype(dtype)[:, None]
        return logits

    def tilted(self, placed: Placed, heights: Array, sums: Array, dtype: Any = float) -> Array:
        """Return the cells' probabilities (cells, rows). Single precision does for a draw."""
        return normalised(self.logits(heights, sums * placed.gain, dtype), placed.room)[0]

    @property
    def unseen(self) -> Array:
        """The levels that no training row had."""
        cells = self.cells
        assert isinstance(cells, Levels)
        return np.flatnonzero(cells.share * np.exp(self.base[cells.cell]) < 2e-7)


def normalised(logits: Array, room: Array | None) -> tuple[Array, Array]:
    """Turn logits into the cells' probabilities, in place; also return log Z."""
    if room is not None:  # a cell without room may be tilted far above the rest
        logits += np.log(room).astype(logits.dtype, copy=False)
    logits -= (peak := logits.max(0))
    least = np.log(np.finfo(logits.dtype).tiny) * 0.6  # so that no product is subnormal, and slow
    probability = np.exp(logits.clip(least, 0, out=logits), out=logits)
    probability *= 1 / (total := probability.sum(0))
    return probability, peak + np.log(total)


class _Scores(NamedTuple):
    share: Array

    @classmethod
    def of(cls, count: Array) -> "_Scores":
        return cls((count + 1e-6) / (count + 1e-6).sum())

    def histogram(
        self, cells: Cells, leading: dict[str, Array], lesser: dict[str, Array]
    ) -> Histogram:
        leading = leading or {"location": 0 * self.share}  # of a single cell
        scores = leading | lesser
        return Histogram(
            cells, np.log(self.share), np.array([*scores.values()]).T, tuple(scores), len(leading)
        )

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

    @property
    def mean_normal(self) -> Array:
        """The mean of a normal over each cell's share, which suits a wide cell at an end."""
        ends = np.append(0, self.share.cumsum()).clip(1e-12, 1 - 1e-12)
        return -np.diff(np.exp(log_kernel(ndtri(ends) ** 2, 1))) / np.diff(ends)


def of_numbers(
    bins: Bins, response: Response, heaps: Array, period: float, *, by_value: bool, in_order: bool
) -> Histogram:
    """Tilt a column's bins by their rank, indicators of its heaps, their value and the square.

    Those of a cycle go by sines and cosines instead, and `by_value`, a few by an indicator each.
    The first score rises from bin to bin, `in_order`, or else leaves the heaps alone.
    """
    y, weight = response.shown, response.weight
    if response.has_zero and (y.min() > 0 or y.max() < 0):  # then 0 is of another sign
        wrong = (np.sign(y[0]) * (bins.knots[1:] + bins.knots[:-1]) < 1) & (bins.step > 0)
        bins = replace(bins, share=bins.share * np.exp(LOG_STRAY * wrong))
    make = _Scores.of(np.bincount(bins.codes(y), weight, len(bins)))
    low, high = weighted_quantiles(y, weight, np.array([0.01, 0.99]))
    value = (bins.means.clip(3 * low - 2 * high, 3 * high - 2 * low) - low) / (high - low or 1)
    at = np.arange(len(bins)) == bins.codes(heaps)[:, None]
    indicators = {f"heap {k + 1}": make.centred(1.0 * mark) for k, mark in enumerate(at)}
    rank, first = (make.mean_normal, []) if in_order else (make.normal, [*indicators.values()])
    leading = make.orthonormal({"location": rank}, first) | indicators
    leading |= make.orthonormal({"value": value} if by_value else {}, [*leading.values()])
    lesser = {"value": value, "spread": rank**2, "skew": rank**3}
    if period:
        angles = {k: 2 * np.pi * k * bins.means / period for k in (1, 2, 3, 4)}
        waves = [
            (f"{f.__name__} {k}", f(angle)) for k, angle in angles.items() for f in (np.cos, np.sin)
        ]
        leading, lesser = make.orthonormal(dict(waves[:4]), []), dict(waves[4:])
    if by_value and len(bins) <= _LESSER_LEVELS:
        each = {f"bin {k + 1}": 1.0 * mark for k, mark in enumerate(np.eye(len(bins)))}
        each = {
            name: mark
            for name, mark in each.items()
            if mark @ make.share * weight.sum() >= FEW_ROWS
        }
        leading |= make.orthonormal(each if len(bins) <= FEW_NUMBERS else {}, [*leading.values()])
        lesser |= each
    bins = within(bins, response.walls)
    cells = Binned(_with_far_tails(bins, make.share, has_zero=response.has_zero))
    return make.histogram(cells, leading, make.orthonormal(lesser, [*leading.values()]))


def within(bins: Bins, walls: Array) -> Bins:
    """Cut the tails off at two values."""
    ends = np.floor(bins.positions(walls)) + 0.5 if bins.step else walls
    knots = bins.knots.clip(*ends)
    left = np.diff(knots) / np.diff(bins.knots)
    if not np.bincount(bins.bin, left).all():  # the values differ only in their last digits
        return bins
    bin, share = bins.bin[kept := left > 0], (bins.share * left)[kept]
    share *= (np.bincount(bins.bin, bins.share) / np.bincount(bin, share))[bin]
    return replace(bins, knots=np.unique(knots), bin=bin, share=share)


def _with_far_tails(bins: Bins, mass: Array, *, has_zero: bool) -> Bins:
    """Let each end go on, though not across 0."""
    knots, bin, share = bins.knots, bins.bin, bins.share
    reach = np.ptp(knots) * _SPANS if knots[-1] - knots[0] > 1e-6 * abs(knots[0]) else _SPANS[:0]
    for _ in range(2):  # the second turn puts them back in order
        knots, bin, share = -knots[::-1], bin[::-1], share[::-1]
        far = knots[-1] + (np.ceil(reach) if bins.step else reach)
        if has_zero and knots[-1] <= 0.5 * bool(bins.step):
            far = np.minimum(far, -0.5 * bool(bins.step))
        far = np.unique(far[far > knots[-1]])
        tail = np.full(len(far), min(_BEYOND / mass[bin[-1]], _BEYOND**0.5) / len(_SPANS))
        share = np.append(share * (1 - tail.sum() * (bin == bin[-1])), tail)
        knots, bin = np.append(knots, far), np.append(bin, [bin[-1]] * len(far)).astype(int)
    return replace(bins, knots=knots, bin=bin, share=share)


def with_followers(histogram: Histogram, y: Array, weight: Array, followers: Array) -> Histogram:
    """Also tilt by the columns (columns, rows) that this one fixes, to keep their slopes."""
    if not len(followers):
        return histogram
    codes, means = histogram.cells.place(y, y, None).codes(y), {}
    for k, values in enumerate(followers, start=1):
        seen = weight * ~np.isnan(values)
        centred = np.nan_to_num(values - np.nansum(values * seen) / max(seen.sum(), 1e-300))
        sums, count = (np.bincount(codes, v, len(histogram.base)) for v in (centred * seen, seen))
        means[f"follower {k}"] = sums / count.clip(1e-300)
    return _with_leading(histogram, means, _MOST_SCORES // 2)


def with_contrasts(search: Search, histogram: Histogram, y: Array, weight: Array) -> Histogram:
    """Also tilt a number's bins as those of many levels are."""
    codes = histogram.cells.place(y, y, None).codes(y)
    count = np.bincount(codes, weight, len(histogram.base)) + 1e-9
    return _with_leading(histogram, _told(search, codes, weight, count), _MOST_SCORES)


def _with_leading(histogram: Histogram, scores: dict[str, Array], most: int) -> Histogram:
    make, n = _Scores(np.exp(histogram.base)), histogram.n_leading
    new = dict([*make.orthonormal(scores, [*histogram.scores.T[:n]]).items()][:most])
    every = np.column_stack([histogram.scores[:, :n], *new.values(), histogram.scores[:, n:]])
    names = (*histogram.names[:n], *new, *histogram.names[n:])
    return Histogram(histogram.cells, histogram.base, every, names, n + len(new))


def of_levels(
    search: Search,
    y: Array,
    weight: Array,
    names: Sequence[str],
    fewest: Array | float,
    *,
    ordered: bool,
) -> Histogram:
    """Give each common level a cell. Few have a score each; many, those that the columns tell."""
    count = np.bincount(y.astype(int), weight, len(names))
    common = np.flatnonzero(count >= fewest)
    common = np.sort(common[np.argsort(-count[common], stable=True)[:_MOST_LEVELS]])
    cell, count = np.full(len(names), len(common)), count + 1e-9
    cell[common] = np.arange(len(common))
    make = _Scores.of(total := np.bincount(cell, count))
    cells = Levels(cell, count / np.bincount(cell, count)[cell])
    own = _Scores(make.share[: len(common)])
    indicators = {
        names[common[c]]: own.centred(1.0 * (np.arange(len(common)) == c))
        for c in np.argsort(-own.share, stable=True)
    }
    lesser: dict[str, Array] = {}
    if len(common) <= 2:
        leading = dict([*indicators.items()][: len(common) - 1])
    elif len(common) <= _MOST_SCORES and not ordered:
        leading = indicators
    else:
        first, lesser = (
            dict([*indicators.items()][:1]),
            dict([*indicators.items()][1:_LESSER_LEVELS]),
        )
        told = (
            {"rank": own.normal, "spread": own.normal**2}
            if ordered
            else _told(search, cells.codes(y), weight, total[: len(common)])
        )
        leading = own.orthonormal(told, []) | first
    padded = (
        {name: np.pad(v, (0, len(total) - len(common))) for name, v in s.items()}
        for s in (leading, lesser)
    )
    return make.histogram(cells, *padded)


def _told(search: Search, cell: Array, weight: Array, count: Array) -> dict[str, Array]:
    """Find the scores of cells in which the columns differ most, as canonical correlation does."""
    catalogue = search.catalogue
    indicators = sparse.csr_array(
        (weight, (cell, np.arange(len(cell)))), (len(count) + 1, len(cell))
    )[:-1]
    between = np.zeros((len(count), len(count)))
    if terms := search.plain:
        functions = np.vstack([*map(catalogue.bases, terms)])
        functions = functions - np.average(functions, 1, weight)[:, None]
        scatter, sums = (functions * weight) @ functions.T, indicators @ functions.T
        between += sums @ np.linalg.solve(scatter + np.eye(len(scatter)) * FEW_ROWS, sums.T)
    for effect in filter(None, (catalogue.offer(j).intercepts for j in search.columns)):
        table = (indicators @ indicator_matrix(effect, catalogue.bases.X).T).toarray()
        table -= np.outer(count / count.sum(), size := table.sum(0))
        between += (table / (size + FEW_ROWS)) @ table.T
    sizes, directions = np.linalg.eigh(between / np.sqrt(np.outer(count, count)))
    best = (
        directions[:, ::-1][:, : min(_MOST_SCORES, np.sum(sizes > 1e-9))] / np.sqrt(count)[:, None]
    )
    return {
        f"contrast {k + 1}": score * np.sign(score[np.abs(score).argmax()])
        for k, score in enumerate(best.T)
    }


def of_kernels(
    kernels: Kernels, share: Array, heap_share: Array, side: Array, values: Array | None
) -> Histogram:
    """Tilt each heap, each `side`'s outliers, the skew, and the kernels by any usual `values`."""
    every, n_heaps = _Scores(np.append(heap_share, share * (1 - heap_share.sum()))), len(heap_share)
    cell = np.arange(len(every.share))
    indicators = {f"heap {k + 1}": every.centred(1.0 * (cell == k)) for k in range(n_heaps)}
    own, sides = _Scores(share), {"low outliers": side < 0, "high outliers": side > 0}
    lesser = {name: own.centred(1.0 * at) for name, at in sides.items() if at.any()}
    lesser |= own.orthonormal({"skew": own.normal**3}, [own.normal])
    lesser |= own.orthonormal({} if values is None else {"value": values}, [])
    lesser = {name: np.pad(score, (n_heaps, 0)) for name, score in lesser.items()}
    moving = dict.fromkeys(["log sd", "scale"], 0.0 * cell)
    return every.histogram(kernels, {"location": 0.0 * cell} | indicators, moving | lesser)
