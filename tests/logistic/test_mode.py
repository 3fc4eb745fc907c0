"""Newton's method reaches scikit-learn's mode, whatever rows it starts from."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import bothways as bw

N_ROWS = 160_000  # enough for the fit to start on every sixteenth row
ROWS = np.arange(N_ROWS)
LABELS = {
    "alternating": ROWS % 2,
    "cycling": ROWS % 4,
    "eight positives": ROWS % 20_000 == 7,
    "sorted": ROWS < N_ROWS // 3,
}


def assert_same_mode(X, y, weight=None):
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weight)
    ours = bw.LogisticRegression(1).fit(X, y, weight)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-5)


@pytest.mark.parametrize("order", LABELS)
def test_the_order_of_many_labels_does_not_mislead_the_start(order):
    y = LABELS[order]
    assert_same_mode(np.random.default_rng(0).normal(size=(N_ROWS, 3)) + 0.5 * y[:, None], y)


@pytest.mark.parametrize("twist", ["separable", "reversed", "weighted"])
def test_a_start_on_unrepresentative_rows_is_recovered_from(twist):
    rng, start = np.random.default_rng(0), ROWS % 16 == 0
    y = rng.integers(2, size=N_ROWS)
    shift = {"separable": 30, "reversed": -5, "weighted": 1}[twist]
    X = rng.normal(size=(N_ROWS, 2)) + (y * np.where(start, shift, 1))[:, None]
    assert_same_mode(X, y, np.where(start & (twist == "weighted"), 1e-6, 1))


@pytest.mark.parametrize("alpha", [0, 1])
def test_without_an_intercept_level_names_still_do_not_matter(alpha):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], 200), "town": rng.choice([*"abc"], 200)})
    y = rng.random(200) < np.where(X["sex"] == "f", 0.8, 0.4)
    renamed, model = (
        X.replace({"f": "w", "a": "z"}),
        bw.LogisticRegression(alpha, fit_intercept=False),
    )
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(renamed, y).predict_proba(renamed), expected, atol=1e-7)


def test_a_very_short_chain_is_still_checked_and_sampled_without_nuts():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.integers(2, size=300)
    with pytest.warns(Warning, match="effective sample size"):
        model = bw.LogisticRegression(inference=bw.Posterior(10, 2), random_state=0).fit(X, y)
    assert model.engine_ == "laplace-mh"
    assert model.predict_proba_draws(X[:1]).shape == (2, 10, 1, 2)
