"""How unusual a row is among a model's own rows with the same cells observed."""

from collections.abc import Callable

import numpy as np

from bothways._data.rows import Row
from bothways._util.arrays import Array, Matrix, dense, group_rows, has_gaps, members
from bothways._util.messages import progress


def ranks_among(
    reference: Row, X: Matrix, y: Array, scores: Array, score: Callable[[Matrix, Array], Array]
) -> Array:
    """Rank rows among complete ones, from which is hidden what each row lacks."""
    whole, labels = reference
    gaps = np.isnan(dense(X)) if has_gaps(X) else np.zeros((len(y), 1), bool)
    patterns, pvalues = members(group_rows(np.column_stack([gaps, y < 0]))[1]), np.empty(len(y))
    for rows in progress(patterns, "Outliers", len(patterns)):
        masked = np.where(gaps[rows[0]], np.nan, dense(whole)) if gaps[rows[0]].any() else whole
        pvalues[rows] = ranks(score(masked, np.where(y[rows[0]] < 0, -1, labels)), scores[rows])
    return pvalues


def ranks(reference: Array, scores: Array) -> Array:
    possible = scores > -np.inf
    bars = np.where(possible, scores, 0)
    bars += 1e-9 * (1 + np.abs(bars))  # a tie is "as low"
    return possible * (np.sort(reference).searchsorted(bars, "right") + 1) / (len(reference) + 1)
