"""A table whose gaps are to be filled."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._data.containers import with_columns, without_column
from bothways._data.encoding import Encoded, align
from bothways._data.filling import write_filled
from bothways._data.reading import read_table
from bothways._data.schema import Schema
from bothways._data.table import UserTable, as_coded, is_missing
from bothways._data.target import NO_LABELS, Labels, Target, read_labels, warn_if_shuffled
from bothways._util.arrays import Array, Matrix
from bothways._util.messages import no_such_column


def spelt_row(row: Array, y: int, schema: Schema, target: Target) -> str:
    """Spell out what is known of an encoded row."""
    seen = np.flatnonzero(~np.isnan(row))[:12].tolist()
    known = {schema.named([j])[0]: schema.value(j, row[j]) for j in seen}
    if y >= 0 and target.name is not None:
        known[target.name] = target.classes.tolist()[y]
    return ", ".join(f"{name}={value!r}" for name, value in known.items())


@dataclass(frozen=True)
class Incomplete:
    """A table whose gaps are to be filled, and its labels (-1 where unknown)."""

    table: UserTable
    encoded: Encoded
    y: Array
    order: list[int]  # of the training columns in the user's table
    open_labels: bool  # unknown labels are to be filled too
    frame: Any = None  # the user's, if it has further columns to be handed back

    @classmethod
    def read(
        cls,
        X: Any,
        schema: Schema,
        target: Target,
        y: Any = None,
        *,
        partial: bool = False,
        owner: str = "the model",
    ) -> "Incomplete":
        """Read a table. A `partial` one may lack columns, and may hold the target."""
        has_target = (
            partial
            and target.name in getattr(X, "columns", ())
            and target.name not in schema.named()
        )
        table = read_table(X, schema.names and (*schema.names, *[target.name] * has_target))
        order = list(range(schema.n_columns))
        frame = X if len(table.dtypes) < len(getattr(X, "columns", ())) else None
        frame = without_column(frame, target.name) if has_target and frame is not None else frame
        y = NO_LABELS if target.name is None else y
        labels = None if y is None else read_labels(y, table.n_rows)
        warn_if_shuffled(X, y=y)
        by_name = table.names is not None and schema.names is not None
        if partial and table.names is not None:  # in a query, an array's columns have names too
            by_name |= not set(table.names).isdisjoint([target.name, *schema.named()])
        if by_name:
            position = _positions(table.names, schema, target if partial else None)
            if partial:
                table, labels = _widen(table, schema, target)
            found = [position[name] for name in table.names or () if name in position]
            order = found if len(found) == len(position) else order
        table = align(
            table,
            schema if schema.names or not by_name else replace(schema, names=tuple(schema.named())),
            owner,
        )
        encoded = Encoded(table, schema)
        encoded.warn_of_unseen("is kept, and tells nothing")
        codes = np.full(table.n_rows, -1) if labels is None else target.encode(labels)
        return cls(table, encoded, codes.astype(np.intp), order, partial, frame)

    @property
    def gaps(self) -> Array:
        """Mark the cells (rows, columns) that the user left empty."""
        every = range(len(self.table.dtypes))
        return np.column_stack([is_missing(self.table.column(j)) for j in every])

    def write(self, X: Matrix, *, keeps_dtypes: bool = False) -> Any:
        """Return the user's table with its gaps filled from X."""
        filled = write_filled(self.table, X, self.encoded.schema, self.order, keeps_dtypes)
        return filled if self.frame is None else with_columns(self.frame, filled)


def _positions(names: Any, schema: Schema, target: Target | None) -> dict[Hashable, int]:
    """Locate the training columns, and refuse a name that is neither one nor the target."""
    position = {name: j for j, name in enumerate(schema.named())}
    target = None if target is None or target.name is None else target
    known = [*position] if target is None else [target.name, *position]
    if unknown := [n for n in names if n not in position and (target is None or n != target.name)]:
        raise no_such_column(unknown, known)
    return position


def _widen(table: UserTable, schema: Schema, target: Target) -> tuple[UserTable, Labels | None]:
    """Add the training columns that a table lacks as gaps, and take out its labels."""
    position = {name: j for j, name in enumerate(table.names or ())}
    labels = None
    if target.name in position and target.name not in schema.named():
        labels = Labels(as_coded(table.column(position[target.name])), target.name, "numpy", "")
    if not (absent := [name for name in schema.named() if name not in position]):
        return table, labels
    gaps = np.full(table.n_rows, np.nan)
    columns = [
        table.column(position[name]) if name in position else gaps for name in schema.named()
    ]
    dtypes = ["" if name in absent else table.dtypes[position[name]] for name in schema.named()]
    own = dict(zip(position, table.originals, strict=False))
    table = replace(table.with_columns(columns), names=tuple(schema.named()), dtypes=dtypes)
    return replace(table, originals=[own.get(name) for name in schema.named()]), labels
