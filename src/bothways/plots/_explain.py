"""Why one row is given its class."""

from typing import Any

import numpy as np

from bothways._data.times import spelt
from bothways._estimators.base import Estimator
from bothways._estimators.classifier import Classifier
from bothways._estimators.generative import GenerativeClassifier
from bothways._estimators.regressor import Regressor
from bothways._util.arrays import dense
from bothways._util.messages import distinct
from bothways.plots._canvas import (
    axes,
    titles,
)


def explain(
    model: Classifier[Any] | Regressor,
    X: Any,
    row: int = 0,
    most: int = 12,
    ax: Any = None,
    by_column: bool = False,
) -> Any:
    """Draw one row's log-odds, of its most probable class against the next, term by term.

    For a `Regressor`, draw what each column adds to the baseline.

    Parameters
    ----------
    model : a fitted model that has `explain`
    X : table of shape (n_rows, n_features)
    row : int, default=0
        The row's position in X.
    most : int, default=12
        The number of terms to show; smaller ones are added up in one bar.
    ax : matplotlib.axes.Axes, optional
    by_column : bool, default=False
        Splits the term of a tree, as in a generative model's `explain`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    case = getattr(X, "iloc", X)[[row]]
    splits = by_column and isinstance(model, GenerativeClassifier)
    explained = model.explain(case, **{"by_column": True} if splits else {})
    terms, cells = explained[0], _cells_as_text(model, case)
    names = terms["term"].values
    if isinstance(model, Regressor):
        first, second, parts, names = 0, 1, terms.values[1:], names[1:]
        title = f"{model._state.mean_name()}: {parts.sum():+.4g} in all, from {terms.values[0]:.5g}"
    else:
        second, first = np.argsort(terms.values.sum(1))[-2:]
        parts, (winner, rival) = (
            terms.values[first] - terms.values[second],
            model.classes_[[first, second]],
        )
        title = f"log-odds of {winner} against {rival}: {parts.sum():+.2f} in all"
    order = np.argsort(-np.abs(parts), kind="stable")
    bars = list(parts[order[:most]])
    labels = [f"{name} = {cells[name]}" if name in cells else name for name in names[order[:most]]]
    if len(order) > most:
        bars.append(parts[order[most:]].sum())
        labels.append(f"{len(order) - most} others")
    reach = 1.5 * np.abs([1, *filter(np.isfinite, bars)]).max()  # where a certainty is drawn
    colours, ax = [f"C{first if bar > 0 else second}" for bar in bars], axes(ax)
    drawn = ax.barh(range(len(bars)), np.clip(bars, -reach, reach), color=colours)
    ax.bar_label(drawn, [f"{bar:+.2f}" for bar in bars], padding=3)
    ax.axvline(0, color="0.2", linewidth=1)
    ax.set_yticks(range(len(bars)), labels, parse_math=False)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    ax.yaxis.set_inverted(True)
    titles(ax, title, "")
    return ax


def _cells_as_text(model: Estimator[Any], case: Any) -> dict[str, str]:
    schema = model._fit.schema

    def text(j: int, cell: float) -> str:
        if np.isnan(cell):
            return "unknown"
        return (
            spelt(schema.value(j, cell))
            if schema.has_levels[j] or j in schema.dates
            else f"{cell:.5g}"
        )

    cells = zip(
        distinct(["baseline", *schema.named()])[1:], dense(model._encode(case)[:])[0], strict=True
    )
    return {name: text(j, cell) for j, (name, cell) in enumerate(cells)}
