"""Whether gaps in other columns could move a contrast.

A regression takes a gap for a value of its column, which predicts well. But rows with that gap are
not adjusted for the column, so its effect passes to those that go with it (Jones 1996).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._queries.contrasts import Contrast, MeanPrediction, average_at
from bothways._util.arrays import Array, hiding
from bothways._util.messages import listed

_MOST_ROWS, _FEWEST_ROWS, _MOST_LEVELS = 5000, 20, 30
_SLIGHT, _CLEAR = 0.4, 2  # standard errors: of the contrast, and of the bias


def checked_table(
    asked: Contrast,
    mean_at: Callable[..., MeanPrediction],
    blocks: Sequence[Array],
    outcomes: pd.Index,
    gap_shares: dict[int, float],
    predict: Callable[[Array], Array],
) -> pd.DataFrame:
    """Return a contrast's table, or refuse it. `predict` gives what `mean_at` averages, by row."""
    table, plain = asked.table(mean_at, blocks, outcomes), asked._replace(scale="difference")
    if not (others := [k for k in gap_shares if not any(k in side for side in asked.sides)]):
        return table
    se = (table if asked.scale == plain.scale else plain.table(mean_at, blocks, outcomes))["se"]
    X = (X := np.vstack(blocks))[:: -(-len(X) // _MOST_ROWS)]
    for k in others:
        line = _lost_effect(asked.schema, X[~np.isnan(X[:, k])], k, gap_shares[k], predict)
        bias = plain.table(partial(average_at, line), blocks, outcomes) if line else None
        if bias is None or _could_move(bias["estimate"].abs(), bias["se"], se).any():
            raise ValueError(
                f"Column {listed(asked.schema.named([k]))} had gaps in {gap_shares[k]:.1%} of the "
                "training rows, which could confound this contrast"
                f"{', and X has too few values of it to tell' * (bias is None)}. Impute first: "
                "tables = Chain().fit(table).imputations(table), with y among its columns. Then "
                "fit each table, and pass their contrasts to bothways.pool."
            )
    return table


def _could_move(bias: pd.Series, error: pd.Series, se: pd.Series) -> pd.Series:
    return (bias > np.maximum(_SLIGHT * se, _CLEAR * error)) | (_CLEAR * error > se)


def _lost_effect(
    schema: Schema, X: Array, k: int, share: float, predict: Callable[[Array], Array]
) -> Callable[[Array, Array], MeanPrediction] | None:
    """Regress what rows would lose by a gap in a column on the others, and average that line."""
    if len(X) < _FEWEST_ROWS:
        return None
    columns = [j for j in np.flatnonzero(~schema.empty & (schema.kind != Kind.GROUPS)) if j != k]
    levels = {
        j: pd.Series(X[:, j]).value_counts().index[:_MOST_LEVELS].to_numpy()
        for j in columns
        if schema.has_levels[j]
    }

    def terms(rows: Array) -> Array:
        each = (rows[:, [j]] == levels[j] if j in levels else rows[:, [j]] for j in columns)
        return np.column_stack([rows[:, :0], *each])

    known = np.ma.masked_invalid(terms(X))
    centre, unit = known.mean(0).filled(0), known.std(0).filled(0)
    unit = np.where(unit, unit, 1)

    def design(rows: Array) -> Array:
        return np.nan_to_num((terms(rows) - centre) / unit)

    lost, basis = share * (predict(X) - predict(hiding(X, k))), design(X)
    lost -= lost.mean(0)
    root = np.linalg.inv(np.linalg.cholesky(basis.T @ basis + np.eye(basis.shape[1])))
    coef = root.T @ root @ basis.T @ lost
    sd = np.sqrt(np.square(lost - basis @ coef).sum(0) / max(len(X) - len(coef), 1))

    def average(rows: Array, weight: Array) -> MeanPrediction:
        mean = weight @ design(rows)
        return MeanPrediction(mean @ coef, np.outer(root @ mean, sd), False)

    return average
