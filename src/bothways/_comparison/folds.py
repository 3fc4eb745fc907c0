"""Cross-validation of any classifier, regressor or density, by refits."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from bothways._comparison.elpd import HeldOut
from bothways._data.censoring import NAMES, read_sides
from bothways._data.outcome import with_outcome
from bothways._data.reading import is_dask, read_table
from bothways._data.subjects import find_grouping
from bothways._data.table import recode
from bothways._data.target import Target, as_vector, read_labels, warn_if_shuffled
from bothways._data.weights import read_weights
from bothways._estimators.chain import Chain
from bothways._estimators.queryable import Queryable
from bothways._estimators.regressor import Regressor
from bothways._util.arrays import Array
from bothways._util.messages import listed, progress, warn
from bothways._util.scores import log
from bothways._util.weighting import fit_clone

_LEAST_PROBABILITY = 1e-15


def kind_of(estimator: Any, y: Any) -> str:
    """Say what an estimator is scored on: a "label", a "number" or a "row"."""
    last = _last_step(estimator)
    if y is None and hasattr(estimator, "score_samples") and not hasattr(last, "predict_proba"):
        return "row"
    if hasattr(estimator, "predict_proba"):
        return "label"
    if hasattr(last, "log_prob") and is_regressor(last):
        return "number"
    raise TypeError(
        "folds needs a classifier with predict_proba, a regressor with log_prob(X, y), or else no "
        f"y and a density with score_samples; got {estimator!r}."
    )


def own_groups(estimators: Iterable[Any], X: Any, y: Any) -> Array | None:
    """Number the outermost groups that the first `Chain` or `Regressor` to have any would take."""
    for estimator in estimators:
        if isinstance(estimator, Chain | Regressor) and not is_dask(X):
            table = read_table(X) if y is None else with_outcome(X, y, None).table
            n_inputs = None if y is None else len(table.dtypes) - 1
            if (grouping := find_grouping(table, estimator.groups, n_inputs=n_inputs)).keys:
                return grouping.outermost(table)
    return None


def fold_scores(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    folds: Any,
    groups: Any,
    censored: Any = None,
) -> HeldOut:
    """Refit on each fold, and score the rows that it left out."""
    kind = kind_of(estimator, y)
    if is_dask(X):
        raise TypeError("folds needs its rows in memory: pass X.compute(), or a part of X.")
    X = X.tocsr() if hasattr(X, "tocsr") else X
    warn_if_shuffled(X, y=y, sample_weight=sample_weight, groups=groups, censored=censored)
    weight = read_weights(sample_weight, X.shape[0] if hasattr(X, "shape") else len(X))
    task = _Labels(X, y, len(weight)) if kind == "label" else _Values(X, y, len(weight), censored)
    codes = np.where(weight > 0, task.codes, -1)
    splits = _splits(folds, groups, X, codes, task)
    # Only this package's joint classifiers learn from rows without a label.
    unlabelled = np.flatnonzero(
        (codes < 0) & (weight > 0) & hasattr(_last_step(estimator), "impute")
    )
    # Each fit also scores one fold that it was trained on.
    scores, (_, before) = np.full((2, len(codes)), np.nan), splits[-1]
    for train, test in progress(splits, "Folds", len(splits)):
        rows = np.union1d(train, unlabelled)
        known = _safe_indexing(X, rows), task.known(rows), weight[rows]
        model = fit_clone(estimator, *known, **task.beside(rows))
        held_in, before = np.intersect1d(before, train), test
        found = task.log_scores(model, np.append(test, held_in))
        scores[0, test], scores[1, held_in] = np.split(np.fmax(found, -np.inf), [len(test)])
    scored = np.flatnonzero(~np.isnan(scores[0]))
    scores = np.where(np.isnan(scores), scores[0], scores)[:, scored]
    if n_zero := np.count_nonzero(np.isneginf(scores[0])):
        warn(
            f"{estimator!r} gives {n_zero} held-out {kind}s no chance at all. "
            f"They score as {task.floor(scores[0])[1]}."
        )
    held_out, held_in = np.where(np.isneginf(scores), task.floor(scores[0])[0], scores)
    steps = model._state.steps if kind == "row" and isinstance(model, Queryable) else {}
    rounded = frozenset(name for name, step in steps.items() if step not in (0, 1))
    return HeldOut(held_out, held_in, None, weight[scored], scored, 0, rounded)


class _Labels:
    def __init__(self, X: Any, y: Any, n_rows: int) -> None:
        self.X, self.y, self.target = X, y, Target.survey(labels := read_labels(y, n_rows))
        self.codes = self.target.encode(labels)

    def known(self, rows: Array) -> Any:
        codes = self.codes[rows]
        return _safe_indexing(self.y, rows) if (codes < 0).any() else self.target.classes[codes]

    def beside(self, rows: Array) -> dict[str, Array]:
        return {}

    def log_scores(self, model: Any, rows: Array) -> Array:
        position = recode(self.target.classes.tolist(), model.classes_.tolist())[self.codes[rows]]
        chance = np.asarray(model.predict_proba(_safe_indexing(self.X, rows)))
        return log(chance[np.arange(len(rows)), position] * (position >= 0))

    def floor(self, scores: Array) -> tuple[float, str]:
        return np.log(_LEAST_PROBABILITY), f"{_LEAST_PROBABILITY:g}"


class _Values:
    """Numbers given their rows or, without a y, the rows themselves. Codes are their sides."""

    def __init__(self, X: Any, y: Any, n_rows: int, censored: Any) -> None:
        self.X, self.y, self.codes = X, y, np.zeros(n_rows, int)
        if y is not None:
            if len(values := np.asarray(as_vector(y)[0])) != n_rows:
                raise ValueError(f"X has {n_rows} rows, but y has {len(values)} values.")
            self.codes = np.where(has_y := pd.notna(values), read_sides(censored, has_y), -1)

    def beside(self, rows: Array) -> dict[str, Array]:
        return {"censored": np.take(NAMES, self.codes[rows])} if self.codes.max() > 0 else {}

    def known(self, rows: Array) -> Any:
        return None if self.y is None else _safe_indexing(self.y, rows)

    def log_scores(self, model: Any, rows: Array) -> Array:
        X = _safe_indexing(self.X, rows)
        if self.y is None:
            return model.score_samples(X)
        while isinstance(model, Pipeline):
            X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
        return model.log_prob(X, self.known(rows), **self.beside(rows))

    def floor(self, scores: Array) -> tuple[float, str]:
        return min(scores[scores > -np.inf], default=0), "the worst of the others"


def _splits(
    folds: Any, groups: Any, X: Any, codes: Array, task: _Labels | _Values
) -> list[tuple[Array, Array]]:
    """Return the positions to fit and to score, among the rows that have a code."""
    rows = np.flatnonzero(codes >= 0)
    if groups is not None:
        groups = pd.factorize(np.asarray(groups).ravel())[0]
        if len(groups) != len(codes) or (groups < 0).any():
            raise ValueError(
                f"groups must name one for each of the {len(codes)} rows, without gaps."
            )
    pairs: Iterable[Any]
    if hasattr(folds, "get_n_splits"):
        known = {} if groups is None else {"groups": groups[rows]}
        pairs = list(folds.split(_safe_indexing(X, rows), codes[rows], **known))
        if any(np.append(*pair).max() >= len(rows) for pair in pairs):  # predefined, for all rows
            pairs = [tuple(np.flatnonzero(np.isin(rows, at)) for at in pair) for pair in pairs]
    else:
        if (
            isinstance(task, _Labels)
            and (lone := np.bincount(codes[rows], minlength=len(task.target.classes)) == 1).any()
        ):
            raise ValueError(
                f"Class {listed(task.target.classes[lone])} has one row, "
                "which no fold could predict."
            )
        fold = _dealt(codes, folds)[rows] if groups is None else _dealt_groups(groups[rows], folds)
        pairs = ((np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds))
    splits = [(rows[train], rows[test]) for train, test in pairs if len(test)]
    if np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise ValueError(f"folds must score no row twice, but the test sets of {folds!r} overlap.")
    return splits[::-1]


def _dealt(codes: Array, folds: Any) -> Array:
    """Deal each class's shuffled rows out in turn."""
    # `StratifiedKFold` refuses more folds than the largest class has rows, as leave-one-out asks.
    if not (isinstance(folds, Integral) and 2 <= int(folds) <= (codes >= 0).sum()):
        raise ValueError(
            f"folds must be a whole number from 2 to {(codes >= 0).sum()}, "
            f"or a scikit-learn splitter; got {folds!r}."
        )
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    return order.argsort() % int(folds)


def _dealt_groups(groups: Array, folds: Any) -> Array:
    distinct, group = np.unique(groups, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("groups must name two or more, so that one can be left out.")
    return _dealt(0 * distinct, folds)[group]


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator
