"""What every classifier shares: predicting, and scoring predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from bothways._data.encoding import Encoded
from bothways._data.review import review
from bothways._data.rows import Rows, Survey, read_weights
from bothways._data.support import Request
from bothways._data.target import read_labels, warn_if_shuffled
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
        predicted = np.asarray(self.predict(X))
        labels = read_labels(y, len(predicted)).column
        warn_if_shuffled(X, y=y, sample_weight=sample_weight)
        weight = read_weights(sample_weight, len(predicted)) * (labels.codes >= 0)
        if not weight.any():
            raise ValueError("There is nothing to score: no row has a label and a weight.")
        if len({isinstance(label, str) for label in (*labels.present(), *self.classes_)}) > 1:
            raise ValueError(
                f"y holds {listed(labels.present())}, but the classes are {listed(self.classes_)}."
            )
        truth = np.array(labels.values, dtype=object)[labels.codes]
        return float(np.average(truth == predicted, weights=weight))

    @staticmethod
    def _training_rows(sample: Any, request: Request) -> tuple[Survey, Rows]:
        """Survey and check a whole training set, and encode it."""
        survey = sample.survey(request)
        require_classes(survey, 1)
        review(survey.schema, survey.target)
        require_classes(survey, 2)
        return survey, sample.encode(survey.schema, survey.target)

    def _classify(
        self, X: Any, finish: Callable[[Array], Array], tail: tuple[int, ...], dtype: Any = float
    ) -> Array:
        state = self._state
        answer = partial(over_scores, state, state.scores, state.cells_per_row, finish, tail, dtype)
        return self._by_rows(X, answer, tail, dtype)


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
