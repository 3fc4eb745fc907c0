"""A family under test: its fit, its graph, and ways to add up its density."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
from sklearn.exceptions import ConvergenceWarning

from bothways._core.distribution import Predictive
from bothways._core.factors import ProductPosterior
from bothways._core.layout import leaves
from bothways._core.shortcuts import Trait
from bothways._data.rows import Batch
from bothways._estimators.generative import GenerativeClassifier
from bothways._generative.graph import build_graph
from bothways._generative.state import GenerativeState
from bothways._util.arrays import Array, Params, hiding
from bothways._util.scores import label_scores
from bothways._util.symbolic import interpret, is_proper, log_densities
from bothways.families import Family

N_DRAWS = 6000
_MOST_STEPS = 20_000  # of a column, that are added up one by one


class Case:
    """A family with rows to try it on, and the fits that several laws share."""

    def __init__(self, family: Family, X: Any, y: Any, seed: int) -> None:
        self.family, self.rng = family, np.random.default_rng(seed)
        self.X, self.y = pd.DataFrame(X).reset_index(drop=True), np.asarray(y)
        self.model = self.fit(self.X, self.y)
        self.schema, self.state = self.model._fit.schema, self.model._state
        self.factors, self.batch = (
            self.state.network.factors,
            self.model._known_rows(self.X, self.y)[0],
        )
        self.tolerance = 1e-8 if self.factors.are_conjugate else 1e-3

    def fit(self, X: Any, y: Any, weight: Any = None) -> GenerativeClassifier:
        # A negative alpha has no mode, so such a family is tried at its posterior mean.
        parts = leaves(self.family, list(self.X.columns), np.arange(self.X.shape[1]))
        alphas = [getattr(part, "alpha", 0) for _, part in parts]
        inference = "posterior" if any(a != "auto" and a < 0 for a in alphas) else "map"
        with warnings.catch_warnings():
            warnings.simplefilter("error", ConvergenceWarning)
            try:
                return GenerativeClassifier(self.family, inference=inference).fit(X, y, weight)
            except ConvergenceWarning as warning:
                raise AssertionError(f"The fit did not converge: {warning}") from None

    @cached_property
    def has_evidence(self) -> bool:
        closed = self.factors.are_conjugate and not self.factors.having(Trait.EXCHANGEABLE)
        return closed and is_proper(self.state.prior_model())

    def posterior(self, batch: Batch) -> ProductPosterior:
        """Return the posterior given other rows, with the prior held fixed."""
        return self.factors.update(self.factors.statistics(batch))

    def log_evidences(self, batch: Batch, n_points: int) -> list[float]:
        """Return the graph's log density less the closed-form log posterior, at random points."""
        graph, posterior = Graph(self.state, batch), self.posterior(batch)
        points = [posterior.draw(1, self.rng) for _ in range(n_points)]
        return [graph.log_density(point) - posterior.log_density(point) for point in points]

    @cached_property
    def cuttable(self) -> list[int]:
        """The columns that can be missing by themselves."""
        found = []
        for j in range(self.schema.n_columns):
            try:
                self.state.log_joint(hiding(self.batch.X[:1], j))
            except ValueError:
                continue
            found.append(j)
        return [j for j in found if not self.schema.constant[j]]

    @cached_property
    def incomplete(self) -> Batch:
        """The rows with some cells and some labels taken away."""
        X, y = self.batch.X.copy(), self.batch.y.copy()
        X[:, self.cuttable] = np.where(self.rng.random(X.shape) < 0.15, np.nan, X)[:, self.cuttable]
        X[-1], y[::5] = np.nan, -1
        return Batch(X, y, self.rng.uniform(0.5, 2, len(y)))

    def densities(self) -> Iterator[Predictive]:
        yield self.state.at_point
        if self.has_evidence:
            yield self.posterior(self.batch).predictive()

    def row_for(self, j: int) -> Array:
        """Return a copy of the row in which one column is tried."""
        return self.batch.X[j % len(self.y)].copy()

    def class_means(self, distribution: Predictive, row: Array) -> Array:
        """Return a row with the means of its gaps in each class: (classes, columns)."""
        y = np.arange(len(self.model.classes_))
        return distribution.expected(np.tile(row, (len(y), 1)), label_scores(y, len(y)))

    def _step(self, j: int) -> float:
        """Return the resolution of a column's draws, or 0."""
        found = (1 / scale for scale in (1, 10, 100) if _on_grid(self.drawn.X[:, j], scale))
        return self.factors.steps.get(self.schema.named([j])[0]) or next(found, 0)

    def sum_tolerance(self, j: int) -> float:
        """Return the error of sums `along` a column. A grid misses the corners of a histogram."""
        step = self.factors.steps.get(self.schema.named([j])[0])
        is_rough = step is not None and np.ptp(self.batch.X[:, j]) >= _MOST_STEPS * step
        return max(100 * self.tolerance, 5e-3 if is_rough else 0)

    def along(self, distribution: Predictive, row: Array, j: int) -> tuple[Array, Array]:
        """Return values of one cell, and p(x, y) times each one's width: (classes, values)."""
        column, step = self.batch.X[:, j], self._step(j)
        if self.schema.has_levels[j]:
            values, widths = np.arange(self.schema.sizes[j]), np.ones(1)
        elif step and (n_steps := np.ptp(column) / step) < _MOST_STEPS:
            reach = max(10_000, 3 * int(n_steps))
            steps = np.rint(column.min() / step) + np.arange(-reach, n_steps + reach)
            values, widths = (steps * step).round(9), np.ones(1)
        else:  # a grid that is fine in the middle and reaches far into heavy tails
            values = np.median(column) + column.std() * np.sinh(np.linspace(-12, 12, 60_001))
            widths = np.gradient(values) / (step or 1)
            values = np.rint(values / step) * step if step else values
        rows = np.tile(row, (len(values), 1))
        rows[:, j] = values
        return values, np.exp(distribution.log_density(rows)[0]) * widths

    @cached_property
    def drawn(self) -> Batch:
        """Rows drawn at the fitted parameters."""
        like = self.batch.X[np.arange(N_DRAWS) % len(self.y)]
        y = self.rng.choice(
            len(self.model.classes_), N_DRAWS, p=np.exp(self.state.class_scores()[:, 0])
        )
        return Batch(self.state.at_point.replicate(like, y, self.rng), y, np.ones(N_DRAWS))


