"""A distribution times the indicator of a region, whose columns must then be gaps.

Its density of a row is the mass of the region together with the row's cells, and its draws and
means are conditional on the region. So every query serves ranges and sets unchanged.
"""

from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bothways._data.region import Region, Spans
from bothways._util.arrays import Array
from bothways._util.scores import draw_index, log, log_sum_exp, softmax
from bothways.families._distribution import Distribution, Predictive
from bothways.families._math.tails import PILOT_DRAWS, draw_between, log_between, quadrature


@runtime_checkable
class Restrictable(Protocol):
    """A distribution with its own way of adding up a region."""

    def restricted(self, region: Region) -> Any: ...


@runtime_checkable
class Tails(Protocol):
    """Independent columns with distribution functions."""

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        """Return log P(cell <= x), or else log P(cell > x), in classes y: (draws, points)."""


def takes_ranges(distribution: Predictive) -> bool:
    """Say whether a distribution can be restricted to ranges of numbers."""
    return isinstance(distribution, Restrictable | Tails)


def restricted(distribution: Predictive, region: Region, width: int) -> Any:
    """Restrict a distribution over `width` columns."""
    if not region:
        return distribution
    if isinstance(distribution, Restrictable):
        return distribution.restricted(region)
    if not isinstance(distribution, Tails) and any(isinstance(s, Spans) for s in region.values()):
        raise ValueError(
            "A range needs a logcdf for its column by itself, and its family has none."
        )
    return RestrictedColumns(distribution, region, width)


class RestrictedColumns(Distribution):
    """Columns that are independent given the class."""

    def __init__(self, whole: Any, region: Region, width: int) -> None:
        self.whole, self.region, self.cells_per_row = whole, region, whole.cells_per_row
        self._nothing = np.full((1, width), np.nan)
        self._classes = np.arange(whole.log_density(self._nothing).shape[1])

    @cached_property
    def _log_masses(self) -> dict[int, Array]:
        """Of each allowed level or range: (draws, classes, options)."""
        masses = {}
        for j, allowed in self.region.items():
            if isinstance(allowed, Spans):
                y = self._classes.repeat(len(allowed.low))
                ends = np.tile(allowed, len(self._classes))
                found = log_between(lambda x, up: self.whole.log_tail(j, y, x, up), *ends)  # noqa: B023
                masses[j] = found.reshape(len(found), len(self._classes), -1)
            else:
                masses[j] = self._log_densities(j, np.flatnonzero(allowed))
        return masses

    def _log_densities(self, j: int, cells: Array) -> Array:
        rows = self._nothing.repeat(len(cells), 0)
        rows[:, j] = cells
        return self.whole.log_density(rows)

    def log_density(self, X: Array) -> Array:
        masses = (log_sum_exp(mass, -1)[..., None] for mass in self._log_masses.values())
        return self.whole.log_density(X) + sum(masses)

    def terms(self, X: Array) -> Array:
        terms = self.whole.terms(X)
        for j, mass in self._log_masses.items():
            terms[..., j] = log_sum_exp(mass, -1)[..., None]
        return terms

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = self.whole.draw(X, y, rng)
        for j in self.region:
            filled[:, j] = self._draw_column(j, y, rng)
        return filled

    def _draw_column(self, j: int, y: Array, rng: np.random.Generator) -> Array:
        option = draw_index(softmax(np.maximum(self._log_masses[j][0].T, -1e300))[:, y], rng)
        if not isinstance(allowed := self.region[j], Spans):
            return np.flatnonzero(allowed)[option]
        ends = allowed.low[option], allowed.high[option]
        return draw_between(lambda x, upper: self.whole.log_tail(j, y, x, upper)[0], *ends, rng)

    def mean(self, X: Array) -> Array:
        means = {j: self._mean(j, s) for j, s in self.region.items() if isinstance(s, Spans)}
        filled = self.whole.mean(X)
        for j, mean in means.items():
            filled = np.where(np.arange(X.shape[1]) == j, mean[..., None, None], filled)
        return filled

    def _mean(self, j: int, spans: Spans) -> Array:
        points, weights = spans.low, np.ones(1)
        if (spans.low < spans.high).any():
            y = self._classes[np.isfinite(self._log_masses[j][0, :, 0])].repeat(PILOT_DRAWS)
            sample = self._draw_column(j, y, np.random.default_rng(0))
            points, weights = quadrature(sample, spans.low[0], spans.high[0])
        masses = np.fmax(self._log_densities(j, points) + log(weights), -1e300)
        return softmax(masses, -1) @ points
