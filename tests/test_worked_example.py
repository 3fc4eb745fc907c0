"""Twelve emails, and every number that can be worked out from them by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import stats

import bothways as bw
from bothways.families import Table
from tests.support import emails, mixed_table

X, y = emails()
EMAIL = {"gratis": 1, "link": 1}
NEW = pd.DataFrame([EMAIL])


def exact(value):
    return approx(value, rel=1e-9)


def reversible():
    return bw.Joint(bw.LogisticRegression(alpha=0), Table(alpha=0))


def test_maximum_likelihood_is_the_observed_frequencies():
    model = bw.BernoulliNB(alpha=0).fit(X, y)
    assert_allclose(np.exp(model.class_log_prior_), [1 / 2, 1 / 2])
    assert_allclose(np.exp(model.feature_log_prob_), [[2 / 6, 2 / 6], [4 / 6, 5 / 6]])


def test_the_joint_sums_to_the_marginal_and_normalises_to_the_conditional():
    model = bw.BernoulliNB(alpha=0).fit(X, y)
    assert_allclose(np.exp(model.predict_joint_log_proba(NEW)), [[1 / 18, 5 / 18]])
    assert_allclose(np.exp(model.score_samples(NEW)), [1 / 3])
    assert_allclose(model.predict_proba(NEW), [[1 / 6, 5 / 6]])
    assert model.predict(NEW).tolist() == [1]


@pytest.mark.parametrize(
    ("model", "values", "given", "expected"),
    [
        (bw.BernoulliNB(alpha=0), {"spam": 1}, None, 1 / 2),
        (bw.BernoulliNB(alpha=0), {"gratis": 1}, {"spam": 1}, 4 / 6),
        (bw.BernoulliNB(alpha=0), {"link": 1}, {"spam": 1}, 5 / 6),
        (bw.BernoulliNB(alpha=0), {"gratis": 1}, {"spam": 0}, 2 / 6),
        (bw.BernoulliNB(alpha=0), {"link": 1}, {"spam": 0}, 2 / 6),
        (bw.BernoulliNB(alpha=0), EMAIL | {"spam": 1}, None, 5 / 18),
        (bw.BernoulliNB(alpha=0), EMAIL | {"spam": 0}, None, 1 / 18),
        (bw.BernoulliNB(alpha=0), EMAIL, None, 1 / 3),
        (bw.BernoulliNB(alpha=0), {"spam": 1}, EMAIL, 5 / 6),
        (bw.BernoulliNB(alpha=1), {"spam": 1}, EMAIL, 10 / 13),
        (bw.BernoulliNB(alpha=1), {"spam": 1}, {"gratis": 1}, 5 / 8),
        (bw.BernoulliNB(alpha=1, inference="posterior"), {"spam": 1}, EMAIL, 21 / 29),
        (bw.GenerativeClassifier(Table(alpha=0)), EMAIL, {"spam": 1}, 3 / 6),
        (bw.GenerativeClassifier(Table(alpha=0)), {"spam": 1}, EMAIL, 3 / 4),
        (reversible(), EMAIL, None, 4 / 12),
        (reversible(), {"spam": 1}, None, 1 / 2),
        (reversible(), {"gratis": 1}, {"spam": 1}, 4 / 6),
    ],
)
def test_queries_give_the_fractions(model, values, given, expected):
    model.fit(X, y)
    assert model.prob(values, given) == exact(expected)
    assert model.log_prob(values, given) == exact(np.log(expected))


@pytest.mark.parametrize(
    ("model", "engine", "expected"),
    [
        (bw.BernoulliNB(alpha=0), "closed-form", 5 / 6),
        (bw.BernoulliNB(alpha=1), "closed-form", 10 / 13),
        (bw.BernoulliNB(alpha=1, inference="posterior"), "exact", 21 / 29),
        (bw.CategoricalNB(), "closed-form", 10 / 13),
        (bw.NaiveBayes(), "closed-form", 10 / 13),
        (bw.LogisticRegression(alpha=0), "newton", 5 / 6),
        (bw.GenerativeClassifier(Table(alpha=0)), "closed-form", 3 / 4),
    ],
)
def test_the_chance_that_the_new_email_is_spam(model, engine, expected):
    assert model.fit(X, y).predict_proba(NEW)[0, 1] == exact(expected)
    assert model.engine_ == engine


def test_the_mode_under_the_default_prior_is_laplace_smoothing():
    model = bw.BernoulliNB(alpha=1).fit(X, y)
    assert_allclose(np.exp(model.feature_log_prob_), [[3 / 8, 3 / 8], [5 / 8, 6 / 8]])


def test_a_missing_link_drops_out():
    model = bw.BernoulliNB(alpha=1).fit(X, y)
    assert model.predict_proba(NEW.assign(link=np.nan))[0, 1] == exact(5 / 8)


def test_the_posterior_of_a_link_in_spam_is_beta_7_3():
    model = bw.BernoulliNB(alpha=1, inference="posterior", random_state=0).fit(X, y)
    cell = {"class": 1, "feature": "link"}
    draws = model.to_arviz().posterior["probability"].sel(cell).to_numpy().ravel()
    assert model.params_["probability"].sel(cell).item() == exact(7 / 10)
    assert stats.kstest(draws, stats.beta(7, 3).cdf).pvalue > 0.01


def test_naive_bayes_is_a_logistic_regression():
    logistic = bw.BernoulliNB(alpha=0).fit(X, y).to_logistic()
    assert_allclose(logistic.intercept_, np.log([1 / 8]))
    assert_allclose(logistic.coef_, np.log([[4, 10]]))
    assert logistic.predict_proba(NEW)[0, 1] == exact(5 / 6)


def test_the_penalised_logistic_mode():
    model = bw.LogisticRegression(alpha=1).fit(X, y)
    assert_allclose(model.intercept_, [-0.756028], rtol=0, atol=1e-6)
    assert_allclose(model.coef_, [[0.523586, 0.842827]], rtol=0, atol=1e-6)
    assert model.predict_proba(NEW)[0, 1] == approx(0.648029, abs=1e-6)


def test_the_maximum_likelihood_odds_ratios():
    ratios = bw.LogisticRegression(alpha=0).fit(X, y).odds_ratios()
    assert ratios["odds_ratio"].to_dict() == exact({"gratis": 4, "link": 10})


def word_model(counts):
    """Fit to the counts of (word, spam), (word, not spam), (no word, spam) and (neither)."""
    words, spam = pd.DataFrame({"word": [1, 1, 0, 0]}), pd.Series([1, 0, 1, 0], name="spam")
    return reversible().fit(words, spam, sample_weight=counts)


def test_a_conditional_and_a_marginal_reverse_the_classifier():
    model = word_model([800, 200, 1200, 7800])
    assert model.prob({"word": 1}) == exact(0.1)
    assert model.prob({"spam": 1}, given={"word": 1}) == exact(0.8)
    assert model.prob({"spam": 1}) == exact(0.2)
    assert model.prob({"word": 1}, given={"spam": 1}) == exact(0.4)


def test_two_worlds_share_one_classifier():
    words = pd.DataFrame({"word": [1, 0]})
    common = word_model([180, 20, 80, 720])
    rare = common.with_marginal(words, sample_weight=[1, 99_999])
    assert common.prob({"spam": 1, "word": 1}) == exact(0.18)
    assert rare.prob({"word": 1}) == exact(0.00001)
    assert rare.prob({"spam": 1, "word": 1}) == exact(0.000009)
    for world in (common, rare):
        assert_allclose(world.predict_proba(words), [[0.1, 0.9], [0.9, 0.1]])


def test_a_shared_covariance_gives_linear_log_odds():
    table, birds = mixed_table()
    numbers, tern = table[["length", "mass"]].to_numpy(), (birds == "tern").to_numpy()
    means = np.array([numbers[~tern].mean(0), numbers[tern].mean(0)])
    covariance = np.cov((numbers - means[tern.astype(int)]).T, bias=True)
    slopes = np.linalg.solve(covariance, means[1] - means[0])

    logistic = bw.LinearDiscriminantAnalysis(alpha=0).fit(numbers, tern).to_logistic()
    assert_allclose(logistic.coef_, [slopes])
    assert_allclose(logistic.intercept_, [np.log(1 / 2) - means.sum(0) @ slopes / 2])


def error_rates(draw, generative, n_rows, repeats):
    """Average the test error of a generative model and of logistic regression."""
    rng = np.random.default_rng(0)
    test, errors = draw(rng, 5000), []
    for _ in range(repeats):
        train = draw(rng, n_rows)
        errors.append(
            [1 - m.fit(*train).score(*test) for m in (generative, bw.LogisticRegression())]
        )
    return np.mean(errors, axis=0)


def test_the_right_family_wins_on_few_rows():
    def independent(rng, n_rows):
        labels = np.arange(n_rows) % 2
        return rng.random((n_rows, 40)) < 0.38 + 0.24 * labels[:, None], labels

    generative, discriminative = error_rates(independent, bw.BernoulliNB(), 100, 20)
    assert generative < discriminative


def test_the_wrong_family_stays_biased_on_many_rows():
    def correlated(rng, n_rows):
        labels = np.arange(n_rows) % 2
        noise = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], n_rows)
        return noise + np.outer(labels, [1, 0]), labels

    generative, discriminative = error_rates(correlated, bw.GaussianNB(), 20_000, 1)
    assert generative == approx(stats.norm.cdf(-1 / 2), abs=0.02)
    assert discriminative == approx(stats.norm.cdf(-1 / 2 / np.sqrt(1 - 0.9**2)), abs=0.02)
