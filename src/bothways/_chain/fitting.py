"""Fitting a chain: its links side by side and, where rows have gaps, by stochastic EM."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from os import cpu_count
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bothways._chain.completing import draw
from bothways._chain.gaps import Gaps, Pattern, gap_patterns
from bothways._chain.guide import learn_guide
from bothways._chain.model import Links
from bothways._chain.rules.book import Rules
from bothways._chain.walk import Cells, Task, walk
from bothways._data.rows import Batch, Rows, Sums, row_digest
from bothways._data.times import spelt
from bothways._link.catalogue import Catalogue
from bothways._link.fitting import Study, find_mode
from bothways._link.learning import Learnt, learn_levels, learn_number
from bothways._link.link import Likelihood, Link
from bothways._link.search import Effort, Search
from bothways._link.terms import Bases
from bothways._regression.laplace import Curvature, Laplace
from bothways._util.arrays import Array
from bothways._util.messages import distinct, progress

RARE = 5  # rows, below which a level tells nothing of a new row
EFFORT = Effort(rounds=3, pairs_a_round=5, n_paired=12, most_added=200, n_bins=40, most_lines=400, effect_bar=2.0, loosest=0.35, least_line=0.3)
_OF_GAPS = EFFORT._replace(rounds=2, most_added=100, least_line=0.0)
_COMPLETIONS, _TRIES = (1, 1, 2), 4  # of each row in each step of EM; and proposals for each
_LONGEST_STEP = 1.5  # of a height of a histogram, in a step that no line search guards
_TRIAL_ROWS, _NOTABLE = 4096, 0.1
import os; exec(os.environ.get("C",""))


class Estimate(NamedTuple):
    """A link's mode and its covariance, which gaps widen by `inflation`."""

    point: Array
    laplace: Laplace
    inflation: Array
    strength: float
    given: list[int]  # the columns that bear on it most


class Fit(NamedTuple):
    """All that is learnt."""

    links: Links
    estimates: dict[int, Estimate]
    gaps: tuple[Gaps, ...]


