"""From log scores to probabilities, and to draws.

Scores are laid out (draws, classes, rows), so that sums over the few classes run along
contiguous rows.
"""

import math

import numpy as np
from scipy import special

from bothways._util.arrays import Array


def beside_zeros(scores: Array) -> Array:
    """Put a first class, whose scores are zero, before scores (draws, classes, rows)."""
    return np.concatenate([np.zeros_like(scores[:, :1]), scores], axis=1)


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


def softmax(scores: Array, axis: int = -2) -> Array:
    """Turn scores (..., classes, rows) into probabilities."""
    if scores.shape[axis] == 2:
        return _two_way_softmax(scores, axis)
    shifted = scores - scores.max(axis, keepdims=True)
    np.exp(shifted, out=shifted)
    shifted /= shifted.sum(axis, keepdims=True)
    return shifted


def shares_of_all(scores: Array) -> Array:
    """Turn scores (draws, classes, rows) into weights that sum to one over draws and classes."""
    flat = np.fmax(scores, -1e300).reshape(-1, scores.shape[-1])
    return softmax(flat).reshape(scores.shape)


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
    """Take quantiles of probability over the draws of scores: (rows, classes, levels).

    This is np.quantile's answer; a vectorised sort is several times faster than its selection.
    """
    below, share = np.divmod(levels * (len(scores) - 1), 1)
    ranks = np.minimum(below.astype(int) + np.array([[0], [1]]), len(scores) - 1)
    if scores.shape[1] == 2:  # the order of the log-odds serves both classes
        odds = _sorted_over_draws(scores[:, 1] - scores[:, 0])
        nearest = special.expit(np.stack([-odds[:, ~ranks], odds[:, ranks]], axis=1))
    else:
        nearest = _sorted_over_draws(softmax(scores))[..., ranks]
    return nearest[..., 0, :] * (1 - share) + nearest[..., 1, :] * share


def _sorted_over_draws(values: Array) -> Array:
    ordered = np.ascontiguousarray(values.T)
    ordered.sort()
    return ordered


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
