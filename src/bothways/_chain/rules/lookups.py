"""Finding the columns that another fixes, and withholding the entries that few subjects hold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter
from scipy.special import gammaln, logsumexp

from bothways._chain.rules.amounts import COUNTS, Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.formulas import with_line
from bothways._chain.rules.kinds import Lookup
from bothways._chain.rules.parsing import written_names
from bothways._chain.rules.patterns import FEW_VALUES, log_bar, roundest, varying
from bothways._data.census import Census, holders
from bothways._util.arrays import Array

_REPEATED = 0.25  # share of the rows whose key another row has too; else a lookup is a copy of them
_NEW_KEYS = 0.02  # share of the rows whose number no other row has, where neighbours do not agree
_NEW_RUNS = 0.003  # and share that differ from both neighbours, where they do
_MOST_WRONG, _FAR_FEWER = (
    0.05,
    15,
)  # rows that break a lookup; and times as many that would by chance
_SOME = 0.25  # of the pairs of a key's rows that would differ, which agree where half the rows do
_FEWEST = 3  # rows of a key, among which one can be outvoted


def with_calendar_lookups(rules: Rules, X: Array, count: Array) -> Rules:
    """Add the columns that a part of a date fixes."""
    names, columns = written_names(rules.schema), varying(X)
    for key in sorted({*columns} & {*rules.schema.dates}, key=rules.amounts.unit):
        for part in rules.amounts.calendar_parts(key) if key not in rules.derived else ():
            keys = rules.amounts.part_of(key, X[:, key], part)
            offsets = X - keys[:, None]
            is_line = np.fmax.reduce(offsets) == np.fmin.reduce(offsets)
            is_line &= (count @ ~np.isnan(offsets) >= FEW_VALUES) & rules.schema.has_numbers
            for j in (j for j in columns if is_line[j] and j != key and not rules.is_ruled(j)):
                more = rules.including(f"{names[key]} -> {names[j]}", X)
                rules = more if more.can_derive(X) else rules
            rules = _with_those_fixed(rules, X, count, key, keys, True)
    return rules


def with_lookups(rules: Rules, X: Array, count: Array) -> Rules:
    """Add, for each column that others fix, the one of those that has the fewest values."""
    columns, has_levels, pooled = varying(X), rules.schema.has_levels, rules.schema.pooled
    n_values = {j: len(np.unique(X[:, j])) for j in columns}
    # Of two columns that fix each other, the key is the one that has levels, or fewer gaps.
    for key in sorted(
        columns,
        key=lambda j: (
            n_values[j] - np.isnan(X[:, j]).any(),
            np.isnan(X[:, j]).sum(),
            not has_levels[j],
        ),
    ):
        keys = np.where(_named(pooled.get(key), X[:, key]), X[:, key], np.nan)
        rules = _with_those_fixed(rules, X, count, key, keys, bool(has_levels[key]))
    return rules


def _with_those_fixed(
    rules: Rules, X: Array, count: Array, key: int, keys: Array, has_levels: bool
) -> Rules:
    rows, columns = np.argsort(keys, stable=True)[: np.count_nonzero(~np.isnan(keys))], varying(X)
    if len(rows) < 2:
        return rules
    differs = np.abs(np.diff(X[rows], axis=0)) > 0
    fixed = ~differs[np.diff(keys[rows]) == 0].any(0) & (
        (differs.mean(0) < 1 - _REPEATED) | (count.max() > 1)
    )
    for j in (j for j in columns if fixed[j] and j != key and not rules.is_ruled(j)):
        seen = rows[~np.isnan(X[rows, j])]
        if _log_chance_of_lookup(keys[seen], X[seen, j], count[seen], has_levels) < log_bar(
            len(columns) ** 2
        ):
            if rules.schema.has_numbers[[key, j]].all() and (
                rules := with_line(rules, key, j, X)
            ).is_ruled(j):
                continue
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


def near_lookups(rules: Rules, X: Array) -> Iterator[Lookup]:
    """Yield those that nearly all of some shuffled rows keep or, among many levels, most do."""
    schema, columns, found = rules.schema, varying(X), []
    by_chance = _differing(X)
    for key in (j for j in columns if j not in rules.derived or j in rules.fixed):
        rows = X[_named(schema.pooled.get(key), X[:, key])]
        rows = rows[rows[:, key].argsort(stable=True)]
        is_same = np.diff(rows[:, key]) == 0
        if schema.has_levels[key] and is_same.sum() < _REPEATED * len(rows):
            continue
        differs = _differing(rows, is_same if is_same.mean() > _REPEATED else True)
        is_near = (differs < 2 * _MOST_WRONG) & (_FAR_FEWER * differs / 2 < by_chance)
        is_some = (schema.sizes[: X.shape[1]] > FEW_VALUES) & (differs < (1 - _SOME) * by_chance)
        for j in np.flatnonzero(is_near | is_some & schema.has_levels[key]).tolist():
            if j != key and not rules.is_ruled(j) and (usual := _usual(rules, rows, key, j)):
                found.append((round(differs[j], 2), np.sum(~is_same), key, j, usual))
    return (lookup for *_, lookup in sorted(found))


def _named(pooled: int | None, cells: Array) -> Array:
    return ~np.isnan(cells) & (cells != pooled)


def _differing(X: Array, counted: Array | bool = True) -> Array:
    """Return each column's share of successive rows that differ, among those that show it."""
    steps = np.abs(np.diff(X, axis=0))[np.broadcast_to(counted, max(len(X) - 1, 0))]
    return ((steps > 0).sum(0) + 0.5) / ((steps >= 0).sum(0) + 1)


