"""A fitted generative model: it scores rows, draws rows and draws parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bothways._arrays import Array, Matrix, Params, require_room, take_columns
from bothways._data.rows import Batch, Complete, Row, Sums
from bothways._generative.em import class_probabilities
from bothways._generative.gibbs import draw_with_row
from bothways._generative.graph import declare, observed_name
from bothways._generative.mixture import Average, Product
from bothways._generative.network import Network, columns_of
from bothways._generative.outliers import outlier_pvalues
from bothways._inference.draws import Dims, Draws, require_room_for_draws
from bothways._inference.settings import Sampling
from bothways._records import record
from bothways._scores import draw_index, log_softmax, of_class, softmax
from bothways.families._block import Block
from bothways.families._distribution import Distribution

_SCORING_DRAWS = 100  # any one statistic gives valid p-values, so a rough p(x) will do


@record("generative state")
class GenerativeState:
    """A network with either its statistics, from which all follows, or stored draws."""

    network: Network
    engine: str
    sampling: Sampling | None
    statistics: Sums | None = None
    stored: Draws | None = None
    coupled: bool = False  # unlabelled rows tie the blocks' posteriors together

    likelihood_name = "joint"

    @classmethod
    def of_statistics(
        cls, network: Network, statistics: Sums, sampling: Sampling | None
    ) -> "GenerativeState":
        return cls(network, "closed-form" if sampling is None else "exact", sampling, statistics)

    def checked(self) -> "GenerativeState":
        """Raise now if the statistics give no answer; `partial_fit` may wait for more rows."""
        _ = self.point
        if self.sampling is not None and self.statistics is not None:
            for block, own in self.network.paired(self.statistics):
                block.review(own, self.network.classes)
        return self

    def with_classes(self, block: Block) -> "GenerativeState":
        """Swap in a fixed P(y)."""
        old, *rest = self.network.blocks
        stored = self.stored and self.stored.only(
            n for n in self.stored.values if n not in old.dims()
        )
        return replace(self, network=self.network.with_blocks([block, *rest]), stored=stored)

    def thinned(self, n_draws: int) -> "GenerativeState":
        """Keep about `n_draws` of the stored draws."""
        if self.stored is None or self.sampling is None:
            return self
        step = max(1, self.sampling.total // n_draws)
        values = {name: value[::step] for name, value in self.stored.values.items()}
        return replace(self, stored=replace(self.stored, values=values))

    # Parameters

    @cached_property
    def point(self) -> Params:
        """The mode or the posterior mean, as one draw."""
        if self.stored is not None:
            return self.stored.mean()
        assert self.statistics is not None
        if self.sampling is None:
            return self.network.mode(self.statistics)
        return self.network.collect(lambda block, own: block.posterior_mean(own), self.statistics)

    def parameters(self) -> Draws:
        if self.stored is None:
            return self.network.labelled(self.point)
        return replace(self.stored, values=self.point).in_user_units()

    def values(self) -> Params:
        """Return all posterior draws. Exact ones are made from the seed, and never kept."""
        if self.stored is not None:
            return self.stored.values
        assert self.statistics is not None and self.sampling is not None
        require_room_for_draws(self.sampling.total, self.point)
        return self.network.draw(self.statistics, self.sampling.total, self.sampling.rng())

    def draws(self) -> Draws:
        """Return all posterior draws, those of the graph's free variables among them."""
        assert self.sampling is not None
        if not self.network.is_conjugate:
            assert self.stored is not None
            return self.stored
        values = self.values()
        draws = self.network.labelled(
            values | self.network.standardised(values), self.sampling.chains
        )
        return replace(draws, stats=self.stored.stats) if self.stored else draws

    def one_draw(self, rng: np.random.Generator, given: Row | None = None) -> Product:
        """Return p(x, y) under one draw of the parameters, or at the mode.

        A new row says something of the parameters too, so the draw is conditional on `given`.
        """
        if self.sampling is None:
            return self.at_point
        if given is not None and np.isnan(given[0]).all():
            given = None
        network = self.network
        if self.stored is None:
            assert self.statistics is not None
            if given is not None:
                return draw_with_row(network, self.statistics, self.predictive, given, rng)
            return network.distribution(network.draw(self.statistics, 1, rng))
        values, chosen = self.stored.values, rng.integers(self.sampling.total, size=1)
        if given is not None:
            fit = of_class(network.distribution(values).log_density(given[0]), given[1])
            chosen = draw_index(softmax(fit), rng)
        return network.distribution({name: value[chosen] for name, value in values.items()})

    # Densities

    @cached_property
    def at_point(self) -> Product:
        return self.network.distribution(self.point)

    @cached_property
    def predictive(self) -> Distribution:
        """p(x, y) at the mode, or averaged over the posterior."""
        if self.sampling is None:
            return self.at_point
        if self.coupled:
            return Average(self.network.distribution(self.values()))
        statistics = self.statistics or [None] * len(self.network.blocks)
        parts = []
        for block, own in zip(self.network.blocks, statistics, strict=True):
            if own is not None and not own.partial:
                part = block.predictive(own)
            else:
                part = block.distribution(block.own(self.values()))
                if block.own(self.values()):
                    part = Average(part, factorises=block.factorises)
            parts.append((block.columns.index, part))
        return Product(parts)

    @property
    def cells_per_row(self) -> float:
        return self.predictive.cells_per_row

    def scores(self, X: Matrix) -> Array:
        return self.predictive.discriminants(X)[0]

    def log_joint(self, X: Matrix) -> Array:
        return self.predictive.log_density(X)[0]

    def log_density(self, X: Matrix, y: Array) -> Array:
        return of_class(self.log_joint(X), y)

    def class_scores(self) -> Array:
        """Return log P(y) as (classes, 1)."""
        block = self.network.class_block
        return log_softmax(
            block.distribution(block.own(self.point)).log_density(np.empty((1, 0)))[0]
        )

    def scorer(self) -> Distribution:
        return self.network.distribution(self.values())

    def terms(self, X: Matrix) -> Array:
        return self.predictive.terms(X)[0]

    def term_columns(self) -> list[Array]:
        return [
            columns
            for index, part in self.at_point.parts
            for columns in (index[:, None] if part.by_column else [index])
        ]

    def left_out(self, batch: Batch) -> Array | None:
        if self.engine != "exact" or self.statistics is None:
            return None
        pairs = self.network.paired(self.statistics)
        with np.errstate(invalid="ignore", divide="ignore"):  # the caller refuses NaN
            return np.sum([b.left_out(own, columns_of(b, batch)) for b, own in pairs], axis=0)

    # Rows

    def mean(self, X: Array, y: Array) -> Array:
        weight = softmax(self.scores(X))
        weight[:, y >= 0] = np.arange(len(weight))[:, None] == y[y >= 0]
        return np.where(np.isnan(X), (weight[..., None] * self.predictive.mean(X)[0]).sum(0), X)

    def completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        distribution = self.one_draw(rng, given)

        def complete(X: Array, y: Array) -> Row:
            y = y.copy()
            if (unknown := y < 0).any():
                y[unknown] = draw_index(class_probabilities(distribution, X[unknown]), rng)
            return distribution.draw(X, y, rng), y

        return complete

    def outlier_pvalues(self, X: Matrix) -> Array:
        return outlier_pvalues(X, self.thinned(_SCORING_DRAWS).predictive, self.one_draw)

    # ArviZ

    def prior_model(self) -> Any:
        return declare(self.network)[0]

    def observed(self, X: Matrix) -> Draws:
        """Return the observed variables of x as one draw; sparse rows are left out."""
        blocks = [] if sparse.issparse(X) else self.network.family_blocks
        values = {observed_name(b): take_columns(X, b.columns.index)[None] for b in blocks}
        dims: Dims = {observed_name(b): ("row", b.columns.dim) for b in blocks}
        return Draws(values, dims, self.network.coords() if blocks else {})

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        """Yield, for each draw, new rows of the classes y (draws, rows) with the gaps of X."""
        if sparse.issparse(X):
            return
        advice = "Pass fewer rows, or leave 'posterior_predictive' out of groups."
        require_room((len(y), *X.shape), "The posterior predictive draws", advice)
        values = self.values()
        for draw, classes in enumerate(y):
            one = self.network.distribution({n: v[draw : draw + 1] for n, v in values.items()})
            yield self.observed(
                np.where(np.isnan(X), np.nan, one.replicate(X, classes, rng))
            ).values
