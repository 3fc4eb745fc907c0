"""Choosing how to fit a logistic regression."""

from dataclasses import replace
from functools import partial

import numpy as np

from bothways._data.rows import Rows
from bothways._inference.diagnostics import check_draws
from bothways._inference.draws import Draws
from bothways._inference.hamiltonian import sample_hamiltonian
from bothways._inference.metropolis import sample_metropolis
from bothways._inference.settings import Sampling
from bothways._logistic.evidence import Mode, find_scales
from bothways._logistic.model import STANDARD, Logit
from bothways._logistic.newton import covariance_root, find_mode
from bothways._logistic.objective import MAX_HESSIAN_SIZE, Objective
from bothways._logistic.posterior import Hierarchical, Whitened
from bothways._logistic.proposals import log_posteriors
from bothways._logistic.quadrature import NODES, integrate_groups
from bothways._logistic.state import LogisticState, log_odds_ratios
from bothways._regression.laplace import few_directions
from bothways._regression.signs import Signs
from bothways._util.arrays import Array, require_room_for_draws, row_blocks
from bothways._util.messages import listed, warn
from bothways._util.threads import borrowed_threads

_NEGLIGIBLE_SCALE = 0.05  # of groups, in log-odds: there is nothing to integrate
_NOTABLE_BIAS = 0.5  # standard errors, at which a 95% interval covers 92%


def infer(model: Logit, rows: Rows, sampling: Sampling | None) -> LogisticState:
    """Fit by the fastest route to the graph's answer."""
    if sampling is not None:
        require_room_for_draws(sampling.total, {"coef": np.broadcast_to(0, (1, *model.shape))})
    if model.coef_prior is not None and model.normal is None:
        return _by_graph(model, rows, sampling)
    if model.scales:
        return _with_scales(model, rows, sampling)
    objective = Objective(model, rows)
    if sampling is not None and sampling.nuts is None:
        return _sampled(objective, sampling)
    mode, hessian = find_mode(objective)  # under a flat prior, this also proves it proper
    if sampling is not None:
        return _by_graph(model, rows, sampling)
    draws = _with_common_part(model, model.labelled(mode[None]), None)
    return _at_mode(model, draws, covariance_root(hessian), objective.n_steps)


def _sampled(objective: Objective, sampling: Sampling) -> LogisticState:
    model, found = objective.model, None
    sampled = Objective(model, objective.rows, jacobian=True)
    # Proposals cost mostly exponentials, and BLAS's threads would spin beside those that take them.
    with borrowed_threads as n_threads:
        mode, hessian = find_mode(objective)
        if hessian is not None:
            mode, hessian = find_mode(sampled, mode)
        if (root := covariance_root(hessian)) is not None:
            density = partial(log_posteriors, sampled, mode, n_threads=n_threads)
            found = sample_metropolis(density, mode.ravel(), root.T, sampling)
    if found:
        points, stats = found[0].reshape(-1, *model.shape), found[1]
        engine, draws = "laplace-mh", model.labelled(points, None, sampling.chains, stats)
    else:
        engine, draws = "hmc", _hamiltonian(Whitened(sampled, mode, root), sampling)
    # An independence sampler holds all coordinates equally long, and has checked the worst.
    draws = _checked(_with_common_part(model, draws, sampling), one_entry=engine == "laplace-mh")
    return LogisticState(model, engine, sampling, draws, None, objective.n_steps)


def _with_scales(model: Logit, rows: Rows, sampling: Sampling | None) -> LogisticState:
    mode = find_scales(objective := Objective(model, rows, jacobian=True))
    if sampling is None:
        point, scales, root = _with_groups_integrated(objective, mode)
        draws = model.labelled(point[None], scales[None])
        return _at_mode(model, draws, root, objective.n_steps)
    if sampling.nuts is not None:
        return _by_graph(model, rows, sampling)
    target = Hierarchical(objective, mode)
    if model.design.signs.any():
        return LogisticState(model, "laplace", sampling, _with_signs(target, sampling))
    draws = _checked(_hamiltonian(target, sampling))
    return LogisticState(model, "hmc", sampling, draws, None, objective.n_steps)


def _with_signs(target: Hierarchical, sampling: Sampling) -> Draws:
    """Cut Laplace's normal to the signs, as trajectories would crawl along their corner."""
    (point, scales, laplace), model, rng = target.mode, target.model, sampling.rng()
    gradient = laplace.split.gradient(point)[1] + model.point_precision(scales) * point
    centre = point - laplace.solve(gradient) - laplace.split.skew(point, laplace) / 2
    noise = laplace.colour(rng.standard_normal((sampling.total, *model.shape)))
    points = Signs.of(model.point_sign, model.shape).drawn(laplace, point, centre, noise, rng)
    scales = scales * np.exp(target.spread * rng.standard_normal((sampling.total, len(scales))))
    return model.labelled(points, scales, sampling.chains)


