"""Squares and products that imputations must keep: an analysis' own, and those that rows show."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement, product

import numpy as np

from bothways._chain.analysis import Analysis, Factor, Product
from bothways._chain.curvature import curve_of, scores_of
from bothways._chain.rules.book import Rules
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._regression.catalogue import FEW_ROWS, Catalogue
from bothways._regression.search import Search
from bothways._regression.terms import Expression, Products, columns_of, computed
from bothways._util.arrays import Array

type Wanted = Mapping[int, list[Product]]  # of each outcome

_FEWEST_ROWS, _ROWS_A_TERM = 40, 5
_MOST_FUNCTIONS, _NEW = 300, 1e-9  # of a link; and the share of its variance that one must add


def wanted_terms(
    rules: Rules, X: Array, order: Sequence[int], analysis: Analysis | None, curved: int | None
) -> Wanted:
    """List the terms of any analysis, and the clear products of any curved column."""
    wanted = {analysis.outcome: analysis.terms} if analysis else {}
    if curved is not None:
        pairs = curve_of(scores_of(rules, X), curved, order[: order.index(curved)]).pairs
        found = [tuple(factor_of(rules.schema, k) for k in pair) for pair in pairs]
        wanted[curved] = wanted.get(curved, []) + found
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
