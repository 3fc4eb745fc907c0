"""The rows' weights: frequencies, and the weights of a survey turned into those."""

from typing import Any

import numpy as np
import pandas as pd

from bothways._data.reading import as_array
from bothways._util.arrays import Array

# Bounds on the heaviest row, since products of weights must stay in float64.
_LIGHTEST, _HEAVIEST = 1e-100, 1e100


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """Read frequency weights: one for each row, finite and not negative."""
    if sample_weight is None:
        return np.broadcast_to(1.0, n_rows)
    try:
        weight = as_array(sample_weight).astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    if weight.ndim == 0:
        weight = np.broadcast_to(weight, n_rows)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if (bad := ~(weight >= 0) | np.isinf(weight)).any():
        raise ValueError(
            f"sample_weight must be finite and not negative, but row {bad.argmax()} "
            f"has {weight[bad][0]}."
        )
    if (heaviest := weight.max(initial=0)) and not _LIGHTEST <= heaviest <= _HEAVIEST:
        raise ValueError(
            f"The largest sample_weight is {heaviest:g}, and must lie between {_LIGHTEST:g} and "
            f"{_HEAVIEST:g}. A weight counts rows: see bothways.survey_weights."
        )
    return weight


def survey_weights(weights: Any) -> Any:
    """Scale sampling weights to Kish's effective number of rows, for `sample_weight`.

    A `sample_weight` counts rows, so the weights of a survey would claim as many rows as the
    population has. Scaled, they give the same estimates, with intervals of about the right width.
    Strata and clusters are not allowed for.

    Parameters
    ----------
    weights : array-like of shape (n_rows,)
        In any unit; finite and not negative.

    Returns
    -------
    ndarray or pandas.Series of shape (n_rows,)
        They sum to sum(weights) ** 2 / sum(weights ** 2). A Series keeps its index.
    """
    try:
        values = as_array(weights).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"weights must hold numbers: {error}") from error
    if values.ndim != 1 or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ValueError(
            "weights must hold one number for each row: finite, not negative, and not all zero."
        )
    values /= values.max()
    values *= values.sum() / (values @ values)
    return (
        pd.Series(values, weights.index, name=weights.name)
        if isinstance(weights, pd.Series)
        else values
    )
