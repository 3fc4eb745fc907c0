"""The mode of a link's coefficients, and the widths that the evidence asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from bothways._link.equations import Equations
from bothways._link.terms import Levels, Line, One, Spot, Term
from bothways._regression.laplace import Curvature, Laplace
from bothways._regression.widths import SMOOTH_MEDIAN, mackay_update
from bothways._util.arrays import Array
from bothways._util.records import record

type Slope = Callable[[Array], tuple[float, Array]]  # a loss, and its gradient

_ROUNDING = 1e-5  # of a Hessian's diagonal, which keeps it definite where terms are collinear
_ROUGH, _ROUGH_STEPS = 0.2, 8
_STALE = 0.01  # nats a row that a fit may gain before its Hessian is worked out again
_NARROWEST, _INTERCEPT_WIDTH, _MOST_GROWTH = 1e-3, 3.0, 30
_DAMPING, _PULL, _MOST_PUSH = 0.3, 1.0, 3.0


class Loss(Protocol):
    """Minus a log likelihood."""

    total_weight: float

    def slope(self, point: Array) -> tuple[float, Array]: ...

    def curvature(self, point: Array) -> Curvature: ...

    def dispersion(self, loss: float, n_determined: float) -> float:
        """Return the variance that the widths are relative to."""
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

    def beside(self, likelihood: Slope) -> Slope:
        """Return minus the log posterior."""

        def slope(point: Array) -> tuple[float, Array]:
            (loss, gradient), pull = likelihood(point), (offset := self.offset(point)) / self.sd**2
            return loss + pull @ offset / 2, gradient + pull + self.lean * (self.centre @ pull)

        return slope

    def laplace(self, curvature: Curvature) -> Laplace:
        diagonal = np.append(curvature.core.diagonal(), curvature.levels.diagonal(0, 1, 2))
        return Laplace(curvature, self.sd**-2.0 + _ROUNDING * diagonal)


class Descent(NamedTuple):
    """Where Newton's steps ended."""

    point: Array
    loss: float
    gain: float
    converged: bool


def descend(slope: Slope, laplace: Laplace, point: Array, tolerance: float, most: int) -> Descent:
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
        if (decrement := step @ gradient) <= max(tolerance, 1e-13 * abs(loss)):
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
    def empty(cls, equations: Equations, n_own: int = 0) -> "Draft":
        """Start from equations that have no terms yet, but may have effects."""
        zeros, n_widths = (
            np.zeros(n_own + len(equations)),
            1 + len(equations.effects) * equations.n_leading,
        )
        widths = np.full(n_widths, 2 * SMOOTH_MEDIAN)
        return cls(equations, n_own, zeros, widths, np.zeros(n_widths, bool), zeros, zeros)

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
    """Alternate Newton's steps with MacKay's updates of the widths."""
    hyperprior, gain = _Hyperprior(draft, least_line), np.inf
    for update in range(n_updates + 1):
        if gain >= _STALE * loss.total_weight:
            curvature, gain = loss.curvature(draft.point), 0
        laplace = (prior := draft.prior).laplace(curvature)
        found = descend(
            prior.beside(loss.slope),
            laplace,
            draft.point,
            _ROUGH * loss.dispersion(0, 0),
            _ROUGH_STEPS,
        )
        draft, gain = replace(draft, point=found.point), gain + found.gain
        squares = (prior.offset(found.point) / prior.sd) ** 2
        determined = 1 - laplace.variances / prior.sd**2
        dispersion = loss.dispersion(found.loss - squares.sum() / 2, determined.sum())
        if update == n_updates:
            break
        sums = (
            np.bincount(draft.group, v, len(draft.widths))
            for v in (squares / dispersion, determined)
        )
        factor, slope = mackay_update(*sums, hyperprior.slope(draft.widths), _DAMPING)
        widths = np.maximum(draft.widths * np.minimum(factor, _MOST_GROWTH), hyperprior.least)
        widths = np.where(draft.fixed, draft.widths, widths)
        if slope @ np.log(widths / draft.widths) < 2 and found.converged:
            break
        draft = replace(draft, widths=widths)
    return Settled(draft, laplace, dispersion)


class _Hyperprior:
    """Log widths lie near `SMOOTH_MEDIAN`; those of a score's lines and marks, near each other."""

    def __init__(self, draft: Draft, least_line: float) -> None:
        equations, n_widths = draft.equations, len(draft.widths)
        self.least, self.kin = np.full(n_widths, _NARROWEST), np.full(n_widths, -1)
        self.pulled = np.ones(n_widths, bool)
        for g, (score, term) in enumerate(equations.used, start=1):
            if isinstance(term, One):
                self.least[g], self.pulled[g] = _INTERCEPT_WIDTH, False
            elif isinstance(term, Line | Spot | Levels):
                self.kin[g] = score
                self.least[g] = max(least_line * (score < equations.n_leading), _NARROWEST)

    def slope(self, widths: Array) -> Array:
        away = np.log(widths / SMOOTH_MEDIAN)
        usual = np.bincount(self.kin + 1, away) / (np.bincount(self.kin + 1) + 3)
        usual[0] = 0
        return (_PULL * (usual[self.kin + 1] - away)).clip(-_MOST_PUSH, _MOST_PUSH) * self.pulled
