"""Gaussian columns: independent or correlated, with a covariance for each class or for all."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal, Self

import numpy as np

from bothways._arrays import Array, Params, group_rows, has_gaps, require_room
from bothways._data.rows import Batch
from bothways._data.schema import Reading
from bothways._lazy import pm, pt
from bothways._messages import listed, warn
from bothways._records import record, storable
from bothways._symbolic import Tensor
from bothways._triangular import inverse_root
from bothways.families._block import ConjugateBlock, Total, refuse_to_gather
from bothways.families._dirichlet import tally_columns
from bothways.families._distribution import Distribution
from bothways.families._family import Columns, Family, check_alpha
from bothways.families._moments import Moments, pool, rounding_noise
from bothways.families._multivariate import MultivariateNormal
from bothways.families._normal import IndependentNormal
from bothways.families._wishart import MEAN_STRENGTH, NormalWishart, best_alpha

MAX_CORRELATED_COLUMNS = 4096


@storable("Gaussian")
@dataclass(frozen=True)
class Gaussian(Family):
    """Gaussian columns under a conjugate prior worth `alpha` rows of uncorrelated data.

    With D the pooled within-class variances, the mode of the covariance is
    (scatter + alpha D) / (N + alpha). No answer depends on a column's unit or offset.

    Parameters
    ----------
    covariance : {"diagonal", "full"}, default="diagonal"
        Whether columns are independent within a class, or correlated.
    shared : bool, default=False
        Whether all classes have one covariance.
    alpha : float or "auto", default="auto"
        The strength of the prior. 0 is maximum likelihood, and "auto" maximises the
        evidence of the within-class scatter.
    """

    covariance: Literal["diagonal", "full"] = "diagonal"
    shared: bool = False
    alpha: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if self.covariance not in ("diagonal", "full"):
            raise ValueError(f"covariance must be 'diagonal' or 'full'; got {self.covariance!r}.")
        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            check_alpha(self.alpha)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `mean` (class, feature), and `variance` or `covariance`.

        The free variables are standardised, so that optimisers and samplers meet no units.
        The means are declared whitened, which keeps them out of the covariance's mode.
        """
        alpha, sd, dims = (
            columns.alpha,
            np.sqrt(columns.within_variance),
            _spread_dims(self, columns),
        )
        if alpha:
            whitened = pm.Normal("standard_mean", 0, MEAN_STRENGTH**-0.5, dims=columns.dims)
        else:
            whitened = pm.Flat("standard_mean", dims=columns.dims)

        if self.covariance == "diagonal":
            if alpha:
                precision = pm.Gamma("standard_precision", alpha / 2 + 1, alpha / 2, dims=dims)
            else:
                precision = pm.HalfFlat("standard_precision", dims=dims)
            spread = {"variance": pm.Deterministic("variance", sd**2 / precision, dims=dims)}
            offset = sd * whitened / pt.sqrt(precision)
        else:
            from bothways.families._priors import standard_wishart

            shape = (columns.n_classes, len(columns), len(columns))[-len(dims) :]
            scaled = pt.linalg.inv(standard_wishart("standard_precision", alpha, shape, dims))
            covariance = pm.Deterministic("covariance", scaled * np.outer(sd, sd), dims=dims)
            spread = {"covariance": covariance}
            offset = sd * (pt.linalg.cholesky(scaled) * whitened[:, None, :]).sum(-1)
        return {
            "mean": pm.Deterministic("mean", columns.mean + offset, dims=columns.dims),
            **spread,
        }

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`."""
        if self.covariance == "diagonal":
            sd = pt.sqrt(params["variance"])
            return pm.Normal.dist(params["mean"][y], sd if self.shared else sd[y])
        # Of MvNormal's three ways to take a batch of matrices, only `chol` is reliable.
        root = pt.linalg.cholesky(params["covariance"])
        return pm.MvNormal.dist(params["mean"][y], chol=root if self.shared else root[y])


def _spread_dims(family: Gaussian, columns: Columns) -> tuple[str, ...]:
    own = (columns.dim,) if family.covariance == "diagonal" else (columns.dim, f"{columns.dim}_2")
    return own if family.shared else ("class", *own)


@record("Gaussian block")
class GaussianBlock(ConjugateBlock):
    """Centred moments, and the normal-Wishart posterior that they give."""

    declared_by = Gaussian
    reading = Reading.REAL

    @classmethod
    def bind(cls, family: Any, columns: Columns) -> Self:
        if family.covariance == "full":
            advice = "Use GaussianNB, or reduce the columns first."
            if (size := len(columns)) > MAX_CORRELATED_COLUMNS:
                raise ValueError(
                    f"A full covariance over {size:,} columns is too large: the limit is "
                    f"{MAX_CORRELATED_COLUMNS:,}. {advice}"
                )
            n_matrices = 1 if family.shared else columns.n_classes
            require_room((n_matrices, size, size), "The covariances", advice)
        return super().bind(family, columns)

    @staticmethod
    def pools(family: Gaussian) -> bool:
        return family.covariance == "diagonal"

    @property
    def full(self) -> bool:
        return self.family.covariance == "full"

    @property
    def _spread(self) -> str:
        return "covariance" if self.full else "variance"

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"mean": self.columns.dims, self._spread: _spread_dims(self.family, self.columns)}

    def standardised_dims(self) -> dict[str, tuple[str, ...]]:
        return dict(zip(["standard_mean", "standard_precision"], self.dims().values(), strict=True))

    def coords(self) -> dict[str, Sequence[Hashable]]:
        return {dim: self.columns.names for dim in self.dims()[self._spread] if dim != "class"}

    def marginal_density(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None
    ) -> Tensor | None:
        if seen is None or not self.full:
            return None
        # Cutting a missing cell loose as a standard normal at zero leaves the rest's marginal.
        first, pattern = group_rows(seen)
        kept, identity = seen[first, :, None] & seen[first, None, :], np.eye(seen.shape[1])
        covariance = pt.atleast_Nd(params["covariance"], n=3)[:, None]
        root = pt.linalg.cholesky(pt.switch(kept, covariance, identity))
        which = 0 if self.family.shared else y, pattern
        offset = (x - params["mean"][y]) * seen
        whitened = (pt.linalg.inv(root)[which] * offset[:, None, :]).sum(-1)
        log_root = pt.log((root * identity).sum(-1)).sum(-1)[which]
        return -((whitened**2).sum(-1) + seen.sum(1) * np.log(2 * np.pi)) / 2 - log_root

    @property
    def joins_columns(self) -> bool:
        return self.full

    def review(self, statistics: Moments, classes: Sequence[Hashable]) -> None:
        if (unseen := statistics.count == 0).any():
            names = self.columns.names
            columns = compress(names, np.broadcast_to(unseen.any(0), len(names)))
            warn(
                f"Class {listed(compress(classes, unseen.any(1)))} has no value in column "
                f"{listed(columns)}. Its mean there has only a nearly flat prior: a row with a "
                "value is unlikely to be given that class, and values drawn or imputed for the "
                "class mean nothing. If the column does not apply, make that a level of its own."
            )

    def statistics(self, batch: Batch) -> Moments:
        shape = self.columns.n_classes, bool(self.family.shared)
        if not self.full:
            return Moments.of_cells(batch, *shape)
        if not has_gaps(batch.X):
            return Moments.of_rows(batch, *shape)
        moments = Moments.of_rows(batch.take(~np.isnan(batch.X).any(1)), *shape)
        return replace(moments, partial=batch.weight[self.partial_rows(batch.X)].sum())

    def expected_statistics(self, batch: Batch, distribution: Any) -> Moments:
        if not (self.full and has_gaps(batch.X)):
            return self.statistics(batch)
        batch = batch.take(~np.isnan(batch.X).all(1))
        filled, uncertainty = distribution.expect(batch)
        moments = self.statistics(batch._replace(X=filled))
        return replace(moments, scatter=moments.scatter + uncertainty[:, None])

    def rough_statistics(self, total: Total) -> Moments:
        if not (moments := total(self.statistics)).partial:
            return moments
        # Treating gaps as uncorrelated understates correlations, so "auto" errs on the safe side.
        n_classes, size = self.columns.n_classes, len(self.columns)
        cells = total(lambda batch: Moments.of_cells(batch, n_classes))
        centre, _, variance = cells.summary(self.columns.names)
        mean = np.where(cells.count > 0, cells.mean[..., 0], centre)
        shape = (1, 1 if self.family.shared else n_classes, size, size)
        uncorrelated = MultivariateNormal(mean[None], np.broadcast_to(np.diag(variance), shape))
        return total(lambda batch: self.expected_statistics(batch, uncorrelated))

    def described(self, statistics: Moments) -> Self:
        block = self.with_moments(statistics)
        if self.family.alpha != "auto":
            return block
        return block.with_columns(alpha=best_alpha(statistics, block.columns.within_variance))

    def gather(self, parts: Sequence[tuple[ConjugateBlock, Any]]) -> Moments:
        position = {column: j for j, column in enumerate(self.columns.index.tolist())}
        n_classes, size, shared = self.columns.n_classes, len(position), bool(self.family.shared)
        count, mean = np.zeros((2, n_classes, size))
        scatter = np.zeros((1 if shared else n_classes, size, size if self.full else 1))
        for block, moments in parts:
            if isinstance(moments, Moments):
                at = np.array([position[column] for column in block.columns.index.tolist()])
                count[:, at], mean[:, at] = moments.count, moments.mean.reshape(n_classes, -1)
                rows = moments.scatter.reshape(len(scatter), len(at), -1)
                scatter[:, at[:, None], at if self.full else [0]] = rows
        # A column that was constant, or held only 0 and 1, was counted by level.
        for column, tally in tally_columns(parts).items():
            if (j := position.get(column)) is not None:
                values, counts = np.array(list(tally), float), np.array(list(tally.values()))
                count[:, j] = counts.sum(0)
                mean[:, j] = values @ (counts / np.maximum(count[:, j], 1e-300))
                squares = (counts * (values[:, None] - mean[:, j]) ** 2).sum(0)
                scatter[:, j, j if self.full else 0] = pool(squares, shared)
        if not self.full:
            return Moments(count, mean[..., None], scatter[..., None], shared)
        if not np.allclose(count, count[:, :1], rtol=1e-9, atol=0):
            raise refuse_to_gather(self)
        return Moments(count[:, :1], mean[:, None], scatter[:, None], shared)

    def posterior(self, statistics: Moments) -> NormalWishart:
        columns = self.columns
        if columns.alpha == 0:
            self._require_regular(statistics)
        return NormalWishart.update(
            statistics, columns.alpha, columns.mean, columns.within_variance
        )

    def mode(self, statistics: Moments) -> Params:
        posterior = self.posterior(statistics)
        return self._to_params(posterior.centre[None], posterior.covariance[None])

    def posterior_mean(self, statistics: Moments) -> Params:
        return self.mode(statistics)

    def draw(self, statistics: Moments, n_draws: int, rng: np.random.Generator) -> Params:
        return self._to_params(*self.posterior(statistics).draw(n_draws, rng))

    def log_posterior(self, statistics: Moments, params: Params) -> float:
        mean, covariance = self._from_params(params)
        density = self.posterior(statistics).log_density(mean[0], covariance[0])
        # The Jacobian of standardising each precision matrix.
        power = covariance.shape[1] * (covariance.shape[-1] + 1) / 2
        return float(density - power * np.log(self.columns.within_variance).sum())

    def standardised(self, params: Params) -> Params:
        mean, covariance = self._from_params(params)
        shape = mean.shape[-2:]
        whitener = inverse_root(covariance)
        whitened = (whitener @ (mean - self.columns.mean.reshape(shape))[..., None])[..., 0]
        root = whitener * np.sqrt(self.columns.within_variance).reshape(shape)[:, None]
        values = self._to_params(whitened, root.mT @ root).values()
        return dict(zip(self.standardised_dims(), values, strict=True))

    def admits(self, params: Params) -> bool:
        mean, covariance = self._from_params(params)
        sd = np.sqrt(self.columns.within_variance).reshape(mean.shape[-2:])
        return bool((np.linalg.eigvalsh(covariance / sd[:, :, None] / sd[:, None]) > 1e-12).all())

    def formulas(self, params: Params) -> Distribution:
        mean, covariance = self._from_params(params)
        if self.full:
            return MultivariateNormal(mean[:, :, 0], covariance[:, :, 0])
        return IndependentNormal(mean[..., 0], covariance[..., 0, 0])

    def predictive(self, statistics: Moments) -> Distribution:
        posterior = self.posterior(statistics)
        dof, scale, factor = posterior.predictive()
        if self.full:
            return MultivariateNormal(posterior.centre[None, :, 0], scale[None, :, 0], dof, factor)
        return IndependentNormal(
            posterior.centre[None, ..., 0], (scale[..., 0, 0] * factor)[None], dof
        )

    def left_out(self, statistics: Moments, batch: Batch) -> Array:
        return self.posterior(statistics).left_out(batch)

    def _to_params(self, mean: Array, covariance: Array) -> Params:
        """Drop the axis of groups from (draws, classes, groups, ...)."""
        spread = covariance[:, :, 0] if self.full else covariance[..., 0, 0]
        mean = mean.reshape(*mean.shape[:2], -1)
        return {"mean": mean, self._spread: spread[:, 0] if self.family.shared else spread}

    def _from_params(self, params: Params) -> tuple[Array, Array]:
        mean, spread = params["mean"], params[self._spread]
        spread = spread[:, None] if self.family.shared else spread
        if self.full:
            return mean[:, :, None], spread[:, :, None]
        return mean[..., None], spread[..., None, None]

    def _require_regular(self, moments: Moments) -> None:
        """Refuse a maximum-likelihood covariance that is singular, and name its columns."""
        shape, count = moments.mean.shape[1:], pool(moments.count, moments.shared)[..., None]
        squares = moments.scatter.diagonal(0, -2, -1)
        noise = rounding_noise(self.columns.mean, self.columns.sd**2).reshape(shape)
        culprits = (squares <= noise * count).any(0) | (moments.count == 0).any(0)[:, None]
        cause = "does not vary within a class, or a class has too few rows"
        if self.full and not culprits.any():
            sd = np.sqrt(squares)
            values, vectors = np.linalg.eigh(moments.scatter / (sd[..., None] * sd[..., None, :]))
            culprits = ((np.abs(vectors) > 1e-3) & (values < 1e-11)[..., None, :]).any((0, -1))
            cause = "are collinear within a class, or there are too few rows for them"
        if culprits.any():
            names = listed(self.columns.names[j] for j in np.flatnonzero(culprits))
            raise ValueError(
                f"With alpha=0 the covariance is singular: column {names} {cause}. "
                "Use alpha='auto', or any alpha above 0."
            )
