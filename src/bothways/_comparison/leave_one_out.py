"""Leave-one-out from a posterior: exact, or by importance sampling."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from bothways._comparison.elpd import HeldOut, standard_error
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch
from bothways._data.table import recode
from bothways._data.target import read_labels
from bothways._data.weights import read_weights
from bothways._generative.state import GenerativeState
from bothways._inference.diagnostics import smooth_importance
from bothways._inference.fitted import GraphClassifier
from bothways._util.arrays import WORK_CELLS, Array, row_blocks, row_width, take_rows
from bothways._util.messages import progress, warn
from bothways._util.scores import log_softmax, log_sum_exp, of_class

_ROWS_PER_COLUMN, _N_REFITS = 5, 30


def _posterior_fit(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """Return the estimator, if it holds draws from these rows, and else a clone that does."""
    fit = vars(estimator).get("_fitted")
    if fit and fit.state.engine == "given":
        if len(estimator._known_rows(X, y, sample_weight)[1]) != fit.schema.n_rows:
            raise ValueError("Draws from with_posterior can be scored only on their training rows.")
        return estimator
    if fit and fit.fingerprint:
        with suppress(ValueError):
            settings, digest = estimator._fingerprint(
                estimator._rows_as_fitted(X, y, sample_weight), fit.schema
            )
            if settings == fit.fingerprint[0] and abs(digest - fit.fingerprint[1]) < 1e-7:
                return estimator
    model = clone(estimator)
    model.set_params(inference="posterior" if model.inference == "map" else model.inference)
    return model.fit(X, y, sample_weight)


def leave_one_out(estimator: Any, X: Any, y: Any, sample_weight: Any) -> HeldOut:
    """Score each labelled row, and warn where the score is not to be trusted."""
    model = _posterior_fit(estimator, X, y, sample_weight)
    state: GraphClassifier = model._state
    batch, positions = model._known_rows(X, y, sample_weight)
    batch, positions = batch.take(batch.y >= 0), positions[batch.y >= 0]

    left_out, fitted, k = _score_rows(state, batch._replace(weight=np.minimum(batch.weight, 1)))
    if (unscored := ~np.isfinite(left_out)).any():
        raise ValueError(
            f"{estimator!r} cannot score row {positions[unscored.argmax()]}: without it the "
            "posterior is improper, or its class has probability zero. Use alpha above 0, "
            "and no zero in class_prior."
        )
    assert state.sampling is not None
    scores = HeldOut(left_out, fitted, k, batch.weight, positions, state.sampling.total)
    if _prior_matters(model, scores, partial(_refit_score, model, X, y, sample_weight)):
        warn(
            f"{estimator!r} takes its prior from the rows, and leaving one out keeps that prior. "
            "Here that makes the score too high: pass folds=10 for refits."
        )
    if scores.n_unreliable:
        warn(
            f"Pareto k is above {scores.good_k:.2g} for {scores.n_unreliable} of {len(left_out)} "
            f"rows under {estimator!r}: its score there is unreliable, and usually too high."
        )
    return scores


def _prior_matters(model: Any, scores: HeldOut, refit: Callable[[int], float]) -> bool:
    """Say whether refits would score lower by more than a standard error."""
    if not isinstance(state := model._state, GenerativeState):
        return False
    if state.features.having(Trait.FLEXIBLE):
        return True
    # One row moves a prior little, unless there are many columns for that to add up over.
    n_columns = sum(len(f.columns) for f in state.network.features if f.columns.sd.size)
    if not state.is_closed or scores.weight.sum() > _ROWS_PER_COLUMN * n_columns:
        return False
    rows = np.unique(np.linspace(0, len(scores.weight) - 1, _N_REFITS).astype(int))
    excess = np.mean([scores.left_out[i] - refit(int(scores.positions[i])) for i in rows])
    return bool(excess * scores.weight.sum() > standard_error(scores.left_out, scores.weight))


def _refit_score(model: Any, X: Any, y: Any, sample_weight: Any, row: int) -> float:
    weight = read_weights(sample_weight, len(y)).copy()
    weight[row] = max(weight[row] - 1, 0)
    label = read_labels(y).column
    with warnings.catch_warnings(action="ignore"):
        refitted = clone(model).fit(X, y, weight)
        k = recode(label.values, refitted.classes_.tolist())[label.codes[row]]
        return refitted.predict_log_proba(X)[row, k] if k >= 0 else 0.0


def _score_rows(state: GraphClassifier, batch: Batch) -> tuple[Array, Array, Array | None]:
    """Return log p(y | x) with each row's weight left out, and left in; and Pareto k."""
    X, y, weight = batch
    exact = state.left_out(batch.take(np.arange(1))) is not None
    scorer = None if exact else state.scorer()
    cells = max(state.cells_per_row, row_width(X))
    blocks = list(row_blocks(len(y), scorer.cells_per_row if scorer else 8 * cells, WORK_CELLS))
    left_out, fitted, k = np.empty((3, len(y)))
    for rows in progress(blocks, "Leave-one-out", len(blocks)):
        part = Batch(take_rows(X, rows), y[rows], weight[rows])
        if scorer is None:
            scores = state.left_out(part)
        else:
            # The posterior saw the whole likelihood, so that is what the weights must undo:
            # for a generative model p(x, y), although only p(y | x) is scored.
            density = scorer.log_density(part.X)
            log_weight, k[rows] = smooth_importance(
                (-part.weight * state.likelihood_weight(part.y) * of_class(density, part.y)).T
            )
            scores = log_sum_exp(density + log_weight.T[:, None], 0)
        assert scores is not None
        with np.errstate(invalid="ignore"):
            left_out[rows] = of_class(log_softmax(scores), part.y)
        fitted[rows] = of_class(log_softmax(state.scores(part.X)), part.y)
    return left_out, fitted, None if exact else k
