"""A link's mean, split among the columns in the units of the mean itself."""

import numpy as np

from bothways._link.link import Link
from bothways._regression.terms import Bases
from bothways._util.arrays import Array


def mean_by_column(link: Link, point: Array, X: Array) -> Array:
    """Return the mean where every term is 0, and what each column adds: (rows, 1 + columns).

    The mean follows from a few sums of terms. A column's part of each sum is multiplied by the
    mean's slope half way from that baseline, and the little that this misses is shared out.
    """
    bases, cells, n = Bases(X), link.histogram.cells, link.predictor.n_outputs
    heights, coef = np.split(point, [link.n_cells])
    sums = np.vstack([link.predictor.sums(coef[None], bases)[0], cells.offsets(bases)])
    parts = np.vstack([link.predictor.by_column(coef, bases), cells.offsets_by_column(bases)])

    def mean(sums: Array) -> Array:
        return link.given(heights, sums[:n], sums[n:], None).mean()

    way, least = parts.sum(-1), cells.place(sums[:n], sums[n:], None).units(n)
    steps = np.eye(len(sums))[..., None] * np.maximum(np.abs(way) / 2, least)
    rises = np.array([mean(sums - way / 2 + step) - mean(sums - way / 2 - step) for step in steps])
    added = np.einsum("sr,src->rc", rises / (2 * steps.sum(0)), parts)
    baseline, size = mean(sums - way), np.abs(added) + 1e-200 * np.abs(parts).sum(0)
    missed = mean(sums) - baseline - added.sum(1)
    share = size / np.maximum(size.sum(1, keepdims=True), 1e-300)
    return np.column_stack([baseline, added + missed[:, None] * share])
