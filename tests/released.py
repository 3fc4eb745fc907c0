"""Models of every kind, and the answers that earlier releases gave from them.

`uv run -m tests.released FOLDER` fits each case whose file FOLDER lacks, saves it, and records
the loaded file's answers beside it. What is there already is never rewritten.
"""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
from scipy import sparse, stats
from sklearn.base import clone

import bothways as bw
from bothways.families import (
    Bernoulli,
    CellByCell,
    ClosedForm,
    Family,
    Gaussian,
    Histogram,
    Independent,
    Mixture,
    Multinomial,
    Poisson,
    Support,
    Table,
    Tree,
)
from tests.chain.support import ward
from tests.support import StudentT, credit_table, hide, mixed_table, stays

STORED = Path(__file__).parent / "stored"

X, y = mixed_table(60)
NUMBERS, LEVELS = X[["length", "mass"]], X[["island", "ringed"]]
COUNTS = sparse.csr_array(np.random.default_rng(0).poisson(0.3, (60, 200)))
WORDS = X.assign(**dict(zip("uvw", np.random.default_rng(0).poisson(2, (3, 60)), strict=True)))
CREDIT = credit_table(120)
GAPPY = hide(CREDIT[0], 0.1)
CROSSED = CREDIT[0], (CREDIT[0]["age"] > 35) ^ (CREDIT[0]["job"] == "fixed")
WARD = ward(300).iloc[:, 2:]
STAYS = stays()[0].assign(left=lambda t: (t["seen"] + t["stay"]).dt.tz_convert("America/New_York"))
A, B, NOISE = np.random.default_rng(1).normal(size=(3, 400))
LINES = pd.DataFrame({"a": A, "b": B, "tight": 3 * A + B**2 + NOISE / 5, "loose": A / 3 + NOISE})
FEW = {"inference": bw.Posterior(draws=300, chains=1), "random_state": 0}
SHORT = {"inference": bw.NUTS(300, 1, progressbar=False, quiet=True), "random_state": 0}
BLOCKS = Independent([(["length", "mass"], Gaussian("full")), (["island", "ringed"], Table())])
TWICE = {"length": Gaussian(alpha=2), ("u", "v", "w"): Multinomial(0.5)}


class Sceptical(Bernoulli):
    def prior(self, columns):
        return {"probability": pm.Beta("chance", 2, 6, dims=columns.dims)}


def student_prior(name, dims):
    return pm.StudentT(name, nu=3, sigma=2.5, dims=dims)


class Flatter(Multinomial):
    def prior(self, columns):
        shape = columns.n_classes, len(columns)
        return {"share": pm.Dirichlet("share", np.full(shape, 4.0), dims=columns.dims)}


class Restated(Independent):
    def prior(self, columns):
        return super().prior(columns)


class Waiting(Family):
    """A closed form whose statistics are no `Moments`, and which has constants of its own."""

    support = Support("real", lower=0)

    def prior(self, columns):
        return {"rate": pm.Gamma("rate", 2, columns.constants["usual"], dims=columns.dims)}

    def likelihood(self, params, y):
        return pm.Exponential.dist(params["rate"][y])

    def closed_form(self, columns):
        return WaitingForm(self, columns)


class WaitingForm(ClosedForm):
    def dims(self):
        return {"rate": self.columns.dims}

    def statistics(self, batch, current=None):
        by_class = (np.arange(self.columns.n_classes)[:, None] == batch.y) * batch.weight
        return by_class @ np.stack([~np.isnan(batch.X), np.nan_to_num(batch.X)])

    def calibrated(self, statistics):
        count, total = statistics.sum(1)
        return replace(self.columns, constants=self.columns.constants | {"usual": total / count})

    def realigned(self, statistics, move):
        moved = np.zeros((2, self.columns.n_classes, len(self.columns)))
        moved[:, move.classes[:, None], move.columns] = statistics
        return moved

    def update(self, statistics):
        return Gamma(2 + statistics[0], self.columns.constants["usual"] + statistics[1])

    def at(self, params):
        return CellByCell(stats.expon, 0, 1 / params["rate"])


@dataclass
class Gamma:
    a: np.ndarray
    b: np.ndarray

    def mode(self):
        return {"rate": (self.a[None] - 1) / self.b}

    def mean(self):
        return {"rate": self.a[None] / self.b}

    def draw(self, n_draws, rng):
        return {"rate": rng.gamma(self.a, 1 / self.b, (n_draws, *self.a.shape))}

    def log_density(self, params):
        return stats.gamma.logpdf(params["rate"], self.a, scale=1 / self.b).sum()

    def predictive(self):
        return CellByCell(stats.lomax, self.a[None], 0, self.b)


CUSTOM = [StudentT, Sceptical, student_prior, Flatter, Restated, Waiting]


