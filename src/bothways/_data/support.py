"""Which values a model takes in a column, and so how the column is read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bothways._util.arrays import Array


class Kind(IntEnum):
    """The values of `Support.kind`, as arrays hold them."""

    REAL = 0
    INTEGER = 1
    AMOUNTS = 2
    BINARY = 3
    LEVELS = 4
    ANY = 5
    GUESSED = 6  # as ANY, but a column of 0 and 1 is binary
    NUMBERS = 7
    GROUPS = 8  # as LEVELS, of any dtype, and a new one is no surprise


@dataclass(frozen=True)
class Support:
    """The values that a family gives a density to. Others get an error that names the column.

    Parameters
    ----------
    kind : {"any", "real", "numbers", "integer", "amounts", "binary", "levels"}, default="any"
        "real" is drawn as floats, and "numbers" on the column's own resolution; it takes ordered
        levels too. "amounts" are drawn whole, but may be given as fractions. "levels" reads even
        numbers as categories. "any" leaves numbers as they are, and codes text as levels. Dates
        come to "real" in days, and to "any", "numbers" and "integer" in their column's steps.
    lower, upper : float, optional
        Bounds on numbers, both included.
    threshold : float, default=nan
        For "binary": numbers above it read as 1, and the rest as 0.
    joint : bool, default=False
        Whether the columns depend on each other within a class.
    constants : bool, default=False
        Whether the family also models the columns that never vary in training.
    sparse : bool, default=False
        Whether its closed form takes SciPy's sparse rows.
    """

    kind: str = "any"
    lower: float = -math.inf
    upper: float = math.inf
    threshold: float = math.nan
    joint: bool = False
    constants: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        if str(self.kind).upper() not in Kind.__members__:
            raise ValueError(f"kind must be one that help(Support) lists; got {self.kind!r}.")


class Request(NamedTuple):
    """The supports of a table's columns, one entry a column."""

    kind: Array
    lower: Array
    upper: Array
    threshold: Array
    complete: bool  # gaps are refused
    fewest_levels: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, supports: Iterable[tuple[Array | slice, Support]], width: int, complete: bool = False
    ) -> "Request":
        kind, limits = np.zeros(width, np.int8), np.empty((3, width))
        for index, support in supports:
            kind[index] = Kind[support.kind.upper()]
            limits[:, index] = [[support.lower], [support.upper], [support.threshold]]
        return cls(kind, limits[0], limits[1], limits[2], complete)
