"""Rubin's rules, for the analyses of several imputations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bothways._comparison.analyses import Analysis, read_analysis
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn


def pool(fits: Iterable[Any], prob: float = 0.95) -> pd.DataFrame:
    """Combine the same analysis of each imputation, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of statsmodels results, or of (estimates, variances)
        Two or more. Estimates and variances are numbers, arrays or Series of shape (n_terms,).
        Before imputation a result has the degrees of freedom of its own tests; Cox's model has
        its events less its terms; z tests and pairs have infinitely many.
    prob : float, default=0.95
        The probability between the bounds.

    Returns
    -------
    pandas.DataFrame of shape (n_terms, 7)
        `estimate`, `se`, `df` (Barnard and Rubin 1999), `lower`, `upper`, `p`, and
        `missing_information`: the share of the information that the gaps cost.
    """
    tail = interval_tails(prob)[1]
    analyses = [*map(read_analysis, fits)] if isinstance(fits, Iterable) else []
    if (m := len(analyses)) < 2:
        raise ValueError(f"fits must list the analyses of two or more imputations; got {m}.")
    terms, estimates, variances = _stacked(analyses)
    between = (1 + 1 / m) * estimates.var(0, ddof=1)
    estimate = estimates.mean(0)
    total = variances.mean(0) + between
    complete = min(own.df for own in analyses)
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = np.where(total == 0, 0, between / total)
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
        "missing_information": lost + (1 - lost) * 2 / (df + 3),
    }
    return pd.DataFrame(columns, terms).rename_axis(columns=interval_name(prob))


def _stacked(analyses: list[Analysis]) -> tuple[pd.Index, Array, Array]:
    """Return the terms, and their estimates and variances as (analyses, terms)."""
    terms, free = analyses[0].estimates.index, analyses[0].unidentified
    for own in analyses:
        if odd := listed(set(own.estimates.index) ^ set(terms)):
            raise ValueError(f"fits must have the same terms, but only some have {odd}.")
        if odd := listed(terms[terms.isin(own.unidentified ^ free)]):
            raise ValueError(
                f"Only some of the fits can estimate {odd}: in the other tables a level has no "
                "rows, or columns are collinear. Merge rare levels before imputing."
            )
    by_term = [(own.estimates.loc[terms], own.variances.loc[terms]) for own in analyses]
    estimates, variances = np.swapaxes(by_term, 0, 1)
    is_free = terms.isin(free)
    if (bad := ~(np.isfinite(estimates + variances) & (variances >= 0)).all(0) & ~is_free).any():
        raise ValueError(
            f"fits must have finite estimates, and variances of 0 or more; "
            f"{listed(terms[bad])} has not."
        )
    if is_free.any():
        warn(
            f"None of the fits can estimate {listed(terms[is_free])}, whose rows are NaN: a level "
            "has no rows, or columns are collinear."
        )
    return terms, *np.where(is_free, np.nan, [estimates, variances])
