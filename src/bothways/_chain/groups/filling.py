"""Filling the gaps of a table of groups. Nothing is known of a group but what the table shows."""

from collections.abc import Iterator, Sequence

import numpy as np

from bothways._chain.completing import warn_of_strays
from bothways._chain.groups.approximation import Approximation
from bothways._chain.groups.model import Hierarchy, known_cells
from bothways._chain.groups.sampler import Sampler
from bothways._chain.guesses import shifted, summarised, within_rules
from bothways._chain.model import Points
from bothways._data.incomplete import Incomplete
from bothways._data.panels import BLOCK_ROWS
from bothways._queries.shifts import Shift
from bothways._queries.simulation import Completions
from bothways._util.arrays import Array
from bothways._util.messages import progress

_SWEEPS, _TILTED_SWEEPS = 2, 8
_CHAINS, _KEPT_SWEEPS = 16, 3  # behind a best guess


class Filling:
    """A table, and those of its groups in which something is to be drawn."""

    def __init__(self, model: Hierarchy, table: Incomplete) -> None:
        layout, self.model, self.X = model.layout, model, table.encoded[:].copy()
        if not len(self.X):
            self.rows = np.empty(0, int)
            return
        nesting, order = layout.grouping.nesting(table.table, self.X)
        known, missing = known_cells(layout, model.links[0].rules, self.X[order], nesting)
        self.X[order] = known[:, : layout.n_seen]
        is_open = (nesting.sums(0, missing[:, : layout.n_seen].any(1)) > 0)[nesting.codes(0)]
        self.rows, self.nesting = order[is_open], nesting.take(is_open)
        self.known, self.missing = known[is_open], missing[is_open]

    def _samplers(
        self, points: Sequence[Points], n_chains: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, Sampler]]:
        blocks = list(self.nesting.blocks(BLOCK_ROWS // n_chains)) if len(self.rows) else []
        n_astray = 0
        for block in progress(blocks, "Completing groups", len(blocks)):
            rows = np.tile(np.arange(block.start, block.stop), n_chains)
            known = self.known[rows], self.missing[rows], self.nesting.take(rows)
            (sampler := Sampler(self.model, points, *known, rng)).named = True
            yield block, sampler
            n_astray += int(sampler.astray.reshape(n_chains, -1).all(0).sum())
        if n_astray:
            warn_of_strays(n_astray)

    def draw(
        self,
        points: Sequence[Points],
        normal: Approximation,
        shift: Shift,
        rng: np.random.Generator,
    ) -> Array:
        X = self.X.copy()
        for block, sampler in self._samplers(points, 1, rng):
            drawn = sampler.start(normal).sweep(_SWEEPS * self.model.slowness)
            if shift.tilts:
                sampler.tilt = shift.log_chance
                drawn = sampler.sweep(_TILTED_SWEEPS, effects=False)
            drawn = shifted(self.model.links[0], self._open(block, drawn), drawn, shift)
            X[self.rows[block]] = self._finished(block, drawn)
        return X

    def sweeps(
        self, points: Sequence[Points], n_draws: int, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Yield a `draw`, and where its samplers go from there."""
        X, samplers = self.X.copy(), []
        for block, sampler in self._samplers(points, 1, rng):
            sampler.start(self.model.approximation).sweep(_SWEEPS * self.model.slowness)
            samplers.append((block, sampler))
        for done in range(n_draws):
            for block, sampler in samplers:
                X[self.rows[block]] = self._finished(
                    block, sampler.sweep(_SWEEPS * bool(done)).copy()
                )
            yield X

    def _finished(self, block: slice, X: Array) -> Array:
        X = self.model.summed_up(X, self.missing[block], self.nesting.take(block))
        return X[:, : self.X.shape[1]]

    def _open(self, block: slice, drawn: Array) -> Array:
        return np.where(self.missing[block], np.nan, drawn)

    def guess(self, points: Sequence[Points], strategy: str) -> Array:
        X, links = self.X.copy(), self.model.links[0]
        for block, sampler in self._samplers(points, _CHAINS, np.random.default_rng(0)):
            first = sampler.start(self.model.approximation).sweep(_SWEEPS).copy()
            draws = [first, *(sampler.sweep().copy() for _ in range(_KEPT_SWEEPS - 1))]
            cells = np.reshape(draws, (-1, block.stop - block.start, first.shape[1]))
            found = Completions.unweighted(self.rows[block], cells)
            guesses = summarised(found, links.rules.schema.sizes, strategy)
            guesses = within_rules(links, self._open(block, cells[0]), guesses, cells[0])
            X[self.rows[block]] = self._finished(block, guesses)
        return X
