"""Integrating gaps out, beside imputing them first and beside boosted trees."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler

import bothways as bw
from tests.benchmarks.measure import section, times
from tests.benchmarks.small_data import numeric_tables

SHARES, N_SPLITS = (0.1, 0.3, 0.5), 5


def measure(X, y, X_test, y_test, share, rng):
    """Return log losses, imputation errors and seconds to fit and impute, each by method."""
    hidden = rng.random(X_test.shape) < share
    gappy, loss, error, seconds = np.where(hidden, np.nan, X_test), {}, {}, {}
    ours, peer = bw.LinearDiscriminantAnalysis(alpha=0), LinearDiscriminantAnalysis().fit(X, y)
    imputers = {
        "bothways": lambda: ours.fit(X, y).impute(gappy),
        "SimpleImputer": lambda: SimpleImputer().fit(X).transform(gappy),
        "IterativeImputer": lambda: IterativeImputer().fit(X).transform(gappy),
        # On complete training rows the default stops after one round.
        "IterativeImputer, 10 rounds": lambda: IterativeImputer(tol=0).fit(X).transform(gappy),
    }
    for name, impute in imputers.items():
        start = time.perf_counter()
        filled = impute()
        seconds[name] = time.perf_counter() - start
        error[name] = np.sqrt(np.square(filled - X_test)[hidden].mean())
        chance = ours.predict_proba(gappy) if name == "bothways" else peer.predict_proba(filled)
        loss[name] = log_loss(y_test, chance)
    # Trees learn where to send a gap only from training rows that have some.
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    trees.fit(np.where(rng.random(X.shape) < share, np.nan, X), y)
    loss["Boosted trees"] = log_loss(y_test, trees.predict_proba(gappy))
    return pd.concat(
        {"loss": pd.Series(loss), "error": pd.Series(error), "seconds": pd.Series(seconds)}
    )


def report() -> str:
    rng, results = np.random.default_rng(0), {}
    splitter = StratifiedShuffleSplit(N_SPLITS, test_size=0.3, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\[IterativeImputer\]", ConvergenceWarning)
        for name, X, y in numeric_tables():
            X = StandardScaler().fit_transform(X)
            for share in SHARES:
                runs = [
                    measure(X[a], y[a], X[b], y[b], share, rng) for a, b in splitter.split(X, y)
                ]
                results[name, f"{share:.0%}"] = sum(runs) / N_SPLITS
    table, rows = pd.DataFrame(results).T, []
    for key, name in {"loss": "Log loss", "error": "Error", "seconds": "Time"}.items():
        ratios = table[key].drop(columns="bothways").div(table[key]["bothways"], axis=0)
        for peer, ratio in ratios.items():
            means = ratio.groupby(level=1).agg(gmean)
            rows.append([name, peer, *means.map(times), (ratio < 1).sum()])
    method = (
        f"Six real tables of numbers, in {N_SPLITS} stratified 70/30 splits, with test cells "
        "hidden at random. bothways integrates the gaps out of maximum-likelihood LDA, the "
        "imputers feed scikit-learn's identical LDA, and boosted trees are trained with early "
        "stopping and the same share hidden. Each figure is the geometric mean of a peer's over "
        "ours: of test log loss, of the root-mean-square error of the imputed cells, and of the "
        "time to fit and impute."
    )
    header = ["Measure", "Peer", *(f"{s:.0%} hidden" for s in SHARES), f"Its wins of {len(table)}"]
    return section("Gaps", method, header, rows)


if __name__ == "__main__":
    print(report())
