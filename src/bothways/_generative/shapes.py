"""The bins, edges and components that a fit has learnt, in the user's terms."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from bothways._core.columns import Columns
from bothways._core.factors import Factors
from bothways._data.schema import column_names
from bothways._util.arrays import Array
from bothways.families._mixture.form import Components
from bothways.families._tree.constants import TreeConstants


def bin_edges(features: Factors) -> dict[Hashable, Array]:
    """Return where the bins of each binned column meet."""
    trees = _learnt(features.holding(TreeConstants), "bins_", "Histogram or Tree")
    return {
        name: tree.edges(columns, j)
        for columns, tree in trees
        for j, name in enumerate(columns.names)
        if j in tree.coding.bins
    }


def tree_edges(features: Factors) -> pd.DataFrame:
    """List the edges of all trees, strongest first."""
    trees = features.holding(TreeConstants).where(lambda f: f.family.support.joint)
    edges = [
        (*column_names(columns.table_names, columns.index[[parent, j]]), tree.strength[j])
        for columns, tree in _learnt(trees, "edges_", "Tree")
        for j, parent in enumerate(tree.forest.parent)
        if parent >= 0
    ]
    table = pd.DataFrame(edges, columns=["parent", "child", "strength"])
    return table.sort_values("strength", ascending=False, ignore_index=True)


def n_components(features: Factors) -> int:
    """Count those of each class, in the first mixture."""
    mixtures = _learnt(features.holding(Components), "components_", "Mixture")
    return int(mixtures[0][1].size)


def _learnt(factors: Factors, name: str, holder: str) -> list[tuple[Columns, Any]]:
    if not factors:
        raise AttributeError(f"This model has no {name}: it holds no {holder}.")
    return [(factor.columns, factor.columns.constants) for factor in factors]
