"""The fit on pooled rows, from the statistics of fits on their parts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._data.rows import Batch, Sums
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array
from bothways.families._base import Move, Tallied, cannot_pool
from bothways.families._factor import Factor

type Tally = tuple[
    int, float, Array
]  # a column, one of its values, and that value's weight by class


def pool(network: Network, statistics: Sums, sampling: Sampling | None) -> GenerativeState:
    """Derive the priors from the statistics of all rows."""
    network = network.map(lambda f: replace(f, columns=f.form.calibrated(statistics[f.name])))
    state = GenerativeState.of_statistics(network, statistics, sampling)
    # Later rows can mend a singular covariance, but not a prior that has no mode.
    return state.checked() if any(f.columns.alpha < 0 for f in network.features) else state


def restate(state: GenerativeState, network: Network, classes: Array, columns: Array) -> Sums:
    """Return a fit's statistics for a network in which its classes and columns lie elsewhere."""
    by_class = np.eye(len(network.labels))[:, classes]
    class_count = by_class @ state.statistics[state.network.classes.name]
    restated = Sums({network.classes.name: class_count})
    for factor in network.features:
        position = np.full(len(columns), -1)
        position[factor.columns.index] = np.arange(len(factor.columns))
        same, tallies = [], list[Tally]()
        for source in state.network.features:
            moved, statistics = (
                position[columns[source.columns.index]],
                state.statistics[source.name],
            )
            if (moved >= 0).any() and type(source.form) is type(factor.form):
                same.append((source.columns, moved, statistics))
            elif (moved >= 0).any() and isinstance(source.form, Tallied):
                counts = by_class @ source.form.level_counts(statistics)
                tallies += _tallies(source, factor, moved, counts)

        constants, form = np.full(len(factor.columns), np.nan), factor.form
        if factor.family.support.joint and (same or tallies):
            # Nothing recorded which rows the gaps of a column fell in while it was constant.
            whole = [t for t in tallies if np.allclose(t[2], class_count[:, 0], 1e-9, 0)]
            if len(whole) + sum(len(source) for source, _, _ in same) < len(factor.columns):
                raise cannot_pool(factor.family, factor.columns)
            constants[[j for j, _, _ in whole]] = [value for _, value, _ in whole]
            tallies = [] if same else [(j, value, class_count[:, 0]) for j, value, _ in whole]
        total = form.statistics(_as_rows(tallies, len(factor.columns)))
        for own, moved, statistics in same:
            total = total + form.realigned(
                statistics, Move(own, classes, moved, constants, class_count[:, 0])
            )
        restated[factor.name] = total
    return restated


def _tallies(source: Factor, factor: Factor, moved: Array, counts: Array) -> Iterator[Tally]:
    """List what was counted by level in columns that have since changed their family."""
    weights, sizes, new_levels = iter(counts.T), factor.columns.sizes, factor.columns.levels
    for j, levels in zip(moved.tolist(), source.columns.levels, strict=True):
        for level, weight in zip(levels, weights, strict=False):
            if j >= 0:
                yield j, new_levels[j].index(level) if sizes[j] else level, weight


def _as_rows(tallies: list[Tally], width: int) -> Batch:
    """Make weighted rows with these tallies. Cells of equal weight share a row."""
    rows: dict[Any, Array] = defaultdict(lambda: np.full(width, np.nan))
    for j, value, weights in tallies:
        for k in np.flatnonzero(weights):
            layer = 0 if np.isnan(rows[k, weights[k], 0][j]) else 1
            rows[k, weights[k], layer][j] = value
    y, weight, _ = np.reshape(list(rows), (-1, 3)).T
    return Batch(np.reshape(list(rows.values()), (-1, width)), y.astype(np.intp), weight)
