"""The fit on pooled rows, from the statistics of fits on their parts."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from bothways._arrays import Array
from bothways._data.rows import Sums
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling


class Part(NamedTuple):
    """Statistics, and where their classes and columns lie among the pooled ones."""

    network: Network
    statistics: Sums
    classes: Array | None = None
    columns: Array | None = None


def pool(network: Network, parts: Sequence[Part], sampling: Sampling | None) -> GenerativeState:
    """Restate every part for `network`, add them up, and derive the priors from the sum."""
    statistics = reduce(operator.add, (_restate(part, network) for part in parts))
    return GenerativeState.of_statistics(network.described(statistics), statistics, sampling)


def _restate(part: Part, network: Network) -> Sums:
    if part.network is network:
        return part.statistics
    held = []
    for block, own in part.network.paired(part.statistics):
        if part.columns is not None:
            block = block.with_columns(index=part.columns[block.columns.index])
        held.append((block, own.with_classes(part.classes, len(network.classes))))
    (_, class_counts), *held = held
    gathered = (
        block.gather([p for p in held if np.isin(p[0].columns.index, block.columns.index).any()])
        for block in network.blocks[1:]
    )
    return Sums([class_counts, *gathered])
