"""The normal prior of a regression's parameters."""

from typing import Any

import numpy as np

from bothways._regression.newton import Loss
from bothways._util.arrays import Array
from bothways._util.records import record


@record
class Prior:
    """Independent normal variables, and the point that they stand for.

    The graph measures the `relative` ones in a unit, whose logarithm is another of them: slopes,
    in residual standard deviations. That keeps the mode of the unit where the evidence has it,
    however many slopes there are. A point holds them multiplied out, as they are then nearly
    independent of the unit. Those that have a `sign` are half normal.
    """

    sd: Array
    relative: Array | bool = False
    log_unit: int = 0
    sign: Array | int = 0

    def _units(self, points: Any, xp: Any = np) -> Any:
        if self.relative is False:
            return 1.0
        return xp.where(self.relative, xp.exp(points[..., self.log_unit, None].clip(-200, 200)), 1)

    def variables(self, points: Array) -> Array:
        return points / self._units(points)

    def points(self, variables: Any, xp: Any = np) -> Any:
        """Undo `variables`, in NumPy or in PyTensor."""
        return variables * self._units(variables, xp)

    def precision(self, point: Array) -> Array:
        return (self.sd * self._units(point)) ** -2.0

    def beside(self, likelihood: Loss, *, jacobian: bool = False) -> Loss:
        """Return minus the log posterior density of the variables or, if asked, of the point."""

        def evaluate(point: Array) -> tuple[float, Array]:
            (loss, gradient), pull = likelihood(point), self.precision(point) * point
            loss, gradient = loss + float(np.vdot(pull, point)) / 2, gradient + pull
            if self.relative is not False:
                n_relative = jacobian * np.count_nonzero(self.relative)
                gradient[self.log_unit] += n_relative - (pull * point)[self.relative].sum()
                loss += n_relative * point[self.log_unit]
            return loss, gradient

        return evaluate
