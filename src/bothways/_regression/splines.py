"""Bases of cubic splines, in which independent normal coefficients are a roughness penalty."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.legendre import legvander

from bothways._regression.terms import MARK_SIZE, Spline
from bothways._util.arrays import Array, towards_ends

_KNOTS = 20
# The k-th wave has a weight of k to minus this power. Above 0.5 the waves' variances have a finite
# sum, so more waves do not widen the prior; below 1 a sharp bend is still within reach.
_DECAY = 0.8
_RISE = 1.5  # the prior sd of all ramps together; as they all go one way, less than a line spans


def waves(column: int, values: Array, count: Array, n_waves: int) -> Spline:
    """Let B-splines follow Legendre's polynomials, of which the faster ones are smaller."""
    levels = towards_ends(np.linspace(0, 1, _KNOTS))
    knots = values if len(values) <= _KNOTS else _knots(values, count, levels)
    order = np.arange(1, min(n_waves, len(knots) - 1) + 1)
    along = (np.arange(len(knots) + 2) + 0.5) / (len(knots) + 2)
    weights = legvander(2 * along - 1, len(order))[:, 1:] * np.sqrt(order + 0.5) / order**_DECAY
    return _centred(Spline(column, knots, weights), values, count)


def bumps(column: int, values: Array, count: Array, n_knots: int) -> Spline:
    """Give each B-spline a coefficient of its own, for what waves are too smooth to follow."""
    knots = _fine_knots(values, count, n_knots)
    return _centred(
        Spline(column, knots, MARK_SIZE * np.eye(len(knots) + 2), "bump"), values, count
    )


def ramps(column: int, values: Array, count: Array) -> Spline:
    """Add B-splines up from the last, so that each sum rises once: Ramsay's (1988) I-splines."""
    n_knots = int(np.clip(np.sqrt(count.sum()), _KNOTS // 2, 2 * _KNOTS))
    knots = values if len(values) <= n_knots else _fine_knots(values, count, n_knots)
    weights = np.tri(len(knots) + 2, len(knots) + 1, -1) * _RISE / np.sqrt(len(knots))
    return _centred(Spline(column, knots, weights, "ramp"), values, count)


def _fine_knots(values: Array, count: Array, n_knots: int) -> Array:
    levels = np.linspace(0, 1, n_knots)
    return _knots(values, count, (levels + towards_ends(levels)) / 2)


def _knots(values: Array, count: Array, levels: Array) -> Array:
    mass = np.minimum(count, count.sum() / len(levels))  # a heap needs one knot, however large
    place = (mass.cumsum() - mass / 2) / mass.sum()
    return values[np.unique(place.round(9).searchsorted(levels).clip(0, len(values) - 1))]


def _centred(spline: Spline, values: Array, count: Array) -> Spline:
    # B-splines add up to 1, so a constant comes off their weights.
    return replace(spline, weights=spline.weights - count @ spline.at(values) / count.sum())
