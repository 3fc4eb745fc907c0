"""Newton's steps, and the search along one of them that every regression uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bothways._regression.laplace import Laplace
from bothways._util.arrays import Array

type Slope = Callable[[Array], tuple[float, Array]]  # a loss, and its gradient

_MOST_SHORTENINGS = 60


def backtrack[E: tuple[Any, ...]](
    evaluate: Callable[[Array], E],
    point: Array,
    step: Array,
    loss: float,
    least_gain: float = 0,
    shrink: int = 2,
) -> tuple[Array, E] | None:
    """Shorten a step until the loss, which leads an evaluation, falls. Return it with that one.

    The gain that is asked of it shrinks with it. Where none is, rounding may raise the loss.
    """
    for _ in range(_MOST_SHORTENINGS):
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


def descend(
    slope: Slope,
    laplace: Laplace,
    point: Array,
    tolerance: float,
    most: int,
    dispersion: Callable[[float], float] = lambda _: 1,
) -> Descent:
    """Take Newton's steps. The Hessian may be rough: the gradients mend it, as in L-BFGS."""
    (loss, gradient), memory = slope(point), list[tuple[Array, Array]]()
    first = loss
    for _ in range(most):
        rest, shares = gradient, []
        for move, change in reversed(memory):
            shares.append(move @ rest / (move @ change))
            rest = rest - shares[-1] * change
        step = laplace.solve(rest)
        for move, change in memory:
            step += move * (shares.pop() - change @ step / (move @ change))
        if (decrement := step @ gradient) <= max(tolerance * dispersion(loss), 1e-13 * abs(loss)):
            return Descent(point, loss, first - loss, True)
        if not (found := backtrack(slope, point, step, loss, 1e-4 * decrement, shrink=3)):
            break
        step, (trial, there) = found
        if step @ (gradient - there) > 0:
            memory.append((step, gradient - there))
        point, loss, gradient = point - step, trial, there
    return Descent(point, loss, first - loss, False)
