"""The PyMC graph of a generative model: P(y) P(x | y), with what is unseen summed out."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from bothways._core.factor import Factor
from bothways._data.rows import Batch
from bothways._generative.network import Network
from bothways._util.arrays import Matrix, Tensor, without_gaps
from bothways._util.symbolic import (
    distribution_name,
    harmless,
    in_float64,
    observe,
    row_weights,
    rows_with_gaps,
)

_UNLABELLED = "unlabelled_row"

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
        weights, label = row_weights(weight), pt.zeros((model.dim_lengths["row"],), "int64")
        if len(network.labels) > 1:
            labels, inputs = pm.Data("y_observed", y, dims="row"), [probability, label.shape[0]]
            label = observe("y", _classes, inputs, labels, ("row",), weights)
        for factor in network.features:
            _observe(factor, params[factor], label, factor.cells(X), weights)
        if len(y) < len(batch.y):
            X, _, weight = batch.take(batch.y < 0)
            model.add_coord(_UNLABELLED, np.flatnonzero(batch.y < 0))
            log_joint = pt.log(probability) + sum(
                _under_every_class(f, params[f], f.cells(X)) for f in network.features
            )
            terms = _weighted(pt.logsumexp(log_joint, axis=1), row_weights(weight, _UNLABELLED))
            pm.Potential("unlabelled", terms.sum())
    return model


def _classes(probability: Tensor, n_rows: Tensor) -> Tensor:
    return pm.Categorical.dist(probability, shape=(n_rows,))


def _weighted(terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else terms * weight


def _observe(factor: Factor, params: Declared, y: Tensor, X: Matrix, weight: Tensor | None) -> None:
    name, dims = factor.observed_name, ("row", factor.columns.dim)
    if sparse.issparse(X):
        own_class = _under_every_class(factor, params, X)[np.arange(X.shape[0]), y]
        pm.Potential(name, _weighted(own_class, weight).sum())
        return
    whole = not (X % 1).any() and np.abs(X).max() < 2**31  # PyMC holds integers in 32 bits
    plain = factor.likelihood(params, y, pt.as_tensor(without_gaps(X)))
    rows, seen = rows_with_gaps(f"{name}_observed", X.astype(plain.dtype) if whole else X, dims)
    # Only a likelihood that takes something of each row as given has the rows for an input.
    data = {"seen": seen} if seen is not None else {}
    data |= {"rows": rows} if factor.takes_rows(X) else {}

    def read(*values: Tensor) -> tuple[Declared, Declared]:
        named = zip(params, values, strict=False), zip(data, values[len(params) :], strict=True)
        return dict(named[0]), dict(named[1])

    def distribution(y: Tensor, *values: Tensor) -> Tensor:
        parameters, cells = read(*values)
        if "rows" not in cells:
            return factor.likelihood(parameters, y, pt.as_tensor(X[:1]))
        return factor.likelihood(parameters, y, harmless(cells["rows"], cells.get("seen"), X)[0])

    def log_density(value: Tensor, y: Tensor, *values: Tensor) -> Tensor:
        parameters, cells = read(*values)
        return factor.log_likelihood(parameters, y, X, *harmless(value, cells.get("seen"), X))

    density = log_density if seen is not None or factor.written_density(X) else None
    label = "Masked" * (seen is not None) + distribution_name(plain, type(factor.family).__name__)
    observe(
        name,
        distribution,
        [y, *params.values(), *data.values()],
        rows,
        dims,
        weight,
        density,
        label,
    )


def _under_every_class(factor: Factor, params: Declared, X: Matrix) -> Tensor:
    """Return log p(x | y) as (rows, classes)."""
    if sparse.issparse(X) and (terms := factor.form.sparse_log_likelihood(params, X)) is not None:
        return terms
    n_classes, dims = factor.columns.n_classes, (_UNLABELLED, factor.columns.dim)
    x, seen = harmless(*rows_with_gaps(f"{factor.observed_name}_unlabelled", X, dims), X)
    y = pt.arange(x.shape[0] * n_classes) % n_classes
    each = partial(pt.repeat, repeats=n_classes, axis=0)
    terms = factor.log_likelihood(params, y, X, each(x), None if seen is None else each(seen))
    return (terms.sum(1) if terms.ndim == 2 else terms).reshape((-1, n_classes))
