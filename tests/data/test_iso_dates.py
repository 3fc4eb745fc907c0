"""Dates as ISO text are dates, and come back as the same text."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from tests.support import EVERY, each, hide, stays

X, y = stays()
X = X[["admitted", "age"]]
MOMENTS = X["admitted"] + pd.to_timedelta(np.arange(len(X)) * 61_007 % 86_400_000, "ms")


def from_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


@each(EVERY)
def test_a_csv_file_gives_the_fit_of_its_dates(model):
    expected = clone(model).fit(X, y).predict_proba(X)
    fitted = clone(model).fit(text := from_csv(X), y)
    for table in text, X, pl.from_pandas(text):
        assert_allclose(fitted.predict_proba(table), expected)


def test_partitions_and_batches_read_them_alike():
    expected, text = bw.NaiveBayes().fit(X, y).predict_proba(X), from_csv(X)
    parts = bw.NaiveBayes().fit(*(dd.from_pandas(v, npartitions=3) for v in (text, y)))
    batches = bw.NaiveBayes().partial_fit(text[:99], y[:99]).partial_fit(text[99:], y[99:])
    assert_allclose([parts.predict_proba(text), batches.predict_proba(text)], [expected] * 2)


@pytest.mark.parametrize("holder", [lambda t: t, pl.from_pandas], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.%f+05:30"],
)
def test_new_and_imputed_cells_are_spelt_as_the_seen_ones(layout, holder, tmp_path):
    table = X.assign(admitted=hide(MOMENTS.dt.strftime(layout), 0.2))
    bw.Chain().fit(holder(table)).save(tmp_path / "chain.nc")
    chain, seen = bw.load(tmp_path / "chain.nc"), table["admitted"].notna()
    filled = pd.Series(chain.impute(holder(table))["admitted"].to_list())
    assert (filled[seen] == table["admitted"][seen]).all()
    for text in filled, pd.Series(chain.sample(300, None, 0, False)["admitted"].to_list()):
        dates = pd.to_datetime(text, format=layout)
        assert (dates.dt.strftime(layout) == text).all()
        assert abs(dates.mean() - MOMENTS.mean()) < pd.Timedelta(days=50)


def test_offsets_that_change_with_the_season_are_instants_and_stay_as_written():
    zoned = stays()[0][["seen", "age"]]
    text = from_csv(zoned.assign(seen=hide(zoned["seen"], 0.1)))
    filled = bw.Density().fit(text).impute(text)
    assert filled["seen"].where(text["seen"].notna()).equals(text["seen"])
    model = bw.LogisticRegression().fit(from_csv(zoned), y)
    assert_allclose(model.predict_proba(zoned), model.predict_proba(from_csv(zoned)))


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Adelaide"])
def test_new_rows_keep_the_wall_clock_of_such_offsets(zone):
    days = pd.bdate_range("2021-01-01", "2021-12-31", tz=zone).repeat(2).astype(str)
    drawn = bw.Chain().fit(pd.DataFrame({"day": days})).sample(1000, random_state=0)["day"]
    assert drawn.str[11:19].eq("00:00:00").all()
    assert drawn[drawn.str.startswith("2021")].isin(days).all()


def test_a_regression_predicts_them():
    found = bw.Regressor().fit(X[["age"]], from_csv(X)["admitted"]).predict(X[["age"]])
    expected = bw.Regressor().fit(X[["age"]], X["admitted"]).predict(X[["age"]])
    assert abs(pd.to_datetime(pd.Series(found)) - pd.Series(expected)).max() <= pd.Timedelta(
        days=0.5
    )


@pytest.mark.parametrize("odd", ["2020-02-30", "unknown", "03/04/2020"])
def test_one_cell_that_is_no_such_date_is_refused(odd):
    text = from_csv(X)
    text.loc[7, "admitted"] = odd
    with pytest.raises(ValueError, match="'admitted' holds dates as text") as error:
        bw.NaiveBayes().fit(text, y)
    assert ("beside 'unknown'" in str(error.value)) == (odd == "unknown")


def test_a_copy_of_them_is_judged_and_audited():
    text = from_csv(X.assign(left=X["admitted"] + pd.to_timedelta(X["age"] % 9 + 1, "D")))
    assert bw.check_copy(bw.Chain().fit(text).sample(300, random_state=0), text).passed
    text.loc[7, "left"] = "2015-01-01"
    assert bw.audit(text).iloc[0]["row"] == 7
