"""A logistic regression with learnt prior scales, as a likelihood of the regression engine."""

import numpy as np
from scipy import sparse

from bothways._logistic.newton import not_identified
from bothways._logistic.objective import Objective, row_curvatures
from bothways._regression.hessian import Hessian, hessian_of
from bothways._regression.laplace import Laplace
from bothways._regression.smoothing import ROUNDING, Likelihood
from bothways._util.arrays import Array

MAX_CORE = 8192
_STALE = 1.0  # nats


class OfClasses(Likelihood):
    """Over points (contrasts, terms + 1), whose terms are the core and the largest column's."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.model = objective, (model := objective.model)
        self.stale = _STALE / (100 if model.design.groups else 1)
        self.intercepts = model.many_levels[0] if model.many_levels else np.empty(0, int)
        self.core = np.setdiff1d(np.arange(model.shape[1]), self.intercepts)
        if (size := len(self.core) * model.shape[0]) > MAX_CORE:
            raise ValueError(
                f"Apart from its column of most levels the model has {size:,} coefficients, and "
                f"with smooth or groups the limit is {MAX_CORE:,}. Name fewer columns in them."
            )
        # Where every term is shrunken, single precision does for a Hessian at half the cost.
        self._is_rough = bool(
            model.scales and (model.scales.of_term >= 0).all() and not model.design.groups
        )
        self._functions = objective.standardised_terms(self.core).T.astype(
            np.float32 if self._is_rough else float
        )
        indicators = (
            sparse.csr_array(objective.held.X[:, self.intercepts]) / model.scale[self.intercepts]
        )
        self._indicators = indicators.T.tocsr() if len(self.intercepts) else None

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self.objective.gradient(point)[:2]

    def hessian(self, point: Array) -> Hessian:
        self.objective.n_steps += 1
        return self.hessian_given(self.objective.gradient(point)[2])

    def hessian_given(self, probability: Array) -> Hessian:
        n, size, weight = self.model.shape[0], len(self.core), self.objective.held.weight
        weights = np.empty((n, n, len(weight)), self._functions.dtype)
        for a, b, by_row in row_curvatures(self.model.basis, probability, weight):
            weights[a, b] = weights[b, a] = by_row
        blocks = [(a * size + np.arange(size), self._functions) for a in range(n)]
        return hessian_of(blocks, self._indicators, n, len(self.intercepts), weights)

    def laplace(self, hessian: Hessian, precision: Array) -> "LogitLaplace":
        model = self.model
        flat = np.flatnonzero(np.tile(precision[self.core] == 0, model.shape[0]))
        if model.is_flat:
            values, vectors = np.linalg.eigh(hessian.core[np.ix_(flat, flat)])
            free = (np.abs(vectors[:, values < 1e-13 * model.design.total_weight]) > 1e-3).any(1)
            if (terms := self.core[flat[free] % len(self.core)]).size:
                raise not_identified(model, np.isin(np.arange(len(model.design)), terms))
        precision = precision + self._is_rough * ROUNDING * hessian.core.diagonal().max() / 10
        return LogitLaplace(self, hessian, np.broadcast_to(precision, model.shape))

    def skew(self, point: Array, laplace: Laplace) -> Array | float:
        """Without it, many small groups get too low a scale. A curve has rows enough."""
        if not self.model.design.groups:
            return 0.0
        basis, held, probability = (
            self.model.basis,
            self.objective.held,
            self.objective.gradient(point)[2],
        )
        deviation = basis - (probability.T @ basis)[:, None]
        covariances = laplace.covariances_of_sums(self._functions, self._indicators)
        spread = ((deviation @ covariances) * deviation).sum(2).T
        by_class = probability * (spread - (probability * spread).sum(0)) * held.weight
        return laplace.solve(self.objective.pulled(basis.T @ by_class, held.X))


class LogitLaplace(Laplace):
    """Over points (..., contrasts, terms + 1)."""

    def __init__(self, split: OfClasses, hessian: Hessian, precision: Array) -> None:
        self.split = split
        super().__init__(hessian, precision)

    def _parts(self, points: Array) -> tuple[Array, Array]:
        core = points[..., self.split.core].reshape(*points.shape[:-2], -1)
        return core, points[..., self.split.intercepts].mT

    def _joined(self, core: Array, levels: Array) -> Array:
        points = np.empty((*core.shape[:-1], *self.split.model.shape))
        points[..., self.split.core] = core.reshape(*points.shape[:-1], -1)
        points[..., self.split.intercepts] = levels.mT
        return points
