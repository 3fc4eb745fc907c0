"""How unusual a row is among a model's own rows, and among real rows that it has not seen."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bothways._data.rows import Row
from bothways._util.arrays import Array, Matrix, dense, group_rows, has_gaps, hiding, members
from bothways._util.messages import progress
from bothways._util.scores import log_sum_exp, of_class

_KEPT = 128  # quantiles of the held-out scores
_KEPT_PATTERNS = 64  # of gaps, whose reference scores are remembered
_MOST_KEPT_CELLS = 2**23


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


class Reference:
    """Complete rows of a model, which other rows are ranked among."""

    def __init__(self, rows: Row, score: Callable[[Matrix, Array], Array]) -> None:
        self._whole, self._labels, self._score = *rows, score
        self.n_cells = self._whole.size
        self._sorted_scores = lru_cache(_KEPT_PATTERNS)(self._sorted_scores)  # type: ignore[method-assign]

    def _sorted_scores(self, hidden: tuple[int, ...], labelled: bool) -> Array:
        rows = hiding(dense(self._whole), hidden) if hidden else self._whole
        return np.sort(self._score(rows, np.where(labelled, self._labels, -1)))

    def pvalues(self, X: Matrix, y: Array, scores: Array, held_out: ScoreTail | None) -> Array:
        """Rank rows among these, from which is hidden what each row lacks."""
        gaps = np.isnan(dense(X)) if has_gaps(X) else np.zeros((len(y), 1), bool)
        patterns = members(group_rows(np.column_stack([gaps, y < 0]))[1])
        modelled = ~np.isnan(self._whole[0]) if has_gaps(X) and held_out else np.ones(1, bool)
        pvalues = np.empty(len(y))
        for rows in progress(patterns, "Outliers", len(patterns)):
            hidden, labelled = gaps[rows[0]], bool(y[rows[0]] >= 0)
            alike = self._sorted_scores(tuple(np.flatnonzero(hidden).tolist()), labelled)
            pvalues[rows] = simulated = ranks(alike, scores[rows])
            if held_out:
                # A row with gaps takes the score of a whole row of its rank, as far as it is whole.
                rank = alike[:-1].searchsorted(scores[rows])
                shift = self._sorted_scores((), labelled)[rank] - alike[rank]
                real = held_out.share_below(scores[rows] + shift, labelled)
                seen = 1 - hidden[modelled].mean()
                pvalues[rows] = np.fmax(simulated, real**seen * simulated ** (1 - seen))
        return pvalues


class LastReference:
    """Remembers one reference, so that rows can be judged one after another."""

    def __init__(self, make: Callable[[Matrix], Reference]) -> None:
        self._make, self._last = make, dict[bytes, Reference]()

    def like(self, row: Matrix, conditions: Array) -> Reference:
        """Return the reference for a row, of which the model takes `conditions` as given."""
        found = self._last.get(key := conditions.tobytes()) or self._make(row)
        self._last = {key: found} if found.n_cells <= _MOST_KEPT_CELLS else {}
        return found


def ranks(ascending: Array, scores: Array) -> Array:
    """Return the share of some sorted scores, with its own, that lie as low as each score."""
    possible = scores > -np.inf
    bars = np.where(possible, scores, 0)
    bars += 1e-9 * (1 + np.abs(bars))  # a tie is "as low"
    return possible * (ascending.searchsorted(bars, "right") + 1) / (len(ascending) + 1)
