"""Tables and labels come back as they came, and the caller's own are left alone."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import bothways as bw
from tests.support import hide, mixed_table

JOINT = [bw.NaiveBayes(), bw.NaiveBayes(inference="posterior"), bw.Joint(bw.LogisticRegression())]
SPARSE = [bw.BernoulliNB(), bw.MultinomialNB(), bw.LogisticRegression()]
GAUSSIAN = [bw.GaussianNB(), bw.LinearDiscriminantAnalysis(), bw.QuadraticDiscriminantAnalysis()]
EVERY = [*SPARSE, *GAUSSIAN, bw.CategoricalNB(), bw.NaiveBayes(), bw.Joint(bw.LogisticRegression())]

CODES = np.arange(30) % 2
BITS = (
    np.random.default_rng(0).random((30, 3)) < np.array([[0.2, 0.7, 0.5], [0.8, 0.3, 0.5]])[CODES]
)
APART = np.c_[10.0 * CODES + np.linspace(0, 1, 30)]
WORDS = np.array(["ham", "spam"])[CODES]
LABELS = {
    "bool": CODES == 1,
    "int8": CODES.astype(np.int8),
    "signs": 2 * CODES - 1,
    "large": CODES + 2**60,
    "float": CODES.astype(float),
    "str": WORDS,
    "digits": CODES.astype(str),
    "object": WORDS.astype(object),
    "pandas str": pd.Series(WORDS, name="kind"),
    "pandas bool": pd.Series(CODES == 1, name="kind"),
    "pandas boolean": pd.Series(CODES == 1, name="kind", dtype="boolean"),
    "pandas Int64": pd.Series(CODES, name="kind", dtype="Int64"),
    "pandas category": pd.Series(WORDS, name="kind", dtype="category"),
    "pandas numbered category": pd.Series(CODES + 3, name="kind", dtype="category"),
    "pandas ordered": pd.Series(WORDS, name="kind").astype(
        pd.CategoricalDtype(["spam", "unused", "ham"], ordered=True)
    ),
    "polars String": pl.Series("kind", WORDS),
    "polars Boolean": pl.Series("kind", CODES == 1),
    "polars UInt8": pl.Series("kind", CODES, pl.UInt8),
    "polars Categorical": pl.Series("kind", WORDS, pl.Categorical),
    "polars Enum": pl.Series("kind", WORDS, pl.Enum(["spam", "unused", "ham"])),
}


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda m: type(m).__name__)


def typed(values):
    cells = values.to_list() if isinstance(values, pl.Series) else values.tolist()
    return [(type(cell), cell) for cell in cells]


@each([bw.GaussianNB(), bw.LogisticRegression(), bw.Joint(bw.LogisticRegression())])
@pytest.mark.parametrize("kind", LABELS)
def test_predictions_keep_the_type_of_the_labels(model, kind):
    y = LABELS[kind]
    fitted = clone(model).fit(APART, y)
    assert typed(fitted.classes_) == typed(y)[:2]
    assert typed(fitted.predict(APART)) == typed(y)
    assert fitted.score(APART, y) == 1


@each(JOINT)
@pytest.mark.parametrize("kind", LABELS)
def test_sampled_labels_keep_their_container_dtype_and_name(model, kind):
    y = LABELS[kind]
    _, drawn = clone(model).fit(APART, y).sample(50, random_state=0)
    assert type(drawn) is type(y)
    assert drawn.dtype == y.dtype or drawn.dtype.kind == y.dtype.kind == "U"
    assert getattr(drawn, "name", None) == getattr(y, "name", None)
    assert set(typed(drawn)) == set(typed(y))


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["a", "a", "b", np.nan], ["a", "b"]),
        (["a", "a", "b", None], ["a", "b"]),
        ([-1, -1, 1, None], [-1, 1]),
        ([False, False, True, None], [False, True]),
        (np.array([0, 0, 1, np.nan]), [0.0, 1.0]),
        (np.ma.masked_equal([0, 0, 1, 9], 9), [0, 1]),
        (np.ma.masked_equal(["a", "a", "b", "?"], "?"), ["a", "b"]),
        (pd.Series(["a", "a", "b", np.nan]), ["a", "b"]),
        (pd.Series(["a", "a", "b", None], dtype="category"), ["a", "b"]),
        (pd.Series([0, 0, 1, pd.NA], dtype="Int64"), [0, 1]),
        (pd.Series([False, False, True, pd.NA], dtype="boolean"), [False, True]),
        (pl.Series(["a", "a", "b", None]), ["a", "b"]),
        (pl.Series([0, 0, 1, None]), [0, 1]),
        (pl.Series([False, False, True, None]), [False, True]),
    ],
)
def test_a_missing_label_makes_an_unlabelled_row(y, classes):
    X = [[0], [1], [10], [10.5]]
    fitted = bw.LinearDiscriminantAnalysis(alpha=0).fit(X, y)
    assert typed(fitted.classes_) == [(type(label), label) for label in classes]
    assert fitted.engine_ == "em"
    assert_allclose(fitted.means_, [[0.5], [10.25]])


def typed_table():
    X, y = mixed_table()
    sizes = pd.CategoricalDtype(["small", "unused", "large"], ordered=True)
    X = X.assign(
        length=X["length"].astype("float32"),
        mass=X["mass"].round().astype(int),
        flag=(X["length"] > 43).astype("int8"),
        size=pd.Series(np.where(X["mass"] > 3800, "large", "small"), dtype=sizes),
    )
    return X, y


FRAMES = {
    "pandas": lambda X: X,
    "pandas nullable": lambda X: X.convert_dtypes(),
    "pandas Arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "pandas object": lambda X: X.astype({"island": object, "ringed": object}),
    "polars": pl.from_pandas,
    "polars Enum": lambda X: pl.from_pandas(X).cast({"island": pl.Enum(["west", "north", "east"])}),
}


def assert_like(found, X):
    assert type(found) is type(X)
    assert list(found.columns) == list(X.columns)
    for name in X.columns:
        if name == "mass":  # whole numbers, but Gaussian
            assert found[name].to_numpy().dtype.kind == "f"
        else:
            assert found[name].dtype == X[name].dtype, name


@each(JOINT)
@pytest.mark.parametrize("kind", FRAMES)
def test_samples_come_in_the_training_container_and_dtypes(model, kind):
    X, y = typed_table()
    X = FRAMES[kind](X)
    fitted = clone(model).fit(X, y)
    for given in (None, {"island": "west", "bird": "auk"}):
        drawn, labels = fitted.sample(7, given, random_state=0)
        assert_like(drawn, X)
        assert len(drawn) == len(labels) == 7


@each(JOINT)
@pytest.mark.parametrize("kind", ["pandas nullable", "pandas Arrow", "polars", "polars Enum"])
@pytest.mark.parametrize("method", ["impute", "sample"])
def test_filling_gaps_keeps_the_container_dtypes_and_observed_cells(model, kind, method):
    X, y = typed_table()
    fitted = clone(model).fit(FRAMES[kind](X), y)
    gappy = FRAMES[kind](hide(X.convert_dtypes(), 0.2)[:12])
    filled = fitted.impute(gappy) if method == "impute" else fitted.sample(given=gappy)[0]
    assert_like(filled, gappy)
    before, after = (np.array(table.to_numpy(), object) for table in (gappy, filled))
    assert not pd.isna(after).any()
    assert_array_equal(after[~pd.isna(before)], before[~pd.isna(before)])


@each(JOINT)
def test_imputing_keeps_the_index_and_the_column_order(model):
    X, y = mixed_table()
    gappy = hide(X, 0.2).iloc[[5, 3, 3, 8], ::-1]
    filled = clone(model).fit(X, y).impute(gappy)
    assert filled.index.equals(gappy.index)
    assert filled.columns.equals(gappy.columns)


def test_imputing_keeps_the_categories_of_the_table_it_is_given():
    X, y = mixed_table()
    islands = pd.CategoricalDtype(["west", "unused", "north", "east"], ordered=True)
    filled = bw.NaiveBayes().fit(X, y).impute(hide(X, 0.2).astype({"island": islands}))
    assert filled["island"].dtype == islands


@pytest.mark.parametrize(
    ("model", "dtype", "expected"),
    [
        (bw.BernoulliNB(), bool, bool),
        (bw.BernoulliNB(), np.uint8, np.uint8),
        (bw.NaiveBayes(), np.int32, np.int32),
        (bw.MultinomialNB(), np.int16, np.int16),
        (bw.CategoricalNB(), "U5", "U5"),
        (bw.CategoricalNB(), object, object),
        (bw.GaussianNB(), np.float32, np.float32),
        (bw.LinearDiscriminantAnalysis(), int, float),
    ],
)
def test_arrays_come_back_as_arrays(model, dtype, expected):
    X = BITS.astype(dtype)
    fitted = model.fit(X, CODES)
    found = fitted.sample(30, random_state=0)[0]
    assert (type(found), found.shape, found.dtype) == (np.ndarray, X.shape, expected)
    assert_array_equal(fitted.impute(X), X, strict=True)


@each(SPARSE[:2])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_comes_back_sparse(model, container):
    X = container(BITS.astype(np.int32))
    fitted = clone(model).fit(X, CODES)
    for found in (fitted.sample(30, random_state=0)[0], fitted.impute(X)):
        assert (type(found), found.shape, found.dtype) == (container, X.shape, np.int32)
    assert_array_equal(fitted.impute(X).toarray(), BITS)


@each(SPARSE)
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_sparse_layout_gives_the_dense_answer(model, layout):
    X = BITS * [1, 2, 3.5]
    stored = sparse.csr_array(X).asformat(layout)
    on_dense, on_sparse = clone(model).fit(X, CODES), clone(model).fit(stored, CODES)
    for fitted, rows in [(on_sparse, stored), (on_sparse, X), (on_dense, stored)]:
        assert_allclose(fitted.predict_proba(rows), on_dense.predict_proba(X), atol=1e-9)


@each([*SPARSE, *(clone(m).set_params(inference="posterior") for m in SPARSE[:2])])
def test_sparse_input_is_never_made_dense(model):
    size = 20_000  # 3.2 GB as dense floats, and 400 MB as booleans
    X = sparse.random_array((size, size), density=2e-4, format="csr", rng=0).ceil()
    y, fitted = np.arange(size) % 2, clone(model)
    tracemalloc.start()
    try:
        fitted.fit(X, y, sample_weight=np.arange(size) % 3).predict_proba(X)
        if hasattr(fitted, "score_samples"):
            fitted.partial_fit(X, y).merge(fitted).score_samples(X)
            fitted.estimate_class_prior(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6


def use_everything(model, X, y, weight):
    fitted = clone(model).fit(X, y, sample_weight=weight)
    fitted.score(X, y, weight)
    for method in ["predict_proba", "score_samples", "impute", "explain", "transform"]:
        if hasattr(fitted, method):
            getattr(fitted, method)(X)
    if hasattr(fitted, "sample"):
        fitted.sample(given=X, random_state=0)
    if hasattr(fitted, "partial_fit") and fitted.engine_ == "closed-form":
        fitted.partial_fit(X, y, sample_weight=weight)


@each(EVERY)
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, pd.DataFrame, np.ma.array])
def test_the_callers_data_is_never_changed(model, container):
    X, y = BITS * [1, 2, 3.5], CODES.astype(float)
    if model in GAUSSIAN or isinstance(model, bw.BernoulliNB | bw.CategoricalNB | bw.NaiveBayes):
        X[::5, 1] = y[7] = np.nan
    arguments = container(X), y, np.linspace(1, 2, 30)
    before = pickle.dumps(arguments)
    use_everything(model, *arguments)
    assert pickle.dumps(arguments) == before


@each(SPARSE)
def test_a_sparse_matrix_keeps_its_unsorted_entries_and_stored_zeros(model):
    parts = (BITS * [1, 2, 3.5]).ravel(), np.tile([2, 0, 1], 30), np.arange(0, 91, 3)
    X = sparse.csr_array(parts, copy=True)
    use_everything(model, X, CODES, np.ones(30))
    for found, expected in zip((X.data, X.indices, X.indptr), parts, strict=True):
        assert_array_equal(found, expected)


@each(EVERY)
def test_a_model_shares_no_memory_with_its_input_or_its_attributes(model):
    X, y, weight = BITS * [1, 2, 3.5], CODES.copy(), np.ones(30)
    fitted, rows = clone(model).fit(X, y, weight), X.copy()
    before = fitted.predict_proba(rows), fitted.predict(rows)
    names = ["classes_", "class_log_prior_", "coef_", "means_", "theta_", "var_", "covariance_"]
    arrays = [getattr(fitted, name) for name in names if hasattr(fitted, name)]
    for array in [X, y, weight, *arrays, *(v.to_numpy() for v in fitted.params_.values())]:
        if array.flags.writeable:
            array[...] = 9
    assert_array_equal(fitted.predict_proba(rows), before[0])
    assert_array_equal(fitted.predict(rows), before[1])


@each(EVERY)
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_no_rows_give_no_predictions(model, container):
    X = container(BITS * [1, 2, 3.5])
    assert clone(model).fit(X, CODES).predict_proba(X[:0]).shape == (0, 2)


def test_rows_that_pandas_would_pair_otherwise_warn():
    X, y = mixed_table()
    model, shuffled = bw.NaiveBayes().fit(X, y), y.sample(frac=1, random_state=0)
    for use in (bw.NaiveBayes().fit, model.score, model.impute):
        with pytest.warns(UserWarning, match="X and y have the same index in different orders"):
            use(X, shuffled)
    with pytest.warns(UserWarning, match="X and sample_weight"):
        bw.NaiveBayes().fit(X, y, pd.Series(1.0, shuffled.index))
    assert model.score(X, y.set_axis(y.index + 1)) == model.score(X, y)
