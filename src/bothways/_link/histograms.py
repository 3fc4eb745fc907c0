"""The histogram that a link starts from, and the scores by which the columns tilt it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit, ndtr, ndtri

from bothways._bins.bins import LOG_STRAY, Bins
from bothways._link.anchor import Anchored, Response
from bothways._link.cells import LevelCells, NumberCells
from bothways._link.equations import level_marks
from bothways._link.measure import find_measure
from bothways._link.search import Search
from bothways._link.squares import HUBER
from bothways._util.arrays import Array, weighted_quantiles
from bothways._util.records import record

_LEAST_NEW = 0.03  # share of a score's variance that the earlier scores must leave
_REMAINDER_BINS, _TAIL = 32, np.array([0.5, 1.25, 2.5, 5, 10])  # the last, in the tail's own scale
_FARTHEST_SCORE = 5.0
_MOST_LEVELS, _FEW_LEVELS, _LESSER_LEVELS = 96, 6, 12  # with cells, with leading and lesser scores
_MOST_FOLLOWERS = 3
_MOST_SCORES, _RIDGE = 6, 5.0  # the second is in rows


@record
class Histogram:
    """Cells, their log probabilities before any tilt, and their scores (cells, scores)."""

    cells: LevelCells | NumberCells
    base: Array
    scores: Array
    names: tuple[str, ...]  # of the scores
    n_leading: int  # that have a line for every column

    @property
    def unseen(self) -> Array:
        """The levels that no training row had."""
        cells = self.cells
        assert isinstance(cells, LevelCells)
        return np.flatnonzero(cells.share * np.exp(self.base[cells.cell]) < 2e-7)


class _Scores(NamedTuple):
    share: Array

    @classmethod
    def of(cls, count: Array) -> "_Scores":
        return cls((count + 1e-6) / (count + 1e-6).sum())

    def histogram(
        self, cells: LevelCells | NumberCells, leading: dict[str, Array], lesser: dict[str, Array]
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


def of_numbers(bins: Bins, response: Response, heaps: Array, *, by_value: bool) -> Histogram:
    """Tilt a column's own bins by their rank, marks for its heaps, their value and the square."""
    y, weight = response[:2]
    if response.has_zero and (y.min() > 0 or y.max() < 0):  # then 0 is of another sign
        wrong = (np.sign(y[0]) * (bins.knots[1:] + bins.knots[:-1]) < 1) & (bins.step > 0)
        bins = replace(bins, share=bins.share * np.exp(LOG_STRAY * wrong))
    make = _Scores.of(np.bincount(bins.codes(y), weight, len(bins)))
    low, high = weighted_quantiles(y, weight, np.array([0.01, 0.99]))
    value = (bins.means.clip(3 * low - 2 * high, 3 * high - 2 * low) - low) / (high - low or 1)
    at = np.arange(len(bins)) == bins.codes(heaps)[:, None]
    marks = {f"heap {k + 1}": make.centred(1.0 * mark) for k, mark in enumerate(at)}
    leading = make.orthonormal({"location": make.normal}, [*marks.values()]) | marks
    leading |= make.orthonormal({"value": value} if by_value else {}, [*leading.values()])
    lesser = {"value": value, "spread": make.normal**2, "skew": make.normal**3}
    cuts = bins.knots[1:-1][np.diff(bins.bin) > 0]
    cells = NumberCells(bins, np.hstack([bins.knots[0], cuts, bins.knots[-1]]), np.empty(0))
    return make.histogram(cells, leading, make.orthonormal(lesser, [*leading.values()]))


def with_followers(histogram: Histogram, y: Array, weight: Array, followers: Array) -> Histogram:
    """Also tilt by the columns (columns, rows) that this one fixes, to keep their slopes."""
    if not len(followers):
        return histogram
    cells, make, n = histogram.cells, _Scores(np.exp(histogram.base)), histogram.n_leading
    codes, means = cells.place(np.empty(0)).codes(y), {}
    for k, values in enumerate(followers, start=1):
        seen = weight * ~np.isnan(values)
        centred = np.nan_to_num(values - np.nansum(values * seen) / max(seen.sum(), 1e-300))
        sums, count = (np.bincount(codes, v, len(make.share)) for v in (centred * seen, seen))
        means[f"follower {k}"] = sums / count.clip(1e-300)
    new = dict([*make.orthonormal(means, [*histogram.scores.T[:n]]).items()][:_MOST_FOLLOWERS])
    scores = np.column_stack([histogram.scores[:, :n], *new.values(), histogram.scores[:, n:]])
    names = (*histogram.names[:n], *new, *histogram.names[n:])
    return Histogram(cells, histogram.base, scores, names, n + len(new))


