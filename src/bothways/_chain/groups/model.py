"""The constants of a chain of groups."""

from collections.abc import Container
from dataclasses import replace
from functools import cached_property

import numpy as np

from bothways._chain.groups.along import Constant
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.layout import OWN, Layout, Stage
from bothways._chain.importance import deduced
from bothways._chain.model import Links
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import ON
from bothways._data.groups import Nesting
from bothways._util.arrays import Array
from bothways._util.records import record


def only(links: Links, columns: list[int]) -> Links:
    """Keep the links of some columns. The others are given, or stay unknown."""
    return replace(
        links, links=tuple(links.linked[j] if j in columns else None for j in links.order)
    )


_OF_PRODUCTS = 6


@record
class Hierarchy:
    """The links of groups and of a row alone; and then any of a row that follows another."""

    approximation: Approximation
    links: tuple[Links, ...]
    lengths: tuple[int, int] = 1, 1  # of the shortest history, and of the longest

    @property
    def layout(self) -> Layout:
        return self.approximation.layout

    def _stages(self, columns: Container[int]) -> dict[Stage, Links]:
        found, depth = {}, self.layout.depth
        for stage in self.layout.stages:
            links = self.links[stage.follow]
            own = [j for j in links.linked if j in columns and depth[j] == stage.depth]
            found[stage] = only(links, own)
        return found

    @property
    def slowness(self) -> int:
        """Times as many sweeps as a normal start needs, which knows nothing of products."""
        return _OF_PRODUCTS if self.links[0].in_products else 1

    @cached_property
    def stages(self) -> dict[Stage, Links]:
        return self._stages(range(len(self.layout.roles)))

    @cached_property
    def evidence(self) -> dict[Stage, Links]:
        """The links that tell of gaps.

        A table may hold any part of a history, so its rows' number and spacing are taken as given.
        """
        layout, time = self.layout, self.layout.grouping.time
        stages = self._stages({*layout.having(*OWN, "effect", "step", "same")} - {*layout.summed})
        if time is not None:
            links, when = stages[layout.stages[-1]], (time, layout.of("step")[time])
            stages[layout.stages[-1]] = only(links, [j for j in links.linked if j not in when])
        return stages

    def summed_up(self, X: Array, is_open: Array, nesting: Nesting) -> Array:
        """Work out the summaries that are open, and the open cells that follow from them."""
        rules, X = self.links[0].rules, X.copy()
        for summary in self.layout.summaries:
            j, cells = summary.column, summary.cells(X, nesting)
            X[:, j] = np.where(is_open[:, j], rules.amounts.on_grid(j, cells), X[:, j])
        if not self.layout.summaries:
            return X
        is_open = is_open & np.isin(range(X.shape[1]), [*rules.derived])
        return settled(self.layout, self.links[0], X, is_open, nesting)


def with_constants(layout: Layout, rules: Rules, X: Array, nesting: Nesting) -> Array:
    """Widen rows, and fill in what a group's other rows show."""
    X = layout.spread(layout.padded(X), nesting)
    for j, expression in zip(layout.having("constant"), layout.expressions, strict=True):
        constant = Constant(layout.source[j], layout.depth[j], expression)
        X[:, j] = rules.amounts.on_grid(j, constant.cells(rules.amounts, X, nesting))
    return X


def known_cells(layout: Layout, rules: Rules, X: Array, nesting: Nesting) -> tuple[Array, Array]:
    """Widen rows, with all that follows from their group and the rules. Also mark what is open."""
    X, order = with_constants(layout, rules, X, nesting), sorted(rules.conditional)
    X = rules.widened(layout.carry(X, np.isnan(X), nesting, rules.amounts))
    cells = deduced(rules, order, layout.spread(deduced(rules, order, X).X, nesting))
    is_modelled = np.isin(layout.roles, [*OWN, "effect"]) & ~rules.schema.empty
    cells.X[:, layout.having("first")] = nesting.is_head[-2, :, None]
    return layout.in_sequence(cells.X, nesting, rules.amounts), ~cells.known & is_modelled


def settled(layout: Layout, links: Links, X: Array, missing: Array, nesting: Nesting) -> Array:
    """Keep the values of the missing cells that are free, and derive the others again."""
    rules = links.rules
    if rules.derived or rules.shared or rules.conditional:
        cells = deduced(rules, (), np.where(missing, np.nan, X))
        for j in (j for j in links.order if missing[:, j].any()):
            cells.exclude(j)
            rows = np.flatnonzero(~cells.known[:, j])
            cells.fill(
                j, rows, np.nan_to_num(X[rows, j], nan=ON) if j in rules.gates else X[rows, j]
            )
        X = np.where(missing, cells.X, X)
    return layout.in_sequence(X, nesting, rules.amounts)


def from_scores(
    normal: Approximation, links: Links, scores: Array, X: Array, missing: Array, nesting: Nesting
) -> Array:
    """Fill the missing cells with the values that are nearest to some scores."""
    layout, amounts = normal.layout, links.rules.amounts
    X = layout.straightened(np.where(missing, normal.cells(scores, amounts), X), missing, nesting)
    return settled(layout, links, layout.carry(X, missing, nesting, amounts), missing, nesting)


def stage_weights(stage: Stage, weight: Array, nesting: Nesting) -> Array:
    """A group weighs what its rows do on average."""
    return nesting.means(stage.depth, weight)[nesting.codes(stage.depth)]


def drawn_cells(layout: Layout, known: Array, X: Array, nesting: Nesting) -> Array:
    """Mark the cells that stand for gaps."""
    drawn = np.isnan(layout.with_design(known.copy(), nesting)) & ~np.isnan(X)
    drawn[:, layout.having("effect")] = False
    return drawn
