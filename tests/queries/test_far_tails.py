"""Student's t far out, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bothways as bw
from bothways._util.normal import standard_log_tail
from bothways.families._gaussian.box import Elliptical


@pytest.mark.parametrize(("x", "dof"), [(45, 20_000), (39, 1e7), (300, 400), (1e20, 30), (3, 5)])
def test_the_tail_is_the_integral_of_the_density(x, dof):
    at, unit = stats.t.logpdf(x, dof), (dof + x**2) / (dof * x)
    area = integrate.quad(lambda u: np.exp(stats.t.logpdf(x + u * unit, dof) - at), 0, np.inf)[0]
    found = standard_log_tail(np.array([x], float), np.array([dof], float), upper=True)
    assert found == pytest.approx(at + np.log(area * unit), abs=1e-6)


@pytest.mark.parametrize(("low", "dof"), [(4, 500), (10, 2000), (12, 300), (40, 6)])
def test_a_far_box_is_the_integral_over_one_side(low, dof):
    def log_slice(a):
        spread = np.sqrt((dof + a**2) / (dof + 1) * 0.91)
        return stats.t.logpdf(a, dof) + stats.t.logsf(low, dof + 1, 0.3 * a, spread)

    area = integrate.quad(lambda a: np.exp(log_slice(a) - log_slice(low)), low, np.inf)[0]
    vectors = Elliptical(np.zeros((1, 1, 2)), np.array([[[[1, 0.3], [0.3, 1]]]]), np.array([[dof]]))
    found = vectors.log_mass(np.full(2, low), np.full(2, np.inf), 200_000)
    assert found == pytest.approx(log_slice(low) + np.log(area), abs=0.01)


@pytest.mark.parametrize("low", [6, 10, 12])
def test_the_mean_in_a_far_box_lies_just_inside_it(low):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)), columns=["a", "b"])
    model = bw.LinearDiscriminantAnalysis(inference="posterior").fit(X, np.arange(2000) % 2)
    found = model.expect("a", {"a": slice(low, None), "b": slice(low, None)})
    assert found - low == pytest.approx(1 / low, rel=0.25)  # Mills's ratio


def test_a_far_range_is_finite_after_a_posterior_fit():
    X = pd.DataFrame({"a": np.random.default_rng(0).normal(size=20_000)})
    model = bw.GaussianNB(inference="posterior").fit(X, np.arange(20_000) % 2)
    assert model.log_prob({"a": slice(45, None)}) == pytest.approx(stats.norm.logsf(45), rel=0.15)
