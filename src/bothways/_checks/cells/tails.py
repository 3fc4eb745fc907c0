"""How far sound residuals reach, learnt from residuals of which a few may be errors.

On each side they are Student's, beside a share of errors about some size. A p-value is the mean
over a grid of such mixtures, weighed by their evidence, so few rows give long tails.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax, stdtr, stdtrit

from bothways._util.arrays import Array

_DF = np.array([1, 1.5, 2, 3, 4, 6, 10, 20, 500])[:, None]  # the last is nearly normal
_USUAL, _WILD = 0.8, 5  # the quantile that is a size of 1, unless it is so many times the median
_SCALES = np.geomspace(0.5, 2, 29)
_SHARES, _SIZES, _SPREADS = (0.003, 0.01, 0.03, 0.08, 0.3), np.geomspace(2, 1000, 19), (0.2, 1.5)
_ALIKE, _MIRRORED = 0.9, 10  # the prior chance of one shape on both sides; odds of one scale too
_EVEN = 1.4  # the ratio of the sides' usual sizes, within which they may mirror each other
_EDGES = np.hstack([0, np.geomspace(0.5, 1000, 54), np.inf])  # the middle may have any shape
_GRID = np.hstack([0, np.geomspace(0.02, 1e6, 120)])


class Prior(NamedTuple):
    """The chances that a column's sound residuals are normal, and that a side has errors."""

    normal: float
    wrong: float
    most: float  # errors in the column, though it may have few values


def _beyond(sizes: Array) -> Array:
    """Return the chance of a larger sound size: (shapes and scales, sizes)."""
    units = _SCALES / stdtrit(_DF, (1 + _USUAL) / 2)
    return 2 * stdtr(_DF[..., None], -sizes / units[..., None]).reshape(-1, len(sizes))


@cache
def _options() -> tuple[Array, Array, Array]:
    """Return the bins' log shares (errors, sound ones, bins), the errors' prior, and the tails."""
    sound, logs = -np.diff(_beyond(_EDGES)), np.log(_EDGES + 1e-300)
    wrong = [np.diff(ndtr((logs - np.log(size)) / sd)) for size in _SIZES for sd in _SPREADS]
    shares = [sound, *((1 - share) * sound + share * w for share in _SHARES for w in wrong)]
    prior = np.tile((1 / _SIZES).repeat(len(_SPREADS)), len(_SHARES))
    return np.log(np.array(shares) + 1e-30), prior, _beyond(_GRID)


def tail_chances(residuals: Array, z: Array, prior: Prior) -> tuple[Array, float]:
    """Return the chance of a sound residual as far out as z; and that sound ones are normal."""
    log_shares, of_errors, tails = _options()
    n_wrong = np.repeat(_SHARES, len(of_errors) // len(_SHARES)) * len(residuals) / 2
    of_errors = of_errors * (n_wrong <= prior.most) + 1e-300
    log_errors = np.log(np.append(1 - prior.wrong, prior.wrong * of_errors / of_errors.sum()))[
        :, None
    ]
    shapes = np.append(np.full(len(_DF) - 1, (1 - prior.normal) / (len(_DF) - 1)), prior.normal)
    sizes = [np.append(1e-100, side * residuals[side * residuals > 0]) for side in (-1, 1)]
    units = np.array([np.min(np.quantile(each, [_USUAL, 0.5]) * [1, _WILD]) for each in sizes])
    if is_even := units.max() < _EVEN * units.min():
        units[:] = units.mean()
    counts = (np.histogram(each / unit, _EDGES)[0] for each, unit in zip(sizes, units, strict=True))
    evidence = [softmax(log_shares @ n + log_errors).sum(0).reshape(len(_DF), -1) for n in counts]
    found, normal = [], 0.0
    for unit, own, other in zip(units, evidence, evidence[::-1], strict=True):
        of_shape = _ALIKE * other.sum(1) + (1 - _ALIKE) * (shapes @ other.sum(1))
        belief = own * (of_shape[:, None] / len(_SCALES) + is_even * _MIRRORED * other)
        belief *= shapes[:, None] / (shapes @ belief.sum(1))
        size, log_tail = np.abs(z) / unit, np.log(belief.ravel() @ tails + 1e-300)
        chance = np.exp(np.interp(np.log1p(size), np.log1p(_GRID), log_tail))
        found.append(chance / np.maximum(size / _GRID[-1], 1))
        normal += belief[-1].sum() / 2
    return np.where(z < 0, *found), normal
