"""Choosing the power of a number, and the terms of its location and its scale, by least squares."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways._link.power import Power
from bothways._regression.catalogue import FEW_ROWS, spans_a_factor
from bothways._regression.draft import INTERCEPT_SCALE, Draft
from bothways._regression.groups import random_slope
from bothways._regression.least_squares import HUBER, LEAST_SD, LeastSquares, LogScale, are_usual
from bothways._regression.search import Search
from bothways._regression.smoothing import Smoothed
from bothways._regression.terms import Intercept
from bothways._util.arrays import Array

_SKEWED, _VERY_SKEWED = 0.2, 2.0  # at which a root is tried; and the logarithm first
_WIDE = 30.0  # residual standard deviations, for one of a term
_PLAIN = 8.0  # nats
_TRUST = 0.5  # in the first scale, which also holds what further terms are to explain
_SD_BY_SIZE = (np.pi / 2) ** 0.5  # of a normal
_ROUNDING = 12**-0.5  # the standard deviation of rounding, in steps


class Response(NamedTuple):
    """The column that a link is of. Rows of weight 0 take no part, but hold one of its values."""

    y: Array
    weight: Array
    n_seen: Array
    shown: Array  # stand-ins for y, from which its knots are taken
    ends: Array  # that y does not pass
    is_common: Array  # marks the rows whose value may be a heap
    step: float  # its resolution, or 0
    has_zero: bool  # one that means something, as that of dates does not
    missing: Array  # marks the rows in which it has a value that is not seen
    margin: float = np.inf  # spans by which a value may pass the seen ones, if nothing leads it
    piles_up: bool = False  # whether what passes a bound lies on it, or else is shared out
    exact_share: float = 1.0  # of the rows; the values of the others are drawn

    @property
    def walls(self) -> Array:
        """The least and the greatest value within that margin."""
        room = self.margin * (np.ptp(self.shown) or 1)
        return np.array([self.shown.min() - room, self.shown.max() + room])

    def weighted(self, weight: Array) -> "Response":
        y, shown = (np.where(weight > 0, v, v[weight > 0][0]) for v in (self.y, self.shown))
        return self._replace(y=y, shown=shown, weight=weight)


class Location(NamedTuple):
    """A least-squares fit of a power of y."""

    power: Power
    draft: Draft
    found: Smoothed
    squares: LeastSquares

    @classmethod
    def of(
        cls,
        search: Search,
        response: Response,
        power: Power,
        draft: Draft,
        rounds: range,
        scale: Array | float = 1.0,
    ) -> "Location":
        """Fit, after giving any groups the random slope that they need, and then again."""
        weight, bases = response.weight, search.catalogue.bases
        squares_of = partial(
            LeastSquares,
            bases,
            power(response.y),
            weight,
            scale,
            huber=HUBER * (1 + bool(search.groups)),
        )
        if search.groups:
            draft, _, squares = search.run(draft, squares_of, weight, [0], range(0))
            draft = _with_slope(search, draft, squares)
        return cls(power, *search.run(draft, squares_of, weight, [0], rounds))


def first_location(search: Search, n_own: int = 0) -> Draft:
    """Give a location its plain terms. A likelihood's own parameters are left free."""
    draft = Draft.empty(1, 1, n_own, 1 / LEAST_SD).including([(0, Intercept())], INTERCEPT_SCALE)
    draft = search.with_plain(draft, [(0, term) for term in search.plain], _WIDE)
    return search.with_intercepts(search.with_monotone(draft))


def _with_slope(search: Search, draft: Draft, squares: LeastSquares) -> Draft:
    predictor, bases, inner = draft.predictor, search.catalogue.bases, search.groups[0]
    own = [term for term in predictor.groups if term.column == inner.column]
    effects = (effect[0] for term, effect in predictor.effects(draft.coef, bases) if term in own)
    offers = map(search.catalogue.offer, search.columns)
    lines = [offer.line for offer in offers if offer.is_number or len(offer.values) == 2]
    residual, precision = squares.residual(draft.point) + sum(effects), squares.scale**-2.0
    slope = random_slope(inner, lines, bases.X, residual, squares.weight * precision)
    if not slope and len(own) == 1:
        return draft
    terms = filter(None, (inner, slope, *predictor.intercepts[len(own) :]))
    draft = draft.with_intercepts(tuple(terms), is_coupled=True)
    # From where they start, the groups' rows would all seem outliers.
    return draft.smoothed(squares.with_design(draft), search.effort.least_line)[0]


