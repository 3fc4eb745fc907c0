"""Whether draws can be trusted, by ArviZ's measures."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._inference.draws import Draws
from bothways._util.arrays import Array
from bothways._util.messages import warn

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MAX_PARETO_K = 0.7
_MOST_CHECKED = 256  # entries of one variable; more than that are sampled evenly


def _sampled(value: Array, n_entries: int) -> Array:
    flat = value.reshape(len(value), -1)
    return flat[:, :: max(1, flat.shape[1] // n_entries)]


def _chains(value: Array, n_chains: int) -> Array:
    """Return the entries that vary, as (entries, chains, draws)."""
    flat = _sampled(value, _MOST_CHECKED)
    flat = flat[:, (flat != flat[0]).any(0)]
    return np.ascontiguousarray(flat.T, float).reshape(-1, n_chains, len(value) // n_chains)


def least_ess(value: Array, n_chains: int) -> float:
    """Return the smallest bulk effective sample size among a variable's entries."""
    from arviz_stats.base import array_stats

    chains = _chains(value, n_chains)
    return float(np.nan_to_num(array_stats.ess(chains)).min()) if len(chains) else 0.0


def smooth_importance(log_ratios: Array) -> tuple[Array, Array]:
    """Pareto-smooth ratios (cases, draws): normalised log weights, and each case's k."""
    from arviz_stats.base import array_stats

    log_weights = np.full(log_ratios.shape, -np.log(log_ratios.shape[1]))
    k = np.full(len(log_ratios), np.inf)
    for i, ratios in enumerate(log_ratios):
        if not np.isfinite(ratios.max()):
            continue
        try:
            with np.errstate(all="ignore"):
                log_weights[i], k[i] = array_stats.psislw(-ratios)  # it negates its argument
        except ValueError:
            # There is no tail to fit: the largest ratios are equal, or the draws are too few.
            weights = np.exp(ratios - ratios.max())
            log_weights[i] = ratios - ratios.max() - np.log(weights.sum())
            k[i] = 0 if weights.sum() > len(weights) / 2 else np.inf
    return log_weights, np.nan_to_num(k, nan=np.inf, posinf=np.inf)


def check_draws(draws: Draws, *, one_entry: bool = False) -> None:
    """Warn of divergences, a high R-hat and a low effective sample size, in all or `one_entry`."""
    from arviz_stats.base import array_stats

    problems = []
    if divergences := int(np.sum(draws.stats.get("diverging", 0))):
        problems.append(f"{divergences} divergences (try NUTS(target_accept=0.95))")
    values = {n: _sampled(v, 1) if one_entry else v for n, v in draws.values.items()}
    varying = {name: v for name, v in values.items() if (v != v[0]).any()}
    if not varying:
        problems.append("draws that never move")
    else:
        ess, name = min((least_ess(v, draws.chains), name) for name, v in varying.items())
        if ess < MIN_ESS_PER_CHAIN * draws.chains:
            problems.append(f"an effective sample size of only {ess:.0f} for {name!r}")
    if varying and draws.chains > 1:
        r_hat, name = max(
            (array_stats.rhat(_chains(v, draws.chains)).max(initial=0), name)
            for name, v in varying.items()
        )
        if r_hat > MAX_R_HAT:
            problems.append(f"an R-hat of {r_hat:.3f} for {name!r}")
    if problems:
        warn(
            f"The posterior sample is unreliable: it has {' and '.join(problems)}. "
            "Ask for more draws, or strengthen the prior.",
            ConvergenceWarning,
        )
