"""A group's own columns that merely sum up its rows: `school -> mean_ses == mean(ses)`.

No link reads one, and each is worked out once its rows are drawn.
"""

import re
from typing import NamedTuple

import numpy as np

from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.parsing import written_names
from bothways._data.groups import Grouping, Nesting
from bothways._data.panels import Panel
from bothways._data.schema import Schema
from bothways._util.arrays import Array

FUNCTIONS = "mean", "sum", "count"  # of the cells that are seen
_FEWEST_VALUES = 8  # of a summary, beyond which chance would not give it


class Summary(NamedTuple):
    """A `column` that is a `function` of a `source` over the rows of the groups of a depth."""

    column: int
    depth: int
    function: str
    source: int

    def cells(self, X: Array, nesting: Nesting) -> Array:
        cells = X[:, self.source]
        total, count = (nesting.sums(self.depth, v) for v in (np.nan_to_num(cells), cells == cells))
        mean = np.where(count, total, np.nan) / count.clip(1)
        return (mean, total, count)[FUNCTIONS.index(self.function)][nesting.codes(self.depth)]

    def n_broken(self, amounts: Amounts, X: Array, nesting: Nesting) -> int:
        own = X[:, self.column]
        slack = 0.51 * amounts.unit(self.column) + 1e-5 * np.fmax.reduce(np.abs(own))
        return int(np.count_nonzero(np.abs(self.cells(X, nesting) - own) > slack))

    def text(self, grouping: Grouping, schema: Schema) -> str:
        names = written_names(schema)
        right = f"{names[self.column]} == {self.function}({names[self.source]})"
        return f"{key_text(grouping, schema, self.depth)} -> {right}"


def key_text(grouping: Grouping, schema: Schema, depth: int) -> str:
    """Spell the groups of a depth, as they stand before `->`."""
    names = [written_names(schema)[j] for j in grouping.keys[depth]]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def read_summary(text: str, depth: int, schema: Schema) -> Summary | None:
    """Parse what stands after `->`, if it is one."""
    position = {name: j for j, name in enumerate(written_names(schema))}
    parts = re.fullmatch(rf"\s*(.+?)\s*==\s*({'|'.join(FUNCTIONS)})\(\s*(.+?)\s*\)\s*", text)
    if parts and parts[1] in position and parts[3] in position:
        return Summary(position[parts[1]], depth, parts[2], position[parts[3]])
    return None


def find_summaries(panel: Panel, amounts: Amounts, depths: Array) -> list[Summary]:
    """Try each function of each column that varies, those with the fewest gaps first."""
    (X, _, nesting), schema = panel, amounts.schema
    numbers = [j for j in np.flatnonzero(schema.has_numbers).tolist() if j not in schema.dates]
    numbers.sort(key=lambda j: (np.isnan(X[:, j]).sum(), str(schema.named([j]))))
    found = []
    for j in (j for j in numbers if depths[j] < nesting.depth):
        if len(np.unique(X[:, j])) >= _FEWEST_VALUES:
            sources = (k for k in numbers if depths[k] == nesting.depth)
            each = (Summary(j, int(depths[j]), name, k) for k in sources for name in FUNCTIONS)
            kept = (rule for rule in each if not rule.n_broken(amounts, X, nesting))
            found += [rule] if (rule := next(kept, None)) else []
    return found
