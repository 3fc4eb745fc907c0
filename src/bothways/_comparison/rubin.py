"""Rubin's rules, for the analyses of several imputations."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bothways._comparison.analyses import Analysis, read_analysis
from bothways._util.arguments import interval_name, interval_tails, read_count
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn


def pool(fits: Iterable[Any], prob: float = 0.95, *, copies_of: int | None = None) -> pd.DataFrame:
    """Combine the same analysis of each imputation by Rubin's rules, or that of synthetic copies.

    Parameters
    ----------
    fits : iterable of results, or of (estimates, variances)
        Two or more: statsmodels' results, lifelines' fitters, or tables of `contrast`, whose
        ratios are pooled as logarithms. Estimates are numbers, arrays or Series of shape
        (n_terms,); variances have that shape, or are a covariance matrix. Before imputation a
        result has the degrees of freedom of its own tests; a survival model has its events less
        its terms; z tests, tables and pairs have infinitely many.
    prob : float, default=0.95
        The probability between the bounds.
    copies_of : int, optional
        The fits are of one or more copies of so many real rows. For m copies of k rows, a fit's
        `nobs`, the variance is theirs times k / copies_of + 1 / m (Raab, Nowok and Dibben 2016).

    Returns
    -------
    pandas.DataFrame of shape (n_terms, 8)
        `estimate`, `se`, `df` (Barnard and Rubin 1999), `lower`, `upper`, `p`,
        `missing_information`: the share of the information that the gaps or the copying cost, and
        `mc_error`: the standard error that the estimate has from so few tables.
    """
    tail, analyses = interval_tails(prob)[1], _read(fits, 2 if copies_of is None else 1)
    terms, estimates, variances = _stacked(analyses)
    if copies_of is None:
        total, df, lost, noise = _of_imputations(analyses, estimates, variances)
    else:
        total, df, lost, noise = _of_copies(analyses, variances, read_count("copies_of", copies_of))
    estimate, se = estimates.mean(0), np.sqrt(total)
    with np.errstate(divide="ignore", invalid="ignore"):
        reach, p = stats.t.ppf(tail, df) * se, 2 * stats.t.sf(np.abs(estimate) / se, df)
    columns = {"estimate": estimate, "se": se, "df": df}
    columns |= {"lower": estimate - reach, "upper": estimate + reach, "p": p}
    table = pd.DataFrame(columns | {"missing_information": lost, "mc_error": noise**0.5}, terms)
    if analyses[0].is_logged:
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table[["se", "mc_error"]] = table[["se", "mc_error"]].mul(table["estimate"], axis=0)
    return table.rename_axis(columns=interval_name(prob))


def pool_test(fits: Iterable[Any], terms: Any) -> pd.Series:
    """Test that several terms are all 0, as those of a factor, over the analyses of imputations.

    It is the Wald test D1 of Li, Raghunathan and Rubin (1991). Where a fit has few degrees of
    freedom, those of the test are Reiter's (2007).

    Parameters
    ----------
    fits : iterable of results, or of (estimates, covariance matrix)
        Two or more, as in `pool`.
    terms : list
        Their names, as `pool` lists them; for arrays, their positions.

    Returns
    -------
    pandas.Series
        The F `statistic`, `df1`, `df2` and `p`.
    """
    names, estimates, variances = _stacked(analyses := _read(fits, 2))
    at = _positions(names, [*terms] if pd.api.types.is_list_like(terms) else [terms])
    if np.isnan(estimates := estimates[:, at]).any():
        raise ValueError(f"terms holds some that no fit can estimate: {listed(names[at])}.")
    (m, k), sd = estimates.shape, variances[:, at].mean(0) ** 0.5
    within = np.mean([_covariance(own, names[at]) for own in analyses], 0)
    if not sd.all() or np.linalg.cond(within := within / np.outer(sd, sd)) > 1e12:
        raise ValueError(f"The terms {listed(names[at])} have a singular covariance. Drop one.")
    mean, between = estimates.mean(0) / sd, np.cov(estimates / sd, rowvar=False).reshape(k, k)
    rise = (1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k
    statistic = mean @ np.linalg.solve(within, mean) / (k * (1 + rise))
    df = _denominator(rise, k, k * (m - 1), min(own.df for own in analyses))
    p = stats.f.sf(statistic, k, df) if df < 1e9 else stats.chi2.sf(k * statistic, k)
    return pd.Series({"statistic": statistic, "df1": k, "df2": df, "p": p})


def _read(fits: Any, fewest: int) -> list[Analysis]:
    is_one = hasattr(fits, "params") or hasattr(fits, "params_") or isinstance(fits, pd.DataFrame)
    analyses = [*map(read_analysis, [fits] if is_one or not isinstance(fits, Iterable) else fits)]
    if len(analyses) < fewest:
        raise ValueError(
            f"fits must list the analyses of two or more imputations, or with copies_of, of one or "
            f"more copies; got {len(analyses)}."
        )
    if len({own.is_logged for own in analyses}) > 1:
        raise ValueError("fits holds contrasts of ratios beside others. Give all one scale.")
    return analyses


def _of_copies(analyses: list[Analysis], variances: Array, n_real: int) -> tuple[Array, ...]:
    if np.isnan(n_rows := np.array([own.n_rows for own in analyses], float)).any():
        raise ValueError("copies_of needs each fit's number of rows, and some have no nobs.")
    noise = variances.mean(0) / len(variances)
    total = n_rows @ variances / len(variances) / n_real + noise
    return total, np.full(len(total), np.inf), noise / np.where(total, total, 1), noise


def _of_imputations(
    analyses: list[Analysis], estimates: Array, variances: Array
) -> tuple[Array, ...]:
    """Return the variance, its degrees of freedom, the share lost, and the Monte Carlo variance."""
    m = len(analyses)
    between = (1 + 1 / m) * estimates.var(0, ddof=1)
    total = variances.mean(0) + between
    complete = min(own.df for own in analyses)
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = np.where(total == 0, 0, between / total)
        seen = (
            (complete + 1) / (complete + 3) * complete * (1 - lost)
            if np.isfinite(complete)
            else np.inf
        )
        df = 1 / (lost**2 / (m - 1) + 1 / seen)
    return total, df, lost + (1 - lost) * 2 / (df + 3), between / (m + 1)


def _positions(names: pd.Index, terms: list[Hashable]) -> list[int]:
    position = {k: k for k in range(len(names))} | {name: k for k, name in enumerate(names)}
    if not terms or (unknown := [term for term in terms if term not in position]):
        found = listed(unknown) if terms else "none"
        raise ValueError(f"terms must be among {listed(names, 50)}; got {found}.")
    return [*dict.fromkeys(position[term] for term in terms)]


def _covariance(analysis: Analysis, terms: pd.Index) -> Array:
    at, sd = analysis.estimates.index.get_indexer(terms), analysis.variances.loc[terms] ** 0.5
    if len(at) == 1:
        return np.outer(sd, sd)
    if not analysis.covariance:
        raise ValueError("A test of several terms needs covariance matrices, and fits has none.")
    matrix = np.asarray(analysis.covariance())[np.ix_(at, at)]
    unit = sd / np.sqrt(matrix.diagonal() + 1e-300)
    return matrix * np.outer(unit, unit)


def _denominator(rise: float, k: int, t: int, complete: float) -> float:
    """Return D1's degrees of freedom, from the mean `rise` in variance that the gaps cause."""
    with np.errstate(divide="ignore", over="ignore"):
        share = 1 / np.float64(rise)
        few = t * (1 + 1 / k) * (1 + share) ** 2 / 2
        large = 4 + (t - 4) * (1 + (1 - 2 / t) * share) ** 2 if t > 4 else few
    if np.isinf(complete):
        return float(large)
    a, seen = rise * t / max(t - 2, 1), (complete + 1) / (complete + 3) * complete
    two, four = seen - 2 * (1 + a), seen - 4 * (1 + a)
    if t <= 4 or four <= 0:  # where Reiter's series has no value, these add as in `pool`
        return float(1 / (1 / large + (1 + rise) / seen))
    series = two / ((1 + a) ** 2 * four) + 8 * two / ((1 + a) * four**2) + 4 / ((1 + a) * four)
    series += 4 / (four * two) + 16 * two / four**3 + 8 / four**2
    return 4 + 1 / (1 / four + a**2 * series / (t - 4))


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
