"""Leave-one-out comparison on log p(y | x), the one scale that both kinds of model share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from bothways._arrays import (
    WORK_CELLS,
    Array,
    log_softmax,
    log_sum_exp,
    of_class,
    row_blocks,
    take_rows,
)
from bothways._data.rows import Batch
from bothways._graph_classifier import GraphClassifier
from bothways._inference.diagnostics import MAX_PARETO_K, smooth_importance
from bothways._lazy import arviz_stats, xr
from bothways._messages import progress, warn
from bothways._state import GraphState

_MOST_REPEATED_ROWS = 10**7


def loo(estimator: GraphClassifier, X: Any, y: Any, sample_weight: Any = None) -> Any:
    """Score log p(y_i | x_i, all other rows), for a posterior clone of the estimator.

    Conjugate models take each row out of their statistics, which is exact. Others use
    Pareto-smoothed importance sampling, and warn where a row's Pareto k is high.

    Parameters
    ----------
    estimator : a generative classifier or LogisticRegression
        It need not be fitted, and is left as it is.
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
        Unlabelled rows inform the fit, and are not scored.
    sample_weight : array-like of shape (n_rows,), optional
        A row of weight 3 counts as three rows, of which one is left out at a time.

    Returns
    -------
    arviz_stats.utils.ELPDDataLOO
    """
    if not isinstance(estimator, GraphClassifier):
        raise TypeError(
            "loo needs a generative classifier or bothways.LogisticRegression, which have a "
            f"posterior; got {type(estimator).__name__}."
        )
    model = clone(estimator)
    model.set_params(inference="posterior" if model.inference == "map" else model.inference)
    state: GraphState = model.fit(X, y, sample_weight)._fit.state
    batch, positions = model._known_rows(X, y, sample_weight)
    batch, positions = batch.take(batch.y >= 0), positions[batch.y >= 0]

    left_out, fitted, k = _score_rows(state, batch._replace(weight=np.minimum(batch.weight, 1)))
    if np.isnan(left_out).any():
        raise ValueError(
            f"Without row {positions[np.isnan(left_out).argmax()]} the posterior of "
            f"{estimator!r} is improper. Use alpha above 0."
        )
    assert state.sampling is not None
    n_draws = 0 if k is None else state.sampling.total
    good_k = min(MAX_PARETO_K, 1 - 1 / np.log10(max(n_draws, 11))) if n_draws else MAX_PARETO_K
    if n_high := 0 if k is None else int((k > good_k).sum()):
        warn(
            f"Pareto k is above {good_k:.2g} for {n_high} of {len(left_out)} rows under "
            f"{estimator!r}: its score there is unreliable, and usually too high."
        )
    return _result(
        left_out,
        fitted,
        k,
        batch.weight,
        positions,
        n_samples=n_draws,
        good_k=good_k,
        warning=n_high > 0,
    )


def compare(
    estimators: Mapping[str, GraphClassifier], X: Any, y: Any, sample_weight: Any = None
) -> Any:
    """Rank generative and discriminative models by `loo`.

    Parameters
    ----------
    estimators : dict of str to estimator
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,), optional

    Returns
    -------
    pandas.DataFrame
        ArviZ's comparison table, best first and unrounded, as `arviz.plot_compare` takes it.
    """
    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError(f"estimators must be a dict of name to estimator; got {estimators!r}.")
    results = {name: loo(model, X, y, sample_weight) for name, model in estimators.items()}
    return arviz_stats.compare(results, round_to="none")


def _score_rows(state: GraphState, batch: Batch) -> tuple[Array, Array, Array | None]:
    """Return log p(y | x) with each row's weight left out, and left in; and Pareto k."""
    X, y, weight = batch
    exact = state.left_out(batch.take(np.arange(1))) is not None
    scorer = None if exact else state.scorer()
    cells = max(state.cells_per_row, X.nnz / len(y) if hasattr(X, "nnz") else X.shape[1])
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
            log_weight, k[rows] = smooth_importance((-part.weight * of_class(density, part.y)).T)
            scores = log_sum_exp(density + log_weight.T[:, None], 0)
        assert scores is not None
        with np.errstate(invalid="ignore"):
            left_out[rows] = of_class(log_softmax(scores), part.y)
        fitted[rows] = of_class(log_softmax(state.scores(part.X)), part.y)
    return left_out, fitted, None if exact else k


def _result(
    left_out: Array, fitted: Array, k: Array | None, weight: Array, positions: Array, **fields: Any
) -> Any:
    from arviz_stats.utils import ELPDDataLOO

    elpd, total = weight @ left_out, weight.sum()
    # ArviZ knows nothing of weights, so it is shown a row as often as the row counts.
    whole = (weight % 1 == 0).all() and total <= _MOST_REPEATED_ROWS
    rows = np.arange(len(weight)).repeat(weight.astype(int) if whole else 1)

    def by_row(values: Array, name: str) -> Any:
        return xr.DataArray(values[rows], {"row": positions[rows]}, "row", name)

    return ELPDDataLOO(
        elpd=float(elpd),
        se=float(np.sqrt(weight @ (left_out - elpd / total) ** 2)),
        p=float(weight @ fitted - elpd),
        n_data_points=len(rows),
        scale="log",
        elpd_i=by_row(left_out if whole else weight * left_out, "elpd_i"),
        pareto_k=None if k is None else by_row(k, "pareto_k"),
        **fields,
    )
