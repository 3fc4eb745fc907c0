"""`to_arviz` gives an ordinary DataTree, in the user's names and units."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.base import clone

import bothways as bw
from bothways._util.symbolic import interpreted_mode
from tests.support import emails, hide, mixed_table

X, y = mixed_table(120)
FEW = bw.Posterior(draws=400, chains=2)
CASES = {
    "Bernoulli": (bw.BernoulliNB(), (X[["length", "mass"]] > [43, 3800]), y, "probability"),
    "LDA": (bw.LinearDiscriminantAnalysis(), X[["length", "mass"]], y, "mean"),
    "mixed": (bw.NaiveBayes(), hide(X, 0.05), y, "mean"),
    "logistic": (bw.LogisticRegression(), X[["length", "mass"]], y, "coef"),
}


@pytest.fixture(params=CASES, scope="module")
def exported(request):
    estimator, table, labels, variable = CASES[request.param]
    # One row is influential in the logistic fit, and its Pareto k is noisy from few draws.
    inference = "posterior" if request.param == "logistic" else FEW
    model = estimator.set_params(inference=inference, random_state=0).fit(table, labels)
    yield model, table, model.to_arviz(table, labels), variable
    plt.close("all")


def test_arviz_summarises_it_under_the_users_names(exported):
    model, _, tree, variable = exported
    summary = az.summary(tree, variable, round_to="none")
    entry = model.params_[variable].sel({"class": "gull"})[1]
    row = summary.loc[f"{variable}[gull, mass]"]
    assert abs(row["mean"] - entry) <= 4 * row["mcse_mean"]


def test_arviz_scores_it_and_tests_its_prior(exported):
    _, table, tree, variable = exported
    assert az.loo(tree).n_data_points == len(table)
    assert np.isfinite(az.psense(tree, variable)[variable]).all()


def test_arviz_plots_it(exported):
    _, _, tree, variable = exported
    az.plot_trace_dist(tree, var_names=variable)
    az.plot_prior_posterior(tree, var_names=variable)
    az.plot_ppc_dist(tree, var_names="y", kind="ecdf")
    forest = az.plot_forest(tree, var_names=variable).viz["figure"].item()
    assert {"gull", "mass"} <= {text.get_text() for ax in forest.axes for text in ax.texts}


def test_pymc_finds_the_same_densities_on_the_graph(exported):
    model, table, tree, _ = exported
    draws = xr.DataTree.from_dict({"posterior": tree.posterior.to_dataset().isel(draw=slice(5))})
    settings = {
        "model": model.build_model(table, y),
        "extend_inferencedata": False,
        "progressbar": False,
        "compile_kwargs": {"mode": interpreted_mode()},
    }
    with pytensor.config.change_flags(cxx=""):
        theirs = (
            pm.stats.compute_log_likelihood(draws, **settings),
            pm.stats.compute_log_prior(draws, **settings),
        )
    for group, expected in zip(("log_likelihood", "log_prior"), theirs, strict=True):
        ours = tree[group].to_dataset().isel(draw=slice(5))
        kept = {"chain", "draw", "row"}
        totals = [sum(v.sum(set(v.dims) - kept) for v in d.values()) for d in (ours, expected)]
        assert_allclose(*totals, rtol=1e-9)


def test_replicated_rows_follow_their_labels_in_the_users_units():
    table = X[["length", "mass"]]
    model = bw.LinearDiscriminantAnalysis(inference=FEW, random_state=0).fit(table, y)
    tree = model.to_arviz(table, y, groups=["posterior_predictive", "observed_data"])
    replicated = tree.posterior_predictive["x"].sel(feature="mass").mean(["chain", "draw"])
    assert_allclose(replicated, X["mass"].groupby(y).transform("mean"), atol=50)
    assert (tree.observed_data["x"].values == table.to_numpy()).all()
    figure = az.plot_ppc_dist(tree, var_names="x", cols=["feature"]).viz["figure"].item()
    assert "mass" in figure.axes[1].get_title()
    plt.close("all")


def test_exact_draws_follow_the_conjugate_posterior():
    tree = bw.BernoulliNB(inference="posterior", random_state=0).fit(*emails()).to_arviz()
    draws = tree.posterior["probability"].sel({"class": 1, "feature": "link"}).values.ravel()
    assert list(tree.children) == ["posterior"]
    assert stats.kstest(draws, stats.beta(7, 3).cdf).pvalue > 0.01


def test_a_joint_log_likelihood_says_so_and_an_improper_prior_is_left_out():
    table = X[["length", "mass"]]
    tree = bw.QuadraticDiscriminantAnalysis(0, inference=FEW).fit(table, y).to_arviz(table, y)
    assert list(tree.log_likelihood.data_vars) == ["joint"]
    assert "prior" not in tree.children


def test_boolean_classes_and_sparse_rows_export_and_write(tmp_path):
    table = sparse.csr_array(np.random.default_rng(0).poisson(1, (120, 5)))
    tree = bw.MultinomialNB(inference=FEW).fit(table, y == "auk").to_arviz(table, y == "auk")
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    assert tree.posterior["share"].sel({"class": ["True"]}).shape == (2, 400, 1, 5)


@pytest.mark.parametrize("labels", [y, y == "auk"], ids=["three classes", "two classes"])
@pytest.mark.parametrize("case", CASES)
def test_intervals_are_the_quantiles_of_the_draws(case, labels):
    estimator, table, *_ = CASES[case]
    model = clone(estimator).set_params(inference="posterior", random_state=0).fit(table, labels)
    draws = model.predict_proba_draws(table[:7])
    expected = draws.quantile([0.1, 0.9], ["chain", "draw"]).transpose("row", "class", ...)
    assert draws.dims == ("chain", "draw", "row", "class")
    assert_allclose(model.predict_interval(table[:7], prob=0.8), expected, rtol=1e-12)


@pytest.mark.parametrize("method", ["to_arviz", "predict_interval", "predict_proba_draws"])
def test_a_mode_says_that_it_has_no_posterior(method):
    with pytest.raises(ValueError, match=f"{method} needs a posterior"):
        getattr(bw.NaiveBayes().fit(X, y), method)(X)
