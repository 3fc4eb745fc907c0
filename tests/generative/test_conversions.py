"""A generative model as a logistic one, under other class frequencies, and term by term."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats
from sklearn import discriminant_analysis, naive_bayes
from sklearn.base import clone

import bothways as bw
from bothways.families import Gaussian, Table
from tests.support import emails, hide, mixed_table

NUMBERS, LEVELS, COUNTS = ["length", "mass"], ["island", "ringed"], ["fish", "crabs", "worms"]
SHARED = {("mass", "length"): Gaussian("full", shared=True)}
LINEAR = {
    "bernoulli": (bw.BernoulliNB(), ["ringed", *COUNTS]),
    "threshold": (bw.BernoulliNB(binarize=1.5), COUNTS),
    "bernoulli-posterior": (bw.BernoulliNB(inference="posterior"), ["ringed", *COUNTS]),
    "categorical": (bw.CategoricalNB(), [*LEVELS, "fish"]),
    "categorical-posterior": (bw.CategoricalNB(inference="posterior"), LEVELS),
    "multinomial": (bw.MultinomialNB(), COUNTS),
    "lda": (bw.LinearDiscriminantAnalysis(), NUMBERS + COUNTS),
    "lda-constant": (bw.LinearDiscriminantAnalysis(), ["year", *NUMBERS]),
    "shared-variance": (bw.GenerativeClassifier(Gaussian(shared=True)), NUMBERS),
    "mixed": (bw.NaiveBayes(families=SHARED), ["island", "length", "year", "ringed", "mass"]),
}
NOT_LINEAR = {
    "gaussian": (bw.GaussianNB(), NUMBERS),
    "qda": (bw.QuadraticDiscriminantAnalysis(), NUMBERS),
    "student-t": (bw.LinearDiscriminantAnalysis(inference="posterior"), NUMBERS),
    "urn": (bw.MultinomialNB(inference="posterior"), COUNTS),
    "table": (bw.GenerativeClassifier(Table()), LEVELS),
    "naive": (bw.NaiveBayes(), NUMBERS + LEVELS),
}
MODELS = LINEAR | NOT_LINEAR


def fit(name, n_classes=3, **settings):
    (model, columns), (X, y) = MODELS[name], mixed_table()
    X[COUNTS] = np.random.default_rng(0).poisson(np.resize([2, 1, 0.5, 0.7], (90, 3)))
    X, y = X.assign(year=2009.0)[columns], y if n_classes == 3 else y == "auk"
    return clone(model).set_params(**settings).fit(X[:70], y[:70]), X


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", LINEAR)
def test_to_logistic_has_the_same_probabilities(name, n_classes):
    model, X = fit(name, n_classes)
    logistic = model.to_logistic()
    assert isinstance(logistic, bw.LogisticRegression)
    assert_allclose(logistic.predict_log_proba(X), model.predict_log_proba(X), atol=1e-9)
    assert (logistic.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize("kind", [bw.BernoulliNB, bw.MultinomialNB])
def test_to_logistic_takes_sparse_rows(kind):
    X = sparse.csr_array(np.random.default_rng(0).poisson(0.7, (60, 8)))
    y = np.arange(60) % 3
    peer = getattr(naive_bayes, kind.__name__)().fit(X, y)
    assert_allclose(kind().fit(X, y).to_logistic().predict_proba(X), peer.predict_proba(X))


def test_to_logistic_has_the_textbook_coefficients():
    # In spam and elsewhere, "gratis" has chances 5/8 and 3/8, and "link" 6/8 and 3/8.
    logistic = bw.BernoulliNB().fit(*emails()).to_logistic()
    assert_allclose(logistic.coef_, np.log([[25 / 9, 5]]))
    assert_allclose(logistic.intercept_, np.log([3 / 5 * 2 / 5]))

    X, y = mixed_table()
    X, y = X[NUMBERS], y == "auk"
    logistic = bw.LinearDiscriminantAnalysis(alpha=0).fit(X, y).to_logistic()
    peer = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    assert_allclose(logistic.coef_, peer.coef_)
    assert_allclose(logistic.intercept_, peer.intercept_)


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_to_logistic_names_a_column_whose_log_odds_are_not_linear(name):
    model, X = fit(name)
    with pytest.raises(ValueError, match=f"not linear.*{X.columns[0]}"):
        model.to_logistic()


def test_to_logistic_names_a_column_whose_coefficient_is_infinite():
    X, y = emails()
    with pytest.raises(ValueError, match=r"link.*infinite"):
        bw.BernoulliNB(alpha=0).fit(X.assign(link=X.link * y), y).to_logistic()


@pytest.mark.parametrize("name", MODELS)
def test_with_class_prior_reweights_by_bayes_rule(name):
    (model, X), p = fit(name), np.array([0.7, 0.1, 0.2])
    before = model.predict_joint_log_proba(X)
    moved = model.with_class_prior({"tern": 0.2, "auk": 0.7, "gull": 0.1})
    counts = np.array([24, 23, 23]) + (model.inference == "posterior")
    expected = before + np.log(p * counts.sum() / counts)
    assert_allclose(moved.predict_joint_log_proba(X), expected, atol=1e-9)
    assert_allclose(fit(name, class_prior=p)[0].predict_joint_log_proba(X), expected, atol=1e-9)
    assert_allclose(model.predict_joint_log_proba(X), before)
    labels = moved.sample(3000, random_state=0)[1].value_counts().sort_index()
    assert stats.chisquare(labels, 3000 * p).pvalue > 1e-3


@pytest.mark.parametrize("inference", ["map", bw.Posterior(1000, 1)], ids=["em", "gibbs"])
def test_with_class_prior_after_learning_from_unlabelled_rows(inference):
    X, y = mixed_table()
    model = bw.NaiveBayes(inference=inference, random_state=0).fit(X, hide(y, 0.2))
    one, other = (model.with_class_prior(p) for p in ([0.2, 0.3, 0.5], [0.5, 0.3, 0.2]))
    shift = one.predict_joint_log_proba(X) - other.predict_joint_log_proba(X)
    assert_allclose(shift, np.tile(np.log([0.4, 1, 2.5]), (90, 1)), atol=1e-9)
    assert one.prob({"bird": "auk"}) == pytest.approx(0.2)


def test_a_class_may_be_ruled_out_and_brought_back():
    model, X = fit("naive")
    ruled_out = model.with_class_prior([0.5, 0, 0.5])
    assert (ruled_out.predict_proba(X)[:, 1] == 0).all()
    back = ruled_out.with_class_prior(np.array([24, 23, 23]) / 70)
    assert_allclose(back.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("p", [[0.5, 0.5], [0.5, 0.4, 0.3], [1.2, -0.1, -0.1], {"emu": 1}], ids=str)
def test_with_class_prior_refuses_what_is_no_distribution_over_the_classes(p):
    with pytest.raises(ValueError, match="class"):
        fit("naive")[0].with_class_prior(p)


@pytest.mark.parametrize(("ones", "share"), [(45, 0.3), (60, 0.9), (10, 0), (90, 1)])
def test_estimate_class_prior_inverts_the_rate_of_one_column(ones, share):
    X, y = emails()  # the rate of "gratis" is 3/8 + share / 4, as far as a share can reach
    new = pd.DataFrame({"gratis": 1 * (np.arange(100) < ones)})
    found = bw.BernoulliNB().fit(X[["gratis"]], y).estimate_class_prior(new)
    assert_allclose(found, [1 - share, share], atol=1e-6)


def test_estimate_class_prior_maximises_the_likelihood_of_rows_with_gaps():
    X, y = mixed_table()
    X, y = X[NUMBERS], y == "auk"
    new = hide(X[y | (X.index < 20)], 0.2)
    likelihood = np.exp(
        [
            np.nansum(stats.norm.logpdf(new, own.mean(), own.std(ddof=0)), 1)
            for _, own in X.groupby(y)
        ]
    )
    best = optimize.minimize_scalar(lambda p: -np.log([1 - p, p] @ likelihood).sum(), bounds=(0, 1))
    assert bw.GaussianNB(alpha=0).fit(X, y).estimate_class_prior(new)[1] == pytest.approx(
        best.x, abs=1e-4
    )


@pytest.mark.parametrize("name", ["naive", "qda", "table"])
def test_estimate_class_prior_recovers_a_shift(name):
    model, p = fit(name)[0], [0.7, 0.1, 0.2]
    new, _ = model.with_class_prior(p).sample(50_000, random_state=0)
    assert_allclose(model.estimate_class_prior(new), p, atol=0.02)


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][0].inference == "map"])
def test_the_softmax_of_the_terms_is_predict_proba(name):
    model, X = fit(name)
    X = X if name == "multinomial" else hide(X, 0.2)
    terms = model.explain(X)
    assert terms.dims == ("row", "class", "term")
    assert_allclose(special.softmax(terms.sum("term"), 1), model.predict_proba(X), atol=1e-9)


def test_a_term_is_its_columns_log_likelihood_ratio_and_a_gap_says_nothing():
    model = bw.BernoulliNB(class_prior=[0.8, 0.2]).fit(*emails())
    terms = model.explain(pd.DataFrame({"link": [0, None], "gratis": [1, 0]}))
    assert terms.term.values.tolist() == ["baseline", "gratis", "link"]
    assert_allclose(
        terms.diff("class")[:, 0], np.log([[1 / 4, 5 / 3, 2 / 5], [1 / 4, 3 / 5, 1]]), atol=1e-12
    )


def test_columns_that_interact_share_a_term_and_each_term_answers_to_its_own_columns():
    model, X = fit("mixed")
    terms = model.explain(X)
    for column, value in {"island": "east", "ringed": True, "length": 0.0, "mass": 0.0}.items():
        moved = (model.explain(X.assign(**{column: value})) != terms).any(["row", "class"])
        (name,) = terms.term[moved].values
        assert set(name.split(" & ")) == (set(NUMBERS) if column in NUMBERS else {column})


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_terms_of_a_logistic_regression_add_up_too(n_classes):
    X, y = mixed_table()
    model = bw.LogisticRegression().fit(X, y if n_classes == 3 else y == "auk")
    terms = model.explain(X)
    assert terms.term.values.tolist() == ["baseline", *X]
    assert_allclose(special.softmax(terms.sum("term"), 1), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_average_over_draws_is_named_as_the_reason_for_no_logistic_form():
    X, y = emails()
    model = bw.BernoulliNB(inference=bw.Posterior(20, 1), random_state=0).fit(
        X, y.mask(y.index < 2)
    )
    with pytest.raises(ValueError, match="average over sampled parameters"):
        model.to_logistic()
