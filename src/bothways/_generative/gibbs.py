"""Gibbs sampling: draw the missing labels and cells, then the conjugate parameters."""

import numpy as np

from bothways._data.rows import Batch, Row, Sums
from bothways._generative.em import class_probabilities
from bothways._inference.draws import require_room_for_draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Params, row_width
from bothways._util.messages import progress
from bothways._util.scores import draw_index
from bothways.families._product import Factors

_WARM_UP = 200
_SWEEPS_FOR_ONE_ROW = 10
_MOST_COPIED_CELLS = 2**24


class Gibbs:
    """The rows that are drawn anew in each sweep, and the statistics of the rest."""

    def __init__(self, factors: Factors, batch: Batch) -> None:
        self.factors = factors
        latent = (batch.y < 0) | factors.latent_rows(batch.X)
        self.settled = factors.statistics(batch.take(~latent))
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
        factors, rng = self.factors, sampling.rng()
        X, y, _ = self.latent.take(
            np.arange(len(self.latent.y)).repeat(self.latent.weight.astype(int))
        )
        weight, unlabelled = np.ones(len(y)), y < 0
        X_unlabelled = X[unlabelled]
        cells = {factor: factor.cells(X) for factor in factors}
        latent = {factor: np.flatnonzero(factor.form.latent_rows(x)) for factor, x in cells.items()}

        def sweep(values: Params) -> Params:
            distribution, statistics = factors.at(values), Sums()
            if X_unlabelled.shape[0]:
                y[unlabelled] = draw_index(class_probabilities(distribution, X_unlabelled), rng)
            for factor, part in distribution.parts.items():
                x, rows = cells[factor], latent[factor]
                if rows.size:
                    x = x.copy()
                    x[rows] = part.draw(x[rows], y[rows], rng)
                statistics[factor.name] = factor.form.statistics(Batch(x, y, weight))
            return factors.update(self.settled + statistics).draw(1, rng)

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


def draw_with_row(factors: Factors, statistics: Sums, row: Row, rng: np.random.Generator) -> Params:
    """Draw parameters from a conjugate posterior that has seen one more, incomplete row."""

    def draw(cells: Array) -> Params:
        pooled = statistics + factors.statistics(Batch(cells, y, np.ones(1)))
        return factors.update(pooled).draw(1, rng)

    X, y = row
    values = draw(X)
    for _ in range(_SWEEPS_FOR_ONE_ROW if factors.latent_rows(X)[0] else 0):
        values = draw(factors.at(values).draw(X, y, rng))
    return values
