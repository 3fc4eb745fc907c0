"""Leave-one-out comparison on log p(y | x), the one scale that both kinds of model share."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr
from sklearn.base import clone

from bothways._data.rows import Batch, read_weights
from bothways._data.table import recode
from bothways._data.target import read_labels
from bothways._estimators.graphical import GraphClassifier
from bothways._generative.state import GenerativeState
from bothways._inference.diagnostics import MAX_PARETO_K, smooth_importance
from bothways._inference.folds import fold_scores
from bothways._inference.mixing import mixture_weights
from bothways._inference.state import GraphState
from bothways._util.arrays import WORK_CELLS, Array, row_blocks, row_width, take_rows
from bothways._util.messages import progress, warn
from bothways._util.scores import log_softmax, log_sum_exp, of_class, softmax

_MOST_REPEATED_ROWS = 10**7
_ROWS_PER_COLUMN, _N_REFITS = 5, 30


def loo(estimator: Any, X: Any, y: Any, sample_weight: Any = None, folds: int | None = None) -> Any:
    """Score log p(y_i | x_i, all other rows), or given the other folds.

    Conjugate models take each row out of their statistics, which is exact. Others use
    Pareto-smoothed importance sampling, and warn where a row's Pareto k is high.

    Parameters
    ----------
    estimator : a generative classifier or LogisticRegression
        With `folds`, any classifier that has `predict_proba`. It is left as it is. Draws that it
        has from these rows are used again; otherwise a posterior clone is fitted.
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
        Unlabelled rows inform the fit, and are not scored.
    sample_weight : array-like of shape (n_rows,), optional
        A row of weight 3 counts as three rows, of which one is left out at a time.
    folds : int, optional
        Refit clones, as they are set, on this many seeded and stratified folds.

    Returns
    -------
    arviz_stats.utils.ELPDDataLOO
    """
    return _scores(estimator, X, y, sample_weight, folds).for_arviz()


def compare(
    estimators: Mapping[str, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    folds: int | None = None,
) -> Any:
    """Rank generative and discriminative models by `loo`.

    Parameters
    ----------
    estimators : dict of str to estimator
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,), optional
    folds : int, optional
        Refit on this many folds, the same for all. Any classifier can then take part.

    Returns
    -------
    pandas.DataFrame
        ArviZ's comparison table, best first and unrounded, as `arviz.plot_compare` takes it.
    """
    import arviz_stats

    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError(f"estimators must be a dict of name to estimator; got {estimators!r}.")
    scores = {name: _scores(m, X, y, sample_weight, folds) for name, m in estimators.items()}
    weighted = (next(iter(scores.values())).weight != 1).any()  # which ArviZ cannot stack
    results = {name: own.for_arviz() for name, own in scores.items()}
    table = arviz_stats.compare(results, "pseudo-BMA" if weighted else "stacking", round_to="none")
    best = scores[table.index[0]]
    if weighted:
        left_out = np.array([scores[name].left_out for name in table.index])
        table["weight"] = mixture_weights(softmax(left_out).T, best.weight)
    if not best.repeats:  # ArviZ has taken each row for one
        for name in table.index[1:]:
            error = _standard_error(best.left_out - scores[name].left_out, best.weight)
            worse = ndtr(-table.loc[name, "elpd_diff"] / error) if error else np.nan
            table.loc[name, ["dse", "p_worse"]] = error, worse
    return table


@dataclass(frozen=True)
class _Scores:
    """log p(y | x) of each labelled row, with the row left out and left in."""

    left_out: Array
    fitted: Array
    pareto_k: Array | None
    weight: Array
    positions: Array
    n_draws: int

    @property
    def good_k(self) -> float:
        return min(MAX_PARETO_K, 1 - 1 / np.log10(max(self.n_draws, 11)))

    @property
    def n_unreliable(self) -> int:
        return 0 if self.pareto_k is None else int((self.pareto_k > self.good_k).sum())

    @property
    def repeats(self) -> bool:
        """Whether ArviZ, which has no weights, can be shown each row as often as it counts."""
        return bool((self.weight % 1 == 0).all() and self.weight.sum() <= _MOST_REPEATED_ROWS)

    def for_arviz(self) -> Any:
        from arviz_stats.utils import ELPDDataLOO

        weight, elpd = self.weight, float(self.weight @ self.left_out)
        rows = np.arange(len(weight)).repeat(weight.astype(int) if self.repeats else 1)

        def by_row(values: Array, name: str) -> Any:
            return xr.DataArray(values[rows], {"row": self.positions[rows]}, "row", name)

        return ELPDDataLOO(
            elpd=elpd,
            se=_standard_error(self.left_out, weight),
            p=float(weight @ self.fitted - elpd),
            n_samples=0 if self.pareto_k is None else self.n_draws,
            n_data_points=len(rows),
            scale="log",
            warning=self.n_unreliable > 0,
            good_k=self.good_k,
            elpd_i=by_row(self.left_out * (1 if self.repeats else weight), "elpd_i"),
            pareto_k=None if self.pareto_k is None else by_row(self.pareto_k, "pareto_k"),
        )


def _standard_error(values: Array, weight: Array) -> float:
    return float(np.sqrt(weight @ (values - np.average(values, weights=weight)) ** 2))


def _scores(estimator: Any, X: Any, y: Any, sample_weight: Any, folds: int | None) -> _Scores:
    if folds is not None:
        left_out, fitted, weight, positions = fold_scores(estimator, X, y, sample_weight, folds)
        return _Scores(left_out, fitted, None, weight, positions, 0)
    if not isinstance(estimator, GraphClassifier):
        raise TypeError(
            "Leave-one-out needs a generative classifier or bothways.LogisticRegression, which "
            f"have a posterior; got {type(estimator).__name__}. Pass folds=10 to score any "
            "classifier by refits."
        )
    return _leave_one_out(estimator, X, y, sample_weight)


def _posterior_fit(estimator: GraphClassifier[Any], X: Any, y: Any, sample_weight: Any) -> Any:
    """Return the estimator, if it holds draws from these rows, and else a clone that does."""
    fit = vars(estimator).get("_fitted")
    if fit and fit.state.engine == "given":
        if len(estimator._known_rows(X, y, sample_weight)[1]) != fit.schema.n_rows:
            raise ValueError("Draws from with_posterior can be scored only on their training rows.")
        return estimator
    if fit and fit.fingerprint:
        with suppress(ValueError):
            settings, digest = estimator._fingerprint(
                estimator._rows_as_fitted(X, y, sample_weight)
            )
            if settings == fit.fingerprint[0] and abs(digest - fit.fingerprint[1]) < 1e-7:
                return estimator
    model = clone(estimator)
    model.set_params(inference="posterior" if model.inference == "map" else model.inference)
    return model.fit(X, y, sample_weight)


def _leave_one_out(estimator: GraphClassifier, X: Any, y: Any, sample_weight: Any) -> _Scores:
    model = _posterior_fit(estimator, X, y, sample_weight)
    state: GraphState = model._state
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
    scores = _Scores(left_out, fitted, k, batch.weight, positions, state.sampling.total)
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


def _prior_matters(
    model: GraphClassifier[Any], scores: _Scores, refit: Callable[[int], float]
) -> bool:
    """Say whether refits would score lower by more than a standard error."""
    if not isinstance(state := model._state, GenerativeState):
        return False
    if state.network.features.structured_ones:
        return True
    # One row moves a prior little, unless there are many columns for that to add up over.
    n_columns = sum(len(f.columns) for f in state.network.features if f.columns.sd.size)
    if not state.is_closed or scores.weight.sum() > _ROWS_PER_COLUMN * n_columns:
        return False
    rows = np.unique(np.linspace(0, len(scores.weight) - 1, _N_REFITS).astype(int))
    excess = np.mean([scores.left_out[i] - refit(int(scores.positions[i])) for i in rows])
    return bool(excess * scores.weight.sum() > _standard_error(scores.left_out, scores.weight))


def _refit_score(
    model: GraphClassifier[Any], X: Any, y: Any, sample_weight: Any, row: int
) -> float:
    weight = read_weights(sample_weight, len(y)).copy()
    weight[row] = max(weight[row] - 1, 0)
    label = read_labels(y).column
    with warnings.catch_warnings(action="ignore"):
        refitted = clone(model).fit(X, y, weight)
        k = recode(label.values, refitted.classes_.tolist())[label.codes[row]]
        return refitted.predict_log_proba(X)[row, k] if k >= 0 else 0.0


def _score_rows(state: GraphState, batch: Batch) -> tuple[Array, Array, Array | None]:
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
