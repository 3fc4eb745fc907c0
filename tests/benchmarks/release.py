"""Speed beside that of an earlier commit: `uv run -m tests.benchmarks.release COMMIT`."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial

import numpy as np

import bothways as bw
from tests.benchmarks.measure import duration, section
from tests.benchmarks.speed import cases, dense_table
from tests.support import ROOT, credit_table, hide, mixed_table


def jobs():
    for name, model, _, X, y, works in cases():
        yield f"{name}, fit", partial(model.fit, X, y)
        if "predict" in works:
            yield f"{name}, predict", partial(model.predict_proba, X)
            yield f"{name}, one row", partial(model.predict_proba, X[:1])
    X, y = dense_table(5000, 20, 3)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    yield "EM with gaps", partial(bw.LinearDiscriminantAnalysis(0).fit, gappy, y)
    yield "Exact leave-one-out", partial(bw.loo, bw.GaussianNB(), X, y)
    X, y = mixed_table(300)
    posterior = bw.NaiveBayes(inference=bw.Posterior(500), random_state=0)
    yield "Exact draws", lambda: posterior.fit(X, y).to_arviz()
    yield "Gibbs", partial(posterior.fit, X, y.where(y.index % 5 > 0))
    X, y = credit_table(3000)
    gappy, trees = hide(X, 0.2), bw.MixtureOfTrees().fit(X, y)
    yield "Tree, fit with gaps", partial(bw.GenerativeClassifier(bw.families.Tree()).fit, gappy, y)
    yield "Mixture of trees, fit", partial(bw.MixtureOfTrees().fit, X, y)
    for method, rows in [("predict_proba", X[:1]), ("impute", gappy), ("explain_outlier", X)]:
        yield f"Mixture of trees, {method}", partial(getattr(trees, method), rows)
    yield "Mixture of trees, sample", partial(trees.sample, 20_000)
    yield "Density, impute", partial(bw.Density().fit(X).impute, gappy)
    joint = bw.Joint(bw.LogisticRegression(), random_state=0).fit(X, y)
    yield "Joint, predict with gaps", partial(joint.predict_proba, gappy[:100])
    yield "Joint, impute with labels", partial(joint.impute, gappy[:100], y[:100])


def serve():
    """Name each job, and time it as often as is asked."""
    for name, job in jobs():
        print(name, flush=True)
        timer = timeit.Timer(job)
        number = max(int(0.05 / timer.timeit(1)), 1)
        while input():
            print(timer.timeit(number) / number, flush=True)


def start(source):
    command = [sys.executable, "-m", "tests.benchmarks.release"]
    environment = os.environ | {"PYTHONPATH": f"{source}/src"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, env=environment, cwd=ROOT, **pipes)


def ask(worker, line):
    print(line, file=worker.stdin)
    return worker.stdout.readline().strip()


def report(commit):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        workers = start(folder), start(ROOT)
        name, _ = (worker.stdout.readline().strip() for worker in workers)
        while name:
            turns, deadline = [], time.monotonic() + 4
            while len(turns) < 5 or time.monotonic() < deadline:
                turns.append([float(ask(worker, "time")) for worker in workers])
            then, now = np.transpose(turns)
            rows.append([name, duration(then.min()), duration(now.min()), np.median(now / then)])
            name, _ = (ask(worker, "") for worker in workers)
    method = "Two processes take turns. Times are the best, and the ratio is the turns' median."
    return section(f"Beside {commit}", method, ["Work", "Then", "Now", "Ratio"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        print(report(sys.argv[1]))
    else:
        serve()
