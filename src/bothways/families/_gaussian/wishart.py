"""The normal-Wishart posterior of Gaussian means and precisions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from bothways._core.columns import Columns
from bothways._core.moments import Moments, summed_if_shared, weighted_outer
from bothways._data.rows import Batch
from bothways._util.arrays import Array, row_blocks
from bothways._util.normal import log_kernel
from bothways._util.triangular import inverse_root, invert_lower, log_diagonal

MEAN_STRENGTH = 1e-6  # rows' worth of prior on a class mean: proper, and nearly flat
ALPHA_GRID = np.logspace(-2, 6, 65)


def best_alpha(moments: Moments, variance: Array) -> float:
    """Find the alpha on the grid that gives the within-class scatter the most evidence.

    A grid, unlike an optimiser, gives the same answer whatever the order of the rows.
    """
    size = moments.mean.shape[-1]
    sd = np.sqrt(variance).reshape(-1, size)
    scaled = moments.scatter / (sd[:, :, None] * sd[:, None, :])
    eigenvalues = np.maximum(np.linalg.eigvalsh(scaled) if size > 1 else scaled, 0).ravel()
    dof = moments.dof.ravel().repeat(size)
    steps = np.tile(np.arange(size + 1, 1, -1), len(dof) // size)  # those of the multigamma

    def evidence(alpha: Array) -> Array:
        gammas = gammaln((alpha + steps + dof) / 2) - gammaln((alpha + steps) / 2)
        fit = (alpha + size + 1 + dof) * np.log1p(eigenvalues / alpha) + dof * np.log(alpha)
        return (gammas - fit / 2).sum(1)

    grid = ALPHA_GRID[::-1, None]  # a tie goes to the strongest prior
    scores = [evidence(grid[part]) for part in row_blocks(len(grid), len(dof))]
    return float(grid[np.concatenate(scores).argmax(), 0])


@dataclass(frozen=True)
class NormalWishart:
    """precision ~ Wishart(dof, inv(scale)), and mean ~ N(centre, inv(strength * precision))."""

    centre: Array  # (classes, groups, size)
    strength: Array  # (classes, groups)
    dof: Array  # (classes or 1, groups)
    scale: Array  # (classes or 1, groups, size, size)

    @classmethod
    def update(cls, moments: Moments, columns: Columns) -> "NormalWishart":
        """Add data to a prior worth `alpha` uncorrelated rows with the columns' variances."""
        alpha, mean, variance = columns.alpha, columns.mean, columns.within_variance
        count, (_, n_groups, size) = moments.count, moments.mean.shape
        prior_strength = MEAN_STRENGTH if alpha else 0.0
        strength = count + prior_strength
        pull = prior_strength / strength
        offset = mean.reshape(n_groups, size) - moments.mean
        scale = moments.scatter + weighted_outer(count * pull, offset, moments.shared)
        scale += alpha * variance.reshape(n_groups, size, 1) * np.eye(size)
        dof = summed_if_shared(count, moments.shared) + (alpha + size + 1)
        return cls(moments.mean + pull[..., None] * offset, strength, dof, scale)

    @property
    def size(self) -> int:
        return self.centre.shape[-1]

    @property
    def covariance(self) -> Array:
        """The inverse of the precision's mode, which is also the covariance's mean."""
        return self.scale / (self.dof - self.size - 1)[..., None, None]

    def draw(self, n_draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw means and covariances, by Bartlett's decomposition."""
        size, diagonal = self.size, np.arange(self.size)
        factor = np.zeros((n_draws, *self.scale.shape))
        below = np.nonzero(diagonal[:, None] > diagonal)
        factor[..., below[0], below[1]] = rng.standard_normal((*factor.shape[:-2], len(below[0])))
        chi_square = rng.chisquare(self.dof[..., None] - diagonal, factor.shape[:-1])
        factor[..., diagonal, diagonal] = np.sqrt(chi_square)
        noise = (
            rng.standard_normal((n_draws, *self.centre.shape)) / np.sqrt(self.strength)[..., None]
        )
        if size == 1:
            root = np.sqrt(self.scale) / factor
            return self.centre + root[..., 0] * noise, root**2
        root = np.linalg.cholesky(self.scale) @ invert_lower(factor).mT
        return self.centre + (root @ noise[..., None])[..., 0], root @ root.mT

    def log_density(self, mean: Array, covariance: Array) -> float:
        """Return the log density of the precision and of the means, whitened by it."""
        size, dof = self.size, self.dof
        whitener = inverse_root(covariance)
        trace = ((whitener @ self.scale) * whitener).sum((-2, -1))
        gammas = gammaln((dof[..., None] - np.arange(size)) / 2).sum(-1)
        wishart = (
            (dof - size - 1) * log_diagonal(whitener)
            - trace / 2
            - dof * (size * np.log(2) / 2 + log_diagonal(inverse_root(self.scale)))
            - (gammas + size * (size - 1) / 4 * np.log(np.pi))
        )
        distance = np.square(whitener @ (mean - self.centre)[..., None]).sum((-2, -1))
        normal = log_kernel(self.strength * distance, size) + size / 2 * np.log(self.strength)
        return float(wishart.sum() + normal.sum())

    def predictive(self) -> tuple[Array, Array, Array]:
        """Return the Student t's degrees of freedom, and its scale as matrix times factor."""
        dof = self.dof - self.size + 1
        return dof, self.scale, (1 + 1 / self.strength) / dof

    def left_out(self, batch: Batch) -> Array:
        """Return log predictives (classes, rows), each row's weight taken out of its class.

        That moves the class's centre and takes a matrix of rank one from its scale, so the
        Sherman-Morrison formula gives the new distances from the old factorisation.
        """
        X, y, weight = batch
        (n_classes, n_groups, size), rows = self.centre.shape, np.arange(len(y))
        x = X.reshape(-1, n_groups, size).transpose(1, 0, 2)  # (groups, rows, size)
        seen = ~np.isnan(x[..., 0])
        whitener = inverse_root(self.scale)
        offset = np.nan_to_num(x - self.centre[:, :, None]) @ whitener.mT
        in_class = (np.arange(n_classes)[:, None] == y)[:, None]  # (classes, 1, rows)
        removed = weight * seen
        shared = len(self.scale) < n_classes

        strength = self.strength[..., None] - in_class * removed
        growth = self.strength[..., None] / strength  # of the row's distance from the centre
        direction = offset[y, :, rows].transpose(1, 0, 2)
        downdate = (shared | in_class) * removed * growth[y, :, rows].T
        offset = offset * growth[..., None]
        remaining = 1 - downdate * np.square(direction).sum(-1)
        distance = (
            np.square(offset).sum(-1) + downdate * (offset * direction).sum(-1) ** 2 / remaining
        )

        dof = self.dof[..., None] - (shared | in_class) * removed - size + 1
        factor = (1 + 1 / strength) / dof
        log_scale = (
            log_diagonal(whitener)[..., None] - (np.log(remaining) + size * np.log(factor)) / 2
        )
        return ((log_kernel(distance / factor, size, dof) + log_scale) * seen).sum(1)
