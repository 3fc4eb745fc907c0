"""Warnings for fits that one column or one row has taken over. Each is tested by its effect."""

import warnings
from collections.abc import Callable

import numpy as np

from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch, HeldRows, LocalRows, Reservoir, Rows
from bothways._data.schema import Schema
from bothways._generative.state import GenerativeState
from bothways._util.arrays import Array, hiding
from bothways._util.messages import listed, warn

_NARROW = 0.05  # of the variance in another class
_MOST_JUDGED, _ROUGH_ROWS = 2000, 64
_COLUMN_HARM, _ROW_HARM = 0.15, 0.05  # in accuracy
_SHARE_OF_SQUARES, _WILD = 0.8, 25  # of a column's variance; standard deviations of the rest


def warn_of_narrow_columns(state: GenerativeState, rows: Rows, schema: Schema) -> None:
    """Warn where columns that barely vary in a class make the fit worse than guessing."""
    ratio = np.ones(schema.n_columns)
    for factor in state.network.features:
        if (form := factor.formulas) and Trait.SCALED in form.traits:
            ratio[factor.columns.index] = form.narrow_columns(factor.params(state.point))
    if (
        not (suspects := ratio.argsort()[: np.count_nonzero(ratio < _NARROW)]).size
        or schema.n_columns == 1
    ):
        return
    batch = _judged(rows.sum(Reservoir.of).batch)
    found = _accuracy(state, batch)
    guessing = np.bincount(batch.y, batch.weight).max() / batch.weight.sum()

    def without(n: int) -> float:
        return _accuracy(state, batch._replace(X=hiding(batch.X, suspects[:n])))

    if found > guessing - _COLUMN_HARM or (gain := without(len(suspects)) - found) < _COLUMN_HARM:
        return
    needed = next(n for n in range(1, len(suspects) + 1) if without(n) - found > 0.8 * gain)
    warn(
        f"Column {listed(schema.named(suspects[:needed]))} barely varies in one class, and so "
        f"outweighs all others: the training accuracy is {found:.2f}, where always guessing the "
        f"commonest class gives {guessing:.2f}. Drop it, give it families.Histogram(), or use "
        "MixtureOfTrees."
    )


def warn_of_wild_row(
    state: GenerativeState, rows: Rows, schema: Schema, refit: Callable[[Rows], GenerativeState]
) -> None:
    """Warn where one row holds most of a column's variance, and the fit is better without it."""
    scaled = state.network.features.having(Trait.SCALED)
    if not (scaled and isinstance(rows, LocalRows) and state.network.features.are_conjugate):
        return
    index, mean, sd = (
        np.concatenate([getattr(f.columns, name) for f in scaled])
        for name in ("index", "mean", "sd")
    )
    # Such a row makes the standard deviation exceed the range of most other rows.
    few = np.sort(rows.X[:: -(-len(rows.y) // _ROUGH_ROWS)][:, index], 0)
    bulk = few[-len(few) // 3] - few[len(few) // 6]
    if len(few) < 10 or not (wide := ~(bulk > 0.5 * sd) & (bulk != 0)).any():
        return
    squares = np.concatenate(
        [
            np.nan_to_num(np.square((rows.X[b][:, index[wide]] - mean[wide]) / sd[wide])).max(1)
            for b in rows.X.blocks()
        ]
    )
    row = int((squares * rows.weight).argmax())
    count = rows.sum(lambda batch: batch.weight @ ~np.isnan(batch.X[:, index[wide]])).min()
    share = squares[row] * rows.weight[row] / max(count - rows.weight[row], 1e-300)
    if share < _SHARE_OF_SQUARES or squares[row] < _WILD**2 * (1 - share):
        return
    rest = rows.whole().take(np.arange(len(rows.y)) != row)
    try:
        with warnings.catch_warnings(action="ignore"):
            other = refit(HeldRows(rest))
    except ValueError:  # without the row a column is constant, and so it is no stray
        return
    before, after = (_accuracy(fit, _judged(rest)) for fit in (state, other))
    if after - before > max(_ROW_HARM, 2.5 / len(rest.y)):
        j = index[np.nan_to_num(np.abs(rows.X[row : row + 1][0, index] - mean) / sd).argmax()]
        warn(
            f"Row {rows.describe(row)} lies so far out, most of all in column "
            f"{listed(schema.named([j]))}, that it decides the fit: without it the training "
            f"accuracy is {after:.2f} and not {before:.2f}. Drop it if it is an error."
        )


def _judged(batch: Batch) -> Batch:
    """Take some labelled rows at random: every k-th would fall in step with a pattern."""
    labelled = np.random.default_rng(0).permutation(np.flatnonzero(batch.y >= 0))
    return batch.take(np.sort(labelled[:_MOST_JUDGED]))


def _accuracy(state: GenerativeState, batch: Batch) -> float:
    scores: Array = state.at_point.discriminants(batch.X)[0]
    return float(np.average(scores.argmax(0) == batch.y, weights=batch.weight))
