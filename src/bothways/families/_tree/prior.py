"""The prior of a forest's tables: what the pooled counts say that each class should look like.

A class's table is its two margins times a lift. Both start from all rows together, and are
refined for ever smaller groups of classes as far as leave-one-out likelihood bears out.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, xlogy

from bothways._bins.lift import Lift, kernels, lift
from bothways._util.arrays import Array, shortened
from bothways.families._tree.coding import Coding
from bothways.families._tree.forest import Forest

_UNSEEN = 0.05  # rows that a column's unseen levels share
_ALPHAS = np.array([0.1, 1, 2, 5, 10, 20, 50, 100, 300])
_INDIFFERENCE = 1.0  # nats, within which the weaker prior is taken
# A trend is kept unless it predicts this many nats worse: odds of 7 to 1, a usual bar of evidence.
# On few rows leave-one-out hardly tells them apart, yet only the trend keeps a slope's full size.
_TREND_GRACE = 2.0
# Nats a row, as of a correlation of 0.57. Above it the counts outweigh the smoothing and keep their
# own slope, and tight edges are seldom normal: one column often fixes the other.
_STRONG_EDGE = 0.2
_LEAST_UNEXPLAINED = 0.05  # by a trend, of a column's variance
_LARGE, _BITS = 2**16, 13  # entries; and four digits, which are plenty for a prior
_OFF_TREND = 0.02  # the least lift, so that no row is far out

type Sides = tuple[Array | None, Array | None]  # of a table: the parent's, and the child's


class TreePrior(NamedTuple):
    """Each row of each table is Dirichlet(alpha * mean)."""

    mean: Array  # (classes, entries)
    alpha: Array  # (columns,)


def tree_prior(forest: Forest, counts: Array, coding: Coding, n_components: int) -> TreePrior:
    """Derive the prior from counts (classes * components, entries).

    The k-th components of all classes are alike, so that classes differ only where they must.
    """
    ordered = coding.ordered
    prior = TreePrior(np.empty_like(counts), np.zeros(len(ordered)))
    every = np.arange(len(counts))
    by_class, by_component = np.divmod(every, n_components)
    groupings = [by_class, by_component, every] if 1 < n_components < len(counts) else [every]
    margins, smoothers = {-1: np.ones((len(counts), 1))}, dict[int, Array | None]()
    scores = dict[int, Array | None]()
    for j in forest.order:
        table, parent = forest.table(counts, j), forest.parent[j]
        pooled = table.sum((0, 1))
        smoothers[j], unseen = kernels(pooled, ordered[j]), pooled < _UNSEEN
        scores[j] = normal_scores(pooled) if ordered[j] else None
        pooled += _UNSEEN * unseen / np.maximum(unseen.sum(), 1)
        mean, left_out = np.tile(pooled / pooled.sum(), (len(counts), 1, 1)), np.ones(1)
        if ordered[j] and not coding.binned[j]:  # bins were cut to the counts, but levels are given
            even = np.full_like(mean, 1 / len(pooled))
            mean, left_out = _refined(
                even, left_out, table.sum(1, keepdims=True), 0 * every, None, smoothers[j]
            )
        for group in groupings if len(counts) > 1 else ():
            mean, left_out = _refined(
                mean, left_out, table.sum(1, keepdims=True), group, None, smoothers[j]
            )
        margins[j] = mean[:, 0]
        if parent >= 0:
            smoothing = smoothers[parent], smoothers[j]
            edge = _edge(table, margins[parent], margins[j], smoothing, (scores[parent], scores[j]))
            mean = _with_margins(edge.ratio[0], margins[parent], margins[j])
            left_out = left_out * edge.left_out
            if len(groupings) > 1:
                mean, left_out = _refined(mean, left_out, table, by_component, *smoothing)
        forest.table(prior.mean, j)[...] = mean
        prior.alpha[j] = _best_alpha(table, mean * left_out)
    return prior._replace(mean=for_storing(prior.mean, n_components, _BITS))


def for_storing(tables: Array, n_components: int, n_bits: int) -> Array:
    """Drop meaningless digits from a large mixture's tables, which are most of its file."""
    return shortened(tables, n_bits) if n_components > 1 and tables.size > _LARGE else tables


def _edge(counts: Array, above: Array, below: Array, smoothing: Sides, scores: Sides) -> Lift:
    """Find the lift that all classes share: about a trend, unless that predicts worse."""
    observed, rows = counts.sum(0)[None], counts.sum(2)
    plain = lift(observed, independent := (rows.T @ below)[None], *smoothing)
    if all(side is None for side in scores) or plain.gain > _STRONG_EDGE * rows.sum():
        return plain
    steady, n_slopes = trend(counts, *scores)
    expected = (rows[..., None] * _with_margins(steady, above, below)).sum(0)[None]
    rest, floor = lift(observed, expected, *smoothing), 1e-300
    gain = rest.gain + xlogy(observed, (expected + floor) / (independent + floor)).sum() - n_slopes
    if gain < plain.gain - _TREND_GRACE:
        return plain
    return Lift(steady * rest.ratio, rest.left_out, gain)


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
    removed = np.minimum(count, 1)
    left_out = (count - removed + alpha * mean_without[k, a, b]) / (
        counts.sum(2)[k, a] - removed + alpha
    )
    fit = np.log(left_out) @ count
    return float(_ALPHAS[(fit >= fit.max() - _INDIFFERENCE).argmax()])


def normal_scores(count: Array) -> Array:
    """Place bins where a standard normal has the same ranks."""
    return ndtri((count.cumsum() - count / 2 + 0.5) / (count.sum() + 1))


def trend(counts: Array, down: Array | None, across: Array | None) -> tuple[Array, int]:
    """Fit a lift (a, b) within the groups of counts (groups, a, b). Also count its slopes.

    It is a normal copula: smoothing would flatten such a steady rise, most where rows are few.
    A column without scores has levels, each of which shifts the other column.
    """
    if across is None:
        ratio, n_slopes = trend(counts.mT, None, down)
        return ratio.T, n_slopes
    rows, columns, n_rows = counts.sum(2), counts.sum(1), max(counts.sum(), 1e-300)
    total = np.maximum(rows.sum(1, keepdims=True), 1e-300)
    offset = across - (columns @ across)[:, None] / total
    pull, variance = np.einsum("gab,gb->a", counts, offset), (columns * offset**2).sum() / n_rows
    if down is None:
        size = (rows * (1 - rows / total)).sum(0)
    else:
        size, pull = (rows * (down - (rows @ down)[:, None] / total) ** 2).sum(), down @ pull
    slope, variance = pull / (size + 1), max(variance, 1e-3)
    rest = max(variance - np.sum(slope * pull) / n_rows, _LEAST_UNEXPLAINED * variance)
    shift = slope if down is None else slope * down
    centred = across - columns.sum(0) @ across / n_rows
    log_ratio = centred**2 / variance - (centred - shift[:, None]) ** 2 / rest
    ratio = np.exp(np.minimum(log_ratio / 2, 30)) * np.sqrt(variance / rest) + _OFF_TREND
    return ratio, len(shift) - 1 if down is None else 1
