"""Finding the columns that name a table's subjects, and the one that orders their rows.

A subject shows in what its rows share, and in a time that they never share. A measurement can fix
other columns too, but smoothly: rows with neighbouring values are alike, as namesakes are not.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bothways._data.containers import ORDERED
from bothways._data.disguised import are_clock_times
from bothways._data.groups import Grouping, joint_codes
from bothways._data.identifiers import is_key, is_measure
from bothways._data.iso import read_iso
from bothways._data.schema import column_names, locate
from bothways._data.table import Coded, UserTable
from bothways._data.times import Times
from bothways._util.arrays import Array
from bothways._util.messages import listed

FEWEST_GROUPS = 20  # with fewer values, a column is a plain category
FINE_GRADE = 100  # rows a value, from which on one coarser column shows no subject
_REPEATED, _MOSTLY = 0.5, 0.75  # the share of rows that have a companion: by name, and by values
_NEAR = 0.2  # near misses for each group that is told by its values
_BEYOND_CHANCE = 12.0  # nats
_ROUGH = 0.25  # von Neumann's ratio of groups' means, which is 1 where neighbours are strangers
_ALIKE = 0.1  # the correlation within groups that shows them, where nothing else does
_TIES = 0.05  # of the rows, which may lack or repeat a time that is found
_AGREEMENT = 0.8  # Cohen's kappa of an own column, where namesakes may be among the companions
# Text names groups if it has so many values for each that no other holds, among many groups and
# among few; and under so many in each, or it names what they hold.
_PRIVATE, _SPELLINGS = (0.5, 0.75), 2
_FEWEST_PEOPLE = 5  # in a column that is named so, and fixes others
_SPLIT = 1.25  # inner groups for each outer one, under which they are other spellings of its name
_MOST_ROWS, _MOST_SEEDS = 20_000, 5
_PEOPLE = (
    "subj(ect)?|patient|person|participant|individual|respondent|pupil|student|child|customer"
    "|client|user|member|employee"
)
_SUBJECT = re.compile(rf"(?i)(^|[\W_])({_PEOPLE}|household|family|animal|firm|school|cluster)$")
_PERSON = re.compile(rf"(?i)(^|[\W_])({_PEOPLE})([\W_]?(id|no|name))?$")
_TIME = re.compile(r"(?i)year|month|week|day|hour|date|time|period|wave|visit|occasion|^t$")


def is_subject(name: str) -> bool:
    """Say whether a column's name is clearly that of a subject."""
    return bool(_SUBJECT.search(name)) or is_key(name, clearly=True)


class _Column:
    """A column as the ranks of its values, with -1 for a gap."""

    def __init__(self, table: UserTable, j: int) -> None:
        cells, self.j = read_iso(table.column(j)), j
        self.name = str(column_names(table.names, [j])[0])
        self.is_date, self.is_text, self.values = isinstance(cells, Times), False, np.empty(0)
        if isinstance(cells, Coded) and not cells.numeric:
            self.is_text, cells = True, np.where(cells.codes < 0, np.nan, cells.codes)
        if isinstance(cells, Coded):
            cells = np.array([*cells.values, None], object)[cells.codes]
        self.ranks, values = pd.factorize(
            cells.elapsed if isinstance(cells, Times) else cells, sort=True
        )
        self.values = np.nan_to_num(
            np.asarray(values).astype(np.int64 if self.is_date else float), posinf=0.5, neginf=0.5
        )
        self.has_order = not self.is_text or str(table.dtypes[j]) in ORDERED

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def agreement(self) -> float:
        """The chance that two rows have the same value."""
        count = np.bincount(self.ranks[self.ranks >= 0])
        return int(count @ (count - 1)) / max(int(count.sum() * (count.sum() - 1)), 1)

    @property
    def is_subject(self) -> bool:
        """Whether its name says so."""
        return is_subject(self.name)

    @property
    def is_person(self) -> bool:
        """Whether it is named as people are, and has several."""
        return len(self) >= _FEWEST_PEOPLE and bool(_PERSON.search(self.name))

    @property
    def is_time(self) -> bool:
        """Whether its type or its name says so."""
        return self.has_order and (self.is_date or bool(_TIME.search(self.name)))

    @property
    def is_sparse(self) -> bool:
        """Whether most values lack a neighbour on the column's grid."""
        steps = np.diff(self.values)
        return self.is_text or bool(np.median(steps) > 1.5 * steps.min())

    @cached_property
    def may_name(self) -> bool:
        """Text may; and whole numbers that count up, or lie far apart and evenly, as keys do."""
        if self.is_date or (not self.is_text and (self.values % 1).any()) or len(self) < 2:
            return False
        if self.is_subject or is_measure(self.name) or self.is_text:
            return self.is_subject or not (self.has_order or is_measure(self.name))
        low, span = float(self.values[0]), float(self.values[-1] - self.values[0])
        excess = np.divide(self.values - low, span or 1) - np.linspace(0, 1, len(self))
        is_even = np.ptp(excess) ** 2 < 3 / len(self)
        is_listed = (np.diff(self.ranks) >= 0).all()
        counts_up = span == len(self) - 1 and low % 100 in (0, 1)
        looks_so = counts_up or (is_even and span > 10 * len(self) and low >= 100)
        return bool(is_key(self.name) or looks_so or is_listed)


