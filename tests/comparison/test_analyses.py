"""Each kind of statsmodels result is pooled as its own summary reads it, and as R's mice does."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bothways as bw


def trial(n=300):
    rng = np.random.default_rng(0)
    g, (x, z) = np.arange(n) % 6, rng.normal(size=(2, n))
    y = 1 + x + rng.normal(size=6)[g] + 2 * rng.normal(size=n)
    table = pd.DataFrame({"g": g, "x": x, "z": z, "y": y, "count": rng.poisson(np.exp(y / 3))})
    table = table.assign(yes=rng.binomial(8, 1 / (1 + np.exp(-x))), no=lambda t: 8 - t["yes"])
    time = rng.exponential(np.exp(-x / 2))
    return table.assign(time=time, event=1 * (np.arange(n) < 10), high=1 * (y > 1))


TRIAL = trial()
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": TRIAL["g"]}}
FITS = {
    "least squares": lambda t: smf.ols("y ~ x + z", t).fit(),
    "weighted": lambda t: smf.wls("y ~ x", t, weights=t["yes"] + 1).fit(),
    "sandwich": lambda t: smf.ols("y ~ x", t).fit(cov_type="HC3"),
    "clustered z": lambda t: smf.ols("y ~ x", t).fit(**CLUSTERED),
    "clustered t": lambda t: smf.ols("y ~ x", t).fit(**CLUSTERED, use_t=True),
    "made robust": lambda t: (
        smf.ols("y ~ x", t).fit().get_robustcov_results("cluster", groups=t["g"])
    ),
    "grouped binomial": lambda t: smf.glm("yes + no ~ x", t, family=sm.families.Binomial()).fit(),
    "glm t": lambda t: smf.glm("y ~ x", t).fit(use_t=True),
    "logit": lambda t: smf.logit("high ~ x", t).fit(disp=0),
    "negative binomial": lambda t: smf.negativebinomial("count ~ x", t).fit(disp=0),
    "zero-inflated": lambda t: sm.ZeroInflatedPoisson.from_formula("count ~ x", t).fit(disp=0),
    "gee": lambda t: smf.gee("y ~ x", "g", t).fit(),
    "robust": lambda t: smf.rlm("y ~ x", t).fit(),
    "quantile": lambda t: smf.quantreg("y ~ x", t).fit(),
    "ordinal": lambda t: OrderedModel(t["yes"] // 3, t[["x"]]).fit(method="bfgs", disp=0),
    "arrays": lambda t: sm.OLS(t["y"].to_numpy(), sm.add_constant(t["x"].to_numpy())).fit(),
}


@pytest.mark.parametrize("kind", FITS)
def test_equal_fits_keep_their_names_errors_and_kind_of_test(kind):
    fit = FITS[kind](TRIAL)
    found, summary = bw.pool([fit] * 2), fit.summary().tables[1].data
    assert [*found.index] == [row[0] for row in summary[1:]]
    assert_allclose(found[["estimate", "se"]], np.c_[fit.params, fit.bse])
    if summary[0][3] == "z":
        assert_allclose(found[["lower", "upper", "p"]], np.c_[fit.conf_int(), fit.pvalues])
    else:  # Barnard and Rubin's, where no information is lost
        df = 5 if kind in ("clustered t", "made robust") else len(TRIAL) - len(found)
        assert_allclose(found["df"], df * (df + 1) / (df + 3))


def test_each_outcome_of_a_multinomial_fit_has_its_terms():
    fit = smf.mnlogit("I(yes // 3) ~ x", TRIAL).fit(disp=0)
    assert_allclose(bw.pool([fit] * 2)["se"].unstack().T, fit.bse)


def test_variance_components_are_those_of_the_analysis_of_variance():
    fit = smf.mixedlm("y ~ 1", TRIAL, groups="g").fit()
    between = 50 * TRIAL.groupby("g")["y"].mean().var()
    within = TRIAL.groupby("g")["y"].var().mean()
    error = np.sqrt(2 * between**2 / 5 + 2 * within**2 / 294) / 50
    found = bw.pool([fit] * 2).loc["g Var"]
    assert found["estimate"] == pytest.approx((between - within) / 50, rel=1e-3)
    assert f"{found['estimate']:.3f}" == fit.summary().tables[1].iloc[-1, 0]
    assert found["se"] == pytest.approx(error, rel=0.02)


def completions():
    rng = np.random.default_rng(1)
    gaps = np.arange(len(TRIAL)) % 5 == 0
    return [TRIAL.assign(x=TRIAL["x"].mask(gaps, rng.normal(size=len(gaps)))) for _ in range(5)]


# For the term x, from summary(pool(fits)) of mice 3.19 on these five tables: estimate, se and df.
@pytest.mark.parametrize(
    ("analysis", "expected"),
    [
        (FITS["least squares"], [0.555555533, 0.124739447, 265.709782]),
        (
            lambda t: smf.phreg("time ~ x + z", t, status="event").fit(),
            [0.3528384524, 0.356049508, 5.12727952],
        ),
    ],
    ids=["lm", "coxph"],
)
def test_they_agree_with_mice(analysis, expected):
    found = bw.pool(map(analysis, completions()))
    assert_allclose(found.loc["x", ["estimate", "se", "df"]], expected, rtol=1e-5)


def test_a_mixed_model_agrees_with_mice_and_lme4():
    found = bw.pool(smf.mixedlm("y ~ x", t, groups="g").fit() for t in completions())
    assert_allclose(found.loc["x", ["estimate", "se"]], [0.655014726, 0.112286727], rtol=1e-3)


@pytest.mark.parametrize("kind", ["made robust", "cox"])
def test_terms_of_plain_arrays_are_matched_by_name(kind):
    def analysis(terms):
        if kind == "cox":
            return smf.phreg(f"time ~ {terms}", TRIAL, status="high").fit()
        return smf.ols(f"y ~ {terms}", TRIAL).fit().get_robustcov_results()

    assert bw.pool(map(analysis, ["x + z", "z + x"]))["missing_information"].max() < 0.02
    with pytest.raises(ValueError, match="only some have"):
        bw.pool(map(analysis, ["x + z", "x + yes"]))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_level_without_rows_is_not_averaged_in():
    table = TRIAL.astype({"g": "category"})
    whole, lacking = (smf.ols("y ~ g", t).fit() for t in (table, table[table["g"] != 5]))
    with pytest.raises(ValueError, match=r"Only some of the fits can estimate 'g\[T.5\]'"):
        bw.pool([whole, lacking])
    with pytest.warns(UserWarning, match=r"None of the fits can estimate 'g\[T.5\]'"):
        found = bw.pool([lacking] * 2)
    assert found["estimate"].isna().tolist() == [False] * 5 + [True]
