"""Quantiles, and answers for each row of a table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from bothways.families import Gaussian, Poisson, Tree
from tests.chain.support import ward
from tests.support import StudentT, credit_table, hide

Q = [0.02, 0.5, 0.9]
X, y = credit_table(400)


@pytest.mark.parametrize("noise", [1, 0.01])
def test_normal_quantiles_are_those_of_the_regression(noise):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": (a := rng.normal(size=300)), "b": 2 * a + noise * rng.normal(size=300)}
    )
    model = bw.Density(Gaussian("full", alpha=0)).fit(table)
    slope, intercept = np.polyfit(a, table["b"], 1)
    sd, new = np.std(table["b"] - slope * a), pd.DataFrame({"a": [-1, 0.3, 40]}, list("xyz"))
    expected = stats.norm.ppf(Q, intercept + slope * new.to_numpy(), sd)
    found = model.quantile("b", Q, new.assign(b=7.0))
    assert (list(found.index), list(found)) == (list("xyz"), Q)
    assert_allclose(found, expected, atol=1e-3 * sd)
    assert_allclose(model.quantile("b", Q, {"a": 0.3}), expected[1], atol=1e-4 * sd)
    assert_allclose(model.expect("b", new), expected[:, 1])
    density = stats.norm.pdf([0, 0.6], expected[:, [1]], sd)
    assert_allclose(model.distribution("b", new, at=[0, 0.6]), density, atol=1e-9)


def test_quantiles_of_counts_are_poissons():
    counts = pd.DataFrame({"n": np.random.default_rng(0).poisson(6, 500)})
    model = bw.Density(Poisson()).fit(counts)
    assert model.quantile("n", Q).tolist() == stats.poisson.ppf(Q, model.expect("n")).tolist()


@pytest.mark.parametrize("column", ["age", "income", "debt"])
def test_a_quantile_is_the_least_value_that_reaches_its_share(column):
    model, given = bw.MixtureOfTrees().fit(X, y), {"age": slice(30, 60), "job": {"part", "fixed"}}
    for q, value in model.quantile(column, Q, given).items():
        under = model.prob({column: pd.Interval(-np.inf, value, "neither")}, given)
        assert under - 1e-4 < q < model.prob({column: slice(None, value)}, given) + 1e-4


JOINTS = {
    "trees": bw.MixtureOfTrees(),
    "posterior": bw.NaiveBayes(inference="posterior", random_state=0),
    "own family": bw.NaiveBayes(families={"age": StudentT()}),
    "joint": bw.Joint(bw.LogisticRegression(), Tree(), random_state=0),
    "chain": bw.Chain(),
}


@pytest.mark.parametrize("name", JOINTS)
def test_a_table_gets_the_answers_of_its_rows_one_by_one(name):
    table = X.assign(**{y.name: y})
    model = JOINTS[name].fit(*((table,) if name == "chain" else (X, y)))
    rows, sd = hide(table[:3], 0.3), X["age"].std()
    found = [model.expect("age", rows), model.quantile("age", Q[1:], rows)]
    levels = {column: model.distribution(column, rows) for column in ("job", y.name)}
    for i, row in rows.iterrows():
        given = row.drop("age").dropna().to_dict()
        assert found[0][i] == pytest.approx(model.expect("age", given), abs=0.15 * sd)
        assert_allclose(found[1].loc[i], model.quantile("age", Q[1:], given), atol=0.2 * sd)
        for column, shares in levels.items():
            alone = model.distribution(column, row.drop(column).dropna().to_dict())
            assert_allclose(shares.loc[i], alone, atol=0.05)
    if name != "joint":
        assert_allclose(model.quantile("age", Q[1:], rows[2:]), found[1][2:])
        assert_allclose(model.expect("age", pl.from_pandas(rows)), found[0])


def test_a_chains_intervals_cover_and_skip_what_does_not_apply():
    table, chain = ward(300, 1), bw.Chain(rules=bw.Chain().fit(ward()).rules_).fit(ward())
    bounds = chain.quantile("end", [0.25, 0.75], table[["start"]])
    assert bounds.dtypes.eq(table["end"].dtype).all()
    assert table["end"].between(bounds[0.25], bounds[0.75]).mean() == pytest.approx(
        8 / 14, abs=0.09
    )
    rows = table[["children"]][:20]
    for found in chain.expect("first_birth", rows), chain.quantile("first_birth", 0.5, rows):
        assert found.isna().equals(rows["children"] == 0)
    assert_allclose(chain.expect("total", table[["room", "drugs"]][:5]), table["total"][:5])


def test_ordered_levels_have_quantiles_in_their_order():
    grade = pd.Categorical.from_codes([0] * 20 + [1] * 50 + [2] * 30, ["low", "mid", "high"], True)
    table = pd.DataFrame({"grade": grade, "flag": np.arange(100) >= 70})
    model = bw.Density(Tree()).fit(table)
    assert model.quantile("grade", [0.1, 0.5, 0.9]).tolist() == ["low", "mid", "high"]
    assert model.quantile("grade", 0.5, table[69:71]).tolist() == ["mid", "high"]
    assert_allclose(model.expect("flag", table[69:71]), [0, 1], atol=0.05)
    target = bw.NaiveBayes().fit(table[["flag"]], table["grade"])
    assert target.quantile("grade", [0.1, 0.5, 0.9]).tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("model", [bw.Density(), bw.NaiveBayes(), bw.Chain()], ids=repr)
def test_a_median_keeps_the_dtype(model):
    table = hide(X.assign(age=X["age"].round()), 0.1).astype({"age": "Int64"})
    filled = model.fit(table, y).impute(table, strategy="median")
    assert filled.dtypes.equals(table.dtypes)
    assert filled.notna().all(axis=None)
    medians = model.quantile("age", 0.5, table)[table["age"].isna()]
    assert_allclose(
        filled["age"][medians.index].astype(float),
        medians,
        atol=4 if hasattr(model, "rules_") else 0.5,
    )


def test_bad_questions_name_their_cause():
    model = bw.Density().fit(X)
    for ask, message in [
        (lambda: model.quantile("age", 1.5), "q must be"),
        (lambda: model.quantile("job", 0.5), "'job' holds levels.*no order"),
        (lambda: model.quantile("job", 0.5, X), "'job' holds levels.*no order"),
        (lambda: model.expect("job", X), "'job' holds levels.*no mean"),
        (lambda: model.expect("height", X), "no column 'height'"),
        (lambda: model.expect("age", X.assign(debt="much")), "'debt' held numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()
    assert model.quantile("age", Q, X[:0]).shape == (0, 3)


def test_far_quantiles_of_rows_are_normal_ones():
    table = np.random.default_rng(0).normal(size=(200, 2)).cumsum(1)
    model = bw.Density(Gaussian("full")).fit(table)
    middle, far, one = model.quantile("x1", [0.5, 1e-8, stats.norm.cdf(1)], table[:6]).to_numpy().T
    assert_allclose((far - middle) / (one - middle), stats.norm.ppf(1e-8), rtol=1e-3)
