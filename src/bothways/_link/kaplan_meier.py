"""The estimate of Kaplan and Meier (1958)."""

import numpy as np

from bothways._util.arrays import Array


def survival(y: Array, weight: Array, is_event: Array) -> tuple[Array, Array]:
    """Return the share that each row stands for, which is 0 if censored, and that above its y."""
    which = np.unique(y, return_inverse=True)[1]
    at_risk = np.bincount(which, weight)[::-1].cumsum()[::-1]
    above = np.cumprod((1 - np.bincount(which, weight * is_event) / at_risk).clip(0))
    return weight * is_event * (np.append(1, above[:-1]) / at_risk)[which], above[which]
