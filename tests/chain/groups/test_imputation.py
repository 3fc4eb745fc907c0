"""Gaps are filled from a group's other rows, earlier and later."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.linalg import toeplitz

import bothways as bw
from tests.chain.groups.support import (
    clusters,
    fitted,
    intraclass,
    pupils,
    serial,
    visits,
    within_and_between,
)

REAL = visits()


@cache
def of_schools():
    return bw.Chain(groups="school").fit(clusters([8] * 1000))


def drawn(chain, group, n_copies, groups):
    """Complete many copies of one group."""
    X = pd.concat([group.assign(**{groups: k}) for k in range(n_copies)], ignore_index=True)
    return chain.sample(given=X, random_state=0)


@pytest.mark.parametrize("n_seen", [0, 1, 4, 30])
def test_a_gap_has_the_normal_models_posterior(n_seen):
    group = pd.DataFrame({"score": [np.nan, *[1.5] * n_seen]})
    found = drawn(of_schools(), group, 1500, "school")["score"][:: n_seen + 1]
    assert found.mean() == pytest.approx(1.5 * n_seen / (n_seen + 1), abs=0.1)
    assert found.var() == pytest.approx(1 + 1 / (n_seen + 1), rel=0.12)


def test_a_large_group_that_lacks_a_column_gets_one_level_for_each_imputation():
    X = pd.DataFrame({"school": "new", "score": np.full(3000, np.nan)})
    scores = np.array([t["score"] for t in of_schools().imputations(X, m=40, random_state=0)])
    assert scores.mean(1).std() == pytest.approx(1, abs=0.3)
    assert scores.std(1).mean() == pytest.approx(1, abs=0.05)


def test_a_gap_in_a_history_has_the_normal_models_posterior():
    covariance = 1 + toeplitz(0.7 ** np.arange(7))
    y = np.random.default_rng(0).multivariate_normal(np.zeros(7), covariance, 1500)
    X = pd.DataFrame({"id": np.arange(y.size) // 7, "day": np.arange(y.size) % 7, "y": y.ravel()})
    known = np.array([np.nan, 0.5, -1, np.nan, np.nan, 2, 1])
    group = pd.DataFrame({"day": range(7), "y": known})
    chain, gaps = bw.Chain(groups="id", time="day").fit(X), np.isnan(known)
    found = drawn(chain, group, 2000, "id")["y"].to_numpy().reshape(-1, 7)[:, gaps]
    slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps][:, gaps])
    assert found.mean(0) == pytest.approx(known[~gaps] @ slopes, abs=0.08)
    left = covariance[gaps][:, gaps] - covariance[gaps][:, ~gaps] @ slopes
    assert np.cov(found.T) == pytest.approx(left, abs=0.08)


def test_sweeps_reach_the_chains_own_posterior_from_a_wrong_start(monkeypatch):
    """A skewed column is far from the normal approximation; forward draws give the truth."""
    rng, school = np.random.default_rng(0), np.arange(800).repeat(3)
    X = pd.DataFrame({"school": school, "y": rng.random(2400) < rng.beta(0.3, 1, 800)[school]})
    chain = bw.Chain(groups="school").fit(X)
    rows = chain.sample(300_000, random_state=0)["y"].to_numpy().reshape(-1, 3)
    monkeypatch.setattr("bothways._chain.groups.filling._SWEEPS", 25)
    for seen in True, False:
        group = pd.DataFrame({"y": pd.array([None, seen, seen], "boolean")})
        found = drawn(chain, group, 8000, "school")["y"][::3].mean()
        assert found == pytest.approx(rows[(rows[:, 1:] == seen).all(1), 0].mean(), abs=0.018)


def test_an_analysis_of_imputations_finds_that_of_the_whole_table():
    rng, whole = np.random.default_rng(1), visits(800)[["patient", "year", "sex", "dose", "sbp"]]
    X = whole.assign(
        dose=whole["dose"].mask(rng.random(len(whole)) < 0.1 + 0.4 * (whole["sbp"] > 121)),
        sex=whole["sex"].mask(whole["patient"] % 3 == 0),
    )
    X["sbp"] = X["sbp"].mask((rng.random(len(X)) < 0.3) & X["dose"].notna())

    def analysis(t):
        effect = t.groupby("sex")["sbp"].mean().diff().iloc[1]
        return *within_and_between(t), effect, intraclass(t, "sbp"), serial(t, "sbp")

    tables = bw.Chain(groups="patient", time="year").fit(X).imputations(X, m=8, random_state=0)
    errors = np.mean([*map(analysis, tables)], 0) - analysis(whole)
    assert (np.abs(errors) < [0.12, 0.12, 0.35, 0.02, 0.02]).all()
    assert all((t.groupby("patient")["sex"].nunique() == 1).all() for t in tables)


@pytest.mark.parametrize("strategy", ["mean", "median", "draw"])
def test_own_cells_and_rules_hold_along_a_group(strategy):
    whole, rng = visits(60, seed=1), np.random.default_rng(0)
    hidden = pd.DataFrame(rng.random(whole.shape) < 0.4, columns=whole.columns)
    hidden[["patient", "year"]] = False
    hidden.loc[whole["patient"] % 5 == 0, ["sex", "height", "age"]] = True
    X = whole.mask(hidden).sample(frac=1, random_state=0)
    filled = fitted().impute(X, strategy=strategy)
    assert_frame_equal(filled.mask(X.isna()), X, check_dtype=False)
    filled = filled.sort_index()
    own = filled[["sex", "height"]].assign(born=filled["year"] - filled["age"])
    assert (own.groupby(whole["patient"]).nunique() == 1).all(axis=None)
    shown = (~hidden["age"]).groupby(whole["patient"]).transform("any")
    assert (filled["age"] == whole["age"])[shown].all()
    assert filled.groupby("patient")["cost"].diff().min() >= 0


def test_an_imputer_uses_groups_that_training_never_saw():
    X = clusters([9] * 200, seed=1).assign(school=lambda t: t["school"] + 5000)
    hidden = X.assign(score=X["score"].mask(X.index % 9 == 0))
    imputer = bw.Imputer(bw.Chain(groups="school")).fit(clusters([8] * 300))
    best = hidden.groupby("school")["score"].mean() * 8 / 9
    found = imputer.transform(hidden)
    assert np.std(found["score"][::9].to_numpy() - best) < 0.25
    assert found["school"].equals(X["school"])


def test_rows_without_a_found_group_or_time_stand_alone():
    with pytest.warns(UserWarning, match="groups"):
        imputer = bw.Imputer().fit(REAL)
    X = REAL[:12].assign(patient=[np.nan] * 6 + [5] * 6, sbp=np.nan, year=[2005] * 11 + [np.nan])
    assert imputer.transform(X.assign(age=np.nan)).notna().all(axis=None)
    assert imputer.transform(X[:0]).empty


def test_a_nested_gap_borrows_from_the_school():
    chain = bw.Chain(groups=["school", "pupil"], time=None).fit(pupils(150).drop(columns="test"))
    school = pupils(1).assign(score=lambda t: np.where(t["pupil"] == 1, np.nan, 1.5), born=0.0)
    found = drawn(chain, school.drop(columns="test").assign(budget=100), 500, "school")
    # Seven pupils' means, each of variance 4 / 3, tell of their school.
    assert found.query("pupil == 1")["score"].mean() == pytest.approx(
        1.5 * 7 / (7 + 4 / 3), abs=0.2
    )


def test_a_shift_moves_numbers_and_the_odds_of_an_own_column():
    X = visits(600, 2, seed=1).assign(sex=None, height=np.nan, dose=np.nan)
    plain, moved = (
        fitted().imputations(X, m=1, shift=shift, random_state=0)[0]
        for shift in (None, {"dose": 2, "sex": 1.5})
    )
    assert moved["dose"].mean() - plain["dose"].mean() == pytest.approx(2, abs=0.3)
    assert 0.2 < (moved["sex"] == "m").mean() - (plain["sex"] == "m").mean() < 0.38
    assert (moved.groupby("patient")["sex"].nunique() == 1).all()


def test_folds_keep_a_group_together(monkeypatch):
    X, seen, infer = clusters([6] * 40), [], bw.Chain._infer

    def recording(self, survey, rows, *rest, **settings):
        seen.append(rows.joined().nesting.sizes(0))
        return infer(self, survey, rows, *rest, **settings)

    monkeypatch.setattr(bw.Chain, "_infer", recording)
    bw.loo(bw.Chain(groups="school"), X)
    assert [sizes.tolist() for sizes in seen] == [[6] * 32] * 5
    bw.audit(X, groups="school")
    assert [len(sizes) for sizes in seen[5:]] == [32] * 5


def test_a_column_that_is_seen_once_is_a_groups_own_only_in_its_first_row():
    rng, X = np.random.default_rng(0), REAL[["patient", "year", "sbp"]]
    place, lab = X.groupby("patient").cumcount(), X["sbp"] + rng.normal(size=len(X))
    X = X.assign(lab=lab.where(place == X["patient"] % 6), sex=REAL["sex"].where(place == 0))
    filled = bw.Chain(groups="patient", time="year").fit(X).impute(X)
    assert filled["sex"].equals(REAL["sex"])
    assert (filled["lab"] - lab).std() < 1.3
