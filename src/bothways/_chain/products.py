"""Squares and products that imputations must keep: an analysis' own, and those that rows show.

An outcome that has them is simple given its predictors. A predictor given the outcome is not: it
may have two modes. So such an outcome comes late, and its link has the terms themselves.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bothways._chain.analysis import Analysis, Factor, Product
from bothways._chain.rules.book import Rules
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._regression.catalogue import FEW_ROWS, Catalogue
from bothways._regression.search import Search
from bothways._regression.terms import Expression, Products, columns_of, computed
from bothways._util.arrays import Array

type Wanted = Mapping[int, list[Product]]  # of each outcome

_FEW_GAPS, _CHANCE = 0.02, 0.05  # share of the rows; of any product that is none, in a link
_MOST_ROWS, _MOST_PREDICTORS, _MOST_FOUND = 4000, 10, 4
_OF_TWO_VALUES = 2  # times as much as their scores show, products tell of such a column
_SLIGHT, _CLEARER = 0.005, 1.3  # nats a row; and times what products tell of any of its predictors
_FEWEST_ROWS, _ROWS_A_TERM = 40, 5
_MOST_FUNCTIONS, _NEW = 300, 1e-9  # of a link; and the share of its variance that one must add


def curved_column(rules: Rules, X: Array) -> int | None:
    """Find the one that products of the others tell most of, if that is clearly their direction."""
    scores = _scores(rules, X)
    found = {j: _clear_products(scores, j, [*scores]) for j in scores if not rules.is_ruled(j)}
    for boost in 1, _OF_TWO_VALUES:
        gains = {j: gain * boost ** _has_two_values(scores[j]) for j, (_, gain) in found.items()}
        for j in sorted(gains, key=gains.__getitem__)[-1:]:
            others = (gains.get(k, 0) for pair in found[j][0] for k in pair)
            if gains[j] > _CLEARER * max(others, default=0):
                return j
    return None


def _has_two_values(cells: Array) -> bool:
    return len(np.unique(cells[~np.isnan(cells)])) == 2


def wanted_terms(rules: Rules, X: Array, order: Sequence[int], analysis: Analysis | None) -> Wanted:
    """List the clear products of any curved column, and the terms of any analysis."""
    wanted = {analysis.outcome: analysis.terms} if analysis else {}
    if (j := curved_column(rules, X)) is not None and j in order:
        pairs = _clear_products(_scores(rules, X), j, order[: order.index(j)])[0]
        found = [tuple(factor_of(rules.schema, k) for k in pair) for pair in pairs]
        wanted[j] = wanted.get(j, []) + found
    return {j: terms for j, terms in wanted.items() if terms}


def between_groups(terms: list[Product], shared: Mapping[int, list[Factor]]) -> list[Product]:
    """List the products that a group's mean of some terms needs, of what stands for each column."""
    found = list[Product]()
    for term in terms:
        if len(term) > 1 or not (
            term[0].has_levels or term[0].expression == ("column", *_columns(term))
        ):
            factors = [factor for j in _columns(term) for factor in shared.get(j, [])]
            found += combinations_with_replacement(factors, 2)
    return [*dict.fromkeys(found)]


def factor_of(schema: Schema, j: int) -> Factor:
    """Take a column as it is."""
    return Factor(("column", j), bool(schema.has_levels[j]), str(schema.named([j])[0]))


