"""Work that could cost out of proportion, each beside a peer or the least that it could take."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from synthpop import Synthesiser

import bothways as bw
from bothways.families import Mixture, Tree
from tests.benchmarks.copies import correlated
from tests.benchmarks.imputations import by_chain, by_regressions
from tests.benchmarks.measure import duration, on_one_thread, race, seconds, times
from tests.benchmarks.scale import megabytes
from tests.benchmarks.speed import dense_table
from tests.benchmarks.tables import numeric, real_table
from tests.support import credit_table, hide


def chains():
    tables = {
        "1,000,000 x 20, simulated": correlated(5000, 20),
        "1,000,000 x 20, churn": real_table("modeldata/mlc_churn"),
        "1,000,000 x 18, flights": real_table("nycflights13/flights").drop(columns="time_hour"),
    }
    for name, X in tables.items():
        mine = seconds(partial(bw.Chain().fit(X).sample, 1_000_000))
        theirs = seconds(partial(Synthesiser(random_seed=0).fit(X).generate, 1_000_000))
        yield [f"`Chain`, generate {name}", duration(mine), "synthpop-py", times(theirs / mine)]
    X = hide(correlated(10_000, 15), 0.2)
    mine, theirs = (
        seconds(lambda impute=impute: list(impute(X, None, np.random.default_rng(0))))
        for impute in (by_chain, by_regressions)
    )
    work = "`Chain`, fit and 10 imputations of 10,000 x 15"
    yield [work, duration(mine), "`IterativeImputer`", times(theirs / mine)]


def fit_and_predict(model, X, y):
    return model.fit(X, y).predict_proba(X)


def of_trees():
    (X, y), model = credit_table(100_000), bw.MixtureOfTrees()
    large, small = (partial(model.fit, X[:n], y[:n]) for n in (100_000, 10_000))
    yield "`MixtureOfTrees`, fit 100,000 x 6", large, "the same on 10,000 rows", small
    again, scored = (partial(f, X[:1]) for f in (model.outlier_pvalue, model.score_samples))
    yield "`outlier_pvalue` of one row, after the first", again, "`score_samples`", scored
    joint = bw.Joint(bw.LogisticRegression(smooth=True), Mixture(Tree()), random_state=0)
    ask = partial(joint.fit(X[:1000], y[:1000]).distribution, "income")
    work = "`Joint` over trees, `distribution` of a number given the class"
    yield work, partial(ask, {"status": "bad"}), "the same without the class", ask


def of_textbook_models():
    rng = np.random.default_rng(0)
    X, y = dense_table(20_000, 40, 3)
    gappy, small = np.where(rng.random(X.shape) < 0.2, np.nan, X), rng.normal(size=(20_000, 8, 8))
    fit, invert = (
        partial(bw.LinearDiscriminantAnalysis().fit, gappy, y),
        partial(np.linalg.inv, small),
    )
    yield "Default LDA, 20,000 x 40, 20% gaps", fit, "an 8 x 8 inverse a row", invert

    (X, y), draws, held = (
        dense_table(10_000, 10, 2),
        rng.normal(size=(10, 4000)),
        np.empty((25, 4000)),
    )

    def bounds():
        for rows in np.split(X, len(X) // len(held)):
            np.matmul(rows, draws, out=held).partition(220)

    for model in bw.LogisticRegression(), bw.LinearDiscriminantAnalysis():
        model.set_params(inference="posterior", random_state=0).fit(X[:2000], y[:2000])
        work = f"`predict_interval`, {type(model).__name__}, 10,000 rows"
        floor = "a product and one partition, in place"
        yield work, partial(model.predict_interval, X), floor, bounds


def of_many_levels():
    rng = np.random.default_rng(0)
    codes, y = rng.integers(15_000, size=60_000), np.arange(60_000) % 2
    marks = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))
    ours, theirs = (
        partial(fit_and_predict, bw.LogisticRegression(), table, y)
        for table in (pd.DataFrame({"level": pd.Categorical(codes)}), marks)
    )
    yield "Logistic fit and predict, 15,000 levels", ours, "the same, sparse one-hot", theirs
    X = pd.DataFrame(
        {"level": pd.Categorical(np.arange(100_000) // 2), "x": rng.normal(size=100_000)}
    )
    model, row = bw.NaiveBayes().fit(X, np.arange(len(X)) % 2), X[:1].assign(level=None)
    work = "`impute` of one cell, 50,000 levels"
    yield work, partial(model.impute, row), "`sample`", partial(model.sample, given=row)


def of_flights():
    flights = real_table("nycflights13/flights", 330_000).dropna(subset="arr_delay")
    X, y = (
        flights[["month", "hour", "dep_delay", "carrier", "origin", "distance"]],
        flights["arr_delay"],
    )
    large, small = (partial(bw.Density().fit, X[:n]) for n in (100_000, 10_000))
    yield "`Density`, fit 100,000 flights x 6", large, "the same on 10,000 rows", small
    X, y, trees = X[:300_000], y[:300_000], HistGradientBoostingRegressor(early_stopping=False)
    ours, theirs = partial(bw.Regressor().fit, X, y), partial(trees.fit, numeric(X, X), y)
    yield "`Regressor`, fit 300,000 flights x 6", ours, "100 boosted trees", theirs


def of_chains():
    X = real_table("modeldata/credit_data").dropna()
    whole, gappy = (partial(bw.Chain().fit, rows) for rows in (X, hide(X, 0.1)))
    yield "`Chain`, fit the credit table with 10% gaps", gappy, "the same without gaps", whole
    yield "`audit` of the credit table", partial(bw.audit, X), "a `Chain`'s fit", whole


def floors():
    for cases in of_trees, of_flights, of_chains, of_textbook_models, of_many_levels:
        for work, ours, floor, least in cases():
            mine, theirs = race(ours, least)
            yield [work, duration(mine), floor, times(mine / theirs)]


def sizes():
    rng = np.random.default_rng(0)
    tables = {
        "200 x 2,000 numbers": rng.normal(size=(200, 2000)),
        "300 x 200 columns of 60 levels": pd.DataFrame(rng.integers(60, size=(300, 200))).astype(
            "category"
        ),
    }
    for name, X in tables.items():
        peak = megabytes(partial(bw.Density(Tree()).fit, X))[0]
        yield [f"Peak memory of a tree on {name}", f"{peak:.0f} MB"]
    loans = real_table("openintro/loans_full_schema", 7000)
    with tempfile.TemporaryDirectory() as folder:
        bw.Density().fit(loans).save(path := Path(folder, "loans.nc"))
        yield ["The file of `Density()` on 7,000 loans", f"{path.stat().st_size / 1e6:.1f} MB"]
    yield ["Those loans as CSV", f"{len(loans.to_csv(index=False)) / 1e6:.1f} MB"]


SECTIONS = {
    "chains": (
        "`Chain` beside specialists",
        "Wall time on one thread. Generators are fitted to 5,000 or 6,000 rows. A fifth of the "
        "imputed table is missing, and `IterativeImputer` samples its posterior on one-hot levels.",
        ["Work", "Time", "Peer", "Times as fast"],
        chains,
    ),
    "floors": (
        "Beside a floor",
        "Best wall time on one thread, as a multiple of simpler work in the same run.",
        ["Work", "Time", "Floor", "Multiple"],
        floors,
    ),
    "sizes": ("Sizes", "Memory is as `tracemalloc` counts it.", ["What", "Size"], sizes),
}


def report(*names):
    return on_one_thread(SECTIONS, names)


if __name__ == "__main__":
    print(report(*sys.argv[1:]))
