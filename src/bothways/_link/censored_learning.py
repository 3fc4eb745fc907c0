"""Learning the link of a censored number.

Its bins follow the estimate of Kaplan and Meier, with one more for all that lies beyond the last
follow-up. A location and a scale start from drawn values of the censored rows. Either way, the
coefficients are those of the rows as they were seen.
"""

from dataclasses import replace

import numpy as np

from bothways._bins.bins import Bins
from bothways._data.censoring import EXACT, LEFT, RIGHT
from bothways._link.fitting import Study
from bothways._link.histograms import Histogram, of_numbers, within
from bothways._link.kaplan_meier import survival
from bothways._link.learning import Learnt, Purpose, learn_kernels, learn_tilts, read_response
from bothways._link.location_scale import Start
from bothways._link.tobit import completed
from bothways._regression.search import Search
from bothways._util.arrays import Array

_PURPOSE = Purpose(n_bins=24, least_gain=0.5)
_FEW_BINS = 6  # which cannot follow a strong effect, so that a fifth of that gain will do
_FEWEST_VALUES = 3  # that show a location and a scale
_UNSEEN = 0.5  # rows, that stand at the last follow-up, and at least beyond it
_SPANS = np.array([0.25, 0.5, 1, 2, 4])  # at which the equal parts of the last bin end


def learn_censored(search: Search, j: int, study: Study, margin: Study) -> Learnt:
    """Take a location where the columns tell much, and where groups or a lower limit need one.

    The bins are those of the `margin`: rows that stand for all values of y.
    """
    y, weight, side = study.X[:, j], study.weight, study.side
    assert side is not None
    may_move = len(np.unique(y[side == EXACT])) >= _FEWEST_VALUES
    if not (may_move and (search.groups or (side == LEFT).any())):
        found = learn_tilts(search, _of_bins(search, j, margin), y, weight, None, side)
        least = _PURPOSE.least_gain / (5 if found.link.n_cells <= _FEW_BINS else 1)
        if not may_move or found.strength() < least:
            return found
    return _with_location(search, j, weight, study.n_seen, side)


def _with_location(search: Search, j: int, weight: Array, n_seen: Array, side: Array) -> Learnt:
    y, is_exact = search.catalogue.bases.X[:, j], side == EXACT
    known = np.where(is_exact, y, np.nan), weight * is_exact, n_seen
    bins, seen = read_response(search, _PURPOSE, j, *known)
    seen = seen._replace(y=y, weight=weight, is_common=is_exact, piles_up=True)
    drawn, exponent = completed(search, seen, side)
    whole = seen._replace(y=drawn, shown=drawn, ends=np.array([drawn.min(), drawn.max()]))
    whole = whole._replace(exact_share=np.average(is_exact, weights=weight))
    start = Start.of(search, whole, [exponent]).refined(search)
    return learn_kernels(search, _PURPOSE, bins, start, seen, side=side)


def _of_bins(search: Search, j: int, margin: Study) -> Histogram:
    y, weight, n_seen, side = margin.X[:, j], margin.weight, margin.n_seen, margin.side
    assert side is not None
    total, is_exact = weight.sum(), side == EXACT
    (of_right, above), (of_left, below) = (
        survival(sign * y, weight, side != own) for sign, own in [(1, RIGHT), (-1, LEFT)]
    )
    ends, is_open = np.array([y.min(), y.max()]), np.isin([LEFT, RIGHT], side)
    outside = np.maximum(total * np.array([below.min(), above.min()]), _UNSEEN)[is_open]
    inside = (of_right * of_left / weight)[is_exact]
    inside *= max(total - outside.sum(), 1) / inside.sum()
    at_ends = np.full(len(outside), _UNSEEN)
    rows = (y[is_exact], ends[is_open]), (inside, at_ends), (n_seen[is_exact], 1 + 0 * at_ends)
    bins, response = read_response(search, _PURPOSE, j, *(np.append(*pair) for pair in rows))
    walls = ends + response.step * np.array([-0.75, 0.25])
    walls[1] = np.nextafter(walls[1], np.inf)
    bins = within(bins, np.where(is_open, walls, [-np.inf, np.inf]))
    bins = _with_unseen_bins(bins, is_open, is_positive=response.has_zero and y.min() > 0)
    stand_ins = bins.numbers(bins.knots[[1, -2]])[is_open]
    y, weight = np.append(response.y, stand_ins), np.append(response.weight, outside)
    response = response._replace(y=y, shown=y, weight=weight)
    return of_numbers(bins, response, np.empty(0), 0, by_value=False, in_order=True)


def _with_unseen_bins(bins: Bins, is_open: Array, *, is_positive: bool) -> Bins:
    """Add one under all values and one over them. The rows tell its share, but not its shape."""
    knots, bin, share = bins.knots, bins.bin, bins.share
    reach = (np.ptp(knots) or 1) * _SPANS
    reach = np.unique(np.ceil(reach) if bins.step else reach)
    if is_open[1]:
        knots, bin = np.append(knots, knots[-1] + reach), np.append(bin, [len(bins)] * len(reach))
        share = np.append(share, np.full(len(reach), 1 / len(reach)))
    if is_open[0]:
        low = -0.5 * bool(bins.step) if is_positive else knots[0] - reach[0]
        knots, bin, share = np.append(low, knots), np.append(0, bin + 1), np.append(1, share)
    return replace(bins, knots=knots, bin=bin, share=share)
