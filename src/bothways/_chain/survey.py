"""Reading a table as it comes, without its identifiers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._chain.identifiers import Identifier, forgetting
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.finding import Texts
from bothways._chain.rules.kinds import Unique
from bothways._chain.rules.parsing import read_rule, written_names
from bothways._data.groups import Grouping
from bothways._data.identifiers import number_identifiers, text_identifiers
from bothways._data.panels import Panels, require_groups
from bothways._data.rows import Reservoir, Rows
from bothways._data.schema import Schema
from bothways._data.subjects import find_grouping, group_identifiers
from bothways._data.support import Kind, Request
from bothways._data.training import Survey
from bothways._data.training_set import training_rows
from bothways._util.messages import listed
from bothways._util.records import field_values

MOST_COLUMNS = 500


@dataclass(frozen=True)
class ChainSurvey(Survey):
    """That of a table whose identifiers are forgotten."""

    identifiers: tuple[Identifier, ...]
    grouping: Grouping

    @property
    def uniqueness(self) -> list[str]:
        """The rules of the identifiers of rows."""
        names = written_names(self.schema)
        return [f"unique({names[i.column]})" for i in self.identifiers if i.depth < 0]


def survey_table(
    sample: Any, request: Request, texts: Texts, groups: Any = None, time: Any = None
) -> tuple[ChainSurvey, Rows]:
    """Survey and encode a table, without the identifiers that are found or that `texts` name."""
    if (width := len(sample.header.dtypes)) > MOST_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, and the limit of a Chain is {MOST_COLUMNS}. Use Density."
        )
    if sample.header.is_sparse:
        raise TypeError("A Chain needs dense data, and X is sparse. Pass X.toarray().")
    grouping = find_grouping(table := sample.part().table, groups, time)
    of_groups = group_identifiers(table, grouping)
    request.kind[[*of_groups]] = Kind.GROUPS
    survey = sample.survey(request)
    whole = survey.schema
    if texts == "auto":
        named = [j for j in text_identifiers(whole) if j not in of_groups]
    else:
        plain = Amounts(whole, np.ones(width, int), np.ones(width, int))
        rules = (read_rule(text, plain) for text in texts if text.lstrip().startswith("unique"))
        named = [rule.target for rule in rules if isinstance(rule, Unique)]
    # Text that never repeats cannot be modelled, whatever the rules.
    text = sorted(
        {
            *of_groups,
            *(j for j in named if whole.has_levels[j]),
            *(j for j in text_identifiers(whole) if j not in whole.declared),
        }
    )
    if text and forgetting(whole, text).empty.all():
        raise ValueError("X holds identifiers alone, so there is nothing to model.")
    survey, rows = training_rows(
        sample, replace(survey, schema=forgetting(whole, text)), False, text
    )
    X = rows.sum(Reservoir.of).batch.X
    numbers = (
        number_identifiers(survey.schema, X) if texts == "auto" else sorted(set(named) - set(text))
    )
    numbers = [j for j in numbers if j != grouping.time]
    if repeated := [j for j in named if texts != "auto" and _repeats(whole, j, X)]:
        raise ValueError(
            f"rules takes column {listed(whole.named(repeated))} for unique, but its values repeat."
        )
    if (schema := forgetting(survey.schema, numbers)).empty.all():
        schema, numbers = survey.schema, []
    identifiers = tuple(
        Identifier.of(whole, j, X[:, j], of_groups.get(j, -1)) for j in sorted([*text, *numbers])
    )
    fields = field_values(replace(survey, schema=schema))
    found = ChainSurvey(**fields, identifiers=identifiers, grouping=grouping)
    if not grouping.keys:
        return found, sample.encode(schema, survey.target)
    require_groups(sample, schema, grouping, whole=True)
    grouping.announce(schema, "copies will hold new groups, under fresh names")
    return found, Panels(sample, schema, grouping)


def _repeats(schema: Schema, j: int, X: Any) -> bool:
    if schema.has_levels[j]:  # as free text may, here and there
        return bool(schema.sizes[j] < schema.filled.get(j, schema.n_rows) / 4)
    values = X[~np.isnan(X[:, j]), j]
    return len(np.unique(values)) < len(values)
