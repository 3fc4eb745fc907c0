"""The default prior is weak on each column's own scale."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

import bothways as bw
from tests.released import STORED
from tests.support import credit_table


def rates(n=4000):
    rng = np.random.default_rng(0)
    z = rng.normal(size=n)
    return pd.DataFrame({"rate": 0.05 + 0.01 * z}), rng.random(n) < special.expit(z)


def test_a_small_unit_does_not_hide_an_odds_ratio():
    X, y = rates()
    found = bw.LogisticRegression().fit(X, y).odds_ratios(per={"rate": 0.01}).iloc[0, :3]
    peer = sm.Logit(y, sm.add_constant(100 * X)).fit(disp=0)
    expected = np.exp([peer.params["rate"], *peer.conf_int().loc["rate"]])
    assert_allclose(found.astype(float), expected, rtol=1e-3)
    assert found["lower"] < np.e < found["upper"]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_it_is_a_ridge_on_the_distance_between_the_upper_and_the_lower_mean(container):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(500, 30, 60), rng.random(60) < 0.1, rng.poisson(2, 60) / 1e3])
    y = rng.random(60) < special.expit((X[:, 0] - 500) / 20)
    unit = np.array([x[x > x.mean()].mean() - x[x < x.mean()].mean() for x in X.T])
    peer = LogisticRegression(alpha=1 / 16, solver="newton-cholesky", tol=1e-12).fit(X / unit, y)
    assert_allclose(bw.LogisticRegression().fit(container(X), y).coef_, peer.coef_ / unit, 1e-5)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("far", [[1e4], [1e4, -1e4], [999] * 15], ids=["one", "both sides", "many"])
def test_far_values_do_not_make_it_strong(far, container):
    X, y = rates(300)
    clean = bw.LogisticRegression().fit(X, y).coef_
    X, y = np.append(X, far)[:, None], np.append(y, np.greater(far, 0))
    assert_allclose(bw.LogisticRegression().fit(container(X), y).coef_, clean, rtol=0.01)


@pytest.mark.parametrize("n", [2000, 100_000])
def test_long_tails_do_not_make_it_strong(n):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 3, (n, 1)) * rng.choice([-1, 1], (n, 1))
    y = x[:, 0] + rng.logistic(size=n) > 0
    found, free = (bw.LogisticRegression(alpha).fit(x, y).coef_ for alpha in ("auto", 1e-9))
    assert_allclose(found, free, rtol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        bw.LogisticRegression(),
        bw.LogisticRegression(fit_intercept=False),
        bw.LogisticRegression(smooth=True),
        bw.LogisticRegression(groups="job"),
        bw.LogisticRegression(inference=bw.Posterior(2000, 1), random_state=0),
        bw.Joint(bw.LogisticRegression(), random_state=0),
    ],
    ids=repr,
)
def test_no_answer_depends_on_units(model):
    X, y = credit_table(300)
    other = X.assign(age=X["age"] * 1e-4, income=X["income"] * 1e3, debt=X["debt"] / 1e6)
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(other, y).predict_proba(other), expected, atol=1e-5)


def test_a_stored_model_keeps_the_prior_that_it_was_fitted_with(tmp_path):
    assert bw.load(STORED / "format_2_24dba29" / "newton.nc").alpha == 1
    (model := bw.LogisticRegression().fit(*rates())).save(tmp_path / "model.nc")
    stored = bw.load(tmp_path / "model.nc")
    assert stored.alpha == "auto"
    assert_allclose(stored.feature_importances_, model.feature_importances_)
    assert stored.odds_ratios().equals(model.odds_ratios())
