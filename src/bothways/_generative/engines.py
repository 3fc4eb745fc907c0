"""Choosing how to fit a network, from its families and its data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bothways._arrays import Array, Matrix
from bothways._data.rows import Batch, Rows, Sums
from bothways._generative.em import class_probabilities, find_mode, rough_mode, with_soft_labels
from bothways._generative.gibbs import Gibbs
from bothways._generative.graph import build_graph
from bothways._generative.inspection import inspected
from bothways._generative.network import Network, columns_of, is_sufficient
from bothways._generative.state import GenerativeState
from bothways._inference.diagnostics import check_draws
from bothways._inference.nuts import sample_nuts
from bothways._inference.optimise import Surface
from bothways._inference.settings import Sampling


def prepare(network: Network, rows: Rows, unlabelled: bool) -> tuple[Network, Sums | None]:
    """Settle the priors. Also return the statistics, where the rows have fixed ones."""
    statistics = None
    if network.is_conjugate and not unlabelled:
        statistics = rows.sum(network.statistics)
        if is_sufficient(statistics):
            return network.described(statistics), statistics

    n_classes = len(network.classes)
    network = _prepared(network, rows, lambda X: np.full((n_classes, X.shape[0]), 1 / n_classes))
    if not network.is_conjugate:
        return inspected(network, rows.whole()), None
    if unlabelled and any(block.columns.within_variance.size for block in network.blocks):
        # A few labels say little about variances within classes. A pilot fit, under the broad
        # prior that evenly shared rows give, lets the unlabelled rows speak too.
        pilot = network.distribution(rough_mode(network, rows))
        network = _prepared(network, rows, partial(class_probabilities, pilot))
    return network, statistics


def infer(
    network: Network, rows: Rows, unlabelled: bool, sampling: Sampling | None
) -> GenerativeState:
    """Fit by the fastest route to the graph's answer."""
    network, statistics = prepare(network, rows, unlabelled)
    state = partial(GenerativeState, network, sampling=sampling, coupled=unlabelled)

    shortcuts = network.is_conjugate and (sampling is None or sampling.nuts is None)
    if is_sufficient(statistics):
        # This also refuses an improper posterior before NUTS is let loose on it.
        closed_form = GenerativeState.of_statistics(network, statistics, sampling).checked()
        if shortcuts:
            return closed_form
    if shortcuts:
        if sampling is None:
            return state("em", stored=network.labelled(find_mode(network, rows)))
        if (gibbs := Gibbs(network, rows.whole())).applies:
            start = rough_mode(network, rows)
            draws = network.labelled(gibbs.sample(start, sampling), sampling.chains)
            check_draws(draws)
            return state("gibbs", statistics=statistics, stored=draws)

    model = build_graph(network, rows.whole())
    if sampling is None:
        surface = Surface(model)
        return state("find-map", stored=surface.as_draws(surface.find_mode()[0]))
    return state("nuts", stored=sample_nuts(model, sampling))


def _prepared(network: Network, rows: Rows, probabilities: Callable[[Matrix], Array]) -> Network:
    def total(block: Any, function: Callable[[Batch], Any]) -> Any:
        return rows.sum(lambda b: function(columns_of(block, with_soft_labels(b, probabilities))))

    return network.with_blocks(block.prepared(partial(total, block)) for block in network.blocks)
