"""A fitted posterior as an ArviZ DataTree."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bothways._data.rows import Batch
from bothways._inference.by_column import split_by_column
from bothways._inference.draws import Draws, labelled, labelled_chains, stack
from bothways._inference.fitted import Fitted, GraphState
from bothways._inference.settings import Sampling
from bothways._util.arrays import WORK_CELLS, Array, require_room, row_blocks, take_rows
from bothways._util.messages import listed, progress
from bothways._util.scores import draw_index, of_class, softmax

_ROW_GROUPS = ("observed_data", "log_likelihood", "posterior_predictive")
_PRIOR_GROUPS = ("prior", "log_prior", "prior_predictive")
_POSTERIOR_GROUPS = ("posterior", "sample_stats")


def to_datatree(
    fit: Fitted[GraphState],
    rows: tuple[Batch, Array] | None,
    groups: str | Iterable[str] | None,
    by_column: bool,
) -> Any:
    """Assemble the groups that are asked for."""
    state, target = fit.state, fit.target
    wanted, draws = _wanted(groups, rows is not None), state.draws()
    tree = {"posterior": draws.as_chains()}
    if draws.stats:
        tree["sample_stats"] = labelled_chains(draws.stats, {}, {}, draws.chains)
    if rows is not None and wanted.intersection(_ROW_GROUPS):
        tree |= _row_groups(state, *rows, wanted, has_classes=target.name is not None)
    if of_prior := wanted.intersection(_PRIOR_GROUPS):
        tree |= _prior_groups(fit, draws, rows, of_prior, insist=groups is not None)
    for group in {"observed_data", "posterior_predictive", "prior_predictive"}.intersection(tree):
        if target.name is not None:
            tree[group]["y"].attrs["classes"] = [str(label) for label in target.classes]
    if by_column:
        observed = state.observed(rows[0].X[:1]).values if rows else {}
        hidden = draws.values.keys() - state.parameters().values.keys()
        tree = split_by_column(tree, fit.schema, state.column_dims(), observed, hidden)
    return xr.DataTree.from_dict(tree)


def _wanted(groups: str | Iterable[str] | None, has_rows: bool) -> set[str]:
    known = (*_POSTERIOR_GROUPS, *_ROW_GROUPS, *_PRIOR_GROUPS)
    if groups is None:
        return set(known if has_rows else ())
    wanted = {groups} if isinstance(groups, str) else set(groups)
    if unknown := wanted.difference(known):
        raise ValueError(f"groups holds {listed(sorted(unknown))}; the groups are {listed(known)}.")
    if not has_rows and (need_rows := wanted.intersection((*_ROW_GROUPS, "prior_predictive"))):
        raise ValueError(f"The group {listed(sorted(need_rows))} needs the training X and y.")
    return wanted


def _prior_groups(
    fit: Fitted[GraphState],
    draws: Draws,
    rows: tuple[Batch, Array] | None,
    wanted: set[str],
    *,
    insist: bool,
) -> dict[str, Any]:
    from bothways._util.symbolic import is_proper

    state = fit.state
    assert state.sampling is not None
    model, groups = state.prior_model(), {}
    lacking, cause = set[str](), "The prior is improper (alpha=0)"
    if state.engine == "given":
        lacking, cause = wanted, "The prior behind given draws is unknown"
    elif not is_proper(model):
        lacking = wanted - {"log_prior"}
    if lacking and insist:
        raise ValueError(f"{cause}, so there is no {listed(sorted(lacking))} group.")
    if "log_prior" in (wanted := wanted - lacking):
        groups["log_prior"] = _log_prior(model, draws)
    if wanted - {"log_prior"}:
        prior = _prior(model, state.sampling)
        groups |= {"prior": prior.as_chains()} if "prior" in wanted else {}
    if rows is not None and "prior_predictive" in wanted:
        before = state.with_posterior(prior, replace(state.sampling, chains=1))
        (groups["prior_predictive"],) = _row_groups(
            before,
            *rows,
            {"posterior_predictive"},
            has_classes=fit.target.name is not None,
            forward=True,
        ).values()
    return groups


def _row_groups(
    state: GraphState,
    batch: Batch,
    positions: Array,
    wanted: set[str],
    *,
    has_classes: bool,
    forward: bool = False,
) -> dict[str, Any]:
    X, y, weight = batch
    assert state.sampling is not None
    observed = state.observed(X)
    chains = state.sampling.chains
    rng = state.sampling.rng().spawn(1)[0]
    dims = observed.dims | {"y": ("row",), state.likelihood_name: ("row",)}
    coords, groups = {**observed.coords, "row": positions}, {}
    if "observed_data" in wanted:
        values = {name: x[0].copy() for name, x in observed.values.items()}
        if has_classes:
            values["y"] = np.where(y < 0, np.nan, y) if (y < 0).any() else y
        groups["observed_data"] = labelled({n: (dims[n], v) for n, v in values.items()}, coords)
    if wanted.isdisjoint(_ROW_GROUPS[1:]):
        return groups

    shape, scorer = (state.sampling.total, len(y)), state.scorer()
    require_room(shape, "The log likelihood", "Pass fewer rows, or ask for fewer groups.")
    log_likelihood, new_y = np.empty(shape), np.empty(shape, np.int32)
    for rows in row_blocks(len(y), scorer.cells_per_row, WORK_CELLS):
        scores = scorer.log_density(
            state.unobserved(take_rows(X, rows)) if forward else take_rows(X, rows)
        )
        log_likelihood[:, rows] = (
            of_class(scores, y[rows]) * weight[rows] * state.likelihood_weight(y[rows])
        )
        probability = softmax(scores).transpose(1, 0, 2).reshape(scores.shape[1], -1)
        new_y[:, rows] = draw_index(probability, rng).reshape(len(scores), -1)
    if "log_likelihood" in wanted:
        values = {state.likelihood_name: log_likelihood}
        groups["log_likelihood"] = labelled_chains(values, dims, coords, chains)
    if "posterior_predictive" in wanted:
        replicates = state.replicated(X, np.where((y < 0) | forward, new_y, y), rng)
        values = stack(progress(replicates, "Posterior predictive", shape[0]), shape[0])
        groups["posterior_predictive"] = labelled_chains(
            values | ({"y": new_y} if has_classes else {}), dims, coords, chains
        )
    return groups


def _prior(model: Any, sampling: Sampling) -> Draws:
    from bothways._util.symbolic import interpret

    variables = model.free_RVs + model.deterministics
    draw = interpret([], variables, sampling.seed)
    draws = (
        {
            variable.name: np.asarray(value)[None]
            for variable, value in zip(variables, draw(), strict=True)
        }
        for _ in range(sampling.draws)
    )
    return Draws.of_model(model, stack(draws, sampling.draws))


def _log_prior(model: Any, draws: Draws) -> Any:
    """Return each free variable's log prior density, summed over its entries."""
    from bothways._util.symbolic import interpret, log_densities, over_draws

    names = [rv.name for rv in model.free_RVs]
    inputs, priors, _ = log_densities(model)
    function = interpret(*over_draws(priors, inputs))
    values = function(*(draws.values[name] for name in names))
    return labelled_chains(dict(zip(names, values, strict=True)), {}, {}, draws.chains)
