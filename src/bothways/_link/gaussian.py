"""A number that is normal about its location, as a group's effect is."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bothways._link.cells import TINY, Cells, Placed
from bothways._link.likelihood import OfLink
from bothways._link.measure import Limits, both, taken
from bothways._regression.hessian import Hessian
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class Gaussian(Cells):
    """One cell. Its outputs are the location and the log sd, in a `unit`."""

    unit: float

    @property
    def placing(self) -> list[int]:
        return [0, 1]

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> "PlacedGaussian":
        variance = np.exp(2 * sums[1]) + (0 if variances is None else variances[0])
        return PlacedGaussian(self.unit * sums[0], self.unit * np.sqrt(variance), limits)


@dataclass(frozen=True)
class PlacedGaussian(Placed):
    """A normal in each row. Only a proposal cuts it at `limits`."""

    location: Array
    scale: Array
    limits: Limits

    def _below(self, values: Array | float) -> Array:
        return ndtr((np.clip(values, *self.limits or (None, None)) - self.location) / self.scale)

    @property
    def allowed(self) -> Array:
        return (self._below(np.inf) - self._below(-np.inf))[None] + TINY

    def taken(self, rows: Array | slice) -> Self:
        limits = self.limits and taken(self.limits, rows)
        return replace(self, location=self.location[rows], scale=self.scale[rows], limits=limits)

    def within(self, limits: tuple[Array, Array]) -> Self:
        return replace(self, limits=both(self.limits, limits))

    def cdf(self, probability: Array, at: Array) -> Array:
        return probability * (self._below(at) - self._below(-np.inf)) / self.allowed

    def values(self, codes: Array, uniform: Array) -> Array:
        level = self._below(-np.inf) + uniform * self.allowed[0]
        return self.location + self.scale * ndtri(level.clip(TINY, 1 - 1e-16))

    def log_density(self, probability: Array, y: Array) -> Array:
        return -(((y - self.location) / self.scale) ** 2 + np.log(2 * np.pi * self.scale**2)) / 2


class NormalErrors(OfLink):
    """Its Hessian is the expected one."""

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        cells, sums = self.histogram.cells, self.heights_and_sums(point)[1].astype(float)
        placed = cells.place(sums, self.y, None)
        z = (self.y - placed.location) / placed.scale
        by_sum = np.array([z / np.exp(sums[1]), z**2 - 1])
        return placed.log_density(z, self.y), 0 * by_sum[:1], by_sum

    def hessian(self, point: Array) -> Hessian:
        precision = np.exp(-2 * self.heights_and_sums(point)[1][1].astype(float))
        weights = np.eye(2)[..., None] * [precision, np.full(len(precision), 2)] * self.weight
        return self.design.hessian(weights, np.zeros((1, 1)), lambda r: 0 * weights[0, :1])

    def gain(self, point: Array) -> float:
        return 0.0
