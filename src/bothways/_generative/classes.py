"""P(y), as a family of no columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.dirichlet import Classes, Dirichlet, DirichletForm
from bothways._core.distribution import Distribution
from bothways._core.factor import Factor
from bothways._core.family import Family
from bothways._data.rows import Batch
from bothways._data.table import recode
from bothways._util.arrays import (
    Array,
    Dims,
    Params,
    Tensor,
)
from bothways._util.messages import listed


@dataclass(frozen=True)
class ClassPrior(Family):
    """Dirichlet(1), whose mode is the class frequencies, or else `fixed` probabilities."""

    fixed: tuple[float, ...] | None = None

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        import pymc as pm

        if self.fixed is not None:
            return {}
        flat = np.ones(columns.n_classes)
        return {"class_probability": pm.Dirichlet("class_probability", flat, dims="class")}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        import pymc as pm

        probability = params.get("class_probability", np.array(self.fixed))
        return pm.Categorical.dist(probability, shape=y.shape)

    def closed_form(self, columns: Columns) -> "ClassForm":
        return ClassForm(self, columns)


class ClassForm(DirichletForm[ClassPrior]):
    """The weight of each class: (classes, 1)."""

    def dims(self) -> Dims:
        return {} if self.family.fixed else {"class_probability": ("class",)}

    def statistics(self, batch: Batch, current: Any = None) -> Array:
        return np.bincount(batch.y, batch.weight, self.columns.n_classes)[:, None] * 1.0

    def update(self, statistics: Array) -> "ClassPosterior":
        return ClassPosterior(self, statistics, self.columns.alpha)

    def sums(self, mass: Array) -> Array:
        return mass.sum(-2, keepdims=True)

    def to_params(self, probability: Array) -> Params:
        return dict.fromkeys(self.dims(), probability[..., 0])

    def from_params(self, params: Params) -> Array:
        return params.get("class_probability", np.array([self.family.fixed]))[..., None]

    def at(self, params: Params) -> Distribution:
        return Classes(self.from_params(params))


class ClassPosterior(Dirichlet):
    """The posterior of P(y), from which a row takes its own class's count."""

    def left_out(self, batch: Batch) -> Array:
        if not self.form.dims():
            return self.predictive().log_density(batch.X)[0]
        mass = self.concentration - batch.weight_by_class(len(self.counts))
        return np.log(mass / mass.sum(0))


def class_factor(n_classes: int, fixed: Sequence[float] | None = None) -> Factor:
    """Make P(y): estimated, or else fixed."""
    nothing = np.empty(0, int)
    columns = Columns(None, nothing, nothing, (), n_classes, stem="P(y)", alpha=0.0)
    return Factor(ClassPrior(None if fixed is None else tuple(fixed)), columns)


def read_class_prior(class_prior: Any, classes: Array) -> list[float] | None:
    """Read a list, or a dict of label to probability."""
    if class_prior is None:
        return None
    asked = class_prior
    if hasattr(class_prior, "keys"):
        by_label = dict(class_prior)
        if sorted(order := recode(list(by_label), classes.tolist())[:-1]) != list(
            range(len(classes))
        ):
            raise ValueError(
                f"class_prior names {listed(by_label)}, but the classes are {listed(classes)}."
            )
        class_prior = [list(by_label.values())[i] for i in order.argsort()]
    try:
        probability = np.asarray(class_prior, float)
    except (TypeError, ValueError):
        probability = np.empty(0)
    if probability.shape != classes.shape:
        raise ValueError(
            f"class_prior needs one probability for each of the {len(classes)} classes "
            f"({listed(classes)}); got {asked!r}."
        )
    if not ((probability >= 0).all() and abs(probability.sum() - 1) < 1e-6):
        raise ValueError(f"class_prior must be probabilities that sum to 1; got {asked!r}.")
    return (probability / probability.sum()).tolist()
