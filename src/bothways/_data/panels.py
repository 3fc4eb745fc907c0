"""Training rows that come in groups, visited some whole groups at a time."""

import operator
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.encoding import Encoded
from bothways._data.groups import Grouping, Nesting, joint_codes
from bothways._data.rows import Batch, Rows, Sums
from bothways._data.schema import Schema
from bothways._data.table import as_coded
from bothways._data.target import NO_TARGET
from bothways._data.training import TrainingSet
from bothways._util.arrays import Array
from bothways._util.messages import listed

BLOCK_ROWS = 2**13
_FEW, _MANY_VALUES = 0.05, 20  # a share of the groups; and values among which a typo is new
_SAMPLED_ROWS, _SAMPLED_GROUPS = 2**16, 200  # a sample has at least so many of each


class Panel(NamedTuple):
    """Whole groups. Two panels add up to one."""

    X: Array
    weight: Array
    nesting: Nesting

    def take(self, rows: Array | slice) -> "Panel":
        return Panel(self.X[rows], self.weight[rows], self.nesting.take(rows))

    def __add__(self, other: Any) -> "Panel":
        X, weight = map(np.concatenate, zip(self[:2], other[:2], strict=True))
        marks = map(np.hstack, zip(self.nesting, other.nesting, strict=True))
        return Panel(X, weight, Nesting(*marks))

    @property
    def batch(self) -> Batch:
        return Batch(self.X, np.zeros(len(self.X), np.intp), self.weight)


@dataclass(frozen=True)
class Panels(Rows):
    """Those of a training set, here or in partitions. Each is `prepared` before it is visited."""

    sample: Any
    schema: Schema
    grouping: Grouping
    prepared: Callable[[Panel], Panel] = Panel._make

    def _whole(self, part: TrainingSet) -> Panel:
        X = Encoded(part.table, self.schema)[:]
        nesting, order = self.grouping.nesting(part.table, X)
        return Panel(X[order], part.weight[order], nesting)

    def _visit[T](self, function: Callable[[Panel], T], part: TrainingSet) -> T | None:
        if not part.table.n_rows:
            return None
        blocks = map((whole := self._whole(part)).take, whole.nesting.blocks(BLOCK_ROWS))
        return reduce(operator.add, map(function, map(self.prepared, blocks)))

    def over_groups[T](self, function: Callable[[Panel], T]) -> T:
        """Apply `function` to every panel, and add up the results."""
        return self.sample.sum(partial(self._visit, function))

    def sum[T](self, function: Callable[[Batch], T], cells_per_row: float = 0) -> T:
        return self.over_groups(lambda panel: function(panel.batch))

    def whole(self) -> Batch:
        return self.sample.encode(self.schema, NO_TARGET).whole()

    def joined(self) -> Panel:
        self.whole()  # which partitions refuse
        return self.prepared(self._whole(self.sample))

    def take(self, keep: Array) -> "Panels":
        return replace(self, sample=self.sample.take(keep))

    def through(self, prepared: Callable[[Panel], Panel]) -> "Panels":
        return replace(self, prepared=prepared)

    def gathered(self) -> tuple[Panel, Array, bool]:
        """Return all groups or a sample of many, each column's depth, and whether they are all."""
        found = self.over_groups(_census)
        share = max(_SAMPLED_ROWS / found["rows"], _SAMPLED_GROUPS / found["groups"])
        panels = self.over_groups(partial(_sampled, share))
        panel = reduce(operator.add, panels)
        return panel, _depths(panel, *found["agreement"]), share >= 1


def _census(panel: Panel) -> Sums:
    X, _, nesting = panel
    return Sums(rows=len(X), groups=len(nesting.heads(0)), agreement=nesting.agreement(X))


def _depths(panel: Panel, shown: Array, repeated: Array, differing: Array) -> Array:
    """Find the least depth at which each column has one value in each group.

    A few typos do not make a birth date vary. A column that groups show only once is their own if
    it stands in their first rows, and else a measurement that is seldom taken.
    """
    X, _, nesting = panel
    is_fine = np.array([len(np.unique(cells)) for cells in X.T]) > _MANY_VALUES
    is_later = ~np.isnan(X[~nesting.is_head[-2]]).all(0)
    varies = (differing > _FEW * repeated * is_fine) | ((repeated < _FEW * shown) & is_later)
    return np.logical_or.accumulate(varies[::-1]).sum(0)


def _sampled(share: float, panel: Panel) -> list[Panel]:
    rng, codes = np.random.default_rng(zlib.crc32(panel.X.tobytes())), panel.nesting.codes(0)
    return [panel.take((rng.random(codes[-1] + 1) < share)[codes])]


def require_groups(sample: Any, schema: Schema, grouping: Grouping, *, whole: bool) -> None:
    """Refuse a single group and, if they must be `whole`, groups that partitions split."""
    names, key = pd.concat(sample.sum(partial(_names, grouping))), grouping.keys[0]
    shown = listed(schema.named(key))
    if len(names.drop_duplicates()) < 2:
        raise ValueError(
            f"groups names column {shown}, which holds one group only, and so shows nothing of how "
            "groups differ. Drop it from groups, or pass groups=None."
        )
    if whole and (n_split := names.duplicated().sum()):
        raise ValueError(
            f"The partitions of X split the groups of column {shown}, {n_split:,} times. Keep each "
            f"group in one: X.shuffle(on=[{shown}]). For independent rows, pass groups=None."
        )


def _names(grouping: Grouping, part: TrainingSet) -> list[pd.DataFrame]:
    grouping.codes(part.table)  # which refuses gaps
    columns = [as_coded(part.table.column(j)) for j in grouping.keys[0]]
    codes, first = np.unique(joint_codes([c.codes for c in columns]), return_index=True)
    rows = first[codes >= 0]
    return [
        pd.DataFrame([[c.values[code] for code in c.codes[rows]] for c in columns], dtype=object).T
    ]
