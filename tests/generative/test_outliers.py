"""Outlier p-values are uniform on the model's own rows, and equal the tail where it is known."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import bothways as bw
from bothways.families import Gaussian
from tests.support import emails, hide, mixed_table

NUMBERS = ["length", "mass"]
MODELS = {
    "naive": (bw.NaiveBayes(), slice(None)),
    "correlated": (bw.NaiveBayes(families={tuple(NUMBERS): Gaussian("full")}), slice(None)),
    "lda": (bw.LinearDiscriminantAnalysis(), NUMBERS),
    "qda": (bw.QuadraticDiscriminantAnalysis(class_prior=[0.8, 0.15, 0.05]), NUMBERS),
    "joint": (bw.Joint(bw.LogisticRegression(), random_state=0), slice(None)),
}


def assert_within_simulation_error(found, exact):
    """Four standard errors of a share among 10,000 rows."""
    exact = np.clip(exact, 0, 1)
    assert (np.abs(found - exact) <= 4 * np.sqrt(exact * (1 - exact) / 1e4) + 2e-4).all()


@pytest.mark.parametrize("share", [0, 0.4])
@pytest.mark.parametrize("name", MODELS)
def test_uniform_on_the_models_own_rows(name, share):
    (model, columns), (X, y) = MODELS[name], mixed_table()
    rows, _ = model.fit(X.loc[:, columns], y).sample(1500, random_state=1)
    rows = hide(rows, share).dropna(subset=NUMBERS, how="all")  # levels alone give ties
    assert stats.kstest(model.outlier_pvalue(rows), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("share", [0, 0.4])
def test_uniform_on_the_posterior_predictive_of_few_rows(share):
    (X, y), rng = mixed_table(9), np.random.default_rng(1)
    model = bw.QuadraticDiscriminantAnalysis(alpha=0.5, inference="posterior", random_state=0)
    model.fit(X[NUMBERS].to_numpy(), y)
    rows = pd.DataFrame(np.vstack([model.sample(random_state=rng)[0] for _ in range(800)]))
    rows = hide(rows, share).dropna(how="all").to_numpy()
    assert stats.kstest(model.outlier_pvalue(rows), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("kind", ["generative", "joint"])
def test_one_gaussian_gives_the_chi_square_tail_of_the_observed_cells(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 3))
    model = {
        "generative": bw.LinearDiscriminantAnalysis(alpha=0),
        "joint": bw.Joint(bw.LogisticRegression(), Gaussian("full", alpha=0)),
    }[kind].fit(np.vstack([X, X]), np.repeat([0, 1], 200))  # two classes that coincide
    rows = hide(pd.DataFrame(1.5 * X[:60]), 0.3).dropna(how="all").to_numpy()
    covariance, expected = np.cov(X.T, bias=True), []
    for offset in rows - X.mean(0):
        seen = ~np.isnan(offset)
        distance = offset[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], offset[seen])
        expected.append(stats.chi2.sf(distance, seen.sum()))
    assert_within_simulation_error(model.outlier_pvalue(rows), expected)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("inference", ["map", "posterior"])
def test_a_multinomial_row_is_ranked_among_rows_of_its_own_total(inference, container):
    counts = np.array([[9, 3, 1, 0], [1, 2, 5, 3]])
    model = bw.MultinomialNB(inference=inference, random_state=0).fit(container(counts), [0, 1])
    grid = np.array(list(itertools.product(range(8), repeat=4)))
    rows = grid[np.isin(grid.sum(1), [3, 7])]
    totals = rows.sum(1)
    if inference == "map":
        mass = sum(stats.multinomial.pmf(rows, totals, c / c.sum()) for c in counts + 1) / 2
    else:
        mass = sum(stats.dirichlet_multinomial.pmf(rows, c, totals) for c in counts + 2) / 2
    as_low = (totals[:, None] == totals) & (mass <= mass[:, None] * (1 + 1e-9))
    found = model.outlier_pvalue(container(rows))
    if inference == "map":
        assert_within_simulation_error(found, as_low @ mass)
    else:
        assert_allclose(found, as_low @ mass, atol=0.03)  # simulated rows share their parameters


def test_ties_count_as_low():
    # The complete rows have 39, 31, 25 and 33 chances in 128; gratis alone is even.
    X = pd.DataFrame({"gratis": [1, 0, 1, 0, 1, None], "link": [1, 0, 0, 1, None, None]})
    found = bw.BernoulliNB().fit(*emails()).outlier_pvalue(X)
    assert_within_simulation_error(found, np.array([128, 56, 25, 89, 128, 128]) / 128)


def test_an_unseen_level_has_pvalue_zero_and_a_far_number_nearly_so():
    X, y = mixed_table()
    rows = X[:2].assign(island=["south", "east"], mass=[4000, 1e9])
    assert_allclose(bw.NaiveBayes().fit(X, y).outlier_pvalue(rows), [0, 1e-4], rtol=1e-3)


def test_a_pvalue_does_not_depend_on_the_other_rows():
    X, y = mixed_table()
    model, rows = bw.NaiveBayes().fit(X, y), hide(X[:20], 0.3)
    assert_array_equal(model.outlier_pvalue(rows[:4:-1]), model.outlier_pvalue(rows)[:4:-1])
