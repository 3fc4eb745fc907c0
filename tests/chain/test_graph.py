"""A Chain is a directed graph of its columns, on which PyMC's own tools work."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from tests.chain.support import ward
from tests.support import ancestral, distance_from_mode, run_once, uncompiled

WARD = ward(400)
N_ROWS = 400


def table(n=N_ROWS):
    u, e, f, g = np.random.default_rng(0).normal(size=(4, n))
    a = u / 2 + e
    return pd.DataFrame({"u": u, "a": a, "y": 10 + 3 * a + f, "high": a + g > 0})


TABLE = table()


@cache
def fitted():
    return bw.Chain(order=list(TABLE), inference=bw.Posterior(30, 1), random_state=0).fit(TABLE)


def near():
    """A near lookup, formula and order, names that are withheld, indicators, and a late date."""
    rng = np.random.default_rng(0)
    is_typo, town = rng.random((3, N_ROWS)) < [[0.01], [0.2], [0.03]], rng.geometric(0.1, N_ROWS)
    day = pd.Timestamp("2020-02-03") + pd.to_timedelta(rng.integers(1100, size=N_ROWS), "D")
    a, b = rng.lognormal(3, 0.5, (2, N_ROWS)).round(1)
    columns = {
        "temp": rng.normal(np.cos(day.day_of_year / 58), 0.5).round(2),
        "day": day,
        "due": day + pd.to_timedelta(rng.geometric(0.2, N_ROWS) - 40 * is_typo[2], "D"),
        "town": [f"t{k}" for k in town],
        "state": [f"s{k}" for k in (town + is_typo[0]) % 4],
        "a": a,
        "b": b,
        "total": (a + b + is_typo[1] * rng.normal(0, 9, N_ROWS)).round(1),
    }
    return pd.DataFrame(columns).join(
        pd.get_dummies(rng.integers(4, size=N_ROWS), "is", drop_first=True)
    )


NEAR, SETTINGS = near(), {"order": ["temp"], "groups": None}


def test_each_link_is_a_variable_and_each_formula_a_deterministic():
    chain = bw.Chain().fit(table := WARD.drop(columns="end"))
    graph, links = chain.build_model(table), chain.links_.query("strength < inf")["column"]
    assert [rv.name for rv in graph.observed_RVs] == list(links)
    assert {rv.name for rv in graph.free_RVs} == {
        f"{c}::{v}" for c in links for v in ("histogram", "coef")
    }
    assert {"total", "bmi", "region"} & {variable.name for variable in graph.deterministics}


def test_forward_draws_keep_near_rules_as_often_as_real_rows():
    chain = bw.Chain(**SETTINGS, inference=bw.Posterior(10, 1), random_state=0).fit(NEAR)
    graph = chain.build_model(NEAR)
    assert {"town -> state", "total == a + b", "day <= due", "due - day", "season(day)"} <= {
        *graph.named_vars
    }
    drawn = ancestral(graph, chain.to_arviz())
    for kept in "abs(total - a - b) < 0.01", "is_1 + is_2 + is_3 <= 1":
        real = NEAR.select_dtypes(["number", bool]).astype(float).eval(kept).mean()
        assert drawn.rename(columns=lambda c: c.replace(" ", "_")).eval(
            kept
        ).mean() == pytest.approx(real, abs=0.03)


@pytest.mark.parametrize(("X", "settings"), [(WARD, {}), (NEAR, SETTINGS)], ids=["exact", "near"])
def test_the_fit_is_the_graphs_mode_and_score_samples_its_density(X, settings):
    chain = bw.Chain(**settings).fit(X)
    graph = chain.build_model(X)
    total = sum(graph.logp(graph.observed_RVs, sum=False)) + sum(graph.potentials) / len(X)
    point = [chain.params_[rv.name].values for rv in graph.free_RVs]
    assert_allclose(run_once(graph.value_vars, total)(*point), chain.score_samples(X), atol=1e-7)
    draws = (
        bw.Chain(**settings, inference=bw.Posterior(2000, 1), random_state=0)
        .fit(X)
        .to_arviz()
        .posterior
    )
    assert distance_from_mode(graph, chain.params_, draws) < 0.05


def test_the_picture_has_an_edge_from_each_column_to_those_that_read_it():
    source = pm.model_to_graphviz(fitted().build_model(TABLE)).source
    assert all(edge in source for edge in ("u -> a", "a -> y", "a -> high"))
    assert not any(edge in source for edge in ("a -> u", "y -> a", "high -> y"))


def test_pymcs_ancestral_sampling_agrees_with_sample():
    theirs = ancestral(fitted().build_model(TABLE), fitted().to_arviz())
    ours = pd.concat(fitted().sample(N_ROWS, random_state=seed) for seed in range(30)).astype(float)
    assert_allclose(theirs[list(TABLE)].corr(), ours.corr(), atol=0.04)
    assert theirs["a"].corr(theirs["y"]) == pytest.approx(TABLE["a"].corr(TABLE["y"]), abs=0.01)
    assert max(stats.ks_2samp(theirs[name], ours[name]).statistic for name in TABLE) < 0.03


def test_ancestral_rows_keep_the_rules():
    rules = ["total == room + drugs", "start < end", "first_birth if children > 0"]
    rows = WARD[["start", "end", "children", "first_birth", "room", "drugs", "total"]]
    chain = bw.Chain(rules=rules, inference=bw.Posterior(2, 1), random_state=0).fit(rows)
    rows = ancestral(chain.build_model(rows), chain.to_arviz())
    assert_allclose(rows["total"], rows["room"] + rows["drugs"], atol=0.011)
    assert (rows["end"] > rows["start"]).all()
    assert (rows["end"] - rows["start"]).median() == pytest.approx(7.5, abs=1.5)  # in days
    assert rows["first_birth"].isna().equals(rows["children"] == 0)


def test_the_prior_does_not_know_the_slope():
    with uncompiled():
        prior = pm.sample_prior_predictive(100, fitted().build_model(TABLE), random_seed=0)
    a, y = (prior.prior_predictive[name].to_numpy()[0] for name in "ay")
    assert np.mean(stats.pearsonr(a, y, axis=1).statistic) == pytest.approx(0, abs=0.25)


def test_an_intervention_moves_what_lies_after_it_and_nothing_before():
    graph, tree = fitted().build_model(TABLE), fitted().to_arviz()
    low, high = (ancestral(pm.do(graph, {"a": np.full(N_ROWS, a)}), tree) for a in (-1.0, 1.0))
    moved = high.mean() - low.mean()
    assert moved["y"] == pytest.approx(6, abs=0.25)
    assert moved["high"] == pytest.approx(stats.norm.cdf(1) - stats.norm.cdf(-1), abs=0.1)
    assert moved["u"] == pytest.approx(0, abs=0.05)
    assert fitted().expect("u", {"a": 1}) > 0.25  # whereas seeing it tells of u


def test_other_rows_can_be_set_or_observed():
    graph, tree, few = fitted().build_model(TABLE), fitted().to_arviz(), table(5) * 1.0
    expected = fitted().to_arviz(few, groups="log_likelihood").log_likelihood["joint"]

    def log_likelihood(graph):
        with uncompiled():
            found = pm.compute_log_likelihood(
                tree, model=graph, extend_inferencedata=False, progressbar=False
            )
        return sum(found.data_vars.values())

    cells = {f"{name}::observed": few[name] for name in few}
    pm.set_data(cells, other := graph.copy(), coords={"row": range(5)})
    assert_allclose(log_likelihood(other), expected)
    moved = TABLE.assign(a=TABLE["a"][::-1].to_numpy() / 100 + TABLE["a"])
    expected = fitted().to_arviz(moved, groups="log_likelihood").log_likelihood["joint"]
    assert_allclose(log_likelihood(pm.observe(graph, {"a": moved["a"].to_numpy()})), expected)


def test_nuts_agrees_with_laplace():
    rows = TABLE.loc[:200, ["a", "y", "high"]]
    fast, exact = (
        bw.Chain(order=list(rows), inference=inference, random_state=0)
        .fit(rows)
        .to_arviz()
        .posterior
        for inference in ("posterior", bw.NUTS(1500, 1, tune=300, progressbar=False))
    )
    for name in "y::coef", "high::coef", "y::histogram":
        sd = exact[name].std(("chain", "draw"))
        moved = fast[name].mean(("chain", "draw")) - exact[name].mean(("chain", "draw"))
        assert_allclose(moved / sd, 0, atol=0.2)
        assert_allclose(fast[name].std(("chain", "draw")) / sd, 1, atol=0.12)


def test_a_code_that_is_no_level_is_named():
    chain = bw.Chain(order=["high"], inference=bw.Posterior(2, 1)).fit(TABLE)
    graph = pm.do(chain.build_model(TABLE), {"high": np.full(N_ROWS, 2.0)})
    with pytest.raises(ValueError, match="'high' holds the codes 0 to 1"):
        ancestral(graph, chain.to_arviz())
