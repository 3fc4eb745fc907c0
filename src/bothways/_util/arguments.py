"""Checks of plain arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from bothways._util.arrays import Array


def read_flag(name: str, value: Any) -> bool:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def read_count(name: str, value: Any, least: int = 1) -> int:
    """Require a whole number."""
    if not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def interval_tails(prob: Any) -> Array:
    """Return the two quantiles that bound an equal-tailed interval."""
    if not (isinstance(prob, Real) and 0 < float(prob) < 1):
        raise ValueError(f"prob must lie between 0 and 1; got {prob!r}.")
    return (1 + np.array([-1, 1]) * float(prob)) / 2


def interval_name(prob: float) -> str:
    """State an interval's level, as tables and plots do."""
    return f"{100 * float(prob):g}% interval"


def read_shares(q: Any) -> Array:
    """Read the argument `q` of quantiles."""
    try:
        shares = np.array(q, float, ndmin=1)
    except (TypeError, ValueError):
        shares = np.empty(0)
    if shares.ndim != 1 or not shares.size or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"q must be a number between 0 and 1, or a list of them; got {q!r}.")
    return shares
