"""Plots place dates where matplotlib does, and label them as dates."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import bothways as bw
from tests.families.test_ordered_levels import GRADES, graded
from tests.support import stays

X, y = stays()


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def labels(axis):
    axis.figure.canvas.draw()
    return [label.get_text() for label in axis.get_ticklabels()]


PLOTS = {
    "class_densities": lambda model, column: bw.plots.class_densities(model, X, y, column),
    "effect": lambda model, column: bw.plots.effect(model, X, column),
    "generated": lambda model, column: np.ravel(bw.plots.generated(model, X, y))[
        X.columns.get_loc(column)
    ],
    "decision_boundary": lambda model, column: bw.plots.decision_boundary(
        model, X, y, [column, "age"]
    ),
}


@pytest.mark.parametrize("model", [bw.GaussianNB(), bw.MixtureOfTrees()], ids=repr)
@pytest.mark.parametrize("plot", PLOTS)
def test_axes_read_as_dates_and_durations(plot, model):
    model.fit(X, y)
    ax = PLOTS[plot](model, "admitted")
    assert {"2021", "2022"} <= set(labels(ax.xaxis))
    assert_allclose(ax.get_xlim(), date2num(X.admitted.agg(["min", "max"])), atol=400)
    assert any(label.endswith(" days") for label in labels(PLOTS[plot](model, "stay").xaxis))


def test_a_curve_is_drawn_at_its_instants_and_labelled_in_their_zone():
    hours = pd.date_range("2024-07-01 06:00", periods=len(X), freq="2min", tz="Asia/Tokyo")
    table = pd.DataFrame({"at": hours[X.admitted.argsort().argsort()]})
    model = bw.LogisticRegression().fit(table, y)
    ax = bw.plots.effect(model, table, "at")
    assert_allclose(ax.lines[0].get_xdata()[[0, -1]], date2num(hours[[0, -1]]), rtol=0, atol=1e-8)
    assert "12:00" in labels(ax.xaxis)


def test_an_explanation_writes_a_date_as_one():
    ax = bw.plots.explain(bw.NaiveBayes().fit(X, y), X, row=0)
    assert f"admitted = {X.admitted[0]:%Y-%m-%d}" in labels(ax.yaxis)


def test_the_effect_of_ordered_levels_holds_their_trend():
    table, passed = graded(200, 0)
    model = bw.LogisticRegression(smooth=True).fit(table, passed)
    ax = bw.plots.effect(model, table, "a")
    log_odds = model.decision_function(pd.DataFrame({"a": GRADES.categories, "b": "t"}))
    assert labels(ax.xaxis) == list(GRADES.categories)
    assert_allclose(np.diff(ax.lines[0].get_ydata()), np.diff(log_odds), atol=1e-9)


@pytest.mark.parametrize("plot", [bw.plots.class_densities, bw.plots.effect])
def test_the_last_day_of_the_calendar_can_be_drawn(plot):
    table = X.astype({"admitted": "M8[s]"})
    table.loc[:19, "admitted"] = pd.Timestamp("9999-12-31")
    rows = (table, y) if plot is bw.plots.class_densities else (table,)
    years = labels(plot(bw.MixtureOfTrees(1).fit(table, y), *rows, "admitted").xaxis)
    assert 7000 < int(years[-1]) < 10_000
