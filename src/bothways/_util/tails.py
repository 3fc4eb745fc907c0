"""Masses, draws and sums over one column, from its tails or from a sample of it."""

from collections.abc import Callable

import numpy as np

from bothways._util.arrays import Array

type LogTail = Callable[[Array, bool], Array]  # log P(X <= x), or with True log P(X > x)

PILOT_DRAWS = 500  # of each class, to place the points of `quadrature`
_KNOTS, _MOST_WHOLE = 120, 20_000
_REACH = 2.0 ** np.arange(-7, 30)  # of the outer panels, in ranges of the sample


def log_between(log_tail: LogTail, low: Array, high: Array) -> Array:
    """Return log P(low <= X <= high), from the tail in which nothing cancels."""
    below = np.nextafter(low, -np.inf)
    lower, upper = log_tail(high, False), log_tail(below, True)
    larger = np.minimum(lower, upper)
    smaller = np.where(lower < upper, log_tail(below, False), log_tail(high, True))
    with np.errstate(all="ignore"):
        share = -np.expm1(smaller - larger)
        return np.where(share > 1e-13, larger + np.log(share), -np.inf)


def draw_between(log_tail: LogTail, low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Invert a tail by bisecting the floats' own bits: 64 steps suit any scale, and counts too."""
    below, uniform = np.nextafter(low, -np.inf), 1 - rng.random(len(low))
    upper = bool((log_tail(below, True) < log_tail(high, False)).mean() > 0.5)
    with np.errstate(divide="ignore"):
        shares = np.log(1 - uniform), np.log(uniform)
    goal = np.logaddexp(log_tail(below, upper) + shares[0], log_tail(high, upper) + shares[1])
    left, right = (_ranks(end.clip(-1e150, 1e150).view(np.int64)) for end in (below, high))
    while ((middle := (left >> 1) + (right >> 1) + (left & right & 1)) > left).any():
        found = log_tail(_ranks(middle).view(float), upper)
        reached = (found <= goal if upper else found >= goal) & (middle > left)
        left, right = np.where(reached, left, middle), np.where(reached, middle, right)
    return _ranks(right).view(float) + 0.0


def _ranks(bits: Array) -> Array:
    """Map the bits of floats to integers in the same order, and back."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def quadrature(sample: Array, low: float = -np.inf, high: float = np.inf) -> tuple[Array, Array]:
    """Return points and weights that add up a density like the sample's, between two ends."""
    knots = np.quantile(sample, np.linspace(0, 1, _KNOTS))
    reach = (knots[-1] - knots[0] or 1.0) * _REACH
    knots = np.unique(np.hstack([knots[0] - reach, knots, knots[-1] + reach]).clip(low, high))
    if is_whole := (sample % 1 == 0).all():
        first, last = np.clip(
            [sample.min() - reach[9] - 20, sample.max() + reach[9] + 20], low, high
        )
        if last - first < _MOST_WHOLE:
            points = np.arange(np.ceil(first), np.floor(last) + 1)
            return points, np.ones(len(points))
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(knots)[:, None] / 2
    points = (knots[:-1, None] + half * (1 + nodes)).ravel()
    return points.round() if is_whole else points, (half * weights).ravel()
