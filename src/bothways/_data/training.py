"""The user's X, y and weights: read, surveyed and encoded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._data.encoding import Encoded, align
from bothways._data.reading import read_table
from bothways._data.rows import (
    LocalRows,
    Sums,
)
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.table import Faults, UserTable, as_coded, take_cells
from bothways._data.target import Labels, Target, read_labels, warn_if_shuffled
from bothways._data.weights import read_weights
from bothways._util.arrays import (
    Array,
)
from bothways._util.messages import listed
from bothways._util.records import field_values


@dataclass(frozen=True)
class Survey:
    """What one look at training data finds; surveys of parts add up."""

    schema: Schema
    target: Target
    n_unlabelled: int
    named: Target  # with the classes whose rows all have weight zero
    faults: Faults

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(**Sums(field_values(self)) + Sums(field_values(other)))


@dataclass(frozen=True)
class TrainingSet:
    """The user's X, y and weights, read and checked, without the rows of weight zero."""

    table: UserTable
    labels: Labels
    weight: Array
    kept: Array | None  # positions of these rows among the user's, if any were dropped
    named: Target | None = None  # the classes of all rows, those of weight zero too

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any = None, wanted: Any = None) -> "TrainingSet":
        table = read_table(X, wanted)
        labels = read_labels(y, table.n_rows)
        warn_if_shuffled(X, y=y, sample_weight=sample_weight)
        sample = cls(table, labels, read_weights(sample_weight, table.n_rows), None)
        if sample_weight is None:
            return sample
        return replace(sample.take(sample.weight > 0), named=Target.survey(labels))

    @property
    def header(self) -> UserTable:
        """Return a table with these columns, for a model to choose families by."""
        return self.table

    @property
    def positions(self) -> Array:
        return np.arange(self.table.n_rows) if self.kept is None else self.kept

    def part(self) -> "TrainingSet":
        """Return rows that are at hand: here, all."""
        return self

    def sum[T](self, function: Callable[["TrainingSet"], T]) -> T:
        return function(self)

    def take(self, keep: Array) -> "TrainingSet":
        if keep.all():
            return self
        labels = self.labels._replace(column=as_coded(take_cells(self.labels.column, keep)))
        return type(self)(self.table.take(keep), labels, self.weight[keep], self.positions[keep])

    def labelled(self) -> "TrainingSet":
        return self.take(self.labels.column.codes >= 0)

    def aligned(self, schema: Schema, owner: str = "the model") -> "TrainingSet":
        return replace(self, table=align(self.table, schema, owner))

    def survey(self, request: Request) -> Survey:
        """Describe the data; a model that refuses gaps takes only the labelled rows."""
        n_unlabelled = int(np.count_nonzero(self.labels.column.codes < 0))
        used = self.labelled() if request.complete else self
        schema = Schema.survey(used.table, request, used.weight)
        target = Target.survey(self.labels)
        faults = self.table.faults
        if faults or schema.values:  # to name all in one error; else encoding finds it for free
            faults += _infinite_columns(used.table, schema)
        return Survey(schema, target, n_unlabelled, self.named or target, faults)

    def encode(self, schema: Schema, target: Target) -> LocalRows:
        used = self.labelled() if schema.complete else self
        return LocalRows(
            Encoded(used.table, schema), target.encode(used.labels), used.weight, used.kept
        )


def _infinite_columns(table: UserTable, schema: Schema) -> Faults:
    return tuple(
        (name, f"Column {listed([name])} holds {column[far][0]:g}. Mark unknown values as NaN.")
        for name, column in zip(schema.named(), table.columns, strict=False)
        if isinstance(column, np.ndarray) and (far := np.isinf(column)).any()
    )