class Start(NamedTuple):
    """Drafts of a location and of a log scale, with what they make of the rows."""

    response: Response
    power: Power
    location: Draft
    log_scale: Draft
    unit: float  # of the location's prior scales
    fitted: Array  # the location
    left_out: Array  # the residual, from a fit without the row
    scale: Array

    @classmethod
    def of(cls, search: Search, response: Response, tried: Sequence[float] = ()) -> "Start":
        """Choose the power as Box and Cox do, from a fit with curves and with Laplace's errors."""
        y, weight, step = response.y, response.weight, response.step
        draft, fits, most = first_location(search), list[Location](), -np.inf
        for exponent in tried or exponents(y, weight, step, response.has_zero):
            power = Power.of(exponent, y, weight, step)
            start = fits[-1].draft if fits else draft
            fit = Location.of(search, response, power, start, range(1))
            # A root is infinitely steep at 0.
            steep = y if exponent == 1 else np.maximum(y, y[y > 0].min() / 4)
            jacobian = np.average(power.log_derivative(steep), weights=weight)
            size = np.average(np.abs(fit.squares.residual(fit.found.point)), weights=weight)
            # Groups' spreads are read in y's own units, unless a power is clearly better.
            jacobian += _PLAIN / weight.sum() * (exponent == 1 and bool(search.groups))
            if (likelihood := jacobian - np.log(size + LEAST_SD)) < most:
                break
            fits, most = [*fits, fit], likelihood
        return cls._scaled(search, response, fits[-1])

    def refined(self, search: Search) -> "Start":
        """Weigh the rows by their scale, and seek further terms."""
        scale, rounds = self.scale**_TRUST, range(1, search.effort.rounds)
        scale *= np.average(scale**-2.0, weights=self.response.weight) ** 0.5
        fit = Location.of(search, self.response, self.power, self.location, rounds, scale)
        return self._scaled(search, self.response, fit)

    @classmethod
    def _scaled(cls, search: Search, response: Response, fit: Location) -> "Start":
        (y, weight, n_seen, *_), (power, location, found, squares) = response, fit
        left_out, least = (
            squares.left_out(found.point, found.laplace, n_seen),
            _least(response, power),
        )
        size = np.hypot(left_out, least) * _SD_BY_SIZE
        weight = weight * are_usual(left_out / squares.scale, weight)
        usual = np.log(np.average(size, weights=weight))
        draft = Draft.empty(n_leading=0).including(
            [(0, Intercept())], INTERCEPT_SCALE + abs(usual), usual, fixed=True
        )
        likelihood_of = partial(LogScale, search.catalogue.bases, size, weight)
        draft, _, sizes = search.run(draft, likelihood_of, weight, [0], range(2))
        scale = np.exp(sizes.design.times(draft.point)[0])
        unit = max(found.dispersion**0.5, np.median(least / squares.scale))
        fitted = power(y) - squares.residual(found.point)
        return cls(response, power, location, draft, unit, fitted, left_out, scale)

    @property
    def studentised(self) -> Array:
        """The residuals, with one variance whatever a row's leverage and scale."""
        residual = self.power(self.response.y) - self.fitted
        return np.sign(residual) * np.sqrt(np.abs(residual * self.left_out)) / self.scale

    @property
    def steps(self) -> Array:
        """The column's resolution in each row, as a power."""
        return _least(self.response, self.power) / _ROUNDING

    @property
    def gains(self) -> tuple[float, float]:
        """About how many nats a row the location tells, and how many the scale does."""
        weight, target = self.response.weight, self.power(self.response.y)
        usual = weight * are_usual(self.left_out, weight)
        noise = self.studentised * self.scale
        left = np.average(noise**2 + (_ROUNDING * self.steps) ** 2, weights=usual)
        log_scale = np.log(self.scale) - np.average(np.log(self.scale), weights=weight)
        of_scale = np.log(np.average(np.exp(2 * log_scale), weights=weight)) / 2
        return np.log(np.cov(target, ddof=0, aweights=usual) / left + 1e-300) / 2, of_scale

    @property
    def extrapolates(self) -> bool:
        """Whether missing values lie beyond the seen ones, or many of their locations do."""
        (y, weight, *_), (low, high) = self.response, self.reach
        seen, missing = self.fitted[weight > 0], self.fitted[self.response.missing]
        n_beyond = np.count_nonzero((missing < seen.min()) | (missing > seen.max()))
        return bool(low < y.min() or high > y.max() or n_beyond > max(FEW_ROWS, len(missing) / 4))

    @property
    def reaches(self) -> Array:
        """How low and how high each missing value goes, even a scale short of its location."""
        location, scale = self.fitted[self.response.missing], self.scale[self.response.missing]
        return self.power.undone(np.array([location + scale, location - scale]))

    @property
    def reach(self) -> Array:
        """How low and how high any does."""
        return np.array([self.reaches[0].min(initial=np.inf), self.reaches[1].max(initial=-np.inf)])


def _least(response: Response, power: Power) -> Array:
    ends = (power(response.y + side * response.step / 2) for side in (1, -1))
    return np.maximum(_ROUNDING * np.subtract(*ends), LEAST_SD)


def exponents(y: Array, weight: Array, step: float, has_zero: bool) -> list[float]:
    """List the powers that are worth trying, the likeliest first."""
    skew = np.average(Power.of(1, y, weight, step)(y) ** 3, weights=weight)
    if not (has_zero and spans_a_factor(y) and skew > _SKEWED):
        return [1]
    powers = [1, 0.5, 0] if y.min() + step > 0 else [1, 0.5]
    return powers[:: -1 if skew > _VERY_SKEWED else 1]
