"""Far values, bounds, spellings and rare levels in histograms and trees."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bothways as bw
from bothways._conformance.case import Case, Graph
from bothways._util.symbolic import interpret, starting_values
from bothways.families import Table, Tree
from tests.support import credit_table


def generated(values, n=200_000):
    return bw.Density().fit(pd.DataFrame({"x": values})).sample(n, random_state=0)["x"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("codes", [[999_999], [888_888, 999_999], [99_998, 99_999, 9_999_999]])
def test_nothing_is_generated_between_the_values_and_their_codes(codes, decimals, sign):
    rng = np.random.default_rng(0)
    incomes = rng.gamma(4, 500, 3000).clip(max=6999).round(decimals)
    drawn = sign * generated(sign * np.append(incomes, np.repeat(codes, 90)), 50_000)
    coded = np.abs(drawn.to_numpy()[:, None] / codes - 1).min(1) < 0.01
    assert drawn[~coded].max() < 30_000
    assert drawn[~coded].mean() == pytest.approx(incomes.mean(), rel=0.02)
    assert coded.mean() == pytest.approx(len(codes) * 90 / (3000 + len(codes) * 90), rel=0.1)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("far", [9999, -9999, 400])
def test_a_far_value_gets_about_its_share(far, decimals):
    values = np.append(np.random.default_rng(0).normal(50, 5, 599).round(decimals), far)
    drawn = generated(values)
    assert drawn.mean() == pytest.approx(values.mean(), abs=0.6 * abs(far) / 600 + 0.1)
    assert (drawn.between(0, 100) | (abs(drawn - far) < 100)).mean() > 0.9999
    assert (drawn == far).mean() < (1e-5 if decimals == 9 else 1 / 600)


@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 100), (-1, 1)])
def test_plain_bounds_are_kept(low, high, decimals):
    values = (low + (high - low) * np.random.default_rng(0).beta(1, 0.8, 80)).round(decimals)
    assert generated(values).between(low, high).all()


@pytest.mark.parametrize("values", [[3, 3, 5, 3], [1.5, 2.25], [10, 10, 10, 40, 10], [7, 7, 7]])
def test_few_rows_are_imputed_within_their_values(values):
    X = pd.DataFrame({"x": [*values, None], "z": np.arange(len(values) + 1.0) ** 2})
    assert min(values) - 0.01 <= bw.Density().fit(X).impute(X)["x"].iloc[-1] <= max(values) + 0.01


@pytest.mark.parametrize(
    "spell", [lambda v: v.astype("float32").astype(float), lambda v: v * 3 / 3 + 0.1 - 0.1]
)
def test_a_few_values_are_generated_as_they_were_spelt(spell, tmp_path):
    values = spell(np.array([0.1, 0.7, 1.3, 2.2, 3.2, 4.9, 5.5, 6.1, 7.4, 9.9])).repeat(60)
    bw.Density().fit(pd.DataFrame({"x": values})).save(tmp_path / "model.nc")
    assert (
        bw.load(tmp_path / "model.nc").sample(5000, random_state=0)["x"].isin(values).mean() > 0.99
    )


@pytest.mark.parametrize(
    "far", [{1000}, {1000, 2000}, slice(1000, None), pd.Interval(1000, 1001, "both")]
)
def test_a_far_range_is_given_as_a_far_value_is(far):
    model = bw.MixtureOfTrees(2).fit(*credit_table())
    expected = model.distribution("status", {"age": 1000})
    assert_allclose(model.distribution("status", {"age": far}), expected)
    assert (model.sample(5, {"age": far})[0]["age"] == 1000).all()


@pytest.mark.parametrize("family", [Tree(), Table()])
@pytest.mark.parametrize("code", [3, -1])
def test_the_graph_gives_no_density_to_a_code_that_is_no_level(family, code):
    X = credit_table(50)[0][["job", "marital"]]
    graph = bw.Density(family).fit(X).build_model(X)
    density = interpret(graph.value_vars, graph.logp(graph["x"], sum=False)[0])
    cells = graph["x_observed"].get_value().copy()
    cells[0, 1] = code
    pm.set_data({"x_observed": cells}, graph)
    found = density(*starting_values(graph))
    assert found[0] == -np.inf
    assert np.isfinite(found[1:]).all()


def titles(n_rows, seed=0, telling=0.3):
    """A column whose levels follow Zipf's law, and of which a share tell the job."""
    X, y = credit_table(n_rows, seed)
    rng = np.random.default_rng(seed)
    rank, job = rng.zipf(1.25, n_rows), X["job"].where(rng.random(n_rows) < telling, "any")
    return X.assign(title=job + " " + [f"title {k}" for k in rank]), y


