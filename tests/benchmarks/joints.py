"""How well each joint model fits real tables, beside specialists at each of its jobs."""

import time
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import IterativeImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from threadpoolctl import threadpool_limits

import bothways as bw
from tests.benchmarks.measure import section
from tests.support import hide, packaged_table

TABLES = {
    "credit": ("modeldata", "credit_data", "Status"),
    "telephone churn": ("modeldata", "mlc_churn", "churn"),
    "cable churn": ("modeldata", "wa_churn", "churn"),
    "jobs": ("modeldata", "hpc_data", "class"),
    "lending": ("modeldata", "lending_club", "Class"),
    "email": ("openintro", "email", "spam", ["time"]),
    "juice": ("ISLR", "OJ", "Purchase"),
    "contraception": ("mlmRev", "Contraception", "use", ["woman"]),
}
OTHERS = {
    "attrition": ("modeldata", "attrition", "Attrition"),
    "mortgages": ("AER", "HMDA", "deny"),
    "remote work": ("modeldata", "stackoverflow", "Remote"),
    "labour": ("AER", "SwissLabor", "participation"),
    "colleges": ("ISLR", "College", "Private"),
    "benefits": ("Ecdat", "Benefits", "ui"),
}
MODELS = {
    "`NaiveBayes()`": bw.NaiveBayes,
    "One `Tree()`": lambda: bw.GenerativeClassifier(bw.families.Tree()),
    "`MixtureOfTrees()`": bw.MixtureOfTrees,
    "`Joint` of the smooth regression and trees": lambda: bw.Joint(
        bw.LogisticRegression(smooth=True), bw.families.Mixture(bw.families.Tree()), random_state=0
    ),
}
RATIOS = ["Loss", "Loss, gaps", "Time"]


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


class Trial:
    """One table, split once, and the measures of a model of it."""

    def __init__(self, X, y):
        X, y = X[:6000], y[:6000].rename("label")
        self.X, self.test, self.y, self.truth = train_test_split(
            X, y, test_size=0.3, stratify=y, random_state=0
        )
        self.gappy, self.levels = hide(self.test, 0.3, seed=1), list(X.select_dtypes("category"))
        settings = {"learning_rate": 0.05, "max_iter": 500, "max_leaf_nodes": 15, "random_state": 0}
        trees = HistGradientBoostingClassifier(early_stopping=True, **settings)
        self.seconds = timed(trees.fit, self.X, self.y)[1]
        self.losses = [
            self.loss(trees, self.test),
            self.loss(trees.fit(hide(self.X, 0.3), self.y), self.gappy),
        ]

    def loss(self, model, rows):
        chance = model.predict_proba(rows).clip(1e-6)
        return log_loss(self.truth, chance / chance.sum(1, keepdims=True))

    def codes(self, rows, labels=None):
        coded = {
            n: rows[n].astype(self.X[n].dtype).cat.codes.replace(-1, np.nan) for n in self.levels
        }
        extra = {} if labels is None else {"label": np.unique(self.y).searchsorted(labels)}
        return rows[list(self.X)].assign(**coded, **extra).astype(float).reset_index(drop=True)

    def generation(self, rows, labels):
        train, real, made = (
            self.codes(self.X, self.y),
            self.codes(self.test, self.truth),
            self.codes(rows, labels),
        )
        both, judge = (
            pd.concat([real, made.mask(real.isna())]).to_numpy(),
            LGBMClassifier(n_jobs=1, verbose=-1),
        )
        folds, is_made = (
            StratifiedKFold(3, shuffle=True, random_state=0),
            np.arange(len(both)) >= len(real),
        )
        impossible = (made.lt(0) & ~train.lt(0).any()) | (
            made.mod(1).gt(0) & ~train.mod(1).gt(0).any()
        )
        known = set(train.itertuples(index=False))
        copied = [
            np.mean([row in known for row in t.itertuples(index=False)]) for t in (made, real)
        ]
        return {
            "Detection": cross_val_score(judge, both, is_made, cv=folds, scoring="roc_auc").mean(),
            "Invalid": impossible.any(axis=1).mean(),
            "Copies": copied[0] - copied[1],
        }

    def imputation(self, filled):
        train, truth = (
            self.codes(self.X),
            self.codes(self.test).where(self.codes(self.gappy).isna()),
        )
        plain = train.mean().mask(train.columns.isin(self.levels), train.mode().iloc[0])

        def error(guess):
            wrong = 2.0 * (truth - guess).abs().gt(0.5).where(truth.notna())
            return ((truth - guess) ** 2 / train.var()).assign(**wrong[self.levels]).mean().sum()

        return {"Imputation": error(filled) / error(plain)}

    def of_joint(self, make):
        model, seconds = timed(make().fit, self.X, self.y)
        losses = np.divide(
            [self.loss(model, rows) for rows in (self.test, self.gappy)], self.losses
        )
        found = dict(zip(RATIOS, [*losses, seconds / self.seconds], strict=True))
        found |= self.generation(*model.sample(len(self.test), random_state=0))
        return found | self.imputation(self.codes(model.impute(self.gappy)))

    def of_classifier(self):
        model, seconds = timed(bw.LogisticRegression(smooth=True).fit, self.X, self.y)
        losses = [
            self.loss(model, self.test),
            self.loss(model.fit(hide(self.X, 0.3), self.y), self.gappy),
        ]
        return dict(
            zip(RATIOS, [*np.divide(losses, self.losses), seconds / self.seconds], strict=True)
        )

    def of_forest(self):
        from arfpy.arf import arf

        table = self.X.assign(label=self.y.astype("category")).dropna()

        def learn():  # it indexes columns now by name and now by position
            forest = arf(table.set_axis(range(table.shape[1]), axis=1), 10, verbose=False)
            forest.forde()
            return forest

        np.random.seed(0)  # noqa: NPY002 (arfpy takes no generator)
        with mock.patch.object(np, "in1d", np.isin, create=True):  # which NumPy has dropped
            forest, seconds = timed(learn)
            rows = forest.forge(len(self.test)).set_axis(table.columns, axis=1)
        return {"Time": seconds / self.seconds} | self.generation(rows, rows["label"].astype(str))

    def of_imputer(self):
        def marked(rows):
            marks = pd.get_dummies(rows, dtype=float)
            return marks.mask(rows.isna()[sources].set_axis(marks.columns, axis=1))

        numbers = [name for name in self.X if name not in self.levels]
        sources = numbers + [n for n in self.levels for _ in self.X[n].cat.categories]
        imputer, seconds = timed(
            IterativeImputer(random_state=0).set_output(transform="pandas").fit, marked(self.X)
        )
        marks = imputer.transform(marked(self.gappy)).reset_index(drop=True)
        best = {n: marks.loc[:, np.equal(sources, n)].to_numpy().argmax(1) for n in self.levels}
        return {"Time": seconds / self.seconds} | self.imputation(marks[numbers].assign(**best))