class _Candidate:
    """Groups of rows, and what the other columns say of them. A `key` is read `within` groups."""

    def __init__(
        self, key: Sequence[_Column], columns: Sequence[_Column], within: Array | None = None
    ) -> None:
        self.key, self.others = key, [c for c in columns if c not in key and len(c) > 1]
        parts = [column.ranks for column in key]
        self.codes = joint_codes(parts if within is None else [within, *parts])
        rows = np.flatnonzero(self.codes >= 0)
        sizes = np.bincount(self.codes[rows])
        self.sizes, self.n_rows = sizes[sizes > 0], len(rows)
        # Whole groups, in the order of their keys.
        stride = min(len(rows) // _MOST_ROWS, len(self.sizes) // (10 * FEWEST_GROUPS)) + 1
        rows = rows[self.codes[rows] % stride == 0]
        self.rows = rows[np.lexsort([self.codes[rows], *(part[rows] for part in parts[::-1])])]
        self.group = np.cumsum(np.diff(self.codes[self.rows], prepend=-1) != 0) - 1

    @property
    def repeated(self) -> float:
        return float(self.sizes[self.sizes > 1].sum() / max(self.n_rows, 1))

    @property
    def are_many(self) -> bool:
        """Whether there are more groups than rows in one."""
        return len(self.sizes) ** 2 >= self.n_rows

    @property
    def are_even(self) -> bool:
        """Whether their sizes are alike. Those of categories fall off, from a few large ones."""
        return bool(self.sizes.std() < self.sizes.mean())

    @cached_property
    def _shuffled(self) -> Array:
        return self.rows[np.lexsort([np.random.default_rng(0).random(len(self.rows)), self.group])]

    def _cells(self, column: _Column) -> tuple[Array, Array]:
        ranks = column.ranks[self._shuffled]
        return ranks[ranks >= 0], self.group[ranks >= 0]

    def _successive(self, column: _Column) -> tuple[Array, Array, float]:
        """Return the groups' means and sizes, in order, and the variance within them."""
        ranks, group = self._cells(column)
        count = np.bincount(group)
        means = np.bincount(group, ranks) / count.clip(1)
        within = np.square(ranks - means[group]).sum() / max(len(ranks) - np.sum(count > 0), 1)
        return means[count > 0], count[count > 0], float(within)

    def _is_rough(self, column: _Column) -> bool:
        means = self._successive(column)[0]
        return self.key[0].is_text or np.mean(np.diff(means) ** 2) > 2 * _ROUGH * means.var()

    def own(self, least: float = 1) -> list[_Column]:
        """List the columns on which a group's rows agree, though neighbouring groups do not."""
        found = []
        for column in self.others:
            ranks, group = self._cells(column)
            agrees, chance = (np.diff(ranks) == 0)[np.diff(group) == 0], column.agreement
            if (
                len(agrees) * np.log(chance + 1e-300) < -_BEYOND_CHANCE
                and 1 - agrees.mean() <= (1 - least) * (1 - chance)
                and self._is_rough(column)
            ):
                found.append(column)
        return found

    @cached_property
    def are_alike(self) -> bool:
        """Whether neighbouring groups differ in some column by far more than their rows do."""
        for column in self.others:
            means, count, within = self._successive(column)
            if min(len(means), count.sum() - len(means)) >= FEWEST_GROUPS and within:
                shares = 1 / count[1:] + 1 / count[:-1]
                # Capped, or one leap of a smooth relation would do.
                excess = np.minimum(np.diff(means) ** 2 / shares / within, 10).mean() - 1
                by_chance = 6 * _BEYOND_CHANCE * (1 / len(means) + 1 / (count.sum() - len(means)))
                if excess > max(
                    by_chance**0.5, min(2 * _ALIKE / shares.mean(), 5)
                ) and self._is_rough(column):
                    return True
        return False

    def ties(self, column: _Column) -> float:
        """Return the share of the rows that lack a value, or repeat one of their group's."""
        ranks, group = self._cells(column)
        return 1 - len(np.unique(group * len(column) + ranks)) / len(self.rows)

    def never_repeats(self, column: _Column) -> bool:
        """Say whether a column avoids the ties that chance would have given it."""
        sizes = np.bincount(self.group)
        expected = column.agreement * float(sizes @ (sizes - 1)) / 2
        n_ties = self.ties(column) * len(self.rows)
        return expected > 2 * _BEYOND_CHANCE and n_ties < _TIES * min(expected, len(self.rows))

    def rises(self, column: _Column) -> bool:
        """Say whether each group's rows are listed in its order."""
        steps = np.diff(column.ranks[self.rows])[np.diff(self.group) == 0]
        return len(steps) * np.log(2) > _BEYOND_CHANCE and bool((steps > 0).all())

    @cached_property
    def is_timed(self) -> bool:
        return any(column.has_order and self.never_repeats(column) for column in self.others)

    @property
    def is_clearly_timed(self) -> bool:
        return any(column.is_time and self.never_repeats(column) for column in self.others)

    @property
    def names_subjects(self) -> bool:
        (name,) = self.key
        if len(self.sizes) < FEWEST_GROUPS and name.is_person:
            return any(_SPELLINGS * len(column) > len(name) for column in self.own())
        if len(self.sizes) < FEWEST_GROUPS or self.repeated < _REPEATED:
            return len(self.sizes) >= FEWEST_GROUPS and name.is_subject and self.repeated > _TIES
        if name.is_subject or len(self.own()) > (self.n_rows >= FINE_GRADE * len(self.sizes)):
            return True
        if self.is_timed:
            return self.is_clearly_timed or name.is_text or is_key(name.name) or self.are_alike
        return self.are_many and self.are_even and self.are_alike

    @property
    def shows_subjects(self) -> bool:
        """Whether measurements repeat, where near misses are rare, and fix further columns."""
        if len(self.sizes) < FEWEST_GROUPS or self.repeated < _MOSTLY:
            return False
        first, *rest = (np.diff(column.ranks[self.rows]) for column in self.key)
        if rest:
            near = np.count_nonzero((first == 0) & (rest[0] == 1))
            is_sparse = bool(near < _NEAR * np.count_nonzero(np.bincount(self.group) > 1))
        else:
            is_sparse = self.key[0].is_sparse
        own = self.own(_AGREEMENT) if is_sparse and self.are_many and self.are_even else []
        own = [c for c in own if not (rest and any(_holds(c, key.ranks) for key in self.key))]
        return 0 < len(own) < len(self.others) and len(own) + len(rest) + self.is_timed > 1


def _best(candidates: Iterator[_Candidate]) -> _Candidate | None:
    def rank(c: _Candidate) -> tuple[Any, ...]:
        name = c.key[0]
        return name.is_subject, len(c.own()), c.are_alike, name.is_text, len(c.sizes), name.name

    return max(candidates, key=rank, default=None)


def _named(columns: list[_Column], table: UserTable) -> list[int]:
    """Find the clearest groups, and then those that hold them and those that they hold."""
    names = [column for column in columns if column.may_name]
    each = (
        _Candidate([name], columns)
        for name in names
        if len(name) >= FEWEST_GROUPS or name.is_person
    )
    if not (found := _best(c for c in each if c.names_subjects)):
        return []
    keys, groups = [found.key[0].j], found.codes
    if own := [
        c.j for c in found.others if _SPLIT * len(c) < len(found.sizes) and _holds(c, groups)
    ]:
        is_head = ~pd.Series(groups).duplicated().to_numpy() & (groups >= 0)
        heads = table.take(is_head)
        keys = [*_named([_Column(heads, j) for j in own], heads), *keys]
    while inner := _best(_within(groups, [c for c in names if c.j not in keys], columns)):
        keys, groups = [*keys, inner.key[0].j], inner.codes
    return keys


def _holds(column: _Column, groups: Array) -> bool:
    """Say whether a column has one value in each group."""
    seen = (column.ranks >= 0) & (groups >= 0)
    return len(np.unique(groups[seen])) == len(np.unique(joint_codes([groups, column.ranks])[seen]))


def _within(groups: Array, names: list[_Column], columns: list[_Column]) -> Iterator[_Candidate]:
    """Yield groups within groups. Names that restart in each must show more than a category."""
    varying = [column for column in columns if not _holds(column, groups)]
    is_timed = _Candidate([], varying, groups).is_timed
    for name in (name for name in names if name in varying):
        inner = _Candidate([name], varying, groups)
        if len(inner.sizes) == len(name):
            is_found = inner.names_subjects
        else:
            is_new = (not _holds(column, name.ranks) for column in inner.own())
            is_name = name.is_subject or is_key(name.name) or (len(name) > 4 and not name.is_time)
            is_found = not is_timed and (is_name or inner.is_clearly_timed)
            is_found = is_found and (any(is_new) or (name.is_subject and inner.is_timed))
        n_repeated = np.count_nonzero(inner.sizes > 1)
        if is_found and inner.repeated >= _REPEATED and n_repeated > _SPLIT * groups.max():
            yield inner


def _unnamed(columns: list[_Column]) -> tuple[int, ...]:
    """Find subjects by their own values, starting from one or two of the finest that repeat."""
    seeds = [c for c in columns if FEWEST_GROUPS <= len(c) < _MOSTLY * len(c.ranks)]
    seeds = [column for column in seeds if column.is_sparse or not column.is_date]
    seeds = sorted(seeds, key=lambda column: (column.agreement, column.name))[:_MOST_SEEDS]
    for key in *combinations(seeds, 1), *combinations(seeds, 2):
        if (found := _Candidate(key, columns)).shows_subjects:
            whole = [column for column in found.own(_AGREEMENT) if column.ranks.min() >= 0]
            if len(key) + len(whole) > 1:
                return tuple(column.j for column in sorted([*key, *whole], key=lambda c: c.name))
    return ()


def _time(keys: list[_Column], columns: list[_Column]) -> int | None:
    """Choose by a column's type or name, by its lack of ties, or else by the order of the rows."""
    groups, found = _Candidate(keys, columns), []
    for column in groups.others:
        if column.has_order and (ties := groups.ties(column)) <= _TIES:
            is_named = column.is_time
            is_unique = len(column) == len(column.ranks) and not (column.values % 1).any()
            if not is_named and (is_unique or column.is_subject or is_key(column.name)):
                continue
            signs = is_named, groups.never_repeats(column), groups.rises(column)
            if any(signs) and len(groups.rows) * (1 - ties) > groups.group[-1] + 1:
                rank = -ties, sum(signs), column.is_date, is_named, -len(column), column.name
                found.append((rank, column.j))
    return max(found)[1] if found else None


def _declared(groups: Any, names: list[Any]) -> list[tuple[int, ...]]:
    is_one = not pd.api.types.is_list_like(groups) or isinstance(groups, tuple)
    each = [groups] if is_one else list(groups)
    if len(each) > len(names) or not all(map(pd.api.types.is_hashable, each)):
        raise TypeError(
            "groups must name a column of X, or list nested ones from the outermost. To pass a "
            "value for each row, add them to X as a column."
        )
    keys = [
        tuple(locate(key if isinstance(key, tuple) else [key], names, "groups")) for key in each
    ]
    if len(used := [j for key in keys for j in key]) > len(set(used)):
        raise ValueError(f"groups names a column twice: {groups!r}.")
    return keys


def is_auto(argument: Any) -> bool:
    """Say whether an argument leaves the choice to us."""
    return isinstance(argument, str) and argument == "auto"


def find_grouping(
    table: UserTable,
    groups: Any,
    time: Any = None,
    *,
    n_inputs: int | None = None,
    but: Sequence[int] = (),
) -> Grouping:
    """Read the arguments `groups` and `time`.

    Where a table has `n_inputs` columns and then an outcome, only one of those may name groups.
    They are not sought in the columns that have another role, `but`.
    """
    width = len(table.dtypes)
    names = column_names(table.names, range(n_inputs or width))
    is_sought = is_auto(groups) and table.n_rows > FEWEST_GROUPS
    keys = [] if groups is None or is_auto(groups) else _declared(groups, names)
    columns = [_Column(table, j) for j in range(width)] if keys or is_sought else []
    if is_sought:
        for j in *but, *range(len(names), width):
            columns[j].may_name = False
        keys = [(j,) for j in _named(columns, table)]
        if not (keys or n_inputs) and (own := _unnamed(columns)):
            keys = [own]
    used = [columns[j] for key in keys for j in key]
    if time is None or is_auto(time):
        found = _time(used, columns) if keys and time else None
        return Grouping(tuple(keys), found, not is_auto(groups))
    if not pd.api.types.is_hashable(time):
        raise TypeError(f"time must name one column of X, or be 'auto' or None; got {time!r}.")
    (j,) = locate([time], names, "time")
    if not keys:
        raise ValueError(
            f"time orders the rows of a group, and there are no groups. Name their column in "
            f"groups, or drop time={time!r}."
        )
    if columns[j] in used or not columns[j].has_order:
        raise ValueError(
            f"time names column {listed([time])}, which must hold numbers, dates or ordered "
            "levels, and not be among the groups."
        )
    return Grouping(tuple(keys), j, not is_auto(groups), True)


def group_identifiers(
    table: UserTable, grouping: Grouping, common: float = np.inf
) -> dict[int, int]:
    """Find the columns that name groups, as an e-mail address does too, each with their depth.

    Text of which one value is `common` to so many groups is none.
    """
    found = {key[0]: depth for depth, key in enumerate(grouping.keys) if len(key) == 1}
    if not grouping.keys:
        return found
    columns = [_Column(table, j) for j in range(len(table.dtypes))]
    names = [c for c in columns if c.may_name and (c.is_text or is_key(c.name))]
    names = [c for c in names if not (c.is_text and are_clock_times(table.coded[c.j].values))]
    for depth in range(len(grouping.keys)):
        codes = joint_codes([columns[j].ranks for key in grouping.keys[: depth + 1] for j in key])
        for column in (c for c in names if c.j not in found and c.j != grouping.time):
            seen = (column.ranks >= 0) & (codes >= 0)
            groups, values = np.unique([codes[seen], column.ranks[seen]], axis=1)
            n_groups, holders = len(np.unique(groups)), np.bincount(values)
            least = n_groups * _PRIVATE[n_groups < FEWEST_GROUPS]
            is_own = len(groups) < _SPELLINGS * n_groups and holders.max(initial=0) < common
            is_private = holders[column.ranks[seen]] == 1
            if (
                is_own
                and np.sum(holders == 1) >= max(least, 3)
                and is_private.mean() >= _PRIVATE[0]
            ):
                found[column.j] = depth
    return found
