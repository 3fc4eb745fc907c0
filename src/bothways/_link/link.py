"""A link: log P(cell | x) = height(cell) + sum over r of score_r(cell) sum_r(x) - log Z(x)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bothways._data.censoring import EXACT
from bothways._link.censored_softmax import CensoredSoftmax
from bothways._link.effects import Normals, OfNormals
from bothways._link.histograms import Histogram
from bothways._link.kernels import Kernels
from bothways._link.likelihood import OfLink, Softmax
from bothways._link.measure import Limits
from bothways._link.mixture import Mixture
from bothways._link.rates import OfRates, Rates
from bothways._regression.predictor import DesignMatrix, Predictor
from bothways._regression.prior import Prior
from bothways._regression.terms import Bases, Continued, Linear, within_range
from bothways._util.arrays import Array, row_blocks
from bothways._util.records import record
from bothways._util.scores import draw_index

_NUDGE = 1e-3  # of a small change, by which a mean is differentiated


class Conditional(NamedTuple):
    """The distribution of a link's column in some rows."""

    placed: Any  # a `Placed`
    probability: Array  # (cells, rows)

    def log_density(self, y: Array, side: Array | None = None) -> Array:
        exact = self.placed.log_density(self.probability, y)
        if side is None or not side.any():
            return exact
        return np.where(side == EXACT, exact, self.placed.log_beyond(self.probability, y, side))

    def cdf(self, at: Array) -> Array:
        return self.placed.cdf(self.probability, at[:, None] + 0 * self.probability[0]).clip(0, 1)

    def mean(self) -> Array:
        return (self.probability * self.placed.means).sum(0)

    def quantiles(self, levels: Array) -> Array:
        return self.placed.quantiles(self.probability, levels)

    def draw(self, rng: np.random.Generator) -> Array:
        codes = draw_index(self.probability, rng)
        return self.placed.values(codes, rng.random(len(codes)))


@record
class Link:
    """The constants of the graph. A point holds the histogram's heights, then the coefficients."""

    histogram: Histogram
    predictor: Predictor
    prior: Prior

    @property
    def n_cells(self) -> int:
        return len(self.histogram.base)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({*self.predictor.columns, *self.histogram.cells.columns}))

    @property
    def cells_per_row(self) -> int:
        return 2 * int(self.predictor.lengths.sum()) + 6 * self.n_cells

    def likelihood(
        self,
        bases: Bases,
        y: Array,
        weight: Array,
        limits: Limits = None,
        dtype: Any = float,
        side: Array | None = None,
    ) -> OfLink:
        kinds: dict[type, type[OfLink]] = {Kernels: Mixture, Normals: OfNormals, Rates: OfRates}
        side = side if side is not None and side.any() else None
        kind = kinds.get(type(self.histogram.cells), Softmax if side is None else CensoredSoftmax)
        return kind(self.histogram, self.predictor, bases, y, weight, limits, dtype, side)

    def stops_before(self, j: int, cell: float) -> bool:
        """Say whether a number lies beyond the training rows, where its effect does not go on."""
        own = [term for term in self.predictor.terms if term.columns == (j,)]
        if onward := [term for term in own if isinstance(term, Continued)]:
            beyond = onward[0].line.beyond(np.full((1, j + 1), cell))
            return bool(beyond.any()) and not any((beyond @ t.slopes).any() for t in onward)
        lines = [term for term in map(within_range, own) if isinstance(term, Linear)]
        is_outside = any(cell < line.low or cell > line.high for line in lines)
        return is_outside and not self.histogram.cells.is_exposure(j)

    def at(
        self,
        bases: Bases,
        points: Array,
        limits: Limits = None,
        rows: Array | slice = slice(None),
        *,
        root: Array | None = None,
        dtype: Any = float,
    ) -> Conditional:
        """Average over points, at some rows of `bases`. The `limits` are of those alone.

        Their locations and scales become one of each, with the same moments. So do those of a
        normal about one point, whose covariance has a `root`. Monotone terms add nothing to that
        spread, which would else rise and fall along their columns.
        """
        cells, n = self.histogram.cells, self.n_cells
        sums = self.predictor.sums(points[:, n:], bases)[..., rows]
        variances: Any = None
        is_free = np.broadcast_to(self.prior.sign == 0, points.shape[1:])[n:]
        if cells.placing and root is not None:
            root = root[:, n:] if is_free.all() else root[:, n:] * is_free
            variances = [self.predictor.variance(r, root, bases)[rows] for r in cells.placing]
        elif len(points) > 1 and cells.placing and not is_free.all():
            free = self.predictor.sums(points[:, n:] * is_free, bases)
            variances = free[:, cells.placing][..., rows].var(0)
        elif len(points) > 1:
            variances = sums[:, cells.placing].var(0)
        placed = cells.place(sums.mean(0), cells.offsets(bases)[:, rows], limits, variances)
        total = self.histogram.tilted(placed, points[0, :n], sums[0], dtype)
        for point, own in zip(points[1:], sums[1:], strict=True):
            total += self.histogram.tilted(placed, point[:n], own, dtype)
        return Conditional(placed, total / len(points) if len(points) > 1 else total)

    def given(self, heights: Array, sums: Array, offsets: Array, limits: Limits) -> Conditional:
        placed = self.histogram.cells.place(sums, offsets, limits)
        return Conditional(placed, self.histogram.tilted(placed, heights, sums))

    def each(self, bases: Bases, points: Array, limits: Limits = None) -> Iterator[Conditional]:
        """Yield the distribution at each point."""
        offsets, n = self.histogram.cells.offsets(bases), self.n_cells
        for some in row_blocks(len(points), self.predictor.n_outputs * len(bases.X)):
            pairs = zip(points[some], self.predictor.sums(points[some, n:], bases), strict=True)
            yield from (self.given(point[:n], sums, offsets, limits) for point, sums in pairs)

    def mean_and_gradient(self, bases: Bases, point: Array, weight: Array) -> tuple[float, Array]:
        """Return a weighted sum of the rows' means, and its gradient by the point."""
        design, (heights, coef) = (
            DesignMatrix(self.predictor, bases),
            np.split(point, [self.n_cells]),
        )
        sums, offsets = design.times(coef), self.histogram.cells.offsets(bases)
        mean = (here := self.given(heights, sums, offsets, None)).mean()
        by_logit = here.probability * (here.placed.means - mean)
        by_sum = self.histogram.scores.T @ by_logit * here.placed.gain
        for r in self.histogram.cells.placing:
            nudge = _NUDGE * here.placed.units(len(sums))[r]
            moved = sums + nudge * (np.arange(len(sums)) == r)[:, None]
            by_sum[r] = (self.given(heights, moved, offsets, None).mean() - mean) / nudge
        return float(mean @ weight), np.append(by_logit @ weight, design.pulled(by_sum * weight))
