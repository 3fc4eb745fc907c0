"""Comparison on held-out log scores. Both kinds of classifier share one: log p(y | x)."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from sklearn.base import BaseEstimator, is_regressor

from bothways._comparison.elpd import HeldOut, standard_error
from bothways._comparison.folds import fold_scores, own_groups
from bothways._comparison.leave_one_out import leave_one_out
from bothways._estimators.classifier import Classifier
from bothways._estimators.density import Unsupervised
from bothways._estimators.graphical import Graphical
from bothways._inference.mixing import mixture_weights
from bothways._util.messages import listed, warn
from bothways._util.scores import softmax

_FOLDS = 5


def loo(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    folds: Any = None,
    groups: Any = None,
    *,
    censored: Any = None,
) -> Any:
    """Score log p(y_i | x_i, all other rows), or given the other folds.

    Conjugate models take each row out of their statistics, which is exact. Others use
    Pareto-smoothed importance sampling, and warn where a row's Pareto k is high. A regressor, or
    a density of whole rows, is always refitted on folds: by default, five.

    Parameters
    ----------
    estimator : a generative classifier, LogisticRegression, a regressor or a density
        With `folds`, any classifier that has `predict_proba`. A regressor needs `log_prob`, and a
        density `score_samples`. It is left as it is. Draws that it has from these rows are used
        again; otherwise a posterior clone is fitted.
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
        Unlabelled rows inform the fit, and are not scored. A density takes none.
    sample_weight : array-like of shape (n_rows,), optional
        A row of weight 3 counts as three rows, of which one is left out at a time.
    folds : int or scikit-learn splitter, optional
        Refit clones, as they are set, on this many seeded and stratified folds, or on the
        splitter's.
    groups : array-like of shape (n_rows,), optional
        Rows of one group, such as a centre, are left out together. By default, those of a
        `Chain` or a `Regressor` are.
    censored : array-like of shape (n_rows,), optional
        As `Regressor.fit` takes it.

    Returns
    -------
    arviz_stats.utils.ELPDDataLOO
    """
    groups = own_groups([estimator], X, y) if groups is None else groups
    return _scores(estimator, X, y, sample_weight, folds, groups, censored).for_arviz()


def compare(
    estimators: Mapping[str, Any],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    folds: Any = None,
    groups: Any = None,
    *,
    censored: Any = None,
) -> Any:
    """Rank classifiers of either kind, or regressors, or densities, by `loo`.

    Parameters
    ----------
    estimators : dict of str to estimator
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,), optional
        Densities take none.
    sample_weight : array-like of shape (n_rows,), optional
    folds : int or scikit-learn splitter, optional
        Refit on these folds, the same for all. Any classifier can then take part.
    groups : array-like of shape (n_rows,), optional
        Rows of one group are left out together. By default, those of a
        `Chain` or a `Regressor` are.
    censored : array-like of shape (n_rows,), optional
        As `Regressor.fit` takes it.

    Returns
    -------
    pandas.DataFrame
        ArviZ's comparison table, best first and unrounded, as `arviz.plot_compare` takes it.
    """
    import arviz_stats

    if not isinstance(estimators, Mapping) or not estimators:
        raise TypeError(f"estimators must be a dict of name to estimator; got {estimators!r}.")
    if len({_regresses(m) for m in estimators.values()}) > 1:
        raise TypeError("estimators holds regressors and classifiers, whose scores do not compare.")
    if hasattr(folds, "get_n_splits"):  # whose shuffle must be the same for all
        folds = copy(folds)
        folds.random_state = (
            0 if getattr(folds, "random_state", None) is None else folds.random_state
        )
    groups = own_groups(estimators.values(), X, y) if groups is None else groups
    scores = {
        name: _scores(m, X, y, sample_weight, deepcopy(folds), groups, censored)
        for name, m in estimators.items()
    }
    rounded = [held_out.rounded for held_out in scores.values()]
    if unlike := frozenset.union(*rounded) - frozenset.intersection(*rounded):
        warn(
            f"Some models give column {listed(sorted(unlike, key=str))} a probability on its "
            "resolution and others a density, so its unit decides the ranking. Rescale it to "
            "whole numbers."
        )
    results = {name: held_out.for_arviz() for name, held_out in scores.items()}
    table = arviz_stats.compare(results, "pseudo-BMA", round_to="none")
    best = scores[table.index[0]]
    # ArviZ's stacking takes no weights, and underflows on a row that all models find improbable.
    left_out = np.array([scores[name].left_out for name in table.index])
    table["weight"] = mixture_weights(softmax(left_out).T, best.weight)
    if not best.repeats:  # ArviZ has taken each row for one
        for name in table.index[1:]:
            error = standard_error(best.left_out - scores[name].left_out, best.weight)
            worse = ndtr(-table.loc[name, "elpd_diff"] / error) if error else np.nan
            table.loc[name, ["dse", "p_worse"]] = error, worse
    return table


def _scores(
    estimator: Any, X: Any, y: Any, sample_weight: Any, folds: Any, groups: Any, censored: Any
) -> HeldOut:
    if censored is not None and not _regresses(estimator):
        raise TypeError(f"censored is for a regressor; got {estimator!r}.")
    if censored is None and getattr(getattr(estimator, "_state", None), "n_censored", False):
        raise ValueError(f"{estimator!r} was fitted to censored rows. Pass censored too.")
    if folds is None and groups is not None:
        folds = min(len(pd.unique(np.ravel(groups))), _FOLDS)
    if folds is None and (y is None or _regresses(estimator)):
        folds = _FOLDS
    if folds is not None:
        return fold_scores(estimator, X, y, sample_weight, folds, groups, censored)
    if isinstance(estimator, Unsupervised):
        raise TypeError(f"{type(estimator).__name__} is a density of whole rows, and takes no y.")
    if not (isinstance(estimator, Graphical) and isinstance(estimator, Classifier)):
        raise TypeError(
            "Leave-one-out needs a generative classifier or bothways.LogisticRegression, which "
            f"have a posterior; got {type(estimator).__name__}. Pass folds=10 to score any "
            "classifier by refits."
        )
    return leave_one_out(estimator, X, y, sample_weight)


def _regresses(estimator: Any) -> bool:
    return isinstance(estimator, BaseEstimator) and is_regressor(estimator)
