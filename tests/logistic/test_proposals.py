"""The density of many points at once, in either precision, against a plain sum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_expit

import bothways as bw
from bothways._logistic.newton import find_mode
from bothways._logistic.objective import Objective
from bothways._logistic.proposals import log_posteriors


@pytest.mark.parametrize(
    ("spread", "heaviest", "error"),
    [(0.05, 1, 1e-4), (0.05, 3, 1e-4), (20, 1, 1e-7), (0.05, 1e6, 1e-3)],
)
def test_log_posteriors_equal_the_sum_over_rows(spread, heaviest, error):
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (3001, 4))
    y, weight = rng.logistic(size=len(X)) < X[:, 0] - X[:, 1], rng.uniform(1, heaviest, len(X))
    estimator = bw.LogisticRegression(0)
    objective = Objective(*estimator._model(*estimator._read(X, y, weight)))
    mode = find_mode(objective)[0]
    points = mode + spread * rng.normal(size=(400, *mode.shape))
    values = objective.model.labelled(points).values
    scores = values["coef"].reshape(400, -1) @ X.T + values["intercept"].reshape(400, 1)
    expected = log_expit(np.where(y, scores, -scores)) @ weight
    assert_allclose(log_posteriors(objective, mode, points), expected, rtol=0, atol=error)
