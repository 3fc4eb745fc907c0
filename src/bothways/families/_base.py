"""What a family declares: its graph and, if it has one, a faster way to the graph's answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol, Self, cast, runtime_checkable

import numpy as np

from bothways._data.rows import Batch, Sums
from bothways._data.support import Support
from bothways._util.arrays import Array, Coords, Dims, Matrix, Params, Tensor
from bothways._util.messages import listed
from bothways.families._columns import Columns
from bothways.families._distribution import Distribution, Predictive
from bothways.families._math.moments import Moments

type Total = Callable[[Callable[[Batch], Any]], Any]  # adds a function up over all rows


class Family(ABC):
    """A class-conditional distribution P(x | y) with its prior, declared in PyMC.

    The two methods are all that a subclass needs for fitting, prediction, sampling and
    ArviZ. Gaps are integrated out where the likelihood goes cell by cell; a multivariate
    likelihood refuses a partly observed row. A subclass may also set `support`, and offer a
    `closed_form`.

    Examples
    --------
    >>> import numpy as np, pymc as pm, bothways as bw
    >>> class StudentT(bw.families.Family):
    ...     def prior(self, columns):
    ...         return {
    ...             "mu": pm.Normal("mu", columns.mean, 3 * columns.sd, dims=columns.dims),
    ...             "sigma": pm.LogNormal("sigma", np.log(columns.sd), 1, dims=columns.dims),
    ...         }
    ...
    ...     def likelihood(self, params, y):
    ...         return pm.StudentT.dist(nu=4, mu=params["mu"][y], sigma=params["sigma"][y])
    """

    support: Support = Support()

    @abstractmethod
    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare the parameters. This runs inside the `pm.Model`.

        Parameters
        ----------
        columns : Columns
            Dimension names and summaries of the columns to be modelled.

        Returns
        -------
        dict of str to TensorVariable
            What `likelihood` needs.
        """

    @abstractmethod
    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution of rows, given their classes.

        Parameters
        ----------
        params : dict of str to TensorVariable
            What `prior` returned.
        y : TensorVariable of shape (n_rows,)
            Class indices.

        Returns
        -------
        TensorVariable of shape (n_rows, n_columns)
            An unnamed distribution, made with `.dist`.
        """

    def closed_form(self, columns: Columns) -> "ClosedForm[Any, Any] | None":
        """Return a faster way to the graph's answers on these columns, if there is one.

        A subclass that overrides `prior` keeps only its formulas for the likelihood, and one
        that overrides `likelihood` takes the general route throughout.
        """
        return None

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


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


class Move(NamedTuple):
    """Where the statistics of a part of the data belong among those of the whole."""

    source: Columns
    classes: Array  # the new position of each class
    columns: Array  # and of each column, or -1
    constants: Array  # the value of each new column that was constant in the part, or NaN
    class_count: Array  # the part's rows, by new class


class ClosedForm[F: Family, S: Statistics](ABC):
    """A family's sufficient statistics, its posterior given them, and its formulas.

    Parameters
    ----------
    family : Family
    columns : Columns
    """

    def __init__(self, family: F, columns: Columns) -> None:
        self.family, self.columns = family, columns

    @abstractmethod
    def dims(self) -> Dims:
        """Name the parameters, as the graph does, and their dimensions."""

    @abstractmethod
    def statistics(self, batch: Batch, current: Any = None) -> S:
        """Summarise `batch`: X (n_rows, n_columns) with NaN gaps, class indices y, and weight.

        `latent_rows` are left out, or else averaged under `current`, a result of `at`.
        """

    @abstractmethod
    def update(self, statistics: S) -> Conjugate:
        """Return the posterior."""

    @abstractmethod
    def at(self, params: Params) -> Distribution:
        """Return P(x | y) at each draw of the parameters."""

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

    def learnt(self) -> Sums:
        """List the constants for the user, by kind."""


@runtime_checkable
class Sharing(Protocol):
    """A closed form that summarises rows shared among classes without copying them out."""

    def shared_statistics(self, X: Array, share: Array, classes: slice, current: Any) -> Any:
        """Summarise rows with weights (rows, classes) in some of the classes."""


@runtime_checkable
class Narrowing(Protocol):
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
class Conditional(Protocol):
    """A closed form whose density takes something of each row as given, such as its total."""

    def conditions(self, X: Matrix) -> Array:
        """Return what is given of each row: (rows, any)."""


@runtime_checkable
class Typical(Protocol):
    """A `Conditional` that knows what was given in training."""

    def typical_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return rows that hold nothing but conditions like those of training."""


@runtime_checkable
class Tallied(Protocol):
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


def cannot_pool(family: Family, columns: Columns) -> ValueError:
    """Describe parts of the data that saw different columns of a joint family."""
    return ValueError(
        f"The columns of {family!r} ({listed(columns.names)}) are modelled together, but a part "
        "of the data has gaps in some of them, so the parts' statistics cannot be pooled. "
        "Use fit on all rows."
    )


def check_alpha(alpha: Any, *, above: float | None = None) -> None:
    """Require a finite number: 0 or more, or else more than `above`."""
    is_number = isinstance(alpha, Real) and math.isfinite(alpha)
    if not (is_number and (float(alpha) >= 0 if above is None else float(alpha) > above)):
        bound = "0 or more" if above is None else f"above {above:g}"
        raise ValueError(f"alpha must be a finite number, {bound}; got {alpha!r}.")
