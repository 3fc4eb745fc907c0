"""The Laplace approximation of a logistic regression."""

import numpy as np
from scipy import sparse

from bothways._logistic.objective import Objective, gram, row_curvatures
from bothways._regression.laplace import Curvature, Laplace
from bothways._util.arrays import WORK_CELLS, Array, dense, row_blocks, take_rows

MAX_CORE = 8192


class Split:
    """A model's standardised terms, as the core and the marks of its largest column."""

    def __init__(self, objective: Objective) -> None:
        model = objective.model
        self.model, self.weight = model, objective.held.weight
        self.marked = model.many_levels[0] if model.many_levels else np.empty(0, int)
        self.core = np.setdiff1d(np.arange(model.shape[1]), self.marked)
        if (size := len(self.core) * model.shape[0]) > MAX_CORE:
            raise ValueError(
                f"Apart from its column of most levels the model has {size:,} coefficients, and "
                f"with smooth or groups the limit is {MAX_CORE:,}. Name fewer columns in them."
            )
        self.terms = objective.standardised_terms(self.core)
        self.marks = sparse.csr_array(objective.held.X[:, self.marked]) / model.scale[self.marked]

    def curvature(self, probability: Array) -> Curvature:
        """Return the likelihood's Hessian: of the core, across, and of each level."""
        n_contrasts, size, n_levels = self.model.shape[0], len(self.core), len(self.marked)
        core = np.zeros((n_contrasts, size, n_contrasts, size))
        across = np.empty((n_levels, n_contrasts, n_contrasts, size))
        levels = np.empty((n_levels, n_contrasts, n_contrasts))
        for a, b, by_row in row_curvatures(self.model.basis, probability, self.weight):
            for rows in row_blocks(
                len(by_row), 0 if sparse.issparse(self.terms) else size, WORK_CELLS
            ):
                core[a, :, b] += gram(take_rows(self.terms, rows), by_row[rows], positive=a == b)
            core[b, :, a] = core[a, :, b]
            if n_levels:
                across[:, a, b] = across[:, b, a] = dense((self.marks.T * by_row) @ self.terms)
                levels[:, a, b] = levels[:, b, a] = by_row @ self.marks**2
        flat = n_contrasts * size
        return Curvature(
            core.reshape(flat, flat), across.reshape(n_levels, n_contrasts, flat), levels
        )


class LogitLaplace(Laplace):
    """Over points (..., contrasts, terms + 1)."""

    def __init__(self, split: Split, curvature: Curvature, precision: Array) -> None:
        self.split = split
        super().__init__(curvature, np.broadcast_to(precision, split.model.shape))

    def _parts(self, points: Array) -> tuple[Array, Array]:
        core = points[..., self.split.core].reshape(*points.shape[:-2], -1)
        return core, points[..., self.split.marked].mT

    def _joined(self, core: Array, levels: Array) -> Array:
        points = np.empty((*core.shape[:-1], *self.split.model.shape))
        points[..., self.split.core] = core.reshape(*points.shape[:-1], -1)
        points[..., self.split.marked] = levels.mT
        return points

    def score_covariances(self) -> Array:
        """Return the covariance of each row's scores: (rows, contrasts, contrasts)."""
        split, (n_levels, n_contrasts), size = self.split, self._levels.shape[:2], len(self._core)
        by_term = (
            self._core.T.reshape(n_contrasts, -1, size)
            .swapaxes(0, 1)
            .reshape(-1, n_contrasts * size)
        )
        by_level = self._levels_by_core.reshape(n_levels, n_contrasts * size)
        of_level = split.marks**2 @ (self._levels.mT @ self._levels).reshape(
            n_levels, n_contrasts**2
        )
        found = of_level.reshape(-1, n_contrasts, n_contrasts)
        for rows in row_blocks(len(found), n_contrasts * size, WORK_CELLS):
            root = take_rows(split.terms, rows) @ by_term + take_rows(split.marks, rows) @ by_level
            root = root.reshape(-1, n_contrasts, size)
            found[rows] += np.einsum("nak,nbk->nab", root, root)
        return found
