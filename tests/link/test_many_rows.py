"""Beyond the rows that are studied, a fit shares work among rows and samples its Hessian."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import bothways as bw
from bothways._link import fitting
from bothways._regression.distinct import DistinctDesign
from bothways._regression.predictor import DesignMatrix
from bothways._regression.terms import Bases, Tiled


def table(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n).round(1), "years": rng.uniform(0.1, 1, n)})
    X["kind"] = rng.choice(["common", "usual", "rare"], n, p=[0.6, 0.397, 0.003])
    return X, 0.5 * X["x"] + 0.7 * (X["kind"] == "rare"), rng


def test_distinct_values_give_the_whole_designs_products():
    X, f, rng = table(2000)
    y = f + np.sin(3 * X["x"]) * (X["kind"] == "usual") + rng.normal(0, 0.2, len(X))
    X = X.assign(x=X["x"].mask(X.index % 9 == 0), many=pd.Categorical(X.index % 200))
    model = bw.Regressor(groups=None).fit(X, y)
    predictor, bases = model._state.link.predictor, Bases(np.vstack(model._blocks(X)))
    assert predictor.intercepts
    assert any(len(term.columns) == 2 for term in predictor.terms)
    ours, whole = DistinctDesign(predictor, bases), DesignMatrix(predictor, bases)
    coef = rng.normal(size=len(predictor))
    assert_allclose(ours.times(coef), sums := whole.times(coef), atol=1e-10)
    assert_allclose(ours.pulled(sums), whole.pulled(sums), atol=1e-7)


def test_tries_of_a_row_share_the_terms_that_do_not_vary():
    X, f, rng = table(2000)
    y = f + np.sin(3 * X["x"]) * X["years"] + np.cos(9 * X["years"]) + rng.normal(0, 0.2, len(X))
    model = bw.Regressor().fit(X, y)
    predictor, tries = (
        model._state.link.predictor,
        np.tile(np.vstack(model._blocks(X[:50])), (3, 1)),
    )
    tries[:, 0], coefs = rng.normal(size=len(tries)), rng.normal(size=(2, len(predictor)))
    tiled = Tiled(tries, 3, np.array([0]))
    assert {len(tiled.fewest([term]).X) for term in predictor.terms} == {50, 150}
    assert_allclose(predictor.sums(coefs, tiled), predictor.sums(coefs, Bases(tries)), atol=1e-10)


@pytest.mark.parametrize("has_exposure", [False, True])
def test_estimates_and_errors_are_those_of_all_rows(has_exposure):
    X, f, rng = table(120_000)
    if has_exposure:
        y, formula = rng.poisson(X["years"] * np.exp(f)), "y ~ x + kind"
        peer = smf.poisson(formula, X.assign(y=y), exposure=X["years"]).fit(disp=0)
    else:
        y = f + rng.normal(0, 0.3, len(X))
        peer = smf.ols("y ~ x + kind + years", X.assign(y=y)).fit()
    model = bw.Regressor(exposure="years" if has_exposure else None, monotone={"years": 1}).fit(
        X, y
    )
    for kind in "usual", "rare":
        asked = X[:50], {"kind": ("common", kind)}, "ratio" if has_exposure else "difference"
        estimate, se = model.contrast(*asked)[["estimate", "se"]].iloc[0]
        estimate, se = (np.log(estimate), se / estimate) if has_exposure else (estimate, se)
        assert estimate == pytest.approx(peer.params[f"kind[T.{kind}]"], abs=0.5 * se)
        assert se == pytest.approx(peer.bse[f"kind[T.{kind}]"], rel=0.1)


def test_events_that_the_study_misses_still_count(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROWS", 50)
    X, _, rng = table(5000)
    is_event = np.isin(range(5000), [7, 1234, 2345, 4321])
    rate = bw.Regressor(exposure="years").fit(X, 1 * is_event)
    assert rate.predict(X).sum() == pytest.approx(4, rel=0.15)
    life = bw.Regressor().fit(X, np.where(is_event, rng.random(5000), 1), censored=~is_event)
    assert life.predict_cdf(X, 1).sum() == pytest.approx(4, rel=0.15)
