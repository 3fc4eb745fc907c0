"""A fitted generative model: it scores rows, draws rows and draws parameters."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from bothways._core.average import Average
from bothways._core.distribution import Distribution, Marginal, Predictive
from bothways._core.em import class_probabilities, complete
from bothways._core.factor import Factor
from bothways._core.factors import Factors, ProductPosterior
from bothways._core.product import PredictiveProduct, Product
from bothways._core.shortcuts import Trait
from bothways._data.region import Region
from bothways._data.rows import Batch, Complete, Row, Rows, Sums
from bothways._generative.gibbs import draw_with_row
from bothways._generative.network import Network
from bothways._generative.outliers import Judge
from bothways._inference.draws import Draws
from bothways._inference.fitted import GraphClassifier
from bothways._inference.settings import Sampling
from bothways._queries.distribution import RowDistribution
from bothways._queries.ranks import ScoreTail
from bothways._util.arrays import (
    Array,
    Dims,
    Matrix,
    Params,
    require_room,
    require_room_for_draws,
    without_gaps,
)
from bothways._util.records import record
from bothways._util.scores import draw_index, label_scores, log_softmax, of_class, softmax

_SWEEPS_FOR_A_REGION, _DRAWS_FOR_CELLS = 3, 8
_MOST_DRAWN = 2**24  # numbers, beyond which only what the rows touch is drawn
_SCORING_DRAWS = 100  # any one statistic gives valid p-values, so a rough p(x) will do


@record
class GenerativeState(RowDistribution, GraphClassifier):
    """A network, with each factor's sufficient statistics or else its stored draws."""

    network: Network
    engine: str  # the slowest that ran
    sampling: Sampling | None
    statistics: Sums
    stored: Draws
    coupled: bool = False  # unlabelled rows tie the factors' posteriors together
    counted: Sums = field(default_factory=Sums)  # statistics that are only there to be read

    held_out: ScoreTail | None = None  # of a flexible model
    region: Region = field(default_factory=dict)  # that the distribution is restricted to
    whole: "GenerativeState | None" = None  # and what it was before

    likelihood_name, is_exact = "joint", True

    @classmethod
    def of_statistics(
        cls, network: Network, statistics: Sums, sampling: Sampling | None
    ) -> "GenerativeState":
        engine = "closed-form" if sampling is None else "exact"
        tables = network.features.having(Trait.FLEXIBLE)
        if tables and sampling and sampling.nuts is None:
            sampling = sampling.within(tables.n_parameters())
        return cls(network, engine, sampling, statistics, Draws({}, {}, {}))

    @property
    def is_closed(self) -> bool:
        """Whether every factor was fitted in closed form."""
        return self.engine in ("closed-form", "exact")

    @property
    def labels(self) -> Sequence[Hashable]:
        return self.network.labels

    @property
    def features(self) -> Factors:
        return self.network.features

    def facts(self) -> dict[str, str]:
        return self.network.facts()

    def with_draws(self, engine: str, draws: Draws) -> "GenerativeState":
        return replace(self, engine=engine, stored=self.stored | draws)

    def has_fitted(self, factor: Factor) -> bool:
        return factor.name in self.statistics or (factor.is_conjugate and self._stores(factor))

    def _stores(self, factor: Factor) -> bool:
        stored = all(factor.parameter(name) in self.stored.values for name in factor.form.dims())
        return stored and not self.is_closed

    def checked(self) -> "GenerativeState":
        """Raise now if the statistics give no answer; `partial_fit` may wait for more rows."""
        _ = self.point
        for factor in self._exact if self.sampling else ():
            factor.form.validate(self.statistics[factor.name], self.labels)
        return self

    def with_classes(self, classes: Factor) -> "GenerativeState":
        """Swap in a fixed P(y)."""
        kept = self.stored.without(self.network.classes.dims())
        return replace(self, network=replace(self.network, classes=classes), stored=kept)

    def needed_variables(self) -> list[str]:
        return [
            factor.parameter(key)
            for factor in self.network.factors
            for key in (factor.form.dims() if factor.is_conjugate else factor.arguments)
        ]

    def with_posterior(self, draws: Draws, sampling: Sampling) -> "GenerativeState":
        # An edit of the graph may tie any factors together.
        return GenerativeState(self.network, "given", sampling, Sums(), draws, coupled=True)

    def restricted(self, region: Region) -> "GenerativeState":
        """Keep only the mass of a region, whose columns must be gaps in every row."""
        if not region:
            return self
        other, width = replace(self, region=region, whole=self), self.network.width
        vars(other).update(
            _posterior=self._posterior, predictive=self.predictive.restricted(region, width)
        )
        return other

    def thinned(self, n_draws: int) -> "GenerativeState":
        """Keep about `n_draws` of the stored draws."""
        if not self.stored.values or self.sampling is None:
            return self
        step = max(1, self.sampling.total // n_draws)
        values = {name: value[::step] for name, value in self.stored.values.items()}
        return replace(self, stored=replace(self.stored, values=values))

    # Parameters

    @cached_property
    def _exact(self) -> Factors:
        """The factors whose draws come from their statistics and the seed, and are never kept."""
        return self.network.factors.where(
            lambda f: f.name in self.statistics and not self._stores(f)
        )

    @cached_property
    def _posterior(self) -> ProductPosterior:
        return self._exact.update(self.statistics)

    @cached_property
    def point(self) -> Params:
        """The mode or the posterior mean, as one draw."""
        exact = self._posterior.mode() if self.sampling is None else self._posterior.mean()
        return exact | self.stored.mean()

    def _labelled(self, values: Params, chains: int = 1) -> Draws:
        dims = self.network.factors.where(lambda factor: factor.is_conjugate).variable_dims()
        coords = self.stored.coords | self.network.coords()
        return Draws(values, self.stored.dims | dims, coords, chains, self.stored.stats)

    def parameters(self) -> Draws:
        return self._labelled(self.point).without(self.features.standard_dims())

    def values(self) -> Params:
        """Return all posterior draws."""
        assert self.sampling is not None
        require_room_for_draws(self.sampling.total, self._posterior.mean())
        return self._posterior.draw(self.sampling.total, self.sampling.rng()) | self.stored.values

    def draws(self) -> Draws:
        """Return all posterior draws, those of the graph's free variables among them."""
        assert self.sampling is not None
        values, conjugate = self.values(), self.network.factors.where(lambda f: f.is_conjugate)
        return self._labelled(values | conjugate.standardised(values), self.sampling.chains)

    def one_draw(self, rng: np.random.Generator, given: Row | None = None) -> Product:
        """Return p(x, y) under one draw of the parameters, or at the mode.

        A new row says something of the parameters too, so the draw is conditional on `given`.
        """
        if self.sampling is None:
            return cast(Product, self.predictive)
        if self.whole and given is not None:  # Gibbs, between the parameters and the row
            whole, known = self.whole, given
            within = partial(Product.restricted, region=self.region, width=self.network.width)
            for _ in range(_SWEEPS_FOR_A_REGION):
                X, y = complete(within(whole.one_draw(rng, known)), rng, *given)
                known = np.where(np.isin(np.arange(X.size), list(self.region)), X, given[0]), y
            return within(whole.one_draw(rng, known))
        if given is None or np.isnan(given[0]).all():
            given, values = None, self._posterior.draw(1, rng)
        elif self._exact:
            X, y = given
            given = X, y if y[0] >= 0 else draw_index(class_probabilities(self.predictive, X), rng)
            values = draw_with_row(self._exact, self.statistics, given, rng)
        else:
            values = {}
        if stored := self.stored.values:
            chosen = rng.integers(self.sampling.total, size=1)
            if given is not None:
                fit = of_class(Product(self._at_stored).log_density(given[0]), given[1])
                chosen = draw_index(softmax(fit), rng)
            values |= {name: value[chosen] for name, value in stored.items()}
        return self.network.factors.at(values)

    # Densities

    @cached_property
    def at_point(self) -> Product:
        return self.network.factors.at(self.point)

    @cached_property
    def _at_stored(self) -> dict[Factor, Distribution]:
        """The factors that are not `_exact`, at every stored draw."""
        return (
            self.network.factors.where(lambda f: f not in self._exact).at(self.stored.values).parts
        )

    @cached_property
    def predictive(self) -> Predictive:
        """p(x, y) at the mode, or averaged over the posterior."""
        if self.sampling is None:
            return self.at_point
        if self.coupled:
            return Average(Product(self._at_stored), self.network.width)
        return PredictiveProduct({f: self._predictive_of(f) for f in self.network.factors})

    def _predictive_of(self, factor: Factor) -> Predictive:
        if factor.name in self.statistics:
            return factor.form.update(self.statistics[factor.name]).predictive()
        if not factor.params(self.stored.values):
            return self._at_stored[factor]
        separable = not factor.family.support.joint if factor.is_conjugate else factor.separable
        return Average(self._at_stored[factor], len(factor.columns), factorises=separable)

    @property
    def cells_per_row(self) -> float:
        return self.predictive.cells_per_row

    def scores(self, X: Matrix) -> Array:
        return self.predictive.discriminants(X)[0]

    def log_joint(self, X: Matrix) -> Array:
        return self.predictive.log_density(X)[0]

    def log_density(self, X: Matrix, y: Array) -> Array:
        return of_class(self.log_joint(X), y)

    def is_possible(self, X: Array, y: Array) -> Array:
        if self.region or not self.features.steps:
            return super().is_possible(X, y)
        if self.predictive.is_positive:
            return np.ones(len(y), bool)
        # Tables sum gaps out slowly, and any one possible completion settles the matter.
        possible = super().is_possible(without_gaps(X), y)
        if not possible.all():
            possible[~possible] = super().is_possible(X[~possible], y[~possible])
        return possible

    def class_scores(self) -> Array:
        """Return log P(y) as (classes, 1)."""
        classes = Factors([self.network.classes]).at(self.point)
        return log_softmax(classes.log_density(np.empty((1, 0)))[0])

    def scorer(self, X: Callable[[], Matrix] | None = None) -> Product:
        assert self.sampling is not None
        n_draws, rng, point = self.sampling.total, self.sampling.rng(), self._posterior.mean()
        if X is None or n_draws * sum(value.size for value in point.values()) <= _MOST_DRAWN:
            require_room_for_draws(n_draws, point)
            parts = self._exact.at(self._posterior.draw(n_draws, rng)).parts
        else:
            parts = self._posterior.drawn_for(X(), n_draws, rng)
        parts |= self._at_stored
        return Product({factor: parts[factor] for factor in self.network.factors})

    def terms(self, X: Matrix) -> Array:
        return self.predictive.terms(X)[0]

    def term_columns(self) -> list[Array]:
        return [
            columns
            for factor, part in self.at_point.parts.items()
            for columns in (
                factor.columns.index[:, None] if part.by_column else [factor.columns.index]
            )
        ]

    def left_out(self, batch: Batch) -> Array | None:
        return self._posterior.left_out(batch) if self.engine == "exact" else None

    # Rows

    def mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        filled, rows = X.copy(), np.isnan(X[:, self.network.sizes == 0]).any(1)
        if rows.any():
            filled[rows] = self.predictive.expected(
                X[rows], label_scores(y[rows], len(self.labels))
            )
        return filled

    def marginals(self, X: Array, y: Array, sizes: Array, means: bool) -> Iterator[Marginal]:
        return self.predictive.marginals(X, label_scores(y, len(self.labels)), sizes, means)

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        return partial(complete, self.one_draw(rng, given), rng)

    def outlier_pvalues(self, X: Matrix, y: Array) -> Array:
        return self._judge.pvalues(X, y, self.held_out)

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.network, self.thinned(_SCORING_DRAWS).predictive, self.one_draw)

    def cell_pvalues(self, X: Array, y: Array, sizes: Array) -> Array:
        return self._few_draws.predictive.cell_pvalues(X, label_scores(y, len(self.labels)), sizes)

    @cached_property
    def _few_draws(self) -> "GenerativeState":
        return self.thinned(_DRAWS_FOR_CELLS)

    # ArviZ

    def prior_model(self) -> Any:
        from bothways._generative.graph import declare

        return declare(self.network)[0]

    def graph(self, rows: Rows) -> Any:
        from bothways._generative.graph import build_graph

        return build_graph(self.network, rows.whole())

    def column_dims(self) -> dict[str, Array]:
        return self.features.column_dims()

    def unobserved(self, X: Matrix) -> Matrix:
        return np.full(X.shape, np.nan)

    def observed(self, X: Matrix) -> Draws:
        """Return the observed variables of x as one draw; sparse rows are left out."""
        if sparse.issparse(X):
            return Draws({}, {}, {})
        values = {f.observed_name: f.cells(X)[None] for f in self.features}
        dims: Dims = {f.observed_name: ("row", f.columns.dim) for f in self.features}
        return Draws(values, dims, self.network.coords())

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        """Yield, for each draw, new rows of the classes y (draws, rows) with the gaps of X."""
        if sparse.issparse(X):
            return
        advice = "Pass fewer rows, or leave 'posterior_predictive' out of groups."
        require_room((len(y), *X.shape), "The posterior predictive draws", advice)
        values = self.values()
        for draw, classes in enumerate(y):
            one = self.network.factors.at({n: v[draw : draw + 1] for n, v in values.items()})
            yield self.observed(
                np.where(np.isnan(X), np.nan, one.replicate(X, classes, rng))
            ).values
