"""Learning a link's constants from rows: its cells, its terms and their widths."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bothways._link.anchor import Anchored, find_anchor
from bothways._link.catalogue import heaps_among
from bothways._link.cells import Limits
from bothways._link.equations import Equations
from bothways._link.histograms import Histogram, of_numbers, of_remainders
from bothways._link.link import Likelihood, Link, Tilted
from bothways._link.newton import Draft, settle
from bothways._link.search import Search
from bothways._link.terms import One
from bothways._link.widths import INTERCEPT_WIDTH
from bothways._regression.laplace import Laplace
from bothways._util.arrays import Array
from bothways.families._tree.bins import Bins

_FEWEST_ANCHORED = 16  # distinct values of a number with an anchor
_HEIGHT_WIDTH = 2.0  # of the log heights of a column's own histogram, about their shares
_MOST_LINES = 1000  # coefficients, beyond which further scores get only those with evidence
_FIRST_UPDATES, _UPDATES = 4, 2


class Learnt(NamedTuple):
    """A link, a point near its mode, and the likelihood of the rows that it was learnt from."""

    link: Link
    point: Array
    laplace: Laplace
    likelihood: Likelihood


def learn_number(
    search: Search, j: int, weight: Array, n_seen: Array, limits: Limits = None
) -> Learnt:
    """Learn the link of a column of numbers. Rows of weight 0 take no part."""
    used, dates = weight > 0, search.catalogue.schema.dates.get(j)
    y = search.catalogue.X[:, j]
    y = np.where(used, y, y[used][0])
    bins = Bins.of(
        y[used], np.zeros(used.sum(), int), weight[used], n_seen[used], search.effort.n_bins, dates
    )
    values, which = np.unique(y[used], return_inverse=True)
    at = heaps_among(values, np.bincount(which, n_seen[used]))
    heaps, heap_share = values[at], np.bincount(which, weight[used])[at] / weight.sum()
    rest, has_zero = weight * ~np.isin(y, heaps), not (dates and dates.form.has_calendar)
    anchored = None
    if search.columns and len(values) >= _FEWEST_ANCHORED:
        others = np.where(rest > 0, y, y[rest > 0][0])
        anchored = find_anchor(
            search, others, rest, n_seen, bins.step / bins.scale, has_zero=has_zero
        )
    if anchored is None:
        return learn_tilts(
            search, of_numbers(bins, y[used], weight[used], heaps), y, weight, limits
        )
    histogram, optimism = of_remainders(
        bins, anchored, others, rest, n_seen, heaps, heap_share, has_zero=has_zero
    )
    return learn_tilts(
        search, histogram, y, weight, limits, _from_anchor(search, histogram, anchored, optimism)
    )


def learn_tilts(
    search: Search,
    histogram: Histogram,
    y: Array,
    weight: Array,
    limits: Limits = None,
    draft: Draft | None = None,
) -> Learnt:
    """Choose the terms of each score, round by round, with their widths."""
    catalogue, effort, cells = search.catalogue, search.effort, histogram.cells
    placed = cells.place(
        cells.anchor.sums(catalogue.X, catalogue.basis) if cells.anchor else np.empty(0), limits
    )
    draft = draft or _with_lines(search, histogram, _own_histogram(search, histogram), 0)
    known = ("location", "spread") if cells.anchor else ()  # whose terms the anchor has chosen
    open_scores = [r for r, name in enumerate(histogram.names) if name not in known]
    n_rounds = effort.rounds if histogram.n_leading > bool(cells.anchor) else 1
    for round in range(n_rounds + 1):
        likelihood = Likelihood(
            Tilted(histogram, placed, draft.equations.at(catalogue.X, catalogue.basis)), y, weight
        )
        draft, laplace, _ = settle(
            likelihood, draft, _UPDATES if round else _FIRST_UPDATES, effort.least_line
        )
        if round == n_rounds or not open_scores:
            break
        residuals = likelihood.residuals(draft.point)
        grown = search.grown(draft, *residuals, weight, open_scores, pairs=round > 0)
        if grown is draft and not round and n_rounds > 1:
            grown = search.grown(draft, *residuals, weight, open_scores, pairs=True)
        if grown is draft:
            break
        draft = grown
    return Learnt(Link(histogram, draft.equations, draft.prior), draft.point, laplace, likelihood)


def _own_histogram(search: Search, histogram: Histogram) -> Draft:
    effects = search.catalogue.effects(search.columns) if histogram.n_leading else ()
    equations = Equations(
        len(histogram.names), (), np.empty((0, 2), int), effects, max(histogram.n_leading, 1)
    )
    draft = Draft.empty(equations, len(histogram.base))
    draft.widths[0], draft.fixed[0] = _HEIGHT_WIDTH, True
    return draft


def _with_lines(search: Search, histogram: Histogram, draft: Draft, first: int) -> Draft:
    """Give scores from the `first` on an intercept, and the leading ones every line."""
    draft = draft.including(
        [(r, One()) for r in range(first, len(histogram.names))], INTERCEPT_WIDTH
    )
    n_lined = min(histogram.n_leading, _MOST_LINES // max(sum(map(len, search.plain)), 1) + 1)
    return draft.including(
        [(r, t) for r in range(first, n_lined) for t in search.plain], search.first_width
    )


def _from_anchor(
    search: Search, histogram: Histogram, anchored: Anchored, optimism: float
) -> Draft:
    """Give the location the anchor's terms, so that its tilt is what they add to the anchor.

    The anchor was fitted to these same rows. So the prior is centred where the tilt would undo
    it, which lies the nearer the wider the histogram is. That leaning is scaled to the `optimism`,
    and makes the mode as wide as new rows are.
    """
    known, n_cells = anchored.draft, len(histogram.base)
    uses, draft = known.equations.used, _own_histogram(search, histogram)
    draft = _with_lines(
        search, histogram, draft.including(uses, known.widths[1 : 1 + len(uses)]), 1
    )
    of_effects = (
        1
        + len(draft.equations.uses)
        + histogram.n_leading * np.arange(len(known.equations.effects))
    )
    draft.widths[of_effects], draft.widths[0] = known.widths[1 + len(uses) :], 0.2
    draft.fixed[0], draft.fixed[1 : 1 + len(uses)], draft.fixed[of_effects] = False, True, True
    centre, lean = np.zeros((2, len(draft.point)))
    centre[draft.fixed[draft.group]] = -known.point
    if "spread" in histogram.names:
        r, share = histogram.names.index("spread"), np.exp(histogram.base)
        lean[:n_cells] = share * histogram.scores[:, r] / (share @ histogram.scores[:, r] ** 2)
        lean[n_cells + np.flatnonzero(draft.equations.places[0] == r)] = 1
        lean *= optimism / np.square(known.point / known.prior.sd).sum()
    return replace(draft, centre=centre, lean=lean)
