"""Trees over any columns, and histograms, which are trees without edges.

    probability[class, column, parent's code] ~ Dirichlet(alpha mean)
    code[column] ~ Categorical(probability[y, column, code[parent]])
    number[column] ~ the shape within the bin code[column]

A code is a level or a bin. Bins, parents, `alpha` and `mean` are the graph's `TreeConstants`.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError
from numbers import Integral
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from bothways._core.columns import Columns
from bothways._core.family import Learning, check_alpha
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch
from bothways._data.support import Support
from bothways._util.arrays import Array, Tensor
from bothways._util.messages import listed
from bothways.families._tree.coding import Coding
from bothways.families._tree.constants import TreeConstants
from bothways.families._tree.edges import Dependence
from bothways.families._tree.forest import Forest
from bothways.families._tree.form import TreeForm

MAX_COLUMNS, _LARGEST = 2000, 1e300


@dataclass(frozen=True)
class Binned(Learning):
    """The graph of both families. All tables lie end to end in one variable."""

    bins: int = 20
    alpha: float | Literal["auto"] = "auto"
    _parameter: ClassVar[str]
    _entry: ClassVar[str]

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare the tables: each row is Dirichlet(alpha * mean), free in its log ratios."""
        import pymc as pm

        from bothways._core.priors import log_ratio_dirichlet

        tree: TreeConstants = columns.constants
        probability = log_ratio_dirichlet(
            f"standard_{self._entry}",
            self._pseudo_counts(columns),
            tree.forest.row_sizes,
            dims=(columns.class_dim, columns.qualified(f"free_{self._entry}")),
        )
        dims = columns.class_dim, columns.qualified(self._entry)
        return {self._parameter: pm.Deterministic(self._parameter, probability, dims=dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["tree"]` holds the bins and the edges.
        """
        import pymc as pm
        import pytensor.tensor as pt

        tree: TreeConstants = params["tree"]
        forest, cells = tree.forest, {-1: 0}
        for j in forest.order:
            table = forest.table(params[self._parameter], j)
            cells[j] = pm.Categorical.dist(table[y, cells[forest.parent[j]]])
        for j, shape in tree.coding.shapes.items():
            shares = pt.as_tensor(shape.share * (np.arange(len(shape))[:, None] == shape.bin))
            piece = pm.Categorical.dist(shares[cells[j]])
            cells[j] = shape.values(piece, pm.Uniform.dist(shape=y.shape), pt)
        return pt.stack([pt.cast(cells[j], "float64") for j in range(len(forest.sizes))], axis=1)

    def _log_likelihood(
        self, columns: Columns, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        """Sum gaps out by passing messages up to the roots."""
        import pytensor.tensor as pt

        from bothways._util.symbolic import checked_levels

        coding, forest = columns.constants.coding, columns.constants.forest
        probability = params[self._parameter]
        levels, total = checked_levels(x, columns.sizes, seen)
        codes = [
            coding.shapes[j].codes(x[:, j], pt) if j in coding.shapes else levels[:, j]
            for j in range(len(forest.sizes))
        ]
        for j, shape in coding.shapes.items():
            total += shape.log_shape(x[:, j], pt) * (1 if seen is None else seen[:, j])
        if seen is None:
            above = [*codes, 0]
            entries = [
                forest.starts[j] + above[p] * forest.sizes[j] + codes[j]
                for j, p in enumerate(forest.parent)
            ]
            return total + pt.log(probability[y[:, None], pt.stack(entries, axis=1)]).sum(1)
        messages: dict[int, Tensor] = {}
        for j in reversed(forest.order):
            likelihood = pt.switch(
                seen[:, j, None], pt.eq(codes[j][:, None], np.arange(forest.sizes[j])), 1.0
            )
            for child in forest.children[j]:
                likelihood = likelihood * messages[child]
                total = total + pt.log(likelihood.sum(1))
                likelihood = likelihood / likelihood.sum(1, keepdims=True)
            messages[j] = (forest.table(probability, j)[y] * likelihood[:, None]).sum(2)
        return total + sum(pt.log(messages[j][:, 0]) for j in forest.order if forest.parent[j] < 0)

    def _given(self, columns: Columns, x: Tensor) -> dict[str, Any]:
        # A subclass's likelihood may call "rows" for this one.
        return {"tree": columns.constants, "rows": partial(Binned.likelihood, self)}

    def _pseudo_counts(self, columns: Columns) -> Array:
        tree: TreeConstants = columns.constants
        by_entry = tree.prior.alpha.repeat(np.diff(tree.forest.starts))
        alpha = by_entry * tree.units(columns.n_classes) if self.alpha == "auto" else columns.alpha
        return alpha * tree.prior.mean

    def _learn(self, columns: Columns, sample: Sample) -> TreeConstants:
        if (huge := np.flatnonzero((np.abs(sample.batch.X) > _LARGEST).any(0))).size:
            raise ValueError(
                f"Column {listed(columns.take(huge).names)} holds values beyond {_LARGEST:g}, "
                "which leave no room in float64 for its tails. Change its unit."
            )
        # With given edges or a given alpha, tables stay plain counts that any two fits can merge.
        may_pool = self.alpha == "auto" and getattr(self, "edges", None) is None
        coding = Coding.of(sample, columns, self.bins, may_pool=may_pool)
        return TreeConstants.of(coding, *self._edges(columns, coding, sample.batch), sample.unit)

    def _edges(self, columns: Columns, coding: Coding, sample: Batch) -> tuple[Array, Array]:
        """Return the position of each column's parent, or -1, and the strength of that edge."""
        return np.full(len(columns), -1), np.zeros(len(columns))

    def __post_init__(self) -> None:
        if not (isinstance(self.bins, Integral) and 2 <= self.bins <= 256):
            raise ValueError(f"bins must be a whole number from 2 to 256; got {self.bins!r}.")
        check_alpha(self.alpha, or_auto=True)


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
    _parameter, _entry = "table_probability", "entry"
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

    def closed_form(self, columns: Columns) -> TreeForm:
        if self.edges is None and len(columns) > MAX_COLUMNS:
            raise ValueError(
                f"A tree is learnt over at most {MAX_COLUMNS:,} columns, and there are "
                f"{len(columns):,}. Give edges, or split the columns with Independent."
            )
        return TreeForm(self, columns)

    def _edges(self, columns: Columns, coding: Coding, sample: Batch) -> tuple[Array, Array]:
        pairs = Dependence(coding, sample)
        parent = pairs.best_parents() if self.edges is None else self._named_parents(columns)
        return parent, pairs.strengths(parent)

    def _named_parents(self, columns: Columns) -> Array:
        names, parent = columns.names, np.full(len(columns), -1)
        for edge in self.edges or ():
            above, below = (columns.locate([name], "An edge") for name in edge)
            if parent[below] >= 0:
                raise ValueError(f"edges gives column {names[below[0]]!r} more than one parent.")
            parent[below] = above
        try:
            Forest(columns.sizes, parent)
        except CycleError as error:
            cycle: Any = error.args[1]
            raise ValueError(f"edges form a cycle: {listed(names[j] for j in cycle)}.") from None
        return parent


class Histogram(Binned):
    """Numbers of any shape, independent within a class: skewed, bounded, whole or heaped.

    Dates count as numbers, and ordered levels as bins.

    Each class has its own `bin_probability` (class, bin). The shape within a bin is shared by all
    classes, and keeps the column's sign, its resolution and its frequent values.

    Parameters
    ----------
    bins : int, default=20
        About how many bins a column gets. A heap, such as zero, is a bin of its own.
    alpha : float or "auto", default="auto"
        The rows' worth of prior, around a mean that is smoothed and pooled over the classes.
        0 is maximum likelihood; "auto" chooses for each column.
    """

    _parameter, _entry = "bin_probability", "bin"
    support = Support("numbers", constants=True)

    def closed_form(self, columns: Columns) -> TreeForm:
        return TreeForm(self, columns)
