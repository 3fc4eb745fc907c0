"""The hierarchical graph of a chain of groups. Each group's effects are free variables of it."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._chain.graph import Observed, warn_of_draws
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.layout import Layout, Stage
from bothways._chain.groups.model import Hierarchy, drawn_cells, known_cells, stage_weights
from bothways._chain.groups.sampler import Sampler
from bothways._chain.state import ChainState
from bothways._data.panels import Panel
from bothways._link.graph import data
from bothways._util.arrays import Array, Tensor
from bothways._util.symbolic import in_float64, row_weights


@in_float64
def build_graph(approximation: Approximation, chains: Sequence[ChainState], panel: Panel) -> Any:
    """Observe each stage's columns along a dimension of its own. The row before is data.

    The links of a row alone learn from all rows. So that none tells of its group twice, those that
    follow another are given one draw of the effects there.
    """
    layout, nesting, alone = approximation.layout, panel.nesting, chains[0].links
    known, missing = known_cells(layout, alone.rules, panel.X, nesting)
    hierarchy = Hierarchy(approximation, tuple(chain.links for chain in chains))
    state = [chain.typical for chain in chains], known, missing, nesting, np.random.default_rng(0)
    X = layout.with_design(Sampler(hierarchy, *state).start(approximation).sweep(2), nesting)
    warn_of_draws(hierarchy.links, is_drawn := drawn_cells(layout, known, X, nesting))
    dims = [f"{alone.variable_names[key[0]]}::index" for key in layout.grouping.keys]
    variables: dict[tuple[Stage, int], Tensor] = {}

    @cache
    def column(stage: Stage, j: int) -> Tensor:
        rows, depth = stage.learns_from(nesting), layout.depth[j]
        if (stage, j) in variables:
            return variables[stage, j]
        cells = alone.rules.schema.in_days(j, X[rows, j])
        if depth == stage.depth:
            return data(alone.variable_names[j], cells, "following")
        of_group = variables[Stage(depth), j][nesting.codes(depth)[rows]]
        if j in alone.effects and stage == Stage(nesting.depth) and nesting.follows.any():
            return pt.where(nesting.follows, cells, of_group)
        return of_group

    with pm.Model(model=None) as model:
        for stage, dim in zip(layout.stages, [*dims, "row", "following"], strict=False):
            chain, rows = chains[stage.follow], stage.learns_from(nesting)
            model.add_coord(dim, np.arange(len(rows)))
            weight = stage_weights(stage, panel.weight / chain.unit, nesting)[rows]
            observed = Observed(
                dim, X[rows], is_drawn[rows], row_weights(weight, dim), frozenset(alone.effects)
            )
            for j in chain.links.order:
                is_given = j not in chain.links.linked and j not in chain.links.rules.derived
                if layout.depth[j] == stage.depth and not is_given:
                    known_of = chain.links, j, chain.names.get(j), partial(column, stage)
                    variables[stage, j] = observed.add(*known_of, _anchors(layout, stage, chain, j))
    return model


def _anchors(layout: Layout, stage: Stage, chain: ChainState, j: int) -> Array | None:
    """Hold the terms that a group's members share, as a factor analysis holds a loading.

    Otherwise they could undo any shift or scaling of the column's effects.
    """
    if stage.follow or j not in layout.source[layout.having("effect")]:
        return None
    link = chain.links.linked[j]
    is_shared = [
        r < link.predictor.n_leading and (layout.depth[[*term.columns]] < stage.depth).all()
        for r, term in link.predictor.owners
    ]
    coef = chain.typical[j].mean(0)[link.n_cells :]
    return np.where(np.array(is_shared)[link.predictor.group], coef, np.nan)
