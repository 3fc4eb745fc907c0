"""From log scores to probabilities, and to draws.

Scores are laid out (draws, classes, rows), so that sums over the few classes run along
contiguous rows.
"""

import math

import numpy as np
from scipy import special

from bothways._util.arrays import Array

LOG_IMPOSSIBLE = -1e300  # stands in for -inf, of which two cannot be subtracted


def beside_zeros(scores: Array) -> Array:
    """Put a first class, whose scores are zero, before scores (draws, classes, rows)."""
    shape = len(scores), 1 + scores.shape[1], *scores.shape[2:]
    padded = np.empty(shape, order="F" if np.isfortran(scores) else "C")
    padded[:, 0], padded[:, 1:] = 0, scores
    return padded


def log(values: Array) -> Array:
    """Take logarithms, where that of zero is -inf and no accident."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum_exp(scores: Array, axis: int) -> Array:
    """Compute log(sum(exp(scores))), several times faster than SciPy's general version."""
    peak = scores.max(axis, keepdims=True)
    peak[~np.isfinite(peak)] = 0
    return log(np.exp(scores - peak).sum(axis)) + peak.squeeze(axis)


def log_mean_exp(scores: Array) -> Array:
    """Average densities over the leading axis of draws, in logarithms."""
    return log_sum_exp(scores, 0) - math.log(len(scores))


def softmax(scores: Array, axis: int = -2, out: Array | None = None) -> Array:
    """Turn scores (..., classes, rows) into probabilities, for which it may use `out`."""
    if scores.shape[axis] == 2:
        return _two_way_softmax(scores, axis)
    shifted = np.subtract(scores, scores.max(axis, keepdims=True), out=out)
    np.exp(shifted, out=shifted)
    shifted /= shifted.sum(axis, keepdims=True)
    return shifted


def shares(scores: Array, axis: int = -2) -> Array:
    """Take a softmax in which options that are all impossible get even shares."""
    return softmax(possible := np.fmax(scores, LOG_IMPOSSIBLE), axis, possible)


def shares_of_all(scores: Array) -> Array:
    """Turn scores (draws, classes, rows) into weights that sum to one over draws and classes."""
    return shares(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape)


def label_scores(y: Array, n_classes: int) -> Array:
    """Return scores (1, classes, rows) that rule out all but a row's label, if it has one."""
    return np.where((y >= 0) & (np.arange(n_classes)[:, None] != y), -np.inf, 0)[None]


def _two_way_softmax(scores: Array, axis: int) -> Array:
    """Compute 1 / (1 + the odds against each class), with one exponential for both."""
    against = np.empty_like(scores, float)
    first, second = scores.swapaxes(0, axis)[:, None]
    against_first, against_second = against.swapaxes(0, axis)[:, None]
    with np.errstate(over="ignore", divide="ignore"):
        np.exp(np.subtract(second, first, out=against_first), out=against_first)
        np.divide(1, against_first, out=against_second)
    against += 1
    return np.divide(1, against, out=against)


def softmax_quantiles(scores: Array, levels: Array) -> Array:
    """Take `np.quantile` of probability over the draws of scores: (rows, classes, 2).

    The two levels lie equally far from 0 and from 1.
    """
    below, share = divmod(levels[0] * (len(scores) - 1), 1)
    if scores.shape[1] == 2:  # the order of the log-odds serves both classes
        odds = _tails(np.subtract(scores[:, 1].T, scores[:, 0].T, order="C"), int(below))
        nearest = special.expit(np.stack([-odds[:, ::-1], odds], axis=1))
    else:
        nearest = _tails(np.ascontiguousarray(softmax(scores).T), int(below))
    return nearest[..., 0] * (1 - share) + nearest[..., 1] * share


def _tails(values: Array, rank: int) -> Array:
    """Return (..., each end, 2): the values `rank` and `rank + 1` from it. This reorders them."""
    n = values.shape[-1]
    if n < 2 * rank + 5:  # the two ends meet
        values.sort()
        return values[..., np.clip([[rank, rank + 1], [n - 1 - rank, n - 2 - rank]], 0, n - 1)]
    # NumPy selects one rank much faster than several, or than it sorts.
    values.partition(rank + 1)
    values[..., rank + 2 :].partition(-rank - 2)
    lower = values[..., : rank + 1].max(-1), values[..., rank + 1]
    upper = values[..., -rank - 1 :].min(-1), values[..., -rank - 2]
    return np.moveaxis(np.array([lower, upper]), (0, 1), (-2, -1))


def log_softmax(scores: Array) -> Array:
    """Turn scores (..., classes, rows) into log probabilities."""
    shifted = scores - scores.max(-2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-2, keepdims=True))


def of_class(scores: Array, y: Array) -> Array:
    """Pick from scores (..., classes, rows) each row's class, or their log sum where y < 0."""
    picked = scores[..., y, np.arange(len(y))]
    if (y < 0).any():
        picked[..., y < 0] = log_sum_exp(scores[..., y < 0], -2)
    return picked


def draw_index(probability: Array, rng: np.random.Generator) -> Array:
    """Draw one option for each row from probabilities (options, rows)."""
    cumulative = probability.cumsum(0)
    return (cumulative <= rng.random(cumulative.shape[1]) * cumulative[-1]).sum(0)


def draw_in_parts(
    cumulative: Array, part: Array, start: Array, size: Array | int, uniform: Array
) -> Array:
    """Draw from distributions that lie end to end, each of which has a `start` and a `size`.

    Each sums to one, so a single running sum serves all of them.
    """
    return (cumulative.searchsorted(part + uniform, "right") - start).clip(0, size - 1)
