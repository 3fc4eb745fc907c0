"""A fitted `Regressor`. Its rows hold y in their last column, where they have one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.distribution import Predictive
from bothways._data.outcome import Outcome
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._inference.draws import Draws, thinned
from bothways._inference.fitted import GraphState
from bothways._inference.settings import Sampling
from bothways._link.link import Link
from bothways._link.naming import Names
from bothways._link.terms import Bases, Bend, Rhythm
from bothways._queries.contrasts import MeanPrediction
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.messages import listed
from bothways._util.records import record

_PREDICTING_DRAWS, _AVERAGING_DRAWS = 64, 400


@record
class RegressionState(GraphState):
    """The mode, with a `root` of the covariance about it; or posterior draws."""

    schema: Schema  # of X and y
    outcome: Outcome
    link: Link
    unit: float  # the weight that counts as one row
    engine: str
    sampling: Sampling | None
    points: Array
    root: Array | None = None
    stats: Params | None = None

    likelihood_name = "y"

    @cached_property
    def few_points(self) -> Array:
        """Those that predictions average over."""
        return thinned(self.points, _PREDICTING_DRAWS)

    @cached_property
    def _names(self) -> Names:
        return Names(self.link, self.schema)

    @property
    def cells_per_row(self) -> float:
        return self.link.cells_per_row / 4

    def means(self, X: Array) -> Array:
        return (tilted := self.link.at(Bases(X))).mean(tilted.probability(self.few_points))

    def quantiles(self, X: Array, levels: Array) -> Array:
        return (tilted := self.link.at(Bases(X))).placed.quantiles(
            tilted.probability(self.few_points), levels
        )

    def average(self, X: Array) -> MeanPrediction:
        tilted = self.link.at(Bases(X))
        if self.root is None:
            points = thinned(self.points, _AVERAGING_DRAWS)
            each = [tilted.mean(p).sum() for p in tilted.probabilities(points)]
            return MeanPrediction(np.mean(each)[None], np.array(each)[:, None], True)
        mean = tilted.mean(probability := tilted.probability(self.points))
        slope = tilted.pulled(probability * (tilted.placed.means - mean))
        return MeanPrediction(mean.sum()[None], self.root @ slope[:, None], False)

    def parameters(self) -> Draws:
        draws = self._names.labelled(self.points, self.sampling.chains if self.sampling else 1)
        return replace(draws, stats=self.stats or {})

    def draws(self) -> Draws:
        return self.parameters()

    def scorer(self, X: object = None) -> Predictive:
        return _AtDraws(self)

    def likelihood_weight(self, y: Array) -> float:
        return 1 / self.unit

    def observed(self, X: Matrix) -> Draws:
        return Draws({"y": self.outcome.amounts(X[None, :, -1])}, {"y": ("row",)}, {})

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        tilted = self.link.at(Bases(X))
        for probability in tilted.probabilities(self.points):
            yield {"y": self.outcome.amounts(tilted.draw(probability, rng)[None])}

    def needed_variables(self) -> list[str]:
        return [self._names.histogram, self._names.coef]

    def with_posterior(self, draws: Draws, sampling: Sampling) -> "RegressionState":
        points = self._names.points(draws.values)
        return replace(
            self, engine="given", sampling=sampling, points=points, root=None, stats=draws.stats
        )

    def prior_model(self) -> Any:
        import pymc as pm

        from bothways._link.graph import declare

        with pm.Model(model=None) as model:
            declare(self.link, self._names)
        return model

    def graph(self, rows: Rows) -> Any:
        import pymc as pm

        from bothways._link.graph import observe

        X, _, weight = rows.whole()
        with pm.Model(coords={"row": np.arange(len(X))}, model=None) as model:
            observe(self.link, self._names, self.link.at(Bases(X)), X[:, -1], weight / self.unit)
        return model

    def column_dims(self) -> dict[str, Array]:
        return {}

    def facts(self) -> dict[str, str]:
        histogram = self.link.histogram
        terms = (*self.link.equations.terms, *self.link.equations.effects)
        name, anchor = self.outcome.name, histogram.cells.anchor
        if anchor:
            name = {1: "{}", 0.5: "sqrt({})", 0: "log({})"}[anchor.power.power].format(
                name
            ) + " less its first guess"
        pairs = [
            " & ".join(map(str, self.schema.named(t.columns))) for t in terms if len(t.columns) > 1
        ]
        curves = {t.column: None for t in terms if isinstance(t, Bend | Rhythm)}
        facts = {
            "histogram": f"{self.link.n_cells} cells of {name}",
            "tilted in": ", ".join(histogram.names),
            "curves": listed(self.schema.named(curves)),
            "pairs": listed(pairs),
            "posterior": "normal, by Laplace's method about its mean" * (self.engine == "laplace"),
        }
        return {key: text for key, text in facts.items() if text}


class _AtDraws(Predictive):
    def __init__(self, state: RegressionState) -> None:
        self.state, self.cells_per_row = state, state.link.cells_per_row + len(state.points) // 8

    def log_density(self, X: Matrix) -> Array:
        return self.state.link.at(Bases(X)).log_density(self.state.points, X[:, -1])[:, None]
