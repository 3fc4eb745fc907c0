"""A normal regression of a censored number, by which its true values can be drawn."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bothways._data.censoring import EXACT, LEFT, RIGHT
from bothways._link.cells import TINY
from bothways._link.kaplan_meier import survival
from bothways._link.location_scale import Response, first_location
from bothways._link.power import Power
from bothways._regression.catalogue import spans_a_factor
from bothways._regression.draft import Draft
from bothways._regression.hessian import Hessian
from bothways._regression.predictor import DesignMatrix
from bothways._regression.search import Search
from bothways._regression.smoothing import Likelihood, Smoothed
from bothways._regression.terms import Bases
from bothways._util.arrays import Array
from bothways._util.normal import log_kernel

_DIRECTIONS = np.array([0, 1, -1])  # in which the true value lies, for each side
_POSITIVE = 4.0  # nats
_FEW_AT_RISK = 30  # rows, under which one event would make a lump


class Tobit(Likelihood):
    """A point is 1 / sd and the coefficients over the sd, in which it is convex (Olsen 1978)."""

    stale = 1.0

    def __init__(
        self, bases: Bases, target: Array, weight: Array, side: Array, draft: Draft
    ) -> None:
        self.design, self.target = DesignMatrix(draft.predictor, bases), target
        self.weight, self.n_rows, self.direction = weight, weight.sum(), _DIRECTIONS[side]
        self.n_exact = weight @ (side == EXACT)

    def z(self, point: Array) -> Array:
        return point[0] * self.target - self.design.times(point[1:])[0]

    def _by_row(self, point: Array) -> tuple[Array, Array, Array]:
        """Return minus the log density of z, or of what lies beyond it, and two derivatives."""
        z, is_exact = self.z(point), self.direction == 0
        log_tail = log_ndtr(-(far := self.direction * z))
        hazard = np.exp(log_kernel(z**2, 1) - log_tail)
        censored = -log_tail, self.direction * hazard, (hazard * (hazard - far)).clip(0, 1)
        loss, pull, curvature = np.where(is_exact, [z**2 / 2, z, 1 + 0 * z], censored)
        return loss, pull, curvature

    def gradient(self, point: Array) -> tuple[float, Array]:
        if point[0] <= 0:
            return np.inf, point
        loss, pull = (self.weight * each for each in self._by_row(point)[:2])
        own = pull @ self.target - self.n_exact / point[0]
        loss = loss.sum() - self.n_exact * np.log(point[0])
        return float(loss), np.append(own, -self.design.pulled(pull[None]))

    def hessian(self, point: Array) -> Hessian:
        weight = self.weight * self._by_row(point)[2]
        own = np.full((1, 1), weight @ self.target**2 + self.n_exact / point[0] ** 2)
        return self.design.hessian(weight[None, None], own, lambda r: -(weight * self.target)[None])

    def residuals(self, point: Array) -> tuple[Array, Array]:
        _, pull, curvature = self._by_row(point)
        return pull[None], curvature[None]


class _Fit(NamedTuple):
    log_likelihood: float
    power: Power
    found: Smoothed
    tobit: Tobit


def completed(search: Search, response: Response, side: Array) -> tuple[Array, float]:
    """Draw a value for each censored row. Also return the exponent of y that fits best."""
    prior = _log_priors(response, side)
    fits = (_fit(search, response, side, exponent) for exponent in prior)
    _, power, found, tobit = max(fits, key=lambda fit: fit.log_likelihood + prior[fit.power.power])
    rng, (y, weight), step = np.random.default_rng(0), response[:2], response.step
    point = found.point + found.laplace.colour(rng.standard_normal(len(found.point)))
    z, uniform = tobit.z(point), rng.uniform(1e-9, 1, len(y))
    above, below = (_beyond(s * z, weight, tobit.direction == s, uniform) - s * z for s in (1, -1))
    drawn = power.undone(tobit.target + np.where(side == RIGHT, above, -below) / abs(point[0]))
    if step:
        nearest = np.floor(tobit.direction * y / step + 1e-6) + 1
        drawn = (
            tobit.direction * np.maximum(np.rint(tobit.direction * drawn / step), nearest) * step
        )
    return np.where(side == EXACT, y, drawn), power.power


def _log_priors(response: Response, side: Array) -> dict[float, float]:
    """Weigh the exponents. What lies under a positive limit is positive, unless clearly not."""
    y, has_log = response.y, response.y.min() + response.step > 0
    if not (response.has_zero and y.min() >= 0 and y[side == LEFT].all()):
        return {1: 0}
    if (side == LEFT).any():
        return {1: 0} | ({0: _POSITIVE} if has_log else {})
    return dict.fromkeys([1, 0.5, 0][: 2 + has_log] if spans_a_factor(y) else [1], 0)


def _fit(search: Search, response: Response, side: Array, exponent: float) -> _Fit:
    y, weight, step, bases = response.y, response.weight, response.step, search.catalogue.bases
    power, draft = Power.of(exponent, y, weight, step), first_location(search, 1)
    target = power(y + _DIRECTIONS[side] * step / 2)
    draft.point[0] = 1
    _, found, tobit = search.run(
        draft, lambda draft: Tobit(bases, target, weight, side, draft), weight, [0], range(2)
    )
    steep = y if exponent == 1 else np.maximum(y, y[y > 0].min() / 4)
    jacobian = (weight * (side == EXACT)) @ power.log_derivative(steep)
    return _Fit(jacobian - tobit.gradient(found.point)[0], power, found, tobit)


def _beyond(z: Array, weight: Array, is_censored: Array, uniform: Array) -> Array:
    """Draw above each residual as Kaplan and Meier would and, where few are left, as a normal."""
    order = z.argsort(stable=True)
    at_risk = weight[order][::-1].cumsum()[::-1]
    is_event = ~is_censored & (z <= z[order[at_risk >= min(_FEW_AT_RISK, at_risk[0])][-1]])
    left, events = (
        survival(z, weight, is_event)[1] + TINY,
        order[np.append(True, is_event[order[1:]])],
    )
    level, last = left * uniform, np.maximum(z, z[events[-1]])
    tail = -ndtri_exp(log_ndtr(-last) + np.log(np.minimum(level / left.min(), 1)))
    return np.maximum(
        z, np.where(level < left.min(), tail, np.interp(-level, -left[events], z[events]))
    )
