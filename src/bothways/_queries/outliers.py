"""Which rows are odd, and which of their cells."""

import numpy as np

from bothways._data.encoding import Encoded
from bothways._queries.distribution import RowDistribution
from bothways._queries.questions import JointFit
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Matrix,
    dense,
    hiding,
    level_codes,
    require_room,
    row_blocks,
)
from bothways._util.messages import progress, warn

_MANY_COLUMNS, _ROWS_PER_COLUMN = 10, 16


def odd_rows(fit: JointFit, encoded: Encoded, labels: Array) -> Array:
    """Return each row's p-value."""
    if not encoded.n_rows:
        return np.empty(0)
    n_binned, n_rows = len(fit.state.features.steps), fit.schema.n_rows
    if not fit.state.held_out and n_binned >= max(_MANY_COLUMNS, n_rows // _ROWS_PER_COLUMN + 1):
        warn(
            f"{n_binned} binned columns were learnt from {n_rows} rows, so ordinary new rows "
            "get p-values that are too low. Use them only to rank rows."
        )
    pvalues = fit.state.outlier_pvalues(_to_judge(fit, encoded, slice(None)), labels)
    for j, share in _unjudged(fit.state, encoded).items():
        pvalues = np.where(encoded.unseen_cells[j], np.minimum(pvalues, share), pvalues)
    return pvalues


def _unjudged(state: RowDistribution, encoded: Encoded) -> dict[int, float]:
    """Return the chance of a new level, in the columns where no rare one stands in for it."""
    columns = encoded.unseen_cells.keys() - state.features.novelties.keys()
    return {j: state.new_level_shares.get(j, 0) for j in columns}


def odd_cells(fit: JointFit, encoded: Encoded, labels: Array) -> Array:
    """Return each cell's p-value: NaN at a gap, and 0 for a new level where none is expected."""
    schema, state = fit.schema, fit.state
    require_room((encoded.n_rows, schema.n_columns), "The explanation", "Pass fewer rows.")
    pvalues = np.empty((encoded.n_rows, schema.n_columns))
    width = schema.n_columns * len(fit.target.classes)
    blocks = list(row_blocks(encoded.n_rows, max(state.cells_per_row, width), WORK_CELLS))
    for rows in progress(blocks, "Judging cells", len(blocks)):
        X = dense(_to_judge(fit, encoded, rows))
        pvalues[rows] = _odd_cells(state, schema.sizes, X, labels[rows])
    for j, share in _unjudged(state, encoded).items():
        pvalues[encoded.unseen_cells[j], j] = share
    return pvalues


def log_novelty(state: RowDistribution, encoded: Encoded) -> Array:
    """Return the log chance that a row has new levels where each of these has."""
    total, shares = np.zeros(encoded.n_rows), state.new_level_shares
    for j, new in encoded.unseen_cells.items():
        total[new] += np.log(shares[j]) if j in shares else -np.inf
    return total


def _to_judge(fit: JointFit, encoded: Encoded, rows: slice) -> Matrix:
    """Return rows with a rare level for each new one, and a drawn value for each imputed mean."""
    if not (features := fit.state.features).need_a_sample:
        return encoded[rows]
    X = dense(encoded[rows]).copy()
    for j, novelty in features.novelties.items():
        new = np.append(novelty.unseen, False)[level_codes(X[:, j])]
        if j in encoded.unseen_cells:
            new |= encoded.unseen_cells[j][rows]
        X[new, j] = novelty.stand_in
    dates = X[:, list(fit.schema.dates)]  # imputed ones keep their step
    for at, constants in features.located_constants():
        X[:, at] = constants.as_drawn(X[:, at])
    X[:, list(fit.schema.dates)] = dates
    return X


def _odd_cells(state: RowDistribution, sizes: Array, X: Array, y: Array) -> Array:
    """Return each cell's p-value. An impossible cell gets 0, and says nothing of the others."""
    pvalues, X = np.where(np.isnan(X), np.nan, 0), X.copy()
    if (rows := np.flatnonzero(_impossible(state, X, y))).size:
        cells, labels, columns = X[rows], y[rows], np.arange(X.shape[1])
        for j in columns:
            alone = _impossible(state, np.where(columns == j, cells, np.nan), labels)
            rest = _impossible(state, hiding(cells, j), labels)
            X[rows[alone | ~rest], j] = np.nan
        X[rows[_impossible(state, X[rows], labels)]] = np.nan
    if (rows := np.flatnonzero(~np.isnan(X).all(1))).size:
        found = state.cell_pvalues(X[rows], y[rows], sizes).clip(0, 1)
        pvalues[rows] = np.where(np.isnan(X[rows]), pvalues[rows], found)
    return pvalues


def _impossible(state: RowDistribution, X: Array, y: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return ~state.is_possible(X, y)
