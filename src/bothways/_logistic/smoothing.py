"""The smooth terms of a logistic regression, chosen as those of any link of levels are."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bothways._data.rows import Reservoir, Rows
from bothways._link.cells import Levels
from bothways._link.learning import Learnt, learn_levels
from bothways._logistic.design import Design
from bothways._logistic.laplace import MAX_CORE
from bothways._regression.catalogue import Catalogue
from bothways._regression.hyperprior import SMOOTH_MEDIAN
from bothways._regression.search import Effort, Search
from bothways._regression.terms import Indicators, Intercept, Term, is_gap
from bothways._regression.trees import boost, with_size
from bothways._util.arrays import Array
from bothways._util.scores import log_softmax, of_class

_ALL_CURVES = 1200  # coefficients, beyond which a column has a curve only on evidence
_MOST_BOXES = 450  # for two classes; more gained nothing
# Trees are blended with the other terms in these shares, and must gain so many standard errors on
# rows that they never saw. A box's prior scale, in log-odds, is then the best share.
_SHARES, _CLEAR = np.linspace(0, 1, 21), 1.65
_OF_CHOOSING = 1.5  # times the coefficients that the rows determine, as they chose the terms too


def with_smooths(
    design: Design, rows: Rows, n_classes: int, signs: Mapping[int, int], **layout: bool
) -> Design:
    """Give smoothed columns their curves and gaps, and whatever else the evidence asks for."""
    X, y, weight = rows.sum(Reservoir.of).batch
    catalogue = Catalogue(design.schema, np.asfortranarray(X), weight)
    free = [j for j in design.smoothed if j not in signs]
    offers = [catalogue.offer(j) for j in free]
    others = sorted({*design.column.tolist()} - {*design.smoothed})
    room = MAX_CORE // 4 // (n_classes - 1)  # every contrast of the classes gets every term
    effort = Effort(most_added=min(Effort().most_added, room))
    search = Search(catalogue, free, effort, others, monotone=catalogue.monotone(signs))
    learnt = learn_levels(search, y, weight, [*map(str, range(n_classes))], fewest=0)
    curves: list[Term] = [curve for offer in offers for curve in offer.curve]
    curves *= sum(map(len, curves)) * (n_classes - 1) <= _ALL_CURVES
    # The design has lines and indicators of its own, in the columns' units.
    own = {offer.line for offer in offers if offer.is_number}
    smooths = [
        term
        for term in dict.fromkeys([*curves, *learnt.link.predictor.terms])
        if not (term in own or isinstance(term, Intercept | Indicators))
        and {*term.columns} <= {*design.smoothed}
    ]
    smooths.sort(key=lambda term: (len(term.columns), term.columns, len(term)))
    smooths += _trees(search, learnt, n_classes, room)
    gappy = tuple(term.columns[0] for term in smooths if is_gap(term))
    design = Design.lay_out(
        design.schema, smoothed=design.smoothed, gappy=gappy, but=[*signs], **layout
    )
    for offer in (offer for offer in offers if offer.is_number):
        design.mean[design.column == offer.j] = offer.line.mean
    return replace(design, smooths=tuple(smooths)).measured(rows)


def _trees(search: Search, learnt: Learnt, n_classes: int, room: int) -> list[Term]:
    """Return the boxes of trees, if those add to the rest, with a size by how much they do."""
    rows, most = learnt.likelihood, int(min(room, _MOST_BOXES / np.sqrt(n_classes - 1)))
    if not (found := boost(search.catalogue, search.columns, rows.y, n_classes, most)):
        return []
    own = _left_out(learnt, n_classes)
    blends = log_softmax(own + _SHARES[:, None, None] * (found.scores - own))
    gains, weight = of_class(blends - blends[0], rows.y), rows.weight
    gain = gains[best := (gains @ weight).argmax()]
    if gain @ weight <= _CLEAR * np.sqrt(gain**2 @ weight):
        return []
    return [with_size(search.catalogue, found.boxes, _SHARES[best] / SMOOTH_MEDIAN)]


def _left_out(learnt: Learnt, n_classes: int) -> Array:
    """Return the classes' scores, less the pull of each row, as if all had the usual variance."""
    link, point, laplace, rows, _ = learnt
    cells = link.histogram.cells
    assert isinstance(cells, Levels)
    chance = link.at(rows.bases, point[None]).probability[cells.cell] * cells.share[:, None]
    determined = _OF_CHOOSING * (1 - laplace.variances * link.prior.precision(point)).sum()
    information = rows.weight @ (chance * (1 - chance)).sum(0) * n_classes / 2
    pull = (np.arange(n_classes)[:, None] == rows.y) - chance
    return np.log(chance) - determined / max(information, 1e-9) * pull
