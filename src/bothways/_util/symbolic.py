"""PyTensor and PyMC helpers shared by every graph. Importing this module imports PyMC."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from bothways._util.arrays import Array, Matrix, Params, Tensor, without_gaps

_LIBRARIES = "pytensor.tensor.random.", "pymc.distributions.continuous"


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
def interpret(inputs: Sequence[Tensor], outputs: Any, seed: int = 0, *, once: bool = False) -> Any:
    """Turn a graph into a function, without compiling it; nor rewriting it, if it runs `once`."""
    mode = pytensor.compile.mode.Mode("vm", "merge") if once else interpreted_mode()
    with pytensor.config.change_flags(cxx=""):
        return pm.compile(inputs, outputs, seed, mode=mode, on_unused_input="ignore")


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
    return [np.asarray(value) for value in interpret([], list(expressions), once=True)()]


@in_float64
def evaluate(model: Any, variables: dict[str, Tensor], point: Sequence[Array]) -> Params:
    """Return the values of a model's variables at an unconstrained point, as one draw."""
    outputs = model.replace_rvs_by_values(list(variables.values()))
    function = interpret(model.value_vars, outputs, once=True)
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


def row_weights(weight: Array, dim: str = "row") -> Tensor | None:
    """Add the rows' weights to the open model, unless all are 1."""
    return None if (weight == 1).all() else pm.Data(f"{dim}_weight", weight * 1.0, dims=dim)


def rows_with_gaps(name: str, X: Array, dims: tuple[str, ...]) -> tuple[Tensor, Tensor | None]:
    """Add rows to the open model, with a mask of the cells that are seen if some are not."""
    rows, gaps = pm.Data(name, without_gaps(X), dims=dims), np.isnan(X)
    if not gaps.any():
        return rows, None
    # Given NaN at first, PyMC would refuse it, or else add latent cells for a mode to optimise.
    rows.set_value(X.copy())
    return rows, pm.Data(f"{name.removesuffix('_observed')}_seen", 1.0 - gaps, dims=dims)


def harmless(rows: Tensor, seen: Tensor | None, like: Array) -> tuple[Tensor, Tensor | None]:
    """Put a possible value in each gap, so that a masked density has a finite gradient."""
    if seen is None:
        return rows, None
    seen = pt.neq(seen, 0) & ~pt.isnan(rows)
    return pt.switch(seen, rows, without_gaps(like)[np.isnan(like).sum(1).argmin()]), seen


def observe(
    name: str,
    distribution: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    value: Tensor,
    dims: tuple[str, ...],
    weight: Tensor | None,
    log_density: Callable[..., Tensor] | None = None,
    label: str | None = None,
) -> Tensor:
    """Add an observed variable whose density is weighted, or is not the distribution's own.

    Unlike a Potential it stays a random variable, so forward draws and `pm.do` work on it.
    `distribution` takes `inputs`; `log_density` takes the value and then `inputs`.
    """
    plain, n_inputs = distribution(*inputs), len(inputs)
    if log_density is None and weight is None:
        return pm.modelcontext(None).register_rv(plain, name, observed=value, dims=dims)

    def weighted(x: Tensor, *arguments: Tensor) -> Tensor:
        parameters = arguments[:n_inputs]
        terms = (
            log_density(x, *parameters) if log_density else pm.logp(distribution(*parameters), x)
        )
        return terms if weight is None else (terms.T * arguments[-1]).T

    arguments = [*inputs, *([] if weight is None else [weight])]
    dtype = value.dtype if value.dtype == "float64" else plain.dtype
    support = value.ndim - weighted(value, *arguments).ndim
    return pm.CustomDist(
        name,
        *arguments,
        dist=lambda *values: distribution(*values[:n_inputs]).astype(dtype),
        logp=weighted,
        signature=",".join(["()"] * len(arguments)) + ("->(n)" if support else "->()"),
        class_name="Weighted" * (weight is not None) + (label or distribution_name(plain, name)),
        observed=value,
        dims=dims,
    )


def distribution_name(distribution: Tensor, otherwise: str) -> str:
    """Return the name that PyMC prints for a distribution."""
    return getattr(distribution.owner.op, "_print_name", [otherwise])[0]


def constant_parameters(model: Any, variable: Tensor) -> tuple[str, list[Array]] | None:
    """Return a variable's distribution and its parameters, if it is all that a model holds."""
    if list(model.named_vars.values()) != [variable] or model.free_RVs != [variable]:
        return None
    op = variable.owner.op
    if not isinstance(op, pt.random.op.RandomVariable) or not type(op).__module__.startswith(
        _LIBRARIES
    ):
        return None
    parameters = op.dist_params(variable.owner)
    if any(
        isinstance(v.type, pt.random.type.RandomType) for v in pytensor.graph.ancestors(parameters)
    ):
        return None
    shape, *values = interpret([], [variable.shape, *parameters])()
    return op.name, [np.broadcast_to(value, shape).astype(float) for value in values]


def checked_levels(x: Tensor, sizes: Array, seen: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return codes that are safe to index by, and -inf for each row with one that is no level."""
    codes = pt.clip(x, 0, np.maximum(sizes - 1, 0)).astype("int64")
    wrong = pt.neq(codes, x) & (sizes > 0)
    return codes, pt.switch((wrong if seen is None else wrong & seen).any(1), -np.inf, 0.0)
