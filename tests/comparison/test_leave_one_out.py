"""Leave-one-out scores against refits, enumeration and quadrature."""

import itertools
import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import bothways as bw
from bothways._comparison import ranking
from bothways._comparison.elpd import HeldOut
from bothways.families import Gaussian, Independent, Multinomial, Table
from tests.calibration import fixed_gaussian_prior
from tests.support import emails, hide, mixed_table

NUMBERS, LEVELS, COUNTS = ["length", "mass"], ["island", "ringed"], ["fish", "crabs", "worms"]
BLOCKS = [(NUMBERS, Gaussian("full", alpha=2)), (LEVELS, Table()), (COUNTS, Multinomial())]
CONJUGATE = {  # a model, and the groups of columns that may go missing together
    "bernoulli": (bw.BernoulliNB(), [["ringed"], ["fish"]]),
    "jeffreys": (bw.BernoulliNB(alpha=-0.5), [["ringed"], ["fish"]]),
    "categorical": (bw.CategoricalNB(alpha=0.3), [["island"], ["ringed"]]),
    "multinomial": (bw.MultinomialNB(), [COUNTS]),
    "table": (bw.GenerativeClassifier(Table()), [LEVELS]),
    "gaussian": (bw.GaussianNB(alpha=2), [["length"], ["mass"]]),
    "shared": (bw.GenerativeClassifier(Gaussian(shared=True, alpha=2)), [["length"], ["mass"]]),
    "lda": (bw.LinearDiscriminantAnalysis(alpha=0.7), [NUMBERS]),
    "qda": (bw.QuadraticDiscriminantAnalysis(alpha=2.5), [NUMBERS]),
    "naive": (bw.NaiveBayes(alpha=1.5), [[name] for name in NUMBERS + LEVELS]),
    "independent": (bw.GenerativeClassifier(Independent(BLOCKS)), [NUMBERS, LEVELS, COUNTS]),
}
FEW_DRAWS = {"inference": bw.Posterior(draws=2000, chains=1), "random_state": 0}


def birds(n_rows=15):
    X, y = mixed_table(n_rows)
    X[COUNTS] = np.random.default_rng(0).poisson(np.roll([3, 1, 0.7] * n_rows, 1).reshape(-1, 3))
    return X.astype({"island": "category"}), y


def prior_of(X, y, weight):
    """Hold the Gaussian prior at the column means and pooled within-class variances."""
    numbers = X.filter(NUMBERS)

    def mean(table):
        return table.mul(weight[table.index], axis=0).sum() / (
            table.notna().T @ weight[table.index]
        )

    centres = pd.DataFrame({label: mean(own) for label, own in numbers.groupby(y)}).T
    return fixed_gaussian_prior(mean(numbers), mean((numbers - centres.loc[y].to_numpy()) ** 2))


def refitted(model, X, y, weight, rows):
    """Return log p(y_i | x_i), from a fit with one row's worth of weight taken off row i."""
    scores = []
    for i in rows:
        rest = weight - np.minimum(weight, 1) * (X.index == i)
        if y[rest > 0].nunique() == y.nunique():
            fit = clone(model).fit(X, y, rest)
        else:
            fit = clone(model).partial_fit(X, y, y.unique(), rest)
        scores.append(fit.predict_log_proba(X.loc[[i]])[0, list(fit.classes_).index(y[i])])
    return np.array(scores)


@pytest.mark.parametrize(
    "case", ["plain", "gaps", "weights", "fractions", "class prior", "singleton"]
)
@pytest.mark.parametrize("name", CONJUGATE)
def test_exact_loo_equals_refits_under_the_same_prior(name, case):
    (model, groups), (X, y), rng = CONJUGATE[name], birds(), np.random.default_rng(1)
    model = clone(model).set_params(inference="posterior")
    X, weight = X[list(itertools.chain(*groups))].copy(), pd.Series(1.0, y.index)
    if case == "gaps":
        for i, group in enumerate(groups):
            X[group] = X[group].mask(pd.Series(y.index % 4 == i, y.index), axis=0)
    elif case in ("weights", "fractions"):
        weight[:] = rng.permutation(np.arange(15) % 4) * (1 if case == "weights" else 0.6)
    elif case == "class prior":
        model.set_params(class_prior=[0.6, 0.3, 0.1])
    elif case == "singleton":
        y[4] = "skua"
    result, rows = bw.loo(model, X, y, weight), np.flatnonzero(weight)
    with prior_of(X, y, weight):
        expected = refitted(model, X, y, weight, rows)
    by_row = result.elpd_i.to_series().groupby(level=0).sum()
    assert_array_equal(by_row.index, rows)
    assert_allclose(by_row / weight[rows], expected, rtol=0, atol=1e-8)
    assert result.elpd == pytest.approx(weight[rows] @ expected, abs=1e-8)


