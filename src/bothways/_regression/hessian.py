"""The Hessian of a likelihood that depends on its coefficients through a few sums in each row."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bothways._util.arrays import Array, Matrix, dense


class Hessian(NamedTuple):
    """Its parts, where a column has very many levels. Those beyond `across` count as uncoupled."""

    core: Array  # (core, core)
    across: Array  # (the first levels, outputs, core)
    levels: Array  # (levels, outputs, outputs)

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
