"""Columns that never varied in training."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.columnwise import Columnwise
from bothways._core.dirichlet import Dirichlet, DirichletForm
from bothways._core.distribution import Distribution, LinearScores
from bothways._core.family import Family
from bothways._data.rows import Batch
from bothways._util.arrays import (
    Array,
    Dims,
    Params,
    Tensor,
    class_sums,
)
from bothways._util.normal import log_kernel
from bothways._util.scores import log

_WIDTH = 1e-6


@dataclass(frozen=True)
class Constant(Family):
    """Columns that say nothing of the class, and count in p(x) only.

    A number is scored as a very narrow normal, so that another value has a very low density
    that can still be ranked and averaged. A level, or a `whole` number, has probability 1.
    """

    whole: bool = field(default=False, repr=False)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        return {}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        import pymc as pm

        value, sd = params["value"], params["sd"]
        return pm.Normal.dist(value, sd, shape=(y.shape[0], len(value)))

    def closed_form(self, columns: Columns) -> "ConstantForm":
        return ConstantForm(self, columns)


class ConstantForm(DirichletForm[Constant]):
    """How often each class showed each constant, in case later rows make the column vary."""

    @property
    def sizes(self) -> Array:
        return np.ones(len(self.columns), int)

    def dims(self) -> Dims:
        return {}

    def given(self, x: Tensor) -> dict[str, Any]:
        pairs = zip(self.columns.sizes, self.columns.levels, strict=True)
        value = np.array([0.0 if size else levels[0] for size, levels in pairs])
        discrete = (self.columns.sizes > 0) | self.family.whole
        # At this width, the log density is a log probability: zero.
        return {"value": value, "sd": np.where(discrete, (2 * np.pi) ** -0.5, _narrow(value))}

    def statistics(self, batch: Batch, current: Any = None) -> Array:
        return class_sums(1.0 - np.isnan(batch.X), batch.y, batch.weight, self.columns.n_classes)

    def level_counts(self, statistics: Array) -> Array:
        return statistics

    def update(self, statistics: Array) -> Dirichlet:
        return Dirichlet(self, statistics, 0)

    def to_params(self, probability: Array) -> Params:
        return {}

    def outcomes(self, X: Array) -> Array:
        return 0 * X

    def at(self, params: Params) -> Distribution:
        return ConstantColumns(self.columns.n_classes, **self.given(None))


def _narrow(value: Array) -> Array:
    return _WIDTH * np.where(value, np.abs(value), 1)


class ConstantColumns(Columnwise):
    """The same values in every row of every class."""

    def __init__(self, n_classes: int, value: Array, sd: Array) -> None:
        self.value, self.sd, self.n_classes = value, sd, n_classes
        self.cells_per_row = len(value)

    def log_density(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            cells = log_kernel(np.square((X - self.value) / _narrow(self.value)), 1) - np.log(
                self.sd
            )
        return self.discriminants(X) + np.nansum(cells, axis=1)

    def discriminants(self, X: Array) -> Array:
        return np.zeros((1, self.n_classes, len(X)))

    def terms(self, X: Array) -> Array:
        return np.zeros((1, self.n_classes, *X.shape))

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.mean(X)[0, 0]

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.value, X)[None, None]

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        return log(1.0 * ((self.value[j] > x) == upper))[None]

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        return 1.0 * (np.abs(X - self.value) <= self.sd)

    def linear(self) -> LinearScores:
        zeros = np.zeros((self.n_classes, len(self.value)))
        return LinearScores(zeros, zeros[:, 0], zeros + self.value)
