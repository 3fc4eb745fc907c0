"""EM for the mode, where gaps or missing labels end conjugacy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bothways._arrays import Array, Matrix, Params
from bothways._data.rows import Batch, Rows, Sums
from bothways._generative.mixture import Product
from bothways._generative.network import Network, columns_of
from bothways._messages import progress
from bothways._scores import softmax
from bothways.families._distribution import Distribution

MAX_ITERATIONS = 5000
_TOLERANCE = 1e-8
_ROUNDING = 1e-5  # changes below it that have stopped shrinking are rounding error


def with_soft_labels(batch: Batch, probabilities: Callable[[Matrix], Array]) -> Batch:
    """Share each unlabelled row among the classes, by `probabilities` (classes, rows)."""
    if not (unlabelled := np.flatnonzero(batch.y < 0)).size:
        return batch
    labelled = np.flatnonzero(batch.y >= 0)
    share = probabilities(batch.X[unlabelled])
    y, which = np.nonzero(share > 1e-16)
    return Batch(
        batch.X[np.concatenate([labelled, unlabelled[which]])],
        np.concatenate([batch.y[labelled], y]),
        np.concatenate([batch.weight[labelled], batch.weight[unlabelled[which]] * share[y, which]]),
    )


def class_probabilities(distribution: Distribution, X: Matrix) -> Array:
    """Return P(y | x) as (classes, rows), under the first draw."""
    return softmax(distribution.discriminants(X)[0])


def run_em(network: Network, rows: Rows, tolerance: float = _TOLERANCE) -> tuple[Params, bool]:
    """Climb from the labelled rows' answer to a mode; also say whether it converged."""
    # A start on the boundary, as maximum likelihood can be, is one that EM never leaves.
    smoothed = network.with_alpha_at_least(1)
    values = smoothed.mode(rows.sum(lambda batch: network.statistics(batch.take(batch.y >= 0))))
    position, last_change = _position(network, values), np.inf
    for _ in progress(range(MAX_ITERATIONS), "EM"):
        values = network.mode(rows.sum(partial(_expect, network, network.distribution(values))))
        previous, position = position, _position(network, values)
        change = (np.abs(position - previous) / (1 + np.abs(position))).max(initial=0)
        if change < tolerance or last_change <= change < _ROUNDING:
            return values, True
        last_change = change
    return values, False


def _expect(network: Network, distribution: Product, batch: Batch) -> Sums:
    batch = with_soft_labels(batch, partial(class_probabilities, distribution))
    return Sums(
        block.expected_statistics(columns_of(block, batch), part)
        for block, (_, part) in zip(network.blocks, distribution.parts, strict=True)
    )


def _position(network: Network, values: Params) -> Array:
    return np.concatenate([[], *(v.ravel() for v in network.standardised(values).values())])
