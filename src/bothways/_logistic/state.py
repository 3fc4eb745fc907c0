"""A fitted logistic regression: draws of its coefficients, or their mode."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bothways._core.distribution import Predictive
from bothways._data.rows import Batch, HeldRows, Reweighted, Rows
from bothways._data.schema import Schema
from bothways._inference.draws import Draws
from bothways._inference.fitted import GraphClassifier
from bothways._inference.settings import Sampling
from bothways._logistic.model import STANDARD, Logit
from bothways._logistic.objective import Objective
from bothways._queries.contrasts import MeanPrediction
from bothways._util.arrays import (
    WORK_CELLS,
    Array,
    Matrix,
    Params,
    along_draws,
    by_row_blocks,
    dense,
    dot_rows,
    has_gaps,
    row_blocks,
)
from bothways._util.messages import listed
from bothways._util.records import record
from bothways._util.scores import beside_zeros, log_mean_exp, log_softmax, log_sum_exp, softmax

_NODES = 4096


def log_odds_ratios(model: Logit, coef: Array) -> Array:
    """Contrast coefficients with the first class and level: (draws, classes - 1, terms)."""
    coef = model.design.with_trends(coef[:, None] if model.is_binary else coef[:, 1:] - coef[:, :1])
    reported, against = model.design.contrasts()
    return coef[..., reported] - coef[..., against] * (against >= 0)


def date_units(schema: Schema) -> str:
    """State what the coefficient of each date or duration is per."""
    return ", ".join(f"{schema.named([j])[0]} in {c.unit_name}" for j, c in schema.dates.items())


class Scores(Predictive):
    """Class scores at each draw of the coefficients."""

    def __init__(self, model: Logit, values: Params, seed: int | None = None) -> None:
        coef, design = values["coef"], model.design
        self.model, self.coef = model, along_draws(coef.reshape(len(coef), -1, coef.shape[-1]))
        intercept = values.get("intercept", np.zeros(coef.shape[:-1]))
        self.intercept, self._seed = along_draws(intercept.reshape(len(coef), -1, 1)), seed
        self._group_sd = values.get("group_sd", np.empty((len(coef), 0)))
        self._to_classes = np.ones((1, 1)) if model.is_binary else model.basis
        self.cells_per_row = max(len(coef) * len(model.classes), design.cells_per_row)

    @cached_property
    def _unseen(self) -> Array:
        """The score (draws, classes, columns) of a new level: the average, or a group's draw."""
        design, flat = self.model.design, self.coef.reshape(-1, self.coef.shape[-1])
        indicators = np.flatnonzero(design.level >= 0)
        average = (flat[:, indicators] * design.mean[indicators]) @ design.owners[indicators]
        average = average.reshape(*self.coef.shape[:2], -1)
        if self._seed is not None and design.groups:
            shape = len(average), self.model.shape[0], len(design.groups)
            noise = np.random.default_rng([self._seed, 1]).standard_normal(shape)
            average[..., design.groups] = self._to_classes @ noise * self._group_sd[:, None]
        return average

    def log_odds(self, X: Matrix) -> Array:
        """Return the log-odds of two classes, or else every class's score."""
        scores = dot_rows(self.coef, (design := self.model.design)(X))
        scores += self.intercept
        if design.has_levels and (design.smoothed or has_gaps(X)):
            scores += dot_rows(self._unseen, design.is_new(X) * 1.0)
        return scores

    def discriminants(self, X: Matrix) -> Array:
        return self.for_every_class(self.log_odds(X))

    def over_new_groups(self, X: Array) -> Array:
        """Return log P(y | x), averaged over the draws and the effects of unseen groups."""
        sd = np.sqrt(self._group_sd**2 @ np.isnan(X[:, self.model.design.groups]).T)
        nodes, log_weight = self._effects
        effects = (nodes @ self._to_classes.T)[..., None] * sd[:, None, None]
        scores = (self.log_odds(X)[:, None] + effects).reshape(-1, *effects.shape[2:])
        scores = log_softmax(self.for_every_class(scores))
        return log_sum_exp(scores + log_weight.reshape(-1, 1, 1), 0)

    @cached_property
    def _effects(self) -> tuple[Array, Array]:
        """Standard normal nodes (draws, nodes, contrasts), with their log weights."""
        n_draws, n_contrasts = len(self.coef), self.model.shape[0]
        if n_draws == n_contrasts == 1:
            nodes = np.linspace(-7, 7, 113)
            return nodes[None, :, None], log_softmax(-(nodes[:, None] ** 2) / 2)
        each = max(_NODES // n_draws, 4)
        points = qmc.Halton(n_contrasts, rng=0).random(n_draws * each)
        return ndtri(points).reshape(n_draws, each, -1), np.full(len(points), -np.log(len(points)))

    def log_density(self, X: Matrix) -> Array:
        return log_softmax(self.discriminants(X))

    def for_every_class(self, scores: Array) -> Array:
        """Give the first of two classes its scores of zero."""
        return beside_zeros(scores) if self.model.is_binary else scores


@record
class LogisticState(GraphClassifier):
    """Coefficients, with the standard errors of the log odds ratios after a MAP fit."""

    model: Logit
    engine: str
    sampling: Sampling | None
    stored: Draws
    standard_errors: Array | None = None
    n_steps: int = 0
    root: Array | None = None  # of the covariance of points: (directions, contrasts, `root_terms`)
    root_terms: Array | None = None

    likelihood_name = "y"

    @cached_property
    def point(self) -> Scores:
        """The scores at the mode or the posterior mean."""
        return Scores(self.model, self.stored.mean())

    @cached_property
    def _scorer(self) -> Scores:
        return Scores(self.model, self.stored.values)

    def scorer(self, X: object = None) -> Scores:
        assert self.sampling is not None
        return Scores(self.model, self.stored.values, self.sampling.seed)

    def draws(self) -> Draws:
        public, standard = self.parameters(), self.model.standardised(self.stored.values)
        return replace(
            public, values=public.values | standard, dims=self.model.dims() | public.dims
        )

    def parameters(self) -> Draws:
        coords = self.model.coords() | self.stored.coords
        return replace(self.stored, coords=coords).without(STANDARD)

    @property
    def cells_per_row(self) -> float:
        return self.point.cells_per_row

    def scores(self, X: Matrix) -> Array:
        if self.sampling is None:
            scores = self.point.discriminants(X)[0]
        else:
            scores = by_row_blocks(self._log_predictive, X, 16 * self._scorer.cells_per_row)
        if (groups := self.model.design.groups) and (new := np.isnan(X[:, groups]).any(1)).any():
            cells = 8 * max(self._scorer.cells_per_row, _NODES // 16 * len(scores) ** 2)
            scores[:, new] = by_row_blocks(self._scorer.over_new_groups, X[new], cells)
        return scores

    def _log_predictive(self, X: Matrix) -> Array:
        scores = self._scorer.discriminants(X)
        probability = softmax(scores).mean(0)
        return (
            np.log(probability) if probability.min() > 1e-290 else log_mean_exp(log_softmax(scores))
        )

    def average(self, X: Array, weight: Array) -> MeanPrediction:
        mean = (probability := softmax(self.scores(X))) @ weight
        if self.sampling is not None:
            over_draws = (
                softmax(self.scorer().discriminants(X[rows])) @ weight[rows]
                for rows in row_blocks(len(X), self._scorer.cells_per_row, WORK_CELLS)
            )
            return MeanPrediction(mean, sum(over_draws, np.zeros(1)), True)
        if self.root is None:
            return MeanPrediction(mean, np.full((1, len(mean)), np.nan), False)
        objective = Objective(self.model, HeldRows(Batch(X, np.zeros(len(X), int), weight)))
        deviation = self.model.basis[..., None] - self.model.basis.T @ probability
        gradients = objective.pulled(deviation * (probability * weight)[:, None], objective.held.X)
        varied = np.tensordot(self.root, gradients[..., self.root_terms], ((1, 2), (1, 2)))
        return MeanPrediction(mean, varied, False)

    def class_scores(self) -> Array:
        return self.point.for_every_class(
            self.point.coef @ self.model.design.mean[:, None] + self.point.intercept
        )[0]

    def terms(self, X: Matrix) -> Array:
        design, coef = self.model.design, self.point.coef[0]
        terms, used = design(X), self._used_columns
        mean_of_levels, found = (
            design.mean * ~np.isin(np.arange(len(design)), design.number_terms),
            [],
        )
        for weights in (design.owners[:, used] * of_class[:, None] for of_class in coef):
            effects = dense(terms @ weights) - design.mean @ weights
            found.append(effects + design.is_new(dense(X))[:, used] * (mean_of_levels @ weights))
        by_column = self.point.for_every_class(np.array([found]))[0]
        baseline = np.broadcast_to(self.class_scores()[:, None], (*by_column.shape[:2], 1))
        return np.concatenate([baseline, by_column], axis=-1)

    def term_columns(self) -> list[Array]:
        return [np.empty(0, int), *self._used_columns[:, None]]

    @property
    def _used_columns(self) -> Array:
        return np.unique(self.model.design.owners.indices)

    def likelihood_weight(self, y: Array) -> Array | float:
        return 1.0 if self.model.class_weight is None else self.model.class_weight[y]

    def needed_variables(self) -> list[str]:
        scales = (
            self.model.scales.named(self.model.scales.start()[None]) if self.model.scales else {}
        )
        return ["coef", *["intercept"] * self.model.fit_intercept, *scales]

    def with_posterior(self, draws: Draws, sampling: Sampling) -> "LogisticState":
        return LogisticState(self.model, "given", sampling, draws)

    def prior_model(self) -> Any:
        from bothways._logistic.graph import declare

        return declare(self.model)[0]

    def graph(self, rows: Rows) -> Any:
        from bothways._logistic.graph import build_graph

        weight = self.model.class_weight
        return build_graph(
            self.model, (rows if weight is None else Reweighted(rows, weight)).whole()
        )

    def facts(self) -> dict[str, str]:
        units = date_units(self.model.design.schema)
        return {"terms": listed(self.model.design.named())} | ({"units": units} if units else {})

    def column_dims(self) -> dict[str, Array]:
        return {"term": self.model.design.owners.argmax(1)}
