"""Rules are found beyond chance, read as text, and kept."""

import numpy as np
import pandas as pd
import pytest

import bothways as bw
from tests.chain.support import broken, ward
from tests.support import hide

WARD = ward()


@pytest.fixture(scope="module")
def chain():
    return bw.Chain().fit(WARD)


def test_each_kind_is_found(chain):
    assert set(chain.rules_) >= {
        "unique(`patient id`)",
        "unique(note)",
        "start < end",
        "town -> region",
        "first_birth if children > 0",
        "bmi == weight / height ** 2",
        "total == room + drugs",
        "share <= 1",
        "site == 7",
    }
    assert all(rule in str(chain) for rule in chain.rules_)


def test_generated_rows_keep_them_and_have_fresh_identifiers(chain):
    rows = chain.sample(20_000, random_state=0)
    assert broken(rows) == {}
    assert rows.dtypes.equals(WARD.dtypes)
    assert rows["first_birth"].isna().equals(rows["children"] == 0)
    assert rows["patient id"].is_unique
    assert rows["patient id"].str.fullmatch(r"P\d{5}").all()
    assert not rows[["patient id", "note"]].isin(WARD.to_dict("list")).any(axis=None)


@pytest.fixture(scope="module")
def listed(chain):
    return bw.Chain(rules=chain.rules_).fit(WARD)


@pytest.mark.filterwarnings("ignore:The training rows keep the rule")
@pytest.mark.parametrize("how", ["mean", "median", "draw", "imputations", "shifted"])
@pytest.mark.parametrize("rules", ["chain", "listed"])
def test_imputed_rows_keep_them(request, rules, how):
    chain, gappy = request.getfixturevalue(rules), hide(WARD[:400], 0.2)
    with pytest.warns(UserWarning, match="Gaps stay in column 'patient id', 'note':"):  # noqa: PT031
        if how in ("imputations", "shifted"):
            shift = {"drugs": -100, "end": pd.Timedelta(days=-5)} if how == "shifted" else None
            (filled,) = chain.imputations(gappy, m=1, shift=shift, random_state=0)
        else:
            filled = chain.impute(gappy, strategy=how)
    assert set(broken(filled)) == ({"condition"} if rules == "chain" else set())
    assert (filled["children"][gappy["first_birth"].notna()] > 0).all()
    assert (
        filled.where(gappy.notna())
        .astype(object)
        .equals(gappy.astype(object).where(gappy.notna(), filled.where(gappy.notna())))
    )
    assert filled.drop(columns=["patient id", "note", "first_birth"]).notna().all(axis=None)
    assert filled["first_birth"].isna().equals((filled["children"] == 0) & (rules == "listed"))


def test_they_are_found_among_gaps():
    chain = bw.Chain().fit(hide(WARD, 0.15))
    wanted = {
        "start < end",
        "town -> region",
        "first_birth if children > 0",
        "total == room + drugs",
    }
    assert set(chain.rules_) >= wanted
    assert broken(chain.sample(5000, random_state=0, gaps=False)) == {}


@pytest.mark.parametrize(
    ("derived", "rule"),
    [
        (lambda t: (2.2046 * t["a"]).round(1), "c == 2.2046 * a"),
        (lambda t: np.log(t["a"]), "c == log(a)"),
        (lambda t: t["a"] * t["b"], "c == a * b"),
        (lambda t: 100 * t["a"] + t["b"], "c == 100 * a + b"),
        (lambda t: t["a"] * 1.8 + 32, "c == 1.8 * a + 32"),
        (lambda t: np.where(t["a"] < 100, "small", "large"), "a -> c"),
    ],
)
def test_formulas_are_written_as_a_person_would(derived, rule):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(40, 200, 800), "b": rng.integers(1, 60, 800)})
    assert rule in bw.Chain().fit(table.assign(c=derived(table))).rules_


def test_noise_of_one_step_is_no_formula():
    rng = np.random.default_rng(0)
    a = rng.integers(5000, size=800).repeat(2)
    chain = bw.Chain().fit(pd.DataFrame({"a": a, "b": a + rng.integers(2, size=len(a))}))
    assert not any("==" in rule for rule in chain.rules_)
    assert chain.sample(4000, random_state=0).eval("b - a").mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("n_rows", [25, 300])
def test_independent_columns_get_no_rule_between_them(n_rows):
    n_found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        columns = [rng.normal(3 * k, 1, n_rows).round(k) for k in range(3)]
        columns += [rng.poisson(rate, n_rows) for rate in (0.1, 1, 8)]
        columns += [rng.choice(list("abcdefghij")[:k], n_rows) for k in (2, 4, 10)]
        table = pd.DataFrame({f"x{k}": column for k, column in enumerate(columns)})
        rules = bw.Chain().fit(table.mask(rng.random(table.shape) < [0, 0.5, 0] * 3)).rules_
        n_found += any(rule.count("x") > 1 for rule in rules)
    assert n_found <= 1


@pytest.mark.parametrize(("n", "slope"), [(400, 1.5), (400, 4), (3000, 4)])
def test_gaps_that_only_grow_likelier_are_no_condition(n, slope):
    for seed in range(10):
        x, y = (rng := np.random.default_rng(seed)).normal(size=(2, n))
        table = pd.DataFrame({"x": x, "y": np.where(rng.logistic(size=n) < slope * x, np.nan, y)})
        assert bw.Chain().fit(table).rules_ == []
    cut = pd.DataFrame({"x": x, "y": np.where((x > 1) | (rng.random(n) < 0.2), np.nan, y)})
    assert bw.Chain().fit(cut).rules_ == []
    assert "y if x < 11" in bw.Chain().fit(cut.assign(x=np.ceil(10 * x))).rules_


