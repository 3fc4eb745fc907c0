"""A family bound to its columns: the unit that graphs and engines are assembled from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from typing import Any, ClassVar, Self

import numpy as np

from bothways._arrays import Array, Matrix, Params
from bothways._data.rows import Batch
from bothways._data.schema import Reading
from bothways._lazy import pm, pt
from bothways._records import record
from bothways._symbolic import Tensor
from bothways.families._distribution import Distribution, whole_rows
from bothways.families._family import Columns, Family
from bothways.families._interpreted import Interpreted
from bothways.families._moments import Moments

type Total = Callable[[Callable[[Batch], Any]], Any]  # adds a function up over all rows


@record("block")
class Block:
    """The general route, which knows a family by its graph alone."""

    family: Any
    columns: Columns
    prefix: str = ""  # of its variables' names, where they would clash with another block's
    arguments: dict[str, str] = field(default_factory=dict)  # variable behind each parameter
    dtypes: dict[str, str] = field(default_factory=dict)  # of the parameters, in the graph
    separable: bool = False  # a graph was found to factorise over columns

    declared_by: ClassVar[type] = Family
    reading: ClassVar[Reading] = Reading.NATIVE
    splits_constants: ClassVar[bool] = True  # constant columns are modelled apart
    has_sparse_formulas: ClassVar[bool] = False
    _types: ClassVar[dict[type, type["Block"]]] = {}

    def __init_subclass__(cls) -> None:
        if "declared_by" in vars(cls):
            Block._types[cls.declared_by] = cls

    @staticmethod
    def type_for(family: Family) -> type["Block"]:
        """Find the block of the nearest built-in ancestor of a family."""
        return next((Block._types[c] for c in type(family).__mro__ if c in Block._types), Block)

    @classmethod
    def bind(cls, family: Any, columns: Columns) -> Self:
        return cls(family, columns)

    @classmethod
    def keeps(cls, family: Any, *methods: str) -> bool:
        """Say whether a family leaves these methods as its built-in ancestor has them."""
        return all(getattr(type(family), m) is getattr(cls.declared_by, m) for m in methods)

    @classmethod
    def takes_sparse(cls, family: Any) -> bool:
        return cls.has_sparse_formulas and cls.keeps(family, "prior", "likelihood")

    @staticmethod
    def threshold(family: Any) -> float:
        """Return the value above which numbers are to be read as 1, or NaN."""
        return np.nan

    @staticmethod
    def pools(family: Any) -> bool:
        """Say whether equal families on several columns are one and the same model."""
        return False

    @property
    def is_conjugate(self) -> bool:
        return False

    @property
    def factorises(self) -> bool:
        """Whether, given all labels, the posterior is independent from column to column."""
        return self.separable

    def with_columns(self, **changes: Any) -> Self:
        return replace(self, columns=replace(self.columns, **changes))

    def prepared(self, total: Total) -> Self:
        """Derive what the prior takes from the data."""
        n_classes = self.columns.n_classes
        return self.with_moments(total(lambda batch: Moments.of_cells(batch, n_classes)))

    def with_moments(self, moments: Moments) -> Self:
        mean, sd, within_variance = moments.summary(self.columns.names)
        return self.with_columns(mean=mean, sd=sd, within_variance=within_variance)

    def coords(self) -> dict[str, Sequence[Hashable]]:
        return {self.columns.dim: self.columns.names}

    def variable(self, name: str) -> str:
        """Return the name that one of this block's variables has in the whole model."""
        return f"{self.prefix}::{name}" if self.prefix else name

    def own(self, values: Params) -> Params:
        """Pick the parameters of `likelihood` from the values of the model's variables."""
        return {
            key: values[self.variable(name)].astype(self.dtypes[key], copy=False)
            for key, name in self.arguments.items()
        }

    def declare(self) -> dict[str, Tensor]:
        """Add the prior to the open model, and return the parameters as named variables."""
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

    def known(self, x: Tensor) -> dict[str, Any]:
        """Return the entries of `params` that come from the data, not from the prior."""
        return {}

    def conditions(self, X: Matrix) -> Array:
        """Return what the density of each row is conditional on: (rows, any)."""
        return np.empty((X.shape[0], 0))

    def templates(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return rows that hold nothing but conditions like those of training."""
        return np.zeros((n_rows, len(self.columns)))

    def review(self, statistics: Any, classes: Sequence[Hashable]) -> None:
        """Warn where the posterior rests on the prior alone."""

    def likelihood(self, params: dict[str, Tensor], y: Tensor, x: Tensor) -> Tensor:
        """Return the family's distribution of rows like `x`."""
        distribution = self.family.likelihood(params | self.known(x), y)
        if distribution.ndim > 2 or distribution.owner is None or distribution.name:
            raise ValueError(
                f"{type(self.family).__name__}.likelihood must return an unnamed distribution "
                "of shape (rows, columns), such as pm.Normal.dist(...)."
            )
        if distribution.ndim == 2 and not any(distribution.type.broadcastable):
            return distribution
        size = (y.shape[0], len(self.columns))[: 2 - getattr(distribution.owner.op, "ndim_supp", 0)]
        return pm.distributions.shape_utils.change_dist_size(distribution, size)

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None = None
    ) -> Tensor:
        """Return the log density of the `seen` cells: (rows, columns) if it goes by cell."""
        distribution = self.likelihood(params, y, x)
        terms = pm.logp(distribution, x.astype(distribution.dtype))
        if seen is None:
            return terms
        if terms.ndim == 1:
            seen = self.whole_rows(np.where(seen, 0.0, np.nan))
        return pt.switch(seen, terms, 0)

    def has_own_density(self, X: Array) -> bool:
        """Say whether the graph needs `log_likelihood` even on complete rows."""
        return False

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        """Return the log density of sparse rows under every class: (rows, classes)."""
        raise NotImplementedError

    def whole_rows(self, X: Matrix) -> Array:
        reason = f"the likelihood of {type(self.family).__name__} does not go cell by cell"
        return whole_rows(X, self.columns.names, reason)

    def distribution(self, params: Params) -> Distribution:
        """Return P(x | y) at each draw of the parameters."""
        return Interpreted(self, params)


