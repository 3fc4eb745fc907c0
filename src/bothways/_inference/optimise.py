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

_ROUNDS = 10
_PROBES, _KRYLOV = 24, 30  # coordinates beyond so many are probed several at a time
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
            unconverged, kinked = self._unconverged(point, width)
            if not unconverged.any():
                if (lower := self._off_saddle(point, width * ~kinked)) is None:
                    return point, width
                point = lower
            point = self._descend(point, width * ~kinked)
        unconverged, kinked = self._unconverged(point, width)
        if (
            not unconverged.any()
            and (lower := self._off_saddle(point, width * ~kinked)) is not None
        ):
            unconverged[(np.abs(lower - point) / width).argmax()] = True
        if unconverged.any():
            name = str(self._owner[unconverged][0])
            warn(
                f"The search for the mode did not converge in {name!r}. "
                "The density may have no maximum, as in many hierarchical models; "
                "inference='posterior' needs none.",
                ConvergenceWarning,
            )
        return point, width

    def covariance(self, point: Array, width: Array, name: str) -> Array:
        """Return a variable's covariance under the Laplace approximation, by differences."""
        steps = np.diag(1e-3 * width)
        hessian = np.array([self.loss(point + s)[1] - self.loss(point - s)[1] for s in steps])
        moves = [self.values(point + s)[name] - self.values(point - s)[name] for s in steps]
        jacobian, hessian = np.reshape(moves, (len(steps), -1)), hessian * (2e-3 * width)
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

    def _off_saddle(self, point: Array, width: Array) -> Array | None:
        """Look for a direction of negative curvature, as Lanczos does, and for a fall along it."""
        vector = np.random.default_rng(0).normal(size=len(point)) * (width > 0)
        vectors, images = list[Array](), list[Array]()
        while len(vectors) < min(_KRYLOV, len(point)) and (length := np.linalg.norm(vector)) > 1e-6:
            vectors.append(vector / length)
            step = 1e-3 * width * vectors[-1]
            images.append((self.loss(point + step)[1] - self.loss(point - step)[1]) * width / 2e-3)
            vector, basis = images[-1], np.array(vectors)
            for _ in range(2):
                vector = vector - basis @ vector @ basis
        if not vectors:
            return None
        values, combinations = np.linalg.eigh((bend := basis @ np.transpose(images)) + bend.T)
        if not (falling := values < -1e-6).any():
            return None
        direction, here = width * (combinations[:, falling].sum(1) @ basis), self.loss(point)[0]
        trials = [point + s * 2.0**power * direction for s in (1, -1) for power in range(-4, 7)]
        best = min(trials, key=lambda trial: self.loss(trial)[0])
        return best if self.loss(best)[0] < here - 1e-7 else None

    def _widths(self, point: Array, width: Array) -> Array:
        """Find for each coordinate a step over which the density bends by about one nat."""
        width, rng = width.copy(), np.random.default_rng(0)
        for probed in _probes(np.arange(len(point))):
            for _ in range(12):
                step = np.zeros(len(point))
                step[probed] = width[probed] * rng.choice([-1, 1], len(probed))
                (ahead, gradient), (behind, other) = (
                    self.loss(point + step),
                    self.loss(point - step),
                )
                bend = np.abs((gradient - other) * step)[probed] / 2
                bend = bend if np.isfinite(ahead + behind) else np.full(len(probed), np.inf)
                width[probed] /= np.sqrt(np.clip(bend, 1e-4, 1e4))
                if not (probed := probed[(bend < 0.1) | (bend > 10)]).size:
                    break
        return width

    def _unconverged(self, point: Array, width: Array) -> tuple[Array, Array]:
        """Mark the coordinates that can still descend, and those that sit at a kink."""
        gradient = self.loss(point)[1]
        steep, kinked = np.abs(gradient * width) > _TOLERANCE, np.zeros(len(point), bool)
        # At a kink, as under a Laplace prior, the gradient never vanishes: it changes sign.
        for i in _probes(np.flatnonzero(steep)):
            step = np.zeros(len(point))
            step[i] = width[i] * np.sign(gradient[i]) * 10 * _TOLERANCE
            beyond = self.loss(point - step)[1][i]
            kinked[i] = (beyond * gradient[i] < 0) & (
                np.abs(beyond - gradient[i]) * width[i] > 0.02
            )
        return steep & ~kinked, kinked

    def as_draws(self, point: Array) -> Draws:
        return Draws.of_model(self.model, self.values(point))


def _probes(coordinates: Array) -> list[Array]:
    shuffled = np.random.default_rng(0).permutation(coordinates)
    return [shuffled[i::_PROBES] for i in range(min(_PROBES, len(coordinates)))]
