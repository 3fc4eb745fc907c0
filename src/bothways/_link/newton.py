"""The mode of a link's coefficients, and the widths that the evidence asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from bothways._link.equations import Equations
from bothways._link.terms import Levels, Term
from bothways._link.widths import Widths
from bothways._regression.laplace import Curvature, Laplace
from bothways._regression.widths import SMOOTH_MEDIAN
from bothways._util.arrays import Array
from bothways._util.records import record

type Slope = Callable[[Array], tuple[float, Array]]  # a loss, and its gradient

_ROUNDING = 1e-5  # of a Hessian's diagonal, which keeps it definite where terms are collinear
_ROUGH, _ROUGH_STEPS = 0.5, 8
_SPARE_UPDATES, _URGENT = 6, 20.0  # further updates are taken while they promise so many nats
_NEGLIGIBLE = 2.0  # nats that an update of the widths may still promise


class Loss(Protocol):
    """Minus a log likelihood."""

    n_rows: float = 0
    stale: float = np.inf  # what a fit may gain before its Hessian is worked out again

    def slope(self, point: Array) -> tuple[float, Array]: ...

    def curvature(self, point: Array) -> Curvature: ...

    def dispersion(self, loss: float) -> float:
        """Return the variance that the widths are relative to, given minus the log posterior."""
        return 1.0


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


class Descent(NamedTuple):
    """Where Newton's steps ended."""

    point: Array
    loss: float
    gain: float
    converged: bool


def descend(
    slope: Slope,
    laplace: Laplace,
    point: Array,
    tolerance: float,
    most: int,
    dispersion: Callable[[float], float] = lambda _: 1,
) -> Descent:
    """Take Newton's steps. The Hessian may be rough: the gradients mend it, as in L-BFGS."""
    (loss, gradient), memory = slope(point), list[tuple[Array, Array]]()
    first = loss
    for _ in range(most):
        rest, shares = gradient, []
        for move, change in reversed(memory):
            shares.append(move @ rest / (move @ change))
            rest = rest - shares[-1] * change
        step = laplace.solve(rest)
        for move, change in memory:
            step += move * (shares.pop() - change @ step / (move @ change))
        if (decrement := step @ gradient) <= max(tolerance * dispersion(loss), 1e-13 * abs(loss)):
            return Descent(point, loss, first - loss, True)
        for _ in range(40):
            trial, there = slope(point - step)
            if trial <= loss - 1e-4 * decrement:
                break
            step, decrement = step / 3, decrement / 3
        else:
            break
        if step @ (gradient - there) > 0:
            memory.append((step, gradient - there))
        point, loss, gradient = point - step, trial, there
    return Descent(point, loss, first - loss, False)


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

    def including(self, uses: Sequence[tuple[int, Term]], widths: Array | float) -> "Draft":
        """Add terms, with coefficients of 0."""
        old, size = self.equations, sum(len(term) for _, term in uses)
        places, groups = [self.n_own + old.n_core] * size, [1 + len(old.uses)] * len(uses)
        point, centre, lean = (
            np.insert(v, places, 0) for v in (self.point, self.centre, self.lean)
        )
        widths, fixed = np.insert(self.widths, groups, widths), np.insert(self.fixed, groups, False)
        return Draft(old.including(uses), self.n_own, point, widths, fixed, centre, lean)

    @property
    def coef(self) -> Array:
        return self.point[self.n_own :]

    @cached_property
    def group(self) -> Array:
        return np.append(np.zeros(self.n_own, int), 1 + self.equations.group)

    @property
    def prior(self) -> Prior:
        return Prior(self.widths[self.group], self.centre, self.lean)


class Settled(NamedTuple):
    """A draft near its mode."""

    draft: Draft
    laplace: Laplace
    dispersion: float


def settle(loss: Loss, draft: Draft, n_updates: int, least_line: float = 0) -> Settled:
    """Alternate Newton's steps with updates of the widths."""
    widths, gain = Widths(draft.equations, loss.n_rows, least_line), np.inf
    for update in range(most := n_updates and n_updates + _SPARE_UPDATES, -1, -1):
        if gain >= loss.stale:
            curvature, gain = loss.curvature(draft.point), 0
        laplace = (prior := draft.prior).laplace(curvature)
        slope = prior.beside(loss.slope)
        found = descend(slope, laplace, draft.point, _ROUGH, _ROUGH_STEPS, loss.dispersion)
        draft, gain = replace(draft, point=found.point), gain + found.gain
        if not update:
            break
        squares = (prior.offset(found.point) / prior.sd) ** 2 / loss.dispersion(found.loss)
        sums = (
            np.bincount(draft.group, values, len(draft.widths))
            for values in (squares, 1 - laplace.variances / prior.sd**2)
        )
        updated, promise = widths.updated(draft.widths, draft.fixed, *sums)
        is_spare = update <= most - n_updates
        if promise < (_URGENT if is_spare else _NEGLIGIBLE) and (is_spare or found.converged):
            break
        draft = replace(draft, widths=updated)
    return Settled(draft, laplace, loss.dispersion(found.loss))
