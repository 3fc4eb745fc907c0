"""A normal approximation to a chain of groups. It starts the sampler, and shapes its proposals.

Each stage is a set of linear equations in scores of the columns. Together they are a sparse normal
of all that is unknown in a table, so one factorisation draws the gaps and the effects at once.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bothways._chain.groups.layout import Layout, Stage
from bothways._chain.normal_proposal import Coordinate
from bothways._chain.rules.amounts import Amounts
from bothways._data.groups import Nesting
from bothways._util.arrays import Array, Matrix
from bothways._util.records import record
from bothways._util.triangular import inverse_root

KNOTS = 129  # of a number that has more values
_JITTER = 1e-7


class Conditional(NamedTuple):
    """The normal of the unknown scores, with the `place` of each among them, or -1."""

    place: Array
    mean: Array
    noise: Array  # a draw about the mean
    precision: Matrix

    def filling(self, scores: Array, values: Array) -> Array:
        return np.where(self.place < 0, scores, values[self.place])


@record
class Approximation:
    """Columns with their `coordinates`; and for each stage, a root of its scores' precision."""

    layout: Layout
    columns: tuple[int, ...]  # in the chain's order
    coordinates: tuple[Coordinate, ...]
    roots: tuple[Array, ...] = ()
    counts: tuple[int, ...] = ()  # of the rows behind each

    @cached_property
    def owner(self) -> Array:
        """The column of each dimension."""
        return np.repeat(self.columns, [*map(len, self.coordinates)]).astype(int)

    def scores(self, X: Array) -> Array:
        each = (c.at(X[:, j]) for j, c in zip(self.columns, self.coordinates, strict=True))
        return np.vstack([np.empty((0, len(X))), *each]).T

    def _equations(self, stage: Stage, nesting: Nesting, rows: Array) -> tuple[Array, Array, int]:
        """Return the row and the dimension of all that a stage reads; the last few it draws."""
        depth, dims = self.layout.depth[self.owner], np.arange(len(self.owner))
        is_drawn = (depth == stage.depth) & ~(
            stage.follow & (self.owner == self.layout.grouping.time)
        )
        before = dims[(depth == stage.depth) & stage.follow]
        read = np.hstack([before, dims[(depth <= stage.depth) & ~is_drawn], dims[is_drawn]])
        return rows[:, None] - (np.arange(len(read)) < len(before)), read, is_drawn.sum()

    def fitted(self, scores: Array, nesting: Nesting) -> "Approximation":
        roots, counts = [], []
        for stage in self.layout.stages:
            rows, dims, _ = self._equations(stage, nesting, stage.learns_from(nesting))
            terms = np.column_stack([np.ones(len(rows)), scores[rows, dims]])
            # Too few rows would seem to keep exact relations.
            share = min(len(dims) / len(rows), 1) ** 2 * (len(rows) < 3 * len(dims))
            prior = np.diag(terms.var(0) * (share + _JITTER) + _JITTER**2 + _JITTER * ~terms.any(0))
            roots.append(inverse_root(terms.T @ terms / len(rows) + prior))
            counts.append(len(rows))
        return replace(self, roots=tuple(roots), counts=tuple(counts))

    def perturbed(self, rng: np.random.Generator) -> "Approximation":
        """Draw the equations from their posterior, by Bartlett's decomposition."""

        def drawn(root: Array, count: int) -> Array:
            factor = np.tril(rng.standard_normal(root.shape), -1)
            return (factor + np.diag(np.sqrt(rng.chisquare(count, len(root))))) @ root / count**0.5

        return replace(self, roots=tuple(map(drawn, self.roots, self.counts)))

    def _places(self, unknown: Array, nesting: Nesting) -> Array:
        """Number the unknown scores from the rows outwards, so that their factor stays sparse."""
        place, start = np.full(unknown.shape, -1), 0
        for depth in range(nesting.depth, -1, -1):
            dims = np.flatnonzero(self.layout.depth[self.owner] == depth)
            own = unknown[nesting.heads(depth)][:, dims]
            numbers = np.where(own, start + own.cumsum().reshape(own.shape) - 1, -1)
            place[:, dims], start = numbers[nesting.codes(depth)], start + own.sum()
        return place

    def given(
        self, scores: Array, unknown: Array, nesting: Nesting, rng: np.random.Generator
    ) -> Conditional:
        """Condition on the scores of all but the `unknown` cells."""
        place = self._places(unknown[:, self.owner], nesting)
        known, size = np.where(place < 0, scores, 0), place.max(initial=-1) + 1
        precision, pulls = sparse.csc_array((size, size)), np.zeros((2, size))
        for stage, root in zip(self.layout.stages, self.roots, strict=True):
            rows, dims, n_drawn = self._equations(stage, nesting, stage.rows(nesting))
            constant, slopes = np.split(root[len(root) - n_drawn :], [1], 1)
            at, errors = place[rows, dims], known[rows, dims] @ slopes.T + constant.T
            for pull, each in zip(pulls, (-errors, rng.standard_normal(errors.shape)), strict=True):
                pull += np.bincount(at[at >= 0], (each @ slopes)[at >= 0], size)
            precision += _summed(slopes.T @ slopes, at, size)
        if not size:
            return Conditional(place, np.zeros(1), np.zeros(1), precision)
        factor = splu(precision, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        mean, noise = factor.solve(pulls.T).T
        return Conditional(place, mean, noise, precision)

    def cells(self, scores: Array, amounts: Amounts) -> Array:
        """Return wide rows, with the nearest values that the columns can hold."""
        X = self.layout.padded(np.empty((len(scores), 0)))
        for j, coordinate in zip(self.columns, self.coordinates, strict=True):
            own = scores[:, self.owner == j]
            if self.layout.roles[j] == "effect":
                X[:, j] = coordinate.cells(own[:, 0])
            elif len(coordinate.values) == KNOTS and not amounts.schema.has_levels[j]:
                X[:, j] = amounts.on_grid(j, coordinate.cells(own[:, 0]))
            else:
                nearness = own @ coordinate.scores.T - np.square(coordinate.scores).sum(1) / 2
                X[:, j] = coordinate.values[nearness.argmax(1)]
        return X


def _summed(matrix: Array, at: Array, size: int) -> Matrix:
    """Add a matrix into a sparse one, at each row of places `at`. Those of -1 are left out."""
    used = np.flatnonzero((at >= 0).any(0))
    at, matrix = at[:, used], matrix[np.ix_(used, used)]
    # Successive rows often have the same places: those of their group.
    starts = np.flatnonzero(np.diff(at, axis=0, prepend=-2).any(1))
    at, count = at[starts], np.diff(starts, append=len(at))
    row, a, b = np.nonzero((at >= 0)[:, None] & (at >= 0)[..., None])
    return sparse.csc_array((matrix[a, b] * count[row], (at[row, a], at[row, b])), (size, size))
