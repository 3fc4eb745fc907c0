"""Draws of a normal that is cut to a box."""

import numpy as np
from scipy import special

from bothways._util.arrays import Array


def draw_in_box(
    mean: Array,
    covariance: Array,
    low: Array,
    high: Array,
    n: int,
    rng: np.random.Generator,
    start: Array | None = None,
    sweeps: int = 20,
) -> Array:
    """Run n chains of Gibbs, along the axes and across them. With one axis it is exact."""
    sd = np.sqrt(covariance.diagonal())
    low, high = (low - mean) / sd, (high - mean) / sd
    correlation = covariance / sd / sd[:, None]
    precision, axes = np.linalg.inv(correlation), np.eye(len(sd))
    directions = np.vstack([axes, correlation, np.linalg.eigh(correlation)[1].T])
    x = np.tile(np.clip(0 if start is None else (start - mean) / sd, low, high)[:, None], n)
    for direction in axes if len(sd) == 1 else np.tile(directions, (sweeps, 1)):
        step = direction / np.sqrt(direction @ precision @ direction)
        at, here = np.flatnonzero(step), precision @ step @ x
        back, ahead = (
            (np.where(step > 0, *ends)[at, None] - x[at]) / step[at, None]
            for ends in [(low, high), (high, low)]
        )
        there = _draw_between(here + back.max(0), here + ahead.min(0), rng)
        x[at] = (x[at] + (there - here) * step[at, None]).clip(low[at, None], high[at, None])
    return mean + sd * x.T


def _draw_between(low: Array, high: Array, rng: np.random.Generator) -> Array:
    # `stats.truncnorm.rvs` does the same, but its overhead would be paid in every step of Gibbs.
    sign, uniform = np.where(low > -high, -1, 1), rng.uniform(1e-300, 1, len(low))
    lower, upper = special.log_ndtr(np.sort([sign * low, sign * high], 0))
    return sign * special.ndtri_exp(
        np.logaddexp(lower + np.log1p(-uniform), upper + np.log(uniform))
    )
