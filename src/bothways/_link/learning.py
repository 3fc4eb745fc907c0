"""Learning a link's constants from rows: its cells, its terms and their widths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._bins.bins import Bins
from bothways._link.anchor import Anchored, Response, find_anchor
from bothways._link.catalogue import heaps_among
from bothways._link.cells import Limits
from bothways._link.draft import Draft
from bothways._link.equations import Equations
from bothways._link.histograms import (
    Histogram,
    of_levels,
    of_numbers,
    of_remainders,
    with_followers,
)
from bothways._link.link import Likelihood, Link, Tilted
from bothways._link.search import Search
from bothways._link.settling import settle
from bothways._link.terms import One
from bothways._link.widths import INTERCEPT_WIDTH
from bothways._regression.laplace import Laplace
from bothways._util.arrays import Array

_FEWEST_VALUES, _FEWEST_BINS, _NEARLY_EXACT = 5, 6, 0.01
_HEIGHT_WIDTH = 2.0  # of the log heights of a column's own histogram, about their shares
_VALUE_WIDTH, _FEW_MARKS = 0.1, 16
_FIRST_UPDATES, _UPDATES = 4, 2


class Learnt(NamedTuple):
    """A link, a point near its mode, and the likelihood of the rows that it was learnt from."""

    link: Link
    point: Array
    laplace: Laplace
    likelihood: Likelihood

    def importance(self) -> dict[int, float]:
        """Return how far each column moves the tilts or the anchor, in standard deviations."""
        tilted, size = self.likelihood.tilted, dict[int, float]()
        equations, weight = self.link.equations, self.likelihood.weight / self.likelihood.n_rows
        table, levels = equations.laid_out(self.link.prior.offset(self.point)[self.link.n_cells :])
        table *= np.median(tilted.scale, 1)[:, None]
        parts = zip(equations.terms, np.split(table, equations.lengths.cumsum(), 1), strict=False)
        for term, coef in parts:
            effects = coef[coef.any(1)] @ tilted.bases(term)
            for j in term.columns:
                size[j] = size.get(j, 0) + (effects**2 @ weight - (effects @ weight) ** 2).sum()
        for effect, own in zip(
            equations.effects,
            np.split(levels, np.cumsum([*map(len, equations.effects)], dtype=int)),
            strict=False,
        ):
            size[effect.column] = (
                size.get(effect.column, 0)
                + np.square(own * np.median(tilted.scale[0])).mean(0).sum()
            )
        return {j: float(np.sqrt(max(value, 0))) for j, value in size.items()}

    def strength(self) -> float:
        """Return about how many nats a row the columns tell."""
        likelihood, spread = self.likelihood, self.likelihood.tilted.placed.spread
        weight, codes = likelihood.weight, likelihood.observed_at[0]
        gain = -(likelihood.slope(self.point)[0] + weight @ self.link.histogram.base[codes])
        if spread is not None:
            gain -= weight @ (np.log(spread) * (codes >= likelihood.tilted.placed.n_heaps))
        return max(float(gain / weight.sum()), 0)


def learn_number(
    search: Search,
    j: int,
    weight: Array,
    n_seen: Array,
    limits: Limits = None,
    followers: Sequence[int] = (),
) -> Learnt:
    """Learn the link of a column of numbers. Rows of weight 0 take no part."""
    used = weight > 0
    dates = search.catalogue.schema.dates.get(j)
    y = search.catalogue.bases.X[:, j]
    bins = Bins.of(
        y[used], np.zeros(used.sum(), int), weight[used], n_seen[used], search.effort.n_bins, dates
    )
    has_zero = not (dates and dates.form.has_calendar)
    facts = bins.step / bins.scale, has_zero, ~used & search.effort.extrapolates
    response = Response(y, weight, n_seen, *facts).weighted(weight)
    values, which = np.unique(y[used], return_inverse=True)
    at = heaps_among(values, count := np.bincount(which, n_seen[used]))
    heaps, heap_share = values[at], np.bincount(which, weight[used])[at] / weight.sum()
    rest = response.weighted(weight * ~np.isin(y, heaps))
    loosest = _loosest(search, len(values), len(bins), count.sum())
    if not (anchored := loosest and find_anchor(search, rest, loosest)):
        own = of_numbers(bins, response, heaps, by_value=search.effort.keeps_moments)
        own = with_followers(own, response.y, weight, search.catalogue.bases.X.T[list(followers)])
        return learn_tilts(search, own, response.y, weight, limits)
    histogram, optimism = of_remainders(
        bins, rest, anchored, heaps, heap_share, by_value=search.effort.keeps_moments
    )
    return learn_tilts(
        search,
        histogram,
        response.y,
        weight,
        limits,
        _from_anchor(search, histogram, anchored, optimism),
    )


def _loosest(search: Search, n_values: int, n_bins: int, n_rows: float) -> float:
    """Return the share of a number's variance that an anchor may leave; 0 if it can have none."""
    if n_values < _FEWEST_VALUES or not search.columns:
        return 0
    # Bins of its own would be too few, or would end where the seen values do.
    if n_bins < min(n_values, _FEWEST_BINS) or search.effort.extrapolates:
        return np.inf
    # Where most values have a bin, an anchor only serves to carry a line on.
    return (
        _NEARLY_EXACT
        if n_values <= search.effort.n_bins and n_rows > 4 * n_values
        else search.effort.loosest
    )


