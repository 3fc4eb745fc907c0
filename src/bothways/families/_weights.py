"""The weights of classes and of components: factors of no columns."""

from typing import Any

import numpy as np

from bothways._data.rows import Batch
from bothways._util.arrays import Array, Coords, Dims, Matrix, Params, Tensor
from bothways._util.scores import log
from bothways.families._base import Family
from bothways.families._columns import Columns
from bothways.families._dirichlet import DirichletForm
from bothways.families._distribution import Distribution, LinearScores
from bothways.families._factor import Factor


class Classes(Distribution):
    """Class probabilities (draws, classes, 1), the same for every row."""

    by_column = False

    def __init__(self, probability: Array) -> None:
        self._log_probability, self.cells_per_row = log(probability), probability.size

    def log_density(self, X: Matrix) -> Array:
        return self._log_probability.repeat(X.shape[0], axis=-1)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return X

    def linear(self) -> LinearScores:
        nothing = np.empty((self._log_probability.shape[1], 0))
        return LinearScores(nothing, self._log_probability[0, :, 0], nothing)


class Weights(Family):
    """P(component | class), with one pseudo-count for each component."""

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        import pymc as pm

        dims, ones = (
            WeightForm(self, columns).dims()["weight"],
            np.ones((columns.n_classes, columns.n_components)),
        )
        if columns.n_components == 1:
            return {"weight": pm.Deterministic("weight", pm.math.ones(ones.shape), dims=dims)}
        return {"weight": pm.Dirichlet("weight", ones + columns.alpha, dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        import pymc as pm

        return pm.Categorical.dist(params["weight"][y])

    def closed_form(self, columns: Columns) -> "WeightForm":
        return WeightForm(self, columns)


class WeightForm(DirichletForm[Weights]):
    """Counts (classes, components), of rows that are labelled by both."""

    parameter = "weight"

    def dims(self) -> Dims:
        return {"weight": (self.columns.class_dim, self.columns.stem)}

    @property
    def sizes(self) -> Array:
        return np.array([self.columns.n_components])

    def coords(self) -> Coords:
        return {self.columns.stem: list(range(self.columns.n_components))}

    def statistics(self, batch: Batch, current: Any = None) -> Array:
        shape = self.columns.n_classes, self.columns.n_components
        return np.bincount(batch.y, batch.weight, np.prod(shape)).reshape(shape) * 1.0

    def at(self, params: Params) -> Distribution:
        return Classes(params["weight"].reshape(len(params["weight"]), -1, 1))


def weight_factor(mixed: Columns, n_components: int) -> Factor:
    """Make the weights of a mixture. The factor goes by the name of their dimension."""
    own = mixed.take(
        np.empty(0, int), stem=mixed.qualified("component"), alpha=1.0, n_components=n_components
    )
    return Factor(Weights(), own)
