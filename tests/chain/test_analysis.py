"""Imputations keep squares and products: those that rows show, and those of an `analysis`."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit

import bothways as bw
from tests.chain.analyses import STUDIES, cox_errors, relative_errors, study
from tests.support import ancestral


def assert_within(errors, bias):
    assert (np.abs(np.mean(errors, 0)) < bias + 2.5 * stats.sem(errors)).all()


@pytest.mark.parametrize("is_given", [False, True], ids=["found", "given"])
@pytest.mark.parametrize("name", STUDIES)
def test_pooled_terms_are_those_of_the_whole_rows(name, is_given):
    errors = [relative_errors(name, seed, is_given, m=2)[0] for seed in range(5)]
    assert_within(errors, 0.03 if is_given else 0.07)


def spelt_terms(formula, table):
    chain = bw.Chain(analysis=formula, inference=bw.Posterior(4, 1), random_state=0).fit(table)
    labels = chain.to_arviz().posterior["y::coef"]
    return chain, " ".join(map(str, labels.coords[labels.dims[-1]].to_numpy()))


def sites(n=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.normal(size=n), "dose (mg)": rng.lognormal(size=n)})
    return table.assign(x=rng.normal(size=n), site=rng.choice(list("abc"), n), k=np.arange(n) % 7)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x * C(site, Treatment('b')) - 1", ["x:site=b", "x:site=c"]),
        ("y ~ x:site + I(x ** 2)", ["x:site=c", "I(x ** 2)"]),
        ("y ~ np.log(Q('dose (mg)')) + C(k)", ["np.log(Q('dose (mg)'))", "k=3"]),
        ("I(y > 0) ~ (x + k + `dose (mg)`) ** 2", ["x:k", "k:Q('dose (mg)')"]),
        ("y ~ I(site == 'a') / center(x)", ["I(site == 'a'):center(x)"]),
    ],
)
def test_a_formula_gives_its_terms_and_its_order(formula, terms):
    chain, labels = spelt_terms(formula, sites())
    assert [term for term in terms if term not in labels] == []
    order = chain.links_["column"].tolist()
    assert order.index("y") > max(order.index(c) for c in ("x", "k") if c in formula.split("~")[1])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + bs(x, df=4)", r"term 'bs\(x, df=4\)'"),
        ("y ~ np.log(site)", r"term 'np.log\(site\)'.*no numbers"),
        ("y ~ I(site == 'z')", "no level 'z'"),
        ("y ~ x + age", "term 'age'"),
        ("y ~ I(__import__('os').getcwd())", "term .*getcwd"),
        ("y ~ x +", "cannot be read"),
        ("y + x ~ k", "one column before"),
        ("y ~ x * y", "one column before"),
        ("x * k", "must be a formula"),
        (["y ~ x"], "must be a formula"),
    ],
)
def test_what_cannot_be_read_is_named(formula, message):
    with pytest.raises(ValueError, match=f"analysis .*{message}"):
        bw.Chain(analysis=formula).fit(sites())


def test_groups_have_intercepts_and_no_slopes():
    table = sites().assign(id=np.arange(400) // 8)[["id", "x", "y"]]
    assert bw.Chain(groups="id", time=None, analysis="y ~ x + C(id)").fit(table).groups_ == ["id"]
    with pytest.raises(ValueError, match=r"term 'x:C\(id\)'"):
        bw.Chain(groups="id", time=None, analysis="y ~ x:C(id)").fit(table)


def test_an_order_may_not_put_the_outcome_first():
    with pytest.raises(ValueError, match="before its predictor 'x'"):
        bw.Chain(order=["y"], analysis="y ~ x").fit(sites())


def test_a_stored_chain_has_the_terms_and_the_graph_has_its_density(tmp_path):
    import pymc as pm

    whole, gappy, formula, _ = study("product", 0, n=200)
    chain = bw.Chain(analysis=formula).fit(whole := whole.round(2))
    chain.save(tmp_path / "chain.nc")
    tables = (
        c.imputations(gappy, m=1, random_state=0)[0]
        for c in (chain, bw.load(tmp_path / "chain.nc"))
    )
    assert_frame_equal(*tables)
    chain = bw.Chain(analysis=formula, inference=bw.Posterior(5, 1), random_state=0).fit(whole)
    moved = pm.do(chain.build_model(whole), {"x": np.full(200, 1.5), "z": np.full(200, -1.5)})
    assert ancestral(moved, chain.to_arviz())["y"].mean().item() == pytest.approx(-2.25, abs=0.6)


@pytest.mark.parametrize(("analysis", "bias"), [("time ~ x + z", 0.03), (None, 0.07)])
def test_cox_models_keep_their_hazard_ratios(analysis, bias):
    errors = []
    for seed in range(6):
        errors.append(cox_errors(seed, analysis, m=3))
    assert_within(errors, bias)


@pytest.mark.parametrize("name", ["product", "groups"])
def test_the_trace_shows_chains_that_agree_from_their_start(name):
    _, gappy, formula, settings = study(name, 0, n=320)
    chain = bw.Chain(analysis=formula, **settings).fit(gappy)
    trace = chain.trace_imputations(gappy, draws=60, random_state=0)
    means = trace.posterior["mean"]
    assert (means.dims, means["column"].to_numpy().tolist()) == (
        ("chain", "draw", "column"),
        ["x", "z"],
    )
    assert az.rhat(trace)["mean"].max() < 1.2
    assert (
        abs(means[:, 0].mean("chain") - means.mean(["chain", "draw"]))
        < 2 * means.std(["chain", "draw"])
    ).all()
    filled = pd.concat(chain.imputations(gappy, m=20, random_state=0))["x"][gappy["x"].isna()]
    assert means[..., 0].mean().item() == pytest.approx(filled.mean(), abs=0.1)
    with pytest.raises(ValueError, match="no gaps"):
        chain.trace_imputations(gappy.dropna())


def test_a_shift_is_for_the_rows_that_are_marked():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": rng.choice(["a", "b"], 2000), "sbp": rng.normal(120, 9, 2000)})
    table = table.assign(cured=rng.choice(["no", "yes"], 2000), sbp=table["sbp"].round())
    gaps, treated = table.index >= 1000, table["arm"] == "b"
    table.loc[gaps, ["sbp", "cured"]] = None
    chain, shift = bw.Chain().fit(table), {"sbp": 20, "cured": 2}
    tables = chain.imputations(table, m=10, shift=shift, random_state=0, where=treated)
    filled = pd.concat(t[gaps] for t in tables).assign(cured=lambda t: t["cured"] == "yes")
    means = filled.groupby("arm").mean()
    assert means["sbp"].tolist() == pytest.approx([120, 140], abs=1.5)
    assert means["cured"].tolist() == pytest.approx([0.5, expit(2)], abs=0.05)
    for where in treated[:5], table["sbp"], "b":
        with pytest.raises(ValueError, match="where"):
            chain.imputations(table, shift=shift, where=where)
    with pytest.raises(ValueError, match="Give a shift too"):
        chain.imputations(table, where=treated)
