"""Finding the rules that are not formulas. Each must be far beyond what shuffled columns keep."""

from collections.abc import Iterator
from functools import partial
from numbers import Real

import numpy as np
from scipy.special import betaln, gammaln, logsumexp

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import Lookup
from bothways._chain.rules.parsing import written_names
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._util.arrays import Array

_CHANCE = 0.002  # that a table of independent columns gets any rule of one kind
_REPEATED = 0.25  # share of the rows whose key another row has too; else a lookup is a copy of them
_NEW_KEYS = 0.02  # share of the rows whose number no other row has, where neighbours do not agree
_NEW_RUNS = 0.003  # and share that differ from both neighbours, where they do
_CROWD, _FEWEST_EXCLUDED = 8, 10  # rows near a bound, and rows that a column does not apply to
_HEAP, _NEAR, _FEW_VALUES = 5, 0.05, 12  # rows on a bound; or its distance, as a share of the span
_MOST_LISTED = 12  # levels in a condition


def log_bar(n_tried: float) -> float:
    """Return the log chance that a rule must fall below."""
    return float(np.log(_CHANCE / max(n_tried, 1)))


def spelt_cell(schema: Schema, j: int, cell: float) -> str:
    """Write a value as a rule holds it."""
    value = schema.value(j, cell)
    return repr(value).removesuffix(".0") if isinstance(value, Real) else repr(spelt(value))


def _varying(X: Array) -> list[int]:
    return np.flatnonzero(np.fmax.reduce(X) > np.fmin.reduce(X)).tolist()


def with_lookups(rules: Rules, X: Array, count: Array) -> Rules:
    """Add, for each column that others fix, the one of those that has the fewest values."""
    columns, has_levels = _varying(X), rules.schema.has_levels
    n_values = {j: len(np.unique(X[:, j])) for j in columns}
    for key in columns:
        for part in rules.amounts.calendar_parts(key):
            rules = _with_those_fixed(
                rules, X, count, key, rules.amounts.part_of(key, X[:, key], part), True
            )
    # Of two columns that fix each other, the key is the one that has levels, or fewer gaps.
    for key in sorted(
        columns,
        key=lambda j: (
            n_values[j] - np.isnan(X[:, j]).any(),
            np.isnan(X[:, j]).sum(),
            not has_levels[j],
        ),
    ):
        rules = _with_those_fixed(rules, X, count, key, X[:, key], bool(has_levels[key]))
    return rules


def _with_those_fixed(
    rules: Rules, X: Array, count: Array, key: int, keys: Array, has_levels: bool
) -> Rules:
    rows, columns = np.argsort(keys, stable=True)[: np.count_nonzero(~np.isnan(keys))], _varying(X)
    differs = np.abs(np.diff(X[rows], axis=0)) > 0
    fixed = ~differs[np.diff(keys[rows]) == 0].any(0) & (
        (differs.mean(0) < 1 - _REPEATED) | (count.max() > 1)
    )
    for j in (j for j in columns if fixed[j] and j != key and j not in rules.derived):
        seen = rows[~np.isnan(X[rows, j])]
        if _log_chance_of_lookup(keys[seen], X[seen, j], count[seen], has_levels) < log_bar(
            len(columns) ** 2
        ):
            names = written_names(rules.schema)
            more = rules.including(f"{names[key]} -> {names[j]}", X)
            is_whole = np.isin(keys[rows], keys[seen]).mean() > 0.9 or not has_levels
            rules = more if is_whole and more.can_derive(X) else rules
    return rules


def _log_chance_of_lookup(keys: Array, values: Array, count: Array, has_levels: bool) -> float:
    """Return the log chance that values drawn anew would agree within each of some sorted keys."""
    new_key, new_value = np.diff(keys, prepend=np.nan) != 0, np.diff(values, prepend=np.nan) != 0
    if new_value.sum() < 2 or (new_value & ~new_key).any():
        return 0
    log_share = np.log(np.bincount(np.unique(values, return_inverse=True)[1], count) / count.sum())

    def log_chance(sizes: Array) -> float:
        sizes, n_groups = np.unique(sizes, return_counts=True)
        return float(n_groups @ logsumexp(sizes[:, None] * log_share, 1))

    of_key, of_run = (np.add.reduceat(count, np.flatnonzero(new)) for new in (new_key, new_value))
    alone = of_key[of_key < 2].sum() / count.sum()
    chances = [
        log_chance(of_key) if alone < (1 - 2 * _REPEATED if has_levels else _NEW_KEYS) else 0
    ]
    if (
        not has_levels
        and len(of_run) < _REPEATED * len(of_key)
        and np.sum(of_run < 2) < _NEW_RUNS * count.sum()
    ):
        n, k = len(of_key), len(of_run)
        log_ways_to_cut = gammaln(n) - gammaln(k) - gammaln(n - k + 1)  # n keys into k runs
        chances.append(log_chance(of_run) + log_ways_to_cut)
    return min(chances)


