"""In a regression a date is a number in a stated unit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import bothways as bw
from tests.support import stays

X, y = stays()
X = X[["admitted", "stay"]]
DAYS = pd.DataFrame({"admitted": (X.admitted - pd.Timestamp(0)).dt.days, "stay": X.stay.dt.days})
STORED = {
    "seconds": X.astype({"admitted": "M8[s]", "stay": "m8[s]"}),
    "nanoseconds": X.astype({"admitted": "M8[ns]", "stay": "m8[ns]"}),
    "objects": X.assign(admitted=X.admitted.dt.date, stay=X.stay.astype(object)),
    "midnights in a zone": X.assign(admitted=X.admitted.dt.tz_localize("America/Chicago")),
}


@pytest.mark.parametrize("stored", STORED)
def test_the_prior_is_on_a_day_however_it_is_stored(stored):
    peer = LogisticRegression(alpha=500, solver="newton-cholesky", tol=1e-12)
    model = bw.LogisticRegression(alpha=500).fit(STORED[stored], y)
    assert_allclose(model.coef_, peer.fit(DAYS - DAYS.mean(), y).coef_, rtol=1e-6)


def test_the_unit_is_stated_and_a_step_may_be_a_duration():
    model = bw.LogisticRegression().fit(X, y)
    assert "admitted in days, stay in days" in str(model)
    assert "admitted in days" in model.odds_ratios().columns.name
    table = model.odds_ratios(per={"admitted": pd.Timedelta(weeks=52)})
    assert_allclose(np.log(table.iloc[:, 0]), model.coef_[0] * [364, 1])
    assert table.per.tolist() == [pd.Timedelta(days=364), pd.Timedelta(days=1)]


def test_a_short_span_is_counted_in_a_unit_that_the_prior_leaves_free():
    waits = pd.DataFrame({"wait": pd.to_timedelta(DAYS.stay, "min")})
    model = bw.LogisticRegression().fit(waits, y)
    assert "wait in minutes" in str(model)
    assert_allclose(model.coef_, bw.LogisticRegression().fit(DAYS[["stay"]], y).coef_)
