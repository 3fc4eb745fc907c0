"""How far sound residuals reach, learnt from residuals of which a few may be errors."""

from functools import cache

import numpy as np
from scipy.special import ndtr, softmax, stdtr, stdtrit

from bothways._util.arrays import Array

# Sound ones are Student's; the last of these is nearly normal.
_DF = np.array([1, 1.5, 2, 3, 4, 6, 10, 20, 500])[:, None, None]
_NORMAL, _ALIKE = 0.7, 0.9  # prior chances of that one, and of one shape on both sides
_SCALES = np.geomspace(0.5, 2, 29)[:, None]  # of the median of the fit, to that of the sizes
# Errors lie about some size, near it or far around it. Most columns have none on a side.
_SHARES, _SIZES, _SPREADS = (0.003, 0.01, 0.03, 0.08), np.geomspace(2, 1000, 19), (0.2, 1.5)
_CLEAN = 0.7
_USUAL = 0.8  # the quantile that is a size of 1
_EDGES = np.hstack(
    [0, np.geomspace(0.7, 1000, 50), np.inf]
)  # the bulk is one bin: it has any shape
_GRID = np.hstack([0, np.geomspace(0.02, 1e6, 120)])


def _beyond(sizes: Array) -> Array:
    """Return the chance of a larger sound size: (shapes and scales, sizes)."""
    usual = stdtrit(_DF, (1 + _USUAL) / 2)
    return 2 * stdtr(_DF, -sizes * usual / _SCALES).reshape(-1, len(sizes))


@cache
def _options() -> tuple[Array, Array, Array]:
    """Return the log shares of the bins (errors, sound ones, bins), a log prior, and the tails."""
    sound, logs = -np.diff(_beyond(_EDGES)), np.log(_EDGES + 1e-300)
    wrong = [np.diff(ndtr((logs - np.log(size)) / sd)) for size in _SIZES for sd in _SPREADS]
    shares = [sound, *((1 - share) * sound + share * w for share in _SHARES for w in wrong)]
    prior = np.tile((1 / _SIZES).repeat(len(_SPREADS)), len(_SHARES))
    prior = np.append(_CLEAN, (1 - _CLEAN) * prior / prior.sum())
    return np.log(np.array(shares) + 1e-30), np.log(prior)[:, None], _beyond(_GRID)


def tail_chances(residuals: Array, z: Array) -> Array:
    """Return the chance of a sound one of some residuals as far out as z, on its side."""
    log_shares, log_prior, tails = _options()
    sizes = [np.append(1e-300, side * residuals[side * residuals > 0]) for side in (-1, 1)]
    units, evidence = [np.quantile(each, _USUAL) for each in sizes], []
    for each, unit in zip(sizes, units, strict=True):
        log_weight = log_shares @ np.histogram(each / unit, _EDGES)[0] + log_prior
        evidence.append(softmax(log_weight).sum(0).reshape(len(_DF), -1))
    prior, found = np.append(np.full(len(_DF) - 1, (1 - _NORMAL) / (len(_DF) - 1)), _NORMAL), []
    for unit, own, other in zip(units, evidence, evidence[::-1], strict=True):
        shapes = prior * (_ALIKE * other.sum(1) + (1 - _ALIKE) * (prior @ other.sum(1)))
        belief, size = (own * shapes[:, None]).ravel(), np.abs(z) / unit
        log_tail = np.log(belief @ tails / belief.sum() + 1e-300)
        chance = np.exp(np.interp(np.log1p(size), np.log1p(_GRID), log_tail))
        found.append(chance / np.maximum(size / _GRID[-1], 1))
    return np.where(z < 0, *found)
