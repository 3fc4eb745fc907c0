"""What Rubin's rules need of one analysis, read from statsmodels' results or from a pair."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space


class Analysis(NamedTuple):
    """Estimates and their variances by term, and the degrees of freedom of its own tests."""

    estimates: pd.Series
    variances: pd.Series
    df: float = np.inf
    unidentified: frozenset[Hashable] = frozenset()


def read_analysis(fit: Any) -> Analysis:
    """Read a result as its own summary does. statsmodels is never imported."""
    if isinstance(fit, tuple | list | np.ndarray) and len(fit) == 2:
        return Analysis(*_aligned(*fit))
    if not (hasattr(fit, "params") and hasattr(fit, "bse")):
        raise TypeError(
            f"fits must hold statsmodels results, or pairs of estimates and variances; got {fit!r}."
        )
    model = getattr(fit, "model", None)
    estimates, errors = _aligned(_named(fit.params, model), _named(fit.bse, model))
    if hasattr(fit, "cov_re"):
        # A mixed model holds its variance components as ratios to the residual variance. Their
        # errors have the same unit, though `summary` multiplies those by the root of it.
        unit = np.where(np.arange(len(estimates)) < fit.k_fe, 1, fit.scale)
        estimates, errors = estimates * unit, errors * unit
    unidentified = frozenset(_unidentified(model, estimates.index))
    return Analysis(estimates, errors**2, _degrees_of_freedom(fit, model), unidentified)


def _named(values: Any, model: Any) -> Any:
    """Name plain arrays: by `exog_names`, and then by whatever else the model estimates."""
    if model is None or not isinstance(values, np.ndarray):
        return values
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, model.data.param_names)


def _aligned(estimates: Any, spreads: Any) -> tuple[pd.Series, pd.Series]:
    first, second = _by_term(estimates), _by_term(spreads)
    if len(first) != len(second):
        raise ValueError(
            f"fits holds {len(first)} estimates with {len(second)} variances. "
            "Pass a covariance's diagonal."
        )
    by_name = isinstance(spreads, pd.Series) and set(second.index) == set(first.index)
    return first, second.loc[first.index] if by_name else second.set_axis(first.index)


def _by_term(values: Any) -> pd.Series:
    if isinstance(values, pd.DataFrame):  # a column for each outcome
        values = values.unstack()
    return (values if isinstance(values, pd.Series) else pd.Series(np.ravel(values))).astype(float)


def _degrees_of_freedom(fit: Any, model: Any) -> float:
    if hasattr(model, "status"):  # Cox's model learns from its events, as R's mice counts it
        return max(float(np.sum(model.status)) - np.size(fit.params), 1)
    if not getattr(fit, "use_t", True):
        return np.inf
    return float(getattr(fit, "df_resid_inference", getattr(fit, "df_resid", np.inf)))


def _unidentified(model: Any, terms: pd.Index) -> pd.Index:
    """Find the terms that the rows leave free, though a pseudo-inverse reports a value."""
    if (design := getattr(model, "exog", None)) is None:
        return terms[:0]
    root = np.linalg.qr(np.reshape(design, (len(design), -1)), "r")
    length = np.linalg.norm(root, axis=0)
    free = np.abs(null_space(root / np.where(length, length, 1), 1e-12)).sum(1) > 1e-6
    # A zero-inflated model names its other design's terms first.
    names = model.exog_names[getattr(model, "k_inflate", 0) :]
    return terms[terms.get_level_values(-1).isin([names[j] for j in np.flatnonzero(free)])]
