"""What generative classifiers and Density share: a network, and the graph that defines it."""

from abc import abstractmethod
from typing import Any

import numpy as np

from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._data.target import Target
from bothways._data.training import Survey
from bothways._estimators.graphical import Graphical, interval_tails
from bothways._estimators.learnt import LearntConstants
from bothways._estimators.probabilities import (
    Probabilities,
    Values,
)
from bothways._generative.engines import prepare
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._queries.events import (
    log_mass_draws,
)


class NetworkEstimator(LearntConstants, Probabilities[GenerativeState], Graphical[GenerativeState]):
    """A joint distribution that a PyMC graph defines."""

    @property
    def alpha_(self) -> float:
        """The strength of the prior, with "auto" resolved; of the first family among several."""
        if np.isnan(alpha := self._state.network.features[0].columns.first_alpha):
            raise AttributeError("This model has no family with an alpha.")
        return alpha

    def prob_interval(
        self, values: Values, given: Values | None = None, prob: float = 0.89
    ) -> tuple[float, float]:
        """Return an equal-tailed posterior interval of P(values | given).

        Parameters
        ----------
        values, given : dict of column to value, range or set
        prob : float, default=0.89
            The posterior probability between the bounds.

        Returns
        -------
        lower, upper : float
        """
        self._sampling("prob_interval")
        tails, (condition, _) = interval_tails(prob), self._condition(given)
        both = self._both(values, given, condition)
        asked = np.vstack([both.X, condition.X])
        scorer = self._state.scorer(None if both.region or condition.region else lambda: asked)
        draws = np.exp(log_mass_draws(scorer, both) - log_mass_draws(scorer, condition))
        lower, upper = np.quantile(draws, tails)
        return float(lower), float(upper)

    @abstractmethod
    def _network(self, schema: Schema, target: Target) -> Network: ...

    @property
    def _fitted_network(self) -> Network:
        return self._state.network

    def _facts(self) -> dict[str, str]:
        return super()._facts() | self._state.network.facts()

    def _build(self, survey: Survey, rows: Rows) -> Any:
        from bothways._generative.graph import build_graph

        network = self._network(survey.schema, survey.target)
        return build_graph(prepare(network, rows, survey.n_unlabelled > 0)[0], rows.whole())

    def _rebuild(self, rows: Rows) -> Any:
        from bothways._generative.graph import build_graph

        return build_graph(self._state.network, rows.whole())
