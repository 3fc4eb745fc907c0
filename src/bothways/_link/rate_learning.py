"""Learning the link of a y that has an exposure."""

from dataclasses import replace

import numpy as np

from bothways._bins.line import resolution
from bothways._link.extrapolation import Novelty
from bothways._link.histograms import Histogram
from bothways._link.learning import Learnt, learn_terms
from bothways._link.link import Link
from bothways._link.rates import Rates
from bothways._regression.draft import INTERCEPT_SCALE, Draft
from bothways._regression.hyperprior import ROWS_A_LINE
from bothways._regression.search import Search
from bothways._regression.terms import Intercept, Linear
from bothways._util.arrays import Array

_NAMES = "log rate", "log dispersion", "zeros"
_FINE = 1e6  # steps in the usual value of a y that has no resolution
_ZEROS_BAR = 4.0  # nats that further zeros must gain, beyond what chance would give them
_OVERDISPERSED = 1.15  # times Poisson's variance or the model's, under which errors differ by 7%


def learn_rate(search: Search, j: int, y: Array, weight: Array) -> Learnt:
    """Learn the rate, the dispersion and, if the rows ask for them, further zeros."""
    exposure, (step, scale) = search.catalogue.bases.X[:, j], resolution(y)
    name, mean = str(search.catalogue.schema.named([j])[0]), np.average(y, weights=weight)
    size, parts = (step, scale) if step else (np.average(y, weights=weight * (y > 0)), _FINE)
    usual, steps = np.average(exposure, weights=weight), mean * parts / size
    steps = steps or 0.5 / weight.sum()  # a sample may miss all of a few claims
    rates = Rates(j, name, usual, steps / usual, size, parts, step > 0)
    found = _learnt(search, rates, y, weight)
    odds = found.link.at(search.catalogue.bases, found.point[None]).placed.odds
    if y.all() or np.average(1 + odds, weights=weight) < _OVERDISPERSED:
        return found
    if weight @ (y > 0) < 2 * ROWS_A_LINE * sum(map(len, search.plain)):
        search = search._replace(effort=search.effort._replace(least_line=0))
    each = (replace(rates, has_zeros=True, zeros_fall=fall) for fall in (True, False))
    inflated = min((_learnt(search, kind, y, weight) for kind in each), key=_loss)
    return inflated if _loss(inflated) + _ZEROS_BAR < _loss(found) else found


def _learnt(search: Search, rates: Rates, y: Array, weight: Array) -> Learnt:
    """The exposure may also move the other outputs, which leave the mean as it is."""
    outputs, exposure = rates.placing, search.catalogue.bases.X[:, rates.column]
    histogram = Histogram(
        rates, np.zeros(1), np.zeros((1, len(outputs))), _NAMES[: len(outputs)], 1
    )
    draft = Draft.empty(len(outputs), 1, 1)
    start = np.array([0, -np.log(rates.slight), 0])[outputs]  # from too wide, no step overshoots
    draft = draft.including([(r, Intercept()) for r in outputs], INTERCEPT_SCALE, start, fixed=True)
    lines = [(r, term) for r in outputs[::2] for term in search.plain]
    if np.ptp(exposure[is_exposed := exposure > 0]):
        line = Linear.of(rates.column, exposure[is_exposed], weight[is_exposed], logged=True)
        lines += [(r, line) for r in outputs[1:]]
    draft = search.with_monotone(search.with_plain(draft, lines, INTERCEPT_SCALE))
    return learn_terms(search, histogram, search.with_intercepts(draft), outputs, y, weight)


def _loss(found: Learnt) -> float:
    """Return half of Akaike's criterion."""
    determined = 1 - found.link.prior.precision(found.point) * found.laplace.variances
    return found.likelihood.gradient(found.point)[0] + determined.sum()


def excess_variance(found: Learnt) -> float:
    """Return how many rows tell as much of the rate as the model takes one to.

    That is Pearson's statistic, as in quasi-likelihood. It passes 1 where the tail is heavier.
    """
    (score, variance), weight = found.likelihood.residuals(found.point), found.likelihood.weight
    ratio = float(weight @ score[0] ** 2 / (weight @ variance[0]))
    return ratio if ratio > _OVERDISPERSED else 1.0


def with_new_levels(link: Link, points: Array) -> Link:
    """Let a new group's rate vary as those of the known ones do, at some points."""
    predictor, rates = link.predictor, link.histogram.cells
    assert isinstance(rates, Rates)
    ends = np.cumsum([*map(len, predictor.groups)], dtype=int)
    effects = np.split(points[:, link.n_cells + predictor.n_core :], ends, 1)[:-1]
    novelty = Novelty(tuple(predictor.groups), np.array([np.square(e).mean() for e in effects]))
    return replace(link, histogram=replace(link.histogram, cells=replace(rates, novelty=novelty)))
