"""What only some closed forms offer. Each member's default is right for all the others."""

from collections.abc import Callable, Hashable, Sequence
from enum import Flag, auto
from typing import Any, Self

import numpy as np

from bothways._core.columns import Columns
from bothways._data.rows import Batch
from bothways._util.arrays import Array, Dims, Matrix, Params, Tensor, require_room_for_draws

_NEGLIGIBLE = 1e-12  # share of a row


class Trait(Flag):
    """What a closed form tells the engines of itself."""

    # It fits any shape, with many parameters under a prior from the rows. Left to guess at the
    # labels, it would use the classes for anything.
    FLEXIBLE = auto()
    INCREMENTAL = auto()  # EM's expected statistics are kept, and more rows can be added to them
    GIBBS_ONLY = auto()  # its graph has too many free variables for NUTS
    SHARED_PRIOR = auto()  # in a mixture, the k-th components of all classes have one prior
    EXCHANGEABLE = auto()  # it has many modes, and is the same in any order of its components
    SCALED = auto()  # a class that barely varies in one column can outvote all other columns


class Shortcuts:
    """The optional members of a closed form. They serve built-in families, and may change."""

    family: Any
    columns: Columns
    statistics: Callable[..., Any]
    calibrated: Callable[..., Columns]
    at: Callable[..., Any]
    traits = Trait(0)
    em_tolerance = 0.0  # a step, in posterior standard deviations, at which EM may stop early

    # The graph

    def standard_dims(self) -> Dims:
        """Name the graph's free variables, where those are not its parameters."""
        return {}

    def standardised(self, params: Params) -> Params:
        """Return the values of the graph's free variables."""
        return params

    def column_dims(self) -> dict[str, Array]:
        """Return the column of each entry, for dimensions with several entries for a column."""
        return {}

    def needs_written_density(self, X: Array) -> bool:
        """Say whether `pm.logp` cannot derive the density of these rows."""
        return False

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        """Return the graph of log p(seen cells | y) for such rows: (rows,)."""
        raise NotImplementedError

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor | None:
        """Return the graph of log p(x | y) of sparse rows, under every class: (rows, classes)."""
        return None

    def read_prior(self, distribution: str, parameters: list[Array]) -> Array | None:
        """Return what is to be `columns.users_prior`, if a subclass's prior is conjugate too."""
        return None

    def conditions(self, X: Matrix) -> Array:
        """Return what the density takes as given of each row, such as its total: (rows, any)."""
        return np.empty((X.shape[0], 0))

    def typical_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return rows that hold nothing but conditions like those of training."""
        return np.zeros((n_rows, len(self.columns)))

    # Fitting

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: Any) -> Any:
        """Summarise rows that are shared among some classes, with weights (rows, classes)."""
        rows, k = np.nonzero(share > _NEGLIGIBLE)
        return self.statistics(Batch(X[rows], classes.start + k, share[rows, k]), current)

    def row_keys(self, X: Array) -> Array:
        """Return all that the statistics take from each row: (rows, any)."""
        return X

    def recalibrated(self, statistics: Any) -> Self:
        """Return this closed form under the prior that these statistics suggest."""
        return self.family.closed_form(self.calibrated(statistics))

    def to_keep(self, statistics: Any) -> Any:
        """Return EM's expected statistics as the fit is to hold them."""
        return statistics

    def with_alpha_at_least(self, least: float) -> Self:
        return self.family.closed_form(self.columns.with_alpha_at_least(least))

    def level_counts(self, statistics: Any) -> Array | None:
        """Return the weight (classes, all levels), if more rows may call for another family."""
        return None

    def drawn_for(self, X: Matrix, posterior: Any, n_draws: int, rng: np.random.Generator) -> Any:
        """Return P(x | y) at draws of at least those parameters that these rows touch."""
        require_room_for_draws(n_draws, posterior.mean())
        return self.at(posterior.draw(n_draws, rng))

    # Warnings

    def narrow_columns(self, params: Params) -> Array:
        """Return each column's least variance in a class, as a share of its greatest."""
        return np.ones(len(self.columns))

    def validate(self, statistics: Any, classes: Sequence[Hashable]) -> None:
        """Warn where the posterior rests on the prior alone."""
