"""Generated rows beside real ones."""

from typing import Any

import numpy as np

from bothways._estimators.queryable import Queryable
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed
from bothways.plots._canvas import Ruler, commonest, legend, level_ticks, titles

_MOST_PANELS, _FEWEST_ROWS, _MOST_ROWS, _BARS = 36, 2000, 20_000, 30
_STYLES: list[dict[str, Any]] = [
    {"label": "real", "color": "0.75"},
    {"label": "generated", "edgecolor": "C1", "fill": False, "linewidth": 1.5},
]


def generated(model: Queryable[Any], X: Any, y: Any = None, ax: Any = None) -> Any:
    """Draw generated rows beside real ones, column by column.

    Parameters
    ----------
    model : a fitted generative classifier, Joint or Density
    X : table of shape (n_rows, n_features)
        Its first 36 columns are drawn, without the outermost 0.5% of their numbers.
    y : array-like of shape (n_rows,), optional
        Adds a panel for the class.
    ax : array-like of matplotlib.axes.Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (n_panels,)
    """
    if not isinstance(model, Queryable):
        raise TypeError(f"generated needs a joint model; {model!r} has no P(x).")
    schema, target, (real, labels) = model._fit.schema, model._fit.target, model._labelled(X, y)
    n_rows = int(np.clip(real.n_rows, _FEWEST_ROWS, _MOST_ROWS))
    rows, drawn = Queryable.sample(model, n_rows, random_state=0)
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
    grid = _grid(len(panels)) if ax is None else np.ravel(ax)
    if len(grid) < len(panels):
        raise ValueError(f"ax needs one axes for each of {listed(name for name, *_ in panels)}.")
    for pair, (name, levels, cells, along) in zip(grid, panels, strict=False):
        seen = [values[~np.isnan(values)] for values in cells]
        handles = _levels(pair, levels, seen) if levels else _numbers(pair, seen, along)
        titles(pair, name, "share")
        if pair is grid[0]:
            legend(pair, handles)
    return grid[: len(panels)]


def _grid(n_panels: int) -> Array:
    import matplotlib.pyplot as plt

    across = min(n_panels, 4 if n_panels <= 16 else 6)
    down = -(-n_panels // across)
    size = 3 * across, 2.4 * down
    grid = plt.subplots(down, across, figsize=size, layout="constrained", squeeze=False)[1].ravel()
    for spare in grid[n_panels:]:
        spare.remove()
    return grid[:n_panels]


def _levels(ax: Any, levels: tuple[Any, ...], samples: list[Array]) -> list[Any]:
    shown = commonest(samples[0] * 1.0, len(levels))
    counts = (np.bincount(s.astype(int), minlength=len(levels)) / max(len(s), 1) for s in samples)
    bars = [ax.bar(range(len(shown)), c[shown], **s) for c, s in zip(counts, _STYLES, strict=True)]
    level_ticks(ax, levels, shown)
    return bars


def _numbers(ax: Any, samples: list[Array], along: Ruler) -> list[Any]:
    low, high = np.quantile(np.concatenate(samples), [0.005, 0.995], method="nearest")
    edges = np.histogram_bin_edges([low, high], _BARS)
    if (samples[0] % 1 == 0).all() and high - low < 1e9:  # each bar holds as many whole numbers
        width = np.ceil((high - low + 1) / _BARS)
        edges = np.arange(np.floor(low), high + width + 0.5, width) - 0.5
    shares = (np.histogram(sample, edges)[0] / max(len(sample), 1) for sample in samples)
    styles = ({"fill": True} | style for style in _STYLES)
    drawn = [ax.stairs(v, along(edges), **s) for v, s in zip(shares, styles, strict=True)]
    along.label(ax.xaxis)
    return drawn
