"""Independent columns of levels."""

from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.columnwise import Columnwise
from bothways._core.dirichlet import Dirichlet, DirichletForm, Smoothed
from bothways._core.distribution import Distribution, LinearScores
from bothways._data.rows import Batch
from bothways._data.support import Support
from bothways._util.arrays import (
    Array,
    Coords,
    Params,
    Tensor,
    offsets,
    require_room_for_draws,
)
from bothways._util.messages import distinct
from bothways._util.scores import draw_in_parts, log


class Categorical(Smoothed):
    """Columns of levels, independent within a class, each with a Dirichlet(1 + alpha) prior.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each level at the mode. 0 is maximum likelihood, and a
        posterior fit also takes -1 < alpha < 0.
    """

    support = Support("levels")

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `level_probability` (class, level), the columns' levels end to end."""
        from bothways._core.priors import ragged_dirichlet

        name = "level_probability"
        dims = columns.dims[0], columns.qualified("level")
        return {
            name: ragged_dirichlet(name, 1 + self.alpha, columns.n_classes, columns.sizes, dims)
        }

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["sizes"]` holds the number of levels of each column.
        """
        import pymc as pm

        sizes = params["sizes"][:, None]
        level = np.arange(sizes.max())
        position = (sizes.cumsum(0) - sizes) + np.minimum(level, sizes - 1)
        padded = params["level_probability"][:, position] * (level < sizes)
        return pm.Categorical.dist(padded[y])

    def closed_form(self, columns: Columns) -> "CategoricalForm":
        return CategoricalForm(self, columns)


class CategoricalForm(DirichletForm[Categorical]):
    """Counts of every level of every column."""

    parameter, outcome_dim = "level_probability", "level"

    def coords(self) -> Coords:
        labels = distinct(label for column in self.columns.level_labels() for label in column)
        return {self.columns.qualified("level"): labels}

    def column_dims(self) -> dict[str, Array]:
        return {self.columns.qualified("level"): np.arange(len(self.sizes)).repeat(self.sizes)}

    def given(self, x: Tensor) -> dict[str, Any]:
        return {"sizes": self.sizes}

    def statistics(self, batch: Batch, current: Any = None) -> Array:
        width = self.sizes.sum() + 1
        position = _positions(batch.X, self.sizes) + width * batch.y[:, None]
        weight = np.broadcast_to(batch.weight[:, None], position.shape)
        counts = np.bincount(position.ravel(), weight.ravel(), self.columns.n_classes * width)
        return counts.reshape(-1, width)[:, :-1]

    def at(self, params: Params) -> Distribution:
        return CategoricalColumns(params[self.parameter], self.sizes)

    def drawn_for(
        self, X: Array, posterior: Dirichlet, n_draws: int, rng: np.random.Generator
    ) -> Distribution:
        # Any levels of a Dirichlet can be merged into one: here, each column's untouched ones.
        starts, touched = offsets(self.sizes), np.zeros(self.sizes.sum() + 1, bool)
        touched[_positions(X, self.sizes)] = True
        touched[starts] = True
        touched[1:] |= touched[:-1].copy()
        firsts = np.flatnonzero(touched[:-1])
        concentration = np.add.reduceat(posterior.concentration, firsts, axis=1)
        require_room_for_draws(n_draws, {"": concentration[None]})
        mass = np.maximum(
            rng.standard_gamma(concentration, (n_draws, *concentration.shape)), 1e-300
        )
        sizes = np.diff(np.append(firsts.searchsorted(starts), len(firsts)))
        mass /= np.add.reduceat(mass, offsets(sizes), axis=-1).repeat(sizes, axis=-1)
        return CategoricalColumns(mass, self.sizes, touched.cumsum() - 1)


def _positions(X: Array, sizes: Array) -> Array:
    """Locate every cell among all levels; a gap goes one past the last."""
    return np.fmin(X + offsets(sizes), sizes.sum()).astype(np.intp)


class CategoricalColumns(Columnwise):
    """Independent levels, with probabilities (draws, classes, all levels)."""

    def __init__(self, probability: Array, sizes: Array, merged: Array | None = None) -> None:
        self.probability, self.sizes, self._merged = probability, sizes, merged
        certain = np.zeros((*probability.shape[:2], 1))
        self._log_probability = np.concatenate([log(probability), certain], axis=-1)
        self.cells_per_row = certain.size * len(sizes)

    def _entries(self, X: Array) -> Array:
        positions = _positions(X, self.sizes)
        return (
            positions
            if self._merged is None
            else np.where(np.isnan(X), -1, self._merged[positions])
        )

    def log_density(self, X: Array) -> Array:
        return self._log_probability.take(self._entries(X).T, axis=-1).sum(-2)

    def terms(self, X: Array) -> Array:
        return self._log_probability.take(self._entries(X), axis=-1)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        (rows, columns), filled = np.nonzero(np.isnan(X)), X.copy()
        part, start = (
            y[rows] * len(self.sizes) + columns,
            y[rows] * self.sizes.sum() + offsets(self.sizes)[columns],
        )
        filled[rows, columns] = draw_in_parts(
            self.probability[0].cumsum(), part, start, self.sizes[columns], rng.random(len(rows))
        )
        return filled

    def linear(self) -> LinearScores:
        probability = self.probability[0]
        return LinearScores(log(probability), np.zeros(len(probability)), probability)
