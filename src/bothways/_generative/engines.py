"""Choosing how to fit each factor, from its family and its data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._data.rows import Batch, Rows, Sums
from bothways._generative.classes import class_factor
from bothways._generative.em import class_probabilities, find_mode, rough_mode, with_soft_labels
from bothways._generative.gibbs import Gibbs
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.diagnostics import check_draws
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Matrix
from bothways.families._factor import Factor
from bothways.families._product import Factors


def sufficient_statistics(factors: Factors, rows: Rows) -> Sums:
    """Summarise labelled rows for each factor to which none of them is latent."""

    def summarise(batch: Batch) -> Sums:
        own = {factor: factor.rows(batch) for factor in factors}
        statistics = Sums({f.name: f.form.statistics(rows) for f, rows in own.items()})
        latent = Sums({f.name: f.form.latent_rows(rows.X).sum() for f, rows in own.items()})
        return Sums(statistics=statistics, latent=latent)

    statistics, latent = rows.sum(summarise).values()
    return Sums({name: own for name, own in statistics.items() if not latent[name]})


def prepare(network: Network, rows: Rows, unlabelled: bool) -> tuple[Network, Sums]:
    """Settle the priors. Also return the statistics of the factors that have fixed ones."""
    conjugate, n_classes = network.factors.where(lambda f: f.is_conjugate), len(network.labels)
    statistics = Sums() if unlabelled else sufficient_statistics(conjugate, rows)

    def prepared(probabilities: Callable[[Matrix], Array], factor: Factor) -> Factor:
        if factor.name in statistics:
            return replace(factor, columns=factor.form.calibrated(statistics[factor.name]))
        return factor.prepared(lambda f: rows.sum(lambda b: f(with_soft_labels(b, probabilities))))

    network = network.map(
        partial(prepared, lambda X: np.full((n_classes, X.shape[0]), 1 / n_classes))
    )
    if not network.features.are_conjugate:
        from bothways._generative.inspection import inspected

        return inspected(network, rows.whole()), statistics
    if unlabelled and any(factor.columns.within_variance.size for factor in network.features):
        # A few labels say little about variances within classes. A pilot fit, under the broad
        # prior that evenly shared rows give, lets the unlabelled rows speak too.
        pilot = network.factors.at(rough_mode(network.factors, rows))
        network = network.map(partial(prepared, partial(class_probabilities, pilot)))
    return network, statistics


def infer(
    network: Network, rows: Rows, unlabelled: bool, sampling: Sampling | None
) -> GenerativeState:
    """Fit each factor by its fastest route. Unlabelled rows tie all factors together."""
    network, statistics = prepare(network, rows, unlabelled)
    # This also refuses an improper posterior before NUTS is let loose on it.
    state = GenerativeState.of_statistics(network, statistics, sampling).checked()
    if (sampling and sampling.nuts is not None) or (
        unlabelled and not network.features.are_conjugate
    ):
        state = replace(state, statistics=Sums())
    elif latent := network.factors.where(lambda f: f.is_conjugate and f.name not in statistics):
        state = _by_completion(state, latent, rows)
    if rest := network.factors.where(lambda factor: not state.has_fitted(factor)):
        state = _by_graph(state, rest, rows)
    return replace(state, coupled=unlabelled)


def _by_completion(state: GenerativeState, factors: Factors, rows: Rows) -> GenerativeState:
    label = partial(Draws, dims=factors.dims(), coords=state.network.coords())
    if state.sampling is None:
        return state.with_draws("em", label(find_mode(factors, rows)))
    if not (gibbs := Gibbs(factors, rows.whole())).applies:
        return state
    values = gibbs.sample(rough_mode(factors, rows), state.sampling)
    return state.with_draws("gibbs", check_draws(label(values, chains=state.sampling.chains)))


def _by_graph(state: GenerativeState, factors: Factors, rows: Rows) -> GenerativeState:
    from bothways._generative.graph import build_graph
    from bothways._inference.nuts import sample_nuts
    from bothways._inference.optimise import Surface

    network, n_classes = state.network, len(state.network.labels)
    if network.classes not in factors and not network.fixed_classes:
        network = replace(network, classes=class_factor(n_classes, [1 / n_classes] * n_classes))
    features = network.features.where(lambda factor: factor in factors)
    model = build_graph(replace(network, features=features), rows.whole())
    if state.sampling is not None:
        return state.with_draws("nuts", sample_nuts(model, state.sampling))
    surface = Surface(model)
    return state.with_draws("find-map", surface.as_draws(surface.find_mode()[0]))
