"""Identifiers, free text and rare names. New rows get fresh ones in their place."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from bothways._data.containers import dtype_kind
from bothways._data.schema import Schema
from bothways._data.subjects import (
    FEWEST_GROUPS,
    FINE_GRADE,
    find_grouping,
    group_identifiers,
    is_subject,
)
from bothways._data.table import Coded, Column, as_coded
from bothways._data.times import is_moment
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn
from bothways._util.records import record

_PLACEHOLDER = "withheld "
_NUMBERED = re.compile(r"(|.*\D)([0-9]{1,15})")


@record
class Identifier:
    """Fresh values count up from `start`. Text has a `prefix`, and at least `width` digits.

    In a table of groups, one may name the groups of a `depth` and not the rows. Placeholders for
    a column's withheld names each go to as many rows as those did, its `repeats`.
    """

    column: int
    gap_share: float
    start: int
    prefix: str | None = None
    width: int = 0
    depth: int = -1
    repeats: float = 0.0

    @classmethod
    def of(
        cls, schema: Schema, j: int, cells: Array | None = None, depth: int = -1
    ) -> "Identifier":
        """Describe a column of levels by the schema, and one of numbers by its `cells`."""
        if cells is not None and not schema.has_levels[j]:
            return cls(j, float(np.isnan(cells).mean()), _above([np.fmax.reduce(cells)]))
        levels = schema.levels(j)
        gap_share = max(1 - schema.filled.get(j, schema.n_rows) / schema.n_rows, 0)
        if all(isinstance(level, Real | Decimal) for level in levels):
            return cls(j, gap_share, _above(levels), depth=depth)
        parts = [_NUMBERED.fullmatch(str(level)) for level in levels]
        prefixes = {part and part[1] for part in parts}
        prefix = prefixes.pop() if len(prefixes) == 1 and all(parts) else f"{schema.named([j])[0]} "
        numbers = [part[2] for part in parts if part and part[1] == prefix]
        width = min(map(len, numbers), default=0)
        return cls(j, gap_share, _above([*map(int, numbers)]), prefix, width, depth)

    @classmethod
    def of_withheld(cls, schema: Schema, j: int, repeats: float) -> "Identifier":
        """Describe placeholders. They are text, but among numbers that have no order."""
        levels = schema.levels(j)
        if not schema.ordered[j] and all(isinstance(level, Real | Decimal) for level in levels):
            return cls(j, 0, _above(levels), repeats=repeats)
        parts = (_NUMBERED.fullmatch(str(level)) for level in levels)
        taken = [int(part[2]) for part in parts if part and part[1] == _PLACEHOLDER]
        return cls(j, 0, _above(taken), _PLACEHOLDER, repeats=repeats)

    def fresh(self, codes: Array, rng: np.random.Generator, *, gaps: bool) -> Column:
        """Name the rows, of which those with the same code are one group."""
        n_names = int(codes[-1]) + 1
        is_gap = (rng.random(n_names) < self.gap_share * gaps)[codes]
        if self.prefix is None and self.start + n_names < 2**53:
            return (
                np.where(is_gap, np.nan, self.start + codes) if is_gap.any() else self.start + codes
            )
        return Coded(np.where(is_gap, -1, codes), self._names(n_names))

    def in_pool(self, column: Coded, pooled: int, codes: Array) -> Coded:
        """Put placeholders where a column has its `pooled` level. Successive codes share one."""
        is_pooled = column.codes == pooled
        groups, which = np.unique(codes[is_pooled], return_inverse=True)
        n_names = min(int(np.ceil(len(which) / max(self.repeats, 1))), len(groups))
        names = np.arange(len(groups)) * n_names // max(len(groups), 1)
        found = np.where(
            column.codes > pooled, column.codes.astype(int) + n_names - 1, column.codes
        )
        found[is_pooled] = pooled + names[which]
        values = *column.values[:pooled], *self._names(n_names), *column.values[pooled + 1 :]
        return Coded(found, values)

    def in_order(self, cells: Array, rng: np.random.Generator) -> Array:
        """Number rows as their drawn `cells` rank."""
        return self.start + np.lexsort([rng.random(len(cells)), cells]).argsort()

    def _names(self, count: int) -> tuple[Any, ...]:
        numbers = range(self.start, self.start + count)
        if self.prefix is None:
            return tuple(numbers)
        return tuple(f"{self.prefix}{n:0{self.width}}" for n in numbers)


def with_subjects(schema: Schema, sample: Any) -> Schema:
    """Note the columns that name subjects, for a model that takes its rows for independent."""

    def may_name(j: int) -> bool:
        is_many = FEWEST_GROUPS <= schema.sizes[j] > schema.n_rows / FINE_GRADE
        is_whole = schema.keeps_resolution[j] and dtype_kind(schema.dtypes[j]) == "int"
        return j not in schema.declared and (
            is_many or is_whole or is_subject(str(schema.named([j])[0]))
        )

    if not (schema.n_rows and schema.names and any(map(may_name, range(schema.n_columns)))):
        return schema
    grouping = find_grouping(table := sample.part().table, "auto", n_inputs=schema.n_columns)
    found = {j: as_coded(table.column(j)).present() for j in group_identifiers(table, grouping)}
    starts = {j: _above([v for v in own if isinstance(v, Real)]) for j, own in found.items()}
    return replace(schema, subjects={j: v for j, v in starts.items() if j not in schema.declared})


def new_subjects(schema: Schema, n_rows: int, spared: Container[int]) -> dict[int, Column]:
    """Give each of some new rows a subject of its own."""
    if not (columns := [j for j in schema.subjects if j not in spared]):
        return {}
    warn(
        f"Column {listed(schema.named(columns))} names subjects, so new rows get fresh names. This "
        "model takes rows for independent, and may repeat a subject's other values: for new "
        "subjects, fit a Chain. To keep the real names, give the column a categorical dtype."
    )
    each = (
        Identifier.of(schema, j) if j in schema.values else Identifier(j, 0, schema.subjects[j])
        for j in columns
    )
    rng = np.random.default_rng(0)  # which places no gap
    return {i.column: i.fresh(np.arange(n_rows), rng, gaps=False) for i in each}


def _above(numbers: Sequence[Any]) -> int:
    """Return the next power of ten, which says next to nothing of them."""
    return 10 ** len(str(int(most))) if (most := max(numbers, default=0)) >= 1 else 1


def forgetting(schema: Schema, columns: list[int]) -> Schema:
    """Describe some columns as empty, so that they are neither read nor stored."""
    ends = np.array([schema.low, schema.high])
    ends[:, columns] = np.nan
    values = {j: levels for j, levels in schema.values.items() if j not in columns}
    filled = {j: schema.filled[j] for j in values}
    declared = tuple(j for j in schema.declared if j not in columns)
    # Fresh names are never dates.
    dated = [j for j in columns if any(map(is_moment, schema.values.get(j, ())[:1]))]
    dtypes = tuple("" if j in dated else dtype for j, dtype in enumerate(schema.dtypes))
    schema = replace(schema, low=ends[0], high=ends[1], dtypes=dtypes)
    dates = {j: column for j, column in schema.dates.items() if j not in columns}
    withheld = tuple(j for j in schema.withheld if j not in columns)
    schema = replace(schema, dates=dates, withheld=withheld)
    return replace(schema, values=values, filled=filled, declared=declared)
