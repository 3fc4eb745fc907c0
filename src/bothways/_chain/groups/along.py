"""Rules along a group: expressions that stay the same, and columns that move only one way.

They are written `id -> age - year`, `total >= previous(total)` and `start == previous(stop)`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from bothways._chain.groups.summaries import Summary, key_text, read_summary
from bothways._chain.rules.amounts import Amounts
from bothways._chain.rules.expressions import COMPARISONS, Comparison, evaluate
from bothways._chain.rules.kinds import Check, values_in
from bothways._chain.rules.parsing import read_rule, written_names
from bothways._chain.rules.patterns import log_bar
from bothways._data.groups import Grouping, Nesting
from bothways._data.panels import Panel
from bothways._data.rows import Sums
from bothways._data.schema import Schema
from bothways._util.arrays import Array

_NAME = r"(`(?:[^`]|``)*`|\w+)"
_ONE_WAY = re.compile(rf"\s*{_NAME}\s*([<>]=?)\s*previous\(\s*\1\s*\)\s*")
_CARRIED = re.compile(rf"\s*{_NAME}\s*==\s*previous\(\s*{_NAME}\s*\)\s*")
_LEADS = re.compile(rf"\s*{_NAME}\s*([-+].*)?", re.DOTALL)
_CLOSE = 0.9  # the correlation within groups, from which on two columns may keep their distance
_YEARS = 365.25, 365.25 / 7, 365.25 / 12, 365.25 * 86400  # no few digits would find these


class Constant(NamedTuple):
    """An expression that begins with a `column`, and has one value in the groups of a depth."""

    column: int
    depth: int
    expression: str

    def ends(self, amounts: Amounts, X: Array, nesting: Nesting) -> Array:
        check = read_rule(f"{self.expression} > 0", amounts)
        assert isinstance(check, Check)
        (comparison,) = check.conditions
        assert isinstance(comparison, Comparison)
        return nesting.ends(self.depth, evaluate(comparison.left, values_in(X, amounts)))

    def cells(self, amounts: Amounts, X: Array, nesting: Nesting) -> Array:
        """Where the column is rounded, take the middle of what a group's rows give."""
        return self.ends(amounts, X, nesting).mean(0)[nesting.codes(self.depth)]

    def n_broken(self, amounts: Amounts, X: Array, nesting: Nesting) -> int:
        low, high = self.ends(amounts, X, nesting)
        slack = max(amounts.unit(self.column) * (1 - 1e-6), 1e-6 * np.fmax.reduce(np.abs(high)))
        return int(np.count_nonzero(high - low > slack))

    def formula(self, hidden: str) -> str:
        """Write the rule that derives the column from the `hidden` one of the expression."""
        parts = _LEADS.fullmatch(self.expression)
        assert parts
        return f"{parts[1]} == {hidden} - (0 {parts[2] or ''})"

    def text(self, grouping: Grouping, schema: Schema) -> str:
        return f"{key_text(grouping, schema, self.depth)} -> {self.expression}"


class OneWay(NamedTuple):
    """A column that compares so to its last value in the group."""

    column: int
    sign: str

    def n_broken(self, amounts: Amounts, X: Array, nesting: Nesting) -> int:
        change = _changes(X[:, self.column], nesting)
        return int(np.count_nonzero(~COMPARISONS[self.sign](change, 0)))

    def text(self, grouping: Grouping, schema: Schema) -> str:
        name = written_names(schema)[self.column]
        return f"{name} {self.sign} previous({name})"


class Carried(NamedTuple):
    """A column that holds what a `source` did in the row before, as a spell starts at a stop."""

    column: int
    source: int

    def sides(self, amounts: Amounts, X: Array, nesting: Nesting) -> Array:
        """Return the amounts that should be equal: (2, rows that follow)."""
        rows, (j, k) = np.flatnonzero(nesting.follows), self
        return np.array([amounts.of_cells(j, X[rows, j]), amounts.of_cells(k, X[rows - 1, k])])

    def n_broken(self, amounts: Amounts, X: Array, nesting: Nesting) -> int:
        now, before = self.sides(amounts, X, nesting)
        return int(np.count_nonzero(np.abs(now - before) > 0))

    def text(self, grouping: Grouping, schema: Schema) -> str:
        names = written_names(schema)
        return f"{names[self.column]} == previous({names[self.source]})"


type Along = Constant | OneWay | Carried | Summary


def _changes(cells: Array, nesting: Nesting) -> Array:
    change = cells - nesting.last_seen(cells)
    return change[~np.isnan(change)]


def count_broken(rules: Sequence[Along], amounts: Amounts, panel: Panel) -> Sums:
    """Count where each rule is broken."""
    return Sums({rule: rule.n_broken(amounts, panel.X, panel.nesting) for rule in rules})


