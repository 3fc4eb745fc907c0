"""The standard normal and, given degrees of freedom, Student's t."""

from typing import Any

import numpy as np
from scipy import special

from bothways._util.arrays import Array
from bothways._util.scores import log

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
    return special.log_ndtr(x) if dof is None else log(special.stdtr(dof, x))
