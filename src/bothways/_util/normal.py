"""The standard normal and, given degrees of freedom, Student's t."""

from typing import Any

import numpy as np
from scipy import special

from bothways._util.arrays import Array

_LOG_TWO_PI = np.log(2 * np.pi)


def log_kernel(distance: Array, size: Any, dof: Array | None = None) -> Array:
    """Return the log density of a vector, from its squared length."""
    if dof is None:
        return -(distance + size * _LOG_TWO_PI) / 2
    gammas = special.gammaln((dof + size) / 2) - special.gammaln(dof / 2)
    return gammas - size / 2 * np.log(dof * np.pi) - (dof + size) / 2 * np.log1p(distance / dof)


def standard_log_tail(x: Array, dof: Array | None, upper: bool = False) -> Array:
    """Return log P(X <= x), or else log P(X > x)."""
    x = -x if upper else x
    if dof is None:
        return special.log_ndtr(x)
    if (near := (tail := special.stdtr(dof, x)) > 1e-290).all():
        return np.log(tail)
    # Where SciPy underflows: the density over its slope, times a hypergeometric series.
    with np.errstate(all="ignore"):
        k, ratio = np.arange(8), (dof / x / x)[..., None]
        series = 1 + np.cumprod(-ratio * (k + 0.5) / (dof[..., None] / 2 + 1 + k), -1).sum(-1)
        fall = np.logaddexp(0, 2 * np.log(np.abs(x)) - np.log(dof))
        far = log_kernel(0 * dof, 1, dof) - (dof - 1) / 2 * fall + np.log(series / np.abs(x))
        return np.where(near, np.log(tail), np.where(np.isinf(x), -np.inf, far))