def with_conditions(rules: Rules, X: Array, count: Array) -> Rules:
    """Add the conditions outside which a column is always a gap, the widest first."""
    schema, columns, gaps = rules.schema, _varying(X), np.isnan(X)
    gappy, names = np.flatnonzero(gaps.any(0) & ~gaps.all(0)).tolist(), written_names(schema)
    bar = log_bar(30 * len(gappy) * len(columns))
    coded = {k: np.unique(X[~gaps[:, k], k], return_inverse=True) for k in columns if gappy}
    for j in sorted(gappy, key=lambda j: gaps[:, j].sum()):
        open_rows = count.copy()
        while open_rows @ gaps[:, j] > -bar / np.log(open_rows.sum()):
            found = [
                (-size, len(coded[k][0]), gaps[:, k].sum(), f"{names[k]} {text}")
                for k in columns
                if k != j
                for size, text in _all_gaps(
                    rules, k, *coded[k], open_rows[~gaps[:, k]], gaps[~gaps[:, k], j], bar
                )
            ]
            tried = (rules.including(f"{names[j]} if {text}", X) for *_, text in sorted(found))
            kept = (r for r in tried if not (r.circle or r.parsed[-1].breaks(X, r.amounts).any()))
            if (more := next(kept, None)) is None or not open_rows @ more.excludes(j, X):
                break
            rules, open_rows = more, count * ~more.excludes(j, X)
    return rules


def _all_gaps(
    rules: Rules, k: int, values: Array, code: Array, count: Array, is_gap: Array, bar: float
) -> Iterator[tuple[float, str]]:
    """Yield the rows of some values of column k that are all gaps, and what leaves those out.

    They are held against their gappiest neighbours: gaps that only grow likelier make no rule.
    """
    total, filled = (np.bincount(code, w, len(values)) for w in (count, count * ~is_gap))
    if not filled.any():
        return
    window = max(total.sum() / 20, 30)  # rows on each side of a threshold

    def are_beyond_chance(size: float, rest: Array) -> bool:
        near = rest[: total[rest].cumsum().searchsorted(window) + 1]
        beside = (
            (total[rows].sum() - filled[rows].sum() + 1, filled[rows].sum() + 1)
            for rows in (near, rest)
        )
        return size >= _FEWEST_EXCLUDED and all(
            betaln(gaps + size, seen) - betaln(gaps, seen) < bar for gaps, seen in beside
        )

    spell = partial(spelt_cell, rules.schema, k)
    if not rules.schema.has_levels[k]:
        # A cut through a measured number is likelier to be why cells are missing.
        is_counted = not (values % 1).any() or len(values) <= _FEW_VALUES
        for sign, order in (">", np.arange(len(values))), ("<", np.arange(len(values))[::-1]):
            first = int((filled[order] > 0).argmax())
            outside = total[order[:first]][::-1].cumsum()
            if (first if is_counted else first == 1) and are_beyond_chance(
                outside.take(outside.searchsorted(window), mode="clip"), order[first:]
            ):
                size = outside[-1]
                last = order[:first][total[order[:first]] > 0][-1]
                yield (
                    size,
                    f"== {spell(values[order[1]])}"
                    if len(values) == 2
                    else f"{sign} {spell(values[last])}",
                )
        return
    rest = np.flatnonzero(filled)
    rest = rest[np.argsort(filled[rest] / total[rest], stable=True)]
    empty = [
        v for v in np.flatnonzero((total > 0) & (filled == 0)) if are_beyond_chance(total[v], rest)
    ]
    others = np.setdiff1d(np.arange(len(values)), empty)
    sign, shown = ("==", others) if len(others) < len(empty) + 1 else ("!=", np.array(empty, int))
    if empty and len(shown) <= _MOST_LISTED:
        levels = ", ".join(map(spell, values[shown]))
        yield (
            total[empty].sum(),
            f"{sign} {levels}"
            if len(shown) == 1
            else f"{'in' if sign == '==' else 'not in'} [{levels}]",
        )


