"""Choosing how to fit a logistic regression."""

import numpy as np

from bothways._data.rows import Rows
from bothways._inference.diagnostics import check_draws
from bothways._inference.draws import Draws, require_room_for_draws
from bothways._inference.metropolis import sample_metropolis
from bothways._inference.settings import Sampling
from bothways._logistic.model import STANDARD, Logit
from bothways._logistic.newton import find_mode
from bothways._logistic.objective import MAX_HESSIAN_SIZE, Objective
from bothways._logistic.state import LogisticState, log_odds_ratios
from bothways._util.arrays import Array
from bothways._util.triangular import inverse_root


def infer(model: Logit, rows: Rows, sampling: Sampling | None) -> LogisticState:
    """Fit by the fastest route to the graph's answer."""
    if model.coef_prior is None:
        objective = Objective(model, rows)
        mode, hessian = find_mode(objective)  # under a flat prior, this also proves it proper
        if sampling is None:
            errors = None if hessian is None else _standard_errors(model, hessian)
            return LogisticState(
                model, "newton", None, model.labelled(mode[None]), errors, objective.n_steps
            )
        require_room_for_draws(sampling.total, {"coef": mode[None]})
        narrow = hessian is not None and _is_definite(hessian)
        if sampling.nuts is None and narrow and (draws := _metropolis(model, rows, mode, sampling)):
            return LogisticState(model, "laplace-mh", sampling, draws, None, objective.n_steps)

    from bothways._inference.nuts import sample_nuts
    from bothways._inference.optimise import Surface
    from bothways._logistic.graph import build_graph

    graph = build_graph(model, rows.whole())
    if sampling is not None:
        # Coefficients of correlated columns are correlated, which a diagonal metric ignores.
        return LogisticState(
            model, "nuts", sampling, _checked(sample_nuts(graph, sampling, adaptation="low_rank"))
        )
    surface = Surface(graph)
    mode, width = surface.find_mode()
    draws, errors = surface.as_draws(mode), None
    if len(mode) <= MAX_HESSIAN_SIZE:
        values, vectors = np.linalg.eigh(surface.covariance(mode, width, "coef"))
        root = (vectors * np.sqrt(np.abs(values))).T
        errors = _spread(model, root.reshape(-1, *draws.values["coef"].shape[1:]))
    return LogisticState(model, "find-map", None, draws, errors)


def _metropolis(model: Logit, rows: Rows, start: Array, sampling: Sampling) -> Draws | None:
    objective = Objective(model, rows, jacobian=True)
    mode, hessian = find_mode(objective, start)
    assert hessian is not None
    if (found := sample_metropolis(objective.log_density, mode.ravel(), hessian, sampling)) is None:
        return None
    points, stats = found
    return _checked(model.labelled(points.reshape(-1, *model.shape), sampling.chains, stats))


def _checked(draws: Draws) -> Draws:
    check_draws(draws.without(STANDARD))
    return draws


def _is_definite(hessian: Array) -> bool:
    try:
        np.linalg.cholesky(hessian)
    except np.linalg.LinAlgError:
        return False
    return True


def _standard_errors(model: Logit, hessian: Array) -> Array | None:
    if not _is_definite(hessian):
        return None
    return _spread(
        model, model.labelled(inverse_root(hessian).reshape(-1, *model.shape)).values["coef"]
    )


def _spread(model: Logit, root: Array) -> Array:
    """Return the log odds ratios' standard errors, from a root of the coefficients' covariance."""
    return np.sqrt(np.square(log_odds_ratios(model, root)).sum(0))
