"""Fitting a chain of groups: each stage's links, on rows whose effects and gaps are drawn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._chain.em import Completed, Estimate, derivatives, maximised, seeded, stepped
from bothways._chain.fitting import (
    FEW,
    ROWS_FOR_THREADS,
    Fit,
    estimated,
    learn_link,
    normalised,
    warmed,
)
from bothways._chain.groups.layout import DESIGN, OWN, Stage
from bothways._chain.groups.model import Hierarchy, drawn_cells, known_cells, settled, stage_weights
from bothways._chain.groups.sampler import Sampler
from bothways._chain.groups.scoring import first_completion
from bothways._chain.groups.stages import laid_out, search_of
from bothways._chain.groups.structure import Structure
from bothways._chain.model import Links, Points
from bothways._chain.normal_proposal import NormalProposal, learn_proposal
from bothways._data.panels import Panel, Panels
from bothways._data.rows import Sums
from bothways._link.effects_start import learn_effect
from bothways._link.fitting import MOST_ROWS, Study
from bothways._link.link import Link
from bothways._regression.catalogue import FEW_ROWS, Catalogue, Offer
from bothways._regression.terms import Bases
from bothways._util.arrays import Array
from bothways._util.messages import progress
from bothways._util.threads import side_by_side

_COMPLETIONS = (1, 2)  # of the table, in each step of EM
_PASSES = 2  # over all rows, after a fit to some

type Task = tuple[Stage, int]


class Fitting:
    """A chain of groups on its way to a fit."""

    def __init__(
        self, structure: Structure, panel: Panel, first: list[int], n_threads: int
    ) -> None:
        self.n_threads = n_threads if len(panel.X) >= ROWS_FOR_THREADS else 1
        self.rng, self.nesting = np.random.default_rng(0), panel.nesting
        normal, chains = laid_out(structure, panel, first)
        self.layout = layout = normal.layout
        rules = chains[0].rules
        self.known, self.missing = known_cells(layout, rules, panel.X, self.nesting)
        normal, scores, self.told = first_completion(
            normal, self.known, self.missing, self.nesting, self.rng
        )
        self.unit = float(np.average(panel.weight, weights=panel.weight))
        self.weight = panel.weight / self.unit
        self.rows = {stage: self._sampled(stage) for stage in layout.stages}
        self.is_gap = np.isnan(layout.padded(panel.X))
        for j in range(layout.n_seen):
            self.is_gap[:, j] &= ~rules.excludes(j, self.known) & ~rules.schema.empty[j]
        applies = self.is_gap | ~np.isnan(self.known)
        shares = self.weight @ self.is_gap / (self.weight @ applies).clip(1e-300)
        X = np.where(self.missing, normal.cells(scores, rules.amounts), self.known)
        X = layout.straightened(X, self.missing, self.nesting)
        nothing = NormalProposal((), np.empty(0))
        bare = [
            Links(own, order, (None,) * len(order), nothing, shares, suffix=suffix)
            for own, order, suffix in chains
        ]
        self.X = layout.with_design(
            settled(layout, bare[0], X, self.missing, self.nesting), self.nesting
        )
        proposed = map(self._with_proposal, bare, layout.stages[layout.of_rows :])
        self.model = Hierarchy(normal, tuple(proposed))
        self.estimates = [dict[int, Estimate]() for _ in chains]
        self.tasks = [
            (stage, j)
            for stage in layout.stages
            for j in bare[stage.follow].order
            if layout.depth[j] == stage.depth and j not in bare[stage.follow].rules.derived
            if layout.roles[j] not in ("previous", "place")
        ]
        self.catalogues = self._catalogues()

    def _sampled(self, stage: Stage) -> Array:
        rows = stage.learns_from(self.nesting)
        return np.sort(self.rng.permutation(rows)[:MOST_ROWS])

    def _with_proposal(self, links: Links, stage: Stage) -> Links:
        X, weight = self.X[rows := stage.learns_from(self.nesting)], self.weight[rows]
        nothing = np.zeros(X.shape, bool)
        proposal = learn_proposal(links.rules.schema, [*links.order], X, nothing, weight)[0]
        # A value that a subject's rows share is that subject's, and is not to be stored.
        is_own = (self.layout.depth < self.layout.of_rows) & links.rules.schema.has_numbers
        pairs = zip(links.order, proposal.coordinates, strict=True)
        coordinates = tuple(c.blurred(FEW_ROWS) if is_own[j] else c for j, c in pairs)
        return replace(links, proposal=replace(proposal, coordinates=coordinates))

    def study(self, stage: Stage, X: Array) -> Study:
        rows = self.rows[stage]
        weight = stage_weights(stage, self.weight, self.nesting)[rows]
        return Study(np.asfortranarray(X[rows]), weight, np.ones(len(rows)), self.unit, True)

    def _catalogues(self) -> dict[Stage, Catalogue]:
        """A column offers the terms that its own stage supports, whichever reads it."""
        schema, found, outer = self.model.links[0].rules.schema, {}, dict[int, Offer]()
        for stage in self.layout.stages:
            order = self.model.links[stage.follow].order
            own = [j for j in order if self.layout.depth[j] == stage.depth]
            X, weight, *_ = self.study(stage, self.X)
            found[stage] = warmed(Catalogue(schema, X, weight, FEW_ROWS, dict(outer)), own)
            if stage.depth < self.layout.of_rows:
                outer |= {j: found[stage].offer(j) for j in own}
        return found

    @property
    def points(self) -> list[Points]:
        return [{j: e.point[None] for j, e in own.items()} for own in self.estimates]

    def learn(self, tasks: list[Task], *, is_final: bool) -> None:
        studies = {stage: self.study(stage, self.X) for stage in self.layout.stages}
        at = {stage: self.catalogues[stage].at(*study[:2]) for stage, study in studies.items()}
        drawn = drawn_cells(self.layout, self.known, self.X, self.nesting)

        def learnt(task: Task) -> tuple[Link, Estimate]:
            (stage, j), links = task, self.model.links[task[0].follow]
            study, missing = studies[stage], drawn[self.rows[stage], j]
            search = search_of(self.layout, links, j, at[stage])
            if self.layout.roles[j] == "effect":
                found = learn_effect(search, study.X[:, j], study.weight)
            else:
                seen = ~np.isnan(study.X[:, j]) & (~missing | missing.all())
                found = learn_link(links, j, search, study, seen, missing)
            return found.link, estimated(found, is_final=is_final)

        linked = [dict(links.linked) for links in self.model.links]
        found = side_by_side(learnt, tasks, "Fitting links", self.n_threads)
        for (stage, j), (link, estimate) in zip(tasks, found, strict=True):
            linked[stage.follow][j], self.estimates[stage.follow][j] = link, estimate
        pairs = zip(self.model.links, linked, strict=True)
        links = (replace(old, links=tuple(map(own.get, old.order))) for old, own in pairs)
        self.model = replace(self.model, links=tuple(links))

    def completed(self, tables: list[Array]) -> dict[Stage, Completed]:
        """Give each stage its rows of some completions of the table."""
        drawn = drawn_cells(self.layout, self.known, self.X, self.nesting)
        found = {}
        for stage, links in self.model.stages.items():
            X = np.asfortranarray(np.vstack([X[self.rows[stage]] for X in tables]))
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

    def run(self, panels: Panels | None) -> list[Fit]:
        """Fit the rows at hand and then, if they are not all, all the `panels`."""
        gaps = self.missing[:, self.layout.having(*OWN)]
        needs_em = gaps.any(1).mean() > FEW
        self.learn(self.tasks, is_final=not needs_em)
        for n_completions in progress(_COMPLETIONS if needs_em else (), "EM", len(_COMPLETIONS)):
            completed = self.completed([*self._swept(n_completions)])

            def work(task: Task, completed: dict = completed) -> Estimate:
                return maximised(completed[task[0]], self.estimates[task[0].follow], task[1])

            self._keep(side_by_side(work, self.tasks, "Refitting links", self.n_threads))
        for step in progress(range(_PASSES * bool(panels)), "Passes", _PASSES):
            assert panels
            sums = panels.over_groups(
                partial(_derivatives, self.model, self.points, self.unit, step)
            )
            self._keep(
                [
                    stepped(
                        self.model.stages[s].linked[j], j, self.estimates[s.follow][j], sums[s][j]
                    )
                    for s, j in self.tasks
                ]
            )
        for j in self.layout.having("effect"):  # a draw of them seems to tell more than it does
            old = self.estimates[0][j]
            self.estimates[0][j] = old._replace(
                inflation=old.inflation / max(self.told[j], 0.05) ** 0.5
            )
        chains = normalised(self.model.links[0], self.points[0], self.rng), *self.model.links[1:]
        return [
            Fit(links, {j: own[j] for j in links.linked}, ())
            for links, own in zip(chains, self.estimates, strict=True)
        ]

    def _keep(self, found: list[Estimate]) -> None:
        for (stage, j), estimate in zip(self.tasks, found, strict=True):
            self.estimates[stage.follow][j] = estimate


def _derivatives(
    model: Hierarchy, points: list[Points], unit: float, step: int, panel: Panel
) -> Sums:
    layout, nesting, rng = model.layout, panel.nesting, seeded(panel.batch, step)
    known, missing = known_cells(layout, model.links[0].rules, panel.X, nesting)
    sampler = Sampler(model, points, known, missing, nesting, rng).start(model.approximation)
    X = layout.with_design(sampler.sweep(), nesting)
    drawn, found = drawn_cells(layout, known, X, nesting), Sums()
    for stage, links in model.stages.items():
        if (rows := stage.learns_from(nesting)).size:
            weight = stage_weights(stage, panel.weight / unit, nesting)[rows]
            completed = Completed(links, Bases(np.asfortranarray(X[rows])), drawn[rows], weight)
            found[stage] = derivatives(completed, points[stage.follow])
    return found
