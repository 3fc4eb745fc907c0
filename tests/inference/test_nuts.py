"""NUTS on the graph agrees with every faster engine. Each test here compiles one graph."""

from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from bothways.families import Categorical, Family, Multinomial, Table, Tree
from tests.support import credit_table, hide, mixed_table

NUTS = bw.NUTS(tune=400, progressbar=False, quiet=True, target_accept=0.9)
WHITENED = bw.NUTS(tune=400, progressbar=False, quiet=True, nuts={"adaptation": "low_rank"})
CAREFUL = bw.NUTS(progressbar=False, quiet=True, target_accept=0.98)


def assert_same_posterior(one, other):
    """Means and standard deviations agree within Monte Carlo error."""
    trees = [model.to_arviz() for model in (one, other)]
    first, second = (az.summary(t, list(one.params_), round_to="none") for t in trees)
    for statistic in ("mean", "sd"):
        error = np.hypot(first[f"mcse_{statistic}"], second[f"mcse_{statistic}"])
        assert ((first[statistic] - second[statistic]).abs() < 4.5 * error).all()


def against_nuts(estimator, engine, X, y, nuts=NUTS):
    fast = clone(estimator).set_params(inference="posterior", random_state=0).fit(X, y)
    slow = clone(estimator).set_params(inference=nuts, random_state=0).fit(X, y)
    assert (fast.engine_, slow.engine_) == (engine, "nuts")
    assert_same_posterior(fast, slow)
    assert_allclose(slow.predict_proba(X), fast.predict_proba(X), atol=0.03)
    return slow


def test_every_cellwise_and_discrete_family(tmp_path):
    X, y = mixed_table(60)
    rng = np.random.default_rng(0)
    X[["u", "v", "w"]] = rng.poisson([1, 2, 3], (60, 3))
    X[["p", "q", "colour"]] = rng.integers([2, 2, 4], size=(60, 3))
    families = {("u", "v", "w"): Multinomial(), ("p", "q"): Table(), "colour": Categorical()}
    model = against_nuts(bw.NaiveBayes(families=families), "exact", X, y)

    assert not model.to_arviz().sample_stats["diverging"].any()
    model.save(tmp_path / "nuts.nc")
    assert (bw.load(tmp_path / "nuts.nc").predict_proba(X) == model.predict_proba(X)).all()
    with pytest.raises(ValueError, match="nuts"):
        model.partial_fit(X, y)


def test_a_shared_covariance():
    X, y = mixed_table(45)
    against_nuts(bw.LinearDiscriminantAnalysis(alpha=2.5), "exact", X[["length", "mass"]], y)


def test_gibbs_on_the_marginalised_graph():
    X, y = mixed_table(90)
    X, y = hide(X[["length", "mass"]], 0.15), hide(y, 0.25, seed=1)
    against_nuts(bw.QuadraticDiscriminantAnalysis(alpha=6), "gibbs", X, y, WHITENED)


def test_softmax_regression():
    X, y = mixed_table(120)
    against_nuts(bw.LogisticRegression(), "laplace-mh", X, y)


def test_smooths_and_groups():
    X, y = credit_table(200)
    X = X[["age", "job"]].assign(branch=np.arange(200) % 12)
    against_nuts(bw.LogisticRegression(smooth=True, groups=["branch"]), "hmc", X, y, CAREFUL)


def test_a_tree_with_gaps():
    X, y = credit_table(60)
    tree = Tree(bins=3, alpha=30, edges=[("age", "marital")])
    against_nuts(bw.GenerativeClassifier(tree), "gibbs", hide(X[["age", "marital"]], 0.1), y)


def test_a_coef_prior_that_restates_the_normal_one():
    X, y = mixed_table(60)
    X, y = X[["length", "ringed"]], y == "tern"
    fast = bw.LogisticRegression(alpha=4, inference="posterior", random_state=0).fit(X, y)
    prior = partial(pm.Normal, sigma=0.5)
    slow = bw.LogisticRegression(coef_prior=prior, inference=NUTS, random_state=0).fit(X, y)
    assert_same_posterior(fast, slow)


class Coins(Family):
    def prior(self, columns):
        return {"p": pm.Beta("probability", 2, 2, dims=columns.dims)}

    def likelihood(self, params, y):
        return pm.Bernoulli.dist(params["p"][y])


def test_a_users_family_on_wide_data_is_averaged_column_by_column():
    rng, y = np.random.default_rng(0), np.arange(20) % 2
    X, new = rng.integers(2, size=(2, 20, 400))
    exact = bw.BernoulliNB(inference="posterior").fit(X, y)
    inference = bw.NUTS(tune=150, progressbar=False, quiet=True)
    own = bw.GenerativeClassifier(Coins(), inference=inference, random_state=0).fit(X, y)
    # An average of whole rows would be about two nats too low.
    assert_allclose(own.score_samples(new[:5]), exact.score_samples(new[:5]), atol=0.2)
