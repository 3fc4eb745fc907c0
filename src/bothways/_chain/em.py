"""Steps of stochastic EM: rows are completed, and each link is fitted to them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._chain.completing import draw
from bothways._chain.importance import Task
from bothways._chain.model import Links
from bothways._data.rows import Batch, Rows, Sums, row_digest
from bothways._link.fitting import laplace_at
from bothways._link.likelihood import OfLink
from bothways._link.link import Link
from bothways._regression.hessian import Hessian
from bothways._regression.laplace import Laplace
from bothways._regression.newton import descend
from bothways._regression.smoothing import rough_laplace
from bothways._regression.terms import Bases
from bothways._util.arrays import Array

TRIES = 4  # proposals for each completion
_TOLERANCE, _MOST_STEPS = 0.3, 12
_LONGEST_STEP = 1.5  # of a height of a histogram, in a step that no line search guards


class Estimate(NamedTuple):
    """A link's mode and its covariance, which gaps widen by `inflation`."""

    point: Array
    laplace: Laplace
    inflation: Array
    strength: float
    given: list[int]  # the columns that bear on it most


class Completed:
    """Rows whose gaps are drawn, each several times, with its weight shared."""

    def __init__(
        self, links: Links, task: Task, batch: Batch, n_completions: int, step: int
    ) -> None:
        gaps = np.isnan(batch.X) & ~links.rules.schema.empty
        counts = np.where(gaps.any(1), n_completions, 1)
        X, _, weight = batch.take(rows := np.arange(len(counts)).repeat(counts))
        rng = np.random.default_rng([step, int(abs(row_digest(batch)) * 1e3) % 2**32])
        drawn = draw(links, X, task, rng, TRIES)
        self.links, self.bases, self.gaps = links, Bases(np.asfortranarray(drawn.X)), gaps[rows]
        self.weight = weight / counts[rows] * ~drawn.astray

    def likelihood(self, j: int, dtype: type = np.float32) -> OfLink:
        links, X = self.links, self.bases.X
        # A cell that is missing with all after it says nothing of its link.
        idle = self.gaps[:, links.order[links.place[j] :]].all(1) | np.isnan(X[:, j])
        rows = self.bases, np.nan_to_num(X[:, j]), self.weight * ~idle
        return links.linked[j].likelihood(*rows, links.limits(j, X), dtype)

    def seen(self, likelihood: OfLink) -> Array:
        """Return the weight of a link's rows in which each column was not drawn."""
        return likelihood.weight @ ~(self.gaps & ~np.isnan(self.bases.X))


def maximised(completed: Completed, estimates: dict[int, Estimate], j: int) -> Estimate:
    """Go to a link's mode on completed rows."""
    link, likelihood, estimate = completed.links.linked[j], completed.likelihood(j), estimates[j]
    laplace = laplace_at(link, likelihood, estimate.point)
    found = descend(
        link.prior.beside(likelihood.gradient), laplace, estimate.point, _TOLERANCE, _MOST_STEPS
    )
    seen = completed.seen(likelihood) / max(likelihood.n_rows, 1e-300)
    inflation = _inflation(link, found.point, laplace, j, seen)
    return estimate._replace(point=found.point, laplace=laplace, inflation=inflation)


def stepped(
    links: Links, task: Task, estimates: dict[int, Estimate], rows: Rows, unit: float, step: int
) -> list[Estimate]:
    """Take one of Newton's steps in every link, by one pass over rows wherever they lie."""
    found = []
    by_link = rows.sum(partial(_derivatives, links, task, unit, step), links.cells_per_row / 32)
    for (j, link), sums in zip(links.linked.items(), by_link.values(), strict=True):
        hessian, point = Hessian(*(sums[part] for part in Hessian._fields)), estimates[j].point
        laplace = rough_laplace(hessian, link.prior.precision(point))
        move = laplace.solve(sums["gradient"] + link.prior.beside(lambda p: (0, 0 * p))(point)[1])
        move /= max(1, np.abs(move[: link.n_cells]).max() / _LONGEST_STEP)
        inflation = _inflation(link, point, laplace, j, sums["seen"] / max(sums["total"], 1e-300))
        found.append(
            estimates[j]._replace(point=point - move, laplace=laplace, inflation=inflation)
        )
    return found


def _derivatives(links: Links, task: Task, unit: float, step: int, batch: Batch) -> Sums:
    completed = Completed(links, task, batch._replace(weight=batch.weight / unit), 1, step)
    found = Sums()
    for j, (point,) in task.points.items():
        likelihood = completed.likelihood(j)
        found[j] = Sums(
            likelihood.hessian(point)._asdict(),
            gradient=likelihood.gradient(point)[1],
            seen=completed.seen(likelihood),
            total=likelihood.n_rows,
        )
    return found


def _inflation(link: Link, point: Array, laplace: Laplace, j: int, seen: Array) -> Array:
    """Widen each standard error as if only the rows that show its columns had told of it."""
    predictor, seen = link.predictor, seen.clip(0.05)
    of_term = np.array([seen[list(t.columns)].prod() for _, t in predictor.owners])[predictor.group]
    from_rows = (1 - laplace.variances * link.prior.precision(point)).clip(0)  # not from the prior
    return (1 - from_rows * (1 - seen[j] * np.append(np.ones(link.n_cells), of_term))) ** -0.5
