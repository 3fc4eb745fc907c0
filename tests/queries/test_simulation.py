"""A joint of two primitives gets every query, within the stated error of the exact answer."""

from dataclasses import replace

import pytest
from numpy.testing import assert_allclose

import bothways as bw
from bothways._queries.distribution import RowDistribution
from tests.support import hide, mixed_table

X, y = mixed_table()
ROWS, LABELS = hide(X[:12], 0.3), hide(y[:12], 0.5, seed=1)
EXACT = bw.NaiveBayes(families={("length", "mass"): bw.families.Gaussian("full")}).fit(X, y)
HEAVY = {"mass": slice(3900, None), "island": {"east", "west"}}


class TwoPrimitives(RowDistribution):
    labels = EXACT.classes_

    def log_density(self, X, y):
        return EXACT._state.log_density(X, y)

    def completer(self, rng, given=None):
        return EXACT._state.completer(rng)


SIMULATED = EXACT._holding(replace(EXACT._fit, state=TwoPrimitives()))


def both(ask):
    return ask(SIMULATED), ask(EXACT)


def test_densities_are_exact():
    assert_allclose(*both(lambda model: model.predict_joint_log_proba(ROWS)))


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
    assert_allclose(*both(lambda model: model.outlier_pvalue(ROWS, LABELS)), atol=0.025)
    # Each is a share of 256 draws.
    assert_allclose(*both(lambda model: model.explain_outlier(ROWS, LABELS)), atol=0.11)
