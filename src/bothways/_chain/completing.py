"""From particles to answers: draws of the unknown cells, weighted completions, and densities.

Answers other than draws meet the same numbers in every row, so that none depends on its
neighbours.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from bothways._chain.importance import Particles, Task, at_random, deduced, sample_particles
from bothways._chain.model import Links
from bothways._queries.simulation import Completions, Precision, refined
from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways._util.messages import progress, warn
from bothways._util.scores import LOG_IMPOSSIBLE, log_sum_exp

_MOST_TRIES, _FEW_ROWS, _MOST_TRIES_OF_FEW = 256, 64, 2**14
_IN_PRODUCTS = 8  # times the tries
_STUCK = 1.4  # proposals' worth
_BLOCK_CELLS = 2 * WORK_CELLS


def warn_of_strays(n_rows: int) -> None:
    """Say how many completed rows break a rule."""
    warn(
        f"For {n_rows:,} rows no completion was found that keeps the rules and the "
        "evidence. Check the cells that are given."
    )


class Drawn(NamedTuple):
    """Completed rows, with marks of those that break a rule, and of those that have not mixed."""

    X: Array
    astray: Array
    stuck: Array
    chains: "_Chains"  # which can go on

    def checked(self) -> Array:
        if n := int(self.astray.sum()):
            warn_of_strays(n)
        elif self.stuck.mean() > 0.1:
            warn(
                f"The draws of {self.stuck.sum():,} of {len(self.X):,} rows have not mixed: their "
                "known cells are improbable, or tell more than the proposals follow. They may miss "
                "some relations; listing such columns first in order helps."
            )
        return self.X


def has_evidence(links: Links, X: Array, task: Task) -> Array:
    """Mark the rows whose particles may differ in weight, other than by breaking a rule."""
    rules, order, cells = links.rules, list(links.order), deduced(links.rules, links.order, X)
    asked, hidden = ~np.isnan(X[:, order]) | np.isin(order, [*task.limited]), ~cells.known[:, order]
    # A formula's result stands for a stretch of the part that is solved for.
    hidden |= (
        np.isnan(X[:, order])
        & ~np.isnan(cells.X[:, order])
        & np.isin(order, [*links.linked])
        & task.scored
    )
    tells = np.isin(order, [*rules.conditional]) & task.gaps_tell & (hidden.cumsum(1) > 1)
    return (np.logical_or.accumulate(hidden, 1) & (asked | tells)).any(1)


def draw(
    links: Links,
    X: Array,
    task: Task,
    rng: np.random.Generator,
    n_tries: int,
    *,
    insists: bool = True,
    start: Array | None = None,
) -> Drawn:
    """Complete rows by independence Metropolis. If it `insists`, it goes on while rules break.

    Rows with as many gaps go on together until they have had a few proposals' worth: a row that
    stopped by its own weights would be biased. From earlier completions as a `start`, fewer do.
    """
    weighed = has_evidence(links, X, task)
    chains = _Chains(links, X, task._replace(rough=task.rough or not weighed.any()), rng)
    n_gaps, tried = np.isnan(X[:, links.order]).sum(1), n_tries
    if start is not None:
        chains.advance(np.flatnonzero(weighed), 1, held=start)
    chains.advance(np.flatnonzero(weighed), n_tries)
    chains.advance(np.flatnonzero(~weighed & (n_gaps > 0)), 1)
    if task.gaps_tell:  # proposals follow lines, and so need longer where a product has a say
        is_curved = weighed & np.isnan(X[:, links.in_products]).any(1)
        chains.advance(np.flatnonzero(is_curved), _IN_PRODUCTS * n_tries)
    usual = np.full(n_gaps.max(initial=0) + 1, np.inf)
    while tried < (_MOST_TRIES_OF_FEW if 0 < chains.astray.sum() < _FEW_ROWS else _MOST_TRIES):
        size = np.bincount(n_gaps, weighed)
        usual = np.bincount(n_gaps, chains.worth * weighed) / size.clip(1)
        # Tries are doubled while they are worth well under their number: longer, if rows are few.
        is_slow = (usual < n_tries / 2.5) & (tried < np.where(size < _FEW_ROWS, 64, 8) * n_tries)
        pending = np.flatnonzero((chains.astray & insists) | (weighed & is_slow[n_gaps]))
        if not pending.size:
            break
        chains.advance(pending, tried)
        tried *= 2
    return Drawn(chains.X, chains.astray, weighed & (usual[n_gaps] < _STUCK), chains)


def metropolis(log_weight: Array, current: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Try proposals (tries, chains) in turn. Return the last one taken, or -1; and its weight."""
    chosen, current = np.full(len(current), -1), current.copy()
    for k, bar in enumerate(log_weight + rng.standard_exponential(log_weight.shape)):
        moves = bar >= current
        chosen[moves], current[moves] = k, log_weight[k, moves]
    return chosen, current


