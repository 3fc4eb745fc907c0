"""What values a number with an anchor can take: its bounds, and those that repeat."""

from dataclasses import replace

import numpy as np

from bothways._bins.bins import LOG_STRAY, Bins
from bothways._bins.cycle import Cycle
from bothways._bins.line import PLAIN_BOUNDS
from bothways._link.anchor import Anchored, Response
from bothways._util.arrays import Array

_FAR = np.array([1, 1e2, 1e4, 1e6])  # times a column's span, at which its measure has knots
_HEADROOM = 3  # times the largest value, where a root or a logarithm stops: its tail has no mean
_DISCOUNTS, _MOST_REPEATED, _CLEAR = (0.5, 0.9, 2, 4, 16), 2048, 5.0  # the last is in nats
_COPIES = 16  # of each row, in a simulation of the column
_LEAK = 8  # simulated rows beyond the last value, at which that is a bound
_PLAIN_LEAK = 4  # the same beyond 1 or 100, where a mere unit puts none 1 time in 50
_ON_A_BOUND = 5  # rows, as for a rule


def find_measure(
    bins: Bins, response: Response, anchored: Anchored, remainders: Array, heaps: Array
) -> Bins:
    """Spread evenly between the column's bounds, but for values that repeat beyond chance.

    Both are judged by the values that the anchor makes, with `remainders` (2, edges) as the
    quantiles of z. The `heaps` have cells of their own, and so no measure.
    """
    used, half = response.weight > 0, 0.5 * bool(bins.step)
    at = bins.positions(response.y[used])
    made = bins.positions(_simulated(response, anchored, remainders))
    values, which = np.unique(np.rint(at) if half else at, return_inverse=True)
    count, span = np.bincount(which, response.n_seen[used]), np.ptp(values)
    each = count.sum() / len(made)

    plain = bins.positions(1.0 * PLAIN_BOUNDS[1:]) if response.has_zero else None
    low = -_bounds(-values[0], -made, each, half, None if plain is None else -plain)
    high = _bounds(values[-1], made, each, half, plain)
    if response.beyond.any():  # a bound that such rows clearly pass is only one of the seen rows
        least, most = bins.positions(_extrapolated(response, anchored))
        ends = np.where(count[[0, -1]] >= _ON_A_BOUND, values[[0, -1]], [-np.inf, np.inf])
        low, high = np.append(low, ends[0] - half), np.append(high, ends[1] + half)
        low, high = low[low < least], high[high > most]
    low = min(low.max(initial=-np.inf), np.nextafter(values[0], -np.inf))
    high = max(high.min(initial=np.inf), np.nextafter(values[-1], np.inf))
    high = high if anchored.anchor.power.power == 1 else min(high, _HEADROOM * values[-1] + half)

    density = _density(made, values, half) * each
    kept = _kept(count, density * (1 if half else 1e-9 * span)) * (
        not isinstance(bins.cycle, Cycle)
    )
    repeated, apart = values[kept > 0], np.rint(bins.positions(heaps)) if half else np.empty(0)
    points = np.append(repeated, apart)
    far = np.hstack([values[0] - span * _FAR, values[[0, -1]], values[-1] + span * _FAR])
    knots = (
        (np.floor(far) + half, points - half, points + half)
        if half
        else (far, points, np.nextafter(points, np.inf))
    )
    edges = np.unique(np.hstack(knots).clip(low, high))
    mass = bins.cycle.measure(edges) * (1 - kept.sum() / count.sum())
    mass[edges.searchsorted(repeated, "right") - 1] += (kept / density)[kept > 0]
    mass[edges.searchsorted(apart[(low < apart) & (apart < high)]) - 1] = np.exp(LOG_STRAY)
    return replace(bins, knots=edges, bin=np.zeros(len(mass), int), share=np.maximum(mass, 1e-300))


def _simulated(response: Response, anchored: Anchored, remainders: Array) -> Array:
    used, power = response.weight > 0, anchored.anchor.power
    levels = np.arange(_COPIES)[:, None] + (np.arange(used.sum()) * (5**0.5 - 1) / 2) % 1
    shift = np.interp(levels / _COPIES, *remainders) - anchored.left_out[used]
    return np.sort(power.undone(power(response.y[used]) + shift * anchored.spread[used]), axis=None)


def _extrapolated(response: Response, anchored: Anchored) -> Array:
    """Return how low and how high the rows `beyond` go, even a spread short of their guesses."""
    power, spread = anchored.anchor.power, anchored.spread[response.beyond]
    guess = anchored.location(response.y)[response.beyond]
    return power.undone(np.array([(guess + spread).min(), (guess - spread).max()]))


def _density(made: Array, values: Array, half: float) -> Array:
    """Count sorted numbers in a unit about each value."""
    first, last = (made.searchsorted(values) + np.array([[-2], [2]]) * _COPIES).clip(
        0, len(made) - 1
    )
    width = np.maximum(made[last], values + half) - np.minimum(made[first], values - half)
    on_it = made.searchsorted(values + half) - made.searchsorted(values - half)
    return np.maximum(on_it, (last - first) / np.maximum(width, 1e-12 * np.ptp(values)))


def _bounds(last: float, made: Array, each: float, half: float, plain: Array | None) -> Array:
    """List where a column stops, going up: at 0, or where the anchor's rows would pass it."""
    bounds = [np.inf, *[last + half] * int(np.sum(made > last + half) * each > _LEAK)]
    if plain is not None:
        leaks = ((b, np.sum(made > b + half) * each) for b in plain if b >= last)
        bounds += [b + half for b, leak in leaks if leak > _PLAIN_LEAK]
        bounds += [half if last == 0 else -half] * int(last <= 0)
    return np.array(bounds)


def _kept(count: Array, expected: Array) -> Array:
    """Return the part of each value's count that stays on it, as leave-one-out asks."""
    best, gain = 0 * count, _CLEAR
    common = count > np.sort(count)[::-1][_MOST_REPEATED:].max(initial=1.5)
    for discount in _DISCOUNTS:
        kept = (count - discount).clip(0) * common
        found = count @ np.log(1 - kept.sum() / count.sum() + (kept - 1).clip(0) / expected)
        best, gain = (kept, found) if found > gain else (best, gain)
    return best
