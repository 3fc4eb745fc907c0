"""Counts that share a total, such as the words of a text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln, xlogy

from bothways._arrays import (
    Array,
    Matrix,
    Params,
    class_sums,
    dense,
    has_gaps,
    split_gaps,
    stored_cells,
    with_cells,
)
from bothways._data.rows import Batch
from bothways._data.schema import Reading
from bothways._lazy import pm, pt
from bothways._records import record, storable
from bothways._symbolic import Tensor, matrix_product
from bothways.families._block import ConjugateBlock, refuse_to_gather
from bothways.families._dirichlet import Counts, DirichletBlock
from bothways.families._distribution import Distribution, Linear, LogDot, whole_rows
from bothways.families._family import Columns, Family, check_alpha


@storable("Multinomial")
@dataclass(frozen=True)
class Multinomial(Family):
    """Counts given their row's total, with a Dirichlet(1 + alpha) prior on the shares.

    Fractional counts are accepted. A partly missing row has no known total and is refused.

    Parameters
    ----------
    alpha : float, default=1
        Pseudo-counts added to each column at the mode. 0 is maximum likelihood, and a
        posterior fit also takes -1 < alpha < 0.
    """

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_alpha(self.alpha, above=-1)

    def prior(self, columns: Columns) -> dict[str, Tensor]:
        """Declare `share` (class, feature), which sums to one in each class."""
        concentration = np.full((columns.n_classes, len(columns)), 1.0 + self.alpha)
        return {"share": pm.Dirichlet("share", concentration, dims=columns.dims)}

    def likelihood(self, params: dict[str, Tensor], y: Tensor) -> Tensor:
        """Return the distribution (n_rows, n_columns) of rows of classes `y`.

        `params["total"]` holds the total of each row.
        """
        return pm.Multinomial.dist(params["total"], params["share"][y])


@record("Multinomial block")
class MultinomialBlock(DirichletBlock):
    """Column sums, and how often each row total occurs, for drawing new rows."""

    totals: dict[int, float] = field(default_factory=dict)

    declared_by = Multinomial
    reading = Reading.COUNT
    splits_constants = False
    has_sparse_formulas = True
    parameter = "share"

    @property
    def sizes(self) -> Array:
        return np.array([len(self.columns)])

    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"share": self.columns.dims}

    def known(self, x: Tensor) -> dict[str, Any]:
        return {"total": pt.round(x.sum(-1)).astype("int64")}

    def conditions(self, X: Matrix) -> Array:
        return np.rint(self.counted(X).sum(axis=1))[:, None]

    def templates(self, n_rows: int, rng: np.random.Generator) -> Array:
        totals, frequency = self.total_frequencies()
        return np.eye(1, len(self.columns)) * rng.choice(totals, (n_rows, 1), p=frequency)

    def total_frequencies(self) -> tuple[Array, Array]:
        weight = np.array(list(self.totals.values()))
        return np.array(list(self.totals)), weight / weight.sum()

    def has_own_density(self, X: Array) -> bool:
        return self.keeps_likelihood and bool((X % 1).any())

    def marginal_density(
        self, params: dict[str, Tensor], y: Tensor, x: Tensor, seen: Array | None
    ) -> Tensor:
        # pm.Multinomial gives fractional counts a density of zero.
        coefficient = pt.gammaln(x.sum(-1) + 1) - pt.gammaln(x + 1).sum(-1)
        density = coefficient + pm.distributions.dist_math.logpow(params["share"][y], x).sum(-1)
        return density if seen is None else density * self.whole_rows(np.where(seen, 0, np.nan))

    def sparse_log_likelihood(self, params: dict[str, Tensor], X: Matrix) -> Tensor:
        X = self.counted(X)
        return matrix_product(X, pt.log(params["share"]).T) + _log_coefficient(X)[:, None]

    def whole_rows(self, X: Matrix) -> Array:
        return whole_rows(X, self.columns.names, "a multinomial row needs its total")

    def counted(self, X: Matrix) -> Matrix:
        """Return X with wholly missing rows as zeros, which are just as certain."""
        if not has_gaps(X):
            return X
        self.whole_rows(X)
        return split_gaps(X)[0]

    def statistics(self, batch: Batch) -> Counts:
        X, y, weight = batch
        totals = X.sum(axis=1) if sparse.issparse(X) else X @ np.ones(X.shape[1])
        if np.isnan(totals).any():
            return self.statistics(batch.take(self.whole_rows(X)))
        distinct, which = np.unique(np.minimum(np.ceil(totals - 0.5), 2**62), return_inverse=True)
        histogram = zip(map(int, distinct), np.bincount(which, weight).tolist(), strict=True)
        return Counts(class_sums(X, y, weight, self.columns.n_classes), totals=dict(histogram))

    def described(self, statistics: Counts) -> Self:
        return replace(self, totals=statistics.totals)

    def gather(self, parts: Sequence[tuple[ConjugateBlock, Any]]) -> Counts:
        index = self.columns.index
        for block, statistics in parts:
            if np.array_equal(np.sort(block.columns.index), np.sort(index)):
                order = block.columns.index.argsort()[index.argsort().argsort()]
                return replace(statistics, counts=statistics.counts[:, order])
        if parts:
            raise refuse_to_gather(self)
        return Counts(np.zeros((self.columns.n_classes, len(index))))

    def formulas(self, params: Params) -> Distribution:
        return Shares(self, params["share"])

    def predictive(self, statistics: Counts) -> Distribution:
        return Urns(self, self.concentration(statistics))

    def left_out(self, statistics: Counts, batch: Batch) -> Array:
        removed = (np.arange(self.columns.n_classes)[:, None] == batch.y) * batch.weight
        scores = Urns(self, self.concentration(statistics)).without(batch.X, removed)
        return scores + _log_coefficient(self.counted(batch.X))


def _log_coefficient(X: Matrix) -> Array:
    return gammaln(X.sum(axis=1) + 1) - with_cells(X, gammaln(stored_cells(X) + 1)).sum(axis=1)


class Shares(Distribution):
    """Multinomial rows, with shares (draws, classes, columns)."""

    def __init__(self, block: MultinomialBlock, share: Array) -> None:
        self.block, self.share, self._log_dot = block, share, LogDot(share)
        self.cells_per_row = 2 * share.shape[0] * share.shape[1]

    def log_density(self, X: Matrix) -> Array:
        X = self.block.counted(X)
        return self._log_dot(X) + _log_coefficient(X)

    def discriminants(self, X: Matrix) -> Array:
        return self._log_dot.against_first_class(self.block.counted(X))

    def terms(self, X: Matrix) -> Array:
        return xlogy(dense(self.block.counted(X)), self.share[:, :, None])

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        missing, filled = ~self.block.whole_rows(X), X.copy()
        filled[missing] = self.replicate(self.block.templates(missing.sum(), rng), y[missing], rng)
        return filled

    def replicate(self, X: Matrix, y: Array, rng: np.random.Generator) -> Matrix:
        totals, width = self.conditions(X)[:, 0].astype(np.int64), X.shape[1]
        if not sparse.issparse(X) or totals.max() > width:
            return rng.multinomial(totals, self.share[0, y]).astype(float)
        # Short texts over a large vocabulary are quicker drawn word by word.
        rows = np.arange(len(y)).repeat(totals)
        found = self.share[0].cumsum().searchsorted(y[rows] + rng.random(len(rows)), "right")
        words = np.clip(found - y[rows] * width, 0, width - 1)
        return sparse.csr_array((np.ones(len(rows)), (rows, words)), shape=X.shape)

    def conditions(self, X: Matrix) -> Array:
        return self.block.conditions(X)

    def mean(self, X: Array) -> Array:
        totals, frequency = self.block.total_frequencies()
        return np.where(np.isnan(X), (totals @ frequency) * self.share[:, :, None], X)

    def linear(self) -> Linear | None:
        mean = self.mean(np.full((1, self.share.shape[-1]), np.nan))[0, :, 0]
        return Linear(self._log_dot.log_probability[0], np.zeros(len(mean)), mean)


class Urns(Shares):
    """Dirichlet-multinomial rows, with concentrations (classes, columns)."""

    def __init__(self, block: MultinomialBlock, concentration: Array) -> None:
        self.concentration, self._mass = concentration, concentration.sum(1, keepdims=True)
        super().__init__(block, (concentration / self._mass)[None])

    def log_density(self, X: Matrix) -> Array:
        return self.discriminants(X) + _log_coefficient(self.block.counted(X))

    def discriminants(self, X: Matrix) -> Array:
        return self.without(X, np.zeros((len(self._mass), X.shape[0])))[None]

    def without(self, X: Matrix, removed: Array) -> Array:
        """Score rows after taking `removed` (classes, rows) copies of each out of each urn."""
        X = sparse.csr_array(self.block.counted(X))
        totals, lengths = X.sum(axis=1), np.diff(X.indptr)
        scores = -_log_rising(self._mass - removed * totals, totals)
        for k, concentration in enumerate(self.concentration):
            left = concentration[X.indices] - removed[k].repeat(lengths) * X.data
            scores[k] += with_cells(X, _log_rising(left, X.data)).sum(axis=1)
        return scores

    def terms(self, X: Matrix) -> Array:
        X = dense(self.block.counted(X))
        totals = X.sum(1)
        normaliser = _log_rising(self._mass, totals) / np.where(totals > 0, totals, 1)
        return (_log_rising(self.concentration[:, None], X) - normaliser[..., None] * X)[None]

    def linear(self) -> None:
        return None


def _log_rising(start: Array, count: Array) -> Array:
    return gammaln(start + count) - gammaln(start)
