"""Which values of y are only bounds. A batch holds each row's side where it holds a class."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bothways._data.reading import read_column
from bothways._data.rows import LocalRows
from bothways._data.schema import Schema
from bothways._data.table import Coded, as_coded
from bothways._data.target import NO_TARGET, Target, as_vector
from bothways._data.training import TrainingSet
from bothways._util.arrays import Array
from bothways._util.messages import listed

SIDES = EXACT, RIGHT, LEFT = 0, 1, 2
NAMES = "none", "right", "left"
_SPELLINGS: dict[Any, int] = {False: EXACT, True: RIGHT} | dict(zip(NAMES, SIDES, strict=True))
_AS_CLASSES = replace(NO_TARGET, classes=np.array(SIDES))


class Censored(NamedTuple):
    """A y with its `censored`, for code that hands y on without reading it."""

    y: Any
    censored: Any


def read_sides(censored: Any, has_y: Array) -> Array:
    """Return each row's side. Only a row without a y may have a gap for it."""
    if censored is None:
        return np.full(len(has_y), EXACT)
    if np.shape(censored) not in [has_y.shape, (*has_y.shape, 1)]:
        raise ValueError(f"censored has shape {np.shape(censored)}, but X has {len(has_y)} rows.")
    column = as_coded(read_column(as_vector(censored)[0], "censored")[0])
    if unknown := [value for value in column.present() if value not in _SPELLINGS]:
        raise ValueError(
            f"censored holds {listed(unknown, 3)}. It takes True or 'right' where the true y is "
            "larger, 'left' where it is smaller, and False or 'none'."
        )
    if (unsaid := (column.codes < 0) & has_y).any():
        raise ValueError(f"censored has a gap in row {unsaid.argmax()}, which has a y.")
    return np.array([*(_SPELLINGS.get(v, EXACT) for v in column.values), EXACT])[column.codes]


class SidedSet(TrainingSet):
    """A training set whose labels are sides."""

    @classmethod
    def of(cls, sample: TrainingSet, sides: Array) -> "SidedSet":
        labels = sample.labels._replace(column=Coded(sides[sample.positions], SIDES))
        return cls(sample.table, labels, sample.weight, sample.kept)

    def encode(self, schema: Schema, target: Target) -> LocalRows:
        return super().encode(schema, _AS_CLASSES)
