"""An `if` rule that was only found places the gaps of copies, and withholds no answer."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import bothways as bw
from tests.chain.support import ward
from tests.released import CASES, STORED

EXTRAPOLATED = "The training rows keep the rule"
MEASURED = {
    "lab if age > 49": lambda t: t["age"] >= 50,
    "lab if wave == 'second'": lambda t: t["wave"] == "second",
    "lab if site != 'c'": lambda t: t["site"] != "c",
}


def study(rule="lab if age > 49", n=600, seed=0):
    """A whole table, and the same with `lab` only where the rule has it."""
    rng = np.random.default_rng(seed)
    age, treated = rng.integers(20, 80, n), rng.integers(2, size=n)
    lab = 5 + 0.04 * age + rng.normal(size=n)
    whole = pd.DataFrame({"age": age, "treated": treated, "lab": lab})
    whole["wave"], whole["site"] = rng.choice(["first", "second"], n), rng.choice(list("abc"), n)
    whole["y"] = lab + treated * (2.5 + (age - 49.5) / 20) + rng.normal(size=n)
    return whole, whole.assign(lab=whole["lab"].where(MEASURED[rule](whole)))


WHOLE, GAPPY = study()


@pytest.fixture(scope="module")
def chain():
    return bw.Chain().fit(GAPPY)


@pytest.mark.parametrize("rule", MEASURED)
def test_the_pooled_effect_is_that_of_all_rows(rule):
    whole, gappy = study(rule)
    with pytest.warns(UserWarning, match=f"{EXTRAPOLATED} .{rule}") as caught:
        tables = bw.Chain().fit(gappy).imputations(gappy, random_state=0)
    assert len(caught) == 1
    assert all(table.notna().all(axis=None) for table in tables)
    found = bw.pool(smf.ols("y ~ treated + lab", table).fit() for table in tables).loc["treated"]
    best = smf.ols("y ~ treated + lab", whole).fit().params["treated"]
    assert abs(found["estimate"] - best) < min(
        2 * found["se"], 0.35
    )  # seen rows alone: 0.75 by age
    assert found["missing_information"] > 0.1


@pytest.mark.filterwarnings(f"ignore:{EXTRAPOLATED}")
def test_intervals_allow_for_the_extrapolation():
    errors, lost = [], []
    for seed in range(30):
        gappy = study(n=400, seed=seed)[1][["age", "lab"]]
        tables = bw.Chain().fit(gappy).imputations(gappy, m=15, random_state=seed)
        found = bw.pool((t["lab"].mean(), t["lab"].var() / len(t)) for t in tables).iloc[0]
        errors.append((found["estimate"] - 5 - 0.04 * 49.5) / found["se"])
        lost.append(found["missing_information"])
    assert np.sqrt(np.mean(np.square(errors))) < 1.3
    assert np.mean(lost) > 0.7  # of half the rows; least squares loses 0.83 by reaching so far


@pytest.mark.parametrize("strategy", ["mean", "median", "draw"])
def test_single_imputations_fill_every_gap(chain, strategy):
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        filled = chain.impute(GAPPY, strategy=strategy)
    assert abs((filled["lab"] - WHOLE["lab"])[GAPPY["lab"].isna()].mean()) < 0.4
    assert filled.notna().all(axis=None)


def test_a_listed_rule_keeps_the_gaps(chain):
    listed = bw.Chain(rules=chain.rules_).fit(GAPPY)
    for filled in listed.impute(GAPPY), *listed.imputations(GAPPY, m=1):
        assert filled["lab"].isna().equals(GAPPY["lab"].isna())


def test_copies_have_the_gaps_and_a_given_value_implies_the_condition(chain):
    rows = chain.sample(2000, random_state=0)
    assert rows["lab"].isna().equals(rows["age"] < 50)
    for given in {"lab": 6.0}, {"lab": slice(None, 7)}:
        assert chain.sample(200, given, 0)["age"].min() >= 50
    assert chain.sample(given=GAPPY[["lab"]].dropna(), random_state=0)["age"].min() >= 50


def test_questions_agree_with_imputations_and_warn_only_where_they_extrapolate(chain):
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert chain.expect("lab", {"age": 40}) == pytest.approx(6.6, abs=0.4)
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert chain.prob({"lab": slice(0, None)}, {"age": 40}) == pytest.approx(1, abs=0.01)
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert chain.expect("lab", GAPPY).mean() == pytest.approx(WHOLE["lab"].mean(), abs=0.2)
    assert chain.expect("lab", {"age": slice(50, None)}) == pytest.approx(
        GAPPY["lab"].mean(), abs=0.1
    )


@pytest.mark.filterwarnings(f"ignore:{EXTRAPOLATED}")
def test_probabilities_keep_the_product_rule(chain):
    young, low = {"age": slice(None, 49)}, {"lab": slice(None, 7)}
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        found = chain.prob(young, given=low)
    assert found == pytest.approx(chain.prob(young | low) / chain.prob(low), abs=0.01)
    assert found == pytest.approx((WHOLE["age"][WHOLE["lab"] <= 7] < 50).mean(), abs=0.1)


@pytest.mark.filterwarnings(f"ignore:{EXTRAPOLATED}")
@pytest.mark.parametrize(("start", "slope", "sd", "decimals"), [(0, 0.2, 1, 0), (-38, 1, 3, 1)])
def test_neither_the_values_nor_the_sign_that_are_seen_bound_the_rest(start, slope, sd, decimals):
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, 600)
    value = (start + slope * age + rng.normal(0, sd, 600)).round(decimals)
    gappy = pd.DataFrame({"age": age, "v": np.where(age >= 50, value, np.nan)})
    tables = (chain := bw.Chain().fit(gappy)).imputations(gappy, random_state=0)
    found = bw.pool(smf.ols("v ~ age", table).fit() for table in tables).loc["age"]
    assert abs(found["estimate"] - slope) < min(3 * found["se"], 0.1 * slope)
    assert chain.sample(100_000, random_state=0)["v"].min() > 0


def test_only_a_seen_value_breaks_the_rule(chain):
    young = GAPPY["lab"].isna()
    assert (chain.outlier_pvalue(WHOLE[young][:20]) < 1e-3).all()
    assert (
        chain.score_samples(WHOLE[young][:20]) < chain.score_samples(GAPPY[young][:20]) - 30
    ).all()
    assert np.mean(chain.outlier_pvalue(GAPPY[young]) < 0.05) < 0.1
    assert np.mean(chain.explain_outlier(GAPPY[young][:100])["age"] < 0.05) < 0.15


def test_the_imputer_fills_pending_values_from_their_row():
    rng = np.random.default_rng(0)
    x = rng.normal(10, 2, 600)
    table = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=600), "x": x})
    table["q"] = np.where(np.arange(600) < 590, 3 * x + rng.normal(0, 0.3, 600), np.nan)
    with pytest.warns(UserWarning, match=f"{EXTRAPOLATED} .q if day"):
        assert_allclose(bw.Imputer().fit_transform(table)["q"][590:], 3 * x[590:], atol=0.4)


def test_a_scale_that_was_added_in_the_second_wave_keeps_its_ends():
    score = np.clip(np.rint(1.3 * WHOLE["lab"] - 5), 1, 7).where(WHOLE["wave"] == "second")
    gappy = WHOLE[["wave", "age", "y"]].assign(score=score)
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        tables = bw.Chain().fit(gappy).imputations(gappy, m=5, random_state=0)
    assert set(pd.concat(tables)["score"]) == set(range(1, 8))


def test_one_gap_does_not_lift_a_bound_that_many_rows_keep():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"due": rng.uniform(5, 24, 3000), "late": rng.exponential(0.5, 3000)})
    X["clock"] = (X["due"] + X["late"] + rng.normal(0, 0.2, 3000)) % 24
    X.loc[0] = 23.9, 2, np.nan
    chain = bw.Chain(order=[*X], min_count=1).fit(X)  # which leaves the end unrounded
    copy = chain.sample(20_000, random_state=0)
    assert (copy["clock"] > 24).mean() < 1 / len(X)


def test_a_found_bound_does_not_cap_what_is_extrapolated():
    rng = np.random.default_rng(0)
    x = np.append(rng.integers(1, 6, 590), rng.integers(6, 12, 10))
    table = pd.DataFrame({"x": x, "q": np.where(x < 6, 3 * x + rng.integers(-1, 2, 600), np.nan)})
    imputer = bw.Imputer().fit(table := table.assign(day=np.arange(600)))
    assert {"q if x < 6", "q <= 16"} <= set(imputer.model_.rules_)
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert_allclose(imputer.transform(table)["q"][590:], 3 * x[590:], atol=1.5)
    assert imputer.model_.sample(5000, random_state=0)["q"].max() == 16


def test_a_stored_chain_knows_whether_its_rules_were_found(chain, tmp_path):
    chain.save(tmp_path / "chain.nc")
    earlier = bw.load(STORED / "format_2_links" / "chain.nc")
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert bw.load(tmp_path / "chain.nc").impute(GAPPY).notna().all(axis=None)
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        assert earlier.impute(CASES["chain"].X).notna().all(axis=None)
    assert earlier.sample(200).eval("first_birth.isna() == (children == 0)").all()


def test_conditions_do_not_unsettle_other_rules():
    table = ward(600)[["children", "first_birth", "room", "drugs", "total"]]
    with pytest.warns(UserWarning, match=EXTRAPOLATED):
        filled = bw.Chain().fit(table).impute(table.assign(drugs=np.nan))
    assert_allclose(filled["drugs"], table["drugs"], atol=1e-9)
    assert filled["first_birth"].between(18, 39).all()
