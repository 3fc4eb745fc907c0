"""The PyMC graph of a chain: a variable for each column, whose parents are earlier ones."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._chain.importance import deduced
from bothways._chain.model import Links
from bothways._link.graph import Node, declare, observe
from bothways._link.naming import Names
from bothways._util.arrays import Array, Tensor
from bothways._util.messages import listed, warn
from bothways._util.numpy_op import InNumPy
from bothways._util.symbolic import in_float64, row_weights


def declare_chain(links: Links, names: dict[int, Names]) -> Any:
    """Return a model of the priors."""
    with pm.Model(model=None) as model:
        for j, link in links.linked.items():
            declare(link, names[j])
    return model


@in_float64
def build_graph(
    links: Links, names: dict[int, Names], X: Array, whole: Array, weight: Array
) -> Any:
    """Observe the cells of X. Where it has gaps, later links read those of the `whole` rows."""
    rules, is_drawn = links.rules, np.isnan(X) & ~np.isnan(whole)
    read = {j for link in links.linked.values() for j in link.columns if is_drawn[:, j].any()}
    if read:
        warn(
            f"The gaps of column {listed(rules.schema.named(sorted(read)))} cannot be summed out "
            "of a graph. Later links read one draw of them, so its posterior is too narrow."
        )
    columns: dict[int, Tensor] = {}
    with pm.Model(coords={"row": np.arange(len(X))}, model=None) as model:
        weights = row_weights(weight)
        for j in links.order:
            name, link = links.variable_names[j], links.linked.get(j)
            before = sorted({*links.reads.get(j, ()), *rules.needs.get(j, ())} - {j})
            node = Node(
                rules.schema, j, before, partial(links.limits, j), partial(rules.empties, j)
            )
            nothing = pt.zeros((model.dim_lengths["row"], 0))
            parents = pt.stack([columns[k] for k in before], 1) if before else nothing
            if link is None:
                formula = InNumPy(partial(_derived, links, node), 1, name="rule")
                columns[j] = pm.Deterministic(name, formula(parents), dims="row")
                continue
            own = weights
            if is_drawn[:, j].any():
                seen = pm.Data(f"{name}::seen", 1.0 - is_drawn[:, j], dims="row")
                own = seen if weights is None else seen * weights
            columns[j] = observe(link, names[j], node, parents, whole[:, j], own)
        if links.log_kept:
            n_rows = model.dim_lengths["row"] if weights is None else weights.sum()
            pm.Potential("kept", -links.log_kept * n_rows)
    return model


def _derived(links: Links, node: Node, parents: Array) -> list[Array]:
    X = deduced(links.rules, [node.j], node.rows(parents)).X
    return [node.schema.in_days(node.j, X[:, node.j])]
