"""What every estimator shares: reading tables, predicting, printing and saving."""

import html
import os
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from bothways._data.encoding import Encoded, align
from bothways._data.partitions import map_rows
from bothways._data.review import review
from bothways._data.rows import Rows, Survey, read_weights
from bothways._data.support import Request
from bothways._data.table import is_dask, read_table
from bothways._data.target import read_labels, warn_if_shuffled
from bothways._inference.state import Fitted, State
from bothways._storage.models import save
from bothways._util.arrays import Array, Matrix
from bothways._util.messages import listed, warn
from bothways._util.scores import log_softmax, softmax


class Classifier[S: State](ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier over a schema and a fitted state."""

    _fitted: Fitted[S]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _fit(self) -> Fitted[S]:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _state(self) -> S:
        return self._fit.state

    @property
    def classes_(self) -> Array:
        """The labels, sorted: ndarray of shape (n_classes,)."""
        return self._fit.target.classes.copy()

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self._fit.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The column names in training, where all are strings: shape (n_features,)."""
        names = self._fit.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a DataFrame whose names are strings.")
        return np.array(names, dtype=object)

    @property
    def engine_(self) -> str:
        """The name of the method that fitted the model."""
        return self._state.engine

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one netCDF file, which `bothways.load` reads.

        An interrupted write leaves any earlier file as it was.

        Parameters
        ----------
        path : str or path-like
        """
        _ = self._fit
        save(self, path)

    @staticmethod
    def _training_rows(sample: Any, request: Request) -> tuple[Survey, Rows]:
        """Survey and check a whole training set, and encode it."""
        survey = sample.survey(request)
        require_classes(survey, 1)
        review(survey.schema, survey.target)
        require_classes(survey, 2)
        return survey, sample.encode(survey.schema, survey.target)

    def _holding(self, fitted: Fitted[S]) -> Self:
        """Return a copy with another fitted state."""
        twin = copy(self)
        twin._fitted = fitted
        return twin

    def _by_rows(
        self,
        X: Any,
        answer: Callable[[Encoded], Array],
        tail: tuple[int, ...],
        dtype: Any = float,
        *,
        sized: bool = False,
    ) -> Any:
        """Answer for a table; or lazily for each partition, whatever becomes of this model."""
        if not is_dask(X):
            return answer(self._encode(X))
        model = copy(self)
        return map_rows(lambda part: answer(model._encode(part)), X, tail, dtype, sized=sized)

    def _encode(self, X: Any) -> Encoded:
        schema = self._fit.schema
        return Encoded(align(read_table(X), schema, type(self).__name__), schema)

    def _classify(
        self, X: Any, finish: Callable[[Array], Array], tail: tuple[int, ...], dtype: Any = float
    ) -> Array:
        state = self._state
        answer = partial(over_scores, state, state.scores, state.cells_per_row, finish, tail, dtype)
        return self._by_rows(X, answer, tail, dtype)

    def _facts(self) -> dict[str, str]:
        """Describe the fitted model, for printing."""
        schema, target, state = self._fit.schema, self._fit.target, self._state
        engine = state.engine
        if sampling := getattr(state, "sampling", None):
            engine += f", {sampling.chains} chains of {sampling.draws:,} draws"
        facts = {
            "engine": engine,
            "trained on": f"{schema.n_rows:,} rows, {schema.n_columns:,} columns",
            "classes": f"{target.name}: {listed(target.classes, 12)}",
        }
        if schema.empty.any():
            facts["ignored"] = listed(schema.named(np.flatnonzero(schema.empty)))
        return facts

    def __str__(self) -> str:
        facts = self._facts() if self.__sklearn_is_fitted__() else {}
        width = max(map(len, facts), default=0)
        return "\n".join([repr(self), *(f"  {k:<{width}}  {v}" for k, v in facts.items())])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        facts = self._facts() if self.__sklearn_is_fitted__() else {"state": "not fitted"}
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(key)}</th><td {left}>{html.escape(value)}</td></tr>"
            for key, value in facts.items()
        )
        return f"<div><code>{html.escape(repr(self))}</code><table>{rows}</table></div>"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": self._repr_html_()}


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
