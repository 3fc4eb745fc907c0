"""A distribution of whole rows: its density, its draws, and its weighted completions."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bothways._core.distribution import Marginal, filled_gaps
from bothways._core.factors import Factors
from bothways._data.incomplete import Incomplete
from bothways._data.region import Region
from bothways._data.rows import Complete, Row
from bothways._queries.ranks import ScoreTail
from bothways._queries.shifts import Shift
from bothways._queries.simulation import Completions, Precision, refined
from bothways._util.arrays import Array, Matrix, hiding
from bothways._util.scores import softmax

_PARAMETER_SETS = 8
FOR_A_GUESS, FOR_A_ROW, FOR_A_QUESTION = 2**8, 2**10, 2**15  # completions


class RowDistribution(ABC):
    """p(x, y), where y is -1 for an unknown class.

    What a subclass does not answer exactly is a summary of its `completions`.
    """

    seed = 0
    cause_of_error = "what is given is improbable. Give fewer columns, or wider ranges."
    is_exact = False  # none of its probabilities is simulated
    needs_posterior = True  # to draw its parameters
    takes_whole_table = False  # its rows bear on each other, so it fills them all at once
    held_out: ScoreTail | None = None  # the scores of real rows, where they are known

    @property
    @abstractmethod
    def labels(self) -> Sequence[Hashable]:
        """Of the classes."""

    @property
    def cells_per_row(self) -> float:
        """The size of the temporaries that scoring one row takes; 0 asks for large blocks."""
        return 0

    @property
    def features(self) -> Factors:
        """Any families that it is made of."""
        return Factors()

    @property
    def steps(self) -> Mapping[Hashable, float]:
        """The resolution of each binned column, or 0 where it has none."""
        return self.features.steps

    @property
    def new_level_shares(self) -> Mapping[int, float]:
        """The chance of a level that training never saw, in each column that expects any."""
        return {j: novelty.share for j, novelty in self.features.novelties.items()}

    @abstractmethod
    def log_density(self, X: Matrix, y: Array) -> Array:
        """Return the log density of what is known of each row."""

    @abstractmethod
    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        """Draw parameters, given a new row; return a function that draws all that is unknown."""

    @abstractmethod
    def restricted(self, region: Region) -> "RowDistribution":
        """Keep only the mass of a region, whose columns must be gaps in every row."""

    @abstractmethod
    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        """Fill the gaps in columns of numbers with their means, most precisely in one column."""

    @abstractmethod
    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        """Return the chance of a p(x), or a p(x, y), as low or lower."""

    @abstractmethod
    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        """Return each cell's chance of a value as unlikely, given the rest of its row."""

    def completions(
        self, X: Array, y: Array, rows: Array, first: int, count: int
    ) -> Iterator[Completions]:
        """Complete some rows `count` times each, going on from the `first` completions."""
        rng, each = np.random.default_rng([self.seed, first]), count // _PARAMETER_SETS
        known = np.tile(X[rows], (each, 1)), np.tile(y[rows], each)
        drawn = [self.completer(rng)(*known)[0] for _ in range(_PARAMETER_SETS)]
        yield Completions.unweighted(rows, np.reshape(drawn, (count, len(rows), -1)))

    def worth(self, n_draws: int) -> Precision:
        """Return the precision of about so many independent draws."""
        return Precision(1.1 / n_draws**0.5, n_draws, 32 * n_draws)

    def weighted_completions(self, X: Array, y: Array, n_draws: int) -> Iterator[Completions]:
        """Yield those of all rows, each worth so many draws."""
        precision, draw, total = self.worth(n_draws), partial(self.completions, X, y), 0.0
        for found, error in refined(draw, np.arange(len(X)), X.shape[1], precision):
            total += error.sum()
            yield found
        precision.warn_if_missed(total / max(len(X), 1), self.cause_of_error)

    def imputer(self, rng: np.random.Generator, shift: Shift) -> Complete:
        """Draw parameters; return a function that draws gaps, and moves those of some columns."""
        complete = self.completer(rng)

        def shifted(X: Array, y: Array) -> Row:
            filled, y = complete(X, y)
            return shift.moved(X, filled), y

        return shift.tilted(shifted, rng)

    def filling_in(self, table: Incomplete) -> "RowDistribution":
        """Be ready to fill a table's gaps."""
        return self

    def remark_on_filling(  # noqa: B027
        self, table: Incomplete, cells: Matrix, *, is_final: bool = True
    ) -> None:
        """Warn of gaps that a guess bears on and, if the `cells` are final, of those that stay."""

    def asked_of(self, columns: Sequence[int], X: Matrix, region: Region) -> "RowDistribution":
        """Be ready for a question that names some columns, given some rows and a region."""
        return self

    def for_questions(self, n_alternatives: int) -> "RowDistribution":
        """Be as precise as one question is worth, which has so many answers."""
        return self

    def along(self, j: int) -> "RowDistribution":
        """Be ready for the densities of many rows that differ only in one column of numbers."""
        return self

    def is_possible(self, X: Array, y: Array) -> Array:
        return self.log_density(X, y) > -np.inf

    def screening(self) -> "RowDistribution":
        """Return a form of this in which only the odd cells need precise answers."""
        return self

    def best_guess(self, sizes: Array, X: Array, y: Array, strategy: str) -> Array | None:
        """Fill all gaps at once, if they cannot be filled kind by kind."""
        return None

    def log_joint(self, X: Matrix) -> Array:
        """Return log p(x, y) as (classes, rows), with gaps integrated out."""
        classes = range(len(self.labels))
        return np.array([self.log_density(X, np.full(X.shape[0], k)) for k in classes])

    def without(self, X: Array, j: int) -> Array:
        """Hide a column, with any cells that merely restate it."""
        return hiding(X, j)

    def marginals(self, X: Array, y: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        """Yield the probabilities of missing levels, and maybe the means of missing numbers."""
        if means and np.isnan(X[:, sizes == 0]).any():
            yield from filled_gaps(X, self.mean(X, y), sizes == 0)
        for j in np.flatnonzero(np.isnan(X).any(0) & (sizes > 0)).tolist():
            rows = np.flatnonzero(np.isnan(X[:, j]))
            trial = X[rows].repeat(sizes[j], 0)
            trial[:, j] = np.tile(np.arange(sizes[j]), len(rows))
            scores = self.log_density(trial, y[rows].repeat(sizes[j]))
            yield j, rows, softmax(scores.reshape(len(rows), -1), 1)

    def seeded_rows(self, like: Array, n: int) -> Row:
        """Draw complete rows, always the same ones."""
        nothing = np.full((n, like.shape[1]), np.nan)
        return self.completer(np.random.default_rng(0))(nothing, np.full(len(nothing), -1))
