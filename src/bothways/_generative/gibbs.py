"""Gibbs sampling: draw the missing labels and cells, then the conjugate parameters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._core.em import class_probabilities, expected_statistics
from bothways._core.factors import Factors
from bothways._core.product import Product
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch, HeldRows, Row, Sums
from bothways._inference.diagnostics import check_draws
from bothways._inference.draws import Draws, stack
from bothways._inference.settings import Sampling
from bothways._util.arrays import Params, require_room_for_draws, row_width
from bothways._util.messages import progress, warn
from bothways._util.scores import draw_index, of_class

_WARM_UP = 200
_SWEEPS_FOR_ONE_ROW = 10
_MOST_COPIED_CELLS = 2**24
_LEAST_VARIANCE = 1 / 3  # of the drawn statistics, as a share of what it should be
_N_PROBES, _WATCHED = 8, "the log density of a row"


class Gibbs:
    """The rows that are drawn anew in each sweep, and the statistics of the rest."""

    def __init__(self, factors: Factors, batch: Batch) -> None:
        self.factors = factors
        latent = (batch.y < 0) | factors.latent_rows(batch.X)
        self.of_seen_rows = factors.statistics(batch.take(~latent))
        self.latent = batch.take(latent)

    @property
    def is_exact(self) -> bool:
        """Whether the rows can be copied out: a row of weight w has w unseen parts of its own."""
        X, _, weight = self.latent
        added = (weight.sum() - len(weight)) * row_width(X)
        return bool((weight % 1 == 0).all() and added <= _MOST_COPIED_CELLS)

    def _to_draw(self) -> tuple[Batch, float]:
        """Return the rows to draw in each sweep, and their share of the latent weight.

        Rows that cannot be copied out are drawn once, for a part of their weight. The rest is
        averaged as in EM, so that their statistics have the mean and the variance of copies.
        """
        if self.is_exact:
            return self.latent.spelt_out(), 1
        X, y, weight = self.latent
        if (variance := weight @ weight / weight.sum()) < _LEAST_VARIANCE:
            warn(
                "Most of sample_weight lies far below 1, so the posterior is too sure of what gaps "
                "and components hide. Scale sampling weights with bothways.survey_weights."
            )
        drawn = min(variance**-0.5, 1)
        return Batch(X, y.copy(), drawn * weight), drawn

    def sample(self, start: Params, sampling: Sampling) -> Draws:
        """Run every chain from `start`, and check the draws."""
        require_room_for_draws(sampling.total, start)
        factors, rng = self.factors, sampling.rng()
        batch, drawn = self._to_draw()
        X, y, unlabelled = batch.X, batch.y, batch.y < 0
        X_unlabelled, mixed = X[unlabelled], factors.having(Trait.EXCHANGEABLE)
        probes = _probes(self.latent)

        def sweep(distribution: Product) -> Params:
            known = self.of_seen_rows
            if drawn < 1:
                rest = self.latent._replace(weight=(1 - drawn) * self.latent.weight)
                known += HeldRows(rest).sum(partial(expected_statistics, factors, distribution))
            if X_unlabelled.shape[0]:
                y[unlabelled] = draw_index(class_probabilities(distribution, X_unlabelled), rng)
            statistics = factors.drawn_statistics(batch, distribution, rng)
            return factors.update(known + statistics).draw(1, rng)

        length, watched = _WARM_UP + sampling.draws * sampling.thinning, []

        def kept() -> Iterator[Params]:
            for step in progress(range(n := sampling.chains * length), "Gibbs", n):
                if (position := step % length) == 0:
                    distribution = factors.at(start)
                distribution = factors.at(values := sweep(distribution))
                if position >= _WARM_UP and mixed:
                    watched.append(of_class(distribution.log_density(probes.X), probes.y)[0])
                if position >= _WARM_UP and (position - _WARM_UP + 1) % sampling.thinning == 0:
                    yield values

        draws = Draws(stack(kept(), sampling.total), factors.variable_dims(), {}, sampling.chains)
        check_draws(replace(draws, values={_WATCHED: np.array(watched)}) if mixed else draws)
        return draws


def invariants(factors: Factors, draws: Draws, batch: Batch) -> Draws:
    """Return what a mixture is diagnosed on: no order of its components changes a density."""
    X, y, _ = _probes(batch)
    return replace(draws, values={_WATCHED: of_class(factors.at(draws.values).log_density(X), y)})


def _probes(batch: Batch) -> Batch:
    return batch.take(np.unique(np.linspace(0, len(batch.y) - 1, _N_PROBES).astype(int)))


def draw_with_row(factors: Factors, statistics: Sums, row: Row, rng: np.random.Generator) -> Params:
    """Draw parameters from a conjugate posterior that has seen one more, incomplete row."""
    batch = Batch(*row, np.ones(1))
    values = factors.update(statistics + factors.statistics(batch)).draw(1, rng)
    for _ in range(_SWEEPS_FOR_ONE_ROW if factors.latent_rows(batch.X)[0] else 0):
        drawn = factors.drawn_statistics(batch, factors.at(values), rng)
        values = factors.update(statistics + drawn).draw(1, rng)
    return values
