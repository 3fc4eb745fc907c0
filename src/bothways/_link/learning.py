"""Learning a link's constants from rows: its cells, its terms and their prior scales."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from bothways._bins.bins import Bins
from bothways._link.histograms import (
    Histogram,
    of_levels,
    of_numbers,
    with_contrasts,
    with_followers,
)
from bothways._link.kernel_start import start_kernels
from bothways._link.likelihood import OfLink
from bothways._link.link import Link
from bothways._link.location_scale import Response, Start
from bothways._link.measure import Limits
from bothways._regression.catalogue import FEW_ROWS, heaps_among
from bothways._regression.draft import FEW_INDICATORS, INTERCEPT_SCALE, Draft
from bothways._regression.laplace import Laplace
from bothways._regression.search import Search
from bothways._regression.terms import Intercept
from bothways._util.arrays import Array

_OF_BINS = 2.0  # the prior scale of the log heights of bins and levels, about their shares
_TIGHT = 2.3  # nats: the columns leave 1% of the variance
_UNEVEN = 0.7  # nats that a scale tells, beyond what tilted bins can follow
_EVIDENT = 0.02
_NO_HEAPS = np.empty(0)
_HOPELESS = 0.4  # of the gain that is needed: pairs seldom add more than curves have


class Purpose(NamedTuple):
    """How a number is modelled."""

    n_bins: int = 64
    least_gain: float = 0.25  # nats a row that a location must tell
    keeps_moments: bool = False  # whether every line also tilts bins by their value
    spares_tails: bool = False  # from that tilt: under many close lines, they could take over
    margin: float = np.inf  # as that of a `Response`
    period: float = 0.0  # of a number that goes round, as an hour does
    is_code: bool = False  # whether its values are unlike their neighbours, as levels are


class Learnt(NamedTuple):
    """A link, a point near its mode, and the likelihood of the rows that it was learnt from."""

    link: Link
    point: Array
    laplace: Laplace
    likelihood: OfLink
    gain: float = 0.0  # nats a row that a location and a scale tell

    def importance(self) -> Array:
        """Return how far each column moves the outputs, in standard deviations."""
        link, likelihood = self.link, self.likelihood
        coef = link.prior.variables(self.point)[link.n_cells :]
        return np.sqrt(link.predictor.sizes(coef, likelihood.bases, likelihood.weight).sum(0))

    def evident(self) -> list[int]:
        """List the columns of the terms that Wald's test tells from 0."""
        predictor, n = self.link.predictor, self.link.n_cells
        squares = np.bincount(predictor.group, (self.point**2 / self.laplace.variances)[n:])
        is_clear = chdtrc(np.bincount(predictor.group), squares) < _EVIDENT
        return [j for _, term in compress(predictor.owners, is_clear) for j in term.columns]

    def strength(self) -> float:
        """Return about how many nats a row the columns tell."""
        return max(float(self.gain + self.likelihood.gain(self.point)), 0)


def learn_number(
    search: Search,
    purpose: Purpose,
    j: int,
    weight: Array,
    n_seen: Array,
    missing: Array | None = None,
    limits: Limits = None,
    followers: Sequence[int] = (),
) -> Learnt:
    """Learn the link of a column of numbers. Rows of weight 0 take no part."""
    used, X, veil = weight > 0, search.catalogue.bases.X, search.catalogue.veil
    y = np.where(used, X[:, j], np.nan)
    bins, response = read_response(search, purpose, j, y, weight, n_seen, missing)
    values, which = np.unique(y[used], return_inverse=True)
    count = np.bincount(which, n_seen[used])
    at = heaps_among(values, count * veil.is_common(j, values))
    heaps, heap_share = values[at], np.bincount(which, weight[used])[at] / weight.sum()
    # A heap beside kernels would not move with their location, as a monotone mean needs.
    apart = slice(0 if search.monotone else None)
    rest = response.weighted(weight * ~np.isin(y, heaps[apart]))
    # Where most values have a bin, a location only serves to carry a line on.
    is_coarse = len(values) <= purpose.n_bins and count.sum() > 4 * len(values)
    least_gain = _TIGHT if is_coarse else purpose.least_gain if len(bins) > FEW_ROWS else -np.inf
    if search.groups or (search.required and not is_coarse):  # which are about a location
        least_gain = -np.inf
    if (
        search.has_inputs
        and len(values) >= FEW_ROWS
        and not (purpose.period or purpose.is_code)
        and (start := _start(search, rest, least_gain))
    ):
        known = start, response, heaps[apart], heap_share[apart], limits
        return learn_kernels(search, purpose, bins, *known)
    kept = {"by_value": purpose.keeps_moments, "in_order": bool(search.monotone)}
    own = of_numbers(bins, response, heaps, purpose.period, **kept)
    own = with_followers(own, response.y, weight, X.T[list(followers)])
    own = with_contrasts(search, own, response.y, weight) if purpose.is_code else own
    return learn_tilts(search, own, response.y, weight, limits)


