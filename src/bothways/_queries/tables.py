"""New rows, and tables with their gaps filled."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.containers import whole_limits
from bothways._data.decoding import as_held, decode
from bothways._data.event import Event
from bothways._data.fresh import new_subjects
from bothways._data.incomplete import Incomplete, spelt_row
from bothways._data.region import Region
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._data.target import warn_if_shuffled
from bothways._queries.events import draw_labels, only_class
from bothways._queries.imputation import best_guess
from bothways._queries.questions import JointFit, read_condition
from bothways._queries.shifts import Shift, read_where
from bothways._util.arguments import read_count
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, row_blocks
from bothways._util.messages import listed, progress

STRATEGIES = ("mean", "median", "draw")
_DIGESTED = 100  # rows


def draw_rows(
    fit: JointFit, n: int | None, given: Any, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Draw rows within an event, or complete a table."""
    schema, target = fit.schema, fit.target
    if given is None or isinstance(given, Mapping):
        X, y, event = new_rows(fit, n, given, rng)
        fresh = new_subjects(schema, len(y), event.columns)
        return decode(X, schema, instead=fresh), target.decode(y)
    table = Incomplete.read(given, schema, target, partial=True)
    if n is not None and read_count("n", n) != len(table.y):
        raise ValueError(f"n is {n}, but given is a table of {len(table.y)} rows.")
    fit = _filling(fit, table)
    X, y = _fill(fit, table, _held(fit.schema, fit.state.completer(rng)))
    fit.state.remark_on_filling(table, X)
    return table.write(X), target.decode(y, table.encoded.index)


def new_rows(
    fit: JointFit, n: int | None, given: Any, rng: np.random.Generator
) -> tuple[Matrix, Array, Event]:
    """Draw encoded rows, and their labels, within the event that a dict describes."""
    schema, n = fit.schema, 1 if n is None else read_count("n", n)
    event, _ = read_condition(fit, given)
    state = fit.state.restricted(event.region)
    complete = _held(schema, state.completer(rng, (event.X, only_class(event))), event.region)
    labels = draw_labels(state, event, n, rng)
    blocks = (labels[rows] for rows in row_blocks(n, schema.n_columns, WORK_CELLS))
    return *_join((complete(event.X.repeat(len(y), 0), y) for y in blocks), schema.is_sparse), event


def read_strategy(strategy: Any) -> str:
    """Check the name of a way to fill gaps."""
    if not (isinstance(strategy, str) and strategy in STRATEGIES):
        raise ValueError(f"strategy must be one of {listed(STRATEGIES)}; got {strategy!r}.")
    return strategy


def imputed(fit: JointFit, X: Any, y: Any, strategy: Any, rng: np.random.Generator) -> Any:
    """Fill each gap with its best guess, or with a draw."""
    strategy, table = read_strategy(strategy), Incomplete.read(X, fit.schema, fit.target, y)
    fit.state.remark_on_filling(table, cells := filled_cells(fit, table, strategy, rng))
    return table.write(cells, keeps_dtypes=strategy == "median")


def filled_cells(
    fit: JointFit, table: Incomplete, strategy: str, rng: np.random.Generator
) -> Matrix:
    """Return a table's encoded cells. A median is whole where its column's dtype is."""
    fit = _filling(fit, table)
    schema, state = fit.schema, fit.state
    is_whole = [
        j not in schema.dates and any(map(whole_limits, (str(own), known)))
        for j, (own, known) in enumerate(zip(table.table.dtypes, schema.dtypes, strict=True))
        if strategy == "median"
    ]

    def guess(X: Array, y: Array) -> Row:
        found = best_guess(state, schema, X, y, strategy)
        return np.where(np.isnan(X) & (is_whole or False), np.rint(found), found), y

    if strategy == "draw":  # one seed must not give every table, or single row, the same noise
        first = np.nan_to_num(dense(table.encoded[:_DIGESTED]), nan=np.inf)
        rng = np.random.default_rng([int(rng.integers(2**63)), zlib.crc32(first.tobytes())])
    complete = state.completer(rng) if strategy == "draw" else guess
    return _fill(fit, table, complete if strategy == "mean" else _held(schema, complete))[0]


def imputations(
    fit: JointFit, X: Any, y: Any, m: Any, shift: Any, where: Any, rng: np.random.Generator
) -> list[Any]:
    """Complete a table m times, each from its own draw of the parameters."""
    table = Incomplete.read(X, fit.schema, fit.target, y)
    warn_if_shuffled(X, where=where)
    fit, shift, tables = _filling(fit, table), Shift.read(shift, table, fit.state.steps), []
    rows = read_where(where, len(table.y), shift)

    def filled(shift: Shift, rng: np.random.Generator) -> Matrix:
        return _fill(fit, table, _held(fit.schema, fit.state.imputer(rng, shift)))[0]

    for k in progress(range(read_count("m", m)), "Imputations", m):
        if rows.all():
            cells = filled(shift, rng)
        else:  # one seed gives both the same parameters
            seed, both = rng.integers(2**63), (shift, Shift({}, {}))
            cells = np.where(rows, *(dense(filled(s, np.random.default_rng(seed))) for s in both))
        if not k:
            fit.state.remark_on_filling(table, cells)
        tables.append(table.write(cells))
    return tables


def _filling(fit: JointFit, table: Incomplete) -> JointFit:
    return replace(fit, state=fit.state.filling_in(table))


def _held(schema: Schema, draw: Complete, region: Region | None = None) -> Complete:
    def complete(X: Array, y: Array) -> Row:
        filled, y = draw(X, y)
        return as_held(filled, np.isnan(X), schema, region), y

    return complete


def _fill(fit: JointFit, table: Incomplete, complete: Complete) -> tuple[Matrix, Array]:
    """Complete the rows that have something unknown, a block at a time."""
    schema, state = fit.schema, fit.state
    if state.takes_whole_table:
        X, y = complete(table.encoded[:], table.y)
        return without_pooled(schema, X), y

    def block(rows: slice) -> tuple[Array, Array]:
        X, y = dense(table.encoded[rows]).copy(), table.y[rows].copy()
        open_rows = np.flatnonzero(
            np.isnan(X[:, ~schema.empty]).any(1) | ((y < 0) & table.open_labels)
        )
        if open_rows.size:
            require_possible(fit, X[open_rows], y[open_rows], rows.start + open_rows)
            X[open_rows], y[open_rows] = complete(X[open_rows], y[open_rows])
        return without_pooled(schema, X), y

    cells = max(state.cells_per_row, schema.n_columns * len(fit.target.classes))
    blocks = list(row_blocks(len(table.y), cells, WORK_CELLS)) or [slice(0, 0)]
    return _join(map(block, blocks), table.table.is_sparse)


def without_pooled(schema: Schema, X: Array) -> Array:
    """Empty the cells that hold no name that could be written, in place."""
    for j, pooled in schema.pooled.items():
        X[X[:, j] == pooled, j] = np.nan
    return X


def require_possible(fit: JointFit, X: Array, y: Array, positions: Array) -> None:
    """Refuse rows that nothing can be conditioned on."""
    if not (possible := fit.state.is_possible(X, y)).all():
        found = spelt_row(X[row := possible.argmin()], y[row], fit.schema, fit.target)
        raise ValueError(f"Row {positions[row]} ({found}) is impossible: it has probability zero.")


def _join(blocks: Any, as_sparse: bool) -> tuple[Matrix, Array]:
    X, y = zip(*((sparse.csr_array(x) if as_sparse else x, y) for x, y in blocks), strict=True)
    return sparse.vstack(X, format="csr") if as_sparse else np.vstack(X), np.concatenate(y)
