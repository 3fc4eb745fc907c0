"""From a table as it comes to a fitted chain."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bothways._chain.fitting import RARE, fit_chain
from bothways._chain.identifiers import Identifier, forgetting, number_identifiers, text_identifiers
from bothways._chain.order import chain_order
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.book import Rules
from bothways._chain.rules.finding import found_rules, listed_rules
from bothways._chain.rules.kinds import Unique
from bothways._chain.rules.parsing import read_rule, written_names
from bothways._chain.state import ChainState
from bothways._data.review import training_rows
from bothways._data.rows import Reservoir, Rows
from bothways._data.schema import Schema
from bothways._data.support import Request
from bothways._data.training import Survey
from bothways._inference.diagnostics import check_draws
from bothways._inference.settings import Sampling
from bothways._link.fitting import Study
from bothways._regression.laplace import few_directions
from bothways._util.messages import listed
from bothways._util.records import field_values

MOST_COLUMNS, _MOST_TERMS, _FEWEST_ROWS = 500, 2000, 5
_DIRECTIONS = 48


@dataclass(frozen=True)
class ChainSurvey(Survey):
    """That of a table whose identifiers are forgotten."""

    identifiers: tuple[Identifier, ...]

    @property
    def uniqueness(self) -> list[str]:
        """The rules of the identifiers."""
        return [f"unique({written_names(self.schema)[i.column]})" for i in self.identifiers]


def read_table(sample: Any, request: Request, texts: list[str] | None) -> tuple[ChainSurvey, Rows]:
    """Survey and encode a table, without the identifiers that are found or that `texts` name."""
    if (width := len(sample.header.dtypes)) > MOST_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, and the limit of a Chain is {MOST_COLUMNS}. Use Density."
        )
    if sample.header.is_sparse:
        raise TypeError("A Chain needs dense data, and X is sparse. Pass X.toarray().")
    survey = sample.survey(request)
    whole = survey.schema
    if texts is None:
        named = text_identifiers(whole)
    else:
        plain = Amounts(whole, *np.ones((2, width), int))
        rules = (read_rule(text, plain) for text in texts if text.lstrip().startswith("unique"))
        named = [rule.target for rule in rules if isinstance(rule, Unique)]
    # Text that never repeats cannot be modelled, whatever the rules.
    text = sorted(
        {
            *(j for j in named if whole.sizes[j]),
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
        number_identifiers(survey.schema, X) if texts is None else sorted(set(named) - set(text))
    )
    if repeated := [j for j in named if texts is not None and _repeats(whole, j, X)]:
        raise ValueError(
            f"rules takes column {listed(whole.named(repeated))} for unique, but its values repeat."
        )
    if (schema := forgetting(survey.schema, numbers)).empty.all():
        schema, numbers = survey.schema, []
    identifiers = tuple(Identifier.of(whole, j, X[:, j]) for j in sorted([*text, *numbers]))
    found = ChainSurvey(**field_values(replace(survey, schema=schema)), identifiers=identifiers)
    return found, sample.encode(schema, survey.target)


def _repeats(schema: Schema, j: int, X: Any) -> bool:
    if schema.sizes[j]:  # as free text may, here and there
        return bool(schema.sizes[j] < schema.filled.get(j, schema.n_rows) / 4)
    values = X[~np.isnan(X[:, j]), j]
    return len(np.unique(values)) < len(values)


def learn_chain(
    survey: ChainSurvey,
    rows: Rows,
    texts: list[str] | Rules | None,
    first: list[int],
    sampling: Sampling | None,
) -> ChainState:
    """Find the rules and the order, fit the links, and draw any posterior."""
    schema, study = survey.schema, Study.of(rows, survey.schema, _MOST_TERMS)
    if study.n_seen.sum() < _FEWEST_ROWS:
        raise ValueError(
            f"A Chain needs {_FEWEST_ROWS} rows or more; got n_samples={len(study.X)}."
        )
    if (unseen := np.flatnonzero(np.isnan(study.X).all(0) & ~schema.empty)).size:
        raise ValueError(
            f"Column {listed(schema.named(unseen))} has too few values for so many rows. Drop it."
        )
    if isinstance(texts, Rules):
        rules = texts
    elif texts is None:
        rules = found_rules(schema, study, rows, survey.uniqueness)
    else:
        rules = listed_rules(schema, study, rows, texts)
    links, estimates, gaps = fit_chain(
        rules, chain_order(rules, study.X, [j for j in first if not schema.empty[j]]), study, rows
    )
    counts = {
        j: np.bincount(np.nan_to_num(study.X[:, j] + 1).astype(int), study.n_seen)[1:]
        for j in links.order
        if schema.sizes[j]
    }
    each = list(estimates.values())
    state = ChainState(
        links,
        "newton",
        None,
        points=tuple(e.point[None] for e in each),
        roots=tuple(
            (e.laplace.colour(few_directions(len(e.point), _DIRECTIONS)) * e.inflation).astype(
                np.float32
            )
            for e in each
        ),
        strengths=np.array([e.strength for e in each]),
        given=tuple(np.array(e.given, int) for e in each),
        gaps=gaps,
        identifiers=survey.identifiers,
        rare=tuple(
            np.flatnonzero(((count := counts.get(j, np.empty(0))) > 0) & (count < RARE))
            for j in estimates
        ),
        novelty={
            j: float((np.count_nonzero((count > 0) & (count < 2)) or 0.5) / (count.sum() + 1))
            for j, count in counts.items()
        },
        unit=study.unit,
    )
    if sampling is None:
        return state
    if sampling.nuts is not None:
        from bothways._inference.nuts import sample_nuts

        check_draws(draws := sample_nuts(state.graph(rows), sampling, adaptation="low_rank"))
        return replace(state.with_posterior(draws, sampling), engine="nuts")
    sampling, rng = sampling.within(sum(len(e.point) for e in each)), sampling.rng()
    noise = (
        e.laplace.colour(rng.standard_normal((sampling.total, len(e.point)))) * e.inflation
        for e in each
    )
    points = tuple(e.point + own for e, own in zip(each, noise, strict=True))
    return replace(state, engine="laplace", sampling=sampling, points=points, roots=None)
