"""A link: log P(cell | x) = height(cell) + sum over r of score_r(cell) tilt_r(x) - log Z(x)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bothways._link.cells import Limits
from bothways._link.draft import Prior
from bothways._link.equations import Equations, Inputs
from bothways._link.histograms import Histogram
from bothways._link.settling import Loss
from bothways._link.terms import Bases, Line
from bothways._regression.laplace import Curvature
from bothways._util.arrays import Array, row_blocks
from bothways._util.records import record
from bothways._util.scores import draw_index

_MOST_STRETCH = 5
_LEAST_LOGIT = {float: -600, np.float32: -50}  # so that no product is subnormal, and slow
_NO_ROOM = 1e-100
_STALE = 0.04  # nats a row


@record
class Link:
    """The constants of the graph. A point holds the histogram's heights, then the coefficients."""

    histogram: Histogram
    equations: Equations
    prior: Prior

    @property
    def n_cells(self) -> int:
        return len(self.histogram.base)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        anchor = self.histogram.cells.anchor
        return tuple(sorted({*self.equations.columns, *(anchor.columns if anchor else ())}))

    @property
    def cells_per_row(self) -> int:
        return 2 * int(self.equations.lengths.sum()) + 6 * self.n_cells

    def stops_before(self, j: int, cell: float) -> bool:
        """Say whether a number lies beyond the training rows, where its effect does not go on."""
        anchor = self.histogram.cells.anchor
        if anchor and any(line.column == j for line in anchor.onward):
            return False
        lines = (t for t in self.equations.terms if isinstance(t, Line) and t.column == j)
        return any(cell < line.low or cell > line.high for line in lines)

    def at(
        self, bases: Bases, limits: Limits = None, rows: Array | slice = slice(None)
    ) -> "Tilted":
        """Lay the link out at some of the rows of `bases`. `limits` are of those alone."""
        return Tilted.of(self.histogram, self.equations, bases, limits, rows)


@dataclass(frozen=True)
class Tilted:
    """A link at some rows. Arrays are laid out (cells, rows) or (scores, rows)."""

    histogram: Histogram
    equations: Equations
    bases: Bases
    placed: Any  # LevelCells or PlacedNumbers
    rows: Array | slice
    dtype: Any = float

    @classmethod
    def of(
        cls,
        histogram: Histogram,
        equations: Equations,
        bases: Bases,
        limits: Limits,
        rows: Array | slice = slice(None),
    ) -> "Tilted":
        cells = histogram.cells
        sums = cells.anchor.sums(bases)[:, rows] if cells.anchor else np.empty(0)
        return cls(histogram, equations, bases, cells.place(sums, limits), rows)

    @property
    def rough(self) -> "Tilted":
        """The same in single precision, which does for a search or a draw at half the cost."""
        return replace(self, dtype=np.float32)

    @cached_property
    def inputs(self) -> Inputs:
        return self.equations.at(self.bases, self.dtype)

    @cached_property
    def scores(self) -> Array:
        return self.histogram.scores.astype(self.dtype)

    @cached_property
    def _log_room(self) -> Array:
        return np.log(np.maximum(self.placed.room, np.finfo(self.dtype).tiny, dtype=self.dtype))

    @cached_property
    def scale(self) -> Array:
        """What multiplies each equation. An anchor's location and value have units of their own."""
        if not (anchor := self.histogram.cells.anchor):
            return np.ones((self.equations.n_scores, 1), self.dtype)
        scale: Array = np.ones(
            (self.equations.n_scores, len(spread := self.placed.spread)), self.dtype
        )
        scale[0] /= spread
        if usual := self.placed.cells.usual_stretch:
            stretch = anchor.power.stretch(self.placed.location, spread) / usual
            scale[self.histogram.names.index("value")] = stretch.clip(0, _MOST_STRETCH)
        return scale

    def sums(self, points: Array) -> Array:
        """Return each score's sum of terms: (points, scores, rows)."""
        coefs = points[:, len(self.histogram.base) :]
        return self.equations.sums(coefs, self.bases)[..., self.rows]

    def logits(self, point: Array, sums: Array) -> Array:
        """Tilt the histogram by one point's `sums`."""
        logits = self.scores @ np.multiply(sums, self.scale, dtype=self.dtype)
        logits += (self.histogram.base + point[: len(logits)]).astype(self.dtype)[:, None]
        return logits

    def normalised(self, logits: Array) -> tuple[Array, Array]:
        """Turn logits into the cells' probabilities, in place; also return log Z."""
        # A cell that has no room may be tilted far above the rest, and must not be the peak.
        if (room := self.placed.room) is not None and (
            self.dtype is not float or self.placed.limits
        ):
            logits, room = np.add(logits, self._log_room, out=logits), None
        logits -= (peak := logits.max(0))
        probability = np.exp(np.maximum(logits, _LEAST_LOGIT[self.dtype], out=logits), out=logits)
        if room is not None:
            probability *= room
        probability *= 1 / (total := probability.sum(0))
        return probability, peak + np.log(total)

    def _logits_at(self, points: Array) -> Iterator[Array]:
        for some in row_blocks(len(points), self.equations.n_scores * len(self.bases.X)):
            yield from map(self.logits, points[some], self.sums(points[some]))

    def probabilities(self, points: Array) -> Iterator[Array]:
        return (self.normalised(logits)[0] for logits in self._logits_at(points))

    def probability(self, points: Array) -> Array:
        """Average the cells' probabilities over points."""
        total = reduce(np.add, self.probabilities(points))
        return total / len(points) if len(points) > 1 else total

    def log_density(self, points: Array, y: Array) -> Array:
        """Return (points, rows)."""
        codes, rows = self.placed.codes(y), np.arange(len(y))
        each = [z[codes, rows] - self.normalised(z)[1] for z in self._logits_at(points)]
        return np.array(each) + self.placed.log_shape(y, codes)

    def log_density_from(self, probability: Array, y: Array) -> Array:
        """Return the log density of y, from the cells' probabilities."""
        codes, room = self.placed.codes(y), self.placed.room
        own = np.take_along_axis(probability, codes[None], 0)
        if room is not None:
            room = np.take_along_axis(room, codes[None], 0)
            own = np.where(room > _NO_ROOM, own / room, np.minimum(own / room, 1))
        return np.log(own[0]) + self.placed.log_shape(y, codes)

    def mean(self, probability: Array) -> Array:
        return (probability * self.placed.means).sum(0)

    def draw(self, probability: Array, rng: np.random.Generator) -> Array:
        return self.placed.values(draw_index(probability, rng), rng.random(probability.shape[1:]))

    def pulled(self, by_logit: Array) -> Array:
        """Turn derivatives by the logits into derivatives by the point."""
        by_sum = self.scores.T @ by_logit * self.scale
        return np.append(by_logit.sum(1), self.inputs.pulled(by_sum))


