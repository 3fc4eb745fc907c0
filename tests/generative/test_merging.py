"""partial_fit and merge give the fit on the pooled rows, or refuse."""

from functools import cache, reduce
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bothways as bw
from bothways.families import Categorical, Gaussian, Independent, Multinomial, Table
from tests.support import StudentT, hide, mixed_table

# A part on its own may well have a column that is empty or that reads as constant.
pytestmark = pytest.mark.filterwarnings("ignore:.*entirely missing", "ignore:.*side of binarize")

NUMBERS, LEVELS, COUNTS = ["length", "mass"], ["island", "ringed"], ["eggs", "chicks"]
BLOCKS = [(NUMBERS, Gaussian("full")), (LEVELS, Table()), (COUNTS, Multinomial())]
MODELS = {
    "BernoulliNB": (bw.BernoulliNB(), ["ringed", "eggs", "coat"]),
    "CategoricalNB": (bw.CategoricalNB(), [*LEVELS, "eggs"]),
    "MultinomialNB": (bw.MultinomialNB(), COUNTS),
    "GaussianNB": (bw.GaussianNB(), [*NUMBERS, "eggs"]),
    "NaiveBayes": (bw.NaiveBayes(), [*NUMBERS, *LEVELS, "eggs", "coat"]),
    "shared": (bw.GenerativeClassifier(Gaussian(shared=True, alpha=2.5)), [*NUMBERS, "eggs"]),
    "LDA": (bw.LinearDiscriminantAnalysis(), [*NUMBERS, "eggs"]),
    "QDA": (bw.QuadraticDiscriminantAnalysis(), [*NUMBERS, "eggs"]),
    "Table": (bw.GenerativeClassifier(Table()), [*LEVELS, "eggs"]),
    "Independent": (bw.GenerativeClassifier(Independent(BLOCKS)), NUMBERS + LEVELS + COUNTS),
}
CELLWISE = ["BernoulliNB", "CategoricalNB", "GaussianNB", "NaiveBayes", "shared"]
FIRST, SECOND, THIRD = THIRDS = np.arange(90).reshape(3, 30)


@cache
def birds():
    (X, y), rng = mixed_table(), np.random.default_rng(1)
    k = np.arange(90) % 3
    coat = np.where(rng.random(90) < 0.3 + 0.2 * k, "grey", "white")
    return X.assign(eggs=rng.binomial(3, 0.2 + 0.2 * k), chicks=rng.poisson(2, 90), coat=coat), y


def cut(X, y, groups=THIRDS):
    return [(X.iloc[rows], y.iloc[rows]) for rows in groups]


def other_classes(X, y):
    absent = np.array(["auk", "gull", "tern"]).repeat(30)
    return cut(X, y, [rows[y[rows] != absent[rows]] for rows in THIRDS])


def other_levels(X, y):
    X.loc[FIRST, "island"] = X["island"].replace("east", "south")
    X.loc[SECOND, "island"] = X["island"].replace("west", "north")
    X.loc[SECOND, "eggs"] *= 2
    return cut(X, y)


def constant_in_one(X, y):
    X.loc[FIRST, ["length", "island", "ringed", "eggs", "coat"]] = 41.5, "west", True, 2, "white"
    return cut(X, y)


def constant_in_each(X, y):
    X["length"], X["eggs"] = np.repeat([40.0, 0.0, 44.5], 30), np.repeat([0, 1, 3], 30)
    X["island"], X["coat"] = np.repeat(["west", "east", "west"], 30), np.repeat(["b", "a", "b"], 30)
    return cut(X, y)


def constant_in_all(X, y):
    return cut(X.assign(length=0.1, island="west", coat="grey", eggs=2), y)


def bits_then_numbers(X, y):
    X.loc[:59, "eggs"] = X["eggs"].clip(upper=1)
    return cut(X, y)


def far_apart(X, y):
    X["length"] += 1e6
    X.loc[THIRD, "mass"] *= 1e3
    return cut(X, y)


def other_dtypes(X, y):
    first, second, third = cut(X.assign(mass=X["mass"].round()), y)
    return [
        (first[0].convert_dtypes(), first[1].astype("category")),
        (second[0].astype({"island": "category", "eggs": float}), second[1].astype(object)),
        third,
    ]


def gaps(X, y):
    return cut(hide(X, 0.2), y)


def empty_in_one(X, y):
    first, *rest = cut(X, y)
    return [(first[0].assign(length=np.nan, island=np.nan, coat=None), first[1]), *rest]


def empty_in_all(X, y):
    return cut(X.assign(eggs=np.nan), y)


