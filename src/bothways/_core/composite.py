"""Families that hold other families."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bothways._core.closed_form import ClosedForm, Total
from bothways._core.columns import Columns, Constants
from bothways._core.factor import Factor
from bothways._core.factors import Factors
from bothways._core.family import Family, Learning
from bothways._core.shortcuts import Trait
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch, Sums
from bothways._data.support import Support
from bothways._util.arrays import Tensor
from bothways._util.records import record


@record
class Parts(Constants):
    """The factors inside a family, whose positions count among that family's columns."""

    factors: Factors

    @property
    def parts(self) -> Factors:
        return self.factors

    @property
    def usual_weight(self) -> float:
        return self.factors.usual_weight

    def with_alpha_at_least(self, least: float) -> Self:
        return replace(self, factors=self.factors.with_alpha_at_least(least))

    def misfit(self, batch: Batch, columns: Columns) -> Sums:
        return self.factors.misfit(batch)

    def declare(self) -> dict[str, Tensor]:
        """Add every part's prior to the open model."""
        return self.factors.named(Factor.declare)

    def likelihood(self, params: dict[str, Tensor], y: Tensor, x: Tensor) -> Tensor:
        """Draw each part's columns, and put them in order."""
        import pytensor.tensor as pt

        drawn = [p.likelihood(p.params(params), y, x[:, p.columns.index]) for p in self.factors]
        order = np.concatenate([part.columns.index for part in self.factors]).argsort()
        return pt.concatenate([cells.astype("float64") for cells in drawn], axis=1)[:, order]

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        total = 0
        for part in self.factors:
            index = part.columns.index
            # A fraction and a gap make each part take the density that serves any rows.
            like = np.full((1, len(index)), 0.5)
            like = like if seen is None else np.vstack([like, np.nan * like])
            cells = x[:, index], None if seen is None else seen[:, index]
            terms = part.log_likelihood(part.params(params), y, like, *cells)
            total += terms.sum(1) if terms.ndim == 2 else terms
        return total


class Composite(Learning):
    """A family whose columns are read and modelled by the families inside it."""

    support = Support(joint=True, constants=True)
    _record: ClassVar[type[Parts]] = Parts

    @abstractmethod
    def _inner(self) -> Family: ...

    def _learn(self, columns: Columns, sample: Sample) -> Parts:
        return self._record(columns.constants.factors.with_constants_from(sample))

    def _given(self, columns: Columns, x: Tensor) -> dict[str, Any]:
        return {"rows": partial(columns.constants.likelihood, x=x)}

    def _log_likelihood(
        self, columns: Columns, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        return columns.constants.log_likelihood(params, y, x, seen)


class CompositeForm[F](Factors, ClosedForm[F, Sums]):  # type: ignore[misc]
    """The product of the parts, which must all be conjugate, and of any `more` factors."""

    def __init__(self, family: F, columns: Columns, *more: Factor) -> None:
        self.family, self.columns = family, columns
        self.inner: Factors = columns.constants.factors
        super().__init__((*self.inner, *more))
        for part in self.inner:
            if not part.is_conjugate:
                raise TypeError(
                    f"{type(family).__name__} needs closed forms, and {part.family!r} has none."
                )
            self.traits |= part.traits & ~Trait.SCALED

    def with_parts(self, inner: Factors) -> Columns:
        return replace(self.columns, constants=replace(self.columns.constants, factors=inner))

    def prepared(self, total: Total) -> Columns:
        return self.with_parts(Factors(part.prepared(total) for part in self.inner))

    def to_keep(self, statistics: Sums) -> Sums:
        return Sums({part.name: part.form.to_keep(statistics[part.name]) for part in self})
