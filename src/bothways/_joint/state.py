"""The product of any classifier and a fitted marginal, with gaps integrated out."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bothways._core.distribution import LevelGaps
from bothways._core.factors import Factors
from bothways._data.decoding import decode
from bothways._data.region import Region, holds
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._generative.outliers import simulate
from bothways._generative.state import GenerativeState
from bothways._joint.conditional import log_conditional
from bothways._queries.distribution import RowDistribution
from bothways._queries.imputation import best_guess
from bothways._queries.ranks import LastReference, Reference, ScoreTail
from bothways._queries.simulation import FEWEST_KNOTS, FIRST_ROUND, ROUND, Completions
from bothways._util.arrays import (
    Array,
    Matrix,
    all_combinations,
    by_row_blocks,
    count_gaps,
    dense,
    group_rows,
    take_columns,
)
from bothways._util.records import record
from bothways._util.scores import draw_index, log, of_class, softmax

MOST_ENUMERATED = 4096
_AVERAGED = 512


@record
class JointState(RowDistribution):
    """P(y | x) P(x). The marginal is a generative model, summed over any classes that it has."""

    conditional: Any
    marginal: GenerativeState
    schema: Schema
    inputs: Array  # the columns that the conditional takes
    seed: int = 0
    shares_completions: bool = True  # along a column; a file that lacks this keeps its answers
    varying: int | None = None  # the only column in which the rows of a question differ

    @property
    def engine(self) -> str:
        return self.marginal.engine

    @property
    def labels(self) -> Sequence[Hashable]:
        return self.conditional.classes_

    @property
    def features(self) -> Factors:
        return self.marginal.features

    @property
    def held_out(self) -> ScoreTail | None:  # type: ignore[override]
        return self.marginal.held_out

    def facts(self) -> dict[str, str]:
        return self.marginal.facts()

    def scores(self, X: Matrix) -> Array:
        return self._integrate(X, np.full(X.shape[0], -1))

    def class_scores(self) -> Array:
        return self.scores(np.full((1, self.schema.n_columns), np.nan))

    def log_joint(self, X: Matrix) -> Array:
        return self._log_marginal(X) + self.scores(X)

    def log_density(self, X: Matrix, y: Array) -> Array:
        density = self._log_marginal(X)
        if (rows := np.flatnonzero(y >= 0)).size:
            density[rows] += self._log_chance(X[rows], y[rows], density[rows] > -np.inf)
        return density

    def _log_chance(self, X: Matrix, y: Array, is_possible: Array) -> Array:
        """Return log P(y | observed cells) of each row's own class."""
        if self.varying is None or self._enumerates(X[0]) or not np.isnan(X[0, self.inputs]).any():
            return of_class(self._integrate(X, y), y)
        found = np.full(len(y), np.nan)
        for k in np.unique(y[is_possible]).tolist():
            if len(np.unique(X[rows := is_possible & (y == k), self.varying])) >= FEWEST_KNOTS:
                found[rows] = np.log(self.kept_share_along(X[rows], k, self.varying))
        if (rest := np.isnan(found)).any():
            found[rest] = of_class(self._integrate(X[rest], y[rest]), y[rest])
        return found

    def along(self, j: int) -> "JointState":
        # Only this package's conditionals are known not to jump, and then only those without bins.
        is_smooth = hasattr(self.conditional, "to_arviz") and not hasattr(self.conditional, "bins_")
        return replace(self, varying=j) if is_smooth and self.shares_completions else self

    def restricted(self, region: Region) -> "JointState":
        return replace(self, marginal=self.marginal.restricted(region)) if region else self

    def with_new_groups(self, new: Array) -> "JointState":
        """Show the conditional a value that it has never seen, in each marked column."""
        values, dtypes = dict(self.schema.values), list(self.schema.dtypes)
        for j in np.flatnonzero(new).tolist():
            values[j], dtypes[j] = tuple(f"\0new {level}" for level in values[j]), "object"
        return replace(self, schema=replace(self.schema, values=values, dtypes=tuple(dtypes)))

    # Without a label, a row's answers are the marginal's. With one, they are simulated.

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        pvalues = np.empty(len(y))
        if (rows := np.flatnonzero(y < 0)).size:
            pvalues[rows] = self.marginal.outlier_pvalues(X[rows], self._no_labels(rows))
        if (rows := np.flatnonzero(y >= 0)).size:
            pvalues[rows] = super().outlier_pvalues(X[rows], y[rows])
        return pvalues

    def reference(self, like: Array) -> Reference:
        return self._references.like(like, self.features.conditions(like))

    @cached_property
    def _references(self) -> LastReference:
        def simulated(like: Array) -> Reference:
            whole = dense(simulate(self.marginal.one_draw, self.marginal.network.classes, like)[0])
            labels = draw_index(self.chances(whole), np.random.default_rng(0))
            return Reference((whole, labels), self.rough_log_density)

        return LastReference(simulated)

    def rough_log_density(self, X: Array, y: Array, like: Array | None = None) -> Array:
        """Take P(y | x) at the best guess of the gaps."""
        filled = np.where(np.isnan(X), self.guessed(X if like is None else like[None]), X)
        return self._log_marginal(X) + of_class(self._log_conditional(filled), y)

    def guessed(self, X: Array) -> Array:
        """Fill gaps by the marginal alone."""
        filled, gappy = X.copy(), np.isnan(X[:, self.inputs]).any(1)
        if gappy.any():
            guess = partial(best_guess, self.marginal, self.schema)
            cells = self.marginal.cells_per_row * X.shape[1] / 4
            filled[gappy] = by_row_blocks(
                lambda x: guess(x, self._no_labels(x)), X[gappy], cells, 0
            )
        return filled

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        pvalues, rows = self.marginal.cell_pvalues(X, self._no_labels(X), sizes), y >= 0
        found = self.simulated_cell_pvalues(X[rows], y[rows])
        # Below the simulation's resolution, a cell is judged as the marginal does.
        pvalues[rows] = np.where(found > 0, found, np.minimum(pvalues[rows], 1 / FIRST_ROUND))
        return pvalues

    def averaged(self, row: Array, answer: Callable[[Any], Array]) -> tuple[Array, Array]:
        """Average the conditional's answer (rows, ...) over some completions of a row.

        Also return the factor by which P(y | x) over just those completions falls short.
        """
        rows, weight, exact = self.completions(
            row, -1, np.random.default_rng([self.seed, 0]), ROUND
        )
        if not exact:
            rows, weight = rows[:_AVERAGED], np.full(_AVERAGED, 1 / _AVERAGED)
        mean = np.tensordot(weight, answer(decode(rows, self.schema, self.inputs.tolist())), 1)
        rough = self.chances(rows) @ weight
        return mean, np.exp(self.scores(row[None])[:, 0]) / np.maximum(rough, 1e-300)

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        filled = self.marginal.mean(X, self._no_labels(X))
        filled[y >= 0] = super().mean(X[y >= 0], y[y >= 0], precise)
        return filled

    def level_probabilities(self, X: Array, y: Array, sizes: Array) -> Iterator[LevelGaps]:
        for rows, labels, levels in [
            (np.flatnonzero(y < 0), self._no_labels(X), self.marginal.level_probabilities),
            (np.flatnonzero(y >= 0), y, super().level_probabilities),
        ]:
            for j, gappy, probability in levels(X[rows], labels[rows], sizes) if rows.size else ():
                yield j, rows[gappy], probability

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        def complete(X: Array, y: Array) -> Row:
            X, y, known = X.copy(), y.copy(), y >= 0
            if not known.all():
                X[~known] = self.propose(X[~known], y[~known], rng)
                y[~known] = draw_index(self.chances(X[~known]), rng)
            if known.any():
                X[known] = self.kept_rows(X[known], y[known], rng)
            return X, y

        return complete

    # The marginal proposes, and the conditional keeps.

    def propose(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self.marginal.propose(X, self._no_labels(X), rng)

    def chances(self, rows: Array) -> Array:
        return np.exp(self._log_conditional(rows))

    def round_size(self, step: int) -> int:
        """Start with few where completions are dear, as those of tables are."""
        return min(FIRST_ROUND * 4**step, ROUND) if self.features.steps else ROUND

    def completions(self, row: Array, y: int, rng: np.random.Generator, n: int) -> Completions:
        if not self._enumerates(row):
            return super().completions(row, y, rng, n)
        options = all_combinations(self.schema.sizes[gaps := np.isnan(row) & ~self.schema.empty])
        rows = np.tile(row, (len(options), 1))
        rows[:, gaps] = options
        for j, allowed in self.marginal.region.items():
            rows = rows[holds(allowed, rows[:, j])]
        whole = replace(self, marginal=self.marginal.whole or self.marginal)
        return Completions(rows, softmax(whole._log_marginal(rows), axis=0), True)

    def _enumerates(self, row: Array) -> bool:
        sizes = self.schema.sizes[np.isnan(row) & ~self.schema.empty]
        return bool(sizes.all() and np.log2(sizes).sum() <= np.log2(MOST_ENUMERATED))

    def _log_conditional(self, X: Matrix) -> Array:
        return log_conditional(self.conditional, X, self.schema, self.inputs)

    def _log_marginal(self, X: Matrix) -> Array:
        cells = self.marginal.cells_per_row
        return by_row_blocks(lambda x: self.marginal.log_density(x, self._no_labels(x)), X, cells)

    def _no_labels(self, X: Matrix) -> Array:
        return np.full(X.shape[0], -1 if self.marginal.network.has_classes else 0)

    def _integrate(self, X: Matrix, y: Array) -> Array:
        """Return log P(y | observed cells) as (classes, rows), most precisely for classes `y`."""
        gappy = count_gaps(take_columns(X, self.inputs)) > 0
        scores = np.full((len(self.labels), X.shape[0]), -np.inf)
        if not gappy.all():
            scores[:, ~gappy] = self._log_conditional(X[np.flatnonzero(~gappy)])
        if (rows := np.flatnonzero(gappy)).size:
            rows = rows[np.isfinite(self._log_marginal(X[rows]))]
        if rows.size:
            first, group = group_rows(np.column_stack([dense(X[rows]), y[rows]]))
            labels = y[rows[first]]
            scores[:, rows] = log(self.kept_share(dense(X[rows[first]]), labels, labels))[:, group]
        return scores
