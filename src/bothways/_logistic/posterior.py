"""The logistic posterior in coordinates in which it is nearly a standard normal."""

from collections.abc import Callable

import numpy as np

from bothways._logistic.evidence import Mode
from bothways._logistic.objective import Objective
from bothways._util.arrays import Array


class Whitened:
    """Coefficients under fixed scales, measured from the mode by the Laplace approximation."""

    def __init__(self, objective: Objective, mode: Array, root: Array | None) -> None:
        self.objective, self.model, self.size = objective, objective.model, mode.size
        self._mode, self._precision = mode.ravel(), objective.model.point_precision()
        self._times: Callable[[Array, Array], Array] = np.multiply if root is None else np.matmul
        if root is None:
            root = objective.rough_diagonal(objective.gradient(mode)[2]).ravel() ** -0.5
        self._root = root

    def parameters(self, standard: Array) -> tuple[Array, None]:
        return (self._mode + self._times(standard, self._root)).reshape(-1, *self.model.shape), None

    def __call__(self, standard: Array, *, density: bool) -> tuple[Array, Array]:
        points = self.parameters(standard)[0]
        total, gradient = self.objective.likelihoods(points, density=density)
        pull = self._precision * (offset := points - self.model.point_mean)
        total -= (pull * offset).sum((1, 2)) / 2 if density else 0
        return total, self._times((gradient - pull).reshape(len(points), -1), self._root.T)


class Hierarchical:
    """Coefficients and then log scales, with no funnel between them.

    As a scale moves, each coefficient's centre and spread follow as they would in a normal model
    of that coefficient alone. One that the data fix is thus centred, and one that they do not
    is not.
    """

    def __init__(self, objective: Objective, mode: Mode) -> None:
        model = objective.model
        assert model.scales is not None
        self.objective, self.model, self.mode, self.learnt = objective, model, mode, model.scales
        self.size = mode.point.size + len(mode.scales)
        self._precision = model.point_precision(mode.scales)
        self._of_term = np.append(self.learnt.of_term, -1)[: model.shape[1]]
        self._from_prior = (self._precision * mode.laplace.variances).clip(0, 1) * (
            self._of_term >= 0
        )
        self._count = self._by_scale(np.ones(model.shape))
        information = 2 * self._by_scale((1 - self._from_prior) ** 2)
        self.spread = (information + self.learnt.spread**-2) ** -0.5

    def _by_scale(self, values: Array) -> Array:
        return self.learnt.sums(values.sum(-2)[..., self.learnt.terms])

    def _transform(self, standard: Array) -> tuple[Array, Array, Array, Array, Array]:
        shift = standard[:, self.mode.point.size :] * self.spread
        offset = self.mode.laplace.colour(
            standard[:, : self.mode.point.size].reshape(-1, *self.model.shape)
        )
        tighter = np.column_stack([np.exp(-2 * shift), np.ones(len(shift))])[:, None, self._of_term]
        square = 1 / (1 + self._from_prior * (tighter - 1))  # of the factor on the spread
        return shift, tighter, square, square * self.mode.point, np.sqrt(square) * offset

    def parameters(self, standard: Array) -> tuple[Array, Array]:
        shift, _, _, centre, offset = self._transform(standard)
        return centre + offset, self.mode.scales * np.exp(shift)

    def __call__(self, standard: Array, *, density: bool) -> tuple[Array, Array]:
        shift, tighter, square, centre, offset = self._transform(standard)
        total, gradient = self.objective.likelihoods(points := centre + offset, density=density)
        pull = self._precision * tighter * points
        gradient -= pull
        prior, by_scale = self.learnt.log_prior(np.log(self.mode.scales) + shift)
        if density:
            total += (np.log(square) - pull * points).sum((1, 2)) / 2 + (
                prior - self._count * shift
            ).sum(1)
        follows = self._from_prior * tighter * square  # d log factor / d log scale
        by_scale += (
            self._by_scale(pull * points + follows * (1 + gradient * (centre + points)))
            - self._count
        )
        by_offset = self.mode.laplace.whiten(gradient * np.sqrt(square)).reshape(len(points), -1)
        return total, np.hstack([by_offset, by_scale * self.spread])
