"""From a link that was learnt on some rows to its mode, and its posterior, on all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._data.duplicates import Observations, Sample
from bothways._data.rows import Batch, Rows, Sums
from bothways._data.schema import Schema
from bothways._inference.settings import Sampling
from bothways._link.likelihood import CREEP, OfLink
from bothways._link.link import Link
from bothways._regression.catalogue import FEW_ROWS, MOST_INDICATORS
from bothways._regression.hessian import Hessian
from bothways._regression.laplace import Laplace
from bothways._regression.newton import descend
from bothways._regression.signs import Signs
from bothways._regression.smoothing import Likelihood
from bothways._regression.terms import Indicators
from bothways._util.arrays import Array, equal_rows, level_codes
from bothways._util.messages import warn

MOST_ROWS, _MOST_CELLS = 20_000, 2**25  # of a study: more would change few of its choices
_STALE_GAIN = 10  # nats; a Hessian serves the mode if it was worked out no further from it
NEAR = 0.01  # the square of a step of a tenth of a standard error, in all coefficients together
_MOST_HESSIANS, _MOST_STEPS = 12, 20
_PAIRS_OF_DRAWS = 16
_OF_A_LEVEL = 30  # rows in each block, which a Hessian of some of the rows still holds


class Study(NamedTuple):
    """Distinct rows to learn constants from, weighted so that 1 is a usual observation."""

    X: Array
    weight: Array
    n_seen: Array
    unit: float  # the table's weight that counts as 1 here
    is_whole: bool  # whether they stand for all of the table's rows
    subjects: Array | None = None  # of each, where one may have several
    side: Array | None = None  # of each, where any is censored

    @classmethod
    def of(
        cls, rows: Rows, schema: Schema, most_terms: int = 4096, groups: Sequence[int] = ()
    ) -> "Study":
        """Refuse more lines and indicators, beside those of very many levels, than `most_terms`."""
        n_terms = int(np.where(schema.sizes > MOST_INDICATORS, 0, schema.sizes.clip(1)).sum())
        if n_terms > most_terms:
            raise ValueError(
                f"The columns have {n_terms:,} numbers and levels between them, and the limit is "
                f"{most_terms:,}. Select fewer columns."
            )
        seen = Observations.among(rows, schema.sizes, groups)
        (X, _, weight), n_seen, (unit,) = Sample.of(seen, lambda b: b._replace(y=0 * b.y), 1)
        is_censored = (side := seen.batch.y).any()
        first, same = equal_rows(np.column_stack([X, side]) if is_censored else X)
        most = min(MOST_ROWS, _MOST_CELLS // (n_terms + 6 * schema.n_columns))
        kept = np.arange(len(first))
        if len(first) > most:
            kept = np.random.default_rng(0).choice(kept, most, replace=False)
        weight, n_seen = (np.bincount(same, values)[kept] for values in (weight, n_seen))
        is_whole = len(first) <= most and np.isclose(
            seen.batch.weight.sum(), rows.sum(_weight), 1e-12, 0
        )
        X, sides = np.asfortranarray(X[first[kept]]), side[first[kept]] if is_censored else None
        return cls(X, weight, n_seen, float(unit), bool(is_whole), side=sides)

    def with_censored_apart(self) -> "Study":
        """Give the observations of a censored row a row each, as their true values differ."""
        if self.side is None:
            return self
        room = min(1, MOST_ROWS / self.n_seen.sum())
        parts = np.where(self.side, np.ceil(self.n_seen * room), 1).astype(int)
        rows = self.X, self.weight / parts, self.n_seen / parts, self.side
        X, weight, n_seen, side = (each.repeat(parts, 0) for each in rows)
        return self._replace(X=np.asfortranarray(X), weight=weight, n_seen=n_seen, side=side)

    @property
    def batch(self) -> Batch:
        return Batch(self.X, np.zeros(len(self.X), int), self.weight)

    def require_rows(self, estimator: str) -> None:
        if (n_rows := self.n_seen.sum()) < FEW_ROWS:
            raise ValueError(
                f"A {estimator} needs {FEW_ROWS} rows or more; got n_samples={n_rows:g}."
            )


def _weight(batch: Batch) -> float:
    return float(batch.weight.sum())


class OverRows(Likelihood):
    """A link's likelihood, summed over blocks of rows wherever they lie.

    Its Hessian is that of a `share` of them, and of more where a level is rare.
    """

    def __init__(
        self, rows: Rows, link: Link, likelihood: Callable[[Batch], OfLink], share: float
    ) -> None:
        self._sum = partial(rows.sum, cells_per_row=link.cells_per_row / 64)
        terms = *link.predictor.terms, *link.predictor.intercepts
        levels = {term.column for term in terms if isinstance(term, Indicators)}
        self._likelihood, self._thinned = likelihood, partial(_thinned, share, sorted(levels))

    def gradient(self, point: Array) -> tuple[float, Array]:
        loss, gradient = self._sum(partial(_gradient, self._likelihood, point)).values()
        return loss, gradient

    def hessian(self, point: Array) -> Hessian:
        of_block = partial(_hessian, self._likelihood, self._thinned, point)
        return Hessian(*self._sum(of_block).values())


def _gradient(likelihood: Callable[[Batch], OfLink], point: Array, batch: Batch) -> Sums:
    return Sums(enumerate(likelihood(batch).gradient_once(point)) if len(batch.y) else ())


def _hessian(
    likelihood: Callable[[Batch], OfLink],
    thinned: Callable[[Batch], Batch],
    point: Array,
    batch: Batch,
) -> Sums:
    return Sums(enumerate(likelihood(thinned(batch)).hessian(point)) if len(batch.y) else ())


def _thinned(share: float, columns: list[int], batch: Batch) -> Batch:
    chance = share * batch.weight / batch.weight.mean()
    for codes in (batch.y, *(level_codes(batch.X[:, j]) + 1 for j in columns)):
        chance = np.maximum(chance, _OF_A_LEVEL / np.bincount(codes)[codes])
    return batch.thinned(chance)


def laplace_at(link: Link, likelihood: Likelihood, point: Array) -> Laplace:
    """Approximate the posterior about a point."""
    return likelihood.laplace(likelihood.hessian(point), link.prior.precision(point))


def find_mode(
    link: Link,
    likelihood: Likelihood,
    point: Array,
    laplace: Laplace | None,
    tolerance: float = NEAR**2,
    stale: float = _STALE_GAIN,
) -> tuple[Array, Laplace]:
    """Go on to the mode, with any Hessian that is at hand; return one from near it too."""
    posterior = link.prior.beside(likelihood.gradient)
    for _ in range(_MOST_HESSIANS):
        laplace = laplace or laplace_at(link, likelihood, point)
        known = posterior, laplace, point, tolerance, _MOST_STEPS
        point, _, gain, converged, step = descend(*known, sign=link.prior.sign)
        if gain < (stale if converged else CREEP * len(point)):
            return point - step, laplace
        last, laplace = laplace, None
    warn("Newton's method did not converge, so the answers may be rough.", ConvergenceWarning)
    return point, last


def posterior_mean(link: Link, likelihood: Likelihood, mode: Array, laplace: Laplace) -> Array:
    """Move Laplace's normal to where its expected log posterior is greatest.

    With many coefficients the mode is not typical of the posterior: its histogram is wider. The
    `likelihood` may be of some rows, or of one completion of them, as only its skew counts.
    """
    off_centre = link.prior.beside(likelihood.gradient)(mode)[1]
    noise = laplace.colour(np.random.default_rng(0).standard_normal((_PAIRS_OF_DRAWS, len(mode))))
    posterior = link.prior.beside(likelihood.gradient, jacobian=True)

    def expected(centre: Array) -> tuple[float, Array]:
        losses, gradients = zip(*map(posterior, centre + np.vstack([noise, -noise])), strict=True)
        return float(np.mean(losses) - off_centre @ centre), np.mean(gradients, 0) - off_centre

    return descend(expected, laplace, mode, NEAR, 10).point


def posterior_draws(
    link: Link, likelihood: Likelihood, mode: Array, laplace: Laplace, sampling: Sampling
) -> Array:
    """Draw from Laplace's normal about the posterior mean, cut to any signs."""
    centre, rng = posterior_mean(link, likelihood, mode, laplace), sampling.rng()
    noise = laplace.colour(rng.standard_normal((sampling.total, len(mode))))
    if np.isscalar(link.prior.sign):
        return centre + noise
    # A mode that lies on a bound is not the top of its normal.
    centre = centre - laplace.solve(link.prior.beside(likelihood.gradient)(mode)[1])
    return Signs.of(link.prior.sign, mode.shape).drawn(laplace, mode, centre, noise, rng)
