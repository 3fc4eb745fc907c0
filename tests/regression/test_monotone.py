"""Monotone effects hold for every row and draw, and are the mode of their graph."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit

import bothways as bw
from bothways._regression.hessian import Hessian
from bothways._regression.laplace import Laplace
from bothways._regression.newton import descend
from bothways._regression.signs import Signs
from bothways._regression.terms import Bases
from tests.support import run_once

pytestmark = pytest.mark.filterwarnings("ignore:.*last follow-up")

GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
SIGNS = {"debt": 1, "age": -1, "grade": 1}
GRIDS = {
    "debt": np.append(np.linspace(-5, 8, 60), 1e4),
    "age": np.linspace(-50, 200, 60),
    "grade": pd.Categorical(GRADES.categories, dtype=GRADES),
}
OUTCOMES = {
    "loose": lambda f, e: f + 4 * e,
    "tight": lambda f, e: f + 0.2 * e,
    "skewed": lambda f, e: np.exp(f / 2 + 0.3 * e),
    "bounded": lambda f, e: expit(f + 0.2 * e**3),
    "zeros": lambda f, e: (f + 0.3 * e).clip(0).round(1),
    "few": lambda f, e: (f + e).clip(-1, 1).round(),
}


def loans(n=600):
    """Rows whose effects go both ways, and depend on each other."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.lognormal(0, 0.7, n), "age": rng.uniform(20, 80, n)})
    X["grade"] = pd.Categorical(rng.choice(GRADES.categories, n), dtype=GRADES)
    X["z"], X["branch"] = rng.normal(size=n), np.arange(n) % 30
    f = np.log(X["debt"]) * (1 + X["z"]) + np.sin(X["age"] / 6) - X["age"] / 30 + 1.5
    f += (X["grade"] == "mid") + 2 * X["z"] + 0.5 * rng.normal(size=30)[X["branch"]]
    X.loc[::11, "debt"] = np.nan
    return X, f, rng.normal(size=n)


def assert_monotone(answer, X):
    """Check each column, beside usual and far values of the others."""
    rows = pd.concat([X[:4], X[:2].assign(z=[-30, 30], age=[0, 150])], ignore_index=True)
    for column, grid in GRIDS.items():
        along = rows.loc[rows.index.repeat(len(grid))].assign(**{column: [*grid] * len(rows)})
        found = np.reshape(answer(along.astype({"grade": GRADES})), (len(rows), len(grid), -1))
        rise = np.nan_to_num(SIGNS[column] * np.diff(found, axis=1))
        assert (rise >= -1e-12 * np.abs(np.nan_to_num(found[:, 1:]))).all()
        assert rise.max() > 0 or column == "grade"


@pytest.mark.parametrize("inference", ["map", bw.Posterior(20, 1)])
@pytest.mark.parametrize("kind", [*OUTCOMES, "censored", "exposure", "groups"])
def test_a_regressors_means_and_quantiles_keep_their_signs(kind, inference):
    (X, f, e), given = loans(), {}
    y = OUTCOMES.get(kind, OUTCOMES["skewed"])(f, e)
    model = bw.Regressor(inference, 0, groups=None, monotone=SIGNS)
    if kind == "censored":
        y, given = y.clip(upper=2), {"censored": y > 2}
    if kind == "exposure":
        X["years"] = np.exp(e)
        y, model.exposure = np.random.default_rng(0).poisson(y * X["years"]), "years"
    model.set_params(groups="branch" if kind == "groups" else None).fit(X, y, **given)
    assert_monotone(model.predict, X)
    assert_monotone(lambda rows: model.predict_quantiles(rows, [0.05, 0.5, 0.95]), X)
    state = model._state

    def of_draws(rows):
        draws = state.link.each(Bases(np.vstack(model._blocks(rows))), state.points)
        return np.transpose([draw.mean() for draw in draws])

    assert_monotone(of_draws, X)


