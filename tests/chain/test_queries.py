"""A chain's simulated answers, against sums of its exact density over every possible row."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from tests.support import hide


def small(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    a = rng.binomial(5, 0.25 + 0.25 * kind)
    b = rng.binomial(4, 0.15 + 0.12 * a)
    high = np.maximum(a, rng.binomial(6, 0.3 + 0.1 * b))
    return pd.DataFrame(
        {"kind": np.array(list("xyz"))[kind], "a": a, "b": b, "total": a + b, "high": high}
    )


RULES = ["total == a + b", "a <= high", "0 <= a <= 5", "0 <= b <= 4", "0 <= high <= 6"]


@pytest.fixture(scope="module", params=[None, ["high", "b"], "rejecting"], ids=str)
def enumerated(request):
    """A chain, and every row with its probability."""
    rejects = request.param == "rejecting"
    table = small().query("total <= 7") if rejects else small()
    chain = bw.Chain(None if rejects else request.param, RULES + ["total <= 7"] * rejects).fit(
        table
    )
    rows = pd.DataFrame(
        product("xyz", range(6), range(5), range(7)), columns=["kind", "a", "b", "high"]
    )
    rows["total"] = rows["a"] + rows["b"]
    return chain, rows.assign(p=np.exp(chain.score_samples(rows))), rejects


def given(rows, evidence):
    return rows.query(evidence).assign(p=lambda t: t["p"] / t["p"].sum())


def test_the_density_sums_to_one(enumerated):
    _, rows, rejects = enumerated
    assert rows["p"].sum() == pytest.approx(1, abs=0.01 if rejects else 1e-7)


@pytest.mark.parametrize(
    ("values", "evidence", "asked", "known"),
    [
        ({"kind": "z"}, {"high": 5}, "kind == 'z'", "high == 5"),
        ({"a": slice(2, 3)}, {"total": 4}, "2 <= a <= 3", "total == 4"),
        ({"total": slice(5, None)}, {"kind": {"x", "y"}}, "total >= 5", "kind != 'z'"),
        (
            {"b": {0, 4}, "kind": "y"},
            {"high": slice(None, 2)},
            "b in (0, 4) and kind == 'y'",
            "high <= 2",
        ),
        ({"total": 3}, {}, "total == 3", "a >= 0"),
    ],
)
def test_probabilities(enumerated, values, evidence, asked, known):
    chain, rows, _ = enumerated
    assert chain.prob(values, evidence) == pytest.approx(
        given(rows, known).query(asked)["p"].sum(), abs=0.006
    )


def test_distributions_means_and_quantiles(enumerated):
    chain, rows, _ = enumerated
    truth = given(rows, "total == 5 and high >= 4").groupby("a")["p"].sum()
    evidence = {"total": 5, "high": slice(4, None)}
    assert_allclose(
        chain.distribution("a", evidence).reindex(truth.index, fill_value=0), truth, atol=0.005
    )
    assert chain.expect("a", evidence) == pytest.approx(truth @ truth.index, abs=0.02)


@pytest.mark.parametrize("evidence", [{"high": 2}, {"total": 6, "high": 4}, {"b": 3}])
def test_completions(enumerated, evidence):
    chain, rows, _ = enumerated
    truth = given(rows, " and ".join(f"{k} == {v}" for k, v in evidence.items()))
    table, n = pd.DataFrame([evidence] * 20_000), 20_000
    for drawn in chain.sample(n, evidence, 0), chain.sample(given=table, random_state=0):
        for column in "kind", "a", "b":
            shares = truth.groupby(column)["p"].sum()
            assert_allclose(
                drawn[column].value_counts(normalize=True).reindex(shares.index, fill_value=0),
                shares,
                atol=0.012,
            )


def test_rows_with_gaps_are_summed_out_whatever_their_neighbours(enumerated):
    chain, rows, _ = enumerated
    gappy = hide(small(60, 1).query("total <= 7"), 0.4)
    truth = [
        rows["p"][(rows[list(row.dropna().index)] == row.dropna()).all(axis=1)].sum()
        for _, row in gappy.iterrows()
    ]
    found = chain.score_samples(gappy)
    assert np.std(found - np.log(truth)) < 0.05
    assert_allclose(chain.score_samples(gappy[::-7]), found[::-7])
    assert_allclose(chain.impute(gappy[::-7]).iloc[:, 1:], chain.impute(gappy)[::-7].iloc[:, 1:])
    assert_allclose(chain.explain_outlier(gappy[::-7]), chain.explain_outlier(gappy)[::-7])


def normal(n, seed=0):
    cov = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
    return pd.DataFrame(
        np.random.default_rng(seed).multivariate_normal(np.zeros(4), cov, n), columns=list("abcd")
    )


def test_on_normal_data_it_answers_as_the_normal_does():
    chain = bw.Chain().fit(table := normal(6000))
    assert chain.expect("a", {"b": 1}) == pytest.approx(
        np.polyfit(table["b"], table["a"], 1).sum(), abs=0.04
    )
    assert chain.prob({"a": slice(0, None)}, {"c": 1}) == pytest.approx(
        stats.norm.cdf(0.49 / 0.872), abs=0.02
    )
    new = hide(normal(3000, 1), 0.2)
    for pvalues in (
        chain.outlier_pvalue(new.dropna(how="all")),
        chain.explain_outlier(new[:500]).stack().dropna(),
    ):
        assert np.mean(pvalues < 0.05) == pytest.approx(0.05, abs=0.02)
        assert np.mean(pvalues < 0.5) == pytest.approx(0.5, abs=0.05)
    odd = pd.DataFrame({"a": [1.5], "b": [-2.0], "c": [1.5], "d": [1.0]})
    assert chain.explain_outlier(odd).idxmin(axis=1).item() == "b"


def test_evidence_that_no_row_meets_is_not_passed_over():
    chain = bw.Chain(rules=RULES).fit(small())
    with pytest.warns(UserWarning, match="no completion was found|Monte Carlo error"):
        chain.sample(3, {"total": 30})
