"""What only some closed forms and posteriors offer. Generic code asks by `isinstance`."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bothways._data.rows import Batch, Sums
from bothways._util.arrays import Array, Dims, Matrix, Params, Tensor
from bothways.families._base import (
    Move,
)
from bothways.families._columns import Columns
from bothways.families._distribution import Distribution


@runtime_checkable
class LeavesOut(Protocol):
    """A `Conjugate` with exact leave-one-out."""

    def left_out(self, batch: Batch) -> Array:
        """Return each row's log predictive once its weight is taken out: (classes, rows)."""


@runtime_checkable
class Structured(Protocol):
    """A closed form with constants, such as bins, that must be settled before any statistics."""

    def structured(self, sample: Batch) -> Columns:
        """Return the columns with the constants that these rows suggest."""

    def continued(self, move: Move) -> Columns:
        """Return the columns with the constants of an earlier fit."""

    def misfit(self, batch: Batch) -> Sums:
        """Return, by column, the nats that the constants cost new cells, and the cells' weight."""

    def learnt(self) -> Sums:
        """List the constants for the user, by kind."""


@runtime_checkable
class Sharing(Protocol):
    """A closed form that summarises rows shared among classes without copying them out."""

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: Any) -> Any:
        """Summarise rows with weights (rows, classes) in some of the classes."""


@runtime_checkable
class DrawsForRows(Protocol):
    """A closed form that can draw just the parameters that some rows touch."""

    def drawn_for(
        self, X: Matrix, posterior: Any, n_draws: int, rng: np.random.Generator
    ) -> Distribution: ...


@runtime_checkable
class ReadsPrior(Protocol):
    """A closed form that keeps its speed under a user's conjugate prior."""

    def prior_constants(self, distribution: str, parameters: list[Array]) -> Array | None:
        """Return what is to be `columns.constants["prior"]`, or None if this is no such prior."""


@runtime_checkable
class EndToEnd(Protocol):
    """A closed form that lays several entries for each column along one dimension."""

    def column_dims(self) -> dict[str, Array]:
        """Return the column of each entry, by dimension."""


@runtime_checkable
class Exchangeable(Protocol):
    """A closed form whose likelihood has many modes, and is the same in any order of its parts."""

    @property
    def tolerance(self) -> float:
        """The step, in posterior standard deviations, at which EM may stop."""


@runtime_checkable
class Standardised(Protocol):
    """A closed form whose graph has free variables other than its parameters."""

    def standard_dims(self) -> Dims: ...
    def standardised(self, params: Params) -> Params: ...


@runtime_checkable
class OwnDensity(Protocol):
    """A closed form whose graph has a density that `pm.logp` cannot always derive."""

    def needs_own_density(self, X: Array) -> bool: ...

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        """Return the graph of log p(seen cells | y): (rows,)."""


@runtime_checkable
class SparseDensity(Protocol):
    """A closed form whose graph takes sparse rows."""

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        """Return the graph of log p(x | y) under every class: (rows, classes)."""


@runtime_checkable
class HasConditions(Protocol):
    """A closed form whose density takes something of each row as given, such as its total."""

    def conditions(self, X: Matrix) -> Array:
        """Return what is given of each row: (rows, any)."""


@runtime_checkable
class RecallsConditions(Protocol):
    """A `HasConditions` that knows what was given in training."""

    def typical_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return rows that hold nothing but conditions like those of training."""


@runtime_checkable
class CountsLevels(Protocol):
    """A closed form whose columns may need another family once more rows are seen."""

    def level_counts(self, statistics: Any) -> Array:
        """Return the weight (classes, all levels) of each level of each column."""


@runtime_checkable
class Scaled(Protocol):
    """A closed form in which a class that barely varies in a column can outvote all others."""

    def narrow_columns(self, params: Params) -> Array:
        """Return each column's least variance in a class, as a share of its greatest."""


@runtime_checkable
class Reviewed(Protocol):
    """A closed form that warns where its posterior rests on the prior alone."""

    def review(self, statistics: Any, classes: Sequence[Hashable]) -> None: ...
