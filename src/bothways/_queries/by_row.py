"""Questions about one column, answered for each row of a table from the row's other cells."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bothways._data.event import CLASS, position
from bothways._data.incomplete import Incomplete
from bothways._queries.distribution import FOR_A_ROW
from bothways._queries.quantiles import row_quantiles
from bothways._queries.questions import (
    JointFit,
    Points,
    level_quantiles,
    levels_of,
    numeric_levels,
    read_condition,
)
from bothways._queries.tables import require_possible
from bothways._util.arguments import read_shares
from bothways._util.arrays import WORK_CELLS, Array, dense, require_room, row_blocks
from bothways._util.messages import progress
from bothways._util.scores import log_sum_exp

_VOID = -20.0  # log share of a row's mass that all values hold, where the column does not apply


def is_table(given: Any) -> bool:
    """Tell a table from a dict, and from what is neither."""
    return not isinstance(given, Mapping) and len(getattr(given, "shape", ())) == 2


class EachRow:
    """A table in which one column, or the target, is hidden."""

    def __init__(self, fit: JointFit, column: Hashable, given: Any) -> None:
        self.column, self.j = column, position(column, fit.schema, fit.target)
        self.table = Incomplete.read(given, fit.schema, fit.target, partial=True)
        self.fit = replace(fit, state=fit.state.asked_of([self.j], self.table.encoded, {}))
        self.index, self.has_levels = self.table.encoded.index, bool(levels_of(fit, self.j))

    def distribution(self, at: Any = None) -> pd.DataFrame:
        points = Points.of(self.fit, self.column, read_condition(self.fit, None)[0], at)
        require_room((len(self.table.y), len(points.cells)), "The answer", "Pass fewer rows.")
        values = self._over_blocks(partial(self._masses, points), len(points.cells))
        return pd.DataFrame(values / points.unit, self.index, points.index)

    def mean(self) -> pd.Series:
        if self.has_levels:
            levels = numeric_levels(self.fit, self.column, self.j)
            means = self.distribution().to_numpy() @ levels
        else:
            state, j = self.fit.state, self.j
            means = self._values(self._over_blocks(lambda X, y: state.mean(X, y)[:, [j]], 1)[:, 0])
        return pd.Series(means, self.index, name=self.column)

    def quantile(self, q: Any) -> pd.Series | pd.DataFrame:
        fit, j, shares = self.fit, self.j, read_shares(q)

        def of_numbers(X: Array, y: Array) -> Array:
            found = row_quantiles(fit.state, fit.schema, X, y, np.array([j]), shares, FOR_A_ROW)
            return found[..., 0].T

        if self.has_levels:
            each = [*level_quantiles(fit, self.column, j, self.distribution().to_numpy(), shares)]
        else:
            each = [*map(self._values, self._over_blocks(of_numbers, len(shares)).T)]
        table = pd.DataFrame(dict(enumerate(each)), self.index)
        return (
            table.set_axis(pd.Index(shares, name="q"), axis=1)
            if np.ndim(q)
            else table[0].rename(self.column)
        )

    def _values(self, cells: Array) -> Any:
        dates = self.fit.schema.dates.get(self.j)
        return dates.decode(cells).as_pandas().array if dates else cells

    def _masses(self, points: Points, X: Array, y: Array) -> Array:
        state, each = self.fit.state, np.tile(points.cells, len(X))
        trial, labels = X.repeat(len(points.cells), 0), y.repeat(len(points.cells))
        (labels if self.j == CLASS else trial[:, self.j])[:] = each
        if not len(each):
            return np.empty((len(X), 0))
        mass = state.log_density(trial, labels).reshape(len(X), -1).T - state.log_density(X, y)
        if points.are_all and self.has_levels:
            mass = np.where((total := log_sum_exp(mass, 0)) > _VOID, mass - total, np.nan)
        return np.exp(mass.T)

    def _over_blocks(self, answer: Callable[[Array, Array], Array], width: int) -> Array:
        table, found = self.table, np.empty((len(self.table.y), width))
        cells = (width + len(self.fit.target.classes)) * self.fit.schema.n_columns
        blocks = list(row_blocks(len(found), cells, WORK_CELLS)) if len(found) else []
        for rows in progress(blocks, "Answering rows", len(blocks)):
            X, y = dense(table.encoded[rows]).copy(), table.y[rows].copy()
            if self.j == CLASS:
                y[:] = -1
            else:
                X[:, self.j] = np.nan
            require_possible(self.fit, X, y, np.arange(rows.start, rows.stop))
            found[rows] = answer(X, y)
        return found