def by_partial_fit(model, parts):
    return reduce(lambda fit, p: fit.partial_fit(*p[:2], None, *p[2:]), parts, clone(model))


def by_merge(model, parts):
    return reduce(lambda a, b: a.merge(b), (clone(model).fit(*part) for part in parts))


either_way = pytest.mark.parametrize("combine", [by_partial_fit, by_merge])
either_inference = pytest.mark.parametrize("inference", ["map", "posterior"])
every_model = pytest.mark.parametrize("name", MODELS)


def prepare(name, scenario=cut, **settings):
    model, columns = MODELS[name]
    parts = scenario(*(whole.copy() for whole in birds()))
    return clone(model).set_params(**settings), [(X[columns], y) for X, y in parts]


def pool(parts):
    return [pd.concat(pieces) for pieces in zip(*parts, strict=True)]


def assert_same_fit(found, expected, X):
    assert found.engine_ == expected.engine_
    assert_array_equal(found.classes_, expected.classes_)
    assert_allclose(
        found.predict_joint_log_proba(X), expected.predict_joint_log_proba(X), rtol=1e-8
    )


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        (name, scenario)
        for name in MODELS
        for scenario in [
            cut,
            other_classes,
            other_levels,
            constant_in_one,
            constant_in_each,
            constant_in_all,
            bits_then_numbers,
            far_apart,
            other_dtypes,
        ]
    ]
    + [(name, scenario) for name in CELLWISE for scenario in [gaps, empty_in_one, empty_in_all]]
    + [(name, empty_in_all) for name in ["LDA", "QDA", "Table"]],
)
def test_parts_in_any_order_give_the_pooled_fit(name, scenario):
    for inference, order in [("map", [0, 1, 2]), ("posterior", [2, 1, 0])]:
        model, parts = prepare(name, scenario, inference=inference)
        X, y = pool(parts)
        expected = clone(model).fit(X, y)
        for combine, turn in [(by_partial_fit, 0), (by_merge, 1)]:
            found = combine(model, [parts[i] for i in np.roll(order, turn)])
            assert_same_fit(found, expected, X)
            xr.testing.assert_allclose(found.params_, expected.params_, rtol=1e-8)


@either_way
@every_model
@pytest.mark.parametrize("scenario", [other_levels, constant_in_one])
def test_parts_are_aligned_by_column_name(name, scenario, combine):
    model, parts = prepare(name, scenario)
    X, y = pool(parts)
    turned = [(rows[np.roll(X.columns, i)], labels) for i, (rows, labels) in enumerate(parts)]
    assert_same_fit(combine(model, turned[::-1]), clone(model).fit(X, y), X)


@either_way
@every_model
def test_weights_carry_over(name, combine):
    model, parts = prepare(name)
    parts = [(X, y, pd.Series(X.index % 4 / 2)) for X, y in parts]
    X, y, weight = pool(parts)
    assert_same_fit(combine(model, parts), clone(model).fit(X, y, weight), X)


@either_way
@pytest.mark.parametrize("name", ["BernoulliNB", "MultinomialNB"])
@pytest.mark.parametrize(
    "order", list(permutations([sparse.csr_array, sparse.coo_matrix, np.array]))
)
def test_sparse_and_dense_parts_pool(name, order, combine):
    X, y = birds()
    X, model = X[COUNTS].assign(unused=0), MODELS[name][0]
    parts = [(wrap(X.iloc[rows]), y[rows]) for wrap, rows in zip(order, THIRDS, strict=True)]
    assert_same_fit(combine(model, parts), clone(model).fit(X, y), X.to_numpy())


@either_way
@pytest.mark.parametrize("first", [0, 1])
def test_parts_may_come_from_different_libraries(first, combine):
    model, parts = prepare("NaiveBayes", other_levels)
    X, y = pool(parts)
    parts[first] = tuple(map(pl.from_pandas, parts[first]))
    assert_same_fit(combine(model, parts), clone(model).fit(X, y), X)


@every_model
@either_inference
def test_a_batch_may_be_one_class_or_one_row(name, inference):
    model, parts = prepare(name, inference=inference)
    X, y = (whole[:9] for whole in pool(parts))
    expected = clone(model).fit(X, y)
    for groups in (np.arange(9).reshape(3, 3).T[::-1], np.arange(9)[:, None]):
        assert_same_fit(by_partial_fit(model, cut(X, y, groups)), expected, X)


