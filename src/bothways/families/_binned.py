"""What histograms and trees share: tables of bins and levels, under a prior from the data."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.special import gammaln, xlogy

from bothways._data.rows import Batch, Sums
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Coords,
    Dims,
    Params,
    Tensor,
    has_gaps,
    offsets,
    require_room,
    row_blocks,
)
from bothways._util.messages import listed
from bothways.families._base import Family, Move, Total, check_alpha
from bothways.families._binned_rows import BinnedRows
from bothways.families._columns import Columns
from bothways.families._dirichlet import Dirichlet, DirichletForm, recoded
from bothways.families._math.binning import Binning
from bothways.families._math.bins import Bins
from bothways.families._math.forest import Forest, Tables
from bothways.families._math.structure import Dependence
from bothways.families._math.table_prior import table_prior

_PILOT_STEPS = 6


@dataclass(frozen=True)
class Binned(Family):
    """A family of discrete tables, whose bins and edges are constants of its graph."""

    bins: int = 20
    alpha: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if not (isinstance(self.bins, Integral) and 2 <= self.bins <= 256):
            raise ValueError(f"bins must be a whole number from 2 to 256; got {self.bins!r}.")
        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            check_alpha(self.alpha)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare the tables: each row is Dirichlet(alpha * mean), free in its log ratios."""
        import pymc as pm

        from bothways.families._math.priors import log_ratio_dirichlet

        form: Any = self.closed_form(columns)
        ((name, dims),), ((standard, free_dims),) = (
            form.dims().items(),
            form.standard_dims().items(),
        )
        probability = log_ratio_dirichlet(standard, form.pseudo_counts, form.sizes, free_dims)
        return {name: pm.Deterministic(name, probability, dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["rows"]` draws each column given its parent, and each number given its bin.
        """
        return params["rows"](params, y)


class BinnedForm[F: Binned](DirichletForm[F]):
    """Counts (classes, entries) of the tables of a forest."""

    @abstractmethod
    def parents(self, pairs: Dependence) -> Array:
        """Return the position of each column's parent, or -1."""

    # Constants

    @cached_property
    def binning(self) -> Binning:
        return Binning.of_constants(self.columns.constants, self.columns.sizes)

    @cached_property
    def forest(self) -> Forest:
        return Forest(self.binning.sizes, self.columns.constants["parent"])

    @property
    def sizes(self) -> Array:
        return self.forest.row_sizes

    @cached_property
    def pseudo_counts(self) -> Array:
        constants, widths = self.columns.constants, np.diff(self.forest.starts)
        alpha = (
            constants["alpha"].repeat(widths) if self.family.alpha == "auto" else self.columns.alpha
        )
        return alpha * constants["prior_mean"]

    def structured(self, sample: Batch) -> Columns:
        numbers = np.flatnonzero(self.columns.sizes == 0).tolist()
        bins = {
            j: Bins.of(sample.X[:, j], sample.y, sample.weight, self.family.bins) for j in numbers
        }
        binning = Binning(bins, self.columns.sizes)
        codes = binning.codes(sample.X)
        pairs = Dependence(codes, sample.y, sample.weight, binning.sizes, binning.ordered)
        parent = self.parents(pairs)
        return self._with_structure(binning, parent, pairs.strengths(parent))

    def continued(self, move: Move) -> Columns:
        old = type(self)(self.family, move.source)
        if (changed := (move.source.sizes > 0) != (self.columns.sizes[move.columns] > 0)).any():
            raise ValueError(
                f"Column {listed(move.source.take(np.flatnonzero(changed)).names)} held True and "
                "False at first, and now holds numbers. Give it one dtype throughout."
            )
        bins = dict(sorted((int(move.columns[j]), own) for j, own in old.binning.bins.items()))
        parent = np.append(move.columns, -1)[old.forest.parent][move.columns.argsort()]
        strength = move.source.constants["strength"][move.columns.argsort()]
        return self._with_structure(Binning(bins, self.columns.sizes), parent, strength)

    def misfit(self, batch: Batch) -> Sums:
        return Sums(
            {
                self.columns.names[j]: bins.misfit(batch.X[:, j], batch.weight)
                for j, bins in self.binning.bins.items()
            }
        )

    def _with_structure(self, binning: Binning, parent: Array, strength: Array) -> Columns:
        shape = 16, self.columns.n_classes, Forest(binning.sizes, parent).n_entries
        require_room(shape, "Fitting the tables", "Use fewer bins or levels, or other edges.")
        return replace(
            self.columns, constants=binning.constants() | {"parent": parent, "strength": strength}
        )

    def calibrated(self, statistics: Array) -> Columns:
        columns, ordered = self.columns, self.binning.ordered
        mean, alpha = table_prior(self.forest, statistics, ordered, columns.n_components)
        constants = columns.constants | {"prior_mean": mean, "alpha": alpha}
        typical = float(np.median(alpha)) if self.family.alpha == "auto" else columns.alpha
        return replace(columns, alpha=typical, constants=constants)

    def prepared(self, total: Total) -> Columns:
        # Whole pairs alone are a biased sample where gaps depend on other cells.
        counts, form = total(self.statistics), self
        for _ in range(_PILOT_STEPS if total(lambda batch: self.latent_rows(batch.X).sum()) else 0):
            form = type(self)(self.family, self.calibrated(counts).with_alpha_at_least(1))
            for _ in range(2):
                counts = total(
                    partial(form.statistics, current=form.at(form.update(counts).mode()))
                )
        return self.calibrated(counts)

    def learnt(self) -> Sums:
        names, strength = self.columns.names, self.columns.constants["strength"]
        edges = [
            (names[p], names[j], strength[j]) for j, p in enumerate(self.forest.parent) if p >= 0
        ]
        bins = [(names[j], own.edges) for j, own in self.binning.bins.items()]
        steps = [(names[j], own.step / own.scale) for j, own in self.binning.bins.items()]
        return Sums(bins=bins, steps=steps) + (
            Sums(edges=edges) if self.family.support.joint else Sums()
        )

    # The closed form

    def latent_rows(self, X: Array) -> Array:
        return (
            self.forest.hidden(-1 * np.isnan(X)).any(1) if has_gaps(X) else np.zeros(len(X), bool)
        )

    def statistics(self, batch: Batch, current: BinnedRows | None = None) -> Array:
        codes = self.binning.codes(batch.X)
        counts = self._counts(codes, batch)
        if current is not None and (latent := self.latent_rows(batch.X)).any():
            for k in np.unique(batch.y[latent]):
                rows = latent & (batch.y == k)
                counts[k] += self._hidden_counts(
                    codes[rows], batch.weight[rows, None], slice(k, k + 1), current
                )[0]
        return counts

    def shared_statistics(
        self, X: Array, share: Array, classes: slice, current: BinnedRows
    ) -> Array:
        codes, latent = self.binning.codes(X), self.latent_rows(X)
        counts = np.zeros((self.columns.n_classes, self.forest.n_entries))
        counts[classes] = (self.forest.marks(codes).T @ share)[:-1].T
        counts[classes] += self._hidden_counts(codes[latent], share[latent], classes, current)
        return counts

    def drawn_statistics(
        self, batch: Batch, current: BinnedRows, rng: np.random.Generator
    ) -> Array:
        codes = self.binning.codes(batch.X)
        if (rows := np.flatnonzero(self.latent_rows(batch.X))).size:
            drawn = current.tables.draw(codes[rows], batch.y[rows], rng)
            codes[rows] = np.where(self.forest.hidden(codes[rows]), drawn, codes[rows])
        return self._counts(codes, batch)

    def _counts(self, codes: Array, batch: Batch) -> Array:
        width, n_classes = self.forest.n_entries + 1, self.columns.n_classes
        position = self.forest.entries(codes) + width * batch.y[:, None]
        counts = np.bincount(
            position.ravel("F"), np.tile(batch.weight, codes.shape[1]), n_classes * width
        )
        return counts.reshape(n_classes, width)[:, :-1] * 1.0

    def _hidden_counts(
        self, codes: Array, share: Array, classes: slice, current: BinnedRows
    ) -> Any:
        tables = Tables(self.forest, current.tables.probability[classes])
        blocks = row_blocks(len(codes), tables.cells_per_gappy_row, WORK_CELLS)
        return sum(tables.expected_counts(codes[rows], share[rows]) for rows in blocks)

    def prior_constants(self, distribution: str, parameters: list[Array]) -> None:
        return None  # these tables have their mode in other coordinates

    def update(self, statistics: Array) -> "TablePosterior":
        return TablePosterior(self, statistics)

    def at(self, params: Params) -> BinnedRows:
        return BinnedRows(
            self.binning,
            self.forest,
            params[self.parameter],
            by_column=not self.family.support.joint,
        )

    def moved(self, move: Move) -> Array:
        old, names = type(self)(self.family, move.source), self.columns.names
        codes = {-1: np.zeros(1, int)}
        for i, j in enumerate(move.columns.tolist()):
            same = np.append(move.columns, -1)[old.forest.parent[i]] == self.forest.parent[j]
            if j in self.binning.bins:
                same &= np.array_equal(old.binning.bins[i].edges, self.binning.bins[j].edges)
                codes[i] = np.arange(self.forest.sizes[j])
            else:
                codes[i] = recoded(move.source.levels[i], self.columns.levels[j])
            if not same:
                raise ValueError(
                    f"The models have other bins or edges for column {names[j]!r}, so their counts "
                    "cannot be pooled. Add the other rows with partial_fit, or fit on all rows."
                )
        positions = np.arange(self.forest.n_entries)
        tables = (self.forest.table(positions, j) for j in move.columns)
        return np.concatenate(
            [t[np.ix_(codes[old.forest.parent[i]], codes[i])].ravel() for i, t in enumerate(tables)]
        )

    # The graph

    def standard_dims(self) -> Dims:
        free = self.columns.qualified(f"free_{self.outcome_dim}")
        return {f"standard_{self.outcome_dim}": (self.columns.class_dim, free)}

    def standardised(self, params: Params) -> Params:
        logs, first = (
            np.log(np.maximum(params[self.parameter], 1e-300)),
            offsets(self.sizes),
        )
        ratios = np.delete(logs - logs[..., first].repeat(self.sizes, -1), first, -1)
        return dict.fromkeys(self.standard_dims(), ratios)

    def coords(self) -> Coords:
        labels = self.columns.level_labels()
        for j, bins in self.binning.bins.items():
            labels[j] = [
                f"{self.columns.names[j]} in [{a:.10g}, {b:.10g})" for a, b in pairwise(bins.edges)
            ]
        given = [[f" | {label}" for label in own] for own in labels] + [[""]]
        entries = [
            child + above
            for j, p in enumerate(self.forest.parent)
            for above in given[p]
            for child in labels[j]
        ]
        ((_, dim),), ((_, free),) = self.dims().values(), self.standard_dims().values()
        return {
            dim: entries,
            free: np.delete(np.array(entries, object), offsets(self.sizes)).tolist(),
        }

    def column_dims(self) -> dict[str, Array]:
        owner = np.arange(len(self.columns)).repeat(np.diff(self.forest.starts))
        return {self.columns.qualified(self.outcome_dim): owner}

    def given(self, x: Tensor) -> dict[str, Any]:
        from bothways.families._math.forest_graph import draw_rows

        return {
            "rows": lambda params, y: draw_rows(
                self.binning, self.forest, params[self.parameter], y
            )
        }

    def needs_own_density(self, X: Array) -> bool:
        return True

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        from bothways.families._math.forest_graph import log_density

        return log_density(self.binning, self.forest, params[self.parameter], y, x, seen)


class TablePosterior(Dirichlet):
    """Dirichlet tables. The graph is free in their log ratios, where the mode is the mean."""

    form: BinnedForm[Any]

    def __init__(self, form: BinnedForm[Any], counts: Array) -> None:
        self.form, self.counts, self.concentration = form, counts, counts + form.pseudo_counts

    def mode(self) -> Params:
        # At maximum likelihood, a row of a table that nothing has reached takes the prior's mean.
        return self._normalised(
            self.concentration[None] + (0 if self.form.columns.alpha else self._unreached)
        )

    @property
    def _unreached(self) -> Array:
        return self.form.columns.constants["prior_mean"] * (self.form.sums(self.counts) == 0)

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
        forest, binning = self.form.forest, self.form.binning
        entries = forest.entries(binning.codes(batch.X))
        return self._left_out(
            batch, np.minimum(entries, forest.n_entries - 1), entries < forest.n_entries
        )