class Case(NamedTuple):
    estimator: Any
    X: Any
    y: Any
    route: Any = lambda model, X, y: model.fit(X, y)

    def fit(self):
        return self.route(clone(self.estimator), self.X, self.y)


def weighted(model, X, y):
    return model.fit(X, y, np.arange(len(y)) % 4 / 2)


def partitioned(model, X, y):
    return model.fit(*(dd.from_pandas(part, npartitions=3) for part in (X, y)))


def streamed(model, X, y):
    return model.partial_fit(X[:1], y[:1]).partial_fit(X[1:], y[1:])


def halved(model, X, y):
    return model.partial_fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])


def shifted(model, X, y):
    return model.fit(X, y).with_class_prior([0.5, 0.3, 0.2])


def converted(model, X, y):
    return model.fit(X, y).to_logistic()


def moved(model, X, y):
    return model.fit(X, y).with_marginal(X[:30])


CASES = {
    "mixed": Case(bw.NaiveBayes(), X.astype({"island": "category"}).assign(one=2.5), y),
    "polars": Case(bw.NaiveBayes(**FEW), pl.from_pandas(X), pl.from_pandas(y)),
    "bernoulli": Case(bw.BernoulliNB(class_prior={True: 0.2, False: 0.8}), COUNTS, y == "auk"),
    "categorical": Case(bw.CategoricalNB(), LEVELS, y.astype("category")),
    "multinomial": Case(bw.MultinomialNB(**FEW), COUNTS, y.to_numpy(str)),
    "gaussian": Case(bw.GaussianNB(random_state=np.random.default_rng(0)), NUMBERS.to_numpy(), y),
    "lda": Case(bw.LinearDiscriminantAnalysis(**FEW), NUMBERS.set_axis([7, 3], axis=1), y),
    "em": Case(bw.GenerativeClassifier(BLOCKS), hide(X, 0.1), hide(y, 0.1, seed=1)),
    "gibbs": Case(bw.QuadraticDiscriminantAnalysis(**FEW), hide(NUMBERS, 0.03), y),
    "family": Case(bw.NaiveBayes(families={"mass": StudentT()}), X, y),
    "newton": Case(bw.LogisticRegression(1), X, y),
    "metropolis": Case(bw.LogisticRegression(1, **FEW), NUMBERS, y == "auk"),
    "partial": Case(bw.LogisticRegression(coef_prior=partial(pm.Normal, sigma=2)), LEVELS, y),
    "function": Case(bw.LogisticRegression(coef_prior=student_prior), LEVELS, y),
    "joint": Case(bw.Joint(bw.LogisticRegression(1), random_state=0), X, y),
    "gaps": Case(bw.NaiveBayes(**FEW), hide(X, 0.2), y),
    "blocks": Case(bw.GenerativeClassifier(BLOCKS, **FEW), X, y),
    "twice": Case(bw.NaiveBayes(families=TWICE), WORDS, y, weighted),
    "qda": Case(bw.QuadraticDiscriminantAnalysis(alpha=0), NUMBERS, y),
    "correlated_gaps": Case(bw.LinearDiscriminantAnalysis(alpha=3), hide(NUMBERS, 0.2), y),
    "gibbs_in_part": Case(
        bw.NaiveBayes(families={("length", "mass"): Gaussian("full", alpha=3)}, **FEW),
        hide(X, 0.05),
        y,
    ),
    "unlabelled": Case(bw.NaiveBayes(), X, hide(y, 0.3)),
    "unlabelled_gibbs": Case(bw.CategoricalNB(**FEW), LEVELS, hide(y, 0.1)),
    "unlabelled_sparse": Case(bw.MultinomialNB(), COUNTS, hide(y, 0.2)),
    "unlabelled_family": Case(bw.GenerativeClassifier(StudentT()), NUMBERS, hide(y, 0.2)),
    "threshold": Case(bw.BernoulliNB(binarize=1.5), WORDS[["u", "v", "ringed"]], y),
    "subclass": Case(bw.NaiveBayes(families={"ringed": Sceptical()}), X, y),
    "nuts": Case(bw.BernoulliNB(**SHORT), X[["ringed"]], y),
    "family_nuts": Case(bw.NaiveBayes(families={"mass": StudentT()}, **SHORT), X, y),
    "logistic_nuts": Case(bw.LogisticRegression(1, **SHORT), LEVELS, y == "auk"),
    "logistic_sparse": Case(bw.LogisticRegression(1, fit_intercept=False), COUNTS, y),
    "dask": Case(bw.NaiveBayes(), X, y, partitioned),
    "dask_logistic": Case(bw.LogisticRegression(1), X, y, partitioned),
    "streamed": Case(bw.LinearDiscriminantAnalysis(n_components=1), NUMBERS, y, streamed),
    "shifted": Case(bw.NaiveBayes(**FEW), X, y, shifted),
    "converted": Case(bw.LinearDiscriminantAnalysis(), NUMBERS, y, converted),
    "moved": Case(bw.Joint(bw.GaussianNB(), Gaussian(), random_state=0), NUMBERS, y, moved),
    "poisson": Case(bw.GenerativeClassifier(Poisson(), **FEW), WORDS[["u", "v"]].assign(w=0), y),
    "histogram": Case(bw.NaiveBayes(families={"mass": Histogram()}), X, y),
    "tree": Case(bw.GenerativeClassifier(Tree(4), **FEW), *CREDIT),
    "trees": Case(bw.MixtureOfTrees(2, 4), hide(CREDIT[0], 0.1), hide(CREDIT[1], 0.1, seed=1)),
    "mixture": Case(bw.GenerativeClassifier(Mixture(BLOCKS, 2)), X, y),
    "density": Case(bw.Density(Mixture(Tree(4), 2)), *CREDIT),
    "smooth": Case(bw.LogisticRegression(1, smooth=True, class_weight="balanced"), *CROSSED),
    "groups": Case(bw.LogisticRegression(1, groups="island", **FEW), X[["island", "ringed"]], y),
    "joint_trees": Case(
        bw.Joint(bw.LogisticRegression(1, smooth=True), Mixture(Tree(4), 2), random_state=0),
        *CREDIT,
    ),
    "own_form": Case(bw.GenerativeClassifier(Waiting()), NUMBERS, y, streamed),
    "own_form_mixed": Case(bw.GenerativeClassifier(Mixture(Waiting(), 2)), NUMBERS, y),
    "own_shares": Case(bw.GenerativeClassifier(Flatter()), WORDS[["u", "v", "w"]], y),
    "restated": Case(
        bw.GenerativeClassifier(Restated([("mass", Gaussian()), ("ringed", Bernoulli())])),
        X[["mass", "ringed"]],
        y,
    ),
    "pilot": Case(bw.QuadraticDiscriminantAnalysis(), hide(NUMBERS, 0.2), y),
    "tree_em": Case(bw.GenerativeClassifier(Tree(4, 0.5)), GAPPY, CREDIT[1]),
    "tree_gibbs": Case(bw.GenerativeClassifier(Tree(3), **FEW), GAPPY[["age", "job"]], CREDIT[1]),
    "tree_streamed": Case(bw.GenerativeClassifier(Tree(4)), GAPPY, CREDIT[1], halved),
    "trees_auto": Case(bw.MixtureOfTrees(bins=6), *CREDIT),
    "trees_streamed": Case(bw.MixtureOfTrees(2, 4), *CREDIT, halved),
    "trees_gibbs": Case(bw.MixtureOfTrees(2, 3, **FEW), CREDIT[0][["age", "job"]], CREDIT[1]),
    "mixture_auto": Case(bw.Density(Mixture(Gaussian("full"))), NUMBERS, y),
    "mixture_unlabelled": Case(
        bw.GenerativeClassifier(Mixture(Gaussian(), 2)), NUMBERS, hide(y, 0.3)
    ),
    "groups_mode": Case(bw.LogisticRegression(1, groups="island"), X, y == "auk"),
    "joint_gaps": Case(bw.Joint(bw.LogisticRegression(1), random_state=0), hide(X, 0.1), y),
    "regressor": Case(bw.Regressor(), WARD.drop(columns="end"), WARD["end"]),
    "regressor_draws": Case(bw.Regressor(**FEW), GAPPY.drop(columns="debt"), CREDIT[0]["debt"]),
    "chain": Case(bw.Chain(), ward(300).assign(share=hide(WARD["share"], 0.2)), None),
    "chain_draws": Case(bw.Chain(**FEW), GAPPY[["age", "income", "job"]], None),
    "regressor_tight": Case(bw.Regressor(), LINES[["a", "b"]], LINES["tight"]),
    "regressor_logged": Case(bw.Regressor(**FEW), LINES[["a", "b"]], np.exp(LINES["tight"] / 4)),
    "regressor_loose": Case(bw.Regressor(), LINES[["a", "b"]], LINES["loose"]),
    "regressor_dates": Case(bw.Regressor(), STAYS, np.sin(STAYS["seen"].dt.hour / 4) + A[:300] / 3),
    "chain_lines": Case(bw.Chain(), LINES, None),
    "chain_listed": Case(
        bw.Chain(rules=["total == room + drugs", "first_birth if children > 0", "start < end"]),
        WARD[["start", "end", "children", "first_birth", "room", "drugs", "total"]],
        None,
    ),
    "chain_zones": Case(bw.Chain(), STAYS, None),
}