def with_orders(rules: Rules, X: Array, count: Array) -> Rules:
    """Add the orders between columns of one kind that shuffled rows would often break."""
    amounts = rules.amounts
    schema = rules.schema
    names = written_names(rules.schema)
    columns = [j for j in _varying(X) if not schema.has_levels[j]]
    kind = {j: schema.dates[j].form.noun if j in schema.dates else "" for j in columns}
    A = np.array([amounts.of_cells(j, X[:, j]) for j in columns]).reshape(len(columns), len(X))
    found, bar = {}, log_bar(len(columns) ** 2)
    for a, j in enumerate(columns):
        for b in np.flatnonzero(~(A[a] > A).any(1)).tolist():
            seen = ~np.isnan(A[a] + A[b])
            if a == b or kind[j] != kind[columns[b]] or not seen.any():
                continue
            low, high, weight = A[a, seen], A[b, seen], count[seen]
            # The chance that a shuffle keeps it: each low value, largest first, finds a high one.
            every = np.argsort(-low, stable=True)
            by_high, taken = np.argsort(-high, stable=True), weight[every].cumsum() - weight[every]
            fitting = weight[by_high].cumsum()[
                (-high[by_high]).searchsorted(-low[every], "right") - 1
            ]
            share = ((fitting - taken) / (weight.sum() - taken)).clip(1e-9, 1)
            if weight[every] @ np.log(share) < bar and (low < high).any():
                apart, unit = high - low, max(amounts.unit(j), amounts.unit(columns[b]))
                found[a, b] = (
                    "<" if apart.min() > 0 and weight @ (apart < 1.5 * unit) > -bar else "<="
                )
    whole = ~np.isnan(A).any(1)
    for (a, b), sign in found.items():
        implied = sign == "<=" and any(
            (a, c) in found and (c, b) in found for c in np.flatnonzero(whole).tolist()
        )
        if not (implied or _is_idle(rules, columns[a], columns[b])):
            rules = rules.including(f"{names[columns[a]]} {sign} {names[columns[b]]}", X)
    return rules


def _is_idle(rules: Rules, *pair: int) -> bool:
    """Say whether one column alone is what the other is derived from, or both have one key."""
    sources = [tuple(rules.derived[j].columns[:-1]) if j in rules.derived else (j,) for j in pair]
    return sources[0] == sources[1] and len(sources[0]) == 1


def with_bounds(rules: Rules, X: Array, count: Array) -> Rules:
    """Add the bounds that values crowd up to: 0, 1 and 100, and any on which many rows lie."""
    schema, names = rules.schema, written_names(rules.schema)
    for j in np.flatnonzero(
        schema.constant & ~schema.has_levels & (count @ ~np.isnan(X) >= _HEAP)
    ).tolist():
        rules = rules.including(f"{names[j]} == {spelt_cell(schema, j, schema.low[j])}", X)
    for j in _varying(X):
        if schema.has_levels[j] or j in schema.dates or isinstance(rules.derived.get(j), Lookup):
            continue
        values, which = np.unique(X[seen := ~np.isnan(X[:, j]), j], return_inverse=True)
        rows = np.bincount(which, count[seen])
        for side, sign, end in (
            ((-1, ">=", 0), (1, "<=", -1))
            if len(values) > _FEW_VALUES or j in rules.derived
            else ()
        ):
            plain = [
                b
                for b in (PLAIN_BOUNDS.tolist() if side > 0 else [0])
                if side * (b - values[end]) >= 0
                and rows @ (np.abs(values - b) <= _NEAR * np.ptp(values)) >= _CROWD
            ]
            if len(rules.needs.get(j, ())) > 1 and j in rules.derived and side * values[end] <= 0:
                plain.append(0)
            if bounds := [values[end]] if rows[end] >= _HEAP else plain:
                is_strict = bounds[0] == 0 and values[end] != 0
                sign = sign.removesuffix("=") if is_strict else sign
                rules = rules.including(f"{names[j]} {sign} {spelt_cell(schema, j, bounds[0])}", X)
    return rules
