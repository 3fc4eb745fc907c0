"""How unusual a row is among a model's own rows, and among real rows that it has not seen."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bothways._data.rows import Row
from bothways._util.arrays import Array, Matrix, dense, group_rows, has_gaps, members
from bothways._util.messages import progress
from bothways._util.scores import log_sum_exp, of_class

_KEPT = 128  # quantiles of the held-out scores


class ScoreTail(NamedTuple):
    """Quantiles of the log density of whole held-out rows. They hold nothing of any one row."""

    level: Array
    scores: Array  # (without and with the label, levels)

    @classmethod
    def of(cls, joint: Array, y: Array, weight: Array, n_rows: float) -> "ScoreTail":
        """Summarise log p(x, y), laid out (classes, rows)."""
        scores = [log_sum_exp(joint, 0), of_class(joint, y)]
        level = np.geomspace(1 / (n_rows + 1), 1, _KEPT)
        possible = np.nan_to_num(scores, nan=-1e9, neginf=-1e9)
        below = level - level[0]  # a new row counts among those that are as low as it
        return cls(level, np.quantile(possible, below, 1, weights=weight, method="inverted_cdf").T)

    def share_below(self, scores: Array, labelled: bool) -> Array:
        """Interpolate. Below the lowest, the share falls as it does over the lowest tenth."""
        known, log_level = self.scores[int(labelled)], np.log(self.level)
        tenth = max(int(self.level.searchsorted(0.1)), _KEPT // 2)
        scale = max(
            (known[tenth] - known[tenth // 2]) / (log_level[tenth] - log_level[tenth // 2]), 0.5
        )
        return np.exp(
            np.interp(scores, known, log_level) + np.minimum(scores - known[0], 0) / scale
        )


def ranks_among(
    reference: Row,
    X: Matrix,
    y: Array,
    scores: Array,
    score: Callable[[Matrix, Array], Array],
    held_out: ScoreTail | None,
) -> Array:
    """Rank rows among complete ones, from which is hidden what each row lacks."""
    whole, labels = reference
    gaps = np.isnan(dense(X)) if has_gaps(X) else np.zeros((len(y), 1), bool)
    patterns, pvalues = members(group_rows(np.column_stack([gaps, y < 0]))[1]), np.empty(len(y))
    modelled = ~np.isnan(whole[0]) if has_gaps(X) and held_out else np.ones(1, bool)

    def sorted_scores(rows: Matrix, labelled: bool) -> Array:
        return np.sort(score(rows, np.where(labelled, labels, -1)))

    of_whole = cache(partial(sorted_scores, whole))
    for rows in progress(patterns, "Outliers", len(patterns)):
        hidden, labelled = gaps[rows[0]], bool(y[rows[0]] >= 0)
        alike = (
            sorted_scores(np.where(hidden, np.nan, dense(whole)), labelled)
            if hidden.any()
            else of_whole(labelled)
        )
        pvalues[rows] = simulated = ranks(alike, scores[rows])
        if held_out:
            # A row with gaps takes the score of a whole row of its rank, as far as it is whole.
            rank = alike[:-1].searchsorted(scores[rows])
            real = held_out.share_below(scores[rows] + (of_whole(labelled) - alike)[rank], labelled)
            seen = 1 - hidden[modelled].mean()
            pvalues[rows] = np.fmax(simulated, real**seen * simulated ** (1 - seen))
    return pvalues


def ranks(reference: Array, scores: Array) -> Array:
    possible = scores > -np.inf
    bars = np.where(possible, scores, 0)
    bars += 1e-9 * (1 + np.abs(bars))  # a tie is "as low"
    return possible * (np.sort(reference).searchsorted(bars, "right") + 1) / (len(reference) + 1)
