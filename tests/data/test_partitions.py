"""Dask collections give the in-memory fit, on threads and on a cluster that loses a worker."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

import bothways as bw
from tests.support import StudentT, hide, mixed_table

X, y = mixed_table(600)
NUMBERS = X[["length", "mass"]]
COUNTS = np.random.default_rng(0).poisson(1.5, (600, 6))


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a prediction was computed too early")


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (bw.GaussianNB(), NUMBERS.to_numpy()),
        (bw.LinearDiscriminantAnalysis(inference="posterior"), NUMBERS.to_numpy()),
        (bw.QuadraticDiscriminantAnalysis(), hide(NUMBERS, 0.1).to_numpy()),
        (bw.BernoulliNB(), COUNTS),
        (bw.CategoricalNB(), COUNTS % 4),
        (bw.MultinomialNB(), COUNTS),
        (bw.LogisticRegression(), NUMBERS.to_numpy()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_array_gives_the_in_memory_fit_and_lazy_predictions(model, table):
    labels, weight = pd.factorize(y)[0], np.arange(600) % 4 + 0.5 * (np.arange(600) % 2)
    lazy = da.from_array(table, chunks=(55, 1))
    fitted = clone(model).fit(lazy, da.from_array(labels, chunks=200), weight)
    expected = clone(model).fit(table, labels, weight)
    with dask.config.set(scheduler=refuse_to_compute):
        probability, predicted = fitted.predict_proba(lazy), fitted.predict(lazy)
    assert_allclose(probability.compute(), expected.predict_proba(table), atol=1e-7)
    assert (predicted.compute() == expected.predict(table)).all()


@pytest.mark.parametrize("model", [bw.NaiveBayes(), bw.LogisticRegression()], ids=repr)
def test_partitions_may_see_other_levels_and_classes_or_no_rows(model):
    frame = dd.from_pandas(X.assign(bird=y).sort_values(["bird", "island"], ignore_index=True), 12)
    frame = frame[(frame["bird"] != "auk") | (frame["island"] != "east")]
    table = frame.compute()
    fitted = clone(model).fit(frame[list(X)], frame["bird"])
    expected = clone(model).fit(table[list(X)], table["bird"])
    assert_allclose(fitted.predict_proba(frame).compute(), expected.predict_proba(table), atol=1e-9)
    assert fitted.score(frame, frame["bird"]) == expected.score(table, table["bird"])


def test_densities_projections_and_intervals_stay_lazy():
    model = bw.LinearDiscriminantAnalysis(inference=bw.Posterior(50), random_state=0).fit(
        NUMBERS, y
    )
    lazy = da.from_array(NUMBERS.to_numpy(), chunks=(200, 2))
    for method in ("score_samples", "predict_joint_log_proba", "transform", "predict_interval"):
        with dask.config.set(scheduler=refuse_to_compute):
            result = getattr(model, method)(lazy)
        assert_allclose(result.compute(), getattr(model, method)(NUMBERS))


def test_a_fit_that_needs_all_rows_says_so():
    with pytest.raises(ValueError, match=r"X\.compute\(\)"):
        bw.GenerativeClassifier(StudentT()).fit(dd.from_pandas(NUMBERS, 3), y)


# Killing a worker leaves its sockets for the garbage collector.
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_finishes_the_fit_after_a_worker_is_killed(tmp_path):
    dd.from_pandas(X.assign(bird=y), 8).to_parquet(tmp_path / "birds")

    def kill_on_second_reading(part, marks):
        """Let the survey through, and then kill the worker that holds this partition."""
        if 300 in part.index:
            marks.mkdir(exist_ok=True)
            readings = len(list(marks.iterdir()))
            (marks / f"{readings}-{os.getpid()}").touch()
            if readings == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster):
        for model in (bw.NaiveBayes(), bw.LogisticRegression()):
            frame, marks = dd.read_parquet(tmp_path / "birds"), tmp_path / type(model).__name__
            table = frame[list(X)].map_partitions(
                kill_on_second_reading, marks, meta=frame[list(X)]
            )
            fitted = clone(model).fit(table, frame["bird"])
            readers = [mark.name.split("-")[1] for mark in sorted(marks.iterdir())]
            assert readers[2] != readers[1]  # another process took the lost task over
            expected = clone(model).fit(X, y).predict_proba(X)
            assert_allclose(fitted.predict_proba(frame).compute(), expected, atol=1e-9)


def test_a_density_scores_rows_and_weights_together():
    X = mixed_table(400)[0][["length", "mass"]]
    X = X.assign(
        weight=np.exp(X["length"] - 40), key=np.random.default_rng(0).integers(9, size=400)
    )
    model = bw.Density(bw.families.Gaussian()).fit(X[["length", "mass"]])
    expected = np.average(model.score_samples(X), weights=X["weight"])
    shuffled = dd.from_pandas(X, npartitions=5).set_index("key")
    assert model.score(shuffled, sample_weight=shuffled["weight"]) == pytest.approx(expected)
