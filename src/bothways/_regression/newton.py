"""Newton's steps, and the search along one of them that every regression uses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bothways._regression.laplace import Laplace
from bothways._regression.signs import Signs
from bothways._util.arrays import Array

type Loss = Callable[[Array], tuple[float, Array]]  # its value, and its gradient
type Memory = Sequence[tuple[Array, Array]]  # of steps, and of how they changed the gradient

_SHORTEST = 1e-18  # share of a step


def backtrack[E: tuple[Any, ...]](
    evaluate: Callable[[Array], E],
    point: Array,
    step: Array,
    loss: float,
    least_gain: float = 0,
    shrink: int = 2,
    shortest: float = _SHORTEST,
) -> tuple[Array, E] | None:
    """Shorten a step until the loss, which leads an evaluation, falls. Return it with that one.

    The gain that is asked of it shrinks with it. Where none is, rounding may raise the loss.
    """
    for _ in range(1 + int(-np.log(shortest) / np.log(shrink))):
        if (there := evaluate(point - step))[0] <= loss - (least_gain or -1e-12 * abs(loss)):
            return step, there
        step, least_gain = step / shrink, least_gain / shrink
    return None


class Descent(NamedTuple):
    """Where Newton's steps ended."""

    point: Array
    loss: float
    gain: float
    converged: bool
    step: Array | float = 0.0  # the last, which was too short to be worth checking


def newton_step(
    laplace: Laplace, memory: Memory, point: Array, gradient: Array, sign: Array | int = 0
) -> Array:
    """Return what is to come off a point. Coefficients that have a `sign` keep it."""

    def solve(gradients: Array) -> Array:
        rest, shares = gradients.reshape(-1, point.size), []
        for move, change in reversed(memory):
            shares.append(rest @ move[:, None] / (move @ change))
            rest = rest - shares[-1] * change
        steps = laplace.solve(rest.reshape(gradients.shape)).reshape(rest.shape)
        for move, change in memory:
            steps += move * (shares.pop() - steps @ change[:, None] / (move @ change))
        return steps.reshape(gradients.shape)

    step = solve(gradient)
    return step if np.isscalar(sign) else Signs.of(sign, point.shape).kept(solve, point, step)


def descend(
    evaluate: Loss,
    laplace: Laplace,
    point: Array,
    tolerance: float,
    most: int,
    dispersion: Callable[[float], float] = lambda _: 1,
    sign: Array | int = 0,
) -> Descent:
    """Take Newton's steps. The Hessian may be rough: the gradients mend it, as in L-BFGS."""
    (loss, gradient), memory = evaluate(point), list[tuple[Array, Array]]()
    first = loss
    for _ in range(most):
        step = newton_step(laplace, memory, point, gradient, sign)
        decrement = float(np.vdot(step, gradient))
        if decrement <= (least := max(tolerance * dispersion(loss), 1e-13 * abs(loss))):
            return Descent(point, loss, first - loss, True, step)
        # Where no step that promises as much can gain, the rest is rounding.
        shortest = np.fmax(least / decrement, _SHORTEST)
        if not (found := backtrack(evaluate, point, step, loss, 1e-4 * decrement, 3, shortest)):
            return Descent(point, loss, first - loss, shortest > _SHORTEST)
        step, (trial, there) = found
        if np.vdot(step, gradient - there) > 0:
            memory.append((step.ravel(), (gradient - there).ravel()))
        point, loss, gradient = point - step, trial, there
    return Descent(point, loss, first - loss, False)
