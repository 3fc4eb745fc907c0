"""The blocks that the package adds to a user's families: the classes, and constant columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bothways._arrays import Array, Matrix, Params, class_sums
from bothways._data.rows import Batch
from bothways._lazy import pm
from bothways._records import record, storable
from bothways._scores import log
from bothways._symbolic import Tensor
from bothways.families._dirichlet import Counts, DirichletBlock
from bothways.families._distribution import Distribution, Linear
from bothways.families._family import Columns, Family
from bothways.families._normal import log_kernel

_CONSTANT_WIDTH = 1e-6


@storable("class prior")
@dataclass(frozen=True)
class ClassPrior(Family):
    """P(y): Dirichlet(1), whose mode is the class frequencies, or else fixed."""

    fixed: tuple[float, ...] | None = None

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        if self.fixed is not None:
            return {}
        flat = np.ones(columns.n_classes)
        return {"class_probability": pm.Dirichlet("class_probability", flat, dims="class")}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        probability = params.get("class_probability", np.array(self.fixed))
        return pm.Categorical.dist(probability, shape=y.shape)


@record("class block")
class ClassBlock(DirichletBlock):
    """P(y) as a block of no columns, so that it has statistics and a posterior like any other."""

    declared_by = ClassPrior

    @property
    def sizes(self) -> Array:
        return np.array([self.columns.n_classes])

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {} if self.family.fixed else {"class_probability": ("class",)}

    def coords(self) -> dict[str, Sequence[Hashable]]:
        return {}

    def statistics(self, batch: Batch) -> Counts:
        return Counts(np.bincount(batch.y, batch.weight, self.columns.n_classes)[:, None] * 1.0)

    def sums(self, mass: Array) -> Array:
        return mass.sum(-2, keepdims=True)

    def to_params(self, probability: Array) -> Params:
        return dict.fromkeys(self.dims(), probability[..., 0])

    def from_params(self, params: Params) -> Array:
        return params.get("class_probability", np.array([self.family.fixed]))[..., None]

    def log_posterior(self, statistics: Counts, params: Params) -> float:
        return 0.0 if self.family.fixed else super().log_posterior(statistics, params)

    def formulas(self, params: Params) -> Distribution:
        return Classes(self.from_params(params))

    def left_out(self, statistics: Counts, batch: Batch) -> Array:
        if self.family.fixed:
            return self.formulas({}).log_density(batch.X)[0]
        own = np.arange(self.columns.n_classes)[:, None] == batch.y
        mass = self.concentration(statistics) - own * batch.weight
        return np.log(mass / mass.sum(0))


class Classes(Distribution):
    """Class probabilities (draws, classes, 1), the same for every row."""

    by_column = False

    def __init__(self, probability: Array) -> None:
        self._log_probability, self.cells_per_row = log(probability), probability.size

    def log_density(self, X: Matrix) -> Array:
        return self._log_probability.repeat(X.shape[0], axis=-1)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return X

    def linear(self) -> Linear:
        nothing = np.empty((self._log_probability.shape[1], 0))
        return Linear(nothing, self._log_probability[0, :, 0], nothing)


@storable("constant")
@dataclass(frozen=True)
class Constant(Family):
    """Columns that never varied. They say nothing of the class, and count in p(x) only.

    A number is scored as a very narrow normal, so that another value has a very low density
    that can still be ranked and averaged.
    """

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        return {}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        value, sd = params["value"], params["sd"]
        return pm.Normal.dist(value, sd, shape=(y.shape[0], len(value)))


@record("constant block")
class ConstantBlock(DirichletBlock):
    """How often each class showed each constant, in case later rows make the column vary."""

    declared_by = Constant

    @staticmethod
    def pools(family: Any) -> bool:
        return True

    @property
    def sizes(self) -> Array:
        return np.ones(len(self.columns), int)

    @property
    def value(self) -> Array:
        pairs = zip(self.columns.sizes, self.columns.levels, strict=True)
        return np.array([0.0 if size else levels[0] for size, levels in pairs])

    @property
    def sd(self) -> Array:
        # At this width, a level's log density is its log probability: zero.
        width = _CONSTANT_WIDTH * np.where(self.value, np.abs(self.value), 1)
        return np.where(self.columns.sizes, (2 * np.pi) ** -0.5, width)

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {}

    def known(self, x: Tensor) -> dict[str, Any]:
        return {"value": self.value, "sd": self.sd}

    def statistics(self, batch: Batch) -> Counts:
        seen = 1.0 - np.isnan(batch.X)
        return Counts(class_sums(seen, batch.y, batch.weight, self.columns.n_classes))

    def to_params(self, probability: Array) -> Params:
        return {}

    def log_posterior(self, statistics: Counts, params: Params) -> float:
        return 0.0

    def formulas(self, params: Params) -> Distribution:
        return Constants(self.value, self.sd, self.columns.n_classes)

    def left_out(self, statistics: Counts, batch: Batch) -> Array:
        return self.formulas({}).discriminants(batch.X)[0]


class Constants(Distribution):
    """The same values in every row of every class."""

    def __init__(self, value: Array, sd: Array, n_classes: int) -> None:
        self.value, self.sd, self.n_classes = value, sd, n_classes
        self.cells_per_row = len(value)

    def log_density(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            cells = log_kernel(np.square((X - self.value) / self.sd), 1) - np.log(self.sd)
        return self.discriminants(X) + np.nansum(cells, axis=1)

    def discriminants(self, X: Array) -> Array:
        return np.zeros((1, self.n_classes, len(X)))

    def terms(self, X: Array) -> Array:
        return np.zeros((1, self.n_classes, *X.shape))

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.mean(X)[0, 0]

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.value, X)[None, None]

    def linear(self) -> Linear:
        zeros = np.zeros((self.n_classes, len(self.value)))
        return Linear(zeros, zeros[:, 0], zeros + self.value)
