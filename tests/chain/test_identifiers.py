"""A column that tells of the others is modelled, and so is whether an identifier is there."""

import numpy as np
import pandas as pd
import pytest

import bothways as bw

RNG = np.random.default_rng(0)
COLUMNS = {
    "created_at": 1_600_000_000 + RNG.choice(10**7, 200, replace=False),
    "dose": np.arange(1, 201),
    "revenue": RNG.integers(10**7, 9 * 10**7, 200),
    "price_index": np.arange(1, 201),
}


@pytest.mark.filterwarnings("ignore:Column .(dose|price_index). holds whole numbers that never")
@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("relation", ["line", "bend", "level"])
def test_whole_numbers_that_never_repeat_are_modelled_if_they_tell(name, relation):
    rng, z = np.random.default_rng(1), (COLUMNS[name] - COLUMNS[name].mean()) / COLUMNS[name].std()
    y = {"line": z, "bend": z**2, "level": z}[relation] + rng.normal(size=200)
    table = pd.DataFrame(
        {name: COLUMNS[name], "y": np.where(y > 0, "up", "down") if relation == "level" else y}
    )
    rows = bw.Chain().fit(table).sample(10_000, random_state=0)

    def told(t):
        x = (t[name] - table[name].mean()) ** (1 + (relation == "bend"))
        return x.corr(t["y"] == "up" if relation == "level" else t["y"])

    assert told(rows) == pytest.approx(told(table), abs=0.1)
    assert rows[name].mean() == pytest.approx(table[name].mean(), abs=0.1 * table[name].std())
    filled = bw.Imputer().fit(table).transform(table.assign(**{name: np.nan}))[name]
    assert filled.between(table[name].min(), table[name].max()).all()


def test_those_that_tell_nothing_are_identifiers_with_a_warning_unless_named_so():
    table = pd.DataFrame({"mrn": RNG.permutation(200) + 4100, "y": RNG.normal(size=200)})
    with pytest.warns(UserWarning, match=r"'mrn' holds.*taken for an identifier.*rules"):
        assert bw.Chain().fit(table).sample(3)["mrn"].tolist() == [10_000, 10_001, 10_002]
    assert bw.Chain().fit(table.rename(columns={"mrn": "record_no"})).rules_ == [
        "unique(record_no)"
    ]
    assert bw.Chain(rules=[]).fit(table).sample(99)["mrn"].between(4000, 4400).all()


@pytest.mark.parametrize("as_text", [True, False])
def test_a_claim_number_is_there_only_where_there_is_a_claim(as_text, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"claimed": rng.random(600) < 0.3, "age": rng.integers(18, 80, 600)})
    numbers = pd.Series(5000 + rng.permutation(600))
    table["claim_id"] = ("C-" + numbers.astype(str) if as_text else numbers).where(table["claimed"])
    table["mail"] = pd.Series([f"{k}@example.org" for k in numbers]).where(
        rng.uniform(0, 90, 600) > table["age"]
    )
    bw.Chain().fit(table).save(tmp_path / "chain.nc")
    rows = (chain := bw.load(tmp_path / "chain.nc")).sample(10_000, random_state=0)
    assert rows["claim_id"].notna().equals(rows["claimed"])
    assert rows.dtypes.equals(table.dtypes)
    assert rows["claim_id"].dropna().is_unique
    assert not rows["claim_id"].dropna().isin(table["claim_id"]).any()
    ages = [t["age"].corr(t["mail"].isna()) for t in (rows, table)]
    assert ages[0] == pytest.approx(ages[1], abs=0.06)
    with pytest.warns(UserWarning, match="Gaps stay in column 'claim_id', 'mail'"):
        filled = chain.impute(table.assign(claimed=None))
    assert filled["claimed"].equals(table["claimed"])
    assert filled["claim_id"].equals(table["claim_id"])
    assert bw.check_copy(rows.drop(columns="mail"), table).passed


@pytest.mark.parametrize("name", ["id", "id_str", "idno", "Unnamed: 0"])
def test_a_key_may_lie_far_apart_and_be_entered_twice(name):
    keys = np.sort(RNG.integers(10**6, size=300))
    table = pd.DataFrame(
        {name: np.append(keys, keys[0]), "y": np.arange(301) + RNG.normal(0, 9, 301)}
    )
    chain = bw.Chain().fit(table)
    assert chain.sample(500)[name].tolist() == list(range(10**6, 10**6 + 500))
    assert bw.Chain(rules=chain.rules_).fit(table).rules_ == chain.rules_


def test_fresh_names_keep_a_prefix_that_all_share():
    table = pd.DataFrame(
        {"stop": [f"17-{k:06}" for k in range(4000, 4100)], "y": RNG.normal(size=100)}
    )
    assert bw.Chain().fit(table).sample(1)["stop"][0] == "17-010000"


def test_a_groups_time_of_day_as_text_is_not_taken_for_its_name():
    times = pd.to_datetime(RNG.choice(86_400, 100, replace=False), unit="s").strftime("%X")
    table = (
        pd.DataFrame({"order": range(100), "time": times})
        .loc[np.arange(300) // 3]
        .assign(y=RNG.normal(size=300))
    )
    with pytest.raises(ValueError, match=r"'time' holds times of day as text.*dt\.time"):
        bw.Chain(groups="order").fit(table)


def test_numbers_that_were_issued_in_order_keep_it_and_are_fresh_if_named_so():
    table = pd.DataFrame({"record_no": 4100 + np.arange(300), "year": 2000 + np.arange(300) // 15})
    with pytest.warns(UserWarning, match="'record_no' holds.*fresh ones in the same order"):
        rows = bw.Chain().fit(table).sample(1000, random_state=0)
    assert sorted(rows["record_no"]) == list(range(10_000, 11_000))
    assert rows["record_no"].corr(rows["year"]) > 0.98
    with pytest.warns(UserWarning, match=r"'mrn' holds.*may have real ones.*unique\(name\)"):
        bw.Chain().fit(table.rename(columns={"record_no": "mrn"}))
