"""The laws, each checked against the graph or against arithmetic on the density."""

import itertools
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from sklearn.base import clone

from bothways._conformance.case import N_DRAWS, Case, Graph
from bothways._core.distribution import NoTailError
from bothways._core.shortcuts import Trait
from bothways._data.decoding import decode
from bothways._data.region import Allowed, Spans, holds
from bothways._data.rows import HeldRows
from bothways._data.support import Kind
from bothways._estimators.generative import GenerativeClassifier
from bothways._generative.mode import find_mode
from bothways._generative.state import GenerativeState
from bothways._util.scores import log_softmax, of_class, softmax

_SIGMAS = 4.5  # of Monte Carlo error that a correct family may stray by
_NEAR_THE_MODE = 0.05  # nats: no parameter is then a third of a standard deviation away


def graph_is_the_posterior(case: Case) -> None:
    """The graph's log density is the closed-form log posterior plus the log evidence."""
    for batch in (case.batch, case.incomplete):
        expected = batch.weight @ of_class(case.state.at_point.log_density(batch.X)[0], batch.y)
        assert_allclose(
            Graph(case.state, batch).log_likelihood(case.state.point), expected, rtol=1e-10
        )
    if case.has_evidence:
        X, y, _ = case.batch
        chain_rule = sum(
            case.posterior(case.batch.take(np.arange(i)))
            .predictive()
            .log_density(X[i, None])[0, y[i], 0]
            for i in range(len(y))
        )
        # A prior worth a million rows has terms that large, and their rounding errors.
        strength = np.nanmax([factor.columns.first_alpha for factor in case.factors])
        assert_allclose(
            case.log_evidences(case.batch, 3), chain_rule, rtol=0, atol=1e-8 + 1e-12 * strength
        )


def mode_is_stationary(case: Case) -> None:
    """The graph's gradient is zero at the mode."""
    if case.state.sampling is not None:
        return
    X, y, weight = case.incomplete
    labels = np.array([*case.model.classes_, None], object)[y]
    gappy = case.fit(decode(X, case.schema), labels, weight)._state
    # The general route checks its own gradient, and `fit` has raised if that failed.
    for state, batch in [(case.state, case.batch), (gappy, case.incomplete)]:
        if case.factors.are_conjugate and _is_interior(state):
            point, factors, graph = state.point, state.network.factors, Graph(state, batch)
            if factors.having(Trait.EXCHANGEABLE):  # its EM stops before the last digits converge
                point = find_mode(factors, HeldRows(batch), start=point)[0]
                short = graph.log_density(point) - graph.log_density(state.point)
                assert short < _NEAR_THE_MODE, f"The fit lies {short:.2g} nats below its mode."
            assert_allclose(graph.gradient(point), 0, atol=1e-4)


def predictive_is_normalised(case: Case) -> None:
    """The predictive is a ratio of evidences, and sums or integrates to 1."""
    X, y, _ = case.batch
    if case.has_evidence:
        rest = case.batch.take(np.arange(1, len(y)))
        ratio = case.log_evidences(case.batch, 1)[0] - case.log_evidences(rest, 1)[0]
        assert_allclose(
            case.posterior(rest).predictive().log_density(X[:1])[0, y[0], 0], ratio, atol=1e-6
        )
    nothing = np.full(X.shape[1], np.nan)
    for distribution in case.densities():
        for j in case.cuttable:
            assert_allclose(
                case.along(distribution, nothing, j)[1].sum(), 1, rtol=case.sum_tolerance(j)
            )
        for factor in case.factors:
            if factor.family.support.kind == "amounts":
                words = itertools.combinations_with_replacement(range(len(factor.columns)), 2)
                counts = np.array(
                    [np.bincount(pair, minlength=len(factor.columns)) for pair in words]
                )
                rows = np.tile(nothing, (len(counts), 1))
                rows[:, factor.columns.index] = counts
                assert_allclose(np.exp(distribution.log_density(rows)).sum(), 1, rtol=1e-8)


def statistics_add_up(case: Case) -> None:
    """Merged fits equal the pooled fit, and whole weights equal repeated rows."""
    X, y, weight = case.X, case.y, case.rng.integers(1, 4, len(case.y))
    repeated = case.fit(X.loc[X.index.repeat(weight)], y.repeat(weight))
    _assert_same_probabilities(case, case.fit(X, y, weight), X, repeated)
    if case.state.is_closed and case.factors.need_a_sample:  # the first batch sets the bins
        parts = (
            clone(case.model)
            .partial_fit(X, y)
            .partial_fit(X[:20], y[:20])
            .partial_fit(X[20:], y[20:])
        )
        _assert_same_probabilities(case, parts, X, case.model.merge(case.model))
    elif case.state.is_closed:
        first = case.rng.random(len(y)) < 0.5
        one, other = (clone(case.model).partial_fit(X[r], y[r]) for r in (first, ~first))
        _assert_same_probabilities(case, one.merge(other), X)


