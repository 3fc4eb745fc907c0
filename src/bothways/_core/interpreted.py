"""P(x | y) for a family that is known by its graph alone. Importing this imports PyMC."""

from functools import cached_property
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import ancestors

from bothways._core.columnwise import Columnwise
from bothways._core.distribution import Distribution, NoTailError
from bothways._core.factor import Factor
from bothways._util.arrays import Array, Params, Tensor, without_gaps
from bothways._util.symbolic import in_float64, interpret, over_draws

_DRAWS_FOR_A_MEAN = 4096


class _Functions:
    """A factor's likelihood as NumPy functions, each built on first use."""

    @in_float64
    def __init__(self, factor: Factor, params: Params) -> None:
        self.params = {
            key: pt.tensor(dtype=value.dtype, shape=value.shape[1:])
            for key, value in params.items()
        }
        self.y, self.x = pt.lvector(), pt.tensor(shape=(None, len(factor.columns)))
        self.rows = factor.likelihood(self.params, self.y, self.x)
        self.terms = factor.log_likelihood(self.params, self.y, np.empty((0, 0)), self.x)
        # PyTensor 3.4 locks a scalar's data late, which breaks earlier functions' views of it.
        for variable in ancestors([self.rows]):
            if isinstance(variable, pt.TensorConstant) and not variable.ndim:
                variable.data.setflags(write=False)

    def _over_draws(self, output: Tensor) -> Any:
        inputs, (batched,) = over_draws([output], list(self.params.values()))
        return interpret([*inputs, self.y, self.x], batched)

    @cached_property
    def score(self) -> Any:
        return self._over_draws(self.terms)

    @cached_property
    def draw(self) -> Any:
        return interpret([*self.params.values(), self.y, self.x], self.rows)

    @cached_property
    @in_float64
    def mean(self) -> Any:
        try:
            return self._over_draws(mean(self.rows))
        except (NotImplementedError, UndefinedMomentException):
            return None

    @cached_property
    @in_float64
    def tails(self) -> Any:
        x = pt.floor(self.x) if self.rows.dtype.startswith(("int", "uint")) else self.x
        return [self._over_draws(tail(self.rows, x)) for tail in (pm.logcdf, pm.logccdf)]


# Kept beside the factors and not in them, so that a fitted model holds no functions.
_FUNCTIONS: WeakKeyDictionary[Any, _Functions] = WeakKeyDictionary()
_LOCK = RLock()  # a PyTensor function keeps its inputs and outputs in storage of its own


class Interpreted(Columnwise):
    """Evaluates the family's own `likelihood`, without compiling it."""

    def __init__(self, factor: Factor, params: Params) -> None:
        with _LOCK:
            if factor not in _FUNCTIONS:
                _FUNCTIONS[factor] = _Functions(factor, params)
        self._factor, self._functions = factor, _FUNCTIONS[factor]
        self._values = [params[key] for key in self._functions.params]
        self._shape = len(self._values[0]), factor.columns.n_classes
        self.by_column = self._functions.terms.ndim == 2
        width = len(factor.columns) ** (1 if self.by_column else 2)
        self.cells_per_row = 4 * self._shape[0] * self._shape[1] * width

    def log_density(self, X: Array) -> Array:
        return self.terms(X).sum(-1)

    def terms(self, X: Array) -> Array:
        seen = ~np.isnan(X) if self.by_column else self._factor.whole_rows(X)[:, None]
        x = without_gaps(X)
        terms = self._for_every_class("score", x)
        if self._functions.rows.dtype.startswith(("int", "uint")):
            fractional = x % 1 != 0  # which PyMC would silently round down
            outside = fractional if self.by_column else fractional.any(1)[:, None]
            terms = np.where(outside, -np.inf, terms)
        return np.where(seen, terms, 0)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        if not self.by_column:
            self._factor.whole_rows(X)
        return np.where(np.isnan(X), self._forward(0, y, self._typical_rows(len(X), rng), rng), X)

    def replicate(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        return self._forward(0, y, np.nan_to_num(X), rng).astype(float)

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        columns, finite = self._factor.columns, np.isfinite(x)
        rows = np.where(finite, x, 0)[:, None].repeat(len(columns), 1)
        try:
            with _LOCK, np.errstate(all="ignore"):
                tail = self._functions.tails[upper](*self._values, y, rows)[..., j]
        except NotImplementedError:
            raise NoTailError(
                f"A range of column {columns.names[j]!r} needs a logcdf, and PyMC has none for "
                f"the likelihood of {type(self._factor.family).__name__}. Give it one, as "
                "pm.CustomDist.dist(..., logcdf=...) does."
            ) from None
        return np.where(finite & ~np.isnan(tail), tail, np.where((x > 0) == upper, -np.inf, 0))

    def _typical_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        if form := self._factor.offered:
            return form.typical_rows(n_rows, rng)
        return np.zeros((n_rows, len(self._factor.columns)))

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        return (Columnwise if self.by_column else Distribution).cell_pvalues(self, X, scores, sizes)

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self._class_means, X)

    @cached_property
    def _class_means(self) -> Array:
        (n_draws, n_classes), rng = self._shape, np.random.default_rng(0)
        each = -(-_DRAWS_FOR_A_MEAN // n_draws)
        with _LOCK:
            has_formula = self._functions.mean is not None
        if has_formula:
            rows = self._for_every_class("mean", self._typical_rows(each, rng))
        else:
            y = np.arange(n_classes).repeat(each)
            x = self._typical_rows(len(y), rng)
            rows = np.stack([self._forward(draw, y, x, rng) for draw in range(n_draws)])
        return rows.reshape(n_draws, n_classes, each, -1).mean(2, keepdims=True)

    def _forward(self, draw: int, y: Array, x: Array, rng: np.random.Generator) -> Array:
        with _LOCK:
            function = self._functions.draw
            generators = [s for s in function.get_shared() if hasattr(s.get_value(), "spawn")]
            pm.pytensorf.reseed_rngs(generators, int(rng.integers(2**32)))
            return function(*(value[draw] for value in self._values), y, x)

    def _for_every_class(self, name: str, x: Array) -> Array:
        n_classes = self._shape[1]
        y = np.arange(n_classes).repeat(len(x))
        with _LOCK, np.errstate(all="ignore"):  # the graph masks what lies outside the support
            result = getattr(self._functions, name)(*self._values, y, np.tile(x, (n_classes, 1)))
        return result.reshape(self._shape[0], n_classes, len(x), -1)
