"""Newton's method for the logistic mode, and the causes of there being none."""

from contextlib import suppress
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bothways._logistic.model import Logit
from bothways._logistic.objective import Objective
from bothways._regression.newton import backtrack
from bothways._util.arrays import Array
from bothways._util.messages import listed, progress, warn
from bothways._util.triangular import inverse_root

_MAX_ITERATIONS = 200
_PILOT_ROWS_PER_PARAMETER = 100
_FEWEST_PILOT_ROWS = 10_000
_FEWEST_OF_A_CLASS = 20


class NoMaximumError(ValueError):
    """The likelihood has no single maximum."""


def find_mode(objective: Objective, start: Array | None = None) -> tuple[Array, Array | None]:
    """Return the mode (contrasts, terms + 1), and the Hessian there if the model is narrow."""
    point, hessian = _pilot(objective) if start is None else (start, None)
    point, hessian, converged = _iterate(objective, point, hessian)
    if not converged:
        warn(
            "Newton's method did not converge. Raise alpha, or rescale the columns.",
            ConvergenceWarning,
        )
    return point, hessian


def _pilot(objective: Objective) -> tuple[Array, Array | None]:
    """Fit a subsample, for a close start and a Hessian good enough for the first steps."""
    model = objective.model
    zeros = np.zeros(model.shape)
    n_rows = max(_PILOT_ROWS_PER_PARAMETER * zeros.size, _FEWEST_PILOT_ROWS)
    rows = None if objective.is_wide else objective.rows.subsample(n_rows)
    if (
        rows
        and np.bincount(rows.whole().y, minlength=len(model.classes)).min() >= _FEWEST_OF_A_CLASS
    ):
        with suppress(NoMaximumError):
            point, hessian, converged = _iterate(Objective(model, rows), zeros, None)
            if converged:
                return point, hessian
    return zeros, None


def _iterate(
    objective: Objective, point: Array, hessian: Array | None
) -> tuple[Array, Array | None, bool]:
    model, borrowed = objective.model, hessian is not None
    here = objective.evaluate(point, curvature=not borrowed)
    if borrowed and not here.loss <= model.design.total_weight * np.log(len(model.classes)):
        return _iterate(objective, np.zeros(model.shape), None)  # zero is the better start
    if model.is_flat and not borrowed:
        _require_full_rank(model, here.hessian)
    last_decrement, n_rows = np.inf, model.design.total_weight
    for _ in progress(range(_MAX_ITERATIONS), "Newton"):
        objective.n_steps += 1
        hessian = hessian if here.hessian is None else here.hessian
        step = here.solve(here.gradient) if here.solve else _solve(hessian, here.gradient)
        # Twice what the loss has left to fall, and the step's squared length in standard errors.
        # No curvature exceeds rows x parameters, which bounds it even if the step is no good.
        floor = np.square(here.gradient).sum() / (n_rows * point.size + 1)
        decrement = float(max((step * here.gradient).sum(), floor))
        # The more rows, the more nearly quadratic the loss, and the more the last step gains.
        size = n_rows if model.is_flat else here.loss
        tolerance = max(min(1e-4, 1e-13 * size * max(n_rows, 1)), 1e-15 * here.loss)
        certain = here.loss < 1e-14 * n_rows  # as where one class has all the weight
        if (decrement <= tolerance or certain) and not borrowed:
            # Separable rows gain nothing more, yet each step still moves their log-odds by one.
            if model.is_flat and objective.largest_change(step) > 0.5:
                raise separation(model, step)
            return point - step, hessian, True
        closing = decrement**2 < tolerance * min(last_decrement, 100 * decrement)
        borrowed = borrowed and decrement < last_decrement / 4 and not closing
        evaluate = partial(objective.evaluate, curvature=not borrowed)
        if not (better := backtrack(evaluate, point, step, here.loss)):
            break
        taken, here = better
        point, last_decrement = point - taken, decrement if taken is step else 0
    if model.is_flat:
        raise separation(model, step)
    return point, hessian, False


def _solve(hessian: Array | None, gradient: Array) -> Array:
    assert hessian is not None
    # Not SciPy's solver: its BLAS is another one, whose threads would fight NumPy's.
    if (root := covariance_root(hessian)) is None:  # the prior's curvature is lost in rounding
        return (np.linalg.pinv(hessian, hermitian=True) @ gradient.ravel()).reshape(gradient.shape)
    return (root.T @ (root @ gradient.ravel())).reshape(gradient.shape)


def _require_full_rank(model: Logit, hessian: Array | None) -> None:
    design = model.design
    culprits = (design.variance == 0) & (design.mean == model.centre)
    for j in design.schema.declared:
        if (
            (in_column := design.column == j).any()
            and design.level[in_column][0]
            and np.isclose(design.mean[in_column].sum(), 1, 0, 1e-12)
        ):
            raise NoMaximumError(
                f"With alpha=0 the first level of column {listed(design.schema.named([j]))} is the "
                f"reference, but no row has {design.schema.levels(j)[0]!r}. Remove unused "
                "categories."
            )
    if hessian is not None and not culprits.any():
        size = model.shape[1]
        values, vectors = np.linalg.eigh(hessian[:size, :size])
        culprits = (np.abs(vectors[: len(design), values < 1e-12 * values[-1]]) > 1e-3).any(1)
    if culprits.any():
        raise not_identified(model, culprits)


def not_identified(model: Logit, culprits: Array) -> NoMaximumError:
    """Name the terms that a flat prior leaves free."""
    return NoMaximumError(
        f"With alpha=0 the coefficients are not identified: {listed(model.design.named(culprits))} "
        "is constant, or collinear with other columns. Drop one, or use alpha above 0."
    )


def separation(model: Logit, step: Array) -> NoMaximumError:
    """Name the terms along which a step would go on for ever."""
    size = np.abs(step[:, : len(model.design)]).max(0)
    return NoMaximumError(
        "With alpha=0 there is no maximum likelihood: the classes are separable (perfect or "
        f"quasi-complete separation) along {listed(model.design.named(size > size.max() / 10))}, "
        "so the coefficients grow without end. Use alpha above 0."
    )


def covariance_root(hessian: Array | None) -> Array | None:
    """Return R with R'R the inverse of a Hessian, where there is one and it is definite."""
    try:
        return None if hessian is None else inverse_root(hessian)
    except np.linalg.LinAlgError:
        return None
