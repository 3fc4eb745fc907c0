"""A subclass's conjugate prior keeps the closed form, and nothing else is taken for one."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from bothways.families import Bernoulli, Categorical, Family, Multinomial, Poisson, Table
from tests.support import emails, hide

X, y = emails()
ONES, A = np.array([[2, 2], [4, 5]]), np.array([[3.0, 9.0], [1.5, 20.0]])


def subclass(base, key, declare):
    return type("Own", (base,), {"prior": lambda self, columns: {key: declare(columns.dims)}})()


def beta(dims):
    return pm.Beta("chance", A, 4, dims=dims)


def test_a_beta_gives_its_posterior(tmp_path):
    family = subclass(Bernoulli, "probability", beta)
    model = bw.GenerativeClassifier(family, inference="posterior", random_state=0).fit(X, y)
    model.save(tmp_path / "own.nc")
    model, posterior = bw.load(tmp_path / "own.nc", [type(family)]), stats.beta(A + ONES, 10 - ONES)
    assert model.engine_ == "exact"
    assert_allclose(model.params_["chance"], posterior.mean())
    assert_allclose(
        model.to_arviz(X, y).posterior["chance"].std(["chain", "draw"]), posterior.std(), 0.05
    )
    gappy = bw.GenerativeClassifier(family).fit(X, hide(y, 0.2))
    assert gappy.engine_ == "em"


@pytest.mark.parametrize(
    ("base", "key", "declare", "columns"),
    [
        (Bernoulli, "probability", beta, ["gratis", "link"]),
        (
            Bernoulli,
            "probability",
            lambda _: pm.Beta("p", mu=0.3, sigma=0.1, shape=(2, 2)),
            ["gratis", "link"],
        ),
        (Poisson, "rate", lambda dims: pm.Gamma("rate", A, 2.5, dims=dims), ["gratis", "link"]),
        (
            Multinomial,
            "share",
            lambda dims: pm.Dirichlet("share", A, dims=dims),
            ["gratis", "link"],
        ),
        (
            Table,
            "cell_probability",
            lambda _: pm.Dirichlet("cells", np.tile(A, 2)),
            ["gratis", "link"],
        ),
        (Categorical, "level_probability", lambda _: pm.Dirichlet("levels", A), ["link"]),
    ],
)
def test_a_conjugate_prior_has_the_mode_of_its_graph(base, key, declare, columns):
    def disguised(dims):
        pm.Potential("nothing", pm.math.zeros(()))
        return declare(dims)

    fast, slow = (
        bw.GenerativeClassifier(subclass(base, key, own)).fit(X[columns], y)
        for own in (declare, disguised)
    )
    assert (fast.engine_, slow.engine_) == ("closed-form", "find-map")
    assert fast.params_.sizes == slow.params_.sizes
    for name, value in slow.params_.items():
        assert_allclose(fast.params_[name], value, atol=1e-4)


@pytest.mark.parametrize(
    "declare",
    [
        lambda dims: pm.Beta("p", 3, 4, dims=dims[1]) * np.ones((2, 1)),
        lambda dims: pm.Beta("p", 3, 4, shape=(2, 1)),
        lambda dims: pm.Beta("p", 2 + pm.Gamma("a", 3, 1), 4, dims=dims),
        lambda dims: 1 - pm.Beta("p", 3, 4, dims=dims),
        lambda dims: pm.Kumaraswamy("p", 3, 4, dims=dims),
    ],
)
def test_any_other_prior_takes_the_general_route(declare):
    model = bw.GenerativeClassifier(subclass(Bernoulli, "probability", declare)).fit(X, y)
    assert model.engine_ == "find-map"


class TwoNormals(Family):
    def prior(self, columns):
        one, other = (pm.Normal(n, columns.mean, 3 * columns.sd, dims=columns.dims) for n in "ab")
        return {"a": one, "b": other, "sd": pm.LogNormal("sd", 0, 1, dims=columns.dims)}

    def likelihood(self, params, y):
        parts = [pm.Normal.dist(params[name][y], params["sd"][y]) for name in "ab"]
        return pm.Mixture.dist([0.5, 0.5], parts)


def test_the_optimiser_leaves_the_saddle_between_two_components():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    table = pd.DataFrame(rng.normal(rng.choice([-3, 3], (400, 3)) + labels[:, None]))
    params = bw.GenerativeClassifier(TwoNormals()).fit(table, labels).params_
    assert_allclose(abs(params["a"] - params["b"]), 6, atol=0.5)
