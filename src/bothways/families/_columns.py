"""What a family is told about its columns."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from bothways._data.schema import Schema, column_names, locate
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
        Whatever else a closed form has taken from the data for its graph.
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
    constants: dict[str, Array] = field(default_factory=dict)
    start: Params = field(default_factory=dict)  # a pilot fit's mode, for EM to go on from
    class_dim: str = "class"  # inside a mixture, its components stand for the classes
    n_components: int = 1  # of each class, inside a mixture
    labels: tuple[Hashable, ...] = ()  # of the classes
    parts: tuple[Any, ...] = ()  # the factors inside a family of families

    @classmethod
    def of(cls, schema: Schema, index: Array, n_classes: int, **known: Any) -> Self:
        """Describe some of a table's columns. A constant number is its column's one level."""
        listed = index[:1] if schema.is_sparse else index  # whose many columns are all alike
        levels = tuple(
            schema.levels(j) or ((float(schema.low[j]),) if schema.constant[j] else ())
            for j in listed.tolist()
        ) * (len(index) if schema.is_sparse else 1)
        return cls(schema.names, index, schema.sizes[index], levels, n_classes, **known)

    def take(self, positions: Array, **changes: Any) -> Self:
        """Select columns, with their summaries."""
        if len(positions) == len(self) and (np.diff(positions) > 0).all():
            return replace(self, **changes)
        arrays = {n: getattr(self, n) for n in ("index", "sizes", "mean", "sd", "within_variance")}
        taken = {name: array[positions] for name, array in arrays.items() if array.size}
        return replace(self, levels=tuple(self.levels[j] for j in positions), **taken | changes)

    @property
    def first_alpha(self) -> float:
        return self.alpha

    def with_alpha_at_least(self, least: float) -> Self:
        return replace(self, alpha=max(self.alpha, least))

    def as_table(self) -> "Columns":
        """Return these columns as a table of their own."""
        return Columns(
            tuple(self.names), np.arange(len(self)), self.sizes, self.levels, self.n_classes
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
        return [[f"{name}={level}" for level in levels] for name, levels in pairs]

    def __len__(self) -> int:
        return len(self.index)
