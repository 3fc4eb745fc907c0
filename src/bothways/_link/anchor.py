"""A first guess at a number and at its spread, from which a link measures the remainder."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bothways._link.draft import Draft
from bothways._link.equations import Sum
from bothways._link.search import Search
from bothways._link.spread import Spread
from bothways._link.squares import LeastSquares, without_far
from bothways._link.terms import Bases, Line, Spot
from bothways._util.arrays import Array
from bothways._util.records import record

_STRAIGHT, _STEEP = 0.98, 0.5  # of a line that goes on: its share of the effect, and its size
_MANY = 0.08  # coefficients that the data determine, for each row
_LEAST_SPREAD = 0.3  # of the column's resolution
_SKEWED, _VERY_SKEWED = 0.2, 2.0


class Response(NamedTuple):
    """The column that a link is of. Rows of weight 0 take no part, but hold one of its values."""

    y: Array
    weight: Array
    n_seen: Array
    step: float  # its resolution, or 0
    has_zero: bool  # one that means something, as that of dates does not
    beyond: Array  # marks the rows that it is extrapolated to

    def weighted(self, weight: Array) -> "Response":
        return self._replace(y=np.where(weight > 0, self.y, self.y[weight > 0][0]), weight=weight)


@record
class Power:
    """A number, its root or its logarithm, standardised. A `shift` lets counts of 0 have one."""

    power: float
    shift: float = 0.0
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def of(cls, power: float, response: Response) -> "Power":
        shift = response.step * (power != 1 and response.y.min() == 0)
        line = Line.of(0, cls(power, shift)(response.y), response.weight)
        return cls(power, shift, line.mean, line.sd)

    def __call__(self, cells: Array) -> Array:
        cells = cells + self.shift
        return ((cells**self.power if self.power else np.log(cells)) - self.mean) / self.sd

    def undone(self, values: Array) -> Array:
        return self._raised(values * self.sd + self.mean)

    def around(self, location: Array, spread: Array, z: Array) -> Array:
        """Undo location + spread z: (z, rows)."""
        each = np.column_stack([np.ones(len(z)), z])
        return self._raised(each @ np.array([location * self.sd + self.mean, spread * self.sd]))

    def _raised(self, values: Array) -> Array:
        if self.power == 1:
            return values
        values = values.clip(0) ** 2 if self.power else np.exp(values.clip(None, 700))
        return values - self.shift if self.shift else values

    def stretch(self, location: Array, spread: Array) -> Array:
        """Return how much of the number itself a spread is, about a location."""
        return self.undone(location + spread / 2) - self.undone(location - spread / 2)

    def log_slope(self, cells: Array) -> Array:
        if self.power == 1:
            return np.full(len(cells), -np.log(self.sd))
        cells = np.maximum(cells + self.shift, cells[cells > 0].min() / 4)
        return (self.power - 1) * np.log(cells) + np.log((self.power or 1) / self.sd)


@record
class Anchor:
    """power(y) is about location(x) + spread(x) z. It is fitted by least squares."""

    power: Power
    location: Sum
    onward: tuple[Line, ...]  # the effects that are lines, and so go on beyond the data
    slopes: Array
    spread: Spread

    @property
    def columns(self) -> tuple[int, ...]:
        return *self.location.equations.columns, *self.spread.own.equations.columns

    def sums(self, bases: Bases) -> Array:
        """Return the location, and the sums of the spread: (3, rows)."""
        lines = zip(self.onward, self.slopes, strict=True)
        location = self.location(bases) + sum(s * line.beyond(bases.X) for line, s in lines)
        return np.vstack([location, self.spread.sums(bases)])

    def by_column(self, X: Array) -> Array:
        parts = self.location.equations.by_column(self.location.coef, X)
        for line, slope in zip(self.onward, self.slopes, strict=True):
            parts[0, :, line.column] += slope * line.beyond(X)
        return np.vstack([parts, self.spread.by_column(X)])


class Anchored(NamedTuple):
    """An anchor, with what its fit knows of the rows."""

    anchor: Anchor
    draft: Draft  # of the location, with widths in the power's units
    spread: Array
    remainder: Array  # z
    left_out: Array  # z, from a fit without the row
    step: Array  # the column's resolution, in z

    def location(self, y: Array) -> Array:
        """Return the anchor's guess for each of the rows that it was fitted to, as a power of y."""
        return self.anchor.power(y) - self.remainder * self.spread


