"""EM for the mode, where gaps or missing labels end conjugacy."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._core.closed_form import Conjugate
from bothways._core.em import em_steps
from bothways._core.factors import Factors
from bothways._core.shortcuts import Trait
from bothways._data.rows import RESERVOIR_CELLS, Batch, HeldRows, Rows, Sums
from bothways._util.arrays import Array, Params, equal_rows
from bothways._util.messages import progress, warn

_MAX_ITERATIONS = 5000
_TOLERANCE, _ROUGH_TOLERANCE = 1e-8, 1e-4
_ROUNDING, _PATIENCE = 1e-5, 60  # changes so small, and no smaller for so long, are rounding error
# Without a prior, long steps that gain so few nats are heading for a boundary, and never arrive.
_DRIFT_STEPS, _DRIFT_GAIN = 300, 0.05
_SETTLED = 1e-2  # while steps are longer, a leap might land under another mode
_MANY_ROWS = 5000  # past which the least gain is one for each row, so that steps do not multiply


def find_mode(factors: Factors, rows: Rows, *, start: Params | None = None) -> tuple[Params, Sums]:
    """Climb to a mode, and warn if it is not reached. Also return the expected statistics.

    A mixture stops at its own, looser tolerance, unless it goes on from a `start`.
    """
    rows = _distinct(factors, rows) if factors.having(Trait.SHARED_PRIOR) else rows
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


def _distinct(factors: Factors, rows: Rows) -> Rows:
    """Join the rows that share their bins, in a table that is small enough to hold."""
    if rows.sum(lambda batch: batch.X.size) > RESERVOIR_CELLS:
        return rows
    X, y, weight = map(np.concatenate, zip(*rows.sum(lambda batch: [batch]), strict=True))
    first, same = equal_rows(np.column_stack([factors.row_keys(X), y]))
    return HeldRows(Batch(X[first], y[first], np.bincount(same, weight)))


def _climb(
    factors: Factors, rows: Rows, tolerance: float, leaps: "_Leaps | None", start: Params | None
) -> tuple[Params, Sums, bool]:
    start, least_gain = (
        (start, 0.0) if start else (_start(factors, rows), _least_gain(factors, rows))
    )
    flat = any(len(factor.columns) and factor.columns.first_alpha == 0 for factor in factors)
    steps, leap = em_steps(factors, rows.sum, start), None
    position, least, when = _position(factors, start), np.inf, 0
    for number in progress(range(_MAX_ITERATIONS), "EM"):
        step, before = steps.send(leap), position
        change = _change(before, position := _position(factors, step.mode))
        least, when = min((least, when), (change, number))
        adrift = flat and number >= _DRIFT_STEPS and least > _SETTLED / 10
        gain = step.gain if least_gain or adrift else np.inf
        if adrift and least_gain <= gain < _DRIFT_GAIN:
            break
        stalled = change < _ROUNDING and number > when + _PATIENCE
        if gain < least_gain or change < tolerance or stalled:
            return step.mode, step.statistics, True
        if leaps and (leap := leaps(step.mode, position, step.posterior)):
            position = _position(factors, leap)
    return leap or step.mode, step.statistics, False


def _start(factors: Factors, rows: Rows) -> Params:
    # A start on the boundary, as maximum likelihood can be, is one that EM never leaves.
    labelled = rows.sum(lambda batch: factors.statistics(batch.take(batch.y >= 0)))
    values = factors.with_alpha_at_least(1).update(labelled).mode()
    # Where rows are unlabelled, a pilot has only guessed at their classes. A mixture has no other.
    guessed = not all(len(factor.columns) for factor in factors)  # P(y), of no columns, is latent
    for factor in factors.having(Trait.EXCHANGEABLE) if guessed else factors:
        values |= factor.qualified(factor.columns.learnt.start)
    return values


def _least_gain(factors: Factors, rows: Rows) -> float:
    """Return the nats that a step gains when each parameter moves by its family's tolerance."""
    starts = ((f.form.em_tolerance, f.columns.learnt.start.values()) for f in factors)
    gain = sum(tolerance**2 * sum(v.size for v in start) / 2 for tolerance, start in starts)
    total = gain and rows.sum(lambda batch: batch.weight.sum())
    return gain * max(total / _MANY_ROWS, factors.usual_weight)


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


def _change(before: Array, after: Array) -> float:
    return (np.abs(after - before) / (1 + np.abs(after))).max(initial=0)


def _position(factors: Factors, values: Params) -> Array:
    return np.concatenate([[], *(v.ravel() for v in factors.standardised(values).values())])
