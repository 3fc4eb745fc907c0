"""What a link's variables are called in its graph, and its points as values of those."""

from functools import cached_property

import numpy as np

from bothways._data.schema import Schema
from bothways._inference.draws import Draws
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

    @cached_property
    def coords(self) -> Coords:
        predictor, outputs = self._link.predictor, self._link.histogram.names
        labels = {term: term.labels(self._schema) for term in predictor.terms}
        terms = [f"{outputs[r]}: {label}" for r, term in predictor.uses for label in labels[term]]
        levels = [label for term in predictor.intercepts for label in term.labels(self._schema)]
        terms += [f"{name}: {label}" for label in levels for name in outputs[: predictor.n_leading]]
        return {self.cell: list(range(self._link.n_cells)), self.term: distinct(terms)}

    def labelled(self, points: Array, chains: int = 1) -> Draws:
        heights, coef = np.split(self._link.prior.variables(points), [self._link.n_cells], 1)
        dims: Dims = {self.coef: (self.term,), self.histogram: (self.cell,)}
        return Draws({self.coef: coef, self.histogram: heights}, dims, self.coords, chains)

    def points(self, values: Params) -> Array:
        return self._link.prior.points(np.hstack([values[self.histogram], values[self.coef]]))
