"""Fitting a `Regressor`: one link, on its own."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bothways._data.outcome import Outcome
from bothways._data.rows import Batch, Rows
from bothways._data.schema import Schema
from bothways._inference.diagnostics import check_draws
from bothways._inference.settings import Sampling
from bothways._link.fitting import NEAR, OverRows, Study, find_mode, posterior_mean
from bothways._link.learning import Purpose, learn_number
from bothways._link.likelihood import OfLink
from bothways._link.link import Link
from bothways._link.state import RegressionState
from bothways._regression.catalogue import Catalogue
from bothways._regression.laplace import few_directions
from bothways._regression.search import Effort, Search
from bothways._regression.smoothing import Likelihood
from bothways._regression.terms import Bases


def fit_regression(
    schema: Schema, outcome: Outcome, rows: Rows, sampling: Sampling | None
) -> RegressionState:
    """Learn the constants on a sample of the rows, and then the coefficients on all."""
    study, last = Study.of(rows, schema), schema.n_columns - 1
    study.require_rows("Regressor")
    search = Search(Catalogue(schema, study.X, study.weight), range(last), Effort())
    link, point, laplace, studied, _ = learn_number(
        search, Purpose(), last, study.weight, study.n_seen
    )
    loss: Likelihood
    if study.is_whole:
        point = find_mode(link, studied, point, laplace, NEAR / 10)[0]  # in single precision
        loss = link.likelihood(studied.bases, studied.y, studied.weight)
        mode, laplace = find_mode(link, loss, point, None)
    else:
        loss = OverRows(rows, link, partial(_likelihood, link, study.unit))
        mode, laplace = find_mode(link, loss, point, None, NEAR)
    state = RegressionState(schema, outcome, link, study.unit, "newton", None, mode[None])
    if sampling is None:
        return replace(state, root=laplace.colour(few_directions(len(mode))).astype(np.float32))
    if sampling.nuts is not None:
        return by_nuts(state, rows, sampling)
    sampling = sampling.within(len(mode))
    noise = laplace.colour(sampling.rng().standard_normal((sampling.total, len(mode))))
    points = posterior_mean(link, loss, mode, laplace) + noise
    return replace(state, engine="laplace", sampling=sampling, points=points)


def by_nuts(state: Any, rows: Rows, sampling: Sampling) -> Any:
    """Sample the graph of one link, or of a chain of them."""
    from pymc.model.transform.optimization import freeze_dims_and_data

    from bothways._inference.nuts import sample_nuts

    # With its data frozen, all that follows from them alone is worked out before it compiles.
    draws = sample_nuts(freeze_dims_and_data(state.graph(rows)), sampling, adaptation="low_rank")
    check_draws(draws := draws.without(draws.values.keys() - state.needed_variables()))
    return replace(state.with_posterior(draws, sampling), engine="nuts")


def _likelihood(link: Link, unit: float, batch: Batch) -> OfLink:
    return link.likelihood(Bases(batch.X), batch.X[:, -1], batch.weight / unit)
