"""P(x | y) at known parameters: the interface that every query is written against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bothways._data.region import Region
from bothways._util.arrays import WORK_CELLS, Array, Matrix, count_gaps, dense, hiding, row_blocks
from bothways._util.messages import listed
from bothways._util.scores import LOG_IMPOSSIBLE, shares_of_all

# A column, some rows with a gap in it, and their means (rows,) or probabilities (rows, levels).
type Marginal = tuple[int, Array, Array]


class NoTailError(ValueError):
    """A range is asked of a column whose family has no logcdf."""


class Predictive(ABC):
    """Class-conditional densities, for each of several parameter draws.

    A mode or a posterior predictive is the case of one draw. Gaps are integrated out.
    Where a method takes `scores` (draws, classes, rows), they are what all other factors say of
    each class. It adds what its own cells say, and so averages over draws and classes.
    """

    cells_per_row: float  # size of the temporaries that scoring one row takes
    by_column = True  # `terms` has one entry for each column, not one for all
    takes_ranges = True  # of numbers, in `restricted`
    is_positive = False  # whether it is known to rule out no row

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

    def evidence(self, X: Matrix) -> Array:
        """Return `log_density`, up to any term that is the same for all classes and draws."""
        scores = self.discriminants(X)
        return scores if len(scores) == 1 else self.log_density(X)

    def marginals(self, X: Array, scores: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        """Yield the probabilities of missing levels, and maybe the means of missing numbers.

        Only levels with a size are asked for. A column may come more than once.
        """
        if means and np.isnan(X[:, sizes == 0]).any():
            yield from filled_gaps(X, self._with_means(X, scores), sizes == 0)
        yield from self._levels(X, scores, sizes)

    def expected(self, X: Array, scores: Array) -> Array:
        """Fill gaps in columns of numbers with their means, whatever the class."""
        filled = X.copy()
        for j, rows, mean in self.marginals(X, scores, np.zeros(X.shape[1], int), True):
            filled[rows, j] = mean
        return filled

    def _with_means(self, X: Array, scores: Array) -> Array:
        filled = X.copy()
        for rows in row_blocks(
            len(X), max(self.cells_per_row, scores[..., 0].size) * X.shape[1], WORK_CELLS
        ):
            share = shares_of_all(scores[..., rows] + self.evidence(X[rows]))
            filled[rows] = (share[..., None] * self.mean(X[rows])).sum((0, 1))
        return filled

    def _levels(self, X: Array, scores: Array, sizes: Array) -> Iterator[Marginal]:
        if not (columns := np.flatnonzero(np.isnan(X).any(0) & (sizes > 0)).tolist()):
            return
        share = shares_of_all(scores + self.evidence(X))
        for j in columns:
            rows = np.flatnonzero(np.isnan(X[:, j]))
            # Where the columns are independent, one row of nothing stands for all.
            known = np.full((1, X.shape[1]), np.nan) if self.by_column else X[rows]
            chances = []
            for levels in row_blocks(
                sizes[j], len(known) * max(self.cells_per_row, X.shape[1]), WORK_CELLS
            ):
                trial = known.repeat(levels.stop - levels.start, 0)
                trial[:, j] = np.tile(np.arange(levels.start, levels.stop), len(known))
                before = np.maximum(self.log_density(known), LOG_IMPOSSIBLE)[..., None]
                chance = np.exp(self.log_density(trial).reshape(*before.shape[:3], -1) - before)
                chances.append(np.einsum("dkr,dkrl->rl", share[..., rows], chance))
            yield j, rows, np.hstack(chances)

    def restricted(self, region: Region, width: int) -> Any:
        """Multiply by the indicator of a region of the `width` columns, which must then be gaps.

        A row's density becomes the mass of the region together with the row's cells, and draws and
        means are conditional on the region. So every query serves ranges and sets unchanged.
        """
        raise NotImplementedError

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        """Return each cell's chance of a value as unlikely, given the rest of its row.

        Gaps may get anything. This default serves levels.
        """
        pvalues = np.ones(X.shape)
        for j in np.flatnonzero(~np.isnan(X).all(0)).tolist():
            rest = hiding(X, j)
            for _, rows, chance in self._levels(rest, scores, sizes * np.isnan(rest).all(0)):
                pvalues[rows, j] = level_pvalues(chance, X[rows, j])
        return pvalues

    def linear(self) -> "LinearScores | None":
        """Return the discriminants of complete rows, where they are linear."""
        return None


class Distribution(Predictive):
    """Densities that rows can be drawn from."""

    @abstractmethod
    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Return X with its gaps drawn given the rest of the row, under the first draw."""

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        """Draw complete new rows, keeping whatever of X the density is conditional on."""
        return self.draw(np.full(X.shape, np.nan), y, rng)


class Texts(Distribution):
    """Counts of the words of a text, every beginning of which is a shorter text of the model."""

    @abstractmethod
    def draw_texts(self, y: Array, length: int, rng: np.random.Generator) -> Array:
        """Draw words (length, texts), under the first draw."""

    @abstractmethod
    def log_prefixes(self, texts: Array) -> Array:
        """Return the log density of the counts so far: (length + 1, classes, texts)."""


class LinearScores(NamedTuple):
    """Class scores that are linear in features: one for each number, one for each level."""

    coefficients: Array  # (classes, features)
    intercept: Array  # (classes,)
    feature_mean: Array  # (classes, features)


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


def filled_gaps(X: Array, filled: Array, wanted: Array) -> Iterator[Marginal]:
    """Yield what the gaps of some columns have been filled with."""
    for j in np.flatnonzero((gaps := np.isnan(X)).any(0) & wanted).tolist():
        yield j, (rows := np.flatnonzero(gaps[:, j])), filled[rows, j]


def marginals_by_blocks(
    of_block: Callable[[slice], Iterator[Marginal]], blocks: Iterable[slice]
) -> Iterator[Marginal]:
    """Yield `marginals` for one block of rows after another."""
    for block in blocks:
        for j, rows, found in of_block(block):
            yield j, block.start + rows, found


def level_pvalues(probability: Array, cells: Array) -> Array:
    """Add up the levels (rows, levels) that are no more probable than the cell's."""
    bar = probability[np.arange(len(cells)), np.nan_to_num(cells).astype(np.intp), None]
    return np.einsum("rl,rl->r", probability, probability <= bar * (1 + 1e-9))
