"""Counts under a Dirichlet(1 + alpha) prior: the closed form of every discrete family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from bothways._core.closed_form import ClosedForm
from bothways._core.columns import Move
from bothways._core.distribution import Distribution, LinearScores, Predictive
from bothways._core.family import Family, check_alpha
from bothways._data.rows import Batch
from bothways._data.table import recode
from bothways._util.arrays import Array, Dims, Matrix, Params, along_draws, offsets
from bothways._util.scores import log


@dataclass(frozen=True)
class Smoothed(Family):
    """A discrete family whose mode adds `alpha` pseudo-counts to each outcome."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_alpha(self.alpha, above=-1)


class DirichletForm[F: Family](ClosedForm[F, Any]):
    """Weighted counts (classes, outcomes), the outcomes of several variables end to end."""

    parameter: str
    outcome_dim = "feature"

    @property
    def sizes(self) -> Array:
        """The number of outcomes of each variable."""
        return self.columns.sizes

    def dims(self) -> Dims:
        return {self.parameter: (self.columns.dims[0], self.columns.qualified(self.outcome_dim))}

    def update(self, statistics: Array) -> "Dirichlet":
        return Dirichlet(self, statistics, self.alpha)

    @property
    def alpha(self) -> float | Array:
        """The pseudo-counts: the family's, or those of a user's prior (classes, outcomes)."""
        return self.columns.alpha if self.columns.users_prior is None else self.columns.users_prior

    def read_prior(self, distribution: str, parameters: list[Array]) -> Array | None:
        shape = self.columns.n_classes, *self.sizes
        matches = (
            distribution == "dirichlet" and len(self.sizes) == 1 and parameters[0].shape == shape
        )
        return parameters[0] - 1 if matches else None

    def to_params(self, probability: Array) -> Params:
        """Name the probabilities (draws, classes, outcomes) as the graph does."""
        return {self.parameter: probability}

    def from_params(self, params: Params) -> Array:
        return params[self.parameter]

    def sums(self, mass: Array) -> Array:
        """Give every outcome the sum over the outcomes of its variable."""
        sizes = self.sizes
        return np.add.reduceat(mass, offsets(sizes), axis=-1).repeat(sizes, axis=-1)

    def outcomes(self, X: Array) -> Array:
        """Return the outcome (rows, variables) that each row shows, or NaN."""
        return X

    def realigned(self, statistics: Array, move: Move) -> Array:
        counts, outcomes = np.zeros((self.columns.n_classes, self.sizes.sum())), self.moved(move)
        counts[np.ix_(move.classes, outcomes[outcomes >= 0])] = statistics[:, outcomes >= 0]
        return counts

    def moved(self, move: Move) -> Array:
        """Return the new position of each outcome, or -1."""
        levels, starts = self.columns.levels, offsets(self.sizes)
        if move.source.levels == levels and (move.columns == np.arange(len(levels))).all():
            return np.arange(self.sizes.sum())
        return np.concatenate(
            [
                starts[j] + recoded(old, levels[j]) if j >= 0 else np.full(len(old), -1)
                for j, old in zip(move.columns, move.source.levels, strict=True)
            ]
        )


def recoded(old: tuple[Any, ...], new: tuple[Any, ...]) -> Array:
    """Return the position of each old level among the new ones."""
    return recode(old, new)[:-1].astype(int)


class Dirichlet:
    """Independent Dirichlet posteriors, one for each class and variable."""

    def __init__(self, form: DirichletForm[Any], counts: Array, alpha: float | Array) -> None:
        self.form, self.counts, self.alpha = form, counts, alpha
        self.concentration = counts + (1 + alpha)

    def _normalised(self, mass: Array) -> Params:
        return self.form.to_params(mass / self.form.sums(mass))

    def mode(self) -> Params:
        if np.ndim(self.alpha) == 0 and self.alpha < 0:
            raise ValueError(
                f"alpha={self.alpha:g} has no mode. Use alpha >= 0, or inference='posterior'."
            )
        mass = self.counts[None] + self.alpha
        if np.ndim(self.alpha):  # a user's prior may pile up at a bound
            mass = np.maximum(mass, 0)
        # With no data and no prior, no outcome is favoured.
        return self._normalised(
            mass if np.all(self.alpha > 0) else mass + (self.form.sums(mass) == 0)
        )

    def mean(self) -> Params:
        return self._normalised(self.concentration[None])

    def draw(self, n_draws: int, rng: np.random.Generator) -> Params:
        mass = rng.standard_gamma(self.concentration, (n_draws, *self.concentration.shape))
        np.maximum(mass, 1e-300, out=mass)  # a concentration near zero underflows
        mass /= self.form.sums(mass)
        return self.form.to_params(mass)

    def log_density(self, params: Params) -> float:
        if not self.form.dims():
            return 0.0
        concentration, sums = self.concentration, self.form.sums
        if ((probability := self.form.from_params(params)[0]) < 0).any():
            return -np.inf
        normaliser = gammaln(sums(concentration)) / sums(np.ones_like(concentration))
        kernel = xlogy(concentration - 1, probability) - gammaln(concentration)
        return float((kernel + normaliser).sum())

    def predictive(self) -> Predictive:
        return self.form.at(self.mean())

    def left_out(self, batch: Batch) -> Array:
        outcomes, sizes = self.form.outcomes(batch.X), self.form.sizes
        position = np.nan_to_num(outcomes).astype(np.intp) + offsets(sizes)
        return self._left_out(batch, position, ~np.isnan(outcomes))

    def _left_out(self, batch: Batch, position: Array, seen: Array) -> Array:
        removed = batch.weight_by_class(len(self.counts))[..., None] * seen
        mass = self.concentration[:, position] - removed
        total = self.form.sums(self.concentration)[:, position] - removed
        return np.where(seen, log(mass / total), 0).sum(-1)


class Classes(Distribution):
    """Class probabilities (draws, classes, 1), the same for every row."""

    by_column = False

    def __init__(self, probability: Array) -> None:
        self._log_probability, self.cells_per_row = along_draws(log(probability)), probability.size
        self.is_positive = bool(probability.all())

    def log_density(self, X: Matrix) -> Array:
        return np.broadcast_to(
            self._log_probability, (*self._log_probability.shape[:2], X.shape[0])
        )

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return X

    def linear(self) -> LinearScores:
        nothing = np.empty((self._log_probability.shape[1], 0))
        return LinearScores(nothing, self._log_probability[0, :, 0], nothing)
