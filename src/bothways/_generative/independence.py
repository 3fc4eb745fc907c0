"""A predictive check of the dependence between columns within classes."""

from itertools import islice

import numpy as np
from scipy.stats import rankdata

from bothways._data.rows import Batch
from bothways._generative.state import GenerativeState
from bothways._util.arrays import Array, dense, members, offsets
from bothways._util.messages import progress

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
    starts, classes = offsets(widths), [rows for rows in members(y) if len(rows) > 1]
    features = [(rows, _ClassFeatures(X[rows], sizes, rng)) for rows in classes]

    def association(table: Array) -> Array:
        return np.array([within.association(table[rows]) for rows, within in features])

    total = 3 * _N_CALIBRATION + N_REPLICATES
    replicates = (
        association(state.one_draw(rng).replicate(X, y, rng))
        for _ in progress(range(total), "Replicating the table", total)
    )

    def distance(associations: Array) -> Array:
        squares = np.square(associations - expected).sum(0)
        # The cube root makes a sum of squares nearly normal, whatever its degrees of freedom.
        return np.cbrt(np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1))

    def discrepancy(associations: Array) -> Array:
        return np.triu((distance(associations) - typical) / spread, 1)

    expected = sum(islice(replicates, _N_CALIBRATION)) / _N_CALIBRATION
    calibration = np.array([distance(found) for found in islice(replicates, 2 * _N_CALIBRATION)])
    typical, spread = calibration.mean(0), calibration.std(0)
    spread[spread < 1e-9] = np.inf  # a constant column has no dependence to check
    worst = np.sort([discrepancy(found).max() for found in replicates])
    observed = discrepancy(association(X))
    return observed, (N_REPLICATES - worst.searchsorted(observed) + 1) / (N_REPLICATES + 1)


class _ClassFeatures:
    """Features of the columns within one class, scaled to unit variance.

    Numbers give their rank and its distance from the middle, which shows a U shape or a
    changing spread. A replicate's numbers take over the data's own features in rank order, so
    that only dependence is checked and not ties or skew. Levels give Pearson's residuals,
    whose products add up to chi-square.
    """

    def __init__(self, X: Array, sizes: Array, rng: np.random.Generator) -> None:
        self.sizes, self.rng = sizes, rng
        self.seen = [np.flatnonzero(~np.isnan(column)) for column in X.T]
        self.by_rank = {}
        for j, seen in enumerate(self.seen):
            if len(seen) and not sizes[j]:
                rank = np.sort(rankdata(X[seen, j])) - (len(seen) + 1) / 2
                both = np.column_stack([rank, np.abs(rank) - np.abs(rank).mean()])
                self.by_rank[j] = both / np.maximum(both.std(0), 1e-9)

    def association(self, X: Array) -> Array:
        """Return the features' correlations, scaled to unit variance under independence."""
        features = []
        for j, (size, seen) in enumerate(zip(self.sizes, self.seen, strict=True)):
            scaled = np.zeros((len(X), size or 2))
            if j in self.by_rank:
                shuffled = self.rng.permutation(seen)  # or ties would line up in row order
                scaled[shuffled[X[shuffled, j].argsort()]] = self.by_rank[j]
            elif len(seen):
                marks = X[seen, j, None] == np.arange(size)
                share = marks.mean(0)
                scaled[seen] = (marks - share) / np.sqrt(np.where(share, share, 1))
            features.append(scaled * np.sqrt(len(X) / max(len(seen), 1)))
        joined = np.hstack(features)
        return joined.T @ joined / np.sqrt(len(X))
