"""Blocked array arithmetic shared by every model.

Behind the schema a table is a float64 matrix (rows, columns), dense or CSR, with NaN for
a gap and 0, 1, ... for levels.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[Any]
type Matrix = Any  # an Array or a scipy.sparse.csr_array
type Tensor = Any  # a pytensor.tensor.TensorVariable
type Params = dict[str, Array]  # every array leads with an axis of draws
type Dims = dict[str, tuple[str, ...]]
type Coords = dict[str, Sequence[Hashable]]

CACHE_CELLS = 2**18  # float64 cells that stay in the processor's cache across several passes
_MANY_DRAWS = 500
WORK_CELLS = 2**21  # cells of a temporary that spans draws as well as rows
MAX_BYTES = 2**32
_COPIES_OF_DRAWS = 3


def row_blocks(n_rows: int, cells_per_row: float, budget: int = CACHE_CELLS) -> Iterator[slice]:
    """Cut rows into blocks of about `budget` cells."""
    size = max(1, int(budget / max(cells_per_row, 1)))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def uneven_blocks(cells: Array, budget: int = CACHE_CELLS) -> Iterator[slice]:
    """Cut rows that take so many `cells` each into blocks of about `budget`."""
    starts = np.flatnonzero(np.diff((cells.cumsum() - cells) // budget, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(cells)])


def by_row_blocks(
    function: Callable[[Matrix], Array], X: Matrix, cells_per_row: float, axis: int = -1
) -> Array:
    """Apply `function` to blocks of rows, and join the results along their row axis."""
    blocks = row_blocks(X.shape[0], cells_per_row, WORK_CELLS)
    return np.concatenate([function(take_rows(X, rows)) for rows in blocks], axis=axis)


def take_rows(X: Matrix, rows: slice) -> Matrix:
    """Slice rows, sharing memory even where X is sparse."""
    if not sparse.issparse(X):
        return X[rows]
    start, stop, _ = rows.indices(X.shape[0])
    if stop - start == X.shape[0]:
        return X
    first, last = X.indptr[start], X.indptr[stop]
    starts = X.indptr[start : stop + 1] - first
    return _csr(X.data[first:last], X.indices[first:last], starts, X.shape[1])


def _csr(cells: Array, columns: Array, starts: Array, n_columns: int, *, T: bool = False) -> Matrix:
    """Wrap arrays as they are: SciPy's constructor, and so `.T`, copies views of large buffers."""
    shape = len(starts) - 1, n_columns
    matrix = sparse.csc_array(shape[::-1]) if T else sparse.csr_array(shape)
    matrix.data, matrix.indices = cells, columns
    matrix.indptr = starts.astype(columns.dtype, copy=False)
    return matrix


def take_columns(X: Matrix, index: Array) -> Matrix:
    """Select columns, without a copy where they are all of them in order."""
    if len(index) == 0:
        return np.empty((X.shape[0], 0))
    if len(index) == X.shape[1] and (index[1:] > index[:-1]).all():
        return X
    return X[:, index]


def hiding(X: Array, columns: Any) -> Array:
    """Return X with gaps in one column, or in several."""
    return np.where(np.isin(np.arange(X.shape[-1]), columns), np.nan, X)


def dense(X: Matrix) -> Array:
    """Return a block of rows as an ordinary array."""
    return X.toarray() if sparse.issparse(X) else X


def stored_cells(X: Matrix) -> Array:
    """Return the cells that X holds in memory."""
    return X.data if sparse.issparse(X) else X


def with_cells(X: Matrix, cells: Array) -> Matrix:
    """Return a matrix laid out as X with other `stored_cells`."""
    if sparse.issparse(X):
        return _csr(cells, X.indices, X.indptr, X.shape[1])
    return cells


def row_width(X: Matrix) -> float:
    """Count the cells that an average row holds in memory."""
    return stored_cells(X).size / max(X.shape[0], 1)


