"""Laying a family out on a table: which factor models which columns."""

import re
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.composite import Composite
from bothways._core.factor import Factor, closed_form_holds
from bothways._core.factors import Factors
from bothways._core.family import Family
from bothways._core.unvarying import Constant
from bothways._data.schema import column_names
from bothways._util.arrays import Array

type Assignment = list[tuple[Array, Family]]


class SideBySide(Composite):
    """A family whose parts have separate columns, and so become factors of their own."""

    @abstractmethod
    def _located(self, names: Sequence[Hashable]) -> Assignment: ...


class Choosing(SideBySide):
    """A family that picks others for its columns, once it knows what they hold."""

    @abstractmethod
    def _chosen(self, index: Array, columns: Columns) -> Assignment: ...


def require_family(family: Any) -> Family:
    """Return a family, and refuse anything else."""
    if not isinstance(family, Family):
        raise TypeError(
            f"A family must be an instance of bothways.families.Family, such as Gaussian(); "
            f"got {family!r}."
        )
    return family


def assign(family: Family, names: Sequence[Hashable] | None, index: Array) -> Assignment:
    """Flatten a family on the table's columns `index`: its parts, with their positions there."""
    if isinstance(family, SideBySide) and closed_form_holds(family):
        parts = family._located(column_names(names, index.tolist()))
        return [
            (at[i], leaf)
            for at, part in parts
            for i, leaf in ([(..., part)] if part is family else assign(part, names, index[at]))
        ]
    return [(np.arange(len(index)), require_family(family))]


def leaves(family: Family, names: Sequence[Hashable] | None, index: Array) -> Assignment:
    """Find the family that reads each of the table's columns `index`, however deep it lies."""
    found: Assignment = []
    for at, part in assign(family, names, index):
        if isinstance(part, Composite) and not isinstance(part, Choosing):
            found += leaves(part._inner(), names, index[at])
        else:
            found.append((index[at], part))
    return found


def nest(family: Composite, columns: Columns, empty: Array | None = None) -> Columns:
    """Lay out the families inside another, unless that is done."""
    if columns.learnt.parts:
        return columns
    parts = split(family._inner(), columns, empty, nested=True)
    used = np.flatnonzero(np.isin(columns.index, [j for part in parts for j in part.columns.index]))
    columns = columns.take(used)
    names, position = tuple(columns.names), {j: i for i, j in enumerate(columns.index)}

    def inside(part: Factor) -> Columns:
        index = np.array([position[j] for j in part.columns.index])
        return replace(part.columns, table_names=names, index=index)

    return replace(columns, constants=family._record(parts.with_columns(inside)))


def split(
    family: Family, columns: Columns, empty: Array | None = None, *, nested: bool = False
) -> Factors:
    """Bind each part of a family to its columns, without the table's `empty` ones."""
    varying, constant = _without_constants(_simple_parts(family, columns, empty), columns)
    # A lone part shares the dimensions of a family around it only if it has the same columns.
    stems = [""] if len(varying) == 1 and not (nested and constant) else []
    for _, part in (parts := varying + constant)[len(stems) :]:
        word = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(part).__name__).lower()
        stems.append(next(s for i in count(1) if (s := f"{word}{i if i > 1 else ''}") not in stems))

    def bind(index: Array, part: Family, stem: str) -> Factor:
        alpha = getattr(part, "alpha", None) if closed_form_holds(part, ()) else None
        stem = "_".join(filter(None, (columns.stem, stem)))
        taken = columns.take(
            index, stem=stem, alpha=float(alpha) if isinstance(alpha, Real) else np.nan
        )
        return Factor(part, nest(part, taken, empty) if isinstance(part, Composite) else taken)

    factors = Factors(bind(*part, stem) for part, stem in zip(parts, stems, strict=True))
    return factors.kept_apart(f.variables() if f.is_conjugate else () for f in factors)


def _without_constants(parts: Assignment, columns: Columns) -> tuple[Assignment, Assignment]:
    """Take the columns of one value from families that need some spread, and give them theirs."""
    varying, constant = [], {False: list[int](), True: list[int]()}
    for index, part in parts:
        if not (support := part.support).constants:
            few = index[columns.sizes[index] < 2].tolist()
            if single := [j for j in few if len(columns.levels[j]) == 1]:
                constant[support.kind == "integer"] += single
                index = index[~np.isin(index, single)]
        if index.size:
            varying.append((index, part))
    return varying, [(np.sort(at), Constant(is_whole)) for is_whole, at in constant.items() if at]


def _simple_parts(family: Family, columns: Columns, empty: Array | None) -> Assignment:
    """Choose each column's family. Equal families that go cell by cell are one model."""
    parts: Assignment = []
    for named, part in assign(family, columns.table_names, columns.index):
        used = named if empty is None else named[~empty[columns.index[named]]]
        taken = named if isinstance(part, Composite) and len(used) else used  # it finds its own
        chosen = part._chosen(used, columns) if isinstance(part, Choosing) else [(taken, part)]
        for index, simple in chosen:
            merges = "closed_form" in vars(type(simple)) and not simple.support.joint
            alike = next(
                (i for i, (_, other) in enumerate(parts) if merges and other == simple), None
            )
            if alike is None:
                parts.append((index, simple))
            else:
                parts[alike] = np.union1d(parts[alike][0], index), simple
    return parts
