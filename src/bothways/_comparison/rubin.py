"""Rubin's rules, for the analyses of several imputations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bothways._util.arguments import interval_tails
from bothways._util.messages import listed


def pool(fits: Iterable[Any], prob: float = 0.95) -> pd.DataFrame:
    """Combine the same analysis of each imputation, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of statsmodels results, or of (estimates, variances)
        Two or more. Estimates and variances are numbers, arrays or Series of shape (n_terms,).
        Pairs have infinite degrees of freedom before imputation.
    prob : float, default=0.95
        The probability between the bounds.

    Returns
    -------
    pandas.DataFrame of shape (n_terms, 7)
        `estimate`, `se`, `df` (Barnard and Rubin 1999), `lower`, `upper`, `p`, and
        `missing_information`: the share of the information that the gaps cost.
    """
    tail = interval_tails(prob)[1]
    parts = [*map(_read_fit, fits)] if isinstance(fits, Iterable) else []
    if (m := len(parts)) < 2:
        raise ValueError(f"fits must list the analyses of two or more imputations; got {m}.")
    terms = parts[0][0].index
    for own, *_ in parts:
        if odd := listed(set(own.index) ^ set(terms)):
            raise ValueError(f"fits must have the same terms, but only some have {odd}.")
    estimates, variances = np.swapaxes([(a.loc[terms], b.loc[terms]) for a, b, _ in parts], 0, 1)
    if (bad := ~(np.isfinite(estimates + variances) & (variances >= 0)).all(0)).any():
        raise ValueError(
            f"fits must have finite estimates, and variances of 0 or more; "
            f"{listed(terms[bad])} has not."
        )
    between = (1 + 1 / m) * estimates.var(0, ddof=1)
    estimate = estimates.mean(0)
    total = variances.mean(0) + between
    complete = min(part[2] for part in parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = np.nan_to_num(between / total)
        seen = (
            (complete + 1) / (complete + 3) * complete * (1 - lost)
            if np.isfinite(complete)
            else np.inf
        )
        df, se = 1 / (lost**2 / (m - 1) + 1 / seen), np.sqrt(total)
        reach, p = stats.t.ppf(tail, df) * se, 2 * stats.t.sf(np.abs(estimate) / se, df)
    columns = {
        "estimate": estimate,
        "se": se,
        "df": df,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "p": p,
    }
    return pd.DataFrame(columns | {"missing_information": lost + (1 - lost) * 2 / (df + 3)}, terms)


def _read_fit(fit: Any) -> tuple[pd.Series, pd.Series, float]:
    """Return the estimates, their variances, and the degrees of freedom."""
    if hasattr(fit, "params") and hasattr(fit, "bse"):
        parts, df = (fit.params, np.square(fit.bse)), getattr(fit, "df_resid", np.inf)
    elif isinstance(fit, tuple | list | np.ndarray) and len(fit) == 2:
        parts, df = tuple(fit), np.inf
    else:
        raise TypeError(
            f"fits must hold statsmodels results, or pairs of estimates and variances; got {fit!r}."
        )
    estimates, variances = (
        v.unstack()
        if isinstance(v, pd.DataFrame)
        else v
        if isinstance(v, pd.Series)
        else pd.Series(np.ravel(v))
        for v in parts
    )
    if len(estimates) != len(variances):
        raise ValueError(
            f"fits holds {len(estimates)} estimates with {len(variances)} variances. "
            "Pass a covariance's diagonal."
        )
    named = isinstance(parts[1], pd.Series) and set(variances.index) == set(estimates.index)
    return (
        estimates.astype(float),
        (variances if named else variances.set_axis(estimates.index)).astype(float),
        float(df),
    )