def _on_grid(values: Array, scale: int) -> bool:
    return np.allclose(values * scale, np.rint(values * scale), rtol=0, atol=1e-9)


class Graph:
    """A network's PyMC graph, as functions of the values that a fit holds."""

    def __init__(self, state: GenerativeState, batch: Batch) -> None:
        self.factors, self.model = state.network.factors, build_graph(state.network, batch)

    def _free(self, values: Params) -> list[Array]:
        free = values | self.factors.where(lambda factor: factor.is_conjugate).standardised(values)
        return [free[rv.name][0] for rv in self.model.free_RVs]

    @cached_property
    def _densities(self) -> Any:
        inputs, priors, likelihood = log_densities(self.model)
        return interpret(inputs, [sum(priors), likelihood], once=True)

    def log_density(self, values: Params) -> float:
        return float(sum(self._densities(*self._free(values))))

    def log_likelihood(self, values: Params) -> float:
        return float(self._densities(*self._free(values))[1])

    def gradient(self, values: Params) -> Array:
        model = self.model
        unconstrained = [
            rv if (t := model.rvs_to_transforms[rv]) is None else t.forward(rv, *rv.owner.inputs)
            for rv in model.free_RVs
        ]
        point = interpret(model.free_RVs, unconstrained, once=True)(*self._free(values))
        slopes = pytensor.grad(model.logp(jacobian=False), model.value_vars)
        gradient = interpret(model.value_vars, slopes, once=True)(*point)
        return np.concatenate([part.ravel() for part in gradient])

    def forward(self, values: Params, n_tables: int) -> tuple[Array, Array]:
        """Draw the observed variables again and again, at fixed parameters."""
        draw = interpret(self.model.free_RVs, self.model.observed_RVs)
        tables = [draw(*self._free(values)) for _ in range(n_tables)]
        y, *parts = (np.concatenate(variable) for variable in zip(*tables, strict=True))
        index = np.concatenate([factor.columns.index for factor in self.factors])
        return np.hstack(parts)[:, index.argsort()].astype(float), y
