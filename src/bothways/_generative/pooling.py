"""The fit on pooled rows, from the statistics of fits on their parts."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bothways._arrays import Array
from bothways._data.rows import Sums
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling
from bothways.families._block import ConjugateBlock, refuse_to_gather
from bothways.families._dirichlet import Counts
from bothways.families._fixed import ConstantBlock


class Part(NamedTuple):
    """Statistics, and where their classes and columns lie among the pooled ones."""

    network: Network
    statistics: Sums
    classes: Array | None = None
    columns: Array | None = None


def pool(network: Network, parts: Sequence[Part], sampling: Sampling | None) -> GenerativeState:
    """Restate every part for `network`, add them up, and derive the priors from the sum."""
    statistics = reduce(operator.add, (_restate(part, network) for part in parts))
    state = GenerativeState.of_statistics(network.described(statistics), statistics, sampling)
    # Later rows can mend a singular covariance, but not a prior that has no mode.
    return state.checked() if any(b.columns.alpha < 0 for b in network.blocks) else state


def _restate(part: Part, network: Network) -> Sums:
    if part.network is network:
        return part.statistics
    held = []
    for block, own in part.network.paired(part.statistics):
        if part.columns is not None:
            block = block.with_columns(index=part.columns[block.columns.index])
        held.append((block, own.with_classes(part.classes, len(network.classes))))
    (_, class_counts), *held = held
    return Sums([class_counts, *(_gather(b, held, class_counts) for b in network.family_blocks)])


def _gather(block: ConjugateBlock, held: list[tuple[Any, Any]], class_counts: Counts) -> Any:
    sources = []
    for source, own in held:
        if (wanted := np.isin(source.columns.index, block.columns.index)).any():
            sources.append((source, own))
        # Nothing recorded which rows the gaps of a column fell in while it was constant.
        joined = block.joins_columns and isinstance(source, ConstantBlock)
        if joined and not np.allclose(own.counts[:, wanted], class_counts.counts, 1e-9, 0):
            raise refuse_to_gather(block)
    return block.gather(sources)
