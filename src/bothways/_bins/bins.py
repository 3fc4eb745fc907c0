"""A column of numbers as a few bins, each with a shape that all classes share.

The shape is uniform within narrow pieces. A piece may be one value: a point mass. On a column
with a resolution, pieces are measured in its steps, and densities are probabilities. A column of
dates may have a cycle, which weighs the values within each piece.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._bins.cycle import EVEN, Even, find_cycle
from bothways._bins.line import Line, resolution, thresholds
from bothways._data.descriptions import DateColumn
from bothways._data.region import Spans
from bothways._util.arrays import Array, is_whole, members
from bothways._util.records import record
from bothways._util.scores import draw_in_parts

LOG_STRAY = -40.0  # the density of what has another sign or resolution, or lies beyond the tails


@record
class Bins:
    """Pieces [knots[i], knots[i + 1]), with the bin of each and its share of that bin."""

    knots: Array
    bin: Array
    share: Array
    step: int  # values are multiples of step / scale; 0 where they have no resolution
    scale: int
    spellings: Array  # repeated values that lie a rounding error off their multiple, as they came
    cycle: Even = EVEN

    @classmethod
    def of(
        cls,
        cells: Array,
        y: Array,
        weight: Array,
        count: Array,
        n_bins: int,
        dates: DateColumn | None = None,
        real: Array | None = None,
    ) -> "Bins":
        """Learn from cells with their classes, weights and numbers of observations.

        Where they stand in for `real` ones, the resolution and the cycle are of those.
        """
        if not (seen := ~np.isnan(cells)).any():
            return cls.of(np.zeros(1), np.zeros(1, int), np.ones(1), np.ones(1), n_bins)
        real = (cells if real is None else real)[seen]
        (step, scale), cycle = resolution(real), EVEN
        if dates:  # whose cells count their steps already
            step, scale = (min(step, 1), 1) if scale == 1 else (0, 1)
            cycle = find_cycle(real, count[seen], *dates.cycles) if dates.cycles else EVEN
        line = Line(cells[seen], weight[seen], count[seen], step, scale, cycle)
        by_class = np.zeros((len(line.values), y.max() + 1))
        np.add.at(by_class, (line.which, y[seen]), weight[seen])
        cuts = line.cuts(n_bins, thresholds(by_class, 2))
        pieces = _binned(*line.pieces(cuts), cuts)
        return cls(*pieces, step, scale, line.spellings(cells[seen]), cycle)

    def reshaped(self, cells: Array, weight: Array, count: Array) -> "Bins":
        """Learn the shapes anew from other rows. These bins serve only `log_shape`."""
        if not (seen := ~np.isnan(cells) & (count > 0)).any():
            return self
        line = Line(cells[seen], weight[seen], count[seen], self.step, self.scale, self.cycle)
        cuts = self._cuts[(line.starts[0] < self._cuts) & (self._cuts < line.ends[-1])]
        knots, bin, share = _binned(*line.pieces(cuts), cuts)
        return replace(self, knots=knots, bin=bin, share=share)

    def __len__(self) -> int:
        return int(self.bin[-1]) + 1

    @cached_property
    def _cuts(self) -> Array:
        return self.knots[1:-1][np.diff(self.bin) > 0]

    @property
    def edges(self) -> Array:
        """Where the bins meet, from -inf to inf, in the column's own units."""
        return np.concatenate([[-np.inf], self.numbers(self._cuts), [np.inf]])

    def positions(self, cells: Array) -> Array:
        """Count the column's steps, if it has any. Knots are positions."""
        return cells * (self.scale / self.step) if self.step else cells

    def numbers(self, positions: Array) -> Array:
        return positions * self.step / self.scale if self.step else positions

    @cached_property
    def _log_height(self) -> Array:
        lengths = np.where(self.widths == 0, 1, self.cycle.measure(self.knots))
        return np.log(self.share) - np.log(lengths)

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array]:
        """The piece, the log density and the share of its bin, of each stretch of one density."""
        piece, log_weight, share = self.cycle.parts(self.knots)
        return piece, self._log_height[piece] + log_weight, self.share[piece] * share

    # These two serve the graph too, with `xp` as pytensor.tensor.

    def codes(self, cells: Any, xp: Any = np) -> Any:
        """Return the bin of each cell."""
        return xp.searchsorted(self._cuts, self.positions(cells), side="right")

    def log_shape(self, cells: Any, xp: Any = np) -> Any:
        """Return the log density of each cell given its bin."""
        at, knots = self.positions(cells), self.knots
        height = xp.take(self._log_height, xp.searchsorted(knots[1:-1], at, side="right"))
        height = height + self.cycle.log_weight(at, xp)
        beyond = xp.maximum(xp.maximum(knots[0] - at, at - knots[-1]), 0)
        stray = (beyond > 0) | ~is_whole(at, xp) if self.step else beyond > 0
        return height + stray * (LOG_STRAY - 2 * xp.log1p(beyond / np.ptp(knots)))

    def misfit(self, cells: Array, weight: Array) -> Array:
        """Return how far `log_shape` falls short of that of drawn cells, and the weight seen."""
        piece, log_density, share = self._parts
        usual, seen = np.bincount(self.bin[piece], share * log_density), ~np.isnan(cells)
        shortfall = usual[self.codes(cells[seen])] - self.log_shape(cells[seen])
        return np.array([weight[seen] @ shortfall, weight[seen].sum()])

    @cached_property
    def widths(self) -> Array:
        is_point = self.knots[1:] == np.nextafter(self.knots[:-1], np.inf)
        return np.where(is_point, 0, np.diff(self.knots))

    def values(self, piece: Any, uniform: Any, xp: Any = np) -> Any:
        """Return the numbers that lie these shares of the way through these pieces."""
        start, width = xp.take(self.knots, piece), xp.take(self.widths, piece)
        at = self.cycle.through(start, width, uniform, xp)
        if not self.step:
            return at
        values = self.numbers(at := xp.floor(at + 0.5))
        if not self.spellings.size:
            return values
        spelt = np.rint(self.positions(self.spellings))
        nearest = xp.searchsorted(spelt[:-1], at)
        return xp.where(
            abs(xp.take(spelt, nearest) - at) < 0.5, xp.take(self.spellings, nearest), values
        )

    def as_drawn(self, cells: Array) -> Array:
        """Move what may be a mean, and lies off the resolution, to the median of its bin."""
        between = (self.means[0] - 1e-9 * abs(self.means[0]) <= cells) & (
            cells <= self.means[-1] + 1e-9 * abs(self.means[-1])
        )
        means = between & ~is_whole(self.positions(cells)) & (self.step > 0)
        middle = self.share.cumsum().searchsorted(np.arange(len(self)) + 0.5)
        return np.where(means, self.values(middle, 0.5)[self.codes(cells)], cells)

    @cached_property
    def means(self) -> Array:
        """The mean of each bin."""
        centres = self.cycle.centres(self.knots, self.widths)
        return self.numbers(np.bincount(self.bin, self.share * centres))

    def within(self, spans: Spans) -> tuple["Bins", Array]:
        """Cut the pieces down to what some ranges hold. Also return the share of each bin left."""
        low, high = spans.low, np.nextafter(spans.high, np.inf)
        if self.step:
            first, last = np.rint(self.positions(np.array(spans).clip(-1e290, 1e290)))
            low = first + (self.numbers(first) < spans.low) - 0.5
            high = last - (self.numbers(last) > spans.high) + 0.5
        knots = np.union1d(self.knots, np.clip([low, high], self.knots[0], self.knots[-1]))
        whole = self.knots.searchsorted(knots[:-1], "right") - 1
        inside = ((low <= knots[:-1, None]) & (knots[1:, None] <= high)).any(1)
        if not self.step:  # a single number has no mass, unless it is a point mass
            inside &= (knots[1:] > np.nextafter(knots[:-1], np.inf)) | (self.widths[whole] == 0)
        part = self.cycle.measure(knots) / self.cycle.measure(self.knots)[whole]
        share, bin = self.share[whole] * inside * part, self.bin[whole]
        kept = np.bincount(bin, share)
        share = np.where(kept[bin] > 0, share, 1)
        return replace(self, knots=knots, bin=bin, share=share / np.bincount(bin, share)[bin]), kept

    def lower_density_mass(self, cells: Array, probability: Array) -> Array:
        """Add up what is no more dense than each cell, given the bins' probability (rows, bins)."""
        # A point mass counts as spread over a usual piece, so that no unit decides.
        usual = np.log(np.median(self.widths[self.widths > 0]))
        owner, height, share = self._parts
        height = height - usual * (self.widths == 0)[owner]
        piece = self.knots[1:-1].searchsorted(self.positions(cells), "right")
        log_probability = np.log(np.maximum(probability, 1e-300))
        bar = self.log_shape(cells) - usual * (self.widths == 0)[piece] + 1e-9
        bar += log_probability[np.arange(len(cells)), self.bin[piece]]
        total = np.zeros(len(cells))
        for b, parts in enumerate(members(self.bin[owner])):
            order = parts[height[parts].argsort()]
            n_lower = height[order].searchsorted(bar - log_probability[:, b])
            total += probability[:, b] * np.append(0, share[order].cumsum())[n_lower]
        return total

    def draw(self, codes: Array, rng: np.random.Generator) -> Array:
        """Draw a number from each of these bins."""
        starts = self.bin.searchsorted(np.arange(len(self) + 1))
        first, sizes = starts[codes], np.diff(starts)[codes]
        within = draw_in_parts(self.share.cumsum(), codes, first, sizes, rng.random(len(codes)))
        return self.values(first + within, rng.random(len(codes)))


def _binned(knots: Array, mass: Array, cuts: Array) -> tuple[Array, Array, Array]:
    bin = cuts.searchsorted(knots[:-1], "right")
    return knots, bin, mass / np.bincount(bin, mass)[bin]
