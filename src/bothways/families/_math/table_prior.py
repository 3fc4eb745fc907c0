"""The prior of a forest's tables: what the pooled counts say that each class should look like.

A class's table is its two margins times a lift. Both start from all rows together, and are
refined for ever smaller groups of classes as far as leave-one-out likelihood bears out.
"""

from typing import NamedTuple

import numpy as np

from bothways._util.arrays import Array
from bothways.families._math.forest import Forest
from bothways.families._math.lift import kernels, lift

_UNSEEN = 0.05  # rows that a column's unseen levels share
_ALPHAS = np.array([0.1, 1, 2, 5, 10, 20, 50, 100, 300])
_INDIFFERENCE = 1.0  # nats, within which the weaker prior is taken


class TablePrior(NamedTuple):
    """Each row of each table is Dirichlet(alpha * mean)."""

    mean: Array  # (classes, entries)
    alpha: Array  # (columns,)
    strength: Array  # (columns,): what the edge to the parent gains, in nats a row


def table_prior(forest: Forest, counts: Array, ordered: Array, n_components: int) -> TablePrior:
    """Derive the prior from counts (classes * components, entries).

    The k-th components of all classes are alike, so that classes differ only where they must.
    """
    prior = TablePrior(np.empty_like(counts), *np.zeros((2, len(ordered))))
    every = np.arange(len(counts))
    by_class, by_component = np.divmod(every, n_components)
    groupings = [by_class, by_component, every] if 1 < n_components < len(counts) else [every]
    margins, smoothers = {-1: np.ones((len(counts), 1))}, dict[int, Array | None]()
    for j in forest.order:
        table, parent = forest.table(counts, j), forest.parent[j]
        pooled = table.sum((0, 1))
        smoothers[j], unseen = kernels(pooled, ordered[j]), pooled < _UNSEEN
        pooled += _UNSEEN * unseen / np.maximum(unseen.sum(), 1)
        mean, left_out = np.tile(pooled / pooled.sum(), (len(counts), 1, 1)), np.ones(1)
        for group in groupings if len(counts) > 1 else ():
            mean, left_out = _refined(
                mean, left_out, table.sum(1, keepdims=True), group, None, smoothers[j]
            )
        margins[j] = mean[:, 0]
        if parent >= 0:
            smoothing = smoothers[parent], smoothers[j]
            edge = lift(table.sum(0)[None], (table.sum(2).T @ margins[j])[None], *smoothing)
            mean, left_out = (
                _with_margins(edge.ratio[0], margins[parent], margins[j]),
                left_out * edge.left_out,
            )
            prior.strength[j] = max(edge.gain, 0) / max(table.sum(), 1)
            if len(groupings) > 1:
                mean, left_out = _refined(mean, left_out, table, by_component, *smoothing)
        forest.table(prior.mean, j)[...] = mean
        prior.alpha[j] = _best_alpha(table, mean * left_out)
    return prior


def _refined(
    mean: Array,
    left_out: Array,
    counts: Array,
    group: Array,
    down: Array | None,
    across: Array | None,
) -> tuple[Array, Array]:
    """Tilt the tables of each group of classes towards the group's own counts."""
    members = (np.arange(group.max() + 1)[:, None] == group) * 1.0
    observed, expected = (
        np.tensordot(members, t, 1) for t in (counts, counts.sum(2, keepdims=True) * mean)
    )
    tilt = lift(observed, expected, down, across)
    mean = mean * tilt.ratio[group]
    return mean / mean.sum(2, keepdims=True), left_out * tilt.left_out[group]


def _with_margins(ratio: Array, above: Array, below: Array) -> Array:
    """Scale a lift (a, b) to conditional tables (classes, a, b) that fit both margins."""
    tilt = below
    for _ in range(4):  # of proportional fitting
        tilt = below / ((above / (tilt @ ratio.T)) @ ratio)
    tables = ratio * tilt[:, None]
    return tables / tables.sum(2, keepdims=True)


def _best_alpha(counts: Array, mean_without: Array) -> float:
    k, a, b = np.nonzero(counts > 0.1)
    count, alpha = counts[k, a, b], _ALPHAS[:, None]
    own = np.minimum(count, 1)
    left_out = (count - own + alpha * mean_without[k, a, b]) / (counts.sum(2)[k, a] - own + alpha)
    fit = np.log(left_out) @ count
    return float(_ALPHAS[(fit >= fit.max() - _INDIFFERENCE).argmax()])
