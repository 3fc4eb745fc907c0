"""The width of a normal prior that some coefficients share, and the evidence for it."""

import numpy as np

from bothways._util.arrays import Array

SMOOTH_MEDIAN, SMOOTH_SPREAD = 0.2, 1.0  # smooth_sd ~ LogNormal(log median, spread)


def mackay_update(
    squares: Array, determined: Array, push: Array, damping: Array | float
) -> tuple[Array, Array]:
    """Return a factor for each width, and the evidence's slope by the log width (MacKay 1992).

    `squares` are the coefficients' in units of the width, `determined` counts those that the data
    fix, and `push` is the slope of the width's own prior.
    """
    up, down = squares + np.maximum(push, 0), np.maximum(determined, 0) + np.maximum(-push, 0)
    return np.sqrt((up + damping) / (down + damping)), up - down


def log_bayes_factors(score: Array, information: Array, widths: Array) -> Array:
    """Weigh new coefficients against 0 at each width, as if their terms were orthogonal."""
    widths = widths.reshape(-1, *[1] * score.ndim)
    growth = information * widths**2
    return ((score * widths) ** 2 / (1 + growth) - np.log1p(growth)) / 2
