"""Thresholds, and interactions of several columns: the nodes of boosted trees, as one term.

The trees only propose the nodes, as in Friedman and Popescu's (2008) rule ensembles. Each then has
a coefficient like any other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array
from scipy import sparse

from bothways._regression.catalogue import Catalogue
from bothways._regression.terms import GAP, Boxes, Contrasts
from bothways._util.arrays import Array, offsets
from bothways._util.scores import softmax

# Trees are deep and hardly regularised, as the prior of their nodes does that.
_FOLDS, _TREES, _DEPTH, _RATE, _RIDGE = 3, 30, 5, 0.2, 0.1
_LEAST_GAIN = 0.25  # nats, of a split
_CUTS, _LEVELS = 127, 12  # that a number offers, and a column of levels

type _Condition = tuple[int, float, float]  # a column, and the cells over one end up to the other
type _Box = tuple[tuple[int, bool], ...]  # the positions of conditions, and whether each is met


class Boosted(NamedTuple):
    """Boxes, and the classes' scores in each row, from the trees that never saw it."""

    boxes: Boxes
    scores: Array


def boost(
    catalogue: Catalogue, columns: Sequence[int], y: Array, n_classes: int, most: int
) -> Boosted | None:
    """Boost trees without each fold of the rows in turn, and keep the boxes that gained `most`."""
    if not (splits := [split for j in columns for split in _splits(catalogue, j)]):
        return None
    weight, forest = catalogue.weight, _Forest(splits)
    labels, free = np.arange(n_classes)[:, None] == y, slice(1 if n_classes == 2 else None)
    scores = np.log(labels @ weight + 1e-9)[:, None].repeat(len(y), 1)
    folds, start = forest.keys(weight) % _FOLDS, scores.copy()
    for fold in range(_FOLDS):
        own, held_out = start.copy(), folds == fold
        for _ in range(_TREES):
            chance = softmax(own)[free]
            derivatives = np.array([labels[free] - chance, chance * (1 - chance)]) * weight
            own[free] += _RATE * forest.grow(derivatives, ~held_out)
        scores[:, held_out] = own[:, held_out]
    if not forest.gains:
        return None
    boxes = forest.boxes(most)
    share = weight @ boxes.hold(catalogue.bases.X) / weight.sum()
    return Boosted(replace(boxes, share=share), scores)


def _splits(catalogue: Catalogue, j: int) -> list[tuple[Array, list[_Condition]]]:
    """Code a column for the trees. The rows whose code is at most k meet the k-th condition."""
    offer, cells = catalogue.offer(j), np.nan_to_num(catalogue.bases.X[:, j], nan=GAP)
    if offer.is_number or catalogue.schema.ordered[j]:
        values, below = offer.values, offer.count.cumsum()
        at = np.arange(len(values) - 1)
        if len(values) > _CUTS:
            at = np.intersect1d(at, below.round(6).searchsorted(np.linspace(0, below[-1], _CUTS)))
        cuts = np.append(GAP, values[at] / 2 + values[at + 1] / 2)
        return [(cuts.searchsorted(cells), [(j, -np.inf, cut) for cut in cuts])]
    common = offer.values[np.argsort(-offer.count.round(9), stable=True)]
    common = common[: _LEVELS if len(common) > 2 else len(common) - 1]
    return [(cells != level, [(j, level - 0.5, level + 0.5)]) for level in common]


