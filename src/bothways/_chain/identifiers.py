"""Identifiers and free text. A chain forgets their values, and generates fresh ones."""

import re
from dataclasses import replace

import numpy as np

from bothways._data.schema import Schema
from bothways._data.table import Coded, Column
from bothways._util.arrays import Array
from bothways._util.records import record

_NUMBERED = re.compile(r"(\D*)([0-9]{1,15})")


@record
class Identifier:
    """Fresh values count up from `start`. Text has a `prefix`, and at least `width` digits."""

    column: int
    gap_share: float
    start: int
    prefix: str | None = None
    width: int = 0

    @classmethod
    def of(cls, schema: Schema, j: int, cells: Array | None = None) -> "Identifier":
        """Describe a column of levels by the schema, and one of numbers by its `cells`."""
        if cells is not None and not schema.has_levels[j]:
            return cls(
                j, float(np.isnan(cells).mean()), int(np.nan_to_num(np.fmax.reduce(cells))) + 1
            )
        levels = schema.levels(j)
        gap_share = max(1 - schema.filled.get(j, schema.n_rows) / schema.n_rows, 0)
        if all(isinstance(level, int) for level in levels):
            return cls(j, gap_share, max(levels, default=0) + 1)
        parts = [_NUMBERED.fullmatch(str(level)) for level in levels]
        prefixes = {part and part[1] for part in parts}
        prefix = prefixes.pop() if len(prefixes) == 1 and all(parts) else f"{schema.named([j])[0]} "
        numbers = [part[2] for part in parts if part and part[1] == prefix]
        return cls(
            j,
            gap_share,
            max(map(int, numbers), default=0) + 1,
            prefix,
            min(map(len, numbers), default=0),
        )

    def fresh(self, is_gap: Array) -> Column:
        numbers = range(self.start, self.start + len(is_gap))
        if self.prefix is None and numbers.stop < 2**53:
            return np.where(is_gap, np.nan, numbers) if is_gap.any() else np.array(numbers)
        values = (
            numbers if self.prefix is None else (f"{self.prefix}{n:0{self.width}}" for n in numbers)
        )
        return Coded(np.where(is_gap, -1, np.arange(len(is_gap))), tuple(values))


def forgetting(schema: Schema, columns: list[int]) -> Schema:
    """Describe some columns as empty, so that they are neither read nor stored."""
    ends = np.array([schema.low, schema.high])
    ends[:, columns] = np.nan
    values = {j: levels for j, levels in schema.values.items() if j not in columns}
    filled = {j: schema.filled[j] for j in values}
    declared = tuple(j for j in schema.declared if j not in columns)
    return replace(
        schema, low=ends[0], high=ends[1], values=values, filled=filled, declared=declared
    )
