"""Fitting a `Regressor`: one link, on its own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from bothways._data.censoring import EXACT
from bothways._data.outcome import OutcomeSurvey
from bothways._data.rows import Batch, HeldRows, Rows
from bothways._data.schema import Schema
from bothways._data.support import Kind
from bothways._inference.diagnostics import check_draws
from bothways._inference.settings import Sampling
from bothways._link.censored_learning import learn_censored
from bothways._link.components import VarianceComponents
from bothways._link.fitting import MOST_ROWS, NEAR, OverRows, Study, find_mode, posterior_draws
from bothways._link.learning import Learnt, Purpose, learn_number
from bothways._link.likelihood import OfLink
from bothways._link.link import Link
from bothways._link.rate_learning import excess_variance, learn_rate, with_new_levels
from bothways._link.seen import Seen
from bothways._link.state import RegressionState
from bothways._regression.catalogue import Catalogue
from bothways._regression.groups import GroupEffects
from bothways._regression.laplace import few_directions
from bothways._regression.search import Effort, Search
from bothways._regression.smoothing import Likelihood
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, level_codes

_FEWEST_GROUPS = 500  # that are studied, where there are more rows than a study takes
# A step of so many standard errors is the last, as it leaves a fifth of itself. It gains at most so
# many nats for each row that tells, and a Hessian serves while the fit gains so many.
_LAST_STEP, _LAST_GAIN, _STALE = 0.75, 5e-4, 0.02
# Rate ratios are read as a GLM has them: lines are hardly shrunken, and curves need odds of 20.
_OF_RATES = Effort(least_line=1.5, bar=3)


def fit_regression(survey: OutcomeSurvey, rows: Rows, sampling: Sampling | None) -> RegressionState:
    """Learn the constants on a sample of the rows, and then the coefficients on all."""
    schema, groups, seen = survey.joined, survey.groups, Seen.of(survey, rows)
    study = _study_of_groups(rows, schema, groups) if groups else Study.of(rows, schema)
    study.require_rows("Regressor")
    if seen.n_censored and study.side is None:  # it has missed so few
        study = study._replace(side=np.zeros(len(study.X), int))
    learnt = _learn(survey, study, seen.margin(rows, study), _effects(schema, rows, groups))
    (link, point, laplace, studied, _), has_exposure = learnt, survey.roles.exposure is not None
    link, excess = seen.within_follow_up(link), excess_variance(learnt) if has_exposure else 1
    loss: Likelihood
    if study.is_whole:
        point = find_mode(link, studied, point, laplace, NEAR / 10)[0]  # in single precision
        loss = link.likelihood(studied.bases, studied.y, studied.weight / excess, side=studied.side)
        mode, laplace = find_mode(link, loss, point, None)
    else:
        of_block = partial(_likelihood, link, study.unit * excess)
        loss = OverRows(rows, link, of_block, MOST_ROWS / schema.n_rows)
        mode, laplace = find_mode(link, loss, point, None, *_tolerances(link, study, schema.n_rows))
    known = schema, survey.outcome, link, study.unit * excess, "newton", None, mode[None]
    state = RegressionState(*known, n_censored=seen.n_censored)
    if sampling is None:
        # Standard errors rest on the core, which thus gets directions of its own beside groups.
        n_core = link.n_cells + link.predictor.n_core if groups else 0
        directions = block_diag(few_directions(n_core), few_directions(len(mode) - n_core))
        state = replace(state, root=laplace.colour(directions).astype(np.float32))
    elif sampling.nuts is not None:
        state = by_nuts(state, rows, sampling)
    else:
        sampling = sampling.within(len(mode))
        points = posterior_draws(link, loss, mode, laplace, sampling)
        state = replace(state, engine="laplace", sampling=sampling, points=points)
        if groups:
            parts, rng = VarianceComponents(link, schema), sampling.rng().spawn(1)[0]
            state = replace(state, ratios=parts.drawn(laplace, mode, len(points), rng))
    return replace(state, link=with_new_levels(link, state.points)) if has_exposure else state


def _learn(
    survey: OutcomeSurvey, study: Study, margin: Study, effects: tuple[GroupEffects, ...]
) -> Learnt:
    schema, roles, last = survey.joined, survey.roles, survey.joined.n_columns - 1
    study = study.with_censored_apart()
    columns = np.flatnonzero(schema.kind[:last] != Kind.GROUPS).tolist()
    least_line = _least_line(study, effects[0]) if effects else 0
    search = Search(
        catalogue := Catalogue(schema, study.X, study.weight),
        [j for j in columns if j not in roles.columns],
        Effort(least_line=least_line) if roles.exposure is None else _OF_RATES,
        groups=effects,
        monotone=catalogue.monotone(roles.signs),
    )
    if roles.exposure is not None:
        return learn_rate(search, roles.exposure, study.X[:, last], study.weight)
    if study.side is not None:
        return learn_censored(search, last, study, margin)
    return learn_number(search, Purpose(), last, study.weight, study.n_seen)


def _tolerances(link: Link, study: Study, n_rows: int) -> tuple[float, float]:
    """Spare visits to all rows, as far as many of them tell: those with an uncommon, exact y."""
    is_exact = np.ones(len(study.X), bool) if study.side is None else study.side == EXACT
    weight = np.bincount(np.unique(study.X[:, -1], return_inverse=True)[1], study.weight * is_exact)
    n_telling = n_rows * (weight.sum() - weight.max()) / study.weight.sum()
    most = _LAST_STEP**2 * (link.n_cells + link.predictor.n_core)
    return max(min(2 * _LAST_GAIN * n_telling, most), NEAR), max(_STALE * n_telling, 1)


def _effects(schema: Schema, rows: Rows, groups: Sequence[int]) -> tuple[GroupEffects, ...]:
    """List the groups that any row is in, the innermost first."""
    found = []
    for depth in range(len(groups), 0, -1):
        term = GroupEffects.of(schema, groups[:depth])
        keys = np.unique(np.hstack(rows.sum(partial(_keys, term))))
        found.append(replace(term, marked=keys[keys >= 0]))
    return tuple(found)


def _keys(term: GroupEffects, batch: Batch) -> list[Array]:
    return [np.unique(term.keys(batch.X))]


def _least_line(study: Study, inner: GroupEffects) -> float:
    """Shrink no line that is about as large as y's own spread: a mixed model is read for these."""
    y, group = study.X[:, -1], inner.places(study.X) + 1
    errors = y - (np.bincount(group, y) / (count := np.bincount(group)).clip(1))[group]
    within = errors @ errors / max(len(y) - np.count_nonzero(count), 1)
    return 2 * np.sqrt(y.var() / within if within > 1e-6 * y.var() else 1)


