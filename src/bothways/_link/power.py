"""Box and Cox's transformations of a number."""

from typing import Any

import numpy as np

from bothways._regression.terms import Linear
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class Power:
    """A number, its root or its logarithm, standardised. A `shift` lets counts of 0 have one."""

    power: float
    shift: float = 0.0
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def of(cls, power: float, y: Array, weight: Array, step: float) -> "Power":
        shift = step * (power != 1 and y.min() == 0)
        line = Linear.of(0, cls(power, shift)(y), weight)
        return cls(power, shift, line.mean, line.sd)

    def __call__(self, cells: Array) -> Array:
        cells = cells + self.shift
        if not self.power:
            cells = np.log(np.maximum(cells, 1e-300))
        elif self.power != 1:
            cells = np.copysign(np.abs(cells) ** self.power, cells)
        return (cells - self.mean) / self.sd

    def undone(self, values: Any, xp: Any = np) -> Any:
        values = values * self.sd + self.mean
        if not self.power:
            values = xp.exp(xp.minimum(values, 300))
        elif self.power != 1:
            values = values * abs(values) ** (1 / self.power - 1)
        return values - self.shift

    def stretch(self, location: Any, scale: Any, xp: Any = np) -> Any:
        """Return how much of the number itself a scale is, about a location."""
        if self.power == 1:
            return scale * self.sd
        return self.undone(location + scale / 2, xp) - self.undone(location - scale / 2, xp)

    def log_derivative(self, cells: Array) -> Array:
        size = np.maximum(np.abs(cells + self.shift), 1e-300)
        return (self.power - 1) * np.log(size) + np.log((self.power or 1) / self.sd)

    def name(self, of: object) -> str:
        return {1: f"{of}", 0.5: f"sqrt({of})", 0: f"log({of})"}[self.power]
