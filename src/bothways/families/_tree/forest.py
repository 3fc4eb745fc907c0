"""Discrete columns that each depend on at most one other, with gaps summed out.

The conditional tables (parent, child) lie end to end on one axis of entries. Cells are codes,
with -1 for a gap. Messages and beliefs are laid out (rows, models, codes).
"""

from collections.abc import Iterator
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Tensor,
    class_sums,
    members,
    row_blocks,
    uneven_blocks,
)
from bothways._util.scores import draw_in_parts, draw_index, log, shares

_SAFE_PRODUCTS = 8  # messages that can be multiplied before the result must be rescaled
_WORTH_A_CALL = 2**12  # products, for which one call of BLAS beats copying a matrix for each row


class Forest:
    """The columns' sizes and parents. A root has the parent -1, which has one value."""

    def __init__(self, sizes: Array, parent: Array) -> None:
        self.sizes, self.parent = sizes, parent
        self.parent_sizes = np.append(sizes, 1)[parent]
        self.starts = np.append(0, (sizes * self.parent_sizes).cumsum())
        self.n_entries = int(self.starts[-1])
        self.row_sizes = sizes.repeat(self.parent_sizes)  # of each row of each table
        above = {j: [p] if p >= 0 else [] for j, p in enumerate(parent.tolist())}
        self.order = list(TopologicalSorter(above).static_order())
        self.children = members(parent + 1, len(sizes) + 1)[1:]

    def table(self, values: Array | Tensor, j: int) -> Array | Tensor:
        """View one column's part of values (..., entries) as (..., parent, child)."""
        part = values[..., self.starts[j] : self.starts[j + 1]]
        return part.reshape((*tuple(values.shape)[:-1], self.parent_sizes[j], self.sizes[j]))

    def above(self, codes: Array, j: int) -> Array:
        """Return the codes of a column's parent."""
        return codes[:, self.parent[j]] if self.parent[j] >= 0 else np.zeros(len(codes), int)

    def entries(self, codes: Array) -> Array:
        """Locate each cell in its table; one past the last where it or its parent is a gap."""
        above = codes[:, self.parent] * (self.parent >= 0)
        found = self.starts[:-1] + above * self.sizes + codes
        return np.where((codes | above) < 0, self.n_entries, found)

    def marks(self, codes: Array) -> sparse.csr_array:
        """Return `entries` as a matrix (rows, entries + 1) of ones."""
        starts, shape = np.arange(len(codes) + 1) * codes.shape[1], (len(codes), self.n_entries + 1)
        return sparse.csr_array((np.ones(codes.size), self.entries(codes).ravel(), starts), shape)

    def hidden(self, codes: Array, known: Array | None = None) -> Array:
        """Mark the gaps with something known below them, or `known` of them. Others sum to 1."""
        informed = np.asfortranarray(codes >= 0) | (False if known is None else known)
        if not informed.all():
            for j in reversed(self.order):
                if self.parent[j] >= 0:
                    informed[:, self.parent[j]] |= informed[:, j]
        return informed & (codes < 0)


class _Belief(NamedTuple):
    """What lies below one column, in the rows where it is a gap."""

    rows: Array
    likelihood: Array  # of each of its values, up to a scale
    joint: Array | None  # that times their probability given the parent, where it is at hand
    above: Array  # its parent's codes
    message: Array  # to the parent, in the rows where that is a gap too; it sums to 1
    mass: Array  # the likelihood given the parent's code, or else what the message was divided by


