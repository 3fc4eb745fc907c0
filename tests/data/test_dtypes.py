"""Dtypes and containers that hold an ordinary table in an unusual way."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import bothways as bw
from tests.support import (
    EVERY,
    JOINTS,
    StudentT,
    each,
    hide,
    mixed_table,
)

X, y = mixed_table()
NUMBERS, ALTERNATING = X[["length", "mass"]], np.arange(400) % 2


def test_dask_rows_keep_their_labels():
    table = pd.DataFrame({"x": ALTERNATING * 9.0 + np.arange(400) % 3, "y": ALTERNATING})
    shuffled = dd.from_pandas(table.assign(k=np.arange(400) % 7), 8).set_index("k")
    model = bw.GaussianNB().fit(shuffled[["x"]], shuffled["y"], sample_weight=2)
    assert model.score(shuffled[["x"]], shuffled["y"]) == 1
    assert_array_equal(model.class_count_, [400, 400])
    table = table.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="different orders"):
        model.fit(dd.from_pandas(table[["x"]], 2), table["y"])


@each(EVERY)
@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_huge_whole_numbers_stay_numbers_beside_a_gap(model, container):
    table = pd.DataFrame({"time": pd.array(17 * 10**17 + (X["mass"] * 1e6).astype(int), "Int64")})
    gappy, labels = table.mask(table.index.to_series() == 0, axis=0), y.mask(y.index == 0)
    with warnings.catch_warnings(action="ignore"):
        found, expected = (
            clone(model).fit(container(t), v).predict_proba(table)
            for t, v in [(gappy, labels), (table[1:], y[1:])]
        )
    assert_allclose(found, expected, atol=0.02)


@each(JOINTS)
def test_arrow_dictionaries_are_categories(model):
    table = X.assign(code=X.index % 3 * 10).astype({"island": "category", "code": "category"})
    arrow = pa.table(table).to_pandas(types_mapper=pd.ArrowDtype)
    fitted = clone(model).fit(arrow, y)
    assert_allclose(fitted.predict_proba(arrow), clone(model).fit(table, y).predict_proba(table))
    assert set(fitted.sample(50, random_state=0)[0]["code"]) == {0, 10, 20}
    assert fitted.impute(hide(arrow, 0.2)).notna().all(axis=None)


@each(EVERY)
def test_intervals_come_back_as_labels(model, tmp_path):
    labels = pd.cut(X["length"], 2)
    clone(model).fit(NUMBERS, labels).save(tmp_path / "model.nc")
    assert (bw.load(tmp_path / "model.nc").predict(NUMBERS) == labels).mean() > 0.9


def test_wide_integers_and_single_precision_graphs_work():
    table = pl.from_pandas(NUMBERS.round()).cast(pl.Int128)
    assert_allclose(bw.GaussianNB().fit(table, y).theta_, NUMBERS.round().groupby(y).mean())
    expected = bw.GenerativeClassifier(StudentT()).fit(NUMBERS, y).predict_proba(NUMBERS)
    with pytensor.config.change_flags(floatX="float32"):
        model = bw.GenerativeClassifier(StudentT()).fit(NUMBERS, y)
        assert_allclose(model.predict_proba(NUMBERS), expected)
        assert 0 < model.prob({"mass": slice(4000, None)}) < 1


@each([bw.NaiveBayes(), bw.LogisticRegression()])
@pytest.mark.filterwarnings("ignore:.*differ only in")
def test_labels_that_would_be_spelt_alike_are_distinct(model):
    levels = pd.Categorical([1, "1", "b"] * 30)
    table = pd.DataFrame({"baseline": X["length"], "g": levels, "g=b": X["mass"]})
    fitted = clone(model).fit(table, y)
    assert fitted.explain(table).indexes["term"].is_unique
    assert all(index.is_unique for index in fitted.params_.indexes.values())


@each([bw.MultinomialNB(), bw.BernoulliNB(), bw.LogisticRegression(), bw.NaiveBayes()])
def test_a_sparse_frame_answers_as_a_dense_one(model):
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.4, (90, 12)) * (np.arange(12) > 0))
    frame = pd.DataFrame.sparse.from_spmatrix(counts).add_prefix("w")
    full = frame.sparse.to_dense()
    found, expected = (clone(model).fit(table, y) for table in (frame, full))
    assert_allclose(found.predict_proba(frame[frame.columns[::-1]]), expected.predict_proba(full))
    assert_allclose(found.explain(frame), expected.explain(full), atol=1e-9)
    if hasattr(model, "impute"):
        assert_allclose(found.impute(frame), full)
        assert_allclose(found.score_samples(frame), expected.score_samples(full))


@each(EVERY)
def test_arrow_dictionaries_of_numbers_read_as_in_pandas(model):
    X, y = mixed_table()
    X = X.assign(island=X["island"].map({"east": 1, "north": 2, "west": 10}).astype("category"))
    y = (5 + 2 * (y == "auk")).astype("category")
    table, labels = pa.table(X), pa.chunked_array([pa.array(y)])
    expected, found = clone(model).fit(X, y), clone(model).fit(table, labels)
    assert_array_equal(found.classes_, [5, 7])
    assert_allclose(found.predict_proba(X), expected.predict_proba(table))
    assert found.score(table, labels) == expected.score(X, y)
    if hasattr(found, "sample"):
        rows, drawn = found.sample(50, random_state=0)
        assert set(rows["island"].to_pylist()) == {1, 2, 10}
        assert set(drawn.to_pylist()) == {5, 7}
        assert pa.types.is_dictionary(rows["island"].type)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.large_string()], ids=str)
@each(JOINTS)
def test_arrow_text_keeps_its_dtype(model, kind):
    X, y = mixed_table()
    X["island"] = pd.arrays.ArrowExtensionArray(pa.array([None, *X["island"][1:]], kind))
    model = clone(model).fit(X, y)
    for rows in model.sample(9, random_state=0)[0], model.impute(X):
        assert rows["island"].dtype == X["island"].dtype
        assert set(rows["island"].tolist()) <= {"east", "north", "west"}
