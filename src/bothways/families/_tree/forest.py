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

from bothways._util.arrays import WORK_CELLS, Array, Tensor, class_sums, members, row_blocks
from bothways._util.scores import draw_index, log

_SAFE_PRODUCTS = 8  # messages that can be multiplied before the result must be rescaled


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
    above: Array  # its parent's codes
    message: Array  # to the parent, in the rows where that is a gap too


class Tables:
    """Several models' probabilities (models, entries) on one forest."""

    def __init__(self, forest: Forest, probability: Array) -> None:
        self.forest, self.probability = forest, probability
        self.cells_per_gappy_row = len(probability) * int(forest.sizes.sum())

    @cached_property
    def log_entries(self) -> Array:
        """Log probabilities (entries + 1, models), the last being that of a gap."""
        padded = np.ones((self.forest.n_entries + 1, len(self.probability)))
        padded[:-1] = self.probability.T
        with np.errstate(divide="ignore"):
            return np.log(padded, out=padded)

    def log_probability(self, codes: Array, evidence: dict[int, Array] | None = None) -> Array:
        """Return (rows, models). `evidence` gives the likelihood of each value of some gaps."""
        total, hidden = self.forest.marks(codes) @ self.log_entries, self._hidden(codes, evidence)
        gappy = np.flatnonzero(hidden.any(1))
        for block in row_blocks(len(gappy), self.cells_per_gappy_row, WORK_CELLS):
            rows, part = gappy[block], total[gappy[block]]
            self._upward(codes[rows], hidden[rows], part, evidence)
            total[rows] = part
        return total

    def marginals(
        self, codes: Array, weight: Array, evidence: dict[int, Array] | None = None
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each column, its gaps' rows, and their posteriors times weight (rows, models)."""
        beliefs = self._upward(codes, codes < 0, None, evidence)
        for j, posterior, _ in self._downward(beliefs, weight):
            yield j, beliefs[j].rows, posterior

    def conditionals(self, codes: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each column, its observed rows, and its distribution given the rest of each."""
        forest, gaps = self.forest, codes < 0
        beliefs, weight = self._upward(codes, gaps), np.ones((len(codes), len(self.probability)))
        posteriors = {j: posterior for j, posterior, _ in self._downward(beliefs, weight)}
        for j, parent in enumerate(forest.parent):
            if not (rows := np.flatnonzero(~gaps[:, j])).size:
                continue
            table, above = forest.table(self.probability, j), forest.above(codes, j)[rows]
            found = table.swapaxes(0, 1)[above]
            if (open_rows := rows[above < 0]).size:  # the parent's posterior, without this cell
                without = posteriors[parent][beliefs[parent].rows.searchsorted(open_rows)]
                without /= np.maximum(self._columns(j, codes[open_rows, j], None), 1e-300)
                found[above < 0] = _through(without, table)
            for count, child in enumerate(forest.children[j], start=1):
                message, hidden = self._columns(child, codes[rows, child], None), gaps[rows, child]
                if hidden.any():
                    below = beliefs[child].likelihood[
                        beliefs[child].rows.searchsorted(rows[hidden])
                    ]
                    message[hidden] = _through(below, forest.table(self.probability, child).mT)
                found *= message
                if count % _SAFE_PRODUCTS == 0:
                    _normalise(found)
            _normalise(found)
            yield j, rows, found

    def expected_counts(self, codes: Array, weight: Array) -> Array:
        """Return what rows with `hidden` gaps add to the counts of their seen pairs."""
        forest, counts = self.forest, np.zeros_like(self.probability)
        beliefs = self._upward(codes, forest.hidden(codes))
        for j, posterior, ratio in self._downward(beliefs, weight):
            rows, likelihood, above, _ = beliefs[j]
            table = forest.table(counts, j)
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
                # Every row of a table sums to one, so a single running sum serves all of them.
                row, size = model[rows] * table.shape[1] + above[rows], table.shape[2]
                found = table.cumsum().searchsorted(row + rng.random(len(rows)), "right")
                filled[rows, j] = (found - row * size).clip(0, size - 1)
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
        for j in reversed(forest.order):
            if not (rows := np.flatnonzero(gaps[:, j])).size:
                continue
            models, table = (
                None if model is None else model[rows],
                forest.table(self.probability, j),
            )
            likelihood = np.ones((len(rows), n_models, forest.sizes[j]))
            if evidence and j in evidence:
                likelihood *= evidence[j]
            for count, child in enumerate(children := forest.children[j], start=1):
                message = self._columns(child, codes[rows, child], models)
                if child in beliefs:
                    message[gaps[rows, child]] = beliefs[child].message
                likelihood *= message
                if count % _SAFE_PRODUCTS == 0 or count == len(children):
                    scale = _normalise(likelihood)
                    if total is not None:
                        total[rows] += log(scale)
            above = forest.above(codes, j)[rows]
            message = _through(
                likelihood[above < 0], table.mT, None if models is None else models[above < 0]
            )
            beliefs[j] = _Belief(rows, likelihood, above, message)
            if total is not None:
                top = above >= 0
                total[rows[top]] += log(
                    np.einsum("rms,rms->rm", table.swapaxes(0, 1)[above[top]], likelihood[top])
                )
        return beliefs

    def _columns(self, j: int, cells: Array, model: Array | None) -> Array:
        """Return the probability of cells given each value of their parent; 1 for a gap."""
        table = self.forest.table(self.probability, j)
        if model is not None:
            found = table[model, :, cells][:, None]
        elif len(cells) > table.shape[2]:
            found = np.ascontiguousarray(table.transpose(2, 0, 1)).take(cells, 0)
        else:
            found = table.transpose(2, 0, 1)[cells]
        found[cells < 0] = 1
        return found

    def _downward(
        self, beliefs: dict[int, _Belief], weight: Array
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield each column's weighted posterior, and its parent's without its own message."""
        forest, posteriors = self.forest, dict[int, Array]()
        for j in reversed(beliefs):
            (rows, likelihood, above, message), parent = beliefs[j], forest.parent[j]
            table, ratio = forest.table(self.probability, j), message
            posterior = table.swapaxes(0, 1)[above] * likelihood
            _normalise(posterior)
            posterior *= weight[rows, :, None]
            if len(message):
                ratio = posteriors[parent][beliefs[parent].rows.searchsorted(rows[above < 0])]
                ratio /= np.maximum(message, 1e-300)
                posterior[above < 0] = _through(ratio, table) * likelihood[above < 0]
            posteriors[j] = posterior
            yield j, posterior, ratio


def _normalise(values: Array) -> Array:
    total = np.einsum("rms->rm", values)
    values /= np.maximum(total, 1e-300)[..., None]
    return total


def _through(vectors: Array, matrices: Array, model: Array | None = None) -> Array:
    """Multiply vectors (rows, models, a) by matrices (models, a, b), or each by its own."""
    if model is None:
        return (vectors.swapaxes(0, 1) @ matrices).swapaxes(0, 1)
    if len(model) * matrices[0].size < 2**18:
        return vectors @ matrices[model]
    product = np.empty((len(model), 1, matrices.shape[2]))
    for matrix, rows in zip(matrices, members(model), strict=False):
        product[rows, 0] = vectors[rows, 0] @ matrix
    return product


def _add_by_code(codes: Array, values: Array, size: int) -> Array:
    """Sum values (rows, ...) by the rows' codes, leaving out gaps: (size, ...)."""
    sums = class_sums(values.reshape(len(codes), -1), codes + 1, np.ones(len(codes)), size + 1)
    return sums[1:].reshape(size, *values.shape[1:])
