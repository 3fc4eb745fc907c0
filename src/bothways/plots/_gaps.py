"""Where a table has gaps, and what they were filled with."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bothways._data.encoding import Encoded, align
from bothways._data.reading import read_table
from bothways._data.schema import Schema, column_names
from bothways._data.support import Request, Support
from bothways._data.table import UserTable, is_missing
from bothways._util.arrays import Array, dense
from bothways._util.messages import listed
from bothways.plots._canvas import (
    Ruler,
    axes,
    bar_edges,
    commonest,
    legend,
    level_ticks,
    panel_grid,
    titles,
)

_MOST_COLUMNS, _MOST_PATTERNS, _MOST_TABLES = 36, 20, 20


def _gaps_of(table: UserTable) -> tuple[Array, list[int]]:
    """Mark the gaps, and list the columns that have most of them, in the table's order."""
    marks = np.column_stack([is_missing(table.column(j)) for j in range(len(table.dtypes))])
    if not marks.any():
        raise ValueError("X has no gaps to draw.")
    most = (-marks.sum(0)).argsort(stable=True)[:_MOST_COLUMNS]
    return marks, sorted(most[marks[:, most].any(0)].tolist())


def gaps(X: Any, ax: Any = None) -> Any:
    """Draw the patterns of a table's gaps, the commonest first, each with its number of rows.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)
        Up to 36 columns with gaps are drawn, and up to 20 patterns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib.colors import ListedColormap

    marks, columns = _gaps_of(table := read_table(X))
    patterns, count = np.unique(marks[:, columns], axis=0, return_counts=True)
    shown, ax = (-count).argsort(stable=True)[:_MOST_PATTERNS], axes(ax)
    colours = ListedColormap(["0.85", "C1"])
    ax.pcolormesh(patterns[shown], cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    shares = zip(column_names(table.names, columns), marks[:, columns].mean(0), strict=True)
    labels = [f"{name} ({share:.1%})" for name, share in shares]
    ax.set_xticks(np.arange(len(columns)) + 0.5, labels, rotation=45, ha="right", parse_math=False)
    ax.set_yticks(np.arange(len(shown)) + 0.5, [f"{n:,}" for n in count[shown]])
    ax.set_ylim(len(shown), 0)
    rest = table.n_rows - count[shown].sum()
    titles(ax, "column, and its share of gaps", "rows" + f" ({rest:,} have others)" * bool(rest))
    ax.set_title("Patterns of gaps, which are orange", fontsize="medium")
    return ax


def imputed(X: Any, tables: Iterable[Any], ax: Any = None) -> Any:
    """Draw the seen cells of each column with gaps beside those of each imputation.

    They may rightly differ, where the gaps depend on other columns. Ask whether they could be real.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)
        Up to 36 columns are drawn, without the outermost 0.5% of their numbers.
    tables : list of tables of shape (n_rows, n_features)
        As `imputations` returns them. The first 20 are drawn.
    ax : array-like of matplotlib.axes.Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of matplotlib.axes.Axes of shape (n_panels,)
    """
    marks, columns = _gaps_of(table := read_table(X))
    request = Request.of([(slice(None), Support())], len(table.dtypes))
    schema = Schema.survey(table, request, np.ones(table.n_rows))
    each = [*map(read_table, ([tables] if hasattr(tables, "shape") else [*tables])[:_MOST_TABLES])]
    if not each or any(own.n_rows != table.n_rows for own in each):
        raise ValueError(f"tables must list imputations of X, with its {table.n_rows:,} rows.")
    seen, *filled = (dense(Encoded(align(t, schema, "X"), schema)[:]) for t in (table, *each))
    columns = [j for j in columns if not np.isnan(filled[0][marks[:, j], j]).all()]
    if not columns:
        raise ValueError("tables fill none of the gaps of X.")
    if len(grid := panel_grid(len(columns)) if ax is None else np.ravel(ax)) < len(columns):
        raise ValueError(f"ax needs one axes for each of {listed(schema.named(columns))}.")
    for panel, j in zip(grid, columns, strict=False):
        samples = seen[:, j], *(cells[marks[:, j], j] for cells in filled)
        handles = _panel(panel, schema, j, [cells[~np.isnan(cells)] for cells in samples])
        titles(panel, schema.named([j])[0], "share")
        panel.set_title(f"{marks[:, j].sum():,} gaps", fontsize="small")
        if panel is grid[0]:
            legend(panel, handles)
    return grid[: len(columns)]


def _panel(ax: Any, schema: Schema, j: int, samples: list[Array]) -> list[Any]:
    """Draw bars of the seen cells, a mark or a line of each imputation's, and their mean."""
    if levels := schema.levels(j):
        level_ticks(ax, levels, shown := commonest(samples[0], len(levels)))
        edges = np.arange(len(shown) + 1) - 0.5
        counts = [np.bincount(cells.astype(int), minlength=len(levels))[shown] for cells in samples]
    else:
        cuts, along = bar_edges(samples), Ruler(schema.dates.get(j))
        edges, counts = along(cuts), [np.histogram(cells, cuts)[0] for cells in samples]
    seen, *drawn = (n / max(len(cells), 1) for n, cells in zip(counts, samples, strict=True))
    middles, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges) * (0.8 if levels else 1)
    bars = ax.bar(middles, seen, width, color="0.75", label="seen")
    style = {"linestyle": "none", "marker": "_", "markersize": 14} if levels else {}
    each, *_ = ax.plot(middles, np.transpose(drawn), "C1", alpha=0.25, linewidth=0.8, **style)
    (mean,) = ax.plot(middles, np.mean(drawn, 0), "C3", label="imputed, on average", **style)
    each.set_label("each imputation")
    if not levels:
        along.label(ax.xaxis)
    return [bars, each, mean]
