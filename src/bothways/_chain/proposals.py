"""Drawing a cell from its link, within its room, and towards what later cells say of it.

Each draw comes with the log of its probability under the link over that under the proposal.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from bothways._chain.guide import Coordinate
from bothways._chain.rules.book import Room
from bothways._link.cells import LevelCells, PlacedNumbers
from bothways._util.arrays import Array
from bothways._util.scores import softmax

_UNGUIDED = 0.12  # share of the draws that ignore the guide, so that no weight is huge
_DEGREES = 9  # of freedom of the message's tails
_TINY = 1e-300


class Message(NamedTuple):
    """The guide's -t'At / 2 + h't, for each row."""

    coordinate: Coordinate
    A: Array
    h: Array


def _picked(weight: Array, guided: Array | None, uniform: Array) -> tuple[Array, Array]:
    """Pick a cell (cells, rows) by its weight times the guide's factor."""
    if guided is not None:
        total = weight.sum(0) + _TINY
        guided = _UNGUIDED + (1 - _UNGUIDED) * guided * (total / ((weight * guided).sum(0) + _TINY))
        weight = weight * guided
    cumulative = np.empty_like(weight)
    cumulative[0] = weight[0]
    for k in range(1, len(weight)):  # several times as fast as `cumsum` along this axis
        np.add(cumulative[k - 1], weight[k], out=cumulative[k])
    cell = (cumulative < ((uniform + _TINY) * cumulative[-1]).astype(weight.dtype)).sum(0, np.int32)
    factor = 1 if guided is None else guided[cell, np.arange(len(cell))]
    return cell, np.log(cumulative[-1] + _TINY) - np.log(factor)


def propose_level(
    cells: LevelCells, probability: Array, room: Room, message: Message | None, uniform: Array
) -> tuple[Array, Array]:
    """Return levels and their log weights, from `uniform` numbers (2, rows)."""
    guided, by_level = None, room.mask is not None
    if room.mask is not None:
        probability = (
            probability[cells.cell] * cells.share[:, None] * np.maximum(room.mask, _TINY**0.1)
        )
    if message:
        scores = message.coordinate.scores
        if not by_level:
            scores = np.array(
                [np.bincount(cells.cell, cells.share * score) for score in scores.T]
            ).T
        squares = (scores[:, None] * scores[..., None]).reshape(len(scores), -1)
        guided = softmax(
            scores @ message.h.T - squares @ message.A.reshape(len(message.h), -1).T / 2
        )
    cell, log_weight = _picked(probability, guided, uniform[0])
    return (1.0 * cell if by_level else cells.values(cell, uniform[1])), log_weight


def propose_number(
    placed: PlacedNumbers, probability: Array, room: Room, message: Message | None, uniform: Array
) -> tuple[Array, Array]:
    """Return numbers and their log weights, from `uniform` numbers (2, rows)."""
    if room.limits is not None:
        whole, placed = placed, placed.within(room.limits)
        probability = probability * np.maximum(placed.share_of(whole), _TINY**0.1)
    if not message:
        cell, log_weight = _picked(probability, None, uniform[0])
        return placed.values(cell, uniform[1]), log_weight

    precision = np.maximum(message.A[:, 0, 0], 1e-6)
    centre, sd = message.h[:, 0] / precision, precision**-0.5
    measure, scores = placed.cells.measure, message.coordinate.at
    ends = (scores(measure.numbers(placed.edges))[0] - centre) / sd
    heaps = (scores(placed.cells.heaps)[0][:, None] - centre) / sd
    width = np.vstack([0 * heaps, np.diff(ends, axis=0)])
    # About the mean of a t density over each cell: its value near the nearer end, if that is wide.
    apart = (
        np.abs(np.vstack([heaps, (ends[1:] + ends[:-1]) / 2])) - width**2 / (2 + 2 * width)
    ).clip(0)
    kernel = 1 / (1 + apart**2 / _DEGREES)
    kernel *= np.square(np.square(kernel)) / np.sqrt(1 + width**2 / (2 * np.pi))
    cell, log_weight = _picked(probability, kernel, uniform[0])

    share = uniform[1].copy()
    narrow = (width[cell, np.arange(len(cell))] > 2) & (cell >= placed.n_heaps)
    if narrow.any():
        around = measure.positions(message.coordinate.cells(centre + sd * np.array([[-1], [1]])))
        half = 0.5 * bool(measure.step) * np.array([[-1], [1]])
        low, high = (end[narrow] for end in placed.span_of(cell))
        first, last = (placed.cells.below((around + half)[:, narrow]) - low) / (high - low + _TINY)
        share[narrow], density = _within_cell(
            (first + last) / 2, 0.3 * (last - first), share[narrow]
        )
        log_weight[narrow] -= np.log(density)
    return placed.values(cell, share), log_weight


def _within_cell(centre: Array, scale: Array, uniform: Array) -> tuple[Array, Array]:
    """Draw between 0 and 1 from a logistic, or now and then evenly; also return the density."""
    centre, scale = centre.clip(0, 1), scale.clip(1e-9, 10)
    low, high = expit(-centre / scale), expit((1 - centre) / scale)
    level = low + (high - low) * ((uniform - _UNGUIDED) / (1 - _UNGUIDED)).clip(1e-12, 1 - 1e-12)
    share = np.where(uniform < _UNGUIDED, uniform / _UNGUIDED, centre + scale * logit(level))
    at = expit((share - centre) / scale)
    return share, _UNGUIDED + (1 - _UNGUIDED) * at * (1 - at) / (scale * (high - low))
