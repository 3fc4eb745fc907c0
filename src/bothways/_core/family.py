"""What a family declares: its graph and, if it has one, a faster way to the graph's answers."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

from bothways._core.closed_form import ClosedForm
from bothways._core.columns import Columns, Constants
from bothways._data.duplicates import Sample
from bothways._data.support import Support
from bothways._util.arrays import Tensor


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

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Learning(Family):
    """A family whose graph has a shape, such as bins or components, that is learnt from rows."""

    @abstractmethod
    def _learn(self, columns: Columns, sample: Sample) -> Constants:
        """Return what is to be `columns.constants`."""

    @abstractmethod
    def _given(self, columns: Columns, x: Tensor) -> dict[str, Any]:
        """Return the entries of the likelihood's `params` that are no parameters."""

    @abstractmethod
    def _log_likelihood(
        self, columns: Columns, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        """Return the graph of log p(seen cells | y), which `pm.logp` cannot derive: (rows,)."""


def check_alpha(alpha: Any, *, above: float | None = None, or_auto: bool = False) -> None:
    """Require a finite number: 0 or more, or else more than `above`."""
    if or_auto and is_auto(alpha):
        return
    is_number = isinstance(alpha, Real) and math.isfinite(alpha)
    if not (is_number and (float(alpha) >= 0 if above is None else float(alpha) > above)):
        bound = "0 or more" if above is None else f"above {above:g}"
        raise ValueError(
            f"alpha must be {"'auto' or " * or_auto}a finite number, {bound}; got {alpha!r}."
        )


def is_auto(setting: Any) -> bool:
    """Say whether a setting is left to the data."""
    return isinstance(setting, str) and setting == "auto"
