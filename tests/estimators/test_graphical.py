"""`build_model` is an ordinary PyMC model, and has the estimator's answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import bothways as bw
from bothways._util.symbolic import interpreted_mode
from bothways.families import Table
from tests.support import emails, hide, mixed_table

UNCOMPILED = {"compile_kwargs": {"mode": interpreted_mode()}}
X, y = mixed_table(60)
NUMBERS, LEVELS = X[["length", "mass"]], X[["island", "ringed"]]
COUNTS = np.random.default_rng(0).poisson(1 + np.arange(180).reshape(60, 3) % 4)
WEIGHT = np.random.default_rng(1).uniform(0.5, 2, 60)


@pytest.fixture(autouse=True)
def no_c_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


CASES = {
    "emails, maximum likelihood": (bw.BernoulliNB(alpha=0), *emails()),
    "emails, smoothed": (bw.BernoulliNB(), *emails()),
    "emails, logistic": (bw.LogisticRegression(), *emails()),
    "emails, unpenalised": (bw.LogisticRegression(alpha=0), *emails()),
    "emails, table": (bw.GenerativeClassifier(Table(alpha=0)), *emails()),
    "LDA": (bw.LinearDiscriminantAnalysis(), NUMBERS, y),
    "LDA, flat prior": (bw.LinearDiscriminantAnalysis(alpha=0), NUMBERS, y),
    "QDA, gaps, unlabelled": (
        bw.QuadraticDiscriminantAnalysis(alpha=4.7),
        hide(NUMBERS, 0.2),
        hide(y, 0.2, seed=1),
    ),
    "mixed, gaps, weights": (bw.NaiveBayes(class_prior=[0.5, 0.3, 0.2]), hide(X, 0.1), y, WEIGHT),
    "softmax, levels, weights": (bw.LogisticRegression(), X, y, WEIGHT),
    "no intercept": (bw.LogisticRegression(fit_intercept=False), LEVELS, y == "auk"),
    "fractional counts": (bw.MultinomialNB(), COUNTS * 0.7, y),
    "sparse counts, unlabelled": (bw.MultinomialNB(), sparse.csr_array(COUNTS), hide(y, 0.2)),
    "sparse binary": (bw.BernoulliNB(), sparse.csr_array(COUNTS), y),
    "sparse logistic": (bw.LogisticRegression(), sparse.csr_array(COUNTS), y),
}


@pytest.mark.filterwarnings("ignore:.*due to precision loss")  # BFGS may stop at rounding
@pytest.mark.parametrize("case", CASES)
def test_find_map_reaches_the_estimators_mode(case):
    estimator, *data = CASES[case]
    found = pm.find_MAP(
        model=estimator.build_model(*data),
        method="BFGS",
        jitter=False,
        return_inferencedata=True,
        progressbar=False,
        tol=1e-6,
        **UNCOMPILED,
    ).posterior
    for name, ours in estimator.fit(*data).params_.items():
        theirs = found[name].isel(chain=0, draw=0, drop=True)
        assert theirs.dims == ours.dims
        assert_allclose(theirs, ours, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", ["emails, smoothed", "LDA", "mixed, gaps, weights"])
def test_do_fixes_the_labels_that_rows_are_drawn_for(case):
    estimator, table, labels, *weight = CASES[case]
    model, params = (
        estimator.build_model(table, labels, *weight),
        estimator.fit(table, labels).params_,
    )
    name = "probability" if "probability" in params else "mean"
    x = next(rv.name for rv in model.observed_RVs if rv.name in ("x", "x_bernoulli"))
    fixed = {n: params[n].values for n in params if n in (name, "covariance")}
    intervened = pm.do(model, fixed | {"y": np.ones(len(labels), int)})
    drawn = pm.sample_prior_predictive(100, intervened, random_seed=0, **UNCOMPILED)
    cells = drawn.prior_predictive[x].values.reshape(100 * len(labels), -1)
    assert (np.abs(cells.mean(0) - params[name].values[1]) < 4 * stats.sem(cells)).all()


def test_the_prior_keeps_fractional_degrees_of_freedom():
    model = bw.LinearDiscriminantAnalysis(alpha=1.7).build_model(NUMBERS, y)
    prior = pm.sample_prior_predictive(2000, model, random_seed=0, **UNCOMPILED).prior
    diagonal = prior["standard_precision"].values[0, :, 1, 1]
    assert stats.kstest(1.7 * diagonal, stats.chi2(1.7 + 2 + 1).cdf).pvalue > 0.01


def test_the_logistic_prior_is_normal_and_uniform_at_the_mean():
    model = bw.LogisticRegression(alpha=4).build_model(NUMBERS, y == "auk")
    prior = pm.sample_prior_predictive(2000, model, random_seed=0, **UNCOMPILED).prior
    assert stats.kstest(prior["coef"].sel(term="mass")[0], stats.norm(0, 0.5).cdf).pvalue > 0.01
    log_odds = prior["intercept"].values[0] + prior["coef"].values[0] @ NUMBERS.mean().to_numpy()
    assert stats.kstest(log_odds, stats.logistic.cdf).pvalue > 0.01


def test_gaps_add_no_latent_variables():
    complete = bw.QuadraticDiscriminantAnalysis().build_model(NUMBERS, y)
    gappy = bw.QuadraticDiscriminantAnalysis().build_model(hide(NUMBERS, 0.3), hide(y, 0.3))
    assert [rv.name for rv in gappy.free_RVs] == [rv.name for rv in complete.free_RVs]


def test_names_go_into_coordinates_and_blocks_do_not_clash():
    table = pd.DataFrame({"mg/l": X["length"], "a/b": X["mass"]})
    estimator = bw.NaiveBayes(families={"a/b": bw.families.Gaussian(shared=True)})
    model = estimator.build_model(table, y)
    assert model.coords["class"] == ("auk", "gull", "tern")
    assert (model.coords["gaussian_feature"], model.coords["gaussian2_feature"]) == (
        ("mg/l",),
        ("a/b",),
    )
    assert set(estimator.fit(table, y).params_) <= set(model.named_vars)
