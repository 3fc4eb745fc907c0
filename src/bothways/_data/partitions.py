"""Dask arrays and DataFrames: sums over partitions, and predictions that stay lazy.

Every task is a pure function of one partition, so the scheduler can redo what a lost
worker held. Dask is imported only once the user has handed over one of its collections.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from bothways._data.encoding import align
from bothways._data.reading import is_dask, read_table
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.table import UserTable
from bothways._data.target import NO_LABELS, Target, warn_if_shuffled
from bothways._data.training import Survey, TrainingSet

type Read = Callable[..., TrainingSet]  # of X, y and weights

_FAN_IN = 8


def read_sample(
    X: Any, y: Any, sample_weight: Any, wanted: Any = None, read: Read | None = None, **others: Any
) -> "TrainingSet | PartitionedSample":
    """Read training data, wherever it lives. Its own way to `read` may take `others` by row."""
    by_row = {"y": y, "sample_weight": sample_weight} | others
    if not is_dask(X) or y is None:
        return read(X, *by_row.values()) if read else TrainingSet.read(X, y, sample_weight, wanted)
    warn_if_shuffled(X, **by_row)
    if wanted and hasattr(X, "columns") and set(wanted) < set(X.columns):
        X = X[list(wanted)]
    beside = (_partitions_like(values, X, name) for name, values in by_row.items())
    parts = list(zip(_partitions(X), *beside, strict=True))
    return PartitionedSample(read_table(_no_rows(X)), parts, read or TrainingSet.read)


def map_rows(
    function: Callable[[Any], Any],
    X: Any,
    tail: tuple[int, ...],
    dtype: Any,
    *,
    sized: bool,
) -> Any:
    """Apply a row-wise function to each partition, as a lazy array (rows, *tail).

    With `sized`, partitions of unknown length are counted first.
    """
    import dask
    import dask.array as da

    shared = dask.delayed(function, traverse=False)  # one copy of the model for all tasks
    meta, lengths = np.empty((0, *tail), dtype), _counted(X) if sized else _lengths(X)
    return da.concatenate(
        [
            da.from_delayed(shared(part), (length, *tail), meta=meta)
            for part, length in zip(_partitions(X), lengths, strict=True)
        ]
    )


@dataclass(frozen=True)
class PartitionedSample:
    """A `TrainingSet` whose partitions are read where they lie."""

    header: UserTable
    parts: Sequence[tuple[Any, ...]]
    read: Read
    order: Schema | None = None

    def aligned(self, schema: Schema, owner: str = "the model") -> "PartitionedSample":
        return PartitionedSample(align(self.header, schema, owner), self.parts, self.read, schema)

    def survey(self, request: Request) -> Survey:
        return self.sum(operator.methodcaller("survey", request))

    def encode(self, schema: Schema, target: Target) -> "PartitionedRows":
        return PartitionedRows(self, schema, target)

    def part(self) -> TrainingSet:
        """Fetch the first partition that has rows."""
        for part in self.parts:
            if (found := replace(self, parts=[part]).sum(TrainingSet.part)).table.n_rows:
                break
        return found

    def sum(self, function: Callable[[TrainingSet], Any]) -> Any:
        """Apply `function` to every partition, and add up the results in a tree."""
        import dask

        visit = dask.delayed(partial(_visit, function, self.read, self.order), traverse=False)
        level = [visit(*part) for part in self.parts]
        while len(level) > 1:
            groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_add)(*group) for group in groups]
        return level[0].compute()


@dataclass(frozen=True)
class PartitionedRows(Rows):
    """`Rows` spread over partitions."""

    sample: PartitionedSample
    schema: Schema
    target: Target

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        return self.sample.sum(partial(_sum, function, cells_per_row, self.schema, self.target))

    def whole(self) -> Batch:
        raise ValueError(
            "This fit needs all rows at once, and X is a Dask collection. Closed forms, EM and "
            "Newton's method work over partitions; for anything else pass X.compute()."
        )


def _visit(
    function: Callable[[TrainingSet], Any], read: Read, order: Schema | None, *part: Any
) -> Any:
    sample = read(*part)
    return function(sample if order is None else sample.aligned(order))


def _sum(
    function: Callable[[Batch], Any],
    cells: float,
    schema: Schema,
    target: Target,
    sample: TrainingSet,
) -> Any:
    rows = sample.encode(schema, target)
    return rows.sum(function, cells) if rows.X.n_rows else None


def _add(*values: Any) -> Any:
    present = [value for value in values if value is not None]
    return reduce(operator.add, present) if present else None


def _no_rows(X: Any) -> Any:
    return X._meta if hasattr(X, "columns") else np.empty((0, *X.shape[1:]), X.dtype)


def _lengths(X: Any) -> Sequence[float]:
    return X.chunks[0] if hasattr(X, "chunks") else [np.nan] * X.npartitions


def _counted(X: Any) -> Sequence[float]:
    import dask

    if np.isnan(_lengths(X)).any():
        return dask.compute(*(dask.delayed(len)(part) for part in _partitions(X)))
    return _lengths(X)


def _partitions(X: Any) -> list[Any]:
    if hasattr(X, "chunks"):
        whole_rows = X.rechunk({1: -1}) if X.ndim == 2 and X.numblocks[1] > 1 else X
        return whole_rows.to_delayed().ravel().tolist()
    # The optimiser joins partitions by their width, which would cut X and y differently.
    return list(X.to_delayed(optimize_graph=False))


def _partitions_like(values: Any, X: Any, name: str) -> list[Any]:
    """Cut labels or weights where X is cut."""
    import dask.array as da

    lengths = _lengths(X)
    if values is None or values is NO_LABELS or isinstance(values, Real):
        return [values] * len(lengths)
    if is_dask(values):
        known = not np.isnan([*lengths, *_lengths(values)]).any()
        if known and sum(lengths) == sum(_lengths(values)):
            values = da.rechunk(values, {0: tuple(lengths)})
        if len(parts := _partitions(values)) != len(lengths):
            raise ValueError(
                f"X has {len(lengths)} partitions, but {name} has {len(parts)}. "
                "Take both from one collection, or repartition them alike."
            )
        return parts
    ends = np.cumsum([0, *_counted(X)])
    if ends[-1] != len(values):
        raise ValueError(f"X has {ends[-1]} rows, but {name} has {len(values)}.")
    cut = getattr(values, "iloc", values)
    return [cut[start:end] for start, end in pairwise(ends)]
