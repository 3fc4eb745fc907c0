"""Files of earlier releases open whole, and new fits give the answers that those releases gave."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bothways as bw
from tests.released import CASES, CUSTOM, STORED, answers, questions

RELEASES = STORED / "format_1_34af28c", STORED / "format_2_24dba29"
CORRECTED = {
    "format_1_34af28c/em",  # its alpha="auto" took gaps for a lack of correlation
    "format_2_24dba29/groups_mode",  # it had the effects at their mode, not integrated out
}
# A binned fit has the same tables, but lighter tails, and p-values that held-out rows correct.
FROM_TAILS = re.compile(
    r"densities|gappy|outliers|odd cells|^age |^(mean|probability|distribution)~?\?"
)
CONJUGATE_PRIORS = {"subclass": "closed-form", "partial": "newton"}
OPTIMISER, MONTE_CARLO = {"em": 1e-6, "find-map": 1e-3}, ("gibbs", "laplace-mh", "nuts")


def named(path):
    return f"{path.parent.name}/{path.stem}"


def recorded_beside(path):
    with np.load(path.with_suffix(".npz")) as record:
        return dict(record)


def assert_recorded(model, case, path, tolerance, skip=lambda name: False):
    found, recorded = answers(model, case.X, case.y), recorded_beside(path)
    if any(name.endswith("?") for name in recorded):
        found |= questions(model, case.X, case.y)
    for name, expected in recorded.items():
        if skip(name):
            continue
        if name == "odd cells~?" and named(path) == "format_2_24dba29/trees_gibbs":
            continue  # it lost the draws with entries near 1e-300, as test_odd_cells.py shows
        if name == "outliers~" and isinstance(model, bw.MultinomialNB):
            assert_allclose(found[name], expected, atol=0.03)  # two samples of 10,000 texts
            continue
        adds_up = name == "distribution~?" and expected.sum() == pytest.approx(1, abs=0.02)
        if adds_up and isinstance(model, bw.Joint):  # but only to its Monte Carlo error
            assert_allclose(found[name], expected / expected.sum(), atol=1e-9)
        elif name == "mean?" and named(path) == "format_2_24dba29/family_nuts":
            assert_allclose(found[name], expected, rtol=0.01)  # it weighed no draw by the range
        elif name == "mean?" and isinstance(model, bw.Joint):  # it had fewer draws than 1% needs
            assert_allclose(found[name], expected, rtol=0.01)
        elif name.startswith("dtypes"):  # before pandas 3, text was "object"
            assert_array_equal(
                *(np.char.replace(v, "object", "str") for v in (found[name], expected))
            )
        elif name == "edges_":  # recorded as text, with the strengths last
            assert_array_equal(found[name][:, :2], expected[:, :2])
            assert_allclose(
                *(v[:, 2].astype(float) for v in (found[name], expected)), tolerance or 1e-9
            )
        elif expected.dtype.kind == "f":
            assert_allclose(found[name], expected, tolerance, tolerance, err_msg=name)
        else:
            assert_array_equal(found[name], expected, err_msg=name)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.nc")), ids=named)
def test_a_stored_model_gives_the_answers_recorded_beside_it(path):
    assert_recorded(bw.load(path, CUSTOM), CASES[path.stem], path, 1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # of the short chains
@pytest.mark.parametrize(
    "path",
    [p for folder in RELEASES for p in sorted(folder.glob("*.nc")) if named(p) not in CORRECTED],
    ids=named,
)
def test_a_new_fit_gives_the_released_answers(path):
    recorded, case = recorded_beside(path), CASES[path.stem]
    if (engine := str(recorded["engine"])) == "nuts":
        pytest.skip("tests/inference/test_nuts.py compiles these graphs, and checks their draws")
    model = case.fit()
    if engine != model.engine_:
        assert model.engine_ == CONJUGATE_PRIORS[path.stem]
        assert_recorded(model, case, path, 1e-3, lambda name: name in ("engine", "outliers~"))
    elif engine in MONTE_CARLO:
        # 300 draws of probabilities whose posterior standard deviation is at most 0.15.
        assert_allclose(model.predict_proba(case.X), recorded["probabilities"], atol=0.04)
        assert_recorded(
            model, case, path, 0, lambda name: recorded[name].dtype.kind != "U" or "~" in name
        )
    elif re.search("Tree|Histogram", repr(model)):
        assert_recorded(model, case, path, OPTIMISER.get(engine, 1e-9), FROM_TAILS.search)
    elif engine in OPTIMISER:
        assert_recorded(model, case, path, OPTIMISER[engine], lambda name: "outliers" in name)
    elif isinstance(model, bw.Joint):  # test_joint.py holds a new fit's distribution to quadrature
        assert_recorded(model, case, path, 1e-9, lambda name: name == "distribution~?")
    else:
        assert_recorded(model, case, path, 1e-9)
