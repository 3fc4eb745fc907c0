"""The mode of any graph, whatever the units of its variables.

`pm.find_MAP` reports success far from the mode when variables differ much in scale. Here
each coordinate is measured in its own posterior width, and the result is checked in it.
"""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from bothways._inference.draws import Draws
from bothways._util.arrays import Array, Params
from bothways._util.messages import progress, warn
from bothways._util.symbolic import in_float64, interpret, starting_values

_ROUNDS = 6
_TOLERANCE = 1e-4  # posterior widths between the answer and the mode


class Surface:
    """A model's log density, without Jacobians, over one unconstrained vector."""

    @in_float64
    def __init__(self, model: Any) -> None:
        self.model = model
        if model.discrete_value_vars:
            names = ", ".join(variable.name for variable in model.discrete_value_vars)
            raise ValueError(f"Parameters must be continuous, but {names} is discrete.")
        start = starting_values(model)
        self._shapes = [value.shape for value in start]
        self.start = np.concatenate([value.ravel() for value in start])
        loss = -model.logp(jacobian=False)
        gradient = pytensor.grad(loss, model.value_vars, disconnected_inputs="ignore")
        self._loss = interpret(
            model.value_vars, [loss, pt.concatenate([g.ravel() for g in gradient])]
        )
        self._named = model.free_RVs + model.deterministics
        self._values = interpret(model.value_vars, model.replace_rvs_by_values(self._named))
        self._owner = np.repeat([rv.name for rv in model.free_RVs], [v.size for v in start])

    def _split(self, point: Array) -> list[Array]:
        parts = np.split(point, np.cumsum([np.prod(s, dtype=int) for s in self._shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def loss(self, point: Array) -> tuple[float, Array]:
        """Return minus the log density, and its gradient."""
        try:
            with np.errstate(all="ignore"):
                loss, gradient = self._loss(*self._split(point))
        except ValueError:  # a trial step has left the positive-definite matrices
            return np.inf, np.zeros_like(point)
        finite = np.isfinite(loss) and np.isfinite(gradient).all()
        return (float(loss), gradient) if finite else (np.inf, np.zeros_like(point))

    def values(self, point: Array) -> Params:
        """Return every named variable, as one draw."""
        values = self._values(*self._split(point))
        return {v.name: np.array(x)[None] for v, x in zip(self._named, values, strict=True)}

    def find_mode(self) -> tuple[Array, Array]:
        """Return the mode and each coordinate's posterior width; warn if it is not reached."""
        point, width = self.start, np.ones_like(self.start)
        if not np.isfinite(self.loss(point)[0]):
            raise ValueError("The log density or its gradient is not finite at the prior's centre.")
        for _ in progress(range(_ROUNDS), "Finding the mode"):
            width = self._widths(point, width)
            unsettled, kinked = self._slopes(point, width)
            if not unsettled.any():
                return point, width
            point = self._descend(point, width * ~kinked)
        if (unsettled := self._slopes(point, width)[0]).any():
            warn(
                f"The search for the mode did not converge in {str(self._owner[unsettled][0])!r}. "
                "The density may have no maximum, as in many hierarchical models; "
                "inference='posterior' needs none.",
                ConvergenceWarning,
            )
        return point, width

    def covariance(self, point: Array, width: Array, name: str) -> Array:
        """Return a variable's covariance under the Laplace approximation, by differences."""
        steps = np.diag(1e-3 * width)
        hessian = np.array([self.loss(point + s)[1] - self.loss(point - s)[1] for s in steps])
        slopes = [self.values(point + s)[name] - self.values(point - s)[name] for s in steps]
        jacobian, hessian = np.reshape(slopes, (len(steps), -1)), hessian * (2e-3 * width)
        return jacobian.T @ np.linalg.pinv((hessian + hessian.T) / 2, hermitian=True) @ jacobian

    def _descend(self, point: Array, width: Array) -> Array:
        base = self.loss(point)[0]

        def scaled(step: Array) -> tuple[float, Array]:
            loss, gradient = self.loss(point + width * step)
            # L-BFGS-B stops at an infinite loss, but backs away from a large one.
            return min(loss - base, 1e10), gradient * width

        options = {"maxiter": 1000, "maxcor": 30, "ftol": 0, "gtol": _TOLERANCE / 100}
        found = minimize(scaled, np.zeros_like(point), jac=True, method="L-BFGS-B", options=options)
        return point + width * found.x

    def _widths(self, point: Array, width: Array) -> Array:
        """Find for each coordinate a step over which the density bends by about one nat."""
        centre, width = self.loss(point)[0], width.copy()
        for i, direction in enumerate(np.eye(1, len(point), i)[0] for i in range(len(point))):
            for _ in range(12):
                step = width[i] * direction
                bend = abs(self.loss(point + step)[0] + self.loss(point - step)[0] - 2 * centre)
                width[i] /= np.sqrt(np.clip(bend, 1e-4, 1e4))
                if 0.1 < bend < 10:
                    break
        return width

    def _slopes(self, point: Array, width: Array) -> tuple[Array, Array]:
        """Mark the coordinates that can still descend, and those that sit at a kink."""
        gradient = self.loss(point)[1]
        steep, kinked = np.abs(gradient * width) > _TOLERANCE, np.zeros(len(point), bool)
        # At a kink, as under a Laplace prior, the gradient never vanishes: it changes sign.
        for i in np.flatnonzero(steep):
            step = np.eye(1, len(point), i)[0] * width[i] * np.sign(gradient[i]) * 10 * _TOLERANCE
            beyond = self.loss(point - step)[1][i]
            kinked[i] = beyond * gradient[i] < 0 and abs(beyond - gradient[i]) * width[i] > 0.02
        return steep & ~kinked, kinked

    def as_draws(self, point: Array) -> Draws:
        return Draws.of_model(self.model, self.values(point))
