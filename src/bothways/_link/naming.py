"""What a link's variables are called in its graph, and its points as values of those."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bothways._data.schema import Schema
from bothways._inference.draws import Draws
from bothways._link.components import RATIO, VarianceComponents
from bothways._link.effects import Normals
from bothways._link.link import Link
from bothways._util.arrays import Array, Coords, Dims, Params
from bothways._util.messages import distinct


class Names:
    """`value` is the observed variable; in a chain, the others begin with a `prefix`."""

    def __init__(self, link: Link, schema: Schema, value: str = "y", prefix: str = "") -> None:
        self._link, self._schema, self.value = link, schema, value
        self.histogram, self.coef = prefix + "histogram", prefix + "coef"
        self.cell, self.term = prefix + "cell", prefix + "term"
        self.observed = f"{prefix}observed" if prefix else f"{value}_observed"

    @property
    def variables(self) -> list[str]:
        return [self.histogram, self.coef] + [RATIO] * bool(self.components)

    @cached_property
    def components(self) -> VarianceComponents | None:
        return VarianceComponents(self._link, self._schema) if self._link.predictor.groups else None

    @cached_property
    def coords(self) -> Coords:
        predictor, outputs = self._link.predictor, self._link.histogram.names
        labels = {term: term.labels(self._schema) for term in predictor.terms}
        terms = [f"{outputs[r]}: {label}" for r, term in predictor.uses for label in labels[term]]
        levels = [label for term in predictor.intercepts for label in term.labels(self._schema)]
        terms += [f"{name}: {label}" for label in levels for name in outputs[: predictor.n_leading]]
        own: Coords = {self.cell: list(range(self._link.n_cells)), self.term: distinct(terms)}
        return own | (self.components.coords if self.components else {})

    def labelled(self, points: Array, chains: int = 1) -> Draws:
        heights, coef = np.split(self._link.prior.variables(points), [self._link.n_cells], 1)
        dims: Dims = {self.coef: (self.term,), self.histogram: (self.cell,)}
        return Draws({self.coef: coef, self.histogram: heights}, dims, self.coords, chains)

    def points(self, values: Params) -> Array:
        return self._link.prior.points(np.hstack([values[self.histogram], values[self.coef]]))


class EffectNames(Names):
    """Those of the link of a column's effects. Its log sd is shown as `group_sd`."""

    def __init__(self, link: Link, schema: Schema, column: str) -> None:
        super().__init__(link, schema, f"{column}::group", f"{column}::group_")
        cells = link.histogram.cells
        assert isinstance(cells, Normals)
        self.sd, self.unit = f"{column}::group_sd", cells.unit

    @property
    def variables(self) -> list[str]:
        return [*super().variables, self.sd]

    @cached_property
    def coords(self) -> Coords:
        return (every := super().coords) | {self.term: every[self.term][1:]}

    def labelled(self, points: Array, chains: int = 1) -> Draws:
        draws = super().labelled(points, chains)
        coef = draws.values[self.coef]
        values = {self.coef: coef[:, 1:], self.sd: self.unit * np.exp(coef[:, 0])}
        return replace(draws, values=draws.values | values, dims=draws.dims | {self.sd: ()})

    def points(self, values: Params) -> Array:
        coef = np.column_stack([np.log(values[self.sd] / self.unit), values[self.coef]])
        return super().points(values | {self.coef: coef})
