"""Where rows have gaps. Each mark of gaps has a link that reads only what is seen."""

from typing import NamedTuple

import numpy as np

from bothways._link.link import Link
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, group_rows, members
from bothways._util.records import record

_CHANCE = 0.01  # that any pattern lies within another, though they are independent


class Pattern(NamedTuple):
    """Columns that are missing together, the rows that they apply to, and what tells of them."""

    columns: list[int]
    is_gap: Array
    applies: Array
    given: list[int]
    after: list[int]  # columns whose gaps always bring these with them


def gap_patterns(order: list[int], X: Array, missing: Array) -> list[Pattern]:
    """List the patterns, the rarest first. Each reads the columns of those before it."""
    gappy = [j for j in order if missing[:, j].any()]
    given, patterns = [j for j in order if j not in gappy], list[Pattern]()
    marks = np.array([np.append(missing[:, j], np.isnan(X[:, j])) for j in gappy], bool)
    groups = [[gappy[k] for k in group] for group in members(group_rows(marks)[1])] if gappy else []
    for columns in sorted(
        groups, key=lambda group: (missing[:, group[0]].sum(), order.index(group[0]))
    ):
        is_gap = missing[:, columns[0]]
        applies = is_gap | ~np.isnan(X[:, columns[0]])
        after, bar = [], _CHANCE / len(groups) ** 2
        for k in (pattern.columns[0] for pattern in patterns):
            brought = is_gap[np.isnan(X[:, k]) & applies]
            after += [k] * bool(brought.all() and is_gap[applies].mean() ** len(brought) < bar)
        applies &= ~np.isnan(X[:, after]).any(1)
        patterns.append(Pattern(columns, is_gap, applies, given, after))
        given = [*given, *columns]
    return patterns


@record
class Gaps:
    """The link of a pattern, at its mode."""

    columns: Array
    link: Link
    point: Array
    after: tuple[int, ...] = ()

    def draw(self, bases: Bases, rng: np.random.Generator) -> Array:
        """Mark the rows that are to have these gaps."""
        is_brought = np.isnan(bases.X[:, list(self.after)]).any(1)
        return (self.link.at(bases, self.point[None]).draw(rng) > 0) | is_brought

    def punch(self, bases: Bases, spared: list[int], rng: np.random.Generator) -> None:
        """Empty cells of the rows that `bases` holds."""
        bases.X[np.ix_(self.draw(bases, rng), np.setdiff1d(self.columns, spared))] = np.nan
