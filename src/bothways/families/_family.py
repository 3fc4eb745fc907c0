"""What a family declares, and what it is told about its columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import field
from numbers import Real
from typing import Any

import numpy as np

from bothways._arrays import Array
from bothways._data.schema import column_names
from bothways._records import record
from bothways._symbolic import Tensor


def _unset() -> Any:
    return field(default_factory=lambda: np.empty(0))


@record("columns")
class Columns:
    """The columns that a family models, as `Family.prior` receives them.

    Attributes
    ----------
    names : list
        The user's names for the columns.
    dims : tuple of str
        The model's class dimension and this family's column dimension.
    n_classes : int
        The length of the class dimension.
    mean, sd : ndarray of shape (n_columns,)
        The mean and standard deviation of the observed cells, all classes together.
    within_variance : ndarray of shape (n_columns,)
        The pooled within-class variance; never zero.
    sizes : ndarray of shape (n_columns,)
        The number of levels, which reach the likelihood as 0, 1, ...; 0 for numbers.
    levels : tuple of tuple
        The values that those codes stand for.
    alpha : float
        The strength of a built-in family's prior, with "auto" resolved.
    """

    table_names: tuple[Hashable, ...] | None
    index: Array
    sizes: Array
    levels: tuple[tuple[Any, ...], ...]
    n_classes: int
    stem: str = ""  # tells this family's dimensions from those of others in the model
    alpha: float = math.nan
    mean: Array = _unset()
    sd: Array = _unset()
    within_variance: Array = _unset()

    @property
    def names(self) -> list[Hashable]:
        """The user's names for the columns."""
        return column_names(self.table_names, self.index.tolist())

    def qualified(self, word: str) -> str:
        """Name a dimension of this family's own."""
        return f"{self.stem}_{word}" if self.stem else word

    @property
    def dim(self) -> str:
        """The column dimension. ArviZ keeps the name "column" for its grids of plots."""
        return self.qualified("feature")

    @property
    def dims(self) -> tuple[str, str]:
        """The class dimension and the column dimension."""
        return "class", self.dim

    def __len__(self) -> int:
        return len(self.index)


class Family(ABC):
    """A class-conditional distribution P(x | y) with its prior, declared in PyMC.

    The two methods are all that a subclass needs for fitting, prediction, sampling and
    ArviZ. Gaps are integrated out where the likelihood goes cell by cell; a multivariate
    likelihood refuses a partly observed row.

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

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def check_alpha(alpha: Any, *, above: float | None = None) -> None:
    """Require a finite number: 0 or more, or else more than `above`."""
    is_number = isinstance(alpha, Real) and math.isfinite(alpha)
    if not (is_number and (float(alpha) >= 0 if above is None else float(alpha) > above)):
        bound = "0 or more" if above is None else f"above {above:g}"
        raise ValueError(f"alpha must be a finite number, {bound}; got {alpha!r}.")
