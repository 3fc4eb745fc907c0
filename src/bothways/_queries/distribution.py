"""A distribution of whole rows: two primitives, and all that follows from them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from bothways._core.distribution import LevelGaps
from bothways._core.factors import Factors
from bothways._data.region import Region, holds
from bothways._data.rows import Complete, Row
from bothways._queries.simulation import FIRST_ROUND, Simulation
from bothways._util.arrays import Array, Matrix, dense, group_rows, has_gaps, members
from bothways._util.messages import progress
from bothways._util.scores import draw_index, log, softmax

_REFERENCE_ROWS = 10_000


class RowDistribution(Simulation):
    """p(x, y), where y is -1 for an unknown class.

    A subclass supplies `log_density` and `completer`. The rest is simulated, unless it overrides.
    """

    @property
    def cells_per_row(self) -> float:
        """The size of the temporaries that scoring one row takes; 0 asks for large blocks."""
        return 0

    @property
    def features(self) -> Factors:
        """Any families that it is made of."""
        return Factors()

    @abstractmethod
    def log_density(self, X: Matrix, y: Array) -> Array:
        """Return the log density of what is known of each row."""

    @abstractmethod
    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        """Draw parameters, given a new row; return a function that draws all that is unknown."""

    def propose(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.completer(rng)(X, y)[0]

    def log_joint(self, X: Matrix) -> Array:
        """Return log p(x, y) as (classes, rows), with gaps integrated out."""
        classes = range(len(self.labels))
        return np.array([self.log_density(X, np.full(X.shape[0], k)) for k in classes])

    def restricted(self, region: Region) -> "RowDistribution":
        """Keep only the mass of a region, whose columns must be gaps in every row."""
        return _Within(self, region) if region else self

    def mean(self, X: Array, y: Array) -> Array:
        """Fill the gaps in columns of numbers with their conditional means."""
        return np.where(np.isnan(X), self.kept_mean(X, y), X)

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
        X, score = dense(X), self.rough_log_density
        return ranks_among(self.reference_rows(X[:1]), X, y, score(X, y), score)

    def reference_rows(self, like: Array) -> Row:
        """Draw complete rows, always the same ones."""
        nothing = np.full((_REFERENCE_ROWS, like.shape[1]), np.nan)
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
