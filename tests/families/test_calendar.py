"""Generated dates keep their column's step and its weekly and daily rhythm."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bothways as bw
from bothways._bins.cycle import EVEN, find_cycle
from bothways.families import Gaussian, Histogram, Tree

STEPS = {
    "days": {"freq": "D"},
    "noons": {"freq": "D", "start": "2001-01-01 12:00"},
    "midnights in a zone": {"freq": "D", "tz": "America/New_York"},
    "quarter hours": {"freq": "15min"},
    "hours, half an hour off UTC": {"freq": "h", "tz": "Asia/Kolkata"},
    "weekdays": {"freq": "B"},
    "Mondays": {"freq": "W-MON"},
    "first days of months": {"freq": "MS"},
    "first days in a zone": {"freq": "MS", "tz": "Europe/Oslo"},
    "last days of months": {"freq": "ME"},
    "quarters": {"freq": "QS-FEB"},
    "Sunday to Thursday": {"freq": pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")},
}
WEEKDAYS = np.array([1, 1, 1, 2, 3, 6, 0.3])
HOURS = np.array([0] * 9 + [1, 1, 2, 5, 2, 1, 1, 2, 6, 3] + [0] * 5)


def visits(n_rows, freq, zone=None, seed=0):
    """Draw visits to a shop, and give the true probability of each moment."""
    every = pd.date_range("2022-01-03", "2024-01-01", freq=freq, tz=zone, inclusive="left")
    rate = WEEKDAYS[every.day_of_week] * (1 if freq == "D" else HOURS[every.hour])
    truth = pd.Series(rate / rate.sum(), every)
    chosen = np.random.default_rng(seed).choice(len(every), n_rows, p=truth)
    return pd.DataFrame({"when": every[chosen]}), truth


@pytest.mark.parametrize("family", [None, Histogram(), Gaussian()], ids=repr)
@pytest.mark.parametrize("step", STEPS)
def test_generated_and_imputed_dates_keep_the_step(step, family):
    every = pd.date_range(**{"start": "2001-01-01", "periods": 700} | STEPS[step])
    rng = np.random.default_rng(0)
    at = rng.integers(300, 400, 150)
    X = pd.DataFrame({"when": every[at], "x": at + rng.normal(0, 9, 150)})
    model = bw.Density(family).fit(X)
    drawn = model.sample(1000, random_state=0).when
    assert drawn.isin(every).all()
    assert not drawn.isin(X.when).all()
    assert model.impute(X.assign(when=None)).when.isin(every).all()
    assert model.distribution("when").index.isin(every).all()


def test_few_dates_are_not_taken_for_a_rule():
    days = pd.DataFrame({"when": [19_723, 19_731, 19_741] * 2})
    dated = bw.Density().fit(days.apply(pd.to_datetime, unit="D"))
    expected = bw.Density().fit(days).prob({"when": {19_728, 19_732}})
    assert dated.prob({"when": {"2024-01-06", "2024-01-10"}}) == pytest.approx(expected)


@pytest.mark.parametrize("family", [Histogram(), Tree(), None], ids=repr)
@pytest.mark.parametrize(("freq", "zone"), [("D", None), ("15min", "Europe/Oslo"), ("min", None)])
def test_weekdays_and_hours_keep_their_shares(family, freq, zone):
    X, truth = visits(2000, freq, zone)
    drawn = bw.Density(family).fit(X).sample(20_000, random_state=0).when
    for part in ("day_of_week", "hour"):
        expected = truth.groupby(getattr(truth.index, part)).sum()
        shares = getattr(drawn.dt, part).value_counts(normalize=True)
        assert shares.sub(expected, fill_value=0).abs().sum() / 2 < 0.04


def test_a_cycle_is_a_distribution_that_every_query_agrees_with():
    X, truth = visits(1500, "h")
    model = bw.Density(Histogram()).fit(X)
    every = pd.date_range("2021-06-01", "2024-06-01", freq="h")
    mass = pd.Series(np.exp(model.score_samples(pd.DataFrame({"when": every}))), every)
    assert mass.sum() == pytest.approx(1, abs=1e-6)
    assert truth @ np.log(truth.clip(1e-300) / mass[truth.index]) < 0.06

    window = slice("2023-03-03 11:00", "2023-03-05 17:00")
    inside = mass[window] / mass[window].sum()
    assert model.prob({"when": window}) == pytest.approx(mass[window].sum())
    mean = every[0] + pd.Timedelta(hours=inside @ ((inside.index - every[0]) / pd.Timedelta("1h")))
    assert abs(model.expect("when", {"when": window}) - mean) < pd.Timedelta("1s")
    drawn = model.sample(40_000, {"when": window}, random_state=0).when
    assert drawn.value_counts(normalize=True).sub(inside, fill_value=0).abs().max() < 0.006

    odd = pd.DataFrame({"when": pd.to_datetime(["2023-03-04 17:00", "2023-03-05 03:00"])})
    rarer = [mass[mass <= mass[when] * (1 + 1e-9)].sum() for when in odd.when]
    assert_allclose(model.explain_outlier(odd).when, rarer, atol=1e-6)


def test_the_graph_has_the_same_cycle():
    X, _ = visits(600, "h")
    model = bw.Density(Histogram()).fit(X)
    mode = {"bin_probability": model.params_["bin_probability"].values[None]}
    at_mode = pm.do(model.build_model(X), mode, prune_vars=True)
    total = at_mode.logp().eval(mode="FAST_COMPILE")
    assert total == pytest.approx(model.score_samples(X).sum())
    hours = pm.draw(at_mode.observed_RVs[0], 5, random_seed=0, mode="FAST_COMPILE") % 24
    assert np.mean(HOURS[hours.astype(int)] == 0) < 0.03


@pytest.mark.parametrize("day", [1, 24, 1440])
def test_chance_seldom_makes_a_cycle(day):
    rng = np.random.default_rng(0)
    columns = (np.floor(rng.beta(2, 1, n) * 700 * day) for n in [50, 300, 2000] * 100)
    assert sum(find_cycle(x, np.ones(len(x)), day, 7 * day) is not EVEN for x in columns) <= 3


@pytest.mark.parametrize("family", [None, Histogram()], ids=repr)
@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize(
    ("freq", "stray", "n_strays"),
    [
        ("D", "9999-12-29 23:59:59", 60),
        ("MS", "9999-12-29", 60),
        ("B", "1899-12-30", 60),
        ("D", "2001-05-05 12:34:56", 1),
        ("MS", "2003-05-17", 1),
        ("15min", "2001-01-01 12:34", 1),
    ],
)
def test_a_stray_date_leaves_the_step_and_a_far_one_its_share(
    freq, stray, n_strays, zone, family, tmp_path
):
    every = pd.date_range("1990", "2001", freq=freq, tz=zone)[-200:].union(
        pd.date_range("2001", periods=400, freq=freq, tz=zone)
    )
    usual = every[-400:-200][np.random.default_rng(0).integers(200, size=540)]
    stray = pd.Timestamp(stray, tz=zone)
    X = pd.DataFrame({"when": [*usual, *[stray] * n_strays]})
    bw.Density(family).fit(X).save(tmp_path / "model.nc")
    model = bw.load(tmp_path / "model.nc")
    drawn = model.sample(4000, random_state=0).when
    assert drawn[drawn != stray].isin(every).mean() > 0.99
    assert (drawn == stray).mean() == pytest.approx(n_strays / len(X), abs=0.02)
    assert model.score_samples(X).min() > -10


def test_a_day_that_never_occurs_is_an_outlier():
    model = bw.Density().fit(pd.DataFrame({"when": pd.bdate_range("2021", "2023")}))
    new = pd.DataFrame({"when": pd.to_datetime(["2021-06-04", "2021-06-05"])})
    for friday, saturday in model.outlier_pvalue(new), model.explain_outlier(new).when:
        assert saturday < 1 / 500 < 0.05 < friday
