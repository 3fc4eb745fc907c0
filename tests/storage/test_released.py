"""Earlier releases' files open whole: exact answers stay, and simulated ones within error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bothways as bw
from tests.released import CASES, CUSTOM, STORED, answers, questions
from tests.support import run_once

EXACT = {"rtol": 1e-9, "atol": 1e-9}
# Four standard errors of a difference, for each answer that a `Joint` or a `Chain` simulates.
SIMULATED = {
    "probabilities": {"atol": 0.03},
    "gappy probabilities": {"atol": 0.03},
    "probability?": {"rtol": 0.06},
    "distribution~?": {"atol": 0.01},
    "mean?": {"rtol": 0.02},
    "odd cells~?": {"atol": 0.15},
}
FAULTY = {
    "format_2_24dba29/trees_gibbs": "odd cells~?",  # it lost the draws with entries near 1e-300
    "format_2_24dba29/family_nuts": "mean?",  # it weighed no draw by the range
}


def named(path):
    return f"{path.parent.name}/{path.stem}"


def tolerance(model, X, name):
    """Return how far an answer may lie from its record."""
    has_gaps = isinstance(X, pd.DataFrame) and X.isna().any(axis=1).to_numpy()
    if isinstance(model, bw.Joint) and name in SIMULATED:
        return SIMULATED[name] if name != "probabilities" or np.any(has_gaps) else EXACT
    if isinstance(model, bw.Joint) and name.endswith(" imputed with labels?"):
        return {"atol": 0.12 * X[name.split()[0]].std()}
    if isinstance(model, bw.Chain) and name == "densities":
        return {"rtol": 1e-9, "atol": 0.3 * has_gaps}
    if isinstance(model, bw.MultinomialNB) and name == "outliers~":
        return {"atol": 0.03}  # of 10,000 texts
    return EXACT


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.nc")), ids=named)
def test_a_stored_model_gives_the_answers_recorded_beside_it(path):
    model, (X, y) = bw.load(path, CUSTOM), (CASES[path.stem].X, CASES[path.stem].y)
    with np.load(path.with_suffix(".npz")) as record:
        recorded = {name: v for name, v in record.items() if name != FAULTY.get(named(path))}
    every = answers(model, X, y)
    if any(name.endswith("?") for name in recorded):
        every |= questions(model, X, y)
    for name, expected in recorded.items():
        found = every[name]
        if expected.dtype.kind == "f":
            close = np.isclose(found, expected, equal_nan=True, **tolerance(model, X, name))
            assert close.all(), (name, found[~close], expected[~close])
        elif name == "means":  # dates, whose last microsecond is rounding
            apart = pd.to_datetime(found) - pd.to_datetime(expected)
            assert abs(apart).max() <= pd.Timedelta(microseconds=1)
        elif name == "edges_":  # text, with the strengths last
            assert_array_equal(found[:, :2], expected[:, :2])
            assert_allclose(found[:, 2].astype(float), expected[:, 2].astype(float), 1e-9)
        elif name.startswith("dtypes"):  # before pandas 3, text was "object"
            assert_array_equal(*(np.char.replace(v, "object", "str") for v in (found, expected)))
        else:
            assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("name", ["regressor_tight", "regressor_loose", "regressor_dates"])
def test_an_upgraded_regression_is_whole(name, tmp_path):
    model, case = bw.load(STORED / "format_2_9cfc643" / f"{name}.nc"), CASES[name]
    graph = model.build_model(case.X, case.y)
    point = [model.params_[rv.name].values for rv in graph.free_RVs]
    each = run_once(graph.value_vars, graph.logp(graph["y"], sum=False)[0])(*point)
    assert_allclose(each, model.log_prob(case.X, case.y), atol=1e-8)
    assert_allclose(model.explain(case.X).sum("term"), model.predict(case.X))
    assert (model.contrast(case.X)["se"] > 0).any()
    model.save(tmp_path / "again.nc")
    assert_array_equal(bw.load(tmp_path / "again.nc").predict(case.X), model.predict(case.X))


@pytest.mark.parametrize("name", ["chain_lines", "chain_listed", "chain_zones"])
def test_an_upgraded_chain_is_whole(name, tmp_path):
    chain, X = bw.load(STORED / "format_2_9cfc643" / f"{name}.nc"), CASES[name].X
    graph = chain.build_model(X)
    point = [chain.params_[rv.name].values for rv in graph.free_RVs]
    total = run_once(graph.value_vars, graph.datalogp)(*point)
    assert total == pytest.approx(chain.score_samples(X).sum())
    chain.save(tmp_path / "again.nc")
    again = bw.load(tmp_path / "again.nc")
    assert again.sample(50, random_state=0).equals(chain.sample(50, random_state=0))
