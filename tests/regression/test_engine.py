"""The search for terms and the choice of their prior scales, on least squares."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bothways as bw
from bothways._regression.catalogue import Catalogue
from bothways._regression.draft import Draft
from bothways._regression.hessian import Hessian
from bothways._regression.hyperprior import SMOOTH_MEDIAN, SMOOTH_SPREAD, Hyperprior
from bothways._regression.least_squares import LeastSquares
from bothways._regression.prior import Prior
from bothways._regression.search import Effort, Search, log_bayes_factors
from bothways._regression.smoothing import Likelihood, smooth
from bothways._regression.terms import Intercept


class Normal(Likelihood):
    def __init__(self, X, y):
        self.X, self.y = X, y

    def gradient(self, point):
        residual = self.y - self.X @ point
        return residual @ residual / 2, -self.X.T @ residual

    def hessian(self, point):
        return Hessian(self.X.T @ self.X, np.zeros((0, 1, len(point))), np.zeros((0, 1, 1)))


def test_the_scales_maximise_the_exact_evidence_times_their_prior():
    rng, group = np.random.default_rng(0), np.arange(3).repeat(8)
    X = rng.normal(size=(80, 24))
    y = X @ (rng.normal(size=24) * np.array([2, 0.3, 0])[group]) + rng.normal(size=80)

    def loss(log_scales):
        covariance = X * np.exp(2 * log_scales)[group] @ X.T + np.eye(80)
        prior = stats.norm.logpdf(log_scales, np.log(SMOOTH_MEDIAN), SMOOTH_SPREAD).sum()
        return -stats.multivariate_normal.logpdf(y, cov=covariance) - prior

    hyperprior = Hyperprior(group, *np.outer([1e-3, 1e3], [1] * 3), np.zeros(3, int), group[:3] < 0)
    found = smooth(Normal(X, y), Prior(np.ones(24)), hyperprior, np.ones(3), 0 * X[0], 1e-9, 500)
    assert found.converged
    assert_allclose(found.scales, np.exp(optimize.minimize(loss, np.zeros(3)).x), rtol=1e-3)
    ridge = np.linalg.solve(X.T @ X + np.diag(found.scales[group] ** -2), X.T @ y)
    assert_allclose(found.point, ridge, atol=1e-4)


def test_a_bayes_factor_is_the_ratio_of_the_evidences():
    x, noise = np.random.default_rng(0).normal(size=(2, 30))
    y = x / 2 + noise
    with_x = stats.multivariate_normal.logpdf(y, cov=np.eye(30) + 0.5**2 * np.outer(x, x))
    assert log_bayes_factors(x @ y, x @ x)[2] == pytest.approx(with_x - stats.norm.logpdf(y).sum())


def chosen(mean_of, seed):
    """Return the columns of each term that a search adds to the lines."""
    rng, weight = np.random.default_rng(seed), np.ones(1500)
    X = pd.DataFrame(rng.normal(size=(1500, 6)), columns=list("abcdef"))
    y = (mean_of(X) + rng.normal(size=1500)).to_numpy()
    catalogue = Catalogue(bw.GaussianNB().fit(X, y > 0)._fit.schema, X.to_numpy(), weight)
    search = Search(catalogue, range(6), Effort())
    draft = Draft.empty().including([(0, t) for t in (Intercept(), *search.plain)], 1.0)
    likelihood_of = partial(LeastSquares, catalogue.bases, stats.zscore(y), weight, 1.0)
    terms = search.run(draft, likelihood_of, weight, [0], range(4))[0].predictor.terms[7:]
    return {"".join(X.columns[list(term.columns)]) for term in terms}


@pytest.mark.parametrize(
    ("mean_of", "wanted"),
    [
        (lambda X: X["a"] - X["b"], set()),
        (lambda X: np.sin(2 * X["a"]) + X["b"], {"a"}),
        (lambda X: X["c"] * X["e"] / 2 + X["a"] ** 2 / 3, {"a", "ce"}),
    ],
)
def test_the_search_finds_the_true_terms_and_few_others(mean_of, wanted):
    found = [chosen(mean_of, seed) for seed in range(10)]
    assert all(wanted <= terms for terms in found)
    assert np.mean([len(terms - wanted) for terms in found]) < 1  # of 6 curves and 15 pairs
