"""Reading a table as it comes, without its identifiers and without what few subjects hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.finding import Texts
from bothways._chain.rules.kinds import Unique
from bothways._chain.rules.parsing import read_rule, written_names
from bothways._chain.veil import Veil
from bothways._chain.withholding import (
    count_holders,
    placeholder,
    pooling,
    rare_names,
    with_presence,
)
from bothways._data.census import Census
from bothways._data.fresh import Identifier, forgetting
from bothways._data.groups import Grouping
from bothways._data.identifiers import (
    NEARLY_ALL,
    Keys,
    number_identifiers,
    text_identifiers,
)
from bothways._data.panels import Panels, require_groups
from bothways._data.rows import Reservoir, Rows
from bothways._data.schema import Schema
from bothways._data.subjects import find_grouping, group_identifiers, is_auto
from bothways._data.support import Kind, Request
from bothways._data.table import UserTable, as_coded
from bothways._data.training import Survey
from bothways._data.training_set import training_rows
from bothways._regression.catalogue import FEW_ROWS
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn
from bothways._util.records import field_values

MOST_COLUMNS = 500


@dataclass(frozen=True)
class ChainSurvey(Survey):
    """That of a table whose identifiers are forgotten, and whose rare values are withheld."""

    identifiers: tuple[Identifier, ...]
    grouping: Grouping
    census: Census
    veil: Veil

    @property
    def keys(self) -> list[int]:
        """The columns that name the rows."""
        of_rows = (i.column for i in self.identifiers if i.depth < 0 and not i.repeats)
        return [j for j in of_rows if not self.schema.has_numbers[j]]

    @property
    def uniqueness(self) -> list[str]:
        """Their rules."""
        names = written_names(self.schema)
        return [f"unique({names[j]})" for j in self.keys]


def survey_table(
    sample: Any, request: Request, texts: Texts, groups: Any, time: Any, min_count: int
) -> tuple[ChainSurvey, Rows]:
    """Survey and encode a table, without the identifiers that are found or that `texts` name."""
    if (width := len(sample.header.dtypes)) > MOST_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, and the limit of a Chain is {MOST_COLUMNS}. Use Density."
        )
    if sample.header.is_sparse:
        raise TypeError("A Chain needs dense data, and X is sparse. Pass X.toarray().")
    grouping = find_grouping(table := sample.part().table, groups, time)
    of_groups = group_identifiers(
        table, grouping, max(min_count, FEW_ROWS) if min_count > 1 else np.inf
    )
    request.kind[[*of_groups]] = Kind.GROUPS
    whole = (survey := sample.survey(request)).schema
    survey, identifiers = _without_identifiers(sample, survey, table, texts, of_groups, grouping)
    if grouping.keys:
        require_groups(sample, survey.schema, grouping, whole=True)
        grouping.announce(survey.schema, "copies will hold new groups, under fresh names")

    def encoded(schema: Schema) -> Rows:
        if grouping.keys:
            return Panels(sample, schema, grouping)
        return sample.encode(schema, survey.target)

    census = Census.of(
        encoded(survey.schema), survey.schema, min_count, has_repeats=is_auto(groups)
    )
    counts = count_holders(census, survey.schema)
    schema = _without_scarce(survey.schema, census, counts, min_count)
    schema = pooling(schema, counts, rare := rare_names(schema, counts, min_count))
    placeholders = [placeholder(whole, j, census, counts[j], rare[j]) for j in schema.pooled]
    gappy = [i.column for i in identifiers if i.gap_share and i.column not in grouping.names]
    schema = with_presence(schema, whole, gappy)
    if schema.withheld or schema.empty.sum() > survey.schema.empty.sum():
        census = Census.of(encoded(schema), schema, min_count, has_repeats=is_auto(groups))
        counts = count_holders(census, schema)
    veil = Veil({j: n >= min_count for j, n in counts.items() if schema.sizes[j]}, {}, min_count)
    veil = veil.over(Amounts.of(schema, census.X), census.X, census.subjects, range(width))
    census = replace(census, rows=encoded(schema := veil.described(schema)))
    found = ChainSurvey(
        **field_values(replace(survey, schema=schema)),
        identifiers=(*identifiers, *placeholders),
        grouping=grouping,
        census=census,
        veil=veil,
    )
    return found, census.rows


def _without_identifiers(
    sample: Any,
    survey: Survey,
    table: UserTable,
    texts: Texts,
    of_groups: dict[int, int],
    grouping: Grouping,
) -> tuple[Survey, list[Identifier]]:
    """Check the table, and forget the columns that only name its rows or its groups."""
    whole, named = survey.schema, _listed_as_unique(survey.schema, texts)
    # Text that never repeats cannot be modelled, whatever the rules.
    varied = [j for j in text_identifiers(whole) if texts == "auto" or j not in whole.declared]
    text = {
        j
        for j in varied
        if np.bincount(as_coded(table.column(j)).codes + 1)[1:].max(initial=0) < FEW_ROWS
    }
    text = text | {*of_groups} | {j for j in named if whole.has_levels[j]}
    if (schema := forgetting(whole, sorted(text))).empty.all() and text:
        raise ValueError("X holds identifiers alone, so there is nothing to model.")
    survey, rows = training_rows(sample, replace(survey, schema=schema), False, {*text, *varied})
    X = rows.sum(Reservoir.of).batch.X
    keys = (
        number_identifiers(survey.schema, X)
        if texts == "auto"
        else Keys(sorted(named - text), [], [])
    )
    keys = Keys(*([j for j in columns if j != grouping.time] for columns in keys))
    if repeated := [j for j in sorted(named) if _repeats(whole, j, X)]:
        raise ValueError(
            f"rules takes column {listed(whole.named(repeated))} for unique, but its values repeat."
        )
    if (schema := forgetting(survey.schema, keys.forgotten)).empty.all():
        schema, keys = survey.schema, Keys([], [], [])
    if texts == "auto":
        keys.announce(schema)
    every = sorted([*text, *keys.forgotten, *keys.renumbered])
    identifiers = [Identifier.of(whole, j, X[:, j], of_groups.get(j, -1)) for j in every]
    return replace(survey, schema=schema), identifiers


def _listed_as_unique(schema: Schema, texts: Texts) -> set[int]:
    plain = Amounts(schema, *np.ones((2, schema.n_columns), int))
    unique = [] if texts == "auto" else [t for t in texts if t.lstrip().startswith("unique")]
    return {r.target for r in (read_rule(t, plain) for t in unique) if isinstance(r, Unique)}


def _repeats(schema: Schema, j: int, X: Any) -> bool:
    if schema.has_levels[j]:  # as free text may, here and there
        return bool(schema.sizes[j] < schema.filled.get(j, schema.n_rows) / 4)
    values = X[~np.isnan(X[:, j]), j]
    return len(np.unique(values)) < NEARLY_ALL * len(values)


def _without_scarce(
    schema: Schema, census: Census, counts: dict[int, Array], min_count: int
) -> Schema:
    """Forget the numbers of a column that too few subjects have at all."""
    scarce = [j for j, n in counts.items() if schema.has_numbers[j] and n[0] < min_count]
    if (n := len(census.firsts)) < min_count or (schema := forgetting(schema, scarce)).empty.all():
        raise ValueError(
            f"A Chain needs {min_count} rows or more of each column, from as many subjects; got "
            f"n_samples={n}. It withholds what fewer hold: to model those, pass min_count=1."
        )
    if scarce:
        warn(
            f"Column {listed(schema.named(scarce))} has values for fewer than {min_count} "
            "subjects, so it is withheld and stays empty. To model it, lower min_count."
        )
    return schema
