"""The presets of GenerativeClassifier with correlated Gaussian columns."""

from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from bothways._data.encoding import Encoded
from bothways._data.rows import Rows
from bothways._data.training import Survey
from bothways._estimators.classifier import decision_function
from bothways._estimators.generative import GenerativeClassifier
from bothways._generative.linear import linear_scores
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling
from bothways._storage.models import storable
from bothways._util.arguments import read_count
from bothways._util.arrays import Array, has_gaps
from bothways._util.triangular import inverse_root
from bothways.families import Family, Gaussian


class _Discriminant(GenerativeClassifier):
    decision_function = decision_function

    @property
    def priors_(self) -> Array:
        """P(y): ndarray of shape (n_classes,)."""
        return np.exp(self.class_log_prior_)

    @property
    def means_(self) -> Array:
        """The class means: ndarray of shape (n_classes, n_features)."""
        return self._parameter("mean", constant=None)

    @property
    def covariance_(self) -> Array:
        """The covariance (n_features, n_features), or one for each class."""
        return self._parameter("covariance")


@storable
class QuadraticDiscriminantAnalysis(_Discriminant):
    """Gaussian classes, each with a covariance of its own.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The rows' worth of prior that draws each covariance towards the pooled variances.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        return Gaussian("full", alpha=self.alpha)

    @property
    def scalings_(self) -> list[Array]:
        """Each class's variances along its principal axes, largest first: shape (n_features,)."""
        return list(np.linalg.eigvalsh(np.nan_to_num(self.covariance_))[:, ::-1])

    def _score_offset(self) -> float:
        return len(self._state.network.features[0].columns) * np.log(2 * np.pi) / 2


@storable
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Discriminant):
    """Gaussian classes that share one covariance.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The rows' worth of prior that draws the correlations towards zero.
    n_components : int, optional
        The number of directions that `transform` keeps; by default all that exist, at most
        n_classes - 1.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        n_components: int | None = None,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.n_components = n_components
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        wanted = self.n_components
        if wanted is not None:
            read_count("n_components", wanted)
        return Gaussian("full", shared=True, alpha=self.alpha)

    @property
    def coef_(self) -> Array:
        """The slopes of the log-odds or class scores: shape (1 or n_classes, n_features)."""
        return self._linear()[:, :-1]

    @property
    def intercept_(self) -> Array:
        """Their intercepts: ndarray of shape (1,) or (n_classes,)."""
        return self._linear()[:, -1]

    @property
    def scalings_(self) -> Array:
        """All of Fisher's directions: ndarray of shape (n_features, n_directions)."""
        directions = self._fisher()[1]
        full = np.zeros((self.n_features_in_, directions.shape[1]))
        full[self._state.network.features[0].columns.index] = directions
        return full

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each kept direction's share of the variance between classes: shape (n_components,)."""
        variance = self._fisher()[2]
        return (variance / variance.sum())[: self._n_features_out]

    def transform(self, X: Any) -> Array:
        """Project rows on Fisher's directions, along which the class means lie furthest apart.

        Within a class the result has unit covariance. A gap stands at its conditional mean.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_components)
        """
        state, (centre, directions) = self._state, self._projection()
        index, tail = state.network.features[0].columns.index, directions.shape[1:]

        def project(encoded: Encoded, rows: slice) -> Array:
            block = encoded[rows]
            filled = state.mean(block, np.full(len(block), -1)) if has_gaps(block) else block
            return (filled[:, index] - centre) @ directions

        return self._by_rows(
            X, lambda e: e.map(partial(project, e), state.cells_per_row, tail), tail
        )

    @property
    def _n_features_out(self) -> int:
        return self._projection()[1].shape[1]

    def _n_directions(self, n_classes: int, n_columns: int) -> int:
        available = min(n_classes - 1, n_columns)
        if (self.n_components or 0) > available:
            raise ValueError(
                f"n_components is {self.n_components}, but there are only {available} directions."
            )
        return self.n_components or available

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> GenerativeState:
        self._n_directions(len(survey.target.classes), survey.schema.n_columns)
        return super()._infer(survey, rows, sampling)

    def _linear(self) -> Array:
        state, schema = self._state, self._fit.schema
        design, coef, intercept = linear_scores(state.network, state.at_point, schema)
        scores = np.zeros((len(coef), schema.n_columns + 1))
        scores[:, design.column], scores[:, -1] = coef, intercept
        return scores[1:] - scores[:1] if len(scores) == 2 else scores

    def _projection(self) -> tuple[Array, Array]:
        centre, directions, _ = self._fisher()
        return centre, directions[:, : self._n_directions(len(self.classes_), len(directions))]

    def _fisher(self) -> tuple[Array, Array, Array]:
        """Return the centre, the directions, and the variance between classes along each."""
        point, weight = self._state.point, np.exp(self.class_log_prior_)
        if "mean" not in point:
            raise ValueError("There is nothing to project: every column is constant.")
        mean, whitener = point["mean"][0], inverse_root(point["covariance"][0])
        centre = weight @ mean
        between = np.sqrt(weight)[:, None] * (mean - centre) @ whitener.T
        left, spread, right = np.linalg.svd(between, full_matrices=False)
        sign = np.where(left[-1] < 0, -1, 1)  # the last class lies on the positive side
        return (
            centre,
            (whitener.T @ right.T * sign)[:, : len(mean) - 1],
            spread[: len(mean) - 1] ** 2,
        )
