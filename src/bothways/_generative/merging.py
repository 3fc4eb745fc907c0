"""The fit on pooled rows, from the statistics of fits on their parts."""

from dataclasses import replace

import numpy as np

from bothways._core.earlier import Earlier
from bothways._core.em import em_steps, step_number
from bothways._core.shortcuts import Trait
from bothways._data.rows import Rows, Sums
from bothways._generative.engines import infer, sufficient_statistics
from bothways._generative.held_out import batch_scores
from bothways._generative.network import Network
from bothways._generative.state import GenerativeState
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn

_STEPS_ON_A_BATCH = 10
_MISFIT, _GRACE = 0.5, 100  # nats for each cell, and for this many more

type Placed = tuple[GenerativeState, Array, Array]  # with its classes' and columns' new positions


def merge_fits(
    network: Network, earlier: list[Placed], rows: Rows | None, sampling: Sampling | None
) -> GenerativeState:
    """Add up earlier fits and new rows. Bins, edges and components are those of the first fit."""
    statistics, exact = Sums(), True
    for i, (state, classes, columns) in enumerate(earlier):
        class_count = (
            np.eye(len(network.labels))[:, classes] @ state.statistics[network.classes.name]
        )
        part = Earlier(state.network.features, classes, columns, class_count[:, 0])
        if i == 0:
            network = replace(network, features=part.continued(network.features))
        statistics += part.restated(state.statistics, network.features) + Sums(
            {network.classes.name: class_count}
        )
        exact &= state.is_closed
    if rows is not None:
        if not earlier and network.features.need_a_sample:
            return require_statistics(infer(network, rows, False, sampling), "partial_fit")
        new = sufficient_statistics(network.factors, rows)
        if network.features.need_a_sample:
            _warn_of_misfit(rows.sum(network.features.misfit))
        if latent := network.factors.where(lambda factor: factor.name not in new):
            if sampling or len(latent.having(Trait.INCREMENTAL)) < len(latent):
                raise not_poolable(
                    "partial_fit", "gaps (NaN) or components that tie columns together"
                )
            # Incremental EM: earlier rows keep the expected counts that they were given.
            latent, exact = latent.recalibrated(statistics), False
            steps = em_steps(latent, rows.sum, latent.update(statistics).mode(), earlier=statistics)
            new += step_number(_STEPS_ON_A_BATCH, steps, "EM").statistics
        statistics += new
    network = replace(network, features=network.features.recalibrated(statistics))
    state = GenerativeState.of_statistics(network, statistics, sampling)
    state = state if exact else replace(state, engine="em")
    if earlier and (first := earlier[0][0]).held_out:
        alike = first.labels == network.labels and (first.network.sizes == network.sizes).all()
        later = batch_scores(first.at_point, rows) if rows and alike else None
        state = replace(state, held_out=later or first.held_out)
    # Later rows can mend a singular covariance, but not a prior that has no mode.
    return state.checked() if any(f.columns.alpha < 0 for f in network.features) else state


def _warn_of_misfit(misfit: Sums) -> None:
    if poor := [name for name, (nats, n) in misfit.items() if nats > _MISFIT * (n + _GRACE)]:
        warn(
            f"Column {listed(poor)} holds values that the first batch's bins do not suit: beyond "
            "their range, or on a finer resolution. They count in the nearest bin, but p(x), "
            "ranges and generated rows will miss them. Shuffle the rows, or start with more."
        )


def require_statistics(state: GenerativeState, method: str) -> GenerativeState:
    """Refuse a fit that has not kept statistics for every factor."""
    if state.network.features.where(lambda factor: factor.arguments):
        raise not_poolable(method, "a family with a prior or likelihood of its own")
    if state.stored.values or (method == "merge" and not state.is_closed):
        families = ", ".join(repr(factor.family) for factor in state.network.features)
        raise not_poolable(method, f"a model of {families} fitted by {state.engine!r}")
    return state


def not_poolable(method: str, cause: str) -> ValueError:
    """Say why rows cannot be added."""
    return ValueError(
        f"{method} cannot be exact with {cause}: only conjugate fits keep all that they need "
        "in sufficient statistics. Use fit on all rows."
    )
