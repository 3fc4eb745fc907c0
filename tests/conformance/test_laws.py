"""Every family keeps the laws, and the suite notices one that does not."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from bothways._core.distribution import Predictive
from bothways._core.product import PredictiveProduct
from bothways._core.shortcuts import Trait
from bothways._generative import mode
from bothways.families import (
    Bernoulli,
    Categorical,
    CellByCell,
    Family,
    Gaussian,
    Histogram,
    Independent,
    Mixture,
    Moments,
    Multinomial,
    Poisson,
    Support,
    Table,
    Tree,
    _bernoulli,
    _poisson,
)
from bothways.families._gaussian import wishart
from bothways.families._mixture import placing
from bothways.testing import check_family
from tests.support import StudentT, mixed_table


class Counts(Family):
    def prior(self, columns):
        return {"rate": pm.Gamma("rate", 2, 2 / columns.mean, dims=columns.dims)}

    def likelihood(self, params, y):
        return pm.Poisson.dist(params["rate"][y])


class Restated(Independent):
    def prior(self, columns):
        return super().prior(columns)


@pytest.mark.parametrize(
    "family",
    [
        Bernoulli(),
        Bernoulli(alpha=0),
        Bernoulli(alpha=-0.5),
        Categorical(alpha=0.5),
        Multinomial(),
        Table(),
        Gaussian(),
        Gaussian(shared=True, alpha=2.5),
        Gaussian(alpha=0),
        Gaussian("full", alpha=4.7),
        Gaussian("full", shared=True),
        Gaussian("full", alpha=0),
        Independent([(["a", "b"], Gaussian("full")), ("c", Categorical()), ("d", Gaussian())]),
        StudentT(),
        Counts(),
        Histogram(bins=4),
        Tree(bins=4),
        Tree(bins=3, alpha=2, edges=[("a", "b"), ("b", "c")]),
        Mixture(Tree(bins=3), 2),
        Mixture(Gaussian("full", alpha=4), 2),
        Mixture(Independent([(["a", "b"], Poisson()), ("c", Categorical())]), 2),
        Poisson(),
        Poisson(alpha=0),
        Restated([(["a", "b"], Poisson()), ("c", Categorical())]),
    ],
    ids=repr,
)
def test_family_keeps_the_laws(family):
    assert check_family(family) is None


def test_laws_hold_on_given_rows_with_a_constant_column():
    X, y = mixed_table(45)
    family = Independent([(["length", "one"], Gaussian()), (["island", "ringed"], Table())])
    assert check_family(family, X.drop(columns="mass").assign(one=1.0), y) is None


def custom_normal(log_density, spread=1):
    class Broken(Family):
        def prior(self, columns):
            return {"mu": pm.Normal("mu", columns.mean, 3, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.CustomDist.dist(
                params["mu"][y],
                dist=lambda mu, size: pm.Normal.dist(mu, spread, size=size),
                logp=log_density,
            )

    return Broken()


def test_an_unnormalised_density_is_caught():
    with pytest.raises(AssertionError, match="law 3"):
        check_family(custom_normal(lambda x, mu: -((x - mu) ** 2) / 2))


def test_draws_that_stray_from_the_density_are_caught():
    with pytest.raises(AssertionError, match="law 6"):
        check_family(custom_normal(lambda x, mu: pm.logp(pm.Normal.dist(mu), x), spread=1.3))


def test_a_closed_form_that_is_not_the_graphs_is_caught(monkeypatch):
    monkeypatch.setattr(wishart, "MEAN_STRENGTH", 1e-3)
    with pytest.raises(AssertionError, match="law 1"):
        check_family(Gaussian())


def test_a_wrong_mode_is_caught(monkeypatch):
    monkeypatch.setattr(_bernoulli.Beta, "mode", _bernoulli.Beta.mean)
    with pytest.raises(AssertionError, match="law 2"):
        check_family(Bernoulli())


def test_a_mixture_that_stops_short_of_its_mode_is_caught(monkeypatch):
    monkeypatch.setattr(placing, "_PILOT_STEPS", 1)
    monkeypatch.setattr(mode, "_least_gain", lambda f, _: 1e9 * len(f.having(Trait.EXCHANGEABLE)))
    with pytest.raises(AssertionError, match=r"(?s)law 2.*below its mode"):
        check_family(Mixture(Gaussian(alpha=4), 2))


def test_a_prior_that_depends_on_the_unit_is_caught():
    class InUnits(StudentT):
        support = Support("real")

        def prior(self, columns):
            mu = pm.Normal("mu", columns.mean, 3, dims=columns.dims)
            return {"mu": mu, "sigma": pm.LogNormal("sigma", np.log(columns.sd), dims=columns.dims)}

    with pytest.raises(AssertionError, match=r"(?s)law 7.*Not equal"):
        check_family(InUnits())


def one_short(self, j, y, x, upper, original=CellByCell.log_tail):
    return original(self, j, y, x - 1, upper)


def predictive_misses_a_lone_gap(self, X):
    wrong = (self.distribution.name == "nbinom") & (np.isnan(X).sum(1) == 1)
    return self.terms(X).sum(-1) - 0.1 * wrong


def spread_by(factor):
    def draw(self, n_draws, rng, original=_poisson.Gamma.draw):
        mean = self.mean()["rate"]
        return {"rate": mean + factor * (original(self, n_draws, rng)["rate"] - mean)}

    return draw


@pytest.mark.parametrize(
    ("owner", "member", "fault", "law"),
    [
        (Moments, "moved", lambda self, *_: self + self, 4),
        (
            CellByCell,
            "log_density",
            lambda self, X: self.terms(X).sum(-1) - 0.1 * np.isnan(X).any(1),
            1,
        ),
        (CellByCell, "log_density", predictive_misses_a_lone_gap, 5),
        (_poisson.Gamma, "draw", spread_by(0.7), 8),
        (_poisson.Gamma, "draw", spread_by(0), 8),
        (_poisson.Gamma, "draw", spread_by(1.3), 8),
        (_poisson.Gamma, "mean", _poisson.Gamma.mode, 8),
        (_poisson.Gamma, "left_out", lambda self, b: self.predictive().log_density(b.X)[0], 9),
        (_poisson.Gamma, "left_out", lambda self, b: 1 / 0, 9),
        (CellByCell, "mean", Predictive.mean, 10),
        (CellByCell, "log_tail", one_short, 11),
        (PredictiveProduct, "terms", lambda self, X: 1.01 * self.log_density(X)[..., None], 10),
    ],
)
def test_a_planted_fault_is_caught(owner, member, fault, law, monkeypatch):
    monkeypatch.setattr(owner, member, fault)
    with pytest.raises(AssertionError, match=f"law {law}"):
        check_family(Poisson())


@pytest.mark.parametrize("decimals", [3, 6, 17])
def test_a_histogram_keeps_the_laws_at_any_resolution(decimals):
    X = pd.DataFrame({"a": np.random.default_rng(0).normal(size=60).round(decimals)})
    assert check_family(Histogram(bins=4), X, np.arange(60) % 2) is None


def test_laws_hold_on_more_columns_than_rows():
    X = pd.DataFrame(np.random.default_rng(0).random((24, 30)) < 0.5).add_prefix("x")
    assert check_family(Bernoulli(), X, np.arange(24) % 2) is None
