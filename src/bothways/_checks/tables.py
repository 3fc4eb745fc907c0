"""Real and generated tables, as the same columns of numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bothways._chain.survey import ChainSurvey
from bothways._data.encoding import Encoded, align
from bothways._data.reading import read_table
from bothways._data.schema import Schema
from bothways._data.table import UserTable, as_coded
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed

_FEWEST_ROWS, _MOST_ROWS, _COMMON = 20, 20_000, 10


@dataclass(frozen=True)
class Sampled:
    """A table's `cells`, in a seeded random order. A level that is `new` is a gap there."""

    cells: Array
    new: Array
    repeats: dict[int, Array]  # of each identifier, the rows whose value an earlier row has

    @classmethod
    def read(cls, X: Any, survey: ChainSurvey, argument: str) -> "Sampled":
        schema = survey.schema
        try:
            encoded = Encoded(table := _aligned(X, schema), schema)
            cells, new = dense(encoded[:]), np.zeros((table.n_rows, schema.n_columns), bool)
        except (TypeError, ValueError) as fault:
            raise ValueError(f"{argument} does not match the real table. {fault}") from None
        if len(cells) < _FEWEST_ROWS:
            raise ValueError(f"{argument} has {len(cells)} rows, and needs {_FEWEST_ROWS} or more.")
        cells = np.column_stack([*map(_as_written, cells.T)])
        for j, marks in encoded.unseen_cells.items():
            new[:, j] = marks
        order = np.random.default_rng(0).permutation(len(cells))
        keys = {j: as_coded(table.column(j)).codes[order] for j in survey.keys}
        return cls(cells[order], new[order], {j: _repeated(codes) for j, codes in keys.items()})


def _aligned(X: Any, schema: Schema) -> UserTable:
    """A generator may have left out the identifiers, and the empty columns."""
    table = read_table(X)
    if table.names is None or schema.names is None:
        return align(table, schema, "check_copy")
    place = {name: j for j, name in enumerate(table.names)}
    if absent := listed(n for n in schema.named(np.flatnonzero(~schema.empty)) if n not in place):
        raise ValueError(f"It lacks the column {absent}.")
    gaps = np.full(table.n_rows, np.nan)
    columns = [table.column(place[name]) if name in place else gaps for name in schema.named()]
    faults = tuple(fault for fault in table.faults if fault[0] in schema.names)
    return UserTable(
        table.container, schema.names, schema.dtypes, table.n_rows, None, columns, None, faults
    )


def _as_written(cells: Array) -> Array:
    """Give fractions that passed through float32 their shortest decimals again."""
    values, which = np.unique(cells, return_inverse=True)
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    if not (np.array_equal(values, narrow, equal_nan=True) and (values % 1 > 0).any()):
        return cells
    return narrow.astype(str).astype(float)[which]


def _repeated(codes: Array) -> Array:
    marks = codes >= 0
    marks[np.unique(codes, return_index=True)[1]] = False
    return marks


@dataclass(frozen=True)
class Scale:
    """What the real rows make of any table's columns."""

    sizes: Array
    real: Array

    def numbers(self, cells: Array, new: Array | None = None) -> Array:
        """Rank the levels of up to 20,000 rows by how common they are; rare and new ones last."""
        numbers = cells[:_MOST_ROWS].copy()
        for j, rank in self._ranks.items():
            seen = ~np.isnan(numbers[:, j])
            numbers[seen, j] = rank[numbers[seen, j].astype(int)]
            if new is not None:
                numbers[new[:_MOST_ROWS, j], j] = rank[-1]
        return numbers

    @cached_property
    def _ranks(self) -> dict[int, Array]:
        ranks = {}
        for j in np.flatnonzero(self.sizes).tolist():
            codes = self.real[~np.isnan(self.real[:, j]), j].astype(int)
            count = np.bincount(codes, minlength=self.sizes[j] + 1)
            ranks[j] = np.minimum((-count).argsort(stable=True).argsort(), np.sum(count >= _COMMON))
        return ranks