def answers(model, X, y):
    """Ask a fitted model all that it can answer. Names that end in ~ depend on its random draws."""
    found = {
        "engine": model.engine_,
        **{f"parameter {name}": value for name, value in model.params_.items()},
        **{f"dimensions {name}": value.dims for name, value in model.params_.items()},
        **{f"coordinate {name}": value for name, value in model.params_.coords.items()},
    }
    if isinstance(model, bw.Regressor):
        found |= {"densities": model.log_prob(X, y), "means": model.predict(X[:6])}
        found |= {"quantiles": model.predict_quantiles(X, [0.1, 0.9])}
        return {name: plain(value) for name, value in found.items()}
    if not hasattr(model, "classes_"):
        found |= {"densities": model.score_samples(X)} | by_column(
            "drawn~", model.sample(5, None, 1)
        )
        return {name: plain(value) for name, value in found.items()}
    rows, labels = X[:6], y[:6]
    found |= {"classes": model.classes_, "probabilities": model.predict_proba(X)}
    for name in filter(partial(hasattr, model), ("edges_", "components_", "class_count_")):
        found[name] = getattr(model, name)
    if hasattr(model, "sample"):
        gappy = hide(rows, 0.3) if isinstance(rows, pd.DataFrame) and "u" not in rows else rows
        drawn, drawn_labels = model.sample(5, random_state=1)
        found |= {
            "densities": model.score_samples(gappy),
            "gappy probabilities": model.predict_proba(gappy),
            "outliers~": model.outlier_pvalue(rows[:1]),
            "drawn labels~": drawn_labels,
            **by_column("imputed", model.impute(gappy)),
            **by_column("drawn~", drawn),
        }
    if hasattr(model, "explain"):
        found["explanation"] = model.explain(rows)
    if hasattr(model, "odds_ratios") and model.engine_ != "closed-form" and not model.smooth:
        found["odds ratios"] = model.odds_ratios(0.89)
    if hasattr(model, "to_arviz") and model.inference != "map":
        posterior = model.to_arviz().posterior
        found["intervals~"] = model.predict_interval(rows, 0.89)
        found["variables"] = sorted(posterior.data_vars)
        found |= {f"last draw {name}~": value[-1, -1] for name, value in posterior.items()}
    if model.engine_ in ("closed-form", "exact") and is_poolable(model):
        found["continued"] = model.merge(model).partial_fit(rows, labels).predict_proba(rows)
        if model.engine_ == "exact":
            found["left out"] = bw.loo(model, X, y).elpd_i
    return {name: plain(value) for name, value in found.items()}


