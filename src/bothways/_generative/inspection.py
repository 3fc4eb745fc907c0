"""What can be learnt about a user's family by running its graph."""

from dataclasses import replace
from typing import Any

import numpy as np

from bothways._arrays import Params
from bothways._data.rows import Batch
from bothways._generative.graph import Declared
from bothways._generative.layout import keep_names_apart
from bothways._generative.network import Network, columns_of
from bothways._lazy import pm, pt
from bothways._messages import listed
from bothways._scores import of_class
from bothways._symbolic import interpret, starting_values, without_gaps
from bothways.families._block import Block


def inspected(network: Network, batch: Batch) -> Network:
    """Run each prior once, to learn its variables and to check it against the data."""
    blocks, names = [], []
    for block in network.blocks:
        with pm.Model(coords=network.coords(), model=None) as model:
            params = block.declare()
        names.append(set(model.named_vars))
        if not block.is_conjugate:
            block = _inspect(block, model, params, columns_of(block, batch))
        blocks.append(block)
    return keep_names_apart(network.with_blocks(blocks), names)


def _inspect(block: Block, model: Any, params: Declared, batch: Batch) -> Block:
    start = starting_values(model)
    unconstrained = dict(
        zip(params, model.replace_rvs_by_values(list(params.values())), strict=True)
    )
    centre = interpret(model.value_vars, list(unconstrained.values()))(*start)
    _require_support(
        block, {k: np.array(v)[None] for k, v in zip(params, centre, strict=True)}, batch
    )
    arguments = {key: variable.name for key, variable in params.items()}
    dtypes = {key: variable.dtype for key, variable in params.items()}
    separable = _factorises(block, model, unconstrained, start, batch)
    return replace(block, arguments=arguments, dtypes=dtypes, separable=separable)


def _require_support(block: Block, params: Params, batch: Batch) -> None:
    terms = block.distribution(params).terms(batch.X)[0]
    if (outside := ~np.isfinite(of_class(terms.transpose(2, 0, 1), batch.y)).T).any():
        row, j = np.argwhere(outside)[0]
        columns = [j] if outside.shape[1] > 1 else range(len(block.columns))
        raise ValueError(
            f"Column {listed(block.columns.names[j] for j in columns)} holds "
            f"{listed(batch.X[row, list(columns)])}, to which {type(block.family).__name__} "
            "gives no density at the centre of its prior. Check the likelihood's support."
        )


def _factorises(block: Block, model: Any, params: Declared, start: Any, batch: Batch) -> bool:
    """Say whether each column's prior and likelihood depend on its own variables alone."""
    size = len(block.columns)
    dims = [model.named_vars_to_dims.get(rv.name, ()) for rv in model.free_RVs]
    if model.potentials or any(own[-1:] != (block.columns.dim,) for own in dims):
        return False
    x = without_gaps(batch.X)[: block.columns.n_classes]
    likelihood = block.log_likelihood(params, pt.as_tensor(np.arange(len(x))), pt.as_tensor(x))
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
