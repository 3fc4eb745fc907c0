"""Odds ratios against contingency tables, the observed information and quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import bothways as bw
from tests.support import emails, mixed_table

Z = stats.norm.ppf([0.5, 0.025, 0.975])


@pytest.mark.parametrize("prob", [0.5, 0.95])
@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 3), (4, 3)], ids=str)
def test_one_categorical_column_gives_woolfs_intervals(shape, prob):
    counts = np.random.default_rng(0).integers(3, 30, shape)
    level, y = np.indices(shape).reshape(2, -1)
    X = pd.DataFrame({"dose": np.array(list("abcd"))[level]})
    found = bw.LogisticRegression(alpha=0).fit(X, y, counts.ravel()).odds_ratios(prob)

    corners = np.broadcast_arrays(counts[1:, 1:], counts[0, 0], counts[0, 1:], counts[1:, :1])
    a, b, c, d = (corner.T.reshape(-1, 1) for corner in corners)
    z = stats.norm.ppf([0.5, (1 - prob) / 2, (1 + prob) / 2])
    expected = a * b / (c * d) * np.exp(z * np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))
    terms = [f"dose={name}" for name in "bcd"[: shape[0] - 1]]
    assert list(found) == ["odds_ratio", "lower", "upper"]
    assert list(found.index) == (
        terms if shape[1] == 2 else [(k, t) for k in (1, 2) for t in terms]
    )
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_wald_bounds_come_from_the_curvature_in_the_users_units(alpha, fit_intercept):
    X, y = mixed_table()
    X, y = X[["length", "mass"]], y == "auk"
    peer = LogisticRegression(
        alpha=alpha, fit_intercept=fit_intercept, solver="newton-cholesky", tol=1e-12
    )
    chance = peer.fit(X, y).predict_proba(X)
    design = np.column_stack([X, np.ones(90)])[:, : 2 + fit_intercept]
    curvature = design.T * chance.prod(1) @ design + np.diag([alpha, alpha, 0][: 2 + fit_intercept])
    error = np.sqrt(np.linalg.inv(curvature).diagonal()[:2, None])
    found = bw.LogisticRegression(alpha, fit_intercept=fit_intercept).fit(X, y).odds_ratios()
    assert_allclose(np.log(found), peer.coef_.T + Z * error, rtol=1e-5)


def test_levels_are_contrasted_with_the_first_although_each_has_a_coefficient():
    X, y = mixed_table()
    marks = pd.get_dummies(X.island, dtype=float).assign(intercept=1.0).to_numpy()
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(marks[:, :3], y)
    chance = peer.predict_proba(marks[:, :3])
    spread = chance[:, :, None] * (np.eye(3) - chance[:, None])
    curvature = np.einsum("nkl,ni,nj->kilj", spread, marks, marks).reshape(12, 12)
    covariance = np.linalg.pinv(curvature + np.diag([1, 1, 1, 0] * 3), rcond=1e-10)
    contrast = np.kron([[-1, 1, 0], [-1, 0, 1]], [[-1, 1, 0, 0], [-1, 0, 1, 0]])
    centre = contrast @ np.column_stack([peer.coef_, peer.intercept_]).ravel()
    error = np.sqrt((contrast @ covariance @ contrast.T).diagonal())

    found = bw.LogisticRegression(1).fit(X[["island"]], y).odds_ratios()
    assert found.index.names == ["class", "term"]
    assert found.index[1] == ("gull", "island=west")
    assert_allclose(np.log(found), centre[:, None] + Z * error[:, None], atol=1e-5)


def test_posterior_bounds_are_quantiles():
    X, y = emails()
    x, sign = X.link.to_numpy(), 2 * y.to_numpy() - 1
    slope, level = np.ogrid[-6:6:1201j, -8:8:161j]
    mass = stats.norm.pdf(slope) * stats.logistic.pdf(level)
    mass *= special.expit(sign * (level[..., None] + slope[..., None] * (x - x.mean()))).prod(-1)
    mass, slope = mass.sum(1) / mass.sum(), slope.ravel()
    expected = [mass @ slope, *np.interp([0.055, 0.945], mass.cumsum() - mass / 2, slope)]
    model = bw.LogisticRegression(1, inference=bw.Posterior(10_000), random_state=0).fit(
        X[["link"]], y
    )
    assert_allclose(np.log(model.odds_ratios(0.89).loc["link"]), expected, atol=0.04)


def test_a_converted_model_has_ratios_and_says_that_it_has_no_bounds():
    with pytest.warns(UserWarning, match="to_logistic"):
        found = bw.BernoulliNB().fit(*emails()).to_logistic().odds_ratios()
    assert_allclose(found, [[25 / 9, np.nan, np.nan], [5, np.nan, np.nan]])


@pytest.mark.parametrize("prob", [0, 1, 89, "high"])
def test_prob_must_be_a_probability(prob):
    with pytest.raises(ValueError, match="prob"):
        bw.LogisticRegression().fit(*emails()).odds_ratios(prob)
