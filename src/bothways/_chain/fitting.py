"""Fitting a chain: its links side by side and, where rows have gaps, by stochastic EM."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._chain.em import Completed, Estimate, derivatives, maximised, stepped
from bothways._chain.gaps import Gaps, Pattern, gap_patterns
from bothways._chain.importance import Task, at_random, deduced, sample_particles
from bothways._chain.model import MARGIN, Links, Points
from bothways._chain.normal_proposal import learn_proposal
from bothways._chain.products import Wanted, requiring, showing
from bothways._chain.rules.book import Rules
from bothways._chain.veil import Veil
from bothways._data.rows import Batch, Rows, Sums
from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._link.fitting import NEAR, Study, find_mode, laplace_at
from bothways._link.histograms import FEW_NUMBERS
from bothways._link.learning import Learnt, Purpose, learn_levels, learn_number
from bothways._link.link import Link
from bothways._regression.catalogue import FEW_ROWS, Catalogue, Offer
from bothways._regression.prior import Prior
from bothways._regression.search import Effort, Search
from bothways._util.arrays import Array
from bothways._util.messages import distinct, progress
from bothways._util.threads import borrowed_threads, side_by_side

# A chain has many links, and each searches less than a `Regressor`. Its slopes are hardly shrunken,
# so that an analysis of its rows finds them. Its tails are short, as later links would carry a wild
# value on.
EFFORT = Effort(rounds=3, most_added=200, least_line=0.7, is_thrifty=True)
_PURPOSE = Purpose(n_bins=40, least_gain=0.35, keeps_moments=True, margin=MARGIN)
# Where cells are drawn, a pair that is left out biases them, and one too many does little.
_TO_IMPUTE = EFFORT._replace(lenience=3.0)
_OF_GAPS = Effort(rounds=2, most_added=100, is_thrifty=True)
_MOST_CODES = 160  # that have a bin each
_COMPLETIONS = (1, 1, 2)  # of each row, in each step of EM
# A step leaves about the missing share of an error. So where no column lacks more than this, two
# steps leave as little as three do where one lacks 30%.
_FOR_TWO_STEPS = 0.3**1.5
FEW = 0.02  # share of the rows, in which draws of the normal proposal serve as well as any
_FEW_EXCEPTIONS, _HELD = 30, 1e-3  # rows that break a rule; and the prior scale of a link of fewer
_TRIAL_ROWS, ROWS_FOR_THREADS, _NOTABLE = 2048, 2000, 0.1


class Fit(NamedTuple):
    """All that is learnt."""

    links: Links
    estimates: dict[int, Estimate]
    gaps: tuple[Gaps, ...]


def fit_chain(
    rules: Rules, order: list[int], study: Study, rows: Rows, veil: Veil, wanted: Wanted
) -> Fit:
    """Learn the constants on the study's wide, top-coded rows, and then the coefficients on all."""
    with borrowed_threads as n_threads:
        n_threads = n_threads if len(study.X) >= ROWS_FOR_THREADS else 1
        fitting = _Fitting(rules, order, study, veil, wanted, n_threads)
        # The normal proposal's draws hide any product, and a location is no sharper than they are.
        fitting.learn(fitting.free, fitting.filled, trusts_draws=False)
        if blurred := [
            j
            for j in fitting.doubted()
            if j in wanted or fitting.links.linked[j].histogram.cells.placing
            if fitting.reads_drawn(j) > FEW
        ]:
            fitting.learn(blurred, fitting.completed(0).bases.X)
        fitting.refit(rows)
        links = normalised(fitting.links, fitting.task.points, fitting.rng)
        return Fit(links, fitting.estimates, fitting.gaps())


