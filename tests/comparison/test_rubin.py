"""Rubin's rules, against the output of R's mice and against the formulas' limits."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw

# What mice printed for five imputations of airquality, in lm(Temp ~ Ozone + Solar.R + Wind).
MICE = pd.DataFrame(
    {
        "estimate": [72.55796363, 0.16081480, 0.01274085, -0.33902052],
        "ubar": [6.595501, 4.935193e-04, 4.324896e-05, 3.904917e-02],
        "b": [0.5750036463, 0.0001610921, 0.0000122131, 0.0045108400],
        "t": [7.285505, 6.868298e-04, 5.790469e-05, 4.446218e-02],
        "df": [101.97555, 34.09063, 39.70957, 86.94099],
        "fmi": [0.1119569, 0.3201987, 0.2880765, 0.1412737],
    },
    ["(Intercept)", "Ozone", "Solar.R", "Wind"],
)
FIVE = [MICE["estimate"] + z * MICE["b"] ** 0.5 for z in stats.zscore(range(5), ddof=1)]


def test_barnard_and_rubins_degrees_of_freedom_are_those_of_mice():
    found = bw.pool(
        SimpleNamespace(params=own, bse=MICE["ubar"] ** 0.5, df_resid=148) for own in FIVE
    )
    assert list(found)[:7] == ["estimate", "se", "df", "lower", "upper", "p", "missing_information"]
    assert list(found.index) == list(MICE.index)
    assert_allclose(found["se"] ** 2, MICE["t"], rtol=1e-5)
    assert_allclose(
        found[["estimate", "df", "missing_information"]], MICE[["estimate", "df", "fmi"]], rtol=1e-5
    )


def test_pairs_have_rubins_degrees_of_freedom_in_any_order_of_terms():
    found = bw.pool(
        (own.sample(frac=1, random_state=k).sort_index(ascending=bool(k)), MICE["ubar"])
        for k, own in enumerate(FIVE)
    )
    assert_allclose(found["df"][MICE.index], 4 * (1 + MICE["ubar"] / (1.2 * MICE["b"])) ** 2)


def test_equal_analyses_give_their_own_answer():
    rng = np.random.default_rng(0)
    fit = sm.OLS(rng.normal(size=5000), rng.normal(size=(5000, 2))).fit()
    assert_allclose(
        bw.pool([fit] * 3, 0.9)[["lower", "upper", "p"]],
        np.c_[fit.conf_int(0.1), fit.pvalues],
        rtol=1e-5,
    )
    assert_allclose(
        bw.pool([(1.0, 4.0)] * 2).iloc[0],
        [1, 2, np.inf, -2.91993, 4.91993, 0.617075, 0, 0],
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("fits", "message"),
    [
        ([(1, 1)], "two or more"),
        ([1, 2], "statsmodels results"),
        ([(1, -1), (1, 1)], "variances of 0 or more"),
        ([(np.ones(2), np.eye(3))] * 2, "2 estimates with 9 variances"),
        ([(FIVE[0], MICE["ubar"]), (FIVE[1][:3], MICE["ubar"][:3])], "only some have 'Wind'"),
    ],
)
def test_bad_fits_are_named(fits, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bw.pool(fits)
