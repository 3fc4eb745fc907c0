"""How a flexible model scores rows that it has not seen, by which its p-values are corrected."""

import operator
from functools import partial, reduce

import numpy as np

from bothways._core.distribution import Distribution
from bothways._core.em import class_probabilities, complete, with_soft_labels
from bothways._core.shortcuts import Trait
from bothways._data.duplicates import Observations, Sample
from bothways._data.rows import HeldRows, Reservoir, Rows
from bothways._generative.network import Network
from bothways._queries.ranks import ScoreTail
from bothways._util.arrays import Array, Params, by_row_blocks

_FOLDS, _FEWEST_SCORED = 4, 100
_MOST_SCORED = 8192  # observations; from so many on, fewer folds are scored


def held_out_scores(network: Network, point: Params, seen: Observations) -> ScoreTail | None:
    """Refit tables, priors and shapes without each fold, and score the fold.

    Edges, cuts and the rows' shares in the components stay as they are. Gaps are drawn first.
    """
    flexible, fitted = network.features.having(Trait.FLEXIBLE), network.factors.at(point)
    if not flexible.are_conjugate or network.features.conditions(seen.batch.X[:1]).size:
        return None
    soft = partial(with_soft_labels, probabilities=partial(class_probabilities, fitted))
    held, rng = _dealt(seen.n_seen), np.random.default_rng(0)
    folds = [
        seen.batch._replace(weight=seen.batch.weight * n / seen.n_seen).take(n > 0) for n in held
    ]
    if not all(len(fold.y) for fold in folds):
        return None
    statistics = [
        HeldRows(soft(fold)).sum(partial(flexible.statistics, current=fitted)) for fold in folds
    ]
    scored = []
    for k in range(min(_FOLDS, int(np.ceil(_FOLDS * _MOST_SCORED / seen.n_seen.sum())))):
        rest = reduce(operator.add, statistics[:k] + statistics[k + 1 :])
        refit = flexible.recalibrated(rest).with_alpha_at_least(1e-3).update(rest).mode()
        model, (X, y, weight) = (
            network.factors.at(point | refit),
            folds[k].take(rng.permutation(len(folds[k].y))[:_MOST_SCORED]),
        )
        X, y = complete(model, rng, X, y)
        joint = by_row_blocks(model.log_density, X, model.cells_per_row)[0]
        for at, constants in flexible.located_constants():
            sample = Sample(seen.batch._replace(X=seen.batch.X[:, at]), seen.n_seen, seen.unit)
            joint -= constants.optimism(X[:, at], sample, held[k])
        scored.append((joint, y, weight))
    joint, y, weight = map(np.hstack, zip(*scored, strict=True))
    return ScoreTail.of(joint, y, weight, min(seen.n_seen.sum(), _MOST_SCORED))


def _dealt(count: Array) -> Array:
    """Deal the rows' observations out in turn, so that duplicates stay together: (folds, rows)."""
    ends = np.append(0, np.ceil(np.minimum(count, 1e9)).cumsum())
    dealt = np.diff((ends + np.arange(_FOLDS)[:, None]) // _FOLDS)
    return dealt / dealt.sum(0) * count


def batch_scores(earlier: Distribution, rows: Rows) -> ScoreTail | None:
    """Score new rows under the fit that has yet to see them, if they are enough."""
    if len((sample := rows.sum(Reservoir.of).batch).y) < _FEWEST_SCORED:
        return None
    X, y, weight = sample.take(np.arange(min(len(sample.y), _MOST_SCORED)))
    X, y = complete(earlier, np.random.default_rng(0), X, y)
    joint = by_row_blocks(earlier.log_density, X, earlier.cells_per_row)[0]
    return ScoreTail.of(joint, y, weight, len(y))
