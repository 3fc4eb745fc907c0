"""The terms of an additive model: functions of columns, whose coefficients share a prior scale.

A term gives its `basis` (rows, functions) and its names. It is centred, is 0 at a gap, and stays
at its last value beyond the training rows, unless it is `Continued`. A level that training never
saw has the code -1.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from bothways._data.calendar import Ticks
from bothways._data.schema import Schema
from bothways._data.times import DAY, spelt
from bothways._util.arrays import Array, level_codes
from bothways._util.records import record

PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
SLOTS = {  # how many each part has, how long one lasts, and their cycle
    "hour": (24, DAY / 24, "day"),
    "day_of_week": (7, DAY, "week"),
    "day": (31, DAY, "month"),
    "month": (12, PERIODS["year"] / 12, "year"),
}
MARK_SIZE = 1.5  # of an indicator, so that two levels differ about as a number does over 2 sd
GAP = -1e300  # where a gap lies, to a threshold
_FARTHEST_FACTOR = 3  # sd, or a product of two heavy-tailed columns would rest on one row
_FARTHEST_PRODUCT = 30  # sd, which only an overflow would pass
FUNCTIONS = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "negative", "abs", "square", "sqrt"),
        *("log", "log2", "log10", "log1p", "exp", "minimum", "maximum", "logical_and"),
        *("logical_or", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
    )
}

# A number, ("column", j), or the name of one of the `FUNCTIONS` before its operands.
type Expression = float | tuple[Any, ...]


class Term:
    """One function, unless it has a length of its own."""

    @property
    def columns(self) -> tuple[int, ...]:
        return ()

    @property
    def owners(self) -> list[tuple[int, ...]]:
        """The columns of each function."""
        return [self.columns] * len(self)

    def __len__(self) -> int:
        return 1

    def basis(self, X: Array) -> Array:
        raise NotImplementedError

    def name(self, schema: Schema) -> str:
        raise NotImplementedError

    def labels(self, schema: Schema) -> list[str]:
        return [f"{self.name(schema)} {k + 1}" for k in range(len(self))]


class Plain(Term):
    """A term whose functions each have a meaning, and so a name without a number."""

    def labels(self, schema: Schema) -> list[str]:
        return [self.name(schema)]


@record
class Intercept(Plain):
    def basis(self, X: Array) -> Array:
        return np.ones((len(X), 1))

    def name(self, schema: Schema) -> str:
        return "intercept"


@record
class OfColumn(Term):
    column: int

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def name(self, schema: Schema) -> str:
        return str(schema.named([self.column])[0])


@record
class Linear(OfColumn, Plain):
    """A number, or its logarithm, in standard deviations from its mean."""

    low: float
    high: float
    mean: float
    sd: float
    logged: bool = False

    @classmethod
    def of(cls, column: int, cells: Array, weight: Array, *, logged: bool = False) -> "Linear":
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
        """Return how far rows lie under the range, which is negative, and over it: (rows, 2)."""
        cells, found = X[:, self.column], np.zeros((len(X), 2))
        for side, (outside, end) in enumerate(
            [(cells < self.low, self.low), (cells > self.high, self.high)]
        ):
            if outside.any():
                found[outside, side] = self.at(cells[outside]) - self.at(np.array(end))
        return found

    def name(self, schema: Schema) -> str:
        return f"log({super().name(schema)})" if self.logged else super().name(schema)


@record
class PointMass(OfColumn, Plain):
    """The indicator of one value of a number, or of a gap where `value` is NaN."""

    value: float
    share: float

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column]
        here = np.isnan(cells) if np.isnan(self.value) else cells == self.value
        return 2 * (here - self.share)[:, None]

    def name(self, schema: Schema) -> str:
        if np.isnan(self.value):
            return f"{super().name(schema)} is missing"
        return f"{super().name(schema)}={spelt(schema.value(self.column, self.value))}"


@record
class Spline(OfColumn):
    """Sums of cubic B-splines."""

    knots: Array
    weights: Array  # (B-splines, functions)
    kind: str = "s"

    def __len__(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def at(self) -> Any:
        return BSpline(np.pad(self.knots, 3, "edge"), self.weights, 3)

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column]
        values = self.at(np.fmin(np.fmax(cells, self.knots[0]), self.knots[-1]))
        values[np.isnan(cells)] = 0
        return values

    def name(self, schema: Schema) -> str:
        return f"{self.kind}({super().name(schema)})"


@record
class Fourier(OfColumn):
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

    def name(self, schema: Schema) -> str:
        return f"{self.period}({super().name(schema)})"


@record
class Slots(OfColumn):
    """Indicators of a date's hour, weekday, day or month, for steps that waves would blur."""

    unit: Ticks
    part: str

    def __len__(self) -> int:
        return SLOTS[self.part][0]

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column]
        slots = getattr(pd.DatetimeIndex(self.unit.moments(cells)[0].view("M8[us]")), self.part)
        marks = np.eye(len(self))[slots % len(self)] - 1 / len(self)
        return MARK_SIZE * marks * ~np.isnan(cells)[:, None]

    def name(self, schema: Schema) -> str:
        return f"{super().name(schema)}.{self.part}"

    def labels(self, schema: Schema) -> list[str]:
        first = self.part in ("day", "month")
        return [f"{self.name(schema)}={k or len(self) * first}" for k in range(len(self))]


