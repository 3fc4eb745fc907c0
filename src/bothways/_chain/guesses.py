"""One value for each gap, such that the row still keeps the rules."""

from collections.abc import Sequence

import numpy as np

from bothways._chain.importance import deduced
from bothways._chain.model import Links
from bothways._chain.rules.kinds import Applies, Check
from bothways._chain.rules.room import limits_of, room_of
from bothways._queries.shifts import Shift
from bothways._queries.simulation import Completions
from bothways._util.arrays import Array, column_quantiles


def summarised(completed: Completions, sizes: Array, strategy: str) -> Array:
    """Return means or medians of numbers, and the commonest levels, where the cells apply."""
    completions, weight = completed.cells, completed.weight
    found = completions[0].copy()
    for j in np.flatnonzero(
        (completions != completions[0]).any((0, 1)) & ~np.isnan(completions).all((0, 1))
    ).tolist():
        values, share = np.nan_to_num(completions[..., j]), weight * ~np.isnan(completions[..., j])
        rows = np.flatnonzero(
            (completions[..., j] != completions[0, :, j]).any(0) & (share.sum(0) > 0)
        )
        values, share = values[:, rows], share[:, rows] / share[:, rows].sum(0)
        if sizes[j]:
            pairs, which = np.unique(np.arange(len(rows)) * sizes[j] + values, return_inverse=True)
            best = np.lexsort([np.bincount(which.ravel(), share.ravel()), pairs // sizes[j]])
            found[rows, j] = (pairs[best] % sizes[j])[
                np.diff(pairs[best] // sizes[j], append=-1) != 0
            ]
        elif strategy == "mean":
            found[rows, j] = (share * values).sum(0)
        else:
            found[rows, j] = column_quantiles(values, share, np.array([0.5]))[0]
    return found


def shifted(links: Links, X: Array, drawn: Array, shift: Shift) -> Array:
    """Move the numbers that were drawn for X's gaps, as far as the rules allow."""
    if not shift.moves:
        return drawn
    return within_rules(links, X, shift.moved(X, drawn), drawn, [*shift.moves])


def within_rules(
    links: Links, X: Array, guesses: Array, otherwise: Array, first: Sequence[int] = ()
) -> Array:
    """Give free cells their guesses, within their limits, and derive the rest.

    A row that then breaks more rules than it must is taken from `otherwise`.
    """
    rules, cells = links.rules, deduced(links.rules, (), X)
    on_grid = {
        j for rule in rules.parsed if not isinstance(rule, Check | Applies) for j in rule.columns
    }
    # The middle of a date is not made of those of its parts.
    first = *first, *rules.bridges, *(calendar.target for calendar in rules.calendars.values())
    for j in (j for j in (*first, *links.order) if j in links.place):
        cells.exclude(j)
        if (rows := np.flatnonzero(~cells.known[:, j])).size:
            values = guesses[:, j]
            for limits in filter(
                None,
                (
                    limits_of(rules, j, cells.X, ()),
                    room_of(rules, j, cells.X, (), cells.seen).limits,
                ),
            ):
                values = values if rules.schema.has_levels[j] else values.clip(*limits)
            if j in on_grid:
                values = (
                    rules.amounts.cells(j, rules.amounts.of_cells(j, values))
                    if not rules.schema.has_levels[j]
                    else values
                )
            cells.fill(j, rows, values[rows])
    is_open = [
        np.isnan(cells.X[:, j]) & ~np.isnan(otherwise[:, j]) & ~rules.excludes(j, cells.X)
        for j in links.order
        if j not in rules.hidden
    ]
    own, other = (rules.breaks(rules.as_seen(v, cells.seen)).sum(0) for v in (cells.X, otherwise))
    return np.where(((own > other) | np.any(is_open, 0))[:, None], otherwise, cells.X)
