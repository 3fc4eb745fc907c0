"""Results on real tables, as published and as other software computes them."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

import bothways as bw
from bothways.families import Gaussian
from tests.support import reference_file, reference_table

try:
    CATALOGUE = json.loads(reference_file("reference.json").read_text())
except pytest.skip.Exception as absent:
    pytest.skip(absent.msg, allow_module_level=True)

RESULTS = {result["id"]: result for result in CATALOGUE["references"]}
TABLES = {name: about for name, about in CATALOGUE["datasets"].items() if "sms" not in name}


class Run(NamedTuple):
    model: object
    X_train: object
    y_train: pd.Series
    X: object
    y: pd.Series  # indexed by the row numbers of the file

    def at(self, values, rows):
        return values[self.y.index.get_indexer(rows)]


def having(quantity, source="computed"):
    names = [name for name, result in RESULTS.items() if quantity in result.get(source, {})]
    return pytest.mark.parametrize("name", names)


def estimator(result):
    described = result["model"]
    if "logistic" in described:
        return bw.LogisticRegression(alpha=0)
    if "shared covariance" in described:
        return bw.LinearDiscriminantAnalysis(alpha=0)
    if "one covariance per class" in described:
        return bw.QuadraticDiscriminantAnalysis(alpha=0)
    if described == "Multinomial naive Bayes":
        return bw.MultinomialNB(result["laplace"])
    if described == "Bernoulli naive Bayes":
        return bw.BernoulliNB(result["laplace"])
    if not result["categorical_features"]:
        return bw.GaussianNB(alpha=0)
    if not result["gaussian_features"]:
        return bw.CategoricalNB(result["laplace"])
    unsmoothed = dict.fromkeys(result["gaussian_features"], Gaussian(alpha=0))
    return bw.NaiveBayes(result["laplace"], families=unsmoothed)


def split(result):
    table, rule = pd.read_csv(reference_file(result["file"])), result["split"]
    if "filter" in rule:
        table = table.dropna(subset=result["features"])
    if rule["evaluate"] == "all rows":
        return table, table
    if rule["evaluate"] == "row % 3 == 2":
        return table[table.index % 3 != 2], table[table.index % 3 == 2]
    return table, pd.read_csv(reference_file(rule["evaluate"].removeprefix("all rows of ")))


def features(result, train, test):
    encoding = result.get("encoding", {})
    if "text" in encoding:
        counter = CountVectorizer(token_pattern="[a-z0-9]+").fit(train["text"])
        return [counter.transform(part["text"]) for part in (train, test)]
    both = pd.concat([train, test])[result["features"]]
    both = both.astype(dict.fromkeys(result.get("categorical_features", []), "category"))
    if "income" in encoding:
        both["income"] /= 1000
    if "student" in encoding and "logistic" not in result["model"]:  # which codes text itself
        both["student"] = (both["student"] == "Yes").astype(int)
    return both[: len(train)], both[len(train) :]


@cache
def run(name):
    result = RESULTS[name]
    train, test = split(result)
    assert (len(train), len(test)) == (result["split"]["n_train"], result["split"]["n_evaluate"])
    X_train, X = features(result, train, test)
    y_train, y = train[result["target"]], test[result["target"]]
    return Run(estimator(result).fit(X_train, y_train), X_train, y_train, X, y)


def computed(name, quantity):
    known = RESULTS[name]["computed"]
    return known[quantity], known["tolerance"][quantity]


def assert_within(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def confusion(name):
    fit = run(name)
    return confusion_matrix(fit.y, fit.model.predict(fit.X), labels=RESULTS[name]["classes"])


def coefficients(name):
    model = run(name).model
    return np.concatenate([model.intercept_, model.coef_[0]])


def standard_errors(name):
    """Read them off Wald bounds; the intercept's comes from a fit with a column of ones."""
    fit, one_sigma = run(name), stats.norm.cdf(1) - stats.norm.cdf(-1)
    explicit = bw.LogisticRegression(alpha=0, fit_intercept=False)
    explicit.fit(fit.X_train.assign(ones=1.0), fit.y_train)
    ratios = pd.concat([explicit.odds_ratios(one_sigma)[-1:], fit.model.odds_ratios(one_sigma)])
    return np.log(ratios["upper"] / ratios["lower"]).to_numpy() / 2


def test_there_are_27_results():
    assert len(RESULTS) == 27


@having("posterior")
def test_class_probabilities(name):
    fit, result = run(name), RESULTS[name]
    assert fit.model.classes_.tolist() == result["classes"]
    found = fit.at(fit.model.predict_proba(fit.X), result["computed"]["rows"])
    assert_within(found, *computed(name, "posterior"))


