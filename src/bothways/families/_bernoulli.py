"""Independent binary columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bothways._core.affine import Affine
from bothways._core.columns import Columns
from bothways._core.columnwise import Columnwise
from bothways._core.dirichlet import Dirichlet, DirichletForm, Smoothed
from bothways._core.distribution import Distribution, LinearScores
from bothways._data.rows import Batch
from bothways._data.support import Support
from bothways._util.arrays import (
    Array,
    Matrix,
    Params,
    Tensor,
    class_sums,
    dense,
    split_gaps,
)
from bothways._util.scores import log


@dataclass(frozen=True)
class Bernoulli(Smoothed):
    """Binary columns, independent within a class, each with a Beta(1 + alpha) prior.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each outcome at the mode. 0 is maximum likelihood, and a
        posterior fit also takes -1 < alpha < 0.
    binarize : float or None, default=0
        Numbers above it read as 1. With None they must be 0 or 1 already. Booleans and
        two-level text need no threshold.
    """

    binarize: float | None = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        threshold: Any = self.binarize
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise ValueError(f"binarize must be a finite number or None; got {threshold!r}.")

    @property
    def support(self) -> Support:  # type: ignore[override]
        threshold = math.nan if self.binarize is None else self.binarize
        return Support("binary", threshold=threshold, sparse=True)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `probability` (class, feature), that of each column's second level."""
        import pymc as pm

        shape = 1 + self.alpha
        return {"probability": pm.Beta("probability", shape, shape, dims=columns.dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`."""
        import pymc as pm

        return pm.Bernoulli.dist(params["probability"][y])

    def closed_form(self, columns: Columns) -> "BernoulliForm":
        return BernoulliForm(self, columns)


class BernoulliForm(DirichletForm[Bernoulli]):
    """Counts of zeros and ones, interleaved."""

    parameter = "probability"

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        from bothways._util.symbolic import matrix_product

        log_one, log_zero = np.log(params["probability"]).T, np.log1p(-params["probability"]).T
        ones, gaps = split_gaps(X)
        total = matrix_product(ones, log_one - log_zero) + log_zero.sum(0)
        return total if gaps is None else total - matrix_product(gaps, log_zero)

    def statistics(self, batch: Batch, current: Any = None) -> Array:
        X, y, weight = batch
        n_classes = self.columns.n_classes
        seen = np.bincount(y, weight, n_classes)[:, None]
        ones = class_sums(X, y, weight, n_classes)
        if np.isnan(ones).any():
            X, gaps = split_gaps(X)
            ones = class_sums(X, y, weight, n_classes)
            seen = seen - class_sums(gaps, y, weight, n_classes)
        zeros = seen - ones
        zeros[zeros < 1e-13 * seen] = 0  # rounding must not make the impossible possible
        return _interleave(zeros, ones)

    def level_counts(self, statistics: Array) -> Array:
        return statistics

    def update(self, statistics: Array) -> "Beta":
        return Beta(self, statistics, self.alpha)

    def read_prior(self, distribution: str, parameters: list[Array]) -> Array | None:
        shape = self.columns.n_classes, len(self.columns)
        matches = distribution == "beta" and parameters[0].shape == shape
        return _interleave(parameters[1], parameters[0]) - 1 if matches else None

    def sums(self, mass: Array) -> Array:
        return (mass[..., ::2] + mass[..., 1::2]).repeat(2, axis=-1)

    def to_params(self, probability: Array) -> Params:
        return {"probability": probability[..., 1::2].copy()}

    def from_params(self, params: Params) -> Array:
        return _interleave(1 - params["probability"], params["probability"])

    def at(self, params: Params) -> Distribution:
        return BernoulliColumns(params["probability"])


class Beta(Dirichlet):
    """The posterior, with a leave-one-out that keeps rows sparse."""

    def left_out(self, batch: Batch) -> Array:
        # Only the row's own class changes, and alike for all rows of one weight.
        scores = self.predictive().log_density(batch.X)[0]
        for k, removed in np.unique(np.column_stack([batch.y, batch.weight]), axis=0):
            rows = np.flatnonzero((batch.y == k) & (batch.weight == removed))
            mass = self.concentration[None, None, int(k)]
            # An outcome that no row of the class shows is never scored: keep it positive.
            ratio = np.where(mass > removed, mass - removed, 1) / np.maximum(
                self.form.sums(mass) - removed, 1e-9
            )
            without = BernoulliColumns(ratio[..., 1::2], ratio[..., ::2])
            scores[int(k), rows] = without.log_density(batch.X[rows])[0, 0]
        return scores


def _interleave(zeros: Array, ones: Array) -> Array:
    return np.stack([zeros, ones], axis=-1).reshape(*ones.shape[:-1], -1)


class BernoulliColumns(Columnwise):
    """Independent zeros and ones, with probabilities (draws, classes, columns)."""

    def __init__(self, one: Array, zero: Array | None = None) -> None:
        self.one, self.zero = one, 1 - one if zero is None else zero
        self.cells_per_row = 2 * one.shape[0] * one.shape[1]
        self._certain = None if self.zero.all() else (self.zero == 0) * 1.0

    @cached_property
    def _scores(self) -> Affine:
        log_zero = np.log(self.zero + (self.zero == 0))
        return Affine(log(self.one) - log_zero, log_zero)

    def log_density(self, X: Matrix) -> Array:
        if self._certain is None:
            return self._scores(X)
        return np.where(Affine(-self._certain, self._certain)(X) > 0, -np.inf, self._scores(X))

    def discriminants(self, X: Matrix) -> Array:
        return self._scores.against_first_class(X) if self._certain is None else self.log_density(X)

    def terms(self, X: Matrix) -> Array:
        X = dense(X)
        terms = np.where(X == 1, log(self.one)[:, :, None], log(self.zero)[:, :, None])
        return np.where(np.isnan(X), 0, terms)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(X), rng.random(X.shape) < self.one[0, y], X)

    def linear(self) -> LinearScores:
        probability = _interleave(self.zero[0], self.one[0])
        return LinearScores(log(probability), np.zeros(len(probability)), probability)
