"""Choosing how to fit each factor, from its family and its data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bothways._core.em import class_probabilities, with_soft_labels
from bothways._core.factor import Factor
from bothways._core.factors import Factors
from bothways._core.shortcuts import Trait
from bothways._data.duplicates import Observations, Sample
from bothways._data.rows import Batch, HeldRows, Reservoir, Rows, Sums
from bothways._generative.classes import class_factor
from bothways._generative.gibbs import Gibbs, invariants
from bothways._generative.held_out import held_out_scores
from bothways._generative.mode import find_mode, rough_mode
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.diagnostics import check_draws
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Matrix

_FAINT = 1e-3  # the weight of an unlabelled row, until a pilot fit has placed it


def sufficient_statistics(factors: Factors, rows: Rows) -> Sums:
    """Summarise labelled rows for each factor to which none of them is latent."""

    def summarise(batch: Batch) -> Sums:
        taken = {factor: factor.rows(batch) for factor in factors}
        statistics = Sums({f.name: f.form.statistics(rows) for f, rows in taken.items()})
        latent = Sums({f.name: f.form.latent_rows(rows.X).sum() for f, rows in taken.items()})
        return Sums(statistics=statistics, latent=latent)

    statistics, latent = rows.sum(summarise).values()
    return Sums({name: summary for name, summary in statistics.items() if not latent[name]})


def prepare(
    network: Network, rows: Rows, unlabelled: bool, sample: Observations | None
) -> tuple[Network, Sums]:
    """Choose the priors. Also return the statistics of the factors that have fixed ones."""
    n_classes = len(network.labels)

    def evenly(weight: float) -> Callable[[Matrix], Array]:
        return lambda X: np.full((n_classes, X.shape[0]), weight / n_classes)

    shaped = _shaped(network, sample, evenly(_FAINT))
    conjugate = shaped.factors.where(lambda factor: factor.is_conjugate)
    statistics = Sums() if unlabelled else sufficient_statistics(conjugate, rows)

    def prepared(factor: Factor, probabilities: Callable[[Matrix], Array] | None = None) -> Factor:
        if factor.name in statistics:
            return replace(factor, columns=factor.form.calibrated(statistics[factor.name]))
        # A broad prior does a Gaussian no harm, but tables would learn that classes are alike.
        shares = probabilities or evenly(_FAINT if Trait.FLEXIBLE in factor.traits else 1)
        return factor.prepared(lambda f: rows.sum(lambda batch: f(with_soft_labels(batch, shares))))

    first = shaped.map(prepared)
    if not first.features.are_conjugate:
        from bothways._generative.inspection import inspected, with_read_priors

        first = with_read_priors(first)
        if not unlabelled and (read := first.features.where(lambda f: f.is_conjugate and f.axes)):
            statistics += sufficient_statistics(read, rows)
        return first if first.features.are_conjugate else inspected(first, rows.whole()), statistics
    flexible = first.features.having(Trait.FLEXIBLE)
    if not (unlabelled and (flexible or any(f.columns.sd.size for f in first.features))):
        return first, statistics
    # A few labels say little about spreads and shapes. A pilot fit lets the other rows speak too.
    # Tables are flexible enough to use the classes for anything, so theirs sees labelled rows only.
    seen = HeldRows(rows.sum(lambda b: Reservoir.of(b.take(b.y >= 0))).batch) if flexible else rows
    pilot = partial(class_probabilities, first.factors.at(rough_mode(first.factors, seen)))
    return _shaped(network, sample, pilot).map(partial(prepared, probabilities=pilot)), statistics


def _shaped(
    network: Network, seen: Observations | None, probabilities: Callable[[Matrix], Array]
) -> Network:
    if seen is None:
        return network
    sample = Sample.of(
        seen, partial(with_soft_labels, probabilities=probabilities), len(network.labels)
    )
    return replace(network, features=network.features.with_constants_from(sample))


def _sample(network: Network, rows: Rows) -> Observations | None:
    return Observations.among(rows, network.sizes) if network.features.need_a_sample else None


def fresh_graph(network: Network, rows: Rows, unlabelled: bool) -> Any:
    """Return the graph, with constants that are learnt from these rows."""
    from bothways._generative.graph import build_graph

    return build_graph(prepare(network, rows, unlabelled, _sample(network, rows))[0], rows.whole())


def infer(
    network: Network, rows: Rows, unlabelled: bool, sampling: Sampling | None
) -> GenerativeState:
    """Fit each factor by its fastest route. Unlabelled rows tie all factors together."""
    network, statistics = prepare(network, rows, unlabelled, sample := _sample(network, rows))
    # This also refuses an improper posterior before NUTS is let loose on it.
    state = GenerativeState.of_statistics(network, statistics, sampling).checked()
    insists = sampling is not None and sampling.nuts is not None
    if insists or (unlabelled and not network.features.are_conjugate):
        state = replace(state, statistics=Sums(), counted=statistics)
    elif latent := network.factors.where(lambda f: f.is_conjugate and f.name not in statistics):
        state = _by_gibbs(state, latent, rows) if sampling else _by_em(state, latent, rows)
    if rest := network.factors.where(lambda factor: not state.has_fitted(factor)):
        state = _by_graph(state, rest, rows)
    state = replace(state, coupled=True) if unlabelled else state
    if sample is None:
        return state
    return replace(state, held_out=held_out_scores(network, state.point, sample))


def _by_em(state: GenerativeState, factors: Factors, rows: Rows) -> GenerativeState:
    values, expected = find_mode(factors, rows)
    # Tables keep their expected counts, which give the same mode and can take more rows.
    kept = Factors() if state.network.classes in factors else factors.having(Trait.INCREMENTAL)
    statistics = state.statistics + Sums({f.name: f.form.to_keep(expected[f.name]) for f in kept})
    counted = Sums({name: value for name, value in expected.items() if name not in statistics})
    state = replace(state, statistics=statistics, counted=counted)
    values = {name: value for name, value in values.items() if name not in kept.dims()}
    return state.with_draws("em", Draws(values, factors.variable_dims(), {}))


def _by_gibbs(state: GenerativeState, factors: Factors, rows: Rows) -> GenerativeState:
    assert state.sampling is not None
    if (gibbs := Gibbs(factors, rows.whole())).is_exact or factors.having(Trait.GIBBS_ONLY):
        return state.with_draws("gibbs", gibbs.sample(rough_mode(factors, rows), state.sampling))
    return state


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
        draws = sample_nuts(model, state.sampling)
        check_draws(
            invariants(features, draws, rows.whole())
            if features.having(Trait.EXCHANGEABLE)
            else draws.without(features.standard_dims())
        )
        return state.with_draws("nuts", draws)
    surface = Surface(model)
    return state.with_draws("find-map", surface.as_draws(surface.find_mode()[0]))
