"""The logistic log posterior and its derivatives, summed over blocks of rows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from bothways._data.rows import Batch, Rows, Sums
from bothways._logistic.model import Logit
from bothways._regression.hessian import gram
from bothways._util.arrays import Array, Matrix, dense, dot_rows, require_room
from bothways._util.scores import log_softmax, log_sum_exp, softmax

MAX_HESSIAN_SIZE = 1024
_FAR = 100  # standard deviations from zero, beyond which terms are centred before any product


class Evaluation(NamedTuple):
    """Minus the log posterior at a point, its gradient, and perhaps its curvature."""

    loss: float
    gradient: Array
    hessian: Array | None = None  # of a narrow model
    solve: Callable[[Array], Array] | None = None  # with the Hessian of a wide one


class Objective:
    """Minus the log posterior over standardised points (contrasts, terms + 1).

    A sampler needs the `jacobian` of the uniform prior on the class probabilities at the
    column means. It equals one more row of each class there.
    """

    def __init__(self, model: Logit, rows: Rows, *, jacobian: bool = False) -> None:
        self.jacobian, self.n_steps = jacobian and model.fit_intercept, 0
        self.model, self.rows = model, rows
        self.is_wide = model.shape[0] * model.shape[1] > MAX_HESSIAN_SIZE
        # Only far terms are centred in the data; the algebra centres the rest, at no cost.
        self._shift = np.where(np.abs(model.centre) > _FAR * model.scale, model.centre, 0)
        self._remainder = model.centre - self._shift
        self._divisor = np.append(model.scale, 1)
        self._precision = model.point_precision()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"rows": None}  # a task on a cluster brings its own rows

    @cached_property
    def held(self) -> Batch:
        """The terms of all rows, for work that visits them many times."""
        batch = self.rows.whole()
        shape = len(batch.y), self.model.design.cells_per_row
        require_room(shape, "The terms of all rows", "Fit fewer rows, or smooth fewer columns.")
        return self.centred(batch)

    def gradient(self, point: Array) -> tuple[float, Array, Array]:
        """Return minus the log likelihood, its gradient, and P(y | x) as (classes, rows)."""
        return self._gradient(point, self.held)

    def likelihoods(self, points: Array, *, density: bool) -> tuple[Array, Array]:
        """Return the log likelihood of several points, or else zeros, and its gradients."""
        basis, (terms, _, weight) = self.model.basis, self._held_with_jacobian
        scores, total = self.scores(points, terms), np.zeros(len(points))
        if density:
            normaliser = log_sum_exp(basis @ scores, -2)
            total = np.tensordot(points, self._observed_scores) - normaliser @ weight
        if self.model.is_binary:  # the logistic function, by its quickest route
            scores *= 0.5
            expected = np.tanh(scores, out=scores)
            expected += 1
            expected *= self._half_weight
        else:
            expected = basis.T @ softmax(basis @ scores) * weight
        return total, self._observed_scores - self.pulled(expected, terms)

    @cached_property
    def _held_with_jacobian(self) -> Batch:
        if not self.jacobian:
            return self.held
        (terms, *rest), (centres, *more) = self.held, self._rows_at_centre()
        stack = partial(sparse.vstack, format="csr") if sparse.issparse(terms) else np.vstack
        return Batch(stack([terms, centres]), *map(np.append, rest, more))

    @cached_property
    def _half_weight(self) -> Array:
        return self._held_with_jacobian.weight / 2

    @cached_property
    def _observed_scores(self) -> Array:
        terms, y, weight = self._held_with_jacobian
        return self.pulled(self.model.basis.T.take(y, axis=1) * weight, terms)

    def pulled(self, by_row: Array, terms: Matrix) -> Array:
        """Turn derivatives by scores (..., contrasts, rows) into derivatives by points."""
        flat = self._pull_back(self._products(by_row.reshape(-1, by_row.shape[-1]), terms))
        return flat.reshape(*by_row.shape[:-1], -1)

    def standardised_terms(self, which: Array) -> Matrix:
        """Return some of a point's terms, centred and scaled; the last of all is the intercept."""
        slopes = which[which < len(self.model.design)]
        terms, offset = self.held.X[:, slopes], self._remainder[slopes]
        ones = np.ones((terms.shape[0], len(which) - len(slopes)))
        if not sparse.issparse(terms) or np.count_nonzero(offset) > len(slopes) / 10:
            return np.hstack([(dense(terms) - offset) / self.model.scale[slopes], ones])
        centred = terms - sparse.csr_array(offset[None])[np.zeros(len(ones), int)]
        return sparse.hstack([centred / self.model.scale[slopes], ones], format="csr")

    def evaluate(self, point: Array, *, curvature: bool) -> Evaluation:
        offset = point - self.model.point_mean
        prior_loss = (self._precision * offset**2).sum() / 2
        prior_gradient = self._precision * offset
        if self.is_wide:
            loss, gradient, probability = self.gradient(point)
            solve = partial(self._conjugate_gradients, self.held, probability)
            return Evaluation(loss + prior_loss, gradient + prior_gradient, solve=solve)
        block_sums = partial(self._sums, point, curvature)
        sums = self.rows.sum(block_sums, self.model.design.cells_per_row)
        if self.jacobian:
            sums += self._centred_sums(point, curvature, self._rows_at_centre())
        loss, gradient, hessian = sums.values()
        if not curvature:
            return Evaluation(loss + prior_loss, gradient + prior_gradient)
        hessian = self._pull_back(self._pull_back(hessian).mT).mT.transpose(0, 2, 1, 3)
        hessian = hessian.reshape(point.size, -1) + np.diag(np.tile(self._precision, len(point)))
        return Evaluation(loss + prior_loss, gradient + prior_gradient, hessian)

    def largest_change(self, step: Array) -> float:
        """Return the most that a step moves any row's log-odds."""
        return max(self.rows.sum(lambda b: [np.abs(self.scores(step, self.centred(b).X)).max()]))

    def centred(self, batch: Batch) -> Batch:
        """Return rows with their terms in place of their cells."""
        terms = self.model.design(batch.X)
        if not self._shift.any():
            return batch._replace(X=terms)
        shift = self._shift[None]
        if sparse.issparse(terms):  # a far term has hardly any zeros to lose
            shift = sparse.csr_array(shift)[np.zeros(len(batch.y), int)]
        return batch._replace(X=terms - shift)

    def scores(self, points: Array, terms: Matrix) -> Array:
        """Return (..., contrasts, rows) for `centred` terms."""
        model = self.model
        coef = points[..., : len(model.design)] / model.scale
        scores = dot_rows(coef, terms)
        scores += (points[..., -1] * model.fit_intercept - coef @ self._remainder)[..., None]
        return scores

    def standardised(self, terms: Matrix) -> Array:
        """Return `centred` terms as those that a point multiplies, the intercept's among them."""
        scaled = (dense(terms) - self._remainder) / self.model.scale
        return np.column_stack([scaled, np.ones(len(scaled))])[:, : self.model.shape[1]]

    def _pull_back(self, raw: Array) -> Array:
        """Turn derivatives by centred coefficients and intercept into standardised ones."""
        return (raw / self._divisor)[..., : self.model.shape[1]]

    def _products(self, weights: Array, terms: Matrix) -> Array:
        """Multiply weights (..., rows) by the centred terms and a column of ones."""
        total = weights.sum(-1, keepdims=True)
        return np.concatenate([weights @ terms - total * self._remainder, total], axis=-1)

    def _gradient(self, point: Array, batch: Batch) -> tuple[float, Array, Array]:
        terms, y, weight = batch
        basis, rows = self.model.basis, np.arange(len(y))
        log_probability = log_softmax(basis @ self.scores(point, terms))
        probability = np.exp(log_probability)
        residual = (basis.T @ probability - basis.T.take(y, axis=1)) * weight
        return -float(weight @ log_probability[y, rows]), self.pulled(residual, terms), probability

    def _sums(self, point: Array, curvature: bool, batch: Batch) -> Sums:
        return self._centred_sums(point, curvature, self.centred(batch))

    def _rows_at_centre(self) -> Batch:
        n_classes, centre = len(self.model.classes), self._remainder
        return Batch(np.tile(centre, (n_classes, 1)), np.arange(n_classes), np.ones(n_classes))

    def _centred_sums(self, point: Array, curvature: bool, batch: Batch) -> Sums:
        loss, gradient, probability = self._gradient(point, batch)
        hessian = self._hessian(batch, probability) if curvature else 0
        return Sums(loss=loss, gradient=gradient, hessian=hessian)

    def _hessian(self, batch: Batch, probability: Array) -> Array:
        """Return (contrasts, contrasts, terms + 1, terms + 1), over centred terms."""
        terms, basis = batch.X, self.model.basis
        size = terms.shape[1] + 1
        hessian = np.empty((basis.shape[1], basis.shape[1], size, size))
        for a, b, curvature in row_curvatures(basis, probability, batch.weight):
            block, edge = hessian[a, b], self._products(curvature, terms)
            block[:-1, :-1] = gram(terms.T, curvature, None if a == b else terms.T)
            cross = np.outer(self._remainder, edge[:-1] + edge[-1] * self._remainder / 2)
            block[:-1, :-1] -= cross + cross.T
            block[-1] = block[:, -1] = edge
            hessian[b, a] = block
        return hessian

    def rough_diagonal(self, probability: Array) -> Array:
        """Return the Hessian's diagonal, were every row as uncertain as the average one."""
        model = self.model
        spread = (probability * (1 - probability)).sum(0) @ self.held.weight / len(probability)
        variance = np.append(model.design.variance / model.scale**2, 1)[: model.shape[1]]
        return np.tile(spread * variance + self._precision + 1e-300, (model.shape[0], 1))

    def _conjugate_gradients(self, batch: Batch, probability: Array, gradient: Array) -> Array:
        model, weighted = self.model, probability * batch.weight

        def hessian_times(flat: Array) -> Array:
            direction = flat.reshape(gradient.shape)
            change = model.basis @ self.scores(direction, batch.X)
            change -= (probability * change).sum(0)
            product = self.pulled(model.basis.T @ (weighted * change), batch.X)
            return (product + self._precision * direction).ravel()

        diagonal = self.rough_diagonal(probability).ravel()
        operator = LinearOperator((gradient.size,) * 2, hessian_times, dtype=float)
        step, _ = cg(
            operator, gradient.ravel(), rtol=0.05, maxiter=500, M=sparse.diags_array(1 / diagonal)
        )
        return step.reshape(gradient.shape)


def row_curvatures(
    basis: Array, probability: Array, weight: Array
) -> Iterator[tuple[int, int, Array]]:
    """Yield each pair of contrasts once, with every row's second derivative by their scores."""
    deviation = basis.T[:, :, None] - (basis.T @ probability)[:, None]
    weighted = deviation * (probability * weight)
    for a, b in zip(*np.tril_indices(len(deviation)), strict=True):
        yield int(a), int(b), np.einsum("kn,kn->n", weighted[a], deviation[b])