class Tables:
    """Several models' probabilities (models, entries) on one forest."""

    def __init__(self, forest: Forest, probability: Array) -> None:
        self.forest, self.probability = forest, probability

    @cached_property
    def log_entries(self) -> Array:
        """Log probabilities (entries + 1, models), the last being that of a gap."""
        padded = np.ones((self.forest.n_entries + 1, len(self.probability)))
        padded[:-1] = self.probability.T
        with np.errstate(divide="ignore"):
            return np.log(padded, out=padded)

    @cached_property
    def _by_child(self) -> list[Array]:
        """Each column's table as (child + 1, models, parent). The last is a gap: all ones."""
        found = []
        for j, (size, parent_size) in enumerate(
            zip(self.forest.sizes, self.forest.parent_sizes, strict=True)
        ):
            found.append(np.ones((size + 1, len(self.probability), parent_size)))
            found[j][:-1] = self.forest.table(self.probability, j).transpose(2, 0, 1)
        return found

    def blocks(self, gaps: Array) -> Iterator[Array]:
        """Yield the rows that have gaps, so many at a time that their beliefs stay small."""
        rows = np.flatnonzero(size := gaps @ self.forest.sizes)
        cells = len(self.probability) * (size[rows] + 1)
        return (rows[block] for block in uneven_blocks(cells, WORK_CELLS))

    def log_probability(self, codes: Array, evidence: dict[int, Array] | None = None) -> Array:
        """Return (rows, models). `evidence` gives the likelihood of each value of some gaps."""
        total, hidden = self.forest.marks(codes) @ self.log_entries, self._hidden(codes, evidence)
        for rows in self.blocks(hidden):
            part = total[rows]
            self._upward(codes[rows], hidden[rows], part, evidence)
            total[rows] = part
        return total

    def marginals(
        self, codes: Array, scores: Array, wanted: Array, evidence: dict[int, Array]
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each `wanted` column, some rows with a gap in it, and its distribution in each.

        The models are weighed by their `scores` (rows, models), and by what they make of the row.
        """
        asked = ((codes < 0) & wanted).any(1, keepdims=True)
        known = wanted | np.isin(np.arange(len(wanted)), list(evidence))
        for rows in self.blocks(gaps := self.forest.hidden(codes, known) & asked):
            total = self.forest.marks(codes[rows]) @ self.log_entries + scores[rows]
            beliefs = self._upward(codes[rows], gaps[rows], total, evidence)
            for j, joint, factor, _ in self._downward(beliefs, shares(total, 1)):
                if wanted[j]:
                    yield j, rows[beliefs[j].rows], (factor[:, None] @ joint)[:, 0]

    def conditionals(self, codes: Array, share: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each column, some rows that have it, and its distribution given the rest of each.

        `share` (rows, models) weighs the models given the whole row, that cell included.
        """
        forest, gaps = self.forest, codes < 0
        cells = len(self.probability) * (gaps @ forest.sizes + 1) + forest.sizes.max()
        for block in uneven_blocks(cells, WORK_CELLS):
            part = codes[block]
            beliefs = self._upward(part, gaps[block])
            downward = self._downward(beliefs, np.ones_like(share[block]))
            posteriors = {j: joint * factor[..., None] for j, joint, factor, _ in downward}
            for j in np.flatnonzero((part >= 0).any(0)).tolist():
                rows, found = [], []
                for first, some, same in self._by_neighbours(j, part):
                    joint = self._with_neighbours(j, part, first, beliefs, posteriors)
                    # Dividing by what a model says of the cell as it is takes it out of the share.
                    own = joint[same, :, part[some, j]]
                    own += 1e-280
                    weight = np.divide(share[block][some], own, out=own)
                    found.append(_through(weight[:, None], joint, same)[:, 0])
                    rows.append(block.start + some)
                probability = np.vstack(found)
                yield j, np.hstack(rows), probability / probability.sum(1, keepdims=True)

    def _by_neighbours(self, j: int, codes: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Group the rows that have a column by its parent and children, unless they lack one.

        Yield some groups at a time: one row of each, all their rows, and the group of each row.
        """
        forest, rows = self.forest, np.flatnonzero(codes[:, j] >= 0)
        near = np.vstack([forest.above(codes, j), *codes.T[forest.children[j]]])[:, rows]
        order = np.lexsort(near.astype(np.min_scalar_type(-forest.sizes.max())))
        rows, near = rows[order], near[:, order]
        is_first = np.diff(near, prepend=-1).any(0) | (near < 0).any(0)
        starts, group = np.append(np.flatnonzero(is_first), len(rows)), is_first.cumsum() - 1
        for groups in row_blocks(len(starts) - 1, len(self.probability) * forest.sizes[j]):
            some = slice(starts[groups.start], starts[groups.stop])
            yield rows[starts[groups]], rows[some], group[some] - groups.start

    def _with_neighbours(
        self,
        j: int,
        codes: Array,
        rows: Array,
        beliefs: dict[int, _Belief],
        posteriors: dict[int, Array],
    ) -> Array:
        """Return the probability of each value of a seen cell with the rest, to scale."""
        forest, parent = self.forest, self.forest.parent[j]
        above = forest.above(codes[rows], j)
        found = self._given_parent(j, above)
        if (open_rows := rows[above < 0]).size:  # the parent's posterior, without this cell
            without = posteriors[parent][beliefs[parent].rows.searchsorted(open_rows)]
            without /= np.maximum(self._columns(j, codes[open_rows, j], None), 1e-300)
            _normalise(without)
            found[above < 0] = _through(without, forest.table(self.probability, j))
        for count, child in enumerate(forest.children[j], start=1):
            message = self._columns(child, cells := codes[rows, child], None)
            if (hidden := cells < 0).any():
                below = beliefs[child].likelihood[beliefs[child].rows.searchsorted(rows[hidden])]
                message[hidden] = _through(below, forest.table(self.probability, child).mT)
            found *= message
            if count % _SAFE_PRODUCTS == 0:
                _normalise(found)
        return found

    def expected_counts(self, codes: Array, weight: Array) -> Array:
        """Return what rows with `hidden` gaps add to the counts of their seen pairs."""
        forest, counts = self.forest, np.zeros_like(self.probability)
        beliefs = self._upward(codes, forest.hidden(codes))
        for j, joint, factor, ratio in self._downward(beliefs, weight):
            rows, likelihood, _, above, *_ = beliefs[j]
            table, posterior = forest.table(counts, j), joint * factor[..., None]
            table += _add_by_code(above, posterior, table.shape[1]).swapaxes(0, 1)
            pairs = ratio.transpose(1, 2, 0) @ likelihood[above < 0].swapaxes(0, 1)
            table += pairs * forest.table(self.probability, j)
            for child in forest.children[j]:
                by_child = _add_by_code(codes[rows, child], posterior, forest.sizes[child])
                forest.table(counts, child)[...] += by_child.transpose(1, 2, 0)
        return counts

    def draw(
        self,
        codes: Array,
        model: Array,
        rng: np.random.Generator,
        evidence: dict[int, Array] | None = None,
    ) -> Array:
        """Fill the gaps of each row under its own model, from the roots down."""
        forest, filled = self.forest, codes.copy("F")
        hidden = self._hidden(codes, evidence)
        beliefs = self._upward(codes, hidden, None, evidence, model)
        for j in forest.order:
            table, above = forest.table(self.probability, j), forest.above(filled, j)
            if j in beliefs:
                rows, likelihood, *_ = beliefs[j]
                filled[rows, j] = draw_index(
                    (table[model[rows], above[rows]] * likelihood[:, 0]).T, rng
                )
            if (rows := np.flatnonzero(filled[:, j] < 0)).size:
                row, size = model[rows] * table.shape[1] + above[rows], table.shape[2]
                uniform = rng.random(len(rows))
                filled[rows, j] = draw_in_parts(table.cumsum(), row, row * size, size, uniform)
        return filled

    def _hidden(self, codes: Array, evidence: dict[int, Array] | None) -> Array:
        known = np.isin(np.arange(codes.shape[1]), list(evidence)) if evidence else None
        return self.forest.hidden(codes, known)

    def _upward(
        self,
        codes: Array,
        gaps: Array,
        total: Array | None = None,
        evidence: dict[int, Array] | None = None,
        model: Array | None = None,
    ) -> dict[int, _Belief]:
        """Pass messages from the leaves up, and add the gaps' log probability to `total`."""
        forest, beliefs = self.forest, dict[int, _Belief]()
        n_models = len(self.probability) if model is None else 1
        total = np.zeros((len(codes), n_models)) if total is None else total
        for j in reversed(forest.order):
            if not (rows := np.flatnonzero(gaps[:, j])).size:
                continue
            models, table = (
                None if model is None else model[rows],
                forest.table(self.probability, j),
            )
            likelihood, above = np.ones(1), forest.above(codes, j)[rows]
            for count, child in enumerate(forest.children[j]):
                message = self._columns(child, codes[rows, child], models)
                if child in beliefs:
                    message[gaps[rows, child]] = beliefs[child].message
                likelihood = np.multiply(likelihood, message, out=message) if count else message
                if count % _SAFE_PRODUCTS == _SAFE_PRODUCTS - 1:
                    total[rows] += log(_normalise(likelihood))
            if evidence and j in evidence:
                likelihood = likelihood * evidence[j]
            likelihood = np.broadcast_to(likelihood, (len(rows), n_models, forest.sizes[j]))
            top, mass, joint = above >= 0, np.ones((len(rows), n_models)), None
            message = _through(likelihood[~top], table.mT, None if models is None else models[~top])
            if models is None and (forest.children[j].size or evidence):
                joint = self._given_parent(j, above)
                joint *= likelihood
                mass = (joint.reshape(mass.size, -1) @ np.ones(forest.sizes[j])).reshape(mass.shape)
            mass[~top] = _normalise(message)
            total[rows] += log(mass)
            beliefs[j] = _Belief(rows, likelihood, joint, above, message, mass)
        return beliefs

    def _given_parent(self, j: int, above: Array) -> Array:
        by_parent = self.forest.table(self.probability, j).swapaxes(0, 1)
        if len(above) > len(by_parent):  # which copies the table first, and then whole rows of it
            return by_parent.take(above, 0)
        return np.ascontiguousarray(by_parent[above])

    def _columns(self, j: int, cells: Array, model: Array | None) -> Array:
        """Return the probability of cells given each value of their parent; 1 for a gap."""
        if model is None and self.probability.size <= WORK_CELLS:  # draws are too many to copy
            return self._by_child[j].take(cells, 0)
        table = self.forest.table(self.probability, j)
        found = (
            table.transpose(2, 0, 1)[cells] if model is None else table[model, :, cells][:, None]
        )
        found[cells < 0] = 1
        return found

    def _downward(
        self, beliefs: dict[int, _Belief], weight: Array
    ) -> Iterator[tuple[int, Array, Array, Array]]:
        """Yield each column's weighted posterior, and its parent's without its own message.

        The first comes in two factors: (rows, models, codes) and (rows, models).
        """
        forest, posteriors = self.forest, dict[int, tuple[Array, Array]]()
        for j in reversed(beliefs):
            (rows, likelihood, joint, above, message, mass), parent = beliefs[j], forest.parent[j]
            joint, ratio = self._given_parent(j, above) if joint is None else joint, message
            factor = weight[rows] / np.maximum(mass, 1e-300)
            if len(message):
                at = beliefs[parent].rows.searchsorted(rows[is_open := above < 0])
                ratio, of_parent = (part[at] for part in posteriors[parent])
                ratio *= of_parent[..., None]
                ratio /= np.maximum(message * mass[is_open, :, None], 1e-300)
                table = forest.table(self.probability, j)
                joint[is_open], factor[is_open] = _through(ratio, table) * likelihood[is_open], 1
            posteriors[j] = joint, factor
            yield j, joint, factor, ratio


def _normalise(values: Array) -> Array:
    total = np.einsum("rms->rm", values)
    values /= np.maximum(total, 1e-300)[..., None]
    return total


def _through(vectors: Array, matrices: Array, model: Array | None = None) -> Array:
    """Multiply vectors (rows, models, a) by matrices (models, a, b), or each by its own."""
    if model is None:
        return (vectors.swapaxes(0, 1) @ matrices).swapaxes(0, 1)
    if len(model) * matrices[0].size < _WORTH_A_CALL * len(matrices):
        return vectors @ matrices[model]
    product = np.empty((len(model), 1, matrices.shape[2]))
    order, ends = model.argsort(kind="stable"), np.bincount(model).cumsum().tolist()
    vectors = vectors[order, 0]
    parts = zip(matrices, [0, *ends], ends, strict=False)
    product[order, 0] = np.concatenate(
        [vectors[start:end].dot(matrix) for matrix, start, end in parts]
    )
    return product


def _add_by_code(codes: Array, values: Array, size: int) -> Array:
    """Sum values (rows, ...) by the rows' codes, leaving out gaps: (size, ...)."""
    sums = class_sums(values.reshape(len(codes), -1), codes + 1, np.ones(len(codes)), size + 1)
    return sums[1:].reshape(size, *values.shape[1:])
