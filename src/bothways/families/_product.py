"""Factors side by side: their statistics, their posterior and their density."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Self, cast

import numpy as np

from bothways._data.region import Region
from bothways._data.rows import Batch, Sums
from bothways._util.arrays import (
    Array,
    Coords,
    Dims,
    Matrix,
    Params,
    Tensor,
    dense,
    require_room_for_draws,
)
from bothways._util.messages import listed
from bothways.families._base import Conjugate
from bothways.families._cells import cell_pvalues, removable
from bothways.families._columns import Columns
from bothways.families._distribution import Distribution, LevelGaps, Predictive, Replicates
from bothways.families._factor import Factor
from bothways.families._optional import (
    DrawsForRows,
    EndToEnd,
    Exchangeable,
    HasConditions,
    LeavesOut,
    Standardised,
    Structured,
)
from bothways.families._restricted import restricted, takes_ranges


class PredictiveProduct[P: Predictive](Predictive):
    """Independent parts, each on its factor's columns. With P(y) among them, p(x, y)."""

    def __init__(self, parts: dict[Factor, P]) -> None:
        self.parts = parts
        self.cells_per_row = max((part.cells_per_row for part in parts.values()), default=0)

    def of(self, factor: Factor) -> P:
        return next(part for own, part in self.parts.items() if own.name == factor.name)

    def _each(self, X: Matrix) -> Iterator[tuple[P, Matrix]]:
        return ((part, factor.cells(X)) for factor, part in self.parts.items())

    def log_density(self, X: Matrix) -> Array:
        return reduce(np.add, (part.log_density(x) for part, x in self._each(X)))

    def discriminants(self, X: Matrix) -> Array:
        return reduce(np.add, (part.discriminants(x) for part, x in self._each(X)))

    def terms(self, X: Matrix) -> Array:
        terms = [part.terms(x) for part, x in self._each(X)]
        shape = np.broadcast_shapes(*(term.shape[:-1] for term in terms))
        return np.concatenate([np.broadcast_to(t, (*shape, t.shape[-1])) for t in terms], axis=-1)

    def mean(self, X: Array) -> Array:
        means = [part.mean(x) for part, x in self._each(X)]
        shape = np.broadcast_shapes(*(mean.shape[:2] for mean in means))
        filled = np.broadcast_to(X, (*shape, *X.shape)).copy()
        for factor, mean in zip(self.parts, means, strict=True):
            filled[..., factor.columns.index] = mean
        return filled

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        for factor, part in self.parts.items():
            index = factor.columns.index
            for j, rows, probability in part.levels(factor.cells(X), share, sizes[index]):
                yield index[j], rows, probability

    def restricted(self, region: Region) -> Self:
        parts = {}
        for factor, part in self.parts.items():
            columns = factor.columns
            own = {i: region[j] for i, j in enumerate(columns.index.tolist()) if j in region}
            if not takes_ranges(part) and (spans := [i for i in own if not columns.sizes[i]]):
                raise ValueError(
                    f"Column {listed(columns.names[i] for i in spans)} takes no range: "
                    f"{factor.family!r} has no logcdf for a column by itself."
                )
            parts[factor] = restricted(part, own, len(columns))
        return type(self)(parts)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        pvalues, each = np.ones(X.shape), [removable(p.discriminants(x)) for p, x in self._each(X)]
        total = sum(each, scores)
        for (factor, part), own in zip(self.parts.items(), each, strict=True):
            if len(index := factor.columns.index):
                pvalues[:, index] = cell_pvalues(part, factor.cells(X), total - own, sizes[index])
        return pvalues


class Product(PredictiveProduct[Distribution], Distribution):
    """Independent parts at known parameters."""

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self._assemble(X, lambda part, cells: part.draw(cells, y, rng))

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        """Draw complete new rows, keeping whatever the density is conditional on."""

        def anew(part: Distribution, cells: Matrix) -> Matrix:
            if isinstance(part, Replicates):
                return part.replicate(cells, y, rng)
            return part.draw(np.full(cells.shape, np.nan), y, rng)

        return self._assemble(X, anew)

    def _assemble(self, X: Matrix, make: Callable[[Distribution, Matrix], Matrix]) -> Matrix:
        for part, cells in self._each(X):
            if cells is X:
                return make(part, X)
        filled = np.full(X.shape, np.nan)
        for factor, part in self.parts.items():
            filled[:, factor.columns.index] = dense(make(part, factor.cells(X)))
        return filled


class ProductPosterior:
    """Independent conjugate posteriors, over the variables of the whole model."""

    def __init__(self, parts: dict[Factor, Conjugate]) -> None:
        self.parts = parts

    def _collect(self, params: Callable[[Conjugate], Params]) -> Params:
        named = (factor.qualified(params(part)) for factor, part in self.parts.items())
        return {name: value for values in named for name, value in values.items()}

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
        drawn = {}
        for factor, part in self.parts.items():
            if isinstance(form := factor.form, DrawsForRows):
                drawn[factor] = form.drawn_for(factor.cells(X), part, n_draws, rng)
            else:
                require_room_for_draws(n_draws, part.mean())
                drawn[factor] = form.at(part.draw(n_draws, rng))
        return drawn

    def log_density(self, params: Params) -> float:
        return sum(part.log_density(f.params(params)) for f, part in self.parts.items())

    def predictive(self) -> PredictiveProduct[Predictive]:
        return PredictiveProduct({f: part.predictive() for f, part in self.parts.items()})

    def left_out(self, batch: Batch) -> Array | None:
        """Return each row's log predictive without it, if every part has a formula for that."""
        able = {f: part for f, part in self.parts.items() if isinstance(part, LeavesOut)}
        if len(able) < len(self.parts):
            return None
        with np.errstate(invalid="ignore", divide="ignore"):  # the caller refuses NaN
            return np.sum([part.left_out(f.rows(batch)) for f, part in able.items()], axis=0)


