"""Priors that PyMC lacks. Importing this module imports PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform, Transform
from scipy.special import gammaln

from bothways._util.arrays import Array, Tensor, offsets


def standard_wishart(
    name: str, alpha: float, shape: tuple[int, ...], dims: tuple[str, ...]
) -> Tensor:
    """Declare precision ~ Wishart(alpha + size + 1, I / alpha), which is flat at alpha = 0.

    `pm.Wishart` would truncate the degrees of freedom.
    """
    *batch, size, _ = shape
    identity = np.eye(size)

    def bartlett(dof: Tensor, _: Tensor, __: Tensor) -> Tensor:
        if alpha == 0:
            return pm.Flat.dist(shape=shape)
        below = pm.Normal.dist(shape=shape) * np.tri(size, k=-1)
        diagonal = pt.sqrt(pm.ChiSquared.dist(dof - np.arange(size), shape=(*batch, size)))
        factor = below + diagonal[..., None] * identity
        return factor @ factor.mT / alpha

    def log_density(value: Tensor, dof: Tensor, _: Tensor) -> Tensor:
        trace = (value * identity).sum((-2, -1))
        if alpha == 0:
            return pt.zeros_like(trace)
        log_root = pt.log((pt.linalg.cholesky(value) * identity).sum(-1)).sum(-1)
        gammas = pm.distributions.dist_math.multigammaln(dof / 2, size)
        return alpha * (log_root - trace / 2) + dof * size / 2 * np.log(alpha / 2) - gammas

    return pm.CustomDist(
        name,
        np.float64(alpha + size + 1),
        identity,
        dist=bartlett,
        logp=log_density,
        support_point=lambda *_: pt.as_tensor(np.broadcast_to(identity, shape).copy()),
        signature="(),(p,p)->(p,p)",
        class_name="Wishart" if alpha else "FlatPositiveDefinite",
        default_transform=CholeskyCovTransform(size),
        dims=dims,
    )


class _LogRatios(Transform):
    """Maps simplices laid end to end to the log ratios against each one's first entry."""

    name = "logratio"
    ndim_supp = 1

    def __init__(self, sizes: Array) -> None:
        owner = np.arange(len(sizes)).repeat(sizes)
        first = offsets(sizes)[owner]
        self.free = np.flatnonzero(first != np.arange(len(owner)))
        self.reference, self.owner = first[self.free], owner
        self.sizes = sizes

    def normalise(self, mass: Tensor) -> Tensor:
        return mass / pt.dot(mass, np.eye(len(self.sizes))[self.owner])[..., self.owner]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(value[..., self.free]) - pt.log(value[..., self.reference])

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        ones = pt.ones((*tuple(value.shape)[:-1], len(self.owner)))
        return self.normalise(ones[..., self.free].set(pt.exp(value)))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self.backward(value)).sum(-1)


def ragged_dirichlet(
    name: str, concentration: float, n_classes: int, sizes: Array, dims: tuple[str, ...]
) -> Tensor:
    """Declare a symmetric Dirichlet for each class and column, laid end to end.

    One variable for all columns compiles as fast for a hundred of them as for one.
    """
    transform = _LogRatios(sizes)
    shape = n_classes, int(sizes.sum())
    constant = (gammaln(sizes * concentration) - sizes * gammaln(concentration)).sum()
    return pm.CustomDist(
        name,
        np.float64(concentration),
        dist=lambda a, _: transform.normalise(pm.Gamma.dist(a, 1, shape=shape)),
        logp=lambda value, a: constant + pm.distributions.dist_math.logpow(value, a - 1).sum(-1),
        support_point=lambda *_: pt.as_tensor(np.ones(shape) / sizes.repeat(sizes)),
        signature="()->(n)",
        class_name="RaggedDirichlet",
        default_transform=transform,
        dims=dims,
    )


def log_ratio_dirichlet(
    name: str, concentration: Array, sizes: Array, dims: tuple[str, str]
) -> Tensor:
    """Declare Dirichlets, laid end to end, by their log ratios; return the probabilities.

    In these coordinates the mode is the mean, however small a concentration is.
    """
    ratios, starts, place = _LogRatios(sizes), offsets(sizes), np.arange(sizes.max())
    padded = starts[:, None] + np.minimum(place, sizes[:, None] - 1)
    padding = np.where(place < sizes[:, None], 0, -np.inf)

    def log_probability(value: Tensor) -> Tensor:
        logits = pt.zeros((*tuple(value.shape)[:-1], sizes.sum()))[..., ratios.free].set(value)
        return logits - pt.logsumexp(logits[..., padded] + padding, axis=-1)[..., ratios.owner]

    def draw(a: Tensor, _: Tensor) -> Tensor:
        logs = pt.log(pm.Gamma.dist(a + 1, 1)) + pt.log(pm.Uniform.dist(shape=a.shape)) / a
        return logs[..., ratios.free] - logs[..., ratios.reference]

    if not concentration.any():
        return pt.exp(log_probability(pm.Flat(name, dims=dims)))
    constant = gammaln(np.add.reduceat(concentration, starts, 1)).sum(1) - gammaln(
        concentration
    ).sum(1)
    centre = np.log(concentration[:, ratios.free] / concentration[:, ratios.reference])
    variable = pm.CustomDist(
        name,
        concentration,
        dist=draw,
        logp=lambda value, a: constant + (a * log_probability(value)).sum(-1),
        support_point=lambda *_: pt.as_tensor(centre),
        signature="(n)->(m)",
        class_name="LogRatioDirichlet",
        dims=dims,
    )
    return pt.exp(log_probability(variable))
