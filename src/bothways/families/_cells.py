"""Each cell's chance of a value as unlikely, given the rest of its row.

`scores` (draws, classes, rows) are what all other columns say of each class, in logarithms. Adding
a distribution's own, and taking one cell's share out again, weighs the classes by the rest of the
row at no new pass.
"""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from bothways._util.arrays import Array, row_blocks
from bothways._util.scores import shares_of_all
from bothways.families._distribution import Predictive
from bothways.families._math.tails import PILOT_DRAWS, quadrature


@runtime_checkable
class JudgesCells(Protocol):
    """A distribution that knows each column's conditional."""

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array: ...


def cell_pvalues(distribution: Predictive, X: Array, scores: Array, sizes: Array) -> Array:
    """Return (rows, columns), with anything at the gaps."""
    if isinstance(distribution, JudgesCells):
        return distribution.cell_pvalues(X, scores, sizes)
    pvalues, own = np.ones(X.shape), removable(distribution.terms(X))
    total = scores + own.sum(-1)
    for j in np.flatnonzero(~np.isnan(X).all(0)).tolist():
        rest = np.where(np.arange(X.shape[1]) == j, np.nan, X)
        if distribution.by_column:
            distribution.log_density(rest[:1])  # which refuses where a cell cannot be taken out
            pvalues[:, j] = _by_column(distribution, j, X, own[..., j], total, sizes[j])
        else:
            share = shares_of_all(scores + distribution.log_density(rest))
            for _, rows, chance in distribution.levels(rest, share, sizes * np.isnan(rest).all(0)):
                pvalues[rows, j] = level_pvalues(chance, X[rows, j])
    return pvalues


def removable(scores: Array) -> Array:
    """Make the impossible merely negligible, so that it can be subtracted again."""
    return np.where(scores > -np.inf, scores, -1e5)


def level_pvalues(probability: Array, cells: Array) -> Array:
    """Add up the levels (rows, levels) that are no more probable than the cell's."""
    own = probability[np.arange(len(cells)), np.nan_to_num(cells).astype(np.intp), None]
    return np.einsum("rl,rl->r", probability, probability <= own * (1 + 1e-9))


def _by_column(distribution: Any, j: int, X: Array, own: Array, scores: Array, size: int) -> Array:
    points, weights = np.arange(size), np.ones(size)
    if not size:
        y = np.arange(own.shape[1]).repeat(PILOT_DRAWS)
        nothing = np.full((len(y), X.shape[1]), np.nan)
        points, weights = quadrature(distribution.draw(nothing, y, np.random.default_rng(0))[:, j])
    trial = np.where(np.arange(X.shape[1]) == j, points[:, None], np.nan)
    table = np.nan_to_num(np.exp(distribution.log_density(trial))).reshape(-1, len(points))
    share = shares_of_all(scores - own).reshape(len(table), -1)
    bars, pvalues = (share * np.exp(own).reshape(share.shape)).sum(0), np.empty(len(X))
    for rows in row_blocks(len(X), len(points)):
        density = share[:, rows].T @ table
        lower = density * (density <= bars[rows, None] * (1 + 1e-9))
        pvalues[rows] = lower @ weights / (density @ weights)
    return pvalues
