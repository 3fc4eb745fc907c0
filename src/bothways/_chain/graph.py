"""The PyMC graph of a chain: a variable for each column, whose parents are earlier ones."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._chain.importance import deduced
from bothways._chain.model import Links
from bothways._link.graph import Node, declare, effect, observe
from bothways._link.naming import Names
from bothways._util.arrays import Array, Tensor
from bothways._util.messages import listed, warn
from bothways._util.numpy_op import InNumPy
from bothways._util.symbolic import in_float64, row_weights


def declare_chain(chains: Iterable[tuple[Links, dict[int, Names]]]) -> Any:
    """Return a model of the priors."""
    with pm.Model(model=None) as model:
        for links, names in chains:
            for j, link in links.linked.items():
                declare(link, names[j])
    return model


def warn_of_draws(chains: Iterable[Links], is_drawn: Array) -> None:
    """Say which columns are read where they have gaps."""
    for links in chains:
        read = {j for link in links.linked.values() for j in link.columns if is_drawn[:, j].any()}
        if read:
            return warn(
                f"The gaps of column {listed(links.rules.schema.named(sorted(read)))} cannot be "
                "summed out of a graph. Later links read one draw of them, so its posterior is too "
                "narrow."
            )
    return None


@in_float64
def build_graph(
    links: Links, names: dict[int, Names], X: Array, whole: Array, weight: Array
) -> Any:
    """Observe the cells of X. Where it has gaps, later links read those of the `whole` rows."""
    warn_of_draws([links], is_drawn := np.isnan(X) & ~np.isnan(whole))
    columns: dict[int, Tensor] = {}
    with pm.Model(coords={"row": np.arange(len(X))}, model=None) as model:
        rows = Observed("row", whole, is_drawn, row_weights(weight))
        for j in links.order:
            columns[j] = rows.add(links, j, names.get(j), columns.__getitem__)
        if links.log_kept:
            n_rows = model.dim_lengths["row"] if rows.weights is None else rows.weights.sum()
            pm.Potential("kept", -links.log_kept * n_rows)
    return model


class Observed(NamedTuple):
    """The rows along a dimension of the open model, and marks of the cells that were drawn."""

    dim: str
    X: Array
    is_drawn: Array
    weights: Tensor | None
    effects: frozenset[int] = frozenset()  # the columns that are free variables

    def add(
        self,
        links: Links,
        j: int,
        names: Names | None,
        column: Callable[[int], Tensor],
        anchors: Array | None = None,
    ) -> Tensor:
        """Add a column's variable, given those of the earlier ones."""
        rules, link = links.rules, links.linked.get(j)
        before = sorted({*links.reads.get(j, ()), *rules.needs.get(j, ())} - {j})
        rules_of = partial(links.limits, j), partial(rules.empties, j)
        node = Node(rules.schema, j, before, *rules_of, self.effects & {*before}, self.dim, anchors)
        node = replace(node, gives=partial(rules.gives, j)) if j in rules.shared else node
        nothing = pt.zeros((pm.modelcontext(None).dim_lengths[self.dim], 0))
        parents = pt.stack([*map(column, before)], 1) if before else nothing
        if link is None or names is None:
            formula = InNumPy(partial(_derived, links, node), 1, name="rule")
            return pm.Deterministic(links.variable_names[j], formula(parents), dims=self.dim)
        if j in links.effects:
            return effect(link, names, node, parents)
        weights = self.weights
        if self.is_drawn[:, j].any():
            seen = pm.Data(f"{names.value}::seen", 1.0 - self.is_drawn[:, j], dims=self.dim)
            weights = seen if weights is None else seen * weights
        return observe(link, names, node, parents, self.X[:, j], weights)


def _derived(links: Links, node: Node, parents: Array) -> list[Array]:
    X = deduced(links.rules, [node.j], node.rows(parents)).X
    return [node.schema.in_days(node.j, X[:, node.j])]
