"""The closed form of factors side by side. Statistics go by the factors' names."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.closed_form import Conjugate
from bothways._core.columns import Columns, Constants, Novelty
from bothways._core.distribution import Distribution, Predictive
from bothways._core.factor import Factor
from bothways._core.family import Learning
from bothways._core.product import PredictiveProduct, Product
from bothways._core.shortcuts import Trait
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch, Sums
from bothways._util.arrays import Array, Coords, Dims, Matrix, Params, Tensor


class Factors(list[Factor]):
    """Factors that are independent given the class. As a closed form, all must be conjugate."""

    def where(self, keep: Callable[[Factor], object]) -> "Factors":
        return Factors(filter(keep, self))

    def having(self, trait: Trait) -> "Factors":
        return self.where(lambda factor: trait in factor.traits)

    def nested(self) -> Iterator[Factor]:
        """Yield every factor, and those inside it."""
        for factor in self:
            yield factor
            yield from Factors(factor.columns.learnt.parts).nested()

    @property
    def are_conjugate(self) -> bool:
        return all(factor.is_conjugate for factor in self)

    def kept_apart(self, names: Iterable[Iterable[str]]) -> "Factors":
        """Prefix the variables of any factor whose `names` an earlier one has taken."""
        taken, factors = {"x", "y", "class_probability"}, []
        for factor, wanted in zip(self, map(set, names), strict=True):
            factors.append(
                replace(factor, prefix=factor.name or "family") if wanted & taken else factor
            )
            taken |= wanted
        return Factors(factors)

    def with_columns(self, columns: Callable[[Factor], Columns]) -> "Factors":
        return Factors(replace(factor, columns=columns(factor)) for factor in self)

    # Constants

    @property
    def need_a_sample(self) -> bool:
        """Whether any has a shape to learn."""
        return any(isinstance(factor.family, Learning) for factor in self)

    def with_constants_from(self, sample: Sample) -> "Factors":
        return Factors(factor.with_constants_from(sample) for factor in self)

    @property
    def usual_weight(self) -> float:
        """The weight of one observation, where any family has had to find it."""
        return next((w for f in self if (w := f.columns.learnt.usual_weight) != 1), 1.0)

    def holding(self, kind: type[Constants]) -> "Factors":
        """Select the factors with constants of one kind, however deep they lie."""
        return Factors(f for f in self.nested() if isinstance(f.columns.constants, kind))

    def recalibrated(self, statistics: Sums) -> "Factors":
        return self.with_columns(lambda factor: factor.form.calibrated(statistics[factor.name]))

    def with_alpha_at_least(self, least: float) -> "Factors":
        return self.with_columns(lambda factor: factor.columns.with_alpha_at_least(least))

    def misfit(self, batch: Batch) -> Sums:
        return sum((f.columns.learnt.misfit(f.rows(batch), f.columns) for f in self), Sums())

    @cached_property
    def steps(self) -> dict[Hashable, float]:
        """The resolution of each binned column, or 0 where it has none."""
        found = [(f.columns.names, f.columns.learnt.steps) for f in self.holding(Constants)]
        return {names[j]: step for names, steps in found for j, step in steps.items()}

    def located_constants(self) -> Iterator[tuple[Array, Constants]]:
        """Yield constants, however deep they lie, with the positions of their columns."""
        for factor in self:
            index, constants = factor.columns.index, factor.columns.learnt
            yield index, constants
            yield from (
                (index[at], inner) for at, inner in Factors(constants.parts).located_constants()
            )

    @cached_property
    def novelties(self) -> dict[int, Novelty]:
        return {
            int(at[j]): new for at, c in self.located_constants() for j, new in c.novelties.items()
        }

    def joint_levels(self) -> list[Array]:
        """List the columns of each full table of levels."""
        found = []
        for factor in self:
            support, index = factor.family.support, factor.columns.index
            if support.joint and support.kind == "levels":
                found.append(index)
            found += [index[at] for at in Factors(factor.columns.learnt.parts).joint_levels()]
        return found

    # The graph

    def named[T](self, of_factor: Callable[[Factor], dict[str, T]]) -> dict[str, T]:
        """Gather something of each factor's variables, under their names in the whole model."""
        return {name: value for f in self for name, value in f.qualified(of_factor(f)).items()}

    def dims(self) -> Dims:
        return self.named(Factor.dims)

    def standard_dims(self) -> Dims:
        return self.named(lambda f: f.form.standard_dims() if f.offered else {})

    def variable_dims(self) -> Dims:
        return self.dims() | self.standard_dims()

    def standardised(self, params: Params) -> Params:
        return self.named(lambda f: f.form.standardised(f.params(params)))

    def coords(self) -> Coords:
        coords: Coords = {f.columns.dim: f.columns.names for f in self if len(f.columns)}
        return coords | {d: v for f in self if f.offered for d, v in f.form.coords().items()}

    def column_dims(self) -> dict[str, Array]:
        owners: dict[str, Array] = {}
        for factor in self:
            inner = factor.form.column_dims() if factor.offered else {}
            inner[factor.columns.dim] = np.arange(len(factor.columns))
            owners |= {dim: factor.columns.index[at] for dim, at in inner.items()}
        return owners

    def declare(self) -> dict[Factor, dict[str, Tensor]]:
        return {factor: factor.declare() for factor in self}

    def conditions(self, X: Matrix) -> Array:
        each = (factor.form.conditions(factor.cells(X)) for factor in self if factor.offered)
        return np.hstack([np.empty((X.shape[0], 0)), *each])

    # The closed form

    def latent_rows(self, X: Matrix) -> Array:
        return np.any([factor.form.latent_rows(factor.cells(X)) for factor in self], axis=0)

    def row_keys(self, X: Array) -> Array:
        return np.hstack([factor.form.row_keys(factor.cells(X)) for factor in self])

    def _summaries(self, summary: Callable[[Factor], Any]) -> Sums:
        return Sums({factor.name: summary(factor) for factor in self})

    def statistics(self, batch: Batch, current: Any = None) -> Sums:
        return self._summaries(
            lambda f: f.form.statistics(f.rows(batch), current and current.of(f))
        )

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: Any) -> Sums:
        return self._summaries(
            lambda f: f.form.shared_statistics(f.cells(X), share, classes, current.of(f))
        )

    def drawn_statistics(self, batch: Batch, current: Any, rng: np.random.Generator) -> Sums:
        return self._summaries(lambda f: f.form.drawn_statistics(f.rows(batch), current.of(f), rng))

    def update(self, statistics: Sums) -> "ProductPosterior":
        return ProductPosterior({f: f.form.update(statistics[f.name]) for f in self})

    def at(self, params: Params) -> Product:
        return Product({f: distribution_of(f, f.params(params)) for f in self})

    def n_parameters(self) -> int:
        """Count the numbers in one draw."""
        nothing = self._summaries(lambda f: f.form.statistics(Batch.empty(len(f.columns))))
        prior = self.with_alpha_at_least(1).update(nothing)
        return sum(value.size for value in prior.mode().values())


