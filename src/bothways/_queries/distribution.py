"""A distribution of whole rows: two primitives, and all that follows from them."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from bothways._core.distribution import LevelGaps
from bothways._core.factors import Factors
from bothways._data.incomplete import Incomplete
from bothways._data.region import Region, holds
from bothways._data.rows import Complete, Row
from bothways._queries.ranks import Reference, ScoreTail
from bothways._queries.simulation import FIRST_ROUND, Simulation
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, group_rows, hiding, row_blocks
from bothways._util.messages import progress
from bothways._util.scores import draw_index, log, softmax

_REFERENCE_ROWS = 10_000
_PARAMETER_SETS = 8
FOR_A_GUESS, FOR_A_ROW, FOR_A_QUESTION = 2**8, 2**10, 2**15  # completions


class RowDistribution(Simulation):
    """p(x, y), where y is -1 for an unknown class.

    A subclass supplies `log_density` and `completer`. The rest is simulated, unless it overrides.
    """

    is_exact = False  # none of its probabilities is simulated
    needs_posterior = True  # to draw its parameters
    held_out: ScoreTail | None = None  # the scores of real rows, where they are known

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

    def imputer(self, rng: np.random.Generator, shift: Mapping[int, float]) -> Complete:
        """Draw parameters; return a function that draws gaps, and moves those of some columns."""
        complete = self.completer(rng)

        def shifted(X: Array, y: Array) -> Row:
            filled, y = complete(X, y)
            return filled + np.isnan(X) * [shift.get(j, 0) for j in range(X.shape[1])], y

        return shifted

    def remark_on_filling(self, table: Incomplete, cells: Matrix, *, is_final: bool = True) -> None:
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

    def best_guess(self, sizes: Array, X: Array, y: Array, strategy: str) -> Array | None:
        """Fill all gaps at once, if they cannot be filled kind by kind."""
        return None

    def propose(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.completer(rng)(X, y)[0]

    def log_joint(self, X: Matrix) -> Array:
        """Return log p(x, y) as (classes, rows), with gaps integrated out."""
        classes = range(len(self.labels))
        return np.array([self.log_density(X, np.full(X.shape[0], k)) for k in classes])

    def restricted(self, region: Region) -> "RowDistribution":
        """Keep only the mass of a region, whose columns must be gaps in every row."""
        return _Within(self, region) if region else self

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        """Fill the gaps in columns of numbers with their means, most precisely in one column."""
        return np.where(np.isnan(X), self.kept_mean(X, y, precise), X)

    def weighted_completions(
        self, X: Array, y: Array, n: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield some of the rows, about n completions (draws, rows, columns), and weights."""
        rng = np.random.default_rng(self.seed)
        completers = [self.completer(rng) for _ in range(_PARAMETER_SETS)]
        blocks = list(row_blocks(len(X), n * X.shape[1], WORK_CELLS))
        for rows in progress(blocks, "Drawing completions", len(blocks)):
            known = (
                np.tile(X[rows], (n // len(completers), 1)),
                np.tile(y[rows], n // len(completers)),
            )
            drawn = np.vstack([complete(*known)[0] for complete in completers]).reshape(
                n, -1, X.shape[1]
            )
            yield np.arange(rows.start, rows.stop), drawn, np.full(drawn.shape[:2], 1 / n)

    def without(self, X: Array, j: int) -> Array:
        """Hide a column, with any cells that merely restate it."""
        return hiding(X, j)

    def level_probabilities(self, X: Array, y: Array, sizes: Array) -> Iterator[LevelGaps]:
        """Yield, for each column of levels, its gaps' probabilities given the rest of the row."""
        for j in np.flatnonzero(np.isnan(X).any(0) & (sizes > 0)).tolist():
            rows = np.flatnonzero(np.isnan(X[:, j]))
            trial = X[rows].repeat(sizes[j], 0)
            trial[:, j] = np.tile(np.arange(sizes[j]), len(rows))
            scores = self.log_density(trial, y[rows].repeat(sizes[j]))
            yield j, rows, softmax(scores.reshape(len(rows), -1), 1)

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        """Return the chance of a p(x), or a p(x, y), as low or lower."""
        X = dense(X)
        return self.reference(X[:1]).pvalues(X, y, self.rough_log_density(X, y), self.held_out)

    def reference(self, like: Array) -> Reference:
        return Reference(self.seeded_rows(like, _REFERENCE_ROWS), self.rough_log_density)

    def seeded_rows(self, like: Array, n: int) -> Row:
        """Draw complete rows, always the same ones."""
        nothing = np.full((n, like.shape[1]), np.nan)
        return self.completer(np.random.default_rng(0))(nothing, np.full(len(nothing), -1))

    def rough_log_density(self, X: Array, y: Array, like: Array | None = None) -> Array:
        """Rank rows, perhaps variations of one row `like`: any statistic gives valid p-values."""
        return self.log_density(X, y)

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        """Return each cell's chance of a value as unlikely, given the rest of its row."""
        pvalues = self.simulated_cell_pvalues(X, y)
        return np.where(pvalues > 0, pvalues, 1 / FIRST_ROUND)

    def simulated_cell_pvalues(self, X: Array, y: Array) -> Array:
        pvalues = np.ones(X.shape)
        for i, row in enumerate(progress(X, "Judging cells", len(X))):
            seen = np.flatnonzero(~np.isnan(row))
            asked = (np.arange(len(row)) == seen[:, None]).repeat(FIRST_ROUND, 0)
            labels, rng = np.full(len(asked) + 1, y[i]), np.random.default_rng(self.seed)
            drawn = self.propose(np.where(asked, np.nan, row), labels[1:], rng)
            weight = self.chances(drawn)[y[i]].reshape(len(seen), -1)
            trials = np.vstack([np.where(asked, drawn, row), row])
            density = self.rough_log_density(trials, labels, like=row)
            lower = density[:-1].reshape(weight.shape) <= density[-1] + 1e-9
            pvalues[i, seen] = (weight * lower).sum(1) / np.maximum(weight.sum(1), 1e-300)
        return pvalues


class _Within(RowDistribution):
    """A distribution's completions, kept where they lie in a region."""

    def __init__(self, whole: RowDistribution, region: Region) -> None:
        self.whole, self.region, self.seed = whole, region, whole.seed

    @property
    def labels(self) -> Sequence[Hashable]:
        return self.whole.labels

    def propose(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.whole.completer(rng)(X, y)[0]

    def chances(self, rows: Array) -> Array:
        inside = np.all([holds(allowed, rows[:, j]) for j, allowed in self.region.items()], 0)
        return super().chances(rows) * inside

    def log_density(self, X: Matrix, y: Array) -> Array:
        return self.whole.log_density(X, y) + log(self.kept_share(X, y, 0 * y)[0])

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        def complete(X: Array, y: Array) -> Row:
            y = y.copy()
            if (unknown := y < 0).any():
                first, same = group_rows(X[unknown])
                y[unknown] = draw_index(softmax(self.log_joint(X[unknown][first]))[:, same], rng)
            return self.kept_rows(X, y, rng), y

        return complete
