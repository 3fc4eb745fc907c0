"""Additive predictors: a sum of terms for each output of a model, and their design matrix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from bothways._regression.groups import GroupEffects
from bothways._regression.hessian import Hessian, Ties, hessian_of
from bothways._regression.terms import Bases, Indicators, Term
from bothways._util.arrays import Array, Matrix, offsets
from bothways._util.records import record


@record
class Predictor:
    """Which terms each output has.

    Coefficients go use by use, and then level by level through the random `intercepts`: columns of
    very many levels, the largest first, which the first `n_leading` outputs have.
    """

    n_outputs: int = 1
    n_leading: int = 1
    terms: tuple[Term, ...] = ()
    pairs: Array | tuple[()] = ()  # (uses, 2): an output, and its term's position
    intercepts: tuple[Indicators, ...] = ()
    is_coupled: bool = True  # whether Hessians relate the largest of those to the other terms

    @property
    def groups(self) -> list[GroupEffects]:
        """They lead the intercepts, the innermost first."""
        return [term for term in self.intercepts if isinstance(term, GroupEffects)]

    @cached_property
    def uses(self) -> list[tuple[int, Term]]:
        return [(int(output), self.terms[t]) for output, t in self.pairs]

    def using(self, uses: Sequence[tuple[int, Term]]) -> "Predictor":
        place: dict[Term, int] = {}
        pairs = [(output, place.setdefault(term, len(place))) for output, term in uses]
        return replace(self, terms=tuple(place), pairs=np.array(pairs, int).reshape(-1, 2))

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({j for term in (*self.terms, *self.intercepts) for j in term.columns}))

    @cached_property
    def lengths(self) -> Array:
        return np.array([len(term) for term in self.terms], int)

    @cached_property
    def owners(self) -> list[tuple[int, Term]]:
        """The output and the term of each prior scale: the uses, and then the intercepts."""
        return self.uses + [(r, term) for term in self.intercepts for r in range(self.n_leading)]

    @cached_property
    def group(self) -> Array:
        """The position of each coefficient among the `owners`."""
        of_use = np.arange(len(self.uses)).repeat([len(term) for _, term in self.uses])
        of_level = np.arange(len(self.intercepts)).repeat([*map(len, self.intercepts)])
        of_intercept = of_level[:, None] * self.n_leading + np.arange(self.n_leading)
        return np.append(of_use, len(self.uses) + of_intercept)

    @cached_property
    def output(self) -> Array:
        """That of each coefficient."""
        return np.array([output for output, _ in self.owners], int)[self.group]

    @cached_property
    def places(self) -> tuple[Array, Array]:
        """The output of each coefficient of the terms, and its function among all of theirs."""
        output, term = np.array(self.pairs, int).reshape(-1, 2).T
        lengths = self.lengths[term]
        shift = offsets(self.lengths)[term] - offsets(lengths)
        return output.repeat(lengths), shift.repeat(lengths) + np.arange(lengths.sum())

    @property
    def n_core(self) -> int:
        return len(self.places[0])

    def __len__(self) -> int:
        return len(self.group)

    def laid_out(self, coef: Array) -> tuple[Array, Array]:
        """Return coefficients as (..., outputs, functions) and (..., levels, leading outputs)."""
        table = np.zeros((*coef.shape[:-1], self.n_outputs, self.lengths.sum()))
        table[..., *self.places] = coef[..., : self.n_core]
        shape = *coef.shape[:-1], sum(map(len, self.intercepts)), self.n_leading
        return table, coef[..., self.n_core :].reshape(shape)

    def sums(self, coefs: Array, bases: Bases) -> Array:
        """Add up the terms, for each of some coefficients: (those, outputs, rows)."""
        tables, levels = self.laid_out(coefs)
        table = tables.reshape(len(coefs) * self.n_outputs, -1)
        total = np.zeros((len(table), len(bases.X)))
        for terms, places in self._runs:
            functions = [*map(bases.fewest(terms), terms)]
            part = table[:, places] @ (np.vstack(functions) if len(terms) > 1 else functions[0])
            copies = total.reshape(len(table), len(bases.X) // max(n := part.shape[1], 1), n)
            copies += part[:, None]
        sums = total.reshape(len(coefs), self.n_outputs, -1)
        for term in self.intercepts:
            own, levels = np.split(levels, [len(term)], 1)
            at = term.places(bases.X)
            sums[:, : self.n_leading] += own.mT[..., at] * ((at >= 0) * term.factors(bases.X))
        return sums

    def variance(self, output: int, root: Array, bases: Bases) -> Array:
        """Return that of an output's sums, where the coefficients' covariance has a `root`."""
        alone = Predictor(intercepts=self.intercepts if output < self.n_leading else ())
        alone = alone.using([(0, term) for r, term in self.uses if r == output])
        moves = alone.sums(root[:, self.output == output], bases)[:, 0]
        return np.einsum("dr,dr->r", moves, moves)

    @cached_property
    def _runs(self) -> list[tuple[tuple[Term, ...], slice]]:
        """Terms that are multiplied at once, and their places. Short ones are copied together."""
        is_long, ends = self.lengths > 3, np.append(0, self.lengths.cumsum())
        starts = np.flatnonzero(is_long | np.append(True, is_long)[:-1]).tolist()
        runs = pairwise([*starts, len(self.terms)])
        return [(self.terms[first:last], slice(ends[first], ends[last])) for first, last in runs]

    def effects(self, coef: Array, bases: Bases) -> Iterator[tuple[Term, Array]]:
        """Yield each term with its part of the sums: (outputs, rows)."""
        table, levels = self.laid_out(coef)
        for start, term in zip(offsets(self.lengths), self.terms, strict=True):
            yield term, table[:, start : start + len(term)] @ bases(term)
        for term in self.intercepts:
            own, levels = np.split(levels, [len(term)])
            effect = own.T @ indicator_matrix(term, bases.X)
            yield term, np.pad(effect, ((0, self.n_outputs - self.n_leading), (0, 0)))

    def by_column(self, coef: Array, bases: Bases) -> Array:
        """Split the sums among the columns: (outputs, rows, columns). They share an interaction."""
        parts = np.zeros((self.n_outputs, *bases.X.shape))
        for term, effect in self.effects(coef, bases):
            for j in term.columns:
                parts[..., j] += effect / len(term.columns)
        return parts

    def sizes(self, coef: Array, bases: Bases, weight: Array) -> Array:
        """Return the variance of the terms that each column is in: (outputs, columns)."""
        sizes, share = np.zeros((self.n_outputs, bases.X.shape[1])), weight / weight.sum()
        for term, effect in self.effects(coef, bases):
            sizes[:, term.columns] += (effect**2 @ share - (effect @ share) ** 2).clip(0)[:, None]
        return sizes


def indicator_matrix(term: Indicators, X: Array) -> Matrix:
    """Return (levels, rows), with a one, or a slope's factor, for each row's level."""
    at = term.places(X)
    entries = (at >= 0) * term.factors(X), at.clip(0), np.arange(len(X) + 1)
    return sparse.csc_array(entries, (len(term), len(X)))


class DesignMatrix:
    """A predictor's functions and indicators at some rows, for work that visits them often."""

    def __init__(self, predictor: Predictor, bases: Bases, dtype: type = float) -> None:
        self.predictor, nothing = predictor, np.empty((0, len(bases.X)))
        self.functions: Array = np.vstack([nothing, *map(bases, predictor.terms)], dtype=dtype)
        each = [indicator_matrix(term, bases.X) for term in predictor.intercepts]
        self.indicators = sparse.vstack(each, "csr") if each else None

    def _held(self, dtype: type) -> Array:
        return self.functions if dtype is float else self.single

    def _of_terms(self, table: Array, dtype: type) -> Array:
        return table.astype(dtype) @ self._held(dtype)

    def _by_function(self, by_sum: Array, dtype: type) -> Array:
        return by_sum.astype(dtype, copy=False) @ self._held(dtype).T

    def times(self, coef: Array, dtype: type = float) -> Array:
        """Return the sums (outputs, rows)."""
        table, levels = self.predictor.laid_out(coef)
        sums = self._of_terms(table, dtype)
        if self.indicators is not None:
            sums[: levels.shape[1]] += (self.indicators.T @ levels).T
        return sums

    def pulled(self, by_sum: Array, dtype: type = float) -> Array:
        """Turn derivatives by the sums into derivatives by the coefficients."""
        core = self._by_function(by_sum, dtype)[self.predictor.places].astype(float)
        if self.indicators is None:
            return core
        return np.append(core, self.indicators @ by_sum[: self.predictor.n_leading].T)

    def hessian(
        self, weights: Array, own: Array | None = None, beside: Callable[[int], Array] | None = None
    ) -> Hessian:
        """Take second derivatives as `hessian_of` does, and return those by a point."""
        predictor, (output, function) = self.predictor, self.predictor.places
        at = [np.flatnonzero(output == r) for r in range(predictor.n_outputs)]
        blocks = [(places, self._taken(function[places])) for places in at]
        sizes = [*map(len, predictor.groups or predictor.intercepts[: int(predictor.is_coupled)])]
        levels = self.indicators, predictor.n_leading, sum(sizes)
        found = hessian_of(blocks, *levels, weights.astype(np.float32), own, beside)
        if len(sizes) < 2:
            return found
        return found._replace(ties=Ties.of(self.indicators, sizes, predictor.n_leading, weights))

    @cached_property
    def single(self) -> Array:
        """The functions in single precision, which does for a Hessian at half the cost."""
        return self.functions.astype(np.float32, copy=False)

    def _taken(self, functions: Array) -> Array:
        in_a_run = len(functions) and (np.diff(functions) == 1).all()
        return self.single[slice(functions[0], functions[-1] + 1) if in_a_run else functions]
