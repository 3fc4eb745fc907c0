"""A family bound to its columns: the unit that graphs and engines are assembled from."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bothways._core.closed_form import ClosedForm, Total
from bothways._core.columns import Columns
from bothways._core.distribution import whole_rows
from bothways._core.family import Family, Learning
from bothways._core.moments import Moments
from bothways._core.shortcuts import Shortcuts, Trait
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch
from bothways._util.arrays import Array, Dims, Matrix, Params, Tensor, take_columns
from bothways._util.records import record


def closed_form_holds(family: Family, methods: tuple[str, ...] = ("prior", "likelihood")) -> bool:
    """Say whether a family has these methods as the author of its closed form wrote them."""
    return _inherits(type(family), methods)


@cache
def _inherits(family: Any, methods: tuple[str, ...]) -> bool:
    author = next(cls for cls in family.__mro__ if "closed_form" in vars(cls))
    same = all(getattr(family, name) is getattr(author, name) for name in methods)
    return same and author is not Family


@record
class Factor:
    """One family on some columns, independent of the others given the class."""

    family: Family
    columns: Columns
    prefix: str = ""  # of its variables' names, where they would clash with another factor's
    # What running a prior without a closed form has shown:
    arguments: dict[str, str] = field(default_factory=dict)  # the variable behind each parameter
    dtypes: dict[str, str] = field(default_factory=dict)  # of the parameters
    separable: bool = False  # the posterior is independent from column to column
    axes: tuple[str, ...] = ()  # of the one variable of a prior that is conjugate after all

    @property
    def name(self) -> str:
        return self.columns.stem

    @property
    def observed_name(self) -> str:
        return f"x_{self.name}" if self.name else "x"

    @cached_property
    def offered(self) -> ClosedForm[Any, Any] | None:
        """The family's closed form, however much of the graph a subclass has overridden."""
        return self.family.closed_form(self.columns)

    @cached_property
    def formulas(self) -> ClosedForm[Any, Any] | None:
        return self.offered if closed_form_holds(self.family, ("likelihood",)) else None

    @cached_property
    def is_conjugate(self) -> bool:
        known = self.columns.users_prior is not None or closed_form_holds(self.family)
        return self.offered is not None and known

    @property
    def form(self) -> ClosedForm[Any, Any]:
        assert self.offered is not None
        return self.offered

    @property
    def traits(self) -> Trait:
        return self.form.traits if self.offered else Shortcuts.traits

    def variable(self, name: str) -> str:
        """Return the name that one of this factor's variables has in the whole model."""
        return f"{self.prefix}::{name}" if self.prefix else name

    def parameter(self, key: str) -> str:
        """Return the variable behind a parameter of the likelihood."""
        return self.variable(self.arguments.get(key, key))

    def qualified[T](self, values: dict[str, T]) -> dict[str, T]:
        return {self.parameter(name): value for name, value in values.items()}

    def dims(self) -> Dims:
        """Name a conjugate factor's parameters, and their dimensions."""
        return dict.fromkeys(self.form.dims(), self.axes) if self.axes else self.form.dims()

    def variables(self) -> set[str]:
        """Name a conjugate factor's variables, free ones too, without any prefix."""
        return {self.arguments.get(key, key) for key in self.dims() | self.form.standard_dims()}

    def cells(self, X: Matrix) -> Matrix:
        return take_columns(X, self.columns.index)

    def rows(self, batch: Batch) -> Batch:
        return Batch(self.cells(batch.X), batch.y, batch.weight)

    def with_constants_from(self, sample: Sample) -> "Factor":
        """Learn any shape of the graph, from a sample of the table's rows."""
        if not isinstance(self.family, Learning):
            return self
        constants = self.family._learn(self.columns, sample._replace(batch=self.rows(sample.batch)))
        return replace(self, columns=replace(self.columns, constants=constants))

    def prepared(self, total: Total) -> "Factor":
        """Derive what the prior takes from the data, from rows of any kind."""

        def total_of_cells(function: Any) -> Any:
            return total(lambda batch: function(self.rows(batch)))

        factor = self
        if not self.is_conjugate:
            moments = total_of_cells(lambda batch: Moments.of_cells(batch, self.columns.n_classes))
            factor = replace(self, columns=moments.describe(self.columns))
        return (
            replace(self, columns=factor.form.prepared(total_of_cells)) if self.offered else factor
        )

    def params(self, values: Params) -> Params:
        """Pick the parameters of `likelihood` from the values of the model's variables."""
        if self.is_conjugate:
            return {name: values[self.parameter(name)] for name in self.form.dims()}
        params = {
            key: values[self.variable(name)].astype(self.dtypes[key], copy=False)
            for key, name in self.arguments.items()
        }
        return params if self.formulas is None else self._in_full_shape(params)

    def _in_full_shape(self, params: Params) -> Params:
        """Spell out what a user's prior leaves to broadcasting, for the formulas."""
        lengths = dict(
            zip(self.columns.dims, (self.columns.n_classes, len(self.columns)), strict=True)
        )
        lengths |= {dim: len(labels) for dim, labels in self.form.coords().items()}
        full = {}
        for name, dims in self.form.dims().items():
            value = np.expand_dims(params[name], tuple(range(1, len(dims) + 2 - params[name].ndim)))
            full[name] = np.broadcast_to(value, (len(value), *(lengths[dim] for dim in dims)))
        return full

    def declare(self) -> dict[str, Tensor]:
        """Add the prior to the open model, and return the parameters as named variables."""
        import pymc as pm
        import pytensor.tensor as pt

        with pm.Model(name=self.prefix) as model:
            params = self.family.prior(self.columns)
            if not isinstance(params, dict) or not (params or self.is_conjugate):
                name = type(self.family).__name__
                raise TypeError(f"{name}.prior must return a dict of variables, got {params!r}.")
            named = {}
            for key, value in params.items():
                if not any(value is variable for variable in model.named_vars.values()):
                    name = f"{key}_value" if self.variable(key) in model.named_vars else key
                    value = pm.Deterministic(name, pt.as_tensor(value))
                named[key] = value
        return named

    def likelihood(self, params: dict[str, Tensor], y: Tensor, x: Tensor) -> Tensor:
        """Return the family's distribution of rows like `x`."""
        from pymc.distributions.shape_utils import change_dist_size

        distribution = self.family.likelihood(params | self._given(x), y)
        if distribution.ndim > 2 or distribution.owner is None or distribution.name:
            raise ValueError(
                f"{type(self.family).__name__}.likelihood must return an unnamed distribution "
                "of shape (rows, columns), such as pm.Normal.dist(...)."
            )
        is_one = *y.type.broadcastable, len(self.columns) == 1
        if distribution.ndim == 2 and not np.greater(distribution.type.broadcastable, is_one).any():
            return distribution
        size = (y.shape[0], len(self.columns))[: 2 - getattr(distribution.owner.op, "ndim_supp", 0)]
        return change_dist_size(distribution, size)

    def _given(self, x: Tensor) -> dict[str, Any]:
        if isinstance(self.family, Learning):
            return self.family._given(self.columns, x)
        return self.form.given(x) if self.offered else {}

    def written_density(self, X: Array) -> Callable[..., Tensor] | None:
        """Return the graph's density, where `pm.logp` cannot derive it for these rows."""
        if isinstance(self.family, Learning) and closed_form_holds(self.family, ("likelihood",)):
            return partial(self.family._log_likelihood, self.columns)
        form = self.formulas
        return form.log_likelihood if form and form.needs_written_density(X) else None

    def takes_rows(self, X: Array) -> bool:
        """Say whether the likelihood is conditional on something of the rows."""
        return bool(self.offered and self.form.conditions(X[:1]).size)

    def log_likelihood(
        self,
        params: dict[str, Tensor],
        y: Tensor,
        like: Array,
        x: Tensor,
        seen: Tensor | None = None,
    ) -> Tensor:
        """Return the log density of the `seen` cells of rows `like` some, by cell if it goes so."""
        import pymc as pm

        if density := self.written_density(like):
            return density(params, y, x, seen)
        distribution = self.likelihood(params, y, x)
        terms = pm.logp(distribution, x.astype(distribution.dtype))
        if seen is None:
            return terms
        return pm.math.switch(seen if terms.ndim == 2 else seen.all(1), terms, 0)

    def whole_rows(self, X: Matrix) -> Array:
        reason = f"the likelihood of {type(self.family).__name__} does not go cell by cell"
        return whole_rows(X, self.columns.names, reason)
