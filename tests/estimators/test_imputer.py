"""The Imputer, in and out of pipelines."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import bothways as bw
from tests.chain.support import broken, ward
from tests.support import credit_table, hide


def test_a_table_as_it_comes_keeps_its_dtypes_names_and_index():
    table = ward(400).astype({"children": "Int64", "region": "category", "height": "float32"})
    table = table.assign(flag=pd.array(table["share"] > 0.8, "boolean")).set_axis(
        np.arange(400)[::-1] * 2
    )
    imputer = bw.Imputer(bw.Chain(rules=bw.Chain().fit(table).rules_)).fit(table)
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.08)
    filled = imputer.transform(gappy.iloc[:, ::-1].assign(extra=1))
    assert filled.notna().all(axis=None)
    assert_frame_equal(filled.mask(gappy.isna()), gappy)
    assert set(broken(filled)) == {"condition"}
    typical = table["first_birth"].quantile(0.5, "lower")
    assert (filled["first_birth"][filled["children"] == 0] == typical).all()
    assert (filled["note"][gappy["note"].isna()] == "missing").all()


@pytest.mark.parametrize("model", [None, bw.Density(), bw.MixtureOfTrees()], ids=repr)
def test_containers_agree_and_indicators_mark_the_gaps_of_training(model):
    X, y = credit_table(200)
    train, new = X.assign(age=hide(X["age"], 0.2)), hide(X, 0.1)
    imputer = bw.Imputer(model, add_indicator=True).fit(train, y)
    filled = imputer.transform(new)
    assert list(filled) == list(imputer.get_feature_names_out()) == [*X, "missingindicator_age"]
    assert filled["missingindicator_age"].equals(1.0 * new["age"].isna())
    assert imputer.transform(pl.from_pandas(new)).equals(pl.from_pandas(filled))
    assert_frame_equal(pickle.loads(pickle.dumps(imputer)).transform(new), filled)
    assert isinstance(imputer.set_output(transform="polars").transform(new), pl.DataFrame)


def test_a_pipeline_gains_on_column_means():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + 0.3 * rng.normal(size=(300, 4))
    y, gappy = X[:, 0], np.where(rng.random(X.shape) < 0.25, np.nan, X)
    ours, plain = (
        -cross_val_score(
            make_pipeline(imputer, Ridge()), gappy, y, cv=2, scoring="neg_mean_squared_error"
        ).mean()
        for imputer in (bw.Imputer(), SimpleImputer())
    )
    assert ours < 0.5 * plain


def test_an_empty_column_is_kept_as_zeros():
    X = np.column_stack([np.random.default_rng(0).normal(size=30), np.full(30, np.nan)])
    with pytest.warns(UserWarning, match="entirely missing"):
        assert_allclose(bw.Imputer().fit_transform(X), np.nan_to_num(X))


def test_bad_settings_are_named_and_leave_the_fit():
    X = credit_table(60)[0]
    imputer = bw.Imputer().fit(X)
    for name, value in ("model", Ridge()), ("strategy", "mode"), ("add_indicator", "yes"):
        with pytest.raises((TypeError, ValueError), match=f"{name} must"):
            bw.Imputer(**{name: value}).fit(X)
    with pytest.raises(ValueError, match="'age' holds inf"):
        imputer.fit(X.assign(age=np.inf))
    assert_frame_equal(imputer.transform(X), X)


def test_seeded_draws_repeat_for_a_table_and_differ_between_rows():
    X = np.random.default_rng(0).normal(size=(300, 2))
    imputer = bw.Imputer(bw.Density(bw.families.Gaussian()), "draw", random_state=0).fit(X)
    rows = X[:100] * [1, np.nan]
    assert_allclose(imputer.transform(rows), imputer.transform(rows))
    assert np.std([imputer.transform(row[None])[0, 1] for row in rows]) == pytest.approx(
        1, abs=0.25
    )


@pytest.mark.filterwarnings("ignore:.*entirely missing")
def test_empty_text_stays_text_and_indicators_take_any_name():
    table = pd.DataFrame(
        {7: np.append(np.arange(29.0) % 9, np.nan), 3: pd.array([None] * 30, "string")}
    )
    filled = bw.Imputer(add_indicator=True).fit_transform(table)
    assert list(filled) == ["x0", "x1", "missingindicator_x0", "missingindicator_x1"]
    assert (filled["x1"].dtype, set(filled["x1"])) == ("string", {"missing"})


def test_columns_that_show_little_get_the_dtypes_of_training():
    rng, grades = np.random.default_rng(0), pd.CategoricalDtype(["lo", "mid", "hi"], ordered=True)
    codes = rng.integers(3, size=200)
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, dtype=grades), "code": codes})
    table["stay"] = pd.to_timedelta(rng.integers(1, 9, 200), "D")
    upper = pd.Categorical(["mid", None, "hi"], ["mid", "hi"], ordered=True)
    new = pd.DataFrame({"grade": upper, "code": [1, 0, 2], "stay": pd.NaT})
    imputer = bw.Imputer().fit(table)
    for filled in imputer.transform(new), imputer.model_.impute(new, strategy="median"):
        assert filled.dtypes.equals(table.dtypes)
        assert filled["grade"].tolist() == ["mid", "lo", "hi"]
        assert filled["stay"].between(*table["stay"].quantile([0.2, 0.8])).all()


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]], ids=str)
def test_indicators_pass_through_pipelines_as_simple_imputers_do(names, output):
    whole = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=names)
    X, found = hide(whole, 0.1), []
    for imputer in bw.Imputer(add_indicator=True), SimpleImputer(add_indicator=True):
        make_pipeline(imputer.set_output(transform=output), Ridge()).fit(X, whole.sum(axis=1))
        steps = make_column_transformer((imputer, names[:2])).set_output(transform=output)
        found.append(pd.DataFrame(steps.fit_transform(X)))
    assert found[0].dtypes.tolist() == found[1].dtypes.tolist()
    assert_allclose(found[0].iloc[:, 2:], found[1].iloc[:, 2:])
