"""What holds of every estimator on any generated table."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from bothways.families import Gaussian, Histogram, Mixture, Poisson, Table, Tree

COLUMNS = {
    "real": lambda rng, n: rng.normal(size=n),
    "tiny": lambda rng, n: rng.lognormal(size=n).astype("float32") * 1e-6,
    "zeros": lambda rng, n: rng.exponential(50, n).round(2) * (rng.random(n) < 0.3),
    "count": lambda rng, n: rng.poisson(3, n),
    "nullable": lambda rng, n: pd.array(rng.integers(0, 90, n), "Int16"),
    "flag": lambda rng, n: pd.array(rng.random(n) < 0.3, "boolean"),
    "constant": lambda rng, n: np.full(n, 7.0),
    "text": lambda rng, n: rng.choice(["a b", "$", "ü", "_x"], n),
    "category": lambda rng, n: pd.Categorical(rng.choice(["lo", "hi", "mid"], n)),
}
COUNTS = ["count", "nullable"]
NUMBERS, LEVELS = ["real", "tiny", "zeros", "constant", *COUNTS], ["flag", "text", "category"]
NAMES = ["y ", "baseline", "class", "a/b", "é", "x0", "row", "$x$"]
SAMPLED = {"inference": bw.Posterior(20, 1), "random_state": 0}
ESTIMATORS = [  # with the kinds of column that each mostly takes, and how far two fits may differ
    (bw.NaiveBayes(), COLUMNS, 1e-6),
    (bw.BernoulliNB(), ["flag", "zeros", "count"], 1e-6),
    (bw.CategoricalNB(**SAMPLED), [*LEVELS, "count"], 1e-6),
    (bw.MultinomialNB(), COUNTS, 1e-6),
    (bw.GaussianNB(**SAMPLED), NUMBERS, 1e-6),
    (bw.LinearDiscriminantAnalysis(), NUMBERS, 1e-4),
    (bw.QuadraticDiscriminantAnalysis(), NUMBERS, 1e-4),
    (bw.GenerativeClassifier(Table(0)), LEVELS, 1e-4),
    (bw.GenerativeClassifier(Poisson()), COUNTS, 1e-6),
    (bw.GenerativeClassifier(Histogram()), NUMBERS, 1e-6),
    (bw.GenerativeClassifier(Tree()), COLUMNS, 1e-4),
    (bw.GenerativeClassifier(Mixture(Gaussian(), 2)), NUMBERS, 1e-3),
    (bw.MixtureOfTrees(), COLUMNS, 1e-3),
    (bw.Density(), COLUMNS, 1e-3),
    (bw.LogisticRegression(), COLUMNS, 1e-6),
    (bw.LogisticRegression(smooth=True), COLUMNS, 1e-4),
    (bw.Joint(bw.LogisticRegression(), random_state=0), COLUMNS, 0.15),
]


@st.composite
def tables(draw, kinds):
    rng, n_rows = (
        np.random.default_rng(draw(st.integers(0, 99))),
        draw(st.sampled_from([40, 8, 90])),
    )
    chosen = draw(st.lists(st.sampled_from(list(kinds)), min_size=1, max_size=4))
    chosen += ["text"] * (draw(st.integers(0, 9)) == 9)
    names = draw(st.permutations(NAMES))
    X = pd.DataFrame(
        {name: COLUMNS[kind](rng, n_rows) for name, kind in zip(names, chosen, strict=False)}
    )
    X = X.mask(rng.random(X.shape) < draw(st.sampled_from([0, 0.15])))
    labels = np.arange(n_rows) % 2
    labels[: draw(st.integers(0, 2))] = 2
    y = pd.Series(
        np.array(draw(st.sampled_from([["p", "$q", "r"], [3, -1, 0]])))[labels], name="label"
    )
    return (
        X,
        y,
        rng.integers(0, 3, n_rows) + (np.arange(n_rows) < 4) if draw(st.booleans()) else None,
    )


def answer(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.score_samples(X)


@pytest.mark.parametrize(
    ("estimator", "kinds", "tolerance"),
    ESTIMATORS,
    ids=[" ".join(repr(case[0]).split()) for case in ESTIMATORS],
)
@settings(max_examples=12)
@given(st.data())
def test_a_table_gets_the_same_sound_answers_or_a_named_refusal(estimator, kinds, tolerance, data):
    X, y, weight = data.draw(tables(kinds))
    before, refusal = X.copy(), ""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            model = clone(estimator).fit(X, y, weight)
            found = answer(model, X)
        except (TypeError, ValueError) as error:
            refusal = str(error)
        if refusal:
            assert any(repr(name) in refusal for name in X), refusal
            return
        if hasattr(model, "classes_"):
            assert_allclose(found.sum(1), 1)
        other = pl.from_pandas(
            X[X.columns[::-1]].astype(dict.fromkeys(X.select_dtypes("category"), "string"))
        )
        assert_allclose(answer(model, other), found)
        if weight is None:  # a category that only weightless rows hold would be declared in one
            assert_allclose(answer(clone(estimator).fit(other, y), X), found, atol=tolerance)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder) / "model.nc")
            assert_allclose(answer(bw.load(path), X), found, rtol=1e-12)
        if hasattr(model, "impute"):
            rows = X[np.isfinite(model.score_samples(X))]
            filled = model.impute(rows)
            assert (filled.astype(object) == rows.astype(object))[rows.notna()].all(axis=None)
            levels = filled.select_dtypes(exclude="number")
            assert np.isfinite(model.score_samples(rows.assign(**levels))).all()
            if not isinstance(model, bw.MultinomialNB):
                pvalues = model.explain_outlier(X)
                assert (
                    pvalues.stack().dropna().between(0, 1).sum()
                    >= X.notna().sum().sum() - X.isna().all().sum()
                )
    pd.testing.assert_frame_equal(X, before)