@record
class Contrasts(OfColumn):
    """A table of functions of levels, such as a line over those that have an order."""

    weights: Array  # (levels + 1, functions)
    kind: str = "trend"

    def __len__(self) -> int:
        return self.weights.shape[1]

    def basis(self, X: Array) -> Array:
        return self.weights[level_codes(X[:, self.column])]

    def name(self, schema: Schema) -> str:
        return f"{self.kind}({super().name(schema)})"


@record
class Indicators(OfColumn, Plain):
    """One for each of some levels. A level that is new, or `rare`, counts as the average."""

    marked: Array  # sorted codes
    share: Array
    rare: Array | tuple[()] = ()

    def __len__(self) -> int:
        return len(self.marked)

    def places(self, X: Array) -> Array:
        """Return the indicator of each row, or -1."""
        cells = X[:, self.column]
        at = self.marked.searchsorted(cells).clip(0, len(self) - 1)
        return np.where(self.marked[at] == cells, at, -1)

    def factors(self, X: Array) -> Array:
        """Return what multiplies a random effect in each row."""
        return np.ones(len(X))

    def newness(self, X: Array) -> Array:
        """Return how much of the variance between levels each row adds, by having a new one."""
        return (self.places(X) < 0) & ~np.isnan(X[:, self.column])

    def basis(self, X: Array) -> Array:
        cells = X[:, self.column, None]
        is_known = (cells >= 0) & ~np.isin(cells, self.rare)
        return ((cells == self.marked) - self.share) * is_known * self.size

    @property
    def size(self) -> float:
        return 2 if len(self) == 1 else MARK_SIZE

    def labels(self, schema: Schema) -> list[str]:
        levels = schema.levels(self.column)
        return [f"{self.name(schema)}={spelt(levels[code])}" for code in self.marked]


@record
class Interaction(Term):
    """All products of a few functions of each of two columns."""

    first: tuple[Term, ...]
    second: tuple[Term, ...]

    @property
    def columns(self) -> tuple[int, ...]:
        return self.first[0].columns + self.second[0].columns

    def __len__(self) -> int:
        return sum(map(len, self.first)) * sum(map(len, self.second))

    def basis(self, X: Array) -> Array:
        return Bases(X)(self).T

    def name(self, schema: Schema) -> str:
        return "s({}, {})".format(*schema.named(self.columns))


def computed(expression: Expression, X: Array) -> Array:
    """Work one out for some rows: NaN at a gap, and where it has no value."""
    match expression:
        case ("column", int(j), *values) if values:  # those of its levels
            return np.array([*values, np.nan])[level_codes(X[:, j])]
        case ("column", int(j)):
            return X[:, j]
        case (str(name), *operands):
            known = np.broadcast_arrays(*(computed(operand, X) for operand in operands))
            with np.errstate(all="ignore"):
                found = 1.0 * FUNCTIONS[name](*known)
                return np.where(np.isfinite(sum(known) + found), found, np.nan)
    return np.full(len(X), expression)


def columns_of(expression: Expression) -> tuple[int, ...]:
    """List those that one reads."""
    if not isinstance(expression, tuple):
        return ()
    each = [expression[1:2]] if expression[0] == "column" else map(columns_of, expression[1:])
    return tuple(sorted({j for columns in each for j in columns}))


@record
class Products(Term):
    """The squares, products and other functions of an analysis.

    Each is standardised, without what the plain terms and those before it explain.
    """

    expressions: tuple[Expression, ...]  # the plain ones too
    mean: Array
    weights: Array  # (expressions, functions)
    texts: tuple[str, ...]  # of the functions

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return columns_of(("add", *self.expressions))

    def __len__(self) -> int:
        return len(self.texts)

    def basis(self, X: Array) -> Array:
        values = np.column_stack([computed(each, X) for each in self.expressions]) - self.mean
        return (np.nan_to_num(values) @ self.weights).clip(-_FARTHEST_PRODUCT, _FARTHEST_PRODUCT)

    def name(self, schema: Schema) -> str:
        return "products"

    def labels(self, schema: Schema) -> list[str]:
        return [*self.texts]


