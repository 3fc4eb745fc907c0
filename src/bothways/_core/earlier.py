"""Carrying a fit's constants and statistics over to a table with more classes and levels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bothways._core.closed_form import cannot_pool
from bothways._core.columns import Columns, Move
from bothways._core.factor import Factor
from bothways._core.factors import Factors
from bothways._core.family import Learning
from bothways._data.rows import Batch, Sums
from bothways._util.arrays import Array
from bothways._util.messages import listed

type Tally = tuple[int, float, Array]  # a column, one of its values, and its weight by class


class Earlier(NamedTuple):
    """The factors of a fit on some rows, and where they lie in the whole."""

    factors: Factors
    classes: Array  # the new position of each class
    columns: Array  # and of each column
    class_count: Array  # the part's rows, by new class

    def _sources(self, factor: Factor) -> Iterator[tuple[Factor, Move]]:
        position = np.full(max(len(self.columns), factor.columns.index.max() + 1), -1)
        position[factor.columns.index] = np.arange(len(factor.columns))
        unknown = np.full(len(factor.columns), np.nan)
        for source in self.factors:
            if ((moved := position[self.columns[source.columns.index]]) >= 0).any():
                yield source, Move(source.columns, self.classes, moved, unknown, self.class_count)

    def continued(self, factors: Factors) -> Factors:
        """Give factors this fit's bins, edges and components."""

        def columns(factor: Factor) -> Columns:
            if not isinstance(factor.family, Learning):
                return factor.columns
            moves, names = [move for _, move in self._sources(factor)], factor.columns.names
            if new := sorted({*range(len(names))}.difference(*(move.columns for move in moves))):
                raise ValueError(
                    f"Column {listed(names[j] for j in new)} was empty at first, so "
                    f"{factor.family!r} has no place for it. Use fit on all rows."
                )
            constants = moves[0].source.learnt.moved(moves[0], factor.columns)
            return replace(factor.columns, constants=constants)

        return factors.with_columns(columns)

    def restated(self, statistics: Sums, factors: Factors) -> Sums:
        """Return this fit's statistics as those of other factors."""
        return Sums({factor.name: self._restated(statistics, factor) for factor in factors})

    def _restated(self, statistics: Sums, factor: Factor) -> Any:
        same, tallies, width = [], list[Tally](), len(factor.columns)
        for source, move in self._sources(factor):
            if type(source.form) is type(factor.form):
                same.append((statistics[source.name], move))
            elif (counts := source.form.level_counts(statistics[source.name])) is not None:
                tallies += _tallies(counts, move, factor.columns)

        unvarying = np.full(width, np.nan)
        if factor.family.support.joint and (same or tallies):
            # Nothing recorded which rows the gaps of a column fell in while it was constant.
            whole = [t for t in tallies if np.allclose(t[2], self.class_count, 1e-9, 0)]
            if len(whole) + sum(len(move.source) for _, move in same) < width:
                raise cannot_pool(factor.family, factor.columns)
            unvarying[[j for j, _, _ in whole]] = [value for _, value, _ in whole]
            tallies = [] if same else [(j, value, self.class_count) for j, value, _ in whole]
        total = factor.form.statistics(_as_rows(tallies, width))
        for summary, move in same:
            total = total + factor.form.realigned(summary, move._replace(unvarying=unvarying))
        return total


def _tallies(counts: Array, move: Move, columns: Columns) -> Iterator[Tally]:
    """List what was counted by level in columns that have since changed their family."""
    weights = iter(counts.T @ np.eye(columns.n_classes)[move.classes])
    for j, levels in zip(move.columns.tolist(), move.source.levels, strict=True):
        for level, weight in zip(levels, weights, strict=False):
            if j >= 0:
                yield j, columns.levels[j].index(level) if columns.sizes[j] else level, weight


def _as_rows(tallies: list[Tally], width: int) -> Batch:
    """Make weighted rows with these tallies. Cells of equal weight share a row."""
    rows: dict[Any, Array] = defaultdict(lambda: np.full(width, np.nan))
    for j, value, weights in tallies:
        for k in np.flatnonzero(weights):
            layer = 0 if np.isnan(rows[k, weights[k], 0][j]) else 1
            rows[k, weights[k], layer][j] = value
    y, weight, _ = np.reshape(list(rows), (-1, 3)).T
    return Batch(np.reshape(list(rows.values()), (-1, width)), y.astype(np.intp), weight)
