"""The Density estimator, and what it shares with a Chain."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import DensityMixin

from bothways._data.partitions import read_sample
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.table import UserTable
from bothways._data.target import NO_LABELS
from bothways._data.training import Survey, TrainingSet
from bothways._estimators.graphical import Graphical
from bothways._estimators.queryable import Queryable, component_proba
from bothways._generative.engines import fresh_graph, infer
from bothways._generative.identifiers import warn_of_identifiers
from bothways._generative.network import Network, request_for, takes_sparse
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling
from bothways._storage.models import storable
from bothways._util.arrays import Array
from bothways._util.messages import Absent
from bothways.families import Family, Mixture, Tree

_NO_TARGET = "it models P(x) alone. MixtureOfTrees or GenerativeClassifier adds a target"


class Unsupervised[S: Any](DensityMixin, Queryable[S], Graphical[S]):
    """A model of whole rows that has no target."""

    predict = Absent(_NO_TARGET)
    predict_proba = Absent(_NO_TARGET)
    predict_joint_log_proba = Absent(_NO_TARGET)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        sample = read_sample(X, NO_LABELS, sample_weight, self._fit.schema.names)
        total, weight = sample.sum(copy(self)._total_score)
        if not weight:
            raise ValueError("There is nothing to score: X is empty, or every weight is zero.")
        return float(total / weight)

    def _total_score(self, sample: TrainingSet) -> Array:
        return np.array([sample.weight @ self.score_samples(sample.table), sample.weight.sum()])

    def sample(self, n: int | None = None, given: Any = None, random_state: Any = None) -> Any:
        """Draw rows, as `GenerativeClassifier.sample` does, but without labels.

        Parameters
        ----------
        n : int, optional
        given : dict or table, optional
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        table of shape (n, n_features)
        """
        return super().sample(n, given, random_state)[0]

    def _labels(self, y: Any) -> Any:
        return NO_LABELS


@storable
class Density(Unsupervised[GenerativeState]):
    """P(x) alone: a model of a whole table that needs no target.

    Parameters
    ----------
    family : bothways.families.Family, optional
        By default `Mixture(Tree())`.
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws.
    """

    def __init__(
        self, family: Family | None = None, inference: Any = "map", random_state: Any = None
    ) -> None:
        self.family = family
        self.inference = inference
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = isinstance(self.family, Family) and takes_sparse(self.family)
        return tags

    @property
    def params_(self) -> Any:
        """The mode, or the posterior mean: a labelled xarray.Dataset in the user's units."""
        return super().params_.isel({"class": 0}, drop=True, missing_dims="ignore")

    component_proba = component_proba

    def _family(self) -> Family:
        return Mixture(Tree()) if self.family is None else self.family

    def _survey(self, sample: Any) -> Survey:
        return self._with_subjects(super()._survey(sample), sample)

    def _request(self, header: UserTable) -> Request:
        return request_for(self._family(), header)

    def _network(self, schema: Schema) -> Network:
        return Network.without_classes(self._family(), schema)

    def _infer(self, survey: Survey, rows: Rows, sampling: Sampling | None) -> GenerativeState:
        warn_of_identifiers(network := self._network(survey.schema), rows, survey.schema)
        return infer(network, rows, False, sampling)

    def _build(self, survey: Survey, rows: Rows) -> Any:
        return fresh_graph(self._network(survey.schema), rows, False)
