"""A table's rules: those that its rows suggest or that the user lists, held against all rows."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.dates import with_differences
from bothways._chain.rules.formulas import with_formulas
from bothways._chain.rules.kinds import Lookup
from bothways._chain.rules.lookups import with_calendar_lookups, with_lookups
from bothways._chain.rules.near import with_near
from bothways._chain.rules.patterns import (
    FEW_VALUES,
    with_bounds,
    with_conditions,
    with_exclusions,
    with_orders,
)
from bothways._data.census import Census
from bothways._data.incomplete import spelt_row
from bothways._data.rows import Batch, HeldRows, Rows, Sums
from bothways._data.schema import Schema
from bothways._data.target import NO_TARGET
from bothways._link.fitting import MOST_ROWS, Study
from bothways._regression.catalogue import Unveiled
from bothways._util.arrays import Array
from bothways._util.messages import listed

type Texts = list[str] | Literal["auto"]


def read_texts(rules: Any) -> Texts:
    """Read the argument `rules`."""
    if isinstance(rules, str) and rules == "auto":
        return "auto"
    if rules is None or (
        isinstance(rules, list | tuple) and all(isinstance(r, str) for r in rules)
    ):
        return list(dict.fromkeys(rules or ()))
    raise TypeError(f"rules must be 'auto', None, or a list of strings; got {rules!r}.")


def found_rules(
    schema: Schema, study: Study, rows: Rows, first: list[str], veil: Unveiled
) -> Rules:
    """Find the rules that every row keeps, and that chance would not."""
    count = np.minimum(study.n_seen, study.weight.clip(1))
    if not schema.has_numbers.any():  # then nothing tells duplicates from rows that are alike
        count = np.maximum(count, (study.weight * study.unit).clip(max=FEW_VALUES))
    rules = with_found(listed_rules(schema, study, rows, first), study.X, count, veil)
    return rules if study.is_whole else kept_by_all(rules, rows)


def with_found(rules: Rules, X: Array, count: Array, veil: Unveiled) -> Rules:
    """Add the rules of every kind, among rows that each `count` for so many."""
    rules = with_calendar_lookups(with_conditions(rules, X, count, veil), X, count)
    rules = with_formulas(rules, X)
    for extend in with_lookups, with_exclusions, with_orders:
        rules = extend(rules, X, count)
    return with_bounds(rules, X, count, veil)


def with_hidden(rules: Rules, X: Array, census: Census, texts: Texts) -> Rules:
    """Add the differences of dates and, unless rules are off, those that only some rows keep."""
    X = X[np.random.default_rng(0).permutation(len(X))[:MOST_ROWS]]
    rules = with_differences(rules, X)
    return with_near(rules, X, census, also_exact=texts == "auto") if texts else rules


def kept_by_all(rules: Rules, rows: Rows) -> Rules:
    """Drop the rules of a sample that other rows break."""
    rules = _with_whole_tables(rules, rows)
    broken = rows.sum(partial(_breaking, rules))
    return rules.only([k for k in range(len(rules.texts)) if k not in broken])


def rules_among(schema: Schema, X: Array, first: list[str]) -> Rules:
    """Find the rules of rows that are at hand."""
    rows = HeldRows.of(X)
    return found_rules(schema, Study.of(rows, schema), rows, first, Unveiled())


def listed_rules(schema: Schema, study: Study, rows: Rows, texts: list[str]) -> Rules:
    """Read the user's rules, and refuse any that a row breaks."""
    return with_listed(Rules(Amounts.of(schema, study.X)), texts, study.X, rows)


def with_listed(rules: Rules, texts: list[str], X: Array, rows: Rows) -> Rules:
    """Add them, with any tables from a sample X of the rows."""
    for text in texts:
        rules = including_listed(rules, text, X)
    rules, schema = _with_whole_tables(rules, rows), rules.schema
    for k, found in (rows.sum(partial(_breaking, rules)) if texts else {}).items():
        row = np.where(
            np.isin(np.arange(schema.n_columns), rules.parsed[k].columns), found["row"][0], np.nan
        )
        raise ValueError(
            f"The rule {rules.texts[k]!r} is broken by {found['count']:,} of the rows, such as one "
            f"with {spelt_row(row, -1, schema, NO_TARGET)}. Mend those rows, or drop the rule."
        )
    return rules


def including_listed(rules: Rules, text: str, X: Array) -> Rules:
    """Add one of the user's rules, unless no column could be derived by it."""
    if (rules := rules.including(text, X)).circle:
        raise ValueError(
            f"rules derive the columns {listed(rules.schema.named(rules.circle))} from each other. "
            f"Drop one, such as {text!r}."
        )
    if isinstance(rule := rules.parsed[-1], Lookup) and not rule.table.size:
        raise ValueError(f"rules holds {text!r}, but no row has both columns.")
    return rules


def _breaking(rules: Rules, batch: Batch) -> Sums:
    marks = enumerate(rules.breaks(batch.X))
    return Sums(
        {k: Sums(count=int(m.sum()), row=[batch.X[m.argmax()]]) for k, m in marks if m.any()}
    )


def _with_whole_tables(rules: Rules, rows: Rows) -> Rules:
    """Learn the lookups of levels from all rows, so that no level lacks its entry."""
    has_levels = rules.schema.has_levels
    lookups = {
        k: r for k, r in enumerate(rules.parsed) if isinstance(r, Lookup) and has_levels[r.key]
    }
    tables = list(rules.tables)
    for k, parts in rows.sum(partial(_tables, lookups, rules.amounts)).items() if lookups else ():
        tables[k] = (table := np.hstack(parts))[:, np.unique(table[0], return_index=True)[1]], None
    return replace(rules, tables=tuple(tables))


def _tables(lookups: dict[int, Lookup], amounts: Amounts, batch: Batch) -> Sums:
    return Sums(
        {k: [Lookup.of(r.key, r.target, batch.X, amounts).table] for k, r in lookups.items()}
    )