def _with_groups_integrated(objective: Objective, mode: Mode) -> tuple[Array, Array, Array | None]:
    """Mend what Laplace's method does to small groups, or else warn of it."""
    model, design = objective.model, objective.model.design
    if not design.groups or mode.scales[-len(design.groups) :].max() < _NEGLIGIBLE_SCALE:
        return mode.point, mode.scales, _core_root(model, mode)
    n_others = model.shape[0] * (model.shape[1] - design.schema.sizes[design.groups[0]])
    if len(design.groups) == 1 and model.shape[0] in NODES and n_others <= MAX_HESSIAN_SIZE:
        return integrate_groups(objective, mode)
    # To first order, the joint mode lies this far from that with the effects integrated out.
    skew = mode.laplace.split.skew(mode.point, mode.laplace)
    bias = np.abs(skew) / 2 / np.sqrt(mode.laplace.variances)
    reported = design.contrasts()[0]
    if (biased := reported[bias[:, reported].max(0) > _NOTABLE_BIAS]).size:
        warn(
            f"The groups of {listed(design.schema.named(design.groups))} are too small for "
            f"Laplace's method: the coefficient of {listed(design.named(biased))} is too near "
            "zero, and its interval misleads. Use inference='posterior'."
        )
    return mode.point, mode.scales, _core_root(model, mode)


def _hamiltonian(target: Whitened | Hierarchical, sampling: Sampling) -> Draws:
    standard, stats = sample_hamiltonian(target, target.size, sampling)
    points = standard[:, : np.prod(target.model.shape)]
    scales = standard[:, np.prod(target.model.shape) :]
    for some in row_blocks(len(standard), target.size):  # in place, to hold the draws once
        found, learnt = target.parameters(standard[some])
        points[some], scales[some] = found.reshape(len(found), -1), 0 if learnt is None else learnt
    points = points.reshape(-1, *target.model.shape)
    return target.model.labelled(points, scales, sampling.chains, stats)


def _with_common_part(model: Logit, draws: Draws, sampling: Sampling | None) -> Draws:
    """Add what a user's normal prior says of the classes' mean coefficient, as no data can."""
    if model.normal is None or model.is_binary:
        return draws
    (mean, sd), values = model.normal, dict(draws.values)
    noise = (
        sampling.rng().spawn(2)[1].standard_normal((sampling.total, 1, len(sd))) if sampling else 0
    )
    common = mean.mean(0)[None, None] + noise * sd / np.sqrt(len(mean))
    values["coef"] = values["coef"] + common
    if model.fit_intercept:
        values["intercept"] = values["intercept"] - common @ model.centre
    return replace(draws, values=values)


def _by_graph(model: Logit, rows: Rows, sampling: Sampling | None) -> LogisticState:
    from bothways._inference.nuts import sample_nuts
    from bothways._inference.optimise import Surface
    from bothways._logistic.graph import build_graph

    graph = build_graph(model, rows.whole())
    if sampling is not None:
        # Coefficients of correlated columns are correlated, which a diagonal metric ignores.
        draws = sample_nuts(graph, sampling, adaptation="low_rank")
        return LogisticState(model, "nuts", sampling, _checked(draws))
    surface = Surface(graph)
    mode, scale = surface.find_mode()
    draws, errors = surface.as_draws(mode), None
    if len(mode) <= MAX_HESSIAN_SIZE:
        values, vectors = np.linalg.eigh(surface.covariance(mode, scale, "coef"))
        root = (vectors * np.sqrt(np.abs(values))).T
        errors = _spread(model, root.reshape(-1, *draws.values["coef"].shape[1:]))
    return LogisticState(model, "find-map", None, draws, errors)


def _checked(draws: Draws, *, one_entry: bool = False) -> Draws:
    check_draws(draws.without(STANDARD), one_entry=one_entry)
    return draws


def _at_mode(model: Logit, draws: Draws, root: Array | None, n_steps: int) -> LogisticState:
    if root is None:
        return LogisticState(model, "newton", None, draws, None, n_steps)
    root = root.reshape(-1, *model.shape)
    errors, terms = (
        _spread(model, model.labelled(root).values["coef"]),
        np.flatnonzero(root.any((0, 1))),
    )
    kept = np.tensordot(few_directions(len(root)), root[..., terms], 1)
    return LogisticState(model, "newton", None, draws, errors, n_steps, kept, terms)


def _core_root(model: Logit, mode: Mode) -> Array | None:
    """Return a root of the covariance given the scales, unless a reported term is not in it."""
    in_core = np.isin(model.design.contrasts()[0], mode.laplace.split.core).all()
    small = mode.point.size * len(mode.laplace.split.core) <= 2**25
    return mode.laplace.core_root() if in_core and small else None


def _spread(model: Logit, root: Array) -> Array:
    """Return the log odds ratios' standard errors, from a root of the coefficients' covariance."""
    return np.sqrt(np.square(log_odds_ratios(model, root)).sum(0))
