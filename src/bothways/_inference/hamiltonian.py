"""Hamiltonian Monte Carlo on a NumPy density that is roughly a standard normal. Nothing compiles.

The chains move in lock step, so that they share each matrix product and Python's overhead.
"""

from collections.abc import Callable

import numpy as np

from bothways._inference.diagnostics import least_ess
from bothways._inference.settings import Sampling
from bothways._util.arrays import Array, Params
from bothways._util.messages import progress

_WINDOWS = (40, 80, 160, 50)  # of the warm-up; the metric is fitted after all but the last
_ACCEPTANCE, _MOST_LEAPS, _DIVERGENT = 0.85, 200, 1000
_TIMES = (0.9, 2.7)  # of a trajectory; a standard normal is forgotten after pi / 2
_MOST_DENSE = 100
_MIN_ESS_SHARE, _MOST_THINNING = 0.3, 8


# Of flat points (chains, size): the log density, if `density=True` asks for it, and its gradient.
type LogDensity = Callable[..., tuple[Array, Array]]


class _Chains:
    """The chains' points, with the step size and the metric that they share."""

    def __init__(self, target: LogDensity, start: Array, rng: np.random.Generator) -> None:
        self.target, self.rng, self.points = target, rng, start
        self.step, self.root = start.shape[1] ** -0.25, np.ones(start.shape[1])
        self.density, self.gradient = target(start, density=True)

    def move(self) -> Params:
        dense = self.root.ndim == 2
        times: Callable[[Array, Array], Array] = np.matmul if dense else np.multiply
        n_leaps = int(min(np.ceil(self.rng.uniform(*_TIMES) / self.step), _MOST_LEAPS))
        root = self.root * (self.step * self.rng.uniform(0.7, 1))
        first = self.rng.standard_normal(self.points.shape)
        points, momentum = self.points, first + times(self.gradient, root) / 2
        with np.errstate(all="ignore"):
            for left in reversed(range(n_leaps)):
                points = points + times(momentum, root.T)
                density, gradient = self.target(points, density=not left)
                momentum += times(gradient, root) * (1 if left else 0.5)
            gain = density - self.density - (momentum**2 - first**2).sum(1) / 2
        acceptance = np.exp(np.minimum(np.nan_to_num(gain, nan=-np.inf), 0))
        moved = self.rng.random(len(gain)) < acceptance
        self.points = np.where(moved[:, None], points, self.points)
        self.gradient = np.where(moved[:, None], gradient, self.gradient)
        self.density = np.where(moved, density, self.density)
        stats = {"lp": self.density, "acceptance_rate": acceptance}
        return stats | {"diverging": ~(gain > -_DIVERGENT), "n_steps": np.full(len(gain), n_leaps)}

    def warm_up(self) -> None:
        for window, length in enumerate(_WINDOWS, start=1):
            visited, log_steps = [], []
            for i in range(length):
                excess = self.move()["acceptance_rate"].mean() - _ACCEPTANCE
                self.step *= np.exp(2 * excess / (2 + i) ** 0.6)
                visited.append((self.points, self.gradient))
                log_steps.append(np.log(self.step))
            self.step = np.exp(np.mean(log_steps[length // 2 :]))
            if window < len(_WINDOWS):
                self._fit_metric(*np.concatenate(visited[length // 4 :], axis=1))

    def _fit_metric(self, points: Array, gradients: Array) -> None:
        """Take the geometric mean of the draws' covariance and the gradients' inverse one."""
        size, prior = points.shape[1], 10 / len(points)
        if size > _MOST_DENSE:
            self.root = ((points.var(0) + prior) / (gradients.var(0) + prior)) ** 0.25
            return
        spread, pull = (
            np.cov(v.T).reshape(size, size) + prior * np.eye(size) for v in (points, gradients)
        )
        lower = np.linalg.cholesky(pull)
        values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
        self.root = np.linalg.solve(lower.T, vectors * values**0.25)


def sample_hamiltonian(target: LogDensity, size: int, sampling: Sampling) -> tuple[Array, Params]:
    """Return draws (all chains' end to end, size) and their statistics. Slow chains are thinned."""
    rng, n_draws, thinning = sampling.rng(), sampling.draws, 1
    chains = _Chains(target, rng.standard_normal((sampling.chains, size)) / 2, rng)
    chains.warm_up()
    kept, stats = np.empty((sampling.chains, n_draws, size)), list[Params]()
    while True:
        for i in progress(range(len(stats), n_draws), "Sampling", n_draws - len(stats)):
            moves = [chains.move() for _ in range(thinning)]
            stats.append(moves[-1] | {"diverging": np.any([m["diverging"] for m in moves], axis=0)})
            kept[:, i] = chains.points
        points = kept.reshape(-1, size)
        # The last coordinates are those of any widths, which are the slowest.
        watched = points[:, np.unique(np.r_[: size : -(-size // 16), max(size - 48, 0) : size])]
        share = least_ess(watched, sampling.chains) / len(points) if n_draws >= 50 else 1
        if share >= _MIN_ESS_SHARE or thinning >= _MOST_THINNING:
            return points, {
                name: np.transpose([s[name] for s in stats]).ravel() for name in stats[0]
            }
        kept[:, : n_draws // 2], stats, thinning = kept[:, 1::2], stats[1::2], 2 * thinning
