"""Draws in the shapes that ArviZ hands on, and under any column names."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from bothways._util.symbolic import interpreted_mode
from tests.support import each, mixed_table

SETTINGS = {"inference": bw.Posterior(300, 2), "random_state": 0}
MODELS = [bw.NaiveBayes(**SETTINGS), bw.LogisticRegression(**SETTINGS)]
SHAPES = {
    "group": lambda tree: tree.posterior,
    "thinned": lambda tree: az.thin(tree, factor=2),
    "extracted": az.extract,
    "some": lambda tree: az.extract(tree, num_samples=400, random_seed=0),
    "by chain": lambda tree: az.extract(tree, combined=False),
}
NAMES = {
    "dates": pd.date_range("2020-01-01", periods=4),
    "zoned": pd.date_range("2020-01-01", periods=4, tz="Europe/Paris"),
    "levels": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    "empty": ["", " ", "c", "d"],
    "mixed": [1, "1", None, 2.5],
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@each(MODELS)
def test_what_arviz_makes_of_a_tree_is_taken(model, shape):
    X, y = mixed_table()
    model = clone(model).fit(X, y)
    given = model.with_posterior(shape(model.to_arviz()))
    assert_allclose(given.predict_proba(X), model.predict_proba(X), atol=0.03)


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
@each(MODELS)
def test_any_column_names_make_the_round_trip(model, names, tmp_path):
    X, y = mixed_table()
    X = X.set_axis(names, axis=1)
    model = clone(model).fit(X, y)
    given = model.with_posterior(model.to_arviz())
    assert_allclose(given.predict_proba(X), model.predict_proba(X), atol=0.03)
    model.to_arviz(X, y, groups="observed_data", by_column=True).to_netcdf(tmp_path / "tree.nc")
    graph, quick = model.build_model(X, y), {"mode": interpreted_mode()}
    prior = pm.sample_prior_predictive(5, graph, compile_kwargs=quick, random_seed=0).prior
    prior.to_dataset().to_netcdf(tmp_path / "prior.nc")
    assert np.isfinite(model.with_posterior(prior).predict_proba(X)).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_a_variable_that_do_has_fixed_is_not_derived_from_prior_noise(intercept):
    X, y = mixed_table()
    X, y = X[["length", "mass"]], y == "auk"
    model = bw.LogisticRegression(fit_intercept=intercept).fit(X, y)
    graph = pm.do(model.build_model(X, y), {"coef": np.array([3.0, -3.0])})
    # Cut off from the data, standard_coef keeps its prior in any posterior.
    tree = pm.sample_prior_predictive(
        300, graph, compile_kwargs={"mode": interpreted_mode()}, random_seed=0
    )
    with pytest.raises(ValueError, match=r"lacks 'coef'.*pm\.do"):
        model.with_posterior(tree.prior.to_dataset())
    whole = tree.prior.to_dataset().assign(coef=("term", [3.0, -3.0]))
    assert_allclose(model.with_posterior(whole).coef_, [[3, -3]])
