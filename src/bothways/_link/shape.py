"""The shape of standardised residuals, as kernels at their smoothed quantiles."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from bothways._regression.catalogue import FEW_ROWS
from bothways._util.arrays import Array, weighted_quantiles

_SCORES = np.linspace(-3.5, 3.5, 21)  # the normal score of each kernel
_SPACING = _SCORES[1] - _SCORES[0]
_WIDTH = 0.55  # of a kernel, in spacings: their sum then ripples by under 0.1%
_LAST_WIDTH = 2  # times that, for the tails
# The log spacings of the quantiles follow a Gaussian process. These are the options for its
# standard deviation and for its length scale, and the log odds against any but a normal shape.
_DEPARTURES, _LENGTHS, _BAR = (0.05, 0.1, 0.2, 0.4, 0.8), (0.35, 1, 2.5), 4.0
_BEYOND = 3  # widths past the last kernel, from which on a row is an outlier
_RUNGS, _RUNG = 6, 1.5  # the most kernels for a side's outliers, and the least ratio between them
_POINTS = (np.arange(8) + 0.5) / 8 - 0.5  # across a value's step, or a few values would be spikes


class Shape(NamedTuple):
    """Logistic kernels, and their shares."""

    centres: Array
    widths: Array
    share: Array

    @classmethod
    def of(cls, z: Array, step: Array, weight: Array, n_rows: float) -> "Shape":
        points = (z[:, None] + step[:, None] * _POINTS).ravel()
        quantiles = weighted_quantiles(points, weight.repeat(len(_POINTS)), ndtr(_SCORES))
        # Nothing shows a shape that is sharper than a step.
        finest = max(
            _SPACING * np.median(step[weight > 0]) * _POINTS.std(), np.ptp(quantiles) / 1e3
        )
        spacing = np.exp(_smoothed(np.log(np.maximum(np.diff(quantiles), finest)), n_rows))
        centres = np.append(0, spacing.cumsum())
        widths = _WIDTH * np.gradient(centres)
        widths[[0, -1]] *= _LAST_WIDTH
        # The kernels add their own variance.
        share = softmax(-(_SCORES**2) / 2 / (1 - (_WIDTH * _SPACING * np.pi) ** 2 / 3))
        return cls(centres + share @ (quantiles - centres), widths, share)

    def with_outliers(self, z: Array, weight: Array, n_seen: Array) -> "Shape":
        """Add kernels for the rows beyond these, on a side that has more than a few."""
        parts = [np.array(self)]
        for end, sign in (0, -1), (-1, 1):
            edge = max(sign * self.centres[end], 0) + _BEYOND * self.widths[end]
            far = np.flatnonzero((sign * z > edge) & (weight > 0))
            far = far[np.argsort(sign * z[far])]
            # The farthest few might be anyone's mistakes: they count as no further than the next.
            if (kept := np.flatnonzero(n_seen[far][::-1].cumsum()[::-1] >= FEW_ROWS)).size:
                steps = np.log(np.minimum(sign * z[far], sign * z[far[kept[-1]]]) / edge)
                apart = max(np.log(_RUNG), steps.max() / (_RUNGS - 0.5))
                rung = np.unique(steps // apart, return_inverse=True)[1]
                mass = np.bincount(rung, weight[far])
                size = edge * np.exp(np.bincount(rung, weight[far] * steps) / mass)
                parts.append(
                    np.array([sign * size, size * apart * _WIDTH / 2, mass / weight.sum()])
                )
        centres, widths, share = (every := np.hstack(parts))[:, every[0].argsort()]
        return Shape(centres, widths, share / share.sum())

    @property
    def sd(self) -> float:
        apart = self.centres - self.share @ self.centres
        return float(np.sqrt(self.share @ (apart**2 + (np.pi * self.widths) ** 2 / 3)))

    def quantiles(self, levels: Array) -> Array:
        return np.interp(ndtri(levels), _SCORES, self.centres)


def _smoothed(log_spacing: Array, n_rows: float) -> Array:
    """Return the posterior mean, under the option that has most evidence."""
    middle, count = _SCORES[1:] - _SPACING / 2, n_rows * np.diff(ndtr(_SCORES))
    seen = n_rows * ndtr(-np.abs(middle) - _SPACING / 2) >= 0.5
    # A stretch of so many rows is about a gamma variate, whose log has this mean and variance.
    found, noise = (log_spacing + 0.5 / (count + 0.5))[seen], np.diag(1 / count[seen])
    level = np.average(found, weights=count[seen])
    # Skew and heavy tails go on beyond the rows.
    trends = (np.outer(middle, middle) + np.outer(middle**2, middle**2) / 4) / 2
    best, most = np.full(len(middle), level), -np.inf
    for sd, length in (0, 1), *product(_DEPARTURES, _LENGTHS):
        prior = 1 + sd**2 * (np.exp(-(((middle[:, None] - middle) / length) ** 2) / 2) + trends)
        weights = np.linalg.solve(covariance := prior[seen][:, seen] + noise, found - level)
        evidence = -(weights @ (found - level) + np.linalg.slogdet(covariance)[1]) / 2
        if (evidence := evidence - _BAR * (sd > 0)) > most:
            best, most = level + prior[:, seen] @ weights, evidence
    return best
