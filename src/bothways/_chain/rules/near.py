"""Finding the rules that only some rows keep. Each becomes a pivot of its target's link."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import gammainc

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.formulas import robust_formulas
from bothways._chain.rules.kinds import ON, SIDES, Formula, Lookup, Pivot
from bothways._chain.rules.lookups import common_entries, near_lookups
from bothways._chain.rules.parsing import read_rule, written_names
from bothways._chain.rules.patterns import FEW_VALUES, log_bar
from bothways._data.census import Census
from bothways._util.arrays import Array

_MOST_ROWS = 4000  # in which formulas and orders are sought
_SOME, _RISE = 0.05, 3  # the share of rows on a pivot, and so many times those a step beside it
_MOST_WRONG, _FAR_FEWER = 0.1, 5  # rows against an order; and times as many that would be by chance


def with_near(rules: Rules, X: Array, census: Census, *, also_exact: bool) -> Rules:
    """Add those that nearly all of some rows keep, or many; `also_exact`, those that all keep.

    X is shuffled, and has the table's own columns. Other rows may break what all of these keep.
    """
    names, few = written_names(rules.schema), X[:_MOST_ROWS]
    for text in robust_formulas(rules, few):
        formula = read_rule(text, rules.amounts)
        if isinstance(formula, Formula) and _heaps_up(formula, rules.amounts, few):
            rules = _with_pivot(rules, text, formula, X, also_exact)
    for found in near_lookups(rules, X):
        lookup = common_entries(found, rules.amounts, census)
        text = f"{names[lookup.key]} -> {names[lookup.target]}"
        rules = _with_pivot(rules, text, lookup, X, also_exact)
    for pair in _pairs(rules, few):
        for other, j in pair, pair[::-1]:
            if not any(
                {other, j} == {*rule.columns} - rules.hidden.keys() for rule in rules.of_kind(Pivot)
            ):
                rules = with_comparison(rules, j, names[other], X, also_exact=also_exact)
    return rules


def with_comparison(
    rules: Rules,
    j: int,
    other: str,
    X: Array,
    *,
    also_exact: bool,
    shown: tuple[str, str] | None = None,
) -> Rules:
    """Add that a column often equals another, or a constant, or that it seldom passes it.

    An order may be `shown` as that of two other columns.
    """
    text = f"{written_names(rules.schema)[j]} == {other}"
    formula, wide = read_rule(text, rules.amounts, is_hidden=True), rules.widened(X)
    assert isinstance(formula, Formula)
    if j not in rules.hidden and _heaps_up(formula, rules.amounts, wide):
        return _with_pivot(rules, text, formula, X, also_exact)
    wide = wide[:_MOST_ROWS] if j in rules.hidden else X[:_MOST_ROWS]
    apart = _errors(formula, rules.amounts, wide)
    if not (side := _order(apart, formula, rules.amounts, wide)):
        return rules
    larger, smaller = (shown or (written_names(rules.schema)[j], other))[::side]
    kept = f"{smaller} <= {larger}", np.mean(side * apart >= 0)
    return _with_pivot(rules, text, formula, X, also_exact, kept)


def _with_pivot(
    rules: Rules,
    text: str,
    rule: Formula | Lookup,
    X: Array,
    also_exact: bool,
    shown: tuple[str, float] | None = None,
) -> Rules:
    j, wide = rule.target, rules.widened(X)
    sides = Pivot(rule, -1).sides(wide, rules.amounts)
    if np.sum(~np.isnan(sides)) < _SOME * len(X):
        return rules
    name, share = shown or (text, np.mean(sides[~np.isnan(sides)] == ON))
    if rules.is_ruled(j) or j in rules.fixed or (share == 1 and not also_exact):
        return rules
    more = rules.hiding(j, {name: sides}, SIDES)
    more = replace(more, near={**more.near, text: (rules.schema.n_columns, float(share))})
    more = more.adding(text, (rule.table, rule.part) if isinstance(rule, Lookup) else None)
    return rules if more.circle else more


def _errors(formula: Formula, amounts: Amounts, X: Array) -> Array:
    """Return how far the target lies from a formula, where both are seen; 0 within its rounding."""
    own = amounts.of_cells(formula.target, X[:, formula.target])
    errors = own - formula.computed(X, amounts)
    errors[np.abs(errors) <= amounts.slack(formula.target, own)] = 0
    return errors[np.isfinite(errors)]


def _shuffled(formula: Formula, amounts: Amounts, X: Array) -> Array:
    X = X[~np.isnan(X[:, formula.columns]).any(1)]
    X[:, formula.target] = np.random.default_rng(0).permutation(X[:, formula.target])
    return _errors(formula, amounts, X)


def _regressed(formula: Formula, j: int, amounts: Amounts, X: Array) -> Array:
    """Return the errors once a column's residuals about its line in the others are shuffled."""
    X = X[~np.isnan(X[:, formula.columns]).any(1)][:_MOST_ROWS]
    others = np.ma.masked_invalid(np.delete(X, [j], 1)[:, : len(X) // 4])
    others = ((others - others.mean(0)) / others.std(0)).filled(0)
    line = others @ np.linalg.lstsq(others, X[:, j] - X[:, j].mean())[0]
    X[:, j] = line + np.random.default_rng(0).permutation(X[:, j] - line)
    return _errors(formula, amounts, X)


def _heaps_up(formula: Formula, amounts: Amounts, X: Array) -> bool:
    """Say whether far more rows lie on a formula than beside it, or than would by chance."""
    X, j = X[~np.isnan(X[:, formula.columns]).any(1)], formula.target
    values, count = np.unique(X[:, j], return_counts=True)
    if len(values) < FEW_VALUES:
        return False
    X = X[X[:, j] != values[count.argmax()]]  # as two columns that are often both 0
    errors, unit = _errors(formula, amounts, X), amounts.unit(j)
    beside = (np.sum((side * errors > 0) & (side * errors < 1.6 * unit)) for side in (-1, 1))
    by_chance = np.sum(_shuffled(formula, amounts, X) == 0)
    return is_a_heap(np.sum(errors == 0), max(*beside, by_chance), len(errors), X.shape[1] ** 2)


def is_a_heap(n_on: Any, n_usual: Any, n_rows: int, n_tried: int) -> bool:
    """Say whether so many rows on one of some values are clearly more than is usual."""
    is_clear = np.log(gammainc(n_on + 1e-9, n_usual + 1) + 1e-300) < log_bar(n_tried)
    return bool(is_clear and n_on >= max(_SOME * n_rows, _RISE * (n_usual + 1)))


def _order(apart: Array, formula: Formula, amounts: Amounts, X: Array) -> int:
    """Return the side of a formula that nearly all rows keep to, up to a sharp edge; or 0.

    An order that the other columns imply is none: a link that reads those keeps it by itself.
    """
    side = 1 if np.sum(apart > 0) > np.sum(apart < 0) else -1
    wrong = -side * apart[side * apart < 0]
    if not 0 < len(wrong) <= _MOST_WRONG * len(apart):
        return 0
    as_near = np.sum((side * apart >= 0) & (side * apart <= np.median(wrong)))
    pair = formula.columns if formula.columns[1:] else ()
    by_chance = min(
        (np.sum(side * _regressed(formula, j, amounts, X) < 0) for j in pair), default=np.inf
    )
    is_clear = np.log(gammainc(min(as_near, by_chance), len(wrong)) + 1e-300) < log_bar(
        X.shape[1] ** 2
    )
    return side * bool(is_clear and min(as_near, by_chance) >= _FAR_FEWER * len(wrong))


def _pairs(rules: Rules, X: Array) -> Iterator[tuple[int, int]]:
    """Yield the numbers of one kind that are often equal or seldom cross, the fuller first."""
    schema, amounts = rules.schema, rules.amounts
    n_values = {j: len(np.unique(X[:, j])) for j in range(X.shape[1]) if schema.has_numbers[j]}
    columns = [j for j, n in n_values.items() if n >= FEW_VALUES]
    columns.sort(key=lambda j: (np.isnan(X[:, j]).sum(), n_values[j], str(schema.named([j]))))
    kind = {j: schema.dates[j].form.noun if j in schema.dates else "" for j in columns}
    held, found = {j: amounts.of_cells(j, X[:, j]) for j in columns}, []
    for a, b in combinations(columns, 2):
        if kind[a] == kind[b] and not rules.are_tied(a, b):
            under, on, over = (np.sum(np.sign(held[b] - held[a]) == side) for side in (-1, 0, 1))
            n, by_chance = under + on + over, np.sign(held[b] - np.roll(held[a], 1))
            n_crossing = np.sum(by_chance == (1 if over < under else -1))
            if on > _SOME * n or 0 < _FAR_FEWER * min(under, over) <= n_crossing:
                found.append((-on, min(under, over) / n, a, b))
    return (pair[2:] for pair in sorted(found))
