"""The Hessian of a likelihood that depends on its coefficients through a few sums in each row."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bothways._util.arrays import Array, Matrix, dense


@dataclass(frozen=True)
class Ties:
    """The Hessian among the effects of nested groups. No row is in two effects of one `stage`."""

    matrix: Matrix
    stage: Array

    @classmethod
    def of(cls, indicators: Matrix, sizes: Sequence[int], n_leading: int, weights: Array) -> "Ties":
        own, unit = indicators[: sum(sizes)], np.eye(n_leading)
        parts = (
            sparse.kron((own * weights[a, b]) @ own.T, np.outer(unit[a], unit[b]), "csr")
            for a, b in np.ndindex(unit.shape)
        )
        stage = np.arange(len(sizes) * n_leading).reshape(len(sizes), -1).repeat(sizes, 0)
        return cls(reduce(operator.add, parts), stage.ravel())

    def root(self, precision: Array) -> Matrix:
        """Return W, where W'W is the covariance. Eliminated from the innermost, it stays sparse."""
        matrix = self.matrix + sparse.diags_array(precision)
        root = sparse.csr_array(matrix.shape)
        for stage in np.unique(self.stage):
            own = sparse.diags_array(1.0 * (self.stage == stage))
            own = own - (own @ matrix @ root.T) @ root
            pivots = ((own @ matrix) * own).sum(1)
            root = root + sparse.diags_array(np.where(pivots > 0, pivots, 1) ** -0.5) @ own
        return root

    def __add__(self, other: "Ties") -> "Ties":
        return Ties(self.matrix + other.matrix, self.stage)


class Hessian(NamedTuple):
    """Its parts, where a column has very many levels. Those beyond `across` count as uncoupled."""

    core: Array  # (core, core)
    across: Array  # (the first levels, outputs, core)
    levels: Array  # (levels, outputs, outputs)
    ties: Any = 0  # `Ties`, where the first levels are those of several terms

    @property
    def diagonal(self) -> Array:
        return np.append(self.core.diagonal(), self.levels.diagonal(0, 1, 2))


def gram(first: Matrix, weight: Array, second: Matrix | None = None) -> Array:
    """Return first diag(weight) second', of (functions, rows). Alone, `weight` is not negative."""
    if second is None and not sparse.issparse(first):
        scaled = first * np.sqrt(weight.clip(0))
        return scaled @ scaled.T  # BLAS does a symmetric product in half the time
    return dense((first * weight) @ (first if second is None else second).T)


def hessian_of(
    blocks: Sequence[tuple[Array, Matrix]],
    indicators: Matrix | None,
    n_leading: int,
    n_coupled: int,
    weights: Array,
    own: Array | None = None,
    beside: Callable[[int], Array] | None = None,
) -> Hessian:
    """Add up the rows.

    Each output has a block: the places of its coefficients, and their functions (functions, rows).
    The first `n_leading` also have the `indicators` (levels, rows). Second derivatives by the sums
    are the `weights` (outputs, outputs, rows). A likelihood's own parameters lead the core: their
    Hessian is `own`, and their derivatives `beside` an output are (parameters, rows).
    """
    n_own = 0 if own is None else len(own)
    at, functions = [n_own + places for places, _ in blocks], [block for _, block in blocks]
    core = np.zeros((n_own + sum(map(len, at)),) * 2)
    across = np.zeros((n_coupled, n_leading, len(core)))
    levels = np.zeros((0 if indicators is None else indicators.shape[0], n_leading, n_leading))
    for a, b in combinations_with_replacement(range(len(at)), 2):
        block = gram(functions[a], weights[a, b], None if a == b else functions[b])
        core[np.ix_(at[a], at[b])], core[np.ix_(at[b], at[a])] = block, block.T
    coupled = indicators[:n_coupled] if indicators is not None and n_coupled else None
    for a, places in enumerate(at):
        if own is not None and beside is not None:
            with_own = beside(a).T.astype(weights.dtype)
            core[:n_own, :n_own], core[places, :n_own] = own, functions[a] @ with_own
            core[:n_own, places] = core[places, :n_own].T
            if coupled is not None and a < n_leading:
                across[:, a, :n_own] = coupled @ with_own
        if indicators is not None and a < n_leading:
            levels[:, a] = indicators**2 @ weights[a, :n_leading].T
            for b in range(len(at) if coupled is not None else 0):
                across[:, a, at[b]] = gram(coupled, weights[a, b], functions[b])
    return Hessian(core, across, levels)
