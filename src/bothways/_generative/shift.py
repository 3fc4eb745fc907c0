"""Estimating class frequencies from unlabelled rows, where P(x | y) has stayed the same."""

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from bothways._util.arrays import Array
from bothways._util.messages import warn


def mixture_weights(likelihood: Array) -> Array:
    """Maximise the likelihood (rows, classes) of a mixture over its weights."""
    n_classes = likelihood.shape[1]

    # Adding sum(weights) to the loss makes them sum to one at its minimum, with only bounds.
    def loss(weights: Array) -> tuple[float, Array]:
        mixture = np.maximum(likelihood @ weights, 1e-100)
        return weights.sum() - np.log(mixture).mean(), 1 - (1 / mixture) @ likelihood / len(mixture)

    options = {"ftol": 0, "gtol": 1e-10}
    start = np.full(n_classes, 1 / n_classes)
    bounds = [(1e-12, None)] * n_classes
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights /= weights.sum()
    if loss(weights)[1].min() < -1e-4:
        warn("The estimate of the class frequencies did not converge.", ConvergenceWarning)
    return weights
