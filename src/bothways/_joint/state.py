"""The product of any classifier and a fitted marginal, with gaps integrated out."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bothways._data.decoding import decode
from bothways._data.region import Region, holds
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._generative.outliers import ranks_among, simulate
from bothways._generative.state import GenerativeState
from bothways._joint.conditional import log_conditional
from bothways._queries.imputation import best_guess
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Matrix,
    by_row_blocks,
    count_gaps,
    dense,
    group_rows,
    members,
    take_columns,
)
from bothways._util.messages import progress, warn
from bothways._util.records import record
from bothways._util.scores import draw_index, log, of_class, softmax
from bothways.families._distribution import LevelGaps

MOST_ENUMERATED = 4096
_FIRST_ROUND, _AVERAGED = 256, 512
_ROUND = 2048  # completions of a row that are drawn at a time
_ABSOLUTE_ERROR = 0.005  # five rounds reach it for any probability
_RELATIVE_ERROR, _RELATIVE_ROUNDS = 0.01, 64
_LARGE_ERROR = 0.05
_MOST_REJECTIONS = 2**21


class Completions(NamedTuple):
    """Completions of one row, with their probabilities, or else their shares of a full round."""

    rows: Array
    weight: Array
    exact: bool


@record
class JointFit:
    """P(y | x) P(x). The marginal is a generative model, summed over any classes that it has."""

    conditional: Any
    marginal: GenerativeState
    schema: Schema
    inputs: Array  # the columns that the conditional takes
    seed: int

    @property
    def engine(self) -> str:
        return self.marginal.engine

    @property
    def cells_per_row(self) -> float:
        return 0  # blocks as large as may be: a call of the conditional has its overhead

    def scores(self, X: Matrix) -> Array:
        return self._integrate(X, np.full(X.shape[0], -1))

    def class_scores(self) -> Array:
        return self.scores(np.full((1, self.schema.n_columns), np.nan))

    def log_joint(self, X: Matrix) -> Array:
        return self._log_marginal(X) + self.scores(X)

    def log_density(self, X: Matrix, y: Array) -> Array:
        density = self._log_marginal(X)
        if (rows := np.flatnonzero(y >= 0)).size:
            density[rows] += of_class(self._integrate(X[rows], y[rows]), y[rows])
        return density

    def restricted(self, region: Region) -> "JointFit":
        return replace(self, marginal=self.marginal.restricted(region)) if region else self

    def with_new_groups(self, new: Array) -> "JointFit":
        """Show the conditional a value that it has never seen, in each marked column."""
        values, dtypes = dict(self.schema.values), list(self.schema.dtypes)
        for j in np.flatnonzero(new).tolist():
            values[j], dtypes[j] = tuple(f"\0new {level}" for level in values[j]), "object"
        return replace(self, schema=replace(self.schema, values=values, dtypes=tuple(dtypes)))

    def steps(self) -> dict[Hashable, float]:
        return self.marginal.steps()

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        pvalues, marginal = np.empty(len(y)), self.marginal
        if (rows := np.flatnonzero(y < 0)).size:
            pvalues[rows] = marginal.outlier_pvalues(X[rows], self._no_labels(rows))
        if (rows := np.flatnonzero(y >= 0)).size:
            whole = dense(simulate(marginal.one_draw, marginal.network.classes, X[rows[:1]])[0])
            labels = draw_index(np.exp(self._log_conditional(whole)), np.random.default_rng(0))
            X, y, score = dense(X[rows]), y[rows], self._rough_log_density
            pvalues[rows] = ranks_among((whole, labels), X, y, score(X, y), score)
        return pvalues

    def _rough_log_density(self, X: Array, y: Array) -> Array:
        """Take P(y | x) at the best guess of the gaps: any one statistic gives valid p-values."""
        return self._log_marginal(X) + of_class(self._log_conditional(self.guessed(X)), y)

    def guessed(self, X: Array) -> Array:
        """Fill gaps by the marginal alone."""
        filled, gappy = X.copy(), np.isnan(X[:, self.inputs]).any(1)
        if gappy.any():
            guess = partial(best_guess, self.marginal, self.schema.sizes)
            cells = self.marginal.cells_per_row * X.shape[1] / 4
            filled[gappy] = by_row_blocks(
                lambda x: guess(x, self._no_labels(x)), X[gappy], cells, 0
            )
        return filled

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        pvalues = self.marginal.cell_pvalues(X, self._no_labels(X), sizes)
        for i in progress(rows := np.flatnonzero(y >= 0), "Judging cells", len(rows)):
            seen = np.flatnonzero(~np.isnan(X[i]))
            pvalues[i, seen] = self._given_label(X[i], y[i], seen, pvalues[i, seen])
        return pvalues

    def _given_label(self, row: Array, y: int, seen: Array, without: Array) -> Array:
        """Judge a row's cells by Monte Carlo; below its resolution, as the marginal does."""
        asked = (np.arange(len(row)) == seen[:, None]).repeat(_FIRST_ROUND, 0)
        drawn = self._propose(np.where(asked, np.nan, row), np.random.default_rng(self.seed))
        weight = np.exp(self._log_conditional(drawn)[y]).reshape(len(seen), -1)
        trials, guess = (
            np.vstack([np.where(asked, drawn, x), x]) for x in (row, self.guessed(row[None]))
        )
        density = self._log_marginal(trials) + self._log_conditional(guess)[y]
        lower = density[:-1].reshape(weight.shape) <= density[-1] + 1e-9
        found = (weight * lower).sum(1) / np.maximum(weight.sum(1), 1e-300)
        return np.where(found > 0, found, np.minimum(without, 1 / _FIRST_ROUND))

    def averaged(self, row: Array, answer: Callable[[Any], Array]) -> tuple[Array, Array]:
        """Average the conditional's answer (rows, ...) over some completions of a row.

        Also return the factor by which P(y | x) over just those completions falls short.
        """
        rows, weight, exact = self._completions(row, np.random.default_rng([self.seed, 0]))
        if not exact:
            rows, weight = (
                rows[:_AVERAGED],
                np.full(len(rows[:_AVERAGED]), 1 / len(rows[:_AVERAGED])),
            )
        mean = np.tensordot(weight, answer(decode(rows, self.schema, self.inputs.tolist())), 1)
        rough = np.exp(self._log_conditional(rows)) @ weight
        return mean, np.exp(self.scores(row[None])[:, 0]) / np.maximum(rough, 1e-300)

    def mean(self, X: Array, y: Array) -> Array:
        filled = self.marginal.mean(X, self._no_labels(X))
        pending = labelled = np.flatnonzero(y >= 0)
        total, (mass, square, error) = np.zeros(X.shape), np.zeros((3, len(X)))
        for step in range(_RELATIVE_ROUNDS):
            scored = self._scored_completions(X[pending], step)
            for i, (completions, probability) in zip(pending, scored, strict=True):
                weight = completions.weight * probability[y[i]]
                total[i] += weight @ completions.rows
                mass[i] += weight.sum()
                square[i] += weight @ weight
                # The mean's error, in conditional standard deviations.
                error[i] = 0 if completions.exact else np.sqrt(square[i]) / max(mass[i], 1e-300)
            if not (pending := np.flatnonzero(error > 2 * _RELATIVE_ERROR)).size:
                break
        _warn_if_rough(error.max(initial=0))
        filled[labelled] = total[labelled] / mass[labelled, None]
        return np.where(np.isnan(X), filled, X)

    def level_probabilities(self, X: Array, y: Array, sizes: Array) -> Iterator[LevelGaps]:
        if (unknown := np.flatnonzero(y < 0)).size:
            for j, rows, probability in self.marginal.level_probabilities(
                X[unknown], self._no_labels(unknown), sizes
            ):
                yield j, unknown[rows], probability
        for j in np.flatnonzero(sizes).tolist():
            if (rows := np.flatnonzero(np.isnan(X[:, j]) & (y >= 0))).size:
                trial = X[rows].repeat(sizes[j], 0)
                trial[:, j] = np.tile(np.arange(sizes[j]), len(rows))
                yield (
                    j,
                    rows,
                    softmax(
                        self.log_density(trial, y[rows].repeat(sizes[j])).reshape(len(rows), -1), 1
                    ),
                )

    def joint_levels(self) -> list[Array]:
        return self.marginal.joint_levels()

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        def complete(X: Array, y: Array) -> Row:
            X, y, known = X.copy(), y.copy(), np.flatnonzero(y >= 0)
            if (unknown := y < 0).any():
                X[unknown] = self._propose(X[unknown], rng)
                y[unknown] = draw_index(np.exp(self._log_conditional(X[unknown])), rng)
            if known.size:
                for alike in members(group_rows(np.column_stack([X[known], y[known]]))[1]):
                    rows = known[alike]
                    X[rows] = self._draw_given(X[rows[0]], y[rows[0]], len(rows), rng)
            return X, y

        return complete

    def _log_conditional(self, X: Matrix) -> Array:
        return log_conditional(self.conditional, X, self.schema, self.inputs)

    def _propose(self, X: Array, rng: np.random.Generator) -> Array:
        return self.marginal.completer(rng)(X, self._no_labels(X))[0]

    def _log_marginal(self, X: Matrix) -> Array:
        cells = self.marginal.cells_per_row
        return by_row_blocks(lambda x: self.marginal.log_density(x, self._no_labels(x)), X, cells)

    def _round(self, step: int) -> int:
        """Count the completions of a round. Those of tables are dear, and start few."""
        return min(_FIRST_ROUND * 4**step, _ROUND) if self.marginal.steps() else _ROUND

    def _no_labels(self, X: Matrix) -> Array:
        return np.full(X.shape[0], -1 if self.marginal.network.has_classes else 0)

    def _integrate(self, X: Matrix, y: Array) -> Array:
        """Return log P(y | observed cells) as (classes, rows), most precisely for classes `y`."""
        gappy = count_gaps(take_columns(X, self.inputs)) > 0
        scores = np.full((len(self.conditional.classes_), X.shape[0]), -np.inf)
        if not gappy.all():
            scores[:, ~gappy] = self._log_conditional(X[np.flatnonzero(~gappy)])
        if (rows := np.flatnonzero(gappy)).size:
            rows = rows[np.isfinite(self._log_marginal(X[rows]))]
        if rows.size:
            first, group = group_rows(np.column_stack([dense(X[rows]), y[rows]]))
            scores[:, rows] = log(self._average(dense(X[rows[first]]), y[rows[first]]))[:, group]
        return scores

    def _average(self, X: Array, y: Array) -> Array:
        """Average P(y | x) over completions, adding rounds until the standard error is small."""
        moments = np.zeros((2, len(self.conditional.classes_), len(X)))
        pending, rounds, error = np.arange(len(X)), np.zeros(len(X)), np.zeros(len(X))
        exact = np.zeros(len(X), bool)
        for step in range(_RELATIVE_ROUNDS):
            for i, (completions, probability) in zip(
                pending, self._scored_completions(X[pending], step), strict=True
            ):
                moments[..., i] += (
                    probability @ completions.weight,
                    probability**2 @ completions.weight,
                )
                exact[i] = completions.exact
            rounds[pending] += np.where(exact[pending], 1, self._round(step) / _ROUND)
            mean, square = moments / rounds
            errors = np.sqrt(np.maximum(square - mean**2, 0) / (rounds * _ROUND))
            own = y, np.arange(len(y))
            relative = np.divide(errors[own], mean[own], out=np.ones(len(y)), where=mean[own] > 0)
            error = np.where(exact | (y < 0), 0, relative)
            rough = (errors.max(0) > _ABSOLUTE_ERROR) | (error > _RELATIVE_ERROR)
            if not (pending := np.flatnonzero(rough & ~exact)).size:
                break
        _warn_if_rough(error.max())
        return mean

    def _scored_completions(self, X: Array, step: int) -> Iterator[tuple[Completions, Array]]:
        """Yield each row's completions and P(y | x) at them, calling the conditional in bulk."""
        held: list[Completions] = []
        n_cells = 0
        for i, row in enumerate(progress(X, "Integrating gaps", len(X))):
            # Every row meets the same random numbers, so no answer depends on its neighbours.
            held.append(
                self._completions(row, np.random.default_rng([self.seed, step]), self._round(step))
            )
            n_cells += held[-1].rows.size
            if n_cells >= WORK_CELLS or i == len(X) - 1:
                probability = np.exp(self._log_conditional(np.vstack([c.rows for c in held])))
                ends = np.cumsum([len(completions.rows) for completions in held])
                yield from zip(held, np.split(probability, ends[:-1], axis=1), strict=True)
                held, n_cells = [], 0

    def _completions(self, row: Array, rng: np.random.Generator, n: int = _ROUND) -> Completions:
        gaps = np.flatnonzero(np.isnan(row) & ~self.schema.empty)
        sizes = self.schema.sizes[gaps]
        if not (sizes.all() and np.log2(sizes).sum() <= np.log2(MOST_ENUMERATED)):
            return Completions(
                self._propose(np.tile(row, (n, 1)), rng), np.full(n, 1 / _ROUND), False
            )
        rows = np.tile(row, (sizes.prod(), 1))
        rows[:, gaps] = np.indices(tuple(sizes)).reshape(len(gaps), len(rows)).T
        for j, allowed in self.marginal.region.items():
            rows = rows[holds(allowed, rows[:, j])]
        whole = replace(self, marginal=self.marginal.whole or self.marginal)
        return Completions(rows, softmax(whole._log_marginal(rows), axis=0), True)

    def _draw_given(self, row: Array, y: int, n: int, rng: np.random.Generator) -> Array:
        """Complete a row n times given its class: from the enumeration, or else by rejection."""
        accepted, n_accepted, n_rejected = [], 0, 0
        while n_accepted < n:
            completions = self._completions(row, rng)
            chance = np.exp(self._log_conditional(completions.rows)[y])
            if completions.exact:
                weight = completions.weight * chance
                return rng.choice(completions.rows, n, p=weight / weight.sum())
            accepted.append(completions.rows[rng.random(len(chance)) < chance])
            n_accepted += len(accepted[-1])
            n_rejected = 0 if len(accepted[-1]) else n_rejected + len(chance)
            if n_rejected > _MOST_REJECTIONS:
                raise ValueError(
                    f"Class {self.conditional.classes_[y]!r} is too improbable, given the rest of "
                    f"the evidence, to draw from: none of {n_rejected:,} completions had it."
                )
        return np.vstack(accepted)[:n]


def _warn_if_rough(error: float) -> None:
    if error > _LARGE_ERROR:
        warn(
            f"The Monte Carlo error of this answer is large (about {error:.0%}): few completions "
            "of the gaps make the class probable. Give more columns, or use a generative model."
        )
