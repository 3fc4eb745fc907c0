"""Where to show the distribution of a column of numbers."""

import numpy as np

from bothways._util.arrays import Array

_POINTS, _MOST_STEPS = 257, 5000
_NOTABLE = 0.005  # share of the rows


def point_masses(sample: Array) -> Array:
    """Return the values that a continuous sample holds again and again."""
    values, counts = np.unique(sample, return_counts=True)
    return values[counts > max(2, _NOTABLE * len(sample))]


def on_step(values: Array, step: float) -> Array:
    """Round to multiples of a step, and drop the product's own error: 0.3, and not 0.30000004."""
    return (np.rint(values / step) * step).round(6)


def bulk(sample: Array, step: float) -> Array:
    """Return a grid over a sample: every multiple of any step, where they are not too many."""
    low, high = np.quantile(sample, [0, 1] if step else [0.0005, 0.9995])
    if step and high - low < _MOST_STEPS * step:
        return (np.arange(np.rint(low / step), np.rint(high / step) + 1) * step).round(6)
    points = np.linspace(low, high, _POINTS)
    quantiles = np.quantile(sample, np.linspace(0, 1, _POINTS)[1:-1], method="nearest")
    if np.ptp(quantiles[_POINTS // 4 : -_POINTS // 4]) < (high - low) / 32:  # a skewed column
        points = np.append(points, quantiles)
    if step:
        return np.unique(on_step(np.append(points, point_masses(sample)), step))
    return np.setdiff1d(points, point_masses(sample)) if low < high else points[:1]
