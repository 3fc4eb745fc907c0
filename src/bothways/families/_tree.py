"""Tree-augmented naive Bayes over any columns."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from graphlib import CycleError
from typing import Any

import numpy as np
import pandas as pd

from bothways._data.support import Support
from bothways._util.arrays import Array
from bothways._util.messages import listed
from bothways.families._binned import Binned, BinnedForm
from bothways.families._columns import Columns
from bothways.families._math.forest import Forest
from bothways.families._math.structure import Dependence, learn_parents

MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Tree(Binned):
    """Any columns, each of which depends on the class and on one other column.

    Numbers are read as in `Histogram`. The graph's `table_probability` (class, entry) holds every
    column's table of P(column | parent), end to end.

    Parameters
    ----------
    bins : int, default=20
        About how many bins a column of numbers gets.
    alpha : float or "auto", default="auto"
        The rows' worth of prior on each row of each table, around a mean that is smoothed and
        pooled over the classes. 0 is maximum likelihood; "auto" chooses for each column.
    edges : list of (parent, child), optional
        Column names that fix a tree or a forest, such as a fitted model's `edges_`.
        By default it is learnt.
    """

    edges: Iterable[tuple[Hashable, Hashable]] | None = None
    support = Support(joint=True, constants=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.edges, pd.DataFrame):
            object.__setattr__(self, "edges", self.edges.iloc[:, :2].to_numpy(object))
        if self.edges is not None:
            edges = tuple(self.edges) if isinstance(self.edges, Iterable) else (self.edges,)
            if not all(isinstance(e, tuple | list | np.ndarray) and len(e) == 2 for e in edges):
                raise ValueError(f"edges must be pairs (parent, child); got {self.edges!r}.")
            object.__setattr__(self, "edges", tuple(map(tuple, edges)))

    def closed_form(self, columns: Columns) -> "TreeForm":
        if self.edges is None and len(columns) > MAX_COLUMNS:
            raise ValueError(
                f"A tree is learnt over at most {MAX_COLUMNS:,} columns, and there are "
                f"{len(columns):,}. Give edges, or split the columns with Independent."
            )
        return TreeForm(self, columns)


class TreeForm(BinnedForm[Tree]):
    """Counts of each column's codes, by class and by those of its parent."""

    parameter, outcome_dim = "table_probability", "entry"

    def parents(self, pairs: Dependence) -> Array:
        if self.family.edges is None:
            return learn_parents(pairs)
        names, parent = self.columns.names, np.full(len(self.columns), -1)
        for edge in self.family.edges:
            above, below = (self.columns.locate([name], "An edge") for name in edge)
            if parent[below] >= 0:
                raise ValueError(f"edges gives column {names[below[0]]!r} more than one parent.")
            parent[below] = above
        try:
            Forest(pairs.sizes, parent)
        except CycleError as error:
            cycle: Any = error.args[1]
            raise ValueError(f"edges form a cycle: {listed(names[j] for j in cycle)}.") from None
        return parent
