"""Counting the subjects who hold a value. A row counts once, whatever its weight."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from bothways._data.panels import Panel, Panels
from bothways._data.rows import Batch, Reservoir, Rows, Sums
from bothways._data.schema import Schema
from bothways._data.subjects import FEWEST_GROUPS
from bothways._util.arrays import Array, equal_rows

type Codes = Callable[[Array], Mapping[int, tuple[Array, int]]]  # of rows: cells, and their levels


def holders(codes: Array, subjects: Array, size: int = 0) -> Array:
    """Count the subjects of each code. A gap has none."""
    seen, n = codes >= 0, int(subjects.max(initial=0)) + 1
    return np.bincount(np.unique(codes[seen].astype(int) * n + subjects[seen]) // n, minlength=size)


@dataclass(frozen=True)
class Census:
    """A table's `rows`; and all or a sample of them, X, with the subject of each."""

    rows: Rows
    X: Array
    subjects: Array
    is_whole: bool
    min_count: int  # of the subjects of any value that a model may show
    depth: int = 0  # of the groups that are subjects

    @classmethod
    def of(cls, rows: Rows, schema: Schema, min_count: int, *, has_repeats: bool) -> "Census":
        """Take the outermost groups for subjects, unless they are few, as the sites of a trial are.

        If a table `has_repeats`, equal rows are one subject where measurements tell others apart.
        """
        if isinstance(rows, Panels):
            (X, _, nesting), _, is_whole = rows.gathered()
            depth = int(np.sum(nesting.is_head[:-2].sum(1) < FEWEST_GROUPS))
            return cls(rows, X, nesting.codes(depth), is_whole, min_count, depth)
        X = (sample := rows.sum(Reservoir.of)).batch.X
        first, same = equal_rows(X) if has_repeats else 2 * [np.arange(len(X))]
        n_values = (len(np.unique(cells)) for cells in X[first][:, schema.has_numbers].T)
        are_repeats = FEWEST_GROUPS < len(first) < len(X) and 2 * max([0, *n_values]) > len(first)
        return cls(
            rows, X, same if are_repeats else np.arange(len(X)), sample.share == 1, min_count
        )

    @property
    def firsts(self) -> Array:
        """A row of each subject."""
        return self.X[np.sort(np.unique(self.subjects, return_index=True)[1])]

    def count(self, codes: Codes) -> Mapping[int, Array]:
        """Count the subjects of some codes, in all of the rows."""
        if self.is_whole:
            return _counted(codes, self.X, self.subjects)
        if isinstance(self.rows, Panels):
            return self.rows.over_groups(partial(_of_groups, codes, self.depth))
        return self.rows.sum(partial(_of_rows, codes))


def _counted(codes: Codes, X: Array, subjects: Array) -> Sums:
    return Sums({k: holders(cells, subjects, size) for k, (cells, size) in codes(X).items()})


def _of_groups(codes: Codes, depth: int, panel: Panel) -> Sums:
    return _counted(codes, panel.X, panel.nesting.codes(depth))


def _of_rows(codes: Codes, batch: Batch) -> Sums:
    return _counted(codes, batch.X, np.arange(len(batch.X)))
