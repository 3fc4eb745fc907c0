"""Functions of columns whose coefficients share a width.

Each is centred, is 0 at a gap, and goes no further than the training rows went. A level that
training never saw has the code -1.
"""

from collections.abc import Hashable
from functools import cached_property
from itertools import accumulate

import numpy as np

from bothways._data.calendar import Ticks
from bothways._data.schema import Schema
from bothways._data.times import DAY, spelt
from bothways._regression.curves import Curve, Marks
from bothways._util.arrays import Array
from bothways._util.records import record

PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
MARK_SIZE = 1.5
_FARTHEST_FACTOR = 3  # of a pair, in standard deviations


@record
class One:
    """The intercept."""

    columns = ()

    def __len__(self) -> int:
        return 1

    def basis(self, X: Array) -> Array:
        return np.ones((len(X), 1))

    def labels(self, schema: Schema) -> list[str]:
        return ["intercept"]


@record
class _OfColumn:
    column: int

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def __len__(self) -> int:
        return 1

    def _name(self, schema: Schema) -> Hashable:
        return schema.named([self.column])[0]

    def _numbered(self, kind: str, schema: Schema) -> list[str]:
        return [f"{kind}({self._name(schema)}) {k + 1}" for k in range(len(self))]


@record
class Line(_OfColumn):
    """A number, or its logarithm, in standard deviations from its mean."""

    low: float
    high: float
    mean: float
    sd: float
    logged: bool = False

    @classmethod
    def of(cls, column: int, cells: Array, weight: Array, *, logged: bool = False) -> "Line":
        values = np.log(cells) if logged else cells
        mean, span = np.average(values, weights=weight), np.ptp(values)
        sd = span * np.sqrt(np.average(((values - mean) / span) ** 2, weights=weight))
        return cls(column, cells.min(), cells.max(), mean, sd, logged)

    def at(self, cells: Array) -> Array:
        values = np.log(np.maximum(cells, self.low / 1e3)) if self.logged else cells
        return np.where(np.isnan(cells), 0, (values - self.mean) / self.sd)

    def basis(self, X: Array) -> Array:
        return self.at(X[:, self.column].clip(self.low, self.high))[:, None]

    def beyond(self, X: Array) -> Array:
        """Return what the line would add if it went on."""
        return self.at(X[:, self.column]) - self.basis(X)[:, 0]

    def labels(self, schema: Schema) -> list[str]:
        return [f"log({self._name(schema)})" if self.logged else str(self._name(schema))]


@record
class Spot(_OfColumn):
    """A mark for a heap, or for a gap where `value` is NaN."""

    value: float
    share: float

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column]
        here = np.isnan(cells) if np.isnan(self.value) else cells == self.value
        return 2 * (here - self.share)[:, None]

    def labels(self, schema: Schema) -> list[str]:
        if np.isnan(self.value):
            return [f"{self._name(schema)} is missing"]
        return [f"{self._name(schema)}={spelt(schema.value(self.column, self.value))}"]


@record
class Bend(_OfColumn):
    """A `Curve`: a few smooth waves or, without `waves`, a bump at every knot."""

    knots: Array
    waves: Array | None
    means: Array | float = 0.0

    @cached_property
    def _curve(self) -> Curve:
        bumps = 1.5 * (np.eye(len(self.knots) + 2) - self.means)
        return Curve(self.column, self.knots, bumps if self.waves is None else self.waves)

    def __len__(self) -> int:
        return len(self._curve)

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column]
        values = self._curve.at(np.fmin(np.fmax(cells, self.knots[0]), self.knots[-1]))
        values[np.isnan(cells)] = 0
        return values

    def labels(self, schema: Schema) -> list[str]:
        return self._numbered("bump" if self.waves is None else "s", schema)


@record
class Rhythm(_OfColumn):
    """Sines and cosines of the time of day, of the week or of the year."""

    unit: Ticks
    period: str
    n_waves: int

    def __len__(self) -> int:
        return 2 * self.n_waves

    def basis(self, X: Array) -> Array:
        cells, order = X[:, self.column], np.arange(1, self.n_waves + 1)
        turns = (self.unit.moments(cells)[0] / PERIODS[self.period]) % 1
        first = np.exp(2j * np.pi * turns) * ~np.isnan(cells)
        waves = np.array([*accumulate([first] * self.n_waves, np.multiply)])
        return np.vstack([waves.imag, waves.real]).T * np.sqrt(2 / np.tile(order, 2))

    def labels(self, schema: Schema) -> list[str]:
        return self._numbered(self.period, schema)


@record
class Trend(_OfColumn):
    """Waves over levels that have an order."""

    weights: Array  # (levels + 1, waves)

    def __len__(self) -> int:
        return self.weights.shape[1]

    def basis(self, X: Array) -> Array:
        return Marks(self.column, self.weights).basis(X)

    def labels(self, schema: Schema) -> list[str]:
        return self._numbered("trend", schema)


@record
class Levels(_OfColumn):
    """A mark for each of some levels. One that is new, or `rare`, counts as the average."""

    marked: Array  # sorted codes
    share: Array
    rare: Array | tuple[()] = ()

    def __len__(self) -> int:
        return len(self.marked)

    def places(self, X: Array) -> Array:
        """Return the mark of each row, or -1."""
        cells = X[:, self.column]
        at = self.marked.searchsorted(cells).clip(0, len(self) - 1)
        return np.where(self.marked[at] == cells, at, -1)

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column, None]
        return (
            ((cells == self.marked) - self.share)
            * ((cells >= 0) & ~np.isin(cells, self.rare))
            * (2 if len(self) == 1 else MARK_SIZE)
        )

    def labels(self, schema: Schema) -> list[str]:
        levels = schema.levels(self.column)
        return [f"{self._name(schema)}={spelt(levels[code])}" for code in self.marked]


type Single = Line | Spot | Bend | Rhythm | Trend | Levels


@record
class Product:
    """An interaction: all products of a few functions of each of two columns."""

    first: tuple[Single, ...]
    second: tuple[Single, ...]

    @property
    def columns(self) -> tuple[int, ...]:
        return self.first[0].column, self.second[0].column

    def __len__(self) -> int:
        return sum(map(len, self.first)) * sum(map(len, self.second))

    def basis(self, X: Array) -> Array:
        return Bases(X)(self).T

    def labels(self, schema: Schema) -> list[str]:
        first, second = schema.named(self.columns)
        return [f"s({first}, {second}) {k + 1}" for k in range(len(self))]


type Term = One | Single | Product


class Bases:
    """Terms at some rows, as (functions, rows). Each is worked out once, but for products."""

    def __init__(self, X: Array) -> None:
        self.X, self._held = X, dict[Term | tuple[Single, ...], Array]()
        self._squares: dict[Term, Array] = {}

    def __call__(self, term: Term) -> Array:
        if isinstance(term, Product):
            products = self.side(term.first)[:, None] * self.side(term.second)
            return products.reshape(len(term), len(self.X))
        if term not in self._held:
            self._held[term] = np.ascontiguousarray(term.basis(self.X).T)
        return self._held[term]

    def squares(self, term: Term) -> Array:
        if term not in self._squares:
            self._squares[term] = np.square(self(term), dtype=np.float32)
        return self._squares[term]

    def side(self, terms: tuple[Single, ...]) -> Array:
        if terms not in self._held:
            self._held[terms] = np.vstack([*map(self, terms)]).clip(
                -_FARTHEST_FACTOR, _FARTHEST_FACTOR
            )
        return self._held[terms]
