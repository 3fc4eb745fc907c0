"""Each term's own unit, in which the default prior is stated."""

from functools import partial

import numpy as np
from scipy import sparse

from bothways._data.rows import Batch, Reservoir, Rows
from bothways._logistic.design import Design
from bothways._util.arrays import Array, row_blocks, with_cells

# Of the log odds ratio for one unit. A normal column's unit is 1.6 sd, so this is 2.5 for each sd,
# as in rstanarm.
AUTO_PRIOR_SD = 4.0
_LONG_TAILED = 0.61  # mean |z| below which far values set the sd; a normal column has 0.8
_DEVIATIONS = 2.4  # median absolute deviations in the unit of a normal column
_MEDIAN_ROWS = 2**13  # beside more rows the prior hardly matters
_ROUNDING = 1e-6  # in standard deviations
_BLOCK_CELLS = 2**14  # a few temporaries of this size stay in the cache
_FREE = 1e-6  # of a constant's value: the prior leaves a term of this unit practically free


def term_units(design: Design, rows: Rows, *, intercept: bool) -> Array:
    """Return the distance between each plain term's means above and below its mean.

    That is 1 for an indicator, however rare, and about 1 for a sparse count. Long tails would
    stretch it until the prior crushed a real effect, so there the median deviation bounds it.
    """
    sd, plain = np.sqrt(design.variance), slice(len(design.column))
    sums = rows.sum(partial(_sums, design, np.where(sd > 0, sd, np.inf)), design.cells_per_row)
    sign, size = sums[:, plain] / design.total_weight
    units = sd[plain] * 2 * size / (1 - (sign / _ROUNDING) ** 2)
    if (long := (design.level < 0) & (units > 0) & (size < _LONG_TAILED)).any():
        sample = _sample(rows, design.column[long], is_sparse=design.schema.is_sparse)
        units[long] = np.fmin(units[long], _DEVIATIONS * _median_deviations(sample))
    # Where there is no intercept, a constant column is meant as one.
    of_constant = np.abs(design.mean[plain]) * (1 if intercept else _FREE)
    return np.where(units > 0, units, np.where(of_constant > 0, of_constant, 1))


def _sums(design: Design, sd: Array, batch: Batch) -> Array:
    """Add up the signs and the sizes of standardised terms: (2, terms)."""
    terms, weight, inverse = design(batch.X), batch.weight, 1 / sd
    if sparse.issparse(terms):
        stored = _sign_and_size((terms.data - design.mean[terms.indices]) * inverse[terms.indices])
        zeros = weight.sum() - weight @ with_cells(terms, np.ones(terms.nnz))
        pairs = zip(stored, _sign_and_size(-design.mean * inverse), strict=True)
        return np.array([weight @ with_cells(terms, a) + zeros * b for a, b in pairs])
    sums = np.zeros((2, len(sd)))
    for rows in row_blocks(len(weight), len(sd), _BLOCK_CELLS):
        sums += [weight[rows] @ v for v in _sign_and_size((terms[rows] - design.mean) * inverse)]
    return sums


def _sign_and_size(z: Array) -> tuple[Array, Array]:
    """Rounding cannot flip such a sign: a cell at the mean lies half on each side."""
    return z.clip(-_ROUNDING, _ROUNDING), np.abs(z)


def _sample(rows: Rows, columns: Array, *, is_sparse: bool) -> Batch:
    def narrowed(batch: Batch) -> Batch:
        return batch._replace(X=batch.X[:, columns])

    if is_sparse:
        batch = narrowed(rows.whole())
    else:
        batch = (
            (rows.subsample(_MEDIAN_ROWS) or rows).sum(lambda b: Reservoir.of(narrowed(b))).batch
        )
    return batch.take(np.arange(0, len(batch.y), -(-len(batch.y) // _MEDIAN_ROWS)))


def _median_deviations(batch: Batch) -> Array:
    """Return each column's median distance from its median, among the cells that differ from it."""
    cells, width = sparse.coo_array(batch.X), batch.X.shape[1]
    stored = batch.weight[cells.row]
    zeros = batch.weight.sum() - np.bincount(cells.col, stored, width)
    column, values = np.append(cells.col, range(width)), np.append(cells.data, np.zeros(width))
    weight = np.append(stored, zeros * (zeros > 1e-9 * batch.weight.sum()))
    deviations = np.abs(values - _medians(column, values, weight)[column])
    return _medians(column, deviations, weight * (deviations > 0))


def _medians(column: Array, values: Array, weight: Array) -> Array:
    order, total = np.lexsort((values, column)), np.bincount(column, weight)
    halves = total.cumsum() - total / 2 + np.array([[-1e-9], [1e-9]]) * total
    middle = order[weight[order].cumsum().searchsorted(halves).clip(0, len(order) - 1)]
    return np.where(total > 0, values[middle].mean(0), np.nan)