class Factors(tuple[Factor, ...]):
    """Factors that are independent given the class. Statistics go by the factors' names."""

    def where(self, keep: Callable[[Factor], object]) -> "Factors":
        return Factors(filter(keep, self))

    @property
    def are_conjugate(self) -> bool:
        return all(factor.is_conjugate for factor in self)

    @property
    def structured_ones(self) -> "Factors":
        return self.where(lambda factor: issubclass(type(factor.offered), Structured))

    @property
    def exchangeable_ones(self) -> "Factors":
        return self.where(lambda factor: isinstance(factor.offered, Exchangeable))

    def standard_dims(self) -> Dims:
        return {name: dims for f in self for name, dims in f.qualified(f.standard_dims()).items()}

    def kept_apart(self, names: Iterable[Iterable[str]]) -> "Factors":
        """Prefix the variables of any factor whose `names` an earlier one has taken."""
        taken, factors = {"x", "y", "class_probability"}, []
        for factor, own in zip(self, map(set, names), strict=True):
            factors.append(
                replace(factor, prefix=factor.name or "family") if own & taken else factor
            )
            taken |= own
        return Factors(factors)

    def with_alpha_at_least(self, least: float) -> "Factors":
        return self.with_columns(lambda factor: factor.columns.with_alpha_at_least(least))

    def with_columns(self, columns: Callable[[Factor], Columns]) -> "Factors":
        return Factors(replace(factor, columns=columns(factor)) for factor in self)

    def calibrated(self, statistics: Sums) -> "Factors":
        return self.with_columns(lambda factor: factor.form.calibrated(statistics[factor.name]))

    def structured(self, sample: Batch) -> "Factors":
        def columns(factor: Factor) -> Columns:
            form = factor.offered
            return (
                form.structured(factor.rows(sample))
                if isinstance(form, Structured)
                else factor.columns
            )

        return self.with_columns(columns)

    def coords(self) -> Coords:
        coords: Coords = {f.columns.dim: f.columns.names for f in self if len(f.columns)}
        return coords | {d: v for f in self if f.offered for d, v in f.form.coords().items()}

    def column_dims(self) -> dict[str, Array]:
        """Return the column of each entry of the dimensions that run over columns."""
        owners: dict[str, Array] = {}
        for factor in self:
            own = factor.offered.column_dims() if isinstance(factor.offered, EndToEnd) else {}
            own[factor.columns.dim] = np.arange(len(factor.columns))
            owners |= {dim: factor.columns.index[at] for dim, at in own.items()}
        return owners

    def dims(self) -> Dims:
        return {name: dims for f in self for name, dims in f.qualified(f.dims()).items()}

    def declare(self) -> dict[Factor, dict[str, Tensor]]:
        return {factor: factor.declare() for factor in self}

    def at(self, values: Params) -> Product:
        return Product({factor: factor.at(factor.params(values)) for factor in self})

    def latent_rows(self, X: Matrix) -> Array:
        return np.any([factor.form.latent_rows(factor.cells(X)) for factor in self], axis=0)

    def conditions(self, X: Matrix) -> Array:
        """Return what the factors take as given of each row: (rows, any)."""
        given = [np.empty((X.shape[0], 0))]
        for factor in self:
            if isinstance(factor.offered, HasConditions):
                given.append(factor.offered.conditions(factor.cells(X)))
        return np.hstack(given)

    def joint_levels(self) -> list[Array]:
        """List the columns of each full table of levels."""
        found = []
        for factor in self:
            support, index = factor.family.support, factor.columns.index
            if support.joint and support.kind == "levels":
                found.append(index)
            found += [index[own] for own in Factors(factor.columns.parts).joint_levels()]
        return found

    def misfit(self, batch: Batch) -> Sums:
        forms = ((cast(Structured, f.form), f.rows(batch)) for f in self.structured_ones)
        return sum((form.misfit(rows) for form, rows in forms), Sums())

    def learnt(self) -> Sums:
        return sum(
            (cast(Structured, factor.form).learnt() for factor in self.structured_ones), Sums()
        )

    def n_parameters(self) -> int:
        """Count the numbers in one draw."""
        nothing = Sums({f.name: f.form.statistics(Batch.empty(len(f.columns))) for f in self})
        prior = self.with_alpha_at_least(1).update(nothing)
        return sum(value.size for value in prior.mode().values())

    def statistics(self, batch: Batch, current: Product | None = None) -> Sums:
        return Sums(
            {f.name: f.form.statistics(f.rows(batch), current and current.of(f)) for f in self}
        )

    def drawn_statistics(self, batch: Batch, current: Product, rng: np.random.Generator) -> Sums:
        return Sums(
            {f.name: f.form.drawn_statistics(f.rows(batch), current.of(f), rng) for f in self}
        )

    def update(self, statistics: Sums) -> ProductPosterior:
        return ProductPosterior({f: f.form.update(statistics[f.name]) for f in self})

    def standardised(self, values: Params) -> Params:
        """Return the values of the graph's free variables."""
        free: Params = {}
        for factor in self:
            form, params = factor.form, factor.params(values)
            free |= factor.qualified(
                form.standardised(params) if isinstance(form, Standardised) else params
            )
        return free
