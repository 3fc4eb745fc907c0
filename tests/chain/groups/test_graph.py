"""A chain of groups is a hierarchical graph."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone

import bothways as bw
from bothways._chain.groups.fitting import Fitting
from bothways._regression.terms import Bases
from bothways._util.symbolic import interpret
from tests.chain.groups.support import clusters, pupils, visits
from tests.support import run_once, uncompiled

SCHOOLS = clusters(np.random.default_rng(0).integers(2, 12, 200))


def test_group_sd_and_its_error_are_a_mixed_models():
    chain = bw.Chain(groups="school", inference="posterior", random_state=0).fit(SCHOOLS)
    draws = chain.to_arviz().posterior["score::group_sd"]
    theirs = smf.mixedlm("score ~ 1", SCHOOLS, groups="school").fit()
    sd = theirs.cov_re.iloc[0, 0] ** 0.5
    assert draws.mean() == pytest.approx(sd, rel=0.04)
    assert draws.std() == pytest.approx(theirs.bse_re.iloc[0] / (2 * sd), rel=0.25)
    again = chain.with_posterior(chain.to_arviz())
    assert_allclose(again.params_["score::group_sd"], draws.mean())


def test_each_depth_has_its_group_sd():
    X = pupils(200)[["school", "pupil", "score"]]
    found = bw.Chain(groups=["school", "pupil"]).fit(X).params_
    assert [found["score::group_sd"], found["score, school::group_sd"]] == pytest.approx(
        [1, 1], abs=0.12
    )


def at(chain, graph, effects):
    values = {rv.name: chain.params_.get(rv.name, effects) for rv in graph.free_RVs}
    logs = {name: name.endswith("group_sd") for name in values}
    return [np.log(np.asarray(v)) if logs[name] else np.asarray(v) for name, v in values.items()]


def test_score_samples_is_the_graphs_density_with_the_effect_integrated_out():
    chain = bw.Chain(groups="school").fit(clusters([5] * 200))
    X = SCHOOLS.drop_duplicates("school")[:4]
    graph, grid = chain.build_model(X), np.linspace(-6, 6, 241)
    terms = graph.logp([graph["score"], graph["score::group"]], sum=False)
    density = run_once(graph.value_vars, sum(terms))
    each = np.exp([density(*at(chain, graph, np.full(4, effect))) for effect in grid])
    assert_allclose(chain.score_samples(X), np.log(integrate.trapezoid(each.T, grid)), atol=0.06)


def test_the_graphs_gradient_by_the_effects_is_right_where_they_are_far_from_normal():
    rng, X = np.random.default_rng(0), SCHOOLS.copy()
    X["score"] = rng.random(len(X)) < rng.choice([0.03, 0.97], 200)[X["school"]]
    chain = bw.Chain(groups="school").fit(X)
    graph, effects = chain.build_model(X), rng.uniform(-0.4, 0.4, 200)
    names = [rv.name for rv in graph.free_RVs]
    both = run_once(graph.value_vars, [graph.logp(), graph.dlogp([graph["score::group"]])])
    step, gradient = 1e-6 * rng.normal(size=200), both(*at(chain, graph, effects))[1]
    ends = [both(*at(chain, graph, effects + side * step))[0] for side in (1, -1)]
    assert np.subtract(*ends) / 2 == pytest.approx(gradient @ step, rel=1e-4)
    assert {"score::group", "score::group_sd"} <= set(names)

    state = chain._state.alone
    (j,) = state.links.effects
    link = state.links.linked[j]
    own = link.at(Bases(np.zeros((200, j + 1))), state.typical[j])
    theirs = run_once(graph.value_vars, graph.logp(graph["score::group"], sum=False)[0])
    assert link.n_cells > 1
    assert_allclose(theirs(*at(chain, graph, effects)), own.log_density(effects), atol=1e-8)


def test_the_gradient_of_an_effects_likelihood_is_right():
    X = SCHOOLS.assign(own=SCHOOLS["school"] % 7, score=np.exp(SCHOOLS["school"] % 2 * 3) - 9)
    state = (
        bw.Chain(groups="school").fit(X.assign(score=X["score"] + SCHOOLS["score"]))._state.alone
    )
    (j,), rng = state.links.effects, np.random.default_rng(0)
    rows = rng.integers(7, size=(50, j + 1)) * 1.0
    likelihood = state.links.linked[j].likelihood(Bases(rows), 4 * rng.normal(size=50), np.ones(50))
    point = state.typical[j][0] + 0.1 * rng.normal(size=state.typical[j].size)
    steps = 1e-6 * np.eye(len(point))
    rises = [likelihood.gradient(point + e)[0] - likelihood.gradient(point - e)[0] for e in steps]
    assert_allclose(likelihood.gradient(point)[1], np.array(rises) / 2e-6, rtol=1e-4, atol=1e-5)


def test_setting_group_sd_moves_the_spread_of_new_groups():
    chain = bw.Chain(groups="school").fit(SCHOOLS)
    graph = chain.build_model(SCHOOLS)
    fixed = {
        rv.name: chain.params_[rv.name].values for rv in graph.free_RVs if rv.name in chain.params_
    }
    with uncompiled():
        model = pm.do(graph, fixed | {"score::group_sd": 0.2})
        effects, scores = pm.draw([model["score::group"], model["score"]], random_seed=0)
    assert stats.kstest(effects - effects.mean(), stats.norm(0, 0.2).cdf).pvalue > 0.01
    assert scores.std() == pytest.approx(1.02, abs=0.07)


def test_a_history_has_links_from_the_row_before():
    X = visits(80, 4)
    chain = bw.Chain(groups="patient", time="year").fit(X)
    graph = chain.build_model(X)
    assert {"previous(sbp)", "sbp::next", "sbp", "sbp::group"} <= graph.named_vars.keys()
    assert [len(graph.coords[dim]) for dim in ("patient::index", "row", "following")] == [
        80,
        320,
        240,
    ]
    point = at(chain, graph, np.zeros(80))
    terms = run_once(graph.value_vars, graph.logp(sum=False))(*point)
    assert all(np.isfinite(term).all() for term in terms)
    assert "previous(sbp)" in chain.links_.set_index("column").loc["sbp", "given"]


@pytest.mark.parametrize("time", [None, "year"])
def test_given_its_draw_of_the_effects_the_fit_is_the_graphs_mode(time, monkeypatch):
    X, fittings, run = visits(150, 4)[["patient", "year", "sex", "sbp"]], [], Fitting.run
    monkeypatch.setattr(Fitting, "run", lambda f, *a, **k: fittings.append(f) or run(f, *a, **k))
    chain = bw.Chain(groups="patient", time=time).fit(X := X if time else X.drop(columns="year"))
    draws = (
        clone(chain).set_params(inference=bw.Posterior(500, 1), random_state=0).fit(X).to_arviz()
    )
    (j,), heads = chain._state.alone.links.effects, fittings[0].nesting.heads(0)
    graph = chain.build_model(X)
    point = at(chain, graph, fittings[0].X[heads, j])
    # With a time, a row alone learns from rows that the graph gives another draw.
    for name in "sbp::group_coef", "sbp::next::coef" if time else "sbp::coef":
        gradient = interpret(graph.value_vars, graph.dlogp([graph[name]]))(*point)
        own = draws.posterior[name].to_numpy()[0]
        assert np.abs(np.cov(own.T) @ gradient / own.std(0)).max() < 0.2
