"""Fit and predict beside scikit-learn."""

import sys
import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn import discriminant_analysis, linear_model, naive_bayes
from sklearn.base import clone
from sklearn.datasets import load_iris

import bothways as bw
from tests.benchmarks.measure import race, seconds, section, times

SAME = 1e-4  # the largest difference in probability that counts as the same answer
WORKS = "fit", "predict", "one row"

LDA = [discriminant_analysis.LinearDiscriminantAnalysis(solver=s) for s in ("lsqr", "eigen")]
QDA = [discriminant_analysis.QuadraticDiscriminantAnalysis(solver=s) for s in ("eigen", "svd")]
GAUSSIAN = [naive_bayes.GaussianNB()]
BERNOULLI = [naive_bayes.BernoulliNB(binarize=None)]
MULTINOMIAL = [naive_bayes.MultinomialNB()]


def logistic(*solvers):
    """For each solver, ever tighter tolerances; the first to give our answer is raced."""
    make = partial(linear_model.LogisticRegression, max_iter=10_000)
    return [[make(solver=s, tol=10.0**-e) for e in range(3, 11)] for s in solvers]


def dense_table(n_rows, n_columns, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    mixing = np.eye(n_columns) + rng.normal(0, 0.3 / n_columns**0.5, (n_columns, n_columns))
    X = rng.standard_normal((n_rows, n_columns)) @ mixing
    X += rng.normal(0, 0.15, (n_classes, n_columns))[y]
    return X, y


def text_table(n_rows=200_000, n_words=100_000, length=60):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    frequency = rng.lognormal(0, 0.3, (2, n_words)) / (10 + np.arange(n_words))
    words = np.empty((n_rows, length), np.int32)
    for k, own in enumerate(frequency):
        words[y == k] = rng.choice(n_words, ((y == k).sum(), length), p=own / own.sum())
    rows = np.arange(n_rows, dtype=np.int32).repeat(length)
    return sparse.csr_array((np.ones(words.size), (rows, words.ravel())), (n_rows, n_words)), y


def fastest_peer(ours, peers, X, y):
    expected, timed = ours.predict_proba(X[:2000]), []
    for ladder in peers:
        for peer in map(clone, ladder if isinstance(ladder, list) else [ladder]):
            elapsed = seconds(partial(peer.fit, X, y))
            if np.abs(peer.predict_proba(X[:2000]) - expected).max() < SAME:
                timed.append(
                    (
                        elapsed if elapsed > 0.5 else race(partial(peer.fit, X, y), budget=0.3)[0],
                        peer,
                    )
                )
                break
    return min(timed, key=lambda pair: pair[0])[1]


def compare(name, ours, peers, X, y, works):
    peer = fastest_peer(ours.fit(X, y), peers, X, y)
    setting = repr(peer).partition("(")[2].rstrip(")").replace("max_iter=10000, ", "")
    found = dict.fromkeys(WORKS, "")
    for work in works:
        rows = X[:1] if work == "one row" else X
        calls = [
            partial(m.fit, X, y) if work == "fit" else partial(m.predict_proba, rows)
            for m in (ours, peer)
        ]
        mine, theirs = race(*calls)
        found[work] = times(theirs / mine)
    return [name, *found.values(), setting]


def cases():
    lda, qda = (
        partial(bw.LinearDiscriminantAnalysis, 0),
        partial(bw.QuadraticDiscriminantAnalysis, 0),
    )
    X, y = dense_table(500_000, 50, 5)
    yield "LDA", lda(), LDA, X, y, WORKS
    yield "QDA", qda(), QDA, X, y, WORKS
    yield "Gaussian NB", bw.GaussianNB(0), GAUSSIAN, X, y, WORKS
    yield "Bernoulli NB", bw.BernoulliNB(), BERNOULLI, (X > 0) * 1.0, y, WORKS
    solvers = logistic("lbfgs", "newton-cholesky", "newton-cg")
    yield "Logistic, 5 classes", bw.LogisticRegression(1), solvers, X, y, WORKS
    X, y = dense_table(500_000, 50, 2)
    yield "Logistic, 2 classes", bw.LogisticRegression(1), solvers, X, y, WORKS
    yield "Logistic, 2 classes, default prior", bw.LogisticRegression(), solvers, X, y, ["fit"]

    X, y = text_table()
    yield "Text, multinomial NB", bw.MultinomialNB(), MULTINOMIAL, X, y, WORKS
    yield "Text, Bernoulli NB", bw.BernoulliNB(), BERNOULLI, X.sign(), y, WORKS
    yield "Text, logistic", bw.LogisticRegression(1), logistic("lbfgs", "newton-cg"), X, y, WORKS

    X, y = load_iris(return_X_y=True)
    yield "Iris, LDA", lda(), LDA, X, y, ["fit"]
    yield "Iris, QDA", qda(), QDA, X, y, ["fit"]
    yield "Iris, Gaussian NB", bw.GaussianNB(0), GAUSSIAN, X, y, ["fit"]
    yield "Iris, Bernoulli NB", bw.BernoulliNB(), BERNOULLI, (X.mean(0) < X) * 1.0, y, ["fit"]
    yield "Iris, logistic", bw.LogisticRegression(1), solvers, X, y, ["fit"]


def report(only=""):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a loose tolerance is tried on purpose
        rows = [compare(*case) for case in cases() if only in case[0]]
    method = (
        "Times as fast as scikit-learn, by the best wall time of alternating runs, input checks "
        "included. It has its "
        f"fastest setting whose probabilities are within {SAME:g} of ours. Dense tables are "
        "500,000 x 50 with 5 classes unless noted; text is 200,000 x 100,000 with 60 words a "
        "row and 2 classes; iris is 150 x 4. Gaussian models use `alpha=0` and logistic"
        " ones `alpha=1`, as the peer does. "
        '"Predict" is `predict_proba` on all rows.'
    )
    header = ["Model", *map(str.capitalize, WORKS), "Its setting"]
    return section("Fit and predict", method, header, rows)


if __name__ == "__main__":
    print(report(*sys.argv[1:]))