@pytest.mark.parametrize("kind", [bw.GaussianNB, bw.QuadraticDiscriminantAnalysis])
def test_an_automatic_alpha_is_held_at_its_value_on_all_rows(kind):
    X, y = birds()
    X, weight = X[NUMBERS], pd.Series(1.0, y.index)
    fixed = kind(kind().fit(X, y).alpha_, inference="posterior")
    with prior_of(X, y, weight):
        expected = refitted(fixed, X, y, weight, X.index)
    assert_allclose(bw.loo(kind(), X, y).elpd_i, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("model", [bw.BernoulliNB(), bw.MultinomialNB()], ids=repr)
def test_sparse_rows_score_as_dense_ones(model):
    X, y = birds()
    counts = X[COUNTS].to_numpy()
    assert_allclose(
        bw.loo(model, sparse.csr_array(counts), y).elpd_i, bw.loo(model, counts, y).elpd_i
    )


def test_the_summary_follows_from_the_rows():
    X, y = birds(30)
    result = bw.loo(bw.NaiveBayes(), X, y)
    fitted = bw.NaiveBayes(inference="posterior").fit(X, y).predict_log_proba(X)
    assert result.n_data_points == 30
    assert result.se == pytest.approx(np.sqrt(30 * result.elpd_i.values.var()))
    assert result.p == pytest.approx(fitted[range(30), np.arange(30) % 3].sum() - result.elpd)


def bernoulli_evidence(X, y):
    """Return log p(X, labels) under Beta(2, 2) and Dirichlet(1), summed over the missing labels."""
    unknown = np.flatnonzero(np.isnan(y))
    labels = np.tile(y, (2 ** len(unknown), 1))
    labels[:, unknown] = list(itertools.product([0, 1], repeat=len(unknown)))
    member = np.stack([1 - labels, labels])
    columns = special.betaln(2 + member @ X, 2 + member @ (1 - X)).sum((0, -1))
    return special.logsumexp(columns + special.betaln(*(1 + member.sum(-1))))


def test_psis_after_gibbs_equals_enumeration_and_scores_only_labelled_rows():
    rng = np.random.default_rng(0)
    y = np.arange(24) % 2.0
    X = (rng.random((24, 4)) < 0.25 + 0.5 * y[:, None]).astype(float)
    y[::3] = np.nan
    rows = np.flatnonzero(~np.isnan(y))
    # p(y_i | x_i, rest) is the evidence with that label over the evidence without it.
    without = [bernoulli_evidence(X, np.where(np.arange(24) == i, np.nan, y)) for i in rows]
    expected = bernoulli_evidence(X, y) - np.array(without)
    result = bw.loo(bw.BernoulliNB(inference=bw.Posterior(6000, 1), random_state=0), X, y)
    assert_array_equal(result.elpd_i.row, rows)
    assert_allclose(result.elpd_i, expected, atol=0.06)
    assert result.elpd == pytest.approx(expected.sum(), abs=0.15)
    assert result.p > 5 * 0.15  # so the score without leaving out would not have passed


def test_psis_with_gaps_in_a_covariance_agrees_with_refits():
    X, y = mixed_table(45)
    X, weight = hide(X[NUMBERS], 0.15), pd.Series(1.0, y.index)
    model = bw.LinearDiscriminantAnalysis(alpha=2, **FEW_DRAWS)
    with prior_of(X, y, weight):
        result = bw.loo(model, X, y)
        worst = result.elpd_i.to_series().nsmallest(3).index
        expected = refitted(model, X, y, weight, worst)
    assert_allclose(result.elpd_i.sel(row=worst.to_numpy()), expected, atol=0.1)


@pytest.mark.parametrize("most_weight", [1, 3])
def test_psis_for_logistic_regression_equals_quadrature(most_weight):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal(30), rng.integers(1, most_weight + 1, 30)
    y = rng.random(30) < special.expit(x)
    slope, level = np.mgrid[-5:5:201j, -5:5:201j].reshape(2, -1, 1)
    chance = special.expit((2 * y - 1) * (level + slope * (x - np.average(x, weights=weight))))
    prior = np.exp(-(slope**2) / 2) * special.expit(level) * special.expit(-level)
    mass = prior * (chance**weight).prod(1, keepdims=True)
    expected = np.log(mass.sum() / (mass / chance).sum(0)).repeat(weight)
    result = bw.loo(bw.LogisticRegression(1, random_state=0), x[:, None], y, weight)
    assert_allclose(result.elpd_i, expected, atol=0.04)
    assert result.elpd == pytest.approx(expected.sum(), abs=0.2)
    assert result.p > 5 * 0.2
    assert not result.warning


def test_an_influential_row_warns_of_its_pareto_k():
    X, y = mixed_table(60)
    X = X[NUMBERS].copy()
    X.loc[7, "length"], X.loc[0, "mass"] = 90, np.nan
    with pytest.warns(UserWarning, match=r"Pareto k is above 0\.7 for \d+ of 60 rows"):
        result = bw.loo(bw.LinearDiscriminantAnalysis(**FEW_DRAWS), X, y)
    assert result.warning
    assert result.pareto_k.idxmax() == 7


@pytest.mark.parametrize(
    "model",
    [bw.GaussianNB(), bw.LinearDiscriminantAnalysis(), bw.QuadraticDiscriminantAnalysis()],
    ids=repr,
)
@pytest.mark.parametrize("gaps", [False, True])
def test_units_and_offsets_change_no_generative_score(model, gaps):
    X, y = mixed_table()
    X = hide(X[NUMBERS], 0.1 * gaps)
    model = clone(model).set_params(inference=bw.Posterior(400, 1), random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Pareto k")  # few draws; both runs share them
        before, after = (bw.loo(model, table, y) for table in (X, X * [1e4, 1e-3] + [1e5, -7]))
    assert_allclose(after.elpd_i, before.elpd_i, atol=1e-7)


def test_weights_count_as_rows_in_the_whole_table():
    X, y = birds(30)
    weight = np.arange(30) % 4
    rows = np.arange(30).repeat(weight)
    models = {"naive": bw.NaiveBayes(), "smooth": bw.NaiveBayes(alpha=30)}
    weighted, repeated = bw.compare(models, X, y, weight), bw.compare(models, X.loc[rows], y[rows])
    pd.testing.assert_frame_equal(weighted, repeated, atol=1e-5)


def test_the_difference_under_fractional_weights_has_the_error_of_that_many_rows():
    X, y = birds(30)
    models = {"naive": bw.NaiveBayes(alpha=1), "smooth": bw.NaiveBayes(alpha=30)}
    whole, nearly = (bw.compare(models, X, y, np.full(30, w)) for w in (9, 9 + 1e-9))
    assert_allclose(nearly[["elpd", "se", "dse"]], whole[["elpd", "se", "dse"]], rtol=1e-6)


def test_unlabelled_rows_are_scored_for_neither_kind_of_model():
    X, y = mixed_table(60)
    X, y = X[LEVELS], y.mask(y.index % 5 == 0)
    models = {"naive": bw.NaiveBayes(**FEW_DRAWS), "logit": bw.LogisticRegression(random_state=0)}
    with pytest.warns(UserWarning, match="12 unlabelled rows"):
        results = [bw.loo(model, X, y) for model in models.values()]
    for result in results:
        assert_array_equal(result.elpd_i.row, y.dropna().index)


def test_compare_ranks_both_kinds_on_one_scale_and_arviz_plots_it():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = rng.standard_normal((200, 2)) * (1 + 2 * y[:, None]) + y[:, None]
    models = {
        "logit": bw.LogisticRegression(random_state=0),
        "lda": bw.LinearDiscriminantAnalysis(),
        "qda": bw.QuadraticDiscriminantAnalysis(),
    }
    table = bw.compare(models, X, y)
    assert table.index[0] == "qda"
    assert table.elpd["logit"] == pytest.approx(table.elpd["lda"], abs=5)  # both are linear
    assert table.elpd["qda"] == pytest.approx(bw.loo(models["qda"], X, y).elpd)
    assert not hasattr(models["qda"], "classes_")
    figure = az.plot_compare(table, backend="matplotlib").viz["figure"].item()
    assert {label.get_text() for label in figure.axes[0].get_yticklabels()} == set(models)
    plt.close(figure)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), bw.Joint(bw.LogisticRegression())], ids=repr
)
def test_a_model_without_a_posterior_is_refused(model):
    with pytest.raises(TypeError, match=type(model).__name__):
        bw.loo(model, *emails())


