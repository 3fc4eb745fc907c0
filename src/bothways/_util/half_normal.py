"""A vector of normal variables of which some keep a sign. Importing this module imports PyMC.

`pm.TruncatedNormal` with some infinite bounds starts samplers at infinity.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bothways._util.arrays import Array, Tensor


class _Signed(Transform):
    """The logarithm of the size of the entries that have a sign."""

    name, ndim_supp = "signed", 0

    def __init__(self, sign: Array) -> None:
        self.sign, self.is_free = 1.0 * sign, 1.0 * (sign == 0)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self.is_free + pt.log(value * self.sign + self.is_free)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * self.is_free + self.sign * pt.exp(self.log_jac_det(value))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * (1 - self.is_free)


def normal(name: str, sd: Tensor, sign: Array, dims: Any) -> Tensor:
    """Add normal variables about 0 to the open model. Those that have a `sign` are half normal."""
    if not sign.any():
        return pm.Normal(name, 0, sd, dims=dims)

    def dist(sd: Tensor, size: Tensor) -> Tensor:
        drawn = pm.Normal.dist(0, sd, size=size)
        return pt.where(sign == 0, drawn, sign * abs(drawn))

    def logp(value: Tensor, sd: Tensor) -> Tensor:
        whole = pm.logp(pm.Normal.dist(0, sd), value)
        return pt.where(value * sign < 0, -np.inf, whole + np.log(2) * (sign != 0))

    return pm.CustomDist(
        name,
        sd * np.ones(len(sign)),
        dist=dist,
        logp=logp,
        support_point=lambda rv, size, sd: sign * sd / 2,
        default_transform=_Signed(sign),
        class_name="SignedNormal",
        dims=dims,
    )
