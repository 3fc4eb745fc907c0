"""A normal approximation to a chain. It only shapes proposals, so it has no say in any answer.

A number is one coordinate: its normal score or, where it has a tight linear relation, itself.
Levels are indicators of the commonest. A cell that does not apply stands at 0.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bothways._data.schema import Schema
from bothways._regression.catalogue import Unveiled
from bothways._util.arrays import WORK_CELLS, Array, group_rows, offsets, row_blocks
from bothways._util.records import record
from bothways._util.scores import draw_index
from bothways._util.triangular import inverse_root

_KNOTS, _MOST_INDICATORS = 129, 7
_TIGHT, _TIGHTER = 0.1, 0.5  # variance that the others leave of a number; and beside its score's
_LEAST_NOISE, _NOISE_OF_INDICATORS = 1e-8, 0.02
_STEPS, _STEPS_FROM_NOTHING, _MOST_ROWS = 4, 15, 3000


@record
class Coordinate:
    """A column's values, and their `scores` (values, dims). Numbers are interpolated."""

    values: Array
    scores: Array

    @classmethod
    def of(cls, schema: Schema, j: int, cells: Array, weight: Array, *, raw: bool) -> "Coordinate":
        seen = ~np.isnan(cells)
        values, which = np.unique(cells[seen], return_inverse=True)
        share = np.bincount(which, weight[seen]) / weight[seen].sum()
        place = share.cumsum() - share / 2
        if schema.has_levels[j] and not schema.ordered[j]:
            marked = np.argsort(-share, stable=True)[: min(len(values) - 1, _MOST_INDICATORS)]
            scores = 1.0 * (np.arange(len(values))[:, None] == marked)
        else:
            scores = (
                (values - values[0]) / (np.ptp(values) or 1)
                if raw and not schema.has_levels[j]
                else ndtri(place)
            )[:, None]
            scores = scores[:, : len(values) - 1]
        scores = scores - share @ scores
        scores /= np.sqrt(share @ scores**2)
        if schema.has_levels[j]:
            every = np.zeros((schema.sizes[j], scores.shape[1]))
            every[values.astype(int)] = scores
            return cls(np.arange(schema.sizes[j], dtype=float), every)
        kept = np.unique(
            place.searchsorted(np.linspace(0, 1, 2 if raw else _KNOTS)).clip(0, len(values) - 1)
        )
        ends, reach = [0, -1], np.array([[-10], [10]])  # beyond the data, the scores go on evenly
        far = values[ends] + reach[:, 0] * (np.ptp(values) or 1)
        beyond = scores[ends] + reach * np.ptp(scores, axis=0)
        return cls(
            np.hstack([far[0], values[kept], far[1]]),
            np.vstack([beyond[0], scores[kept], beyond[1]]),
        )

    def __len__(self) -> int:
        return self.scores.shape[1]

    @property
    def seen(self) -> Array:
        """The least and the greatest number."""
        return self.values[[1, -2]]

    def at(self, cells: Array) -> Array:
        """Return (dims, rows), with 0 at gaps."""
        found = [np.interp(cells, self.values, score) for score in self.scores.T]
        return np.where(np.isnan(cells), 0, np.reshape(found, (len(self), *cells.shape)))

    def cells(self, scores: Array) -> Array:
        return np.interp(scores, self.scores[:, 0], self.values)


@record
class NormalProposal:
    """Coordinates in the chain's order, with a `root` that makes them independent and standard."""

    coordinates: tuple[Coordinate, ...]
    root: Array  # lower triangular

    @cached_property
    def owner(self) -> Array:
        """The place in the chain of each dimension."""
        return np.arange(len(self.coordinates)).repeat([*map(len, self.coordinates)])

    def at(self, ordered: Array) -> Array:
        """Return the coordinates (dims, rows) of columns in the chain's order."""
        return np.vstack(
            [c.at(cells) for c, cells in zip(self.coordinates, ordered.T, strict=True)]
        )

    def message(
        self, place: int, scores: Array, later_known: Array
    ) -> tuple[Array, Array, Array, float]:
        """Return what later cells say of a column's coordinates t, as -t'At / 2 + h't.

        `scores` (dims, rows) are 0 where unknown. A is (rows, dims, dims), and h (rows, dims).
        Also return the mean and the precision of the first, given the earlier cells.
        """
        last = place + 1 + np.flatnonzero(later_known.any(0))[-1]
        start, stop, end = self.owner.searchsorted([place, place + 1, last + 1])
        later = self.root[stop:end, :end]
        precision = later[:, start:].T @ later
        first, same = group_rows(later_known)
        hidden = ~later_known[first][:, self.owner[stop:end] - place - 1]
        own, rest = precision[: stop - start], precision[stop - start :]
        weights = np.broadcast_to(own, (len(first), *own.shape))
        if hidden.any():
            beside = np.broadcast_to(own[:, stop:], (len(first), stop - start, end - stop))
            weights = own - _solved(rest[:, stop:], hidden, beside) @ rest
        h, first = -np.einsum("rad,dr->ra", weights[same], scores[:end]), self.root[start]
        mean = -first[:start] @ scores[:start] / first[start]
        return weights[same, :, start:stop], h, mean, first[start] ** 2