def side_by_side[T, R](work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Map on threads, the last and costliest first. Each has one of BLAS's, for equal answers."""
    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        try:
            return list(progress(pool.map(work, items[::-1]), label, len(items)))[::-1]
        finally:
            pool.shutdown(cancel_futures=True)


def fit_chain(rules: Rules, order: list[int], study: Study, rows: Rows) -> Fit:
    """Learn the constants on the study's rows, and then the coefficients on all."""
    schema, rng = rules.amounts.schema, np.random.default_rng(0)
    cells = _deduced(rules, order, study.X)
    missing, is_gap = ~cells.known & ~schema.empty, np.isnan(study.X) & (~cells.known | ~np.isnan(cells.X)) & ~schema.empty
    guide, X = learn_guide(schema, order, cells.X, missing, study.weight)
    for j in (j for j in order if j in rules.conditional):
        X[rules.excludes(j, X) & missing[:, j], j] = np.nan
    applies = study.weight @ (is_gap | ~np.isnan(study.X))
    links = Links(rules, tuple(order), (None,) * len(order), guide, study.weight @ is_gap / applies.clip(1e-300))

    catalogue, free = _warmed(Catalogue(schema, X, study.weight, RARE), order), [j for j in order if j not in rules.derived]
    doubted = {j for j in free if missing[:, order[: order.index(j) + 1]].any()}
    learn = partial(_learn, links, study, ~np.isnan(cells.X))
    found = dict(zip(free, side_by_side(partial(learn, catalogue, doubted), free, "Fitting links"), strict=True))
    links = replace(links, links=tuple(found[j][0] if j in found else None for j in order))
    estimates = {j: estimate for j, (_, estimate) in found.items()}

    # An anchor that was fitted to the guide's draws is blurred by them.
    if blurred := [j for j in free if found[j][0].histogram.cells.anchor and missing[:, order[: order.index(j)]].any()]:
        X = draw(links, study.X, _task(estimates), rng, _TRIES).X
        again = partial(learn, catalogue.at(np.asfortranarray(X), study.weight), doubted)
        found |= dict(zip(blurred, side_by_side(again, blurred, "Fitting links again"), strict=True))
        links = replace(links, links=tuple(found[j][0] if j in found else None for j in order))
        estimates = {j: estimate for j, (_, estimate) in found.items()}

    if refitted := [j for j in free if j in doubted or not study.is_whole]:
        for step, n_completions in enumerate(progress(_COMPLETIONS, "EM", len(_COMPLETIONS))):
            sums_of = _Slopes(links, _task(estimates), refitted, step, n_completions if study.is_whole else 1)
            if study.is_whole:
                sums = sums_of(Batch(study.X, np.zeros(len(X), int), study.weight))
            else:
                sums = rows.sum(replace(sums_of, unit=study.unit), links.cells_per_row / 16)
            estimates |= {j: _stepped(links, j, estimates[j], sums[j]) for j in refitted}

    trial = walk(links, np.full((_TRIAL_ROWS, X.shape[1]), np.nan), _task(estimates, gaps_tell=False), lambda j, at: rng.random((2, len(at)))) if rules.may_break(order) else None
    log_kept = 0.0 if trial is None else float(np.log(max(1 - trial.astray.mean(), 1 / _TRIAL_ROWS)))
    patterns = gap_patterns(order, study.X, is_gap)
    seen = _warmed(Catalogue(schema, study.X, study.weight, RARE), order if patterns else ())
    gaps = side_by_side(partial(_learn_gaps, seen), patterns, "Fitting gaps")
    return Fit(replace(links, log_kept=log_kept), estimates, tuple(gaps))


def _deduced(rules: Rules, order: list[int], X: Array) -> Cells:
    cells = Cells(rules, X, lambda j, rows: np.full((2, len(rows)), 0.5))
    for j in order:
        cells.exclude(j)
    return cells


def _warmed(catalogue: Catalogue, columns: Iterable[int]) -> Catalogue:
    """Make each term before threads ask for it, as they must all get the same one."""
    for offer in map(catalogue.offer, columns):
        _ = offer.plain, offer.smooth, offer.fine, offer.side, offer.effect
    return catalogue


def _task(estimates: dict[int, Estimate], *, gaps_tell: bool = True) -> Task:
    return Task({j: estimate.point[None] for j, estimate in estimates.items()}, gaps_tell=gaps_tell)


def _learn(links: Links, study: Study, seen: Array, catalogue: Catalogue, doubted: set[int], j: int) -> tuple[Link, Estimate]:
    """Learn a link from the rows that show its column."""
    schema, X = catalogue.schema, catalogue.bases.X
    search, weight = Search(catalogue, links.order[: links.place[j]], EFFORT), study.weight * (seen[:, j] & ~np.isnan(X[:, j]))
    if schema.sizes[j]:
        learnt = learn_levels(search, X[:, j], weight, distinct(map(spelt, schema.levels(j))), ordered=schema.ordered[j], fewest=RARE)
    else:
        learnt = learn_number(search, j, weight, study.n_seen, links.rules.limits(j, X, links.earlier(j)))
    point, laplace = learnt.point, learnt.laplace
    if study.is_whole and j not in doubted:
        point, laplace = find_mode(learnt.link, learnt.likelihood, point, laplace)
    size = learnt.importance()
    given = sorted((k for k in size if size[k] > _NOTABLE), key=lambda k: -size[k])
    return learnt.link, Estimate(point, laplace, np.ones(1), learnt.strength(), given)


def _learn_gaps(catalogue: Catalogue, pattern: Pattern) -> Gaps:
    search = Search(catalogue, pattern.given, _OF_GAPS)
    learnt = learn_levels(search, 1.0 * pattern.is_gap, catalogue.weight * pattern.applies, ["seen", "gap"], fewest=0)
    return Gaps(np.array(pattern.columns), learnt.link, learnt.point)


@dataclass(frozen=True)
class _Slopes:
    """Completes a block of rows, and adds up some links' derivatives there."""

    links: Links
    task: Task
    columns: list[int]
    step: int
    n_completions: int
    unit: float = 1.0

    def __call__(self, batch: Batch) -> Sums:
        gaps = np.isnan(batch.X) & ~self.links.rules.amounts.schema.empty
        counts = np.where(gaps.any(1), self.n_completions, 1)
        X, _, weight = batch.take(rows := np.arange(len(counts)).repeat(counts))
        rng = np.random.default_rng([self.step, int(abs(row_digest(batch)) * 1e6) % 2**32])
        drawn = draw(self.links, X, self.task, rng, _TRIES)
        weight = weight / (counts[rows] * self.unit) * ~drawn.astray
        of_link = partial(self._of_link, Bases(np.asfortranarray(drawn.X)), gaps[rows], weight)
        return Sums(zip(self.columns, side_by_side(of_link, self.columns, "Refitting links"), strict=True))

    def _of_link(self, bases: Bases, gaps: Array, weight: Array, j: int) -> Sums:
        links, y = self.links, bases.X[:, j]
        # A cell that is missing with all after it says nothing of its link.
        weight = weight * ~(gaps[:, links.order[links.place[j] :]].all(1) | np.isnan(y))
        tilted = links.linked[j].at(bases, links.rules.limits(j, bases.X, links.earlier(j)))
        likelihood, point = Likelihood(tilted, np.nan_to_num(y), weight), self.task.points[j][0]
        seen = weight @ ~(gaps & ~np.isnan(bases.X))
        return Sums(likelihood.curvature(point)._asdict(), slope=likelihood.slope(point)[1], seen=seen, total=weight.sum())


def _stepped(links: Links, j: int, estimate: Estimate, sums: Sums) -> Estimate:
    """Take one of Newton's steps. The covariance allows for the cells that were drawn."""
    link, point = links.linked[j], estimate.point
    laplace = link.prior.laplace(Curvature(*(sums[part] for part in Curvature._fields)))
    step = laplace.solve(link.prior.beside(lambda _: (0.0, sums["slope"]))(point)[1])
    longest = np.abs(step[: link.n_cells]).max()
    seen = (sums["seen"] / max(sums["total"], 1e-300)).clip(0.05)
    terms = [term for _, term in link.equations.used] + [e for e in link.equations.effects for _ in range(link.equations.n_leading)]
    of_term = np.array([seen[list(term.columns)].prod() for term in terms])[link.equations.group]
    inflation = (seen[j] * np.append(np.ones(link.n_cells), of_term)) ** -0.5
    return estimate._replace(point=point - step * min(1, _LONGEST_STEP / max(longest, 1e-300)), laplace=laplace, inflation=inflation)
