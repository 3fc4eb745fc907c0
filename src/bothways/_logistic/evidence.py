"""The prior scales that maximise the Laplace evidence, and the coefficients' mode under them."""

from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._logistic.laplace import LogitLaplace, OfClasses
from bothways._logistic.newton import separation
from bothways._logistic.objective import Objective
from bothways._regression.hyperprior import SMOOTH_MEDIAN
from bothways._regression.newton import descend, newton_step
from bothways._regression.prior import Prior
from bothways._regression.smoothing import smooth
from bothways._util.arrays import Array
from bothways._util.messages import warn

_NEGLIGIBLE, _MOST_UPDATES = 0.05, 400  # nats that an update of the scales may still promise


class Mode(NamedTuple):
    """The coefficients' mode, given the prior scales."""

    point: Array
    scales: Array
    laplace: LogitLaplace


def find_scales(objective: Objective) -> Mode:
    """Smooth as every regression does, and then go to the last digits of the mode."""
    model, likelihood = objective.model, OfClasses(objective)
    assert model.scales is not None

    def prior(scales: Array) -> Prior:
        with np.errstate(divide="ignore"):
            return Prior(model.point_precision(scales) ** -0.5, sign=model.point_sign)

    start = model.scales.start()
    hyperprior = model.scales.hyperprior(model.shape[1])
    point, scales, laplace, _, converged = smooth(
        likelihood,
        prior(start),
        hyperprior,
        np.append(start, 1),
        np.zeros(model.shape),
        _NEGLIGIBLE,
        _MOST_UPDATES,
    )
    # Further digits hold only the rounding of the Hessians, which the order of the rows moves.
    scales = SMOOTH_MEDIAN * np.exp(np.log(scales[:-1] / SMOOTH_MEDIAN).round(3))
    posterior = prior(scales).beside(likelihood.gradient)
    point = descend(posterior, laplace, point, 1e-9, _MOST_UPDATES, sign=model.point_sign).point
    laplace = likelihood.laplace(likelihood.hessian(point), model.point_precision(scales))
    step = newton_step(laplace, [], point, posterior(point)[1], model.point_sign)
    if model.is_flat and objective.largest_change(step) > 0.5:
        raise separation(model, step)
    if not converged:
        warn(
            "The prior scales of smooth or groups did not converge. Use inference='posterior'.",
            ConvergenceWarning,
        )
    return Mode(point - step, scales, laplace)
