"""Questions about dates take timestamps and ISO strings, and are answered in dates."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import bothways as bw
from tests.support import JOINTS, each, stays

DAY = pd.Timedelta(days=1)


@each(JOINTS)
def test_every_spelling_of_a_moment_asks_the_same(model):
    model = clone(model).fit(*stays())
    noon = pd.Timestamp("2022-06-01 12:00", tz="Europe/Oslo")
    spellings = {
        "admitted": [
            "2021-03-01",
            pd.Timestamp(2021, 3, 1),
            datetime.date(2021, 3, 1),
            np.datetime64("2021-03-01"),
        ],
        "seen": [noon, noon.tz_convert("UTC"), "2022-06-01T10:00Z", "2022-06-01 12:00"],
        "stay": [4 * DAY, "4 days", "P4D", datetime.timedelta(4), np.timedelta64(96, "h")],
    }
    for column, values in spellings.items():
        for asked in (values, [slice(value, None) for value in values]):
            first, *rest = (model.prob({"fate": "back"}, {column: one}) for one in asked)
            assert_allclose(rest, first)


def test_a_gaussian_date_has_the_normal_answers():
    X = stays()[0][["admitted"]]
    model, start = bw.Density(bw.families.Gaussian(alpha=0)).fit(X), pd.Timestamp("2021-01-01")
    days = (X.admitted - start) / DAY
    normal = stats.norm(days.mean(), days.std(ddof=0))
    year = {"admitted": pd.Interval(start, start + 365 * DAY)}
    assert model.prob(year) == pytest.approx(normal.cdf(365) - normal.cdf(0))
    mean = normal.expect(lb=0, ub=365, conditional=True)
    assert (model.expect("admitted", year) - start) / DAY == pytest.approx(mean)
    assert_allclose(model.distribution("admitted", at=["2021-01-11"]), normal.pdf(10))


@each(JOINTS)
def test_drawn_dates_lie_in_the_range_and_given_ones_stay(model):
    given = {"admitted": slice("2021-03-01 06:00", "2021-03-04"), "seen": "2022-06-01 12:07"}
    X, _ = clone(model).fit(*stays()).sample(200, given, random_state=0)
    assert set(X.admitted) == set(pd.date_range("2021-03-02", "2021-03-04"))
    assert (X.seen == pd.Timestamp(given["seen"], tz="Europe/Oslo")).all()


def test_days_have_probabilities_that_add_up():
    X, y = stays()
    model = bw.MixtureOfTrees(2).fit(X, y)
    march = model.distribution("admitted", at=pd.date_range("2021-03-01", "2021-03-31"))
    assert model.prob({"admitted": slice("2021-03-01", "2021-03-31")}) == pytest.approx(march.sum())
    assert model.prob({"admitted": set(march.index[:2])}) == pytest.approx(march[:2].sum())
    assert model.distribution("seen").index.tz == X.seen.dt.tz
    assert model.expect("admitted", {"fate": "back"}) > model.expect("admitted") + 60 * DAY
    assert X.admitted.min() < model.bins_["admitted"][1] < X.admitted.median()


@pytest.mark.parametrize("value", [18_000, "03/04/2021", "today", "2021-03-01T00:00Z", DAY])
def test_what_is_no_date_of_the_column_is_refused_by_name(value):
    model = bw.NaiveBayes().fit(*stays())
    for asked in (value, slice(value, None)):
        with pytest.raises(ValueError, match="Column 'admitted' holds dates"):
            model.prob({"admitted": asked})


@pytest.mark.parametrize("stretch", ["2021", "2021-06", pd.Period("2021-06")], ids=repr)
def test_a_month_or_a_year_is_not_taken_for_its_first_day(stretch):
    with pytest.raises(ValueError, match=r"'admitted'.*spans many"):
        bw.Density().fit(stays()[0]).prob({"admitted": slice(None, stretch)})


def test_a_month_names_one_of_a_column_of_months():
    months = pd.DataFrame({"m": pd.date_range("2020", periods=30, freq="MS").repeat(5)})
    model = bw.Density().fit(months)
    assert model.prob({"m": "2021-06"}) == model.prob({"m": "2021-06-01"}) > 0.02