def read_along(text: str, grouping: Grouping, schema: Schema) -> Along | None:
    """Parse a rule, if it is one along a group."""
    names = written_names(schema)
    position = {name.strip("`"): j for j, name in enumerate(names)}
    if (parts := _ONE_WAY.fullmatch(text)) and (j := position.get(parts[1].strip("`"))) is not None:
        if grouping.time is None or not (schema.sizes[j] < 3 or schema.ordered[j]):
            raise ValueError(f"The rule {text!r} needs a time, and a column that has an order.")
        return OneWay(j, parts[2])
    if (parts := _CARRIED.fullmatch(text)) and grouping.time is not None:
        pair = [position.get(name.strip("`"), -1) for name in parts.groups()]
        if min(pair) >= 0 and schema.has_numbers[pair].all():
            return Carried(*pair)
    for depth in range(len(grouping.keys)):
        key = re.escape(key_text(grouping, schema, depth))
        if left := re.match(rf"\s*{key}\s*->", text):
            if summary := read_summary(text[left.end() :], depth, schema):
                return summary
            parts = _LEADS.fullmatch(text[left.end() :])
            if not parts or parts[1].strip("`") not in position:
                raise ValueError(
                    f"The rule {text!r} needs a column after '->', and may add to it or subtract."
                )
            return Constant(position[parts[1].strip("`")], depth, parts[0].strip())
    return None


def find_along(panel: Panel, amounts: Amounts, varying: list[int], time: int | None) -> list[Along]:
    """Find the rules among the `varying` columns. The coarser of two is derived from the other."""
    (X, _, nesting), schema, found = panel, amounts.schema, dict[int, Along]()
    numbers = [j for j in varying if not schema.has_levels[j] or j == time]
    numbers.sort(key=lambda j: (j != time, -len(np.unique(X[:, j])), str(schema.named([j]))))
    changes = {j: np.diff(amounts.of_cells(j, X[:, j]))[~nesting.is_head[-2, 1:]] for j in numbers}
    within = {j: nesting.deviations(amounts.of_cells(j, X[:, j])) for j in numbers}
    for other, j in combinations(numbers, 2):
        n_changes = np.count_nonzero(np.abs(changes[j] * changes[other]) > 0)
        is_free = not {j, other} & found.keys()
        if is_free and n_changes * np.log(2) > -log_bar(len(numbers) ** 2):
            for rule in _distances(j, other, within, amounts, nesting.depth - 1):
                if not rule.n_broken(amounts, X, nesting):
                    # One that is about the same in all groups is a formula, or a part of a date.
                    middles = rule.ends(amounts, X, nesting).mean(0)
                    is_own = np.nanmax(middles) - np.nanmin(middles) > 2 * amounts.unit(j) + 1e-9
                    found |= {j: rule} if is_own else {}
                    break
    for pair in permutations(numbers if time is not None else (), 2):
        now, before = (carried := Carried(*pair)).sides(amounts, X, nesting)
        if not ({*pair} & found.keys() or carried.n_broken(amounts, X, nesting)):
            n_changes = np.count_nonzero(
                (now == before) & (changes[pair[1]][nesting.follows[~nesting.is_head[-2]]] != 0)
            )
            found |= (
                {pair[0]: carried} if n_changes * np.log(2) > -log_bar(len(numbers) ** 2) else {}
            )
    for j in varying if time is not None else ():
        if j not in found and j != time and (schema.sizes[j] < 3 or schema.ordered[j]):
            signs = np.sign(_changes(X[:, j], nesting))
            is_clear = np.count_nonzero(signs) * np.log(2) > -log_bar(2 * len(varying))
            if is_clear and np.ptp(signs) < 2:
                found[j] = OneWay(j, ">=" if signs.max() > 0 else "<=")
    return [*found.values()]


def _distances(
    j: int, other: int, within: dict[int, Array], amounts: Amounts, depth: int
) -> Iterator[Constant]:
    """Yield the differences of two columns that may be constant, the plainest first."""
    y, x = np.nan_to_num(np.array([within[j], within[other]]) + 0 * (within[j] + within[other]))
    if (x @ y) ** 2 <= _CLOSE**2 * (x @ x) * (y @ y):
        return
    slope, names = x @ y / (x @ x), written_names(amounts.schema)
    size, sign = (abs(slope), "*") if abs(slope) > 1 else (1 / abs(slope), "/")
    sizes = [float(f"{size:.{digits}g}") for digits in (1, 2, 3, 6)]
    sizes[1:1] = [year for year in _YEARS if abs(size / year - 1) < 0.05]
    for size in dict.fromkeys([1.0, *sizes]):
        term = names[other] + f" {sign} {size:.10g}" * (size != 1)
        yield Constant(j, depth, f"{names[j]} {'-' if slope > 0 else '+'} {term}")
