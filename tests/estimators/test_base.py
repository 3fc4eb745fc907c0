"""Printing, progress, and what an ordinary fit imports."""

import subprocess
import sys

import pytest

import bothways as bw
from bothways._util import messages
from tests.support import mixed_table


def test_a_fitted_model_prints_its_engine_classes_and_columns():
    X, y = mixed_table()
    model = bw.NaiveBayes().fit(X.rename(columns={"mass": "<mass>"}), y)
    assert repr(model) == "NaiveBayes()"
    assert all(word in str(model) for word in ("closed-form", "90 rows", "'gull'", "'island'"))
    assert "&lt;mass&gt;" in model._repr_mimebundle_()["text/html"]
    assert str(bw.NaiveBayes()) == "NaiveBayes()"


@pytest.mark.parametrize(
    ("quiet_seconds", "terminal", "shown"), [(3, True, False), (0, True, True), (0, False, False)]
)
def test_only_long_work_in_a_terminal_shows_progress(
    quiet_seconds, terminal, shown, capsys, monkeypatch
):
    monkeypatch.setattr(messages, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert list(messages.progress("ab", "Work", 2)) == ["a", "b"]
    assert ("Work" in capsys.readouterr().err) == shown


def test_the_fast_routes_are_silent_and_never_import_pymc():
    script = """
import sys, bothways as bw
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
for model in bw.NaiveBayes, bw.QuadraticDiscriminantAnalysis, bw.LogisticRegression:
    model(inference="posterior", random_state=0).fit(X, y).to_arviz()
print("pytensor" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("False\n", "")
