"""Drawing a cell from its link, within its room, and towards what later cells say of it.

Each draw comes with the log of its probability under the link over that under the proposal.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bothways._chain.normal_proposal import Coordinate
from bothways._chain.rules.room import Room
from bothways._link.cells import TINY, Levels, PlacedNumbers
from bothways._util.arrays import Array
from bothways._util.scores import softmax

# The share of the draws that follow the link alone, so that no weight is huge; and as many follow
# the normal proposal alone, so that a number is found where its link has only a far tail.
_DEFENSIVE = 0.1
_EXPLORING = 0.05  # share that is spread evenly over levels, in case later cells want a rare one
# The normal proposal's normal for a number is cut at so many standard deviations, into slices.
_CUTS = np.array([-5, -2.4, -1.3, -0.45, 0.45, 1.3, 2.4, 5])[:, None]


class Message(NamedTuple):
    """What the normal proposal's later cells say of a column's coordinates t, as -t'At / 2 + h't.

    Its earlier cells give the first coordinate a `mean` in each row, and a `precision`.
    """

    coordinate: Coordinate
    A: Array
    h: Array
    mean: Array
    precision: float
    is_told: Array  # marks the rows that know a later cell


def _picked(weight: Array, uniform: Array) -> tuple[Array, Array, Array]:
    """Pick by weights (options, rows). Also return their total, and a new uniform number."""
    cumulative = np.empty(weight.shape)
    cumulative[0] = weight[0]
    for k in range(1, len(weight)):  # several times as fast as `cumsum` along this axis
        np.add(cumulative[k - 1], weight[k], out=cumulative[k])
    point = (uniform + TINY) * cumulative[-1]
    at = (cumulative[:-1] < point).sum(0, np.int32), np.arange(len(point))
    rest = 1 - (cumulative[at] - point) / (weight[at] + np.float64(TINY**2))
    return at[0], cumulative[-1] + TINY**2, rest.clip(0, 1)


def _shares(weight: Array) -> Array:
    return (weight := weight + TINY**2) / weight.sum(0)


def propose_level(
    cells: Levels,
    probability: Array,
    room: Room,
    message: Message | None,
    uniform: Array,
    held: Array,
    explores: Array | bool,
) -> tuple[Array, Array]:
    """Return levels and their log weights, from `uniform` numbers (2, rows).

    A level that is `held` is weighed as if it had been drawn. A row that `explores` tries any.
    """
    factor, by_level = np.ones((1, 1)), room.mask is not None
    allowed = np.maximum(room.mask, TINY**0.2) if room.mask is not None else np.ones((1, 1))
    if by_level:
        probability = cells.of_levels(probability) * allowed
    if message:
        scores = message.coordinate.scores
        if not by_level:
            scores = np.array([np.bincount(cells.cell, cells.share * s) for s in scores.T]).T
        squares = (scores[:, None] * scores[..., None]).reshape(len(scores), -1)
        told = softmax(scores @ message.h.T - squares @ message.A.reshape(len(message.h), -1).T / 2)
        told *= probability.sum(0) / ((probability * told).sum(0) + TINY**2)
        factor = _DEFENSIVE + (1 - _DEFENSIVE) * told
    if np.any(explores):
        is_possible = probability > TINY**0.1
        even = is_possible * probability.sum(0) / is_possible.sum(0).clip(1)
        factor = factor + _EXPLORING * explores * even / (probability + TINY)
    if factor.size > 1:
        probability = probability * factor
    cell, total, _ = _picked(probability, uniform[0])
    values = 1.0 * cell if by_level else cells.values(cell, uniform[1])
    values = np.where(np.isnan(held), values, held)
    cell = values.astype(int) if by_level else cells.codes(values)
    at = cell, np.arange(len(cell))
    total = total * np.where(np.isnan(held), 1, np.broadcast_to(allowed, probability.shape)[at])
    return values, np.log(total / (factor[at] if factor.size > 1 else 1))


def propose_number(
    placed: PlacedNumbers,
    probability: Array,
    room: Room,
    message: Message | None,
    uniform: Array,
    held: Array,
) -> tuple[Array, Array]:
    """Do for numbers as `propose_level` does."""

    def cut(limits: tuple[Array, Array]) -> tuple[PlacedNumbers, Array]:
        part = placed.within(limits)
        return part, probability * np.clip(part.allowed / placed.allowed, TINY**0.2, 1)

    if room.limits is not None:
        placed, probability = cut(room.limits)
    first, log_share = uniform[0], np.zeros(1)
    if message:
        limits, log_share, first = _sliced(placed, probability, message, first, held)
        placed, probability = cut(limits)
    cell, total, _ = _picked(probability, first)
    values = np.where(np.isnan(held), placed.values(cell, uniform[1]), held)
    return values, np.log(total) - log_share


def _sliced(
    placed: PlacedNumbers, probability: Array, message: Message, uniform: Array, held: Array
) -> tuple[tuple[Array, Array], Array, Array]:
    """Pick a slice by its mass times the message. Also return its log chance, and a new number."""
    precision = message.precision + message.A[:, 0, 0]
    cuts = (
        message.precision * message.mean + message.h[:, 0]
    ) / precision + _CUTS * precision**-0.5
    edges, total = message.coordinate.cells(cuts), probability.sum(0, float)
    mass = np.diff(placed.cdf(probability, edges), axis=0, prepend=0, append=total[None])
    mass *= mass > 1e-13 * total  # less is rounding, and may lie where there is no value
    # The message's mean over a slice is its share after the message, over that before.
    z = (cuts - message.mean) * message.precision**0.5
    side = np.where(z[len(z) // 2] > 0, -1, 1)  # that of the nearer tail, whose digits count
    before = np.abs(np.diff(ndtr(side * z), axis=0, prepend=[side < 0], append=[side > 0]))
    after = np.diff(ndtr(_CUTS), axis=0, prepend=0, append=1)
    chance = (1 - 2 * _DEFENSIVE) * _shares(mass * after / (before + TINY))
    chance += _DEFENSIVE * (_shares(mass) + _shares(after * (mass > 0)))
    at, _, rest = _picked(chance, uniform)
    at = np.where(np.isnan(held), at, (edges < held).sum(0))
    ends = np.pad(edges, ((1, 1), (0, 0)), constant_values=(-1 / TINY, 1 / TINY))
    rows = np.arange(len(at))
    # A row of which nothing is said draws as it would without such neighbours.
    is_told = message.is_told
    low, high = ends[at * is_told, rows], ends[np.where(is_told, at + 1, -1), rows]
    limits, log_chance = (np.nextafter(low, np.inf), high), np.log(chance[at, rows])
    # The link gives a held value in an empty slice no chance, and so it has no weight.
    log_chance = np.where(np.isnan(held) | (mass[at, rows] > 0), log_chance, -np.log(TINY))
    return limits, log_chance * is_told, np.where(is_told, rest, uniform)
