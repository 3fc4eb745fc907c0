"""Log loss of the default posterior LDA and QDA from 60 rows, beside Ledoit-Wolf shrinkage."""

import numpy as np
import pandas as pd
from scipy.stats import gmean, zscore
from sklearn import datasets, discriminant_analysis
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit

import bothways as bw
from tests.benchmarks.measure import markdown
from tests.support import packaged_table

N_ROWS, N_SPLITS = 60, 10
PAIRS = {
    "LDA": (
        bw.LinearDiscriminantAnalysis(inference="posterior", random_state=0),
        discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
    ),
    "QDA": (
        bw.QuadraticDiscriminantAnalysis(inference="posterior", random_state=0),
        discriminant_analysis.QuadraticDiscriminantAnalysis(
            solver="eigen", shrinkage="auto", tol=0
        ),
    ),
}


def numeric_tables():
    """Six real tables, cut down to 700 complete rows and measurements that are not collinear."""
    tables = {
        "wine": datasets.load_wine(return_X_y=True, as_frame=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True, as_frame=True),
        "cells": packaged_table("modeldata", "cells", "class"),
        "biopsy": packaged_table("MASS", "biopsy", "class", ["ID"]),
        "Pima": packaged_table("MASS", "Pima.te", "type"),
        "credit": packaged_table("modeldata", "credit_data", "Status"),
    }
    for name, (X, y) in tables.items():
        X = X.select_dtypes("number").dropna()[:700]
        cells = X.loc[:, X.nunique() > 2].to_numpy(float)
        unexplained = np.abs(np.linalg.qr(zscore(cells), "r").diagonal()) / len(cells) ** 0.5
        yield name, cells[:, unexplained > 1e-3], y[X.index].to_numpy()


def mean_log_loss(model, X, y):
    splits = StratifiedShuffleSplit(N_SPLITS, train_size=N_ROWS, random_state=0).split(X, y)
    return np.mean(
        [
            log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test]))
            for train, test in splits
        ]
    )


def report() -> str:
    rows = {}
    for name, X, y in numeric_tables():
        row = rows[f"{name} ({X.shape[1]} columns)"] = {}
        for kind, models in PAIRS.items():
            ours, theirs = (mean_log_loss(model, X, y) for model in models)
            row[kind] = ours / theirs
    table = pd.DataFrame(rows).T.rename_axis("Table")
    table.loc["geometric mean"] = gmean(table)
    return (
        "## Small data\n\n"
        f"Test log loss of the default posterior fit from {N_ROWS} training rows, averaged over "
        f"{N_SPLITS} stratified splits, as a ratio to scikit-learn's models with Ledoit-Wolf "
        "shrinkage.\n\n" + markdown(table.reset_index())
    )


if __name__ == "__main__":
    print(report())
