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
    gaps, numbers = np.isnan(X), schema.has_numbers
    filled = X.copy()
    if (rows := np.flatnonzero(gaps[:, numbers].any(1))).size and strategy == "mean":
        filled = state.mean(X, y)
    elif rows.size:
        columns, half = np.flatnonzero(numbers & gaps.any(0)), np.array([0.5])
        medians = row_quantiles(state, schema, X[rows], y[rows], columns, half, FOR_A_GUESS)[0]
        cells = np.ix_(rows, columns)
        filled[cells] = np.where(gaps[cells], medians, X[cells])
    if (rows := np.flatnonzero(gaps[:, schema.has_levels].any(1))).size:
        levels = X[rows]
        for columns in state.features.joint_levels():
            levels[:, columns] = _most_probable_together(state, sizes, levels, y[rows], columns)
        levels = _compatible_levels(state, sizes, levels, y[rows])
        filled[rows] = np.where(schema.has_levels, levels, filled[rows])
    return filled


def _compatible_levels(state: RowDistribution, sizes: Array, X: Array, y: Array) -> Array:
    """Take each gap's most probable level. Where those clash, keep the surest, and ask again."""
    X, rows = X.copy(), np.arange(len(X))
    while rows.size:
        known, labels = X[rows], y[rows]
        guess, sureness = known.copy(), np.full(known.shape, np.nan)
        for j, gappy, probability in state.level_probabilities(known, labels, sizes):
            guess[gappy, j], sureness[gappy, j] = probability.argmax(1), log(probability.max(1))
        several = np.flatnonzero(np.count_nonzero(~np.isnan(sureness), axis=1) > 1)
        X[rows] = guess
        if not several.size:
            break
        known = known[several]
        guess = guess[several]
        sureness = sureness[several]
        labels = labels[several]
        together = state.log_density(guess, labels) - state.log_density(known, labels)
        clash = ~(together - np.nansum(sureness, 1) > _LEAST_LOG_LIFT)
        surest, rows = np.nanargmax(sureness, 1), rows[several[clash]]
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
