"""The variance components of a link that has groups, as a mixed model reports them."""

from functools import cached_property
from typing import Any

import numpy as np

from bothways._data.schema import Schema
from bothways._inference.draws import Draws
from bothways._link.kernels import Kernels
from bothways._link.link import Link
from bothways._regression.laplace import Laplace
from bothways._util.arrays import Array, Coords, Dims
from bothways._util.messages import distinct

RATIO = "group_ratio"  # the variable: each kind of effect's prior scale, in residual sd


class VarianceComponents:
    """Of the location. They are in the units of y, or of its root or logarithm."""

    def __init__(self, link: Link, schema: Schema) -> None:
        self.link, self.schema, predictor = link, schema, link.predictor
        self.terms = predictor.groups
        owners = [predictor.owners.index((0, term)) for term in self.terms]
        self.is_own = np.append(np.full(link.n_cells, -1), predictor.group) == np.c_[owners]

    @property
    def fitted(self) -> Array:
        return self.link.prior.sd[self.is_own.argmax(1)]

    @cached_property
    def coords(self) -> Coords:
        groups = [t.name(self.schema) for t in self.terms[::-1] if not t.line]
        effects = [term.name(self.schema) for term in self.terms]
        return {"effect": distinct(effects), "group": distinct(groups)}

    def drawn(self, laplace: Laplace, mode: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the ratios, with Fisher's information in their logarithms."""
        determined = 1 - self.link.prior.precision(mode) * laplace.variances
        sd = (2 * self.is_own @ determined**2 + 1) ** -0.5
        return self.fitted * np.exp(sd * rng.standard_normal((n_draws, len(sd))))

    def values(self, ratio: Any, log_sd: Any, xp: Any = np) -> dict[str, Any]:
        """Name them, in NumPy or in PyTensor. An intercept's is that at 0, or at the first date."""
        cells, last = self.link.histogram.cells, self.schema.n_columns - 1
        found, sd = {}, [ratio[..., k] for k in range(len(self.terms))]
        if isinstance(cells, Kernels):
            days = np.ptp(self.schema.in_days(last, self.schema.low[last] + np.arange(2.0)))
            found["residual_sd"] = xp.exp(log_sd) * cells.power.sd * days**cells.power.power
            sd = [each * found["residual_sd"] for each in sd]
        if len(sd) > 1 and (line := self.terms[1].line):
            zero = line.low if line.column in self.schema.dates else 0.0
            days = np.ptp(self.schema.in_days(line.column, zero + np.arange(2.0)))
            at_zero = (slope := sd.pop(1)) * (zero - line.mean) / line.sd
            sd[0] = xp.sqrt(sd[0] ** 2 + at_zero**2)
            found["slope_sd"] = slope / line.sd / days
            if xp is np and len(ratio) == 1:  # it rests on a constant, and so has no posterior
                found["slope_correlation"] = at_zero / sd[0]
        return found | {"group_sd": xp.stack(sd[::-1], -1)}

    def labelled(self, ratios: Array, points: Array, chains: int) -> Draws:
        values = {RATIO: ratios} | self.values(ratios, points[:, self.link.prior.log_unit])
        dims: Dims = dict.fromkeys(values, ())
        dims |= {RATIO: ("effect",), "group_sd": ("group",)}
        return Draws(values, dims, self.coords, chains)
