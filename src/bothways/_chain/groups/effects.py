"""The groups' effects in whole rows: moments give a normal model, and that gives a draw.

A row's scores are its group's effects, a trend in time, and errors that follow their last values.
The effects are normal about the group's own columns and the effects of the group that holds it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from bothways._data.groups import Nesting
from bothways._util.arrays import Array

_CARRIED = np.linspace(-0.6, 0.98, 159)  # the correlations of successive errors that are tried
_LEAST_BETWEEN = 0.02  # of the variance that noise gives a group's mean
_JITTER = 1e-9


class Means(NamedTuple):
    """Those of groups. Their errors are independent components, with an `sd` in each group."""

    values: Array  # (groups, dims)
    sd: Array  # (groups, components)
    loadings: Array  # (components, dims)

    @classmethod
    def of(cls, scores: Array, nesting: Nesting, depth: int) -> "Means":
        """Average members that come in no order."""
        codes, sizes = nesting.codes(depth)[nesting.heads(depth + 1)], nesting.sizes(depth)[:, None]
        values = np.add.reduceat(scores, np.flatnonzero(np.diff(codes, prepend=-1))) / sizes
        within = _scatter(scores - values[codes]) / max(len(scores) - len(values), 1)
        return cls(values, sizes**-0.5 * np.ones(values.shape), np.linalg.cholesky(within).T)

    @classmethod
    def over_time(cls, scores: Array, time: Array, nesting: Nesting) -> "Means":
        """Take out the trend in some functions of `time`, and average by generalised least squares.

        The components run from slow to fast (Switzer and Green 1984); each follows its own past.
        """
        depth, is_later = nesting.depth - 1, ~nesting.is_head[-2]
        x, y, sizes = nesting.deviations(time), nesting.deviations(scores), nesting.sizes(depth)
        slopes = np.linalg.lstsq(x, y, 1e-6)[0]
        scatter, steps = _scatter(errors := y - x @ slopes), np.diff(errors, axis=0)[is_later[1:]]
        half_step, directions = eigh(_scatter(steps) / (2 * len(steps)), scatter)
        components = (scores - time @ slopes) @ directions
        carried = _carried(half_step, components.var(0), sizes)
        n_neighbours = (1.0 * is_later + np.roll(is_later, -1))[:, None]
        weight = (1 - carried) * (1 + carried * (1 - n_neighbours))
        total, loadings = nesting.sums(depth, weight), directions.T @ scatter
        values = nesting.sums(depth, weight * components) / total @ loadings
        return cls(values, np.sqrt(half_step * (1 + carried) / total), loadings)


def _scatter(errors: Array) -> Array:
    return errors.T @ errors + _JITTER * len(errors) * np.eye(errors.shape[1])


def _carried(half_step: Array, variance: Array, sizes: Array) -> Array:
    """Find the correlations that give such steps, where the scatter about groups' means is 1."""
    (n, count), r = np.unique(sizes, return_counts=True), _CARRIED[:, None]
    in_mean = (1 + r) / (1 - r) - 2 * r * (1 - r ** n.astype(int)) / (n * (1 - r) ** 2)
    of_errors = half_step / (1 - r)
    misfit = np.abs(np.log(of_errors * ((n - in_mean) @ count)[:, None]))
    # Pairs of rows cannot tell; and errors cannot vary more than the scores do.
    misfit += 1e-3 * np.abs(r) + 10 * (of_errors / (variance + 1e-300) - 1).clip(0)
    return _CARRIED[misfit.argmin(0)]


def draw_effects(means: Means, given: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw them, about a regression on what is `given` of the groups.

    Also return the share of each one's variance that the rows tell.
    """
    (values, sd, loadings), size = means, means.values.shape[1]
    design = np.column_stack([np.ones(len(given)), given])
    ridge = np.diag(np.append(0, given.var(0) * given.shape[1] + _JITTER))
    inverse = np.linalg.inv(design.T @ design + ridge / len(given) ** 0.5)
    left = values - design @ (inverse @ (design.T @ values))
    total = left.T @ left / len(given)
    noise = loadings.T * np.square(sd).mean(0) @ loadings
    sizes, directions = eigh(total, noise)
    root = noise @ directions * np.sqrt(np.maximum(sizes - 1, _LEAST_BETWEEN))
    # Raising the least sizes must not raise any effect's variance.
    wanted = np.maximum((total - noise).diagonal(), _LEAST_BETWEEN * noise.diagonal())
    root *= np.sqrt(wanted / np.square(root).sum(1))[:, None]
    between, normal = root @ root.T, _unrelated(np.hstack([design, values]), 2 * size, rng)
    # Matheron's rule: a draw from the prior, moved by what its own data would have missed.
    prior, errors = normal[:, :size] @ root.T, normal[:, size:] * sd @ loadings
    covariances = between + (loadings.T * sd[:, None] ** 2) @ loadings
    pull = np.linalg.solve(covariances, (left - prior - errors)[..., None])[..., 0]
    told = between.diagonal() / (between + noise).diagonal()
    return values - left + prior + pull @ between, told


def _unrelated(known: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw standard normals. Where there are enough, no chance ties them to what is known."""
    normal = rng.standard_normal((len(known), size))
    if len(known) < 2 * (known.shape[1] + size):
        return normal
    basis, triangle = np.linalg.qr(np.hstack([known, normal]))
    return (basis * np.sign(triangle.diagonal()))[:, -size:] * np.sqrt(len(known))
