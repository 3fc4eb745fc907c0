"""Where to show the distribution of a column of numbers."""

import numpy as np

from bothways._util.arrays import Array

_POINTS, _MOST_STEPS = 257, 5000


def bulk(sample: Array, step: float) -> Array:
    """Return a grid over a sample: every multiple of any step, where they are not too many."""
    low, high = np.quantile(sample, [0, 1] if step else [0.0005, 0.9995])
    if not step:
        return np.unique(np.linspace(low, high, _POINTS))
    first, last = np.rint([low / step, high / step])
    stride = 1 if last - first < _MOST_STEPS else np.ceil((last - first) / _POINTS)
    return (np.arange(first, last + 1, stride) * step).round(6)
