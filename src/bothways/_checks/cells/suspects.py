"""Rules that a few wrong rows would hide from the exact search."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.expressions import Comparison, evaluate
from bothways._chain.rules.finding import including_listed, rules_among
from bothways._chain.rules.kinds import Check, Formula, Lookup, Rule, values_in
from bothways._chain.rules.parsing import read_rule
from bothways._data.census import holders
from bothways._data.groups import Nesting
from bothways._data.schema import Schema
from bothways._util.arrays import Array

_MOST_WRONG = 0.05  # share of the rows
_SUBSETS = {60: 12, 200: 6, 600: 2}  # so many of each size; some are likely to hold no wrong row
_FAR_FEWER = 15  # rows break a rule than would by chance, or than lie as near on its other side
_EDGE = 8  # times as far lie ten times as many rows, if they are about even up to an order
_NEAR = 2  # times the largest error that rounding explains
_SET_APART, _FEWEST_APART = 0.45, 5  # mean rank in another column, from the middle; and of rows


def nearly_kept(
    schema: Schema, X: Array, first: list[str], subject: Array, rng: np.random.Generator
) -> Rules:
    """Set aside the rows that break what small subsets keep, and search the rest."""
    suspects, judged = np.zeros(len(X), bool), set[str]()
    for size in (size for size, count in _SUBSETS.items() for _ in range(count)):
        subset = rng.choice(len(X), min(size, 2 * len(X) // 3), replace=False)
        rules = rules_among(schema, X[subset], [])
        for text, rule in zip(rules.texts, rules.parsed, strict=True):
            if text not in judged and not isinstance(rule, Lookup):
                judged.add(text)
                suspects |= _wrong_rows(rule, rules.amounts, X)
    amounts = Amounts.of(schema, X[~suspects])
    for key, target in _near_lookups(X):
        lookup = Lookup.of(key, target, X[~dissenters(X, key, target)], amounts)
        suspects |= _wrong_rows(lookup, amounts, X)
    rules = as_most_keep(amounts, X, rules_among(schema, X[~suspects], first).texts)

    def stands(rule: Rule, marks: Array) -> bool:
        if isinstance(rule, Lookup) and marks.any() and _names_subjects(X[:, rule.key], subject):
            return False
        return bool(not marks.any() or _wrong_rows(rule, amounts, X).any())

    return rules.only(np.flatnonzero([*map(stands, rules.parsed, rules.breaks(X))]).tolist())


def _names_subjects(cells: Array, subject: Array) -> bool:
    """Say whether most values repeat within a subject alone: they fix the rest by accident."""
    codes = pd.factorize(cells)[0]
    return bool(np.mean(holders(codes, subject) < np.minimum(np.bincount(codes + 1)[1:], 2)) > 0.5)


def as_most_keep(amounts: Amounts, X: Array, texts: Iterable[str]) -> Rules:
    """Read rules that some rows may break. A lookup goes by each key's majority."""
    rules = Rules(amounts)
    for text in texts:
        rule = read_rule(text, rules.amounts)
        usual = X[~dissenters(X, rule.key, rule.target)] if isinstance(rule, Lookup) else X
        rules = including_listed(rules, text, usual)
    return rules


def dissenters(X: Array, key: int, target: int) -> Array:
    """Mark the rows whose target is not the commonest beside their key."""
    return np.abs(_usual(X, key, target) - X[:, target]) > 0


def _usual(X: Array, key: int, target: int) -> Array:
    pairs = pd.DataFrame(X[:, [key, target]])
    usual = pairs.value_counts().reset_index().drop_duplicates(0).set_index(0)[1]
    return pairs[0].map(usual).to_numpy(float)


def odd_in_groups(X: Array, nesting: Nesting) -> Iterator[tuple[int, int, Array]]:
    """Yield each depth and column that nearly all groups have one value of.

    With it comes the group's value, in the rows that have another. A change that lasts is no error.
    """
    left = set(range(X.shape[1]))
    for depth, j in product(range(nesting.depth), range(X.shape[1])):
        pairs = np.column_stack([nesting.codes(depth), cells := X[:, j]])
        marks, usual = dissenters(pairs, 0, 1), _usual(pairs, 0, 1)
        pairs[:, 1] = np.random.default_rng(0).permutation(cells)
        n_usual, n_odd = dissenters(pairs, 0, 1).sum(), marks.sum()
        if j in left and _FAR_FEWER * n_odd < n_usual and n_odd <= _MOST_WRONG * len(X):
            left.remove(j)
            comes_back = (nesting.follows & (np.roll(cells, 1) == usual)) & np.roll(
                nesting.follows & (cells == usual), -1
            )
            lasts = nesting.follows.any() and n_odd >= _FEWEST_APART and not comes_back[marks].any()
            if n_odd and not lasts:
                yield depth, j, np.where(marks, usual, np.nan)


