"""Numbers that are large, small, degenerate or far away."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris

import bothways as bw
from bothways.families import Poisson, Table
from tests.support import EVERY, each, mixed_table

GAUSSIANS = [bw.GaussianNB, bw.LinearDiscriminantAnalysis, bw.QuadraticDiscriminantAnalysis]
gaussian = pytest.mark.parametrize("model", [*GAUSSIANS, bw.NaiveBayes])
either_inference = pytest.mark.parametrize("inference", ["map", "posterior"])
any_prior = pytest.mark.parametrize(
    "settings", [{"alpha": 0}, {}, {"inference": "posterior"}], ids=["none", "default", "posterior"]
)
any_container = pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])

# Classes N(0, 2/3) and N(2, 2/3), whose log-odds are 3 (x - 1); z says nothing of the class.
x, z = np.array([[-1.0, 0, 1, 1, 2, 3], [1, -2, 1, 1, -2, 1]])[..., None]
y = np.array([0, 0, 0, 1, 1, 1])
P1 = 1 / (1 + np.exp(1.5))
LOG_PX = np.log(stats.norm.pdf(0.5, [0, 2], np.sqrt(2 / 3)).mean())


def chance(model, *row):
    return model.predict_proba(np.array([row], dtype=float))[0, 1]


@gaussian
def test_the_plain_case(model):
    fitted = model(alpha=0).fit(x, y)
    assert chance(fitted, 0.5) == approx(P1) == approx(0.1824255)
    assert fitted.score_samples([[0.5]])[0] == approx(LOG_PX) == approx(-1.3954399)


@gaussian
@any_prior
@pytest.mark.parametrize("unit", [1e5, 1e-5, 1e100, 1e-100])
def test_the_unit_of_another_column_changes_only_the_density(model, settings, unit):
    plain, scaled = (model(**settings).fit(np.hstack([x, z * u]), y) for u in (1, unit))
    assert chance(scaled, 0.5, unit) == approx(P1 if "alpha" in settings else chance(plain, 0.5, 1))
    expected = plain.score_samples([[0.5, 1]]) - np.log(unit)
    assert_allclose(scaled.score_samples([[0.5, unit]]), expected)


@gaussian
@any_prior
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_real_tables_fit_alike_in_any_unit(model, settings, load):
    X, labels = load(return_X_y=True)
    expected = model(**settings).fit(X, labels).predict_proba(X)
    for other in (X / 100, X / X.std(0), X * np.logspace(-8, 8, X.shape[1])):
        found = model(**settings).fit(other, labels).predict_proba(other)
        assert_allclose(found, expected, atol=1e-8)


@gaussian
@any_prior
@pytest.mark.parametrize("offset", [1e9, -1e9])
def test_an_offset_changes_nothing(model, settings, offset):
    plain, moved = model(**settings).fit(x, y), model(**settings).fit(x + offset, y)
    assert chance(moved, 0.5 + offset) == approx(P1 if "alpha" in settings else chance(plain, 0.5))
    assert moved.score_samples([[0.5 + offset]]) == approx(plain.score_samples([[0.5]]))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("offset", [0, 1e5, 1e9])
def test_an_offset_does_not_flatten_a_logistic_fit(container, offset):
    X = container(offset + np.arange(6.0)[:, None])
    fitted = bw.LogisticRegression(1).fit(X, [0, 0, 1, 0, 1, 1])
    assert fitted.predict_proba(X)[-1, 1] == approx(0.871874, abs=1e-6)


@gaussian
@any_container
def test_many_float32_rows_lose_no_precision(model, container):
    X = np.tile(np.hstack([x, z]) + 1e4, (50_000, 1)).astype(np.float32)
    fitted = model(alpha=0).fit(container(X), np.tile(y, 50_000))
    assert fitted.predict_proba(np.float32([[0.5, 1]]) + 1e4)[0, 1] == approx(P1)


@pytest.mark.parametrize("model", [bw.MultinomialNB, bw.BernoulliNB, bw.LogisticRegression])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_small_dtypes_are_summed_in_float64(model, container, dtype):
    X, labels = (
        np.tile([[120, 0], [90, 7], [0, 110], [100, 5]], (200, 1)),
        np.tile([0, 0, 1, 1], 200),
    )
    found = model().fit(container(X.astype(dtype)), labels).predict_log_proba(X[:4])
    assert_allclose(found, model().fit(X.astype(float), labels).predict_log_proba(X[:4]), atol=1e-8)


@pytest.mark.parametrize("model", [*GAUSSIANS, bw.NaiveBayes, bw.LogisticRegression])
@pytest.mark.parametrize("wild", [1e6, 1e300, np.nan])
@pytest.mark.parametrize("label", [1, 7])
def test_a_row_of_weight_zero_is_no_row(model, wild, label):
    fitted = model().fit([*x, [wild]], [*y, label], sample_weight=[1] * 6 + [0])
    assert_allclose(fitted.predict_proba(x), model().fit(x, y).predict_proba(x))


@gaussian
def test_a_row_of_weight_zero_leaves_maximum_likelihood_alone(model):
    fitted = model(alpha=0).fit([*x, [1e6]], [*y, 1], sample_weight=[1] * 6 + [0])
    assert chance(fitted, 0.5) == approx(P1)


@pytest.mark.parametrize("model", [bw.CategoricalNB, bw.NaiveBayes, bw.BernoulliNB])
@pytest.mark.parametrize(("levels", "other"), [([0, 0, 1, 1], 5), (list("aabb"), "c")])
def test_a_row_of_weight_zero_adds_no_level(model, levels, other):
    X = pd.DataFrame({"v": [*levels, other]})
    fitted = model().fit(X, [0, 0, 0, 1, 1], sample_weight=[1, 1, 1, 1, 0])
    assert_allclose(np.exp(fitted.predict_joint_log_proba(X[:1])), [[3 / 4 * 3 / 5, 1 / 4 * 1 / 3]])


@gaussian
@either_inference
@pytest.mark.parametrize("constant", [1, 0, 0.1, 7e8])
def test_a_constant_column_counts_in_the_density_only(model, inference, constant):
    fitted = model(inference=inference).fit(np.hstack([x, np.full_like(x, constant)]), y)
    expected = chance(model(inference=inference).fit(x, y), 0.5)
    usual, odd = [0.5, constant], [0.5, 2 * constant + 1e4]
    if model is bw.NaiveBayes and constant in (0, 1):  # a 0/1 column, which meets a new level
        with pytest.warns(UserWarning, match="never saw"):
            assert chance(fitted, *odd) == approx(expected)
    else:
        assert chance(fitted, *odd) == approx(expected)
    assert chance(fitted, *usual) == approx(expected)
    assert np.isfinite(fitted.score_samples([usual])[0])
    assert fitted.score_samples([odd])[0] < -100


@pytest.mark.parametrize("model", [bw.BernoulliNB, bw.CategoricalNB, bw.NaiveBayes])
@pytest.mark.parametrize("constant", ["same", 1, True])
def test_a_single_level_says_nothing_but_a_constant_bit_has_two_levels(model, constant):
    X, labels = pd.DataFrame({"v": list("aaabbb")}), [0, 0, 0, 0, 0, 1]
    fitted = model().fit(X.assign(c=constant), labels)
    if model is not bw.CategoricalNB and constant != "same":  # Bernoulli, so both are smoothed
        odds = (1 / 6 * 1 / 3 * 2 / 3) / (5 / 6 * 4 / 7 * 6 / 7)
    else:
        odds = (1 / 6 * 1 / 3) / (5 / 6 * 4 / 7)
    assert fitted.predict_proba(X.assign(c=constant))[0, 1] == approx(odds / (1 + odds))


def test_a_constant_column_gets_no_logistic_coefficient():
    fitted = bw.LogisticRegression().fit(np.hstack([x, np.ones_like(x)]), y)
    assert chance(fitted, 0.5, 1e4) == approx(chance(bw.LogisticRegression().fit(x, y), 0.5))


@gaussian
@pytest.mark.parametrize("far", [400, 1e4, 1e6])
def test_log_probabilities_stay_exact_far_away(model, far):
    found = model(alpha=0).fit(x, y).predict_log_proba([[far], [2 - far]])
    assert_allclose(found, [[-3 * (far - 1), 0], [0, -3 * (far - 1)]], rtol=1e-8)


def test_logistic_log_probabilities_stay_exact_far_away():
    fitted = bw.LogisticRegression().fit(x, y)
    log_odds = fitted.intercept_[0] + 1e4 * fitted.coef_[0, 0]
    assert_allclose(fitted.predict_log_proba([[1e4]]), [[-log_odds, 0]])


@pytest.mark.parametrize("model", [*GAUSSIANS, bw.LogisticRegression])
@either_inference
def test_probabilities_sum_to_one_however_far_away(model, inference):
    fitted = model(inference=inference, random_state=0).fit(x, y)
    assert_allclose(fitted.predict_proba([[1e20], [-1e20], [1e100]]).sum(1), 1)


@gaussian
@either_inference
@pytest.mark.parametrize("alone", [False, True])
def test_a_perfect_predictor_makes_the_class_nearly_certain(model, inference, alone):
    X = np.column_stack([x, 2 + 5 * y])[:, int(alone) :]
    found = model(inference=inference).fit(X, y).predict_proba(X)
    assert (found[np.arange(6), y] > 0.99).all()


def wide():
    labels = np.arange(40) % 2
    X = np.random.default_rng(0).standard_normal((40, 50)) + 1.5 * labels[:, None]
    return X, labels


def duplicated():
    X, labels = wide()
    return np.column_stack([X.mean(1), X.mean(1), X[:, 0]]), labels


@pytest.mark.parametrize("model", [*GAUSSIANS, bw.LogisticRegression])
@pytest.mark.parametrize("data", [wide, duplicated])
def test_singular_tables_fit_by_default(model, data):
    X, labels = data()
    assert model().fit(X[:20], labels[:20]).score(X[20:], labels[20:]) >= 0.95


@pytest.mark.parametrize("model", GAUSSIANS[1:])
@either_inference
@pytest.mark.parametrize("data", [wide, duplicated])
def test_maximum_likelihood_refuses_a_singular_covariance(model, inference, data):
    with pytest.raises(ValueError, match=r"(?s)(singular|improper).*alpha"):
        model(alpha=0, inference=inference).fit(*data())


@gaussian
@either_inference
def test_a_class_of_one_row_has_a_smooth_density(model, inference):
    fitted = model(inference=inference).fit([[-1], [0], [1], [5]], [0, 0, 0, 1])
    assert chance(fitted, 5) > 0.5
    assert chance(fitted, 4.99) == approx(chance(fitted, 5), abs=0.01)


@pytest.mark.parametrize("model", [bw.GaussianNB, bw.QuadraticDiscriminantAnalysis, bw.NaiveBayes])
def test_maximum_likelihood_refuses_a_class_of_one_row(model):
    with pytest.raises(ValueError, match="alpha"):
        model(alpha=0).fit([[-1], [0], [1], [5]], [0, 0, 0, 1])


@pytest.mark.parametrize("class_prior", [[0.9, 0.1], {1: 0.1, 0: 0.9}])
def test_a_fixed_class_prior_moves_only_the_intercept(class_prior):
    X, labels = np.c_[[-1, 1, 0, 2, 4, 0, 2, 4]], [0, 0, 1, 1, 1, 1, 1, 1]
    fitted = bw.LinearDiscriminantAnalysis(alpha=0, class_prior=class_prior).fit(X, labels)
    assert_allclose(fitted.coef_, [[8 / 9]])
    assert_allclose(fitted.intercept_, [np.log(1 / 9) - 8 / 9])


@pytest.mark.parametrize("model", [*GAUSSIANS, bw.BernoulliNB, bw.MultinomialNB, bw.CategoricalNB])
@either_inference
def test_a_fixed_class_prior_shifts_all_log_odds_alike(model, inference):
    X = np.hstack([x + 1, z + 2])
    even, skewed = (
        np.diff(model(class_prior=p, inference=inference).fit(X, y).predict_log_proba(X))
        for p in ([0.5, 0.5], [0.9, 0.1])
    )
    assert_allclose(skewed - even, np.log(1 / 9))


@pytest.mark.parametrize(
    "model",
    [
        bw.BernoulliNB(alpha=0),
        bw.CategoricalNB(alpha=0),
        bw.MultinomialNB(alpha=0),
        bw.NaiveBayes(alpha=0),
        bw.GenerativeClassifier(Table(alpha=0)),
    ],
    ids=repr,
)
@any_container
def test_an_impossible_row_gets_the_class_probabilities_and_a_warning(model, container):
    X = container(np.eye(2))
    fitted = clone(model).fit(X, [0, 1], sample_weight=[3, 1])
    assert_allclose(fitted.predict_proba(X), np.eye(2))
    assert fitted.score_samples(container(np.ones((1, 2)))).tolist() == [-np.inf]
    with pytest.warns(UserWarning, match="probability zero"):
        assert_allclose(fitted.predict_proba(container(np.ones((1, 2)))), [[3 / 4, 1 / 4]])


@pytest.mark.parametrize("model", [bw.BernoulliNB, bw.MultinomialNB])
def test_an_impossible_sparse_row_does_too(model):
    X = sparse.csr_array([[1, 0], [0, 1], [1, 1]])
    fitted = model(alpha=0).fit(X[:2], [0, 1])
    assert_allclose(np.exp(fitted.score_samples(X)), [1 / 2, 1 / 2, 0])
    with pytest.warns(UserWarning, match="probability zero"):
        assert_allclose(fitted.predict_proba(X), [[1, 0], [0, 1], [1 / 2, 1 / 2]])


counted = pytest.mark.parametrize("container", [np.array, pd.DataFrame, sparse.csr_array])


@counted
def test_the_multinomial_density_is_normalised(container):
    fitted = bw.MultinomialNB().fit(container([[3, 1], [1, 3]]), [0, 1])
    found = np.exp(fitted.score_samples(container([[2, 0], [1, 1], [0, 2]])))
    assert_allclose(found, [5 / 18, 8 / 18, 5 / 18])


@counted
def test_the_multinomial_predictive_is_dirichlet_multinomial(container):
    fitted = bw.MultinomialNB(0, inference="posterior").fit(container([[3, 1], [1, 3]]), [0, 1])
    assert fitted.predict_proba(container([[10, 0]]))[0, 1] == approx(1 / 27)


SEPARATED = np.c_[[-2, -1, 1, 2]], [0, 0, 1, 1]


@either_inference
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("X", "labels"),
    [
        SEPARATED,
        (sparse.csr_array(SEPARATED[0]), SEPARATED[1]),
        (SEPARATED[0] * 1e-6, SEPARATED[1]),
        (SEPARATED[0] * 1e6, SEPARATED[1]),
        (np.c_[[-2, -1, 0, 0, 1, 2]], [0, 0, 0, 1, 1, 1]),
        (np.c_[[-2, -1, -2, -1, 1, 2]], [0, 0, 1, 1, 2, 2]),
        (pd.DataFrame({"v": list("aabbcc")}), [0, 1, 0, 1, 1, 1]),
    ],
    ids=["dense", "sparse", "small", "large", "touching", "one of three", "pure level"],
)
def test_maximum_likelihood_refuses_separable_classes(X, labels, fit_intercept, inference):
    with pytest.raises(ValueError, match="separa"):
        bw.LogisticRegression(0, fit_intercept=fit_intercept, inference=inference).fit(X, labels)


def test_a_prior_gives_separable_classes_a_mode_and_a_posterior():
    model = bw.LogisticRegression(1, fit_intercept=False, random_state=0)
    assert model.fit(*SEPARATED).coef_[0, 0] == approx(1.006594, abs=1e-6)
    model.set_params(inference=bw.Posterior(draws=10_000)).fit(*SEPARATED)
    assert model.coef_[0, 0] == approx(1.131997, abs=0.02)  # four Monte Carlo errors
    assert chance(model, 2) == approx(0.848926, abs=0.005)


@counted
def test_the_largest_counts_do_not_overflow(container):
    X = np.array([[2, 1], [2, 0], [0, 2], [1, 2]]) * (np.iinfo(np.int64).max // 2)
    fitted = bw.MultinomialNB().fit(container(X), [0, 0, 1, 1])
    assert_allclose(np.exp(fitted.feature_log_prob_), [[4 / 5, 1 / 5], [1 / 5, 4 / 5]])
    assert fitted.predict(container(X)).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("model", [bw.MultinomialNB, bw.BernoulliNB, bw.LogisticRegression])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_duplicate_sparse_entries_add_up_without_overflow(model, layout):
    cells, index = np.int8([100, 100, 1, 100, 100]), np.array([0, 0, 1, 1, 1])
    X = {
        "coo": sparse.coo_array((cells, (index, index))),
        "csr": sparse.csr_array((cells, index, [0, 2, 5])),
        "csc": sparse.csc_array((cells, index, [0, 2, 5])),
    }[layout]
    summed = np.diag([200, 201])
    expected = model().fit(summed, [0, 1]).predict_log_proba(summed)
    assert_allclose(model().fit(X, [0, 1]).predict_log_proba(X), expected, atol=1e-8)
    assert X.nnz == 5


def test_a_column_that_sets_classes_far_apart_leaves_the_others_exact():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).standard_normal((40, 3)) + np.outer(y, [1, 1e8, 0])
    model = bw.GaussianNB(alpha=0).fit(X, y)
    X[::3, 0] = X[::4, 1] = np.nan
    cells = stats.norm(model.theta_, np.sqrt(model.var_)).logpdf(X[:, None])
    assert_allclose(model.predict_joint_log_proba(X), np.nansum(cells, -1) + np.log(0.5), 1e-10)


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("model", [bw.Density(), bw.Density(bw.families.Gaussian())], ids=str)
def test_python_integers_beyond_int64(model, gap):
    values = [10**20 + int(v) * 10**15 for v in np.random.default_rng(0).integers(40, size=200)]
    X = pd.DataFrame({"a": pd.Series([None] * gap + values, dtype=object)})
    model = clone(model).fit(X)
    for rows in model.sample(200, random_state=0), model.impute(X):
        assert_allclose(rows["a"].astype(float), 1e20, rtol=1e-2)
    assert model.impute(X)["a"].tolist()[gap:] == pytest.approx(values, rel=1e-15)


@pytest.mark.parametrize("rate", [1e6, 1e10, 1e12, 1e15])
@pytest.mark.parametrize("inference", ["map", "posterior"])
def test_huge_counts_are_judged_rightly_or_refused(rate, inference):
    X = pd.DataFrame({"n": np.random.default_rng(0).poisson(rate, 400)})
    model = bw.Density(Poisson(), inference, 0)
    if rate > 1e12:
        with pytest.raises(ValueError, match=r"'n'.*Gaussian"):
            model.fit(X)
        return
    expected = 2 * stats.norm.sf(np.abs(X["n"] - X["n"].mean()) / rate**0.5)
    found = model.fit(X).explain_outlier(X)["n"]
    assert_allclose(found[expected < 0.5], expected[expected < 0.5], atol=0.02)
    assert found[expected >= 0.5].min() > 0.45


@each([*EVERY, bw.Density()])
def test_values_near_the_largest_float_are_refused_by_name(model):
    X, y = mixed_table()
    with pytest.raises(ValueError, match=r"'mass'.*Change its unit"):
        clone(model).fit(X.assign(mass=X["mass"] * 3e304), y)