def sum_of_squares(X: Matrix) -> float:
    """Sum the squared cells: the quickest pass that exposes a NaN or an infinity."""
    cells = stored_cells(X).ravel("K")
    return float(np.vdot(cells, cells))  # which, unlike `dot`, overflows without a warning


def has_gaps(X: Matrix) -> bool:
    """Say whether any cell is missing."""
    return math.isnan(sum_of_squares(X))


def split_gaps(X: Matrix) -> tuple[Matrix, Matrix | None]:
    """Return X with zeros in its gaps, and 0/1 marks of the gaps if there are any."""
    if not has_gaps(X):
        return X, None
    cells = stored_cells(X)
    gaps = np.isnan(cells)
    return with_cells(X, np.where(gaps, 0.0, cells)), with_cells(X, gaps.astype(float))


def count_gaps(X: Matrix) -> Array:
    """Count the missing cells of each row."""
    gaps = split_gaps(X)[1]
    return np.zeros(X.shape[0], int) if gaps is None else gaps.sum(axis=1).astype(int)


def group_rows(keys: Array) -> tuple[Array, Array]:
    """Find equal rows: the first row of each group, and the group of each row."""
    keys = np.ascontiguousarray(np.packbits(keys, axis=1) if keys.dtype == bool else keys)
    whole_rows = keys.view(np.dtype((np.void, keys.shape[1] * keys.itemsize))).ravel()
    _, first, group = np.unique(whole_rows, return_index=True, return_inverse=True)
    return first, group


def equal_rows(X: Array) -> tuple[Array, Array]:
    """Group rows by value: as bytes, zero has two signs and NaN many spellings."""
    return group_rows(np.nan_to_num(X + 0.0, nan=np.inf))


def level_codes(cells: Array) -> Array:
    """Return cells of levels as indices, with -1 for a gap."""
    return np.nan_to_num(cells, nan=-1).astype(np.intp)


def unless_alike(X: Array) -> Array:
    """Return the rows, or only the first where all are the same."""
    same = (X[-1:] == X[:1]) | np.isnan(X[-1:]) & np.isnan(X[:1])
    return X[:1] if same.all() and np.array_equal(X[1:], X[:-1], equal_nan=True) else X


def offsets(sizes: Array) -> Array:
    """Return where each part begins, once parts of these sizes lie end to end."""
    return sizes.cumsum() - sizes


def all_combinations(sizes: Array) -> Array:
    """List every way to take one level of each column: (combinations, columns)."""
    return np.indices(tuple(sizes)).reshape(len(sizes), math.prod(sizes)).T


def shortened(values: Array, n_bits: int) -> Array:
    """Round to so many significant bits. A file of such numbers compresses well."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2.0**n_bits), exponent - n_bits)


def towards_ends(even: Array) -> Array:
    """Crowd quantiles towards 0 and 1: outer intervals are the widest, so they get fewest rows."""
    return even - 0.6 * np.sin(2 * np.pi * even) / (2 * np.pi)


def members(group: Array, n_groups: int = 0) -> list[Array]:
    """List the rows of each group 0, 1, ..."""
    counts = np.bincount(group, minlength=n_groups)
    order = np.argsort(group.astype(np.min_scalar_type(len(counts))), kind="stable")
    ends = counts.cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def class_sums(X: Matrix, y: Array, weight: Array, n_classes: int) -> Array:
    """Sum the weighted rows of each class: (classes, columns)."""
    n_rows, n_columns = X.shape
    if sparse.issparse(X):
        # With a set of columns for each class, one product makes one pass for all of them.
        width = n_classes * n_columns
        index = np.promote_types(X.indices.dtype, np.int32 if width < 2**31 else np.int64)
        columns = (y * n_columns).astype(index).repeat(np.diff(X.indptr))
        columns += X.indices
        sums = _csr(X.data, columns, X.indptr, width, T=True) @ weight
        return sums.reshape(n_classes, n_columns)
    if n_classes * X.size > CACHE_CELLS:  # one pass, which repays the cost of setting it up
        return sparse.csc_array((weight, y, np.arange(n_rows + 1)), (n_classes, n_rows)) @ X
    membership = np.zeros((n_classes, n_rows))
    membership[y, np.arange(n_rows)] = weight
    return membership @ X


def along_draws(values: Array) -> Array:
    """Lay many draws side by side in memory, so that NumPy's loops run along them."""
    return np.asfortranarray(values) if len(values) > _MANY_DRAWS else values


