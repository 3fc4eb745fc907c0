"""Pictures that ArviZ and scikit-learn's displays lack. Each takes and returns Matplotlib axes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bothways._data.decoding import decode
from bothways._data.rows import Sample
from bothways._estimators.classifier import Classifier
from bothways._estimators.graphical import GraphClassifier
from bothways._estimators.queries import JointQueries
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed

__all__ = ["class_densities", "decision_boundary", "explain"]

_GRID, _MOST_LEVELS = 100, 20


def class_densities(model: JointQueries, X: Any, y: Any, column: Hashable, ax: Any = None) -> Any:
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
    if not isinstance(model, JointQueries):
        raise TypeError(f"class_densities needs a joint model; {model!r} has no P(x | y).")
    schema, (cells, codes), j = model._fit.schema, _rows(model, X, y), _position(model, column)
    values, size = cells[:, j], schema.sizes[j]
    whole = (dense(model._encode(model.sample(8, random_state=0)[0])[:])[:, j] % 1 == 0).all()
    if size:
        counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=size)
        grid = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    else:
        grid = np.unique(_span(values).round()) if whole else _span(values)
    rows = np.full((len(grid), schema.n_columns), np.nan)
    rows[:, j] = grid
    log_class = model._state.log_joint(np.full((1, schema.n_columns), np.nan))
    density, ax = np.exp(model._state.log_joint(rows) - log_class), _axes(ax)
    bins = np.arange(grid[0], grid[-1] + 2) - 0.5 if whole else np.linspace(grid[0], grid[-1], 31)

    for k, label in enumerate(model.classes_):
        own, style = values[(codes == k) & ~np.isnan(values)], {"color": f"C{k}"}
        if size:
            width = 0.8 / len(density)
            position = np.arange(len(grid)) - 0.4 + (k + 0.5) * width
            share = np.bincount(own.astype(int), minlength=size)[grid] / max(len(own), 1)
            ax.bar(position, share, width, alpha=0.3, **style)
            ax.plot(position, density[k], "o", label=str(label), **style)
        else:
            ax.hist(own, bins, density=len(own) > 0, alpha=0.3, **style)
            ax.plot(grid, density[k], label=str(label), **style)
    if size:
        slant = {"rotation": 45, "ha": "right"} if len(grid) > 6 else {}
        ax.set_xticks(range(len(grid)), [str(schema.levels(j)[code]) for code in grid], **slant)
    ax.set_xlabel(f"{column}: {len(grid)} of {size:,} levels" if size > len(grid) else str(column))
    ax.set_ylabel(f"{'probability' if size else 'density'} within the class")
    ax.legend(title=str(model._fit.target.name), fontsize="small")
    return ax


def decision_boundary(
    model: Classifier,
    X: Any,
    y: Any,
    columns: Sequence[Hashable] | None = None,
    prob: float = 0.89,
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
    prob : float, default=0.89
        The posterior probability of the intervals.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    schema, (cells, codes) = model._fit.schema, _rows(model, X, y)
    columns = schema.named() if columns is None else list(columns)
    pair = [_position(model, column) for column in columns]
    if len(set(pair)) != 2 or schema.sizes[pair].any():
        raise ValueError(f"columns must name two columns of numbers; got {listed(columns)}.")
    mesh = np.meshgrid(*(_span(cells[:, j]) for j in pair))
    rows = np.full((_GRID**2, schema.n_columns), np.nan)
    if not isinstance(model, JointQueries):
        rows[:] = [_typical(x, size) for x, size in zip(cells.T, schema.sizes, strict=True)]
    rows[:, pair] = np.column_stack([axis.ravel() for axis in mesh])
    grid, ax = decode(rows, schema), _axes(ax)

    probability, area = model.predict_proba(grid), np.clip(10_000 / len(cells), 4, 22)
    for k, label in enumerate(model.classes_):
        lead = (probability[:, k] - np.delete(probability, k, 1).max(1)).reshape(_GRID, _GRID)
        ax.contourf(*mesh, lead, [0, 1.01], colors=f"C{k}", alpha=0.12)
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh, lead, [0], colors="0.2", linewidths=1)
        points = cells[codes == k][:, pair]
        above = 4 - len(points) / len(cells)  # a rare class is drawn over a common one
        ax.scatter(*points.T, s=area, color=f"C{k}", lw=0, label=str(label), zorder=above)
    if (codes < 0).any():
        ax.scatter(*cells[codes < 0][:, pair].T, s=6, color="0.45", label="unlabelled", zorder=2)
    if isinstance(model, GraphClassifier) and model._state.sampling is not None:
        lower, upper = model.predict_interval(grid, prob).values.T
        best = np.arange(len(lower))[:, None] == probability.argmax(1)
        overlap = np.where(best, 0, upper).max(0) - np.where(best, lower, 0).max(0)
        ax.contourf(*mesh, overlap.reshape(_GRID, _GRID), [0, 1.01], colors="0.3", alpha=0.25)
        ax.fill([], [], color="0.3", alpha=0.25, label=f"undecided at {prob:.0%}")
    ax.set(xlabel=str(columns[0]), ylabel=str(columns[1]))
    ax.legend(title=str(model._fit.target.name), fontsize="small")
    return ax


def explain(model: GraphClassifier, X: Any, row: int = 0, most: int = 12, ax: Any = None) -> Any:
    """Draw one row's log-odds, of its most probable class against the next, term by term.

    Parameters
    ----------
    model : a fitted generative classifier or LogisticRegression
    X : table of shape (n_rows, n_features)
    row : int, default=0
        The row's position in X.
    most : int, default=12
        The number of terms to show; smaller ones are added up in one bar.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    case = getattr(X, "iloc", X)[[row]]
    terms, cells = model.explain(case)[0], _cells_as_text(model, case)
    second, first = np.argsort(terms.values.sum(1))[-2:]
    log_odds, names = terms.values[first] - terms.values[second], terms["term"].values
    order = np.argsort(-np.abs(log_odds), kind="stable")
    bars = list(log_odds[order[:most]])
    labels = [f"{name} = {cells[name]}" if name in cells else name for name in names[order[:most]]]
    if len(order) > most:
        bars.append(log_odds[order[most:]].sum())
        labels.append(f"{len(order) - most} others")
    reach = 1.5 * np.abs([1, *filter(np.isfinite, bars)]).max()  # where a certainty is drawn
    colours, ax = [f"C{first if bar > 0 else second}" for bar in bars], _axes(ax)
    drawn = ax.barh(range(len(bars)), np.clip(bars, -reach, reach), color=colours)
    ax.bar_label(drawn, [f"{bar:+.2f}" for bar in bars], padding=3)
    ax.axvline(0, color="0.2", linewidth=1)
    ax.set_yticks(range(len(bars)), labels)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.yaxis.set_inverted(True)
    winner, rival = model.classes_[[first, second]]
    ax.set_xlabel(f"log-odds of {winner} against {rival}: {log_odds.sum():+.2f} in all")
    return ax


