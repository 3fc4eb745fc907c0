"""How much sampling is asked for, and from which seed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._util.arguments import read_count
from bothways._util.records import record

_MOST_KEPT, _FEWEST_DRAWS, _MOST_THINNING = 2**24, 64, 10


@dataclass(frozen=True)
class Posterior:
    """Sample the posterior by the fastest correct route.

    Parameters
    ----------
    draws : int, default=1000
        Draws kept from each chain. Histograms, trees and mixtures keep fewer where all would pass
        16 million numbers; printing the fitted model shows how many.
    chains : int, default=4
        Number of chains.
    """

    draws: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        _require_counts(draws=self.draws, chains=self.chains)


@dataclass(frozen=True, init=False)
class NUTS:
    """Always sample the graph with `pm.sample`.

    Parameters
    ----------
    draws : int, default=1000
        Draws kept from each chain.
    chains : int, default=4
        Number of chains.
    **pm_sample_kwargs
        Passed to `pm.sample`, such as `tune`, `target_accept` or `progressbar`.
    """

    draws: int
    chains: int
    pm_sample_kwargs: dict[str, Any]

    def __init__(self, draws: int = 1000, chains: int = 4, **pm_sample_kwargs: Any) -> None:
        _require_counts(draws=draws, chains=chains)
        vars(self).update(draws=draws, chains=chains, pm_sample_kwargs=pm_sample_kwargs)


@record
class Sampling:
    """A request for draws, with its seed chosen."""

    draws: int
    chains: int
    seed: int
    nuts: dict[str, Any] | None = None  # arguments of `pm.sample`, where the user insists on it
    thinning: int = 1  # of Gibbs' sweeps

    @property
    def total(self) -> int:
        return self.draws * self.chains

    def within(self, n_parameters: int) -> "Sampling":
        """Keep fewer draws, further apart, where all would take much memory."""
        draws = min(self.draws, max(_MOST_KEPT // n_parameters, _FEWEST_DRAWS) // self.chains + 1)
        return replace(self, draws=draws, thinning=min(self.draws // draws, _MOST_THINNING))

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def read_inference(inference: Any, random_state: Any) -> Sampling | None:
    """Read an estimator's `inference`; None asks for the mode."""
    if isinstance(inference, str):
        if inference == "map":
            return None
        inference = {"posterior": Posterior(), "nuts": NUTS()}.get(inference, inference)
    if not isinstance(inference, Posterior | NUTS):
        raise ValueError(
            "inference must be 'map', 'posterior', 'nuts', Posterior(...) or NUTS(...); "
            f"got {inference!r}."
        )
    nuts = inference.pm_sample_kwargs if isinstance(inference, NUTS) else None
    return Sampling(int(inference.draws), int(inference.chains), draw_seed(random_state), nuts)


def read_random_state(random_state: Any) -> np.random.Generator:
    """Make a generator from None, a seed, or either kind of NumPy generator."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be None, a seed of 0 or more, or a generator; got {random_state!r}."
        ) from error


def draw_seed(random_state: Any) -> int:
    """Choose one seed, which a fitted model can keep."""
    return int(read_random_state(random_state).integers(2**31))


def _require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        read_count(name, count)