def gaps_are_integrated(case: Case) -> None:
    """A gap equals summing or integrating that cell out."""
    for distribution, j in itertools.product(case.densities(), case.cuttable):
        row = case.row_for(j)
        total, row[j] = case.along(distribution, row, j)[1].sum(1), np.nan
        assert_allclose(
            np.exp(distribution.log_density(row[None])[0, :, 0]), total, rtol=case.sum_tolerance(j)
        )


def draws_match_the_density(case: Case) -> None:
    """Draws agree with the density, and with the graph's own forward draws."""
    distribution, (X, y, _) = case.state.at_point, case.drawn
    scores, error = distribution.log_density(X)[0], _SIGMAS * 0.5 / np.sqrt(N_DRAWS)
    probability = softmax(scores)
    surprise = (np.arange(len(scores))[:, None] == y) - probability
    assert_allclose([surprise.mean(1), (surprise * probability).mean(1)], 0, atol=error)
    for j in case.cuttable:  # one cell, given the rest of its row
        row, k = case.batch.X[0].copy(), case.batch.y[0]
        (values, mass), row[j] = case.along(distribution, row, j), np.nan
        cells = np.sort(
            distribution.draw(np.tile(row, (N_DRAWS, 1)), np.full(N_DRAWS, k), case.rng)[:, j]
        )
        below = cells.searchsorted(values, side="right") / N_DRAWS
        assert_allclose(below, mass[k].cumsum() / mass[k].sum(), atol=error)

    forward, labels = Graph(case.state, case.batch).forward(case.state.point, 40)
    ours = np.column_stack([X, y, of_class(scores, y)])
    theirs = np.column_stack(
        [forward, labels, of_class(distribution.log_density(forward)[0], labels)]
    )
    varying = np.flatnonzero(
        np.append(~case.schema.constant, [True, not case.schema.constant.any()])
    )
    assert ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue[varying].min() > 1e-5, (
        "The graph draws other rows."
    )


def presentation_is_irrelevant(case: Case) -> None:
    """Row order, column order, level names, units and offsets change no probability."""
    X, order = case.X.copy(), case.rng.permutation(len(case.y))
    schema = case.schema
    for j, name in enumerate(X.columns):
        unbounded = np.isinf([schema.lower[j], schema.upper[j]]).all()
        if unbounded and (schema.kind[j] == Kind.REAL or name in getattr(case.model, "bins_", ())):
            X[name] = 1e4 * (X[name] + 100)
        elif j in schema.values and schema.kind[j] != Kind.BINARY:
            X[name] = X[name].map(
                {level: f"level {-i}" for i, level in enumerate(X[name].unique())}
            )
    if case.factors.are_conjugate:  # a user's prior may treat its columns unequally
        X = X[X.columns[::-1]]
    _assert_same_probabilities(case, case.fit(X.iloc[order], case.y[order]), X)