def of_levels(
    search: Search, y: Array, weight: Array, names: Sequence[str], fewest: float, *, ordered: bool
) -> Histogram:
    """Give each common level a cell. Few have a score each; many, those that the columns tell."""
    count = np.bincount(y.astype(int), weight, len(names))
    common = np.sort(np.argsort(-count, stable=True)[: min(_MOST_LEVELS, np.sum(count >= fewest))])
    cell, count = np.full(len(names), len(common)), count + 1e-9
    cell[common] = np.arange(len(common))
    make = _Scores.of(total := np.bincount(cell, count))
    cells = LevelCells(cell, count / np.bincount(cell, count)[cell])
    own = _Scores(make.share[: len(common)])
    marks = {
        names[common[c]]: own.centred(1.0 * (np.arange(len(common)) == c))
        for c in np.argsort(-own.share, stable=True)
    }
    lesser: dict[str, Array] = {}
    if len(common) <= 2:
        leading = dict([*marks.items()][: len(common) - 1])
    elif len(common) <= _FEW_LEVELS and not ordered:
        leading = marks
    else:
        first, lesser = dict([*marks.items()][:1]), dict([*marks.items()][1:_LESSER_LEVELS])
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
    marks = sparse.csr_array((weight, (cell, np.arange(len(cell)))), (len(count) + 1, len(cell)))[
        :-1
    ]
    between = np.zeros((len(count), len(count)))
    if terms := search.plain:
        functions = np.vstack([*map(catalogue.bases, terms)])
        functions = functions - np.average(functions, 1, weight)[:, None]
        scatter, sums = (functions * weight) @ functions.T, marks @ functions.T
        between += sums @ np.linalg.solve(scatter + np.eye(len(scatter)) * _RIDGE, sums.T)
    for effect in filter(None, (catalogue.offer(j).effect for j in search.columns)):
        table = (marks @ level_marks(effect, catalogue.bases.X).T).toarray()
        table -= np.outer(count / count.sum(), size := table.sum(0))
        between += (table / (size + _RIDGE)) @ table.T
    sizes, directions = np.linalg.eigh(between / np.sqrt(np.outer(count, count)))
    best = (
        directions[:, ::-1][:, : min(_MOST_SCORES, np.sum(sizes > 1e-9))] / np.sqrt(count)[:, None]
    )
    return {
        f"contrast {k + 1}": score * np.sign(score[np.abs(score).argmax()])
        for k, score in enumerate(best.T)
    }


def of_remainders(
    bins: Bins,
    response: Response,
    anchored: Anchored,
    heaps: Array,
    heap_share: Array,
    *,
    by_value: bool,
) -> tuple[Histogram, float]:
    """Bin what the anchor leaves of rows that it has not seen.

    Also return how much more those rows spread than the anchor's own do, by the spread's score.
    """
    weight = response.weight
    edges, share = _smoothed(anchored, weight, response.n_seen[weight > 0].sum())
    middle, make = (edges[1:] + edges[:-1]) / 2, _Scores(share)
    pull, far = middle.clip(-HUBER, HUBER), middle.clip(-_FARTHEST_SCORE, _FARTHEST_SCORE)
    location, loss = make.centred(pull), pull * (far - pull / 2)
    lesser = make.orthonormal({"spread": loss, "skew": loss * np.sign(pull)}, [location])
    new, own = (
        np.interp(z, middle, lesser.get("spread", 0 * middle))
        for z in (anchored.left_out, anchored.remainder)
    )

    measure = find_measure(
        bins, response, anchored, np.array([np.append(0, share.cumsum()), edges]), heaps
    )
    cells = NumberCells(measure, edges, heaps, anchored.anchor)
    if by_value:  # as it is in a typical row
        power, used = anchored.anchor.power, weight > 0
        guess = anchored.location(response.y)
        seen = middle.clip(anchored.remainder[used].min(), anchored.remainder[used].max())
        values = power.undone(np.median(guess[used]) + np.median(anchored.spread[used]) * seen)
        lesser |= make.orthonormal({"value": values - values[0]}, [])
        stretch = np.sqrt(np.average(power.stretch(guess, anchored.spread) ** 2, weights=weight))
        cells = replace(cells, usual_stretch=float(stretch))
    every = _Scores(np.append(heap_share, share * (1 - heap_share.sum())))
    marks = {
        f"heap {k + 1}": every.centred(1.0 * (np.arange(len(every.share)) == k))
        for k in range(len(heaps))
    }
    leading, lesser = (
        {name: np.pad(v, (len(heaps), 0)) for name, v in s.items()}
        for s in ({"location": location}, lesser)
    )
    histogram = every.histogram(cells, leading | marks, lesser)
    return histogram, float(weight @ (new - own))


def _smoothed(anchored: Anchored, weight: Array, n_rows: float) -> tuple[Array, Array]:
    """Return edges, and the share between each two, of a kernel estimate with long tails."""
    z, step, weight = (values[weight > 0] for values in (anchored.left_out, anchored.step, weight))
    low, middle, high = weighted_quantiles(z, weight, np.array([0.16, 0.5, 0.84]))
    even = (np.arange(8) + 0.5) / 8
    noise = logit(even) * max((high - low) / 2, 0.05) * 0.4 * n_rows**-0.2
    # Each value also stands for the whole of its step, or a few values would make spikes.
    points = (
        middle
        + (z[:, None] - middle + noise) / np.sqrt(1 + noise.var())
        + step[:, None] * (even - 0.5)
    )
    levels = ndtr(np.linspace(1, -1, _REMAINDER_BINS + 1) * ndtri(np.clip(1 / n_rows, 1e-3, 0.05)))
    apart = 1e-3 * np.arange(len(levels))
    inner = (
        np.maximum.accumulate(
            weighted_quantiles(points.ravel(), weight.repeat(len(even)), levels) - apart
        )
        + apart
    )
    tails = []
    for sign, ends in (-1, inner[:5][::-1]), (1, inner[-5:]):
        scale = max(abs(ends[-1] - ends[0]) / np.log(levels[4] / levels[0]), 0.5)
        far = max((sign * z).max() - sign * ends[-1] + scale, _TAIL[-1] * scale)
        tails.append(ends[-1] + sign * np.append(_TAIL[:-1] * scale, far))
    outer = -np.diff(np.exp(-np.append(0, _TAIL))) * levels[0]
    share = np.hstack([outer[::-1], np.diff(levels), outer])
    return np.hstack([tails[0][::-1], inner, tails[1]]), share / share.sum()
