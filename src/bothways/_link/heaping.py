"""The measure of a number that has a location and a scale: its bounds, and where it heaps up.

All is judged beside the values that the location and the scale would make by themselves.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import gammainc
from scipy.stats import false_discovery_control

from bothways._bins.bins import Bins
from bothways._bins.cycle import EVEN, Cycle, Even
from bothways._bins.lift import lift
from bothways._bins.line import PLAIN_BOUNDS
from bothways._link.cells import TINY
from bothways._link.location_scale import Start
from bothways._link.measure import Measure
from bothways._link.shape import Shape
from bothways._regression.catalogue import FEW_ROWS
from bothways._util.arrays import Array

_COPIES = 8  # of each row, in a simulation of the column
_CLEAR = 6.0  # nats; chance gives as much under 1 time in 400
_FAR = np.array([1, 1e2, 1e4, 1e6])  # spans, at which there are knots, so that no digit is lost
_FALSE_DISCOVERIES = 0.05  # among the values that are taken to repeat
_LEAST_SLOPE = 1e-3  # of the axis, so that every value within the bounds stays possible
_HEADROOM = 3  # times the largest value, at which a wide or heavy tail stops
_HEAVY = 0.25  # the width of a log's last kernel: from 1/2 on y has no variance, and from 1 no mean
_OPEN = np.array([-np.inf, np.inf])
_EVEN = 0.02  # share of the made values that are spread over all endings
_DIGITS = 4  # the last ones, of which some may be favoured


def find_measure(
    bins: Bins, start: Start, shape: Shape, with_outliers: Shape
) -> tuple[Measure, Array]:
    """Stretch an even axis where values repeat beyond chance, and stop it at the column's bounds.

    Also return the bounds that a trend may pass, as `Kernels` holds them.
    """
    response, half = start.response, 0.5 * bool(bins.step)
    used = response.weight > 0
    at, shown = (
        np.rint(bins.positions(y[used])) if half else y[used] for y in (response.y, response.shown)
    )
    values, which = np.unique(shown, return_inverse=True)
    count = np.bincount(which, response.n_seen[used])
    may_repeat = (count >= FEW_ROWS) & (np.bincount(which, response.is_common[used]) > 0)
    made = bins.positions(_simulated(start, shape))
    ends = np.array([values - half, values + half if half else np.nextafter(values, np.inf)])
    last = bins.positions(response.ends)
    last = (
        np.rint(last) + np.array([-half, half])
        if half
        else np.array([last[0], np.nextafter(last[1], np.inf)])
    )
    last = np.array([min(last[0], ends[0, 0]), max(last[1], ends[1, -1])])
    firm, stops = _bounds(bins, start, with_outliers, last, made, count.sum())
    # A bound that rows lie on takes all that would pass it.
    absorbs = (stops | (firm == last)) & may_repeat[[0, -1]]
    stops &= not response.piles_up
    firm, seen = np.where(absorbs, last, firm), np.where(stops & ~absorbs, last, _OPEN)

    scale = bins.positions(start.scale * np.exp(-start.power.log_derivative(response.y)))[used]
    cycles = [bins.cycle]
    if half and response.has_zero:
        cycles += _roundings(at, response.n_seen[used], made, np.median(scale))
    cycle, shift = _best_cycle(cycles, at, scale)

    def even(positions: Array) -> Array:
        return cycle.warped(positions) - shift

    far = last[:, None] + np.outer([-1, 1], np.append(0, np.ptp(values) * _FAR))
    far = np.unique((np.floor(far) + half if half else far).clip(*firm))
    low, high = np.where(absorbs, _OPEN, even(seen.clip(far[0], far[-1])))
    made = made[(low < made) & (made < high)]
    pins = _pinned(ends, even(ends), count, made, may_repeat, absorbs)
    knots, totals = _joined(*pins, far, even, half)
    if response.piles_up:  # on the last values alone, so each needs a piece of its own
        inner = (
            knots[[0, -1]] + np.array([1, -1]) if half else np.nextafter(*knots[[[0, -1], [-1, 0]]])
        )
        every = np.union1d(knots, inner)
        knots, totals = every, np.interp(even(every), even(knots), totals)
        totals[[0, -1]] = -1 / TINY, 1 / TINY
    totals[[0, -1]] += np.array([-1, 1]) * absorbs * np.ptp(values) * _FAR[-1]
    share = np.maximum(np.diff(totals), 1e-300)
    pieces = replace(bins, knots=knots, bin=np.zeros(len(share), int), share=share, cycle=cycle)
    walls = _walls(start)
    seen = np.where(np.isinf(seen), walls, response.ends)
    return Measure(pieces, totals), np.array([seen, walls, _OPEN])


def _walls(start: Start) -> Array:
    """Return those of the response, on each side where no missing values lie beyond the seen."""
    y = start.response.y
    return np.where(
        np.array([-1, 1]) * start.reach < [-y.min(), y.max()], start.response.walls, _OPEN
    )


def _simulated(start: Start, shape: Shape) -> Array:
    used = start.response.weight > 0
    centre = (start.power(start.response.y) - start.left_out)[used]
    order = centre.argsort(stable=True)  # neighbours get numbers that are far apart
    levels = np.arange(_COPIES)[:, None] + (np.arange(len(order)) * (5**0.5 - 1) / 2 + 0.5) % 1
    made = centre[order] + start.scale[used][order] * shape.quantiles(levels / _COPIES)
    return np.sort(start.power.undone(made), axis=None)


def _bounds(
    bins: Bins, start: Start, shape: Shape, last: Array, made: Array, n_rows: float
) -> tuple[Array, Array]:
    """Return the firm bounds; and mark the `last` values that chance would clearly pass.

    A column keeps its sign, and stops at 1 or 100 if chance would pass these. Each missing value
    that clearly passes a bound counts against it, as it may be only one of the rows that are seen.
    """
    half, firm, stops = 0.5 * bool(bins.step), _OPEN.copy(), np.zeros(2, bool)
    reaches, used = bins.positions(start.reaches), start.response.weight > 0
    plain = bins.positions(1.0 * PLAIN_BOUNDS) if start.response.has_zero else np.empty(0)
    for side, sign in enumerate((-1, 1)):
        end = sign * last[side]
        ahead = sign * plain[sign * plain + half >= np.nextafter(end, -np.inf)]
        bounds = np.append(end, np.maximum(np.where(ahead == 0, -half, ahead + half), end))
        n_missing = (sign * reaches[side] >= bounds[:, None]).sum(1)
        holds = (sign * made > bounds[:, None]).mean(1) * n_rows > _CLEAR * (1 + n_missing)
        holds |= np.append(False, ahead == 0) & (n_missing == 0)
        firm[side], stops[side] = sign * bounds[1:][holds[1:]].min(initial=np.inf), holds[0]
    top = start.power.undone((start.fitted + start.scale * shape.centres[-1])[used].max())
    headroom = np.ceil(_HEADROOM * reaches[1].max(initial=last[1])) + half
    tail = 0 if start.power.power else start.power.sd * start.scale[used].max() * shape.widths[-1]
    if tail > _HEAVY or (start.power.power != 1 and bins.positions(top) > headroom):
        firm[1] = min(firm[1], headroom)
    return firm, stops


def _roundings(at: Array, count: Array, made: Array, scale: float) -> list[Even]:
    """Weigh the last digit, then the one before it: in all values, and after the commonest ending.

    Each option maps the quantiles of the made values' endings to those that the weights give.
    """
    seen, due = at.astype(np.int64), np.rint(made.clip(-(2**62), 2**62)).astype(np.int64)
    ratio, ending, found = np.ones(1), 0, list[Even]()
    periods = 10 ** np.arange(1, _DIGITS + 1)
    for period in periods[periods < np.ptp(np.quantile(at, [0.1, 0.9])) / 2]:  # else it is a shape
        observed = np.bincount(seen % period, count, period).reshape(10, -1)
        even = np.bincount(due % period, minlength=period) + _EVEN * len(due) / period
        even = uniform_filter1d(even, int(np.clip(scale, 1, period)), mode="wrap")
        ratio, gain = np.tile(ratio, (10, 1)), 0.0
        for endings in slice(None), [ending]:
            real, expected = (
                v[:, endings].sum(1) for v in (observed, even.reshape(10, -1) * ratio)
            )
            tilt = lift(
                real[None, None], expected[None, None] * real.sum() / expected.sum(), None, None
            )
            if tilt.gain > _CLEAR:
                ratio[:, endings] *= tilt.ratio[0].T
                gain += tilt.gain
        ratio, ending = ratio.ravel(), ending + period // 10 * observed[:, ending].argmax()
        if gain:
            before, after = (
                np.append(0, share.cumsum()) / share.sum() for share in (even, even * ratio)
            )
            after += np.average((before - after)[1:], weights=observed.ravel())
            weight = np.diff(
                period * (after // 1) + np.interp(after % 1, before, range(period + 1))
            )
            found.append(Cycle(1, weight.clip(_LEAST_SLOPE) / weight.clip(_LEAST_SLOPE).mean()))
    return found


def _best_cycle(options: list[Even], at: Array, scale: Array) -> tuple[Even, float]:
    """Choose one, and its shift. To move values costs a relation that is tight beside that."""

    def judged(cycle: Even) -> tuple[float, Even, float]:
        low, high = (cycle.warped(at + side) - at for side in (-0.5, 0.5))
        moved = np.clip(shift := np.median(low + high) / 2, low, high) - shift
        return (
            float(np.sum(cycle.log_weight(at) - np.log1p((moved / scale) ** 2 / 2))),
            cycle,
            shift,
        )

    return max(map(judged, [EVEN, *options]), key=itemgetter(0))[1:]


def _pinned(
    ends: Array, even: Array, count: Array, made: Array, may_repeat: Array, absorbs: Array
) -> tuple[Array, Array]:
    """Map the quantiles of the values that repeat to those of the made ones: both (values, 2)."""
    levels, n_rows = (np.arange(len(made)) + 0.5) / len(made), count.sum()
    due = np.interp(even, made, levels)
    expected = n_rows * np.maximum(due[1] - due[0], 1e-9)
    chance = false_discovery_control((gammainc(count, expected) / gammainc(1, expected)).clip(0, 1))
    repeats = may_repeat & (chance < _FALSE_DISCOVERIES)
    repeats[[0, -1]] |= absorbs
    seen = np.array([count.cumsum() - count, count.cumsum()]) / n_rows
    # Each leaves half a row to the values between them.
    spared = (repeats.sum() + 1) / 2 / n_rows
    mapped = np.interp((1 - spared) * seen + spared * due, levels, made)
    return ends.T[repeats], mapped.T[repeats]


def _joined(
    knots: Array, totals: Array, far: Array, even: Callable[[Array], Array], half: float
) -> tuple[Array, Array]:
    """Return to the even axis on each side of the pinned values, where there is room."""
    moved = np.array([-1, 1]) * np.abs(totals - even(knots)).max(1, keepdims=True, initial=0)
    guards = knots + (np.rint(4 * moved) if half else 4 * moved)
    free = np.append(guards, far).clip(far[0], far[-1])
    (first, last), at = (totals + 2 * moved).T, even(free)[:, None]
    free = np.append(free[~((first < at) & (at < last)).any(1)], far[[0, -1]])
    every, kept = np.unique(np.append(knots, free), return_index=True)
    totals = np.append(totals, even(free))[kept]
    lacking = (_LEAST_SLOPE * np.diff(even(every)) - np.diff(totals)).clip(0)
    return every, totals + np.append(0, lacking.cumsum())
