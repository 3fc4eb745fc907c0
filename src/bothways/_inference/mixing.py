"""The weights of a mixture whose parts are known: shifted class frequencies, and stacking."""

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from bothways._util.arrays import Array
from bothways._util.messages import warn


def mixture_weights(likelihood: Array, weight: Array | None = None) -> Array:
    """Maximise the likelihood (rows, classes) of a mixture over its weights."""
    n_rows, n_classes = likelihood.shape
    share = np.full(n_rows, 1 / n_rows) if weight is None else weight / weight.sum()

    # Adding sum(weights) to the loss makes them sum to one at its minimum, with only bounds.
    def loss(weights: Array) -> tuple[float, Array]:
        mixture = np.maximum(likelihood @ weights, 1e-100)
        return weights.sum() - share @ np.log(mixture), 1 - (share / mixture) @ likelihood

    options = {"ftol": 0, "gtol": 1e-10}
    start = np.full(n_classes, 1 / n_classes)
    bounds = [(1e-12, None)] * n_classes
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    weights /= weights.sum()
    if loss(weights)[1].min() < -1e-4:
        warn("The search for the weights of a mixture did not converge.", ConvergenceWarning)
    return weights
