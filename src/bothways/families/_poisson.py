"""Independent counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bothways._core.closed_form import ClosedForm
from bothways._core.columns import Columns
from bothways._core.columnwise import CellByCell
from bothways._core.family import Family, check_alpha
from bothways._core.moments import Moments
from bothways._data.rows import Batch
from bothways._data.support import Support
from bothways._util.arrays import Array, Dims, Params, Tensor
from bothways._util.messages import listed
from bothways._util.scores import log

_LARGEST_MEAN = 2e12  # at which log densities are still good to 0.01
_MANY_EVENTS = 1e9


@dataclass(frozen=True)
class Poisson(Family):
    """Counts, independent within a class, each with a Gamma(1 + alpha m, alpha) prior on its rate.

    Parameters
    ----------
    alpha : float, default=1
        The mode adds this many rows at m, the column's mean. 0 is maximum likelihood.
    """

    alpha: float = 1.0
    support = Support("integer", lower=0)

    def __post_init__(self) -> None:
        check_alpha(self.alpha)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `rate` (class, feature)."""
        import pymc as pm

        if not self.alpha:
            return {"rate": pm.HalfFlat("rate", dims=columns.dims)}
        shape = 1 + self.alpha * columns.mean
        return {"rate": pm.Gamma("rate", shape, self.alpha, dims=columns.dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`."""
        import pymc as pm

        return pm.Poisson.dist(params["rate"][y])

    def closed_form(self, columns: Columns) -> "PoissonForm":
        return PoissonForm(self, columns)


class PoissonForm(ClosedForm[Poisson, Moments]):
    """The number and the mean of each class's counts."""

    def dims(self) -> Dims:
        return {"rate": self.columns.dims}

    def statistics(self, batch: Batch, current: Any = None) -> Moments:
        return Moments.of_cells(batch, self.columns.n_classes)

    def update(self, statistics: Moments) -> "Gamma":
        if (huge := np.flatnonzero(self.columns.mean > _LARGEST_MEAN)).size:
            raise ValueError(
                f"Column {listed(self.columns.take(huge).names)} has a mean above "
                f"{_LARGEST_MEAN:g}, where Poisson's density is lost in rounding. Use Gaussian()."
            )
        usual = self.columns.alpha * self.columns.mean, self.columns.alpha
        events, exposure = usual if self.columns.users_prior is None else self.columns.users_prior
        if (unseen := np.flatnonzero((statistics.count + exposure == 0).any(0))).size:
            names = listed(self.columns.take(unseen).names)
            raise ValueError(f"A class has no count in column {names}. Use alpha above 0.")
        return Gamma(
            statistics.count * statistics.mean[..., 0] + events, statistics.count + exposure
        )

    def read_prior(self, distribution: str, parameters: list[Array]) -> Array | None:
        shape = self.columns.n_classes, len(self.columns)
        matches = distribution == "gamma" and parameters[0].shape == shape
        return np.stack([parameters[0] - 1, 1 / parameters[1]]) if matches else None

    def at(self, params: Params) -> CellByCell:
        return CellByCell(stats.poisson, params["rate"])


@dataclass(frozen=True)
class Gamma:
    """rate ~ Gamma(1 + events, exposure), whose predictive is negative binomial."""

    events: Array
    exposure: Array

    def mode(self) -> Params:
        return {"rate": np.maximum(self.events[None], 0) / self.exposure}

    def mean(self) -> Params:
        return {"rate": (1 + self.events[None]) / self.exposure}

    def draw(self, n_draws: int, rng: np.random.Generator) -> Params:
        return {
            "rate": rng.gamma(1 + self.events, 1 / self.exposure, (n_draws, *self.events.shape))
        }

    def log_density(self, params: Params) -> float:
        return stats.gamma.logpdf(params["rate"], 1 + self.events, scale=1 / self.exposure).sum()

    def predictive(self) -> CellByCell:
        return NegativeBinomial(
            stats.nbinom, 1 + self.events[None], self.exposure / (1 + self.exposure)
        )

    def left_out(self, batch: Batch) -> Array:
        removed = batch.weight_by_class(len(self.events))[..., None]
        events = self.events[:, None] - removed * batch.X
        exposure = self.exposure[:, None] - removed
        terms = stats.nbinom.logpmf(batch.X, 1 + events, exposure / (1 + exposure))
        return np.where(np.isnan(batch.X), 0, terms).sum(-1)


class NegativeBinomial(CellByCell):
    """SciPy's, whose `logpmf` loses its digits after very many events, while `pmf` does not."""

    def terms(self, X: Array) -> Array:
        if self.parameters[0].max() < _MANY_EVENTS:
            return super().terms(X)
        chance = stats.nbinom.pmf(X, *(p[:, :, None] for p in self.parameters))
        return np.where(chance > 1e-300, log(chance), super().terms(X))