def dot_rows(coefficients: Array, X: Matrix) -> Array:
    """Multiply coefficients (..., columns) into every row of X: (..., rows)."""
    is_along_draws = len(coefficients) > _MANY_DRAWS and np.isfortran(coefficients)
    if is_along_draws and not sparse.issparse(X):
        product = X @ coefficients.T.reshape(X.shape[1], math.prod(coefficients.shape[:-1]))
        return product.reshape(len(X), *coefficients.shape[-2::-1]).T  # as `along_draws`
    flat = coefficients.reshape(math.prod(coefficients.shape[:-1]), X.shape[1])
    if not sparse.issparse(X):
        product = flat @ X.T
    elif len(flat) <= 3:  # SciPy's product with one vector is the better optimised
        product = np.array([X @ row for row in flat])
    elif X.nnz < X.shape[1]:  # a few short rows: transpose only the coefficients that they use
        used = _csr(X.data, np.arange(X.nnz), X.indptr, X.nnz)
        product = np.ascontiguousarray((used @ flat.T[X.indices]).T)
    else:
        product = np.ascontiguousarray((X @ flat.T).T)
    return product.reshape(*coefficients.shape[:-1], X.shape[0])


def require_room(shape: Sequence[int], what: str, advice: str) -> None:
    """Refuse an array of float64 that is too large, before any memory is taken."""
    size = 8 * math.prod(int(length) for length in shape)
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB "
            f"({' x '.join(f'{length:,}' for length in shape)} numbers), "
            f"and the limit is {MAX_BYTES / 2**30:g} GiB. {advice}"
        )


def require_room_for_draws(n_draws: int, point: Params) -> None:
    """Refuse more draws of these parameters than fit, beside their working copies."""
    require_room(
        (_COPIES_OF_DRAWS, n_draws, sum(value[0].size for value in point.values())),
        "The posterior draws, and two working copies,",
        "Ask for fewer with inference=Posterior(draws=...).",
    )


def without_gaps(X: Array) -> Array:
    """Put an observed value in every gap, so that a masked density has a finite gradient."""
    if not (gaps := np.isnan(X)).any():
        return X
    by_completeness = np.argsort(gaps.sum(1), kind="stable")
    first_seen = by_completeness[gaps[by_completeness].argmin(0)]
    return np.where(gaps, np.nan_to_num(X[first_seen, np.arange(X.shape[1])]), X)


def is_whole(values: Any, xp: Any = np) -> Any:
    """Mark whole numbers, allowing for the rounding of float32."""
    return abs(values - xp.floor(values + 0.5)) <= xp.minimum(1e-2, 2e-7 * abs(values))


def weighted_quantiles(values: Array, weight: Array, levels: Array) -> Array:
    """Interpolate between the middles of the sorted values' weights."""
    order = np.flatnonzero(weight)[values[weight > 0].argsort()]
    return np.interp(
        levels, (weight[order].cumsum() - weight[order] / 2) / weight.sum(), values[order]
    )


def column_quantiles(values: Array, share: Array, levels: Array) -> Array:
    """Return, for each column of values, the least that has each level's share at or below it."""
    order = values.argsort(0)
    below = np.take_along_axis(share, order, 0).cumsum(0)[:-1]
    at = np.array([(below < max(level - 1e-12, 1e-300)).sum(0) for level in levels])
    return np.take_along_axis(values, np.take_along_axis(order, at, 0), 0)