def posterior_draws_match_its_density(case: Case) -> None:
    """Posterior draws and the posterior mean agree with the posterior's density."""
    if not case.has_evidence:
        return
    posterior = case.posterior(case.batch)
    draws = posterior.draw(N_DRAWS, case.rng)
    for name, mean in posterior.mean().items():
        error = _SIGMAS * draws[name].std(0) / np.sqrt(N_DRAWS) + 1e-9 * np.abs(mean[0])
        assert (np.abs(draws[name].mean(0) - mean[0]) <= error).all(), f"The mean of {name} is off."
    # Under draws from one density, its ratio to any other has an expectation of 1. Rows that
    # count a little more, or less, make densities that tell draws too wide from too narrow.
    points = [{name: v[i, None] for name, v in draws.items()} for i in range(N_DRAWS // 6)]
    densities = np.array([posterior.log_density(point) for point in points])
    step = 1 / np.sqrt(2 * sum(value[0].size for value in draws.values()))
    for weight in (1 - step / 2, 1 + step):
        other = case.posterior(case.batch._replace(weight=case.batch.weight * weight))
        ratio = np.exp([other.log_density(point) for point in points] - densities)
        assert abs(ratio.mean() - 1) <= _SIGMAS * ratio.std() / np.sqrt(len(ratio)) + 1e-9, (
            "The draws have another density."
        )


def leaving_out_is_refitting(case: Case) -> None:
    """Leave-one-out equals a refit without the row, under the same prior."""
    if not case.has_evidence:
        return
    batch = case.batch._replace(weight=case.incomplete.weight)
    if (scores := case.posterior(batch).left_out(batch)) is not None:
        for i in range(0, len(batch.y), 7):
            refit = case.posterior(batch.take(np.arange(len(batch.y)) != i)).predictive()
            expected = log_softmax(refit.log_density(batch.X[i, None])[0])
            assert_allclose(log_softmax(scores[:, i, None]), expected, rtol=0, atol=1e-7)


def shortcuts_match_the_density(case: Case) -> None:
    """Imputed means, the terms of `explain` and the class scores agree with the density."""
    for distribution in case.densities():
        for X in (case.batch.X, case.incomplete.X):
            expected = softmax(distribution.log_density(X))
            assert_allclose(softmax(distribution.discriminants(X)), expected, rtol=0, atol=1e-8)
            assert_allclose(softmax(distribution.terms(X).sum(-1)), expected, rtol=0, atol=1e-8)
        for j in (j for j in case.cuttable if not case.schema.has_levels[j]):
            row = case.row_for(j)
            (values, mass), row[j] = case.along(distribution, row, j), np.nan
            mass = mass / mass.sum(1, keepdims=True)
            mean = mass @ values
            sd = np.sqrt((mass * (values - mean[:, None]) ** 2).sum(1))
            found = case.class_means(distribution, row)[:, j]
            # Where PyMC has no formula for a mean, it is that of a few thousand draws.
            assert_allclose((found - mean) / sd, 0, atol=case.sum_tolerance(j))


def ranges_add_up_the_density(case: Case) -> None:
    """The mass of a range or set is the sum or integral of the density, point masses included."""
    for distribution, j in itertools.product(case.densities(), case.cuttable):
        row = case.row_for(j)
        (values, mass), row[j] = case.along(distribution, row, j), np.nan
        first, last = values.searchsorted(
            np.quantile(case.batch.X[:, j], [0.3, 0.8], method="lower") - 1e-9
        )
        inside = (first <= np.arange(len(values))) & (np.arange(len(values)) <= last)
        allowed: Allowed = inside
        if not case.schema.has_levels[j]:
            ends = values[[first, last]]
            if np.ptp(np.diff(values)) > 1e-6:  # each point stands for the stretch around it
                ends = (ends + values[[first - 1, last + 1]]) / 2
            allowed = Spans(ends[:1], ends[1:])
        try:
            part = distribution.restricted({j: allowed}, len(row))
            found = np.exp(part.log_density(row[None])[0, :, 0])
        except NoTailError:
            continue
        assert_allclose(found, mass @ inside, rtol=case.sum_tolerance(j))
        if not case.schema.has_levels[j]:
            mean, spread = mass @ (values * inside) / found, case.batch.X[:, j].std()
            assert_allclose(
                case.class_means(part, row)[:, j], mean, atol=case.sum_tolerance(j) * spread
            )
        if distribution is case.state.at_point:
            cells = part.draw(np.tile(row, (N_DRAWS, 1)), np.zeros(N_DRAWS, int), case.rng)[:, j]
            below = np.sort(cells).searchsorted(values, side="right") / N_DRAWS
            assert holds(allowed, cells).all(), "A draw lies outside its range."
            assert_allclose(
                below, (mass[0] * inside).cumsum() / found[0], atol=_SIGMAS / 2 / N_DRAWS**0.5
            )


def _is_interior(state: GenerativeState) -> bool:
    """Say whether a prior keeps the mode off the bounds of probabilities and rates, or data do."""
    flat = state.network.features.where(
        lambda f: f.columns.first_alpha == 0 and f.family.support.kind != "real"
    )
    values = [value for factor in flat for value in factor.params(state.point).values()]
    return all(np.minimum(np.abs(v), np.abs(1 - v)).min() > 1e-6 for v in values)


def _assert_same_probabilities(
    case: Case, model: GenerativeClassifier, X: Any, reference: GenerativeClassifier | None = None
) -> None:
    expected = (reference or case.model).predict_proba(case.X)
    tolerance = (
        1e-4 if case.factors.having(Trait.EXCHANGEABLE) else case.tolerance
    )  # EM stops where it may
    assert_allclose(model.predict_proba(X), expected, rtol=0, atol=tolerance)


LAWS = (
    graph_is_the_posterior,
    mode_is_stationary,
    predictive_is_normalised,
    statistics_add_up,
    gaps_are_integrated,
    draws_match_the_density,
    presentation_is_irrelevant,
    posterior_draws_match_its_density,
    leaving_out_is_refitting,
    shortcuts_match_the_density,
    ranges_add_up_the_density,
)