def _near_lookups(X: Array) -> Iterator[tuple[int, int]]:
    by_chance = (np.abs(np.diff(np.random.default_rng(0).permutation(X), axis=0)) > 0).mean(0)
    for key in range(X.shape[1]):
        steps = np.abs(np.diff(X[X[:, key].argsort(stable=True)], axis=0))
        if (same := steps[:, key] == 0).mean() > 0.25:
            differs = (steps[same] > 0).mean(0)  # twice for each wrong row
            found = (differs > 0) & (_FAR_FEWER * differs / 2 < by_chance)
            yield from ((key, target) for target in np.flatnonzero(found).tolist())


def _wrong_rows(rule: Rule, amounts: Amounts, X: Array) -> Array:
    """Mark the rows that break a rule, unless they show that it is none."""
    marks = rule.breaks(X, amounts)
    if not _are_haphazard(marks, X, rule.columns):
        return marks & False
    match rule:
        case Check([Comparison(right=float() as bound)]) if bound not in PLAIN_BOUNDS:
            usual = 0  # a heap at the end of some rows need be no end of others
        case Check([Comparison(left, sign, right)]) if sign != "==":
            values = values_in(X, amounts)
            apart = np.abs(evaluate(left, values) - evaluate(right, values))
            usual = np.sum(~marks & (apart < np.median(apart[marks]) + 1e-12 * (len(sign) == 1)))
            usual *= not rule.columns[1:] or _reach_an_edge(apart[~marks], amounts, rule.columns)
        case Check():
            usual = 0
        case Formula() if _are_near_misses(rule, amounts, X, marks):
            usual = 0
        case Lookup() if _lie_near_cuts(rule, amounts, X, marks):
            usual = 0
        case _:
            shuffled = np.random.default_rng(0).permuted(X, axis=0)
            usual = rule.breaks(shuffled, amounts).sum()
    return marks & (usual >= _FAR_FEWER * marks.sum())


def _reach_an_edge(apart: Array, amounts: Amounts, columns: list[int]) -> bool:
    """Say whether rows go right up to an order. If they thin out first, it may be an accident."""
    nearest, near = np.nanquantile(apart, [0.02, 0.2]) - min(map(amounts.unit, columns))
    return bool(nearest <= near / _EDGE or all(j in amounts.schema.dates for j in columns))


def _are_near_misses(formula: Formula, amounts: Amounts, X: Array, marks: Array) -> bool:
    """Say whether a formula's errors go on past its slack, as those of an approximation do."""
    values = values_in(X, amounts)
    error = np.abs(formula.solved(formula.target, values) - values(formula.target))
    near = error[marks] < _NEAR * np.fmax.reduce(error[~marks], initial=0)
    return bool(near.mean() > 0.2)


def _lie_near_cuts(lookup: Lookup, amounts: Amounts, X: Array, marks: Array) -> bool:
    """Say whether a number's stretches of one value merely overlap, as those of classes do."""
    keys, values = lookup.table
    steps = np.flatnonzero(np.diff(values))
    if amounts.schema.has_levels[lookup.key] or lookup.part or not 0 < 2 * len(steps) < len(keys):
        return False
    ordered = np.sort(X[~np.isnan(X[:, lookup.key]), lookup.key])
    cuts = ordered.searchsorted(keys[steps], "right")
    own = sum(ordered.searchsorted(X[marks, lookup.key], side) for side in ("left", "right")) / 2
    near = np.abs(np.subtract.outer(own, cuts)).min(1) < len(ordered) / (4 * len(steps) + 4)
    return bool(near.mean() > 0.6)


def _are_haphazard(marks: Array, X: Array, columns: list[int]) -> bool:
    """Say whether marked rows are few, and no kind that another column sets apart."""
    if not 0 < marks.sum() <= _MOST_WRONG * len(X):
        return False
    ranks = pd.DataFrame(np.delete(X, columns, 1)).rank(pct=True)[marks]
    return not (((ranks.mean() - 0.5).abs() > _SET_APART) & (ranks.count() >= _FEWEST_APART)).any()
