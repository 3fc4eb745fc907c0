"""The closed form of Gaussian columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from bothways._core.closed_form import ClosedForm, Total, cannot_pool
from bothways._core.columns import Columns, Constants, Move
from bothways._core.distribution import Distribution, Predictive, partly_observed
from bothways._core.em import em_steps
from bothways._core.moments import Moments, rounding_noise, summed_if_shared
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch
from bothways._util.arrays import (
    Array,
    Coords,
    Dims,
    Params,
    Tensor,
    has_gaps,
    require_room,
)
from bothways._util.messages import listed, progress, warn
from bothways._util.triangular import inverse_root
from bothways.families._gaussian.correlated import MultivariateNormal
from bothways.families._gaussian.independent import IndependentNormal
from bothways.families._gaussian.wishart import NormalWishart, best_alpha

MAX_CORRELATED_COLUMNS = 4096
_PILOT_STEPS, _PILOT_TOLERANCE = 100, 1e-3


class GaussianForm(ClosedForm[Any, Moments]):
    """Centred moments, and the normal-Wishart posterior that they give."""

    traits = Trait.SCALED

    def __init__(self, family: Any, columns: Columns) -> None:
        super().__init__(family, columns)
        self.full, self.shared = family.covariance == "full", bool(family.shared)
        self.spread = "covariance" if self.full else "variance"
        if self.full:
            advice = "Use GaussianNB, or reduce the columns first."
            if (size := len(columns)) > MAX_CORRELATED_COLUMNS:
                raise ValueError(
                    f"A full covariance over {size:,} columns is too large: the limit is "
                    f"{MAX_CORRELATED_COLUMNS:,}. {advice}"
                )
            n_matrices = 1 if family.shared else columns.n_classes
            require_room((n_matrices, size, size), "The covariances", advice)

    def dims(self) -> Dims:
        return {"mean": self.columns.dims, self.spread: self.family._spread_dims(self.columns)}

    def standard_dims(self) -> Dims:
        return dict(zip(["standard_mean", "standard_precision"], self.dims().values(), strict=True))

    def coords(self) -> Coords:
        return {f"{self.columns.dim}_2": self.columns.names} if self.full else {}

    def needs_written_density(self, X: Array) -> bool:
        return self.full and has_gaps(X)

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        import pytensor.tensor as pt

        # Cutting a missing cell loose as a standard normal at zero leaves the rest's marginal.
        assert seen is not None
        kept, identity = seen[:, :, None] & seen[:, None, :], np.eye(len(self.columns))
        covariance = params["covariance"] if self.shared else params["covariance"][y]
        root = pt.linalg.cholesky(pt.switch(kept, covariance, identity))
        offset = (x - params["mean"][y]) * seen
        whitened = pt.linalg.solve_triangular(root, offset, lower=True, b_ndim=1)
        log_root = pt.log((root * identity).sum(-1)).sum(-1)
        return -((whitened**2).sum(-1) + seen.sum(1) * np.log(2 * np.pi)) / 2 - log_root

    def latent_rows(self, X: Array) -> Array:
        return partly_observed(X) if self.needs_written_density(X) else np.zeros(len(X), bool)

    def validate(self, statistics: Moments, classes: Sequence[Hashable]) -> None:
        if (unseen := statistics.count == 0).any():
            names = self.columns.names
            columns = compress(names, np.broadcast_to(unseen.any(0), len(names)))
            warn(
                f"Class {listed(compress(classes, unseen.any(1)))} has no value in column "
                f"{listed(columns)}. Its mean there has only a nearly flat prior: a row with a "
                "value is unlikely to be given that class, and values drawn or imputed for the "
                "class mean nothing. If the column does not apply, make that a level of its own."
            )

    def narrow_columns(self, params: Params) -> Array:
        if self.shared:
            return super().narrow_columns(params)
        variance = self.from_params(params)[1][0].diagonal(0, -2, -1).reshape(-1, len(self.columns))
        return variance.min(0) / variance.max(0)

    def statistics(self, batch: Batch, current: Any = None) -> Moments:
        shape = self.columns.n_classes, self.shared
        if not self.full:
            return Moments.of_cells(batch, *shape)
        if not has_gaps(batch.X):
            return Moments.of_rows(batch, *shape)
        if current is None:
            return Moments.of_rows(batch.take(~np.isnan(batch.X).any(1)), *shape)
        batch = batch.take(~np.isnan(batch.X).all(1))
        filled, uncertainty = current.expect(batch)
        moments = Moments.of_rows(batch._replace(X=filled), *shape)
        return replace(moments, scatter=moments.scatter + uncertainty[:, None])

    def calibrated(self, statistics: Moments) -> Columns:
        columns = statistics.describe(self.columns)
        if self.family.alpha != "auto":
            return columns
        return replace(columns, alpha=best_alpha(statistics, columns.within_variance))

    def prepared(self, total: Total) -> Columns:
        if not total(lambda batch: self.latent_rows(batch.X).sum()):
            return super().prepared(total)
        n_classes, size = self.columns.n_classes, len(self.columns)
        cells = total(lambda batch: Moments.of_cells(batch, n_classes))
        columns = cells.describe(self.columns)
        mean = np.where(cells.count > 0, cells.mean[..., 0], columns.mean)
        shape = (1, size, size) if self.shared else (1, n_classes, size, size)
        covariance = np.broadcast_to(np.diag(columns.within_variance), shape)
        uncorrelated = {"mean": mean[None], "covariance": covariance}
        if self.family.alpha != "auto":
            return self.calibrated(total(partial(self.statistics, current=self.at(uncorrelated))))
        # Such fills understate correlations, and so ask for a strong prior. EM completes the
        # moments, and the prior follows them.
        steps, last = em_steps(self, total, uncorrelated, prior_every=1), np.zeros(1)
        for step in progress(islice(steps, _PILOT_STEPS), "Choosing alpha"):
            position = step.form.standardised(step.mode)["standard_precision"]
            if (np.abs(position - last) < _PILOT_TOLERANCE * (1 + np.abs(position).max())).all():
                break
            last = position
        return replace(step.form.columns, constants=Constants(start=step.mode))

    def realigned(self, statistics: Moments, move: Move) -> Moments:
        if not self.full:
            return super().realigned(statistics, move)
        n_classes, size = self.columns.n_classes, len(self.columns)
        count, mean = np.zeros((n_classes, 1)), np.tile(move.unvarying, (n_classes, 1))
        scatter = np.zeros((1 if self.shared else n_classes, size, size))
        count[move.classes], mean[:, move.columns] = statistics.count, 0
        mean[np.ix_(move.classes, move.columns)] = statistics.mean[:, 0]
        matrices = [0] if self.shared else move.classes
        scatter[np.ix_(matrices, move.columns, move.columns)] = statistics.scatter[:, 0]
        if len(move.columns) < size and not np.allclose(count[:, 0], move.class_count, 1e-9, 0):
            raise cannot_pool(self.family, self.columns)
        return Moments(count, mean[:, None], scatter[:, None], self.shared)

    def update(self, statistics: Moments) -> "GaussianPosterior":
        if self.columns.alpha == 0:
            self._require_regular(statistics)
        return GaussianPosterior(self, NormalWishart.update(statistics, self.columns))

    def at(self, params: Params) -> Distribution:
        mean, covariance = self.from_params(params)
        if self.full:
            return MultivariateNormal(mean[:, :, 0], covariance[:, :, 0])
        return IndependentNormal(mean[..., 0], covariance[..., 0, 0])

    def standardised(self, params: Params) -> Params:
        mean, covariance = self.from_params(params)
        shape = mean.shape[-2:]
        whitener = inverse_root(covariance)
        whitened = (whitener @ (mean - self.columns.mean.reshape(shape))[..., None])[..., 0]
        root = whitener * np.sqrt(self.columns.within_variance).reshape(shape)[:, None]
        values = self.to_params(whitened, root.mT @ root).values()
        return dict(zip(self.standard_dims(), values, strict=True))

    def to_params(self, mean: Array, covariance: Array) -> Params:
        """Drop the axis of groups from (draws, classes, groups, ...)."""
        spread = covariance[:, :, 0] if self.full else covariance[..., 0, 0]
        mean = mean.reshape(*mean.shape[:2], -1)
        return {"mean": mean, self.spread: spread[:, 0] if self.shared else spread}

    def from_params(self, params: Params) -> tuple[Array, Array]:
        mean, spread = params["mean"], params[self.spread]
        spread = spread[:, None] if self.shared else spread
        if self.full:
            return mean[:, :, None], spread[:, :, None]
        return mean[..., None], spread[..., None, None]

    def _require_regular(self, moments: Moments) -> None:
        """Refuse a maximum-likelihood covariance that is singular, and name its columns."""
        shape, count = (
            moments.mean.shape[1:],
            summed_if_shared(moments.count, moments.shared)[..., None],
        )
        squares = moments.scatter.diagonal(0, -2, -1)
        noise = rounding_noise(self.columns.mean, self.columns.sd**2).reshape(shape)
        culprits = (squares <= noise * count).any(0) | (moments.count == 0).any(0)[:, None]
        cause = "does not vary within a class, or a class has too few rows"
        if self.full and not culprits.any():
            sd = np.sqrt(squares)
            correlation = moments.scatter / (sd[..., None] * sd[..., None, :])
            if np.linalg.slogdet(correlation)[1].min() > -20:  # then no eigenvalue is below 1e-10
                return
            values, vectors = np.linalg.eigh(correlation)
            culprits = ((np.abs(vectors) > 1e-3) & (values < 1e-11)[..., None, :]).any((0, -1))
            cause = "are collinear within a class, or there are too few rows for them"
        if culprits.any():
            names = listed(self.columns.names[j] for j in np.flatnonzero(culprits))
            raise ValueError(
                f"With alpha=0 the covariance is singular: column {names} {cause}. "
                "Use alpha='auto', or any alpha above 0."
            )


@dataclass(frozen=True)
class GaussianPosterior:
    """A normal-Wishart posterior, in the graph's terms."""

    form: GaussianForm
    posterior: NormalWishart

    def mode(self) -> Params:
        return self.form.to_params(self.posterior.centre[None], self.posterior.covariance[None])

    mean = mode

    def draw(self, n_draws: int, rng: np.random.Generator) -> Params:
        return self.form.to_params(*self.posterior.draw(n_draws, rng))

    def log_density(self, params: Params) -> float:
        (mean,), (covariance,) = self.form.from_params(params)
        sd = np.sqrt(self.form.columns.within_variance).reshape(mean.shape[-2:])
        if (np.linalg.eigvalsh(covariance / sd[:, :, None] / sd[:, None]) <= 1e-12).any():
            return -np.inf
        log_jacobian = len(covariance) * (covariance.shape[-1] + 1) * np.log(sd).sum()
        return self.posterior.log_density(mean, covariance) - float(log_jacobian)

    def predictive(self) -> Predictive:
        centre, (dof, scale, factor) = self.posterior.centre[None], self.posterior.predictive()
        if self.form.full:
            return MultivariateNormal(centre[:, :, 0], scale[None, :, 0], dof, factor)
        return IndependentNormal(centre[..., 0], (scale[..., 0, 0] * factor)[None], dof)

    def left_out(self, batch: Batch) -> Array:
        return self.posterior.left_out(batch)
