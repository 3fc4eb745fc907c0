"""Which terms each score of a link has, and those terms at some rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import sparse

from bothways._link.terms import Bases, Levels, Term
from bothways._regression.laplace import Curvature
from bothways._util.arrays import Array, Matrix, offsets, with_cells
from bothways._util.records import record


@record
class Equations:
    """A sum of terms for each score.

    Coefficients go use by use, and then level by level through the `effects`: columns of very
    many levels, the largest first, which the first `n_leading` scores have.
    """

    n_scores: int
    terms: tuple[Term, ...]
    uses: Array  # (uses, 2): the score, and the term
    effects: tuple[Levels, ...] = ()
    n_leading: int = 1
    is_coupled: bool = True  # whether Hessians relate the largest effects to the other terms

    @classmethod
    def none(cls, n_scores: int = 1, n_leading: int = 1) -> "Equations":
        """Begin without terms."""
        return cls(n_scores, (), np.empty((0, 2), int), (), n_leading)

    def including(self, uses: Sequence[tuple[int, Term]]) -> "Equations":
        place = {term: t for t, term in enumerate(self.terms)}
        added = [(score, place.setdefault(term, len(place))) for score, term in uses]
        every = np.vstack([self.uses, np.array(added, int).reshape(-1, 2)])
        return replace(self, terms=tuple(place), uses=every)

    @property
    def used(self) -> list[tuple[int, Term]]:
        return [(score, self.terms[t]) for score, t in self.uses.tolist()]

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({j for term in (*self.terms, *self.effects) for j in term.columns}))

    @cached_property
    def lengths(self) -> Array:
        return np.array([len(term) for term in self.terms], int)

    @cached_property
    def group(self) -> Array:
        """The width of each coefficient: one for each use, then for each effect and score."""
        of_use = np.arange(len(self.uses)).repeat(self.lengths[self.uses[:, 1]])
        of_level = np.arange(len(self.effects)).repeat([*map(len, self.effects)])
        of_effect = of_level[:, None] * self.n_leading + np.arange(self.n_leading)
        return np.append(of_use, len(self.uses) + of_effect)

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """The score of each coefficient of the terms, and its function among all of theirs."""
        lengths = self.lengths[self.uses[:, 1]]
        shift = offsets(self.lengths)[self.uses[:, 1]] - offsets(lengths)
        return self.uses[:, 0].repeat(lengths), shift.repeat(lengths) + np.arange(lengths.sum())

    @property
    def n_core(self) -> int:
        return len(self.places[0])

    def __len__(self) -> int:
        return len(self.group)

    def laid_out(self, coef: Array) -> tuple[Array, Array]:
        """Return coefficients as (scores, functions) and (levels, leading scores)."""
        table = np.zeros((self.n_scores, self.lengths.sum()))
        table[self.places] = coef[: self.n_core]
        return table, coef[self.n_core :].reshape(-1, self.n_leading)

    def at(self, bases: Bases, dtype: type = float) -> "Inputs":
        """Stack the terms, for work that visits the same rows many times."""
        functions: Array = np.vstack(
            [np.empty((0, len(bases.X))), *map(bases, self.terms)], dtype=dtype
        )
        marks = [level_marks(effect, bases.X) for effect in self.effects]
        return Inputs(self, functions, sparse.vstack(marks, "csr") if marks else None)

    def sums(self, coefs: Array, bases: Bases) -> Array:
        """Add up the terms once, for each of some coefficients: (those, scores, rows)."""
        tables, levels = map(np.array, zip(*map(self.laid_out, coefs), strict=True))
        table = tables.reshape(-1, tables.shape[-1])
        total = np.zeros((len(coefs) * self.n_scores, len(bases.X)))
        for first, last in self._runs:
            functions = [*map(bases, self.terms[first:last])]
            start = self.lengths[:first].sum()
            stacked = np.vstack(functions) if len(functions) > 1 else functions[0]
            total += table[:, start : start + len(stacked)] @ stacked
        sums = total.reshape(len(coefs), self.n_scores, -1)
        for effect in self.effects:
            own, levels = np.split(levels, [len(effect)], 1)
            at = effect.places(bases.X)
            sums[:, : self.n_leading] += own.mT[..., at] * (at >= 0)
        return sums

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """Runs of terms that are multiplied at once: short ones are copied together."""
        is_long = self.lengths > 3
        starts = np.flatnonzero(is_long | np.append(True, is_long)[:-1]).tolist()
        return list(pairwise([*starts, len(self.terms)]))

    def by_column(self, coef: Array, X: Array) -> Array:
        """Split the sums among the columns: (scores, rows, columns). A pair is halved."""
        (table, levels), parts = self.laid_out(coef), np.zeros((self.n_scores, *X.shape))
        for start, term in zip(offsets(self.lengths), self.terms, strict=True):
            for j in term.columns:
                own = table[:, start : start + len(term)]
                parts[..., j] += own @ term.basis(X).T / len(term.columns)
        for effect in self.effects:
            own, levels = np.split(levels, [len(effect)])
            parts[: self.n_leading, :, effect.column] += own.T @ level_marks(effect, X)
        return parts


def level_marks(effect: Levels, X: Array) -> Matrix:
    """Return (levels, rows), with a one for each row's level."""
    at = effect.places(X)
    return sparse.csc_array(
        (1.0 * (at >= 0), at.clip(0), np.arange(len(X) + 1)), (len(effect), len(X))
    )


