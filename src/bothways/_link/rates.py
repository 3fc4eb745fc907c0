"""A y whose mean is in proportion to an exposure: a negative binomial number of its steps.

Without dispersion that is Poisson's distribution, and over many steps it is a gamma. Beside it a
share of the rows may be 0, as the claims of most policies are.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betaln, digamma, expit, xlogy

from bothways._bins.bins import LOG_STRAY
from bothways._link.cells import TINY, Cells, Placed
from bothways._link.extrapolation import Novelty
from bothways._link.likelihood import OfLink
from bothways._link.measure import Limits
from bothways._regression.hessian import Hessian
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, is_whole
from bothways._util.records import record
from bothways._util.scores import log

LEAST_DISPERSION, WIDEST = 1e-9, 30.0  # the second bounds each sum, so that nothing overflows
_SLIGHT, _MANY = 0.05, 1e4  # what a dispersion adds to Poisson's variance, up to so many steps


def exposures(cells: Array, name: str) -> Array:
    """Require that they are known, and not negative."""
    if (bad := ~(cells >= 0)).any():
        fault = "a gap" if np.isnan(cells[bad][0]) else "a negative value"
        raise ValueError(f"The exposure, column {name!r}, holds {fault}. It must be 0 or more.")
    return cells


@record
class Rates(Cells):
    """One cell. The outputs are a log rate, a log dispersion and any log-odds of further zeros."""

    column: int
    name: str
    usual: float  # exposure
    rate: float  # in steps, where the first output is 0
    step: float  # y is a multiple of step / scale
    scale: float
    is_rounded: bool  # or else those steps are too fine to matter, and y has a density
    has_zeros: bool = False
    zeros_fall: bool = False  # whether the odds against those are in proportion to the exposure
    novelty: Novelty = field(default_factory=Novelty)

    @property
    def placing(self) -> list[int]:
        return [0, 1, 2][: 2 + self.has_zeros]

    @property
    def slight(self) -> float:
        """The dispersion where its output is 0, and so about which its prior lies."""
        return _SLIGHT / np.clip(self.rate * self.usual, _SLIGHT, _MANY)

    @property
    def columns(self) -> tuple[int, ...]:
        return self.column, *self.novelty.columns

    def is_exposure(self, j: int) -> bool:
        return j == self.column

    def described(self, name: object) -> str:
        return f"{name}, negative binomial with a mean in proportion to {self.name}"

    def offsets(self, bases: Bases) -> Array:
        X = bases.X
        return np.array([exposures(X[:, self.column], self.name), self.novelty.variance(X)])

    def offsets_by_column(self, bases: Bases) -> Array:
        X = bases.X
        own = np.where(np.arange(X.shape[1]) == self.column, X - self.usual, 0)
        return np.array([own, self.novelty.by_column(X)])

    def counted(self, y: Array) -> tuple[Array, Array]:
        """Return y in steps, and what is added to their log probability."""
        steps = y * self.scale / self.step
        is_stray = (y < 0) | (self.is_rounded & ~is_whole(steps))
        log_height = np.log(self.scale / self.step) * (y > 0) * (not self.is_rounded)
        return np.rint(steps).clip(0), log_height + LOG_STRAY * is_stray

    def moments(self, sums: Any, offsets: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """Return the mean in steps, the dispersion, and the share of rows that are no further 0."""
        sums, spread = sums.clip(-WIDEST, WIDEST), xp.expm1(offsets[1])
        dispersion = self.slight * xp.exp(sums[1]) + LEAST_DISPERSION
        mean = offsets[0] * self.rate * xp.exp(sums[0] + offsets[1] / 2)
        fewer = self.usual / (offsets[0] + 1e-9 * self.usual) if self.zeros_fall else 1.0
        counted = 1 / (1 + float(self.has_zeros) * fewer * xp.exp(sums[-1]))
        return mean, dispersion + (1 + dispersion) * spread, counted

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> "PlacedRates":
        mean, dispersion, counted = self.moments(sums, offsets)
        if variances is not None:
            dispersion = dispersion + (1 + dispersion) * np.expm1(variances[0].clip(0, 1))
        return PlacedRates(self, mean, 1 / dispersion, counted)


@dataclass(frozen=True)
class PlacedRates(Placed):
    """A share of the rows are `counted`, with a `size`: the inverse of their dispersion."""

    rates: Rates
    mean: Array
    size: Array
    counted: Array

    @property
    def means(self) -> Array:
        return (self.mean * self.rates.step / self.rates.scale)[None]

    def units(self, n_outputs: int) -> Array:
        return super().units(n_outputs + 2)

    @cached_property
    def odds(self) -> Array:
        """The mean of the counted rows, over their size."""
        return (self.mean + TINY) / self.counted / self.size

    def of_counted(self, steps: Array) -> Array:
        """Return the log probability that a counted row has so many."""
        ways = -betaln(steps + 1, self.size) - np.log(steps + self.size)
        return (
            ways * (steps > 0) + xlogy(steps, self.odds) - (steps + self.size) * np.log1p(self.odds)
        )

    def of_steps(self, steps: Array) -> Array:
        own = np.log(self.counted) + self.of_counted(steps)
        return np.logaddexp(own, log((1 - self.counted) * (steps == 0)))

    def log_density(self, probability: Array, y: Array) -> Array:
        steps, log_height = self.rates.counted(y)
        return self.of_steps(steps) + log_height

    def cdf(self, probability: Array, at: Array) -> Array:
        steps = np.floor(at * self.rates.scale / self.rates.step + 1e-6)
        above = stats.nbinom.sf(steps, self.size, 1 / (1 + self.odds))
        return (1 - self.counted * above) * (steps >= 0)

    def values(self, codes: Array, uniform: Array) -> Array:
        above = ((1 - uniform) / self.counted).clip(1e-12, 1)
        steps = stats.nbinom.isf(above, self.size, 1 / (1 + self.odds)).clip(0)
        return steps * self.rates.step / self.rates.scale

    def quantiles(self, probability: Array, levels: Array) -> Array:
        return self.values(probability, levels[:, None])


class OfRates(OfLink):
    """Its Hessian is the expected one, where the dispersion counts as apart from the rest."""

    def _at(self, point: Array) -> tuple[PlacedRates, Array]:
        """Return the rows' distributions, and their steps."""
        rates = self.histogram.cells
        assert isinstance(rates, Rates)
        sums = self.heights_and_sums(point)[1].astype(float)
        return rates.place(sums, rates.offsets(self.bases), None), rates.counted(self.y)[0]

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        at, steps = self._at(point)
        log_density, size = at.of_steps(steps), at.size
        is_counted = np.exp(np.log(at.counted) + at.of_counted(steps) - log_density)
        by_mean = is_counted * (steps - size * at.odds) / (1 + at.odds)
        by_size = is_counted * (digamma(steps + size) - digamma(size) - np.log1p(at.odds))
        by_zeros = at.counted - is_counted + by_mean * (1 - at.counted)
        by_sum = np.array([by_mean, by_mean - size * by_size, by_zeros])
        return log_density, np.zeros((1, len(steps))), by_sum[: len(at.rates.placing)]

    def _information(self, point: Array) -> Array:
        at, steps = self._at(point)
        share, counted = at.odds / (1 + at.odds), at.counted
        of_mean, one, zero = at.size * share, np.ones(len(steps)), 0 * steps
        # A zero does not tell whether its row was counted, and that much information is lost.
        lost = counted * expit(log(1 - counted) - np.log(counted) - at.of_counted(zero))
        parts = [
            (counted * of_mean, [one, zero, 1 - counted]),
            (counted * share**2 * (1 + share / (1 + at.size)) / 2, [zero, one, zero]),
            (counted * (1 - counted), [zero, zero, one]),
            (-lost * np.exp(at.of_counted(zero)), [of_mean, zero, 1 + of_mean * (1 - counted)]),
        ]
        n = len(at.rates.placing)
        return np.sum([w * np.array(v[:n]) * np.array(v[:n])[:, None] for w, v in parts], 0)

    def residuals(self, point: Array) -> tuple[Array, Array]:
        return self.by_row(point)[2], self._information(point).diagonal().T.clip(0)

    def hessian(self, point: Array) -> Hessian:
        nothing = np.zeros((1, len(self.y)))
        weights = self._information(point) * self.weight
        return self.design.hessian(weights, np.zeros((1, 1)), lambda r: nothing)

    def gain(self, point: Array) -> float:
        return 0.0
