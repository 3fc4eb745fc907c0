"""Simulated studies with squares and products, of which two predictors lack 30% at random."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

import bothways as bw

# Each formula, and its true coefficients after the intercept of 0.
STUDIES = {
    "square": ("y ~ x + I(x ** 2) + z", [1, 1, 1]),
    "product": ("y ~ x * z", [1, 1, 1]),
    "levels": ("y ~ x * C(z)", [1, 1, 1]),
    "logarithm": ("y ~ np.log(x) * z", [1, 1, 0.6]),
    "binary": ("y ~ x * z", [1, 0.8, 0.8]),
    "groups": ("y ~ x * z + I(x ** 2)", [1, 1, 0.7, 0.7]),
}


def study(name, seed, n=800):
    """Return whole rows, the same with gaps, the formula, and a chain's settings."""
    rng, (formula, coef) = np.random.default_rng(seed), STUDIES[name]
    group = np.arange(n) // 8 if name == "groups" else np.arange(n)
    x, z, w, noise, shared, lot = rng.normal(size=(6, n))
    z = z[group]
    x = 0.4 * z + 0.9 * x
    whole = pd.DataFrame({"x": np.exp(0.7 * x) if name == "logarithm" else x, "z": z, "y": 0.0})
    whole = whole.assign(z=np.where(z > 0, "b", "a") if name == "levels" else z, w=0.3 * x + w)
    mean = smf.ols(formula, whole).exog[:, 1:] @ coef
    whole["y"] = 1 * (rng.random(n) < expit(mean)) if name == "binary" else mean + noise
    settings = {"groups": "g", "time": None} if name == "groups" else {}
    if settings:
        whole = whole.assign(y=whole["y"] + shared[group], g=group)
    # One goes missing by the outcome, and the other by a further column.
    by_y, by_w = (whole[c].groupby(group).transform("mean").rank(pct=True) for c in "yw")
    gappy = whole.assign(
        x=whole["x"].mask(rng.random(n) < 0.1 + 0.4 * by_y),
        z=whole["z"].mask(pd.Series(lot).rank(pct=True).to_numpy()[group] < 0.1 + 0.4 * by_w),
    )
    return whole, gappy, formula, settings


def relative_errors(name, seed, is_given, m=10):
    """Return how far pooled terms lie from the whole rows', and whether their intervals cover."""
    whole, gappy, formula, settings = study(name, seed)
    chain = bw.Chain(analysis=formula if is_given else None, **settings).fit(gappy)

    def fit(table):
        if name == "binary":
            return smf.logit(formula, table).fit(disp=False)
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": table["g"]}} if settings else {}
        return smf.ols(formula, table).fit(**robust)

    pooled, truth = (
        bw.pool(map(fit, chain.imputations(gappy, m=m, random_state=seed)))[1:],
        STUDIES[name][1],
    )
    covers = (pooled["lower"] < truth) & (pooled["upper"] > truth)
    return ((pooled["estimate"] - fit(whole).params[1:]) / truth).to_numpy(), covers.to_numpy()


def cox_errors(seed, analysis, m=10, n=800):
    """Return those of two log hazard ratios of 0.7, whose columns go missing more after a death."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.integers(2, size=n)
    end, last = rng.exponential(np.exp(-0.7 * x - 0.7 * z)), rng.exponential(1.5, n)
    whole = pd.DataFrame({"x": x, "z": z, "time": np.minimum(end, last), "died": end < last})
    chance = expit(whole["died"].to_numpy()[:, None] - 1.5)
    gappy = whole.assign(**whole[["x", "z"]].mask(rng.random((n, 2)) < chance))
    tables = bw.Chain(analysis=analysis).fit(gappy).imputations(gappy, m=m, random_state=seed)
    full, *fits = (smf.phreg("time ~ x + z", t, status=t["died"]).fit() for t in (whole, *tables))
    return (bw.pool(fits)["estimate"].to_numpy() - full.params) / 0.7
