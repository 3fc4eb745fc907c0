"""The naive Bayes presets of GenerativeClassifier."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np

from bothways._data.support import Request
from bothways._data.table import UserTable
from bothways._data.target import Target
from bothways._estimators.generative import GenerativeClassifier
from bothways._storage.models import storable
from bothways._util.arguments import read_flag
from bothways._util.arrays import Array
from bothways._util.scores import log
from bothways.families import Bernoulli, Categorical, Family, Gaussian, Independent, Multinomial
from bothways.families._independent import ByDtype


class _Discrete(GenerativeClassifier):
    fit_prior: bool

    def _class_prior(self, target: Target) -> Any:
        read_flag("fit_prior", self.fit_prior)
        if self.fit_prior or self.class_prior is not None:
            return self.class_prior
        return np.full(len(target.classes), 1 / len(target.classes))

    def _level_counts(self) -> list[Array]:
        """Return the weight (classes, levels) of each column's levels."""
        found = [np.empty((len(self.classes_), 0))] * self.n_features_in_
        for factor in self._state.network.features:
            by_column = np.split(
                self._counted(factor).copy(), factor.columns.sizes.cumsum()[:-1], axis=1
            )
            for j, counts in zip(factor.columns.index, by_column, strict=True):
                found[j] = counts
        return found


@storable
class BernoulliNB(_Discrete):
    """Naive Bayes for binary columns, dense or sparse.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Beta(1 + alpha, 1 + alpha).
    binarize : float or None, default=0
        Numbers above it read as 1. With None they must be 0 or 1 already.
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    fit_prior : bool, default=True
        False makes the classes equally likely, unless `class_prior` is given.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        binarize: float | None = 0.0,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
        fit_prior: bool = True,
    ) -> None:
        self.alpha = alpha
        self.binarize = binarize
        self.fit_prior = fit_prior
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        return Bernoulli(self.alpha, self.binarize)

    @property
    def feature_count_(self) -> Array:
        """The weight of each column's ones: ndarray of shape (n_classes, n_features)."""
        return np.column_stack([counts[:, -1:].sum(1) for counts in self._level_counts()])

    @property
    def feature_log_prob_(self) -> Array:
        """Log P(x = 1 | y): ndarray of shape (n_classes, n_features)."""
        return log(self._parameter("probability", constant=1))


@storable
class CategoricalNB(_Discrete):
    """Naive Bayes in which every column is categorical, whatever its dtype.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Dirichlet(1 + alpha).
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    fit_prior : bool, default=True
        False makes the classes equally likely, unless `class_prior` is given.
    min_categories : int or array-like of shape (n_features,), optional
        Makes the codes 0, 1, ... up to this many known levels, although no row has them.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
        fit_prior: bool = True,
        min_categories: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_prior = fit_prior
        self.min_categories = min_categories
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        return Categorical(self.alpha)

    def _request(self, header: UserTable) -> Request:
        request, width = super()._request(header), len(header.dtypes)
        if self.min_categories is None:
            return request
        fewest = np.asarray(self.min_categories)
        if (
            fewest.dtype.kind not in "iu"
            or fewest.shape not in [(), (width,)]
            or (fewest < 0).any()
        ):
            raise ValueError(
                "min_categories must be a whole number, or one for each of the "
                f"{width} columns; got {self.min_categories!r}."
            )
        return request._replace(fewest_levels=tuple(np.broadcast_to(fewest, width).tolist()))

    @property
    def category_count_(self) -> list[Array]:
        """The weight of each level: for each column, shape (n_classes, n_levels)."""
        return self._level_counts()

    @property
    def feature_log_prob_(self) -> list[Array]:
        """Log P(level | y): for each column, an ndarray of shape (n_classes, n_levels)."""
        sizes, n_classes = self._fit.schema.sizes, len(self._fit.target.classes)
        full = np.zeros((n_classes, sizes.sum()))
        if (sizes > 1).any():
            full[:, (sizes > 1).repeat(sizes)] = log(self._state.point["level_probability"][0])
        return np.split(full, sizes.cumsum()[:-1], axis=1)


@storable
class MultinomialNB(_Discrete):
    """Naive Bayes for counts, dense or sparse. Fractional values are accepted.

    p(x) includes the multinomial coefficient, and is conditional on the row's total.

    Parameters
    ----------
    alpha : float, default=1
        Laplace smoothing: the prior is Dirichlet(1 + alpha).
    class_prior, inference, random_state
        As in `GenerativeClassifier`.
    fit_prior : bool, default=True
        False makes the classes equally likely, unless `class_prior` is given.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
        fit_prior: bool = True,
    ) -> None:
        self.alpha = alpha
        self.fit_prior = fit_prior
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        return Multinomial(self.alpha)

    @property
    def feature_count_(self) -> Array:
        """The weighted sum of each column: ndarray of shape (n_classes, n_features)."""
        factor = self._state.network.features[0]
        counts = np.zeros((len(self.classes_), self.n_features_in_))
        counts[:, factor.columns.index] = self._counted(factor)["counts"]
        return counts

    @property
    def feature_log_prob_(self) -> Array:
        """The log share of each column: ndarray of shape (n_classes, n_features)."""
        return log(self._parameter("share"))


@storable
class GaussianNB(GenerativeClassifier):
    """Naive Bayes with a mean and a variance for each class and column.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The rows' worth of prior that draws each class's variances towards the pooled ones.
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
        return Gaussian(alpha=self.alpha)

    @property
    def class_prior_(self) -> Array:
        """P(y): ndarray of shape (n_classes,)."""
        return np.exp(self.class_log_prior_)

    @property
    def theta_(self) -> Array:
        """The means: ndarray of shape (n_classes, n_features)."""
        return self._parameter("mean", constant=None)

    @property
    def var_(self) -> Array:
        """The variances: ndarray of shape (n_classes, n_features)."""
        return self._parameter("variance")


@storable
class NaiveBayes(GenerativeClassifier):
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
        self.alpha = alpha
        self.families = families
        self._set_shared(class_prior, inference, random_state)

    def _family(self) -> Family:
        if not isinstance(self.families, Mapping | None):
            raise TypeError(f"families must be a dict of column to family; got {self.families!r}.")
        return ByDtype(Independent((self.families or {}).items()).parts, self.alpha)
