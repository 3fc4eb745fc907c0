"""The mode with the effects of one grouping integrated out, by adaptive Gauss-Hermite quadrature.

Laplace's method takes each group's likelihood for a normal curve, which that of a few rows is not.
The coefficients at the joint mode are then too small, however many groups there are.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from bothways._logistic.evidence import Mode
from bothways._logistic.objective import Evaluation, Objective, row_curvatures
from bothways._regression.hessian import gram
from bothways._regression.hyperprior import GROUP_SCALE
from bothways._regression.signs import Signs
from bothways._util.arrays import Array, dense
from bothways._util.messages import progress, warn
from bothways._util.scores import log_softmax, log_sum_exp, of_class, softmax
from bothways._util.triangular import inverse_root, log_diagonal

NODES = {1: 21, 2: 9, 3: 5, 4: 4}  # along each contrast, by the number of contrasts
_MAX_ITERATIONS, _TOLERANCE = 50, 1e-7  # of the squared step, in standard errors


class Integrated(NamedTuple):
    """A point whose effects are at their conditional modes, and the covariance of the rest."""

    point: Array
    scales: Array
    root: Array  # points whose outer products add up to that covariance


class _Groups:
    """Minus the log posterior of the other coefficients and, last, the groups' scale.

    Effects are measured in that scale, so their prior is a standard normal.
    """

    def __init__(self, objective: Objective, mode: Mode) -> None:
        model, (terms, self.y, self.weight) = objective.model, objective.held
        self.basis, self.varying = (
            model.basis,
            np.flatnonzero(model.design.column == model.design.groups[0]),
        )
        self.core = np.setdiff1d(np.arange(model.shape[1]), self.varying)
        self.terms = dense(objective.standardised_terms(self.core))
        self.indicators = sparse.csr_array(terms[:, self.varying])
        self.by_group = self.indicators.T.tocsr()
        self.effects = (mode.point[:, self.varying] / model.scale[self.varying]).T / mode.scales[-1]
        precision = model.point_precision(mode.scales)
        self.precision = np.append(np.tile(precision[self.core], model.shape[0]), GROUP_SCALE**-2)
        # The effects that the other coefficients use up: as in REML, they are no evidence.
        self.used_up = self._used_up(
            mode, objective.gradient(mode.point)[2], precision[self.varying]
        )
        nodes, weights = hermegauss(NODES[size := model.shape[0]])
        self.nodes = np.array(list(product(nodes, repeat=size)))
        self.log_weights = (
            np.log(list(product(weights, repeat=size))).sum(1) + (self.nodes**2).sum(1) / 2
        )

    def _used_up(self, mode: Mode, probability: Array, precision: Array) -> float:
        """Add up how much wider the effects are than they would be, were the rest known."""
        hessian = self._hessians(probability, mode.scales[-1])
        given_rest = np.square(inverse_root(hessian)).sum()
        return max(
            float(mode.laplace.variances[:, self.varying].sum(0) @ precision - given_rest), 0
        )

    def _hessians(self, probability: Array, scale: float) -> Array:
        hessian = np.empty((*self.effects.shape, self.effects.shape[1]))
        for a, b, by_row in row_curvatures(self.basis, probability, self.weight):
            hessian[:, a, b] = hessian[:, b, a] = (a == b) + scale**2 * (self.by_group @ by_row)
        return hessian

    def _rows(self, fixed: Array, scale: float, effects: Array) -> tuple[Array, Array, Array]:
        """Return each group's log density, P(y | x), and the weighted residuals by contrast."""
        logs = log_softmax(self.basis @ (fixed + scale * (self.indicators @ effects).T))
        probability, fit = np.exp(logs), self.weight * of_class(logs, self.y)
        residual = (self.basis.T[:, self.y] - self.basis.T @ probability) * self.weight
        density = self.by_group @ fit - (effects**2).sum(1) / 2
        return np.append(density, fit.sum() - self.by_group.sum(0) @ fit), probability, residual

    def _adapt(self, fixed: Array, scale: float) -> Array:
        """Move the effects to their modes, and return the roots of their covariances there."""
        density, probability, residual = self._rows(fixed, scale, self.effects)
        for _ in range(_MAX_ITERATIONS):
            root = inverse_root(self._hessians(probability, scale))
            gradient = scale * (self.by_group @ residual.T) - self.effects
            if np.abs(whitened := np.einsum("gab,gb->ga", root, gradient)).max() < 1e-6:
                break
            step = np.einsum("gab,ga->gb", root, whitened)
            for _ in range(30):
                found, probability, residual = self._rows(fixed, scale, self.effects + step)
                if not (worse := (found < density - 1e-9 * (1 - density))[:-1]).any():
                    break
                step[worse] /= 2
            self.effects, density = self.effects + step, found
        return root

    def evaluate(self, values: Array) -> Evaluation:
        """Take derivatives as Louis does: from the mean and the variance over the nodes."""
        fixed, scale = values[:-1].reshape(self.basis.shape[1], -1) @ self.terms.T, values[-1]
        root = self._adapt(fixed, scale)
        at_nodes = self.effects + np.einsum("gab,ka->kgb", root, self.nodes)
        logs = np.array([self._rows(fixed, scale, effects)[0] for effects in at_nodes])
        ungrouped, logs = logs[0, -1], logs[:, :-1] + self.log_weights[:, None]
        likelihood = ungrouped + (log_sum_exp(logs, 0) + log_diagonal(root)).sum()
        size, alone = len(fixed), 1 - self.by_group.sum(0)
        mean, hessian = np.zeros((len(self.effects), len(values))), np.diag(self.precision)
        curvature, along = np.zeros((size, size, len(alone))), np.zeros((size, len(alone)))
        for effects, share in zip(at_nodes, softmax(logs, 0), strict=True):
            _, probability, residual = self._rows(fixed, scale, effects)
            scores = np.hstack(
                [
                    *((self.by_group * r) @ self.terms for r in residual),
                    (self.by_group @ residual.T * effects).sum(1, keepdims=True),
                ]
            )
            mean += share[:, None] * scores
            hessian -= gram(scores.T, share)
            of_row, weight = (
                (self.indicators @ effects).T,
                self.weight * (self.indicators @ share + alone / len(logs)),
            )
            for a, b, by_row in row_curvatures(self.basis, probability, weight):
                for i, j in {(a, b), (b, a)}:
                    curvature[i, j] += by_row
                    along[i] += by_row * of_row[j]
                    hessian[-1, -1] += by_row @ (of_row[i] * of_row[j])
        hessian += mean.T @ mean
        hessian[:-1, :-1] += np.block(
            [[gram(self.terms.T, c, self.terms.T) for c in row] for row in curvature]
        )
        hessian[-1, :-1] = hessian[:-1, -1] = hessian[-1, :-1] + (along @ self.terms).ravel()
        hessian[-1, -1] += self.used_up / scale**2
        gradient = mean.sum(0) + np.append((residual * alone) @ self.terms, self.used_up / scale)
        loss = self.precision @ values**2 / 2 - likelihood - self.used_up * np.log(scale)
        return Evaluation(float(loss), self.precision * values - gradient, hessian)


