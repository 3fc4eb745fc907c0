"""The mode of a user's own family or prior, found from the graph alone."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import bothways as bw
from bothways.families import Bernoulli, Family, Gaussian
from tests.support import StudentT, emails, hide, mixed_table

X, y = mixed_table(60)
NUMBERS = X[["length", "mass"]]


class FlatNormal(Family):
    def prior(self, columns):
        return {
            "mu": pm.Flat("mu", dims=columns.dims),
            "sigma": pm.HalfFlat("sigma", dims=columns.dims, initval=np.tile(columns.sd, (3, 1))),
        }

    def likelihood(self, params, y):
        return pm.Normal.dist(params["mu"][y], params["sigma"][y])


def test_a_restated_gaussian_gives_the_built_in_answers():
    gappy, labels = hide(NUMBERS, 0.15), hide(y, 0.1, seed=1)
    own = bw.GenerativeClassifier(FlatNormal()).fit(gappy, labels)
    built_in = bw.GaussianNB(alpha=0).fit(gappy, labels)
    assert own.engine_ == "find-map"
    assert_allclose(
        own.predict_joint_log_proba(gappy), built_in.predict_joint_log_proba(gappy), atol=1e-3
    )
    assert_allclose(own.impute(gappy), built_in.impute(gappy), rtol=1e-4)


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_the_mode_is_found_on_unscaled_data(unit, offset):
    model = bw.GenerativeClassifier(StudentT()).fit(NUMBERS * unit + offset, y)
    mass, auks = X["mass"], X["mass"][y == "auk"]
    sd = mass.std(ddof=0)

    def loss(point):
        mu, sigma = mass.mean() + sd * point[0], sd * np.exp(point[1])
        prior = stats.norm(mass.mean(), 3 * sd).logpdf(mu) + stats.lognorm(1, scale=sd).logpdf(
            sigma
        )
        return -prior - stats.t(4, mu, sigma).logpdf(auks).sum()

    expected = optimize.minimize(loss, [0, 0], tol=1e-9).x
    found = model.params_.sel({"class": "auk", "feature": "mass"})
    assert_allclose(((found["mu"] - offset) / unit - mass.mean()) / sd, expected[0], atol=1e-4)
    assert_allclose(np.log(found["sigma"] / unit / sd), expected[1], atol=1e-4)


def test_overriding_a_prior_switches_the_closed_form_off():
    class Sceptical(Bernoulli):
        def prior(self, columns):
            return {"probability": pm.Kumaraswamy("probability", 1, 6, dims=columns.dims)}

    model = bw.GenerativeClassifier(Sceptical()).fit(*emails())
    assert model.engine_ == "find-map"
    assert_allclose(model.params_["probability"], np.array([[2, 2], [4, 5]]) / 11, atol=1e-5)


def test_overriding_a_likelihood_switches_the_formulas_off():
    class Smooth(Gaussian):
        def likelihood(self, params, y):
            return pm.Logistic.dist(params["mean"][y], params["variance"][y] ** 0.5)

    model = bw.GenerativeClassifier(Smooth(alpha=1)).fit(NUMBERS, y)
    mean, variance = model.params_["mean"].values, model.params_["variance"].values
    expected = stats.logistic(mean, variance**0.5).logpdf(NUMBERS.to_numpy()[:, None]).sum(-1)
    assert_allclose(model.predict_joint_log_proba(NUMBERS), expected + model.class_log_prior_)


def test_one_family_serves_two_columns_beside_built_in_ones():
    model = bw.NaiveBayes(families={"length": StudentT(), "mass": StudentT()}).fit(X, y)
    pooled = bw.NaiveBayes(families={("length", "mass"): StudentT()}).fit(X, y)
    assert_allclose(model.predict_proba(X), pooled.predict_proba(X), atol=1e-4)


def test_a_multivariate_likelihood_refuses_a_partly_observed_row():
    class Spherical(Family):
        def prior(self, columns):
            return {"mu": pm.Normal("mu", columns.mean, 3 * columns.sd, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.MvNormal.dist(params["mu"][y], np.diag([4.0, 9e4]))

    model = bw.GenerativeClassifier(Spherical()).fit(NUMBERS, y)
    assert_allclose(model.predict_proba([[np.nan, np.nan]]), 1 / 3, atol=1e-4)
    with pytest.raises(ValueError, match=r"partly missing.*'mass'"):
        model.predict_proba([[40, np.nan]])


def test_values_outside_a_users_support_are_named():
    class Counts(Family):
        def prior(self, columns):
            return {"rate": pm.Exponential("rate", 1 / columns.mean, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.Poisson.dist(params["rate"][y])

    with pytest.raises(ValueError, match=r"'length' holds 40\.2"):
        bw.GenerativeClassifier(Counts()).fit(NUMBERS.assign(mass=X["mass"].round()), y)


def test_a_nearly_normal_coef_prior_gives_the_default_fit_and_its_wald_bounds():
    own = bw.LogisticRegression(coef_prior=partial(pm.StudentT, nu=1e7, sigma=0.5)).fit(
        X, y == "auk"
    )
    default = bw.LogisticRegression(alpha=4).fit(X, y == "auk")
    assert own.engine_ == "find-map"
    assert_allclose(own.odds_ratios(), default.odds_ratios(), rtol=1e-3)


def test_a_laplace_coef_prior_is_the_lasso():
    table = np.random.default_rng(0).standard_normal((80, 4))
    labels = table[:, 0] + np.random.default_rng(1).logistic(size=80) > 0
    own = bw.LogisticRegression(coef_prior=partial(pm.Laplace, mu=0, b=0.25)).fit(table, labels)
    lasso = LogisticRegression(alpha=4, l1_ratio=1, solver="saga", tol=1e-10, max_iter=10_000)
    assert_allclose(own.coef_, lasso.fit(table, labels).coef_, atol=2e-3)


def test_a_density_without_a_maximum_warns():
    def funnel(name, dims):
        return pm.Normal(name, 0, pm.HalfNormal("width"), dims=dims)

    noise = np.random.default_rng(0).standard_normal((40, 5))
    with pytest.warns(ConvergenceWarning, match="no maximum"):
        bw.LogisticRegression(coef_prior=funnel).fit(noise, np.arange(40) % 2)


def test_a_users_column_leaves_the_others_in_closed_form():
    mixed = bw.NaiveBayes(families={"mass": StudentT()}).fit(X, y)
    rest = bw.NaiveBayes().fit(X.drop(columns="mass"), y)
    assert mixed.engine_ == "find-map"
    for name in rest.params_:
        assert_allclose(mixed.params_[name], rest.params_[name], rtol=1e-14)
