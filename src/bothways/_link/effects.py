"""The link of a group's effect: a mixture of normals, tilted exponentially by its location.

With z = effect / sd, the density is p(z) exp(z location / sd) over its integral. One normal makes
that a normal regression. Several follow effects that crowd at two ends, as shares do; either way
the fit keeps the effect's covariance with every term (Rathouz and Gao 2009).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bothways._link.cells import TINY, Cells, Placed
from bothways._link.histograms import normalised
from bothways._link.likelihood import OfLink
from bothways._link.measure import Limits, both, taken
from bothways._regression.hessian import Hessian
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class Normals(Cells):
    """Their `centres` and their one `width`, in sd. The outputs are a location and a log sd.

    Those two are measured from a `mean`, in a `unit`.
    """

    mean: float
    unit: float
    centres: Array
    width: float

    @property
    def placing(self) -> list[int]:
        return [0, 1]

    def moved(self, location: Any, sd: Any) -> Any:
        """Return the centres (cells, rows) as values, in NumPy or in PyTensor."""
        return self.mean + self.unit * (self.centres[:, None] * sd + self.width**2 * location)

    def place(
        self, sums: Array, offsets: Array, limits: Limits, variances: Any = None
    ) -> "PlacedNormals":
        sd = np.exp(sums[1].clip(-40, 40))
        variance = sd**2 + (0 if variances is None else self.width**2 * variances[0])
        scale = self.unit * self.width * np.sqrt(variance)
        return PlacedNormals(self.moved(sums[0], sd), scale, sd, limits)


@dataclass(frozen=True)
class PlacedNormals(Placed):
    """Only a proposal cuts them at `limits`."""

    centres: Array
    scale: Array
    sd: Array
    limits: Limits

    @property
    def gain(self) -> Array:
        return 1 / self.sd

    def _below(self, values: Array | float) -> Array:
        return ndtr((np.clip(values, *self.limits or (None, None)) - self.centres) / self.scale)

    @property
    def allowed(self) -> Array:
        return self._below(np.inf) - self._below(-np.inf) + TINY if self.limits else np.ones((1, 1))

    def taken(self, rows: Array | slice) -> "PlacedNormals":
        limits = self.limits and taken(self.limits, rows)
        return PlacedNormals(self.centres[:, rows], self.scale[rows], self.sd[rows], limits)

    def within(self, limits: tuple[Array, Array]) -> Self:
        return replace(self, limits=both(self.limits, limits))

    def cdf(self, probability: Array, at: Array) -> Array:
        below = self._below(at[:, None]) - self._below(-np.inf)
        return (probability / self.allowed * below).sum(1)

    def values(self, codes: Array, uniform: Array) -> Array:
        own = replace(self, centres=np.take_along_axis(self.centres, codes[None], 0))
        level = (own._below(-np.inf) + uniform * own.allowed)[0]
        return own.centres[0] + self.scale * ndtri(level.clip(TINY, 1 - 1e-16))

    def owners(self, probability: Array, y: Array) -> tuple[Array, Array]:
        """Return each normal's share of the density of y, and its logarithm."""
        each = np.log(probability) - ((y - self.centres) / self.scale) ** 2 / 2
        shares, log_total = normalised(each, None)
        return shares, log_total - np.log(2 * np.pi * self.scale**2) / 2

    def log_density(self, probability: Array, y: Array) -> Array:
        return self.owners(probability, y)[1]


class OfNormals(OfLink):
    """Its Hessian is that of rows whose normal is known."""

    def _at(self, point: Array) -> tuple[Normals, Array, PlacedNormals, Array]:
        """Return the cells, the tilt, the placed cells and their probabilities."""
        cells, (heights, sums) = self.histogram.cells, self.heights_and_sums(point)
        assert isinstance(cells, Normals)
        placed = cells.place(sums := sums.astype(float), self.y, None)
        return cells, sums[0] / placed.sd, placed, self.histogram.tilted(placed, heights, sums)

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        cells, tilt, placed, probability = self._at(point)
        owners, log_density = placed.owners(probability, self.y)
        z = (self.y - cells.mean) / cells.unit / placed.sd
        error = z - cells.centres @ probability - cells.width**2 * tilt
        pull = (z - cells.centres @ owners) / cells.width**2 - tilt
        by_sum = np.array([error / placed.sd, z * pull - tilt * error - 1])
        return log_density, owners - probability, by_sum

    def hessian(self, point: Array) -> Hessian:
        cells, _, placed, probability = self._at(point)
        apart = cells.centres[:, None] - cells.centres @ probability
        variance, weighted = (
            (probability * apart**2).sum(0) + cells.width**2,
            probability * self.weight,
        )
        own = np.diag(weighted.sum(1)) - weighted @ probability.T
        diagonal = np.array([variance / placed.sd**2, np.full(len(variance), 2)]) * self.weight
        beside = weighted * apart / placed.sd, 0 * apart
        return self.design.hessian(np.eye(2)[..., None] * diagonal, own, beside.__getitem__)

    def gain(self, point: Array) -> float:
        return 0.0
