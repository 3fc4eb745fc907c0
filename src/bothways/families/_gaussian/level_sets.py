"""The mass of a mixture of normals or Student t's where its density is lower than at a point."""

import numpy as np

from bothways._util.arrays import Array, row_blocks
from bothways._util.normal import log_kernel, standard_log_tail
from bothways._util.scores import log_sum_exp, shares_of_all

_REFINEMENTS = 8


def lower_density_mass(x: Array, scores: Array, mean: Array, sd: Array, dof: Array | None) -> Array:
    """Judge cells (rows,) under conditionals, each (draws, classes, rows), weighed by `scores`."""
    centre = (mean - x) / (unit := sd.mean((0, 1)))  # so that the cell lies at zero
    at_cell = log_kernel((centre * unit / sd) ** 2, 1, dof) - np.log(sd / unit)
    with np.errstate(divide="ignore"):
        parts = [np.log(shares_of_all(scores - at_cell)), centre, sd / unit] + (
            [] if dof is None else [dof]
        )
    flat = np.array([part.reshape(-1, len(x)) for part in np.broadcast_arrays(*parts)])
    blocks = row_blocks(len(x), 4 * flat.shape[1] ** 2)
    with np.errstate(all="ignore"):
        return np.concatenate([_outside(*flat[..., rows]) for rows in blocks]).clip(0, 1)


def _outside(log_weight: Array, mean: Array, sd: Array, dof: Array | None = None) -> Array:
    """Find where the density crosses its value at zero, and add up the tails from there."""
    peak = log_weight - np.log(sd) + log_kernel(0 * sd, 1, dof)

    def log_density(at: Array, rows: Array | slice) -> Array:
        where = (..., rows) if at.ndim == 1 else (slice(None), None, rows)
        square = ((at - mean[where]) / sd[where]) ** 2
        fall = square if dof is None else (dof[where] + 1) * np.log1p(square / dof[where])
        return log_sum_exp(peak[where] - fall / 2, 0)

    bar = log_density(np.zeros(mean.shape[1]), slice(None))
    # Beyond these reaches, all parts together are lower than the bar.
    room = 2 * np.maximum(peak - bar + np.log(len(peak)) + 1e-6, 0)
    reach = sd * np.sqrt(room if dof is None else dof * np.expm1(room / (dof + 1)))
    beside = np.array([[-1e-5], [1e-5]]) * sd.min(0)
    points = np.sort(np.vstack([mean - reach, mean, mean + reach, beside]), 0)
    excess = log_density(points, slice(None)) - bar
    place, rows = np.nonzero(np.diff(excess > 0, axis=0))
    rises = excess[place, rows] <= 0
    (a, b), (fa, fb) = points[[place, place + 1], rows], excess[[place, place + 1], rows]
    # Anderson and Björck's false position. A few steps are enough for a p-value, and cost less than
    # the bookkeeping of SciPy's `find_root`, which would run once for each small block of rows.
    for _ in range(_REFINEMENTS):
        c = np.where(fa == fb, b, b - fb * (b - a) / (fb - fa))
        fc = log_density(c, rows) - bar[rows]
        crossed, scale = fc * fb < 0, 1 - fc / fb
        a, fa = np.where(crossed, b, a), np.where(crossed, fb, fa * np.where(scale > 0, scale, 0.5))
        b, fb = c, fc
    # Each part loses what lies between a rise and the next fall.
    z = (b - mean[:, rows]) / sd[:, rows]
    tail = np.exp(
        log_weight[:, rows] + standard_log_tail(-np.abs(z), dof if dof is None else dof[:, rows])
    )
    inward = np.where(rises, 1, -1) * np.where(z < 0, 1, -1)
    tails = np.bincount(rows, (inward * tail).sum(0), len(bar))
    centre_is_lower = log_density(mean, slice(None)) <= bar
    return np.where(np.isfinite(bar), tails + (np.exp(log_weight) * centre_is_lower).sum(0), 0)
