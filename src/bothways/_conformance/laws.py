"""The seven laws, each checked against the graph or against arithmetic on the density."""

import itertools
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp
from sklearn.base import clone

from bothways._conformance.case import N_DRAWS, Case, Graph
from bothways._data.decoding import decode
from bothways._data.schema import Reading
from bothways._generative.estimator import GenerativeClassifier
from bothways._generative.state import GenerativeState
from bothways._scores import of_class, softmax
from bothways.families._dirichlet import DirichletBlock

_SIGMAS = 4.5  # of Monte Carlo error that a correct family may stray by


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
            case.predictive(case.batch.take(np.arange(i))).log_density(X[i, None])[0, y[i], 0]
            for i in range(len(y))
        )
        # A prior worth a million rows has terms that large, and their rounding errors.
        strength = max(block.columns.alpha for block in case.network.blocks)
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
        if state.network.is_conjugate and _is_interior(state):
            assert_allclose(Graph(state, batch).gradient(state.point), 0, atol=1e-4)


def predictive_is_normalised(case: Case) -> None:
    """The predictive is a ratio of evidences, and sums or integrates to 1."""
    X, y, _ = case.batch
    if case.has_evidence:
        rest = case.batch.take(np.arange(1, len(y)))
        ratio = case.log_evidences(case.batch, 1)[0] - case.log_evidences(rest, 1)[0]
        assert_allclose(case.predictive(rest).log_density(X[:1])[0, y[0], 0], ratio, atol=1e-6)
    nothing = np.full(X.shape[1], np.nan)
    for distribution in case.densities():
        for j in case.cuttable:
            assert_allclose(
                case.along(distribution, nothing, j)[1].sum(), 1, rtol=100 * case.tolerance
            )
        for block in case.network.blocks:
            if block.reading == Reading.COUNT:
                words = itertools.combinations_with_replacement(range(len(block.columns)), 2)
                counts = np.array(
                    [np.bincount(pair, minlength=len(block.columns)) for pair in words]
                )
                rows = np.tile(nothing, (len(counts), 1))
                rows[:, block.columns.index] = counts
                assert_allclose(np.exp(distribution.log_density(rows)).sum(), 1, rtol=1e-8)


def statistics_add_up(case: Case) -> None:
    """Merged fits equal the pooled fit, and whole weights equal repeated rows."""
    X, y, weight = case.X, case.y, case.rng.integers(1, 4, len(case.y))
    repeated = case.fit(X.loc[X.index.repeat(weight)], y.repeat(weight))
    _assert_same_probabilities(case, case.fit(X, y, weight), X, repeated)
    if case.network.is_conjugate:
        first = case.rng.random(len(y)) < 0.5
        one, other = (clone(case.model).partial_fit(X[r], y[r]) for r in (first, ~first))
        _assert_same_probabilities(case, one.merge(other), X)


def gaps_are_integrated(case: Case) -> None:
    """A gap equals summing or integrating that cell out."""
    for distribution, j in itertools.product(case.densities(), case.cuttable):
        row = case.batch.X[j].copy()
        total, row[j] = case.along(distribution, row, j)[1].sum(1), np.nan
        assert_allclose(
            np.exp(distribution.log_density(row[None])[0, :, 0]), total, rtol=100 * case.tolerance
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
    for j, name in enumerate(X.columns):
        if case.schema.reading[j] == Reading.REAL:
            X[name] = 1e4 * (X[name] + 100)
        elif case.schema.reading[j] == Reading.CATEGORICAL:
            X[name] = X[name].map(
                {level: f"level {-i}" for i, level in enumerate(X[name].unique())}
            )
    if case.network.is_conjugate:  # a user's prior may treat its columns unequally
        X = X[X.columns[::-1]]
    _assert_same_probabilities(case, case.fit(X.iloc[order], case.y[order]), X)


def _is_interior(state: GenerativeState) -> bool:
    discrete = [block for block in state.network.blocks if isinstance(block, DirichletBlock)]
    return all(b.from_params(b.own(state.point)).min() > 1e-6 for b in discrete if b.dims())


def _assert_same_probabilities(
    case: Case, model: GenerativeClassifier, X: Any, reference: GenerativeClassifier | None = None
) -> None:
    expected = (reference or case.model).predict_proba(case.X)
    assert_allclose(model.predict_proba(X), expected, rtol=0, atol=case.tolerance)


LAWS = (
    graph_is_the_posterior,
    mode_is_stationary,
    predictive_is_normalised,
    statistics_add_up,
    gaps_are_integrated,
    draws_match_the_density,
    presentation_is_irrelevant,
)
