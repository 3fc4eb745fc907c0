"""Scores that are linear in the observed cells."""

from functools import cached_property

import numpy as np

from bothways._util.arrays import Array, Matrix, dot_rows, split_gaps
from bothways._util.scores import beside_zeros


class Affine:
    """Sums slope * x + constant over each row's cells, for each of (draws, classes, columns).

    A slope of -inf makes every x but 0 impossible.
    """

    def __init__(self, slope: Array, constant: Array | None = None) -> None:
        never = np.isneginf(slope)
        self._impossible: Affine | None = Affine(never * 1.0) if never.any() else None
        self.slope = np.where(never, 0, slope) if self._impossible else slope
        self.constant = np.zeros_like(slope) if constant is None else constant
        self._total = self.constant.sum(-1, keepdims=True)

    def __call__(self, X: Matrix) -> Array:
        scores = dot_rows(self.slope, X)
        if np.isnan(scores[0, 0]).any():
            seen, gaps = split_gaps(X)
            scores = dot_rows(self.slope, seen) - dot_rows(self.constant, gaps)
        scores += self._total
        return np.where(self._impossible(X) > 0, -np.inf, scores) if self._impossible else scores

    @cached_property
    def _contrasts(self) -> "Affine":
        return Affine(*(part[:, 1:] - part[:, :1] for part in (self.slope, self.constant)))

    def against_first_class(self, X: Matrix) -> Array:
        """Return the scores less those of the first class, which saves a pass, where it can."""
        if self._impossible or self.slope.shape[1] == 1:
            return self(X)
        return beside_zeros(self._contrasts(X))
