"""The PyMC graph of a generative model: P(y) P(x | y), with what is unseen summed out."""

from typing import Any

import numpy as np
from scipy import sparse

from bothways._arrays import Array, Matrix, take_columns
from bothways._data.rows import Batch
from bothways._generative.network import Network
from bothways._lazy import pm, pt
from bothways._symbolic import Tensor, observe, without_gaps
from bothways.families._block import Block

type Declared = dict[str, Tensor]


def observed_name(block: Block) -> str:
    """Name a block's observed variable: x, or x_gaussian and so on among several."""
    return f"x_{block.columns.stem}" if block.columns.stem else "x"


def declare(network: Network) -> tuple[Any, list[Declared]]:
    """Return a model that holds only the priors, and each block's parameters."""
    with pm.Model(coords=network.coords(), model=None) as model:
        return model, [block.declare() for block in network.blocks]


def build_graph(network: Network, batch: Batch) -> Any:
    """Return the model, with the labelled rows observed and the others as a mixture."""
    model, params = declare(network)
    (classes, *blocks), (class_params, *block_params) = network.blocks, params
    rows = np.flatnonzero(batch.y >= 0)
    X, y, weight = batch.take(batch.y >= 0)
    with model:
        model.add_coord("row", rows)
        label = _observe_classes(classes, class_params, y, weight)
        for block, own in zip(blocks, block_params, strict=True):
            _observe(block, own, label, take_columns(X, block.columns.index), weight)

        if len(rows) < len(batch.y):
            X, _, weight = batch.take(batch.y < 0)
            every = np.arange(len(network.classes))
            log_joint = pm.logp(classes.family.likelihood(class_params, every), every)
            for block, own in zip(blocks, block_params, strict=True):
                log_joint += _under_every_class(block, own, take_columns(X, block.columns.index))
            pm.Potential("unlabelled", (weight * pt.logsumexp(log_joint, axis=1)).sum())
    return model


def _observe_classes(block: Block, params: Declared, y: Array, weight: Array) -> Tensor:
    def distribution(*values: Tensor) -> Tensor:
        return block.family.likelihood(dict(zip(params, values, strict=True)), y)

    if not params:
        params = {"class_probability": pt.as_tensor(block.family.fixed)}
    return observe("y", distribution, list(params.values()), y, ("row",), weight)


def _observe(block: Block, params: Declared, y: Tensor, X: Matrix, weight: Array) -> None:
    if sparse.issparse(X):
        own_class = block.sparse_log_likelihood(params, X)[np.arange(len(weight)), y]
        pm.Potential(observed_name(block), (weight * own_class).sum())
        return
    x, seen = _masked(X)

    def distribution(y: Tensor, *values: Tensor) -> Tensor:
        return block.likelihood(dict(zip(params, values, strict=True)), y, pt.as_tensor(x))

    def log_density(value: Tensor, y: Tensor, *values: Tensor) -> Tensor:
        return block.log_likelihood(dict(zip(params, values, strict=True)), y, value, seen)

    plain = seen is None and not block.has_own_density(X)
    inputs, dims = [y, *params.values()], ("row", block.columns.dim)
    observe(
        observed_name(block), distribution, inputs, x, dims, weight, None if plain else log_density
    )


def _under_every_class(block: Block, params: Declared, X: Matrix) -> Tensor:
    """Return log p(x | y) as (rows, classes)."""
    if sparse.issparse(X):
        return block.sparse_log_likelihood(params, X)
    n_classes = block.columns.n_classes
    x, seen = _masked(X.repeat(n_classes, axis=0))
    y = np.tile(np.arange(n_classes), len(X))
    terms = block.log_likelihood(params, pt.as_tensor(y), pt.as_tensor(x), seen)
    return (terms.sum(1) if terms.ndim == 2 else terms).reshape((len(X), n_classes))


def _masked(X: Array) -> tuple[Array, Array | None]:
    # NaN in `observed` would make PyMC add latent cells, and a mode would then optimise them.
    seen = ~np.isnan(X)
    return (X, None) if seen.all() else (without_gaps(X), seen)