def test_calendar_columns_follow_their_date():
    days = pd.Series(pd.date_range("2020-01-01", periods=3000)).sample(400, random_state=0)

    def calendar(day):
        return pd.DataFrame(
            {"day": day, "name": day.dt.day_name(), "nth": day.dt.day, "month": day.dt.month}
        )

    rows = bw.Chain().fit(calendar(days)).sample(2000, random_state=0)
    assert rows.equals(calendar(rows["day"]))


def test_a_square_is_undone_at_zero_and_on_both_sides():
    table = pd.DataFrame({"a": np.random.default_rng(0).integers(-20, 41, 2000)}).eval(
        "square = a ** 2"
    )
    chain = bw.Chain(rules=["square == a ** 2"]).fit(table)
    assert (chain.sample(50, {"square": 0})["a"] == 0).all()
    assert chain.prob({"a": -9}, {"square": 81}) == pytest.approx(0.5, abs=0.15)


@pytest.mark.filterwarnings("ignore:Column .x. holds whole numbers that never repeat")
def test_a_year_is_no_identifier_and_text_keys_are_forgotten_without_rules():
    year = np.arange(1900, 2020)
    table = pd.DataFrame(
        {
            "year": year,
            "x": year + 7,
            "case": year * 2,
            "y": year / 2 + np.random.default_rng(0).normal(size=120),
        }
    )
    assert [rule for rule in bw.Chain().fit(table).rules_ if "unique" in rule] == ["unique(case)"]
    assert bw.Chain(rules=None).fit(WARD[["note", "room"]]).sample(99)["note"].is_unique


def test_listed_rules_replace_those_found():
    found = bw.Chain().fit(whole := WARD.drop(columns="first_birth"))
    same = bw.Chain(rules=found.rules_).fit(whole)
    assert same.sample(50, random_state=0).equals(found.sample(50, random_state=0))
    table = WARD[["room", "drugs", "total", "town", "start"]].rename(
        columns={"room": "a `b` if -> c"}
    )
    rules = [
        "`a ``b`` if -> c` + drugs <= 4000 & start >= '2019-01-01'",
        "total > 60 or town in ['t1', 't2']",
    ]
    rows = bw.Chain(rules=rules).fit(table).sample(30_000, random_state=0)
    assert (rows.iloc[:, 0] + rows["drugs"]).max() <= 4000
    assert rows["start"].min() >= pd.Timestamp("2019-01-01")
    assert set(rows["town"][rows["total"] <= 60]) <= {"t1", "t2"}
    assert bw.Chain(rules=None).fit(table).rules_ == []


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("room <= drugs", r"broken by 1,\d+ of the rows, such as one with room=.*drugs="),
        ("region -> town", "broken by"),
        ("rooms > 0", "no column 'rooms'"),
        ("town > 3", "no level 3"),
        ("town + 1 > room", "'town' holds no numbers"),
        ("unique(children)", "'children' for unique"),
        ("__import__('os').remove('x')", "cannot be read"),
        ("room.sum() > 0", "cannot be read"),
        ("room >", "cannot be read"),
        ("1 < 2", "names no column"),
        ("(" * 5000 + "room" + ")" * 5000, "cannot be read"),
        ("room == total - drugs", "from each other"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(ValueError, match=message):
        bw.Chain(rules=["total == room + drugs", rule]).fit(
            WARD[["room", "drugs", "total", "town", "region", "children"]]
        )


def test_a_row_that_breaks_a_rule_is_scored_as_very_improbable(chain):
    wrong = WARD[:5].assign(total=WARD["total"][:5] + 1)
    assert chain.score_samples(wrong) == pytest.approx(chain.score_samples(WARD[:5]) - 40)
    assert (chain.outlier_pvalue(wrong) < 1e-3).all()
    assert (chain.explain_outlier(wrong)["total"] < 1e-6).all()


@pytest.mark.parametrize("rule", ["a / b <= 5", "5 >= a / b", "log(b) >= 0"])
def test_an_infinite_side_of_a_rule_equals_nothing_finite(rule):
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (80, 2)).round(2), columns=["a", "b"])
    X.loc[:4, "b"] = 0
    with pytest.raises(ValueError, match="broken by 5 of the rows"):
        bw.Chain(rules=[rule]).fit(X)
    assert bw.Chain(rules=["a / b > 0.1"]).fit(X).rules_ == ["a / b > 0.1"]


@pytest.mark.parametrize(
    ("name", "is_key"),
    [
        ("points_paid", False),
        ("valid", False),
        ("paidId", True),
        ("updateid", True),
        ("key_rate", False),
        ("index_value", False),
    ],
)
@pytest.mark.filterwarnings("ignore:Column .* It is modelled")
def test_a_name_tells_a_key_from_a_count_that_trends(name, is_key):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: np.arange(60), "effort": np.arange(60) + rng.normal(0, 5, 60)})
    assert (f"unique({name})" in bw.Chain().fit(X).rules_) == is_key


def test_a_year_is_no_identifier_to_any_model():
    year = np.arange(1950, 2030)
    X = pd.DataFrame({"year": year, "gdp": year + np.random.default_rng(0).normal(0, 5, 80)})
    for model in bw.Density(), bw.Chain():
        assert model.fit(X).sample(200, random_state=0)["year"].median() == pytest.approx(
            1990, abs=10
        )


def test_too_few_rows_are_counted_with_their_repeats():
    with pytest.raises(ValueError, match="n_samples=4"):
        bw.Chain().fit(pd.DataFrame({"a": [1.5, 1.5, 2.5, 2.5]}))


def test_doses_in_even_steps_are_no_identifier():
    X = pd.DataFrame({"dose": np.arange(10, 310, 10.0)})
    assert bw.Chain().fit(X.assign(died=X["dose"] > 150)).links_["column"].isin(["dose"]).any()