def _axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _rows(model: Classifier, X: Any, y: Any) -> tuple[Array, Array]:
    schema = model._fit.schema
    batch = (
        Sample.read(X, y, None, schema.names)
        .aligned(schema)
        .encode(schema, model._fit.target)
        .whole()
    )
    return dense(batch.X), batch.y


def _cells_as_text(model: Classifier, case: Any) -> dict[str, str]:
    schema = model._fit.schema

    def text(j: int, cell: float) -> str:
        if np.isnan(cell):
            return "unknown"
        return format(schema.value(j, cell), "" if schema.sizes[j] else ".5g")

    cells = zip(schema.named(), dense(model._encode(case)[:])[0], strict=True)
    return {str(name): text(j, cell) for j, (name, cell) in enumerate(cells)}


def _position(model: Classifier, column: Hashable) -> int:
    names = model._fit.schema.named()
    if column not in names:
        raise ValueError(f"There is no column {column!r}; the columns are {listed(names, 20)}.")
    return names.index(column)


def _span(values: Array) -> Array:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.08 * (high - low) or 1
    return np.linspace(low - margin, high + margin, _GRID)


def _typical(values: Array, n_levels: int) -> float:
    if not len(seen := values[~np.isnan(values)]):
        return np.nan
    return float(np.bincount(seen.astype(int)).argmax() if n_levels else np.median(seen))
