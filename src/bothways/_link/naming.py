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
        self.histogram, self.coef, self.inputs = (prefix + n for n in ("histogram", "coef", "x"))
        self.observed = f"{prefix}observed" if prefix else f"{value}_observed"
        self.cell, self.term, self.function = (prefix + n for n in ("cell", "term", "function"))

    @cached_property
    def coords(self) -> Coords:
        equations, scores = self._link.equations, self._link.histogram.names
        labels = {term: term.labels(self._schema) for term in equations.terms}
        terms = [f"{scores[r]}: {label}" for r, term in equations.used for label in labels[term]]
        levels = [label for effect in equations.effects for label in effect.labels(self._schema)]
        terms += [
            f"{score}: {label}" for label in levels for score in scores[: equations.n_leading]
        ]
        return {
            self.cell: list(range(self._link.n_cells)),
            self.term: distinct(terms),
            self.function: distinct(label for each in labels.values() for label in each),
        }

    def labelled(self, points: Array, chains: int = 1) -> Draws:
        heights, coef = np.split(self._link.prior.offset(points), [self._link.n_cells], 1)
        dims: Dims = {self.histogram: (self.cell,), self.coef: (self.term,)}
        return Draws({self.histogram: heights, self.coef: coef}, dims, self.coords, chains)

    def points(self, values: Params) -> Array:
        return self._link.prior.points(np.hstack([values[self.histogram], values[self.coef]]))
