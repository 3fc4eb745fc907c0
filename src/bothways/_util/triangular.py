"""Batches of Cholesky factors."""

import numpy as np

from bothways._util.arrays import Array


def inverse_root(matrix: Array) -> Array:
    """Invert the Cholesky factors of positive-definite matrices (..., size, size).

    The result W is lower triangular, and W'W is the inverse of `matrix`.
    """
    return invert_lower(np.sqrt(matrix) if matrix.shape[-1] == 1 else np.linalg.cholesky(matrix))


def invert_lower(lower: Array) -> Array:
    """Invert lower-triangular matrices (..., size, size)."""
    size = lower.shape[-1]
    reciprocal = 1 / lower.diagonal(0, -2, -1)
    if size == 1:
        return reciprocal[..., None]
    if size > 96:  # by halves, at a sixth of the cost of a general inverse
        half, inverse = size // 2, np.zeros_like(lower)
        top = inverse[..., :half, :half] = invert_lower(lower[..., :half, :half])
        bottom = inverse[..., half:, half:] = invert_lower(lower[..., half:, half:])
        inverse[..., half:, :half] = -bottom @ (lower[..., half:, :half] @ top)
        return inverse
    unit = lower * reciprocal[..., None]  # a unit diagonal frees the result from the units
    if size > 32 or lower.size < 16 * size**3:
        return np.linalg.inv(unit) * reciprocal[..., None, :]
    # For many small matrices, substitution across the batch beats a LAPACK call for each.
    unit = np.moveaxis(unit, (-2, -1), (0, 1)).copy()
    inverse = np.zeros_like(unit)
    for i in range(size):
        inverse[i, :i] = -np.einsum("j...,jk...->k...", unit[i, :i], inverse[:i, :i])
        inverse[i, i] = 1
    return np.ascontiguousarray(np.moveaxis(inverse, (0, 1), (-2, -1))) * reciprocal[..., None, :]


def invert_stacked(matrices: Array) -> Array:
    """Invert positive-definite matrices (size, size, many), which may be overwritten."""
    size, _, count = matrices.shape
    if size > 24 or count < 2 * size:
        root = inverse_root(np.moveaxis(matrices, -1, 0))
        return np.moveaxis(root.mT @ root, 0, -1)
    # Bordering: each step extends the inverse of the leading block by one row and column.
    for i in range(size):
        leading, border = matrices[:i, :i], matrices[i, :i]
        slope = np.einsum("ijr,jr->ir", leading, border)
        matrices[i, i] = 1 / (matrices[i, i] - np.einsum("ir,ir->r", slope, border))
        matrices[i, :i] = matrices[:i, i] = -slope * matrices[i, i]
        leading -= slope[:, None] * matrices[i, :i]
    return matrices


def log_diagonal(matrix: Array) -> Array:
    """Return the log determinant of triangular matrices (..., size, size)."""
    return np.log(matrix.diagonal(0, -2, -1)).sum(-1)
