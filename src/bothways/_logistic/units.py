"""Each term's own unit, in which the default prior is stated."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from bothways._data.rows import Batch, Rows
from bothways._logistic.design import Design
from bothways._util.arrays import Array, row_blocks, with_cells

# Of the log odds ratio for one unit. A normal column's unit is 1.6 sd, so this is 2.5 for each sd,
# as in rstanarm.
AUTO_PRIOR_SD = 4.0
_BULK = 0.75  # a side with more of the rows than this has a long tail or outliers opposite it
_ROUNDING = 1e-6  # in standard deviations
_BLOCK_CELLS = 2**14  # a few temporaries of this size stay in the cache
_FREE = 1e-6  # of a constant's value: the prior leaves a term of this unit practically free


def term_units(design: Design, rows: Rows, *, intercept: bool) -> Array:
    """Return the distance between each plain term's means above and below its mean.

    That is 1 for an indicator, however rare, and about 1 for a sparse count. A long tail would
    stretch it until the prior crushed a real effect; there, it is two sd of the bulk.
    """
    sd = np.sqrt(design.variance)
    sums = rows.sum(partial(_sums, design, np.where(sd > 0, sd, np.inf)), design.cells_per_row)
    sign, z, size, signed_square, square = sums / design.total_weight
    side = np.array([[-1], [1]])  # below and above; a cell at the mean lies half on each
    share, first = (1 + side * sign / _ROUNDING) / 2, (size + side * z) / 2
    second = (square + side * signed_square) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = first / share
        variance = second / share - distance**2
        is_bulk = (share > _BULK + _ROUNDING) & (variance > _ROUNDING**2)
        bulk = np.sqrt(np.where(is_bulk, variance, 0).sum(0))
    units = sd * np.where(bulk > 0, 2 * bulk, distance.sum(0))
    # Where there is no intercept, a constant column is meant as one.
    of_constant = np.abs(design.mean) * (1 if intercept else _FREE)
    return np.where(units > 0, units, np.where(of_constant > 0, of_constant, 1))[
        : len(design.column)
    ]


def _sums(design: Design, sd: Array, batch: Batch) -> Array:
    """Add up the `_powers` of standardised terms: (5, terms)."""
    terms, weight, inverse = design(batch.X), batch.weight, 1 / sd
    if sparse.issparse(terms):
        stored = _powers((terms.data - design.mean[terms.indices]) * inverse[terms.indices])
        zeros = weight.sum() - weight @ with_cells(terms, np.ones(terms.nnz))
        pairs = zip(stored, _powers(-design.mean * inverse), strict=True)
        return np.array([weight @ with_cells(terms, a) + zeros * b for a, b in pairs])
    sums = np.zeros((5, len(sd)))
    for rows in row_blocks(len(weight), len(sd), _BLOCK_CELLS):
        z = terms[rows] - design.mean
        sums += [weight[rows] @ power for power in _powers(np.multiply(z, inverse, out=z))]
    return sums


def _powers(z: Array) -> Iterator[Array]:
    """Yield a sign that rounding cannot flip, z, |z|, z |z| and z squared. Each is used at once."""
    yield (held := z.clip(-_ROUNDING, _ROUNDING))
    yield z
    yield np.abs(z, out=held)
    yield np.multiply(held, z, out=held)
    yield np.square(z, out=held)
