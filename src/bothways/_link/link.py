"""A link: log P(cell | x) = height(cell) + sum over r of score_r(cell) tilt_r(x) - log Z(x)."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bothways._link.cells import Limits
from bothways._link.equations import Equations, Inputs
from bothways._link.histograms import Histogram
from bothways._link.newton import Loss, Prior
from bothways._link.terms import Line, Term
from bothways._regression.laplace import Curvature
from bothways._util.arrays import Array
from bothways._util.records import record
from bothways._util.scores import draw_index

_STALE = 0.01  # nats a row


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
        spread = anchor.log_spread.equations.columns if anchor else ()
        return tuple(sorted({*self.equations.columns, *spread}))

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
        self, X: Array, limits: Limits = None, basis: Callable[[Term], Array] | None = None
    ) -> "Tilted":
        cells = self.histogram.cells
        inputs = self.equations.at(X, basis)
        sums = (
            cells.anchor.sums(X, basis or inputs.basis) if cells.anchor else np.empty((0, len(X)))
        )
        return Tilted(self.histogram, cells.place(sums, limits), inputs)


class Tilted:
    """A link at some rows."""

    def __init__(self, histogram: Histogram, placed: Any, inputs: Inputs) -> None:
        self.histogram, self.placed, self.inputs = histogram, placed, inputs
        self.n_cells = len(histogram.base)

    @cached_property
    def scale(self) -> Array:
        """What multiplies each equation: a location's is in the anchor's units."""
        scale = np.ones((len(self.histogram.names), self.inputs.functions.shape[1]))
        if self.placed.spread is not None:
            scale[0] /= self.placed.spread
        return scale

    def logits(self, point: Array, sums: Array | None = None) -> Array:
        sums = self.inputs.times(point[self.n_cells :]) if sums is None else sums
        logits = self.histogram.scores @ (sums * self.scale)
        logits += (self.histogram.base + point[: self.n_cells])[:, None]
        return logits

    def normalised(self, logits: Array) -> tuple[Array, Array]:
        """Return the cells' probabilities (cells, rows), and log Z."""
        peak = logits.max(0)
        probability = logits - peak
        np.exp(np.maximum(probability, -230, out=probability), out=probability)
        if self.placed.room is not None:
            probability *= self.placed.room
        probability /= (total := probability.sum(0))
        return probability, peak + np.log(total)

    def probability(self, points: Array) -> Array:
        """Average the cells' probabilities over points."""
        each = (self.normalised(self.logits(point))[0] for point in points)
        return reduce(np.add, each) / len(points)

    def log_density(self, points: Array, y: Array) -> Array:
        """Return (points, rows)."""
        codes, rows = self.placed.codes(y), np.arange(len(y))
        each = [
            logits[codes, rows] - self.normalised(logits)[1] for logits in map(self.logits, points)
        ]
        return np.array(each) + self.placed.log_shape(y, codes)

    def mean(self, probability: Array) -> Array:
        return (probability * self.placed.means).sum(0)

    def draw(self, probability: Array, rng: np.random.Generator) -> Array:
        return self.placed.values(draw_index(probability, rng), rng.random(probability.shape[1:]))

    def pulled(self, by_logit: Array) -> Array:
        """Turn derivatives by the logits into derivatives by the point."""
        by_sum = self.histogram.scores.T @ by_logit * self.scale
        return np.append(by_logit.sum(1), self.inputs.pulled(by_sum))


class Likelihood(Loss):
    """Minus the log likelihood of the cells that some rows are in."""

    def __init__(self, tilted: Tilted, y: Array, weight: Array) -> None:
        self.tilted, self.weight, self.n_rows = tilted, weight, weight.sum()
        self.stale = _STALE * self.n_rows
        self.seen = tilted.placed.codes(y), np.arange(len(y))

    def slope(self, point: Array) -> tuple[float, Array]:
        error, log_total = self.tilted.normalised(logits := self.tilted.logits(point))
        error[self.seen] -= 1
        error *= self.weight
        return self.weight @ (log_total - logits[self.seen]), self.tilted.pulled(error)

    def residuals(self, point: Array) -> tuple[Array, Array]:
        """Return how far each row's scores lie from their mean, and their variance."""
        scores, probability = self.tilted.histogram.scores, self.tilted.probability(point[None])
        mean = scores.T @ probability
        return scores[self.seen[0]].T - mean, (scores.T**2 @ probability - mean**2).clip(0)

    def curvature(self, point: Array) -> Curvature:
        tilted, scores = self.tilted, self.tilted.histogram.scores
        probability, scale = tilted.probability(point[None]), tilted.scale
        mean, weighted = scores.T @ probability, probability * self.weight
        products = np.tensordot(scores.T[:, None] * scores.T, probability, 1)
        by_sums = (products - mean[:, None] * mean) * (scale[:, None] * (scale * self.weight))
        own = np.diag(weighted.sum(1)) - weighted @ probability.T
        return tilted.inputs.curvature(
            by_sums, own, lambda r: weighted * (scores[:, r, None] - mean[r]) * scale[r]
        )
