"""Settings and sizes that cannot work are refused early, and a refusal changes nothing."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bothways as bw
from bothways import families
from bothways.families import Categorical, Gaussian, Independent, Table
from tests.support import mixed_table

PRESETS = [
    bw.BernoulliNB(),
    bw.CategoricalNB(),
    bw.MultinomialNB(),
    bw.GaussianNB(),
    bw.NaiveBayes(),
    bw.LinearDiscriminantAnalysis(),
    bw.QuadraticDiscriminantAnalysis(),
]
GENERATIVE = [*PRESETS, bw.GenerativeClassifier(Table())]
EVERY = [*GENERATIVE, bw.LogisticRegression(), bw.Joint(bw.LogisticRegression())]

y = np.arange(24) % 2
X = pd.DataFrame(np.random.default_rng(0).binomial(3, 0.4, (24, 2)), columns=["a", "b"])
ONES = np.ones(23)
BAD_DATA = {
    "negative weight": ((X, y, [*ONES, -1]), "sample_weight"),
    "NaN weight": ((X, y, [*ONES, np.nan]), "sample_weight"),
    "infinite weight": ((X, y, [*ONES, np.inf]), "sample_weight"),
    "too few weights": ((X, y, ONES), "sample_weight"),
    "too few labels": ((X, y[1:], None), "24 rows.*23 labels"),
    "continuous labels": ((X, y + 0.5, None), "continuous"),
    "mixed labels": ((X, ["a", 1] * 12, None), "text and numbers"),
    "two targets": ((X, np.c_[y, y], None), "shape"),
    "no labels": ((X, [None] * 24, None), "no row has a label"),
    "no columns": ((X[[]], y, None), "no columns"),
    "one dimension": ((X["a"], y, None), "shape"),
    "infinity": ((X.assign(b=[*ONES, np.inf]), y, None), "'b'.*inf"),
    "dates among numbers": ((X.assign(b=[*ONES, pd.Timestamp(0)]), y, None), "'b'"),
}
TOO_LITTLE = {
    "no rows": ((X[:0], y[:0], None), "no rows"),
    "no weight": ((X, y, np.zeros(24)), "sample_weight"),
    "one class": ((X, np.zeros(24, int), None), "one class"),
    "no cells": ((X * np.nan, y, None), "missing"),
}


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda m: type(m).__name__)


@contextmanager
def refused_in_little_memory(match):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=match):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@each(EVERY)
@pytest.mark.parametrize("fault", BAD_DATA | TOO_LITTLE)
def test_a_failed_fit_names_the_cause_and_leaves_the_model_as_it_was(model, fault):
    arguments, cause = (BAD_DATA | TOO_LITTLE)[fault]
    fresh, fitted = clone(model), clone(model).fit(X.add_prefix("old_"), y + 5)
    before = fitted.predict_proba(X.to_numpy())
    for attempt in (fresh, fitted):
        with pytest.raises(ValueError, match=cause):
            attempt.fit(*arguments)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_array_equal(fitted.predict_proba(X.add_prefix("old_")), before)
    assert fitted.classes_.tolist() == [5, 6]


@each(GENERATIVE)
@pytest.mark.parametrize("fault", BAD_DATA)
def test_a_failed_partial_fit_leaves_the_model_as_it_was(model, fault):
    (rows, labels, weight), cause = BAD_DATA[fault]
    fitted = clone(model).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        fitted.partial_fit(rows, labels, sample_weight=weight)
    assert fitted.params_.identical(clone(model).fit(X, y).params_)
    assert fitted.partial_fit(X, y).params_.identical(
        clone(model).fit(X, y).partial_fit(X, y).params_
    )


@each([bw.LogisticRegression(alpha=0), bw.QuadraticDiscriminantAnalysis(alpha=0)])
def test_a_fit_that_fails_late_leaves_the_model_as_it_was(model):
    fitted = clone(model).fit(X, y)
    with pytest.raises(ValueError, match="alpha"):
        fitted.fit(X.assign(b=y), y)
    assert_array_equal(fitted.predict_proba(X), clone(model).fit(X, y).predict_proba(X))


@each(GENERATIVE)
@pytest.mark.parametrize(
    "class_prior",
    [[30, 70], [1.5, -0.5], [np.nan, 1], [1], [0.2, 0.3, 0.5], {0: 0.5, 2: 0.5}, "uniform", 0.5],
    ids=str,
)
def test_a_class_prior_must_be_a_probability_for_each_class(model, class_prior):
    unfitted = clone(model).set_params(class_prior=class_prior)
    with pytest.raises(ValueError, match="class_prior"):
        unfitted.fit(X, y)


@each([*PRESETS, bw.LogisticRegression()])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("alpha", value) for value in [-0.5, -1, np.nan, np.inf, "strong", None, [1, 2]]),
        *(("inference", value) for value in ["mcmc", None, bw.Posterior]),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_at_fit_by_name(model, name, value):
    unfitted = clone(model).set_params(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        unfitted.fit(X, y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (bw.GenerativeClassifier(Gaussian), "instance"),
        (bw.GenerativeClassifier(Independent([("a", Gaussian())])), "'b'"),
        (
            bw.GenerativeClassifier(Independent([(["a", "b"], Table()), ("a", Categorical())])),
            "'a'",
        ),
        (bw.NaiveBayes(families={"typo": Gaussian()}), "'typo'"),
        (bw.NaiveBayes(families={"a": "gaussian"}), "'gaussian'"),
        (bw.BernoulliNB(binarize="half"), "binarize"),
        (bw.LinearDiscriminantAnalysis(n_components=0), "n_components"),
        (bw.LinearDiscriminantAnalysis(n_components=2), "n_components"),
        (bw.LogisticRegression(coef_prior="laplace"), "coef_prior"),
        (bw.Joint(Gaussian()), "predict_proba"),
    ],
)
def test_a_model_that_does_not_suit_the_table_is_refused_at_fit(model, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit(X, y)


@each([bw.GaussianNB(), bw.LinearDiscriminantAnalysis(), bw.CategoricalNB()])
def test_sparse_input_is_refused_where_it_would_have_to_be_made_dense(model):
    with pytest.raises(TypeError, match="sparse"):
        clone(model).fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("n_columns", [30, 64, 200])  # from 64 on, the count overflows int64
@each([bw.GenerativeClassifier(Table()), bw.Joint(bw.LogisticRegression(), Table())])
def test_a_table_of_too_many_cells_is_refused_with_its_size(model, n_columns):
    with refused_in_little_memory(r"\d.*cells.*limit.*\d"):
        clone(model).fit(np.tile(y[:, None], n_columns), y)


@each([*PRESETS[-2:], bw.Joint(bw.LogisticRegression())])
def test_a_full_covariance_over_too_many_columns_is_refused_with_its_size(model):
    wide = np.random.default_rng(0).random((4, 20_000))
    with refused_in_little_memory(r"20,000.*limit.*\d"):
        clone(model).fit(wide, y[:4])


@each([bw.GaussianNB(), bw.BernoulliNB(), bw.LogisticRegression()])
def test_too_many_probability_draws_are_refused_with_their_size(model):
    fitted = clone(model).set_params(inference="posterior", random_state=0).fit(X, y)
    many = np.ones((1_000_000, 2))
    with refused_in_little_memory(r"1,000,000.*limit.*predict_interval"):
        fitted.predict_proba_draws(many)


@each([bw.GaussianNB(), bw.MultinomialNB(), bw.LogisticRegression()])
def test_too_many_parameter_draws_are_refused_with_their_size(model):
    unfitted = clone(model).set_params(inference=bw.Posterior(draws=10**9))
    with refused_in_little_memory(r"4,000,000,000.*limit"):
        unfitted.fit(X, y).to_arviz()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: families.Gaussian(shared="no"), "shared must be True or False"),
        (lambda: families.Gaussian(alpha="Auto"), "'auto' or a finite number"),
        (lambda: families.Independent({"height": families.Gaussian()}), "pairs"),
        (lambda: families.Independent([families.Gaussian()]), "pairs"),
        (lambda: bw.plots.effect(bw.Density(), mixed_table()[0], "mass"), "predicts no y"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
