"""A forest of tables over bins and levels, in PyTensor. Importing this module imports PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._util.arrays import Tensor
from bothways.families._math.binning import Binning
from bothways.families._math.forest import Forest


def _table(forest: Forest, probability: Tensor, j: int) -> Tensor:
    own = probability[:, forest.starts[j] : forest.starts[j + 1]]
    return own.reshape((-1, forest.parent_sizes[j], forest.sizes[j]))


def draw_rows(binning: Binning, forest: Forest, probability: Tensor, y: Tensor) -> Tensor:
    """Draw each column's code given its parent's, and each number given its bin."""
    codes = {-1: 0}
    for j in forest.order:
        codes[j] = pm.Categorical.dist(_table(forest, probability, j)[y, codes[forest.parent[j]]])
    for j, bins in binning.bins.items():
        shares = pt.as_tensor(bins.share * (np.arange(len(bins))[:, None] == bins.bin))
        codes[j] = bins.numbers(
            pm.Categorical.dist(shares[codes[j]]), pm.Uniform.dist(shape=y.shape), pt
        )
    return pt.stack([pt.cast(codes[j], "float64") for j in range(len(forest.sizes))], axis=1)


def log_density(
    binning: Binning, forest: Forest, probability: Tensor, y: Tensor, x: Tensor, seen: Tensor | None
) -> Tensor:
    """Return the log density of the `seen` cells, by passing messages up to the roots: (rows,)."""
    codes = [
        binning.bins[j].codes(x[:, j], pt) if j in binning.bins else x[:, j].astype("int64")
        for j in range(len(forest.sizes))
    ]
    total = sum(
        bins.log_shape(x[:, j], pt) * (1 if seen is None else seen[:, j])
        for j, bins in binning.bins.items()
    )
    if seen is None:
        above = [*codes, 0]
        entries = [
            forest.starts[j] + above[p] * forest.sizes[j] + codes[j]
            for j, p in enumerate(forest.parent)
        ]
        return total + pt.log(probability[y[:, None], pt.stack(entries, axis=1)]).sum(1)
    messages: dict[int, Tensor] = {}
    for j in reversed(forest.order):
        likelihood = pt.switch(
            seen[:, j, None], pt.eq(codes[j][:, None], np.arange(forest.sizes[j])), 1.0
        )
        for child in forest.children[j]:
            likelihood = likelihood * messages[child]
            total = total + pt.log(likelihood.sum(1))
            likelihood = likelihood / likelihood.sum(1, keepdims=True)
        messages[j] = (_table(forest, probability, j)[y] * likelihood[:, None]).sum(2)
    return total + sum(pt.log(messages[j][:, 0]) for j in forest.order if forest.parent[j] < 0)
