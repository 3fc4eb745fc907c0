"""A first sorting of rows into components, which no seed and no order affects."""

import numpy as np

from bothways._util.arrays import Array, members

_DIRECTIONS = 24
_RAREST_LEVEL = 0.02
_REFINEMENTS = 5


def embed(X: Array, weight: Array, sizes: Array, *, ranks: bool) -> Array:
    """Give numbers a unit variance and levels a mark each, with gaps at the centre."""
    features = []
    for cells, size in zip(X.T, sizes, strict=True):
        seen = ~np.isnan(cells)
        values, which = np.unique(cells[seen], return_inverse=True)
        share = np.bincount(which, weight[seen]) / max(weight[seen].sum(), 1e-300)
        if size:
            table = (
                np.arange(len(values))[:, None] == np.flatnonzero(share >= _RAREST_LEVEL)
            ) * 1.0
        else:
            table = (share.cumsum() - share / 2 if ranks else values)[:, None]
        table = table - share @ table
        feature = np.zeros((len(cells), table.shape[1]))
        feature[seen] = table[which] / np.sqrt(max((share @ table**2).sum(), 1e-300))
        features.append(feature)
    return np.hstack(features)


def cluster(points: Array, weight: Array, n_clusters: int) -> Array:
    """Halve the widest cluster along its main direction again and again, then refine by k-means."""
    points = points - weight @ points / weight.sum()
    if points.shape[1] > _DIRECTIONS:
        points = points @ _directions(points, weight)[1][:, -_DIRECTIONS:]
    label, widest = np.zeros(len(points), int), dict[int, tuple[float, Array]]()
    for new in range(1, n_clusters):
        for k in {*range(new)}.difference(widest):
            rows = np.flatnonzero(label == k)
            centred = points[rows] - weight[rows] @ points[rows] / max(weight[rows].sum(), 1e-300)
            variances, vectors = _directions(centred, weight[rows])
            widest[k] = variances[-1:].sum(), rows[(centred @ vectors[:, -1:]).sum(1) > 1e-9]
        label[widest.pop(max(widest, key=lambda k: widest[k][0]))[1]] = new
    for _ in range(_REFINEMENTS):
        groups = [(k, rows) for k, rows in enumerate(members(label)) if len(rows)]
        centres = np.array([weight[rows] @ points[rows] / weight[rows].sum() for _, rows in groups])
        nearest = (points @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
        label = np.array([k for k, _ in groups])[nearest]
    return label


def _directions(centred: Array, weight: Array) -> tuple[Array, Array]:
    scaled = centred * np.sqrt(weight)[:, None]
    return np.linalg.eigh(scaled.T @ scaled)