class _Chains:
    """One for each row. Its `worth` is the sum of its proposals' weights over the largest."""

    def __init__(self, links: Links, X: Array, task: Task, rng: np.random.Generator) -> None:
        self.X, self.astray, self._rng = X.copy(), np.zeros(len(X), bool), rng
        self._current, self._total, self._peak = np.full((3, len(X)), LOG_IMPOSSIBLE)
        self._task = task
        self._particles = partial(_particles, links, X, uniforms=lambda _: at_random(rng))

    @property
    def worth(self) -> Array:
        return np.exp(self._total - self._peak)

    def advance(self, rows: Array, count: int, held: Array | None = None) -> None:
        for some, particles in self._particles(rows, count, self._task._replace(held=held)):
            log_weight = np.maximum(particles.log_weight.reshape(count, -1), LOG_IMPOSSIBLE)
            chosen, current = metropolis(log_weight, self._current[some], self._rng)
            at = (chosen * len(some) + np.arange(len(some)))[moved := chosen >= 0]
            self.X[some[moved]], self.astray[some[moved]] = particles.X[at], particles.astray[at]
            self._current[some], self._peak[some] = (
                current,
                np.maximum(self._peak[some], log_weight.max(0)),
            )
            self._total[some] = np.logaddexp(self._total[some], log_sum_exp(log_weight, 0))


def _particles(
    links: Links, X: Array, rows: Array, count: int, task: Task, uniforms: Callable
) -> Iterator[tuple[Array, Particles]]:
    """Give each row `count` particles, a block of rows at a time."""
    blocks = list(row_blocks(len(rows), count * links.cells_per_row, _BLOCK_CELLS))
    for block in progress(blocks, "Completing rows", len(blocks)):
        own = task._replace(held=None if task.held is None else task.held[rows[block]])
        yield (
            (some := rows[block]),
            sample_particles(links, X[some], own, uniforms(len(some)), count),
        )


@lru_cache(8)
def _shared_numbers(n_columns: int, seed: int, first: int, count: int) -> Array:
    """Return a stretch of a scrambled Sobol sequence: (columns, 2, count)."""
    sequence = qmc.Sobol(2 * n_columns, rng=seed)
    sequence = sequence.fast_forward(first) if first else sequence
    return sequence.random(count).T.reshape(2, n_columns, count).swapaxes(0, 1)


def common_particles(
    links: Links, X: Array, rows: Array, task: Task, seed: int, first: int, count: int
) -> Iterator[tuple[Array, Particles]]:
    """Sample with the same numbers for every row. Their arrays lead with (count, rows)."""
    numbers = _shared_numbers(len(links.order), seed, first, count)

    def uniforms(n_rows: int) -> Callable[[int, Array], Array]:
        return lambda j, at: numbers[links.place[j]][:, at // n_rows]

    for some, particles in _particles(links, X, rows, count, task, uniforms):
        yield some, Particles(*(v.reshape(count, len(some), *v.shape[1:]) for v in particles))


def completions(
    links: Links, X: Array, task: Task, seed: int, rows: Array, first: int, count: int
) -> Iterator[Completions]:
    """Give common particles as weighted completions."""
    for some, found in common_particles(links, X, rows, task, seed, first, count):
        yield Completions(some, found.X, found.log_weight, found.astray)


def log_density(
    links: Links, X: Array, task: Task, seed: int, precision: Precision
) -> tuple[Array, Array]:
    """Return the log density of each row's known cells and of the region, with its error."""
    task, found, errors = task._replace(whole=False, scored=True), *np.zeros((2, len(X)))

    def weights(rows: Array, first: int, count: int) -> Iterator[Completions]:
        each = completions(links, X, task, seed, rows, first, count)
        return (part._replace(cells=part.cells[..., :0]) for part in each)

    # A gap that no link fills may still be known, if rules derive it or it does not apply.
    is_simulated = has_evidence(links, X, task) | (
        np.isnan(X[:, links.order]).any(1) & (links.log_kept < 0)
    )
    for rows, own in (~is_simulated, Precision(0, 1, 1)), (is_simulated, precision):
        for part, error in refined(
            weights, np.flatnonzero(rows), 1, own, Completions.error_of_mass
        ):
            found[part.rows], errors[part.rows] = part.log_mass(), error
    return found, errors * is_simulated
