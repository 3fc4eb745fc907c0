"""The PyMC graph of a generative model: P(y) P(x | y), with what is unseen summed out."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bothways._data.rows import Batch
from bothways._generative.network import Network
from bothways._util.arrays import Array, Matrix, Tensor, has_gaps, without_gaps
from bothways._util.symbolic import in_float64, observe
from bothways.families._base import SparseDensity
from bothways.families._factor import Factor

type Declared = dict[str, Tensor]


@in_float64
def declare(network: Network) -> tuple[Any, dict[Factor, Declared]]:
    """Return a model that holds only the priors, and each factor's parameters."""
    with pm.Model(coords=network.coords(), model=None) as model:
        return model, network.factors.declare()


@in_float64
def build_graph(network: Network, batch: Batch) -> Any:
    """Return the model, with the labelled rows observed and the others as a mixture."""
    (model, params), classes = declare(network), network.classes
    X, y, weight = batch.take(batch.y >= 0)
    with model:
        model.add_coord("row", np.flatnonzero(batch.y >= 0))
        (probability,) = params[classes].values() or [pt.as_tensor(network.fixed_classes)]
        label, categorical = pt.as_tensor(y), partial(pm.Categorical.dist, shape=y.shape)
        if len(network.labels) > 1:
            label = observe("y", categorical, [probability], y, ("row",), weight)
        for factor in network.features:
            _observe(factor, params[factor], label, factor.cells(X), weight)

        if len(y) < len(batch.y):
            X, _, weight = batch.take(batch.y < 0)
            log_joint = pt.log(probability) + sum(
                _under_every_class(f, params[f], f.cells(X)) for f in network.features
            )
            pm.Potential("unlabelled", (weight * pt.logsumexp(log_joint, axis=1)).sum())
    return model


def _observe(factor: Factor, params: Declared, y: Tensor, X: Matrix, weight: Array) -> None:
    if sparse.issparse(X):
        own_class = _under_every_class(factor, params, X)[np.arange(len(weight)), y]
        pm.Potential(factor.observed_name, (weight * own_class).sum())
        return
    # NaN in `observed` would make PyMC add latent cells, and a mode would then optimise them.
    x = without_gaps(X)

    def distribution(y: Tensor, *values: Tensor) -> Tensor:
        return factor.likelihood(dict(zip(params, values, strict=True)), y, pt.as_tensor(x))

    def log_density(value: Tensor, y: Tensor, *values: Tensor) -> Tensor:
        return factor.log_likelihood(dict(zip(params, values, strict=True)), y, value, X)

    density = log_density if has_gaps(X) or factor.own_density(X) else None
    inputs, dims = [y, *params.values()], ("row", factor.columns.dim)
    observe(factor.observed_name, distribution, inputs, x, dims, weight, density)


def _under_every_class(factor: Factor, params: Declared, X: Matrix) -> Tensor:
    """Return log p(x | y) as (rows, classes)."""
    if sparse.issparse(X) and isinstance(factor.form, SparseDensity):
        return factor.form.sparse_log_likelihood(params, X)
    n_classes = factor.columns.n_classes
    y, X = np.tile(np.arange(n_classes), len(X)), X.repeat(n_classes, axis=0)
    terms = factor.log_likelihood(params, pt.as_tensor(y), pt.as_tensor(without_gaps(X)), X)
    return (terms.sum(1) if terms.ndim == 2 else terms).reshape((-1, n_classes))
