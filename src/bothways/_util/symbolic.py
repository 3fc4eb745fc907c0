"""PyTensor and PyMC helpers shared by every graph. Importing this module imports PyMC."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from bothways._util.arrays import Array, Matrix, Params, Tensor


def in_float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Build graphs in double precision, whatever the user's `floatX`."""

    @wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with pytensor.config.change_flags(floatX="float64"):
            return function(*arguments, **keywords)

    return wrapped


def interpreted_mode() -> Any:
    """Run a graph on NumPy: ready in a moment, where compiling takes up to minutes."""
    # Fused loops would run in Python, the BLAS and C rewrites go looking for a compiler, and
    # PyTensor 3.4's local_sumsqr2dot fails on batches.
    excluded = "fusion", "inplace", "BlasOpt", "cxx_only", "local_sumsqr2dot"
    return pytensor.compile.mode.Mode("vm", "fast_run").excluding(*excluded)


@in_float64
def interpret(inputs: Sequence[Tensor], outputs: Any, seed: int = 0) -> Any:
    """Turn a graph into a function, without compiling it."""
    with pytensor.config.change_flags(cxx=""):
        return pm.compile(inputs, outputs, seed, mode=interpreted_mode(), on_unused_input="ignore")


def is_proper(model: Any) -> bool:
    """Say whether a model's prior can be drawn from."""
    return not any(rv.owner.op.name in ("flat", "half_flat") for rv in model.free_RVs)


@in_float64
def starting_values(model: Any) -> list[Array]:
    """Return the centre of each prior, unconstrained, in the order of `model.value_vars`."""
    expressions = pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    return [np.asarray(value) for value in interpret([], list(expressions))()]


@in_float64
def evaluate(model: Any, variables: dict[str, Tensor], point: Sequence[Array]) -> Params:
    """Return the values of a model's variables at an unconstrained point, as one draw."""
    function = interpret(model.value_vars, model.replace_rvs_by_values(list(variables.values())))
    return {key: np.array(v)[None] for key, v in zip(variables, function(*point), strict=True)}


@in_float64
def log_densities(model: Any) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Return untransformed values of the free variables, their log priors, and the likelihood."""
    free = {rv: rv.type() for rv in model.free_RVs}
    values = free | {rv: model.rvs_to_values[rv].copy() for rv in model.observed_RVs}
    terms = pm.logprob.conditional_logp(values)
    data = [terms[values[rv]] for rv in model.observed_RVs]
    data += pytensor.graph.clone_replace(list(model.potentials), values)
    priors = [terms[value].sum() for value in free.values()]
    return list(free.values()), priors, sum((term.sum() for term in data), pt.zeros(()))


@in_float64
def over_draws(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Any, Any]:
    """Give the inputs of a graph a leading axis of draws; return new inputs and outputs."""
    batched = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
    replace = dict(zip(inputs, batched, strict=True))
    return batched, pytensor.graph.vectorize_graph(list(outputs), replace)


def matrix_product(X: Matrix, coefficients: Tensor) -> Tensor:
    """Multiply data (rows, columns), dense or sparse, by a tensor (columns, outputs)."""
    if not sparse.issparse(X):
        return pt.dot(X, coefficients)
    entries = X.tocoo()
    products = entries.data[:, None] * coefficients[entries.col]
    return pt.zeros((X.shape[0], coefficients.shape[1]))[entries.row].inc(products)


def observe(
    name: str,
    distribution: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    value: Array,
    dims: tuple[str, ...],
    weight: Array,
    log_density: Callable[..., Tensor] | None = None,
) -> Tensor:
    """Add an observed variable whose density is weighted, or is not the distribution's own.

    Unlike a Potential it stays a random variable, so forward draws and `pm.do` work on it.
    `distribution` takes `inputs`; `log_density` takes the value and then `inputs`.
    """
    plain = distribution(*inputs)
    dtype = value.dtype.name if (value % 1).any() else plain.dtype  # never round the data
    value = value.astype(dtype)
    if log_density is None and (weight == 1).all():
        return pm.modelcontext(None).register_rv(plain, name, observed=value, dims=dims)

    def own_density(x: Tensor, *arguments: Tensor) -> Tensor:
        return pm.logp(distribution(*arguments), x)

    def weighted(x: Tensor, *arguments: Tensor) -> Tensor:
        terms = (log_density or own_density)(x, *arguments)
        return terms * weight.reshape(-1, *[1] * (terms.ndim - 1))

    support = value.ndim - weighted(pt.as_tensor(value), *inputs).ndim
    return pm.CustomDist(
        name,
        *inputs,
        dist=lambda *arguments: distribution(*arguments[:-1]).astype(dtype),
        logp=weighted,
        signature=",".join(["()"] * len(inputs)) + ("->(n)" if support else "->()"),
        observed=value,
        dims=dims,
    )
