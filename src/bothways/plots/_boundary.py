"""The predicted class over two columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bothways._data.decoding import decode
from bothways._estimators.classifier import Classifier
from bothways._estimators.graphical import Graphical
from bothways._util.arguments import interval_name
from bothways._util.messages import listed
from bothways.plots._canvas import (
    GRID,
    Ruler,
    axes,
    legend,
    position,
    read_rows,
    rows_along,
    span,
    titles,
)


def decision_boundary(
    model: Classifier,
    X: Any,
    y: Any,
    columns: Sequence[Hashable] | None = None,
    prob: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw the predicted class over two columns of numbers, with its uncertainty.

    After a posterior fit, a grey band marks where the intervals of the two most probable
    classes overlap. A joint model integrates its other columns out; a logistic regression
    holds them at their median or most common level.

    Parameters
    ----------
    model : a fitted classifier
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    columns : pair of column names, optional
        Needed where the model has more than two.
    prob : float, default=0.95
        The posterior probability of the intervals.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    schema, (cells, codes) = model._fit.schema, read_rows(model, X, y)
    columns = schema.named() if columns is None else list(columns)
    pair = [position(model, column) for column in columns]
    if len(set(pair)) != 2 or schema.has_levels[pair].any():
        raise ValueError(f"columns must name two columns of numbers; got {listed(columns)}.")
    mesh = np.meshgrid(*(span(cells[:, j]) for j in pair))
    rows = rows_along(model, cells, pair, np.column_stack([axis.ravel() for axis in mesh]))
    grid, ax, handles = decode(rows, schema), axes(ax), []
    across, up = (Ruler(model._fit.schema.dates.get(j)) for j in pair)
    mesh = across(mesh[0]), up(mesh[1])
    cells = np.column_stack([across(cells[:, pair[0]]), up(cells[:, pair[1]])])

    probability, area = model.predict_proba(grid), np.clip(10_000 / len(cells), 4, 22)
    for k, label in enumerate(model.classes_):
        lead = (probability[:, k] - np.delete(probability, k, 1).max(1)).reshape(GRID, GRID)
        ax.contourf(*mesh, lead, [0, 1.01], colors=f"C{k}", alpha=0.12)
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh, lead, [0], colors="0.2", linewidths=1)
        points = cells[codes == k]
        above = 4 - len(points) / len(cells)  # a rare class is drawn over a common one
        handles.append(
            ax.scatter(*points.T, s=area, color=f"C{k}", lw=0, label=str(label), zorder=above)
        )
    if (codes < 0).any():
        points = cells[codes < 0]
        handles.append(ax.scatter(*points.T, s=6, color="0.45", label="unlabelled", zorder=2))
    if isinstance(model, Graphical) and model._state.sampling is not None:
        lower, upper = model.predict_interval(grid, prob).values.T
        best = np.arange(len(lower))[:, None] == probability.argmax(1)
        overlap = np.where(best, 0, upper).max(0) - np.where(best, lower, 0).max(0)
        ax.contourf(*mesh, overlap.reshape(GRID, GRID), [0, 1.01], colors="0.3", alpha=0.25)
        label = f"{interval_name(prob)}s overlap"
        handles += ax.fill([], [], color="0.3", alpha=0.25, label=label)
    across.label(ax.xaxis)
    up.label(ax.yaxis)
    titles(ax, *columns)
    legend(ax, handles, model._fit.target.name)
    return ax
