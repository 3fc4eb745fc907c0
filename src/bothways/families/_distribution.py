"""P(x | y) at known parameters: the interface that every query is written against."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bothways._arrays import Array, Matrix, count_gaps, dense, dot_rows
from bothways._messages import listed
from bothways._scores import beside_zeros, log


class Linear(NamedTuple):
    """Class scores that are linear in features: one for each number, one for each level."""

    coefficients: Array  # (classes, features)
    intercept: Array  # (classes,)
    feature_mean: Array  # (classes, features)


class Distribution(ABC):
    """Class-conditional densities, for each of several parameter draws.

    A mode or a posterior predictive is the case of one draw. Gaps are integrated out.
    """

    cells_per_row: float  # size of the temporaries that scoring one row takes
    by_column = True  # `terms` has one entry for each column, not one for all

    @abstractmethod
    def log_density(self, X: Matrix) -> Array:
        """Return log p(x | y) as (draws, classes, rows)."""

    @abstractmethod
    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Return X with its gaps drawn given the rest of the row, under the first draw."""

    def discriminants(self, X: Matrix) -> Array:
        """Return `log_density`, up to any term that is the same for all classes."""
        return self.log_density(X)

    def terms(self, X: Matrix) -> Array:
        """Split the scores by column, where they do split: (draws, classes, rows, terms)."""
        return self.log_density(X)[..., None]

    def mean(self, X: Array) -> Array:
        """Fill gaps in columns of numbers with their means: (draws, classes, rows, columns)."""
        return X[None, None]

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        """Draw complete new rows, keeping whatever the density is conditional on."""
        return self.draw(np.full(X.shape, np.nan), y, rng)

    def conditions(self, X: Matrix) -> Array:
        """Return what `replicate` keeps of each row: (rows, any)."""
        return np.empty((X.shape[0], 0))

    def linear(self) -> Linear | None:
        """Return the discriminants of complete rows as a linear function, if they are one."""
        return None


class LogDot:
    """Sums of counts times log probabilities, in which 0 * log 0 is 0."""

    def __init__(self, probability: Array) -> None:
        self.log_probability = log(probability)
        self._impossible = (probability == 0) * 1.0 if (probability == 0).any() else None

    @cached_property
    def _contrasts(self) -> Array:
        return self.log_probability[:, 1:] - self.log_probability[:, :1]

    def against_first_class(self, counts: Matrix) -> Array:
        """Return the sums less those of the first class, which saves a pass, where it can."""
        if self._impossible is not None or not self._contrasts.size:
            return self(counts)
        return beside_zeros(dot_rows(self._contrasts, counts))

    def __call__(self, counts: Matrix) -> Array:
        if self._impossible is None:
            return dot_rows(self.log_probability, counts)
        total = dot_rows(np.where(self._impossible, 0, self.log_probability), counts)
        return np.where(dot_rows(self._impossible, counts) > 0, -np.inf, total)


def whole_rows(X: Matrix, names: Sequence[object], reason: str) -> Array:
    """Mark the complete rows, and refuse any that is partly observed."""
    n_gaps = count_gaps(X)
    if (partial := np.flatnonzero((n_gaps > 0) & (n_gaps < X.shape[1]))).size:
        gaps = np.flatnonzero(np.isnan(dense(X[partial[:1]]))).tolist()
        raise ValueError(
            f"A row is partly missing (NaN in column {listed(names[j] for j in gaps)}), but "
            f"{reason}. Give all of these columns or none of them."
        )
    return n_gaps == 0
