"""The bins, edges and components that a model's families took from the data."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import pandas as pd

from bothways._generative.network import Network
from bothways._util.arrays import Array


class LearntConstants:
    """Attributes of any model that holds a histogram, a tree or a mixture."""

    @property
    @abstractmethod
    def _fitted_network(self) -> Network: ...

    def _learnt(self, kind: str, holder: str) -> list[Any]:
        if kind not in (learnt := self._fitted_network.features.learnt()):
            raise AttributeError(f"This model has no {kind}_: it holds no {holder}.")
        return learnt[kind]

    @property
    def edges_(self) -> pd.DataFrame:
        """The tree's `parent` and `child` columns, with each edge's `strength` in nats a row."""
        edges = pd.DataFrame(self._learnt("edges", "Tree"), columns=["parent", "child", "strength"])
        return edges.sort_values("strength", ascending=False, ignore_index=True)

    @property
    def bins_(self) -> dict[Hashable, Array]:
        """For each binned column, the edges (n_bins + 1,), from -inf to inf."""
        return dict(self._learnt("bins", "Histogram or Tree"))

    @property
    def components_(self) -> int:
        """The number of components in each class; of the first mixture among several."""
        return int(self._learnt("components", "Mixture")[0])
