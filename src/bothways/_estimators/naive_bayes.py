"""The naive Bayes presets of GenerativeClassifier."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np

from bothways._estimators.preset import AutoPreset, Preset
from bothways._storage.models import storable
from bothways._util.arrays import Array
from bothways._util.scores import log
from bothways.families import Bernoulli, Categorical, Family, Gaussian, Independent, Multinomial
from bothways.families._independent import ByDtype


@storable
class BernoulliNB(Preset):
    """Naive Bayes for binary columns, dense or sparse.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Beta(1 + alpha, 1 + alpha).
    binarize : float or None, default=0
        Numbers above it read as 1. With None they must be 0 or 1 already.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        binarize: float | None = 0.0,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        super().__init__(
            alpha, class_prior=class_prior, inference=inference, random_state=random_state
        )
        self.binarize = binarize

    def _family(self) -> Family:
        return Bernoulli(self.alpha, self.binarize)

    @property
    def feature_log_prob_(self) -> Array:
        """Log P(x = 1 | y): ndarray of shape (n_classes, n_features)."""
        return log(self._parameter("probability", constant=1))


@storable
class CategoricalNB(Preset):
    """Naive Bayes in which every column is categorical, whatever its dtype.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Dirichlet(1 + alpha).
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def _family(self) -> Family:
        return Categorical(self.alpha)

    @property
    def feature_log_prob_(self) -> list[Array]:
        """Log P(level | y): for each column, an ndarray of shape (n_classes, n_levels)."""
        sizes, n_classes = self._fit.schema.sizes, len(self._fit.target.classes)
        full = np.zeros((n_classes, sizes.sum()))
        if (sizes > 1).any():
            full[:, (sizes > 1).repeat(sizes)] = log(self._state.point["level_probability"][0])
        return np.split(full, sizes.cumsum()[:-1], axis=1)


@storable
class MultinomialNB(Preset):
    """Naive Bayes for counts, dense or sparse. Fractional values are accepted.

    p(x) includes the multinomial coefficient, and is conditional on the row's total.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Dirichlet(1 + alpha).
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def _family(self) -> Family:
        return Multinomial(self.alpha)

    @property
    def feature_log_prob_(self) -> Array:
        """The log share of each column: ndarray of shape (n_classes, n_features)."""
        return log(self._parameter("share"))


@storable
class GaussianNB(AutoPreset):
    """Naive Bayes with a mean and a variance for each class and column.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The rows' worth of prior that draws each class's variances towards the pooled ones.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def _family(self) -> Family:
        return Gaussian(alpha=self.alpha)

    @property
    def theta_(self) -> Array:
        """The means: ndarray of shape (n_classes, n_features)."""
        return self._parameter("mean", constant=None)

    @property
    def var_(self) -> Array:
        """The variances: ndarray of shape (n_classes, n_features)."""
        return self._parameter("variance")


@storable
class NaiveBayes(AutoPreset):
    """Naive Bayes for any table, with a family for each column from what it holds.

    Numbers are Gaussian. Booleans, text, categories, and numbers that are all 0 or 1 are
    Bernoulli or categorical.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        A number applies to every family that is chosen here; "auto" leaves each its default.
    families : dict of column to Family, optional
        Overrides the choice. A tuple of columns gives them one family together. These
        families keep their own `alpha`.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    """

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        families: Mapping[Hashable, Family] | None = None,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        super().__init__(
            alpha, class_prior=class_prior, inference=inference, random_state=random_state
        )
        self.families = families

    def _family(self) -> Family:
        if not isinstance(self.families, Mapping | None):
            raise TypeError(f"families must be a dict of column to family; got {self.families!r}.")
        return ByDtype(Independent((self.families or {}).items()).parts, self.alpha)
