"""The closed form of a tree: counts of its tables, and their Dirichlet posterior."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from bothways._core.closed_form import Total
from bothways._core.columns import Columns, Move
from bothways._core.dirichlet import Dirichlet, DirichletForm, recoded
from bothways._core.em import em_steps, step_number
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch
from bothways._util.arrays import (
    Array,
    Coords,
    Dims,
    Params,
    has_gaps,
    offsets,
)
from bothways.families._tree.constants import TreeConstants
from bothways.families._tree.density import TreeRows
from bothways.families._tree.forest import Tables
from bothways.families._tree.levels import Levels
from bothways.families._tree.prior import for_storing, tree_prior

_PILOT_STEPS, _STEPS_FOR_A_PRIOR = 12, 2
_BITS = 21  # of a mixture's counts: six digits, where its EM stops at about three


class TreeForm(DirichletForm[Any]):
    """Counts (classes, entries) of the tables of a forest."""

    traits = Trait.FLEXIBLE | Trait.INCREMENTAL | Trait.GIBBS_ONLY | Trait.SHARED_PRIOR

    def __init__(self, family: Any, columns: Columns) -> None:
        super().__init__(family, columns)
        self.tree: TreeConstants = columns.constants
        self.parameter, self.outcome_dim = family._parameter, family._entry

    @property
    def sizes(self) -> Array:
        return self.tree.forest.row_sizes

    @cached_property
    def pseudo_counts(self) -> Array:
        return self.family._pseudo_counts(self.columns)

    # The prior

    def calibrated(self, statistics: Array) -> Columns:
        columns, tree = self.columns, self.tree
        counts = statistics / tree.units(len(statistics))
        prior = tree_prior(tree.forest, counts, tree.coding, columns.n_components)
        typical = float(np.median(prior.alpha)) * tree.usual_weight
        alpha = typical if self.family.alpha == "auto" else columns.alpha
        return replace(columns, alpha=alpha, constants=replace(tree, prior=prior))

    def prepared(self, total: Total) -> Columns:
        form = self.recalibrated(counts := total(self.statistics))
        if not total(lambda batch: self.latent_rows(batch.X).sum()):
            return form.columns
        # Whole pairs alone are a biased sample where gaps depend on other cells.
        start = form.with_alpha_at_least(1).update(counts).mode()
        steps = em_steps(form, total, start, prior_every=_STEPS_FOR_A_PRIOR, least_alpha=1)
        return step_number(_PILOT_STEPS, steps, "Choosing the prior").form.columns

    # The closed form

    def latent_rows(self, X: Array) -> Array:
        return (
            self.tree.forest.hidden(-1 * np.isnan(X)).any(1)
            if has_gaps(X)
            else np.zeros(len(X), bool)
        )

    def row_keys(self, X: Array) -> Array:
        return self.tree.coding.codes(X)

    def statistics(self, batch: Batch, current: TreeRows | None = None) -> Array:
        codes = self.tree.coding.codes(batch.X)
        counts = self._counts(codes, batch)
        if current is not None and (latent := self.latent_rows(batch.X)).any():
            for k in np.unique(batch.y[latent]):
                rows = latent & (batch.y == k)
                counts[k] += self._hidden_counts(
                    codes[rows], batch.weight[rows, None], slice(k, k + 1), current
                )[0]
        return counts

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: TreeRows) -> Array:
        codes, latent = self.tree.coding.codes(X), self.latent_rows(X)
        counts = np.zeros((self.columns.n_classes, self.tree.forest.n_entries))
        counts[classes] = (self.tree.forest.marks(codes).T @ share)[:-1].T
        counts[classes] += self._hidden_counts(codes[latent], share[latent], classes, current)
        return counts

    def drawn_statistics(self, batch: Batch, current: TreeRows, rng: np.random.Generator) -> Array:
        codes = self.tree.coding.codes(batch.X)
        if (rows := np.flatnonzero(self.latent_rows(batch.X))).size:
            drawn = current.tables.draw(codes[rows], batch.y[rows], rng)
            codes[rows] = np.where(self.tree.forest.hidden(codes[rows]), drawn, codes[rows])
        return self._counts(codes, batch)

    def to_keep(self, statistics: Array) -> Array:
        return for_storing(statistics, self.columns.n_components, _BITS)

    def _counts(self, codes: Array, batch: Batch) -> Array:
        width, n_classes = self.tree.forest.n_entries + 1, self.columns.n_classes
        position = self.tree.forest.entries(codes) + width * batch.y[:, None]
        counts = np.bincount(
            position.ravel("F"), np.tile(batch.weight, codes.shape[1]), n_classes * width
        )
        return counts.reshape(n_classes, width)[:, :-1] * 1.0

    def _hidden_counts(self, codes: Array, share: Array, classes: slice, current: TreeRows) -> Any:
        tables = Tables(self.tree.forest, current.tables.probability[classes])
        blocks = tables.blocks(codes < 0)
        return sum(tables.expected_counts(codes[rows], share[rows]) for rows in blocks)

    def read_prior(self, distribution: str, parameters: list[Array]) -> None:
        return None  # these tables have their mode in other coordinates

    def update(self, statistics: Array) -> "TreePosterior":
        return TreePosterior(self, statistics)

    def at(self, params: Params) -> TreeRows:
        return TreeRows(
            self.tree.coding,
            self.tree.forest,
            params[self.parameter],
            by_column=not self.family.support.joint,
        )

    def moved(self, move: Move) -> Array:
        old, names = move.source.constants, self.columns.names
        codes = {-1: np.zeros(1, int)}
        for i, j in enumerate(move.columns.tolist()):
            same = np.append(move.columns, -1)[old.forest.parent[i]] == self.tree.forest.parent[j]
            if j in self.tree.coding.bins:
                same &= np.array_equal(old.coding.bins[i].edges, self.tree.coding.bins[j].edges)
                codes[i] = np.arange(self.tree.forest.sizes[j])
            else:
                codes[i] = recoded(move.source.levels[i], self.columns.levels[j])
                if i in old.coding.pools or j in self.tree.coding.pools:
                    codes[i], alike = _pooled_codes(
                        old.coding.levels.get(i), self.tree.coding.levels.get(j), codes[i]
                    )
                    same &= alike
            if not same:
                raise ValueError(
                    f"The models have other bins, rare levels or edges for column {names[j]!r}, so "
                    "their counts cannot be pooled. Add the other rows with partial_fit, or fit on "
                    "all rows."
                )
        positions = np.arange(self.tree.forest.n_entries)
        tables = (self.tree.forest.table(positions, j) for j in move.columns)
        return np.concatenate(
            [t[np.ix_(codes[old.forest.parent[i]], codes[i])].ravel() for i, t in enumerate(tables)]
        )

    # The graph

    def standard_dims(self) -> Dims:
        free = self.columns.qualified(f"free_{self.outcome_dim}")
        return {f"standard_{self.outcome_dim}": (self.columns.class_dim, free)}

    def standardised(self, params: Params) -> Params:
        logs = np.log(np.maximum(params[self.parameter], 1e-300))
        first = offsets(self.sizes)
        ratios = np.delete(logs - logs[..., first].repeat(self.sizes, -1), first, -1)
        return dict.fromkeys(self.standard_dims(), ratios)

    def coords(self) -> Coords:
        entries = self.tree.entry_labels(self.columns)
        ((_, dim),), ((_, free),) = self.dims().values(), self.standard_dims().values()
        return {
            dim: entries,
            free: np.delete(np.array(entries, object), offsets(self.sizes)).tolist(),
        }

    def column_dims(self) -> dict[str, Array]:
        owner = np.arange(len(self.columns)).repeat(np.diff(self.tree.forest.starts))
        return {self.columns.qualified(self.outcome_dim): owner}


class TreePosterior(Dirichlet):
    """Dirichlet tables. The graph is free in their log ratios, where the mode is the mean."""

    form: TreeForm

    def __init__(self, form: TreeForm, counts: Array) -> None:
        self.form, self.counts, self.concentration = form, counts, counts + form.pseudo_counts

    def mode(self) -> Params:
        # At maximum likelihood, a row of a table that nothing has reached takes the prior's mean.
        return self._normalised(
            self.concentration[None] + (0 if self.form.columns.alpha else self._unreached)
        )

    @property
    def _unreached(self) -> Array:
        return self.form.tree.prior.mean * (self.form.sums(self.counts) == 0)

    def mean(self) -> Params:
        if not self.concentration.all():
            raise ValueError(
                "With alpha=0 an empty cell makes the posterior improper. Use alpha above 0."
            )
        return self.mode()

    def log_density(self, params: Params) -> float:
        if ((probability := params[self.form.parameter][0]) < 0).any():
            return -np.inf
        return float(xlogy(self.concentration, probability).sum() + self._log_normaliser)

    @cached_property
    def _log_normaliser(self) -> float:
        sizes, proper = self.form.sizes, np.maximum(self.concentration, 1e-300)
        return gammaln(np.add.reduceat(proper, offsets(sizes), -1)).sum() - gammaln(proper).sum()

    def left_out(self, batch: Batch) -> Array:
        forest, coding = self.form.tree.forest, self.form.tree.coding
        entries = forest.entries(coding.codes(batch.X))
        return self._left_out(
            batch, np.minimum(entries, forest.n_entries - 1), entries < forest.n_entries
        )


def _pooled_codes(old: Levels | None, new: Levels | None, positions: Array) -> tuple[Array, bool]:
    """Return the new place of each old code, and whether both pool the same levels."""
    if old is None or new is None:
        return positions, False
    codes = np.empty(len(old), int)
    codes[old.bin] = new.bin[positions]
    return codes, np.array_equal(old.rare, new.rare[positions])
