"""A class's probability in many rows that differ only in one column of numbers."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import splev, splrep

from bothways._util.arrays import WORK_CELLS, Array, row_blocks

_COMPLETIONS, _MOST_KNOTS, _FEWEST_KNOTS = 2**17, 512, 16
_MOST_ERROR = 0.1  # where few completions carry a mean, neither it nor its error can be trusted


def smoothed_along(chance_of: Callable[[Array], Array], X: Array, j: int) -> Array:
    """Return the mean of `chance_of`, which completes each row once and gives a probability.

    The rows share one budget of completions. Their means are then smoothed along the column,
    as far as their standard errors allow. It is NaN where that budget does not suffice.
    """
    values, first, same = np.unique(X[:, j], return_index=True, return_inverse=True)
    if len(values) < _FEWEST_KNOTS:
        return np.full(len(X), np.nan)
    knots = np.unique(np.linspace(0, len(values) - 1, _MOST_KNOTS).astype(int))
    each = _COMPLETIONS // len(knots)
    blocks = row_blocks(len(knots), each * X.shape[1], WORK_CELLS)
    found = [chance_of(X[first[knots[some]]].repeat(each, 0)) for some in blocks]
    chance = np.concatenate(found).reshape(-1, each)
    with np.errstate(invalid="ignore"):
        error = chance.std(1) / chance.mean(1) / np.sqrt(each) + 1e-4
    if (sure := error < _MOST_ERROR).sum() < _FEWEST_KNOTS:
        return np.full(len(X), np.nan)
    unbiased = np.log(chance[sure].mean(1)) + error[sure] ** 2 / 2
    curve = splrep(knots[sure], unbiased, 1 / error[sure], s=sure.sum(), full_output=True)[0]
    return np.where(
        np.interp(same, knots, sure) == 1, np.exp(np.minimum(splev(same, curve), 0)), np.nan
    )
