"""Unusual containers and sizes give the right answer, or a message that names the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import bothways as bw
from bothways.families import Poisson
from tests.support import EVERY, JOINTS, credit_table, each, mixed_table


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


@pytest.mark.parametrize(
    "ids",
    [
        lambda n: 100_000 + np.arange(n),
        lambda n: 10.0 * np.random.default_rng(0).permutation(2 * n)[:n],
    ],
)
@each([*JOINTS, bw.Density()])
def test_an_identifier_is_warned_of(model, ids):
    X, y = credit_table(300)
    with pytest.warns(UserWarning, match="'order_id' looks like an identifier"):
        clone(model).fit(X.assign(order_id=ids(300)), y)


@each([bw.MixtureOfTrees(1), bw.NaiveBayes(), bw.LogisticRegression()])
def test_a_number_as_the_target_is_warned_of(model):
    X = credit_table(120)[0]
    with pytest.warns(UserWarning, match="'income' holds .* Regressor"):
        clone(model).fit(X[["job"]], X["income"])
    clone(model).fit(X[["job"]], np.arange(120) % 30)  # codes of classes
