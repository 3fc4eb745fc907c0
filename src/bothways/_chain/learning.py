"""From a surveyed table to a fitted chain."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bothways._chain.analysis import Analysis
from bothways._chain.curvature import curved_column
from bothways._chain.em import Completed
from bothways._chain.fitting import Fit, fit_chain
from bothways._chain.importance import Task
from bothways._chain.order import chain_order
from bothways._chain.products import wanted_terms
from bothways._chain.rules.book import Rules
from bothways._chain.rules.dates import with_calendars
from bothways._chain.rules.finding import Texts, found_rules, listed_rules, with_hidden
from bothways._chain.rules.lookups import with_common_entries
from bothways._chain.state import ChainState
from bothways._chain.survey import ChainSurvey
from bothways._data.fresh import Identifier
from bothways._data.rows import Rows
from bothways._data.schema import Schema
from bothways._inference.settings import Sampling
from bothways._link.fitting import Study, posterior_mean
from bothways._link.regression import by_nuts
from bothways._regression.catalogue import FEW_ROWS
from bothways._regression.laplace import few_directions
from bothways._util.arrays import Array
from bothways._util.messages import listed

_MOST_TERMS, _DIRECTIONS = 2000, 48


def learn_chain(
    survey: ChainSurvey,
    rows: Rows,
    texts: Texts | Rules,
    first: list[int],
    analysis: Analysis | None,
    sampling: Sampling | None,
) -> ChainState:
    """Find the rules and the order, fit the links, and draw any posterior."""
    schema, study = survey.schema, Study.of(rows, survey.schema, _MOST_TERMS)
    study.require_rows("Chain")
    require_values(schema, study.X)
    census, veil = survey.census, survey.veil
    if isinstance(texts, Rules):
        rules = texts
    else:
        if texts == "auto":
            rules = replace(found_rules(schema, study, rows, survey.uniqueness, veil), lenient=True)
        else:
            rules = listed_rules(schema, study, rows, texts)
        rules = with_hidden(with_common_entries(rules, census), census.firsts, census, texts)
    X, first = rules.widened(study.X), [j for j in first if not schema.empty[j]]
    first = analysis.leading(first, chain_order(rules, X, first), schema) if analysis else first
    order = chain_order(rules, X, first, last=(curved := curved_column(rules, X)))
    rules, order = with_calendars(rules, order, veil.coded(X), veil.ends_of_dates(schema, census.X))
    veil = veil.over(rules.amounts, rules.widened(census.X), census.subjects, rules.hidden)
    study = study._replace(X=veil.coded(rules.widened(study.X)))
    fit = fit_chain(
        rules, order, study, rows, veil, wanted_terms(rules, X, order, analysis, curved)
    )
    state = at_mode(fit, survey.identifiers, dict.fromkeys(order, study))
    if sampling is None:
        return state
    if sampling.nuts is not None:
        return by_nuts(state, rows, sampling)
    sampling = sampling.within(sum(point.size for point in state.points))
    task = Task(state.typical, gaps_tell=True)
    completed = dict.fromkeys(order, Completed.of(fit.links, task, study.batch, 0))
    return with_laplace(state, fit, completed, sampling, sampling.rng())


def require_values(schema: Schema, X: Array) -> None:
    """Refuse a column that a sample of the rows does not show."""
    if (unseen := np.flatnonzero(np.isnan(X).all(0) & ~schema.empty)).size:
        raise ValueError(
            f"Column {listed(schema.named(unseen))} has too few values for so many rows. Drop it."
        )


def at_mode(
    fit: Fit, identifiers: tuple[Identifier, ...], studies: Mapping[int, Study]
) -> ChainState:
    """Hold each link's mode. A column's levels are counted in its study."""
    (links, estimates, gaps), schema = fit, fit.links.rules.schema
    counts = {
        j: np.bincount(np.nan_to_num(study.X[:, j] + 1).astype(int), study.n_seen)[1:]
        for j, study in studies.items()
        if schema.has_levels[j]
    }
    each = list(estimates.values())
    return ChainState(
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
        identifiers=identifiers,
        rare=tuple(
            np.flatnonzero(((count := counts.get(j, np.empty(0))) > 0) & (count < FEW_ROWS))
            for j in estimates
        ),
        novelty={
            j: float((np.count_nonzero((count > 0) & (count < 2)) or 0.5) / (count.sum() + 1))
            for j, count in counts.items()
        },
        unit=max((study.unit for study in studies.values()), default=1),
        rules_are_found=links.rules.lenient,
    )


def with_laplace(
    state: ChainState,
    fit: Fit,
    completed: Mapping[int, Completed],
    sampling: Sampling,
    rng: np.random.Generator,
) -> ChainState:
    """Draw from each link's normal approximation, about the mean that its completed rows give."""
    points = []
    for j, (mode, laplace, inflation, *_) in fit.estimates.items():
        noise = laplace.colour(rng.standard_normal((sampling.total, len(mode)))) * inflation
        likelihood = completed[j].likelihood(j, float)
        points.append(posterior_mean(fit.links.linked[j], likelihood, mode, laplace) + noise)
    return replace(state, engine="laplace", sampling=sampling, points=tuple(points), roots=None)
