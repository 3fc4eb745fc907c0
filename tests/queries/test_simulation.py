"""Weighted completions give every query within the stated error of the exact answer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways as bw
from bothways._joint.state import JointState
from tests.support import hide, mixed_table

X, y = mixed_table()
ROWS, LABELS = hide(X[:13], 0.3)[1:], hide(y[:13], 0.5, seed=1)[1:]  # the first has a tie
EXACT = bw.NaiveBayes(families={("length", "mass"): bw.families.Gaussian("full")}).fit(X, y)
HEAVY = {"mass": slice(3900, None), "island": {"east", "west"}}


# The model's own P(y | x) times its own P(x), of which the simulation is not told.
SIMULATED = EXACT._holding(
    replace(
        EXACT._fit, state=JointState(EXACT, EXACT._state, EXACT._fit.schema, np.arange(X.shape[1]))
    )
)


def both(ask):
    return ask(SIMULATED), ask(EXACT)


def test_class_probabilities():
    found, expected = (
        np.exp(state.scores(EXACT._encode(ROWS)[:])) for state in both(lambda model: model._state)
    )
    assert_allclose(found, expected / expected.sum(0), atol=0.015)


def test_probabilities_of_ranges_and_sets():
    assert_allclose(*both(lambda model: model.prob(HEAVY, {"length": 41})), rtol=0.03)
    assert_allclose(*both(lambda model: model.distribution("bird", HEAVY)), rtol=0.045)


@pytest.mark.parametrize("given", [{}, {"mass": 4200, "bird": "gull"}, HEAVY])
def test_means(given):
    found, expected = both(lambda model: model.expect("length", given))
    assert found == pytest.approx(expected, abs=0.06 * X["length"].std())


def test_imputed_cells():
    found, expected = both(lambda model: model.impute(ROWS, LABELS))
    assert found[["island", "ringed"]].equals(expected[["island", "ringed"]])
    for name in "length", "mass":
        assert_allclose(found[name], expected[name], atol=0.06 * X[name].std())


def test_draws_within_a_region():
    rows, labels = SIMULATED.sample(4000, HEAVY, random_state=0)
    assert rows["mass"].min() >= 3900
    assert set(rows["island"]) == HEAVY["island"]
    shares = labels.value_counts(normalize=True).sort_index()
    assert_allclose(shares, EXACT.distribution("bird", HEAVY), atol=0.03)


def test_odd_rows_and_cells():
    assert_allclose(*both(lambda model: model.outlier_pvalue(X[1:13], LABELS)), atol=0.025)
    # Each is a share of 256 draws, of which about a third carry the weight of the row's class.
    off = np.abs(
        np.subtract(*both(lambda model: model.explain_outlier(X[1:13], LABELS))).to_numpy()
    )
    assert off.max() < 3 * 0.5 / np.sqrt(256 / 3)
    assert off.mean() < 0.02