class ProductPosterior:
    """Independent conjugate posteriors, over the variables of the whole model."""

    def __init__(self, parts: dict[Factor, Conjugate]) -> None:
        self.parts = parts

    def _collect(self, params: Callable[[Conjugate], Params]) -> Params:
        return Factors(self.parts).named(lambda factor: params(self.parts[factor]))

    def mode(self) -> Params:
        return self._collect(lambda part: part.mode())

    def mean(self) -> Params:
        return self._collect(lambda part: part.mean())

    def draw(self, n_draws: int, rng: np.random.Generator) -> Params:
        return self._collect(lambda part: part.draw(n_draws, rng))

    def drawn_for(
        self, X: Matrix, n_draws: int, rng: np.random.Generator
    ) -> dict[Factor, Distribution]:
        """Return each factor at draws that need serve these rows only."""
        return {f: f.form.drawn_for(f.cells(X), p, n_draws, rng) for f, p in self.parts.items()}

    def log_density(self, params: Params) -> float:
        return sum(part.log_density(f.params(params)) for f, part in self.parts.items())

    def predictive(self) -> PredictiveProduct[Predictive]:
        return PredictiveProduct({f: part.predictive() for f, part in self.parts.items()})

    def left_out(self, batch: Batch) -> Array | None:
        """Return each row's log predictive without it, if every part has a formula for that."""
        able = {f: part for f, part in self.parts.items() if hasattr(part, "left_out")}
        if len(able) < len(self.parts):
            return None
        with np.errstate(invalid="ignore", divide="ignore"):  # the caller refuses NaN
            return np.sum([part.left_out(f.rows(batch)) for f, part in able.items()], axis=0)


def distribution_of(factor: Factor, params: Params) -> Distribution:
    """Return P(x | y) at each draw of the parameters: by formulas, or else from the graph."""
    if factor.formulas is not None:
        return factor.formulas.at(params)
    from bothways._core.interpreted import Interpreted

    return Interpreted(factor, params)