class _Fitting:
    """A chain on its way to a fit."""

    def __init__(
        self,
        rules: Rules,
        order: list[int],
        study: Study,
        veil: Veil,
        wanted: Wanted,
        n_threads: int,
    ) -> None:
        self.n_threads, self.veil, self.wanted = n_threads, veil, wanted
        schema, cells = rules.schema, deduced(rules, order, study.X)
        cells.X = veil.coded(cells.X)
        self.study = study
        self.rng = np.random.default_rng(0)
        self.estimates = dict[int, Estimate]()
        self._completed: Completed | None = None
        self.missing, self.seen = ~cells.known & ~schema.empty, ~np.isnan(cells.X)
        shown = deduced(replace(rules, lenient=False), order, study.X)
        applies = (~shown.known & ~schema.empty) | ~np.isnan(shown.X)
        self.is_gap = np.isnan(study.X) & applies
        self.is_gap[:, [*rules.hidden]] = False
        known = cells.X, self.missing, study.weight
        proposal, self.filled = learn_proposal(schema, order, *known, veil)
        for j in (j for j in order if j in rules.conditional):
            self.filled[rules.empties(j, self.filled) & self.missing[:, j], j] = np.nan
        gap_shares = study.weight @ self.is_gap / (study.weight @ applies).clip(1e-300)
        self.links = Links(rules, tuple(order), (None,) * len(order), proposal, gap_shares)
        self.catalogue = warmed(catalogue_of(schema, self.filled, study.weight, veil), order)
        self.free = [j for j in order if j not in rules.derived]

    @property
    def task(self) -> Task:
        points = {j: e.point[None] for j, e in self.estimates.items()}
        return Task(points, gaps_tell=True, rough=True)

    def _share(self, rows: Array) -> float:
        return float(np.average(rows, weights=self.study.weight))

    def reads_drawn(self, j: int, columns: Sequence[int] | None = None) -> float:
        """Return the share of a column's seen cells whose link reads a missing one."""
        read = list(self.links.linked[j].columns if columns is None else columns)
        return self._share(self.seen[:, j] & self.missing[:, read].any(1)) / self._share(
            self.seen[:, j]
        )

    def _needs_em(self, j: int, columns: Sequence[int] | None = None) -> bool:
        later = self.seen[:, self.links.order[self.links.place[j] + 1 :]].any(1)
        return max(self.reads_drawn(j, columns), self._share(self.missing[:, j] & later)) > FEW

    def doubted(self) -> list[int]:
        return [j for j in self.free if self._needs_em(j)]

    def learn(self, columns: list[int], X: Array, *, trusts_draws: bool = True) -> None:
        """Learn some links from completed rows: each from those that show its column."""
        catalogue = self.catalogue.at(np.asfortranarray(X), self.study.weight)
        found = side_by_side(
            partial(self._learnt, catalogue, trusts_draws), columns, "Fitting links", self.n_threads
        )
        linked = self.links.linked | {j: link for j, (link, _) in zip(columns, found, strict=True)}
        self.links = replace(self.links, links=tuple(map(linked.get, self.links.order)))
        self.estimates |= {j: estimate for j, (_, estimate) in zip(columns, found, strict=True)}

    def _learnt(self, catalogue: Catalogue, trusts_draws: bool, j: int) -> tuple[Link, Estimate]:
        search = Search(catalogue, self.links.order[: self.links.place[j]], EFFORT)
        search, seen = requiring(search, self.wanted.get(j, [])), self.seen[:, j]
        seen = seen if trusts_draws else showing(search, seen, self.missing)
        learnt = learn_link(self.links, j, search, self.study, seen, self.missing[:, j])
        is_final = self.study.is_whole and not self._needs_em(j, learnt.link.columns)
        return learnt.link, estimated(learnt, is_final=is_final)

    def completed(self, step: int, n_completions: int = 1) -> Completed:
        """Complete the study's rows. Each step goes on from the one before; the first is kept."""
        if step or not self._completed:
            start = self._completed.bases.X if self._completed else None
            known = self.links, self.task, self.study.batch, step, start, n_completions
            self._completed = Completed.of(*known)
        return self._completed._replace(links=self.links)

    def refit(self, rows: Rows) -> None:
        """Take steps of EM, in the links that gaps bear on or that further rows are there for."""
        study, columns = self.study, self.doubted() if self.study.is_whole else self.free
        shown = (j for j in self.links.order if j not in self.links.rules.hidden)
        lacking = max((self._share(self.missing[:, j]) for j in shown), default=0)
        steps = _COMPLETIONS[int(study.is_whole and lacking < _FOR_TWO_STEPS) :] if columns else ()
        for step, n_completions in enumerate(progress(steps, "EM", len(steps))):
            if study.is_whole:
                completed = self.completed(step, n_completions)
                work = partial(self._maximised, completed, step == len(steps) - 1)
                found = side_by_side(work, columns, "Refitting links", self.n_threads)
            else:
                of_rows = partial(_derivatives, self.links, self.veil, self.task, study.unit, step)
                sums, linked = rows.sum(of_rows, self.links.cells_per_row / 32), self.links.linked
                found = [stepped(linked[j], j, self.estimates[j], sums[j]) for j in columns]
            self.estimates |= dict(zip(columns, found, strict=True))

    def _maximised(self, completed: Completed, is_last: bool, j: int) -> Estimate:
        return maximised(completed, self.estimates[j], j, is_last)

    def gaps(self) -> tuple[Gaps, ...]:
        X, rules = self.study.X, self.links.rules
        order = [j for j in self.links.order if j not in rules.hidden]
        if not (patterns := gap_patterns(order, X, self.is_gap)):
            return ()
        seen = warmed(catalogue_of(rules.schema, X, self.study.weight, self.veil), order)
        return tuple(
            side_by_side(partial(learn_gaps, seen), patterns, "Fitting gaps", self.n_threads)
        )


