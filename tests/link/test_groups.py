"""A Regressor with groups is a mixed model."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bothways as bw
from bothways._regression.hessian import Ties, hessian_of
from bothways._regression.laplace import NestedLaplace
from tests.support import run_once


def table(n_groups, size, sd=2.0, slope_sd=0.0, outer_sd=0.0, seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 2 * size, n_groups)
    g = np.arange(n_groups).repeat(sizes)
    t = np.concatenate([*map(np.arange, sizes)]) + rng.random(len(g))
    own, usual, level, slope, outer = rng.normal(size=(5, n_groups))
    x = usual[g] + rng.normal(size=len(g))
    y = 0.5 * x + 0.3 * t + own[g] + 2 * rng.normal(size=len(g)) + outer_sd * outer[g // 5]
    y += sd * level[g] + slope_sd * (0.6 * level + 0.8 * slope)[g] * t
    return pd.DataFrame({"site": g // 5, "g": g, "x": x, "t": t, "own": own[g], "y": y})


def mixed_model(rows, **settings):
    with warnings.catch_warnings(action="ignore"):
        return smf.mixedlm("y ~ x + t + own", rows, **settings).fit()


def assert_slopes_agree(model, X, theirs):
    ours = model.contrast(X).loc[["x", "t", "own"]]
    assert_allclose((ours["estimate"] - theirs.params[ours.index]) / ours["se"], 0, atol=0.35)
    assert_allclose(ours["se"], theirs.bse[ours.index], rtol=0.08)
    assert model.params_["residual_sd"] == pytest.approx(theirs.scale**0.5, rel=0.02)


@pytest.mark.parametrize("design", [(100, 5), (25, 10), (500, 2, 1.0), (50, 6, 20.0)])
def test_random_intercepts_are_those_of_statsmodels(design):
    rows = table(*design)
    X, theirs = rows[["g", "x", "t", "own"]], mixed_model(rows, groups="g")
    model = bw.Regressor(groups="g").fit(X, rows["y"])
    assert_slopes_agree(model, X, theirs)
    assert model.params_["group_sd"].item() == pytest.approx(
        theirs.cov_re.iloc[0, 0] ** 0.5, rel=0.03
    )
    assert "slope_sd" not in model.params_
    assert np.std(model.predict(X) - theirs.fittedvalues) < 0.1


def test_a_random_slope_is_that_of_statsmodels():
    rows = table(120, 6, slope_sd=0.5)
    X, theirs = rows[["g", "x", "t", "own"]], mixed_model(rows, groups="g", re_formula="~t")
    model = bw.Regressor(groups="g").fit(X, rows["y"])
    assert_slopes_agree(model, X, theirs)
    sd, found = np.sqrt(np.diag(theirs.cov_re)), model.params_
    assert [found["group_sd"].item(), found["slope_sd"]] == pytest.approx(sd, rel=0.04)
    assert found["slope_correlation"] == pytest.approx(
        theirs.cov_re.iloc[0, 1] / sd.prod(), abs=0.05
    )


def test_nested_groups_are_those_of_statsmodels():
    rows = table(150, 4, outer_sd=2).assign(g=lambda t: (t["g"] % 5).astype(str) + "b")
    theirs = mixed_model(rows, groups="site", re_formula="1", vc_formula={"g": "0 + C(g)"})
    model = bw.Regressor(groups=["site", "g"]).fit(X := rows.drop(columns="y"), rows["y"])
    assert_slopes_agree(model, X, theirs)
    expected = np.sqrt([theirs.cov_re.iloc[0, 0], *theirs.vcomp])
    assert model.params_["group_sd"].sel(group=["site", "g"]).values == pytest.approx(
        expected, rel=0.04
    )
    assert model.groups_ == ["site", "g"]


def test_intervals_cover_in_new_groups_and_are_narrower_in_known_ones():
    rows, new = table(300, 5, 3, 0.5), table(2000, 5, 3, 0.5, seed=1)
    with pytest.warns(UserWarning, match="groups, by 'g'"):
        model = bw.Regressor().fit(rows[["g", "x", "t", "own"]], rows["y"])
    low, high = model.predict_interval(new.assign(g=new["g"] + 1000), 0.9).T.values
    covered = (low < new["y"]) & (new["y"] < high)
    assert covered.groupby(new["t"] > 4).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.03)
    assert (
        np.ptp(model.predict_interval(rows, 0.9).values, axis=1).mean() < 0.6 * (high - low).mean()
    )
    assert_allclose(*(model.predict_interval(new[:3].assign(g=name)) for name in (np.nan, -1)))


def test_a_curve_and_a_pair_of_an_own_column_are_not_left_to_the_effects():
    rows = table(1000, 5, 1, 0.2)
    y = rows["y"] + rows["own"] ** 2 + 0.5 * rows["own"] * rows["t"]
    model = bw.Regressor(groups="g").fit(rows[["g", "x", "t", "own"]], y)
    new = pd.DataFrame({"g": -1, "x": 0, "t": [1, 1, 1, 6], "own": [-1.5, 0, 1.5, 1.5]})
    truth = 0.3 * new["t"] + new["own"] * (1 + new["own"] + 0.5 * new["t"])
    assert_allclose(model.predict(new), truth, atol=0.7)


def test_the_graph_has_the_fits_density_and_components(tmp_path):
    rows = table(40, 5, 2, 0.8, 10)
    X, y = rows.drop(columns="y"), rows["y"]
    model = bw.Regressor(groups=["site", "g"]).fit(X, y)
    graph, found = model.build_model(X, y), model.params_
    point = [found[rv.name].values for rv in graph.free_RVs]
    outputs = [
        graph.logp(graph["y"], sum=False)[0],
        *graph.replace_rvs_by_values([graph["group_sd"]]),
    ]
    point = [
        np.log(v) if "log__" in x.name else v for v, x in zip(point, graph.value_vars, strict=True)
    ]
    density, group_sd = run_once(graph.value_vars, outputs)(*point)
    assert_allclose(density, model.log_prob(X, y), atol=1e-7)
    assert_allclose(group_sd, found["group_sd"])

    model.set_params(inference="posterior", random_state=0).fit(X, y).save(tmp_path / "m.nc")
    loaded = bw.load(tmp_path / "m.nc")
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    # An sd that is estimated from eight sites has a relative error of 1 / sqrt(2 * 7) at least.
    assert 0.26 < np.log(loaded.to_arviz().posterior["group_sd"].sel(group="site")).std() < 0.4


def test_many_groups_in_any_partitions():
    rows = table(12_000, 3).sample(frac=1, random_state=0).reset_index(drop=True)
    parts = dd.from_pandas(rows, 3)
    model = bw.Regressor(groups="g").fit(parts[["g", "x", "t", "own"]], parts["y"])
    assert model.params_["group_sd"].item() == pytest.approx(2, abs=0.07)
    assert model.params_["residual_sd"] == pytest.approx(2, abs=0.03)


def test_compare_keeps_a_group_in_one_fold():
    rows = table(60, 6, 6)
    X, models = rows[["g", "x"]], {"mixed": bw.Regressor(groups="g")}
    own, given = (bw.compare(models, X, rows["y"], groups=groups) for groups in (None, rows["g"]))
    assert own["elpd"].item() == given["elpd"].item()
    assert own["elpd"].item() / len(X) == pytest.approx(
        -np.log(2 * np.pi * np.e * 42) / 2, abs=0.15
    )


@pytest.mark.parametrize(
    ("groups", "names", "message"),
    [("h", 1, "column 'h'"), ("g", 1, "one group only"), ("g", pd.Series([1, 2]), "has a gap")],
)
def test_bad_groups_are_named(groups, names, message):
    rows = table(30, 3)
    with pytest.raises(ValueError, match=message):
        bw.Regressor(groups=groups).fit(rows[["x"]].assign(g=names), rows["y"])


def test_the_nested_root_inverts_the_hessian():
    rng, inner = np.random.default_rng(0), np.arange(60) // 5
    x, functions = rng.normal(size=60), rng.normal(size=(4, 60))
    levels = np.vstack([np.eye(12)[inner].T, np.eye(12)[inner].T * x, np.eye(3)[inner // 4].T])
    weights = np.array([[2, 0.5], [0.5, 1]])[..., None] * rng.uniform(1, 2, 60)
    blocks = [(np.arange(2), functions[:2]), (np.arange(2, 4), functions[2:])]
    hessian = hessian_of(blocks, sparse.csr_array(levels), 2, 27, weights)
    ties = Ties.of(sparse.csr_array(levels), [12, 12, 3], 2, weights)
    laplace = NestedLaplace(hessian._replace(ties=ties), np.ones(58))
    design = np.zeros((58, 2, 60))
    design[:2, 0], design[2:4, 1], design[4::2, 0], design[5::2, 1] = (
        *np.split(functions, 2),
        levels,
        levels,
    )
    expected = np.linalg.inv(np.einsum("ian,abn,jbn->ij", design, weights, design) + np.eye(58))
    assert_allclose(laplace.solve(np.eye(58)), expected, atol=1e-10)
    assert_allclose(laplace.variances, expected.diagonal())


def test_a_y_that_never_varies_within_groups_is_pointed_out():
    rows = table(60, 4)
    X, y = rows[["g", "own"]], rows.groupby("g")["y"].transform("first")
    with pytest.raises(ValueError, match="y has one value in each group of column 'g'"):
        bw.Regressor(groups="g").fit(X, y)
    with pytest.warns(UserWarning, match="Keep one row of each"):
        assert bw.Regressor().fit(X, y).groups_ == []
