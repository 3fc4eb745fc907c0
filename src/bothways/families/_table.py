"""The full table over a few discrete columns: no independence is assumed."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bothways._arrays import Array, Params, group_rows, members, row_blocks
from bothways._data.rows import Batch
from bothways._data.schema import Reading
from bothways._lazy import pm, pt
from bothways._messages import listed
from bothways._records import record, storable
from bothways._scores import draw_index, log
from bothways._symbolic import Tensor
from bothways.families._block import ConjugateBlock, refuse_to_gather
from bothways.families._dirichlet import Counts, DirichletBlock
from bothways.families._distribution import Distribution
from bothways.families._family import Columns, Family, check_alpha

MAX_CELLS = 1_000_000


@storable("Table")
@dataclass(frozen=True)
class Table(Family):
    """One probability for every combination of levels, with a Dirichlet(1 + alpha) prior.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each cell at the mode. 0 gives the empirical frequencies, and
        a posterior fit also takes -1 < alpha < 0.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_alpha(self.alpha, above=-1)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `cell_probability` (class, cell), the last column varying fastest."""
        concentration = np.full((columns.n_classes, columns.sizes.prod()), 1.0 + self.alpha)
        dims = "class", columns.qualified("cell")
        return {"cell_probability": pm.Dirichlet("cell_probability", concentration, dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["sizes"]` holds the number of levels of each column.
        """
        cell = pm.Categorical.dist(params["cell_probability"][y])
        return cell[:, None] // _strides(params["sizes"]) % params["sizes"]


def _strides(sizes: Array) -> Array:
    return sizes.prod() // sizes.cumprod()


def _patterns(seen: Array) -> Iterator[tuple[Array, Array]]:
    """Group rows by their observed columns."""
    first, group = group_rows(seen)
    return zip(seen[first], members(group), strict=True)


def _split(probability: Any, sizes: Array, seen: Array) -> Any:
    """Lay cells (..., all) out as (..., observed part, missing part); NumPy or PyTensor."""
    order = np.arange(sizes.prod()).reshape(sizes).transpose(np.argsort(~seen, kind="stable"))
    return probability[..., order.reshape(sizes[seen].prod(), -1)]


@record("Table block")
class TableBlock(DirichletBlock):
    """Counts of every combination of levels."""

    declared_by = Table
    reading = Reading.CATEGORICAL
    splits_constants = False
    parameter = "cell_probability"

    @classmethod
    def bind(cls, family: Any, columns: Columns) -> Self:
        if (n_cells := math.prod(columns.sizes.tolist())) > MAX_CELLS:
            raise ValueError(
                f"A Table over {listed(columns.names)} has {n_cells:,} cells, and the limit is "
                f"{MAX_CELLS:,}. Split the columns into smaller tables with Independent."
            )
        return super().bind(family, columns)

    @property
    def sizes(self) -> Array:
        return self.columns.sizes.prod(keepdims=True)

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {self.parameter: ("class", self.columns.qualified("cell"))}

    def coords(self) -> dict[str, Sequence[Hashable]]:
        pairs = zip(self.columns.names, self.columns.levels, strict=True)
        cells = itertools.product(*([f"{name}={v}" for v in levels] for name, levels in pairs))
        return super().coords() | {self.columns.qualified("cell"): [" & ".join(c) for c in cells]}

    def known(self, x: Tensor) -> dict[str, Any]:
        return {"sizes": self.columns.sizes}

    def has_own_density(self, X: Array) -> bool:
        return self.keeps_likelihood

    def marginal_density(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None
    ) -> Tensor:
        sizes, probability = self.columns.sizes, params[self.parameter]
        if seen is None:
            return pt.log(probability[y, (x.astype("int64") * _strides(sizes)).sum(-1)])
        margins: list[tuple[Tensor, int]] = []
        start, strides = np.zeros(len(seen), int), np.zeros(seen.shape, int)
        for pattern, rows in _patterns(seen):
            start[rows] = sum(size for _, size in margins)
            strides[np.ix_(rows, pattern)] = _strides(sizes[pattern])
            margins.append((_split(probability, sizes, pattern).sum(-1), sizes[pattern].prod()))
        joined = pt.concatenate([margin for margin, _ in margins], axis=1)
        return pt.log(joined[y, start + (x.astype("int64") * strides).sum(-1)])

    def outcomes(self, X: Array) -> Array:
        return X @ _strides(self.columns.sizes)[:, None]

    @property
    def joins_columns(self) -> bool:
        return True

    def statistics(self, batch: Batch) -> Counts:
        n_cells, n_classes = self.sizes[0], self.columns.n_classes
        X, y, weight = batch.take(~np.isnan(batch.X).any(1))
        position = self.outcomes(X)[:, 0].astype(np.intp) + n_cells * y
        counts = np.bincount(position, weight, n_classes * n_cells).reshape(n_classes, -1)
        return Counts(counts * 1.0, batch.weight[self.partial_rows(batch.X)].sum())

    def expected_statistics(self, batch: Batch, distribution: Any) -> Counts:
        counts = self.statistics(batch).counts
        X, y, weight = batch.take(self.partial_rows(batch.X))
        sizes, probability = self.columns.sizes, distribution.probability[0]
        for pattern, rows, shown in distribution.patterns(X):
            cells = _split(np.arange(sizes.prod()), sizes, pattern)
            found = np.zeros((len(counts), len(cells)))
            np.add.at(found, (y[rows], shown), weight[rows])
            mass = probability[:, cells]
            counts[:, cells] += (
                found[..., None] * mass / np.maximum(mass.sum(-1), 1e-300)[..., None]
            )
        return Counts(counts)

    def gather(self, parts: Sequence[tuple[ConjugateBlock, Any]]) -> Counts:
        index, n_classes = self.columns.index.tolist(), self.columns.n_classes
        counts = np.zeros((n_classes, *self.columns.sizes))
        for block, statistics in parts:
            if sorted(old := block.columns.index.tolist()) != sorted(index):
                raise refuse_to_gather(self)
            axes = [old.index(column) for column in index]
            codes = [
                [levels.index(level) for level in block.columns.levels[axis]]
                for axis, levels in zip(axes, self.columns.levels, strict=True)
            ]
            table = statistics.counts.reshape(n_classes, *block.columns.sizes)
            counts[np.ix_(range(n_classes), *codes)] = table.transpose(0, *np.add(axes, 1))
        return Counts(counts.reshape(n_classes, -1))

    def formulas(self, params: Params) -> Distribution:
        return Cells(params[self.parameter], self.columns.sizes)


class Cells(Distribution):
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

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = X.copy()
        for pattern, rows, shown in self.patterns(X):
            mass, sizes = _split(self.probability[0], self.sizes, pattern), self.sizes[~pattern]
            for part in row_blocks(len(rows), mass.shape[-1]):
                rest = draw_index(mass[y[rows[part]], shown[part]].T, rng)
                filled[np.ix_(rows[part], ~pattern)] = rest[:, None] // _strides(sizes) % sizes
        return filled