def test_a_row_whose_class_is_ruled_out_is_named():
    with pytest.raises(ValueError, match=r"row 2.*probability zero"):
        bw.loo(bw.NaiveBayes(class_prior=[0.5, 0.5, 0]), *mixed_table())


def test_a_lone_outcome_under_a_negative_alpha_is_left_out_exactly():
    X, y = np.array([[1], [0], [0], [0], [1], [1], [1], [1]]), np.arange(8) // 4
    model = bw.BernoulliNB(alpha=-0.9, inference="posterior")
    refits = [
        clone(model).fit(np.delete(X, i, 0), np.delete(y, i)).predict_log_proba(X[[i]])[0, y[i]]
        for i in range(8)
    ]
    assert_allclose(bw.loo(model, X, y).elpd_i, refits, atol=1e-8)


def test_stacking_survives_a_row_that_every_model_finds_impossible(monkeypatch):
    first = np.log(np.repeat([0.9, 0.1], [80, 20]))

    def scores(values, *_):
        values = np.append(values, -800)
        return HeldOut(values, values, None, np.ones(101), np.arange(101), 0)

    monkeypatch.setattr(ranking, "_scores", scores)
    table = bw.compare({"a": first, "b": np.log1p(-np.exp(first))}, None, None)
    assert table.loc["a", "weight"] == pytest.approx((0.8 - 0.1) / (0.9 - 0.1), abs=1e-4)
