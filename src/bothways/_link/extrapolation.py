"""What a location does beyond its training rows: trends go on, and their errors grow."""

from dataclasses import replace

import numpy as np

from bothways._regression.catalogue import Catalogue
from bothways._regression.draft import Draft
from bothways._regression.terms import Continued, Indicators, Linear, Spline, Term
from bothways._util.arrays import Array
from bothways._util.records import record

_STRAIGHT, _CLEAR = 0.5, 3.0  # of a trend: its share of an effect's variance; in standard errors
_LEVELLING = 2 / 3  # of its slope, under which a trend's end is taken to level off
_SLIGHT = 0.05  # of the residual variance, which is not worth adding
# A curve is taken for a random walk. Over one span that wanders so many times the variance that it
# has about its mean, and about its line.
_ABOUT_MEAN, _ABOUT_LINE = 6, 15


@record
class Novelty:
    """The variance that a row adds by lying beyond the range of some lines, or on a new level."""

    known: tuple[Indicators, ...] = ()
    between: Array | tuple[()] = ()  # the variance between the levels of each
    lines: tuple[Linear, ...] = ()
    wander: Array | tuple[()] = ()  # (lines, 2): over one span, under it and over it
    trends: tuple[Linear, ...] = ()  # the lines that go on
    margin: float = np.inf  # spans beyond their range, from which on a row is far

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(term.column for term in (*self.known, *self.lines))

    def _each(self, X: Array) -> list[Array]:
        pairs = zip(self.known, self.between, strict=True)
        found = [levels.newness(X) * variance for levels, variance in pairs]
        for line, wander in zip(self.lines, self.wander, strict=True):
            span = np.ptp(line.at(np.array([line.low, line.high])))
            # Only its logarithm grows, or one wild cell would overflow the mean of a logged y.
            found.append(np.log1p(np.abs(line.beyond(X)) / span) @ wander)
        return found

    def variance(self, X: Array) -> Array:
        return sum(self._each(X), np.zeros(len(X)))

    def follows_a_trend(self, X: Array) -> Array:
        """Return 1 for rows that lie beyond the range of a line that goes on, and 2 if far."""
        beyond = np.zeros(len(X))
        for line in self.trends:
            cells = X[:, line.column]
            spans = np.maximum(line.low - cells, cells - line.high) / (line.high - line.low)
            beyond = np.fmax(beyond, spans)
        return np.digitize(beyond, [0, self.margin], right=True)

    def by_column(self, X: Array) -> Array:
        parts = np.zeros(X.shape)
        for j, part in zip(self.columns, self._each(X), strict=True):
            parts[:, j] += part
        return parts


def extrapolating(
    catalogue: Catalogue, location: Draft, precision: Array, unit: float
) -> tuple[Draft, Novelty]:
    """Let clear trends go on. Rows have a `precision`, and the prior's scales are in a `unit`."""
    predictor, bases = location.predictor, catalogue.bases
    coefs = dict(
        zip(predictor.terms, np.split(location.point, predictor.lengths.cumsum()), strict=False)
    )
    curves: dict[int, list[Term]] = {}
    for term in predictor.terms:
        if isinstance(term, Linear | Spline):
            curves.setdefault(term.column, []).append(term)
    continued: dict[Term, Continued] = {}
    lines, wander = [], []
    for j, terms in curves.items():
        functions = np.vstack([*map(bases, terms)])
        effect = np.concatenate([coefs[term] for term in terms]) @ functions
        weight = precision * ~np.isnan(bases.X[:, j])
        fits = {
            line: _line_through(bases(line)[0], effect, weight)[1]
            for line in catalogue.offer(j).lines
        }
        line = max(fits, key=fits.__getitem__)
        slopes = _slopes(bases(line)[0], functions, effect, weight)
        variance = np.cov(effect, ddof=0, aweights=weight + 1e-300)
        bends = _ABOUT_LINE * variance * (1 - fits[line])
        own = np.where(slopes.any(1), bends, _ABOUT_MEAN * variance)
        if own.max() > _SLIGHT * unit**2:
            lines.append(line)
            wander.append(own)
        if slopes.any():
            each = zip(terms, np.split(slopes, np.cumsum([*map(len, terms)]), 1), strict=False)
            continued |= {term: Continued(term, line, part) for term, part in each}
    between = {
        term: (unit * scale * (1 if term in predictor.intercepts else term.size)) ** 2
        for (_, term), scale in zip(predictor.owners, location.scales[1:], strict=True)
        if isinstance(term, Indicators)
    }
    known = [
        Indicators(term.column, catalogue.offer(term.column).values.astype(int), np.zeros(1))
        if term not in predictor.groups
        else term
        for term in between
    ]
    predictor = predictor.using([(r, continued.get(term, term)) for r, term in predictor.uses])
    trends = tuple(dict.fromkeys(term.line for term in continued.values()))
    novelty = Novelty(
        tuple(known), np.array([*between.values()]), tuple(lines), np.array(wander), trends
    )
    return replace(location, predictor=predictor), novelty


def _line_through(x: Array, y: Array, weight: Array) -> tuple[Array, float, float]:
    """Return weights that give a slope, the share of y's variance that it explains, and its z."""
    centred = weight * (x - weight @ x / max(weight.sum(), 1e-300))
    information = centred @ x
    if information <= 1e-9 * weight.sum():
        return 0 * x, 0, 0
    explained = (centred @ y) ** 2 / information
    total = weight @ (y - np.average(y, weights=weight)) ** 2
    return centred / information, min(explained / (total + 1e-300), 1), explained**0.5


def _slopes(x: Array, functions: Array, effect: Array, weight: Array) -> Array:
    """Return the functions' slopes under the range and over it; or 0, where an effect stops.

    Each is that of all rows or of the nearer half, whichever is flatter: a wave adds little to the
    one, and an effect that levels off leaves little to the other.
    """
    slopes, (whole, straightness, z) = (
        np.zeros((2, len(functions))),
        _line_through(x, effect, weight),
    )
    if straightness > _STRAIGHT and z > _CLEAR:
        middle = np.median(x[weight > 0])
        for side, half in enumerate([x <= middle, x >= middle]):
            near = _line_through(x, effect, weight * half)[0]
            ratio = near @ effect / (whole @ effect) if near.any() else 1
            slopes[side] = functions @ (whole if ratio >= 1 else near * (ratio > _LEVELLING))
    return slopes
