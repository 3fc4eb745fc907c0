"""From a table's structure to its stages: the effects, the order, and what each link may read."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from bothways._chain.analysis import Analysis
from bothways._chain.curvature import curved_column
from bothways._chain.fitting import EFFORT
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.layout import DESIGN, OWN, Hidden, Layout
from bothways._chain.groups.model import known_cells
from bothways._chain.groups.scoring import Scored
from bothways._chain.groups.structure import Structure
from bothways._chain.model import Links
from bothways._chain.order import chain_order
from bothways._chain.products import Wanted, between_groups, factor_of, wanted_terms
from bothways._chain.rules.book import Rules
from bothways._chain.rules.dates import with_calendars
from bothways._data.groups import Nesting
from bothways._data.panels import Panel
from bothways._data.schema import Schema
from bothways._regression.catalogue import Catalogue
from bothways._regression.draft import FEW_INDICATORS
from bothways._regression.search import Search
from bothways._util.arrays import Array


class Plan(NamedTuple):
    """A chain before it has links."""

    rules: Rules
    order: tuple[int, ...]
    suffix: str = ""


def laid_out(
    structure: Structure, panel: Panel, first: list[int], analysis: Analysis | None
) -> tuple[Approximation, list[Plan], Wanted]:
    """Add the hidden columns. Return a bare approximation, the chains, and their products."""
    layout, rules, nesting = structure.layout, structure.rules, panel.nesting
    X = structure.veil.coded(known_cells(layout, rules, panel.X, nesting)[0])
    within, total = (np.ma.masked_invalid(cells).var(0) for cells in (nesting.deviations(X), X))
    first, within = [*structure.stepped, *first], (within / total).filled(0)
    if analysis:
        first = analysis.leading(first, chain_order(rules, X, first, within), rules.schema)
    order = chain_order(
        rules, X, first, within, curved := curved_column(rules, X[:, : layout.n_seen])
    )
    order.sort(key=layout.depth.__getitem__)
    wanted = wanted_terms(rules, X[:, : layout.n_seen], order, analysis, curved)
    ends = structure.veil.ends_of_dates(rules.schema, X)
    for depth in range(layout.of_rows + 1):
        own = {
            j: v for j, v in ends.items() if layout.depth[j] == depth and j not in structure.stepped
        }
        rules, order = with_calendars(rules, order, X[nesting.heads(depth)], own)
    if rules is not structure.rules:
        X, layout = rules.widened(X), layout.beside(rules)
        veil = structure.veil.over(rules.amounts, X, structure.subjects, rules.calendars)
        structure = structure._replace(layout=layout, rules=rules, veil=veil)
    free = sorted(
        (j for j in order if j not in (*rules.derived, *rules.gates, *layout.summed)),
        key=layout.depth.__getitem__,
    )
    scored, effects = _effects(structure, free, X, nesting)
    design = structure.design(X, panel, [j for j in free if layout.depth[j] == layout.of_rows])
    layout, amounts = layout.widened(rules.amounts, effects + design)
    order = layout.having("first") + order + layout.having("effect", "size", "start", "only")
    order.sort(key=lambda j: (layout.depth[j], j in layout.summed))
    alone = Plan(replace(rules, amounts=amounts), tuple(order))
    columns = tuple(j for j in alone.order if j in scored)
    normal = Approximation(layout, columns, tuple(scored[j].coordinate for j in columns))
    plans = [alone]
    if layout.grouping.time is not None:
        plans.append(_following(layout, structure.following(layout, alone.rules, design), alone))
    return normal, plans, _with_effects(wanted, layout, amounts.schema)


def _effects(
    structure: Structure, free: list[int], X: Array, nesting: Nesting
) -> tuple[dict[int, Scored], list[Hidden]]:
    """Score the columns, and give each an effect at every depth outside its own.

    One that only ever moves one way has a start instead.
    """
    layout, amounts, veil = structure.layout, structure.rules.amounts, structure.veil
    scored, depths, effects = {}, {j: layout.depth[j] for j in free}, list[Hidden]()
    for j, depth in depths.items():
        heads, is_time = nesting.heads(depth), j == layout.grouping.time
        codes = nesting.codes(depth - 1)[heads] if depth else 0 * heads
        scored[j] = Scored.of(amounts, j, X[heads, j], codes, veil, is_time=is_time)
    for depth in range(layout.of_rows - 1, -1, -1):
        name = amounts.schema.named(layout.grouping.keys[depth])[0]
        suffix = f", {name}" * (depth + 1 < layout.of_rows)
        for j in [j for j in scored if depths[j] == depth + 1 and j not in structure.stepped]:
            for effect, own in scored[j].effects(j, depth, suffix):
                k = len(layout.roles) + len(effects)
                scored[k], depths[k] = own, depth
                effects.append(effect._replace(cells=np.resize(effect.cells, len(X))))
    return scored, effects


def _following(layout: Layout, rules: Rules, alone: Plan) -> Plan:
    """Order a row that is given its group and the row before."""
    of_groups = set(layout.having(*OWN, "effect")) - set(layout.having(*OWN, depth=layout.of_rows))
    order = [j for j in alone.order if j in of_groups] + layout.having("previous", "place")
    for j in (j for j in alone.order if layout.roles[j] in OWN and j not in of_groups):
        pair = [j, *(k for k in layout.having("step", "same") if layout.source[k] == j)]
        order += sorted(pair, key=rules.is_ruled)
    return Plan(rules, (*order, *layout.having("last")), "::next")


def _with_effects(wanted: Wanted, layout: Layout, schema: Schema) -> Wanted:
    """Add what an outcome's terms come to in a group: for its effects, and for its rows."""
    found = dict(wanted)
    for j, depth in product(wanted, range(layout.of_rows - 1, -1, -1)):
        effects, standing = layout.having("effect", depth=depth), {}
        for k in range(layout.n_seen):
            own = [k] if layout.depth[k] <= depth else [e for e in effects if layout.source[e] == k]
            standing[k] = [factor_of(schema, each) for each in own]
        terms = between_groups(wanted[j], standing)
        for k in (
            (j, *(e for e in effects if layout.source[e] == j)) if depth < layout.depth[j] else ()
        ):
            found[k] = found.get(k, []) + terms
    return found


def search_of(layout: Layout, links: Links, j: int, catalogue: Catalogue) -> Search:
    """Choose what a link may read, and how freely.

    Only the design reads the design, so that gaps can be filled in any part of a history. Where a
    column has effects, they hold all that is curved in what its groups share.
    """
    role, depth, sizes = layout.roles[j], layout.depth[j], catalogue.schema.sizes
    about = j if role in OWN else layout.source[j]
    has_effect = about in layout.source[layout.having("effect", depth=depth - 1)]
    free, plain, shared = list[int](), list[int](), list[int]()
    for k in links.order[: links.place[j]]:
        theirs, is_mine = layout.roles[k], layout.source[k] == about and role != "effect"
        is_apart = k in layout.summed or (theirs == "effect" and layout.depth[k] < depth - 1)
        if theirs == "previous" and not is_mine:  # a step says as much, and many levels cost much
            is_apart = layout.source[k] in layout.of("step") or sizes[k] > FEW_INDICATORS
        if is_apart or (theirs in DESIGN and not (role in DESIGN and layout.depth[k] == depth)):
            continue
        is_lesser = theirs in ("effect", "previous") and not is_mine
        is_shared = layout.depth[k] < depth and has_effect and not is_lesser
        (plain if is_lesser or (is_shared and theirs in OWN) else free).append(k)
        shared += [k] * bool(is_shared)
    return Search(catalogue, free, EFFORT, plain, shared)
