"""Gibbs sampling: draw the missing labels and cells, then the conjugate parameters."""

import numpy as np

from bothways._arrays import Array, Params, row_width, take_columns
from bothways._data.rows import Batch, Row, Sums
from bothways._generative.em import class_probabilities
from bothways._generative.mixture import Product
from bothways._generative.network import Network
from bothways._inference.draws import require_room_for_draws
from bothways._inference.settings import Sampling
from bothways._messages import progress
from bothways._scores import draw_index
from bothways.families._distribution import Distribution

_WARM_UP = 200
_SWEEPS_FOR_ONE_ROW = 10
_MOST_COPIED_CELLS = 2**24


class Gibbs:
    """The rows that are drawn anew in each sweep, and the statistics of the rest."""

    def __init__(self, network: Network, batch: Batch) -> None:
        self.network = network
        latent = (batch.y < 0) | network.partial_rows(batch.X)
        self.settled = network.statistics(batch.take(~latent))
        self.latent = batch.take(latent)

    @property
    def applies(self) -> bool:
        """Whether the rows can be copied out: a row of weight w has w unseen parts of its own."""
        X, _, weight = self.latent
        added = (weight.sum() - len(weight)) * row_width(X)
        return bool((weight % 1 == 0).all() and added <= _MOST_COPIED_CELLS)

    def sample(self, start: Params, sampling: Sampling) -> Params:
        """Run every chain from `start`."""
        require_room_for_draws(sampling.total, start)
        network, rng = self.network, sampling.rng()
        X, y, _ = self.latent.take(
            np.arange(len(self.latent.y)).repeat(self.latent.weight.astype(int))
        )
        weight, unlabelled = np.ones(len(y)), y < 0
        X_unlabelled = X[unlabelled]
        cells = [take_columns(X, block.columns.index) for block in network.blocks]
        partial = [
            np.flatnonzero(b.partial_rows(x)) for b, x in zip(network.blocks, cells, strict=True)
        ]

        def sweep(values: Params) -> Params:
            distribution = network.distribution(values)
            if X_unlabelled.shape[0]:
                y[unlabelled] = draw_index(class_probabilities(distribution, X_unlabelled), rng)
            statistics = []
            for block, (_, part), x, rows in zip(
                network.blocks, distribution.parts, cells, partial, strict=True
            ):
                if rows.size:
                    x = x.copy()
                    x[rows] = part.draw(x[rows], y[rows], rng)
                statistics.append(block.statistics(Batch(x, y, weight)))
            return network.draw(self.settled + Sums(statistics), 1, rng)

        draws = {name: np.empty((sampling.total, *v.shape[1:])) for name, v in start.items()}
        length, values = _WARM_UP + sampling.draws, start
        n_sweeps = sampling.chains * length
        for step in progress(range(n_sweeps), "Gibbs, for gaps or missing labels", n_sweeps):
            chain, position = divmod(step, length)
            values = sweep(values if position else start)
            if position >= _WARM_UP:
                for name, value in values.items():
                    draws[name][chain * sampling.draws + position - _WARM_UP] = value[0]
        return draws


def draw_with_row(
    network: Network, statistics: Sums, predictive: Distribution, row: Row, rng: np.random.Generator
) -> Product:
    """Draw parameters from a conjugate posterior that has seen one more, incomplete row."""
    X, y = row
    y = y if y[0] >= 0 else draw_index(class_probabilities(predictive, X), rng)

    def draw(cells: Array) -> Product:
        pooled = statistics + network.statistics(Batch(cells, y, np.ones(1)))
        return network.distribution(network.draw(pooled, 1, rng))

    distribution = draw(X)
    for _ in range(_SWEEPS_FOR_ONE_ROW if network.partial_rows(X)[0] else 0):
        distribution = draw(distribution.draw(X, y, rng))
    return distribution
