"""`check_copy` fails a spoilt second sample for the right reason, and passes an unspoilt one."""

import re

import numpy as np
import pandas as pd
import pytest

import bothways as bw
from tests.checks.spoiling import FAULTS, GROUPS, split, table, taken

LEAKS = "identifiers", "exposed", "copies", "uniques", "rare", "extremes", "nearer", "inference"


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name):
    source, check, columns, spoil = FAULTS[name]
    real, second = split(table(source), GROUPS.get(source), 0)
    report = bw.check_copy(spoil(second, real), real, groups=GROUPS.get(source))
    found = report.findings[report.findings["check"] == check]
    assert any({*columns.split()} <= {*named} for named in found["columns"])
    assert not report.passed
    assert not (report.disclosure_passed if check in LEAKS else report.fidelity_passed)
    assert f"Try {found['try'].iloc[0]}" in str(report)


@pytest.mark.parametrize(
    "sources", [["credit", "flights", "weather", "cancer"], ["liver", "schools"]], ids=str
)
def test_second_samples_pass_19_times_in_20(sources):
    failed = []
    for seed in range(20):
        groups = GROUPS.get(source := sources[seed % len(sources)])
        real, second, third, *_ = split(table(source), groups, seed, 4)
        failed += bw.check_copy(second, real, third if seed % 3 else None, groups=groups).faults[:1]
    assert len(failed) <= 1


@pytest.mark.parametrize("columns", [["mail"], ["Age", "Income", "Amount", "Price"]], ids=str)
def test_exposed_is_the_share_that_was_taken(columns):
    real, second = split(table("credit"), None, 0)
    assert bw.check_copy(second, real).exposed == 0
    report = bw.check_copy(taken(second, real, *columns, n=200), real)
    assert report.exposed == pytest.approx(200 / 800, abs=0.01)


def test_the_report_holds_no_value():
    real = table("credit")[:500].assign(fee=lambda t: (t["Price"] * 7.0).clip(upper=9876.5))
    real.loc[0, "Income"] = 7_654_321
    spoilt = real.assign(fee=real["Price"] * 7.0)
    report = bw.check_copy(spoilt, real)
    assert {"identifiers", "rare", "extremes", "broken"} <= {*report.faults}
    assert "9876.5" in " ".join(report.broken_rules.index)
    for text in str(report), report._repr_html_(), report.findings.to_csv():
        assert not re.search(r"example\.org|rang on|7,?654|9,?876|owner|parents", text)


def people(n=200, seed=0):
    rng, person = np.random.default_rng(seed), np.arange(n * 5) // 5
    own = {
        "name": [f"Person {seed}-{k}" for k in range(n)],
        "born": pd.Timestamp("1940") + pd.to_timedelta(rng.integers(20_000, size=n), "D"),
        "postcode": rng.integers(10_000, 99_999, n),
        "diagnosis": rng.choice(list("abcd"), n),
    }
    return pd.DataFrame(own).iloc[person].assign(sbp=rng.normal(120, 9, 5 * n).round())


@pytest.mark.filterwarnings("ignore:Rows are taken to come in groups")
@pytest.mark.parametrize("dropped", [[], ["name"]], ids=str)
def test_real_people_are_found_with_nothing_declared(dropped):
    real, second = (people(seed=seed).drop(columns=dropped) for seed in (0, 1))
    assert bw.check_copy(second, real).passed
    report = bw.check_copy(real.assign(sbp=second["sbp"].array), real)
    assert (report.fidelity_passed, report.exposed) == (True, pytest.approx(1, abs=0.02))


def test_held_out_rows_of_the_same_people_excuse_nothing():
    real, held_out = split(people(), None, 0)
    copy = real.assign(sbp=real["sbp"].array[::-1]).drop(columns="name")
    copy["name"] = pd.factorize(real["name"])[0].astype(str)
    with pytest.warns(UserWarning, match="held_out shares groups of 'name' with real"):
        assert bw.check_copy(copy, real, held_out, groups="name").exposed > 0.95


@pytest.mark.filterwarnings("ignore:Rows are taken to come in groups")
@pytest.mark.parametrize("batch", [False, True])
def test_a_table_that_was_loaded_twice_hides_no_copy(batch):
    once, second = split(table("cancer")[:800], None, 0)
    real, second = (pd.concat([t.assign(batch=0), t.assign(batch=+batch)]) for t in (once, second))
    assert bw.check_copy(second, real).disclosure_passed
    assert bw.check_copy(real.assign(recur=1), real).exposed > 0.95


def test_whole_numbers_that_never_repeat_are_judged_as_numbers_unless_named_as_keys():
    rng = np.random.default_rng(0)
    real, second = (pd.DataFrame({"dose": rng.permutation(200) + 1}) for _ in range(2))
    real, second = (t.assign(y=t["dose"] + rng.normal(0, 50, 200)) for t in (real, second))
    assert bw.check_copy(second, real).passed
    moved = second.assign(dose=second["dose"] + 200)
    assert bw.check_copy(moved, real).findings["columns"][0] == ["dose"]
    assert bw.check_copy(*(t.rename(columns={"dose": "id"}) for t in (moved, real))).passed


def test_listed_keys_are_what_an_intruder_knows():
    real, second, third = split(table("credit").iloc[:, :14], None, 0, 3)
    keys = ["Age", "Seniority", "Time"]
    assert bw.check_copy(second, real, third, keys=keys).passed
    report = bw.check_copy(taken(second, real, *keys, "Status"), real, third, keys=keys)
    assert "Keys: Age, Seniority and Time." in str(report)
    found = report.findings.groupby("check")["columns"].first()
    assert (found["uniques"], found["inference"]) == (keys, ["Status"])
    with pytest.raises(ValueError, match=r"keys.*'age'"):
        bw.check_copy(second, real, keys=["age"])


def test_a_chains_new_patients_give_nothing_away_and_its_old_ones_do():
    real = table("liver")
    new, old = (
        bw.check_copy(chain.fit(real).sample(3000, random_state=0), real, groups="id")
        for chain in (bw.Chain(groups="id", time="day"), bw.Chain(groups=None, min_count=1))
    )
    assert new.disclosure_passed
    assert old.exposed > 0.9


def test_a_large_copy_dilutes_no_leak():
    real, second = split(table("credit").iloc[:, :14], None, 0)
    copy = pd.concat([second, second, second, real[:20]])
    assert "copies" in bw.check_copy(copy, real).faults


def test_a_name_is_the_same_in_another_spelling():
    real, second = split(table("credit"), None, 0)
    copy = second.assign(mail=real["mail"].str.upper() + " ", id=real["id"].map("{:09}".format))
    found = bw.check_copy(copy, real).findings.query("check == 'identifiers'")
    assert sorted(found["columns"]) == [["id"], ["mail"]]
    with pytest.warns(UserWarning, match="'Mail' is not in real"):
        bw.check_copy(copy.rename(columns={"mail": "Mail"}), real)


def test_groups_without_names_or_under_one_name():
    real, second = split(table("liver"), "id", 0)
    assert bw.check_copy(second.drop(columns="id"), real, groups="id").passed
    assert "groups" in bw.check_copy(second.assign(id=9999), real, groups="id").faults
