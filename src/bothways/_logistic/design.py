"""The terms of a logistic regression: lines, a mark for each level, and then any smooths."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bothways._core.moments import Moments
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._data.times import spelt
from bothways._regression.terms import Boxes, Contrasts, Term, is_gap, signs_of
from bothways._util.arrays import Array, Matrix, has_gaps, level_codes, offsets, with_cells
from bothways._util.messages import distinct, listed
from bothways._util.records import record

_SPARSE_INDICATORS, _FEWEST_SPARSE = 8, 64  # for each term that a row uses, and in all


@record
class Design:
    """The column and level (-1 for a number) of each plain term; the mean and variance of all."""

    schema: Schema
    column: Array
    level: Array
    mean: Array
    variance: Array
    total_weight: float = 0.0
    smoothed: tuple[int, ...] = ()  # columns whose terms have learnt scales
    smooths: tuple[Term, ...] = ()
    gappy: tuple[int, ...] = ()  # smoothed columns that have a term for their gaps

    @classmethod
    def lay_out(
        cls,
        schema: Schema,
        *,
        drop_first: bool = False,
        intercept: bool = True,
        smoothed: tuple[int, ...] = (),
        gappy: tuple[int, ...] = (),
        but: Sequence[int] = (),
    ) -> "Design":
        """Give two levels one term, and more one each unless `drop_first`; `but` some none."""
        sizes, groups = schema.sizes, schema.kind == Kind.GROUPS
        fixed = ~groups
        fixed[list(smoothed)] = False
        skipped = (sizes > 0) & ((sizes <= 2) | (drop_first & fixed)) & ~groups
        skipped[list(gappy)] = False  # or a gap would start from the first level
        constant_column = drop_first and schema.low[schema.constant & (sizes == 0)].any()
        if not (intercept or constant_column):  # then nothing else stands for a first level
            levelled = [j for j in sorted(schema.values) if not groups[j]]
            skipped[levelled[: 1 if drop_first else None]] = False
        counts = np.where(sizes, sizes - skipped, ~schema.empty)
        counts[list(but)] = 0
        column = np.arange(len(sizes)).repeat(counts)
        within = np.arange(len(column)) - offsets(counts)[column]
        level = np.where(sizes[column], within + skipped[column], -1)
        # Any value of a number serves for its gaps, until it is measured.
        mean = np.where(level < 0, schema.low[column], 0) * np.isin(column, smoothed)
        return cls(schema, column, level, mean, np.ones(len(column)), 0, smoothed, (), gappy)

    def measured(self, rows: Rows) -> "Design":
        """Find the terms' means and variances. A group's mark is measured about zero."""
        moments = rows.sum(self._moments, self.cells_per_row)
        total = moments.count.max(initial=0)
        mean, variance = moments.mean.ravel(), moments.scatter.ravel() / total
        if (huge := ~(variance < 1e290)).any():
            raise ValueError(
                f"The variance of column {listed(self.named(huge))} is too large for float64. "
                "Change its unit."
            )
        variance[variance <= (1e-15 * mean) ** 2] = 0
        if self.groups:
            grouped = np.flatnonzero(np.isin(self.column, self.groups))
            mean[grouped], variance[grouped] = 0, mean[grouped]
        return replace(self, mean=mean, variance=variance, total_weight=float(total))

    def _moments(self, batch: Batch) -> Moments:
        if not sparse.issparse(terms := self(batch.X)):
            return Moments.of_cells(Batch(terms, np.zeros_like(batch.y), batch.weight), 1)
        weight, total = batch.weight, batch.weight.sum()
        mean, zeros = weight @ terms / total, total - weight @ with_cells(terms, np.ones(terms.nnz))
        zeros[zeros < 1e-12 * total] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            squares = weight @ with_cells(terms, np.square(terms.data - mean[terms.indices]))
            scatter = (squares + zeros * mean**2).reshape(1, -1, 1, 1)
        return Moments(np.full((1, len(mean)), total), mean[None, :, None], scatter, False)

    def __len__(self) -> int:
        return len(self.column) + sum(map(len, self.smooths))

    @cached_property
    def groups(self) -> tuple[int, ...]:
        return tuple(
            np.flatnonzero((self.schema.kind == Kind.GROUPS) & ~self.schema.empty).tolist()
        )

    @cached_property
    def signs(self) -> Array:
        """The sign that each term's coefficient must have, or 0."""
        return np.pad(signs_of(self.smooths), (len(self.column), 0))

    @cached_property
    def _is_identity(self) -> bool:
        in_order = np.array_equal(self.column, np.arange(self.schema.n_columns))
        return in_order and bool((self.level != 0).all()) and not (self.smoothed or self.smooths)

    @cached_property
    def has_levels(self) -> bool:
        return bool(self.schema.has_levels.any())

    @cached_property
    def is_mostly_indicators(self) -> bool:
        """Whether the terms of dense rows are held sparse."""
        n_indicators = np.count_nonzero(self.level >= 0)
        n_columns = np.count_nonzero(self.schema.has_levels)
        return int(n_indicators) >= max(
            _SPARSE_INDICATORS * int(len(self) - n_indicators + n_columns), _FEWEST_SPARSE
        )

    @cached_property
    def cells_per_row(self) -> int:
        if self.is_mostly_indicators:
            return 2 * (len(self.number_terms) + self.schema.n_columns)
        return 0 if self._is_identity else len(self)

    @cached_property
    def number_terms(self) -> Array:
        return np.append(np.flatnonzero(self.level < 0), np.arange(len(self.level), len(self)))

    def numbers(self, X: Array) -> Array:
        """Return the `number_terms`: all but the indicators."""
        lines = self._filled(X)[:, self.column[self.level < 0]]
        return np.hstack([lines, *(s.basis(X) for s in self.smooths)])

    def _filled(self, X: Array) -> Array:
        """Put a smoothed number's mean in its gaps, as every smooth term is 0 there."""
        if not (self.smoothed and has_gaps(X)):
            return X
        means = np.full(X.shape[1], np.nan)
        means[self.column[self.level < 0]] = self.mean[: len(self.level)][self.level < 0]
        return np.where(np.isnan(X), means, X)

    def is_new(self, X: Array) -> Array:
        """Mark the cells that count as the average level: new ones, and gaps without a term."""
        is_level = self.schema.has_levels
        return is_level & ((X == -1) | (np.isnan(X) & ~np.isin(range(len(is_level)), self.gappy)))

    def indicators(self, X: Array) -> Array:
        """Return the term that each column of levels indicates, or -1: (rows, those columns)."""
        first = self._first_indicators
        level = level_codes(X[:, self.column[first]]) - self.level[first]
        return np.where(level < 0, -1, first + level)

    @cached_property
    def _first_indicators(self) -> Array:
        return np.flatnonzero((np.diff(self.column, prepend=-1) > 0) & (self.level >= 0))

    def __call__(self, X: Matrix) -> Matrix:
        """Return the terms (rows, terms). An unseen level has no indicator."""
        if self._is_identity:
            return np.nan_to_num(X) if self.has_levels and has_gaps(X) else X
        X = X.toarray() if sparse.issparse(X) else X
        if not self.is_mostly_indicators:
            cells = self._filled(X)[:, self.column]
            plain = np.where(self.level < 0, cells, cells == self.level)
            return (
                np.hstack([plain, *(s.basis(X) for s in self.smooths)]) if self.smooths else plain
            )
        indicators, numbers = self.indicators(X), self.numbers(X)
        index = np.hstack([indicators.clip(0), np.broadcast_to(self.number_terms, numbers.shape)])
        cells, starts = (
            np.hstack([indicators >= 0, numbers]),
            np.arange(len(X) + 1) * index.shape[1],
        )
        return sparse.csr_array((cells.ravel(), index.ravel(), starts), (len(X), len(self)))

    @cached_property
    def owners(self) -> sparse.csr_array:
        """The share (terms, columns) that each column has in each term; a pair's is halved."""
        owned = [columns for smooth in self.smooths for columns in smooth.owners]
        counts = np.append(np.ones(len(self.column), int), [*map(len, owned)]).astype(int)
        index = np.append(self.column, [j for columns in owned for j in columns]).astype(int)
        entries = (1 / counts).repeat(counts), index, np.append(0, counts.cumsum())
        return sparse.csr_array(entries, (len(self), self.schema.n_columns))

    def named(self, which: Array | slice = slice(None)) -> list[Hashable]:
        """Name terms: 'age', 'island=Dream' or 's(age) 1'."""
        return [self._names[t] for t in np.arange(len(self))[which]]

    @cached_property
    def _names(self) -> list[Hashable]:
        columns = self.schema.named()
        levels = {j: self.schema.levels(j) for j in self.schema.values}
        names = [
            f"{columns[j]}={spelt(levels[j][level])}" if j in levels else columns[j]
            for j, level in zip(self.column.tolist(), self.level, strict=True)
        ]
        names += [label for smooth in self.smooths for label in smooth.labels(self.schema)]
        pairs = zip(names, distinct(names), strict=True)
        return [name if str(name) == text else text for name, text in pairs]

    def with_trends(self, coef: Array) -> Array:
        """Add to each level's indicator what its trends, and on average the trees, give it."""
        coef, ends = coef.copy(), len(self.column) + np.cumsum([*map(len, self.smooths)], dtype=int)
        for smooth, end in zip(self.smooths, ends, strict=True):
            for table in smooth.margins if isinstance(smooth, Boxes) else [smooth]:
                if isinstance(table, Contrasts):
                    indicators = np.flatnonzero(self.column == table.column)
                    weights = (
                        table.weights[self.level[indicators]]
                        - table.weights[0] * self.level[indicators[0]]
                    )
                    coef[..., indicators] += coef[..., end - len(smooth) : end] @ weights.T
        return coef

    def contrasts(self) -> tuple[Array, Array]:
        """Return the terms that have an odds ratio, and the term each is set against, or -1."""
        curved = (s.columns[0] for s in self.smooths if len(s.columns) == 1 and not is_gap(s))
        varying = [*self.groups, *(j for j in curved if not self.schema.has_levels[j])]
        first = self.column.searchsorted(self.column)
        reported = np.flatnonzero((self.level != 0) & ~np.isin(self.column, varying))
        return reported, np.where(self.level[first] == 0, first, -1)[reported]