class _Forest:
    """Coded columns, whose codes are numbered through; and the boxes of the trees so far."""

    def __init__(self, splits: list[tuple[Array, list[_Condition]]]) -> None:
        sizes = np.array([len(conditions) + 1 for _, conditions in splits])
        self.column, self.first = np.arange(len(sizes)).repeat(sizes), offsets(sizes)
        self.codes = np.array([codes for codes, _ in splits], int).T + self.first
        # Sums leave out each column's commonest code, which has the rest of the total.
        self.commonest = self.first + [np.bincount(codes).argmax() for codes, _ in splits]
        row, column = np.nonzero(self.codes != self.commonest)
        entries = np.ones(len(row)), (row, self.codes[row, column])
        self.by_code = sparse.csr_array(entries, (len(self.codes), sizes.sum()))
        self.conditions = [condition for _, own in splits for condition in (*own, own[0])]
        self.gains, self.counts = Counter[_Box](), Counter[_Box]()

    def keys(self, weight: Array) -> Array:
        """Hash the rows by their ranks, so that no unit, order or repeat changes a row's fold."""
        own = self.codes - self.first
        salt = np.rint(1e4 * np.average(own, 0, weight)).astype(int)
        return hash_array(hash_array((own + 100 * salt).ravel()).reshape(own.shape).sum(1))

    def grow(self, derivatives: Array, in_bag: Array) -> Array:
        """Grow a tree level by level, from gradients and Hessians (2, classes, rows).

        Return Newton's step in each row's leaf.
        """
        node, boxes = np.zeros(len(in_bag), int), list[_Box]([()])
        bag = self.by_code[in_bag], derivatives[..., in_bag]
        for _ in range(_DEPTH):
            best, gain, is_smaller = self._best_splits(*bag, node[in_bag], len(boxes))
            splits, grown = gain >= _LEAST_GAIN, list[_Box]()
            for k, box in enumerate(boxes):
                sides = [tuple(sorted([*box, (int(best[k]), met)])) for met in (True, False)]
                grown += sides if splits[k] else [box]
                if splits[k]:
                    self.gains[smaller := sides[not is_smaller[k]]] += gain[k]
                    self.counts[smaller] += 1
            is_over = self.codes[np.arange(len(node)), self.column[best[node]]] > best[node]
            node, boxes = offsets(1 + splits)[node] + (is_over & splits[node]), grown
        gradient, hessian = _by_node(bag[1], node[in_bag], len(boxes))
        return (gradient / (hessian + _RIDGE))[:, node]

    def _best_splits(
        self, by_code: sparse.csr_array, derivatives: Array, node: Array, n_nodes: int
    ) -> tuple[Array, Array, Array]:
        """Return each node's best condition, its gain, and whether under half of it meets that."""
        size, total = len(self.column), _by_node(derivatives, node, n_nodes)[..., None]
        at = by_code.indices + (node * size).repeat(np.diff(by_code.indptr))
        by_both = sparse.csc_array((by_code.data, at, by_code.indptr), (n_nodes * size, len(node)))
        sums = (by_both @ np.concatenate(derivatives).T).T.reshape(2, -1, n_nodes, size)
        sums[..., self.commonest] = total - np.add.reduceat(sums, self.first, -1)
        met = sums.cumsum(-1) - total * self.column  # every column holds every row once
        first, second, both = (
            (gradient**2 / (hessian.clip(0) + _RIDGE)).sum(0) / 2
            for gradient, hessian in (met, total - met, total)
        )
        best = np.arange(n_nodes), (gain := (first + second - both).round(6)).argmax(1)
        return best[1], gain[best], met[1].sum(0)[best] < total[1, ..., 0].sum(0) / 2

    def boxes(self, most: int) -> Boxes:
        """A box that several trees found counts as so many. Short ones are filled up."""
        chosen, table = [box for box, _ in self.gains.most_common(most)], []
        for box in chosen:
            own = [(*self.conditions[at], is_met) for at, is_met in box]
            table.append(own + [(own[0][0], -np.inf, np.inf, True)] * (_DEPTH - len(box)))
        column, low, high, inside = np.moveaxis(np.array(table), -1, 0)
        size = np.sqrt([self.counts[box] / _FOLDS for box in chosen])
        return Boxes(column.astype(int), low, high, inside > 0, size, np.zeros(len(size)))


def _by_node(values: Array, node: Array, n_nodes: int) -> Array:
    return np.apply_along_axis(partial(np.bincount, node), -1, values, n_nodes)


def with_size(catalogue: Catalogue, boxes: Boxes, factor: float) -> Boxes:
    """Multiply the functions, and work out their margins."""
    boxes = replace(boxes, size=boxes.size * factor)
    return replace(boxes, margins=tuple(_margins(catalogue, boxes)))


def _margins(catalogue: Catalogue, boxes: Boxes) -> Iterator[Contrasts]:
    """Average the functions over the rows, with a column set to each of its levels."""
    X, weight = catalogue.bases.X, catalogue.weight / catalogue.weight.sum()
    for j in boxes.columns:
        if size := catalogue.schema.sizes[j]:
            levels = np.broadcast_to(np.arange(size + 1.0)[:, None], (size + 1, X.shape[1]))
            others = weight @ boxes.hold(X, boxes.column != j)
            yield Contrasts(j, boxes.hold(levels, boxes.column == j) * others * boxes.size)
