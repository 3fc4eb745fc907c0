"""Finding the rules that are not formulas. Each must be far beyond what shuffled columns keep."""

from collections.abc import Iterator
from functools import partial
from numbers import Real

import numpy as np
from scipy.special import betaln

from bothways._bins.line import PLAIN_BOUNDS
from bothways._chain.rules.book import Rules
from bothways._chain.rules.kinds import Lookup
from bothways._chain.rules.parsing import written_names
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._regression.catalogue import Unveiled
from bothways._util.arrays import Array

_CHANCE = 0.002  # that a table of independent columns gets any rule of one kind
_CROWD, _FEWEST_EXCLUDED = 8, 10  # rows near a bound, and rows that a column does not apply to
_HEAP, _NEAR, FEW_VALUES = 5, 0.05, 12  # rows on a bound; or its distance, as a share of the span
_MEMBER = 1.0  # nats against chance, with which an indicator may join a set
_MOST_LISTED = 12  # levels in a condition


def log_bar(n_tried: float) -> float:
    """Return the log chance that a rule must fall below."""
    return float(np.log(_CHANCE / max(n_tried, 1)))


def spelt_cell(schema: Schema, j: int, cell: float) -> str:
    """Write a value as a rule holds it."""
    value = schema.value(j, cell)
    return repr(value).removesuffix(".0") if isinstance(value, Real) else repr(spelt(value))


def roundest(low: float, high: float, step: float) -> float:
    """Return the number of fewest digits from `low` to under `high`, which differ by some steps."""
    digits = -int(np.log10(max(abs(low), abs(high))) // 1) - 1
    while (
        found := round(np.ceil(low * 10.0**digits - 1e-9) / 10.0**digits, digits)
    ) >= high and digits < 300:
        digits += 1
    return found + 0.0 if not step or abs(found / step - round(found / step)) < 1e-6 else low


def varying(X: Array) -> list[int]:
    """List the columns that have several values."""
    return np.flatnonzero(np.fmax.reduce(X) > np.fmin.reduce(X)).tolist()


def with_conditions(rules: Rules, X: Array, count: Array, veil: Unveiled) -> Rules:
    """Add the conditions outside which a column is always a gap, the widest first."""
    schema, columns, gaps = rules.schema, varying(X), np.isnan(X)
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
                    rules, k, *coded[k], open_rows[~gaps[:, k]], gaps[~gaps[:, k], j], bar, veil
                )
            ]
            tried = (rules.including(f"{names[j]} if {text}", X) for *_, text in sorted(found))
            kept = (r for r in tried if not (r.circle or r.parsed[-1].breaks(X, r.amounts).any()))
            if (more := next(kept, None)) is None or not open_rows @ more.excludes(j, X):
                break
            rules, open_rows = more, count * ~more.excludes(j, X)
    return rules


def _all_gaps(
    rules: Rules,
    k: int,
    values: Array,
    code: Array,
    count: Array,
    is_gap: Array,
    bar: float,
    veil: Unveiled,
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
        is_counted = not (values % 1).any() or len(values) <= FEW_VALUES
        for sign, order in (">", np.arange(len(values))), ("<", np.arange(len(values))[::-1]):
            first = int((filled[order] > 0).argmax())
            outside = total[order[:first]][::-1].cumsum()
            if (first if is_counted else first == 1) and are_beyond_chance(
                outside.take(outside.searchsorted(window), mode="clip"), order[first:]
            ):
                size = outside[-1]
                last = values[order[:first][total[order[:first]] > 0][-1]]
                if not veil.is_common(k, np.array([last]))[0]:
                    way, step = 1 if sign == ">" else -1, rules.amounts.cell_step(k)
                    last = way * roundest(way * last, way * values[order[first]], step) + 0.0
                yield (
                    size,
                    f"== {spell(values[order[1]])}"
                    if len(values) == 2
                    else f"{sign} {spell(last)}",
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
    columns = [j for j in varying(X) if not schema.has_levels[j]]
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
        if not (implied or rules.are_tied(columns[a], columns[b])):
            rules = rules.including(f"{names[columns[a]]} {sign} {names[columns[b]]}", X)
    return rules


def with_exclusions(rules: Rules, X: Array, count: Array) -> Rules:
    """Add the sets of indicators of which a row has one at most, as those of a factor's levels."""
    free = [j for j in varying(X) if rules.is_indicator(j) and not (X[:, j] > 1).any()]
    names, share = written_names(rules.schema), count @ (X == 1) / count.sum()
    free.sort(key=lambda j: (-share[j], names[j]))
    bar = -log_bar(len(free) ** 2)
    while free:
        chosen, is_taken, evidence = [free[0]], X[:, free[0]] == 1, 0.0
        for j in free[1:]:
            nats = -(count @ (X[:, j] == 1)) * np.log1p(-min(share[chosen].sum(), 0.999))
            if nats > _MEMBER and not (X[is_taken, j] == 1).any():
                chosen, is_taken, evidence = (
                    [*chosen, j],
                    is_taken | (X[:, j] == 1),
                    evidence + nats,
                )
        is_found = evidence > bar * len(chosen) ** 0.5 and not rules.are_tied(*chosen)
        if is_found:
            rules = rules.including(" + ".join(names[j] for j in sorted(chosen)) + " <= 1", X)
        free = [j for j in free[1:] if not (is_found and j in chosen)]
    return rules


def with_bounds(rules: Rules, X: Array, count: Array, veil: Unveiled) -> Rules:
    """Add the bounds that values crowd up to: 0, 1 and 100, and any on which many rows lie."""
    schema, names = rules.schema, written_names(rules.schema)
    is_constant = (low := np.fmin.reduce(X)) == np.fmax.reduce(X)
    for j in np.flatnonzero(is_constant & schema.constant & ~schema.has_levels).tolist():
        if count @ ~np.isnan(X[:, j]) >= _HEAP:
            rules = rules.including(f"{names[j]} == {spelt_cell(schema, j, low[j])}", X)
    for j in varying(X):
        if schema.has_levels[j] or j in schema.dates or isinstance(rules.derived.get(j), Lookup):
            continue
        values, which = np.unique(X[seen := ~np.isnan(X[:, j]), j], return_inverse=True)
        rows = np.bincount(which, count[seen])
        for side, sign, end in (
            ((-1, ">=", 0), (1, "<=", -1)) if len(values) > FEW_VALUES or j in rules.derived else ()
        ):
            plain = [
                b
                for b in (PLAIN_BOUNDS.tolist() if side > 0 else [0])
                if side * (b - values[end]) >= 0
                and rows @ (np.abs(values - b) <= _NEAR * np.ptp(values)) >= _CROWD
            ]
            if len(rules.needs.get(j, ())) > 1 and j in rules.derived and side * values[end] <= 0:
                plain.append(0)
            is_heap = rows[end] >= _HEAP and veil.is_common(j, values[[end]])[0]
            if is_heap and j in rules.derived:  # which may be only where its inputs end
                inputs = X[X[:, j] == values[end]][:, rules.derived[j].columns[:-1]]
                is_heap = values[end] in PLAIN_BOUNDS or len(np.unique(inputs, axis=0)) > 1
            if bounds := [values[end]] if is_heap else plain:
                is_strict = bounds[0] == 0 and values[end] != 0
                sign = sign.removesuffix("=") if is_strict else sign
                rules = rules.including(f"{names[j]} {sign} {spelt_cell(schema, j, bounds[0])}", X)
    return rules
