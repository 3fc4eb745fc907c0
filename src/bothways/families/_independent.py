"""Families side by side on separate columns, named by the user or chosen from the dtypes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bothways._core.columns import Columns
from bothways._core.composite import CompositeForm
from bothways._core.family import Family
from bothways._core.layout import Assignment, Choosing, SideBySide, nest, require_family
from bothways._data.schema import locate
from bothways._data.support import Support
from bothways._util.arrays import Array, Tensor
from bothways._util.messages import listed
from bothways.families._bernoulli import Bernoulli
from bothways.families._categorical import Categorical
from bothways.families._gaussian.family import Gaussian


@dataclass(frozen=True, init=False)
class Independent(SideBySide):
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
        parts = list(parts)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in parts):
            raise TypeError(f"parts must list pairs (columns, family); got {parts!r}.")
        listed_parts = tuple((_as_names(columns), require_family(part)) for columns, part in parts)
        object.__setattr__(self, "parts", listed_parts)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare the parameters of every part."""
        return nest(self, columns).constants.declare()

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["rows"]` draws each part's columns, and puts them in order.
        """
        return params["rows"](params, y)

    def closed_form(self, columns: Columns) -> CompositeForm[Any]:
        return CompositeForm(self, nest(self, columns))

    def _inner(self) -> Family:
        return Independent(self.parts)

    def _located(self, names: Sequence[Hashable]) -> Assignment:
        located: Assignment = [
            (np.array(locate(columns, names, "A family"), int), part)
            for columns, part in self.parts
        ]
        uses = np.bincount([j for found, _ in located for j in found], minlength=len(names))
        if isinstance(self, Choosing):
            located, uses = [(np.flatnonzero(uses == 0), self), *located], np.maximum(uses, 1)
        for wrong, problem in [(uses > 1, "more than one"), (uses == 0, "no")]:
            if wrong.any():
                columns = listed(names[j] for j in np.flatnonzero(wrong).tolist())
                raise ValueError(f"Column {columns} has {problem} family; it needs exactly one.")
        return located


@dataclass(frozen=True)
class ByDtype(Independent, Choosing):
    """A family for each column, from what it holds, except for the columns in `parts`."""

    alpha: Any = "auto"
    covariance: Any = "diagonal"
    support = Support("guessed")

    def __post_init__(self) -> None:
        Bernoulli(1 if self.alpha == "auto" else self.alpha)  # the widest range of any family

    def _chosen(self, index: Array, columns: Columns) -> Assignment:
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


def _as_names(columns: Any) -> tuple[Hashable, ...]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    return tuple(name.item() if isinstance(name, np.generic) else name for name in columns)
