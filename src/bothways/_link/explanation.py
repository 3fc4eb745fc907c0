"""A link's mean, split among the columns in the units of the mean itself."""

from dataclasses import replace

import numpy as np

from bothways._link.link import Link
from bothways._link.terms import Bases
from bothways._util.arrays import Array


def mean_by_column(link: Link, point: Array, X: Array) -> Array:
    """Return the mean where every term is 0, and what each column adds: (rows, 1 + columns).

    The mean follows from a few sums of terms. A column's part of each sum is multiplied by the
    mean's slope half way from that baseline, and the little that this misses is shared out.
    """
    tilted, cells, coef = link.at(Bases(X)), link.histogram.cells, point[link.n_cells :]
    sums, parts = tilted.sums(point[None])[0], link.equations.by_column(coef, X)
    least, n_tilts = 0.1 / tilted.scale + 0 * sums, len(sums)
    if cells.anchor:
        sums = np.vstack([sums, cells.anchor.sums(tilted.bases)])
        parts = np.vstack([parts, cells.anchor.by_column(X)])
        least = np.vstack([least, 5 * least[0], np.full(len(X), 0.1), least[0] ** 2])

    def mean(sums: Array) -> Array:
        moved = replace(tilted, placed=cells.place(sums[n_tilts:]))
        return moved.mean(moved.normalised(moved.logits(point, sums[:n_tilts]))[0])

    way = parts.sum(-1)
    steps = np.eye(len(sums))[..., None] * np.maximum(np.abs(way) / 2, least)
    rises = np.array([mean(sums - way / 2 + step) - mean(sums - way / 2 - step) for step in steps])
    added = np.einsum("sr,src->rc", rises / (2 * steps.sum(0)), parts)
    baseline, size = mean(sums - way), np.abs(added) + 1e-200 * np.abs(parts).sum(0)
    missed = mean(sums) - baseline - added.sum(1)
    return np.column_stack(
        [
            baseline,
            added + missed[:, None] * (size / np.maximum(size.sum(1, keepdims=True), 1e-300)),
        ]
    )
