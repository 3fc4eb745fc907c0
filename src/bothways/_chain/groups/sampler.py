"""Metropolis within Gibbs, for the gaps of a table of groups and for their effects.

It starts from a draw of the normal approximation, so that what Gibbs sampling would move only
slowly, such as a column that a large group lacks altogether, is about right from the start.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bothways._bins.bins import LOG_STRAY
from bothways._chain.completing import metropolis
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.layout import OWN, Stage
from bothways._chain.groups.model import Hierarchy, from_scores, settled
from bothways._chain.importance import Particles, Task, at_random, sample_particles
from bothways._chain.model import Points
from bothways._data.groups import Nesting
from bothways._regression.terms import Bases
from bothways._util.arrays import Array

type Tilt = Callable[[Array, Array], Array]  # a log factor of rows with gaps, and their completions

_TRIES = 3  # for a row's gaps in one sweep, the first of which is the values that they have
_WITH_OWN = 0.7  # the chance of each effect
_MOST_SWEEPS = 30  # while rules are broken


class Sampler:
    """Wide rows X, whose `missing` cells it draws in place."""

    def __init__(
        self,
        model: Hierarchy,
        points: Sequence[Points],
        X: Array,
        missing: Array,
        nesting: Nesting,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.layout, self.points, self.rng = model, model.layout, points, rng
        self.X, self.missing, self.nesting = X, missing, nesting
        self.normal, self.amounts = model.approximation, model.links[0].rules.amounts
        self.tilt: Tilt | None = None
        self.named = False  # whether it may draw no withheld name

    def start(self, normal: Approximation) -> "Sampler":
        scores = normal.scores(self.X)
        found = normal.given(scores, self.missing, self.nesting, self.rng)
        scores = found.filling(scores, found.mean + found.noise)
        self.X = from_scores(
            normal, self.model.links[0], scores, self.X, self.missing, self.nesting
        )
        return self

    def sweep(self, n_sweeps: int = 1, *, effects: bool = True) -> Array:
        """Update each unknown cell, and go on while some break a rule."""
        for done in range(_MOST_SWEEPS):
            if done >= n_sweeps and not self.astray.any():
                break
            for depth in range(self.nesting.depth):
                if effects and 0 < done < n_sweeps:
                    self.move_effects(depth)
                self._move_own(depth)
                if effects and self.model.slowness > 1:
                    self._move_own(depth, self.layout.having("effect", depth=depth))
            gappy = self.missing[:, self.layout.having("", depth=self.nesting.depth)].any(1)
            is_odd = np.arange(len(gappy)) % 2 * self.nesting.follows.any()
            for colour in np.unique(is_odd[gappy]):  # neighbours wait for each other
                self._move_rows(np.flatnonzero(gappy & (is_odd == colour)))
        return self.X

    @property
    def astray(self) -> Array:
        """Mark the rows in which a cell that was drawn breaks a rule."""
        rules, drawn = self.model.links[-1].rules, self.missing.copy()
        for role in "previous", "step", "same":
            for j, hidden in self.layout.of(role).items():
                drawn[:, hidden] = np.roll(drawn[:, j], 1) | drawn[:, j]
        broken = rules.breaks(rules.as_seen(self.X, ~self.missing))
        marks = (b & drawn[:, r.columns].any(1) for r, b in zip(rules.parsed, broken, strict=True))
        return np.any([np.zeros(len(drawn), bool), *marks], 0)

    def _log_density(self, stage: Stage, X: Array, missing: Array, moved: set[int]) -> Array:
        """Return that of some of a stage's rows, as far as it depends on the `moved` columns."""
        links, X = self.model.evidence[stage], np.asfortranarray(X)
        bases, total = Bases(X), np.zeros(len(X))
        for j, link in links.linked.items():
            if len(X) and not moved.isdisjoint(links.reads[j]):
                at = link.at(bases, self.points[stage.follow][j], links.limits(j, X))
                total += at.log_density(np.nan_to_num(X[:, j])) * links.draws(j, X)
        if len(X) and stage.depth == self.nesting.depth:
            total += LOG_STRAY * links.rules.breaks(links.rules.as_seen(X, ~missing)).sum(0)
        return total

    def _of_groups(self, X: Array, rows: Array, depth: int, first: int, moved: set[int]) -> Array:
        """Add up the stages from a `first` depth, for X: new values of some whole groups' rows."""
        nesting, total = self.nesting.take(rows), np.zeros(len(X))
        for stage in (stage for stage in self.layout.stages if stage.depth >= first):
            at = stage.rows(nesting)
            total[at] += self._log_density(stage, X[at], self.missing[rows[at]], moved)
        return nesting.sums(depth, total)

    def move_effects(self, depth: int) -> None:
        """Propose by Crank and Nicolson's rule, about what the approximation expects of them."""
        if not (effects := self.layout.having("effect", depth=depth)):
            return
        normal, codes = self.normal, self.nesting.codes(depth)
        unknown = np.broadcast_to(np.isin(range(self.X.shape[1]), effects), self.X.shape)
        found = normal.given(scores := normal.scores(self.X), unknown, self.nesting, self.rng)
        heads = self.nesting.heads(depth)
        mean, noise = (values.reshape(len(heads), -1) for values in (found.mean, found.noise))
        angle = self.rng.uniform(0, np.pi / 2, (len(heads), 1))
        now = scores[heads][:, np.isin(normal.owner, effects)] - mean
        apart = np.array([now, np.cos(angle) * now + np.sin(angle) * noise]).reshape(2, -1)
        energy = (apart * (found.precision @ apart.T).T).reshape(2, *mean.shape).sum(2) / 2
        X = np.tile(self.X, (2, 1))
        X[len(codes) :, effects] = normal.cells(
            found.filling(scores, found.mean + apart[1]), self.amounts
        )[:, effects]
        rows = np.tile(np.arange(len(codes)), 2)
        log_weight = self._of_groups(X, rows, depth, depth, {*effects}).reshape(2, -1) + energy
        self.X = X[self._chosen(log_weight)[codes] * len(codes) + np.arange(len(codes))]

    def _chosen(self, log_weight: Array) -> Array:
        return metropolis(log_weight[1:], log_weight[0], self.rng)[0] + 1

    def _proposed(self, stage: Stage, rows: Array, hidden: Array) -> Particles:
        """Give some rows their tries: the `hidden` cells as they are, and then drawn anew."""
        X, held = np.tile(np.where(hidden, np.nan, self.X[rows]), (_TRIES, 1)), self.X[rows]
        held = np.vstack([held, np.full((len(X) - len(rows), X.shape[1]), np.nan)])
        is_row = stage.depth == self.nesting.depth
        task = Task(self.points[stage.follow], gaps_tell=is_row, held=held, named=self.named)
        found = sample_particles(self.model.evidence[stage], X, task, at_random(self.rng))
        if self.tilt:
            found.log_weight[:] += self.tilt(X, found.X)
        return found

    def _move_own(self, depth: int, effects: Sequence[int] = ()) -> None:
        """Propose a group's own cells from its effects, and weigh them by all that it holds.

        An effect that they nearly fix would pin them, so some of any `effects` are drawn with them.
        """
        own, nesting = self.layout.having(*OWN, depth=depth), self.nesting
        is_open = self.missing[heads := nesting.heads(depth)][:, own].any(1)
        if not (heads := heads[is_open]).size:
            return
        hidden = self.missing[heads] & np.isin(range(self.X.shape[1]), own)
        hidden[:, effects] = self.rng.random((len(heads), len(effects))) < _WITH_OWN
        found = self._proposed(Stage(depth), heads, hidden | (self.layout.depth > depth))
        members = np.flatnonzero(is_open[nesting.codes(depth)])
        tried = nesting.take(rows := np.tile(members, _TRIES))
        X, missing, codes = self.X[rows], self.missing[rows], tried.codes(depth)
        X[:, own] = np.where(missing[:, own], found.X[codes][:, own], X[:, own])
        X[:, effects] = found.X[codes][:, effects]
        X = settled(self.layout, self.model.links[0], X, missing, tried)
        moved = {*np.flatnonzero(hidden.any(0)).tolist(), *self.model.links[0].rules.needs}
        log_weight = found.log_weight + self._of_groups(X, rows, depth, depth + 1, moved)
        chosen = self._chosen(log_weight.reshape(_TRIES, -1))[codes[: len(members)]]
        self.X[members] = X[chosen * len(members) + np.arange(len(members))]

    def _move_rows(self, rows: Array) -> None:
        """Propose a row's cells from the one before, and weigh them by the one after."""
        layout, follows = self.layout, self.nesting.follows
        hidden = self.missing[rows] & (layout.depth == layout.of_rows)
        changes = layout.having("step", "same")
        hidden[:, changes] = hidden[:, layout.source[changes]]
        X, log_weight = np.empty((_TRIES, *hidden.shape)), np.empty((_TRIES, len(rows)))
        for stage in layout.stages[layout.of_rows :]:
            if (at := np.flatnonzero(follows[rows] == stage.follow)).size:
                found = self._proposed(stage, rows[at], hidden[at])
                X[:, at] = found.X.reshape(_TRIES, len(at), -1)
                log_weight[:, at] = found.log_weight.reshape(_TRIES, -1)
        if (at := np.flatnonzero(np.append(follows, False)[rows + 1])).size:
            later = np.tile(rows[at] + 1, _TRIES)
            after = layout.after(X[:, at].reshape(len(later), -1), self.X[later], self.amounts)
            moved = {*layout.having("previous"), *changes}
            found_after = self._log_density(layout.stages[-1], after, self.missing[later], moved)
            log_weight[:, at] += found_after.reshape(_TRIES, -1)
        chosen = X[self._chosen(log_weight), np.arange(len(rows))]
        self.X[rows] = np.where(hidden, chosen, self.X[rows])
        layout.in_sequence(self.X, self.nesting, self.amounts)