def measured(tables):
    found = {}
    for table, source in tables.items():
        trial = Trial(*packaged_table(*source))
        found |= {(name, table): trial.of_joint(make) for name, make in MODELS.items()}
        found["`LogisticRegression(smooth=True)`", table] = trial.of_classifier()
        found["arfpy, 10 trees", table] = trial.of_forest()
        found["`IterativeImputer`", table] = trial.of_imputer()
    return pd.DataFrame(found).T[
        [*RATIOS[:2], "Detection", "Invalid", "Copies", "Imputation", "Time"]
    ]


def report():
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        every = pd.concat({"developed on": measured(TABLES), "others": measured(OTHERS)})
    means = every.assign(**np.log(every[RATIOS])).groupby(level=[0, 1], sort=False).mean()
    means = means.assign(**np.exp(means[RATIOS]))
    method = (
        "Means over eight real tables that the trees were developed on, and over six others, each "
        "cut to 6,000 rows and split 70/30. "
        "*Loss* is test log loss as a ratio to boosted trees; with *gaps*, 30% of test "
        "cells are hidden; the trees and the logistic regression train with as many. "
        "*Detection* is the AUC of LightGBM "
        "telling generated rows from test rows, where 0.5 is perfect. *Invalid* rows hold a "
        "negative or a fraction in a column that has none. *Copies* is the share of generated "
        "rows that equal a training row, less that of test rows. *Imputation* is the error in "
        "the hidden cells as a ratio to the mean or commonest level. *Time* is that of the fit, "
        "on one thread, as a ratio to the trees. Ratios to the trees have geometric means. arfpy "
        "does not round what it generates, which is most of why its rows are invalid."
    )
    means["Worst loss"] = every["Loss"].groupby(level=[0, 1], sort=False).max()
    rows = means.map(lambda v: "" if np.isnan(v) else f"{round(v, 2) + 0:.2f}").reset_index()
    return section("Predicting a class", method, ["Tables", "Model", *means], rows.to_numpy())


if __name__ == "__main__":
    print(report())