class ConjugateBlock(Block, ABC):
    """A faster way to a built-in graph's answers, through sufficient statistics.

    A subclass of the family that overrides `prior` keeps the formulas for the likelihood;
    one that overrides `likelihood` takes the general route throughout.

    Statistics are plain values that add up. Their `with_classes` renumbers the classes, and
    their `partial` is the weight of the rows left out because a gap in them ends conjugacy.
    """

    @classmethod
    def bind(cls, family: Any, columns: Columns) -> Self:
        alpha = getattr(family, "alpha", 0)
        return cls(family, replace(columns, alpha=np.nan if alpha == "auto" else float(alpha)))

    @property
    def keeps_likelihood(self) -> bool:
        return self.keeps(self.family, "likelihood")

    @property
    def is_conjugate(self) -> bool:
        return self.keeps(self.family, "prior", "likelihood")

    @property
    def factorises(self) -> bool:
        return self.pools(self.family) if self.is_conjugate else self.separable

    def prepared(self, total: Total) -> Self:
        block = self if self.is_conjugate else super().prepared(total)
        return block.described(self.rough_statistics(total))

    def rough_statistics(self, total: Total) -> Any:
        """Return statistics good enough for `described`, whatever the gaps."""
        return total(self.statistics)

    def described(self, statistics: Any) -> Self:
        """Derive what the prior takes from the data, given their statistics."""
        return self

    def own(self, values: Params) -> Params:
        if not self.is_conjugate:
            params = super().own(values)
            return self._in_full_shape(params) if self.keeps_likelihood else params
        return {name: values[self.variable(name)] for name in self.dims()}

    def _in_full_shape(self, params: Params) -> Params:
        """Spell out what a user's prior leaves to broadcasting, for the formulas."""
        lengths = {"class": self.columns.n_classes} | {d: len(c) for d, c in self.coords().items()}
        full = {}
        for name, dims in self.dims().items():
            value = np.expand_dims(params[name], tuple(range(1, len(dims) + 2 - params[name].ndim)))
            full[name] = np.broadcast_to(value, (len(value), *(lengths[dim] for dim in dims)))
        return full

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None = None
    ) -> Tensor:
        special = self.marginal_density(params, y, x, seen) if self.keeps_likelihood else None
        return super().log_likelihood(params, y, x, seen) if special is None else special

    def marginal_density(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None
    ) -> Tensor | None:
        """Return the graph of log p(seen cells | y) where `pm.logp` cannot: (rows,)."""
        return None

    def distribution(self, params: Params) -> Distribution:
        return self.formulas(params) if self.keeps_likelihood else Interpreted(self, params)

    def expected_statistics(self, batch: Batch, distribution: Any) -> Any:
        """Return the statistics of labelled rows, averaged over their gaps: EM's E step."""
        return self.statistics(batch)

    def partial_rows(self, X: Matrix) -> Array:
        """Mark the rows that `statistics` must leave out."""
        if not self.joins_columns:
            return np.zeros(X.shape[0], bool)
        gaps = np.isnan(X)
        return gaps.any(1) & ~gaps.all(1)

    @property
    def joins_columns(self) -> bool:
        """Whether a gap beside observed cells ends conjugacy."""
        return False

    def standardised(self, params: Params) -> Params:
        """Return the graph's free variables, which carry no units."""
        return params

    def standardised_dims(self) -> dict[str, tuple[str, ...]]:
        return self.dims()

    @abstractmethod
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Name the parameters and their dimensions."""

    @abstractmethod
    def admits(self, params: Params) -> bool:
        """Say whether the likelihood is defined at these parameters."""

    @abstractmethod
    def formulas(self, params: Params) -> Distribution:
        """Return P(x | y) at each draw of the parameters, in NumPy."""

    @abstractmethod
    def statistics(self, batch: Batch) -> Any:
        """Summarise labelled rows."""

    @abstractmethod
    def gather(self, parts: Sequence[tuple["ConjugateBlock", Any]]) -> Any:
        """Restate for this block the statistics that other blocks hold on its columns."""

    @abstractmethod
    def mode(self, statistics: Any) -> Params:
        """Return the posterior mode."""

    @abstractmethod
    def posterior_mean(self, statistics: Any) -> Params:
        """Return the posterior mean."""

    @abstractmethod
    def draw(self, statistics: Any, n_draws: int, rng: np.random.Generator) -> Params:
        """Draw from the posterior."""

    @abstractmethod
    def log_posterior(self, statistics: Any, params: Params) -> float:
        """Return the posterior's log density of the graph's free variables, at one draw."""

    @abstractmethod
    def predictive(self, statistics: Any) -> Distribution:
        """Return the posterior predictive."""

    @abstractmethod
    def left_out(self, statistics: Any, batch: Batch) -> Array:
        """Return each row's log predictive once its weight is taken out: (classes, rows)."""


def refuse_to_gather(block: Block) -> ValueError:
    """Describe parts of the data that saw different columns of one joint block."""
    return ValueError(
        f"The columns of {block.family!r} ({', '.join(map(repr, block.columns.names[:8]))}) are "
        "modelled together, but a part of the data has gaps in some of them, so the parts' "
        "statistics cannot be pooled. Use fit on all rows."
    )
