"""The best guess at each gap: means for numbers, and levels that go together."""

import numpy as np

from bothways._data.schema import Schema
from bothways._queries.distribution import FOR_A_GUESS, RowDistribution
from bothways._queries.quantiles import row_quantiles
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    all_combinations,
    group_rows,
    members,
    row_blocks,
)
from bothways._util.scores import log

_LEAST_LOG_LIFT = np.log(0.1)  # of levels together, over the product of their own probabilities


def best_guess(
    state: RowDistribution, schema: Schema, X: Array, y: Array, strategy: str = "mean"
) -> Array:
    """Fill every gap. A number is given the observed cells alone, and not the guessed levels."""
    if (found := state.best_guess(sizes := schema.sizes, X, y, strategy)) is not None:
        return found
    gaps, filled, levels = np.isnan(X), X.copy(), X.copy()
    sets = state.features.joint_levels()
    at_once = strategy == "mean" and not sets  # one pass serves the numbers and the levels
    if (rows := np.flatnonzero(gaps[:, schema.has_numbers].any(1))).size and strategy != "mean":
        columns, half = np.flatnonzero(schema.has_numbers & gaps.any(0)), np.array([0.5])
        medians = row_quantiles(state, schema, X[rows], y[rows], columns, half, FOR_A_GUESS)[0]
        cells = np.ix_(rows, columns)
        filled[cells] = np.where(gaps[cells], medians, X[cells])
    elif rows.size and sets:
        filled = state.mean(X, y)
    for columns in sets:
        if (rows := np.flatnonzero(gaps[:, columns].any(1))).size:
            together = _most_probable_together(state, sizes, levels[rows], y[rows], columns)
            levels[np.ix_(rows, columns)] = together
    rows = np.flatnonzero(gaps[:, schema.has_levels | at_once].any(1))
    means = filled if at_once else None
    return np.where(schema.has_levels, _compatible(state, sizes, levels, y, rows, means), filled)


def _compatible(
    state: RowDistribution, sizes: Array, X: Array, y: Array, rows: Array, means: Array | None
) -> Array:
    """Take each gap's most probable level. Where those clash, keep the surest, and ask again.

    The first round also fills in `means`.
    """
    while rows.size:
        known, labels = X[rows], y[rows]
        guess, sureness = known.copy(), np.full(known.shape, np.nan)
        for j, gappy, found in state.marginals(known, labels, sizes, means is not None):
            if sizes[j]:
                guess[gappy, j], sureness[gappy, j] = found.argmax(1), log(found.max(1))
            elif means is not None:
                means[rows[gappy], j] = found
        X[rows], needed, means = guess, np.nansum(sureness, 1) + _LEAST_LOG_LIFT, None
        at_least = 1 + np.nansum(np.expm1(sureness), 1)  # the chance of them all, after Fréchet
        if not (doubted := np.flatnonzero(at_least < np.exp(needed))).size:
            break
        known, guess, labels = known[doubted], guess[doubted], labels[doubted]
        together = state.log_density(guess, labels) - state.log_density(known, labels)
        clash = ~(together > needed[doubted])
        surest, rows = np.nanargmax(sureness[doubted], 1), rows[doubted[clash]]
        X[rows] = np.where(np.arange(X.shape[1]) == surest[:, None], guess, known)[clash]
    return X


def _most_probable_together(
    state: RowDistribution, sizes: Array, X: Array, y: Array, columns: Array
) -> Array:
    """Try every combination of the levels that are missing from some columns."""
    first, same = group_rows(np.column_stack([X, y]))
    X, y = X[first], y[first]
    for rows in members(group_rows(np.isnan(X[:, columns]))[1]):
        if not (gaps := columns[np.isnan(X[rows[0], columns])]).size:
            continue
        options = all_combinations(sizes[gaps])
        for block in row_blocks(len(rows), len(options) * X.shape[1], WORK_CELLS):
            trial = X[rows[block]].repeat(len(options), 0)
            trial[:, gaps] = np.tile(options, (len(rows[block]), 1))
            scores = state.log_density(trial, y[rows[block]].repeat(len(options)))
            X[np.ix_(rows[block], gaps)] = options[scores.reshape(-1, len(options)).argmax(1)]
    return X[np.ix_(same, columns)]
