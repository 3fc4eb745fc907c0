"""Independence Metropolis at the Laplace approximation, which checks its own draws.

Proposals do not depend on the chain, so all of them are scored in one batch.
"""

from collections.abc import Callable

import numpy as np

from bothways._inference.diagnostics import MAX_PARETO_K, least_ess, smooth_importance
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Params

_WARM_UP, _PAIRS_A_PARAMETER = 50, 8
_THINNING = (1, 4, 16)  # of each attempt; the later ones refit the proposal
_FEWEST_CHECKED = 2000  # draws, for the diagnostics to mean something
_MIN_ESS_SHARE, _CHECKED_COORDINATES = 0.25, 3


def sample_metropolis(
    log_density: Callable[[Array], Array], mode: Array, root: Array, sampling: Sampling
) -> tuple[Array, Params] | None:
    """Return draws (all chains' end to end, parameters) and their statistics.

    `root` times its transpose is the Laplace approximation's covariance.

    Returns None where the tails or the effective sample size show that the posterior is too
    far from a multivariate t for this method.
    """
    rng, size = sampling.rng(), len(mode)
    dof = 6 + size + size**2 / 4
    centre = mode + root @ _skew(log_density, mode, root, rng)
    n_draws = max(sampling.draws, _FEWEST_CHECKED // sampling.chains, 100)
    for thinning in _THINNING:
        length = _WARM_UP + thinning * n_draws
        standard = rng.standard_normal((sampling.chains * length, size))
        standard /= np.sqrt(rng.chisquare(dof, (len(standard), 1)) / dof)
        proposals = centre + standard @ root.T
        target = log_density(proposals)
        log_ratio = target + (dof + size) / 2 * np.log1p(np.square(standard).sum(1) / dof)

        visited = _run_chains(log_ratio.reshape(sampling.chains, length), rng)
        kept = visited[:, _WARM_UP::thinning].ravel()
        (log_weight,), (k,) = smooth_importance(log_ratio[None])
        checked = np.column_stack([_stickiest(proposals, kept), target[kept]])
        if k < MAX_PARETO_K and least_ess(checked, sampling.chains) >= _MIN_ESS_SHARE * len(kept):
            moved = visited == np.arange(visited.size).reshape(visited.shape)
            rate = moved[:, _WARM_UP:].reshape(-1, thinning).mean(1)
            asked = np.linspace(0, len(kept), sampling.total, endpoint=False).astype(int)
            return proposals[kept[asked]], {
                "lp": target[kept[asked]],
                "acceptance_rate": rate[asked],
            }

        weight = np.exp(log_weight)
        if 1 / (weight @ weight) < max(size * (size + 3) / 2, 30):
            break  # fewer effective proposals than a mean and a covariance have entries
        mean = weight @ standard
        spread = np.linalg.cholesky((standard - mean).T * weight @ (standard - mean))
        centre, root = centre + root @ mean, root @ spread
    return None


def _skew(
    log_density: Callable[[Array], Array], mode: Array, root: Array, rng: np.random.Generator
) -> Array:
    """Estimate how far the mean lies from the mode: the gradient of the density's odd part."""
    standard = rng.standard_normal((_PAIRS_A_PARAMETER * len(mode), len(mode)))
    ahead, behind = log_density(mode + np.vstack([standard, -standard]) @ root.T).reshape(2, -1)
    return np.linalg.lstsq(standard, np.nan_to_num(ahead - behind).clip(-20, 20) / 2)[0]


def _stickiest(proposals: Array, kept: Array) -> Array:
    """Return the draws of the few coordinates whose means suffer most from repeats."""
    draws, repeats = proposals[kept], np.bincount(kept)[kept]
    squares = np.square(draws - draws.mean(0))
    inflation = repeats @ squares / np.maximum(squares.sum(0), 1e-300)
    return draws[:, inflation.argsort()[-_CHECKED_COORDINATES:]]


def _run_chains(log_ratio: Array, rng: np.random.Generator) -> Array:
    """Return the proposal that each chain holds at each step, as a flat index."""
    bars = (log_ratio + rng.standard_exponential(log_ratio.shape)).ravel().tolist()
    ratios, length = log_ratio.ravel().tolist(), log_ratio.shape[1]
    visited, current = [], 0
    for step, bar in enumerate(bars):
        if step % length == 0 or bar >= ratios[current]:
            current = step
        visited.append(current)
    return np.reshape(visited, log_ratio.shape)
