"""How far a table of counts departs from what was expected, as far as leave-one-out bears out."""

from typing import NamedTuple

import numpy as np

from bothways._util.arrays import Array

_NEGLIGIBLE = 0.05  # of an expected count
_WIDTHS = np.array([1e-9, 0.7, 1.5, 3.0])  # of the smoothing, in bins
_STRENGTHS = np.array(
    [1e6, 1000, 300, 100, 30, 10, 3, 1, 0.3, 0.03, 0.003]
)  # rows that shrink a row to 1


class Lift(NamedTuple):
    """Observed over expected, smoothed and shrunk to 1."""

    ratio: Array
    left_out: Array  # the factor by which each cell's ratio falls without one of its rows
    gain: float  # in leave-one-out log likelihood, over the expected counts


def kernels(count: Array, ordered: bool) -> Array | None:
    """Return smoothers (widths, bins, bins). A heap lies far from its neighbours."""
    if not ordered or len(count) < 3:
        return None
    length = np.maximum(count / max(np.median(count), 1e-12 * count.sum(), 1e-300), 1)
    place = length.cumsum() - length / 2
    return np.exp(-np.square((place[:, None] - place) / _WIDTHS[:, None, None]) / 2)


def lift(observed: Array, expected: Array, down: Array | None, across: Array | None) -> Lift:
    """Predict where in its row a count falls, in tables (groups, a, b) with equal row sums."""
    near = np.stack([observed, expected])[:, None]
    if down is not None:
        near = down[:, None] @ near
    if across is not None:
        near = near @ across[:, None]
    influence = expected / np.maximum(near[1], 1e-300)  # of one count, on its own cell
    smooth = near[0] * influence
    total = np.einsum("...b->...", smooth)
    share = expected / np.maximum(expected.sum(-1, keepdims=True), 1e-300)

    cells = np.nonzero((observed > _NEGLIGIBLE) & (share > 0))
    count, strength = observed[cells], _STRENGTHS[:, None, None]
    removed = np.minimum(count, 1)
    spread = influence if across is None else influence @ across[:, None]
    rest = np.maximum(smooth[:, *cells] - removed * influence[:, *cells], 0) / share[cells]
    without = (rest + strength) / (
        np.maximum(total[:, *cells[:-1]] - removed * spread[:, *cells], 0) + strength
    )
    gains = np.log(without) @ count
    s, w = np.unravel_index(gains.round(7).argmax(), gains.shape)

    seen = smooth[w] / np.maximum(share, 1e-300)
    ratio = (seen + _STRENGTHS[s]) / (total[w, ..., None] + _STRENGTHS[s])
    left_out = np.ones_like(ratio)
    left_out[cells] = np.minimum(without[s, w] / ratio[cells], 1)
    return Lift(ratio, left_out, float(gains[s, w]))