@pytest.fixture(scope="module")
def pooled():
    return bw.MixtureOfTrees().fit(*titles(1500))


def test_a_new_level_has_the_share_of_those_seen_once(pooled):
    X = titles(1500)[0]
    row = X[:1].mask(np.ones((1, 6), bool)).assign(title="new")
    once = (X["title"].value_counts() == 1).sum() / 1500
    assert np.exp(pooled.score_samples(row)) == pytest.approx(once)


@pytest.mark.parametrize("telling", [0.3, 1])
def test_new_levels_are_ordinary_where_they_are_common(telling):
    (X, y), new = titles(1500, 0, telling), titles(2000, 1, telling)[0]
    model = bw.MixtureOfTrees().fit(X, y)
    assert (~new["title"].isin(X["title"])).mean() > 0.2
    for pvalues in model.outlier_pvalue(new), model.explain_outlier(new)["title"]:
        assert (pvalues <= 0.001).mean() <= 0.003
        assert (pvalues <= 0.05).mean() <= 0.1


def test_rare_levels_cost_the_rest_of_the_fit_nothing(pooled):
    plain, new = bw.MixtureOfTrees().fit(*credit_table(1500)), credit_table(2000, 1)[0]
    assert pooled.components_ == plain.components_
    assert (
        pooled.score_samples(new.assign(title=None)).mean() > plain.score_samples(new).mean() - 0.05
    )


def test_pooled_levels_answer_every_query_alike(pooled, tmp_path):
    pooled.save(tmp_path / "model.nc")
    chance = bw.load(tmp_path / "model.nc").distribution("title", {"job": "free"})
    rare = set(chance.sort_values().index[-200:-100])
    drawn = pooled.sample(20_000, {"job": "free"}, random_state=0)[0]["title"]
    assert chance.sum() == pytest.approx(1)
    assert pooled.prob({"title": rare}, {"job": "free"}) == pytest.approx(chance[list(rare)].sum())
    assert drawn.isin(rare).mean() == pytest.approx(chance[list(rare)].sum(), abs=0.01)
    assert pooled.sample(50, {"title": rare})[0]["title"].isin(rare).all()
    row = titles(1)[0].mask(np.ones((1, 6), bool)).assign(job="free")
    assert pooled.impute(row)["title"].item() == chance.idxmax()


def test_pooled_levels_are_the_graphs_and_take_more_rows():
    X, y = titles(260)
    X = X[["job", "title"]]
    model = bw.GenerativeClassifier(Tree()).fit(X, y)
    assert any("rare levels" in entry for entry in model.params_["entry"].values)
    case = Case(Tree(), X, y, 0)
    for batch in case.batch, case.incomplete:
        expected = batch.weight @ case.state.log_density(batch.X, batch.y)
        assert Graph(case.state, batch).log_likelihood(case.state.point) == pytest.approx(expected)
    more, labels = titles(300, 1)
    model.partial_fit(more[["job", "title"]], labels)
    chance = model.distribution("title")
    assert set(chance.index) == {*X["title"], *more["title"]}
    assert chance.sum() == pytest.approx(1)
