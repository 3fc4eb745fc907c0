"""The logistic log posterior at thousands of points at once."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit

from bothways._data.rows import Batch
from bothways._logistic.objective import Objective
from bothways._util.arrays import Array, row_blocks, take_rows
from bothways._util.scores import log_softmax, log_sum_exp
from bothways._util.threads import side_by_side

_ROWS, _CELLS = 512, 2**16  # of a block of scores, which stays in the cache
# Single precision repays its set-up on so many scores. It errs by about 1e-7 for each unit of the
# root of the squared weights, and its exponentials are safe while no score moves too far.
_FEWEST_IN_SINGLE, _MOST_ROOT_WEIGHT, _FARTHEST_MOVE = 2**18, 1000, 20
_FACTORS = 4  # that share a logarithm, where the weights allow


def log_posteriors(
    objective: Objective, mode: Array, flat_points: Array, n_threads: int = 1
) -> Array:
    """Return the log posterior of points that lie about the mode."""
    model, points = objective.model, flat_points.reshape(-1, *mode.shape)
    likelihoods = partial(_log_likelihoods, objective, mode, points, n_threads)
    density = objective.rows.sum(likelihoods, model.design.cells_per_row)
    if objective.jacobian:
        density += log_softmax(model.basis @ points[..., -1:]).sum((1, 2))
    return density - (model.point_precision() * (points - model.point_mean) ** 2).sum((1, 2)) / 2


def _log_likelihoods(
    objective: Objective, mode: Array, points: Array, n_threads: int, batch: Batch
) -> Array:
    (terms, y, weight), basis = objective.centred(batch), objective.model.basis
    # The rows' own scores are linear in the point, so they need no pass for each point.
    observed = objective.pulled(basis.T.take(y, axis=1) * weight, terms)
    total = np.tensordot(points, observed)
    if (
        objective.model.is_binary
        and not sparse.issparse(terms)
        and len(y) * len(points) >= _FEWEST_IN_SINGLE
        and np.linalg.norm(weight) <= _MOST_ROOT_WEIGHT
    ):
        standard, moves = objective.standardised(terms), points[:, 0] - mode
        if (
            np.linalg.norm(standard, axis=1).max() * np.linalg.norm(moves, axis=1).max()
            < _FARTHEST_MOVE
        ):
            return total - _softplus_in_single(standard, weight, mode[0], moves, n_threads)
    for rows in row_blocks(len(y), 1, _ROWS):
        part = take_rows(terms, rows)
        for some in row_blocks(len(points), part.shape[0] * len(observed), _CELLS):
            scores = objective.scores(points[some], part)
            if objective.model.is_binary:
                total[some] -= _softplus(scores[:, 0], weight[rows])
            else:
                total[some] -= log_sum_exp(basis @ scores, -2) @ weight[rows]
    return total


def _softplus(scores: Array, weight: Array) -> Array:
    """Sum weight * log(1 + exp(scores)) over at most 512 rows, overwriting `scores`."""
    total = scores @ weight
    np.abs(scores, out=scores)
    total = (total + scores @ weight) / 2
    np.exp(np.negative(scores, out=scores), out=scores)
    scores += 1
    if (weight == weight[0]).all():  # each factor is at most 2, and one logarithm does for all
        return total + weight[0] * np.log(scores.prod(1))
    return total + np.log(scores, out=scores) @ weight


def _softplus_in_single(
    terms: Array, weight: Array, mode: Array, moves: Array, n_threads: int
) -> Array:
    """Take the sum at the mode in double precision, and only its changes in single.

    A row's change is log(1 - p + p exp(change in its score)), with p as at the mode.
    """
    total = np.full(len(moves), weight @ np.logaddexp(0, terms @ mode))
    if are_alike := (weight == weight[0]).all():  # a row of zeros never changes
        terms = np.pad(terms, ((0, -len(terms) % _FACTORS), (0, 0)))
        weight = np.resize(weight, len(terms))
    at_mode = terms @ mode
    p, q, weight, moves = (
        a.astype(np.float32) for a in (expit(at_mode), expit(-at_mode), weight, moves)
    )
    blocks = row_blocks(len(terms), 1, 2 * _ROWS)
    parts = [(rows, terms[rows].T.astype(np.float32, order="C")) for rows in blocks]

    def add_changes(some: slice) -> None:
        for rows, part in parts:
            change = moves[some] @ part
            np.exp(change, out=change)
            change *= p[rows]
            change += q[rows]
            if are_alike:
                change = change.reshape(len(change), _FACTORS, -1).prod(1)
            total[some] += np.log(change, out=change) @ weight[rows][: change.shape[1]]

    side_by_side(add_changes, [*row_blocks(len(moves), _ROWS, _CELLS)], "Scoring", n_threads)
    return total
