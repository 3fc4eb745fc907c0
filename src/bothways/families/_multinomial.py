"""Counts that share a total, such as the words of a text."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy

from bothways._core.affine import Affine
from bothways._core.columns import Columns, Constants, Move
from bothways._core.columnwise import Columnwise
from bothways._core.dirichlet import Dirichlet, DirichletForm, Smoothed
from bothways._core.distribution import Distribution, LinearScores, Texts, whole_rows
from bothways._data.rows import Batch, Sums
from bothways._data.support import Support
from bothways._util.arrays import (
    Array,
    Matrix,
    Params,
    Tensor,
    class_sums,
    dense,
    has_gaps,
    split_gaps,
    stored_cells,
    with_cells,
)
from bothways._util.records import record
from bothways._util.scores import draw_in_parts, log


class Multinomial(Smoothed):
    """Counts given their row's total, with a Dirichlet(1 + alpha) prior on the shares.

    Fractional counts are accepted. A partly missing row has no known total and is refused.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each column at the mode. 0 is maximum likelihood, and a
        posterior fit also takes -1 < alpha < 0.
    """

    support = Support("amounts", lower=0, joint=True, constants=True, sparse=True)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `share` (class, feature), which sums to one in each class."""
        import pymc as pm

        concentration = np.full((columns.n_classes, len(columns)), 1.0 + self.alpha)
        return {"share": pm.Dirichlet("share", concentration, dims=columns.dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["total"]` holds the total of each row.
        """
        import pymc as pm

        return pm.Multinomial.dist(params["total"], params["share"][y])

    def closed_form(self, columns: Columns) -> "MultinomialForm":
        return MultinomialForm(self, columns)


@record
class Totals(Constants):
    """The totals of the training rows, and the share of the rows that have each."""

    total: Array
    frequency: Array


class MultinomialForm(DirichletForm[Multinomial]):
    """Column sums, and how often each row total occurs, for drawing new rows."""

    parameter = "share"

    @property
    def sizes(self) -> Array:
        return np.array([len(self.columns)])

    def given(self, x: Tensor) -> dict[str, Any]:
        return {"total": (x.sum(-1) + 0.5).astype("int64")}

    def conditions(self, X: Matrix) -> Array:
        return np.rint(self.counted(X).sum(axis=1))[:, None]

    def typical_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        totals: Totals = self.columns.constants
        drawn = rng.choice(totals.total, (n_rows, 1), p=totals.frequency)
        return np.eye(1, len(self.columns)) * drawn

    def needs_written_density(self, X: Array) -> bool:
        return bool((X % 1).any())  # pm.Multinomial gives fractional counts a density of zero

    def log_likelihood(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Tensor | None
    ) -> Tensor:
        import pytensor.tensor as pt
        from pymc.distributions.dist_math import logpow

        coefficient = pt.gammaln(x.sum(-1) + 1) - pt.gammaln(x + 1).sum(-1)
        density = coefficient + logpow(params["share"][y], x).sum(-1)
        return density if seen is None else density * seen.all(1)

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        from bothways._util.symbolic import matrix_product

        X = self.counted(X)
        return matrix_product(X, np.log(params["share"]).T) + _log_coefficient(X)[:, None]

    def whole_rows(self, X: Matrix) -> Array:
        return whole_rows(X, self.columns.names, "a multinomial row needs its total")

    def counted(self, X: Matrix) -> Matrix:
        """Return X with wholly missing rows as zeros, which are just as certain."""
        if not has_gaps(X):
            return X
        self.whole_rows(X)
        return split_gaps(X)[0]

    def statistics(self, batch: Batch, current: Any = None) -> Sums:
        X, y, weight = batch
        totals = X.sum(axis=1) if sparse.issparse(X) else X @ np.ones(X.shape[1])
        if np.isnan(totals).any():
            return self.statistics(batch.take(self.whole_rows(X)))
        distinct, which = np.unique(np.minimum(np.ceil(totals - 0.5), 2**62), return_inverse=True)
        histogram = zip(map(int, distinct), np.bincount(which, weight).tolist(), strict=True)
        return Sums(counts=class_sums(X, y, weight, self.columns.n_classes), totals=Sums(histogram))

    def calibrated(self, statistics: Sums) -> Columns:
        totals = sorted(statistics["totals"])
        weight = np.array([statistics["totals"][total] for total in totals])
        return replace(self.columns, constants=Totals(np.array(totals), weight / weight.sum()))

    def realigned(self, statistics: Any, move: Move) -> Any:
        return Sums(statistics, counts=super().realigned(statistics["counts"], move))

    def moved(self, move: Move) -> Array:
        return move.columns

    def update(self, statistics: Any) -> "SharePosterior":
        return SharePosterior(self, statistics["counts"], self.alpha)

    def at(self, params: Params) -> Distribution:
        return MultinomialRows(self, params["share"])


class SharePosterior(Dirichlet):
    """The posterior, whose predictive is not the likelihood at its mean."""

    form: MultinomialForm

    def predictive(self) -> "DirichletMultinomialRows":
        return DirichletMultinomialRows(self.form, self.concentration)

    def left_out(self, batch: Batch) -> Array:
        scores = self.predictive().without(batch.X, batch.weight_by_class(len(self.counts)))
        return scores + _log_coefficient(self.form.counted(batch.X))


def _log_coefficient(X: Matrix) -> Array:
    return gammaln(X.sum(axis=1) + 1) - with_cells(X, gammaln(stored_cells(X) + 1)).sum(axis=1)


class MultinomialRows(Texts, Columnwise):
    """Multinomial rows, with shares (draws, classes, columns)."""

    takes_ranges = False

    def __init__(self, form: MultinomialForm, share: Array) -> None:
        self.form, self.share, self._scores = form, share, Affine(log(share))
        self.cells_per_row = 2 * share.shape[0] * share.shape[1]

    def log_density(self, X: Matrix) -> Array:
        X = self.form.counted(X)
        return self._scores(X) + _log_coefficient(X)

    def discriminants(self, X: Matrix) -> Array:
        return self._scores.against_first_class(self.form.counted(X))

    def terms(self, X: Matrix) -> Array:
        return xlogy(dense(self.form.counted(X)), self.share[:, :, None])

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        missing, filled = ~self.form.whole_rows(X), X.copy()
        filled[missing] = self.replicate(
            self.form.typical_rows(missing.sum(), rng), y[missing], rng
        )
        return filled

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        totals, width = self.form.conditions(X)[:, 0].astype(np.int64), X.shape[1]
        if not sparse.issparse(X) or totals.max() > width:
            return rng.multinomial(totals, self.share[0, y]).astype(float)
        # Short texts over a large vocabulary are quicker drawn word by word.
        rows = np.arange(len(y)).repeat(totals)
        words = self.draw_texts(y[rows], 1, rng)[0]
        return sparse.csr_array((np.ones(len(rows)), (rows, words)), shape=X.shape)

    def draw_texts(self, y: Array, length: int, rng: np.random.Generator) -> Array:
        size = self.share.shape[-1]
        return draw_in_parts(self._cumulative, y, y * size, size, rng.random((length, len(y))))

    @cached_property
    def _cumulative(self) -> Array:
        return self.share[0].cumsum()

    def log_prefixes(self, texts: Array) -> Array:
        order, before = texts.argsort(0, stable=True), np.arange(len(texts))[:, None]
        is_first = np.diff(np.take_along_axis(texts, order, 0), axis=0, prepend=-1) > 0
        repeats = np.empty(texts.shape)
        np.put_along_axis(repeats, order, before - np.maximum.accumulate(before * is_first), 0)
        steps = log(self._next_word(texts, repeats, before) * ((before + 1) / (repeats + 1)))
        return np.cumulative_sum(steps, axis=1, include_initial=True).swapaxes(0, 1)

    def _next_word(self, words: Array, repeats: Array, before: Array) -> Array:
        return self.share[0][:, words]

    def mean(self, X: Array) -> Array:
        total = self.form.columns.constants.total @ self.form.columns.constants.frequency
        return np.where(np.isnan(X), total * self.share[:, :, None], X)

    def linear(self) -> LinearScores | None:
        mean = self.mean(np.full((1, self.share.shape[-1]), np.nan))[0, :, 0]
        return LinearScores(log(self.share[0]), np.zeros(len(mean)), mean)


class DirichletMultinomialRows(MultinomialRows):
    """Dirichlet-multinomial rows, with concentrations (classes, columns)."""

    def __init__(self, form: MultinomialForm, concentration: Array) -> None:
        self.concentration, self._mass = concentration, concentration.sum(1, keepdims=True)
        super().__init__(form, (concentration / self._mass)[None])

    def log_density(self, X: Matrix) -> Array:
        return self.discriminants(X) + _log_coefficient(self.form.counted(X))

    def discriminants(self, X: Matrix) -> Array:
        return self.without(X, np.zeros((len(self._mass), X.shape[0])))[None]

    def _next_word(self, words: Array, repeats: Array, before: Array) -> Array:
        return (self.concentration[:, words] + repeats) / (self._mass[..., None] + before)

    def without(self, X: Matrix, removed: Array) -> Array:
        """Score rows after taking `removed` (classes, rows) copies of each out of each class."""
        X = sparse.csr_array(self.form.counted(X))
        totals, lengths = X.sum(axis=1), np.diff(X.indptr)
        scores = -_log_rising(self._mass - removed * totals, totals)
        for k, concentration in enumerate(self.concentration):
            left = concentration[X.indices] - removed[k].repeat(lengths) * X.data
            scores[k] += with_cells(X, _log_rising(left, X.data)).sum(axis=1)
        return scores

    def terms(self, X: Matrix) -> Array:
        X = dense(self.form.counted(X))
        totals = X.sum(1)
        normaliser = _log_rising(self._mass, totals) / np.where(totals > 0, totals, 1)
        return (_log_rising(self.concentration[:, None], X) - normaliser[..., None] * X)[None]

    def linear(self) -> None:
        return None


def _log_rising(start: Array, count: Array) -> Array:
    return gammaln(start + count) - gammaln(start)
