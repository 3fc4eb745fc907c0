"""Memory, growth with rows, and a fit that is larger than its workers."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import bothways as bw
from tests.benchmarks.measure import duration, race, seconds, section
from tests.benchmarks.speed import dense_table
from tests.support import StudentT

LDA, QDA = bw.LinearDiscriminantAnalysis, bw.QuadraticDiscriminantAnalysis
MODELS = (LDA, QDA, bw.GaussianNB, bw.BernoulliNB, bw.LogisticRegression)


def megabytes(function):
    """Return the peak of new memory, and how much of it the result holds."""
    tracemalloc.start()
    result = function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, getattr(result, "nbytes", 0) / 1e6


def memory():
    X, y = dense_table(500_000, 50, 5)
    inputs = {"float64": (X, X.nbytes), "float32": (X.astype(np.float32), X.nbytes / 2)}
    inputs["DataFrame"] = pd.concat([pd.Series(column) for column in X.T], axis=1), X.nbytes
    rows = []
    for model in MODELS:
        rows.append([model.__name__])
        for table, size in inputs.values():
            fitted = model()
            calls = partial(fitted.fit, table, y), partial(fitted.predict_proba, table)
            shares = [1e6 * np.subtract(*megabytes(call)) / size for call in calls]
            rows[-1].append(" / ".join(f"{share:.1%}" for share in shares))

    X, y = dense_table(1_000_000, 10, 2)
    interval = partial(LDA(inference="posterior").fit(X[:2000], y[:2000]).predict_interval, X)
    peaks = []
    elapsed = seconds(lambda: peaks.append(megabytes(interval)[0]))
    method = (
        "Peak memory beyond input and output (`tracemalloc`), as a share of a 500,000 x 50 "
        "input, for fit / `predict_proba`. `predict_interval` of LDA on "
        f"1,000,000 rows with 4,000 draws peaks at {peaks[0]:.0f} MB, output included, "
        f"and takes {duration(elapsed)}."
    )
    return section("Memory", method, ["Model", *inputs], rows)


def growth():
    X, y = dense_table(500_000, 50, 5)
    gappy = np.where(np.random.default_rng(0).random((50_000, 50)) < 0.2, np.nan, X[:50_000])
    cases = [(model.__name__, model(), X) for model in MODELS]
    cases += [
        (f"{model.__name__}, alpha={alpha}, 20% gaps", model(alpha), gappy)
        for model in (LDA, QDA)
        for alpha in (0, "auto")
    ]
    rows = []
    for name, model, table in cases:
        sizes = len(table) // 10, len(table)
        fits = race(*(partial(model.fit, table[:n], y[:n]) for n in sizes))
        predictions = race(*(partial(model.predict_proba, table[:n]) for n in sizes))
        times = [
            f"{large / small:.1f}x ({duration(large)})" for small, large in (fits, predictions)
        ]
        rows.append([name, f"{sizes[1]:,}", *times])
    method = (
        "The time on all rows as a multiple of that on a tenth of them, with 50 correlated "
        "columns. With gaps, nearly every row has its own pattern."
    )
    return section("Growth", method, ["Model", "Rows", "Fit", "Predict"], rows)


def own_column():
    X, y = dense_table(2000, 151, 3)
    model = bw.NaiveBayes(families={0: StudentT()})
    alone, among = race(partial(model.fit, X[:, :1], y), partial(model.fit, X, y))
    return (
        "## A family of your own\n\nThe mode of one Student t column of 2,000 rows takes "
        f"{duration(alone)}, and {among / alone:.2f} times that among 150 Gaussian columns.\n"
    )


def report():
    return "\n".join([memory(), growth(), own_column()])


if __name__ == "__main__":
    print(report())
