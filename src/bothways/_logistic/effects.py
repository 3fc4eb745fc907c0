"""One column's own term of the class scores, with its uncertainty."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bothways._data.rows import Batch, HeldRows
from bothways._logistic.laplace import LogitLaplace, OfClasses
from bothways._logistic.objective import Objective
from bothways._logistic.state import LogisticState
from bothways._util.arrays import Array, dense
from bothways._util.scores import softmax


def column_effect(
    state: LogisticState, j: int, grid: Array, cells: Array, tails: Array
) -> tuple[Array, Array]:
    """Return the term (classes, grid) at rows `grid`, and its bounds (2, classes, grid)."""
    model, values = state.model, state.stored.values
    in_column = dense(model.design.owners[:, [j]])[:, 0] == 1
    terms = (dense(model.design(grid)) - model.design.mean) * in_column
    coef = values["coef"].reshape(len(values["coef"]), -1, len(in_column))
    draws = state.point.for_every_class(coef[..., in_column] @ terms[:, in_column].T)
    if state.sampling is not None:
        return draws.mean(0), np.quantile(draws, tails, axis=0)
    if state.engine != "newton":  # there is no normal prior to go by
        return draws[0], np.full((2, *draws[0].shape), np.nan)
    # The Hessian needs no labels, so any rows like those of training will do.
    weight = np.full(len(cells), model.design.total_weight / len(cells))
    X = sparse.csr_array(cells) if model.design.schema.is_sparse else cells
    split = OfClasses(Objective(model, HeldRows(Batch(X, np.zeros(len(cells), int), weight))))
    hessian = split.hessian_given(softmax(state.point.discriminants(X)[0]))
    scales = model.scales.joined(values)[0] if model.scales else None
    laplace = LogitLaplace(
        split, hessian, np.broadcast_to(model.point_precision(scales) + 1e-9, model.shape)
    )
    slopes = np.pad(terms / model.scale, [(0, 0), (0, int(model.fit_intercept))])
    whitened = laplace.whiten(model.basis[:, None, :, None] * slopes[:, None])
    return draws[0], draws[0] + ndtri(tails)[:, None, None] * np.linalg.norm(whitened, axis=(2, 3))
