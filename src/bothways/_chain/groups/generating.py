"""New groups, by ancestral sampling: own columns, effects and sizes, and then row after row."""

from collections.abc import Sequence

import numpy as np

from bothways._chain.completing import draw
from bothways._chain.groups.layout import Stage
from bothways._chain.groups.model import Hierarchy, only
from bothways._chain.importance import Task
from bothways._chain.model import MARGIN, Links, Points
from bothways._data.event import Event
from bothways._data.groups import Nesting
from bothways._util.arrays import Array, offsets
from bothways._util.messages import warn

_TRIES, _RETRIES = 32, 16  # where something is given; and for a row that broke a rule
_SPARE, _FEWEST_GROUPS = 1.1, 32  # in a batch: rows for each that is wanted, and groups


def new_groups(
    model: Hierarchy,
    points: Sequence[Points],
    event: Event,
    n_rows: int,
    rows_a_group: float,
    rng: np.random.Generator,
) -> tuple[Array, Nesting]:
    """Draw wide rows within an event. Only the last group is cut short."""
    generator, parts, n_drawn = _Generator(model, points, event, rng), [], 0
    while (wanted := n_rows - n_drawn) > 0:
        n_groups = max(int(_SPARE * wanted / rows_a_group) + 1, _FEWEST_GROUPS)
        parts.append(generator.groups(n_groups, int(_SPARE * wanted) + 1))
        n_drawn += len(parts[-1][0])
        if not n_drawn:
            warn("No group was found that keeps all the rules, so these rows break some.")
            generator.is_strict = False
    X, is_head = np.vstack([X for X, _ in parts]), np.hstack([heads for _, heads in parts])
    is_timed = model.layout.grouping.time is not None
    return X[:n_rows], Nesting(is_head, ~is_head[-2] & is_timed).take(slice(n_rows))


class _Generator:
    def __init__(
        self, model: Hierarchy, points: Sequence[Points], event: Event, rng: np.random.Generator
    ) -> None:
        self.model, self.layout, self.rng = model, model.layout, rng
        self.tasks = [Task(own, event.region) for own in points]
        self.is_strict = True  # in dropping what breaks a rule
        self.given = model.links[0].rules.widened(event.X)
        self.asked, time = event.columns, self.layout.grouping.time
        # A history ends before it leaves the range of the real ones, as a study does.
        self.margins = {
            j: 0 if j in self.layout.of("step") else MARGIN
            for j in self.layout.having("")
            if j not in self.asked or (j in event.region and j == time)
        }
        shortest, longest = model.lengths
        is_moment = time in self.asked and time not in event.region
        self.lengths = 1 if time in self.asked else shortest, 1 if is_moment else longest

    def _drawn(self, links: Links, task: Task, X: Array) -> tuple[Array, Array]:
        """Complete rows; also mark those for which values were found that keep the rules."""

        def tried(X: Array) -> tuple[Array, Array]:
            found = draw(links, X, task, self.rng, _TRIES if self.asked else 1, insists=False)
            shown = links.rules.as_seen(found.X)
            return found.X, ~found.astray & ~self.model.links[0].overshoot(shown, self.margins)

        drawn, is_sound = tried(X)
        if (rows := np.flatnonzero(~is_sound)).size:
            again, are_sound = tried(np.tile(X[rows], (_RETRIES, 1)))
            first = are_sound.reshape(_RETRIES, -1).argmax(0) * len(rows) + np.arange(len(rows))
            drawn[rows], is_sound[rows] = again[first], are_sound[first]
        return drawn, is_sound | (not self.is_strict)

    def groups(self, n_groups: int, most: int) -> tuple[Array, Array]:
        """Draw some outermost groups, but begin none after the `most` rows."""
        layout, alone = self.layout, self.model.links[0]
        X, codes = self.given.repeat(n_groups, 0), np.empty((0, n_groups), int)
        for depth in range(layout.of_rows):
            # What is given of a row tells of its group.
            deepest = layout.depth[self.asked].max(initial=depth)
            links = only(alone, [j for j in alone.linked if layout.depth[j] <= deepest])
            X, is_sound = self._drawn(links, self.tasks[0], X)
            X, codes = np.where(layout.depth > depth, self.given, X)[is_sound], codes[:, is_sound]
            for size in layout.having("size", depth=depth):
                sizes = X[:, size].clip(1).astype(int)
                rows = np.arange(len(X)).repeat(sizes * (offsets(sizes) < most))
                X, codes = X[rows], np.vstack([codes[:, rows], rows])
        if layout.grouping.time is None:
            X, is_kept = self._drawn(self.model.stages[Stage(layout.of_rows)], self.tasks[0], X)
            X, codes = X[is_kept], codes[:, is_kept]
        else:
            X, groups = self._histories(X, most)
            codes = np.vstack([codes[:, groups], groups])
        return X, np.diff(np.vstack([codes, np.arange(len(X))]), prepend=-1) != 0

    def _histories(self, X: Array, most: int) -> tuple[Array, Array]:
        """Draw rows until each group has its last, or none can follow. Also give their groups."""
        layout, amounts, found = self.layout, self.model.links[0].rules.amounts, []
        own, groups, stage = X.copy(), np.arange(len(X)), Stage(layout.of_rows)
        X[:, layout.having("first")] = layout.grouping.time not in self.asked
        for j, start in layout.of("start").items():
            X[:, j] = X[:, j if j in self.asked else start]
        (end,), (shortest, longest) = layout.having("only"), self.lengths
        for length in range(1, min(longest, most) + 1):
            X, is_sound = self._drawn(self.model.stages[stage], self.tasks[stage.follow], X)
            found.append((X[is_sound], groups[is_sound]))
            goes_on = is_sound & ((X[:, end] == 0) | (length < shortest))
            if not (groups := groups[goes_on]).size:
                break
            X, stage = layout.after(X[goes_on], own[groups], amounts), layout.stages[-1]
            X[:, layout.having("place")], (end,) = length, layout.having("last")
        X, groups = map(np.concatenate, zip(*found, strict=True))
        order = groups.argsort(stable=True)
        order = order[np.bincount(groups)[groups[order]] >= min(shortest, most)]
        return X[order], groups[order]
