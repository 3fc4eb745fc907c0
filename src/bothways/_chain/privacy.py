"""Keeping generated rows from pointing at the few real ones that hold a rare level."""

import numpy as np

from bothways._chain.model import Links
from bothways._chain.rules.kinds import Lookup
from bothways._link.cells import Levels
from bothways._util.arrays import Array, group_rows


def redraw_rare_levels(
    links: Links, X: Array, rare: dict[int, Array], rng: np.random.Generator
) -> None:
    """Draw each `rare` level again, among those that the rules allow in its place."""
    for j, levels in rare.items():
        cells, rows = links.linked[j].histogram.cells, np.flatnonzero(np.isin(X[:, j], levels))
        assert isinstance(cells, Levels)
        lookups = (rule for rule in links.rules.of_kind(Lookup) if rule.key == j)
        kind = group_rows(
            np.column_stack(
                [
                    0 * levels,
                    *(rule.looked_up(1.0 * levels, links.rules.amounts) for rule in lookups),
                ]
            )
        )[1]
        order, share = kind.argsort(stable=True), cells.share[levels]
        ends = (share / np.bincount(kind, share)[kind])[order].cumsum()
        own = kind[levels.searchsorted(X[rows, j])]
        other = X[rows]
        other[:, j] = levels[order[ends.searchsorted(own + rng.uniform(1e-9, 1 - 1e-9, len(rows)))]]
        keeps = ~links.rules.breaks(other).any(0)
        X[rows[keeps]] = other[keeps]