@pytest.mark.parametrize("model", [bw.GaussianNB, bw.QuadraticDiscriminantAnalysis])
def test_maximum_likelihood_may_be_singular_on_the_way(model):
    X, y = (whole[:18] for whole in birds())
    found = by_partial_fit(model(alpha=0), cut(X[NUMBERS], y, np.arange(18).reshape(9, 2)))
    assert_same_fit(found, model(alpha=0).fit(X[NUMBERS], y), X)


@either_way
def test_a_zero_one_column_that_meets_other_numbers_becomes_gaussian(combine):
    parts = [([[0], [1], [1], [1]], [0, 0, 1, 1]), ([[2], [4]], [0, 1])]
    assert "probability" in combine(bw.NaiveBayes(alpha=1), parts[:1]).params_
    found = combine(bw.NaiveBayes(alpha=1), parts).params_
    # Scatters of 2 and 6 pool to 8 / 6, which the prior adds as one more row.
    assert_allclose(found["mean"], [[1], [2]], rtol=1e-4)
    assert_allclose(found["variance"], np.array([[2 + 8 / 6], [6 + 8 / 6]]) / 4, rtol=1e-4)


@either_way
@pytest.mark.parametrize("container", [np.array, pd.Series])
@pytest.mark.parametrize("narrow", [bool, np.int8])
def test_later_labels_may_need_a_wider_type(narrow, container, combine):
    parts = [([[0], [1]], pd.Series([0, 1], dtype=narrow)), ([[0], [1]], container([1, 300]))]
    found = combine(bw.BernoulliNB(), parts)
    assert found.classes_.tolist() == [0, 1, 300]
    assert_allclose(np.exp(found.class_log_prior_), [1 / 4, 2 / 4, 1 / 4])


@every_model
def test_classes_announced_early_wait_with_probability_zero(name):
    model, parts = prepare(name, other_classes)
    X, y = pool(parts)
    found = clone(model).partial_fit(*parts[0], classes=["tern", "auk", "gull"])
    assert found.classes_.tolist() == ["auk", "gull", "tern"]
    assert_allclose(found.predict_proba(parts[0][0])[:, 0], 0)
    assert_same_fit(found.partial_fit(*pool(parts[1:])), clone(model).fit(X, y), X)


@pytest.mark.parametrize(
    ("combine", "scenario", "class_prior"),
    [
        (by_partial_fit, other_classes, {"tern": 0.2, "auk": 0.5, "gull": 0.3}),
        (by_partial_fit, cut, [0.5, 0.3, 0.2]),
        (by_merge, cut, {"tern": 0.2, "auk": 0.5, "gull": 0.3}),
        (by_merge, cut, np.array([0.5, 0.3, 0.2])),
    ],
)
def test_a_fixed_class_prior_stays_fixed(combine, scenario, class_prior):
    model, parts = prepare("NaiveBayes", scenario, class_prior=class_prior)
    found, (X, y) = combine(model, parts), pool(parts)
    assert_allclose(np.exp(found.class_log_prior_), [0.5, 0.3, 0.2])
    assert_same_fit(found, model.fit(X, y), X)


@either_way
@every_model
def test_a_pooled_model_samples_like_the_pooled_fit(name, combine):
    model, parts = prepare(name, bits_then_numbers)
    found, expected = combine(model, parts), clone(model).fit(*pool(parts))
    (X, y), (pooled_X, pooled_y) = (fit.sample(50, random_state=0) for fit in (found, expected))
    pd.testing.assert_frame_equal(X, pooled_X)
    pd.testing.assert_series_equal(y, pooled_y)


@every_model
def test_merging_is_associative_and_leaves_its_operands_alone(name):
    model, parts = prepare(name, other_classes)
    a, b, c = (clone(model).fit(*part) for part in parts)
    merged = a.merge(b.merge(c))
    assert_same_fit(merged, a.merge(b).merge(c), pool(parts)[0])
    merged.partial_fit(*parts[0])
    for operand, part in zip((a, b, c), parts, strict=True):
        assert_same_fit(operand, clone(model).fit(*part), part[0])


@every_model
def test_partial_fit_goes_on_from_fit_and_fit_starts_afresh(name):
    model, parts = prepare(name)
    X, y = pool(parts)
    found = clone(model).fit(*parts[0]).partial_fit(X[:0], y[:0]).partial_fit(X[30:], y[30:])
    assert_same_fit(found, clone(model).fit(X, y), X)
    assert_same_fit(found.fit(X[30:], y[30:]), clone(model).fit(X[30:], y[30:]), X)