def read_response(
    search: Search,
    purpose: Purpose,
    j: int,
    y: Array,
    weight: Array,
    n_seen: Array,
    missing: Array | None = None,
) -> tuple[Bins, Response]:
    """Describe the values of a column, which are NaN in the rows of weight 0."""
    veil, dates = search.catalogue.veil, search.catalogue.schema.dates.get(j)
    shown, is_common = veil.shown(j, y), veil.is_common(j, y)
    bins = Bins.of(shown, np.zeros(len(y), int), weight, n_seen, purpose.n_bins, dates, y)
    facts = bins.step / bins.scale, not (dates and dates.form.has_calendar)
    missing = np.zeros(len(y), bool) if missing is None else missing
    ends = np.sort(veil.covering(j, y[weight > 0]))[[0, -1]]
    response = Response(y, weight, n_seen, shown, ends, is_common, *facts, missing, purpose.margin)
    return bins, response.weighted(weight)._replace(piles_up=bool(search.monotone))


def learn_kernels(
    search: Search,
    purpose: Purpose,
    bins: Bins,
    start: Start,
    response: Response,
    heaps: Array = _NO_HEAPS,
    heap_share: Array = _NO_HEAPS,
    limits: Limits = None,
    side: Array | None = None,
) -> Learnt:
    """Go on from a location and a scale."""
    known = search, bins, start, heaps, heap_share
    histogram, draft = start_kernels(
        *known, by_value=purpose.keeps_moments, spares_tails=purpose.spares_tails
    )
    draft, rows = _with_lines(search, histogram, draft), (response.y, response.weight, limits, side)
    learnt = learn_terms(search, histogram, draft, _tilting(histogram), *rows)
    return learnt._replace(gain=sum(start.gains) * (1 - heap_share.sum()))


def _start(search: Search, response: Response, least_gain: float) -> Start | None:
    """Fit a location and a scale, if they tell enough or missing values lie beyond the seen."""
    n_seen = response.n_seen[response.weight > 0]
    if len(n_seen) <= min(len(search.plain), n_seen.sum() / 2):
        return None  # a line would pass through so few rows, and their repeats would vouch for it
    start = Start.of(search, response)
    if start.extrapolates or start.gains[1] > _UNEVEN:
        return start.refined(search)
    if start.gains[0] < _HOPELESS * least_gain:
        return None
    return start if (start := start.refined(search)).gains[0] >= least_gain else None


def learn_levels(
    search: Search,
    y: Array,
    weight: Array,
    names: Sequence[str],
    limits: Limits = None,
    *,
    ordered: bool = False,
    fewest: Array | float,
    followers: Sequence[int] = (),
) -> Learnt:
    """Learn the link of codes of levels that have these names."""
    y = np.where(weight > 0, y, 0)
    own = of_levels(search, y, weight, names, fewest, ordered=ordered)
    own = with_followers(own, y, weight, search.catalogue.bases.X.T[list(followers)])
    return learn_tilts(search, own, y, weight, limits)


def learn_tilts(
    search: Search,
    histogram: Histogram,
    y: Array,
    weight: Array,
    limits: Limits = None,
    side: Array | None = None,
) -> Learnt:
    """Learn the terms of cells that only tilt."""
    draft = Draft.empty(len(histogram.names), histogram.n_leading, len(histogram.base), _OF_BINS)
    draft = search.with_intercepts(search.with_monotone(_with_lines(search, histogram, draft)))
    return learn_terms(search, histogram, draft, _tilting(histogram), y, weight, limits, side)


def learn_terms(
    search: Search,
    histogram: Histogram,
    draft: Draft,
    outputs: list[int],
    y: Array,
    weight: Array,
    limits: Limits = None,
    side: Array | None = None,
) -> Learnt:
    """Choose further terms for some outputs."""

    def likelihood(draft: Draft) -> OfLink:
        link = Link(histogram, draft.predictor, draft.prior)
        return link.likelihood(search.catalogue.bases, y, weight, limits, np.float32, side)

    rounds = range(search.effort.rounds if min(outputs, default=0) < histogram.n_leading else 1)
    draft, found, last = search.run(draft, likelihood, weight, outputs, rounds)
    link = Link(histogram, draft.predictor, draft.prior)
    return Learnt(link, draft.point, found.laplace, last)


def _tilting(histogram: Histogram) -> list[int]:
    """List the outputs whose terms are still to be chosen."""
    known = ("location", "log sd", "scale", "value") if histogram.cells.placing else ()
    return [r for r, name in enumerate(histogram.names) if name not in known]


def _with_lines(search: Search, histogram: Histogram, draft: Draft) -> Draft:
    """Give the outputs that tilt an intercept, and the leading ones every line, as room allows."""
    outputs, plain = _tilting(histogram), search.plain
    leading = [r for r in outputs if r < histogram.n_leading]
    free = [r for r in outputs if histogram.names[r] != "skew"]  # the heights hold the usual one
    draft = draft.including([(r, Intercept()) for r in free], INTERCEPT_SCALE, fixed=True)
    n_lined = 2 * search.effort.most_added // max(sum(map(len, plain)), 1) + 1
    lines = [
        (r, t) for r in leading[:n_lined] for t in plain if not r or len(t) <= 2 * FEW_INDICATORS
    ]
    return search.with_plain(draft, lines, _OF_BINS)
