"""Graphs read as the model, obey `pm.do` and `pm.set_data`, and their draws come back."""

import re
from functools import partial

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import bothways as bw
from bothways._util.symbolic import interpret
from bothways.families import Gaussian, Multinomial, Poisson, Table
from tests.support import UNREWRITTEN, credit_table, emails, hide, mixed_table

X, y = mixed_table(60)
NUMBERS, WEIGHT = X[["length", "mass"]], np.arange(60) % 3 + 1
WORDS = X[["island", "ringed"]].assign(u=WEIGHT, v=WEIGHT[::-1], w=np.arange(60) % 5)
JOINED = {("island", "ringed"): Table(), ("u", "v"): Multinomial(), "w": Poisson()}
CREDIT, STATUS = credit_table(150)
CREDIT = CREDIT[["age", "job"]].assign(branch=np.arange(150) % 70)
FEW = {"inference": bw.Posterior(300, 1), "random_state": 0}
UNCOMPILED = {"compile_kwargs": {"mode": UNREWRITTEN}, "random_seed": 0}
CASES = {  # the estimator, its rows, and the distributions that its graph shows
    "Bernoulli": (bw.BernoulliNB(), emails(), {"x": "Bernoulli", "y": "Categorical"}),
    "LDA": (
        bw.LinearDiscriminantAnalysis(),
        (NUMBERS, y),
        {"x": "MultivariateNormal", "standard_precision": "Wishart"},
    ),
    "QDA, gaps": (
        bw.QuadraticDiscriminantAnalysis(4),
        (hide(NUMBERS, 0.1), y),
        {"x": "MaskedMultivariateNormal"},
    ),
    "mixed, gaps, weights": (
        bw.NaiveBayes(),
        (hide(X, 0.1), y, WEIGHT),
        {"x_categorical": "WeightedMaskedCategorical", "level_probability": "RaggedDirichlet"},
    ),
    "joined": (
        bw.NaiveBayes(families=JOINED),
        (WORDS, y),
        {"x_table": "Table", "x_multinomial": "Multinomial"},
    ),
    "trees": (bw.MixtureOfTrees(2, 3), (hide(X, 0.1), y), {"x": "MaskedMixture"}),
    "density": (bw.Density(Gaussian()), (NUMBERS, None), {"x": "Normal"}),
    "logistic": (bw.LogisticRegression(), (X, y == "auk"), {"y": "Bernoulli"}),
    "softmax, weights": (bw.LogisticRegression(), (X, y, WEIGHT), {"y": "WeightedCategorical"}),
    "smooth, groups": (
        bw.LogisticRegression(smooth=True, groups="branch"),
        (CREDIT, STATUS),
        {"y": "Bernoulli", "group_sd": "HalfNormal"},
    ),
    "regressor, weights": (
        bw.Regressor(),
        (X.drop(columns="mass"), X["mass"], WEIGHT),
        {"coef": "Normal"},
    ),
    "chain": (bw.Chain(), (X, None), {"island": "TiltedHistogram"}),
}
every_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Pareto k", "ignore:.*link to a BLAS"
)


def posterior(name):
    estimator, rows, _ = CASES[name]
    return clone(estimator).set_params(**FEW).fit(*rows), rows


def log_likelihood(graph):
    point = [np.asarray(v) + 0.1 for v in bw._util.symbolic.starting_values(graph)]
    return interpret(graph.value_vars, graph.datalogp, once=True)(*point)


@every_case
def test_a_graph_names_its_distributions(name):
    estimator, rows, expected = CASES[name]
    text = estimator.build_model(*rows).str_repr()
    assert all(f"{variable} ~ {shown}(" in text for variable, shown in expected.items()), text
    assert "CustomDist" not in text
    assert ("seen" in text) == bool(rows[0].isna().any(axis=None))


