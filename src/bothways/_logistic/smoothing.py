"""The smooth terms of a logistic regression, chosen as those of any link of levels are."""

from dataclasses import replace

import numpy as np

from bothways._data.rows import Reservoir, Rows
from bothways._link.learning import learn_levels
from bothways._logistic.design import Design
from bothways._logistic.laplace import MAX_CORE
from bothways._regression.catalogue import Catalogue
from bothways._regression.search import Effort, Search
from bothways._regression.terms import Indicators, Intercept, Term, is_gap

_EFFORT = Effort()
_ALL_CURVES = 1200  # coefficients, beyond which a column has a curve only on evidence


def with_smooths(design: Design, rows: Rows, n_classes: int, **layout: bool) -> Design:
    """Give smoothed columns their curves and gaps, and whatever else the evidence asks for."""
    X, y, weight = rows.sum(Reservoir.of).batch
    catalogue = Catalogue(design.schema, np.asfortranarray(X), weight)
    offers = [catalogue.offer(j) for j in design.smoothed]
    others = sorted({*design.column.tolist()} - {*design.smoothed})
    room = MAX_CORE // 4 // (n_classes - 1)
    search = Search(
        catalogue,
        design.smoothed,
        _EFFORT._replace(most_added=min(_EFFORT.most_added, room)),
        others,
    )
    chosen = learn_levels(search, y, weight, [*map(str, range(n_classes))], fewest=0).link.predictor
    curves: list[Term] = [curve for offer in offers for curve in offer.curve]
    curves *= sum(map(len, curves)) * (n_classes - 1) <= _ALL_CURVES
    # The design has lines and indicators of its own, in the columns' units.
    own = {offer.line for offer in offers if offer.is_number}
    smooths = [
        term
        for term in dict.fromkeys([*curves, *chosen.terms])
        if not (term in own or isinstance(term, Intercept | Indicators))
        and {*term.columns} <= {*design.smoothed}
    ]
    smooths.sort(key=lambda term: (len(term.columns), term.columns, len(term)))
    gappy = tuple(term.columns[0] for term in smooths if is_gap(term))
    design = Design.lay_out(design.schema, smoothed=design.smoothed, gappy=gappy, **layout)
    for offer in (offer for offer in offers if offer.is_number):
        design.mean[design.column == offer.j] = offer.line.mean
    return replace(design, smooths=tuple(smooths)).measured(rows)