@having("confusion")
def test_errors_differ_by_near_ties_at_most(name):
    fit, known, found = run(name), RESULTS[name]["computed"], confusion(name)
    ties = known["near_ties"]
    assert_within(found, known["confusion"], ties)
    assert_within(found.sum() - found.trace(), known["errors"], ties)
    assert_within(1 - fit.model.score(fit.X, fit.y), known["error_rate"], ties / len(fit.y) + 1e-9)


@having("log_px")
def test_densities(name):
    fit = run(name)
    found = fit.at(fit.model.score_samples(fit.X), RESULTS[name]["computed"]["rows"])
    assert_within(found, *computed(name, "log_px"))


@having("mean_log_px")
def test_the_mean_density_and_the_oddest_rows(name):
    fit, oddest = run(name), RESULTS[name]["computed"]["lowest_log_px_rows"]
    density = pd.Series(fit.model.score_samples(fit.X), fit.y.index)
    assert_within(density.mean(), *computed(name, "mean_log_px"))
    assert density.nsmallest(len(oddest)).index.tolist() == oddest


@having("train_log_likelihood")
def test_the_conditional_likelihood(name):
    fit = run(name)
    own = fit.y_train.to_numpy()[:, None] == fit.model.classes_
    found = fit.model.predict_log_proba(fit.X_train)[own].sum()
    assert_within(found, *computed(name, "train_log_likelihood"))


@having("train_log_likelihood_x_given_y")
def test_the_likelihood_of_rows_with_gaps(name):
    fit = run(name)
    own = fit.y_train.to_numpy()[:, None] == fit.model.classes_
    found = (fit.model.predict_joint_log_proba(fit.X_train) - fit.model.class_log_prior_)[own].sum()
    assert fit.model.engine_ == "em"
    assert_within(found, *computed(name, "train_log_likelihood_x_given_y"))


@having("means")
def test_moments_from_rows_with_gaps(name):
    model, known = run(name).model, RESULTS[name]["computed"]
    covariance, tolerance = (
        np.array(known.get("covariance") or known["covariances"]),
        known["tolerance"],
    )
    sd = np.sqrt(covariance.diagonal(0, -2, -1))
    assert_within(
        (model.means_ - known["means"]) / sd, 0, tolerance["means_in_standard_deviations"]
    )
    assert_within(
        (model.covariance_ - covariance) / (sd[..., None] * sd[..., None, :]),
        0,
        tolerance["covariance_over_product_of_standard_deviations"],
    )


@having("coefficients")
def test_coefficients_and_standard_errors(name):
    known = RESULTS[name]["computed"]
    errors, tolerance = known["standard_errors"], known["tolerance"]
    distance = (coefficients(name) - known["coefficients"]) / errors
    assert_within(distance, 0, tolerance["coefficients_in_standard_errors"])
    assert_allclose(standard_errors(name), errors, rtol=tolerance["standard_errors_relative"])


@having("error_rate", "published")
def test_published_error_rates(name):
    fit, published = run(name), RESULTS[name]["published"]
    assert_within(
        1 - fit.model.score(fit.X, fit.y), published["error_rate"], published["tolerance"]
    )


@having("confusion", "published")
def test_published_confusion_matrices(name):
    published, ties = RESULTS[name]["published"], RESULTS[name]["computed"]["near_ties"]
    assert_within(confusion(name), published["confusion"], published["tolerance"] + ties)


@having("coefficients", "published")
def test_published_coefficients_and_standard_errors(name):
    published = RESULTS[name]["published"]
    assert_within(coefficients(name), published["coefficients"], published["tolerance"])
    assert_within(standard_errors(name), published["standard_errors"], published["tolerance"])


@pytest.mark.parametrize("inference", ["map", "posterior"])
@pytest.mark.parametrize("name", TABLES)
def test_naive_bayes_takes_a_table_as_it_is_loaded(name, inference):
    X, y = reference_table(name, TABLES[name]["target"])
    model = bw.NaiveBayes(inference=inference, random_state=0)
    if empty := TABLES[name]["column_kinds"].get("all_missing"):
        with pytest.warns(UserWarning, match=f"'{empty[0]}'.*missing"):
            model.fit(X, y)
    else:
        model.fit(X, y)
    assert_allclose(model.predict_proba(X).sum(1), 1)
    assert np.isfinite(model.score_samples(X)).all()
    assert balanced_accuracy_score(y, model.predict(X)) > 1 / y.nunique() + 0.1
