"""Cross-validation of any classifier, by refits."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from bothways._data.reading import is_dask
from bothways._data.table import recode
from bothways._data.target import Target, read_labels, warn_if_shuffled
from bothways._data.weights import read_weights
from bothways._util.arrays import Array
from bothways._util.messages import listed, progress, warn
from bothways._util.weighting import fit_clone

_LEAST_PROBABILITY = 1e-15


def fold_scores(
    estimator: Any, X: Any, y: Any, sample_weight: Any, folds: Any
) -> tuple[Array, Array, Array, Array]:
    """Return labelled rows' log P(y | x), held out and held in, their weights and positions."""
    if not hasattr(estimator, "predict_proba"):
        raise TypeError(f"folds needs a classifier with predict_proba; got {estimator!r}.")
    if is_dask(X):
        raise TypeError("folds needs its rows in memory: pass X.compute(), or a part of X.")
    X = X.tocsr() if hasattr(X, "tocsr") else X
    labels = read_labels(y, X.shape[0] if hasattr(X, "shape") else len(X))
    warn_if_shuffled(X, y=y, sample_weight=sample_weight)
    target, weight = Target.survey(labels), read_weights(sample_weight, len(labels.column.codes))
    codes = np.where(weight > 0, target.encode(labels), -1)
    fold, scored = _assign(codes, target, folds), np.flatnonzero(codes >= 0)
    # Only this package's joint models learn from rows without a label.
    unlabelled = (codes < 0) & (weight > 0) & hasattr(_last_step(estimator), "impute")
    scores = np.empty((2, len(codes)))
    for k in progress(range(folds), "Folds", folds):
        rows = np.flatnonzero((fold != k) & (codes >= 0) | unlabelled)
        known = _safe_indexing(y if unlabelled.any() else target.classes[codes], rows)
        model = fit_clone(estimator, _safe_indexing(X, rows), known, weight[rows])
        asked = scored[(fold[scored] - k) % folds < 2]  # the fold, and one that was trained on
        position = recode(target.classes.tolist(), model.classes_.tolist())[codes[asked]]
        chance = np.asarray(model.predict_proba(_safe_indexing(X, asked)))
        scores[(fold[asked] - k) % folds, asked] = chance[np.arange(len(asked)), position]
    if n_zero := np.count_nonzero(~((scores := scores[:, scored])[0] > 0)):
        warn(
            f"{estimator!r} gives {n_zero} held-out labels no chance at all. "
            f"They score as {_LEAST_PROBABILITY:g}."
        )
    held_out, held_in = np.log(np.where(scores > 0, scores, _LEAST_PROBABILITY))
    return held_out, held_in, weight[scored], scored


def _assign(codes: Array, target: Target, folds: Any) -> Array:
    """Deal each class's shuffled rows out in turn."""
    # `StratifiedKFold` refuses more folds than the largest class has rows, as leave-one-out asks.
    counts = np.bincount(codes[codes >= 0], minlength=len(target.classes))
    if not (isinstance(folds, Integral) and 2 <= int(folds) <= counts.sum()):
        raise ValueError(f"folds must be a whole number from 2 to {counts.sum()}; got {folds!r}.")
    if (counts == 1).any():
        raise ValueError(
            f"Class {listed(target.classes[counts == 1])} has one row, which no fold could predict."
        )
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    return order.argsort() % int(folds)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator
