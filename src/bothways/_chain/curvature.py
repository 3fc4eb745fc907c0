"""Finding the column that is a function of the others' squares and products.

Such an outcome is simple given its predictors. A predictor given the outcome is not: it may have
two modes. But lines with skewed errors look curved too, if read backwards. The right way leaves
residuals that tell nothing of the predictors (Peters, Mooij, Janzing and Schölkopf 2014).
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from bothways._chain.rules.book import Rules
from bothways._util.arrays import Array

type Scores = dict[int, Array]

_FEW_GAPS, _CHANCE = 0.02, 0.05  # share of the rows; of any product that is none, in a column
_FEWEST_ROWS, _MOST_ROWS, _CLIPPED = 40, 4000, 0.002
_MOST_PREDICTORS, _MOST_FOUND, _MOST_ORDERED = 10, 4, 4
_SLIGHT = 0.005  # nats a row
_OF_TWO_VALUES = 2  # times as much as a line through them shows, products tell of such a column


class Curve(NamedTuple):
    """A column's clear products, the nats a row that they tell, and those left in its spread."""

    pairs: list[tuple[int, int]]
    gain: float
    misfit: float


def curved_column(rules: Rules, X: Array) -> int | None:
    """Find the clearest, unless its predictors and it have an order in which lines do as well."""
    scores = scores_of(rules, X)
    curves = {j: curve_of(scores, j, [*scores]) for j in scores}
    merit = {
        j: curve.gain * _OF_TWO_VALUES ** _has_two_values(scores[j]) - 2 * max(curve.misfit, 0)
        for j, curve in curves.items()
    }
    if (j := max(merit, key=merit.__getitem__, default=None)) is None or merit[j] <= 0:
        return None
    near = [*(k for pair in curves[j].pairs for k in pair), *_nearest(scores, j, [*scores])]
    near = [*dict.fromkeys(near)][:_MOST_ORDERED]
    as_last = curve_of(scores, j, near).misfit + _left_by_lines(scores, near)
    return j if as_last < _left_by_lines(scores, [j, *near]) else None


def scores_of(rules: Rules, X: Array) -> Scores:
    """Standardise the numbers and the columns of two levels, if any of them has gaps."""
    schema, X = rules.schema, X[:: -(-len(X) // _MOST_ROWS)]
    columns = [
        j
        for j in np.flatnonzero(schema.has_numbers | (schema.sizes == 2)).tolist()
        if j < X.shape[1] and j not in (*schema.dates, *rules.hidden, *rules.conditional)
        if not rules.is_ruled(j) and np.isfinite(X[:, j]).sum() >= _FEWEST_ROWS
    ]
    table = pd.DataFrame(X)[sorted(columns, key=lambda j: str(schema.named([j])))]
    if not (table.isna().mean() > _FEW_GAPS).any():
        return {}
    table = table.clip(
        *table.quantile([_CLIPPED, 1 - _CLIPPED], interpolation="nearest").to_numpy(), axis=1
    )
    table = (table - table.min()) / (table.max() - table.min())
    table = ((table - table.mean()) / table.std()).dropna(axis=1, how="all")
    return {j: table[j].to_numpy() for j in table}


def curve_of(scores: Scores, j: int, among: Sequence[int]) -> Curve:
    """Add products to a column's line, one by one.

    Each is tested on the rows that show it, by errors that allow for any spread (White 1980).
    """
    among, rows = _nearest(scores, j, among)[:_MOST_PREDICTORS], ~np.isnan(scores[j])
    if not (pairs := [*combinations_with_replacement(among, 2)]):
        return Curve([], 0, 0)
    y, lines = scores[j][rows], np.array([scores[k][rows] for k in among])
    terms = np.array([(scores[a] * scores[b])[rows] for a, b in pairs])
    known, seen = np.vstack([y == y, np.nan_to_num(lines), np.isnan(lines)]), ~np.isnan(terms)
    found, gain = list[int](), 0.0
    while len(found) < _MOST_FOUND:
        both = _residuals(np.vstack([y, np.nan_to_num(terms)]), known)
        new, residual = both[1:] * seen, both[0] * seen
        along, size = (new * residual).sum(1), np.square(new).sum(1)
        z = np.abs(along) / (np.linalg.norm(new * residual, axis=1) + 1e-300) * (size > 1e-6)
        share = along**2 / (size * np.square(residual).sum(1) + 1e-300)
        if not (is_clear := (z > -ndtri(_CHANCE / 2 / len(pairs))) & (share > 2 * _SLIGHT)).any():
            break
        found.append(int((share * is_clear).argmax()))
        gain -= np.log1p(-min(share[found[-1]], 1 - 1e-9)) / 2
        known = np.vstack([known, np.nan_to_num(terms[found[-1]])])
    return Curve([pairs[k] for k in found], gain, _misfit(y, lines, terms[found]))


def _misfit(y: Array, lines: Array, products: Array) -> float:
    """Return the nats a row that the predictors tell of the residuals' sizes, beyond chance."""
    whole = ~np.isnan(lines).any(0)
    if _has_two_values(y) or whole.sum() < _FEWEST_ROWS:
        return 0
    y, lines = y[whole], np.vstack([y == y, lines])[:, whole]
    sizes = np.abs(_residuals(y, np.vstack([lines, products[:, whole]])))
    sizes, known = ndtri(rankdata(sizes) / (len(y) + 1)), np.vstack([lines, np.abs(lines[1:])])
    return (
        1 - _residuals(sizes, known).var() / (sizes.var() + 1e-9) - (len(known) - 1) / len(y)
    ) / 2


def _left_by_lines(scores: Scores, columns: list[int]) -> float:
    """Put the simplest column last, and so on. Return the nats a row that lines then miss."""
    if len(columns) < 2:
        return 0
    costs = {j: sum(curve_of(scores, j, columns)[1:]) for j in columns}
    last = min(costs, key=costs.__getitem__)
    return costs[last] + _left_by_lines(scores, [j for j in columns if j != last])


def _nearest(scores: Scores, j: int, among: Sequence[int]) -> list[int]:
    others = (k for k in scores if k in among and k != j)
    return sorted(others, key=lambda k: -abs(np.nansum(scores[k] * scores[j])))


def _residuals(values: Array, known: Array) -> Array:
    return values - values @ known.T @ np.linalg.pinv(known @ known.T, 1e-9, True) @ known


def _has_two_values(cells: Array) -> bool:
    return len(np.unique(cells[~np.isnan(cells)])) == 2
