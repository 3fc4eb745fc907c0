"""What Rubin's rules need of one analysis, read from a result, a table or a pair."""

from collections.abc import Callable, Hashable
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
    covariance: Callable[[], Any] | None = None  # gives a matrix with the terms' correlations
    n_rows: float = np.nan
    is_logged: bool = False  # whether the estimates are the logarithms of ratios


def read_analysis(fit: Any) -> Analysis:
    """Read a result as its own summary does. Neither statsmodels nor lifelines is imported."""
    if isinstance(fit, pd.DataFrame) and {"estimate", "se"} <= {*fit.columns}:
        if fit.attrs.get("scale", "difference") == "difference":
            return Analysis(fit["estimate"], fit["se"] ** 2)
        return Analysis(np.log(fit["estimate"]), (fit["se"] / fit["estimate"]) ** 2, is_logged=True)
    if isinstance(fit, tuple | list | np.ndarray) and len(fit) == 2:
        return _of_pair(*fit)
    if hasattr(fit, "params_") and hasattr(fit, "variance_matrix_"):
        found = _of_pair(fit.params_, np.asarray(fit.variance_matrix_))
        df = _of_events(fit.event_observed, len(found.estimates))
        return found._replace(df=df, n_rows=len(fit.event_observed))
    if not (hasattr(fit, "params") and hasattr(fit, "bse")):
        raise TypeError(
            "fits must hold statsmodels results, lifelines' fitters, tables of contrast, or pairs "
            f"of estimates and variances; got {fit!r}."
        )
    model = getattr(fit, "model", None)
    estimates, errors = _aligned(_named(fit.params, model), _named(fit.bse, model))
    if hasattr(fit, "cov_re"):
        # A mixed model holds its variance components as ratios to the residual variance. Their
        # errors have the same unit, though `summary` multiplies those by the root of it.
        unit = np.where(np.arange(len(estimates)) < fit.k_fe, 1, fit.scale)
        estimates, errors = estimates * unit, errors * unit
    unidentified = frozenset(_unidentified(model, estimates.index))
    further = getattr(fit, "cov_params", None), getattr(fit, "nobs", np.nan)
    return Analysis(estimates, errors**2, _degrees_of_freedom(fit, model), unidentified, *further)


def _of_pair(estimates: Any, spreads: Any) -> Analysis:
    if np.ndim(estimates) != 1 or np.shape(spreads) != 2 * np.shape(estimates):
        return Analysis(*_aligned(estimates, spreads))
    named = _by_term(estimates)
    if isinstance(spreads, pd.DataFrame) and {*spreads.index} == {*named.index} == {*spreads}:
        spreads = spreads.loc[named.index, named.index]
    if not np.allclose(
        matrix := np.array(spreads, float),
        matrix.T,
        atol=1e-6 * np.sqrt(np.abs(np.outer(*2 * [matrix.diagonal()]))),
        equal_nan=True,
    ):
        raise ValueError("fits holds a covariance matrix that is not symmetric.")
    return Analysis(named, pd.Series(matrix.diagonal(), named.index), covariance=matrix.copy)


def _named(values: Any, model: Any) -> Any:
    """Name plain arrays: by `exog_names`, and then by whatever else the model estimates."""
    if model is None or not isinstance(values, np.ndarray):
        return values
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, model.data.param_names)


def _aligned(estimates: Any, spreads: Any) -> tuple[pd.Series, pd.Series]:
    first, second = _by_term(estimates), _by_term(spreads)
    if len(first) != len(second):
        raise ValueError(f"fits holds {len(first)} estimates with {len(second)} variances.")
    by_name = isinstance(spreads, pd.Series) and set(second.index) == set(first.index)
    return first, second.loc[first.index] if by_name else second.set_axis(first.index)


def _by_term(values: Any) -> pd.Series:
    if isinstance(values, pd.DataFrame):  # a column for each outcome
        values = values.unstack()
    return (values if isinstance(values, pd.Series) else pd.Series(np.ravel(values))).astype(float)


def _of_events(events: Any, n_terms: int) -> float:
    """A survival model learns from its events, as R's mice counts it."""
    return max(float(np.sum(events)) - n_terms, 1)


def _degrees_of_freedom(fit: Any, model: Any) -> float:
    if hasattr(model, "status"):
        return _of_events(model.status, np.size(fit.params))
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
