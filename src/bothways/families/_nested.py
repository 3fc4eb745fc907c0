"""The closed form of a family that holds other families."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from bothways._data.rows import Batch, Sums
from bothways._data.support import Support
from bothways._util.arrays import Array, Coords, Dims, Matrix, Params, Tensor
from bothways._util.records import field_values, record
from bothways.families._base import ClosedForm, Conjugate, Family, Move, Total
from bothways.families._columns import Columns
from bothways.families._distribution import Distribution
from bothways.families._pooling import Part
from bothways.families._product import Factors


class Composite(Family):
    """A family whose columns are read and modelled by the families inside it."""

    support = Support(joint=True, constants=True)

    @abstractmethod
    def _inner(self) -> Family: ...


@record
class NestedColumns(Columns):
    """Columns with the factors that model them, whose positions count among these columns."""

    parts: Factors = Factors()

    @property
    def first_alpha(self) -> float:
        return self.parts[0].columns.first_alpha

    def with_alpha_at_least(self, least: float) -> Self:
        return replace(self, parts=self.parts.with_alpha_at_least(least))

    @classmethod
    def around(cls, columns: Columns, parts: Factors) -> Self:
        names, position = tuple(columns.names), {j: i for i, j in enumerate(columns.index)}

        def inside(own: Columns) -> Columns:
            return replace(own, table_names=names, index=np.array([position[j] for j in own.index]))

        parts = Factors(replace(part, columns=inside(part.columns)) for part in parts)
        return replace(cls(**field_values(columns)), parts=parts)


class NestedForm[F: Family](ClosedForm[F, Sums]):
    """Passes every question on to the parts, which must all be conjugate."""

    columns: NestedColumns

    def __init__(self, family: F, columns: NestedColumns) -> None:
        super().__init__(family, columns)
        self.parts = self.inner = columns.parts
        for part in self.inner.where(lambda part: not part.is_conjugate):
            raise TypeError(
                f"{type(family).__name__} needs closed forms, and {part.family!r} has none."
            )

    def dims(self) -> Dims:
        return {k: v for part in self.parts for k, v in part.qualified(part.form.dims()).items()}

    def standard_dims(self) -> Dims:
        return self.parts.standard_dims()

    def standardised(self, params: Params) -> Params:
        return self.parts.standardised(params)

    def coords(self) -> Coords:
        return self.parts.coords()

    def column_dims(self) -> dict[str, Array]:
        return self.inner.column_dims()

    def declare(self) -> dict[str, Tensor]:
        declared = self.parts.declare().items()
        return {k: v for part, params in declared for k, v in part.qualified(params).items()}

    def given(self, x: Tensor) -> dict[str, Any]:
        import pytensor.tensor as pt

        def rows(params: dict[str, Tensor], y: Tensor) -> Tensor:
            drawn = [p.likelihood(p.params(params), y, x[:, p.columns.index]) for p in self.inner]
            order = np.concatenate([part.columns.index for part in self.inner]).argsort()
            return pt.concatenate([cells.astype("float64") for cells in drawn], axis=1)[:, order]

        return {"rows": rows}

    def needs_own_density(self, X: Array) -> bool:
        return True

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        total = 0
        for part in self.inner:
            index = part.columns.index
            like = np.full((1, len(index)), 0.5)  # which stands for the hardest rows
            like = like if seen is None else np.vstack([like, np.nan * like])
            cells = x[:, index], None if seen is None else seen[:, index]
            terms = part.log_likelihood(part.params(params), y, like, *cells)
            total += terms.sum(1) if terms.ndim == 2 else terms
        return total

    def latent_rows(self, X: Matrix) -> Array:
        return self.parts.latent_rows(X)

    def statistics(self, batch: Batch, current: Any = None) -> Sums:
        return self.parts.statistics(batch, current)

    def conditions(self, X: Matrix) -> Array:
        return self.inner.conditions(X)

    def structured(self, sample: Batch) -> Columns:
        return replace(self.columns, parts=self.inner.structured(sample))

    def continued(self, move: Move) -> Columns:
        return replace(self.columns, parts=self._part(move).continued(self.inner))

    def misfit(self, batch: Batch) -> Sums:
        return self.inner.misfit(batch)

    def learnt(self) -> Sums:
        return self.inner.learnt()

    def _part(self, move: Move) -> Part:
        return Part(
            cast(NestedColumns, move.source).parts, move.classes, move.columns, move.class_count
        )

    def prepared(self, total: Total) -> Columns:
        return replace(self.columns, parts=Factors(part.prepared(total) for part in self.inner))

    def update(self, statistics: Sums) -> Conjugate:
        return self.parts.update(statistics)

    def at(self, params: Params) -> Distribution:
        return self.parts.at(params)
