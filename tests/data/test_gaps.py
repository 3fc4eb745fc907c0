"""Every spelling of a missing cell, and what it means."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone

import bothways as bw
from bothways.families import Gaussian, Table
from tests.support import hide, mixed_table


def objects(X, gap):
    return np.where(np.isnan(X), gap, X.astype(object))


def named(X, dtype=None):
    return pd.DataFrame(X, dtype=dtype).add_prefix("x")


def as_polars(X, dtype):
    return pl.DataFrame(named(X).to_dict("list")).fill_nan(None).cast(dtype)


NUMBERS = {
    "None": lambda X: objects(X, None),
    "NA": lambda X: objects(X, pd.NA),
    "lists": lambda X: objects(X, None).tolist(),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=np.inf), mask=np.isnan(X)),
    "masked integers": lambda X: np.ma.array(
        np.nan_to_num(X, nan=-9).astype(int), mask=np.isnan(X)
    ),
    "pandas NaN": named,
    "pandas None": lambda X: named(objects(X, None), object),
    "pandas Int64": lambda X: named(X).astype("Int64"),
    "pandas Float64": lambda X: named(X).astype("Float64"),
    "pandas Arrow": lambda X: named(X).astype("int64[pyarrow]"),
    "polars NaN": lambda X: pl.DataFrame(named(X).to_dict("list")),
    "polars Float64": lambda X: as_polars(X, pl.Float64),
    "polars Int8": lambda X: as_polars(X, pl.Int8),
}
LEVELS = {
    "None": lambda v: np.array(v, object)[:, None],
    "NaN in lists": lambda v: [[cell or np.nan] for cell in v],
    "masked": lambda v: np.ma.masked_equal([[cell or "?"] for cell in v], "?"),
    "pandas str": lambda v: pd.DataFrame({"v": v}),
    "pandas string": lambda v: pd.DataFrame({"v": v}, dtype="string"),
    "pandas NA": lambda v: pd.DataFrame({"v": [cell or pd.NA for cell in v]}, dtype=object),
    "pandas category": lambda v: pd.DataFrame({"v": v}, dtype="category"),
    "pandas boolean": lambda v: pd.DataFrame({"v": v}, dtype="string") == "yes",
    "polars String": lambda v: pl.DataFrame({"v": v}),
    "polars Categorical": lambda v: pl.DataFrame({"v": v}).cast(pl.Categorical),
    "polars Enum": lambda v: pl.DataFrame({"v": v}).cast(pl.Enum(["yes", "no"])),
    "polars Boolean": lambda v: pl.DataFrame({"v": v}).select(pl.col("v") == "yes"),
}
DISCRETE = [bw.BernoulliNB(), bw.CategoricalNB(), bw.NaiveBayes(), bw.GenerativeClassifier(Table())]
CORRELATED = [bw.LinearDiscriminantAnalysis(), bw.QuadraticDiscriminantAnalysis()]
GENERATIVE = [*DISCRETE, bw.GaussianNB(), *CORRELATED]


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda m: type(m).__name__)


def gappy_numbers():
    rng, y = np.random.default_rng(0), (np.arange(40) % 4 == 0).astype(int)
    X = rng.binomial(3, 0.3 + 0.3 * y[:, None], (40, 3)).astype(float)
    X[::7, 1] = X[3::9, 2] = np.nan
    return X, y


@each(GENERATIVE)
@pytest.mark.parametrize("spelling", NUMBERS)
def test_every_null_among_numbers_is_a_gap(model, spelling):
    X, y = gappy_numbers()
    expected = clone(model).fit(X, y).predict_joint_log_proba(X)
    X = NUMBERS[spelling](X)
    assert_allclose(clone(model).fit(X, y).predict_joint_log_proba(X), expected)


@each(DISCRETE)
@pytest.mark.parametrize("spelling", LEVELS)
def test_a_gap_among_levels_counts_for_no_level(model, spelling):
    X = LEVELS[spelling](["yes", "yes", "yes", "no", *[None] * 20, "no"])
    joint = np.exp(clone(model).fit(X, [0] * 24 + [1]).predict_joint_log_proba(X))
    assert_allclose(joint[0], [24 / 25 * 4 / 6, 1 / 25 * 1 / 3])
    assert_allclose(joint[4], [24 / 25, 1 / 25])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, *NUMBERS.values()])
def test_a_gap_among_bits_counts_for_neither(container):
    X = container(np.c_[[1, 1, 1, 0, *[np.nan] * 20, 0]])
    fitted = bw.BernoulliNB().fit(X, [0] * 24 + [1])
    assert_allclose(np.exp(fitted.feature_log_prob_), [[4 / 6], [1 / 3]])
    assert_allclose(fitted.predict_proba(X)[4], [24 / 25, 1 / 25])


@each(CORRELATED)
@pytest.mark.parametrize("gap", [np.nan, None, pd.NA])
def test_a_gap_at_predict_is_integrated_out_and_not_filled_in(model, gap):
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    cloud = corners @ np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T
    X, y = np.vstack([cloud, np.add(cloud, [2, 0])]), np.repeat([0, 1], 4)
    fitted = clone(model).set_params(alpha=0).fit(X, y)
    assert fitted.predict_proba([[0.5, gap]])[0, 1] == approx(expit(-1)) == approx(0.2689414)


@each([*GENERATIVE, bw.MultinomialNB()])
@pytest.mark.parametrize("spelling", NUMBERS)
def test_a_row_with_nothing_observed_predicts_the_class_probabilities(model, spelling):
    X, y = gappy_numbers()
    fitted = clone(model).fit(named(np.nan_to_num(X)), y)
    nothing = NUMBERS[spelling](np.full((1, 3), np.nan))
    assert_allclose(fitted.predict_proba(nothing), [[3 / 4, 1 / 4]])
    assert fitted.score_samples(nothing)[0] == approx(0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_gap_in_a_single_row_needs_no_dtype(frame, gap):
    X, y = mixed_table()
    row = {"length": [gap], "mass": [3900.0], "island": [gap], "ringed": [gap]}
    expected = bw.NaiveBayes(alpha=1).fit(X[["mass"]], y).predict_proba([[3900.0]])
    assert_allclose(bw.NaiveBayes(alpha=1).fit(X, y).predict_proba(frame(row)), expected)


@each(CORRELATED)
def test_only_a_partly_observed_block_ends_conjugacy(model):
    X, y = mixed_table()
    X = X[["length", "mass"]]
    assert clone(model).fit(X.reindex(range(-1, 89)), y).engine_ == "closed-form"
    assert clone(model).fit(hide(X, 0.1), y).engine_ == "em"


@each([*GENERATIVE, bw.LogisticRegression(), bw.Joint(bw.LogisticRegression())])
@pytest.mark.parametrize("spelling", ["masked", "pandas None", "pandas Int64", "polars Float64"])
def test_an_entirely_missing_column_is_ignored_with_a_warning(model, spelling):
    X, y = gappy_numbers()
    X = np.nan_to_num(X)
    expected = clone(model).fit(X, y).predict_proba(X)
    with pytest.warns(UserWarning, match="'x1'.*missing") as caught:
        fitted = clone(model).fit(NUMBERS[spelling](np.insert(X, 1, np.nan, axis=1)), y)
    assert len(caught) == 1
    for later in (np.nan, 5):
        found = fitted.predict_proba(NUMBERS[spelling](np.insert(X, 1, later, axis=1)))
        assert_allclose(found, expected)


@each([bw.GaussianNB(), bw.GenerativeClassifier(Gaussian(shared=True)), *CORRELATED, *DISCRETE])
def test_a_column_may_be_missing_throughout_one_class(model):
    X, y = gappy_numbers()
    X[y == 1, 1] = np.nan
    fitted = clone(model).fit(X, y)
    assert np.isfinite(fitted.predict_joint_log_proba(np.nan_to_num(X, nan=1))).all()


@pytest.mark.parametrize("spelling", [*NUMBERS, "sparse"])
def test_logistic_regression_refuses_gaps_and_points_to_joint(spelling):
    X, y = gappy_numbers()
    gappy = NUMBERS.get(spelling, sparse.csr_array)(X)
    with pytest.raises(ValueError, match=r"'x1', 'x2'.*Joint"):
        bw.LogisticRegression().fit(gappy, y)
    with pytest.raises(ValueError, match=r"'x1', 'x2'.*Joint"):
        bw.LogisticRegression().fit(np.nan_to_num(X), y).predict(gappy)


@pytest.mark.parametrize("spelling", LEVELS)
def test_logistic_regression_refuses_gaps_among_levels(spelling):
    with pytest.raises(ValueError, match=r"'(v|x0)'.*Joint"):
        bw.LogisticRegression().fit(LEVELS[spelling](["yes", "no", None, "no"]), [0, 1, 0, 1])


def test_a_posterior_warns_where_a_class_never_showed_a_gaussian_column():
    X, y = mixed_table()
    with pytest.warns(UserWarning, match="'auk', 'tern' has no value in column 'mass'.*drawn") as w:
        bw.NaiveBayes(inference="posterior").fit(X.assign(mass=X["mass"].where(y == "gull")), y)
    assert len(w) == 1
