"""Every interval is 95% unless asked otherwise, and tables say so."""

import inspect

import numpy as np
import pytest

import bothways as bw
from tests.support import credit_table, hide


def test_every_default_level_is_95_percent():
    owners = [bw, bw.plots, *(v for _, v in inspect.getmembers(bw, inspect.isclass))]
    levels = {
        function.__qualname__: inspect.signature(function).parameters["prob"].default
        for owner in owners
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if "prob" in inspect.signature(function).parameters and not name.startswith("_")
    }
    assert len(levels) >= 10
    assert set(levels.values()) == {0.95}


@pytest.mark.parametrize(
    ("asked", "name"), [({}, "95% interval"), ({"prob": 0.975}, "97.5% interval")]
)
def test_answers_state_their_level(asked, name):
    X, y = credit_table(200)
    logistic = bw.LogisticRegression(inference="posterior", random_state=0).fit(X, y)
    joint, numbers = bw.Joint(logistic).fit(X, y), bw.Regressor().fit(X, np.sin(X.index))
    for table in (
        logistic.odds_ratios(**asked),
        logistic.odds_ratios(per={"age": 10}, **asked),
        logistic.contrast(X, {"age": (30, 40)}, **asked),
        numbers.contrast(X, {"age": (30, 40)}, **asked),
        bw.pool([(1, 1), (2, 1)], **asked),
    ):
        assert name in table.to_string()
    for model, rows in (logistic, X), (numbers, X), (joint, hide(X[:5], 0.2)):
        assert model.predict_interval(rows, **asked).attrs["long_name"] == name