def questions(model, X, y):
    """Ask a joint model of a DataFrame about single columns, and about odd cells."""
    if not (hasattr(model, "prob") and isinstance(X, pd.DataFrame)) or "u" in X or y is None:
        return {}
    first, last, rows, labels = X.columns[0], X.columns[-1], hide(X[:4], 0.2), y[:4]
    numeric = pd.api.types.is_float_dtype(X[first]) or pd.api.types.is_integer_dtype(X[first])
    some = {first: slice(X[first].median(), None) if numeric else {X[first].dropna().iloc[0]}}
    label = {y.name: y.dropna().iloc[0]} if hasattr(model, "classes_") else {}
    with warnings.catch_warnings(action="ignore"):
        drawn = model.sample(5, some | label, random_state=1)
        found = {
            "probability": model.prob(some, label),
            "distribution~": model.distribution(last, label | (some if first != last else {})),
            "mean": model.expect(first, some | label) if numeric else 0,
            "odd cells~": model.explain_outlier(rows, labels),
            "labelled outliers~": model.outlier_pvalue(rows, labels),
            **by_column("imputed with labels", model.impute(rows, labels)),
            **by_column("drawn within~", drawn[0] if label else drawn),
        }
    return {f"{name}?": plain(value) for name, value in found.items()}


def is_poolable(model):
    own_prior = any(name in repr(model) for name in ("Sceptical", "Flatter"))
    return hasattr(model, "merge") and not own_prior and not hasattr(model, "bins_")


def by_column(name, table):
    if sparse.issparse(table) or isinstance(table, np.ndarray):
        return {name: sparse.csr_array(table).toarray()}
    found = {f"{column} {name}": table[column] for column in table.columns}
    return found | {f"dtypes {name}": [str(dtype) for dtype in table.dtypes]}


def plain(value):
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return array
    return np.where(pd.isna(array), np.nan, array.astype(object)).astype(str)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name in sys.argv[2:] or CASES:
        case, path = CASES[name], folder / f"{name}.nc"
        if not path.exists():
            case.fit().save(path)
        if not (record := path.with_suffix(".npz")).exists():
            asked = bw.load(path, CUSTOM), case.X, case.y
            np.savez_compressed(record, **answers(*asked), **questions(*asked))
