"""What NUTS and Posterior pass on, and how far draws reach."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from tests.support import (
    mixed_table,
)

X, y = mixed_table()
NUMBERS = X[["length", "mass"]]


def test_a_nuts_keyword_that_would_lose_variables_is_refused_by_name():
    with pytest.raises(ValueError, match="'var_names'"):
        bw.LogisticRegression(inference=bw.NUTS(var_names=["coef"])).fit(NUMBERS, y)


def test_nuts_keywords_reach_the_sampler_and_stay_as_they_were(monkeypatch):
    def sample(*_, nuts, **arguments):
        assert (nuts["max_treedepth"], arguments["nuts_sampler"]) == (5, "pymc")
        nuts["written"] = True
        raise StopIteration

    monkeypatch.setattr("pymc.sample", sample)
    settings = bw.NUTS(callback=print, nuts={}, nuts_sampler_kwargs={"max_treedepth": 5})
    with pytest.raises(StopIteration):
        bw.LogisticRegression(inference=settings).fit(NUMBERS, y)
    assert settings.pm_sample_kwargs["nuts"] == {}


def test_an_interval_among_very_many_levels_is_that_of_its_beta():
    table = pd.DataFrame({"level": pd.Categorical(np.arange(40_000) // 2)})
    model = bw.CategoricalNB(class_prior=[0.5, 0.5], inference="posterior", random_state=0)
    model.fit(table, np.arange(40_000) // 2 % 2)
    # The two classes' totals are all but certain, which leaves a ratio of two gammas.
    found = model.predict_interval(table.iloc[[0, 9001]])[:, 0]
    assert_allclose(found, [stats.beta(4, 2).interval(0.95)] * 2, atol=0.02)
