"""A faster way to a graph's answers: sufficient statistics, and the posterior that they give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self, cast

import numpy as np

from bothways._core.columns import Columns, Move
from bothways._core.distribution import Distribution, Predictive
from bothways._core.moments import Moments
from bothways._core.shortcuts import Shortcuts
from bothways._data.rows import Batch
from bothways._util.arrays import Array, Coords, Dims, Matrix, Params, Tensor
from bothways._util.messages import listed

type Total = Callable[[Callable[[Batch], Any]], Any]  # adds a function up over all rows


class Statistics(Protocol):
    """A summary of rows: an array, a dataclass of arrays, or a dict of summaries."""

    def __add__(self, other: Self, /) -> Self:
        """Summarise the rows of both."""


class Conjugate(Protocol):
    """A posterior in closed form. Parameters lead with an axis of draws, here or there one."""

    def mode(self) -> Params: ...
    def mean(self) -> Params: ...
    def draw(self, n_draws: int, rng: np.random.Generator) -> Params: ...
    def predictive(self) -> Predictive: ...

    def log_density(self, params: Params) -> float:
        """Return the density of the graph's free variables: not finite where they cannot be."""


class ClosedForm[F, S: Statistics](Shortcuts, ABC):
    """A family's sufficient statistics, its posterior given them, and its formulas.

    Parameters
    ----------
    family : Family
    columns : Columns
    """

    def __init__(self, family: F, columns: Columns) -> None:
        self.family: F = family
        self.columns = columns

    @abstractmethod
    def dims(self) -> Dims:
        """Name the parameters, as the graph does.

        Returns
        -------
        dict of str to tuple of str
            The dimensions of each, such as `columns.dims`.
        """

    @abstractmethod
    def statistics(self, batch: Batch, current: Any = None) -> S:
        """Summarise some rows.

        Parameters
        ----------
        batch : named tuple
            `X` (n_rows, n_columns) with NaN at gaps, class indices `y` (n_rows,) and `weight`
            (n_rows,).
        current : optional
            A result of `at`, under which EM averages what `latent_rows` hide. Without it, only
            what is seen counts.

        Returns
        -------
        array, dataclass of arrays, or dict of them
            Summaries of separate rows must add up, as `Moments` do.
        """

    @abstractmethod
    def update(self, statistics: S) -> Conjugate:
        """Return the posterior.

        Parameters
        ----------
        statistics
            A sum of results of `statistics`.

        Returns
        -------
        object
            With `mode()`, `mean()` and `draw(n_draws, rng)`, which give dicts of arrays
            (n_draws or 1, *dims); `log_density(params)`; and `predictive()`, which is like `at`.
            It may add `left_out(batch)`: the log predictive (n_classes, n_rows) of training rows,
            each without its own weight, which makes `bothways.loo` exact.
        """

    @abstractmethod
    def at(self, params: Params) -> Distribution:
        """Return P(x | y) at each draw of the parameters.

        Parameters
        ----------
        params : dict of str to ndarray of shape (n_draws, *dims)

        Returns
        -------
        distribution
            Such as a `CellByCell`.
        """

    def coords(self) -> Coords:
        """Label any dimension other than those of the classes and the columns."""
        return {}

    def given(self, x: Tensor) -> dict[str, Any]:
        """Return the entries of the likelihood's `params` that come from the rows `x`."""
        return {}

    def latent_rows(self, X: Matrix) -> Array:
        """Mark the rows with an unseen part that ends conjugacy."""
        return np.zeros(X.shape[0], bool)

    def drawn_statistics(self, batch: Batch, current: Any, rng: np.random.Generator) -> S:
        """Summarise rows whose latent parts are drawn under `current`."""
        X, y, weight = batch
        if (rows := np.flatnonzero(self.latent_rows(X))).size:
            X = X.copy()
            X[rows] = current.draw(X[rows], y[rows], rng)
        return self.statistics(Batch(X, y, weight))

    def calibrated(self, statistics: S) -> Columns:
        """Return the columns with what the prior takes from the data."""
        if not isinstance(statistics, Moments):
            return self.columns
        return statistics.describe(self.columns)

    def prepared(self, total: Total) -> Columns:
        """Do as `calibrated` does, where some rows are latent or unlabelled."""
        return self.calibrated(total(self.statistics))

    def realigned(self, statistics: S, move: Move) -> S:
        """Restate for these columns and classes the statistics of a fit on others."""
        if not isinstance(statistics, Moments):
            raise TypeError(f"{type(self).__name__} needs `realigned` to pool its statistics.")
        return cast(S, statistics.moved(move.classes, move.columns, self.columns))


def cannot_pool(family: object, columns: Columns) -> ValueError:
    """Describe parts of the data that saw different columns of a joint family."""
    return ValueError(
        f"The columns of {family!r} ({listed(columns.names)}) are modelled together, but a part "
        "of the data has gaps in some of them, so the parts' statistics cannot be pooled. "
        "Use fit on all rows."
    )
