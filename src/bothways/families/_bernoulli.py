"""Independent binary columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bothways._arrays import Array, Matrix, Params, class_sums, dense, dot_rows, split_gaps
from bothways._data.rows import Batch
from bothways._data.schema import Reading
from bothways._lazy import pm, pt
from bothways._records import record, storable
from bothways._scores import beside_zeros, log
from bothways._symbolic import Tensor, matrix_product
from bothways.families._dirichlet import Counts, DirichletBlock
from bothways.families._distribution import Distribution, Linear, LogDot
from bothways.families._family import Columns, Family, check_alpha


@storable("Bernoulli")
@dataclass(frozen=True)
class Bernoulli(Family):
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

    alpha: float = 1.0
    binarize: float | None = 0.0

    def __post_init__(self) -> None:
        check_alpha(self.alpha, above=-1)
        threshold: Any = self.binarize
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise ValueError(f"binarize must be a finite number or None; got {threshold!r}.")

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `probability` (class, feature), that of each column's second level."""
        shape = 1 + self.alpha
        return {"probability": pm.Beta("probability", shape, shape, dims=columns.dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`."""
        return pm.Bernoulli.dist(params["probability"][y])


@record("Bernoulli block")
class BernoulliBlock(DirichletBlock):
    """Counts of zeros and ones, interleaved."""

    declared_by = Bernoulli
    reading = Reading.BINARY
    has_sparse_formulas = True
    parameter = "probability"

    @staticmethod
    def threshold(family: Bernoulli) -> float:
        return np.nan if family.binarize is None else family.binarize

    @staticmethod
    def pools(family: Any) -> bool:
        return True

    @property
    def sizes(self) -> Array:
        return self.columns.sizes

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"probability": self.columns.dims}

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        log_one, log_zero = pt.log(params["probability"]).T, pt.log1p(-params["probability"]).T
        ones, gaps = split_gaps(X)
        total = matrix_product(ones, log_one - log_zero) + log_zero.sum(0)
        return total if gaps is None else total - matrix_product(gaps, log_zero)

    def statistics(self, batch: Batch) -> Counts:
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
        return Counts(_interleave(zeros, ones))

    def sums(self, mass: Array) -> Array:
        return (mass[..., ::2] + mass[..., 1::2]).repeat(2, axis=-1)

    def to_params(self, probability: Array) -> Params:
        return {"probability": probability[..., 1::2].copy()}

    def from_params(self, params: Params) -> Array:
        return _interleave(1 - params["probability"], params["probability"])

    def formulas(self, params: Params) -> Distribution:
        return Flips(params["probability"])

    def left_out(self, statistics: Counts, batch: Batch) -> Array:
        # Only the row's own class changes, and alike for all rows of one weight.
        scores = self.predictive(statistics).log_density(batch.X)[0]
        concentration = self.concentration(statistics)
        for k, removed in np.unique(np.column_stack([batch.y, batch.weight]), axis=0):
            rows = np.flatnonzero((batch.y == k) & (batch.weight == removed))
            mass = concentration[None, None, int(k)]
            # An outcome that no row of the class shows is never scored: keep it positive.
            ratio = np.where(mass > removed, mass - removed, 1) / np.maximum(
                self.sums(mass) - removed, 1e-9
            )
            own = Flips(ratio[..., 1::2], ratio[..., ::2])
            scores[int(k), rows] = own.log_density(batch.X[rows])[0, 0]
        return scores


def _interleave(zeros: Array, ones: Array) -> Array:
    return np.stack([zeros, ones], axis=-1).reshape(*ones.shape[:-1], -1)


def _scores(X: Matrix, log_odds: Array, log_zero: Array, all_zeros: Array) -> Array:
    scores = dot_rows(log_odds, X)
    if np.isnan(scores[0, 0]).any():
        ones, gaps = split_gaps(X)
        scores = dot_rows(log_odds, ones) - dot_rows(log_zero, gaps)
    scores += all_zeros
    return scores


class Flips(Distribution):
    """Independent coin flips, with probabilities (draws, classes, columns)."""

    def __init__(self, one: Array, zero: Array | None = None) -> None:
        self.one, self.zero = one, 1 - one if zero is None else zero
        self.cells_per_row = 2 * one.shape[0] * one.shape[1]

    @cached_property
    def _log_odds(self) -> tuple[Array, Array, Array] | None:
        if not (self.one.all() and self.zero.all()):
            return None
        log_zero = np.log(self.zero)
        return np.log(self.one) - log_zero, log_zero, log_zero.sum(-1, keepdims=True)

    @cached_property
    def _contrasts(self) -> tuple[Array, ...] | None:
        """`_log_odds` less those of the first class, which saves a pass over the rows."""
        if self._log_odds is None or self.one.shape[1] == 1:
            return None
        return tuple(part[:, 1:] - part[:, :1] for part in self._log_odds)

    def log_density(self, X: Matrix) -> Array:
        if self._log_odds is None:
            return self._log_density_with_certainties(*split_gaps(X))
        return _scores(X, *self._log_odds)

    def discriminants(self, X: Matrix) -> Array:
        if self._contrasts is None:
            return self.log_density(X)
        return beside_zeros(_scores(X, *self._contrasts))

    def _log_density_with_certainties(self, ones: Matrix, gaps: Matrix | None) -> Array:
        not_zeros = ones if gaps is None else ones + gaps

        def over_zeros(values: Array) -> Array:
            return values.sum(-1, keepdims=True) - dot_rows(values, not_zeros)

        never_zero = self.zero == 0
        scores = LogDot(self.one)(ones) + over_zeros(np.log(self.zero + never_zero))
        return np.where(over_zeros(never_zero * 1.0) > 0, -np.inf, scores)

    def terms(self, X: Matrix) -> Array:
        X = dense(X)
        terms = np.where(X == 1, log(self.one)[:, :, None], log(self.zero)[:, :, None])
        return np.where(np.isnan(X), 0, terms)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(X), rng.random(X.shape) < self.one[0, y], X)

    def linear(self) -> Linear:
        probability = _interleave(self.zero[0], self.one[0])
        return Linear(log(probability), np.zeros(len(probability)), probability)
