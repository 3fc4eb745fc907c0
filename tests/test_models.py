"""Every script in models/ runs without warnings, and shows what it sets out to show."""

import runpy

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tests.support import ROOT, uncompiled


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_script(name):
        with pd.option_context(
            "display.width", 80, "display.max_columns", 0, "display.precision", 6
        ):
            names = runpy.run_path(str(ROOT / "models" / f"{name}.py"))
        plt.close("all")
        return names, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run_script


def test_every_script_has_a_test():
    assert all(f"test_{script.stem}" in globals() for script in (ROOT / "models").glob("*.py"))


def test_spam(run):
    _, printed = run("spam")
    assert all(f"{p:.4f}" in printed for p in (5 / 18, 5 / 6, 10 / 13, 21 / 29, 3 / 4, 5 / 8))


def test_penguins(run, tmp_path):
    names, printed = run("penguins")
    assert names["naive"].score(names["X_test"], names["y_test"]) > 0.9
    assert "elpd_diff" in printed.splitlines()[-4]
    assert (tmp_path / "penguins.png").exists()


def test_few_labels(run):
    loss = run("few_labels")[0]["table"].groupby(["family", "rows"])["log loss"].mean()
    assert loss["correlated", "and 335 unlabelled"] < loss["correlated", "9 labelled"] / 2


def test_heavy_tails(run):
    names, _ = run("heavy_tails")
    gaussian, student = (
        m.score(names["X_test"], names["y_test"]) for m in names["models"].values()
    )
    assert student > gaussian + 0.1


def test_reversal(run):
    _, printed = run("reversal")
    assert all(value in printed for value in ("P(word | spam) = 0.400", "0.180000", "0.000009"))


def test_screening(run):
    names, _ = run("screening")
    assert names["screened"].query("planted")["p_value"].max() < 0.01
    assert (names["errors"]["impute(X)"] < names["errors"]["column mean"]).all()


def test_digits(run, tmp_path):
    names, _ = run("digits")
    assert (names["rows"]["completed: mean"][:, :32] == names["rows"]["the truth"][:, :32]).all()
    assert (tmp_path / "digits.png").exists()


def test_learning_curves(run, tmp_path):
    curves = run("learning_curves")[0]["curves"]
    right, wrong = curves["simulated: right family"], curves["simulated: wrong family"]
    assert right["naive Bayes"][50] < right["logistic"][50]
    assert wrong["naive Bayes"][2000] > 3 * wrong["logistic"][2000]
    assert (tmp_path / "learning_curves.png").exists()


def test_synthetic_copy(run, tmp_path):
    names, _ = run("synthetic_copy")
    slopes, copy = names["slopes"], names["copy"]
    assert ((slopes["copy"] - slopes["real"]).abs() < 1.96 * slopes["se"]).all()
    assert ((copy["weeks"] < 37) == (copy["premie"] == "premie"))[copy["premie"].notna()].all()
    assert (tmp_path / "births_links.png").exists()


def test_multiple_imputation(run):
    names, _ = run("multiple_imputation")
    result, dropped = names["result"], names["whole_rows"]
    assert (result["se"] < dropped.bse)[["weeks", "habit[T.smoker]"]].all()
    assert result["missing_information"].idxmax() == "fage"


def test_credit_trees(run, tmp_path):
    names, _ = run("credit_trees")
    assert (names["errors"]["impute"] < names["errors"]["column mean"]).all()
    numbers = names["copy"].select_dtypes("number")
    assert (numbers.ge(0) & numbers.mod(1).eq(0)).all(axis=None)
    assert (tmp_path / "credit_tree.png").exists()


def test_audit(run):
    found = run("audit")[0]["report"].set_index("row")["column"]
    cells = {10: "bill_length_mm", 160: "body_mass_g", 200: "island", 40: "species", 300: "species"}
    assert found[list(cells)].to_dict() == cells
    assert set(found.index[:4]) == {10, 160, 40, 300}


def test_expert_knowledge(run):
    table = run("expert_knowledge")[0]["table"]
    (_, mean, sd, _), informed = table.loc["data alone"], table.loc["with the expert"]
    precision = sd**-2 + 0.5**-2  # the posterior is near enough to a normal
    assert informed["difference"] == pytest.approx(
        (mean / sd**2 + 10 / 0.5**2) / precision, abs=0.1
    )
    assert informed["sd"] == pytest.approx(precision**-0.5, rel=0.1)


def test_intervention(run):
    with uncompiled():
        names = run("intervention")[0]
    assert names["crude"] == pytest.approx(2.54, abs=0.01)
    assert [draws.mean() for draws in names["effects"].values()] == pytest.approx(
        [3.5] * 2, abs=0.2
    )
    spread = names["informed"].to_arviz().posterior["wt82_71::coef"].loc[..., "spread: qsmk"]
    assert spread.std() < 0.02


def test_graphs(run):
    assert "x ~ Bernoulli(f(probability, y))" in run("graphs")[1]


def test_house_prices(run, tmp_path):
    names, _ = run("house_prices")
    assert names["covered"] == pytest.approx(0.9, abs=0.04)
    assert names["larger"]["lower"].item() > 1
    assert (tmp_path / "house_prices.png").exists()


def test_visits(run):
    names, _ = run("visits")
    slopes, pooled = names["slopes"], names["pooled"]
    assert ((slopes["copy"] - slopes["real"]).abs() < 1.96 * slopes["se"]).all()
    assert not names["copy"]["id"].isin(names["visits"]["id"]).any()
    assert pooled["missing_information"].idxmax() == "log_chol"
    assert pooled.loc["np.log(bili)", "se"] < slopes.loc["np.log(bili)", "se"]


def test_survival(run, tmp_path):
    names, _ = run("survival")
    assert names["median"] == pytest.approx(4033, rel=0.03)  # Kaplan and Meier's
    assert names["effects"]["upper"].item() < 0
    assert (tmp_path / "survival.png").exists()