@either_way
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("NaiveBayes", lambda X, y: (X, hide(y, 0.2))),
        ("LDA", lambda X, y: (hide(X, 0.1), y)),
        ("QDA", lambda X, y: (X.assign(mass=np.nan), y)),
        ("Table", lambda X, y: (hide(X, 0.1), y)),
        ("Table", lambda X, y: (X.assign(island=None), y)),
        ("MultinomialNB", lambda X, y: (X.assign(eggs=np.nan), y)),
    ],
    ids=["unlabelled", "LDA gaps", "QDA empty", "Table gaps", "Table empty", "counts empty"],
)
def test_what_cannot_be_exact_is_refused(name, spoil, first, combine):
    model, parts = prepare(name)
    parts[first] = spoil(*parts[first])
    with pytest.raises(ValueError, match=r"(?i)use fit|total"):
        combine(model, parts)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (bw.GenerativeClassifier(StudentT()), "family"),
        (bw.NaiveBayes(families={"mass": StudentT()}), "family"),
        (bw.GaussianNB(inference="nuts"), "NUTS"),
    ],
)
def test_partial_fit_needs_a_closed_form(model, cause):
    X, y = birds()
    with pytest.raises(ValueError, match=f"exact.*{cause}"):
        model.partial_fit(X[NUMBERS], y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@either_way
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda X, y: (X.assign(mass=X["coat"]), y), "'mass'"),
        (lambda X, y: (X, y == "auk"), "text and numbers"),
    ],
    ids=["numbers and text", "labels"],
)
def test_parts_that_contradict_each_other_are_refused(spoil, cause, first, combine):
    model, parts = prepare("NaiveBayes")
    parts[first] = spoil(*parts[first])
    with pytest.raises(ValueError, match=cause):
        combine(model, parts)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("LDA", lambda X, y: (hide(X, 0.1), y)),
        ("LDA", lambda X, y: (X.assign(mass=np.nan), y)),
        ("LDA", lambda X, y: (X.drop(columns="mass"), y)),
        ("NaiveBayes", lambda X, y: (X.assign(island="new"), hide(y + "s", 0.2))),
        ("BernoulliNB", lambda X, y: (X.assign(coat="a third"), y)),
    ],
)
def test_a_refused_batch_leaves_no_trace(name, spoil):
    model, parts = prepare(name)
    found, (X, y) = clone(model).partial_fit(*parts[0]), pool(parts)
    with pytest.raises(ValueError, match=r"exact|'mass'|'coat'"):
        found.partial_fit(*spoil(*parts[1]))
    assert_same_fit(found.partial_fit(*pool(parts[1:])), model.fit(X, y), X)


@pytest.mark.parametrize(
    ("other", "columns", "cause"),
    [
        (bw.GaussianNB(alpha=3), NUMBERS, "alpha=3"),
        (bw.GaussianNB(class_prior=[0.5, 0.3, 0.2]), NUMBERS, "class_prior"),
        (bw.QuadraticDiscriminantAnalysis(), NUMBERS, "family"),
        (bw.GenerativeClassifier(Categorical()), LEVELS, "family"),
        (bw.GaussianNB(), ["length"], "'mass'"),
        (bw.GaussianNB(), [*NUMBERS, "eggs"], "'eggs'"),
    ],
)
def test_merge_needs_the_same_model_of_the_same_columns(other, columns, cause):
    X, y = birds()
    first, second = bw.GaussianNB().fit(X[NUMBERS], y), other.fit(X[columns], y)
    for a, b in [(first, second), (second, first)]:
        with pytest.raises(ValueError, match=cause):
            a.merge(b)


def test_merge_needs_a_fitted_generative_model():
    X, y = birds()
    fitted = bw.NaiveBayes().fit(X, y)
    with pytest.raises(NotFittedError):
        fitted.merge(bw.NaiveBayes())
    with pytest.raises(TypeError, match="generative"):
        fitted.merge(bw.LogisticRegression().fit(X, y))


def test_gaps_among_correlated_columns_are_refused_even_if_they_were_constant_at_the_time():
    gappy = np.array([[1, np.nan], [np.nan, 5], [1, 5], [1, 5]])
    model = bw.LinearDiscriminantAnalysis().partial_fit(gappy, [0, 0, 0, 1])
    with pytest.raises(ValueError, match="has gaps in some of them"):
        model.partial_fit(np.array([[2.0, 3], [4, 1]]), [0, 1])


def test_a_prior_without_a_mode_is_refused_at_the_first_batch():
    X, y = birds()
    with pytest.raises(ValueError, match=r"alpha=-0\.5 has no mode"):
        bw.BernoulliNB(-0.5).partial_fit(X[["ringed"]], y)