def _solved(precision: Array, hidden: Array, vectors: Array, noise: Array | None = None) -> Array:
    """Solve vectors (rows, k, dims) with each row's hidden part of a precision; 0 elsewhere.

    With `noise` (rows, k, dims), add a draw from the normal that has that precision.
    """
    result, width = np.zeros(vectors.shape), hidden.sum(1).max()
    for rows in row_blocks(len(hidden), width**2, WORK_CELLS):
        at = np.argsort(~hidden[rows], 1, stable=True)[:, :width]
        used = np.take_along_axis(hidden[rows], at, 1)
        part = np.where(
            used[:, None] & used[..., None], precision[at[..., None], at[:, None]], np.eye(width)
        )
        right = np.take_along_axis(vectors[rows], at[:, None], 2).mT
        if noise is not None:
            right = right + np.linalg.cholesky(part) @ noise[rows, :, :width].mT
        np.put_along_axis(
            result[rows], at[:, None], np.linalg.solve(part, right).mT * used[:, None], 2
        )
    return result


def learn_proposal(
    schema: Schema, order: Sequence[int], X: Array, missing: Array, weight: Array, veil: Unveiled
) -> tuple[NormalProposal, Array]:
    """Fit it by stochastic EM. Also return the rows, with a draw in each missing cell."""
    rng, is_number = np.random.default_rng(0), ~schema.has_levels[order]
    few, shown = (
        slice(None, None, -(-len(X) // _MOST_ROWS)),
        {j: veil.shown(j, X[:, j]) for j in order},
    )

    def fitted(raw: Array) -> tuple[NormalProposal, Array]:
        coordinates = tuple(
            Coordinate.of(schema, j, shown[j], weight, raw=r)
            for j, r in zip(order, raw, strict=True)
        )
        proposal = NormalProposal(coordinates, np.empty(0))
        noise = np.where(is_number[proposal.owner], _LEAST_NOISE, _NOISE_OF_INDICATORS)
        root = _root(
            proposal.at(X[few][:, order]).T,
            missing[few][:, order][:, proposal.owner],
            weight[few],
            noise,
            rng,
        )
        left = np.ones(len(order))
        left[proposal.owner] = 1 / np.square(root).sum(0)
        return NormalProposal(coordinates, root), left

    proposal, left = fitted(np.zeros(len(order), bool))
    if (left[is_number] < 3 * _TIGHT).any():
        left_raw = fitted(is_number)[1]
        if (raw := is_number & (left_raw < np.minimum(_TIGHT, _TIGHTER * left))).any():
            proposal = fitted(raw)[0]
    return proposal, _filled(proposal, schema, order, X, missing, rng)


def _drawn(root: Array, scores: Array, hidden: Array, rng: np.random.Generator | None) -> Array:
    """Return rows of coordinates with their hidden ones drawn or, without `rng`, at their mean."""
    scores, rows, precision = scores * ~hidden, np.flatnonzero(hidden.any(1)), root.T @ root
    if rows.size:
        noise = rng.standard_normal((len(rows), 1, len(root))) if rng else None
        scores[rows] += _solved(
            precision, hidden[rows], -(scores[rows] @ precision)[:, None], noise
        )[:, 0]
    return scores


def _root(
    scores: Array, hidden: Array, weight: Array, noise: Array, rng: np.random.Generator
) -> Array:
    def of(rows: Array, weight: Array, prior: Array | float) -> Array:
        return inverse_root((rows.T * weight) @ rows / weight.sum() + np.diag(noise + prior))

    # Too few rows would seem to keep exact relations.
    prior = (len(noise) / len(scores)) ** 2 * (len(scores) < 3 * len(noise))
    whole = ~hidden.any(1)
    has_start = whole.all() or whole.sum() > 4 * len(noise)
    root = (
        of(scores[whole], weight[whole], prior + 1e-3 * (scores[whole].var(0) < 0.1))
        if has_start
        else np.eye(len(noise))
    )
    for _ in range(0 if whole.all() else _STEPS if has_start else _STEPS_FROM_NOTHING):
        root = of(_drawn(root, scores, hidden, rng), weight, prior)
    return root


def _filled(
    proposal: NormalProposal,
    schema: Schema,
    order: Sequence[int],
    X: Array,
    missing: Array,
    rng: np.random.Generator,
) -> Array:
    filled = X.copy(order="F")
    scores = proposal.at(X[:, order]).T
    hidden = missing[:, order][:, proposal.owner]
    drawn, means = (_drawn(proposal.root, scores, hidden, source) for source in (rng, None))
    for place, (j, start) in enumerate(
        zip(order, offsets(np.array([*map(len, proposal.coordinates)])), strict=True)
    ):
        coordinate, rows, seen = (
            proposal.coordinates[place],
            missing[:, j],
            X[~np.isnan(X[:, j]), j],
        )
        if not rows.any():
            continue
        values, count = np.unique(seen, return_counts=True)
        own = coordinate.at(values)
        if len(coordinate) == 1 and (not schema.has_levels[j] or schema.ordered[j]):
            filled[rows, j] = values[
                (own[0, 1:] + own[0, :-1]).searchsorted(2 * drawn[rows, start])
            ]
        else:  # the indicators' means are linear in the levels' probabilities
            lift = np.linalg.solve((own * count) @ own.T / count.sum(), own)
            chance = count[:, None] * (
                1 + lift.T @ means[rows, start : start + len(coordinate)].T
            ).clip(0.01)
            filled[rows, j] = values[draw_index(chance, rng)]
    return filled