def integrate_groups(objective: Objective, mode: Mode) -> Integrated:
    """Go on from Laplace's mode by Newton's method. The scales of any smooths stay as they are."""
    model, groups = objective.model, _Groups(objective, mode)
    here = groups.evaluate(values := np.append(mode.point[:, groups.core], mode.scales[-1]))
    of_core = np.broadcast_to(model.point_sign, model.shape)[:, groups.core]
    signs = Signs.of(np.append(of_core, 0), values.shape)
    for _ in progress(range(_MAX_ITERATIONS), "Integrating the groups"):
        objective.n_steps += 1
        assert here.hessian is not None
        bends, directions = np.linalg.eigh(here.hessian)
        root = (directions / np.sqrt(np.abs(bends))).T  # downhill, wherever the loss bends down
        step = signs.kept((root.T @ root).__rmatmul__, values, root.T @ (root @ here.gradient))
        if (decrement := step @ here.gradient) < _TOLERANCE:
            break
        step /= max(1, 2 * abs(step[-1]) / values[-1])
        # The nodes move with the point, so near the mode the gradient is the better guide.
        while (there := groups.evaluate(values - step)).loss > here.loss + 0.01 and decrement > 1:
            step, decrement = step / 2, decrement / 2
        values, here = values - step, there
    else:
        warn(
            "The integration over the groups did not converge. Use inference='posterior'.",
            ConvergenceWarning,
        )
    points = np.zeros((1 + len(root), *model.shape))
    points[..., groups.core] = np.vstack([values, root])[:, :-1].reshape(
        len(points), model.shape[0], -1
    )
    points[0][:, groups.varying] = values[-1] * groups.effects.T * model.scale[groups.varying]
    return Integrated(points[0], np.append(mode.scales[:-1], values[-1]), points[1:])
