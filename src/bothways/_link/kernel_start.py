"""From least-squares fits of a location and a scale to a link of kernels that starts at them."""

from dataclasses import replace

import numpy as np

from bothways._bins.bins import Bins
from bothways._link.extrapolation import extrapolating
from bothways._link.heaping import find_measure
from bothways._link.histograms import Histogram, of_kernels
from bothways._link.kernels import Kernels
from bothways._link.location_scale import Start
from bothways._link.shape import Shape
from bothways._regression.draft import FEW_INDICATORS, Draft
from bothways._regression.least_squares import are_usual
from bothways._regression.search import Search
from bothways._regression.terms import Intercept
from bothways._util.arrays import Array, weighted_quantiles

# The prior scale of the kernels' log shares, as their shape is smoothed already. It narrows beyond
# so many coefficients, each of which could put a row on a spike.
_HEIGHTS, _FEW_COEFFICIENTS = 0.05, 100
_VALUES = 0.15  # that of a tilt by the value, for a usual residual: it only mends the location
_EFFICIENT = 0.97  # of least squares, at which the location alone keeps the covariances
# A log scale goes little further than these quantiles of the rows', so that rare rows cannot pile
# terms up; but at least to twice the usual scale.
_USUAL, _HEADROOM, _LEAST_REACH = np.array([0.005, 0.995]), 1.25, np.log(2)


def start_kernels(
    search: Search,
    bins: Bins,
    start: Start,
    heaps: Array,
    heap_share: Array,
    *,
    by_value: bool,
    spares_tails: bool,
) -> tuple[Histogram, Draft]:
    """Smooth the residuals' shape. Where asked, lines also tilt by y, to keep its covariances."""
    z, weight = start.studentised, start.response.weight
    weight = weight * are_usual(z, weight)
    n_rows = start.response.n_seen[weight > 0].sum() * start.response.exact_share
    shape = Shape.of(z, start.steps / start.scale, weight, n_rows)
    precision, scale = weight / start.scale**2, start.scale * shape.sd
    location, novelty = extrapolating(search.catalogue, start.location, precision, start.unit)
    novelty = replace(novelty, margin=start.response.margin)
    ends = weighted_quantiles(np.log(start.scale) - start.log_scale.point[0], weight, _USUAL)
    reach = np.maximum(_HEADROOM * np.abs(ends), _LEAST_REACH)
    core, shape = shape, shape.with_outliers(z, start.response.weight, start.response.n_seen)
    measure, bounds = find_measure(bins, start, core, shape)
    sd, side = core.sd, np.sign(shape.centres - shape.centres.clip(*core.centres[[0, -1]]))
    standard = shape.centres / sd, shape.widths / sd
    kernels, values = Kernels(measure, start.power, heaps, *standard, novelty, reach, bounds), None
    stretch = start.power.stretch(start.fitted, scale)
    if (
        by_value
        and _efficiency(kernels, shape, stretch, scale, weight) * (sd / shape.sd) ** 2 < _EFFICIENT
    ):
        usual = np.sqrt(np.average(stretch**2, weights=weight))
        centre, width = (np.median(v[weight > 0]) for v in (start.fitted, start.scale))
        ends = core.quantiles(_USUAL) if spares_tails else shape.centres[[0, -1]]
        values = start.power.undone(centre + width * shape.centres.clip(*ends))
        kernels = replace(kernels, usual_stretch=float(usual))
    histogram = of_kernels(kernels, shape.share, heap_share, side, values)
    draft = _joined(histogram, location, start, np.log(sd))
    if values is not None:
        terms = Intercept(), *(term for term in search.plain if len(term) <= 2 * FEW_INDICATORS)
        draft = draft.including(
            [(len(histogram.names) - 1, t) for t in terms],
            min(_VALUES * shape.sd / sd, search.effort.least_line),
            fixed=True,
        )
    return histogram, draft


def _efficiency(
    kernels: Kernels, shape: Shape, stretch: Array, scale: Array, weight: Array
) -> float:
    """Return the squared correlation of the residuals of y itself with the location's scores."""
    both, own, other = np.average([stretch / scale, stretch**2, scale**-2.0], 1, weight)
    return both**2 / (own * other * kernels.information(shape.share)[0, 0])


def _joined(histogram: Histogram, location: Draft, start: Start, log_sd: float) -> Draft:
    """Give the outputs their terms, coefficients and prior scales as least squares has them."""
    predictor, (_, of_sd, of_scale) = location.predictor, histogram.cells.placing
    coef = start.log_scale.point.copy()
    coef[0] += log_sd
    of_terms, of_intercepts = np.split(
        location.scales[1:] * start.unit / np.exp(coef[0]), [len(predictor.uses)]
    )
    of_heights = _HEIGHTS * min(1, _FEW_COEFFICIENTS / len(predictor)) ** 0.5
    draft = Draft.empty(len(histogram.names), histogram.n_leading, len(histogram.base), of_heights)
    draft = draft.with_intercepts(predictor.intercepts, is_coupled=predictor.is_coupled)
    own = slice(1, None, histogram.n_leading)
    draft.scales[own], draft.fixed[own] = of_intercepts, True
    draft.coef[:: histogram.n_leading] = location.point[predictor.n_core :]
    draft = draft.including(
        predictor.uses, of_terms, location.point[: predictor.n_core], fixed=True
    )
    uses = [
        (of_scale if term.columns else of_sd, term) for _, term in start.log_scale.predictor.uses
    ]
    draft = draft.including(uses, start.log_scale.scales[1:], coef, fixed=True)
    return replace(draft, unit=(0, of_sd))
