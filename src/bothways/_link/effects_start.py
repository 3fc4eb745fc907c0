"""Learning the link of a group's effect: a normal regression, and then any other shape."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import log_softmax

from bothways._link.effects import Normals
from bothways._link.fitting import NEAR, find_mode, laplace_at
from bothways._link.histograms import Histogram
from bothways._link.learning import Learnt
from bothways._link.link import Link
from bothways._regression.draft import INTERCEPT_SCALE, Draft
from bothways._regression.least_squares import LeastSquares
from bothways._regression.search import Search
from bothways._regression.terms import Intercept
from bothways._util.arrays import Array

_MOST_NORMALS, _GROUPS_A_NORMAL, _FEWEST_NORMALS = 24, 5, 6
_WIDTH = 0.7  # of a normal, in spacings: their sum then hardly ripples
_FREE, _HELD = 1.0, 0.02  # prior scales of the log shares: while the shape is sought, and after
_A_NORMAL = 0.5  # nats that each must gain


def learn_effect(search: Search, y: Array, weight: Array) -> Learnt:
    """Choose the terms by least squares, and keep several normals if they fit clearly better."""
    mean, bases = np.average(y, weights=weight), search.catalogue.bases
    unit = np.sqrt(np.average((y - mean) ** 2, weights=weight)) + 1e-12 * abs(mean) + 1e-150
    draft = Draft.empty().including([(0, Intercept())], INTERCEPT_SCALE, fixed=True)
    draft = draft.including([(0, term) for term in search.plain], search.first_scale)
    squares = partial(LeastSquares, bases, target := (y - mean) / unit, weight, 1.0, huber=np.inf)
    location, found, _ = search.run(draft, squares, weight, [0], range(1))
    sd = found.dispersion**0.5
    link, point = _linked(Normals(mean, unit, np.zeros(1), 1.0), np.zeros(1), location, sd, _HELD)
    loss = link.likelihood(bases, y, weight).gradient(point)[0]
    if (size := min(len(y) // _GROUPS_A_NORMAL, _MOST_NORMALS)) >= _FEWEST_NORMALS:
        centres = np.linspace(target.min(), target.max(), size) / sd
        cells = Normals(mean, unit, centres, _WIDTH * (centres[1] - centres[0]))
        near = np.exp(-(((centres[:, None] - target / sd) / cells.width) ** 2) / 2) @ weight
        # The locations spread the effects out, as they would a normal.
        base = np.log(near + 0.1) - centres**2 * (1 - sd**2) / 2
        if cells.width < 1:
            other, start = _linked(cells, base, location, sd, _FREE, of_sd=_HELD)
            likelihood = other.likelihood(bases, y, weight)
            mode = find_mode(other, likelihood, start, None, 10 * NEAR)[0]
            if loss - likelihood.gradient(mode)[0] > _A_NORMAL * size:
                link, point = _linked(cells, base + mode[:size], location, sd, _HELD)
                point[size:] = mode[size:]
    likelihood = link.likelihood(bases, y, weight)
    return Learnt(link, point, laplace_at(link, likelihood, point), likelihood, -np.log(sd))


def _linked(
    cells: Normals, base: Array, location: Draft, sd: float, of_shares: float, of_sd: float = 1.0
) -> tuple[Link, Array]:
    """Make a link whose log sd is 0, in a unit of `sd`; also return its point."""
    predictor, n = location.predictor, len(base)
    draft = Draft.empty(2, 1, n, of_shares).including([(1, Intercept())], of_sd)
    draft = draft.including(predictor.uses, 0)
    draft = draft.with_intercepts(predictor.intercepts, is_coupled=predictor.is_coupled)
    draft.point[n + 1 :], draft.scales[2:] = location.point / sd, location.scales[1:]
    scores = np.column_stack([cells.centres, 0 * base])
    cells = replace(cells, unit=cells.unit * sd)
    histogram = Histogram(cells, log_softmax(base), scores, ("location", "log sd"), 1)
    return Link(histogram, draft.predictor, replace(draft, unit=(0, 1)).prior), draft.point