@pytest.mark.parametrize("inference", ["map", bw.Posterior(100, 1)])
@pytest.mark.parametrize("groups", [None, "branch"])
def test_a_logistic_regressions_probabilities_keep_their_signs(inference, groups, tmp_path):
    X, f, e = loans()
    settings = {"inference": inference, "random_state": 0, "groups": groups}
    model = bw.LogisticRegression(smooth=True, monotone=SIGNS, **settings).fit(X, f > e)
    assert_monotone(lambda rows: model.predict_proba(rows)[:, 1], X)
    assert model.score(X, f > e) > 0.8
    assert {*SIGNS} <= {*model.explain(X[:2])["term"].values}
    assert (np.diff(bw.plots.effect(model, X, "age").lines[0].get_ydata()) < 1e-12).all()
    if inference != "map":
        assert_monotone(lambda rows: model.predict_interval(rows).values[:, 1], X)
        coef = model.to_arviz(X, f > e).posterior["coef"]
        assert (coef.sel(term=coef["term"].str.contains("age")) <= 0).all()
    model.save(tmp_path / "m.nc")
    assert_array_equal(bw.load(tmp_path / "m.nc").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("truth", [np.tanh, lambda x: 0 * x, lambda x: x / 2, np.sign])
def test_a_true_constraint_costs_no_accuracy(truth):
    X = np.random.default_rng(0).normal(size=(1500, 2))
    x, f = X[:, :1], truth(X[:, 0])
    free, held = (bw.Regressor(monotone=m).fit(x, f + X[:, 1]).predict(x) for m in (None, {0: 1}))
    assert np.std(held - f) < np.std(free - f) + 0.02
    chance, y = expit(f), np.random.default_rng(1).random(1500) < expit(f)
    models = (bw.LogisticRegression(smooth=True, monotone=m).fit(x, y) for m in (None, {0: 1}))
    free, held = (model.predict_proba(x)[:, 1] for model in models)
    assert np.std(held - chance) < np.std(free - chance) + 0.005


@pytest.mark.parametrize("kind", ["loose", "bounded"])
def test_the_fit_is_the_mode_of_a_graph_with_half_normal_priors(kind, tmp_path):
    X, f, e = loans()
    model = bw.Regressor(groups=None, monotone=SIGNS).fit(X, y := OUTCOMES[kind](f, e))
    graph = model.build_model(X, y)
    start = graph.initial_point().values()
    assert np.isfinite(run_once(graph.value_vars, graph.dlogp())(*start)).all()
    graph.rvs_to_transforms[graph["coef"]] = None
    logp = graph.logp()
    gradient = run_once(graph.value_vars, pytensor.grad(logp, graph.value_vars[1]))
    heights, coef = (model.params_[name].values for name in ("histogram", "coef"))
    sign = model._state.link.prior.sign[len(heights) :]
    drawn = model.set_params(inference=bw.Posterior(50, 1), random_state=0).fit(X, y)
    se = drawn.to_arviz().posterior["coef"].std(["chain", "draw"]).values
    pull = gradient(heights, coef + 1e-12 * sign) * se
    assert 0 < np.count_nonzero(coef == 0) < np.count_nonzero(sign)
    assert_allclose(pull[coef != 0], 0, atol=0.02)
    assert ((pull * sign)[coef == 0] < 0.02).all()
    assert (run_once([], graph["coef"])() * sign >= 0).all()
    model.save(tmp_path / "m.nc")
    assert_array_equal(bw.load(tmp_path / "m.nc")._state.link.prior.sign[len(heights) :], sign)


def quadratic():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(30, 5)) + 2 * rng.normal(size=(30, 1))
    b, sign = 2 * rng.normal(size=30), np.array([1, 1, -1, 0, 0])
    hessian = Hessian(A.T @ A, np.empty((0, 1, 5)), np.empty((0, 1, 1)))
    return A, b, sign, hessian


def test_newtons_steps_solve_bounded_least_squares():
    A, b, sign, hessian = quadratic()
    rough = Laplace(hessian, np.full(5, 9.0))

    def loss(x):
        return (A @ x - b) @ (A @ x - b) / 2, A.T @ (A @ x - b)

    bounds = np.where(sign > 0, 0, -np.inf), np.where(sign < 0, 0, np.inf)
    expected = optimize.lsq_linear(A, b, bounds, "bvls").x
    assert (expected == 0).any()
    assert_allclose(
        descend(loss, rough, np.zeros(5), 1e-14, 50, sign=sign).point, expected, atol=1e-6
    )


def test_draws_are_those_of_the_truncated_normal():
    A, b, sign, hessian = quadratic()
    laplace, centre, rng = (
        Laplace(hessian, np.zeros(5)),
        np.linalg.lstsq(A, b)[0] / 3,
        np.random.default_rng(0),
    )
    every = centre + laplace.colour(rng.standard_normal((400_000, 5)))
    expected = every[(every * sign >= 0).all(1)]
    found = Signs.of(sign, (5,)).drawn(laplace, 0 * centre, centre, every[:4000] - centre, rng)
    assert min(stats.ks_2samp(found, expected).pvalue) > 0.001


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bw.Regressor(monotone={"colour": 1}), "'colour', whose levels have no order"),
        (bw.LogisticRegression(smooth=True, monotone={"colour": 1}), "levels have no order"),
        (bw.Regressor(monotone={"wage": 1}), "monotone is given for column 'wage'"),
        (bw.Regressor(monotone={"age": 2}), "dict of column to 1 or -1"),
        (bw.Regressor(monotone=["age"]), "dict of column to 1 or -1"),
        (bw.Regressor(monotone={"branch": 1}, groups="branch"), "both monotone and groups"),
        (bw.LogisticRegression(monotone={"age": 1}), "is for smooth columns"),
        (bw.LogisticRegression(smooth=True, monotone={"age": 1}), "needs two classes"),
    ],
)
def test_what_cannot_be_monotone_is_refused(model, message):
    X, f, e = loans(200)
    with pytest.raises(ValueError, match=message):
        model.fit(X.assign(colour=np.where(e > 0, "red", "blue"), debt=f), np.arange(200) % 7)
