"""The widths of a link's priors, as the evidence asks for them."""

import numpy as np

from bothways._link.equations import Equations
from bothways._link.terms import Levels, Line, One, Spot
from bothways._regression.widths import SMOOTH_MEDIAN, SMOOTH_SPREAD, mackay_update
from bothways._util.arrays import Array

INTERCEPT_WIDTH = 3.0  # at the least
_NARROWEST, _MOST_GROWTH, _DAMPING = 1e-3, 30, 0.3
_MOST_PUSH = 3.0  # gives the prior of a log width long tails, for relations that are nearly exact
_FEW_MARKS = 8  # more are always shrunken as the evidence asks
_ROWS_A_LINE = 8  # with fewer, lines cannot each have a width


def usual_width(n_lines: int, n_rows: float) -> float:
    """Return a width to start from. Lines that are many for the rows start as a weak effect."""
    return 0.2 / np.sqrt(n_lines) if _ROWS_A_LINE * n_lines > n_rows else 2 * SMOOTH_MEDIAN


class Widths:
    """The first is that of the histogram; then one for each of the equations' groups.

    Log widths lie about `SMOOTH_MEDIAN`, but those of a score's lines and marks about each other.
    Where lines are many for the rows, all that do not stand out share one.
    """

    def __init__(self, equations: Equations, n_rows: float, least_line: float) -> None:
        size = 2 + equations.group.max(initial=-1)
        self._least, self._kin = np.full(size, _NARROWEST), np.zeros(size, int)
        self._is_intercept = np.zeros(size, bool)
        self._length = np.bincount(equations.group + 1, minlength=1)
        for g, (score, term) in enumerate(equations.used, start=1):
            self._is_intercept[g] = isinstance(term, One)
            self._kin[g] = (1 + score) * isinstance(term, Line | Spot | Levels)
        self._n_kin = np.bincount(self._kin)[self._kin]
        self._crowded = (self._kin > 0) & (_ROWS_A_LINE * self._n_kin > n_rows)
        leading = (
            (self._length <= _FEW_MARKS)
            & (self._kin > 0)
            & (self._kin <= equations.n_leading)
            & ~self._crowded
        )
        self._least[leading] = max(least_line, _NARROWEST)
        self._least[self._is_intercept] = INTERCEPT_WIDTH

    def updated(
        self, widths: Array, fixed: Array, squares: Array, determined: Array
    ) -> tuple[Array, float]:
        """Take one of MacKay's steps; also return the nats that it promises."""
        kin, away = self._kin, np.log(widths / SMOOTH_MEDIAN)
        usual = (kin > 0) * np.bincount(kin, away)[kin] / (self._n_kin + 3)
        push = ((usual - away) / SMOOTH_SPREAD**2).clip(-_MOST_PUSH, _MOST_PUSH)
        factor, slope = mackay_update(squares, determined, push * ~self._is_intercept, _DAMPING)
        updated = widths * np.minimum(factor, _MOST_GROWTH)
        if self._crowded.any():
            by_chance = determined * (1 - determined / self._length.clip(1))
            bar = 1 + 2 * np.log(self._n_kin) / self._length.clip(1) ** 0.5
            pooled = self._crowded & (squares < bar * by_chance)
            total, count = (
                np.bincount(kin, values * pooled)[kin]
                for values in (squares * widths**2, determined)
            )
            shared = np.sqrt(
                (total + _DAMPING * SMOOTH_MEDIAN**2 / self._n_kin) / (count + _DAMPING)
            )
            alone = widths * np.sqrt(squares / np.maximum(determined, 1e-9)).clip(0, _MOST_GROWTH)
            updated = np.where(pooled, shared, np.where(self._crowded, alone, updated))
            slope = np.where(self._crowded, squares - determined, slope)
        updated = np.where(fixed, widths, np.maximum(updated, self._least))
        return updated, float(np.abs(slope * np.log(updated / widths)).sum())
