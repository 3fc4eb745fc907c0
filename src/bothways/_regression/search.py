"""Choosing terms by their Bayes factors: curves, then bumps and pairs, round by round."""

from collections.abc import Callable, Container, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bothways._regression.catalogue import Catalogue
from bothways._regression.draft import Draft
from bothways._regression.groups import GroupEffects
from bothways._regression.hessian import Ties, gram
from bothways._regression.hyperprior import ROWS_A_LINE, SMOOTH_MEDIAN
from bothways._regression.predictor import Predictor, indicator_matrix
from bothways._regression.smoothing import Likelihood, Smoothed
from bothways._regression.terms import Fourier, Indicators, Slots, Spline, Term
from bothways._util.arrays import Array, Matrix, offsets

_TRIED_SCALES = np.array([0.05, 0.15, 0.5, 1.5])
_TRIED_A_PAIR = 8  # terms that are weighed exactly, for each pair that a round may add
# Log prior odds against bumps and cycles, any term of a lesser output, and random intercepts.
# Without them such terms enter on noise, which costs time and widens intervals.
_FINE_BAR, _LESSER_BAR, _INTERCEPTS_BAR = 2.0, 3.0, 2.0
_GROUPS_BAR = 2.0  # and against any term of a mixed model, which is read for its slopes


class Effort(NamedTuple):
    """How far a search goes."""

    rounds: int = 4
    most_added: int = 480  # coefficients, beyond the lines and indicators of the first output
    lenience: float = 0.0  # nats by which a pair may fall short
    least_line: float = 0.0  # of the prior scale of a line: with more, slopes are hardly shrunken
    is_thrifty: bool = False  # whether random intercepts need evidence, and cost little
    bar: float = 0.0  # log prior odds against any term beyond the plain ones

    @property
    def pairs_a_round(self) -> int:
        return round(0.36 * self.most_added**0.5)

    @property
    def n_paired(self) -> int:
        """The strongest columns, among which pairs are sought."""
        return self.most_added // 15


class _Proposal(NamedTuple):
    gain: float  # beyond the bar
    bar: float
    output: int
    term: Term
    scale: float = 0


def log_bayes_factors(score: Array, information: Array) -> Array:
    """Weigh new coefficients against 0 at a few prior scales, which lead the result's axes."""
    scales = _TRIED_SCALES.reshape(-1, *[1] * score.ndim)
    growth = information * scales**2
    return ((score * scales) ** 2 / (1 + growth) - np.log1p(growth)) / 2


class Search(NamedTuple):
    """The rows and the columns that a regression may read."""

    catalogue: Catalogue
    columns: Sequence[int]
    effort: Effort
    others: Sequence[int] = ()  # columns that have their plain terms alone
    # Those that a group's rows share. A pair of two would only tell groups apart, as might a curve,
    # so one of the `others` among them has no curve but may be in pairs.
    shared: Container[int] = ()
    groups: tuple[GroupEffects, ...] = ()  # the innermost first
    required: Sequence[Term] = ()  # that the leading outputs have, hardly shrunken
    monotone: Sequence[Term] = ()  # of further columns, which only the first output may read

    @property
    def _bar(self) -> float:
        return max(self.effort.bar, _GROUPS_BAR * bool(self.groups))

    @property
    def has_inputs(self) -> bool:
        return bool(self.columns or self.groups or self.monotone)

    @property
    def plain(self) -> list[Term]:
        offers = map(self.catalogue.offer, (*self.columns, *self.others))
        return [*dict.fromkeys(chain(*(offer.plain for offer in offers), self.required))]

    def with_plain(self, draft: Draft, uses: list[tuple[int, Term]], wide: float) -> Draft:
        """Add some of the plain terms. Those that are required keep a `wide` prior."""
        draft = draft.including([u for u in uses if u[1] not in self.required], self.first_scale)
        return draft.including([u for u in uses if u[1] in self.required], wide, fixed=True)

    def with_monotone(self, draft: Draft) -> Draft:
        """Add the terms of the monotone columns."""
        return draft.including([(0, term) for term in self.monotone], 2 * SMOOTH_MEDIAN)

    @property
    def first_scale(self) -> float:
        """That of a line. Lines that are many for the rows start as one weak effect."""
        n_lines = len(self.plain)
        is_crowded = ROWS_A_LINE * n_lines > self.catalogue.weight.sum()
        usual = self.effort.least_line if self.groups else 2 * SMOOTH_MEDIAN
        return SMOOTH_MEDIAN / np.sqrt(n_lines) if is_crowded else usual

    def run[L: Likelihood](
        self,
        draft: Draft,
        likelihood_of: Callable[[Draft], L],
        weight: Array,
        outputs: list[int],
        rounds: range,
    ) -> tuple[Draft, Smoothed, L]:
        """Fit, and add terms to some outputs, until none is wanted. Round 0 adds no pairs."""
        for round in *rounds, None:
            likelihood = likelihood_of(draft)
            draft, found = draft.smoothed(likelihood, self.effort.least_line)
            if round is None or not (outputs and self.columns):
                break
            score, variance = likelihood.residuals(found.point)
            known = draft, score / found.dispersion**0.5, variance, weight, outputs
            grown = self.grown(*known, pairs=round > 0)
            if grown is draft and not round and 1 in rounds:
                grown = self.grown(*known, pairs=True)
            if grown is draft:
                break
            draft = grown
        return draft, found, likelihood

    def with_intercepts(
        self, draft: Draft, score: Array | None = None, information: Array | None = None
    ) -> Draft:
        """Add the columns of very many levels: at first, or else those that residuals ask for."""

        def matters(term: Indicators) -> bool:
            if score is None or information is None:
                return not self.effort.is_thrifty
            levels = indicator_matrix(term, self.catalogue.bases.X)
            each = log_bayes_factors(levels @ score.T, levels @ information.T)
            return bool(each.sum(1).max() > _INTERCEPTS_BAR)

        offered = (self.catalogue.offer(j).intercepts for j in (*self.columns, *self.others))
        if draft.predictor.intercepts:
            return draft
        found = sorted((t for t in offered if t and matters(t)), key=len, reverse=True)
        if not (found := [*self.groups, *found]):
            return draft
        cells = len(found[0]) * draft.predictor.n_leading * (len(draft.point) + 50)
        return draft.with_intercepts(
            tuple(found), is_coupled=cells < 2 ** (17 if self.effort.is_thrifty else 26)
        )

    def grown(
        self,
        draft: Draft,
        score: Array,
        variance: Array,
        weight: Array,
        outputs: list[int],
        *,
        pairs: bool,
    ) -> Draft:
        """Add the terms with most evidence, or return the draft itself if there are none."""
        predictor, offers = draft.predictor, [*map(self.catalogue.offer, self.columns)]
        taken, leading = set(predictor.uses), slice(predictor.n_leading)
        curved = {t.column for r, t in taken if isinstance(t, Spline) and r < leading.stop}
        singles = [*self.plain, *chain(*(offer.smooth for offer in offers))]
        singles += [t for offer in offers if offer.j in curved for t in offer.fine]
        waves = dict.fromkeys(t for _, t in predictor.uses if isinstance(t, Fourier))
        singles += [t for w in waves for t in self.catalogue.offer(w.column).slots[w.period]]
        if outputs[0] == 0 and leading.stop:
            draft = self.with_intercepts(
                draft, (score * weight)[leading], (variance * weight)[leading]
            )
        # Half of it is observed, so that a few large residuals cannot ask for a term.
        information = ((score**2 + variance) * weight / 2)[outputs]
        score = (score * weight)[outputs]
        absorbed = self._absorbed(draft, information[0] * (outputs[0] == 0))
        found = self._singles(singles, score, information, outputs, leading.stop, absorbed)
        if pairs and (paired := [r for r in outputs if r < leading.stop]):
            for r, columns in zip(paired, self._strongest(draft, paired), strict=True):
                found += self._pairs(
                    columns, score[outputs.index(r)], information[outputs.index(r)], r, absorbed
                )
        found = [new for new in found if (new.output, new.term) not in taken]
        if not (chosen := self._chosen(found, predictor, score, information, outputs, absorbed)):
            return draft
        uses = [(new.output, new.term) for new in chosen]
        return draft.including(uses, np.array([new.scale for new in chosen]))

    def _absorbed(self, draft: Draft, information: Array) -> Matrix:
        """Return a root (groups, rows) of the first output's information that groups' effects take.

        Without it, a column that a group's rows share would be judged as if each row told of it.
        """
        if not (groups := draft.predictor.groups):
            return sparse.csr_array((0, len(information)))
        levels = sparse.vstack([indicator_matrix(t, self.catalogue.bases.X) for t in groups], "csr")
        sizes, first = [*map(len, groups)], 1 + len(draft.predictor.uses)
        scales = draft.scales[first :: draft.predictor.n_leading][: len(sizes)].repeat(sizes)
        root = Ties.of(levels, sizes, 1, information[None, None]).root(scales**-2.0)
        return root @ (levels * information)

    def _chosen(
        self,
        found: list[_Proposal],
        predictor: Predictor,
        score: Array,
        information: Array,
        outputs: list[int],
        absorbed: Matrix,
    ) -> list[_Proposal]:
        """Take the best in turn, each on what those before it leave, within a round's budget."""
        effort, chosen, n_pairs, n_failed = self.effort, [], 0, 0
        held = sum(len(term) for r, term in predictor.uses if r in outputs)
        room = effort.most_added - held + sum(map(len, (*self.plain, *self.monotone)))
        room = min(room, effort.most_added * 2 // 5)
        found.sort(key=lambda new: -round(new.gain / len(new.term) ** 0.3, 6))
        for new in found[: _TRIED_A_PAIR * effort.pairs_a_round]:
            is_pair, at = len(new.term.columns) > 1, outputs.index(new.output)
            if len(new.term) > room or (is_pair and n_pairs == effort.pairs_a_round):
                continue
            if confirmed := self._confirmed(new, score[at], information[at], absorbed):
                chosen.append(confirmed)
                room, n_pairs, n_failed = room - len(new.term), n_pairs + is_pair, 0
            elif (n_failed := n_failed + 1) > 2 * effort.pairs_a_round:
                break
        return chosen

    def _confirmed(
        self, new: _Proposal, score: Array, information: Array, absorbed: Matrix
    ) -> _Proposal | None:
        """Weigh a term exactly and, if it passes, take what it explains out of `score`."""
        basis = self.catalogue.bases(new.term)
        taken = absorbed @ basis.T * (new.output == 0) if absorbed.nnz else np.zeros((1, 1))
        sizes, directions = np.linalg.eigh(gram(basis, information) - taken.T @ taken)
        along, sizes = basis @ score @ directions, sizes.clip(0)
        gains = log_bayes_factors(along, sizes).sum(1)
        if gains.max() <= new.bar:
            return None
        scale = _TRIED_SCALES[gains.argmax()]
        score -= information * (directions @ (along / (sizes + scale**-2)) @ basis)
        return new._replace(scale=scale)

    def _singles(
        self,
        terms: list[Term],
        score: Array,
        information: Array,
        outputs: list[int],
        n_leading: int,
        absorbed: Matrix,
    ) -> list[_Proposal]:
        if not terms:
            return []
        bases, single = self.catalogue.bases, information.T.astype(np.float32)
        told = np.vstack([bases.squares(term) @ single for term in terms])
        if absorbed.nnz:
            told[:, 0] -= np.hstack([np.square(absorbed @ bases(t).T).sum(0) for t in terms])
        each = log_bayes_factors(np.vstack([bases(term) @ score.T for term in terms]), told.clip(0))
        gains = np.add.reduceat(each, offsets(np.array([*map(len, terms)])), 1)
        is_fine = np.array(
            [
                isinstance(t, Fourier | Slots) or (isinstance(t, Spline) and t.kind == "bump")
                for t in terms
            ]
        )
        bar = _FINE_BAR * is_fine[:, None] + _LESSER_BAR * (np.array(outputs) >= n_leading)
        bar += self._bar
        bar += np.log1p(len(terms) / 50 + (len(terms) / 100) ** 2)  # of many, few are needed
        gain = gains.max(0) - bar
        return [
            _Proposal(gain[t, r], bar[t, r], outputs[r], terms[t]) for t, r in np.argwhere(gain > 0)
        ]

    def _pairs(
        self, columns: list[int], score: Array, information: Array, output: int, absorbed: Matrix
    ) -> list[_Proposal]:
        if len(columns) < 2:
            return []
        sides = [self.catalogue.bases.factor(self.catalogue.offer(j).factor) for j in columns]
        starts = offsets(np.array([*map(len, sides)]))
        functions = np.vstack(sides, dtype=np.float32)
        by_score = (functions * score.astype(np.float32)) @ functions.T
        rows = functions if absorbed.nnz and not output else ()
        taken = [np.square(absorbed @ (functions * row).T).sum(0) for row in rows]
        functions *= functions * np.sqrt(information, dtype=np.float32)
        each = log_bayes_factors(by_score, (functions @ functions.T - (taken or 0)).clip(0))
        gains = np.add.reduceat(np.add.reduceat(each, starts, 1), starts, 2)
        bar = np.log(len(columns) ** 2 / 2) - self.effort.lenience + self._bar
        varies = np.array([j not in self.shared for j in columns])
        is_tried = np.triu(gains[0] != 0, 1) & (varies | varies[:, None])
        gain = np.where(is_tried, gains.max(0) - bar, -np.inf)
        return [
            _Proposal(gain[a, b], bar, output, self.catalogue.interaction(columns[a], columns[b]))
            for a, b in np.argwhere(gain > 0)
        ]

    def _strongest(self, draft: Draft, outputs: list[int]) -> list[list[int]]:
        catalogue, most = self.catalogue, self.effort.n_paired
        columns = [*self.columns, *(j for j in self.others if j in self.shared)]
        columns = [j for j in columns if catalogue.offer(j).factor]
        if len(columns) <= most:
            return [columns] * len(outputs)
        sizes = draft.predictor.sizes(draft.coef, catalogue.bases, catalogue.weight)[outputs]
        return [sorted(sorted(columns, key=(-size).__getitem__)[:most]) for size in sizes]