class Inputs:
    """The functions (functions, rows) and the marks (levels, rows) of some equations."""

    def __init__(self, equations: Equations, functions: Array, marks: Matrix | None) -> None:
        self.equations, self.functions, self.marks = equations, functions, marks

    def times(self, coef: Array) -> Array:
        """Return the sums (scores, rows)."""
        table, levels = self.equations.laid_out(coef)
        sums = table.astype(self.functions.dtype) @ self.functions
        if self.marks is not None:
            sums[: levels.shape[1]] += (self.marks.T @ levels).T
        return sums

    def pulled(self, by_sum: Array) -> Array:
        """Turn derivatives by the sums into derivatives by the coefficients."""
        core = (by_sum @ self.functions.T)[self.equations.places].astype(float)
        if self.marks is None:
            return core
        return np.append(core, self.marks @ by_sum[: self.equations.n_leading].T)

    def curvature(self, by_sums: Array, own: Array, beside: Callable[[int], Array]) -> Curvature:
        """Return the Hessian by some parameters that precede the coefficients, and by those.

        The second derivatives are `by_sums` (scores, scores, rows), `own`, and `beside` a score
        (own, rows). Only the largest column of many levels can be coupled with the core.
        """
        equations, (score, function), n_own = self.equations, self.equations.places, len(own)
        at = [n_own + np.flatnonzero(score == r) for r in range(equations.n_scores)]
        held = [self._taken(function[places - n_own]) for places in at]
        by_sums = by_sums.astype(np.float32)
        n_levels = 0 if self.marks is None else self.marks.shape[0]
        core = np.zeros((n_own + len(score),) * 2)
        n = len(equations.effects[0]) if equations.is_coupled and n_levels else 0
        across = np.zeros((n, equations.n_leading, len(core)))
        levels = np.zeros((n_levels, equations.n_leading, equations.n_leading))
        core[:n_own, :n_own] = own
        for a, b in combinations_with_replacement(range(len(at)), 2):
            if a == b:
                scaled = held[a] * np.sqrt(by_sums[a, a].clip(0))
                block = scaled @ scaled.T  # BLAS does a symmetric product in half the time
            else:
                block = held[a] @ (held[b] * by_sums[a, b]).T
            core[np.ix_(at[a], at[b])], core[np.ix_(at[b], at[a])] = block, block.T
        for a, places in enumerate(at):
            with_own = beside(a).T.astype(np.float32)
            core[places, :n_own] = held[a] @ with_own
            core[:n_own, places] = core[places, :n_own].T
            if self.marks is not None and a < equations.n_leading:
                levels[:, a] = self.marks @ by_sums[a, : equations.n_leading].T
            if self.marks is not None and a < equations.n_leading and n:
                largest = self.marks[:n]
                across[:, a, :n_own] = largest @ with_own
                for b, others in enumerate(at):
                    across[:, a, others] = (
                        with_cells(largest, by_sums[a, b, largest.indices] * (largest.data > 0))
                        @ held[b].T
                    )
        return Curvature(core, across, levels)

    @cached_property
    def rough(self) -> Array:
        """The functions in single precision, which does for a Hessian at half the cost."""
        return self.functions.astype(np.float32, copy=False)

    def _taken(self, functions: Array) -> Array:
        in_a_run = len(functions) and (np.diff(functions) == 1).all()
        return self.rough[slice(functions[0], functions[-1] + 1) if in_a_run else functions]


@record
class Sum:
    """One equation with its coefficients."""

    equations: Equations
    coef: Array

    def __call__(self, bases: Bases) -> Array:
        return self.equations.sums(self.coef[None], bases)[0, 0]
