"""Choosing the smooths: a curve for each number, and the pairs that the evidence asks for."""

from dataclasses import replace

import numpy as np

from bothways._data.rows import Batch, Reservoir, Rows
from bothways._logistic.design import Design
from bothways._logistic.evidence import Mode, find_widths
from bothways._logistic.model import Logit
from bothways._logistic.objective import Objective
from bothways._regression.curves import Curve, Marks, Pair
from bothways._regression.widths import log_bayes_factors
from bothways._util.arrays import WORK_CELLS, Array, offsets, row_blocks

_MOST_WAVES, _FEWEST_WAVES = 12, 2
_USUAL_SIZE = 600  # coefficients of all curves, beyond which each gets fewer waves
_PAIR_WAVES, _PAIR_LEVELS, _MOST_PAIRED = 4, 12, 300
_ROUNDS, _PAIRS_A_ROUND = 3, 5
_TRIED_WIDTHS = np.array([0.1, 0.3, 1.0])


def with_curves(design: Design, rows: Rows, n_contrasts: int) -> Design:
    """Add a curve to each smoothed column that has an order and more than two values."""
    (X, _, weight), sizes = rows.sum(Reservoir.of).batch, design.schema.sizes
    in_order = (sizes == 0) | design.schema.ordered
    bending = [j for j in design.smoothed if in_order[j] and _n_values(X[:, j]) > 2]
    n_waves = np.clip(_USUAL_SIZE // max(len(bending) * n_contrasts, 1), _FEWEST_WAVES, _MOST_WAVES)
    smooths: list[Curve | Marks] = []
    for j in bending:
        known = j, X[:, j], weight
        if sizes[j]:  # a number's line is its plain term
            smooths += Marks.line(*known, sizes[j]), Marks.waves(*known, sizes[j], n_waves)
        else:
            smooths.append(Curve.of(*known, n_waves))
    return replace(design, smooths=tuple(smooths))


def with_pairs(model: Logit, rows: Rows) -> tuple[Logit, Array, Array]:
    """Add interactions by rounds. Also return a point and widths near the mode."""
    assert model.widths is not None
    point, widths, batch = np.zeros(model.shape), model.widths.start(), rows.whole()
    parts = _parts(model.design, batch)
    for _ in range(_ROUNDS if 1 < len(parts) <= _MOST_PAIRED else 0):
        mode = find_widths(Objective(model, rows), point, widths, rough=True)
        if not (pairs := _best_pairs(model, parts, batch, mode)):
            return model, mode.point, mode.widths
        design = replace(model.design, smooths=(*model.design.smooths, *pairs)).measured(rows)
        point = np.insert(mode.point, [len(model.design)] * sum(map(len, pairs)), 0, axis=1)
        widths = np.insert(mode.widths, [len(widths) - len(design.groups)] * len(pairs), 0.3)
        model = replace(model, design=design)
    return model, point, widths


def _n_values(cells: Array) -> int:
    return len(np.unique(cells[~np.isnan(cells)]))


def _parts(design: Design, batch: Batch) -> list[Curve | Marks]:
    (X, _, weight), sizes, ordered = batch, design.schema.sizes, design.schema.ordered

    def part(j: int) -> Curve | Marks:
        if not sizes[j]:
            return Curve.of(j, X[:, j], weight, _PAIR_WAVES)
        if ordered[j] and sizes[j] > _PAIR_WAVES:
            return Marks.waves(j, X[:, j], weight, sizes[j], _PAIR_WAVES)
        return Marks.of(j, X[:, j], weight, sizes[j])

    few = (sizes <= _PAIR_LEVELS) | ordered
    return [part(j) for j in design.smoothed if few[j] and _n_values(X[:, j]) > 1]


def _best_pairs(model: Logit, parts: list[Curve | Marks], batch: Batch, mode: Mode) -> list[Pair]:
    """Score every pair's Bayes factor from the residuals."""
    basis, probability, sizes = model.basis, mode.probability, np.array([*map(len, parts)])
    expected = basis.T @ probability
    residual = (basis.T[:, batch.y] - expected) * batch.weight
    curvature = (basis.T**2 @ probability - expected**2) * batch.weight
    score, information = np.zeros((2, len(residual), sizes.sum(), sizes.sum()))
    for rows in row_blocks(len(batch.y), sizes.sum() * len(residual), WORK_CELLS):
        features = np.hstack([part.basis(batch.X[rows]) for part in parts])
        score += (features.T * residual[:, None, rows]) @ features
        information += (features.T**2 * curvature[:, None, rows]) @ features**2
    each = log_bayes_factors(score, information, _TRIED_WIDTHS).sum(1)
    starts = offsets(sizes)
    factor = np.triu(np.add.reduceat(np.add.reduceat(each, starts, 1), starts, 2).max(0), 1)
    taken = {smooth.columns for smooth in model.design.smooths}
    bar = np.log(len(parts) ** 2 / 2)
    found = sorted(np.argwhere(factor > bar).tolist(), key=lambda at: -factor[*at])
    pairs = (Pair(parts[i], parts[j]) for i, j in found)
    return [pair for pair in pairs if pair.columns not in taken][:_PAIRS_A_ROUND]
