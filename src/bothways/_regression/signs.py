"""Coefficients that must keep a sign: Newton's step, and Laplace's normal, within that corner."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from bothways._regression.laplace import Laplace
from bothways._util.arrays import Array
from bothways._util.truncated import draw_in_box

_SWEEPS = 4  # of Gibbs' sampler, from the mode


class Signs(NamedTuple):
    """The places of those coefficients in a flat point of some `shape`, and their signs."""

    at: Array
    sign: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, sign: Array | int, shape: tuple[int, ...]) -> "Signs":
        every = np.broadcast_to(sign, shape).ravel()
        return cls(at := np.flatnonzero(every), every[at], shape)

    def sizes(self, points: Array) -> Array:
        """Return (points, coefficients), which must not be negative."""
        return points.reshape(-1, np.prod(self.shape))[:, self.at] * self.sign

    def _across(self, solve: Callable[[Array], Array]) -> Array:
        """Return the covariance of each size with a whole point."""
        units = (self.at[:, None] == np.arange(np.prod(self.shape))) * 1.0 * self.sign[:, None]
        return solve(units.reshape(-1, *self.shape))

    def kept(self, solve: Callable[[Array], Array], point: Array, step: Array) -> Array:
        """Return the nearest step that keeps the signs, by the dual of that quadratic programme."""
        if ((size := self.sizes(point - step)[0]) >= 0).all():
            return step
        root = np.linalg.cholesky(self.sizes(across := self._across(solve)))
        push = nnls(root.T, -np.linalg.solve(root, size), maxiter=30 * len(size))[0]
        step = step - np.tensordot(push, across, 1)
        size = self.sizes(point - step)[0].clip(0) * (push == 0)
        step.flat[self.at] = point.flat[self.at] - self.sign * size
        return step

    def drawn(
        self, laplace: Laplace, mode: Array, centre: Array, noise: Array, rng: np.random.Generator
    ) -> Array:
        """Turn the `noise` of a normal about a `centre` into draws that keep the signs."""
        across = self._across(laplace.solve).reshape(len(self.at), -1)
        covariance, (mean, start) = self.sizes(across), self.sizes(np.array([centre, mode]))
        box = mean, covariance, 0 * mean, mean + np.inf
        size = draw_in_box(*box, len(noise), rng, start, _SWEEPS).clip(0)
        # The other coefficients follow their regression on these.
        draws = (centre + noise).reshape(len(noise), -1)
        draws += (size - self.sizes(draws)) @ np.linalg.solve(covariance, across)
        draws[:, self.at] = size * self.sign
        return draws.reshape(noise.shape)
