"""A Regressor is its PyMC graph, wherever its rows lie and however it is stored."""

import pickle

import arviz as az
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, ShuffleSplit
from sklearn.pipeline import make_pipeline

import bothways as bw
from bothways._link import fitting
from bothways._regression.hessian import Hessian
from bothways._regression.smoothing import rough_laplace
from bothways._util.symbolic import interpret

KINDS = ["loose", "tight", "heaped", "levels", "dates"]


def table(kind, n=500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "z": rng.random(n)})
    y = np.sin(X["x"]) + (X["g"] == "a") + rng.normal(0, 2 if kind == "loose" else 0.3, n)
    X.loc[::9, "z"] = np.nan
    if kind == "heaped":
        y = np.exp(y).round(1) * (rng.random(n) < 0.7)
    if kind == "levels":
        X["many"] = pd.Categorical(np.arange(n) % 150)
        y += rng.normal(size=150)[np.arange(n) % 150]
    if kind == "dates":
        X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
        y = X["day"] + pd.to_timedelta((5 * y).round() + 9 * (X["day"].dt.day_of_week == 2), "D")
    return X, y


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_the_graphs_mode_and_log_prob_its_likelihood(kind):
    X, y = table(kind)
    model = bw.Regressor().fit(X, y)
    graph, point = model.build_model(X, y), [model.params_[n].values for n in ("histogram", "coef")]
    outputs = [graph.logp(graph["y"], sum=False)[0], graph.dlogp(), graph.logp()]
    at = interpret(graph.value_vars, outputs)
    each, slope, top = at(*point)
    assert_allclose(each, model.log_prob(X, y), atol=1e-8)
    # No step along the gradient gains anything.
    steps = np.split(slope / np.linalg.norm(slope), [len(point[0])])
    for length in np.geomspace(1e-7, 1, 15):
        assert at(*(p + length * s for p, s in zip(point, steps, strict=True)))[2] < top + 1e-6
    assert_allclose(
        interpret((fresh := bw.Regressor().build_model(X, y)).value_vars, fresh.logp())(*point), top
    )


def test_the_graph_is_readable_and_draws_values():
    X, y = table("heaped")
    graph = bw.Regressor().build_model(X, y)
    assert set(graph.named_vars) == {"histogram", "coef", "x", "y_observed", "y"}
    assert {"location: x", "heap 1: g=a", "location: z is missing"} <= set(graph.coords["term"])
    assert "TiltedHistogram" in pm.model_to_graphviz(graph).source
    drawn = interpret([], graph["y"])()
    assert_allclose(drawn, drawn.round(1).clip(0))


@pytest.mark.parametrize("kind", ["loose", "tight"])
def test_nuts_agrees_with_laplace(kind):
    X, y = table(kind, 300)
    fast = bw.Regressor("posterior", 0).fit(X, y)
    exact = bw.Regressor(bw.NUTS(2000, 2, progressbar=False), 0).fit(X, y)
    assert (fast.engine_, exact.engine_) == ("laplace", "nuts")
    ours, theirs = (m.to_arviz().posterior["coef"] for m in (fast, exact))
    sd = theirs.std(("chain", "draw"))
    assert_allclose(
        (ours.mean(("chain", "draw")) - theirs.mean(("chain", "draw"))) / sd, 0, atol=0.2
    )
    assert_allclose(ours.std(("chain", "draw")) / sd, 1, atol=0.12)


@pytest.mark.parametrize("kind", ["tight", "dates"])
def test_arviz_and_given_draws(kind):
    X, y = table(kind, 200)
    model = bw.Regressor(bw.Posterior(100, 2), 0).fit(X, y)
    assert "Laplace" in str(model)
    tree = model.to_arviz(X, y)
    assert set(tree.children) >= {"posterior", "log_likelihood", "posterior_predictive", "prior"}
    assert abs(np.sign(tree.posterior_predictive["y"] - tree.observed_data["y"]).mean()) < 0.1
    assert np.log(np.exp(tree.log_likelihood["y"]).mean(("chain", "draw"))).mean() == pytest.approx(
        model.log_prob(X, y).mean(), abs=0.01
    )
    assert len(az.summary(tree, var_names="coef")) == tree.posterior.sizes["term"]
    given = bw.Regressor().fit(X, y).with_posterior(tree)
    assert given.engine_ == "given"
    assert_allclose(given.log_prob(X, y), model.log_prob(X, y))