def learn_link(
    links: Links,
    j: int,
    search: Search,
    study: Study,
    seen: Array,
    missing: Array,
) -> Learnt:
    """Learn a column's link from the rows that show it, and that no rule gives it.

    A few exceptions to a rule are not learnt from: others like them come from the whole column.
    """
    own = seen & links.learns_from(j, search.catalogue.bases.X)
    n_subjects = len(np.unique(study.subjects[own])) if study.subjects is not None else own.sum()
    is_few = study.n_seen @ own < _FEW_EXCEPTIONS or n_subjects < search.catalogue.veil.min_count
    if not (j in links.rules.shared and is_few):
        return _learnt(links, j, search, study, own if own.any() else seen, missing)
    found = _learnt(links, j, search._replace(columns=(), others=()), study, seen, missing)
    link, point = replace(found.link, prior=Prior(0 * found.point + _HELD)), 0 * found.point
    return Learnt(link, point, laplace_at(link, found.likelihood, point), found.likelihood)


def _learnt(
    links: Links, j: int, search: Search, study: Study, seen: Array, missing: Array
) -> Learnt:
    schema, X, weight = search.catalogue.schema, search.catalogue.bases.X, study.weight * seen
    if np.average(missing, weights=study.weight) > FEW:
        search = search._replace(effort=_TO_IMPUTE)
    followers = [
        k for k in links.order if k != j and links.rules.source(k) == j and schema.sizes[k] <= 2
    ]
    if not schema.has_levels[j]:
        known = weight, study.n_seen, missing, links.limits(j, X)
        purpose = _PURPOSE._replace(spares_tails=bool(search.others))
        if j in links.rules.codes:
            purpose = purpose._replace(n_bins=_MOST_CODES, is_code=True)
        if (calendar := links.rules.calendars.get(j)) and (k := calendar.parts.index(j)):
            purpose = purpose._replace(period=calendar.radices[k - 1])
        return learn_number(search, purpose, j, *known, followers)
    names, ordered = distinct(map(spelt, schema.levels(j))), schema.ordered[j]
    is_common = search.catalogue.veil.is_common(j, np.arange(len(names)))
    fewest, limits = np.where(is_common, FEW_ROWS, np.inf), links.limits(j, X)
    return learn_levels(
        search, X[:, j], weight, names, limits, ordered=ordered, fewest=fewest, followers=followers
    )


def estimated(learnt: Learnt, *, is_final: bool) -> Estimate:
    """Sum a link up. Unless EM is to follow, go on to its mode."""
    link, point, laplace, likelihood, _ = learnt
    if is_final:
        point, laplace = find_mode(link, likelihood, point, laplace, NEAR / 10)
    size = learnt.importance()
    given = {*np.flatnonzero(size > _NOTABLE).tolist(), *learnt.evident()}
    return Estimate(
        point, laplace, np.ones(1), learnt.strength(), sorted(given, key=(-size).__getitem__)
    )


def normalised(links: Links, points: Points, rng: np.random.Generator) -> Links:
    """Find the share of drawn rows that keep the rules."""
    if not links.rules.may_break(list(links.order)):
        return links
    nothing = np.full((_TRIAL_ROWS, len(links.gap_shares)), np.nan)
    astray = sample_particles(links, nothing, Task(points), at_random(rng)).astray
    return replace(links, log_kept=float(np.log(max(1 - astray.mean(), 1 / _TRIAL_ROWS))))


def _derivatives(
    links: Links, veil: Veil, task: Task, unit: float, step: int, batch: Batch
) -> Sums:
    batch = Batch(veil.coded(links.rules.widened(batch.X)), batch.y, batch.weight / unit)
    return derivatives(Completed.of(links, task, batch, step), task.points)


def catalogue_of(
    schema: Schema, X: Array, weight: Array, veil: Veil, offered: Mapping[int, Offer] | None = None
) -> Catalogue:
    """Offer terms as a chain has them."""
    return Catalogue(schema, X, weight, FEW_ROWS, offered, veil, as_levels=FEW_NUMBERS)


def warmed(catalogue: Catalogue, columns: Iterable[int]) -> Catalogue:
    """Make each term before threads ask for it, as they must all get the same one."""
    for offer in map(catalogue.offer, columns):
        _ = offer.plain, offer.smooth, offer.fine, offer.factor, offer.intercepts, offer.slots
    return catalogue


def learn_gaps(catalogue: Catalogue, pattern: Pattern) -> Gaps:
    """Learn where some columns have gaps."""
    search = Search(catalogue, pattern.given, _OF_GAPS)
    learnt = learn_levels(
        search, 1.0 * pattern.is_gap, catalogue.weight * pattern.applies, ["seen", "gap"], fewest=0
    )
    return Gaps(np.array(pattern.columns), learnt.link, learnt.point, tuple(pattern.after))
