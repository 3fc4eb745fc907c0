"""P(x | y) at known parameters: the interface that every query is written against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bothways._util.arrays import WORK_CELLS, Array, Matrix, count_gaps, dense, row_blocks
from bothways._util.messages import listed

type LevelGaps = tuple[int, Array, Array]  # a column, rows with a gap in it, and (rows, levels)


class Predictive(ABC):
    """Class-conditional densities, for each of several parameter draws.

    A mode or a posterior predictive is the case of one draw. Gaps are integrated out.
    """

    cells_per_row: float  # size of the temporaries that scoring one row takes
    by_column = True  # `terms` has one entry for each column, not one for all

    @abstractmethod
    def log_density(self, X: Matrix) -> Array:
        """Return log p(x | y) as (draws, classes, rows)."""

    def discriminants(self, X: Matrix) -> Array:
        """Return `log_density`, up to any term that is the same for all classes."""
        return self.log_density(X)

    def terms(self, X: Matrix) -> Array:
        """Split the scores by column, where they do split: (draws, classes, rows, terms)."""
        return self.log_density(X)[..., None]

    def mean(self, X: Array) -> Array:
        """Fill gaps in columns of numbers with their means: (draws, classes, rows, columns)."""
        return X[None, None]

    def levels(self, X: Array, share: Array, sizes: Array) -> Iterator[LevelGaps]:
        """Yield the probabilities of missing levels, averaged by share (draws, classes, rows)."""
        for j in np.flatnonzero(np.isnan(X).any(0) & (sizes > 0)).tolist():
            rows = np.flatnonzero(np.isnan(X[:, j]))
            # Where the columns are independent, one row of nothing stands for all.
            known = np.full((1, X.shape[1]), np.nan) if self.by_column else X[rows]
            chances = []
            for levels in row_blocks(
                sizes[j], len(known) * max(self.cells_per_row, X.shape[1]), WORK_CELLS
            ):
                trial = known.repeat(levels.stop - levels.start, 0)
                trial[:, j] = np.tile(np.arange(levels.start, levels.stop), len(known))
                before = np.maximum(self.log_density(known), -1e300)[..., None]
                chance = np.exp(self.log_density(trial).reshape(*before.shape[:3], -1) - before)
                chances.append(np.einsum("dkr,dkrl->rl", share[..., rows], chance))
            yield j, rows, np.hstack(chances)


class Distribution(Predictive):
    """Densities that rows can be drawn from."""

    @abstractmethod
    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Return X with its gaps drawn given the rest of the row, under the first draw."""


class CellByCell(Distribution):
    """Columns that are independent given the class, each with one of SciPy's distributions.

    Parameters
    ----------
    distribution : scipy.stats.rv_continuous or rv_discrete
    *parameters : ndarray of shape (n_draws, n_classes, n_columns)
        The arguments of `distribution`, or anything that broadcasts to them.
    """

    def __init__(self, distribution: Any, *parameters: Any) -> None:
        self.distribution, self.parameters = distribution, np.broadcast_arrays(*parameters)
        self.cells_per_row = 4 * self.parameters[0].size

    def log_density(self, X: Array) -> Array:
        return self.terms(X).sum(-1)

    def terms(self, X: Array) -> Array:
        density = getattr(self.distribution, "logpmf", None) or self.distribution.logpdf
        return np.where(np.isnan(X), 0, density(X, *(p[:, :, None] for p in self.parameters)))

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.distribution.mean(*self.parameters)[:, :, None], X)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        drawn = self.distribution.rvs(*(p[0, y] for p in self.parameters), random_state=rng)
        return np.where(np.isnan(X), drawn, X)

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        tail = self.distribution.logsf if upper else self.distribution.logcdf
        parameters, side = [parameter[:, y, j] for parameter in self.parameters], 1 if upper else -1
        with np.errstate(all="ignore"):
            found = tail(x, *parameters)
            if not hasattr(self.distribution, "logpmf") or (found > -700).all():
                return found
            # SciPy's tails of counts underflow. That far out, the terms fall geometrically.
            first, second = (
                self.distribution.logpmf(np.floor(x) + upper + k, *parameters) for k in (0, side)
            )
            series = np.fmax(first - np.log1p(-np.exp(np.minimum(second - first, -1e-9))), -np.inf)
        return np.where(found > -700, found, series)


class LinearScores(NamedTuple):
    """Class scores that are linear in features: one for each number, one for each level."""

    coefficients: Array  # (classes, features)
    intercept: Array  # (classes,)
    feature_mean: Array  # (classes, features)


@runtime_checkable
class Linear(Protocol):
    """A distribution whose discriminants of complete rows may be linear."""

    def linear(self) -> LinearScores | None: ...


@runtime_checkable
class Replicates(Protocol):
    """A distribution whose new rows keep something of old ones, such as their totals."""

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix: ...


@runtime_checkable
class DrawsTexts(Protocol):
    """Counts of the words of a text, every beginning of which is a shorter text of the model."""

    def draw_texts(self, y: Array, length: int, rng: np.random.Generator) -> Array:
        """Draw words (length, texts), under the first draw."""

    def log_prefixes(self, texts: Array) -> Array:
        """Return the log density of the counts so far: (length + 1, classes, texts)."""


def partly_observed(X: Matrix) -> Array:
    """Mark the rows that have both gaps and values."""
    n_gaps = count_gaps(X)
    return (n_gaps > 0) & (n_gaps < X.shape[1])


def whole_rows(X: Matrix, names: Sequence[object], reason: str) -> Array:
    """Mark the complete rows, and refuse any that is partly observed."""
    if (partial := np.flatnonzero(partly_observed(X))).size:
        gaps = np.flatnonzero(np.isnan(dense(X[partial[:1]]))).tolist()
        raise ValueError(
            f"A row is partly missing (NaN in column {listed(names[j] for j in gaps)}), but "
            f"{reason}. Give all of these columns or none of them."
        )
    return count_gaps(X) == 0


def levels_by_blocks(
    of_block: Callable[[slice], Iterator[LevelGaps]], n_rows: int, cells_per_row: float
) -> Iterator[LevelGaps]:
    """Yield `levels` for one block of rows after another; a column may come more than once."""
    for block in row_blocks(n_rows, cells_per_row, WORK_CELLS):
        for j, rows, probability in of_block(block):
            yield j, block.start + rows, probability
