"""What can be learnt about a user's family by running its graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._core.factor import Factor
from bothways._core.factors import Factors, distribution_of
from bothways._data.rows import Batch
from bothways._generative.graph import Declared
from bothways._generative.network import Network
from bothways._inference.draws import Draws
from bothways._util.arrays import Params, without_gaps
from bothways._util.messages import listed
from bothways._util.scores import of_class
from bothways._util.symbolic import (
    constant_parameters,
    evaluate,
    in_float64,
    interpret,
    starting_values,
)


@in_float64
def with_read_priors(network: Network) -> Network:
    """Give back its closed form to each subclass whose own prior is conjugate too."""

    def read(factor: Factor) -> Factor:
        if factor.is_conjugate or (form := factor.formulas) is None:
            return factor
        if len(form.dims()) != 1:
            return factor
        with pm.Model(coords=network.coords(), model=None) as model:
            params = factor.declare()
        (key, variable), *others = params.items()
        if others or [key] != list(factor.form.dims()):
            return factor
        found = constant_parameters(model, variable)
        if found is None or (prior := form.read_prior(*found)) is None:
            return factor
        columns = replace(factor.columns, users_prior=prior)
        axes = Draws.of_model(model, {variable.name: found[1][0][None]}).dims[variable.name]
        return replace(factor, columns=columns, arguments={key: variable.name}, axes=axes)

    # Prefixes are chosen again once every factor's own names are known.
    factors = Factors(map(read, network.features))
    if not factors.are_conjugate:
        return replace(network, features=factors)
    return replace(network, features=factors.kept_apart(f.variables() for f in factors))


@in_float64
def inspected(network: Network, batch: Batch) -> Network:
    """Run each prior that has no closed form, to learn its variables and to check it."""
    names = {f.name: f.variables() for f in network.features if f.is_conjugate}

    def inspect(factor: Factor) -> Factor:
        if factor.is_conjugate:
            return factor
        with pm.Model(coords=network.coords(), model=None) as model:
            params = factor.declare()
        names[factor.name], start, rows = (
            set(model.named_vars),
            starting_values(model),
            factor.rows(batch),
        )
        factor = replace(
            factor,
            arguments={key: variable.name for key, variable in params.items()},
            dtypes={key: variable.dtype for key, variable in params.items()},
        )
        _require_support(factor, evaluate(model, {v.name: v for v in params.values()}, start), rows)
        return replace(factor, separable=_factorises(factor, model, params, start, rows))

    factors = Factors(map(inspect, network.features))
    return replace(network, features=factors.kept_apart(names[f.name] for f in factors))


def _require_support(factor: Factor, values: Params, batch: Batch) -> None:
    terms = distribution_of(factor, factor.params(values)).terms(batch.X)[0]
    if (outside := ~np.isfinite(of_class(terms.transpose(2, 0, 1), batch.y)).T).any():
        row, j = np.argwhere(outside)[0]
        columns = [j] if outside.shape[1] > 1 else range(len(factor.columns))
        raise ValueError(
            f"Column {listed(factor.columns.names[j] for j in columns)} holds "
            f"{listed(batch.X[row, list(columns)])}, to which {type(factor.family).__name__} "
            "gives no density at the centre of its prior. Check the likelihood's support."
        )


def _factorises(factor: Factor, model: Any, params: Declared, start: Any, batch: Batch) -> bool:
    """Say whether each column's prior and likelihood depend on its own variables alone."""
    size = len(factor.columns)
    dims = [model.named_vars_to_dims.get(rv.name, ()) for rv in model.free_RVs]
    if model.potentials or any(axes[-1:] != (factor.columns.dim,) for axes in dims):
        return False
    x = without_gaps(batch.X)[: factor.columns.n_classes]
    params = dict(zip(params, model.replace_rvs_by_values(list(params.values())), strict=True))
    likelihood = factor.log_likelihood(params, pt.as_tensor(np.arange(len(x))), x, pt.as_tensor(x))
    densities = [likelihood, *model.logp(sum=False)]
    if [density.ndim for density in densities] != [2, *map(len, dims)]:
        return False

    # Any two columns differ in some bit of their positions, and so get moved apart once.
    function, rng = interpret(model.value_vars, densities), np.random.default_rng(0)
    point = [value + 0.01 * rng.random(value.shape) for value in start]
    bits = np.arange(size) >> np.arange(size.bit_length())[:, None] & 1
    with np.errstate(all="ignore"):
        before = function(*point)
        return all(
            np.array_equal(old[..., ~moved], new[..., ~moved], equal_nan=True)
            for moved in np.vstack([bits == 0, bits == 1])
            for old, new in zip(before, function(*(v + 0.1 * moved for v in point)), strict=True)
        )
