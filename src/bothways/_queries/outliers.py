"""Which rows are odd, and which of their cells."""

import numpy as np

from bothways._data.encoding import Encoded
from bothways._queries.distribution import RowDistribution
from bothways._queries.questions import JointFit
from bothways._util.arrays import WORK_CELLS, Array, dense, require_room, row_blocks
from bothways._util.messages import progress, warn

_MANY_COLUMNS, _ROWS_PER_COLUMN = 10, 16


def odd_rows(fit: JointFit, encoded: Encoded, labels: Array) -> Array:
    """Return each row's p-value."""
    if not encoded.n_rows:
        return np.empty(0)
    n_binned, n_rows = len(fit.state.features.steps), fit.schema.n_rows
    if n_binned >= _MANY_COLUMNS and n_rows < _ROWS_PER_COLUMN * n_binned:
        warn(
            f"{n_binned} binned columns were learnt from {n_rows} rows, so ordinary new rows "
            "get p-values that are too low. Use them only to rank rows."
        )
    return np.where(encoded.unseen_rows, 0, fit.state.outlier_pvalues(encoded[:], labels))


def odd_cells(fit: JointFit, encoded: Encoded, labels: Array) -> Array:
    """Return each cell's p-value: NaN at a gap, and 0 for a level that training never saw."""
    schema, state = fit.schema, fit.state
    require_room((encoded.n_rows, schema.n_columns), "The explanation", "Pass fewer rows.")
    pvalues = np.empty((encoded.n_rows, schema.n_columns))
    width = schema.n_columns * len(fit.target.classes)
    blocks = list(row_blocks(encoded.n_rows, max(state.cells_per_row, width), WORK_CELLS))
    for rows in progress(blocks, "Judging cells", len(blocks)):
        pvalues[rows] = _odd_cells(state, schema.sizes, dense(encoded[rows]), labels[rows])
    for j, rows_of_unseen in encoded.unseen_cells.items():
        pvalues[rows_of_unseen, j] = 0
    return pvalues


def _odd_cells(state: RowDistribution, sizes: Array, X: Array, y: Array) -> Array:
    """Return each cell's p-value. An impossible cell gets 0, and says nothing of the others."""
    pvalues, X = np.where(np.isnan(X), np.nan, 0), X.copy()
    if (rows := np.flatnonzero(_impossible(state, X, y))).size:
        cells, labels, columns = X[rows], y[rows], np.arange(X.shape[1])
        for j in columns:
            alone = _impossible(state, np.where(columns == j, cells, np.nan), labels)
            rest = _impossible(state, np.where(columns == j, np.nan, cells), labels)
            X[rows[alone | ~rest], j] = np.nan
        X[rows[_impossible(state, X[rows], labels)]] = np.nan
    if (rows := np.flatnonzero(~np.isnan(X).all(1))).size:
        found = state.cell_pvalues(X[rows], y[rows], sizes).clip(0, 1)
        pvalues[rows] = np.where(np.isnan(X[rows]), pvalues[rows], found)
    return pvalues


def _impossible(state: RowDistribution, X: Array, y: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return ~(state.log_density(X, y) > -np.inf)
