"""Which cell of a row is odd."""

import numpy as np

from bothways._inference.state import JointState
from bothways._util.arrays import Array


def odd_cells(state: JointState, sizes: Array, X: Array, y: Array) -> Array:
    """Return each cell's p-value. An impossible cell gets 0, and says nothing of the others."""
    pvalues, X = np.where(np.isnan(X), np.nan, 0), X.copy()
    if (rows := np.flatnonzero(_impossible(state, X, y))).size:
        cells, labels, columns = X[rows], y[rows], np.arange(X.shape[1])
        for j in columns:
            alone, rest = (
                np.where(columns == j, cells, np.nan),
                np.where(columns == j, np.nan, cells),
            )
            X[rows[_impossible(state, alone, labels) | ~_impossible(state, rest, labels)], j] = (
                np.nan
            )
        X[rows[_impossible(state, X[rows], labels)]] = np.nan
    if (rows := np.flatnonzero(~np.isnan(X).all(1))).size:
        found = state.cell_pvalues(X[rows], y[rows], sizes).clip(0, 1)
        pvalues[rows] = np.where(np.isnan(X[rows]), pvalues[rows], found)
    return pvalues


def _impossible(state: JointState, X: Array, y: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return ~(state.log_density(X, y) > -np.inf)
