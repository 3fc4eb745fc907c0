"""Speed beside that of an earlier commit: `uv run -m tests.benchmarks.release COMMIT`."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np

import bothways as bw
from tests.benchmarks.measure import duration, race, section
from tests.benchmarks.speed import cases, dense_table
from tests.support import ROOT, credit_table, hide, mixed_table


def jobs():
    for name, model, _, X, y, targets in cases():
        yield f"{name}, fit", partial(model.fit, X, y)
        if "predict" in targets:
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
    joint = bw.Joint(bw.LogisticRegression(), random_state=0).fit(X, y)
    yield "Joint, predict with gaps", partial(joint.predict_proba, gappy[:100])
    yield "Joint, impute with labels", partial(joint.impute, gappy[:100], y[:100])


def times(source):
    command = [sys.executable, "-m", "tests.benchmarks.release"]
    environment = os.environ | {"PYTHONPATH": f"{source}/src"}
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


def report(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        runs = [times(source) for _ in range(2) for source in (folder, ROOT)]
    best = {name: [min(run[name] for run in runs[i::2]) for i in (0, 1)] for name in runs[0]}
    rows = [[name, *map(duration, pair), pair[1] / pair[0]] for name, pair in best.items()]
    method = "Best wall time in two alternating pairs of processes."
    return section(f"Beside {commit}", method, ["Work", "Then", "Now", "Ratio"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        print(report(sys.argv[1]))
    else:
        print(json.dumps({name: race(job, budget=0.5)[0] for name, job in jobs()}))
