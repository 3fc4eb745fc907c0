"""The prior of the prior scales, and MacKay's (1992) step towards those that have most evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._util.arrays import Array

SMOOTH_MEDIAN, SMOOTH_SPREAD = 0.2, 1.0  # smooth_sd ~ LogNormal(log median, spread)
GROUP_SCALE = 2.5  # group_sd ~ HalfNormal(scale)
NARROWEST = 1e-3  # at which a term does nothing, and the Hessian is still well conditioned
ROWS_A_LINE = 8  # with fewer, lines cannot each have a scale
_MOST_GROWTH = 30  # in a step
_DAMPING = 0.3  # in coefficients: it keeps a step finite where the rows determine none
GROUP_WEIGHT = 200  # users read a group_sd, so it is found so much more precisely


@dataclass(frozen=True)
class Hyperprior:
    """Log scales lie about `SMOOTH_MEDIAN`, and those of one `kin` above 0 about each other."""

    group: Array  # the scale of each coefficient
    least: Array  # of each scale
    most: Array
    kin: Array
    is_group_sd: Array
    n_rows: float = np.inf
    group_scale: float = GROUP_SCALE

    def sums(self, values: Array) -> Array:
        """Add up a value of each coefficient for each scale."""
        group = np.broadcast_to(self.group, values.shape)
        return np.bincount(group.ravel(), values.ravel(), len(self.kin))

    @cached_property
    def _n_kin(self) -> Array:
        return np.bincount(self.kin)[self.kin]

    def updated(
        self, scales: Array, squares: Array, determined: Array, skew: Array | float
    ) -> tuple[Array, float]:
        """Take a step; also return the nats that it promises.

        `squares` are the coefficients' in units of their scale, and `determined` counts those that
        the rows fix. `skew` is what else the evidence gains by a narrower log scale.
        """
        away = np.log(scales / SMOOTH_MEDIAN)
        usual = (self.kin > 0) * np.bincount(self.kin, away)[self.kin] / (self._n_kin + 3)
        push = (usual - away) / SMOOTH_SPREAD**2
        # A group's prior is taken over the scale itself, so that the mode can be zero.
        push = np.where(self.is_group_sd, -((scales / self.group_scale) ** 2), push) - skew
        up, down = squares + push.clip(0), determined.clip(0) + (-push).clip(0)
        damping = np.where(self.is_group_sd, 1e-9, _DAMPING)
        updated = scales * np.sqrt((up + damping) / (down + damping)).clip(0, _MOST_GROWTH)
        gradient = up - down
        if (crowded := (self.kin > 0) & (ROWS_A_LINE * self._n_kin > self.n_rows)).any():
            updated = np.where(crowded, self._pooled(scales, squares, determined), updated)
            gradient = np.where(crowded, squares - determined, gradient)
        updated = updated.clip(self.least, self.most)
        gains = np.abs(gradient * np.log(updated / scales))
        return updated, float(gains @ np.where(self.is_group_sd, GROUP_WEIGHT, 1))

    def _pooled(self, scales: Array, squares: Array, determined: Array) -> Array:
        """Let kin share one scale, but for those that stand out more than the largest by chance."""
        length = self.sums(np.ones(len(self.group))).clip(1)
        by_chance = determined * (1 - determined / length)
        is_usual = squares < (1 + 2 * np.log(self._n_kin) / length**0.5) * by_chance
        total, count = (
            np.bincount(self.kin, values * is_usual)[self.kin]
            for values in (squares * scales**2, determined)
        )
        shared = np.sqrt((total + _DAMPING * SMOOTH_MEDIAN**2 / self._n_kin) / (count + _DAMPING))
        alone = scales * np.sqrt(squares / np.maximum(determined, 1e-9)).clip(0, _MOST_GROWTH)
        return np.where(is_usual, shared, alone)
