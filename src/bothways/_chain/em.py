"""Steps of stochastic EM: rows are completed, and each link is fitted to them."""

from typing import NamedTuple

import numpy as np

from bothways._chain.completing import draw
from bothways._chain.importance import Task
from bothways._chain.model import Links, Points
from bothways._data.rows import Batch, Sums, row_digest
from bothways._link.fitting import laplace_at
from bothways._link.likelihood import OfLink
from bothways._link.link import Link
from bothways._regression.hessian import Hessian
from bothways._regression.laplace import Laplace
from bothways._regression.newton import descend
from bothways._regression.smoothing import rough_laplace
from bothways._regression.terms import Bases, Products
from bothways._util.arrays import Array

_TRIES, _MORE_TRIES = 4, 2  # proposals for a row: at first, and in each later step
_TOLERANCE, _MOST_STEPS = 0.3, 12
_LONGEST_STEP = 1.5  # of a height of a histogram, in a step that no line search guards


class Estimate(NamedTuple):
    """A link's mode and its covariance, which gaps widen by `inflation`."""

    point: Array
    laplace: Laplace
    inflation: Array
    strength: float
    given: list[int]  # the columns that bear on it most


class Completed(NamedTuple):
    """Rows whose `gaps` are drawn."""

    links: Links
    bases: Bases
    gaps: Array
    weight: Array

    @classmethod
    def of(
        cls,
        links: Links,
        task: Task,
        batch: Batch,
        step: int,
        start: Array | None = None,
        n_completions: int = 1,
    ) -> "Completed":
        """Complete each row, or go on from a `start`; if several times, with its weight shared."""
        gaps = np.isnan(batch.X) & ~links.rules.schema.empty
        counts = np.where(gaps.any(1), n_completions, 1)
        X, _, weight = batch.take(rows := np.arange(len(counts)).repeat(counts))
        tries, start = (
            (_TRIES, None) if start is None else (_MORE_TRIES // n_completions, start[rows])
        )
        drawn = draw(links, X, task, seeded(batch, step), tries, start=start)
        weight = weight / counts[rows] * ~drawn.astray
        return cls(links, Bases(np.asfortranarray(drawn.X)), gaps[rows], weight)

    def likelihood(self, j: int, dtype: type = np.float32) -> OfLink:
        links, X = self.links, self.bases.X
        # A cell that is missing with all after it says nothing of its link.
        idle = self.gaps[:, links.order[links.place[j] :]].all(1) | ~links.learns_from(j, X)
        rows = self.bases, np.nan_to_num(X[:, j]), self.weight * ~idle
        return links.linked[j].likelihood(*rows, links.limits(j, X), dtype)

    def seen(self, likelihood: OfLink) -> Array:
        """Return the weight of a link's rows in which each column was not drawn."""
        return likelihood.weight @ ~(self.gaps & ~np.isnan(self.bases.X))


def maximised(completed: Completed, estimate: Estimate, j: int, is_last: bool = True) -> Estimate:
    """Go to a link's mode on completed rows. Only the last step needs a Hessian of its own."""
    link, likelihood = completed.links.linked[j], completed.likelihood(j)
    laplace = laplace_at(link, likelihood, estimate.point) if is_last else estimate.laplace
    found = descend(
        link.prior.beside(likelihood.gradient), laplace, estimate.point, _TOLERANCE, _MOST_STEPS
    )
    seen = completed.seen(likelihood) / max(likelihood.n_rows, 1e-300)
    inflation = _inflation(link, found.point, laplace, j, seen)
    return estimate._replace(point=found.point, laplace=laplace, inflation=inflation)


def seeded(batch: Batch, step: int) -> np.random.Generator:
    """Give a block of rows its own random numbers, wherever it lies."""
    return np.random.default_rng([step, int(abs(row_digest(batch)) * 1e3) % 2**32])


def derivatives(completed: Completed, points: Points) -> Sums:
    """Return what `stepped` needs of each link. Those of blocks of rows add up."""
    found = Sums()
    for j in completed.links.linked:
        likelihood, (point,) = completed.likelihood(j), points[j]
        found[j] = Sums(
            likelihood.hessian(point)._asdict(),
            gradient=likelihood.gradient(point)[1],
            seen=completed.seen(likelihood),
            total=likelihood.n_rows,
        )
    return found


def stepped(link: Link, j: int, estimate: Estimate, sums: Sums) -> Estimate:
    """Take one of Newton's steps."""
    hessian, point = Hessian(*(sums[part] for part in Hessian._fields)), estimate.point
    laplace = rough_laplace(hessian, link.prior.precision(point))
    move = laplace.solve(sums["gradient"] + link.prior.beside(lambda p: (0, 0 * p))(point)[1])
    move /= max(1, np.abs(move[: link.n_cells]).max() / _LONGEST_STEP)
    inflation = _inflation(link, point, laplace, j, sums["seen"] / max(sums["total"], 1e-300))
    return estimate._replace(point=point - move, laplace=laplace, inflation=inflation)


def _inflation(link: Link, point: Array, laplace: Laplace, j: int, seen: Array) -> Array:
    """Widen each standard error as if only the rows that show its columns had told of it."""
    predictor, seen = link.predictor, seen.clip(0.05)
    of_term = np.array([seen[list(t.columns)].prod() for _, t in predictor.owners])[predictor.group]
    from_rows = (1 - laplace.variances * link.prior.precision(point)).clip(0)  # not from the prior
    inflation = (1 - from_rows * (1 - seen[j] * np.append(np.ones(link.n_cells), of_term))) ** -0.5
    # Products overlap with their columns' other terms, whose errors cancel only if all widen alike.
    if columns := {k for t in predictor.terms if isinstance(t, Products) for k in t.columns}:
        overlaps = np.array([bool(columns & {*term.columns}) for _, term in predictor.owners])
        at = link.n_cells + np.flatnonzero(overlaps[predictor.group])
        inflation[at] = np.average(inflation[at], weights=from_rows[at] + 1e-9)
    return inflation
