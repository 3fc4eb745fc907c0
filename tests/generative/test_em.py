"""EM where it is slow: nearly all of a column is missing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import bothways as bw
from bothways._generative import mode


@pytest.fixture
def mostly_missing():
    """Two correlated columns; the second is seen in one row of a hundred."""
    X = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.8], [0.8, 2]], 4000)
    X[40:, 1] = np.nan
    return X, np.arange(len(X)) % 2


def test_leaps_reach_the_mode_in_a_fraction_of_the_steps(mostly_missing, monkeypatch):
    monkeypatch.setattr(mode, "_MAX_ITERATIONS", 300)  # plain steps shrink by 0.99, and need 1,500
    X, y = mostly_missing
    model = bw.QuadraticDiscriminantAnalysis(alpha=0).fit(X, y)
    for k in (0, 1):
        # The likelihood factorises into the first column and a regression on it.
        first, whole = X[y == k, 0], X[:40][y[:40] == k].T
        line = np.polynomial.Polynomial.fit(*whole, 1).convert()
        slope, residual = line.coef[1], np.var(whole[1] - line(whole[0]))
        covariance = first.var() * np.outer([1, slope], [1, slope]) + np.diag([0, residual])
        assert_allclose(model.means_[k], [first.mean(), line(first.mean())], rtol=1e-5)
        assert_allclose(model.covariance_[k], covariance, rtol=1e-5)


def test_running_out_of_steps_warns(mostly_missing, monkeypatch):
    monkeypatch.setattr(mode, "_MAX_ITERATIONS", 5)
    with pytest.warns(ConvergenceWarning, match="EM did not converge"):
        bw.QuadraticDiscriminantAnalysis(alpha=0).fit(*mostly_missing)
