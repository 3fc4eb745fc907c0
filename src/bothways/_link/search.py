"""Choosing terms: curves, then bumps and pairs, wherever the residuals ask for them."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bothways._link.catalogue import Catalogue
from bothways._link.draft import Draft
from bothways._link.equations import level_marks
from bothways._link.terms import Bend, Levels, Term
from bothways._link.widths import usual_width
from bothways._regression.widths import log_bayes_factors
from bothways._util.arrays import Array, offsets

_TRIED_WIDTHS = np.array([0.05, 0.15, 0.5, 1.5])
_TRIED_A_PAIR = 8  # terms that are weighed exactly, for each pair that a round may add
_SLACK = 3.0  # nats that a rough weight may lack
_FINE_BAR, _LESSER_BAR = 2.0, 3.0  # nats that bumps must gain, and any term of a lesser score


class Effort(NamedTuple):
    """How far a search goes."""

    rounds: int = 4
    pairs_a_round: int = 8
    n_paired: int = 32  # the strongest columns, among which pairs are sought
    most_added: int = 480  # coefficients, beyond the lines and marks of the first score
    n_bins: int = 64
    most_lines: int = 1000  # coefficients, beyond which further scores get those with evidence
    effect_bar: float = -np.inf  # nats that a column of very many levels must gain
    most_coupled: float = 2**26  # cells of the Hessian between such levels and the other terms
    lenience: float = 0.0  # nats by which a pair may fall short
    caution: float = 1.0  # 1 makes the mode as wide as new rows are; 0.5, as wide as the truth is
    keeps_moments: bool = False  # whether every line also tilts a number by its value
    hopeless: float = np.inf  # share of the variance left by curves, at which no anchor is tried
    loosest: float = 0.6  # share of the variance that an anchor may leave
    least_line: float = 0.0  # of the width of a leading score's line or marks
    extrapolates: bool = False  # to rows unlike any that show the column


class _Proposal(NamedTuple):
    gain: float  # beyond the bar
    bar: float
    score: int
    term: Term
    width: float = 0


class Search(NamedTuple):
    """The rows and the columns that a link may read."""

    catalogue: Catalogue
    columns: Sequence[int]
    effort: Effort

    @property
    def plain(self) -> list[Term]:
        return [term for j in self.columns for term in self.catalogue.offer(j).plain]

    @property
    def first_width(self) -> float:
        return usual_width(len(self.plain), self.catalogue.weight.sum())

    def with_effects(
        self, draft: Draft, slope: Array | None = None, information: Array | None = None
    ) -> Draft:
        """Add the columns of very many levels: at first, or else those that residuals ask for."""

        def matters(effect: Levels) -> bool:
            if slope is None or information is None:
                return self.effort.effect_bar == -np.inf
            marks = level_marks(effect, self.catalogue.bases.X)
            each = log_bayes_factors(marks @ slope.T, marks @ information.T, _TRIED_WIDTHS)
            return bool(each.sum(1).max() > self.effort.effect_bar)

        offered = (
            self.catalogue.offer(j).effect for j in self.columns if not draft.equations.effects
        )
        if not (effects := sorted((e for e in offered if e and matters(e)), key=len, reverse=True)):
            return draft
        size = len(effects[0]) * draft.equations.n_leading * (len(draft.point) + 50)
        return draft.with_effects(tuple(effects), is_coupled=size < self.effort.most_coupled)

    def grown(
        self,
        draft: Draft,
        residual: Array,
        variance: Array,
        weight: Array,
        scores: list[int],
        *,
        pairs: bool,
    ) -> Draft:
        """Add to some scores the terms with most evidence, from their residuals (scores, rows).

        Returns the draft itself if there are none.
        """
        equations, offers = draft.equations, [*map(self.catalogue.offer, self.columns)]
        taken = set(equations.used)
        curved = {t.column for r, t in taken if isinstance(t, Bend) and r < equations.n_leading}
        singles = [*self.plain, *chain(*(offer.smooth for offer in offers))]
        singles += [t for offer in offers if offer.j in curved for t in offer.fine]
        # Half of it is observed, so that a few large residuals cannot ask for a term.
        slope = (residual * weight)[scores]
        information = ((residual**2 + variance) * weight / 2)[scores]
        if scores[0] == 0:
            leading = slice(equations.n_leading)
            draft = self.with_effects(draft, slope[leading], (variance * weight)[leading])
        found = self._singles(singles, slope, information, scores, equations.n_leading)
        for r in (r for r in scores if pairs and r < equations.n_leading):
            at = scores.index(r)
            found += self._pairs(self._strongest(draft, r), slope[at], information[at], r)
        room = self.effort.most_added - equations.n_core + sum(map(len, self.plain))
        room, n_pairs, chosen = min(room, self.effort.most_added * 2 // 5), 0, []
        n_failed, found = 0, [new for new in found if (new.score, new.term) not in taken]
        found.sort(key=lambda new: -round(new.gain / len(new.term) ** 0.3, 6))
        for new in found[: _TRIED_A_PAIR * self.effort.pairs_a_round]:
            is_pair, at = len(new.term.columns) > 1, scores.index(new.score)
            if len(new.term) > room or (is_pair and n_pairs == self.effort.pairs_a_round):
                continue
            if confirmed := self._confirmed(new, slope[at], information[at]):
                chosen.append(confirmed)
                room, n_pairs, n_failed = room - len(new.term), n_pairs + is_pair, 0
            elif (n_failed := n_failed + 1) > 2 * self.effort.pairs_a_round:
                break
        if not chosen:
            return draft
        return draft.including(
            [(new.score, new.term) for new in chosen], np.array([new.width for new in chosen])
        )

    def _confirmed(self, new: _Proposal, slope: Array, information: Array) -> _Proposal | None:
        """Weigh a term exactly and, if it passes, take what it explains out of `slope`."""
        basis = self.catalogue.bases(new.term)
        sizes, directions = np.linalg.eigh((basis * information) @ basis.T)
        along, sizes = basis @ slope @ directions, sizes.clip(0)
        gains = log_bayes_factors(along, sizes, _TRIED_WIDTHS).sum(1)
        if gains.max() <= new.bar:
            return None
        width = _TRIED_WIDTHS[gains.argmax()]
        slope -= information * (directions @ (along / (sizes + width**-2)) @ basis)
        return new._replace(width=width)

    def _singles(
        self, terms: list[Term], slope: Array, information: Array, scores: list[int], n_leading: int
    ) -> list[_Proposal]:
        if not terms:
            return []
        bases, rough = map(self.catalogue.bases, terms), information.T.astype(np.float32)
        each = log_bayes_factors(
            np.vstack([basis @ slope.T for basis in bases]),
            np.vstack([self.catalogue.bases.squares(term) @ rough for term in terms]),
            _TRIED_WIDTHS,
        )
        gains = np.add.reduceat(each, offsets(np.array([*map(len, terms)])), 1)
        is_fine = np.array([isinstance(term, Bend) and term.waves is None for term in terms])
        bar = _FINE_BAR * is_fine[:, None] + _LESSER_BAR * (np.array(scores) >= n_leading)
        bar += np.log1p(len(terms) / 50 + (len(terms) / 100) ** 2)
        gain = gains.max(0) - bar
        return [
            _Proposal(gain[t, r], bar[t, r], scores[r], terms[t])
            for t, r in np.argwhere(gain > -_SLACK)
        ]

    def _pairs(
        self, columns: list[int], slope: Array, information: Array, score: int
    ) -> list[_Proposal]:
        if len(columns) < 2:
            return []
        sides = [self.catalogue.bases.side(self.catalogue.offer(j).side) for j in columns]
        starts = offsets(np.array([*map(len, sides)]))
        functions = np.vstack(sides, dtype=np.float32)
        by_slope = (functions * slope.astype(np.float32)) @ functions.T
        functions *= functions * np.sqrt(information, dtype=np.float32)
        each = log_bayes_factors(by_slope, functions @ functions.T, _TRIED_WIDTHS)
        gains = np.add.reduceat(np.add.reduceat(each, starts, 1), starts, 2)
        gain = np.where(
            np.triu(gains[0] != 0, 1),
            gains.max(0) - (bar := np.log(len(columns) ** 2 / 2) - self.effort.lenience),
            -np.inf,
        )
        return [
            _Proposal(gain[a, b], bar, score, self.catalogue.product(columns[a], columns[b]))
            for a, b in np.argwhere(gain > -_SLACK)
        ]

    def _strongest(self, draft: Draft, score: int) -> list[int]:
        columns = [j for j in self.columns if self.catalogue.offer(j).side]
        if len(columns) > self.effort.n_paired:
            equations, X = draft.equations, self.catalogue.bases.X
            table, size = equations.laid_out(draft.coef)[0][score], np.zeros(X.shape[1])
            for start, term in zip(offsets(equations.lengths), equations.terms, strict=True):
                effect = table[start : start + len(term)] @ self.catalogue.bases(term)
                size[list(term.columns)] += self.catalogue.weight @ effect**2
            size[[effect.column for effect in equations.effects]] = np.inf
            columns = sorted(sorted(columns, key=lambda j: -size[j])[: self.effort.n_paired])
        return columns
