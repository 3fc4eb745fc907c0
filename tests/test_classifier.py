"""Printing, progress, and what an ordinary fit imports."""

import subprocess
import sys

import bothways as bw
from bothways import _messages
from tests.support import mixed_table


def test_a_fitted_model_prints_its_engine_classes_and_columns():
    X, y = mixed_table()
    model = bw.NaiveBayes().fit(X.rename(columns={"mass": "<mass>"}), y)
    assert repr(model) == "NaiveBayes()"
    assert all(word in str(model) for word in ("closed-form", "90 rows", "'gull'", "'island'"))
    assert "&lt;mass&gt;" in model._repr_mimebundle_()["text/html"]
    assert str(bw.NaiveBayes()) == "NaiveBayes()"


def test_only_long_work_shows_progress(capsys, monkeypatch):
    assert list(_messages.progress("ab", "Quick")) == ["a", "b"]
    monkeypatch.setattr(_messages, "_QUIET_SECONDS", -1)
    list(_messages.progress("ab", "Slow", 2))
    assert capsys.readouterr().err.startswith("\rSlow: 0 of 2")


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
