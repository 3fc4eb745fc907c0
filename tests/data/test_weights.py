"""Survey weights, against Kish's formula, the sandwich estimator and exact posteriors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import bothways as bw
from bothways.families import Gaussian, Mixture, Tree
from tests.support import JOINTS, credit_table, each


def test_the_weights_sum_to_the_effective_number_of_rows():
    found = bw.survey_weights(pd.Series([1e300, 1e300, 4e300, 0], list("abcd"), name="w"))
    pd.testing.assert_series_equal(found, pd.Series([1, 1, 4, 0], list("abcd"), name="w") / 3)
    assert_allclose(bw.survey_weights([7, 7, 7]), 1)


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, np.nan], [[1, 2]], 3, [], ["a"]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="weights must hold"):
        bw.survey_weights(weights)


@pytest.mark.parametrize("weight", [1e300, 1e-300])
@each([*JOINTS, bw.LogisticRegression()])
def test_weights_beyond_float64_are_refused_by_name(model, weight):
    with pytest.raises(ValueError, match="largest sample_weight"):
        model.fit(*credit_table(60), weight)


@pytest.mark.parametrize("inference", ["map", "posterior"])
def test_intervals_are_within_a_fifth_of_the_sandwich(inference):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(4000, 3)), 900 * rng.lognormal(0, 0.8, 4000)
    y, terms = rng.random(4000) < special.expit(X @ [1, -0.5, 0]), sm.add_constant(X)
    fitted = sm.GLM(y, terms, sm.families.Binomial(), freq_weights=weight).fit().fittedvalues
    bread = np.linalg.inv(terms.T * weight * fitted * (1 - fitted) @ terms)
    sandwich = bread @ (terms.T * (weight * (y - fitted)) ** 2 @ terms) @ bread
    model = bw.LogisticRegression(0, inference=inference, random_state=0)
    table = np.log(model.fit(X, y, bw.survey_weights(weight)).odds_ratios(0.6827))
    assert_allclose((table["upper"] - table["lower"]) / 2, sandwich.diagonal()[1:] ** 0.5, rtol=0.2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("scale", [1, 7.3])
def test_fractional_weights_give_a_trees_exact_posterior(scale):
    rng = np.random.default_rng(0)
    a = rng.random(150) < 0.4
    X = pd.DataFrame({"a": a, "b": a ^ (rng.random(150) < 0.25)}).astype("boolean")
    X.loc[50:, "a"], weight = None, scale * bw.survey_weights(rng.lognormal(0, 0.7, 150))
    model = bw.Density(Tree(alpha=2, edges=[("a", "b")]), bw.Posterior(1500, 2), 0)
    draws = model.fit(X, sample_weight=weight).to_arviz().posterior["table_probability"]

    # The three free probabilities, on a grid.
    pseudo = 2 * model._state.features[0].columns.constants.prior.mean[0] - 1
    p, q, r = np.meshgrid(*[np.linspace(0.005, 0.995, 100)] * 3, indexing="ij", sparse=True)
    logs = sum(k * np.log(v) for k, v in zip(pseudo, [1 - p, p, 1 - q, q, 1 - r, r], strict=True))
    cells = [[(1 - p) * (1 - q), (1 - p) * q], [p * (1 - r), p * r]]
    for (first, b), total in (
        pd.Series(weight).groupby([X["a"].astype(float).fillna(2), X["b"]]).sum().items()
    ):
        chance = cells[0][int(b)] + cells[1][int(b)] if first == 2 else cells[int(first)][int(b)]
        logs = logs + total * np.log(chance)
    mass = special.softmax(logs)
    for entry, value in {"a=True": p, "b=True | a=False": q, "b=True | a=True": r}.items():
        mean, found = (mass * value).sum(), draws.sel(entry=entry)
        sd = np.sqrt((mass * (value - mean) ** 2).sum())
        assert found.mean() == pytest.approx(mean, abs=0.15 * sd)
        assert found.std() == pytest.approx(sd, rel=0.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("scale", [1, 1e6])
def test_the_posterior_of_a_mixture_takes_any_weights(scale):
    X, y = credit_table(200)
    weight = scale * bw.survey_weights(np.random.default_rng(0).lognormal(size=200))
    y, settings = y.where(y.index % 9 > 0), {"inference": bw.Posterior(300, 1), "random_state": 0}
    mode, sampled = (bw.MixtureOfTrees(2, **s).fit(X, y, weight) for s in ({}, settings))
    assert sampled.engine_ == "gibbs"
    assert np.abs(sampled.predict_proba(X) - mode.predict_proba(X)).mean() < 0.04


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_weights_too_light_for_gibbs_are_warned_of():
    with pytest.warns(UserWarning, match="survey_weights"):
        bw.MixtureOfTrees(2, inference=bw.Posterior(10, 1)).fit(*credit_table(100), 0.1)


def test_repeats_do_not_add_gaussian_components():
    X = np.random.default_rng(0).normal(size=(150, 2)) + 6 * (np.arange(150) % 2)[:, None]
    assert bw.Density(Mixture(Gaussian("full"))).fit(X, sample_weight=50).components_ == 2
