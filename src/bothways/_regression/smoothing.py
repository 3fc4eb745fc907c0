"""Empirical Bayes: the prior scales that maximise Laplace's evidence, and the mode under them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bothways._regression.hessian import Hessian
from bothways._regression.hyperprior import GROUP_WEIGHT, Hyperprior
from bothways._regression.laplace import Laplace, NestedLaplace
from bothways._regression.newton import descend
from bothways._regression.prior import Prior
from bothways._util.arrays import Array

ROUNDING = 1e-5  # of a Hessian in single precision: so much on its diagonal keeps it definite
_MOST_STEPS = 8  # of Newton's, between two updates
_FULL_UPDATES = 15  # a Hessian that lags behind the scales can make them swing: later ones shrink


class Likelihood:
    """Minus a log likelihood: all that the engine needs to know of a model."""

    n_rows: float = 0
    stale: float = np.inf  # nats that a fit may gain before its Hessian is worked out again
    creep: float = 0  # nats a coefficient: steps that gain less, without converging, are over

    def gradient(self, point: Array) -> tuple[float, Array]:
        """Return the value too."""
        raise NotImplementedError

    def hessian(self, point: Array) -> Hessian:
        """Return it, or its expectation."""
        raise NotImplementedError

    def residuals(self, point: Array) -> tuple[Array, Array]:
        """Return each row's score by each output, and the variance that is expected of it."""
        raise NotImplementedError

    def laplace(self, hessian: Hessian, precision: Array) -> Laplace:
        return rough_laplace(hessian, precision)

    def dispersion(self, loss: float) -> float:
        """Return the variance that the prior is relative to, given minus the log posterior."""
        return 1.0

    def skew(self, point: Array, laplace: Laplace) -> Array | float:
        """Return the covariance times the gradient of the Hessian's log determinant, or 0."""
        return 0.0


def rough_laplace(hessian: Hessian, precision: Array) -> Laplace:
    """Factorise a Hessian that was summed in single precision."""
    kind = NestedLaplace if hessian.ties else Laplace
    try:
        return kind(hessian, precision + ROUNDING * hessian.diagonal)
    except np.linalg.LinAlgError:  # long sums of equal terms round all one way
        return kind(hessian, precision + 100 * ROUNDING * hessian.diagonal)


class Smoothed(NamedTuple):
    """Prior scales, and a point near the mode that they give."""

    point: Array
    scales: Array
    laplace: Laplace
    dispersion: float
    converged: bool


def smooth(
    likelihood: Likelihood,
    prior: Prior,
    hyperprior: Hyperprior,
    scales: Array,
    point: Array,
    tolerance: float,
    most_updates: int,
) -> Smoothed:
    """Alternate Newton's steps with updates of the scales, until those promise few nats."""
    gain, rough = np.inf, min(tolerance, 1) / (GROUP_WEIGHT if hyperprior.is_group_sd.any() else 2)
    for update in range(most_updates + 1):
        if gain >= likelihood.stale:
            hessian, gain = likelihood.hessian(point), 0
        laplace = likelihood.laplace(hessian, prior.precision(point))
        posterior = prior.beside(likelihood.gradient)
        known = rough, _MOST_STEPS, likelihood.dispersion, prior.sign
        found = descend(posterior, laplace, point, *known)
        point, gain, dispersion = found.point, gain + found.gain, likelihood.dispersion(found.loss)
        is_over = found.converged or found.gain < likelihood.creep * point.size
        gain, precision = gain if is_over else np.inf, prior.precision(point)
        updated, promise = hyperprior.updated(
            scales,
            hyperprior.sums(precision * point**2 / dispersion),
            hyperprior.sums(1 - precision * laplace.variances),
            hyperprior.sums(precision * point * likelihood.skew(point, laplace)),
        )
        converged = promise < tolerance and gain < likelihood.stale
        if converged or update == most_updates:
            break
        factor = (updated / scales) ** min(1, _FULL_UPDATES / (update + 1))
        scales, prior = scales * factor, replace(prior, sd=prior.sd * factor[hyperprior.group])
    return Smoothed(point, scales, laplace, dispersion, converged)
