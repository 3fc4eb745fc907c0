"""The PyMC graph of a chain: a block for each link, which observes its column."""

from typing import Any

import numpy as np
import pymc as pm

from bothways._chain.model import Links
from bothways._link.graph import declare, observe
from bothways._link.naming import Names
from bothways._link.terms import Bases
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn


def declare_chain(links: Links, names: dict[int, Names]) -> Any:
    """Return a model of the priors."""
    with pm.Model(model=None) as model:
        for j, link in links.linked.items():
            declare(link, names[j])
    return model


def build_graph(
    links: Links, names: dict[int, Names], X: Array, whole: Array, weight: Array
) -> Any:
    """Observe the cells of X. Where it has gaps, later links read those of the `whole` rows."""
    bases, drawn = Bases(whole), (np.isnan(X) & ~np.isnan(whole)).any(0)
    if read := sorted({j for link in links.linked.values() for j in link.columns if drawn[j]}):
        warn(
            f"The gaps of column {listed(links.rules.schema.named(read))} cannot be "
            "summed out of a graph. Later links read one draw of them, so its posterior is too "
            "narrow."
        )
    with pm.Model(coords={"row": np.arange(len(X))}, model=None) as model:
        for j, link in links.linked.items():
            tilted = link.at(bases, links.limits(j, whole))
            observe(link, names[j], tilted, np.nan_to_num(whole[:, j]), weight * ~np.isnan(X[:, j]))
        if links.log_kept:
            pm.Potential("kept", pm.math.constant(-links.log_kept * weight.sum()))
    return model
