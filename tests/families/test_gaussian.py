"""The prior and the mode of correlated columns with gaps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bothways as bw
from tests.support import (
    CORRELATED,
    JOINTS,
    each,
    hide,
)

ALTERNATING = np.arange(400) % 2


@each([*CORRELATED, JOINTS[2]])
def test_the_default_prior_does_not_take_gaps_for_a_lack_of_correlation(model):
    a, noise = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"a": a, "b": np.where(a > 0, np.nan, a + 0.5 * noise)})
    fitted = clone(model).fit(table, ALTERNATING)
    slope = fitted.expect("b", {"a": 0.5}) - fitted.expect("b", {"a": -0.5})
    assert slope == pytest.approx(np.polyfit(*table.dropna().to_numpy().T, 1)[0], abs=0.05)


@each(CORRELATED)
def test_a_total_gives_back_its_missing_part(model):
    parts = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=list("pqr"))
    whole = parts.assign(total=parts.sum(axis=1))
    gappy = hide(whole, 0.3)
    errors = (clone(model).fit(gappy, ALTERNATING).impute(gappy) - whole)[
        gappy.isna().sum(axis=1) == 1
    ]
    assert errors.abs().max(axis=None) < 0.05


def test_maximum_likelihood_that_drifts_to_a_singular_covariance_stops_and_names_alpha():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(400, 40)) @ rng.normal(size=(40, 40))
    with pytest.warns(ConvergenceWarning, match="alpha"):
        bw.LinearDiscriminantAnalysis(0).fit(hide(pd.DataFrame(table), 0.2), ALTERNATING)
