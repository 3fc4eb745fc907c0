"""Fitting a chain of groups: each stage's links, on rows whose effects and gaps are drawn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._chain.analysis import Analysis
from bothways._chain.em import Completed, Estimate, derivatives, maximised, seeded, stepped
from bothways._chain.fitting import (
    FEW,
    ROWS_FOR_THREADS,
    Fit,
    catalogue_of,
    estimated,
    learn_link,
    normalised,
    warmed,
)
from bothways._chain.groups.layout import DESIGN, OWN, Stage
from bothways._chain.groups.model import (
    Hierarchy,
    drawn_cells,
    from_scores,
    known_cells,
    stage_weights,
)
from bothways._chain.groups.sampler import Sampler
from bothways._chain.groups.scoring import first_completion
from bothways._chain.groups.stages import Plan, laid_out, search_of
from bothways._chain.groups.structure import Structure
from bothways._chain.model import Links, Points
from bothways._chain.normal_proposal import NormalProposal, learn_proposal
from bothways._chain.products import requiring, showing
from bothways._chain.rules.book import Rules
from bothways._chain.veil import Veil
from bothways._data.panels import Panel, Panels
from bothways._data.rows import Sums
from bothways._link.effects_start import learn_effect
from bothways._link.fitting import MOST_ROWS, Study
from bothways._link.link import Link
from bothways._regression.catalogue import Catalogue, Offer
from bothways._regression.terms import Bases
from bothways._util.arrays import Array
from bothways._util.messages import progress
from bothways._util.threads import side_by_side

_COMPLETIONS = (1, 2)  # of the table, in each step of EM
_LEAST_TOLD = 0.05  # of an effect's variance, or one that has none would have no bounds
_PASSES = 2  # over all rows, after a fit to some

type Task = tuple[Stage, int]


class Fitting:
    """A chain of groups on its way to a fit. X holds the wide rows, as they were last completed."""

    def __init__(
        self,
        structure: Structure,
        panel: Panel,
        first: list[int],
        analysis: Analysis | None,
        n_threads: int,
    ) -> None:
        self.n_threads = n_threads if len(panel.X) >= ROWS_FOR_THREADS else 1
        self.rng, self.nesting = np.random.default_rng(0), panel.nesting
        self.unit = float(np.average(panel.weight, weights=panel.weight))
        self.weight, self.estimates = panel.weight / self.unit, dict[Task, Estimate]()
        normal, plans, self.wanted = laid_out(structure, panel, first, analysis)
        self.layout = layout = normal.layout
        self.known, self.missing = known_cells(layout, plans[0].rules, panel.X, self.nesting)
        self.known, self.subjects = structure.veil.coded(self.known), structure.subjects
        self.is_gap = self._gaps(plans[0].rules, panel.X)
        bare = [*map(self._unlinked, plans)]
        known = self.known, self.missing, self.nesting
        normal, scores, self.told = first_completion(normal, *known, self.rng)
        self.X = layout.with_design(from_scores(normal, bare[0], scores, *known), self.nesting)
        others = layout.having("aid", "effect", "previous", "step", "same", "first", *DESIGN)
        self.veil = structure.veil.over(bare[0].rules.amounts, self.X, self.subjects, others)
        self.model = Hierarchy(
            normal, tuple(map(self._with_proposal, bare, layout.stages[layout.of_rows :]))
        )
        self.rows = {
            stage: np.sort(self.rng.permutation(stage.learns_from(self.nesting))[:MOST_ROWS])
            for stage in layout.stages
        }

    def _gaps(self, rules: Rules, X: Array) -> Array:
        """Mark the table's own empty cells, where their column applies."""
        is_gap = np.zeros(self.known.shape, bool)
        for j in np.flatnonzero(~rules.schema.empty[: X.shape[1]]).tolist():
            is_gap[:, j] = np.isnan(X[:, j]) & ~rules.excludes(j, self.known)
        return is_gap

    def _unlinked(self, plan: Plan) -> Links:
        applies = self.is_gap | ~np.isnan(self.known)
        shares = self.weight @ self.is_gap / (self.weight @ applies).clip(1e-300)
        nothing = (None,) * len(plan.order), NormalProposal((), np.empty(0))
        return Links(plan.rules, plan.order, *nothing, shares, suffix=plan.suffix)

    def _with_proposal(self, links: Links, stage: Stage) -> Links:
        X, weight = self.X[rows := stage.learns_from(self.nesting)], self.weight[rows]
        known = self.veil.coded(X), np.zeros(X.shape, bool), weight, self.veil
        return replace(
            links, proposal=learn_proposal(links.rules.schema, [*links.order], *known)[0]
        )

    def study(self, stage: Stage, X: Array) -> Study:
        rows = self.rows[stage]
        weight = stage_weights(stage, self.weight, self.nesting)[rows]
        known = self.veil.coded(X[rows]), weight, np.ones(len(rows))
        return Study(*known, self.unit, True, self.subjects[rows])

    def _catalogues(self) -> dict[Stage, Catalogue]:
        """A column offers the terms that its own stage supports, whichever reads it."""
        schema, found, outer = self.model.links[0].rules.schema, {}, dict[int, Offer]()
        for stage in self.layout.stages:
            order = self.model.links[stage.follow].order
            own = [j for j in order if self.layout.depth[j] == stage.depth]
            X, weight, *_ = self.study(stage, self.X)
            found[stage] = warmed(catalogue_of(schema, X, weight, self.veil, dict(outer)), own)
            if stage.depth < self.layout.of_rows:
                outer |= {j: found[stage].offer(j) for j in own}
        return found

    @property
    def points(self) -> list[Points]:
        return [
            {j: e.point[None] for j, e in own.items()} for own in self._by_chain(self.estimates)
        ]

    def _by_chain[T](self, values: dict[Task, T]) -> list[dict[int, T]]:
        every = range(len(self.model.links))
        return [{j: v for (stage, j), v in values.items() if stage.follow == k} for k in every]

    def _learn(self, *, is_final: bool, trusts_draws: bool = False) -> None:
        layout, chains, catalogues = self.layout, self.model.links, self._catalogues()
        studies = {stage: self.study(stage, self.X) for stage in layout.stages}
        drawn = drawn_cells(layout, self.known, self.X, self.nesting)

        def learnt(task: Task) -> tuple[Link, Estimate]:
            (stage, j), links = task, chains[task[0].follow]
            study, missing = studies[stage], drawn[self.rows[stage], j]
            search = search_of(layout, links, j, catalogues[stage])
            search = requiring(search, self.wanted.get(j, []))
            if layout.roles[j] == "effect":
                found = learn_effect(search, study.X[:, j], study.weight)
            else:
                seen = ~np.isnan(study.X[:, j]) & (~missing | missing.all())
                seen = seen if trusts_draws else showing(search, seen, drawn[self.rows[stage]])
                found = learn_link(links, j, search, study, seen, missing)
            return found.link, estimated(found, is_final=is_final)

        tasks = [
            (stage, j)
            for stage in layout.stages
            for j in chains[stage.follow].order
            if layout.depth[j] == stage.depth and j not in chains[stage.follow].rules.derived
            if layout.roles[j] not in ("previous", "place")
        ]
        found = side_by_side(learnt, tasks, "Fitting links", self.n_threads)
        linked, self.estimates = (
            dict(zip(tasks, v, strict=True)) for v in zip(*found, strict=True)
        )
        pairs = zip(chains, self._by_chain(linked), strict=True)
        chains = tuple(replace(old, links=tuple(map(own.get, old.order))) for old, own in pairs)
        self.model = replace(self.model, links=chains)

    def completed(self, tables: list[Array]) -> dict[Stage, Completed]:
        """Give each stage its rows of some completions of the table."""
        drawn = drawn_cells(self.layout, self.known, self.X, self.nesting)
        found = {}
        for stage, links in self.model.stages.items():
            X = self.veil.coded(np.vstack([X[self.rows[stage]] for X in tables]))
            weight = np.tile(self.study(stage, self.X).weight, len(tables)) / len(tables)
            gaps = np.tile(drawn[self.rows[stage]], (len(tables), 1))
            found[stage] = Completed(links, Bases(X), gaps, weight)
        return found

    def _swept(self, n_sweeps: int) -> Iterator[Array]:
        for _ in range(n_sweeps):
            X = self.X.copy()
            X[:, self.layout.having(*DESIGN)] = np.nan
            sampler = Sampler(self.model, self.points, X, self.missing, self.nesting, self.rng)
            for depth in range(self.layout.of_rows):
                sampler.move_effects(depth)
            self.X = self.layout.with_design(sampler.sweep(), self.nesting)
            yield self.X

    def _refit(self, completed: dict[Stage, Completed]) -> None:
        def work(task: Task) -> Estimate:
            return maximised(completed[task[0]], self.estimates[task], task[1])

        found = side_by_side(work, [*self.estimates], "Refitting links", self.n_threads)
        self.estimates = dict(zip(self.estimates, found, strict=True))

    def by_size(self) -> dict[int, Array]:
        """Return how far the links of groups move, if each group counts as often as it has rows."""
        found, nesting = {}, self.nesting
        for stage, even in self.completed([self.X]).items():
            sizes = nesting.sums(stage.depth, nesting.is_head[-1])[nesting.codes(stage.depth)]
            if np.ptp(sizes := sizes[self.rows[stage]]):
                weighted = even._replace(weight=even.weight * sizes / sizes.mean())
                for j in even.links.linked:
                    ends = (
                        maximised(c, self.estimates[stage, j], j).point for c in (weighted, even)
                    )
                    found[j] = np.subtract(*ends)
        return found

    def _step(self, panels: Panels, step: int) -> None:
        sums = panels.over_groups(
            partial(_derivatives, self.model, self.veil, self.points, self.unit, step)
        )
        self.estimates = {
            (stage, j): stepped(self.model.stages[stage].linked[j], j, estimate, sums[stage][j])
            for (stage, j), estimate in self.estimates.items()
        }

    def run(self, panels: Panels, *, is_whole: bool) -> list[Fit]:
        """Fit the rows at hand and then, if the links have not seen all, all the `panels`."""
        needs_em = bool(self.missing[:, self.layout.having(*OWN)].any(1).mean() > FEW)
        self._learn(is_final=not needs_em)
        if needs_em and self.wanted:
            [*self._swept(self.model.slowness)]
            self._learn(is_final=False, trusts_draws=True)
        steps = _COMPLETIONS * needs_em * (1 + bool(self.wanted))
        for n_completions in progress(steps, "EM", len(steps)):
            self._refit(self.completed([*self._swept(n_completions)]))
        has_seen_all = is_whole and len(self.X) <= MOST_ROWS
        for step in progress(range(0 if has_seen_all else _PASSES), "Passes", _PASSES):
            self._step(panels, step)
        # A draw of the effects seems to tell more of their links than the rows do.
        widened = {
            task: e._replace(inflation=e.inflation / max(self.told[task[1]], _LEAST_TOLD) ** 0.5)
            for task, e in self.estimates.items()
        }
        alone, *others = self.model.links
        chains = normalised(alone, self.points[0], self.rng), *others
        return [Fit(*pair, ()) for pair in zip(chains, self._by_chain(widened), strict=True)]


def _derivatives(
    model: Hierarchy, veil: Veil, points: list[Points], unit: float, step: int, panel: Panel
) -> Sums:
    layout, nesting, rng = model.layout, panel.nesting, seeded(panel.batch, step)
    known, missing = known_cells(layout, model.links[0].rules, panel.X, nesting)
    sampler = Sampler(model, points, known := veil.coded(known), missing, nesting, rng).start(
        model.approximation
    )
    X = layout.with_design(sampler.sweep(), nesting)
    drawn, found = drawn_cells(layout, known, X, nesting), Sums()
    for stage, links in model.stages.items():
        if (rows := stage.learns_from(nesting)).size:
            weight = stage_weights(stage, panel.weight / unit, nesting)[rows]
            completed = Completed(links, Bases(veil.coded(X[rows])), drawn[rows], weight)
            found[stage] = derivatives(completed, points[stage.follow])
    return found
