"""Rules compare instants, whatever the clocks show. Whole days go by their own calendar."""

import numpy as np
import pandas as pd
import pytest

import bothways as bw

HOUR = pd.Timedelta(hours=1)


def flights(first, last, n=800):
    rng = np.random.default_rng(0)
    minutes = pd.date_range(first, last, freq="min", tz="America/New_York")
    start = pd.Series(minutes[rng.integers(len(minutes), size=n)])
    duration = pd.to_timedelta(rng.integers(20, 170, n), "min")
    return pd.DataFrame({"start": start, "duration": duration, "end": start + duration})


def test_an_arrival_further_west_is_still_later():
    table = flights("2021-01-01", "2021-02-01").drop(columns="duration")
    table["end"] = table["end"].dt.tz_convert("America/Los_Angeles")
    chain = bw.Chain().fit(table)
    assert "start <= end" in chain.rules_
    for rows in chain.sample(2000, random_state=0), chain.impute(table.assign(end=pd.NaT)[:200]):
        assert (rows["end"] >= rows["start"]).all()
        assert rows.dtypes.equals(table.dtypes)
    with pytest.raises(ValueError, match="broken by 800"):
        bw.Chain(rules=["end <= start"]).fit(table)


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Oslo"])
@pytest.mark.parametrize("days", [("2021-03-13", "2021-03-15"), ("2021-11-06", "2021-11-08")])
def test_a_sum_holds_across_a_change_of_clocks(days, zone, tmp_path):
    table = flights(*days)
    table["end"] = table["end"].dt.tz_convert(zone)
    bw.Chain().fit(table).save(tmp_path / "chain.nc")
    chain = bw.load(tmp_path / "chain.nc")
    rows = chain.sample(3000, random_state=0)
    assert (rows["end"] == rows["start"] + rows["duration"]).all()
    for column in table:
        assert (chain.impute(table.assign(**{column: None}))[column] == table[column]).all()


def test_whole_days_in_a_zone_are_counted_by_the_calendar():
    rng = np.random.default_rng(0)
    first, nights = pd.date_range("2021-01-01", periods=600), rng.integers(1, 60, 600)
    last = first + pd.to_timedelta(nights, "D")
    table = pd.DataFrame({"first": first.tz_localize("Europe/Oslo"), "nights": nights})
    rows = bw.Chain().fit(table.assign(last=last.tz_localize("Asia/Tokyo"))).sample(999, None, 0)
    stay = rows["last"].dt.tz_localize(None) - rows["first"].dt.tz_localize(None)
    assert (stay == 24 * HOUR * rows["nights"]).all()
