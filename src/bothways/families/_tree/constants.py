"""What a tree takes from the rows before any counting: the constants of its graph."""

from itertools import pairwise
from typing import Self

import numpy as np

from bothways._core.columns import Columns, Constants, Move
from bothways._data.rows import Batch, Sums
from bothways._util.arrays import Array, require_room
from bothways._util.messages import listed
from bothways._util.records import record
from bothways.families._tree.bins import Bins
from bothways.families._tree.forest import Forest
from bothways.families._tree.prior import TablePrior


@record
class TreeConstants(Constants):
    """Bins, edges, and the prior of the tables, which is derived last, from the counts."""

    coding: "Coding"
    forest: Forest
    strength: Array  # of each column's edge to its parent, in nats a row
    prior: TablePrior = TablePrior(np.empty(0), np.empty(0))

    @classmethod
    def of(cls, coding: "Coding", parent: Array, strength: Array, n_classes: int) -> Self:
        forest, advice = Forest(coding.sizes, parent), "Use fewer bins or levels, or other edges."
        require_room((16, n_classes, forest.n_entries), "Fitting the tables", advice)
        return cls(coding, forest, strength)

    @property
    def steps(self) -> dict[int, float]:
        return {j: bins.step / bins.scale for j, bins in self.coding.bins.items()}

    def moved(self, move: Move, columns: Columns) -> Self:
        if (changed := (move.source.sizes > 0) != (columns.sizes[move.columns] > 0)).any():
            raise ValueError(
                f"Column {listed(move.source.take(np.flatnonzero(changed)).names)} held True and "
                "False at first, and now holds numbers. Give it one dtype throughout."
            )
        bins = dict(sorted((int(move.columns[j]), b) for j, b in self.coding.bins.items()))
        order, parent = move.columns.argsort(), np.append(move.columns, -1)[self.forest.parent]
        coding = Coding(bins, columns.sizes)
        return self.of(coding, parent[order], self.strength[order], columns.n_classes)

    def misfit(self, batch: Batch, columns: Columns) -> Sums:
        (X, _, weight), names = batch, columns.names
        return Sums({names[j]: b.misfit(X[:, j], weight) for j, b in self.coding.bins.items()})

    def entry_labels(self, columns: Columns) -> list[str]:
        """Label every entry of every table: 'job=free | age in [20, 25)'."""
        labels, names = columns.level_labels(), columns.names
        for j, bins in self.coding.bins.items():
            labels[j] = [f"{names[j]} in [{a:.10g}, {b:.10g})" for a, b in pairwise(bins.edges)]
        conditions = [[f" | {label}" for label in column] for column in labels] + [[""]]
        return [
            child + condition
            for j, parent in enumerate(self.forest.parent)
            for condition in conditions[parent]
            for child in labels[j]
        ]


class Coding:
    """A table's cells as codes: levels as they are, and numbers by their bins."""

    def __init__(self, bins: dict[int, Bins], levels: Array) -> None:
        self.bins, self.binned, self.sizes = bins, levels == 0, levels.copy()
        self.sizes[list(bins)] = [*map(len, bins.values())]

    @classmethod
    def learn(cls, sample: Batch, levels: Array, n_bins: int) -> Self:
        (X, y, weight), numbers = sample, np.flatnonzero(levels == 0).tolist()
        return cls({j: Bins.of(X[:, j], y, weight, n_bins) for j in numbers}, levels)

    def codes(self, X: Array) -> Array:
        """Return the code of each cell, or -1 for a gap."""
        codes, gaps = np.empty(X.shape, np.intp, "F"), np.isnan(X)
        codes[:, ~self.binned] = np.nan_to_num(X[:, ~self.binned])
        for j, bins in self.bins.items():
            codes[:, j] = bins.codes(X[:, j])
        codes[gaps] = -1
        return codes

    def log_shape(self, X: Array) -> Array:
        """Return the log density of each row's numbers, given their bins."""
        total = np.zeros(len(X))
        for j, bins in self.bins.items():
            if not (gaps := np.isnan(X[:, j])).all():
                total += np.where(gaps, 0, bins.log_shape(X[:, j]))
        return total

    def fill(self, X: Array, codes: Array, rng: np.random.Generator) -> Array:
        """Fill the gaps of X with levels, or with numbers drawn from bins."""
        gaps = np.isnan(X)
        filled = np.where(gaps, codes, X)
        for j, bins in self.bins.items():
            filled[gaps[:, j], j] = bins.draw(codes[gaps[:, j], j], rng)
        return filled
