"""The Density estimator."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin

from bothways._data.partitions import read_sample
from bothways._data.review import review
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._data.target import NO_LABELS, NO_TARGET, Target
from bothways._data.training import Survey, read_weights
from bothways._estimators.network import NetworkEstimator
from bothways._estimators.queries import Queries
from bothways._generative.engines import infer
from bothways._generative.network import Network, request_for, takes_sparse
from bothways._generative.state import GenerativeState
from bothways._inference.export import to_datatree
from bothways._inference.settings import read_inference
from bothways._inference.state import Fitted
from bothways._storage.models import storable
from bothways._util.messages import Absent
from bothways.families import Family, Mixture, Tree

_NO_TARGET = "it models P(x) alone. MixtureOfTrees or GenerativeClassifier adds a target"


@storable
class Density(DensityMixin, Queries[GenerativeState], NetworkEstimator):
    """P(x) alone: a model of a whole table that needs no target.

    Parameters
    ----------
    family : bothways.families.Family, optional
        By default `Mixture(Tree())`.
    inference : {"map", "posterior", "nuts"}, Posterior or NUTS, default="map"
    random_state : int or numpy.random.Generator, optional
        Seeds the posterior draws.
    """

    predict = Absent(_NO_TARGET)
    predict_proba = Absent(_NO_TARGET)

    def __init__(
        self, family: Family | None = None, inference: Any = "map", random_state: Any = None
    ) -> None:
        self.family = family
        self.inference = inference
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = isinstance(self.family, Family) and takes_sparse(self.family)
        return tags

    @property
    def params_(self) -> Any:
        """The mode, or the posterior mean: a labelled xarray.Dataset in the user's units."""
        return super().params_.isel({"class": 0}, drop=True, missing_dims="ignore")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the mode or the posterior, as `inference` asks.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            Frequencies: weight 2 equals the row twice.

        Returns
        -------
        self
        """
        sampling = read_inference(self.inference, self.random_state)
        survey, rows = self._read(X, NO_LABELS, sample_weight)
        state = infer(self._network(survey.schema, NO_TARGET), rows, False, sampling)
        return self._keep(Fitted(survey.schema, NO_TARGET, state))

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
        scores = np.asarray(self.score_samples(X))
        if not (kept := (weight := read_weights(sample_weight, len(scores))) > 0).any():
            raise ValueError("There is nothing to score: X is empty, or every weight is zero.")
        return float(np.average(scores[kept], weights=weight[kept]))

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

    def build_model(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Return the PyMC model that defines this estimator. It needs no fit.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        pymc.Model
            With `x` observed. Its class dimension has one entry.
        """
        return self._graph(X, NO_LABELS, sample_weight)

    def to_arviz(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: str | Iterable[str] | None = None,
        by_column: bool = False,
    ) -> Any:
        """Return the posterior for ArviZ, as `GenerativeClassifier.to_arviz` does.

        Parameters
        ----------
        X : table of shape (n_rows, n_features), optional
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
        groups : iterable of str, optional
        by_column : bool, default=False

        Returns
        -------
        xarray.DataTree
        """
        self._sampling("to_arviz")
        rows = None if X is None else self._known_rows(X, NO_LABELS, sample_weight)
        return to_datatree(self._fit, rows, groups, by_column)

    def _family(self) -> Family:
        return Mixture(Tree()) if self.family is None else self.family

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Survey, Rows]:
        sample = read_sample(X, y, sample_weight)
        survey = sample.survey(request_for(self._family(), sample.header))
        review(survey.schema, NO_TARGET)
        return survey, sample.encode(survey.schema, NO_TARGET)

    def _network(self, schema: Schema, target: Target) -> Network:
        return Network.lay_out(self._family(), schema, NO_TARGET, [1.0])