def _scores(rules: Rules, X: Array) -> dict[int, Array]:
    """Return the normal scores of numbers and of columns of two levels, if any of them has gaps."""
    schema, X = rules.schema, X[:: -(-len(X) // _MOST_ROWS)]
    columns = [
        j
        for j in np.flatnonzero(schema.has_numbers | (schema.sizes == 2)).tolist()
        if j < X.shape[1] and j not in (*schema.dates, *rules.hidden, *rules.conditional)
    ]
    ranks = pd.DataFrame(X)[sorted(columns, key=lambda j: str(schema.named([j])))].rank()
    scores = ndtri((ranks - 0.5) / ranks.count())
    scores = ((scores - scores.mean()) / scores.std()).dropna(axis=1, how="all")
    return (
        {j: scores[j].to_numpy() for j in scores}
        if (scores.isna().mean() > _FEW_GAPS).any()
        else {}
    )


def _clear_products(
    scores: dict[int, Array], j: int, among: Sequence[int]
) -> tuple[list[tuple[int, int]], float]:
    """Add products to a column's line, one by one. Also return the nats a row that they tell.

    Each is tested on the rows that show it, by errors that allow for any spread (White 1980).
    """
    y, among = scores[j], [k for k in scores if k in among and k != j]
    among = sorted(among, key=lambda k: -abs(np.nansum(scores[k] * y)))[:_MOST_PREDICTORS]
    pairs = [
        (a, b)
        for a, b in combinations_with_replacement(sorted(among), 2)
        if np.isnan(y + scores[a] + scores[b]).mean() > _FEW_GAPS
    ]
    if not pairs or np.sum(rows := ~np.isnan(y)) < _FEWEST_ROWS:
        return [], 0
    y, lines = y[rows], np.array([scores[k][rows] for k in among])
    terms = np.array([(scores[a] * scores[b])[rows] for a, b in pairs])
    known, seen = np.vstack([y == y, np.nan_to_num(lines), np.isnan(lines)]), ~np.isnan(terms)
    found, gain = list[tuple[int, int]](), 0.0
    while len(found) < _MOST_FOUND:
        both = np.vstack([y, np.nan_to_num(terms)])
        both -= both @ known.T @ np.linalg.pinv(known @ known.T, 1e-9, True) @ known
        new, residual = both[1:] * seen, both[0] * seen
        along, size = (new * residual).sum(1), np.square(new).sum(1)
        z = np.abs(along) / (np.linalg.norm(new * residual, axis=1) + 1e-300) * (size > 1e-6)
        share = along**2 / (size * np.square(residual).sum(1) + 1e-300)
        is_clear = (z > -ndtri(_CHANCE / 2 / len(pairs))) & (share > 2 * _SLIGHT)
        if not is_clear.any():
            break
        best = (share * is_clear).argmax()
        found, gain = [*found, pairs[best]], gain - np.log1p(-min(share[best], 1 - 1e-9)) / 2
        known = np.vstack([known, np.nan_to_num(terms[best])])
    return found, gain


def requiring(search: Search, terms: list[Product]) -> Search:
    """Give a link those of some terms whose columns it may read."""
    catalogue, readable = search.catalogue, {*search.columns, *search.others}
    terms = [term for term in terms if readable >= {*_columns(term)}]
    if not (columns := sorted({j for term in terms for j in _columns(term)})):
        return search
    plain = [(factor_of(catalogue.schema, j),) for j in columns]
    products = _products(catalogue, _functions(catalogue, plain), _functions(catalogue, terms))
    lines = [term for j in columns for term in catalogue.offer(j).plain]
    return search._replace(required=lines + [products] * bool(len(products)))


def showing(search: Search, seen: Array, missing: Array) -> Array:
    """Of a link's `seen` rows, mark those that show its products too, if they are enough."""
    columns = [j for term in search.required if isinstance(term, Products) for j in term.columns]
    whole = seen & ~missing[:, columns].any(1)
    is_enough = whole.sum() >= max(_FEWEST_ROWS, _ROWS_A_TERM * sum(map(len, search.plain)))
    return whole if is_enough else seen


def _columns(term: Product) -> tuple[int, ...]:
    return columns_of(("multiply", *(factor.expression for factor in term)))


def _functions(catalogue: Catalogue, terms: Sequence[Product]) -> dict[Expression, str]:
    """Spell terms out, with an indicator for each value of a factor that enough subjects hold."""

    def sides(factor: Factor) -> Sequence[tuple[Expression, str]]:
        if not factor.has_levels:
            return [(factor.expression, factor.text)]
        cells, (j, *_) = computed(factor.expression, catalogue.bases.X), _columns((factor,))
        values, count = np.unique(cells[~np.isnan(cells)], return_counts=True)
        values, labels = values[count >= max(FEW_ROWS, catalogue.veil.min_count)], None
        if factor.expression == ("column", j):
            labels = catalogue.schema.column(j).values(
                values := values[catalogue.veil.is_common(j, values)]
            )
        return [
            (("equal", factor.expression, value), f"{factor.text}={spelt(label)}")
            for value, label in zip(values.tolist(), labels or values.tolist(), strict=True)
        ][1:]

    found = {}
    for term in terms:
        for parts in product(*map(sides, term)):
            expressions, texts = zip(*parts, strict=True)
            found[reduce(lambda a, b: ("multiply", a, b), expressions)] = ":".join(texts)
            if len(found) > _MOST_FUNCTIONS:
                raise ValueError(
                    f"analysis has over {_MOST_FUNCTIONS} coefficients, which is the limit. Pass a "
                    "column of many levels as groups."
                )
    return found


def _products(
    catalogue: Catalogue, plain: dict[Expression, str], others: dict[Expression, str]
) -> Products:
    """Orthonormalise the functions in turn, and keep what is new beyond the plain ones."""
    texts, share = plain | others, catalogue.weight / catalogue.weight.sum()
    values = np.array([computed(expression, catalogue.bases.X) for expression in texts])
    mean = np.nansum(values * share, 1) / (~np.isnan(values) @ share).clip(1e-300)
    values = np.nan_to_num(values - mean[:, None])
    covariance, weights, kept = (values * share) @ values.T, np.empty((0, len(texts))), []
    for k, (expression, text) in enumerate(texts.items()):
        own = np.eye(len(texts))[k] - (weights @ covariance[k]) @ weights
        n_rows = len(share) - np.unique(values[k], return_counts=True)[1].max()
        is_new = (variance := own @ covariance @ own) > _NEW * covariance[k, k]
        if is_new and n_rows >= catalogue.veil.min_count:
            weights = np.vstack([weights, own / variance**0.5])
            kept += [text] * (expression not in plain)
    return Products(tuple(texts), mean, weights[len(weights) - len(kept) :].T, tuple(kept))
