"""The likelihood of a link whose sums also move its cells: a mixture of heaps and kernels."""

from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from bothways._data.censoring import EXACT, LEFT, RIGHT
from bothways._link.histograms import normalised
from bothways._link.kernels import LEAST_ROOM, SHORTEST, Kernels, PlacedKernels, Stretch, clip_of
from bothways._link.likelihood import OfLink
from bothways._regression.hessian import Hessian
from bothways._util.arrays import Array
from bothways._util.scores import log

_NUDGE = 1e-5  # of a scale, by which the gain of a tilt is differentiated
_LOG_TIGHT = -4.0  # the log sd under which a location needs double precision
_LEAST_TOLD = 0.02  # of a row's information, which keeps a step within reach


class Mixture(OfLink):
    """Its Hessian is the expected one, with each row weighed by where it lies."""

    @cached_property
    def _kernels(self) -> Kernels:
        assert isinstance(self.histogram.cells, Kernels)
        return self.histogram.cells

    @cached_property
    def _stretch(self) -> Stretch:
        return self._kernels.stretch(self.y, self.side)

    @cached_property
    def _offsets(self) -> Array:
        return self._kernels.offsets(self.bases)

    def _at(self, point: Array) -> tuple[Array, PlacedKernels, Array]:
        """Return the sums, the placed cells, and their shares before any limit."""
        heights, sums = self.heights_and_sums(point)
        if sums[self._kernels.placing[1]].min(initial=0) < _LOG_TIGHT:
            sums = self.design.times(point[len(heights) :])
        sums = sums.astype(float)
        placed = self._kernels.place(sums, self._offsets, self.limits)
        logits = self.histogram.logits(heights, sums * placed.gain, self.dtype)
        return sums, placed, normalised(logits, None)[0]

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        (sums, placed, share), stretch = self._at(point), self._stretch
        n_heaps, expected = len(self._kernels.heaps), share.copy()
        moves = self._cut_at_limits(placed, share, expected)
        mass, is_heap = (
            placed.mass_of(stretch, self.dtype),
            np.arange(n_heaps)[:, None] == stretch.heap,
        )
        length = (stretch.length / placed.scale).clip(SHORTEST, 1)  # or a mass might underflow
        owner = mass.above_low * mass.below_high
        # Limits may magnify a tail that was clipped, and so has no gradient.
        owner[:, placed.cut] *= owner[:, placed.cut] > 2 * np.exp(-clip_of(self.dtype))
        owner *= share[n_heaps:]
        owner *= mass.within / length.astype(self.dtype)
        total, on_heap = owner.sum(0, float) + 1e-300, (share[:n_heaps] * is_heap).sum(0)
        spread = np.log(total * length) + stretch.log_factor + placed.log_leak(self.y)
        parts = spread, log(on_heap), stretch.log_floor
        (of_kernels, of_heap, of_floor), log_density = normalised(np.array(parts), None)

        owner *= (of_kernels / total).clip(max=np.finfo(self.dtype).max).astype(self.dtype)
        by_logit = np.multiply(expected, (of_floor - 1).astype(self.dtype), out=expected)
        by_logit[:n_heaps] += is_heap * of_heap
        by_logit[n_heaps:] += owner
        by_sum = (self.histogram.scores.T.astype(self.dtype) @ by_logit).astype(float)
        moves = moves * (1 - of_floor) + mass.moves(self._kernels, owner)
        if self._kernels.usual_stretch:
            moves += by_sum[-1] * sums[-1] * self._gain_moves(placed)
        by_sum[self._kernels.placing] = moves[[0, 1, 1]]
        return log_density, by_logit, by_sum * self._rates(placed, sums)

    def _cut_at_limits(self, placed: PlacedKernels, share: Array, left: Array) -> Array:
        """Divide by what limits leave, in place. Return how minus the log of that moves with z."""
        moves, n_heaps = np.zeros((2, len(self.y))), len(self._kernels.heaps)
        if (rows := placed.cut).size:
            mass, own = placed.mass_within_limits(self.dtype), share[:, rows]
            inside = own[n_heaps:] * mass.value
            heaps = own[:n_heaps] * placed.taken(rows).within_limits(self._kernels.heaps)
            kept = np.vstack([heaps, inside + LEAST_ROOM * own[n_heaps:]])
            total = kept.sum(0)
            moves[:, rows] = -mass.moves(self._kernels, inside) / total
            share[:, rows], left[:, rows] = own / total, kept / total
        return moves

    def _gain_moves(self, placed: PlacedKernels) -> Array:
        def gain(along: float, wider: float) -> Array:
            moved = placed.location + along * placed.scale
            return self._kernels.by_value(moved, placed.scale * np.exp(wider))

        rises = gain(_NUDGE, 0) - gain(-_NUDGE, 0), gain(0, _NUDGE) - gain(0, -_NUDGE)
        return np.array(rises) / (2 * _NUDGE)

    def _rates(self, placed: PlacedKernels, sums: Array) -> Array:
        """Return how fast each sum moves what it acts on: a tilt, z or the log scale."""
        rates, placing = np.ones(sums.shape) * placed.gain, self._kernels.placing
        own, damping = (
            1 - self._offsets[0] / placed.scale**2,
            self._kernels.damping(sums[placing[2]]),
        )
        rates[placing] = 1 / placed.scale, own, own * damping**5
        return rates

    @cached_property
    def _matrices(self) -> Array:
        """Parts of a row's information, over the cells' logits and then the outputs.

        The first is that within the kernels. Then each pair of groups has one, where a group is a
        heap or all kernels.
        """
        histogram, n_heaps = self.histogram, len(self._kernels.heaps)
        of_cells = np.hstack([np.eye(len(histogram.base)), histogram.scores])
        along, *wider = np.eye(of_cells.shape[1])[len(of_cells) + np.array(self._kernels.placing)]
        within = np.vstack([along, sum(wider), of_cells[n_heaps:]])
        means = *of_cells[:n_heaps], self._share @ of_cells[n_heaps:]
        between = (np.outer(a - b, a - b) for a, b in combinations(means, 2))
        return np.array([within.T @ self._kernels.information(self._share) @ within, *between])

    @cached_property
    def _share(self) -> Array:
        share = np.exp(self.histogram.base[len(self._kernels.heaps) :])
        return share / share.sum()

    def _information(self, point: Array) -> tuple[Array, Array]:
        """Return the weight of each of the `_matrices` in each row, and each output's rate."""
        (sums, placed, share), kernels = self._at(point), self._kernels
        n_heaps, rates = len(kernels.heaps), self._rates(placed, sums)
        share = share * placed.allowed
        groups = np.vstack([share[:n_heaps], share[n_heaps:].sum(0)]) / share.sum(0)
        low, high = ((end - placed.location) / placed.scale for end in self._stretch[:2])
        # Rounding and limits take about as much as they would of a normal's information.
        told = (_variance_within(*placed.ends) - _variance_within(low, high)).clip(_LEAST_TOLD, 1)
        # A row in a long tail hardly holds the location.
        sharpness = 1 / kernels.widths / np.sqrt(self._share @ kernels.widths**-2)
        held = np.interp((low + high) / 2, kernels.centres[1:-1], sharpness[1:-1])
        rates[0] *= np.where(high - low > 1, 1, held)
        # A tilt changes the variance of its score.
        tilts, own = slice(kernels.placing[-1] + 1, None), share[n_heaps:] / share[n_heaps:].sum(0)
        scores = self.histogram.scores[n_heaps:, tilts].T
        now, usual = (scores**2 @ p - (scores @ p) ** 2 for p in (own, self._share[:, None]))
        rates[tilts] *= np.sqrt((now / usual).clip(_LEAST_TOLD))
        return np.array([groups[-1] * told, *(a * b for a, b in combinations(groups, 2))]), rates

    def residuals(self, point: Array) -> tuple[Array, Array]:
        (weights, rates), n = self._information(point), len(self.histogram.base)
        variances = self._matrices.diagonal(0, 1, 2)[:, n:].clip(0)
        return self.by_row(point)[2], variances.T @ weights * rates**2

    def hessian(self, point: Array) -> Hessian:
        (weights, rates), n = self._information(point), len(self.histogram.base)
        weights, matrices = weights * self.weight, self._matrices
        by_sums = np.tensordot(matrices[:, n:, n:], weights, (0, 0)) * rates * rates[:, None]
        own = np.tensordot(weights.sum(1), matrices[:, :n, :n], 1)
        if self.side is not None:
            return self.design.hessian(
                self._censored(point, by_sums), own, lambda r: 0 * own[:, :1] * self.y
            )
        return self.design.hessian(
            by_sums, own, lambda r: matrices[:, :n, n + r].T @ (weights * rates[r])
        )

    def _censored(self, point: Array, by_sums: Array) -> Array:
        """Tie the location to the scale by where each row lies, as the seen ones are on one side.

        A bound tells only of its own z. An exact value also tells of the scale (Olsen 1978).
        The curvature along z is the row's own, by a step of the location's intercept.
        """
        (sums, placed, _), (low, high) = self._at(point), self._stretch[:2]
        at = np.select([self.side == RIGHT, self.side == LEFT], [low, high], (low + high) / 2)
        z, placing = ((at - placed.location) / placed.scale).clip(-6, 6), self._kernels.placing
        wider = self._rates(placed, sums)[placing] * np.c_[[0, 1, 1]]
        moves = wider * z * placed.scale + np.c_[[1, 0, 0]]
        exact = self.weight * (self.side == EXACT)
        found = by_sums * np.eye(len(by_sums))[..., None]
        step = 0.1 * placed.scale.min() * (np.arange(len(point)) == len(self.histogram.base))
        bend = (self.by_row(point - step)[2][0] - self.by_row(point + step)[2][0]) / (
            2 * step.sum()
        )
        of_z, of_scale = self.weight * bend.clip(0) * moves, exact * wider
        found[np.ix_(placing, placing)] = of_z * moves[:, None] + of_scale * wider[:, None]
        return found

    def gain(self, point: Array) -> float:
        n_heaps, heap = len(self._kernels.heaps), self._stretch.heap
        both = self._at(point)[2], np.exp(self.histogram.base)[:, None]
        after, before = (np.log(np.vstack([p[:n_heaps], p[n_heaps:].sum(0)])) for p in both)
        return self.weight @ (after - before)[heap, np.arange(len(heap))] / self.n_rows


def _variance_within(low: Array, high: Array) -> Array:
    """Return the variance of a standard normal between two ends."""
    ends = np.where(low + high > 0, [-high, -low], [low, high]).clip(-30, 30)  # where digits count
    is_wide = ends[1] - ends[0] > 1e-3
    density = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
    density /= np.where(is_wide, ndtr(ends[1]) - ndtr(ends[0]), 1)
    return is_wide * (1 - np.diff(ends * density, axis=0)[0] - (density[0] - density[1]) ** 2)
