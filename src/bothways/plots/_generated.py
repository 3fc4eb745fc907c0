"""Generated rows beside real ones."""

from typing import Any

import numpy as np

from bothways._checks.copies.margins import pair_distances
from bothways._checks.copies.tables import by_frequency
from bothways._estimators.queryable import Queryable
from bothways._util.arguments import read_count
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed
from bothways.plots._canvas import (
    Ruler,
    bar_edges,
    commonest,
    legend,
    level_ticks,
    panel_grid,
    titles,
)

_MOST_PANELS, _FEWEST_ROWS, _MOST_ROWS, _POINTS = 36, 2000, 20_000, 1000
_STYLES: list[dict[str, Any]] = [
    {"label": "real", "color": "0.75"},
    {"label": "generated", "edgecolor": "C1", "fill": False, "linewidth": 1.5},
]


def generated(model: Queryable[Any], X: Any, y: Any = None, ax: Any = None, pairs: int = 0) -> Any:
    """Draw generated rows beside real ones, column by column.

    Parameters
    ----------
    model : a fitted generative classifier, Joint, Density or Chain
    X : table of shape (n_rows, n_features)
        Its first 36 columns are drawn, without the outermost 0.5% of their numbers. Where a
        column has gaps, its title gives their shares.
    y : array-like of shape (n_rows,), optional
        Adds a panel for the class.
    ax : array-like of matplotlib.axes.Axes, optional
        One for each panel.
    pairs : int, default=0
        Adds a panel for each of so many pairs of columns, whose relation is copied worst.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (n_panels,)
    """
    if not isinstance(model, Queryable):
        raise TypeError(f"generated needs a joint model; {model!r} has no P(x).")
    schema, target, (real, labels) = model._fit.schema, model._fit.target, model._labelled(X, y)
    n_rows = int(np.clip(real.n_rows, _FEWEST_ROWS, _MOST_ROWS))
    read_count("pairs", pairs, least=0)
    sampled: Any = model.sample(n_rows, random_state=0)
    rows, drawn = (sampled, None) if target.name is None else sampled
    columns = np.flatnonzero(~schema.empty)[:_MOST_PANELS]
    tables = [dense(encoded[:][:, columns]) for encoded in (real, model._encode(rows))]
    panels: list[tuple[Any, ...]] = [
        (
            name,
            schema.levels(j),
            [table[:, i] for table in tables],
            Ruler(model._fit.schema.dates.get(j)),
        )
        for i, (j, name) in enumerate(zip(columns, schema.named(columns), strict=True))
    ]
    if (labels >= 0).any():
        classes = [labels[labels >= 0], model._labelled(rows, drawn)[1]]
        panels.append((target.name, tuple(target.classes.tolist()), classes, None))
    worst = _worst_pairs(tables, schema.sizes[columns])[:pairs] if pairs else []
    grid = panel_grid(len(panels) + len(worst)) if ax is None else np.ravel(ax)
    if len(grid) < len(panels) + len(worst):
        names = listed(name for name, *_ in panels)
        raise ValueError(
            f"ax needs one axes for each of {names}{', and of the pairs' * bool(worst)}."
        )
    for panel, (name, levels, cells, along) in zip(grid, panels, strict=False):
        seen = [values[~np.isnan(values)] for values in cells]
        handles = _levels(panel, levels, seen) if levels else _numbers(panel, seen, along)
        titles(panel, name, "share")
        if any(gaps := [np.isnan(values).mean() for values in cells]):
            panel.set_title("gaps: {:.1%} real, {:.1%} generated".format(*gaps), fontsize="small")
        if panel is grid[0]:
            legend(panel, handles)
    for panel, (i, k) in zip(grid[len(panels) :], worst, strict=False):
        _scatter(panel, panels[i], panels[k])
    return grid[: len(panels) + len(worst)]


def _worst_pairs(tables: list[Array], sizes: Array) -> list[list[int]]:
    real, copy = (table[:_MOST_ROWS] for table in tables)
    rows = np.arange(len(real) + len(copy))
    numbers = by_frequency(np.vstack([real, copy]), sizes, rows)
    found = pair_distances(numbers, sizes, range(len(sizes)), rows, rows >= len(real))
    return found[["first", "second"]].to_numpy().tolist()


def _scatter(ax: Any, *panels: tuple[Any, ...]) -> None:
    """Draw as many rows of each table, with the commonest levels spread a little."""
    rng, places = np.random.default_rng(0), []
    n_points = min(_POINTS, *map(len, panels[0][2]))
    chosen = [rng.choice(len(cells), n_points, replace=False) for cells in panels[0][2]]
    for _, levels, samples, along in panels:
        cells = np.array([sample[rows] for sample, rows in zip(samples, chosen, strict=True)])
        if levels:
            shown = commonest(samples[0], len(levels))
            cells = np.where(np.isin(cells, shown), shown.searchsorted(cells), np.nan)
        places.append(cells + rng.uniform(-0.3, 0.3, cells.shape) if levels else along(cells))
    for x, y, colour in zip(*places, ("0.5", "C1"), strict=True):
        ax.scatter(x, y, s=5, color=colour, alpha=0.5, linewidths=0)
    for axis, (_, levels, samples, along) in zip((ax.xaxis, ax.yaxis), panels, strict=True):
        if levels:
            level_ticks(ax, levels, commonest(samples[0], len(levels)), axis)
        else:
            along.label(axis)
    titles(ax, panels[0][0], panels[1][0])


def _levels(ax: Any, levels: tuple[Any, ...], samples: list[Array]) -> list[Any]:
    shown = commonest(samples[0] * 1.0, len(levels))
    counts = (np.bincount(s.astype(int), minlength=len(levels)) / max(len(s), 1) for s in samples)
    bars = [ax.bar(range(len(shown)), c[shown], **s) for c, s in zip(counts, _STYLES, strict=True)]
    level_ticks(ax, levels, shown)
    return bars


def _numbers(ax: Any, samples: list[Array], along: Ruler) -> list[Any]:
    edges = bar_edges(samples)
    shares = (np.histogram(sample, edges)[0] / max(len(sample), 1) for sample in samples)
    styles = ({"fill": True} | style for style in _STYLES)
    drawn = [ax.stairs(v, along(edges), **s) for v, s in zip(shares, styles, strict=True)]
    along.label(ax.xaxis)
    return drawn
