"""EM for the mode, where gaps or missing labels end conjugacy."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._arrays import Array, Matrix, Params
from bothways._data.rows import Batch, Rows, Sums
from bothways._generative.mixture import Product
from bothways._generative.network import Network, columns_of
from bothways._messages import progress, warn
from bothways._scores import softmax
from bothways.families._distribution import Distribution

_MAX_ITERATIONS = 5000
_TOLERANCE, _ROUGH_TOLERANCE = 1e-8, 1e-4
_ROUNDING, _PATIENCE = 1e-5, 60  # changes so small, and no smaller for so long, are rounding error
_SETTLED = 1e-2  # while steps are longer, a leap might land under another mode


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


def find_mode(network: Network, rows: Rows) -> Params:
    """Climb from the labelled rows' answer to a mode, and warn if it is not reached."""
    values, converged = _climb(network, rows, _TOLERANCE, _Leaps(network))
    if not converged:
        warn(f"EM did not converge in {_MAX_ITERATIONS:,} iterations.", ConvergenceWarning)
    return values


def rough_mode(network: Network, rows: Rows) -> Params:
    """Find a place to start from. An alpha below zero has no mode, and is lifted."""
    # Priors are derived from it, so it takes no leaps: their length depends on column order.
    return _climb(network.with_alpha_at_least(0), rows, _ROUGH_TOLERANCE, lambda values: values)[0]


def _climb(
    network: Network, rows: Rows, tolerance: float, advance: Callable[[Params], Params]
) -> tuple[Params, bool]:
    # A start on the boundary, as maximum likelihood can be, is one that EM never leaves.
    smoothed = network.with_alpha_at_least(1)
    values = smoothed.mode(rows.sum(lambda batch: network.statistics(batch.take(batch.y >= 0))))
    least, when = np.inf, 0
    for step in progress(range(_MAX_ITERATIONS), "EM, for gaps or missing labels"):
        start = advance(values)
        values = network.mode(rows.sum(partial(_expect, network, network.distribution(start))))
        change = _change(_position(network, start), _position(network, values))
        least, when = min((least, when), (change, step))
        if change < tolerance or (change < _ROUNDING and step > when + _PATIENCE):
            return values, True
    return values, False


class _Leaps:
    """Extrapolate from every three successive EM steps: Varadhan and Roland's SQUAREM.

    EM crawls where gaps hide most of what there is to know of a parameter.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.longest = network, 4.0
        self.path: list[Params] = []

    def __call__(self, values: Params) -> Params:
        self.path.append(values)
        if len(self.path) < 3:
            return values
        path, self.path = self.path, []
        first, second, third = (_position(self.network, point) for point in path)
        if _change(second, third) > _SETTLED:
            self.longest = max(4.0, self.longest / 4)
            return values
        speed, bend = np.linalg.norm([second - first, third - 2 * second + first], axis=1)
        length = min(speed / max(bend, 1e-300), self.longest)
        self.longest *= 4 if length == self.longest else 1
        while length > 1.1:
            shares = (1 - length) ** 2, 2 * length * (1 - length), length**2
            leap = {name: np.stack([p[name] for p in path], -1) @ shares for name in values}
            if self.network.admits(leap):
                return leap
            length = (length + 1) / 2
        return values


def _expect(network: Network, distribution: Product, batch: Batch) -> Sums:
    batch = with_soft_labels(batch, partial(class_probabilities, distribution))
    return Sums(
        block.expected_statistics(columns_of(block, batch), part)
        for block, (_, part) in zip(network.blocks, distribution.parts, strict=True)
    )


def _change(before: Array, after: Array) -> float:
    return (np.abs(after - before) / (1 + np.abs(after))).max(initial=0)


def _position(network: Network, values: Params) -> Array:
    return np.concatenate([[], *(v.ravel() for v in network.standardised(values).values())])
