"""A predictive check of the dependence between columns within classes."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from bothways._arrays import Array, dense, members
from bothways._data.rows import Batch
from bothways._generative.state import GenerativeState
from bothways._messages import progress

MAX_FEATURES = 1000
N_REPLICATES = 399  # so that 0.05 and 0.01 are attainable levels
_N_CALIBRATION = 50


def dependent_pairs(state: GenerativeState, batch: Batch, sizes: Array) -> tuple[Array, Array]:
    """Return a discrepancy and a family-wise p-value for each pair: (columns, columns).

    The association of two columns within each class is compared with that in replicated
    tables. A p-value is the share of replicates whose *worst* pair is as discrepant
    (Westfall and Young's max-T), which allows for the number of pairs.
    """
    widths = np.where(sizes, sizes, 2)
    if widths.sum() > MAX_FEATURES:
        raise ValueError(
            f"check_independence would compare {widths.sum():,} features (one for each level, "
            f"two for each column of numbers), and the limit is {MAX_FEATURES:,}. "
            "Fit and check a model of fewer columns."
        )
    X, y, rng = dense(batch.X), batch.y, np.random.default_rng(0)
    starts, classes = widths.cumsum() - widths, [rows for rows in members(y) if len(rows) > 1]

    def association(table: Array) -> Array:
        return np.array([_association(table[rows], sizes) for rows in classes])

    def replicates(count: int) -> Iterator[Array]:
        for _ in progress(range(count), "Replicating", count):
            yield association(
                np.where(np.isnan(X), np.nan, state.one_draw(rng).replicate(X, y, rng))
            )

    def distance(associations: Array) -> Array:
        squares = np.square(associations - expected).sum(0)
        # The cube root makes a sum of squares nearly normal, whatever its degrees of freedom.
        return np.cbrt(np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1))

    def discrepancy(associations: Array) -> Array:
        return np.triu((distance(associations) - typical) / spread, 1)

    expected = sum(replicates(_N_CALIBRATION)) / _N_CALIBRATION
    calibration = np.array([distance(found) for found in replicates(2 * _N_CALIBRATION)])
    typical, spread = calibration.mean(0), calibration.std(0)
    spread[spread < 1e-9] = np.inf  # a constant column has no dependence to check
    worst = np.sort([discrepancy(found).max() for found in replicates(N_REPLICATES)])
    observed = discrepancy(association(X))
    return observed, (N_REPLICATES - worst.searchsorted(observed) + 1) / (N_REPLICATES + 1)


def _association(X: Array, sizes: Array) -> Array:
    """Correlate features of the columns, scaled to unit variance under independence.

    Numbers give their rank and its distance from the middle, which shows a U shape or a
    changing spread. Levels give Pearson's residuals, whose squares add up to chi-square.
    """
    features = []
    for column, size in zip(X.T, sizes, strict=True):
        seen = ~np.isnan(column)
        own = np.zeros((len(column), size or 2))
        if seen.any() and size:
            marks = column[seen, None] == np.arange(size)
            share = marks.mean(0)
            own[seen] = (marks - share) / np.sqrt(np.where(share, share, 1))
        elif seen.any():
            rank = rankdata(column[seen]) - (seen.sum() + 1) / 2
            both = np.column_stack([rank, np.abs(rank) - np.abs(rank).mean()])
            own[seen] = both / np.maximum(both.std(0), 1e-9)
        features.append(own / np.sqrt(max(seen.mean(), 1e-9)))
    joined = np.hstack(features)
    return joined.T @ joined / np.sqrt(len(X))