def _study_of_groups(rows: Rows, schema: Schema, groups: Sequence[int]) -> Study:
    """Take whole groups, as single rows of each could not tell their spread from the noise."""
    size = schema.sizes[groups[0]]
    share = max(MOST_ROWS / schema.n_rows, _FEWEST_GROUPS / size)
    if share >= 1:
        return Study.of(rows, schema, groups=groups)
    is_kept = np.random.default_rng(0).random(size + 1) < share
    parts = rows.sum(lambda batch: [batch.take(is_kept[level_codes(batch.X[:, groups[0]])])])
    kept = HeldRows(Batch(*map(np.concatenate, zip(*parts, strict=True))))
    return Study.of(kept, schema, groups=groups)._replace(is_whole=False)


def by_nuts(state: Any, rows: Rows, sampling: Sampling) -> Any:
    """Sample the graph of one link, or of a chain of them."""
    from bothways._inference.nuts import sample_nuts

    draws = sample_nuts(state.graph(rows), sampling, adaptation="low_rank")
    check_draws(draws := draws.without(draws.values.keys() - state.needed_variables()))
    return state.with_posterior(draws, sampling, "nuts")


def _likelihood(link: Link, unit: float, batch: Batch) -> OfLink:
    return link.likelihood(
        Bases(batch.X), batch.X[:, -1], batch.weight / unit, None, np.float32, batch.y
    )