@pytest.mark.parametrize("inference", ["map", bw.Posterior(50, 2)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_gives_the_same_answers(kind, inference, tmp_path):
    X, y = table(kind)
    (model := bw.Regressor(inference, 0).fit(X, y)).save(tmp_path / "model.nc")
    for other in bw.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict(X), model.predict(X))
        assert other.sample(X, 0).equals(model.sample(X, 0))
        assert other.contrast(X, {"x": (0, 1)}).equals(model.contrast(X, {"x": (0, 1)}))
        assert str(other) == str(model)


def test_dask_gives_the_answers_of_memory():
    X, y = table("heaped")
    parts = dd.from_pandas(X.assign(y=y), npartitions=3)
    model, expected = bw.Regressor().fit(parts[list(X)], parts["y"]), bw.Regressor().fit(X, y)
    assert_allclose(model.predict(parts).compute(), expected.predict(X))
    assert_allclose(model.predict_interval(parts), expected.predict_interval(X))


@pytest.mark.parametrize("kind", ["loose", "tight"])
@pytest.mark.parametrize("spread", [False, True])
def test_rows_beyond_the_study_still_count(kind, spread, monkeypatch):
    X, y = table(kind, 8000)
    whole = bw.Regressor().fit(X, y).contrast(X, {"g": ("b", "a")}).iloc[0]
    monkeypatch.setattr(fitting, "_MOST_ROWS", 1000)
    data = [dd.from_pandas(part, npartitions=2) if spread else part for part in (X, y)]
    found = bw.Regressor().fit(*data).contrast(X, {"g": ("b", "a")}).iloc[0]
    assert_allclose(found, whole, atol=0.3 * (whole["upper"] - whole["lower"]))


def test_searches_and_comparisons_prefer_the_columns_that_matter():
    X, y = table("tight")
    blind = make_pipeline(make_column_transformer(("passthrough", ["z"])), bw.Regressor())
    search = GridSearchCV(
        blind,
        {"columntransformer__transformers": [[("c", "passthrough", [c])] for c in "zx"]},
        cv=3,
    )
    assert search.fit(X, y).best_index_ == 1
    assert list(bw.compare({"blind": blind, "all": bw.Regressor()}, X, y).index) == ["all", "blind"]


def test_a_centre_is_left_out():
    X, y = table("tight")
    found = bw.loo(bw.Regressor(), X[["x"]], y, folds=LeaveOneGroupOut(), groups=X["g"])
    held = X["g"] == "a"
    expected = (
        bw.Regressor().fit(X.loc[~held, ["x"]], y[~held]).log_prob(X.loc[held, ["x"]], y[held])
    )
    assert_allclose(found.elpd_i[held.to_numpy()], expected)
    assert bw.loo(bw.Regressor(), X[["x"]], y, groups=X["g"]).elpd == pytest.approx(found.elpd)
    with pytest.raises(ValueError, match="no row twice"):
        bw.loo(bw.Regressor(), X, y, folds=ShuffleSplit(5, test_size=0.5))


def test_a_hessian_that_rounding_made_indefinite_still_gives_a_step():
    collinear = 1e5 * np.array([[1, 1 + 3e-5], [1 + 3e-5, 1]])
    curvature = Hessian(collinear, np.zeros((0, 1, 2)), np.zeros((0, 1, 1)))
    laplace = rough_laplace(curvature, np.ones(2))
    assert_allclose(laplace.solve(np.full(2, 2e5)), 1, rtol=1e-3)
