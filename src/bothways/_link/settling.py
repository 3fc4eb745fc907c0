"""The mode of a link's coefficients, and the widths that the evidence asks for."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from bothways._link.draft import Draft
from bothways._link.widths import Widths
from bothways._regression.laplace import Curvature, Laplace
from bothways._regression.newton import descend
from bothways._util.arrays import Array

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
