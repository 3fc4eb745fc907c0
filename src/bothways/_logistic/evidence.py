"""The widths that maximise the Laplace evidence, and the coefficients' mode under them."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._logistic.laplace import LogitLaplace, Split
from bothways._logistic.newton import not_identified, separation
from bothways._logistic.objective import Objective
from bothways._logistic.widths import Widths
from bothways._regression.laplace import Curvature
from bothways._regression.newton import backtrack
from bothways._regression.widths import SMOOTH_SPREAD, mackay_update
from bothways._util.arrays import Array
from bothways._util.messages import progress, warn

_MAX_ITERATIONS, _UPDATES, _FULL_STEPS = 200, 3, 15
_NARROWEST, _WIDEST = 1e-3, 100  # only separable rows ask for more
_MOST_GROWTH = 2
_SMOOTH_GAIN, _GROUP_GAIN = 0.02, 1e-4  # nats that an update of the widths may still promise


class Mode(NamedTuple):
    """The coefficients' mode, given the widths."""

    point: Array
    widths: Array
    laplace: LogitLaplace
    probability: Array


def find_widths(objective: Objective, point: Array, widths: Array, *, rough: bool = False) -> Mode:
    """Alternate Newton's steps with MacKay's updates, which reuse each step's Hessian."""
    model, split, settled = objective.model, Split(objective), False
    learnt, (loss, gradient, probability) = model.widths, objective.slope(point)
    assert learnt is not None
    for iteration in progress(range(_MAX_ITERATIONS), "Learning the widths"):
        objective.n_steps += 1
        curvature, tilt = split.curvature(probability), None
        for update in range(_UPDATES + 1):
            precision = model.point_precision(widths)
            laplace = _factorised(split, curvature, precision)
            step = laplace.solve(slope := gradient + precision * point)
            decrement = float((step * slope).sum())
            if settled or update == _UPDATES:
                break
            tilt = determinant_tilt(objective, laplace, probability) if tilt is None else tilt
            updated, gain = _updated(learnt, widths, point - step, tilt, laplace, precision)
            if gain < (10 if rough else 1):
                settled = update == 0 and decrement < (
                    1 if rough or not model.design.groups else 0.01
                )
                break
            # A Hessian that lags behind the widths can make them swing: later steps are shorter.
            widths = widths * (updated / widths) ** min(1, _FULL_STEPS / (iteration + 1))
        if settled and (rough or decrement < 1e-7):
            if model.is_flat and not rough and objective.largest_change(step) > 0.5:
                raise separation(model, step)
            return Mode(point - step, widths, laplace, probability)
        bar = loss + (precision * point**2).sum() / 2
        if not (found := backtrack(partial(_penalised, objective, precision), point, step, bar)):
            break
        point, (_, loss, gradient, probability) = point - found[0], found[1]
    warn(
        "The widths of smooth or groups did not converge. Use inference='posterior'.",
        ConvergenceWarning,
    )
    return Mode(point, widths, laplace, probability)


def _penalised(
    objective: Objective, precision: Array, point: Array
) -> tuple[float, float, Array, Array]:
    loss, gradient, probability = objective.slope(point)
    return loss + (precision * point**2).sum() / 2, loss, gradient, probability


def _factorised(split: Split, curvature: Curvature, precision: Array) -> LogitLaplace:
    model = split.model
    if model.is_flat:
        flat = np.flatnonzero(np.tile(precision[split.core] == 0, model.shape[0]))
        values, vectors = np.linalg.eigh(curvature[0][np.ix_(flat, flat)])
        free = (np.abs(vectors[:, values < 1e-13 * model.design.total_weight]) > 1e-3).any(1)
        if (terms := split.core[flat[free] % len(split.core)]).size:
            raise not_identified(model, np.isin(np.arange(len(model.design)), terms))
    return LogitLaplace(split, curvature, precision)


def determinant_tilt(objective: Objective, laplace: LogitLaplace, probability: Array) -> Array:
    """Return the covariance times the gradient of the Hessian's log determinant.

    Without it the width of many small groups comes out too low. A smooth has few coefficients
    for its rows, and does without.
    """
    basis = objective.model.basis
    if not objective.model.design.groups:
        return np.zeros(objective.model.shape)
    deviation = basis - (probability.T @ basis)[:, None]
    spread = ((deviation @ laplace.score_covariances()) * deviation).sum(2).T
    by_class = probability * (spread - (probability * spread).sum(0)) * objective.held.weight
    return laplace.solve(objective.pulled(basis.T @ by_class, objective.held.X))


def _updated(
    learnt: Widths,
    widths: Array,
    point: Array,
    tilt: Array,
    laplace: LogitLaplace,
    precision: Array,
) -> tuple[Array, float]:
    """Return better widths, and what they promise as a multiple of what is negligible."""
    squares, determined, skew = (
        learnt.sums(values.sum(0)[learnt.terms])
        for values in (
            precision * point**2,
            1 - precision * laplace.variances,
            precision * point * tilt,
        )
    )
    # A group's prior is taken over the width itself, so that the mode can be zero.
    push = learnt.log_prior(np.log(widths))[1] - learnt.is_group - skew
    damping = np.where(learnt.is_group, 1e-9, SMOOTH_SPREAD**-2)
    factor, slope = mackay_update(squares, determined, push, damping)
    # Far from the mode Newton's step overshoots, and a width that followed it would run away.
    updated = (widths * np.minimum(factor, _MOST_GROWTH)).clip(_NARROWEST, _WIDEST)
    gains = slope * np.log(updated / widths)
    return updated, float(gains @ np.where(learnt.is_group, 1 / _GROUP_GAIN, 1 / _SMOOTH_GAIN))
