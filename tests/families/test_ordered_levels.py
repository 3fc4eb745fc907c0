"""Levels that have an order are like their neighbours."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy, norm

import bothways as bw
from bothways.families import Histogram, Tree

GRADES = pd.CategoricalDtype(list("qwertyuiopas"), ordered=True)


def scales(n_rows, seed, correlation=0.7):
    z = np.random.default_rng(seed).multivariate_normal(
        [0, 0], [[1, correlation], [correlation, 1]], n_rows
    )
    codes = np.digitize(z, np.linspace(-2, 2, 11))
    return pd.DataFrame(
        {n: pd.Categorical.from_codes(c, dtype=GRADES) for n, c in zip("ab", codes.T, strict=True)}
    )


def unordered(X):
    return X.apply(lambda column: column.cat.as_unordered())


@pytest.mark.parametrize("family", [Tree(), None], ids=repr)
def test_the_order_closes_over_half_of_the_gap_to_the_true_density(family):
    new, tables = scales(20_000, 99), [scales(300, seed) for seed in range(6)]
    best = -entropy(new.value_counts())
    with_order = np.array([best - bw.Density(family).fit(X).score(new) for X in tables])
    without = np.array([best - bw.Density(family).fit(unordered(X)).score(new) for X in tables])
    assert (with_order < without).all()
    assert with_order.mean() < without.mean() / 2


def test_a_histogram_gives_a_level_that_it_missed_a_share_of_its_neighbours():
    X = scales(60, 0)[["a"]].query("a != 'y'")
    found = [
        bw.Density(f).fit(t).prob({"a": "y"}) for f, t in ((Histogram(), X), (Tree(), unordered(X)))
    ]
    assert found[1] < 0.01 < found[0] < norm.cdf(0) - norm.cdf(-0.4)


def test_polars_and_arrow_have_an_order_too(tmp_path):
    X = scales(300, 0)
    expected = bw.Density().fit(X).score_samples(X)
    enums = pl.from_pandas(X.astype(str)).cast(pl.Enum(list(GRADES.categories)))
    for table in (X, enums, pa.Table.from_pandas(X)):
        bw.Density().fit(table).save(tmp_path / "model.nc")
        model = bw.load(tmp_path / "model.nc")
        assert_allclose(model.score_samples(table), expected)
        again = bw.Density().fit(model.sample(300, random_state=0))
        assert again.prob({"a": slice("w", "r")}) == pytest.approx(again.prob({"a": set("wer")}))


def graded(n_rows, seed):
    X = scales(n_rows, seed, 0)
    return X, np.random.default_rng(seed + 1).logistic(size=n_rows) < (X.a.cat.codes - 5.5) / 2


def test_a_smooth_regression_finds_the_trend(tmp_path):
    (X, y), (new, truth) = graded(200, 0), graded(5000, 9)
    bw.LogisticRegression(smooth=True).fit(X, y).save(tmp_path / "model.nc")
    model, plain = (
        bw.load(tmp_path / "model.nc"),
        bw.LogisticRegression(smooth=True).fit(unordered(X), y),
    )
    losses = [
        -np.log(m.predict_proba(new)[np.arange(5000), truth * 1]).mean() for m in (model, plain)
    ]
    assert losses[0] < losses[1] - 0.01

    ladder = pd.DataFrame({"a": GRADES.categories, "b": "t"})
    log_odds, ratios = model.decision_function(ladder), model.odds_ratios()
    assert np.polyfit(range(12), log_odds, 1)[0] == pytest.approx(0.5, abs=0.12)
    assert_allclose(np.log(ratios.iloc[:11, 0]), log_odds[1:] - log_odds[0])
    assert ratios.lower.iloc[10] < np.exp(5.5) < ratios.upper.iloc[10]
    assert_allclose(model.explain(ladder).sum("term").diff("class")[:, 0], log_odds)


def test_a_range_of_numbers_that_are_ordered_otherwise_gets_a_warning():
    X = pd.DataFrame({"month": pd.Categorical([11, 12, 1, 1] * 9, [11, 12, 1], ordered=True)})
    with pytest.warns(UserWarning, match="'month'.*by their size"):
        assert bw.Density(Tree(alpha=0)).fit(X).prob({"month": slice(11, None)}) == pytest.approx(
            0.5
        )
