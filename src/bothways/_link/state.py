"""A fitted `Regressor`. Its rows hold y in their last column, where they have one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.distribution import Predictive
from bothways._data.censoring import SIDES
from bothways._data.outcome import Outcome
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._inference.draws import Draws, thinned
from bothways._inference.fitted import GraphState
from bothways._inference.settings import Sampling
from bothways._link.components import RATIO
from bothways._link.link import Link
from bothways._link.naming import Names
from bothways._link.rates import Rates
from bothways._queries.contrasts import MeanPrediction
from bothways._regression.terms import Bases, Fourier, Monotone, Slots, Spline, within_range
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.messages import distinct, listed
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
    ratios: Array | None = None  # draws of the groups' prior scales
    n_censored: int = 0

    likelihood_name = "y"

    @cached_property
    def few_points(self) -> Array:
        """Those that predictions average over."""
        return thinned(self.points, _PREDICTING_DRAWS)

    @cached_property
    def _names(self) -> Names:
        return Names(self.link, self.schema)

    @property
    def groups(self) -> list[int]:
        """The columns that name them, outermost first."""
        return [term.column for term in self.link.predictor.groups[::-1] if not term.line]

    @property
    def cells_per_row(self) -> float:
        return self.link.cells_per_row / 4

    def means(self, X: Array) -> Array:
        return self.link.at(Bases(X), self.few_points).mean()

    @property
    def horizon(self) -> float:
        """The last follow-up, where some rows were censored on the right."""
        return self.link.histogram.cells.horizon

    @property
    def follow_up(self) -> str:
        """Say when that was, or nothing."""
        if self.horizon == np.inf:
            return ""
        last = self.schema.value(self.schema.n_columns - 1, self.horizon)
        return f"{last:.10g}" if isinstance(last, float) else str(spelt(last))

    def mean_name(self, unit: str = "") -> str:
        restriction = self.follow_up and f", restricted to {self.follow_up}"
        return f"{self.outcome.name}{unit}{restriction}"

    @property
    def has_exposure(self) -> bool:
        return isinstance(self.link.histogram.cells, Rates)

    def quantiles(self, X: Array, levels: Array) -> Array:
        """Return (rows, levels)."""
        return self.link.at(Bases(X), self.few_points, root=self.root).quantiles(levels).T

    def cdf(self, X: Array, at: Array) -> Array:
        """Return (rows, at)."""
        return self.link.at(Bases(X), self.few_points, root=self.root).cdf(at).T

    def log_densities(self, X: Array, y: Array, side: Array, points: Array) -> Array:
        """Return (points, rows)."""
        return np.array([at.log_density(y, side) for at in self.link.each(Bases(X), points)])

    def average(self, X: Array, weight: Array) -> MeanPrediction:
        if self.root is None:
            points = thinned(self.points, _AVERAGING_DRAWS)
            each = [at.mean() @ weight for at in self.link.each(Bases(X), points)]
            return MeanPrediction(np.mean(each)[None], np.array(each)[:, None], True)
        mean, gradient = self.link.mean_and_gradient(Bases(X), self.points[0], weight)
        return MeanPrediction(np.array([mean]), self.root @ gradient[:, None], False)

    def parameters(self) -> Draws:
        draws = self._names.labelled(self.points, self.sampling.chains if self.sampling else 1)
        if parts := self._names.components:
            ratios = parts.fitted[None] if self.ratios is None else self.ratios
            draws |= parts.labelled(ratios, self.points, draws.chains)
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
        for at in self.link.each(Bases(X), self.points):
            yield {"y": self.outcome.amounts(at.draw(rng)[None])}

    def needed_variables(self) -> list[str]:
        return self._names.variables

    def with_posterior(
        self, draws: Draws, sampling: Sampling, engine: str = "given"
    ) -> "RegressionState":
        points = self._names.points(draws.values)
        return replace(
            self,
            engine=engine,
            sampling=sampling,
            points=points,
            root=None,
            stats=draws.stats,
            ratios=draws.values.get(RATIO),
        )

    def prior_model(self) -> Any:
        import pymc as pm

        from bothways._link.graph import declare

        with pm.Model(model=None) as model:
            declare(self.link, self._names)
        return model

    def graph(self, rows: Rows) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        from bothways._link.graph import Node, data, observe
        from bothways._util.symbolic import row_weights

        (X, side, weight), schema = rows.whole(), self.schema
        last = schema.n_columns - 1
        node = Node(schema, last, [*range(last)], is_censored=bool(self.n_censored))
        coords = {"row": np.arange(len(X)), "column": distinct(schema.named(node.parents))}
        with pm.Model(coords=coords, model=None) as model:
            cells = np.column_stack([schema.in_days(j, X[:, j]) for j in node.parents])
            x = data("x", cells, ("row", "column"))
            if node.is_censored:
                x = pt.concatenate([x, data("censored", 1.0 * side)[:, None]], 1)
            observe(self.link, self._names, node, x, X[:, -1], row_weights(weight / self.unit))
        return model

    def column_dims(self) -> dict[str, Array]:
        return {}

    def facts(self) -> dict[str, str]:
        histogram, predictor = self.link.histogram, self.link.predictor
        terms, name = [*map(within_range, predictor.terms)], self.outcome.name
        pairs = [
            " & ".join(map(str, self.schema.named(t.columns))) for t in terms if len(t.columns) > 1
        ]
        curves = {t.column: None for t in terms if isinstance(t, Spline | Fourier | Slots)}
        signs = {t.columns[0]: t.sign for t in predictor.terms if isinstance(t, Monotone)}
        ways = (
            f"{'falls' if s < 0 else 'rises'} with {listed(self.schema.named([j]))}"
            for j, s in signs.items()
        )
        facts = {
            "censored": f"{self.n_censored:,} rows" * bool(self.n_censored),
            "means": self.follow_up and f"restricted to the last follow-up, {self.follow_up}",
            "monotone": ", ".join(ways),
            "histogram": f"{self.link.n_cells} cells of " * (not self.has_exposure)
            + histogram.cells.described(name),
            "equations": ", ".join(histogram.names),
            "curves": listed(self.schema.named(curves)),
            "pairs": listed(pairs),
            "groups": listed(term.name(self.schema) for term in predictor.groups[::-1]),
            "posterior": "normal, by Laplace's method about its mean" * (self.engine == "laplace"),
        }
        return {key: text for key, text in facts.items() if text}


class _AtDraws(Predictive):
    def __init__(self, state: RegressionState) -> None:
        self.state, self.cells_per_row = state, state.link.cells_per_row + len(state.points) // 8

    def log_density(self, X: Matrix) -> Array:
        """Return that of each side, as if it were a class."""
        state, sides = self.state, SIDES if self.state.n_censored else SIDES[:1]
        each = (state.log_densities(X, X[:, -1], np.full(len(X), s), state.points) for s in sides)
        return np.stack([*each], 1)
