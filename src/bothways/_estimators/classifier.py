"""What every classifier shares: predicting, and scoring predictions."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from bothways._data.encoding import Encoded
from bothways._data.partitions import read_sample
from bothways._data.review import review
from bothways._data.rows import Rows, Sums
from bothways._data.support import Request
from bothways._data.table import is_level, recode
from bothways._data.training import Survey, TrainingSet
from bothways._estimators.base import Estimator
from bothways._inference.state import State
from bothways._util.arrays import Array, Matrix
from bothways._util.messages import listed, warn
from bothways._util.scores import log_softmax, softmax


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

    @staticmethod
    def _training_rows(sample: Any, request: Request) -> tuple[Survey, Rows]:
        """Survey and check a whole training set, and encode it."""
        survey = sample.survey(request)
        require_classes(survey, 1)
        review(survey.schema, survey.target)
        if len(survey.target.classes) == 1:  # as in a bootstrap sample that misses a rare class
            survey = replace(survey, target=survey.named)
        require_classes(survey, 2)
        return survey, sample.encode(survey.schema, survey.target)

    def _classify(
        self, X: Any, finish: Callable[[Array], Array], tail: tuple[int, ...], dtype: Any = float
    ) -> Array:
        state = self._state
        answer = partial(over_scores, state, state.scores, state.cells_per_row, finish, tail, dtype)
        return self._by_rows(X, answer, tail, dtype)


class Deciding[S: State](Classifier[S]):
    """A classifier whose namesake in scikit-learn has a decision function."""

    def decision_function(self, X: Any) -> Array:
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

    def _score_offset(self) -> float:
        return 0.0


def over_scores(
    state: State,
    scores_of: Callable[[Matrix], Array],
    cells_per_row: float,
    finish: Callable[[Array], Array],
    tail: tuple[int, ...],
    dtype: Any,
    encoded: Encoded,
) -> Array:
    """Finish the scores (..., classes, rows) of each block into rows of the result."""
    n_impossible = 0

    def block_result(block: Matrix) -> Array:
        nonlocal n_impossible
        scores = scores_of(block)
        if not np.isfinite(scores.sum()):
            impossible = ~np.isfinite(scores.max(-2, keepdims=True))
            n_impossible += int(impossible.reshape(-1, block.shape[0]).any(0).sum())
            if impossible.any():
                scores = np.where(impossible, state.class_scores(), scores)
        return finish(scores)

    with np.errstate(over="ignore", invalid="ignore"):
        result = encoded.map(block_result, cells_per_row, tail, dtype)
    encoded.warn_of_unseen()
    if n_impossible:
        warn(
            f"{n_impossible:,} of the rows have probability zero under every class, and are "
            "given the class probabilities. With alpha above 0 no level is impossible."
        )
    return result


def require_classes(survey: Survey, fewest: int) -> None:
    """Refuse labels that show too few classes."""
    if not len(classes := survey.target.classes):
        if survey.n_unlabelled:
            raise ValueError("Input y contains NaN or None only: no row has a label.")
    elif len(classes) < fewest:
        raise ValueError(f"y has one class only ({listed(classes)}), and a classifier needs two.")
