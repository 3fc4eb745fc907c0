"""The steady rise of one column with another: a normal copula over their codes.

Smoothing flattens such a rise, most of all where rows are few. A trend does not.
"""

import numpy as np
from scipy.special import ndtri

from bothways._util.arrays import Array

_LEAST_UNEXPLAINED = 0.05  # of a column's variance
_OFF_TREND = 0.02  # the least lift, so that no row is far out


def normal_scores(count: Array) -> Array:
    """Place bins where a standard normal has the same ranks."""
    return ndtri((count.cumsum() - count / 2 + 0.5) / (count.sum() + 1))


def trend(counts: Array, down: Array | None, across: Array | None) -> tuple[Array, int]:
    """Fit a lift (a, b) within the groups of counts (groups, a, b). Also count its slopes.

    A column without scores has levels, each of which shifts the other column.
    """
    if across is None:
        ratio, n_slopes = trend(counts.mT, None, down)
        return ratio.T, n_slopes
    rows, columns, n_rows = counts.sum(2), counts.sum(1), max(counts.sum(), 1e-300)
    total = np.maximum(rows.sum(1, keepdims=True), 1e-300)
    offset = across - (columns @ across)[:, None] / total
    pull, variance = np.einsum("gab,gb->a", counts, offset), (columns * offset**2).sum() / n_rows
    if down is None:
        size = (rows * (1 - rows / total)).sum(0)
    else:
        size, pull = (rows * (down - (rows @ down)[:, None] / total) ** 2).sum(), down @ pull
    slope, variance = pull / (size + 1), max(variance, 1e-3)
    rest = max(variance - np.sum(slope * pull) / n_rows, _LEAST_UNEXPLAINED * variance)
    shift, centred = (
        slope if down is None else slope * down,
        across - columns.sum(0) @ across / n_rows,
    )
    log_ratio = centred**2 / variance - (centred - shift[:, None]) ** 2 / rest
    ratio = np.exp(np.minimum(log_ratio / 2, 30)) * np.sqrt(variance / rest) + _OFF_TREND
    return ratio, len(shift) - 1 if down is None else 1
