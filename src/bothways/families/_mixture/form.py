"""The constants of a mixture, and its closed form."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from bothways._core.closed_form import Total
from bothways._core.columns import Columns, Move
from bothways._core.composite import CompositeForm, Parts
from bothways._core.dirichlet import Classes, DirichletForm
from bothways._core.distribution import Distribution
from bothways._core.earlier import Earlier
from bothways._core.factor import Factor
from bothways._core.factors import Factors
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch, Sums
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Coords,
    Dims,
    Matrix,
    Params,
    members,
    row_blocks,
)
from bothways._util.records import record
from bothways.families._mixture.density import MixtureRows


@record
class Components(Parts):
    """The inner family, laid out with a class for each component of each class."""

    @property
    def size(self) -> int:
        return self.factors[0].columns.n_components

    @property
    def chosen(self) -> dict[str, Any]:
        return {"components": self.size}

    def resized(self, size: int, mixed: Columns) -> "Components":
        dim, total = mixed.qualified("class_component"), mixed.n_classes * size
        return Components(
            self.factors.with_columns(
                lambda f: replace(f.columns, n_classes=total, n_components=size, class_dim=dim)
            )
        )

    def moved(self, move: Move, columns: Columns) -> "Components":
        earlier = Earlier(self.factors, move.classes, move.columns, move.class_count)
        return Components(earlier.continued(columns.constants.resized(self.size, columns).factors))


class MixtureForm(CompositeForm[Any]):
    """The inner family and the weights. Given each row's component, they are a plain product."""

    def __init__(self, family: Any, columns: Columns, weights: Factor) -> None:
        super().__init__(family, columns, weights)
        if Trait.EXCHANGEABLE in self.traits:
            raise TypeError(f"A Mixture cannot hold another: {family!r}. Ask for more components.")
        self.size, self.weights, self.product = columns.constants.size, weights, Factors(self)
        self.traits |= Trait.FLEXIBLE | Trait.INCREMENTAL | Trait.EXCHANGEABLE
        # Tables have so many modes, all about as good, that the last digits of one are not worth
        # their time.
        self.em_tolerance = 3e-3 if Trait.SHARED_PRIOR in self.traits else 1e-5

    def coords(self) -> Coords:
        classes = self.columns.labels or range(self.columns.n_classes)
        labels = [f"{label} {k}" for label in classes for k in range(self.size)]
        return super().coords() | {self.columns.qualified("class_component"): labels}

    def calibrated(self, statistics: Sums) -> Columns:
        return self.with_parts(self.inner.recalibrated(statistics))

    def recalibrated(self, statistics: Sums) -> Self:
        return self.family.closed_form(self.calibrated(statistics))

    def prepared(self, total: Total) -> Columns:
        return self.columns  # the prior was chosen with the components

    def latent_rows(self, X: Matrix) -> Array:
        return np.ones(len(X), bool)

    def statistics(self, batch: Batch, current: MixtureRows | None = None) -> Sums:
        total = self.product.statistics(Batch.empty(len(self.columns)))
        if current is None:
            return total
        for k, in_class in enumerate(members(batch.y)):
            classes = slice(k * self.size, (k + 1) * self.size)
            for block in row_blocks(len(in_class), self.size, WORK_CELLS // 2):
                X = np.asfortranarray(batch.X[rows := in_class[block]])
                share = current.shares(X, k).T * batch.weight[rows, None]
                total += self.product.shared_statistics(X, share, classes, current.components)
        return total

    def drawn_statistics(
        self, batch: Batch, current: MixtureRows, rng: np.random.Generator
    ) -> Sums:
        by_component = batch._replace(y=current.draw_components(batch.X, batch.y, rng))
        return self.product.drawn_statistics(by_component, current.components, rng)

    def at(self, params: Params) -> MixtureRows:  # type: ignore[override]
        return MixtureRows(self.product, params, self.columns.n_classes, self.size)

    def realigned(self, statistics: Sums, move: Move) -> Sums:
        counts = np.eye(self.columns.n_classes)[:, move.classes] @ statistics[self.weights.name]
        components = (move.classes[:, None] * self.size + np.arange(self.size)).ravel()
        earlier = Earlier(move.source.constants.factors, components, move.columns, counts.ravel())
        return earlier.restated(statistics, self.inner) + Sums({self.weights.name: counts})


class WeightForm(DirichletForm[Any]):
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

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: Any) -> Array:
        counts = np.zeros((self.columns.n_classes, self.columns.n_components))
        counts.flat[classes] = share.sum(0)
        return counts

    def at(self, params: Params) -> Distribution:
        return Classes(params["weight"].reshape(len(params["weight"]), -1, 1))
