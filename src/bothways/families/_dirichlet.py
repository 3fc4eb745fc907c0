"""Counts under a Dirichlet(1 + alpha) prior: the closed form of every discrete family."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from bothways._arrays import Array, Params
from bothways._data.rows import Batch
from bothways._records import record
from bothways._scores import log
from bothways.families._block import ConjugateBlock
from bothways.families._distribution import Distribution


@record("counts")
class Counts:
    """Weighted counts (classes, outcomes), the outcomes of several variables end to end."""

    counts: Array
    partial: float = 0.0
    totals: dict[int, float] = field(default_factory=dict)  # weight of each multinomial total

    def __add__(self, other: "Counts") -> "Counts":
        totals = {
            total: self.totals.get(total, 0) + other.totals.get(total, 0)
            for total in sorted({*self.totals, *other.totals})
        }
        return Counts(self.counts + other.counts, self.partial + other.partial, totals)

    def with_classes(self, index: Array, n_classes: int) -> "Counts":
        counts = np.zeros((n_classes, self.counts.shape[1]))
        counts[index] = self.counts
        return replace(self, counts=counts)


class DirichletBlock(ConjugateBlock):
    """Independent Dirichlet posteriors, one for each class and each of `sizes`."""

    parameter: ClassVar[str]

    @property
    @abstractmethod
    def sizes(self) -> Array:
        """The number of outcomes of each variable."""

    def to_params(self, probability: Array) -> Params:
        """Name the probabilities (draws, classes, outcomes) as the graph does."""
        return {self.parameter: probability}

    def from_params(self, params: Params) -> Array:
        return params[self.parameter]

    def admits(self, params: Params) -> bool:
        return bool((self.from_params(params) >= 0).all())

    def concentration(self, statistics: Counts) -> Array:
        return statistics.counts + (1 + self.columns.alpha)

    def mode(self, statistics: Counts) -> Params:
        if self.columns.alpha < 0:
            raise ValueError(
                f"alpha={self.columns.alpha:g} has no mode. Use alpha >= 0, or "
                "inference='posterior'."
            )
        mass = statistics.counts + self.columns.alpha
        if self.columns.alpha == 0:  # with no data and no prior, no outcome is favoured
            mass = mass + (self.sums(mass) == 0)
        return self.to_params((mass / self.sums(mass))[None])

    def posterior_mean(self, statistics: Counts) -> Params:
        concentration = self.concentration(statistics)
        return self.to_params((concentration / self.sums(concentration))[None])

    def draw(self, statistics: Counts, n_draws: int, rng: np.random.Generator) -> Params:
        concentration = self.concentration(statistics)
        mass = rng.standard_gamma(concentration, (n_draws, *concentration.shape))
        np.maximum(mass, 1e-300, out=mass)  # a concentration near zero underflows
        mass /= self.sums(mass)
        return self.to_params(mass)

    def log_posterior(self, statistics: Counts, params: Params) -> float:
        concentration = self.concentration(statistics)
        normaliser = gammaln(self.sums(concentration)) / self.sums(np.ones_like(concentration))
        kernel = xlogy(concentration - 1, self.from_params(params)[0]) - gammaln(concentration)
        return float((kernel + normaliser).sum())

    def predictive(self, statistics: Counts) -> Distribution:
        return self.formulas(self.posterior_mean(statistics))

    def sums(self, mass: Array) -> Array:
        """Give every outcome the sum over the outcomes of its variable."""
        sizes = self.sizes
        return np.add.reduceat(mass, sizes.cumsum() - sizes, axis=-1).repeat(sizes, axis=-1)

    def outcomes(self, X: Array) -> Array:
        """Return the outcome (rows, variables) that each row shows, or NaN."""
        return X

    def left_out(self, statistics: Counts, batch: Batch) -> Array:
        outcomes = self.outcomes(batch.X)
        seen = ~np.isnan(outcomes)
        position = np.nan_to_num(outcomes).astype(np.intp) + (self.sizes.cumsum() - self.sizes)
        concentration = self.concentration(statistics)
        own = np.arange(len(concentration))[:, None] == batch.y
        removed = (own * batch.weight)[..., None] * seen
        mass = concentration[:, position] - removed
        return (log(mass / (self.sums(concentration)[:, position] - removed)) * seen).sum(-1)

    def gather(self, parts: Sequence[tuple[ConjugateBlock, Any]]) -> Counts:
        index, levels = self.columns.index, self.columns.levels
        for block, statistics in parts:
            same = np.array_equal(block.columns.index, index) and block.columns.levels == levels
            if same and type(block) is type(self):
                return statistics
        tallies = tally_columns(parts)
        counts = [np.zeros((self.columns.n_classes, size)) for size in self.sizes]
        for j, column in enumerate(index.tolist()):
            for level, count in tallies.get(column, {}).items():
                counts[j][:, levels[j].index(level)] = count
        return Counts(np.hstack(counts))


def tally_columns(parts: Sequence[tuple[ConjugateBlock, Any]]) -> dict[int, dict[Any, Array]]:
    """List the count in each class, by column and level, from blocks that go by cell."""
    tallies = {}
    for block, statistics in parts:
        if isinstance(statistics, Counts) and block.pools(block.family):
            counts = iter(statistics.counts.T)
            for column, levels in zip(block.columns.index, block.columns.levels, strict=True):
                tallies[int(column)] = {level: next(counts) for level in levels}
    return tallies
