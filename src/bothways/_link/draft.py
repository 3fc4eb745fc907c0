"""A link's equations on their way to a fit, and their prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bothways._link.equations import Equations
from bothways._link.terms import Levels, Term
from bothways._regression.laplace import Curvature, Laplace
from bothways._regression.newton import Slope
from bothways._regression.widths import SMOOTH_MEDIAN
from bothways._util.arrays import Array
from bothways._util.records import record

_ROUNDING = 1e-5  # of a Hessian's diagonal, which keeps it definite where terms are collinear


@record
class Prior:
    """Independent normals of a point, less a centre that leans on the point itself."""

    sd: Array
    centre: Array
    lean: Array

    def offset(self, points: Array) -> Array:
        return points - self.centre * (1 - points @ self.lean)[..., None]

    def points(self, offsets: Array) -> Array:
        """Undo `offset`. Nothing that is leant on has a centre."""
        return offsets + self.centre * (1 - offsets @ self.lean)[..., None]

    def slope(self, point: Array) -> tuple[float, Array]:
        pull = (offset := self.offset(point)) / self.sd**2
        return pull @ offset / 2, pull + self.lean * (self.centre @ pull)

    def beside(self, likelihood: Slope) -> Slope:
        """Return minus the log posterior."""

        def slope(point: Array) -> tuple[float, Array]:
            (loss, gradient), (penalty, pull) = likelihood(point), self.slope(point)
            return loss + penalty, gradient + pull

        return slope

    def laplace(self, curvature: Curvature) -> Laplace:
        diagonal = np.append(curvature.core.diagonal(), curvature.levels.diagonal(0, 1, 2))
        try:
            return Laplace(curvature, self.sd**-2.0 + _ROUNDING * diagonal)
        except np.linalg.LinAlgError:  # long sums of equal terms round all one way
            return Laplace(curvature, self.sd**-2.0 + 100 * _ROUNDING * diagonal)


@dataclass(frozen=True)
class Draft:
    """Equations on their way to a fit. A point holds `n_own` values, then the coefficients."""

    equations: Equations
    n_own: int
    point: Array
    widths: Array  # of the own values, and then of each group of coefficients
    fixed: Array  # marks the widths that are not learnt
    centre: Array
    lean: Array

    @classmethod
    def empty(cls, n_scores: int = 1, n_leading: int = 1, n_own: int = 0) -> "Draft":
        zeros, equations = np.zeros(n_own), Equations.none(n_scores, n_leading)
        return cls(equations, n_own, zeros, np.ones(1), np.zeros(1, bool), zeros, zeros)

    def with_effects(self, effects: tuple[Levels, ...], *, is_coupled: bool) -> "Draft":
        """Give the leading scores their effects, at 0."""
        equations = replace(self.equations, effects=effects, is_coupled=is_coupled)
        more, n_widths = len(equations) - len(self.equations), len(effects) * equations.n_leading
        point, centre, lean = (np.pad(v, (0, more)) for v in (self.point, self.centre, self.lean))
        widths = np.pad(self.widths, (0, n_widths), constant_values=2 * SMOOTH_MEDIAN)
        return Draft(
            equations, self.n_own, point, widths, np.pad(self.fixed, (0, n_widths)), centre, lean
        )

    def including(
        self, uses: Sequence[tuple[int, Term]], widths: Array | float, *, fixed: bool = False
    ) -> "Draft":
        """Add terms, with coefficients of 0."""
        old, size = self.equations, sum(len(term) for _, term in uses)
        places, groups = [self.n_own + old.n_core] * size, [1 + len(old.uses)] * len(uses)
        point, centre, lean = (
            np.insert(v, places, 0) for v in (self.point, self.centre, self.lean)
        )
        widths, marks = np.insert(self.widths, groups, widths), np.insert(self.fixed, groups, fixed)
        return Draft(old.including(uses), self.n_own, point, widths, marks, centre, lean)

    @property
    def coef(self) -> Array:
        return self.point[self.n_own :]

    @cached_property
    def group(self) -> Array:
        return np.append(np.zeros(self.n_own, int), 1 + self.equations.group)

    @property
    def prior(self) -> Prior:
        return Prior(self.widths[self.group], self.centre, self.lean)
