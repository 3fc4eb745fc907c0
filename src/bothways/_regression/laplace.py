"""The Laplace approximation, where one column may have very many levels.

No row has two of them, so their part of the Hessian is block diagonal, and is eliminated at a cost
that is linear in their number. The other coefficients are the core.
"""

from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from bothways._regression.hessian import Hessian
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, row_blocks
from bothways._util.triangular import inverse_root


class Laplace:
    """A root R of the covariance R R'. A point holds the core, and then level after level."""

    def __init__(self, hessian: Hessian, precision: Array) -> None:
        core, across, levels, _ = hessian
        self._n_core, self._level_shape, self._n_coupled = len(core), levels.shape[:2], len(across)
        of_core, of_levels = self._parts(precision)
        self._levels = inverse_root(levels + of_levels[..., None] * np.eye(levels.shape[1]))
        self._coupling = (self._levels[: len(across)] @ across).reshape(-1, len(core))
        core = core + np.diag(of_core)
        self._core = inverse_root(core - self._coupling.T @ self._coupling if len(across) else core)

    def _parts(self, points: Array) -> tuple[Array, Array]:
        core, levels = points[..., : self._n_core], points[..., self._n_core :]
        return core, levels.reshape(*points.shape[:-1], *self._level_shape)

    def _joined(self, core: Array, levels: Array) -> Array:
        return np.concatenate([core, levels.reshape(*core.shape[:-1], prod(self._level_shape))], -1)

    def colour(self, standard: Array) -> Array:
        """Multiply by R."""
        core, levels = self._parts(standard)
        core, levels = core @ self._core, levels.copy()
        coupled = levels[..., : self._n_coupled, :]
        coupled -= (core @ self._coupling.T).reshape(coupled.shape)
        return self._joined(core, np.einsum("gab,...ga->...gb", self._levels, levels))

    def whiten(self, gradient: Array) -> Array:
        """Multiply by R'."""
        core, levels = self._parts(gradient)
        levels = np.einsum("gab,...gb->...ga", self._levels, levels)
        core = (
            core - levels[..., : self._n_coupled, :].reshape(*core.shape[:-1], -1) @ self._coupling
        )
        return self._joined(core @ self._core.T, levels)

    def solve(self, gradient: Array) -> Array:
        return self.colour(self.whiten(gradient))

    @cached_property
    def _levels_by_core(self) -> Array:
        shape = self._n_coupled, self._level_shape[1], len(self._core)
        return -self._levels[: shape[0]].mT @ (self._coupling @ self._core.T).reshape(shape)

    @cached_property
    def variances(self) -> Array:
        levels = np.square(self._levels).sum(1)
        levels[: self._n_coupled] += np.square(self._levels_by_core).sum(2)
        return self._joined(np.einsum("ij,ij->j", self._core, self._core), levels)

    def core_root(self) -> Array:
        """Return points whose outer products add up to the covariance of the core."""
        return self._joined(self._core, np.zeros((len(self._core), *self._level_shape)))

    def covariances_of_sums(self, functions: Matrix, indicators: Matrix | None) -> Array:
        """Return (rows, outputs, outputs), where all outputs have the same functions.

        Those are (functions, rows), and the indicators (levels, rows).
        """
        (n_levels, n_outputs), size = self._level_shape, len(self._core)
        by_function = np.hstack(np.split(self._core.T, n_outputs)).astype(functions.dtype)
        by_level = self._levels_by_core.reshape(-1, n_outputs * size).astype(functions.dtype)
        found = np.zeros((functions.shape[1], n_outputs, n_outputs))
        if indicators is not None:
            own = (self._levels.mT @ self._levels).reshape(n_levels, n_outputs**2)
            found += (indicators.T**2 @ own).reshape(found.shape)
        for rows in row_blocks(len(found), n_outputs * size, WORK_CELLS):
            root = dense(functions[:, rows].T @ by_function)
            if indicators is not None:
                root += indicators[: self._n_coupled, rows].T.astype(root.dtype) @ by_level
            root = root.reshape(-1, n_outputs, size)
            found[rows] += np.einsum("nak,nbk->nab", root, root)
        return found


class NestedLaplace(Laplace):
    """That of a regression whose first levels are tied, as nested groups are."""

    def __init__(self, hessian: Hessian, precision: Array) -> None:
        core, across, levels, ties = hessian
        self._n_core, self._level_shape, size = len(core), levels.shape[:2], len(ties.stage)
        of_core, of_ties, of_rest = np.split(precision, [len(core), len(core) + size])
        rest = (hessian.diagonal[len(core) + size :] + of_rest) ** -0.5
        self._root = sparse.block_diag([ties.root(of_ties), sparse.diags_array(rest)], "csr")
        self._coupling = self._root[:, :size] @ across.reshape(size, -1)
        self._core = inverse_root(core + np.diag(of_core) - self._coupling.T @ self._coupling)

    def colour(self, standard: Array) -> Array:
        core = standard[..., : self._n_core] @ self._core
        levels = (standard[..., self._n_core :] - core @ self._coupling.T) @ self._root
        return np.concatenate([core, levels], -1)

    def whiten(self, gradient: Array) -> Array:
        levels = gradient[..., self._n_core :] @ self._root.T
        core = (gradient[..., : self._n_core] - levels @ self._coupling) @ self._core.T
        return np.concatenate([core, levels], -1)

    @cached_property
    def _levels_by_core(self) -> Array:
        return -self._root.T @ (self._coupling @ self._core.T)

    @cached_property
    def variances(self) -> Array:
        levels = (self._root**2).sum(0) + np.square(self._levels_by_core).sum(1)
        return np.append(np.square(self._core).sum(0), levels)

    def covariances_of_sums(self, functions: Matrix, indicators: Matrix | None) -> Array:
        """Do so for one output."""
        assert indicators is not None
        by_core = functions.T @ self._core.T + indicators.T @ self._levels_by_core
        return (np.square(by_core).sum(1) + ((self._root @ indicators) ** 2).sum(0))[:, None, None]


def few_directions(size: int, most: int = 256) -> Array:
    """Return rows whose outer products add up to the identity: exactly or, if many, on average.

    Times a root of a covariance, they keep any standard error to within 1 / sqrt(2 most).
    """
    if size <= most:
        return np.eye(size)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (most, size))
    return signs / np.sqrt(most)
