"""Dates, times and durations come in any container, and go back as they came."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bothways as bw
from tests.support import CORRELATED, EVERY, JOINTS, each, hide, stays

DAY = pd.Timedelta(days=1)
NUMERIC = [*EVERY, *CORRELATED, bw.GaussianNB()]
HOLDERS = {
    "polars": pl.from_pandas,
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "arrow in pandas": lambda X: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda X: X.astype(object),
    "nanoseconds": lambda X: X.assign(**{c: X[c].dt.as_unit("ns") for c in X if c != "age"}),
    "seconds": lambda X: X.assign(**{c: X[c].dt.as_unit("s") for c in X if c != "age"}),
}


def forms(n=200):
    rng = np.random.default_rng(0)
    days = pd.Series(pd.Timestamp("2021-01-01") + rng.integers(900, size=n) * DAY)
    stamps = days + pd.to_timedelta(rng.integers(86_400, size=n), "s")
    zoned = stamps.dt.tz_localize("UTC")
    return {
        "days": days,
        "seconds": stamps.dt.as_unit("s"),
        "nanoseconds": stamps.dt.as_unit("ns") + pd.to_timedelta(rng.integers(10**9, size=n)),
        "a zone": zoned.dt.tz_convert("America/St_Johns"),
        "an offset": zoned.dt.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5))),
        "date objects": days.dt.date,
        "times of day": stamps.dt.time,
        "months": days.dt.to_period("M"),
        "quarters": days.dt.to_period("Q-MAR"),
        "durations": stamps - stamps.median().floor("s"),
        "long ago": days.dt.as_unit("s") - np.timedelta64(300_000, "D"),
        "arrow dates": days.dt.date.astype(pd.ArrowDtype(pa.date32())),
        "arrow times": stamps.dt.time.astype(pd.ArrowDtype(pa.time64("us"))),
    }


@each(NUMERIC)
@pytest.mark.parametrize("holder", HOLDERS)
def test_any_holder_gives_the_same_fit_and_answers(model, holder):
    X, y = stays(150)
    held, plain = HOLDERS[holder](X), clone(model).fit(X, y)
    assert_allclose(plain.predict_proba(held), expected := plain.predict_proba(X), atol=1e-9)
    assert_allclose(clone(model).fit(held, y).predict_proba(X), expected, atol=1e-6)


@each([bw.GaussianNB(), *CORRELATED, bw.LogisticRegression()])
def test_a_date_is_a_number_of_days(model):
    X, y = stays()
    days = X.assign(
        admitted=(X.admitted - pd.Timestamp(0)) / DAY,
        seen=(X.seen - pd.Timestamp(0, tz="UTC")) / DAY,
        stay=X.stay / DAY,
    )
    dated, plain = clone(model).fit(X, y), clone(model).fit(days, y)
    assert_allclose(dated.predict_proba(X), plain.predict_proba(days), atol=1e-7)
    for name, value in plain.params_.items():
        assert_allclose(dated.params_[name], value, rtol=1e-6)


@each(NUMERIC)
def test_the_same_instant_in_another_zone_gives_the_same_answer(model):
    X, y = stays()
    model, abroad = clone(model).fit(X, y), X.assign(seen=X.seen.dt.tz_convert("Asia/Kathmandu"))
    assert_array_equal(model.predict_proba(abroad), model.predict_proba(X))


@each([bw.NaiveBayes(), bw.MixtureOfTrees(2), bw.LogisticRegression()])
def test_dask_partitions_add_up(model):
    X, y = stays()
    X = X.sort_values("admitted")
    parts = dd.from_pandas(X.assign(y=y), npartitions=3, sort=False)
    lazy, whole = clone(model).fit(parts[list(X)], parts.y), clone(model).fit(X, y[X.index])
    assert_allclose(lazy.predict_proba(parts[list(X)]).compute(), whole.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("family", [None, bw.families.Gaussian()], ids=["trees", "gaussian"])
@pytest.mark.parametrize("form", forms())
def test_every_form_comes_back_as_it_came_and_is_stored(form, family, tmp_path):
    column = forms()[form].rename("when")
    X = pd.DataFrame({"when": column, "x": np.arange(len(column)) % 7 / 2})
    bw.Density(family).fit(gappy := hide(X, 0.1)).save(tmp_path / "model.nc")
    model, seen = bw.load(tmp_path / "model.nc"), gappy.when.notna()

    drawn, filled = model.sample(300, random_state=0).when, model.impute(gappy).when
    for made in (drawn, filled):
        assert made.dtype == column.dtype
        assert set(map(type, made)) == set(map(type, column))
    assert_series_equal(filled[seen], column[seen])
    low, *_, high = quartiles = column.sort_values().iloc[[50, 100, 150]].tolist()
    assert (drawn < quartiles[1]).mean() == pytest.approx((column < quartiles[1]).mean(), abs=0.12)
    assert low <= model.expect("when") <= high
    assert type(model.distribution("when").index.tolist()[0]) is type(low)
    assert np.isfinite(model.score_samples(model.sample(50, random_state=1))).all()
    assert_array_equal(model.score_samples(X), bw.Density(family).fit(gappy).score_samples(X))


@each(JOINTS)
@pytest.mark.parametrize("holder", ["polars", "arrow"])
def test_polars_and_arrow_get_their_own_types_back(model, holder):
    X, y = stays()
    X = X.assign(admitted=X.admitted.dt.date, opened=X.seen.dt.time, age=X.age * 1.0)
    table = HOLDERS[holder](hide(X, 0.03))
    model = clone(model).fit(table, y)
    for made in (model.sample(20, random_state=0)[0], model.impute(table[:40])):
        assert made.schema == table.schema
        assert not made.to_pandas().isna().any(axis=None)


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[M]", "M8[m]", "M8[ns]", "m8[h]", "m8[ms]"])
def test_numpy_arrays_keep_their_dtype(dtype):
    X = np.random.default_rng(0).integers(600, size=(200, 2)).astype(dtype)
    model, X[:5, 0] = bw.Density().fit(X), "NaT"
    filled, drawn = model.impute(X), model.sample(50, random_state=0)
    assert filled.dtype == drawn.dtype == dtype
    assert_array_equal(filled[5:], X[5:])
    assert not np.isnat(filled).any()
    assert -100 < drawn.view(int).min() < drawn.view(int).max() < 700


@each([*JOINTS[:2], *CORRELATED])
def test_any_gap_is_integrated_out(model):
    X, y = stays()
    model = clone(model).fit(hide(X, 0.1), y)
    expected = model.predict_proba(X.assign(seen=X.seen.mask(X.age > 0)))
    for gap in (None, np.nan, pd.NaT, pd.NA):
        assert_allclose(model.predict_proba(X.assign(seen=gap)), expected)
    assert model.impute(X.assign(seen=None)).seen.dtype == X.seen.dtype


def test_a_table_in_another_zone_is_filled_in_its_own():
    X, _ = stays()
    model, gappy = bw.Density().fit(X), hide(X, 0.2)

    def abroad(table):
        return table.assign(seen=table.seen.dt.tz_convert("Asia/Tokyo").dt.as_unit("ms"))

    assert_frame_equal(model.impute(abroad(gappy)), abroad(model.impute(gappy)))


def test_batches_and_merged_fits_equal_one_fit():
    X, y = stays()
    whole = bw.GaussianNB(alpha=0).fit(X, y)
    late = X[100:].assign(seen=X.seen.dt.tz_convert("UTC"))
    first, second = (
        bw.GaussianNB(alpha=0).fit(*part) for part in ((X[:100], y[:100]), (late, y[100:]))
    )
    assert_allclose(first.merge(second).predict_proba(X), whole.predict_proba(X))
    assert_allclose(first.partial_fit(late, y[100:]).predict_proba(X), whole.predict_proba(X))


def test_a_constant_date_and_an_empty_one():
    X, y = stays()
    X = X.assign(export=pd.Timestamp("2024-03-01 12:34:56.789"), closed=pd.NaT)
    for model in JOINTS:
        with pytest.warns(UserWarning, match="'closed' is entirely missing"):
            drawn, _ = clone(model).fit(X, y).sample(5, random_state=0)
        assert (drawn.export == X.export[0]).all()
        assert drawn.closed.isna().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: {"seen": X.seen.dt.tz_localize(None)}, r"'seen'.*tz_localize\('Europe/Oslo'\)"),
        (lambda X: {"admitted": X.seen}, "'admitted' held dates .* with a time zone"),
        (
            lambda X: {"admitted": X.admitted.dt.strftime("%d/%m/%Y")},
            "'admitted'.*pandas.to_datetime",
        ),
        (lambda X: {"admitted": X.age}, "'admitted' held dates"),
        (lambda X: {"stay": X.admitted}, "'stay' held durations .* now holds dates"),
        (lambda X: {"age": X.stay}, "'age' held numbers .* now holds durations"),
    ],
)
def test_a_column_that_changed_its_meaning_is_refused(change, message):
    X, y = stays()
    model = bw.NaiveBayes().fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.predict(X.assign(**change(X)))
    with pytest.raises(ValueError, match=repr(next(iter(change(X))))):
        model.partial_fit(X.assign(**change(X)), y)


@each(NUMERIC)
@pytest.mark.parametrize("spelling", ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y"])
def test_dates_as_text_are_refused_with_the_call_that_mends_them(model, spelling):
    X, y = stays()
    column = X.admitted.dt.strftime(spelling)
    with pytest.raises(ValueError, match="'admitted' holds dates as text") as error:
        clone(model).fit(X.assign(admitted=column), y)
    call = str(error.value).partition("Convert it with ")[2].partition(")")[0] + ")"
    assert (eval(call, {"pandas": pd, "column": column}) == X.admitted).all()


@each(EVERY)
def test_dates_in_words_are_levels_with_a_warning(model):
    X, y = stays()
    with pytest.warns(UserWarning, match="'admitted' holds dates as text.*format='%d %b %Y'"):
        clone(model).fit(X.assign(admitted=X.admitted.dt.strftime("01 %b %Y")), y)


@each(NUMERIC)
def test_whole_numbers_that_are_all_dates_get_a_warning(model):
    X, y = stays()
    packed = X.admitted.dt.strftime("%Y%m%d").astype(int)
    with pytest.warns(UserWarning, match=r"'admitted'.*to_datetime\(column, format='%Y%m%d'\)"):
        clone(model).fit(X.assign(admitted=packed), y)
    clone(model).fit(X.assign(admitted=packed.mask(packed.index == 200, 2021_02_30)), y)


@each(NUMERIC)
@pytest.mark.parametrize("holder", [lambda X: X, pl.from_pandas], ids=["pandas", "polars"])
def test_one_error_names_every_column_that_cannot_be_read(model, holder):
    X, y = stays()
    odd = {
        "text": X.admitted.dt.strftime("%d/%m/%Y"),
        "tags": [[1, 2]] * len(X),
        "name": [f"patient {i}" for i in X.index],
        "price": [f"{i % 30},5" for i in X.index],
        "ratio": np.where(X.index % 9, 1.5, np.inf),
    }
    with pytest.raises(ValueError, match="5 columns cannot be read") as error:
        clone(model).fit(holder(X.assign(**odd)), y)
    assert all(repr(name) in str(error.value) for name in odd)


def test_dates_as_levels_and_groups():
    X, y = stays()
    X = X[["age"]].assign(month=X.admitted.dt.to_period("Y").dt.start_time)
    text = X.astype({"month": str})
    grouped = bw.LogisticRegression(groups=["month"])
    assert_allclose(
        clone(grouped).fit(X, y).predict_proba(X), grouped.fit(text, y).predict_proba(X)
    )
    model = bw.NaiveBayes().fit(levels := X.astype({"month": "category"}), y)
    assert model.sample(9, random_state=0)[0].month.dtype == levels.month.dtype
    assert model.prob({"month": "2021-01-01"}) == pytest.approx(
        (text.month == "2021-01-01").mean(), abs=0.01
    )


def test_arrows_wider_days_are_days():
    days = pa.array(stays()[0].admitted.dt.date)
    wide, narrow = (pa.table({"day": d}) for d in (days.cast(pa.date64()), days))
    assert_allclose(
        bw.Density().fit(wide).score_samples(wide), bw.Density().fit(narrow).score_samples(narrow)
    )


@pytest.mark.parametrize("marginal", [None, bw.families.Tree()], ids=repr)
def test_a_conditional_that_cannot_read_dates_gets_days(marginal):
    X, y = stays()
    table = X[["admitted", "stay", "age"]]
    days = table.assign(admitted=(X.admitted - pd.Timestamp(0)).dt.days, stay=X.stay.dt.days)
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    joint = bw.Joint(peer, marginal).fit(table, y)
    assert_allclose(joint.predict_proba(table), peer.fit(days, y).predict_proba(days))

    month = FunctionTransformer(lambda rows: rows.admitted.dt.month.to_frame())
    peer = make_pipeline(month, LogisticRegression())
    joint = bw.Joint(peer, marginal).fit(table, y)
    assert_allclose(joint.predict_proba(table), peer.fit(table, y).predict_proba(table))
