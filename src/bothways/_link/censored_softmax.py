"""The likelihood of tilted bins, where some rows are only known to lie in a range of them."""

from functools import cached_property

import numpy as np

from bothways._data.censoring import RIGHT
from bothways._link.likelihood import Softmax
from bothways._regression.hessian import Hessian
from bothways._util.arrays import Array


class CensoredSoftmax(Softmax):
    """A row informs as in a life table: each bin in which it is at risk is a Bernoulli trial.

    The observed Hessian need not be definite, and this one has the same expectation.
    """

    @cached_property
    def _held(self) -> Array:
        return self._placed.holding(self.y, self.side).astype(self.dtype)

    @cached_property
    def _at_risk(self) -> Array:
        is_reached = np.arange(len(self._held))[:, None] <= self._observed[0]
        return np.where(self.side == RIGHT, (1 - self._held).clip(0), is_reached)[:-1]

    def by_row(self, point: Array) -> tuple[Array, Array, Array]:
        by_logit = (probability := self._probability(point)) * self._held
        by_logit *= 1 / (total := by_logit.sum(0))
        by_logit -= probability
        return np.log(total), by_logit, self.histogram.scores.T.astype(self.dtype) @ by_logit

    def _trials(self, point: Array) -> tuple[Array, Array, Array, Array]:
        """Return the bins' probabilities and, for all bins but the last, three things.

        They are what lies beyond it, its trial's variance, and its scores less those beyond it.
        """
        probability, scores = self._probability(point).astype(float), self.histogram.scores
        own, later = probability[:-1], np.tri(len(scores), k=-1).T[:-1]
        beyond = later @ probability
        apart = scores.T[:, :-1, None] - later * scores.T[:, None] @ probability / beyond
        return probability, beyond, self._at_risk * own * beyond / (own + beyond) ** 2, apart

    def residuals(self, point: Array) -> tuple[Array, Array]:
        *_, variance, apart = self._trials(point)
        return self.by_row(point)[2], np.einsum("akr,akr->ar", apart * variance, apart)

    def hessian(self, point: Array) -> Hessian:
        probability, beyond, variance, apart = self._trials(point)
        pulls, earlier = (
            apart * (variance := variance * self.weight),
            np.tri(len(probability), k=-1)[:, :-1],
        )
        # A trial sets its own logit against the mean of the later ones.
        shared = probability * (earlier @ (variance / beyond**2))
        shared[:-1] -= variance / beyond
        own = np.triu(shared @ probability.T)
        own += np.triu(own, 1).T + np.diag(
            np.append((variance * (1 + probability[:-1] / beyond)).sum(1), 0)
        )

        def beside(r: int) -> Array:
            return np.pad(pulls[r], ((0, 1), (0, 0))) - probability * (
                earlier @ (pulls[r] / beyond)
            )

        return self.design.hessian(np.einsum("akr,bkr->abr", pulls, apart), own, beside)

    def gain(self, point: Array) -> float:
        before = self.weight @ np.log(np.exp(self.histogram.base) @ self._held)
        return -(self.gradient(point)[0] + before) / self.n_rows
