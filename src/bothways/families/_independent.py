"""Families side by side on separate columns, named by the user or chosen from the dtypes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from bothways._arrays import Array
from bothways._data.schema import Schema, column_names
from bothways._messages import listed
from bothways._records import storable
from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._family import Family
from bothways.families._gaussian import Gaussian

type Assignment = list[tuple[Array, Family]]


class _Composite(Family):
    def prior(self, columns: Any) -> NoReturn:
        """Raise: each part declares its own prior."""
        raise TypeError(f"{type(self).__name__} has no graph but those of its parts.")

    def likelihood(self, params: Any, y: Any) -> NoReturn:
        """Raise: each part declares its own likelihood."""
        self.prior(None)


@storable("Independent")
@dataclass(frozen=True, init=False)
class Independent(_Composite):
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


@storable("by dtype")
@dataclass(frozen=True)
class ByDtype(_Composite):
    """A family for each column, from what it holds, except for the columns in `overrides`."""

    alpha: Any = "auto"
    covariance: Any = "diagonal"
    overrides: Independent = Independent([])

    def __post_init__(self) -> None:
        Bernoulli(1 if self.alpha == "auto" else self.alpha)  # the widest range of any family

    def choose(self, index: Array, schema: Schema) -> Assignment:
        """Split columns into numbers, two levels and more levels."""
        alpha = {} if self.alpha == "auto" else {"alpha": self.alpha}
        sizes = schema.sizes[index]
        choices: Assignment = [
            (index[(sizes == 1) | (sizes == 2)], Bernoulli(binarize=None, **alpha)),
            (index[sizes > 2], Categorical(**alpha)),
        ]
        if (numbers := index[(sizes == 0) & ~schema.empty[index]]).size:
            if self.alpha != "auto" and self.alpha < 0:
                raise ValueError(
                    f"alpha={self.alpha} suits only discrete families, and column "
                    f"{listed(schema.named(numbers))} is Gaussian. Name its family in families."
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


def assign(family: Family, names: Sequence[Hashable] | None, n_columns: int) -> Assignment:
    """Flatten a family into its simple parts, each with the positions of its columns."""

    def flatten(family: Family, index: Array) -> Assignment:
        rest = family if isinstance(family, ByDtype) else None
        listing = family.overrides if isinstance(family, ByDtype) else family
        if not isinstance(listing, Independent):
            return [(index, family)]
        own = column_names(names, index.tolist())
        located = [(_locate(columns, own), part) for columns, part in listing.parts]
        uses = np.bincount([j for found, _ in located for j in found], minlength=len(index))
        for wrong, problem in [(uses > 1, "more than one"), ((uses == 0) & (rest is None), "no")]:
            if wrong.any():
                columns = listed(own[j] for j in np.flatnonzero(wrong))
                raise ValueError(f"Column {columns} has {problem} family; it needs exactly one.")
        parts = [leaf for found, part in located for leaf in flatten(part, index[found])]
        return parts if rest is None else [(index[uses == 0], rest), *parts]

    return flatten(require_family(family), np.arange(n_columns))


def _as_names(columns: Any) -> tuple[Hashable, ...]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    return tuple(name.item() if isinstance(name, np.generic) else name for name in columns)


def _locate(columns: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    position: dict[Hashable, int] = {name: j for j, name in enumerate(names)}
    if tuple(columns) in position:  # one name of several levels
        return [position[tuple(columns)]]
    if not any(isinstance(name, Integral) for name in names):
        position |= {j: j for j in range(len(names))}
    if unknown := [name for name in columns if name not in position]:
        raise ValueError(
            f"A family is given for column {listed(unknown)}, but the columns are {listed(names)}."
        )
    return [position[name] for name in columns]
