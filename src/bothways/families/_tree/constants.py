"""What a tree takes from the rows before any counting: the constants of its graph."""

from itertools import compress, pairwise
from typing import Self

import numpy as np

from bothways._core.columns import Columns, Constants, Move, Novelty
from bothways._core.dirichlet import recoded
from bothways._data.duplicates import Sample
from bothways._data.rows import Batch, Sums
from bothways._data.times import spelt
from bothways._util.arrays import Array, require_room
from bothways._util.messages import distinct, listed
from bothways._util.records import record
from bothways.families._tree.coding import Coding
from bothways.families._tree.forest import Forest
from bothways.families._tree.prior import TreePrior


@record
class TreeConstants(Constants):
    """Bins, edges, and the prior of the tables, which is derived last, from the counts."""

    coding: Coding
    forest: Forest
    strength: Array  # of each column's edge to its parent, in nats a row
    unit: Array  # the weight of an observation of each class, or of all
    prior: TreePrior = TreePrior(np.empty(0), np.empty(0))

    @classmethod
    def of(cls, coding: Coding, parent: Array, strength: Array, unit: Array) -> Self:
        forest, advice = Forest(coding.sizes, parent), "Use fewer bins or levels, or other edges."
        require_room((16, len(unit), forest.n_entries), "Fitting the tables", advice)
        return cls(coding, forest, strength, unit)

    @property
    def steps(self) -> dict[int, float]:
        return {j: bins.step / bins.scale for j, bins in self.coding.bins.items()}

    @property
    def usual_weight(self) -> float:
        return float(self.unit.mean())

    def units(self, n_classes: int) -> Array:
        """Return `unit` for each of the classes, or of all their components: (n_classes, 1)."""
        return self.unit.repeat(n_classes // len(self.unit))[:, None]

    @property
    def novelties(self) -> dict[int, Novelty]:
        return {j: new for j, levels in self.coding.levels.items() if (new := levels.novelty)}

    @property
    def column_order(self) -> list[int]:
        return self.forest.order

    def as_drawn(self, X: Array) -> Array:
        X = X.copy()
        for j, bins in self.coding.bins.items():
            X[:, j] = bins.as_drawn(X[:, j])
        return X

    def optimism(self, X: Array, sample: Sample, held: Array) -> Array:
        total, (cells, _, weight) = np.zeros(len(X)), sample.batch
        for j, bins in self.coding.bins.items():
            without = bins.reshaped(
                cells[:, j], weight * (1 - held / sample.n_seen), sample.n_seen - held
            )
            total += bins.log_shape(X[:, j]) - without.log_shape(X[:, j])
        return total

    def moved(self, move: Move, columns: Columns) -> Self:
        if (changed := (move.source.sizes > 0) != (columns.sizes[move.columns] > 0)).any():
            raise ValueError(
                f"Column {listed(move.source.take(np.flatnonzero(changed)).names)} held True and "
                "False at first, and now holds numbers. Give it one dtype throughout."
            )
        bins = dict(sorted((int(move.columns[j]), b) for j, b in self.coding.bins.items()))
        order, parent = move.columns.argsort(), np.append(move.columns, -1)[self.forest.parent]
        levels = {}
        for i, old in self.coding.levels.items():
            j = int(move.columns[i])
            levels[j] = old.among(
                recoded(move.source.levels[i], columns.levels[j]), columns.sizes[j]
            )
        unit = np.full(columns.n_classes // columns.n_components, self.usual_weight)
        unit[move.classes] = self.unit
        return self.of(Coding(bins, columns, levels), parent[order], self.strength[order], unit)

    def misfit(self, batch: Batch, columns: Columns) -> Sums:
        X, weight, names = batch.X, batch.weight / self.usual_weight, columns.names
        return Sums({names[j]: b.misfit(X[:, j], weight) for j, b in self.coding.bins.items()})

    def edges(self, columns: Columns, j: int) -> Array:
        """Return where a column's bins meet; for dates, the first that each bin holds."""
        edges = self.coding.bins[j].edges
        if j not in columns.dates:
            return edges
        firsts = np.where(np.isinf(edges), np.nan, np.ceil(edges))
        return np.array(columns.dates[j].values(firsts), object)

    def entry_labels(self, columns: Columns) -> list[str]:
        """Label every entry of every table: 'job=free | age in [20, 25)'."""
        labels, names = columns.level_labels(), columns.names
        for j in self.coding.bins:
            edges = [
                spelt(e) if j in columns.dates else f"{e:.10g}" for e in self.edges(columns, j)
            ]
            labels[j] = distinct(f"{names[j]} in [{a}, {b})" for a, b in pairwise(edges))
        for j, pooled in self.coding.pools.items():
            own = compress(labels[j], ~pooled.rare)
            labels[j] = [*own, f"{names[j]} among {pooled.rare.sum()} rare levels"]
        conditions = [[f" | {label}" for label in column] for column in labels] + [[""]]
        return [
            child + condition
            for j, parent in enumerate(self.forest.parent)
            for condition in conditions[parent]
            for child in labels[j]
        ]
