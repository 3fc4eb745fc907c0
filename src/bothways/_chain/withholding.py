"""Names that too few subjects hold leave the schema, and are one pooled level."""

from dataclasses import replace
from functools import partial

import numpy as np

from bothways._data.census import Census, holders
from bothways._data.descriptions import WITHHELD
from bothways._data.disguised import are_clock_times, conversion
from bothways._data.fresh import Identifier
from bothways._data.panels import Panels
from bothways._data.schema import Schema
from bothways._util.arrays import Array
from bothways._util.messages import listed

_ABOUT_ONE = 1.5


def count_holders(census: Census, schema: Schema) -> dict[int, Array]:
    """Count the subjects of each level; or of a column of numbers, as one level."""
    return dict(census.count(partial(_codes, schema.sizes, ~schema.empty)))


def _codes(sizes: Array, is_used: Array, X: Array) -> dict[int, tuple[Array, int]]:
    every = np.flatnonzero(is_used).tolist()
    return {j: (X[:, j], sizes[j]) if sizes[j] else (0 * X[:, j], 1) for j in every}


def rare_names(schema: Schema, counts: dict[int, Array], min_count: int) -> dict[int, Array]:
    """Mark them, in each column that has any. True and False are no one's names."""
    named = (j for j in counts.keys() & schema.values.keys() if min_count > 1)
    named = (j for j in named if not all(isinstance(v, bool) for v in schema.levels(j)))
    return {j: counts[j] < min_count for j in sorted(named) if counts[j].min() < min_count}


def pooling(schema: Schema, counts: dict[int, Array], rare: dict[int, Array]) -> Schema:
    """Pool the `rare` names. Among ordered ones, the pool stands where its median did."""
    values = dict(schema.values)
    for j, is_rare in rare.items():
        kept = [level for level, gone in zip(values[j], is_rare, strict=True) if not gone]
        if (held := (counts[j] * is_rare).cumsum())[-1]:
            middle = held.searchsorted(held[-1] / 2) if schema.ordered[j] else len(held)
            kept.insert(np.count_nonzero(~is_rare[:middle]), WITHHELD)
        values[j] = tuple(dict.fromkeys(kept))
    return _with_levels(schema, {j: values[j] for j in rare})


def placeholder(whole: Schema, j: int, census: Census, counts: Array, is_rare: Array) -> Identifier:
    """Describe the names that new rows get for the rare ones, unless those are times."""
    if j not in whole.declared and are_clock_times(whole.values[j]):
        raise ValueError(
            f"Column {listed(whole.named([j]))} holds times of day as text, of which the rare ones "
            f"would be withheld. Convert it with {conversion(whole.values[j], 'time')}."
        )
    is_rare = is_rare & (counts > 0)
    found = Identifier.of_withheld(whole, j, float(counts[is_rare].mean()))
    if not (census.is_whole and isinstance(census.rows, Panels)):
        return found
    cells = census.X[:, j]
    n_rows = holders(cells, np.arange(len(cells)), len(counts))[is_rare].mean()
    n_subjects = len(np.unique(census.subjects[np.isin(cells, np.flatnonzero(is_rare))]))
    if found.repeats < _ABOUT_ONE < n_rows and counts[is_rare].sum() < _ABOUT_ONE * n_subjects:
        return replace(found, depth=census.depth, repeats=1.0)  # each subject has a name of its own
    if not counts[~is_rare].any():  # one level is left, which no longer shows where names vary
        depth = int(census.rows.gathered()[1][j])
        found = replace(found, depth=depth) if depth == len(census.rows.grouping.keys) else found
    return replace(found, repeats=float(n_rows))


def with_presence(schema: Schema, whole: Schema, columns: list[int]) -> Schema:
    """Describe identifiers that have gaps as one level, so that their gaps are like any others."""
    declared = (*schema.declared, *(j for j in columns if j in whole.declared))
    filled = schema.filled | {j: whole.filled.get(j, whole.n_rows) for j in columns}
    schema = replace(schema, declared=declared, filled=filled)
    return _with_levels(schema, dict.fromkeys(columns, (WITHHELD,)))


def _with_levels(schema: Schema, values: dict[int, tuple]) -> Schema:
    low, high, zero_one = schema.low.copy(), schema.high.copy(), schema.zero_one.copy()
    for j, levels in values.items():
        low[j], high[j], zero_one[j] = 0, len(levels) - 1, False
    schema = replace(schema, values=schema.values | values, withheld=(*schema.withheld, *values))
    return replace(schema, low=low, high=high, zero_one=zero_one)
