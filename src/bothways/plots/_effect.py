"""How the prediction changes with one column."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from bothways._data.decoding import decode
from bothways._estimators.classifier import Classifier
from bothways._estimators.graphical import Graphical
from bothways._estimators.joint import Joint
from bothways._estimators.logistic import LogisticRegression
from bothways._estimators.regressor import Regressor
from bothways._logistic.effects import column_effect
from bothways._queries.contrasts import average_at
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array, dense
from bothways.plots._canvas import (
    GRID,
    Ruler,
    axes,
    commonest,
    legend,
    level_ticks,
    position,
    rows_along,
    span,
    titles,
)

_MOST_MARKED, _MOST_AVERAGED = 500, 100


def effect(
    model: Classifier[Any] | Regressor, X: Any, column: Hashable, prob: float = 0.95, ax: Any = None
) -> Any:
    """Draw a column's curve, with its band.

    A logistic regression, alone or in a `Joint`, shows the column's own term of the log-odds,
    centred on the average row, and without interactions.
    After a MAP fit the band is Laplace's, which takes X to be like the
    training rows. Other classifiers show P(y | column), with a band after a posterior fit. A
    `Regressor` shows its mean prediction over X's rows, were the column set to each value.

    Parameters
    ----------
    model : a fitted classifier, or a Regressor
    X : table of shape (n_rows, n_features)
    column : column name
        Of a column with more than 20 levels, the 20 most common in X are drawn.
    prob : float, default=0.95
        The probability within the band.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(model, Classifier | Regressor):
        raise TypeError(f"effect needs a classifier or a Regressor; {model!r} predicts no y.")
    tails, cells = interval_tails(prob), dense(model._encode(X)[:])
    position(model, column)
    if isinstance(model, Joint) and isinstance(model.conditional_, LogisticRegression):
        inputs, filled = model._state.inputs.tolist(), model._state.guessed(cells)
        model, table = model.conditional_, decode(filled, model._fit.schema, inputs)
        cells = dense(model._encode(table)[:])
    schema, j = model._fit.schema, position(model, column)
    values, size = cells[:, j], schema.sizes[j]
    grid = commonest(values, size) if size else span(values)
    if not size:  # dense where the values are, and no further than they go
        middle = np.nanquantile(values, np.linspace(0, 1, GRID), method="nearest")
        grid = np.union1d(grid.clip(middle[0], middle[-1]), middle)
    rows = rows_along(model, cells, j, grid)
    name: Hashable
    classes = np.array([""]) if isinstance(model, Regressor) else model.classes_
    if isinstance(model, Regressor):
        (centre, band), name = _means(model, X, j, grid, tails), model._state.mean_name()
    elif isinstance(model, LogisticRegression):
        centre, band = column_effect(model._state, j, rows, cells, tails)
        name = (
            f"log-odds of {classes[1]} against {classes[0]}" if len(classes) == 2 else "class score"
        )
    else:
        (centre, band), name = _probabilities(model, rows, prob), "probability"
    ax, handles, first = axes(ax), [], int(len(classes) == 2)
    along = Ruler(model._fit.schema.dates.get(j))
    for k in range(first, len(classes)):
        style, label = {"color": f"C{k}"}, str(classes[k])
        if size:
            places = np.arange(len(grid)) + (k - (first + len(classes) - 1) / 2) * 0.6 / len(
                classes
            )
            handles += ax.plot(places, centre[k], "o", label=label, **style)
            ax.vlines(places, *band[:, k], **style)
        else:
            handles += ax.plot(along(grid), centre[k], label=label, **style)
            ax.fill_between(along(grid), *band[:, k], alpha=0.2, linewidth=0, **style)
    if size:
        level_ticks(ax, schema.levels(j), grid)
    else:
        marks = along(values[:: -(-len(values) // _MOST_MARKED)])
        ax.vlines(marks, 0, 0.03, "0.3", alpha=0.3, lw=0.6, transform=ax.get_xaxis_transform())
    along.label(ax.xaxis)
    titles(ax, column, name)
    if np.isfinite(band).any():
        ax.set_title(interval_name(prob), loc="right", fontsize="small")
    if isinstance(model, Regressor):
        Ruler(model._state.outcome.dates).label(ax.yaxis)
    else:
        legend(ax, handles, model._fit.target.name)
    return ax


def _means(model: Regressor, X: Any, j: int, grid: Array, tails: Array) -> tuple[Array, Array]:
    state, rows = model._state, np.vstack(model._blocks(X))
    few = [rows[:: -(-len(rows) // _MOST_AVERAGED)]]
    found = np.hstack(
        [average_at(state.average, few, {j: cell}).with_bounds(tails) for cell in grid]
    )
    found = Ruler(state.outcome.dates)(found)
    return found[:1], found[1:, None]


def _probabilities(model: Classifier[Any], rows: Array, prob: float) -> tuple[Array, Array]:
    table = decode(rows, model._fit.schema)
    centre = model.predict_proba(table).T
    if isinstance(model, Graphical) and model._state.sampling is not None:
        return centre, model.predict_interval(table, prob).to_numpy().T
    return centre, np.full((2, *centre.shape), np.nan)
