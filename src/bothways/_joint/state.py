"""The product of any classifier and a fitted marginal, with gaps integrated out."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bothways._core.distribution import Marginal
from bothways._core.factors import Factors
from bothways._data.decoding import decode
from bothways._data.region import Region, holds
from bothways._data.rows import Complete, Row
from bothways._data.schema import Schema
from bothways._generative.outliers import simulate
from bothways._generative.state import GenerativeState
from bothways._joint.along import smoothed_along
from bothways._joint.conditional import log_conditional
from bothways._queries.distribution import RowDistribution
from bothways._queries.imputation import best_guess
from bothways._queries.ranks import LastReference, Reference, ScoreTail
from bothways._queries.simulation import Completions, Precision, refined
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Matrix,
    all_combinations,
    by_row_blocks,
    count_gaps,
    dense,
    group_rows,
    members,
    row_blocks,
    take_columns,
)
from bothways._util.messages import progress
from bothways._util.records import record
from bothways._util.scores import draw_index, log, of_class

_MOST_ENUMERATED = 4096
_BATCH, _FEW, _AVERAGED = 2048, 256, 512  # completions of a row
_OF_ITS_OWN_CLASS, _OF_ANY_CLASS = 0.01, 0.005  # errors of a probability: relative, and absolute
_OF_A_MEAN, _OF_A_LONE_MEAN = 0.02, 0.01 / 3  # in standard deviations; of its size, or half an sd
_MOST, _MOST_REJECTIONS = 2**17, 2**21


@record
class JointState(RowDistribution):
    """P(y | x) P(x). The marginal is a generative model, summed over any classes that it has."""

    conditional: Any
    marginal: GenerativeState
    schema: Schema
    inputs: Array  # the columns that the conditional takes
    seed: int = 0
    varying: int | None = None  # the only column in which the rows of a question differ

    cause_of_error = (
        "few completions of the gaps make the class probable. "
        "Give more columns, or use a generative model."
    )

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
        if (
            self.varying is None
            or self._enumerates(X[:1])[0]
            or not np.isnan(X[0, self.inputs]).any()
        ):
            return of_class(self._integrate(X, y), y)
        found = np.full(len(y), np.nan)
        for k in np.unique(y[is_possible]).tolist():
            rows, rng = is_possible & (y == k), np.random.default_rng(self.seed)
            chance_of = partial(lambda k, rng, X: self.chances(self.propose(X, rng))[k], k, rng)
            found[rows] = np.log(smoothed_along(chance_of, X[rows], self.varying))
        if (rest := np.isnan(found)).any():
            found[rest] = of_class(self._integrate(X[rest], y[rest]), y[rest])
        return found

    def along(self, j: int) -> "JointState":
        # Only this package's conditionals are known not to jump, and then only those without bins.
        is_smooth = hasattr(self.conditional, "to_arviz") and not hasattr(self.conditional, "bins_")
        return replace(self, varying=j) if is_smooth else self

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
            X, y = dense(X[rows]), y[rows]
            reference = self._references.like(X[:1], self.features.conditions(X[:1]))
            pvalues[rows] = reference.pvalues(X, y, self.rough_log_density(X, y), self.held_out)
        return pvalues

    @cached_property
    def _references(self) -> LastReference:
        def simulated(like: Array) -> Reference:
            whole = dense(simulate(self.marginal.one_draw, self.marginal.network.classes, like)[0])
            labels = draw_index(self.chances(whole), np.random.default_rng(0))
            return Reference((whole, labels), self.rough_log_density)

        return LastReference(simulated)

    def rough_log_density(self, X: Array, y: Array, like: Array | None = None) -> Array:
        """Take P(y | x) at the best guess of the gaps: any statistic gives valid p-values."""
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
        pvalues = self.marginal.cell_pvalues(X, self._no_labels(X), sizes)
        for i in progress(rows := np.flatnonzero(y >= 0), "Judging cells", len(rows)):
            found = (redrawn := self._redrawn(X[i], y[i])).tail()
            # Below the simulation's resolution, a cell is judged as the marginal does.
            rough = pvalues[i, redrawn.rows].clip(max=1 / _FEW)
            pvalues[i, redrawn.rows] = np.where(found > 1 / _FEW, found, rough)
        return pvalues

    def _redrawn(self, row: Array, y: int) -> Completions:
        """Draw each seen cell again, and give what that adds to the row's log density."""
        seen = np.flatnonzero(~np.isnan(row))
        asked = np.tile(np.arange(len(row)) == seen[:, None], (_FEW, 1))
        drawn = self.propose(np.where(asked, np.nan, row), np.random.default_rng(self.seed))
        trials = np.vstack([np.where(asked, drawn, row), row])
        density = self.rough_log_density(trials, np.full(len(trials), y), like=row)
        found = Completions.unweighted(seen, (density[:-1] - density[-1]).reshape(_FEW, -1, 1))
        return found._replace(log_weight=self._log_conditional(drawn)[y].reshape(_FEW, -1))

    def averaged(self, row: Array, answer: Callable[[Any], Array]) -> tuple[Array, Array]:
        """Average the conditional's answer (rows, ...) over some completions of a row.

        Also return the factor by which P(y | x) over just those completions falls short.
        """
        found = next(self._proposals(row[None], np.zeros(1, int), 0, _AVERAGED))
        rows, weight = found.cells[:, 0], found.weight[:, 0]
        mean = np.tensordot(weight, answer(decode(rows, self.schema, self.inputs.tolist())), 1)
        rough = self.chances(rows) @ weight
        return mean, np.exp(self.scores(row[None])[:, 0]) / np.maximum(rough, 1e-300)

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        filled = self.marginal.mean(X, self._no_labels(X))

        def error_of(found: Completions) -> Array:
            error = found.error_of_mean()
            if precise is None:
                return error
            mean, sd = found.mean()[:, precise], found.sd()[:, precise]
            relative = sd / np.maximum(np.abs(mean), sd / 2).clip(1e-300)
            return error * np.maximum(1, relative * _OF_A_MEAN / _OF_A_LONE_MEAN)

        precision = Precision(_OF_A_MEAN, _BATCH, _MOST * (1 if precise is None else 4))
        draw, worst = partial(self.completions, X, y), 0.0
        for found, _ in refined(draw, np.flatnonzero(y >= 0), X.shape[1], precision, error_of):
            filled[found.rows], worst = found.mean(), max(worst, found.error_of_mean().max())
        precision.warn_if_missed(worst, self.cause_of_error)
        return np.where(np.isnan(X), filled, X)

    def marginals(self, X: Array, y: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        for rows, labels, ask in [
            (np.flatnonzero(y < 0), self._no_labels(X), self.marginal.marginals),
            (np.flatnonzero(y >= 0), y, super().marginals),
        ]:
            for j, gappy, found in ask(X[rows], labels[rows], sizes, means) if rows.size else ():
                yield j, rows[gappy], found

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        def complete(X: Array, y: Array) -> Row:
            X, y, known = X.copy(), y.copy(), y >= 0
            if not known.all():
                X[~known] = self.propose(X[~known], rng)
                y[~known] = draw_index(self.chances(X[~known]), rng)
            rows = np.flatnonzero(known)
            for same in members(group_rows(np.column_stack([X[rows], y[rows]]))[1]):
                X[rows[same]] = self._drawn(X[rows[same[0]]], y[rows[same[0]]], len(same), rng)
            return X, y

        return complete

    def _drawn(self, row: Array, y: int, n: int, rng: np.random.Generator) -> Array:
        """Complete a row of a known class n times: from the enumeration, or else by rejection."""
        if self._enumerates(row[None])[0]:
            found = next(self.completions(row[None], np.array([y]), np.zeros(1, int), 0, 0))
            return rng.choice(found.cells[:, 0], n, p=found.weight[:, 0])
        kept, n_kept, n_rejected = [], 0, 0
        while n_kept < n:
            rows = self.propose(np.tile(row, (_BATCH, 1)), rng)
            kept.append(rows[rng.random(len(rows)) < self.chances(rows)[y]])
            n_kept += len(kept[-1])
            n_rejected = 0 if len(kept[-1]) else n_rejected + len(rows)
            if n_rejected > _MOST_REJECTIONS:
                raise ValueError(
                    f"Class {self.labels[y]!r} is too improbable, given the rest of the evidence, "
                    f"to draw from: none of {n_rejected:,} completions had it."
                )
        return np.vstack(kept)[:n]

    # The marginal proposes, and the conditional weighs.

    def propose(self, X: Array, rng: np.random.Generator) -> Array:
        return self.marginal.completer(rng)(X, self._no_labels(X))[0]

    def chances(self, rows: Array) -> Array:
        """Return P(y | x) of whole rows: (classes, rows)."""
        return np.exp(self._log_conditional(rows))

    def _chances_of(self, found: Completions) -> Array:
        n_draws, n_rows, n_columns = found.cells.shape
        return self.chances(found.cells.reshape(-1, n_columns)).T.reshape(n_draws, n_rows, -1)

    def completions(
        self, X: Array, y: Array, rows: Array, first: int, count: int
    ) -> Iterator[Completions]:
        for found in self._proposals(X, rows, first, count):
            own = self._chances_of(found)[:, np.arange(len(found.rows)), labels := y[found.rows]]
            yield found._replace(log_weight=found.log_weight + log(np.where(labels < 0, 1, own)))

    def _proposals(self, X: Array, rows: Array, first: int, count: int) -> Iterator[Completions]:
        """Every row meets the same random numbers, so that no answer depends on its neighbours."""

        def drawn(row: Array) -> Array:
            rng, some = (
                np.random.default_rng([self.seed, first]),
                np.tile(row, (min(count, _BATCH), 1)),
            )
            return np.vstack([self.propose(some, rng) for _ in range(0, count, _BATCH)])

        listed, rest = rows[is_listed := self._enumerates(X[rows])], rows[~is_listed]
        for same in members(group_rows(np.isnan(X[listed]))[1]):
            yield from self._enumerated(X, listed[same])
        if rest.size:
            cells = [*map(drawn, progress(X[rest], "Integrating gaps", len(rest)))]
            yield Completions.unweighted(rest, np.stack(cells, 1))

    def _enumerated(self, X: Array, rows: Array) -> Iterator[Completions]:
        """List all completions of rows that lack the same columns of levels."""
        gaps = np.flatnonzero(np.isnan(X[rows[0]]) & ~self.schema.empty)
        options = all_combinations(self.schema.sizes[gaps])
        for j, allowed in self.marginal.region.items():
            options = options[holds(allowed, options[:, gaps.searchsorted(j)])]
        whole = replace(self, marginal=self.marginal.whole or self.marginal)
        for block in row_blocks(len(rows), len(options) * X.shape[1], WORK_CELLS):
            cells = np.tile(X[rows[block]], (len(options), 1, 1))
            cells[..., gaps] = options[:, None]
            density = whole._log_marginal(cells.reshape(-1, X.shape[1])).reshape(cells.shape[:2])
            found = Completions.unweighted(rows[block], cells)
            yield found._replace(log_weight=density, is_exact=True)

    def _enumerates(self, X: Array) -> Array:
        bits = np.where(self.schema.has_levels, np.log2(self.schema.sizes.clip(1)), 64)
        return (np.isnan(X) & ~self.schema.empty) @ bits <= np.log2(_MOST_ENUMERATED)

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
            scores[:, rows] = log(self._mean_chances(dense(X[rows[first]]), y[rows[first]]))[
                :, group
            ]
        return scores

    def _mean_chances(self, X: Array, y: Array) -> Array:
        def draw(rows: Array, first: int, count: int) -> Iterator[Completions]:
            return (
                p._replace(cells=self._chances_of(p))
                for p in self._proposals(X, rows, first, count)
            )

        def error_of(found: Completions) -> Array:
            mean, errors = found.mean(), found.sd() * found.error_of_mean()[:, None]
            own = np.arange(len(mean)), y[found.rows]
            is_asked = (y[found.rows] >= 0) & (not found.is_exact)
            relative = np.divide(
                errors[own], mean[own], out=np.ones(len(mean)), where=mean[own] > 0
            )
            return np.maximum(
                relative * is_asked, errors.max(1) * _OF_ITS_OWN_CLASS / _OF_ANY_CLASS
            )

        # Completions of tables are dear, so they start with few.
        precision = Precision(_OF_ITS_OWN_CLASS, _FEW if self.features.steps else _BATCH, _MOST)
        means, errors = np.empty((len(X), len(self.labels))), np.zeros(len(X))
        for found, error in refined(draw, np.arange(len(X)), X.shape[1], precision, error_of):
            means[found.rows], errors[found.rows] = found.mean(), error
        precision.warn_if_missed(errors.max(), self.cause_of_error)
        return means.T
