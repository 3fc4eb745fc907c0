"""The terms of a logistic regression: numbers as they are, and a mark for each level."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from bothways._data.rows import Batch, Rows, Sums
from bothways._data.schema import Schema
from bothways._util.arrays import Array, Matrix, has_gaps, row_blocks, with_cells
from bothways._util.messages import distinct, listed
from bothways._util.records import record
from bothways.families._math.moments import Moments

_SPARSE_TERMS_PER_COLUMN = 16


@record
class Design:
    """Each term's column and level (-1 for a number), with its mean and variance."""

    schema: Schema
    column: Array
    level: Array
    mean: Array
    variance: Array
    total_weight: float = 0.0

    @classmethod
    def lay_out(
        cls, schema: Schema, *, drop_first: bool = False, intercept: bool = True
    ) -> "Design":
        """Give two levels one term, and more levels one each unless `drop_first`."""
        sizes = schema.sizes
        skipped = (sizes > 0) & ((sizes <= 2) | drop_first)
        own_intercept = drop_first and schema.low[schema.constant & (sizes == 0)].any()
        if not (intercept or own_intercept):  # then nothing else stands for a first level
            skipped[sorted(schema.values)[: 1 if drop_first else None]] = False
        counts = np.where(sizes, sizes - skipped, ~schema.empty)
        column = np.arange(len(sizes)).repeat(counts)
        within = np.arange(len(column)) - (counts.cumsum() - counts)[column]
        level = np.where(sizes[column], within + skipped[column], -1)
        return cls(schema, column, level, np.zeros(len(column)), np.ones(len(column)))

    def measured(self, rows: Rows) -> "Design":
        """Find the terms' means and variances."""
        if self.schema.is_sparse:
            sums = rows.sum(lambda batch: Sums(rows=batch.weight.sum(), X=batch.weight @ batch.X))
            total, mean = sums["rows"], sums["X"] / sums["rows"]
            variance = rows.sum(partial(_sparse_squares, mean)) / total
        else:
            moments = rows.sum(self._moments, len(self))
            total = moments.count.max(initial=0)
            mean, variance = moments.mean.ravel(), moments.scatter.ravel() / total
        if (huge := ~(variance < 1e290)).any():
            raise ValueError(
                f"The variance of column {listed(self.named(huge))} is too large for float64. "
                "Change its unit."
            )
        variance[variance <= (1e-15 * mean) ** 2] = 0
        return replace(self, mean=mean, variance=variance, total_weight=float(total))

    def _moments(self, batch: Batch) -> Moments:
        return Moments.of_cells(Batch(self(batch.X), np.zeros_like(batch.y), batch.weight), 1)

    def __len__(self) -> int:
        return len(self.column)

    @cached_property
    def _is_identity(self) -> bool:
        in_order = np.array_equal(self.column, np.arange(self.schema.n_columns))
        return in_order and bool((self.level != 0).all())

    @cached_property
    def _has_levels(self) -> bool:
        return bool(self.schema.sizes.any())

    def __call__(self, X: Matrix) -> Matrix:
        """Return the terms (rows, terms). An unseen level stands at its column's average."""
        if self._is_identity:
            unseen = self._has_levels and has_gaps(X)
            return np.where(np.isnan(X), self.mean, X) if unseen else X
        cells = X[:, self.column]
        terms = np.where(self.level < 0, cells, cells == self.level)
        return np.where(np.isnan(cells), self.mean, terms) if has_gaps(X) else terms

    def whole(self, X: Matrix) -> Matrix:
        """Return the terms of all training rows, sparse where most of them mark levels."""
        if len(self) < _SPARSE_TERMS_PER_COLUMN * X.shape[1]:
            return self(X)
        blocks = [sparse.csr_array(self(X[rows])) for rows in row_blocks(len(X), len(self))]
        return sparse.vstack(blocks, format="csr")

    def named(self, which: Array | slice = slice(None)) -> list[Hashable]:
        """Name terms: 'age', or 'island=Dream'."""
        return [self._names[t] for t in np.arange(len(self))[which]]

    @cached_property
    def _names(self) -> list[Hashable]:
        columns, values = self.column.tolist(), self.schema.values
        names = [
            f"{name}={self.schema.levels(j)[level]}" if j in values else name
            for name, j, level in zip(self.schema.named(columns), columns, self.level, strict=True)
        ]
        return [
            n if str(n) == text else text for n, text in zip(names, distinct(names), strict=True)
        ]

    def contrasts(self) -> tuple[Array, Array]:
        """Return the terms that have an odds ratio, and the term each is set against, or -1."""
        first = self.column.searchsorted(self.column)
        reported = np.flatnonzero(self.level != 0)
        return reported, np.where(self.level[first] == 0, first, -1)[reported]


def _sparse_squares(mean: Array, batch: Batch) -> Array:
    """Sum each column's weighted squares about its mean, the unstored zeros apart."""
    X, _, weight = batch
    zeros = weight.sum() - weight @ with_cells(X, np.ones(X.nnz))
    zeros[zeros < 1e-12 * weight.sum()] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        return weight @ with_cells(X, np.square(X.data - mean[X.indices])) + zeros * mean**2