def learn_levels(
    search: Search,
    y: Array,
    weight: Array,
    names: Sequence[str],
    *,
    ordered: bool = False,
    fewest: float,
    followers: Sequence[int] = (),
) -> Learnt:
    """Learn the link of codes of levels that have these names."""
    y = np.where(weight > 0, y, 0)
    own = of_levels(search, y, weight, names, fewest, ordered=ordered)
    own = with_followers(own, y, weight, search.catalogue.bases.X.T[list(followers)])
    return learn_tilts(search, own, y, weight)


def learn_tilts(
    search: Search,
    histogram: Histogram,
    y: Array,
    weight: Array,
    limits: Limits = None,
    draft: Draft | None = None,
) -> Learnt:
    """Choose the terms of each score, round by round, with their widths."""
    effort, is_anchored = search.effort, bool(histogram.cells.anchor)
    tilted = Tilted.of(histogram, Equations.none(), search.catalogue.bases, limits)
    if draft is None:
        draft = search.with_effects(_with_lines(search, histogram, _own_histogram(histogram), 0))
    # An anchor has chosen the terms of these, and a tilt by the value itself serves for the skew.
    known = ["location", "spread", "value"] if is_anchored else []
    if is_anchored and effort.keeps_moments:
        known.append("skew")
    open_scores = [r for r, name in enumerate(histogram.names) if name not in known]
    n_rounds = (effort.rounds if histogram.n_leading > is_anchored else 1) * bool(
        open_scores and search.columns
    )
    for round in range(n_rounds + 1):
        likelihood = Likelihood(replace(tilted, equations=draft.equations).rough, y, weight)
        draft, laplace, _ = settle(
            likelihood, draft, _UPDATES if round else _FIRST_UPDATES, effort.least_line
        )
        if round == n_rounds:
            break
        grow = partial(search.grown, draft, *likelihood.residuals(draft.point), weight, open_scores)
        if (grown := grow(pairs=round > 0)) is draft and (
            round or (grown := grow(pairs=True)) is draft
        ):
            break
        draft = grown
    likelihood = Likelihood(replace(tilted, equations=draft.equations), y, weight)
    return Learnt(Link(histogram, draft.equations, draft.prior), draft.point, laplace, likelihood)


def _own_histogram(histogram: Histogram) -> Draft:
    draft = Draft.empty(len(histogram.names), histogram.n_leading, len(histogram.base))
    draft.widths[0], draft.fixed[0] = _HEIGHT_WIDTH, True
    return draft


def _with_lines(search: Search, histogram: Histogram, draft: Draft, first: int) -> Draft:
    """Give scores from the `first` on an intercept, and the leading ones every line."""
    draft = draft.including(
        [(r, One()) for r in range(first, len(histogram.names))], INTERCEPT_WIDTH
    )
    n_lined = min(
        histogram.n_leading, search.effort.most_lines // max(sum(map(len, search.plain)), 1) + 1
    )
    lines = [
        (r, t) for r in range(first, n_lined) for t in search.plain if not r or len(t) <= _FEW_MARKS
    ]
    return draft.including(lines, search.first_width)


def _from_anchor(
    search: Search, histogram: Histogram, anchored: Anchored, optimism: float
) -> Draft:
    """Give the location the anchor's terms, so that its tilt is what they add to the anchor.

    The anchor was fitted to these same rows. So the prior is centred where the tilt would undo
    it, which lies the nearer the wider the histogram is. That leaning is scaled to the `optimism`,
    and makes the mode as wide as new rows are.
    """
    known, n_cells = anchored.draft, len(histogram.base)
    uses = known.equations.used
    draft = _own_histogram(histogram).with_effects(
        known.equations.effects, is_coupled=known.equations.is_coupled
    )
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
    draft.centre[draft.fixed[draft.group]] = -known.point  # only the anchor's are fixed so far
    if "value" in histogram.names:
        lines = [(histogram.names.index("value"), t) for t in search.plain if len(t) <= _FEW_MARKS]
        draft = draft.including(lines, _VALUE_WIDTH, fixed=True)
    lean = np.zeros(len(draft.point))
    if "spread" in histogram.names:
        r, share = histogram.names.index("spread"), np.exp(histogram.base)
        lean[:n_cells] = share * histogram.scores[:, r] / (share @ histogram.scores[:, r] ** 2)
        lean[n_cells + np.flatnonzero(draft.equations.places[0] == r)] = 1
        optimism *= search.effort.caution
        lean *= optimism / max(np.square(known.point / known.prior.sd).sum(), 1)
    return replace(draft, lean=lean)
