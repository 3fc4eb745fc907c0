"""A mean in proportion to an exposure: against a Poisson GLM, and against known truths."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bothways as bw
from tests.support import distance_from_mode, run_once

KINDS = {
    "poisson": lambda mean, rng: rng.poisson(mean),
    "gamma": lambda mean, rng: rng.poisson(mean * rng.gamma(0.7, 1 / 0.7, len(mean))),
    "lognormal": lambda mean, rng: rng.poisson(mean * rng.lognormal(-0.5, 1, len(mean))),
    "clustered": lambda mean, rng: rng.poisson(4 * rng.poisson(mean / 4)),
    "zeros": lambda mean, rng: rng.poisson(2 * mean) * rng.integers(2, size=len(mean)),
    "amounts": lambda mean, rng: rng.gamma(2 * rng.poisson(mean / 8) + 1e-300, 4),
}


def policies(kind="poisson", n=2000, rate=4.0, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "area": rng.choice(list("abc"), n)})
    X["years"] = rng.uniform(0.05, 1, n)
    mean = rate * X["years"] * np.exp(0.3 * X["age"] + 0.4 * (X["area"] == "b"))
    return X, KINDS[kind](mean.to_numpy(), rng), mean


@pytest.mark.parametrize(("n", "rate"), [(5000, 0.15), (300, 4), (1000, 3000)])
def test_rate_ratios_and_their_errors_are_a_poisson_glms(n, rate):
    X, y, _ = policies(n=n, rate=rate)
    model = bw.Regressor(exposure="years").fit(X, y)
    peer = smf.poisson("y ~ age + area", X.assign(y=y), exposure=X["years"]).fit(disp=0)
    changes = {"age": {"age": (0, 1)}} | {f"area[T.{k}]": {"area": ("a", k)} for k in "bc"}
    for term, change in changes.items():
        estimate, se = model.contrast(X, change, "ratio")[["estimate", "se"]].iloc[0]
        assert np.log(estimate) == pytest.approx(peer.params[term], abs=0.2 * peer.bse[term])
        assert se / estimate == pytest.approx(peer.bse[term], rel=0.08)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inference", ["map", bw.Posterior(50, 1)])
def test_the_mean_is_in_proportion_and_is_that_of_the_draws(kind, inference):
    X, y, _ = policies(kind)
    model, years = bw.Regressor(inference, 0, exposure="years").fit(X, y), [0, 0.01, 1, 2, 500]
    rows = pd.DataFrame({"age": 0, "area": "a", "years": years})
    assert_allclose(found := model.predict(rows), found[2] * rows["years"], rtol=1e-12, atol=0)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)
    ratio = model.contrast(X, {"years": (1, 30)}, "ratio")["estimate"].item()
    assert ratio == pytest.approx(30)
    if inference == "map":
        drawn = model.sample(rows.loc[rows.index.repeat(10000)], 0).reshape(5, -1)
        assert_allclose(drawn.mean(1), found, rtol=0.06, atol=0.01)
        assert_allclose(model.predict_cdf(rows, 3)[:, 0], (drawn <= 3).mean(1), atol=0.02)
        assert_allclose(model.explain(X[:5]).sum("term"), model.predict(X[:5]))


@pytest.mark.parametrize("kind", [*KINDS][1:])
def test_intervals_allow_for_overdispersion(kind):
    found, held = [], []
    for seed in range(30):
        X, y, _ = policies(kind, 800, seed=seed)
        model = bw.Regressor(exposure="years", groups=None).fit(X[:600], y[:600])
        found.append(model.contrast(X[:20], {"area": ("a", "b")}, "ratio").iloc[0])
        held.append(y[600:] <= model.predict_quantiles(X[600:], 0.95)[:, 0])
    found = pd.DataFrame(found)
    z = (np.log(found["estimate"]) - 0.4) / (found["se"] / found["estimate"])
    assert 0.005 < stats.chi2.cdf(z @ z, len(z)) < 0.995
    assert 0.935 < np.mean(held) < 0.975


@pytest.mark.parametrize("kind", ["poisson", "zeros", "amounts"])
def test_the_fit_is_the_graphs_mode_and_is_stored_whole(kind, tmp_path):
    X, y, _ = policies(kind, 600)
    X.loc[0, "years"], y[0] = 0, 0
    model = bw.Regressor(exposure="years").fit(X, y)
    graph, point = model.build_model(X, y), [model.params_[n].values for n in ("histogram", "coef")]
    logp = run_once(graph.value_vars, graph.logp(graph["y"], sum=False)[0])
    assert_allclose(logp(*point) * model._state.unit, model.log_prob(X, y), atol=1e-6)
    tree = bw.Regressor(bw.Posterior(250, 2), 0, exposure="years").fit(X, y).to_arviz(X, y)
    assert distance_from_mode(graph, model.params_, tree.posterior) < 0.02
    assert "coef[log rate: age]" in az.summary(tree, var_names="coef").index
    assert tree.posterior_predictive["y"].mean() == pytest.approx(y.mean(), rel=0.05)
    model.save(tmp_path / "m.nc")
    assert_array_equal(bw.load(tmp_path / "m.nc").predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize("inference", ["map", bw.Posterior(100, 1)])
def test_a_new_group_has_the_mean_and_the_spread_of_all(inference):
    X, _, mean = policies(n=3000)
    rng, X["fleet"] = np.random.default_rng(1), np.arange(3000) % 150
    y = rng.poisson(mean * np.exp(0.6 * stats.zscore(rng.normal(size=150)))[X["fleet"]])
    model = bw.Regressor(inference, 0, exposure="years", groups="fleet").fit(X, y)
    assert model.params_["group_sd"].item() == pytest.approx(0.6, rel=0.1)
    assert model.predict(new := X.assign(fleet=np.nan)).mean() == pytest.approx(y.mean(), rel=0.04)
    assert 0.89 < np.mean(y <= model.predict_quantiles(new, 0.9)[:, 0]) < 0.95


def test_a_duration_serves_as_the_exposure():
    X, y, _ = policies(n=300)
    days = np.ceil(365 * X["years"])
    each = (X.assign(years=years) for years in (days, pd.to_timedelta(days, "D")))
    assert_allclose(*(bw.Regressor(exposure="years").fit(X, y).predict(X) for X in each), rtol=1e-5)


@pytest.mark.parametrize(("value", "fault"), [(-1, "a negative value"), (np.nan, "a gap")])
def test_an_exposure_that_is_negative_or_a_gap_is_refused(value, fault):
    X, y, _ = policies(n=100)
    model, bad = bw.Regressor(exposure="years").fit(X, y), X.copy()
    bad.loc[7, "years"] = value
    for call in (lambda: model.fit(bad, y), lambda: model.predict(bad)):
        with pytest.raises(ValueError, match=f"column 'years', holds {fault}"):
            call()


def test_what_cannot_be_in_proportion_is_refused():
    X, y, _ = policies(n=100)
    fit = bw.Regressor(exposure="years").fit
    for call, message in [
        (lambda: fit(X, y - 1), "must not be negative"),
        (lambda: fit(X.assign(years=X["years"].round()), y), "is 0 in a row whose y is not"),
        (lambda: fit(X, 0 * y), "no rate to learn"),
        (lambda: fit(X, y, censored=y > 3), "do not go together"),
        (lambda: fit(X.drop(columns="years"), y), "exposure is given for column 'years'"),
        (lambda: bw.Regressor(exposure="area").fit(X, y), "numbers or durations"),
        (lambda: bw.Regressor(exposure=X["years"]).fit(X, y), "must name a column"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("seed", range(10))
def test_few_claims_add_up_to_about_their_total(seed):
    X, y, _ = policies("amounts", 600, rate=0.2, seed=seed)
    assert 0.75 < bw.Regressor(exposure="years").fit(X, y).predict(X).sum() / y.sum() < 1.33
