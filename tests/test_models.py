"""Every script in models/ runs without warnings, and shows what it sets out to show."""

import runpy

import matplotlib.pyplot as plt
import pandas as pd
import pymc as pm
import pytest

from tests.support import ROOT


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
    monkeypatch.setattr(pm, "sample", None)  # no script may wait for a compiler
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