def _usual(rules: Rules, rows: Array, key: int, j: int) -> Lookup | None:
    """Give each sorted key its commonest value or, if it is a rare number, its stretch's."""
    pairs, schema = pd.DataFrame(rows[:, [key, j]]).dropna(), rules.schema
    votes = pairs.value_counts().reset_index().sort_values(["count", 1], ascending=False)
    keys, values, n_votes = votes.drop_duplicates(0).sort_values(0).to_numpy().T
    n_rows = pairs[0].value_counts().sort_index().to_numpy()
    if schema.has_levels[key]:
        values = np.where((n_rows < _FEWEST) & (n_votes < n_rows), np.nan, values)
        is_told = n_rows >= _FEWEST
    else:
        around = median_filter(values, 2 * _FEWEST - 1, mode="mirror")
        if np.mean(np.repeat(n_rows, n_rows) < _FEWEST) > _NEW_KEYS:
            values = np.where(n_rows < _FEWEST, around, values)
            if np.count_nonzero(np.diff(values)) >= min(2 * len(np.unique(values)), len(keys) / 4):
                return None
        is_told = n_rows > 0
    is_kept = pairs[1].to_numpy() == np.repeat(values, n_rows)
    counted = np.repeat(is_told, n_rows)
    kept, others = is_kept[counted], pairs[1][counted].value_counts().to_numpy()[1:].sum()
    n_wrong, is_many = np.sum(~kept), schema.sizes[j] > FEW_VALUES and schema.has_levels[key]
    is_near = n_wrong <= _MOST_WRONG * len(kept) and _FAR_FEWER * (n_wrong + 1) <= others
    if not (is_near or (is_many and 2 * n_wrong < others)) or 2 * len(kept) < len(pairs):
        return None
    if schema.has_levels[key]:
        every = np.full(schema.sizes[key], np.nan)
        every[keys.astype(int)] = values
        keys, values = np.arange(len(every)), every
    return Lookup(key, j, np.array([keys, values]))


def with_common_entries(rules: Rules, census: Census) -> Rules:
    """Withhold the entries that too few subjects hold. A lookup that was found may then go."""
    tables, kept = list(rules.tables), list(range(len(rules.tables)))
    for k, rule in enumerate(rules.parsed):
        if isinstance(rule, Lookup):
            tables[k] = (table := common_entries(rule, rules.amounts, census).table), rule.part
            if rules.lenient and np.isnan(table[1]).all():
                kept.remove(k)
    return replace(rules, tables=tuple(tables)).only(kept)


def common_entries(lookup: Lookup, amounts: Amounts, census: Census) -> Lookup:
    """Do so for one lookup."""
    (keys, values), entries = lookup.table, partial(_entries, lookup, amounts)
    if census.min_count == 1 or (lookup.is_line and amounts.schema.has_numbers[lookup.target]):
        return lookup
    if not amounts.schema.has_levels[lookup.key]:
        at = entries(census.X)[0][0]
        return replace(
            lookup, table=_common_stretches(lookup, amounts, at, census.subjects, census.min_count)
        )
    is_common = census.count(entries)[0] >= census.min_count
    return replace(lookup, table=np.array([keys, np.where(is_common, values, np.nan)]))


def _entries(lookup: Lookup, amounts: Amounts, X: Array) -> dict[int, tuple[Array, int]]:
    """Locate the entry that each row holds."""
    (keys, values), cells = lookup.table, amounts.part_of(lookup.key, X[:, lookup.key], lookup.part)
    at = keys.searchsorted(cells).clip(0, len(keys) - 1)
    is_held = (keys[at] == cells) & (values[at] == X[:, lookup.target])
    return {0: (np.where(is_held, at, -1), len(keys))}


def _common_stretches(
    lookup: Lookup, amounts: Amounts, at: Array, subjects: Array, min_count: int
) -> Array:
    """Keep the runs of a number's keys that enough subjects lie in, by ends that are no one's."""
    keys, values = lookup.table
    if (is_common := holders(at, subjects, len(keys)) >= min_count).all():
        return lookup.table
    if lookup.part in COUNTS:
        kept = keys[is_common]
        every = np.unique([kept - 1, kept, kept + 1]) if len(kept) else np.zeros(1)
        found = np.full(len(every), np.nan)
        found[every.searchsorted(kept)] = values[is_common]
        return np.array([every, found])
    run = np.cumsum(np.diff(values, prepend=np.nan) != 0) - 1
    run = np.unique(values, return_inverse=True)[1] if lookup.part else run
    is_kept = holders(np.append(run, -1)[at], subjects, len(keys))[run] >= min_count
    values = np.where(is_kept, values, np.nan)
    if lookup.part or not is_kept.any():
        return np.array([keys, values]) if lookup.part else np.array([[0], [np.nan]])
    step, entries = amounts.cell_step(lookup.key), dict[float, float]()
    for i in np.flatnonzero((np.diff(run) > 0) & (is_kept[1:] | is_kept[:-1])).tolist():
        ends = keys[i : i + 2].copy()
        for side, sign in enumerate((1, -1)):
            if not is_common[i + side]:
                ends[side] = sign * roundest(
                    sign * keys[i + side], sign * keys[i : i + 2].mean(), step
                )
        if not is_kept[i : i + 2].all():  # the keys that have no entry begin right beside
            side = int(is_kept[i])
            beside = ends[1 - side] + (2 * side - 1) * (step or 1e-9 * abs(ends[1 - side]) + 1e-300)
            ends[side] = amounts.on_grid(lookup.key, beside)
        entries |= dict(zip(ends, values[i : i + 2], strict=True))
    return np.array(sorted(entries.items()) or [(0, values[0])]).T