def find_anchor(search: Search, response: Response, loosest: float) -> Anchored | None:
    """Fit an anchor, unless it would leave more than the `loosest` share of the variance."""
    (y, weight, n_seen, step, *_), (fit, power) = response, _best_power(search, response)
    # A tilt alone shrinks too hard where it has many coefficients for its rows.
    if (
        len(fit.draft.point) > _MANY * weight.sum()
        and loosest > _MANY
        and fit.mean_leverage(n_seen) > _MANY
    ):
        loosest = max(loosest, 1)
    if fit.variance > max(search.effort.hopeless, loosest):
        return None
    for _ in range(search.effort.rounds - 1):
        if (grown := fit.grown(pairs=True)) is fit:
            break
        fit = grown
    left_out = fit.left_out(n_seen)
    usual = without_far(left_out, weight) * weight
    if np.average(left_out**2, weights=usual) > loosest * np.cov(
        fit.target, ddof=0, aweights=usual
    ):
        return None
    steps = step * np.exp(power.log_slope(y))
    least = np.maximum(_LEAST_SPREAD * steps, 1e-7)
    spread = Spread.of(search, np.hypot(left_out, least), fit.target - left_out, usual)
    own = spread.sums(search.catalogue.bases)
    precision = spread(fit.target - fit.residual, own) ** -2
    fit = fit.reweighted(precision / (mean := np.average(precision, weights=weight)))
    sd = max(fit.variance**0.5, np.median((least * np.sqrt(precision / mean))[weight > 0]))
    draft = replace(fit.draft, widths=fit.draft.widths * sd)
    spread = spread.times(sd * mean**0.5).expecting_new_levels(search, draft)
    scale = spread(fit.target - fit.residual, own)
    in_z = (values / scale for values in (fit.residual, fit.left_out(n_seen), steps))
    return Anchored(Anchor(power, fit.sum, *_onward(fit), spread), draft, scale, *in_z)


def _best_power(search: Search, response: Response) -> tuple[LeastSquares, Power]:
    """Choose by the likelihood of a fit with curves, as Box and Cox do."""
    y, weight = response[:2]
    skew = np.average(Power.of(1, response)(y) ** 3, weights=weight)
    has_roots = response.has_zero and 0 <= 3 * y.min() < y.max() and skew > _SKEWED
    best, most = None, -np.inf
    exponents = [1, 0.5] if has_roots else [1]
    if has_roots and y.min() + response.step > 0:
        exponents.append(0)
    for exponent in exponents[:: -1 if skew > _VERY_SKEWED else 1]:
        power = Power.of(exponent, response)
        fit = LeastSquares(search, power(y), weight).beside_outliers().grown(pairs=False)
        likelihood = np.average(power.log_slope(y), weights=weight) - np.log(fit.variance) / 2
        if likelihood < most:
            break
        best, most = (fit, power), likelihood
        if fit.variance > search.effort.hopeless:
            break
    assert best
    return best


def _onward(fit: LeastSquares) -> tuple[tuple[Line, ...], Array]:
    """Find the columns whose own effect is a line, and large beside the remainder."""
    terms, basis = fit.draft.equations.terms, fit.search.catalogue.bases
    effects: dict[tuple[int, ...], Array] = {}
    for term, coef in zip(
        terms, np.split(fit.draft.point, fit.draft.equations.lengths.cumsum()), strict=False
    ):
        if len(term.columns) == 1 and not isinstance(term, Spot):
            effects[term.columns] = effects.get(term.columns, 0) + coef @ basis(term)
    best: dict[int, tuple[float, Line, float]] = {}
    for line in (term for term in terms if isinstance(term, Line)):
        (x, both), (_, effect) = np.cov(
            basis(line)[0], effects[line.columns], ddof=0, aweights=fit.weight
        )
        if both**2 > x * max(
            _STRAIGHT * effect, _STEEP**2 * fit.variance, best.get(line.column, [0])[0]
        ):
            best[line.column] = both**2 / x, line, both / x
    return tuple(line for _, line, _ in best.values()), np.array([s for *_, s in best.values()])
