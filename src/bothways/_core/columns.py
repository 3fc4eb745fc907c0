"""What a family is told about its columns, and what it has learnt of them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bothways._data.descriptions import DateColumn
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch, Sums
from bothways._data.schema import Schema, column_names, locate
from bothways._data.times import spelt
from bothways._util.arrays import Array, Params
from bothways._util.records import record


def _unset() -> Any:
    return field(default_factory=lambda: np.empty(0))


@record
class Columns:
    """The columns that a family models, as `Family.prior` receives them.

    Attributes
    ----------
    names : list
        The user's names for the columns.
    dims : tuple of str
        The model's class dimension and this family's column dimension.
    n_classes : int
        The length of the class dimension.
    mean, sd : ndarray of shape (n_columns,)
        The mean and standard deviation of the observed cells, all classes together.
    within_variance : ndarray of shape (n_columns,)
        The pooled within-class variance; never zero.
    sizes : ndarray of shape (n_columns,)
        The number of levels, which reach the likelihood as 0, 1, ...; 0 for numbers.
    levels : tuple of tuple
        The values that those codes stand for.
    alpha : float
        The strength of a built-in family's prior, with "auto" resolved.
    constants : dict of str to ndarray
        Whatever else your closed form has taken from the data for its graph.
    """

    table_names: tuple[Hashable, ...] | None
    index: Array
    sizes: Array
    levels: tuple[tuple[Any, ...], ...]
    n_classes: int
    stem: str = ""  # tells this family's dimensions from those of others in the model
    alpha: float = math.nan
    mean: Array = _unset()
    sd: Array = _unset()
    within_variance: Array = _unset()
    constants: Any = field(default_factory=dict)  # a built-in family has a record: `Constants`
    users_prior: Array | None = None  # a subclass's conjugate prior, as `read_prior` gave it
    class_dim: str = "class"  # inside a mixture, its components stand for the classes
    n_components: int = 1  # of each class, inside a mixture
    labels: tuple[Hashable, ...] = ()  # of the classes
    ordered: Array = _unset()  # marks the columns of levels that have an order
    dates: dict[int, DateColumn] = field(default_factory=dict)  # by position

    @classmethod
    def of(cls, schema: Schema, index: Array, n_classes: int, **known: Any) -> Self:
        """Describe some of a table's columns. A constant number is its column's one level."""
        listed = index[:1] if schema.is_sparse else index  # whose many columns are all alike
        levels = tuple(
            schema.levels(j) or ((float(schema.low[j]),) if schema.constant[j] else ())
            for j in listed.tolist()
        ) * (len(index) if schema.is_sparse else 1)
        known |= {"ordered": schema.ordered[index], "dates": _among(schema.dates, index)}
        return cls(schema.names, index, schema.sizes[index], levels, n_classes, **known)

    def take(self, positions: Array, **changes: Any) -> Self:
        """Select columns, with their summaries."""
        if len(positions) == len(self) and (positions[1:] > positions[:-1]).all():
            return replace(self, **changes)
        arrays = {
            n: getattr(self, n)
            for n in ("index", "sizes", "ordered", "mean", "sd", "within_variance")
        }
        taken = {name: array[positions] for name, array in arrays.items() if array.size}
        changes = {"dates": _among(self.dates, positions)} | changes
        return replace(self, levels=tuple(self.levels[j] for j in positions), **taken | changes)

    @property
    def learnt(self) -> "Constants":
        return self.constants if isinstance(self.constants, Constants) else _NOTHING

    @property
    def first_alpha(self) -> float:
        return parts[0].columns.first_alpha if (parts := self.learnt.parts) else self.alpha

    def with_alpha_at_least(self, least: float) -> Self:
        if self.learnt.parts:
            return replace(self, constants=self.constants.with_alpha_at_least(least))
        return replace(self, alpha=max(self.alpha, least))

    def as_table(self) -> "Columns":
        """Return these columns as a table of their own."""
        return Columns(
            tuple(self.names),
            np.arange(len(self)),
            self.sizes,
            self.levels,
            self.n_classes,
            ordered=self.ordered,
            dates=self.dates,
        )

    @property
    def names(self) -> list[Hashable]:
        """The user's names for the columns."""
        return column_names(self.table_names, self.index.tolist())

    def qualified(self, word: str) -> str:
        """Name a dimension of this family's own."""
        return f"{self.stem}_{word}" if self.stem else word

    @property
    def dim(self) -> str:
        """The column dimension. ArviZ keeps the name "column" for its grids of plots."""
        return self.qualified("feature")

    @property
    def dims(self) -> tuple[str, str]:
        """The class dimension and the column dimension."""
        return self.class_dim, self.dim

    def locate(self, wanted: Sequence[Hashable], what: str) -> list[int]:
        return locate(wanted, self.names, what)

    def level_labels(self) -> list[Sequence[str]]:
        """Label each level of each column."""
        pairs = zip(self.names, self.levels, strict=True)
        return [[f"{name}={spelt(level)}" for level in levels] for name, levels in pairs]

    def __len__(self) -> int:
        return len(self.index)


def _among(dates: dict[int, DateColumn], positions: Array) -> dict[int, DateColumn]:
    return {i: dates[j] for i, j in enumerate(positions.tolist()) if j in dates} if dates else {}


class Move(NamedTuple):
    """Where the statistics of a part of the data belong among those of the whole."""

    source: Columns
    classes: Array  # the new position of each class
    columns: Array  # and of each column, or -1
    unvarying: Array  # the value of each new column that was constant in the part, or NaN
    class_count: Array  # the part's rows, by new class


class Novelty(NamedTuple):
    """What to expect of a level that training never saw."""

    share: float  # of new rows that have one: after Good and Turing, that of levels seen once
    stand_in: int  # one of those
    unseen: Array  # marks the levels that a dtype lists, and no row had


@record
class Constants:
    """What a family has taken from the rows for its graph. Each kind is a subclass."""

    # A pilot fit's mode, for EM to go on from. It is no part of the graph, and is not stored.
    start: Params = field(default_factory=dict, kw_only=True)

    @property
    def parts(self) -> Any:
        """The factors inside a family of families."""
        return ()

    @property
    def steps(self) -> dict[int, float]:
        """The resolution of each binned column, or 0 where it has none."""
        return {}

    @property
    def usual_weight(self) -> float:
        """The weight of one observation."""
        return 1.0

    @property
    def novelties(self) -> dict[int, Novelty]:
        """The columns in which new levels are to be expected."""
        return {}

    @property
    def column_order(self) -> list[int]:
        """The order in which the columns are drawn, if it matters."""
        return []

    @property
    def chosen(self) -> dict[str, Any]:
        """What has become of the family's settings that were "auto", other than alpha."""
        return {}

    def as_drawn(self, X: Array) -> Array:
        """Replace what can only be an imputed mean by a usual value near it."""
        return X

    def optimism(self, X: Array, sample: Sample, held: Array) -> Array:
        """Return the nats that rows would lose, were the constants learnt without `held` ones."""
        return np.zeros(len(X))

    def moved(self, move: Move, columns: Columns) -> "Constants":
        """Restate these constants for a table with more classes and levels."""
        return self

    def misfit(self, batch: Batch, columns: Columns) -> Sums:
        """Return, by column, the nats that the constants cost new cells, and the cells' weight."""
        return Sums()


_NOTHING = Constants()
