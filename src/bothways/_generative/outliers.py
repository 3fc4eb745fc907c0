"""How unusual a row is among the model's own rows with the same cells observed."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bothways._generative.network import Network
from bothways._util.arrays import Array, Matrix, by_row_blocks, dense, group_rows, has_gaps, members
from bothways._util.messages import progress
from bothways._util.scores import draw_index, log_sum_exp
from bothways.families._distribution import Predictive
from bothways.families._factor import Factor
from bothways.families._product import Product

_PARAMETER_SETS, _ROWS_PER_SET = 200, 50

type OneDraw = Callable[[np.random.Generator], Product]


def outlier_pvalues(
    X: Matrix, network: Network, predictive: Predictive, one_draw: OneDraw
) -> Array:
    """Rank each row's p(x) among those of simulated rows, which are given its gaps."""

    def log_density(rows: Matrix) -> Array:
        cells = max(predictive.cells_per_row, 1 if sparse.issparse(rows) else rows.shape[1])
        return by_row_blocks(lambda x: log_sum_exp(predictive.log_density(x)[0], 0), rows, cells)

    with np.errstate(over="ignore", invalid="ignore"):
        scores = np.fmax(log_density(X), -np.inf)
    bars = scores + 1e-9 * (1 + np.abs(np.nan_to_num(scores, neginf=0)))  # a tie is "as low"
    conditions = np.column_stack([np.zeros(len(scores)), network.features.conditions(X)])
    pvalues = np.empty(len(scores))
    for alike in progress(members(group_rows(conditions)[1]), "Outliers"):
        reference = _simulate(one_draw, network.classes, X[alike[:1]])
        patterns = [alike]
        if has_gaps(X[alike]):
            patterns = [alike[same] for same in members(group_rows(np.isnan(dense(X[alike])))[1])]
        for rows in progress(patterns, "Outliers", len(patterns)):
            gaps = np.isnan(dense(X[rows[:1]]))
            masked = np.where(gaps, np.nan, dense(reference)) if gaps.any() else reference
            lower = np.sort(log_density(masked)).searchsorted(bars[rows], side="right")
            pvalues[rows] = (lower + 1) / (reference.shape[0] + 1)
    return np.where(np.isneginf(scores), 0, pvalues)


def _simulate(one_draw: OneDraw, classes: Factor, like: Matrix) -> Matrix:
    """Draw complete rows from the predictive, always the same ones."""
    rng, rows, parts = np.random.default_rng(0), like[np.zeros(_ROWS_PER_SET, int)], []
    for _ in range(_PARAMETER_SETS):
        distribution = one_draw(rng)
        y = draw_index(np.exp(distribution.parts[classes].log_density(rows)[0]), rng)
        drawn = distribution.replicate(rows, y, rng)
        parts.append(sparse.csr_array(drawn) if sparse.issparse(like) else drawn)
    return sparse.vstack(parts, format="csr") if sparse.issparse(like) else np.vstack(parts)
