"""check_independence reports the dependence that a model lacks, and little else."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bothways as bw
from bothways.families import Table
from tests.support import hide, mixed_table


def independent_table(n_rows, seed=0):
    """Columns that depend strongly on the class, and on nothing else."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    X = {
        "normal": 3 * y + rng.standard_normal(n_rows),
        "skewed": (1 + 3 * y) * rng.lognormal(size=n_rows),
        "flag": rng.random(n_rows) < 0.2 + 0.6 * y,
        "colour": np.array(["red", "green", "blue"])[rng.binomial(2, 0.3 + 0.4 * y)],
    }
    return pd.DataFrame(X), y


PLANTED = {  # a column, and a noisy function of it, whose noise is standard normal
    "line": ("normal", lambda x, y, noise: x + noise),
    "opposite slopes": ("normal", lambda x, y, noise: (2 * y - 1) * x + noise),
    "parabola": ("normal", lambda x, y, noise: (x - 3 * y) ** 2 + noise),
    "number on level": ("colour", lambda x, y, noise: 2 * (x == "green") + noise),
    "level on level": ("flag", lambda x, y, noise: x ^ (noise > 1)),
}


def pairs(found):
    return list(zip(found["first"], found["second"], strict=True))


@pytest.mark.parametrize(
    ("kind", "inference", "share"),
    [*((kind, "map", 0) for kind in PLANTED), ("line", "posterior", 0.2)],
)
def test_finds_a_planted_pair_and_no_other(kind, inference, share):
    (column, function), (X, y) = PLANTED[kind], independent_table(300)
    X["planted"] = function(X[column], y, np.random.default_rng(1).standard_normal(300))
    X = hide(X, share)
    model = bw.NaiveBayes(inference=inference, random_state=0).fit(X, y)
    assert pairs(model.check_independence(X, y, level=0.01)) == [(column, "planted")]


def test_the_worst_pair_comes_first():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = rng.standard_normal((400, 4))
    X[:, 1::2] += X[:, ::2] * [0.4, 2]
    found = bw.GaussianNB().fit(X, y).check_independence(X, y, level=0.01)
    assert pairs(found) == [("x2", "x3"), ("x0", "x1")]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (bw.GaussianNB(), [("length", "mass")]),
        (bw.LinearDiscriminantAnalysis(), []),
        (bw.QuadraticDiscriminantAnalysis(inference="posterior", random_state=0), []),
    ],
    ids=str,
)
def test_a_covariance_reproduces_the_correlation_that_naive_bayes_lacks(model, expected):
    X, y = mixed_table(300)
    X = X[["length", "mass"]]
    assert pairs(model.fit(X, y).check_independence(X, y)) == expected


def test_a_table_reproduces_dependent_levels():
    X, y = independent_table(300)
    X = X[["flag", "colour"]].assign(flag=X.flag | (X.colour == "green"))
    assert len(bw.CategoricalNB().fit(X, y).check_independence(X, y)) == 1
    assert bw.GenerativeClassifier(Table()).fit(X, y).check_independence(X, y).empty


def test_the_smallest_pvalue_is_uniform_on_independent_columns():
    smallest = []
    for seed in range(10):
        X, y = independent_table(80, seed)
        smallest.append(bw.NaiveBayes().fit(X, y).check_independence(X, y, level=1).p_value.min())
    assert stats.kstest(smallest, "uniform").pvalue > 0.01
    assert np.less_equal(smallest, 0.05).sum() <= stats.binom.ppf(0.99, 10, 0.05)


def test_ties_among_numbers_raise_no_false_alarms():
    rng, y, alarms = np.random.default_rng(0), np.arange(100) % 2, 0
    for _ in range(4):
        X = rng.lognormal(size=(100, 8)) * (rng.random((100, 8)) < 0.08)  # mostly zeros
        alarms += not bw.GaussianNB().fit(X, y).check_independence(X, y, level=0.01).empty
    assert alarms <= stats.binom.ppf(0.999, 4, 0.01)
