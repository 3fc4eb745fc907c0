"""P(column | class), over the data."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from bothways._estimators.classifier import Classifier
from bothways._estimators.queryable import Queryable
from bothways._queries.questions import column_grid, read_condition
from bothways.plots._canvas import (
    Ruler,
    axes,
    commonest,
    legend,
    level_ticks,
    position,
    read_rows,
    rows_along,
    span,
    titles,
)


def class_densities(model: Queryable, X: Any, y: Any, column: Hashable, ax: Any = None) -> Any:
    """Draw the model's p(column | class) over the data.

    Parameters
    ----------
    model : a fitted generative classifier or Joint
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    column : column name
        Of a column with more than 20 levels, the 20 most common in X are drawn.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not (isinstance(model, Queryable) and isinstance(model, Classifier)):
        raise TypeError(f"class_densities needs a joint model; {model!r} has no P(x | y).")
    schema, (cells, codes), j = model._fit.schema, read_rows(model, X, y), position(model, column)
    values, size = cells[:, j], schema.sizes[j]
    step = 1 if size else column_grid(model._fit, j, read_condition(model._fit, None)[0], [])[1]
    grid = commonest(values, size) if size else span(values)
    if step and not size:
        grid = np.unique((np.rint(grid / step) * step).round(6))
    rows = rows_along(model, cells, j, grid)
    log_class = model._state.log_joint(np.full((1, schema.n_columns), np.nan))
    density, ax = np.exp(model._state.log_joint(rows) - log_class), axes(ax)
    density, handles, along = density / (step or 1), [], Ruler(model._fit.schema.dates.get(j))
    bins = np.linspace(grid[0], grid[-1], 31)
    if step and not size:  # each bar holds as many values
        bins = np.arange(
            grid[0] - step / 2, grid[-1] + 2 * step, step * np.ceil(np.ptp(grid) / step / 60 + 1e-9)
        )
    for k, label in enumerate(model.classes_):
        in_class, style = values[(codes == k) & ~np.isnan(values)], {"color": f"C{k}"}
        if size:
            width = 0.8 / len(density)
            places = np.arange(len(grid)) - 0.4 + (k + 0.5) * width
            share = np.bincount(in_class.astype(int), minlength=size)[grid] / max(len(in_class), 1)
            ax.bar(places, share, width, alpha=0.3, **style)
            handles += ax.plot(places, density[k], "o", label=str(label), **style)
        else:
            counts = np.histogram(in_class, bins)[0]
            heights, edges = counts / np.diff(bins) / np.maximum(counts.sum(), 1), along(bins)
            ax.hist(edges[:-1], edges, weights=heights, alpha=0.3, **style)
            handles += ax.plot(along(grid), density[k], label=str(label), **style)
    if size:
        level_ticks(ax, schema.levels(j), grid)
    along.label(ax.xaxis)
    name = f"{column}: {len(grid)} of {size:,} levels" if size > len(grid) else column
    titles(ax, name, f"{'probability' if size else 'density'} within the class")
    legend(ax, handles, model._fit.target.name)
    return ax
