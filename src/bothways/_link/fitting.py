"""From a link that was learnt on some rows to its mode, and its posterior, on all."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._data.rows import Batch, Rows, Sums
from bothways._data.schema import Schema
from bothways._data.twins import Observations, Sample
from bothways._link.catalogue import MOST_MARKS
from bothways._link.link import Likelihood, Link
from bothways._link.settling import Loss
from bothways._regression.laplace import Curvature, Laplace
from bothways._regression.newton import descend
from bothways._util.arrays import Array, equal_rows
from bothways._util.messages import warn

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 5, 20_000, 2**25
_STALE_GAIN = 10  # nats; a Hessian serves the mode if it was worked out no further from it
_GOOD_ENOUGH, _MOST_STEPS = 0.01, 200
_PAIRS_OF_DRAWS = 16


class Study(NamedTuple):
    """Distinct rows to learn constants from, weighted so that 1 is a usual observation."""

    X: Array
    weight: Array
    n_seen: Array
    unit: float  # the table's weight that counts as 1 here
    is_whole: bool  # whether they stand for all of the table's rows

    @classmethod
    def of(cls, rows: Rows, schema: Schema, most_terms: int = 4096) -> "Study":
        """Refuse more lines and marks, beside those of very many levels, than `most_terms`."""
        n_terms = int(np.where(schema.sizes > MOST_MARKS, 0, schema.sizes.clip(1)).sum())
        if n_terms > most_terms:
            raise ValueError(
                f"The columns have {n_terms:,} numbers and levels between them, and the limit is "
                f"{most_terms:,}. Select fewer columns."
            )
        seen = Observations.among(rows, schema.sizes)
        (X, _, weight), n_seen, (unit,) = Sample.of(seen, lambda batch: batch, 1)
        first, same = equal_rows(X)
        most = min(_MOST_ROWS, _MOST_CELLS // (n_terms + 6 * schema.n_columns))
        kept = np.arange(len(first))
        if len(first) > most:
            kept = np.random.default_rng(0).choice(kept, most, replace=False)
        weight, n_seen = (np.bincount(same, values)[kept] for values in (weight, n_seen))
        is_whole = len(first) <= most and np.isclose(
            seen.batch.weight.sum(), rows.sum(_weight), 1e-12, 0
        )
        return cls(np.asfortranarray(X[first[kept]]), weight, n_seen, float(unit), bool(is_whole))

    def require_rows(self, estimator: str) -> None:
        if (n_rows := self.n_seen.sum()) < _FEWEST_ROWS:
            raise ValueError(
                f"A {estimator} needs {_FEWEST_ROWS} rows or more; got n_samples={n_rows:g}."
            )


def _weight(batch: Batch) -> float:
    return float(batch.weight.sum())


class OverRows(Loss):
    """A link's likelihood, summed over blocks of rows wherever they lie."""

    def __init__(self, rows: Rows, link: Link, likelihood: Callable[[Batch], Likelihood]) -> None:
        self._sum = partial(rows.sum, cells_per_row=link.cells_per_row / 16)
        self._likelihood = likelihood

    def slope(self, point: Array) -> tuple[float, Array]:
        loss, gradient = self._sum(
            partial(_part, self._likelihood, Likelihood.slope, point)
        ).values()
        return loss, gradient

    def curvature(self, point: Array) -> Curvature:
        return Curvature(
            *self._sum(partial(_part, self._likelihood, Likelihood.curvature, point)).values()
        )


def _part(
    likelihood: Callable[[Batch], Likelihood], method: Callable, point: Array, batch: Batch
) -> Sums:
    return Sums(enumerate(method(likelihood(batch), point)) if len(batch.y) else ())


def find_mode(
    link: Link, loss: Loss, point: Array, laplace: Laplace | None, tolerance: float = 1e-8
) -> tuple[Array, Laplace]:
    """Go on to the mode, with any Hessian that is at hand; return one from near it too."""
    slope = link.prior.beside(loss.slope)
    laplace = laplace or link.prior.laplace(loss.curvature(point))
    found = descend(slope, laplace, point, tolerance, _MOST_STEPS // 10)
    if not found.converged or found.gain > _STALE_GAIN:
        laplace = link.prior.laplace(loss.curvature(found.point))
        found = descend(slope, laplace, found.point, tolerance, _MOST_STEPS)
    if not (found.converged or descend(slope, laplace, found.point, _GOOD_ENOUGH, 5).converged):
        warn("Newton's method did not converge, so the answers may be rough.", ConvergenceWarning)
    return found.point, laplace


def posterior_mean(link: Link, loss: Loss, mode: Array, laplace: Laplace) -> Array:
    """Move Laplace's normal to where its expected log posterior is greatest.

    With many coefficients the mode is not typical of the posterior: its histogram is wider.
    """
    noise = laplace.colour(np.random.default_rng(0).standard_normal((_PAIRS_OF_DRAWS, len(mode))))
    slope = link.prior.beside(loss.slope)

    def expected(centre: Array) -> tuple[float, Array]:
        losses, gradients = zip(*map(slope, centre + np.vstack([noise, -noise])), strict=True)
        return float(np.mean(losses)), np.mean(gradients, 0)

    return descend(expected, laplace, mode, 0.01, 10).point
