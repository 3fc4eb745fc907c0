"""The full table over a few discrete columns: no independence is assumed."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bothways._core.columns import Columns, Move
from bothways._core.dirichlet import DirichletForm, Smoothed, recoded
from bothways._core.distribution import Distribution, partly_observed
from bothways._data.region import Region, holds
from bothways._data.rows import Batch
from bothways._data.support import Support
from bothways._util.arrays import (
    Array,
    Coords,
    Params,
    Tensor,
    all_combinations,
    group_rows,
    members,
    row_blocks,
)
from bothways._util.messages import listed
from bothways._util.scores import draw_index, log

MAX_CELLS = 1_000_000


class Table(Smoothed):
    """One probability for every combination of levels, with a Dirichlet(1 + alpha) prior.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each cell at the mode. 0 gives the empirical frequencies, and
        a posterior fit also takes -1 < alpha < 0.
    """

    support = Support("levels", joint=True, constants=True)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `cell_probability` (class, cell), the last column varying fastest."""
        import pymc as pm

        concentration = np.full((columns.n_classes, columns.sizes.prod()), 1.0 + self.alpha)
        dims = columns.dims[0], columns.qualified("cell")
        return {"cell_probability": pm.Dirichlet("cell_probability", concentration, dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["sizes"]` holds the number of levels of each column.
        """
        import pymc as pm

        cell = pm.Categorical.dist(params["cell_probability"][y])
        return cell[:, None] // _strides(params["sizes"]) % params["sizes"]

    def closed_form(self, columns: Columns) -> "TableForm":
        return TableForm(self, columns)


def _strides(sizes: Array) -> Array:
    return sizes.prod() // sizes.cumprod()


def _patterns(seen: Array) -> Iterator[tuple[Array, Array]]:
    """Group rows by their observed columns."""
    first, group = group_rows(seen)
    return zip(seen[first], members(group), strict=True)


def _split(probability: Array, sizes: Array, seen: Array) -> Array:
    """Lay cells (..., all) out as (..., observed part, missing part)."""
    order = np.arange(sizes.prod()).reshape(sizes).transpose(np.argsort(~seen, kind="stable"))
    return probability[..., order.reshape(sizes[seen].prod(), -1)]


class TableForm(DirichletForm[Table]):
    """Counts of every combination of levels."""

    parameter, outcome_dim = "cell_probability", "cell"

    def __init__(self, family: Table, columns: Columns) -> None:
        if (n_cells := math.prod(columns.sizes.tolist())) > MAX_CELLS:
            raise ValueError(
                f"A Table over {listed(columns.names)} has {n_cells:,} cells, and the limit is "
                f"{MAX_CELLS:,}. Split the columns into smaller tables with Independent."
            )
        super().__init__(family, columns)

    @property
    def sizes(self) -> Array:
        return self.columns.sizes.prod(keepdims=True)

    def coords(self) -> Coords:
        cells = itertools.product(*self.columns.level_labels())
        return {self.columns.qualified("cell"): [" & ".join(cell) for cell in cells]}

    def given(self, x: Tensor) -> dict[str, Any]:
        return {"sizes": self.columns.sizes}

    def needs_written_density(self, X: Array) -> bool:
        return True

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        import pytensor.tensor as pt

        from bothways._util.symbolic import checked_levels

        sizes, probability = self.columns.sizes, params[self.parameter]
        if seen is None:
            codes, possible = checked_levels(x, sizes, None)
            return pt.log(probability[y, (codes * _strides(sizes)).sum(-1)]) + possible
        levels = all_combinations(sizes).T
        agrees = (pt.eq(x[:, :, None], levels) | ~seen[:, :, None]).all(1)
        return pt.log((probability[y] * agrees).sum(1))

    def outcomes(self, X: Array) -> Array:
        return X @ _strides(self.columns.sizes)[:, None]

    def latent_rows(self, X: Array) -> Array:
        return partly_observed(X)

    def statistics(self, batch: Batch, current: "TableRows | None" = None) -> Array:
        n_cells, n_classes, sizes = self.sizes[0], self.columns.n_classes, self.columns.sizes
        X, y, weight = batch.take(~np.isnan(batch.X).any(1))
        position = self.outcomes(X)[:, 0].astype(np.intp) + n_cells * y
        counts = np.bincount(position, weight, n_classes * n_cells).reshape(n_classes, -1) * 1.0
        if current is None:
            return counts
        (X, y, weight), probability = batch.take(self.latent_rows(batch.X)), current.probability[0]
        for pattern, rows, shown in current.patterns(X):
            cells = _split(np.arange(sizes.prod()), sizes, pattern)
            found = np.zeros((len(counts), len(cells)))
            np.add.at(found, (y[rows], shown), weight[rows])
            mass = probability[:, cells]
            counts[:, cells] += (
                found[..., None] * mass / np.maximum(mass.sum(-1), 1e-300)[..., None]
            )
        return counts

    def moved(self, move: Move) -> Array:
        strides, levels = _strides(self.columns.sizes), self.columns.levels
        pairs = zip(move.columns, move.source.levels, strict=True)
        return np.ravel(sum(np.ix_(*(strides[j] * recoded(old, levels[j]) for j, old in pairs))))

    def at(self, params: Params) -> Distribution:
        return TableRows(params[self.parameter], self.columns.sizes)


class TableRows(Distribution):
    """Combinations of levels, with probabilities (draws, classes, cells)."""

    by_column = False

    def __init__(self, probability: Array, sizes: Array) -> None:
        self.probability, self.sizes = probability, sizes
        self.cells_per_row = probability.shape[0] * probability.shape[1]

    def patterns(self, X: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield observed columns, their rows, and the combination that each row shows."""
        for pattern, rows in _patterns(~np.isnan(X)):
            shown = X[np.ix_(rows, pattern)] @ _strides(self.sizes[pattern])
            yield pattern, rows, shown.astype(np.intp)

    def log_density(self, X: Array) -> Array:
        density = np.empty((*self.probability.shape[:2], len(X)))
        for pattern, rows, shown in self.patterns(X):
            density[..., rows] = _split(self.probability, self.sizes, pattern).sum(-1)[..., shown]
        return log(density)

    def restricted(self, region: Region, width: int) -> "TableRows":
        levels = all_combinations(self.sizes).T
        allowed = np.all([holds(mask, levels[j]) for j, mask in region.items()], axis=0)
        return TableRows(self.probability * allowed, self.sizes)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = X.copy()
        for pattern, rows, shown in self.patterns(X):
            mass, sizes = _split(self.probability[0], self.sizes, pattern), self.sizes[~pattern]
            for part in row_blocks(len(rows), mass.shape[-1]):
                rest = draw_index(mass[y[rows[part]], shown[part]].T, rng)
                filled[np.ix_(rows[part], ~pattern)] = rest[:, None] // _strides(sizes) % sizes
        return filled
