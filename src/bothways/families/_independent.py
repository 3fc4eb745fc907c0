"""Families side by side on separate columns, named by the user or chosen from the dtypes."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from bothways._data.schema import column_names
from bothways._data.support import Support
from bothways._util.arrays import Array, Tensor
from bothways._util.messages import listed
from bothways.families._base import Family
from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._columns import Columns, locate
from bothways.families._constant import Constant
from bothways.families._factor import Factor, closed_form_holds
from bothways.families._gaussian import Gaussian
from bothways.families._nested import Composite, NestedColumns, NestedForm
from bothways.families._product import Factors

type Assignment = list[tuple[Array, Family]]


@dataclass(frozen=True, init=False)
class Independent(Composite):
    """Several families on separate columns, independent of each other within a class.

    Parameters
    ----------
    parts : sequence of (columns, Family)
        `columns` is a name, a position, or a list of them. Every column of the table belongs
        to exactly one part.

    Examples
    --------
    >>> from bothways.families import Categorical, Gaussian, Independent
    >>> family = Independent([(["length", "depth"], Gaussian("full")), ("island", Categorical())])
    """

    parts: tuple[tuple[tuple[Hashable, ...], Family], ...]

    def __init__(self, parts: Iterable[tuple[Any, Family]]) -> None:
        listed_parts = tuple((_as_names(columns), require_family(part)) for columns, part in parts)
        object.__setattr__(self, "parts", listed_parts)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare the parameters of every part."""
        return NestedForm(self, nest(self, columns)).declare()

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["rows"]` draws each part's columns, and puts them in order.
        """
        return params["rows"](params, y)

    def closed_form(self, columns: Columns) -> NestedForm[Any]:
        return NestedForm(self, nest(self, columns))

    def _inner(self) -> Family:
        return Independent(self.parts)


@dataclass(frozen=True)
class ByDtype(Independent):
    """A family for each column, from what it holds, except for the columns in `parts`."""

    alpha: Any = "auto"
    covariance: Any = "diagonal"
    support = Support("guessed")

    def __post_init__(self) -> None:
        Bernoulli(1 if self.alpha == "auto" else self.alpha)  # the widest range of any family

    def choose(self, index: Array, columns: Columns) -> Assignment:
        """Split columns into numbers, two levels and more levels."""
        alpha = {} if self.alpha == "auto" else {"alpha": self.alpha}
        sizes = columns.sizes[index]
        choices: Assignment = [
            (index[(sizes == 1) | (sizes == 2)], Bernoulli(binarize=None, **alpha)),
            (index[sizes > 2], Categorical(**alpha)),
        ]
        if (numbers := index[sizes == 0]).size:
            if self.alpha != "auto" and self.alpha < 0:
                names = listed(columns.take(numbers).names)
                raise ValueError(
                    f"alpha={self.alpha} suits only discrete families, and column "
                    f"{names} is Gaussian. Name its family in families."
                )
            choices.insert(0, (numbers, Gaussian(self.covariance, **alpha)))
        return choices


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
    if not (isinstance(family, Independent) and closed_form_holds(family)):
        return [(np.arange(len(index)), require_family(family))]
    own, chooses = column_names(names, index.tolist()), isinstance(family, ByDtype)
    located = [
        (np.array(locate(columns, own, "A family"), int), part) for columns, part in family.parts
    ]
    uses = np.bincount([j for found, _ in located for j in found], minlength=len(index))
    for wrong, problem in [(uses > 1, "more than one"), ((uses == 0) & (not chooses), "no")]:
        if wrong.any():
            columns = listed(own[j] for j in np.flatnonzero(wrong))
            raise ValueError(f"Column {columns} has {problem} family; it needs exactly one.")
    parts = [(at[i], leaf) for at, part in located for i, leaf in assign(part, names, index[at])]
    return [(np.flatnonzero(uses == 0), family), *parts] if chooses else parts


def leaves(family: Family, names: Sequence[Hashable] | None, index: Array) -> Assignment:
    """Find the family that reads each of the table's columns `index`, however deep it lies."""
    found: Assignment = []
    for at, part in assign(family, names, index):
        if isinstance(part, Composite) and not isinstance(part, ByDtype):
            found += leaves(part._inner(), names, index[at])
        else:
            found.append((index[at], part))
    return found


def nest(family: Composite, columns: Columns, empty: Array | None = None) -> NestedColumns:
    """Lay out the families inside another, unless that is done."""
    if isinstance(columns, NestedColumns):
        return columns
    parts = split(family._inner(), columns, empty, nested=True)
    used = np.flatnonzero(np.isin(columns.index, [j for part in parts for j in part.columns.index]))
    return NestedColumns.around(columns.take(used), parts)


def split(
    family: Family, columns: Columns, empty: Array | None = None, *, nested: bool = False
) -> Factors:
    """Bind each part of a family to its columns, without the table's `empty` ones."""
    parts: Assignment = []
    constant = np.zeros(len(columns), bool)
    for index, part in _simple_parts(family, columns, empty):
        if not part.support.constants:
            few = index[columns.sizes[index] < 2]
            constant[few] = [len(columns.levels[j]) == 1 for j in few]
        if (varying := index[~constant[index]]).size:
            parts.append((varying, part))
    # A lone part shares the dimensions of a family around it only if it has the same columns.
    stems = [""] if len(parts) == 1 and not (nested and constant.any()) else []
    if constant.any():
        parts.append((np.flatnonzero(constant), Constant()))
    for _, part in parts[len(stems) :]:
        word = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(part).__name__).lower()
        stems.append(next(s for i in count(1) if (s := f"{word}{i if i > 1 else ''}") not in stems))

    def bind(index: Array, part: Family, stem: str) -> Factor:
        alpha = getattr(part, "alpha", None) if closed_form_holds(part, ()) else None
        stem = "_".join(filter(None, (columns.stem, stem)))
        own = columns.take(
            index, stem=stem, alpha=float(alpha) if isinstance(alpha, Real) else np.nan
        )
        return Factor(part, nest(part, own, empty) if isinstance(part, Composite) else own)

    factors = Factors(bind(*part, stem) for part, stem in zip(parts, stems, strict=True))
    return factors.kept_apart(f.dims() if f.is_conjugate else () for f in factors)


def _simple_parts(family: Family, columns: Columns, empty: Array | None) -> Assignment:
    """Settle each column's family. Equal families that go cell by cell are one model."""
    parts: Assignment = []
    for named, part in assign(family, columns.table_names, columns.index):
        used = named if empty is None else named[~empty[columns.index[named]]]
        whole = named if isinstance(part, Composite) and len(used) else used  # it finds its own
        chosen = part.choose(used, columns) if isinstance(part, ByDtype) else [(whole, part)]
        for index, simple in chosen:
            merges = "closed_form" in vars(type(simple)) and not simple.support.joint
            twin = next(
                (i for i, (_, other) in enumerate(parts) if merges and other == simple), None
            )
            if twin is None:
                parts.append((index, simple))
            else:
                parts[twin] = np.union1d(parts[twin][0], index), simple
    return parts


def _as_names(columns: Any) -> tuple[Hashable, ...]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    return tuple(name.item() if isinstance(name, np.generic) else name for name in columns)