@record
class Boxes(Term):
    """Indicators of the rows that meet several conditions. Those are arrays (boxes, conditions).

    One is met where the cell of its `column` is over `low` and up to `high`, or, unless `inside`,
    where it is not.
    """

    column: Array
    low: Array
    high: Array
    inside: Array
    size: Array
    share: Array
    margins: tuple[Contrasts, ...] = ()  # the mean of the functions at each level of a column

    @cached_property
    def owners(self) -> list[tuple[int, ...]]:
        return [tuple(sorted({*columns})) for columns in self.column.tolist()]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(np.unique(self.column).tolist())

    def __len__(self) -> int:
        return len(self.column)

    @cached_property
    def _conditions(self) -> tuple[Array, Array]:
        """The distinct ones (4, conditions), as many boxes share them, and those of each box."""
        every = np.array([self.column, self.low, self.high, self.inside]).reshape(4, -1)
        distinct, at = np.unique(every, return_inverse=True, axis=1)
        return distinct, at.reshape(self.column.shape)

    def hold(self, X: Array, counted: Array | bool = True) -> Array:
        """Mark (rows, boxes) where all the `counted` conditions are met."""
        (column, low, high, inside), at = self._conditions
        cells, met = np.nan_to_num(X.T, nan=GAP), np.ones((len(column) + 1, len(X)), bool)
        for j in self.columns:
            own = np.flatnonzero(column == j)
            is_within = (cells[j] > low[own, None]) & (cells[j] <= high[own, None])
            met[own] = is_within == (inside[own, None] > 0)
        return met[np.where(counted, at, -1)].all(1).T

    def basis(self, X: Array) -> Array:
        return (self.hold(X) - self.share) * self.size

    def name(self, schema: Schema) -> str:
        return "trees"


@record
class Wrapped(Term):
    """Another `term`, with more said of it."""

    term: Term

    @property
    def columns(self) -> tuple[int, ...]:
        return self.term.columns

    def __len__(self) -> int:
        return len(self.term)

    def basis(self, X: Array) -> Array:
        return self.term.basis(X)

    def name(self, schema: Schema) -> str:
        return self.term.name(schema)

    def labels(self, schema: Schema) -> list[str]:
        return self.term.labels(schema)


@record
class Continued(Wrapped):
    """A term whose functions go on beyond the training rows, as multiples of a `line`."""

    line: Linear
    slopes: Array  # (2, functions): under the range, and over it

    def basis(self, X: Array) -> Array:
        return Bases(X)(self).T


@record
class Monotone(Wrapped):
    """A term whose functions never fall, and whose coefficients are 0 or have a `sign`."""

    sign: int


def signs_of(terms: Iterable[Term]) -> Array:
    """Return the sign that each function's coefficient must have, or 0."""
    each = ([term.sign if isinstance(term, Monotone) else 0] * len(term) for term in terms)
    return np.array([sign for signs in each for sign in signs], int)


def is_gap(term: Term) -> bool:
    """Say whether a term is the indicator of a gap."""
    return isinstance(term, PointMass) and bool(np.isnan(term.value))


def gap_shares(terms: Iterable[Term]) -> dict[int, float]:
    """Return the share of gaps that each column had, where some terms take them for a value."""
    return {t.column: t.share for t in terms if isinstance(t, PointMass) and is_gap(t)}


def within_range(term: Term) -> Term:
    """Return what a term is among the training rows."""
    return term.term if isinstance(term, Wrapped) else term


class Bases:
    """Terms at some rows, as (functions, rows). Those of one column are worked out once."""

    def __init__(self, X: Array) -> None:
        self.X, self._held = X, dict[Term | tuple[Term, ...], Array]()
        self._squares: dict[Term, Array] = {}

    def __call__(self, term: Term) -> Array:
        if isinstance(term, Interaction):
            products = self.factor(term.first)[:, None] * self.factor(term.second)
            return products.reshape(len(term), len(self.X))
        if isinstance(term, Continued):
            beyond = term.line.beyond(self.X)
            return self(term.term) + term.slopes.T @ beyond.T if beyond.any() else self(term.term)
        if term not in self._held:
            self._held[term] = np.ascontiguousarray(term.basis(self.X).T)
        return self._held[term]

    def fewest(self, terms: Sequence[Term]) -> "Bases":
        """Return those of the leading rows, if some terms only repeat them in the others."""
        return self

    def squares(self, term: Term) -> Array:
        if term not in self._squares:
            self._squares[term] = np.square(self(term), dtype=np.float32)
        return self._squares[term]

    def factor(self, terms: tuple[Term, ...]) -> Array:
        """Return one column's side of an interaction."""
        if terms not in self._held:
            functions = np.vstack([*map(self, terms)])
            self._held[terms] = functions.clip(-_FARTHEST_FACTOR, _FARTHEST_FACTOR)
        return self._held[terms]


class Tiled(Bases):
    """Terms at some copies of the same rows, which differ only in the `varying` columns."""

    def __init__(self, X: Array, n_copies: int, varying: Array) -> None:
        super().__init__(X)
        self._first, self._varying = Bases(X[: len(X) // n_copies]), set(varying.tolist())

    def fewest(self, terms: Sequence[Term]) -> Bases:
        is_alike = all(self._varying.isdisjoint(term.columns) for term in terms)
        return self._first if is_alike else self
