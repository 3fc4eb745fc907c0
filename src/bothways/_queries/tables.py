"""New rows, and tables with their gaps filled."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.decoding import as_held, decode
from bothways._data.incomplete import Incomplete, describe
from bothways._data.region import Region
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._queries.events import draw_labels, only_class
from bothways._queries.imputation import best_guess
from bothways._queries.questions import JointFit, read_condition
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, row_blocks


def draw_rows(
    fit: JointFit, n: int | None, given: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Draw rows within an event, or complete a table."""
    schema, target = fit.schema, fit.target
    if n is not None and not (isinstance(n, Integral) and n >= 1):
        raise ValueError(f"n must be a whole number, 1 or more; got {n!r}.")
    if given is not None and not isinstance(given, Mapping):
        table = Incomplete.read(given, schema, target, partial=True)
        if n is not None and n != len(table.y):
            raise ValueError(f"n is {n}, but given is a table of {len(table.y)} rows.")
        X, y = _fill(fit, table, _held(fit.schema, fit.state.completer(rng)))
        return table.write(X), target.decode(y, table.encoded.index)

    event, _ = read_condition(fit, given)
    state = fit.state.restricted(event.region)
    complete = _held(schema, state.completer(rng, (event.X, only_class(event))), event.region)
    labels = draw_labels(state, event, n or 1, rng)
    blocks = (labels[rows] for rows in row_blocks(n or 1, schema.n_columns, WORK_CELLS))
    X, y = _join((complete(event.X.repeat(len(y), 0), y) for y in blocks), schema.is_sparse)
    return decode(X, schema), target.decode(y)


def imputed(fit: JointFit, X: Any, y: Any) -> Any:
    """Fill each gap with its best guess."""
    table = Incomplete.read(X, fit.schema, fit.target, y)
    guess = partial(best_guess, fit.state, fit.schema.sizes)
    return table.write(_fill(fit, table, lambda x, labels: (guess(x, labels), labels))[0])


def _held(schema: Schema, draw: Complete, region: Region | None = None) -> Complete:
    def complete(X: Array, y: Array) -> Row:
        filled, y = draw(X, y)
        return as_held(filled, np.isnan(X), schema, region), y

    return complete


def _fill(fit: JointFit, table: Incomplete, complete: Complete) -> tuple[Matrix, Array]:
    """Complete the rows that have something unknown, a block at a time."""
    schema, state = fit.schema, fit.state

    def block(rows: slice) -> tuple[Array, Array]:
        X, y = dense(table.encoded[rows]).copy(), table.y[rows].copy()
        open_rows = np.flatnonzero(
            np.isnan(X[:, ~schema.empty]).any(1) | ((y < 0) & table.open_labels)
        )
        if open_rows.size:
            possible = state.log_density(X[open_rows], y[open_rows]) > -np.inf
            if not possible.all():
                row = open_rows[possible.argmin()]
                found = describe(X[row], y[row], schema, fit.target)
                raise ValueError(
                    f"Row {rows.start + row} ({found}) is impossible: it has probability zero."
                )
            X[open_rows], y[open_rows] = complete(X[open_rows], y[open_rows])
        return X, y

    cells = max(state.cells_per_row, schema.n_columns * len(fit.target.classes))
    blocks = list(row_blocks(len(table.y), cells, WORK_CELLS)) or [slice(0, 0)]
    return _join(map(block, blocks), table.table.is_sparse)


def _join(blocks: Any, as_sparse: bool) -> tuple[Matrix, Array]:
    X, y = zip(*((sparse.csr_array(x) if as_sparse else x, y) for x, y in blocks), strict=True)
    return sparse.vstack(X, format="csr") if as_sparse else np.vstack(X), np.concatenate(y)
