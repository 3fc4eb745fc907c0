"""Quantiles of a column of numbers in each row: from exact tail masses, or from completions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from bothways._data.event import Event
from bothways._data.region import Spans
from bothways._data.schema import Schema
from bothways._queries.distribution import FOR_A_QUESTION, RowDistribution
from bothways._queries.events import classes_within, log_mass
from bothways._util.arrays import Array, column_quantiles

_DEEPEST, _GRID_DRAWS = 64, 2048
_OF_A_ROW, _OF_A_QUESTION = 0.02, 1e-5  # shares that are interpolated over
_FAR = 4.0 ** np.arange(-1, 9)  # times the span of a column's own draws


def row_quantiles(
    state: RowDistribution,
    schema: Schema,
    X: Array,
    y: Array,
    columns: Array,
    levels: Array,
    n: int,
) -> Array:
    """Return (levels, rows, columns) at the gaps: exactly, or else from about n completions."""
    if not all(_has_tails(state, j, X) for j in columns.tolist()):
        parts = ((p.rows, p.cells, p.weight) for p in state.weighted_completions(X, y, n))
        return _among(parts, len(X), columns, levels)
    found = np.full((len(levels), len(X), len(columns)), np.nan)
    draws, evidence = state.seeded_rows(X, _GRID_DRAWS)[0], state.log_density(X, y)

    def below(j: int, gaps: Array, value: float, some: Array) -> Array:
        part, rows = state.restricted(_up_to(j, value)), gaps[some]
        return np.exp(part.log_density(X[rows], y[rows]) - evidence[rows])

    for k, j in enumerate(columns.tolist()):
        gaps, grid = np.flatnonzero(np.isnan(X[:, j])), draws[:, j]
        step, share = step_of(state, schema, j, grid), partial(below, j, gaps)
        found[:, gaps, k] = _bisected(share, len(gaps), levels, grid, step, _OF_A_ROW)
    return found


def event_quantiles(
    state: RowDistribution, schema: Schema, event: Event, j: int, levels: Array
) -> Array:
    """Return (levels,) within an event."""
    if not np.isnan(event.X[0, j]):
        return event.X[0, j].repeat(len(levels))
    if _has_tails(state, j, event.X):
        evidence, grid = log_mass(state, event), state.seeded_rows(event.X, _GRID_DRAWS)[0][:, j]

        def below(value: float, _: Array) -> Array:
            tail = Event(np.full_like(event.X, np.nan), _up_to(j, value), event.classes)
            return np.exp(log_mass(state, event & tail) - evidence)

        step = step_of(state, schema, j, grid)
        return _bisected(below, 1, levels, grid, step, _OF_A_QUESTION)[:, 0]
    (X, y), share = classes_within(state := state.restricted(event.region), event)
    parts = list(state.weighted_completions(X, y, FOR_A_QUESTION))
    values = np.hstack([part.cells[..., j].ravel() for part in parts])
    weight = np.hstack([(part.weight * share[part.rows]).ravel() for part in parts])
    pooled = np.zeros(1, int), values[:, None, None], weight[:, None]
    return _among([pooled], 1, np.zeros(1, int), levels).ravel()


def step_of(state: RowDistribution, schema: Schema, j: int, draws: Array) -> float:
    """Return the resolution of a column of numbers, or 0."""
    is_whole = not schema.continuous[j] and (draws % 1 == 0).all()
    return state.steps.get(schema.named([j])[0], float(is_whole))


def _up_to(j: int, value: float) -> dict[int, Spans]:
    return {j: Spans(np.array([-np.inf]), np.array([value]))}


def _has_tails(state: RowDistribution, j: int, like: Array) -> bool:
    try:
        nothing = np.full_like(like[:1], np.nan)
        return state.is_exact and bool(state.restricted(_up_to(j, 0)).log_joint(nothing).size)
    except ValueError:  # its family has no logcdf
        return False


def _among(
    completed: Iterable[tuple[Array, Array, Array]], n_rows: int, columns: Array, levels: Array
) -> Array:
    """Return (levels, rows, columns), among the weighted completions that a column applies to."""
    found = np.full((len(levels), n_rows, len(columns)), np.nan)
    for rows, completions, weight in completed:
        for k, j in enumerate(columns):
            share = weight * ~np.isnan(values := completions[..., j])
            applies = (total := share.sum(0)) > 1e-9
            values = np.where(share > 0, values, np.fmax.reduce(values))[:, applies]
            share = share[:, applies] / total[applies]
            found[:, rows[applies], k] = column_quantiles(values, share, levels)
    return found


def _bisected(
    below: Callable[[float, Array], Array],
    n_rows: int,
    levels: Array,
    draws: Array,
    step: float,
    tolerance: float,
) -> Array:
    """Return (levels, rows), given each row's share at or `below` a value that all are asked about.

    The search halves a grid of the column's own `draws`, and so meets any value that repeats. It
    ends on one `step`, or interpolates over a stretch that holds under `tolerance` of a tail.
    """
    if len(grid := np.unique(draws)) == 1 and not step:
        return np.full((len(levels), n_rows), grid[0])
    reach = (np.ptp(grid) or 1) * _FAR
    grid = np.hstack([grid[0] - reach[::-1], grid, grid[-1] + reach])
    row, wanted = np.tile(np.arange(n_rows), len(levels)), levels.repeat(n_rows)
    wanted, found = wanted.clip(1e-9, 1 - 1e-9), np.empty(len(row))
    tail = np.minimum(wanted, 1 - wanted)
    enough = np.minimum(2 * tolerance * np.sqrt(tail), tail / 2)

    def on_step(value: Any, rounding: Callable, slack: float) -> Any:
        return np.round(rounding(value / step + slack) * step, 9) if step else value

    def search(at: Array, low: float, high: float, shares: Array, depth: int) -> None:
        inside = grid[grid.searchsorted(low, "right") : grid.searchsorted(high)]
        middle = inside[len(inside) // 2] if len(inside) else low / 2 + high / 2
        middle = on_step(middle, np.floor, 1e-6)
        if not (low < middle < high and depth < _DEEPEST):
            found[at] = high
            return
        close = (shares[1] - shares[0] < enough[at]) & (step * 8 < high - low)
        start, end = ndtri(shares[:, close].clip(1e-15, 1 - 1e-15))
        part = (ndtri(wanted[at[close]]) - start) / np.maximum(end - start, 1e-300)
        found[at[close]] = on_step(low + (high - low) * part.clip(0, 1), np.ceil, -1e-6)
        at, shares = at[~close], shares[:, ~close]
        if at.size:
            rows, same = np.unique(row[at], return_inverse=True)
            reached = (share := below(middle, rows)[same]) >= wanted[at] - 1e-12
            if reached.any():
                search(
                    at[reached], low, middle, np.array([shares[0], share])[:, reached], depth + 1
                )
            if not reached.all():
                rest = ~reached
                search(at[rest], middle, high, np.array([share, shares[1]])[:, rest], depth + 1)

    first, last = on_step(grid[[0, -1]], np.floor, 0)
    search(np.arange(len(row)), first, last, np.array([0 * wanted, 0 * wanted + 1]), 0)
    return found.reshape(len(levels), n_rows)
