"""A fitted logistic regression: draws of its coefficients, or their mode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._data.rows import Batch
from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._logistic.model import STANDARD, Logit
from bothways._util.arrays import Array, Matrix, Params, by_row_blocks, dense, dot_rows
from bothways._util.records import record
from bothways._util.scores import beside_zeros, log_mean_exp, log_softmax, softmax


def log_odds_ratios(model: Logit, coef: Array) -> Array:
    """Contrast coefficients with the first class and level: (draws, classes - 1, terms)."""
    coef = coef[:, None] if model.is_binary else coef[:, 1:] - coef[:, :1]
    reported, against = model.design.contrasts()
    return coef[..., reported] - coef[..., against] * (against >= 0)


class Scores:
    """Class scores at each draw of the coefficients."""

    def __init__(self, model: Logit, values: Params) -> None:
        coef = values["coef"]
        self.model, self.coef = model, coef.reshape(len(coef), -1, coef.shape[-1])
        self.intercept = values.get("intercept", np.zeros(coef.shape[:-1])).reshape(
            len(coef), -1, 1
        )
        self.cells_per_row: float = max(
            len(coef) * len(model.classes),
            0 if model.design.schema.is_sparse else len(model.design),
        )

    def discriminants(self, X: Matrix) -> Array:
        scores = dot_rows(self.coef, self.model.design(X))
        scores += self.intercept
        return self.for_every_class(scores)

    def log_density(self, X: Matrix) -> Array:
        return log_softmax(self.discriminants(X))

    def for_every_class(self, scores: Array) -> Array:
        """Give the first of two classes its scores of zero."""
        return beside_zeros(scores) if self.model.is_binary else scores


@record
class LogisticState:
    """Coefficients, with the standard errors of the log odds ratios after a MAP fit."""

    model: Logit
    engine: str
    sampling: Sampling | None
    stored: Draws
    standard_errors: Array | None = None
    n_steps: int = 0

    likelihood_name = "y"

    @cached_property
    def point(self) -> Scores:
        """The scores at the mode or the posterior mean."""
        return Scores(self.model, self.stored.mean())

    @cached_property
    def _scorer(self) -> Scores:
        return Scores(self.model, self.stored.values)

    def scorer(self) -> Scores:
        return self._scorer

    def draws(self) -> Draws:
        return replace(self.stored, coords=self.model.coords() | self.stored.coords)

    def parameters(self) -> Draws:
        return self.draws().without(STANDARD)

    @property
    def cells_per_row(self) -> float:
        return self.point.cells_per_row

    def scores(self, X: Matrix) -> Array:
        if self.sampling is None:
            return self.point.discriminants(X)[0]
        return by_row_blocks(self._log_predictive, X, 16 * self._scorer.cells_per_row)

    def _log_predictive(self, X: Matrix) -> Array:
        scores = self._scorer.discriminants(X)
        probability = softmax(scores).mean(0)
        return (
            np.log(probability) if probability.min() > 1e-290 else log_mean_exp(log_softmax(scores))
        )

    def class_scores(self) -> Array:
        return self.point.for_every_class(
            self.point.coef @ self.model.design.mean[:, None] + self.point.intercept
        )[0]

    def terms(self, X: Matrix) -> Array:
        design = self.model.design
        effects = self.point.coef[:, :, None] * (dense(design(X)) - design.mean)
        starts = np.flatnonzero(np.diff(design.column, prepend=-1))
        by_column = self.point.for_every_class(np.add.reduceat(effects, starts, axis=-1))[0]
        baseline = np.broadcast_to(self.class_scores()[:, None], (*by_column.shape[:2], 1))
        return np.concatenate([baseline, by_column], axis=-1)

    def term_columns(self) -> list[Array]:
        return [np.empty(0, int), *np.unique(self.model.design.column)[:, None]]

    def likelihood_weight(self, y: Array) -> Array | float:
        return 1.0 if self.model.class_weight is None else self.model.class_weight[y]

    def left_out(self, batch: Batch) -> Array | None:
        return None

    def prior_model(self) -> Any:
        from bothways._logistic.graph import declare

        return declare(self.model)[0]

    def observed(self, X: Matrix) -> Draws:
        return Draws({}, {}, {})

    def replicated(self, X: Matrix, y: Array, rng: np.random.Generator) -> Iterator[Params]:
        return iter(())
