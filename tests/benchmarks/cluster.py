"""Fits that are spread over worker processes."""

import os
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import bothways as bw
from tests.benchmarks.measure import duration, seconds, section

SHIFT = np.linspace(-0.3, 0.3, 20)


def table(n_rows, chunk):
    y = da.random.default_rng(0).integers(2, size=n_rows, chunks=chunk)
    noise = da.random.default_rng(1).standard_normal((n_rows, 20), chunks=(chunk, 20))
    return noise + y[:, None] * SHIFT, y


def error(model):
    if not isinstance(model, bw.Chain):
        return np.abs(model.coef_[0] - SHIFT).max()
    covariance = np.cov(model.sample(1_000_000, random_state=0).T)
    return np.abs(covariance - np.eye(20) - np.outer(SHIFT, SHIFT) / 4).max()


def process():
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return os.getpid(), int(peak) / 1000


def fit(model, n_rows, chunk):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, memory_limit="1GB", **settings) as workers,
        Client(workers) as client,
    ):
        before = dict(client.run(process).values())
        elapsed = seconds(partial(model.fit, *table(n_rows, chunk)))
        after = dict(client.run(process).values())
    peak, restarts = f"{max(after.values()):.0f} MB", len(after.keys() - before.keys())
    name = type(model).__name__
    return [name, f"{n_rows:,}", duration(elapsed), peak, restarts, f"{error(model):.1e}"]


def report():
    rows = [
        fit(bw.Chain(), 2_000_000, 100_000),
        fit(bw.LinearDiscriminantAnalysis(), 50_000_000, 250_000),
        fit(bw.LogisticRegression(), 50_000_000, 250_000),
    ]
    method = (
        "Fits of 20 columns (8 GB in 50,000,000 rows), generated anew in every pass, on two worker "
        "processes limited to 1 GB each. The error is the largest in the coefficients or, for the "
        "chain, in the covariances of 1,000,000 new rows, where chance alone gives about 3e-03."
    )
    header = ["Model", "Rows", "Time", "Peak of a worker", "Restarts", "Error"]
    return section("Dask", method, header, rows)


if __name__ == "__main__":
    print(report())
