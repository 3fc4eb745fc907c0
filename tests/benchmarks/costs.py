"""Other shapes of table, hard jobs, and trees on many rows."""

import sys
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bothways as bw
from tests.benchmarks.measure import duration, on_one_thread, race, seconds
from tests.benchmarks.speed import QDA, dense_table, fastest_peer
from tests.support import credit_table, hide, packaged_table, reference_table


def shapes():
    from sklearn.linear_model import LogisticRegression

    for width, n_classes in product([10, 25, 50], [2, 5, 10]):
        (X, y), ours = dense_table(200_000, width, n_classes), bw.QuadraticDiscriminantAnalysis(0)
        pair = ours.fit(X, y), fastest_peer(ours, QDA, X, y)
        linear = [
            m.fit(X[:5000], y[:5000]) for m in (bw.LogisticRegression(), LogisticRegression())
        ]
        times = [
            race(*(partial(model.fit, X, y) for model in pair), budget=1),
            race(*(partial(model.predict_proba, X) for model in pair), budget=1),
            race(*(partial(model.predict_proba, X) for model in linear), budget=0.5),
        ]
        yield [f"{width} columns, {n_classes} classes", *(f"{b / a:.2f}x" for a, b in times)]


def coins():
    import pymc as pm

    class Coins(bw.families.Family):
        def prior(self, columns):
            return {"p": pm.Beta("p", 2, 2, dims=columns.dims)}

        def likelihood(self, params, y):
            return pm.Bernoulli.dist(params["p"][y])

    return bw.GenerativeClassifier(Coins())


def single_jobs():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    X = rng.normal(size=(2000, 40)) @ rng.normal(size=(40, 40))
    X[rng.random(X.shape) < 0.2] = np.nan
    for alpha in "auto", 0:
        model = bw.LinearDiscriminantAnalysis(alpha)
        yield (
            f"LDA, alpha={alpha}, nearly singular 2,000 x 40, no whole row",
            partial(model.fit, X, y),
        )
    yield (
        "Your own family, mode, 2,000 x 200",
        partial(coins().fit, rng.integers(2, size=(2000, 200)), y),
    )
    X = sparse.csr_array(
        rng.multinomial(rng.integers(20, 600, 1000), rng.dirichlet(np.ones(10_000)))
    )
    model = bw.MultinomialNB().fit(X, y[:1000])
    yield "`outlier_pvalue`, 1,000 texts of 10,000 words", partial(model.outlier_pvalue, X)
    X = pd.DataFrame({"group": np.arange(50_000) // 5, "x": rng.normal(size=50_000)})
    y = rng.logistic(size=len(X)) < X["x"] + rng.normal(size=10_000)[X["group"]]
    yield (
        "10,000 groups, 50,000 rows, mode",
        partial(bw.LogisticRegression(groups="group").fit, X, y),
    )
    X, y = packaged_table("modeldata", "credit_data", "Status")
    model = bw.Joint(
        bw.LogisticRegression(smooth=True), bw.families.Mixture(bw.families.Tree())
    ).fit(X, y)
    yield (
        "`Joint` over trees, predict 100 credit rows with 30% gaps",
        partial(model.predict_proba, hide(X[:100], 0.3)),
    )


def wide_credit(n_rows):
    tables = [credit_table(n_rows, seed) for seed in range(4)]
    return pd.concat([X.add_suffix(str(i)) for i, (X, _) in enumerate(tables)], axis=1), tables[0][
        1
    ]


def trees():
    for n_rows in 100_000, 1_000_000:
        (X, y), model = wide_credit(n_rows), bw.MixtureOfTrees()
        fit, rows = seconds(partial(model.fit, X, y)), X[:100_000]
        jobs = [
            partial(model.predict_proba, rows),
            partial(model.impute, hide(rows, 0.05)),
            partial(model.sample, len(rows)),
            partial(model.explain_outlier, rows),
        ]
        rates = [f"{len(rows) / seconds(job):,.0f}" for job in jobs]
        yield [f"{n_rows:,}", model.components_, duration(fit), *rates]


def adult():
    try:
        X, y = reference_table("adult_train.csv.gz", "income")
    except pytest.skip.Exception as reason:
        yield [f"Left out: {reason}", "", ""]
        return
    model, given = (
        bw.MixtureOfTrees().fit(X, y),
        {"age": slice(60, None), "race": {"White", "Black"}},
    )
    ask = partial(model.prob, {"income": y.iloc[0]}, given)
    yield ["`MixtureOfTrees`, one `prob` with a range and a set", duration(race(ask)[0]), ""]
    models = {"One tree": bw.GenerativeClassifier(bw.families.Tree()), "`MixtureOfTrees`": model}
    for name, model in models.items():
        model.set_params(inference="posterior", random_state=0)
        tracemalloc.start()
        elapsed = seconds(lambda m=model: m.fit(X, y).predict_interval(X[:1000]))
        peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
        tracemalloc.stop()
        yield [f"{name}, posterior and 1,000 intervals", duration(elapsed), peak]


SECTIONS = {
    "shapes": (
        "Shapes",
        "Times as fast as scikit-learn on 200,000 rows, on one thread.",
        ["Table", "QDA fit", "QDA predict", "Logistic predict"],
        shapes,
    ),
    "jobs": (
        "Hard jobs",
        "Wall time on one thread.",
        ["Work", "Time"],
        lambda: ([work, duration(seconds(job))] for work, job in single_jobs()),
    ),
    "trees": (
        "`MixtureOfTrees` at scale",
        "Twenty mixed columns, on one thread. The last four figures are rows a second; 5% of "
        "cells are imputed.",
        ["Rows", "Components", "Fit", "Predict", "Impute", "Generate", "`explain_outlier`"],
        trees,
    ),
    "adult": (
        "Adult",
        "The 32,561 x 14 census table, on one thread, with the peak memory of `tracemalloc`.",
        ["Work", "Time", "Memory"],
        adult,
    ),
}


def report(*names):
    return on_one_thread(SECTIONS, names)


if __name__ == "__main__":
    print(report(*sys.argv[1:]))
