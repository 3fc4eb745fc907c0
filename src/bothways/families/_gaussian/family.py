"""Gaussian columns: independent or correlated, with a covariance for each class or for all."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bothways._core.columns import Columns
from bothways._core.family import Family, check_alpha
from bothways._data.support import Support
from bothways._util.arrays import Tensor
from bothways.families._gaussian.form import GaussianForm
from bothways.families._gaussian.wishart import MEAN_STRENGTH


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
        if self.shared not in (False, True):
            raise TypeError(f"shared must be True or False; got {self.shared!r}.")
        check_alpha(self.alpha, or_auto=True)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support("real", joint=self.covariance == "full")

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `mean` (class, feature), and `variance` or `covariance`.

        The free variables are standardised, so that optimisers and samplers meet no units.
        The means are declared whitened, which keeps them out of the covariance's mode.
        """
        import pymc as pm
        import pytensor.tensor as pt

        alpha, sd = columns.alpha, np.sqrt(columns.within_variance)
        dims = self._spread_dims(columns)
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
            from bothways._core.priors import standard_wishart

            shape = (columns.n_classes, len(columns), len(columns))[-len(dims) :]
            scaled = pt.linalg.inv(standard_wishart("standard_precision", alpha, shape, dims))
            covariance = pm.Deterministic("covariance", scaled * np.outer(sd, sd), dims=dims)
            spread = {"covariance": covariance}
            offset = sd * (pt.linalg.cholesky(scaled) * whitened[:, None, :]).sum(-1)
        return {"mean": pm.Deterministic("mean", columns.mean + offset, dims=columns.dims)} | spread

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`."""
        import pymc as pm
        import pytensor.tensor as pt

        if self.covariance == "diagonal":
            sd = pt.sqrt(params["variance"])
            return pm.Normal.dist(params["mean"][y], sd if self.shared else sd[y])
        # Of MvNormal's three ways to take a batch of matrices, only `chol` is reliable.
        root = pt.linalg.cholesky(params["covariance"])
        return pm.MvNormal.dist(params["mean"][y], chol=root if self.shared else root[y])

    def closed_form(self, columns: Columns) -> GaussianForm:
        return GaussianForm(self, columns)

    def _spread_dims(self, columns: Columns) -> tuple[str, ...]:
        dims = (columns.dim, f"{columns.dim}_2")[: 1 + (self.covariance == "full")]
        return dims if self.shared else (columns.dims[0], *dims)
