"""Plots draw the model's own numbers, on the axes that they are given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw
from tests.support import hide, mixed_table

X, y = mixed_table()
PAIR = ["length", "mass"]


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_class_densities_are_those_of_each_class(ax):
    model = bw.NaiveBayes(alpha=0).fit(X, y)
    assert bw.plots.class_densities(model, X, y, "mass", ax=ax) is ax
    for line in ax.lines:
        own = X["mass"][y == line.get_label()]
        expected = stats.norm(own.mean(), own.std(ddof=0)).pdf(line.get_xdata())
        assert_allclose(line.get_ydata(), expected)
    assert len(ax.lines) == 3


def test_class_densities_of_levels_are_their_shares(ax):
    bw.plots.class_densities(bw.NaiveBayes(alpha=0).fit(X, y), X, y, "island", ax=ax)
    shares = X["island"][y == "auk"].value_counts(normalize=True).sort_index()
    assert_allclose(ax.lines[0].get_ydata(), shares)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(shares.index)


@pytest.mark.parametrize("model", [bw.LinearDiscriminantAnalysis(), bw.LogisticRegression()])
def test_the_boundary_runs_where_two_classes_are_even(model, ax):
    model.fit(X[PAIR], y == "auk")
    assert bw.plots.decision_boundary(model, X[PAIR], y == "auk", ax=ax) is ax
    contour = next(c for c in ax.collections if not getattr(c, "filled", True))
    assert_allclose(model.predict_proba(contour.get_paths()[0].vertices), 0.5, atol=0.01)


def test_a_posterior_marks_where_it_is_undecided(ax):
    model = bw.NaiveBayes(inference=bw.Posterior(50), random_state=0).fit(hide(X, 0.1), y)
    bw.plots.decision_boundary(model, hide(X, 0.1), hide(y, 0.1), PAIR, prob=0.5, ax=ax)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["auk", "gull", "tern", "unlabelled", "50% intervals overlap"]


@pytest.mark.parametrize("most", [2, 12])
def test_the_bars_of_an_explanation_add_up_to_the_log_odds(most, ax):
    model = bw.NaiveBayes().fit(X, y)
    assert bw.plots.explain(model, X, row=4, most=most, ax=ax) is ax
    second, first = np.sort(model.predict_log_proba(X)[4])[-2:]
    assert_allclose(sum(bar.get_width() for bar in ax.patches), first - second)


def test_an_unknown_column_is_named(ax):
    with pytest.raises(ValueError, match="no column 'wing'"):
        bw.plots.class_densities(bw.NaiveBayes().fit(X, y), X, y, "wing", ax=ax)


def test_of_many_levels_the_most_common_are_drawn(ax):
    codes = np.arange(30).repeat(np.arange(30) + 1)
    table, labels = pd.DataFrame({"site": [f"s{code:02}" for code in codes]}), codes % 2
    bw.plots.class_densities(bw.NaiveBayes(alpha=0).fit(table, labels), table, labels, "site", ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [f"s{i}" for i in range(10, 30)]
    assert ax.get_xlabel() == "site: 20 of 30 levels"
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(30 / np.sum(labels == 1))


def test_an_explanation_shows_the_rows_values(ax):
    case = pd.DataFrame([{"length": 41.5, "mass": np.nan, "island": "east", "ringed": True}])
    bw.plots.explain(bw.NaiveBayes().fit(X, y), case, ax=ax)
    expected = {"baseline", "length = 41.5", "mass = unknown", "island = east", "ringed = True"}
    assert {tick.get_text() for tick in ax.get_yticklabels()} == expected


TYPED = pd.DataFrame({"$a$": X["length"], "$b^": X["mass"], "$_c$": ["$", "$$", "$0^$"] * 30})
LABELS = y.map({"auk": "$0-$50", "gull": "_other", "tern": "$\\x$"}).rename("$y^$")
DRAWINGS = {
    "numbers": lambda m: bw.plots.class_densities(m, TYPED, LABELS, "$a$"),
    "levels": lambda m: bw.plots.class_densities(m, TYPED, LABELS, "$_c$"),
    "boundary": lambda m: bw.plots.decision_boundary(m, TYPED, LABELS, ["$a$", "$b^"]),
    "explain": lambda m: bw.plots.explain(m, TYPED),
    "effect": lambda m: bw.plots.effect(m, TYPED, "$_c$"),
    "generated": lambda m: bw.plots.generated(m, TYPED, LABELS)[0],
}


@pytest.mark.parametrize("model", [bw.NaiveBayes(), bw.MixtureOfTrees(2)], ids=str)
@pytest.mark.parametrize("name", DRAWINGS)
def test_text_is_drawn_as_typed(name, model):
    drawn = DRAWINGS[name](model.fit(TYPED, LABELS))
    drawn.figure.canvas.draw()
    texts = [text for text in drawn.figure.findobj(plt.Text) if text.get_text().count("$") > 1]
    assert texts
    assert not any(text.get_parse_math() for text in texts)
    if name not in ("explain", "generated"):
        assert [text.get_text() for text in drawn.get_legend().get_texts()] == sorted(set(LABELS))
    plt.close("all")


def test_generated_rows_are_drawn_beside_the_real_ones():
    panels = bw.plots.generated(bw.Density().fit(X), X)
    real, generated = (patch.get_data() for patch in panels[1].patches)
    assert_allclose(real.values, np.histogram(X["mass"], real.edges)[0] / len(X))
    assert np.abs(generated.values.cumsum() - real.values.cumsum()).max() < 0.1
    assert [panel.get_xlabel() for panel in panels] == list(X)
    plt.close("all")


def test_an_effect_is_the_columns_term_within_its_wald_band(ax):
    model = bw.LogisticRegression().fit(X, y == "auk")
    bw.plots.effect(model, X, "length", ax=ax)
    grid, curve = ax.lines[0].get_data()
    slopes = np.log(model.odds_ratios().loc["length"])
    assert_allclose(curve, slopes["odds_ratio"] * (grid - X["length"].mean()))
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(slopes["lower"] * (grid[0] - X["length"].mean()), 1e-3)


def test_a_curve_is_drawn_from_the_mode_the_posterior_or_a_joint(ax):
    table, smooth = X.assign(nest=X.index % 9), {"smooth": True, "groups": "nest"}
    for model in (
        bw.LogisticRegression(**smooth),
        bw.Joint(bw.LogisticRegression(**smooth)),
        bw.LogisticRegression(**smooth, inference="posterior", random_state=0),
    ):
        bw.plots.effect(model.fit(table, y == "auk"), table, "length", ax=ax)
    mode, joint, mean = (line.get_ydata() for line in ax.lines)
    assert_allclose(joint, mode)
    assert np.corrcoef(mode, mean)[0, 1] > 0.99


def test_a_regressors_effect_is_its_mean_along_the_column(ax):
    rest, mass = X.drop(columns="mass")[:100], X["mass"][:100]
    model = bw.Regressor().fit(rest, mass)
    (line,) = bw.plots.effect(model, rest, "length", ax=ax).lines
    expected = [model.predict(rest.assign(length=value)).mean() for value in line.get_xdata()[::40]]
    assert_allclose(line.get_ydata()[::40], expected)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("length", "mass")
    bars = [bar.get_width() for bar in bw.plots.explain(model, rest, 3).patches]
    assert_allclose(sorted(bars), np.sort(model.explain(rest)[3, 1:]))


def gappy_table():
    table = pd.DataFrame({"$a": np.arange(40.0) % 4, "kind": ["u", "v"] * 20, "whole": 1})
    table.loc[:9, "$a"], table.loc[6:11, "kind"] = np.nan, None
    return table


def test_the_patterns_of_gaps_are_counted(ax):
    assert bw.plots.gaps(gappy_table(), ax) is ax
    assert [t.get_text() for t in ax.get_xticklabels()] == ["$a (25.0%)", "kind (15.0%)"]
    assert [t.get_text() for t in ax.get_yticklabels()] == ["28", "6", "4", "2"]
    assert ax.collections[0].get_array().tolist() == [[0, 0], [1, 0], [1, 1], [0, 1]]
    with pytest.raises(ValueError, match="no gaps"):
        bw.plots.gaps(gappy_table().dropna())


def test_imputed_cells_are_drawn_beside_the_seen_ones(ax):
    table = gappy_table()
    tables = [table.fillna({"$a": value, "kind": "v"}).iloc[:, ::-1] for value in (0, 3)]
    numbers, levels = bw.plots.imputed(table, tables)
    assert_allclose([bar.get_height() for bar in numbers.patches], np.array([7, 7, 8, 8]) / 30)
    assert_allclose(numbers.lines[-1].get_ydata(), [0.5, 0, 0, 0.5])
    assert (levels.get_title(), levels.lines[-1].get_ydata().tolist()) == ("6 gaps", [0, 1])
    with pytest.raises(ValueError, match="its 40 rows"):
        bw.plots.imputed(table, [tables[0][:5]])
