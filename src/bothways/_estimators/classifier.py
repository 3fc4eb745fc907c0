"""What every classifier shares: predicting, and scoring predictions."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin

from bothways._data.encoding import Encoded
from bothways._data.partitions import read_sample
from bothways._data.reading import is_dask
from bothways._data.rows import Sums
from bothways._data.table import is_level, recode
from bothways._data.training import TrainingSet
from bothways._estimators.base import Estimator
from bothways._inference.draws import coordinate
from bothways._inference.fitted import Fitted, State
from bothways._queries.predictions import (
    explanation,
    over_scores,
    scores_over_draws,
)
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array, require_room
from bothways._util.messages import listed
from bothways._util.scores import log_softmax, softmax, softmax_quantiles


class Classifier[S: State](ClassifierMixin, Estimator[S]):
    """A scikit-learn classifier."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted: ndarray of shape (n_classes,)."""
        return self._fit.target.classes.copy()

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        classes = self._fit.target.classes
        return self._classify(X, lambda scores: classes[scores.argmax(0)], (), classes.dtype)

    def predict_proba(self, X: Any) -> Array:
        """Return P(y | x): at the mode after a MAP fit, else the posterior predictive.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._classify(X, lambda scores: softmax(scores).T, self.classes_.shape)

    def predict_log_proba(self, X: Any) -> Array:
        """Return log P(y | x), accurate however small the probability.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._classify(X, lambda scores: log_softmax(scores).T, self.classes_.shape)

    def predict_proba_draws(self, X: Any) -> Any:
        """Return P(y | x) under every posterior draw.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (chain, draw, row, class)
        """
        sampling, encoded = self._sampling("predict_proba_draws"), self._encode(X)
        tail = (sampling.total, len(self._fit.target.classes))
        advice = "Pass fewer rows, or use predict_interval, which never holds them all."
        require_room((encoded.n_rows, *tail), "The probability draws", advice)
        draws = scores_over_draws(
            self._state, lambda s: softmax(s).transpose(2, 0, 1), tail, encoded
        )
        values = draws.reshape(-1, sampling.chains, sampling.draws, tail[1]).transpose(1, 2, 0, 3)
        leading = {"chain": np.arange(sampling.chains), "draw": np.arange(sampling.draws)}
        return xr.DataArray(
            values, leading | self._coords(X, encoded.n_rows), (*leading, "row", "class")
        )

    def predict_interval(self, X: Any, prob: float = 0.95) -> Any:
        """Return an equal-tailed posterior interval of P(y | x), in bounded memory.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        prob : float, default=0.95
            The posterior probability between the bounds.

        Returns
        -------
        xarray.DataArray of dims (row, class, bound)
            `bound` is "lower" or "upper". Its attribute `long_name` states the level.
        """
        self._sampling("predict_interval")
        finish = partial(softmax_quantiles, levels=interval_tails(prob))
        tail = len(self.classes_), 2
        bounds = self._by_rows(
            X, partial(scores_over_draws, self._state, finish, tail), tail, sized=True
        )
        return labelled_bounds(bounds, prob, self._coords(X, len(bounds)), ("row", "class"))

    def explain(self, X: Any) -> Any:
        """Split each row's log-odds into a baseline and a term for each column.

        Columns that interact share one term. Every term is centred over the classes, so the
        difference between two classes is its share of their log-odds. After a MAP fit, the
        softmax of the terms' sum is `predict_proba`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        xarray.DataArray of dims (row, class, term)
        """
        return self._explanation(X, self._fit)

    def _explanation(self, X: Any, fit: Fitted[Any]) -> Any:
        values, labels = explanation(fit, encoded := self._encode(X))
        coords = self._coords(X, encoded.n_rows) | {"term": labels}
        return xr.DataArray(values, coords, ("row", "class", "term"))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        # Rows and labels are computed together: a Dask shuffle need not come out twice alike.
        counts = read_sample(X, y, sample_weight, self._fit.schema.names).sum(
            copy(self)._count_right
        )
        if not counts["all"]:
            raise ValueError("There is nothing to score: no row has a label and a weight.")
        return float(counts["right"] / counts["all"])

    def _count_right(self, sample: TrainingSet) -> Sums:
        labels, classes = sample.labels.column, self._fit.target.classes
        if len(set(map(is_level, (*labels.present(), *classes)))) > 1:
            raise ValueError(
                f"y holds {listed(labels.present())}, but the classes are {listed(classes)}."
            )
        predicted = self._classify(sample.table, lambda scores: scores.argmax(0), (), int)
        right = predicted == recode(labels.values, classes.tolist())[labels.codes]
        return Sums(right=sample.weight @ right, all=sample.weight @ (labels.codes >= 0))

    def _classify(
        self, X: Any, finish: Callable[[Array], Array], tail: tuple[int, ...], dtype: Any = float
    ) -> Array:
        state = self._state
        scores = partial(self._scores, state)
        answer = partial(over_scores, state, scores, state.cells_per_row, finish, tail, dtype)
        return self._by_rows(X, answer, tail, dtype)

    @staticmethod
    def _scores(state: Any, encoded: Encoded, rows: slice) -> Array:
        return state.scores(encoded[rows])

    def _score_offset(self) -> float:
        return 0.0

    def _coords(self, X: Any, n_rows: int) -> dict[str, Any]:
        rows = {} if is_dask(X) else {"row": row_labels(X, n_rows)}
        return rows | {"class": coordinate(self._fit.target.coordinate)}


def decision_function(self: Classifier[Any], X: Any) -> Array:
    """Return the log-odds of the second class, or a score for each of more classes.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)

    Returns
    -------
    ndarray of shape (n_rows,) or (n_rows, n_classes)
        The scores are log P(y | x), up to a constant in each row.
    """
    if len(self.classes_) == 2:
        return self._classify(X, lambda scores: scores[1] - scores[0], ())
    offset = self._score_offset()
    return self._classify(X, lambda scores: scores.T + offset, self.classes_.shape)


def labelled_bounds(bounds: Any, prob: float, coords: dict[str, Any], dims: tuple[str, ...]) -> Any:
    """Name the two ends of intervals, and state their level."""
    attrs = {"long_name": interval_name(prob), "prob": float(prob)}
    return xr.DataArray(
        bounds, coords | {"bound": ["lower", "upper"]}, (*dims, "bound"), None, attrs
    )


def row_labels(X: Any, n_rows: int) -> Array:
    """Label rows by a plain pandas index, or else by position."""
    indexed = isinstance(X, pd.DataFrame) and X.index.nlevels == 1
    return X.index.to_numpy() if indexed else np.arange(n_rows)
