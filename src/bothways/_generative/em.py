"""EM for the mode, where gaps or missing labels end conjugacy."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._data.rows import RESERVOIR_ROWS, Batch, Rows, Sums
from bothways._util.arrays import Array, Matrix, Params
from bothways._util.messages import progress, warn
from bothways._util.scores import softmax
from bothways.families._base import Conjugate
from bothways.families._distribution import Predictive
from bothways.families._optional import Exchangeable
from bothways.families._product import Factors, Product

_MAX_ITERATIONS = 5000
_TOLERANCE, _ROUGH_TOLERANCE = 1e-8, 1e-4
_ROUNDING, _PATIENCE = 1e-5, 60  # changes so small, and no smaller for so long, are rounding error
# Without a prior, long steps that gain so few nats are heading for a boundary, and never arrive.
_DRIFT_STEPS, _DRIFT_GAIN = 300, 0.05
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


def class_probabilities(distribution: Predictive, X: Matrix) -> Array:
    """Return P(y | x) as (classes, rows), under the first draw."""
    return softmax(distribution.discriminants(X)[0])


def find_mode(factors: Factors, rows: Rows, *, start: Params | None = None) -> tuple[Params, Sums]:
    """Climb to a mode, and warn if it is not reached. Also return the expected statistics.

    A mixture stops at its own, looser tolerance, unless it goes on from a `start`.
    """
    values, statistics, converged = _climb(factors, rows, _TOLERANCE, _Leaps(), start)
    if not converged:
        warn(
            "EM did not converge: the rows say too little of some parameters, as where gaps hide "
            "a nearly singular covariance. Use alpha='auto', or a larger alpha.",
            ConvergenceWarning,
        )
    return values, statistics


def rough_mode(factors: Factors, rows: Rows) -> Params:
    """Find a place to start from. An alpha below zero has no mode, and is lifted."""
    # Priors are derived from it, so it takes no leaps: their length depends on column order.
    return _climb(factors.with_alpha_at_least(0), rows, _ROUGH_TOLERANCE, None, None)[0]


def _climb(
    factors: Factors, rows: Rows, tolerance: float, leaps: "_Leaps | None", start: Params | None
) -> tuple[Params, Sums, bool]:
    # A start on the boundary, as maximum likelihood can be, is one that EM never leaves.
    labelled = rows.sum(lambda batch: factors.statistics(batch.take(batch.y >= 0)))
    values, least_gain = factors.with_alpha_at_least(1).update(labelled).mode(), 0.0
    for factor in factors:
        pilot = factor.qualified(factor.columns.start)
        if isinstance(factor.form, Exchangeable):
            least_gain += factor.form.tolerance**2 * sum(v.size for v in pilot.values()) / 2
        # Where rows are unlabelled, another family's pilot has only guessed at their classes.
        if isinstance(factor.form, Exchangeable) or all(len(f.columns) for f in factors):
            values |= pilot
    if start:
        values, least_gain = start, 0
    if least_gain:  # past the pilot's rows it is a gain for each row, so that time stays linear
        least_gain *= max(rows.sum(lambda batch: batch.weight.sum()) / RESERVOIR_ROWS, 1)
    flat = any(len(factor.columns) and factor.columns.first_alpha == 0 for factor in factors)
    position, least, when = _position(factors, values), np.inf, 0
    for step in progress(range(_MAX_ITERATIONS), "EM"):
        statistics = rows.sum(partial(_expect, factors, factors.at(values)))
        posterior, last, before = factors.update(statistics), values, position
        values = posterior.mode()
        change = _change(before, position := _position(factors, values))
        least, when = min((least, when), (change, step))
        adrift = flat and step >= _DRIFT_STEPS and least > _SETTLED / 10
        gain = (
            posterior.log_density(values) - posterior.log_density(last)
            if least_gain or adrift
            else np.inf
        )
        if adrift and least_gain <= gain < _DRIFT_GAIN:
            break
        if (
            gain < least_gain
            or change < tolerance
            or (change < _ROUNDING and step > when + _PATIENCE)
        ):
            return values, statistics, True
        if leaps and (leap := leaps(values, position, posterior)):
            values, position = leap, _position(factors, leap)
    return values, statistics, False


class _Leaps:
    """Extrapolate from every three successive EM steps: Varadhan and Roland's SQUAREM.

    EM crawls where gaps hide most of what there is to know of a parameter.
    """

    def __init__(self) -> None:
        self.longest, self.path = 4.0, list[tuple[Params, Array]]()

    def __call__(self, values: Params, position: Array, posterior: Conjugate) -> Params | None:
        self.path.append((values, position))
        if len(self.path) < 3:
            return None
        (path, (first, second, third)), self.path = zip(*self.path, strict=True), []
        if _change(second, third) > _SETTLED:
            self.longest = max(4.0, self.longest / 4)
            return None
        speed, bend = np.linalg.norm([second - first, third - 2 * second + first], axis=1)
        length = min(speed / max(bend, 1e-300), self.longest)
        self.longest *= 4 if length == self.longest else 1
        while length > 1.1:
            shares = (1 - length) ** 2, 2 * length * (1 - length), length**2
            leap = {name: np.stack([p[name] for p in path], -1) @ shares for name in values}
            with np.errstate(all="ignore"):
                if np.isfinite(posterior.log_density(leap)):
                    return leap
            length = (length + 1) / 2
        return None


def _expect(factors: Factors, distribution: Product, batch: Batch) -> Sums:
    return factors.statistics(
        with_soft_labels(batch, partial(class_probabilities, distribution)), distribution
    )


def _change(before: Array, after: Array) -> float:
    return (np.abs(after - before) / (1 + np.abs(after))).max(initial=0)


def _position(factors: Factors, values: Params) -> Array:
    return np.concatenate([[], *(v.ravel() for v in factors.standardised(values).values())])