class Likelihood(Loss):
    """Minus the log likelihood of the cells that some rows are in."""

    def __init__(self, tilted: Tilted, y: Array, weight: Array) -> None:
        self.tilted, self.weight, self.n_rows = tilted, weight, weight.sum()
        self._last: tuple[Array, tuple[float, Array]] | None = None
        self.stale = _STALE * self.n_rows
        self.observed_at = tilted.placed.codes(y), np.arange(len(y))

    def _logits(self, point: Array) -> Array:
        tilted = self.tilted
        return tilted.logits(point, tilted.inputs.times(point[len(tilted.histogram.base) :]))

    def _probability(self, point: Array) -> Array:
        return self.tilted.normalised(self._logits(point))[0]

    def slope(self, point: Array) -> tuple[float, Array]:
        if self._last is None or self._last[0] is not point:  # each descent starts where one ended
            self._last = point, self._slope(point)
        return self._last[1]

    def _slope(self, point: Array) -> tuple[float, Array]:
        own = (logits := self._logits(point))[self.observed_at]
        error, log_total = self.tilted.normalised(logits)
        error[self.observed_at] -= 1
        error *= self.weight.astype(error.dtype)
        return self.weight @ (log_total - own), self.tilted.pulled(error)

    def residuals(self, point: Array) -> tuple[Array, Array]:
        """Return how far each row's scores lie from their mean, and their variance."""
        scores, probability = self.tilted.scores, self._probability(point)
        mean = scores.T @ probability
        return scores[self.observed_at[0]].T - mean, (scores.T**2 @ probability - mean**2).clip(0)

    def curvature(self, point: Array) -> Curvature:
        tilted, scores = self.tilted, self.tilted.histogram.scores
        probability, scale = self._probability(point).astype(float, copy=False), tilted.scale
        mean, weighted = scores.T @ probability, probability * self.weight
        products = np.tensordot(scores.T[:, None] * scores.T, probability, 1)
        by_sums = (products - mean[:, None] * mean) * (scale[:, None] * (scale * self.weight))
        own = np.diag((together := weighted @ probability.T).sum(1)) - together
        return tilted.inputs.curvature(
            by_sums, own, lambda r: weighted * (scores[:, r, None] - mean[r]) * scale[r]
        )