@every_case
def test_every_public_parameter_moves_the_likelihood(name):
    estimator, rows, _ = CASES[name]
    model = clone(estimator).fit(*rows)
    graph = model.build_model(*rows)
    for variable, value in model.params_.items():
        values = value.to_numpy().reshape(interpret([], graph[variable].shape, once=True)())
        other = 0.9 * values + (0.1 * np.arange(values.size) if "::" in variable else 0)
        if values.ndim and re.search("_probability|_at_mean|share|weight", variable):
            other = values + 0.1 * values.min() * np.pad([1, -1], (0, values.shape[-1] - 2))
        one, two = (log_likelihood(pm.do(graph, {variable: v.copy()})) for v in (values, other))
        assert one != pytest.approx(two, rel=1e-9), variable


@every_case
def test_new_data_give_the_graph_of_those_rows(name):
    model, rows = posterior(name)
    part = [None if own is None else own[: len(own) * 2 // 3] for own in rows]
    graph, other = model.build_model(*rows), model.build_model(*part)
    assert all(graph.named_vars_to_dims[data.name][0] == "row" for data in graph.data_vars)
    data = {data.name: data.get_value() for data in other.data_vars}
    pm.set_data(data, graph, coords={"row": other.coords["row"]})
    assert log_likelihood(graph) == pytest.approx(log_likelihood(other))
    drawn = pm.sample_posterior_predictive(
        model.to_arviz().isel(draw=slice(5)), graph, progressbar=False, **UNCOMPILED
    ).posterior_predictive
    assert drawn.sizes["row"] == len(part[0])
    assert all(np.isfinite(values).all() for values in drawn.values())


def test_gaps_are_observed_as_gaps():
    estimator, rows, _ = CASES["QDA, gaps"]
    drawn = pm.sample_prior_predictive(2, estimator.build_model(*rows), **UNCOMPILED)
    assert_array_equal(drawn.observed_data["x"], rows[0])


@pytest.mark.parametrize("name", ["logistic", "smooth, groups"])
def test_the_fits_draws_mean_the_same_in_the_graph_of_other_rows(name):
    model, (table, labels) = posterior(name)
    rows = np.tile(table.iloc[:, 0].argsort()[:15], 10)
    graph = model.build_model(table.iloc[rows], labels.iloc[rows])
    drawn = pm.sample_posterior_predictive(model.to_arviz(), graph, progressbar=False, **UNCOMPILED)
    expected = model.predict_proba(table.iloc[rows])[:, 1]
    shares = drawn.posterior_predictive["y"].values.reshape(-1, 15).mean(0)
    assert_allclose(shares, expected[:15], atol=0.04)  # four standard errors of 3,000 draws


@pytest.mark.parametrize(
    "other", [X.assign(island=["moon", "east"] * 30), NUMBERS, X.assign(new=WEIGHT)]
)
@pytest.mark.parametrize("model", [bw.NaiveBayes(), bw.LogisticRegression()])
def test_other_columns_or_new_levels_get_a_fresh_graph(model, other):
    with pytest.warns(UserWarning, match="fresh one.*('moon'|'island'|'new')"):
        graph = clone(model).fit(X, y).build_model(other, y)
    assert graph.coords == model.build_model(other, y).coords


@every_case
def test_a_models_own_draws_come_back(name, tmp_path):
    model, rows = posterior(name)
    tree, mode = model.to_arviz(), clone(model).set_params(inference="map").fit(*rows)
    mode.with_posterior(tree).save(tmp_path / "given.nc")
    given = bw.load(tmp_path / "given.nc")
    assert (given.engine_, mode.engine_ != "given") == ("given", True)
    xr.testing.assert_allclose(given.to_arviz(*rows).posterior["draw"], tree.posterior["draw"])
    free = [rv.name for rv in model.build_model(*rows).free_RVs]
    shuffled = tree.posterior.to_dataset()[free].transpose()
    shuffled = shuffled.isel({d: slice(None, None, -1) for d in shuffled.dims if d != "draw"})
    xr.testing.assert_allclose(mode.with_posterior(shuffled).params_, given.params_)
    if hasattr(model, "predict_interval"):
        assert_allclose(given.predict_interval(rows[0]), model.predict_interval(rows[0]))
    if hasattr(model, "impute"):
        assert_allclose(given.score_samples(rows[0]), model.score_samples(rows[0]), atol=0.5)
        assert given.impute(rows[0]).notna().all(axis=None)


def test_draws_that_do_not_fit_are_named():
    model = posterior("Bernoulli")[0]
    draws = model.to_arviz().posterior.to_dataset()
    for spoilt, cause in [
        (draws.drop_vars("probability"), "lacks the variable 'probability'"),
        (draws.assign_coords(feature=["gratis", "prize"]), "'feature' of 'probability'.*'prize'"),
        (draws.rename(feature="word"), "'probability' has the dimensions"),
        (draws.isel(chain=0), "'chain'"),
        (draws.where(draws["draw"] > 0), "not all finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.with_posterior(spoilt)


@pytest.mark.parametrize("name", ["QDA, gaps", "logistic"])
def test_loo_reuses_draws_of_the_same_rows_only(name, monkeypatch):
    model, (table, labels) = posterior(name)
    expected = bw.loo(clone(model), table, labels).elpd
    monkeypatch.setattr(type(model), "fit", lambda *_: 1 / 0)
    assert bw.loo(model, table, labels).elpd == expected
    for changed in (model, table[1:], labels[1:]), (model, table, np.roll(labels, 1)):
        with pytest.raises(ZeroDivisionError):
            bw.loo(*changed)
    with pytest.raises(ZeroDivisionError):
        bw.loo(model.set_params(alpha=9), table, labels)


def test_each_column_gets_its_own_variables():
    model, rows = posterior("mixed, gaps, weights")
    tree, plain = model.to_arviz(*rows, by_column=True), model.to_arviz(*rows)
    assert_array_equal(
        tree.posterior["mean_mass"], plain.posterior["mean"].sel(gaussian_feature="mass")
    )
    assert not [name for name in tree.posterior.data_vars if name.startswith("standard_")]
    assert_array_equal(tree.observed_data["mass"], rows[0]["mass"].dropna())
    for group in "observed_data", "posterior_predictive", "prior_predictive":
        assert set(tree[group].data_vars) == {*X, "y"}
        assert tree[group]["island"].dtype.kind == "i"


def test_the_prior_predictive_follows_the_prior():
    model = bw.BernoulliNB(inference=bw.Posterior(2000, 1), random_state=0).fit(*emails())
    drawn = model.to_arviz(*emails()).prior_predictive
    # Under Dirichlet(1), every number of spam among twelve is as likely as any other.
    assert_allclose(np.bincount(drawn["y"].sum("row")[0]) / 2000, 1 / 13, atol=0.025)
    assert drawn["x"].mean() == pytest.approx(0.5, abs=0.02)
    flat = bw.GaussianNB(0, inference="posterior").fit(NUMBERS, y)
    assert "prior_predictive" not in flat.to_arviz(NUMBERS, y).children


@pytest.mark.parametrize("labels", [y, y == "auk"])
def test_a_normal_coef_prior_keeps_newtons_method(labels):
    table = (NUMBERS - NUMBERS.mean() + 100) / NUMBERS.std()
    mu = np.array([[1, -2], [0, 0.5], [0.3, 0.3]])[0 if labels.dtype == bool else slice(None)]
    fast, slow = (
        bw.LogisticRegression(coef_prior=partial(prior, mu=mu, sigma=[0.3, 2])).fit(table, labels)
        for prior in (pm.Normal, partial(pm.StudentT, nu=1e8))
    )
    assert (fast.engine_, slow.engine_) == ("newton", "find-map")
    xr.testing.assert_allclose(fast.params_, slow.params_, rtol=2e-3, atol=1e-3)
    sampled = clone(fast).set_params(inference="posterior", random_state=0).fit(table, labels)
    if labels.dtype != bool:  # no data bear on the mean over the classes
        common = sampled.to_arviz().posterior["coef"].mean("class")
        assert_allclose(common.std(["chain", "draw"]), np.array([0.3, 2]) / 3**0.5, rtol=0.05)


def test_changed_settings_give_their_own_graph():
    X, y = mixed_table(30)
    model = bw.LogisticRegression(class_weight={"auk": 2}).fit(X, y)
    model.class_weight["auk"] = 50
    assert model.build_model(X, y)["row_weight"].get_value().max() == 50
