"""A first guess at a number and at its spread, from which a link measures the remainder."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bothways._link.equations import Equations, Sum
from bothways._link.newton import Draft
from bothways._link.search import Search
from bothways._link.squares import LeastSquares
from bothways._link.terms import Line, One, Spot, Term
from bothways._util.arrays import Array
from bothways._util.records import record

_LOOSE = 0.6  # share of the variance left, beyond which the column's own bins are fine enough
_HEADROOM = 0.15  # of the span of a root or a logarithm, that a guess may lie beyond the data
_STRAIGHT, _STEEP = 0.98, 0.5  # of a line that goes on: its share of the effect, and its size
_USUAL = (0.005, 0.99)  # quantiles of the spread, beyond which it is not trusted
_SPREAD_GAIN = 1.3  # undoes the softening of the logarithm that spreads are fitted in


@record
class Power:
    """A number, its root or its logarithm, standardised."""

    power: float
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def of(cls, power: float, cells: Array, weight: Array) -> "Power":
        values = cls(power)(cells)
        line = Line.of(0, values, weight)
        return cls(power, line.mean, line.sd)

    def __call__(self, cells: Array) -> Array:
        return ((cells**self.power if self.power else np.log(cells)) - self.mean) / self.sd

    def undone(self, values: Array) -> Array:
        values = values * self.sd + self.mean
        if self.power == 1:
            return values
        return values.clip(0) ** (1 / self.power) if self.power else np.exp(values.clip(None, 700))

    def log_slope(self, cells: Array) -> Array:
        if self.power == 1:
            return np.full(len(cells), -np.log(self.sd))
        least = cells[cells > 0].min() / 4
        return (self.power - 1) * np.log(np.maximum(cells, least)) + np.log(
            (self.power or 1) / self.sd
        )


@record
class Anchor:
    """power(y) is about location(x) + spread(x) z. It is fitted by least squares."""

    power: Power
    location: Sum
    onward: tuple[Line, ...]  # the effects that are lines, and so go on beyond the data
    slopes: Array
    limits: Array  # of the location
    log_spread: Sum
    by_location: Array  # what the location adds to the log spread: (2, knots), to interpolate
    log_spread_limits: Array

    def sums(self, X: Array, basis: Callable[[Term], Array] | None = None) -> Array:
        """Return the location, and the columns' own part of the log spread: (2, rows)."""
        beyond = sum(s * line.beyond(X) for line, s in zip(self.onward, self.slopes, strict=True))
        return np.array([self.location(X, basis) + beyond, self.log_spread(X, basis)])

    def by_column(self, X: Array) -> Array:
        parts = np.vstack(
            [s.equations.by_column(s.coef, X) for s in (self.location, self.log_spread)]
        )
        for line, slope in zip(self.onward, self.slopes, strict=True):
            parts[0, :, line.column] += slope * line.beyond(X)
        return parts

    def place(self, sums: Array) -> tuple[Array, Array]:
        """Turn `sums` into the location and the spread."""
        log_spread = sums[1] + np.interp(sums[0], *self.by_location)
        return sums[0].clip(*self.limits), np.exp(log_spread.clip(*self.log_spread_limits))


class Anchored(NamedTuple):
    """An anchor, with what its fit knows of the rows."""

    anchor: Anchor
    draft: Draft  # of the location, with widths in the power's units
    spread: Array
    remainder: Array  # z
    left_out: Array  # z, from a fit without the row


def find_anchor(
    search: Search, y: Array, weight: Array, n_seen: Array, step: float, *, has_zero: bool
) -> Anchored | None:
    """Fit an anchor, if the columns tell much of y. A root or a log needs a y that `has_zero`."""
    fit, power = _best_power(search, y, weight, has_zero)
    for _ in range(search.effort.rounds - 1):
        if (grown := fit.grown(pairs=True)) is fit:
            break
        fit = grown
    if (
        fit.variance > _LOOSE
        or weight @ (left_out := fit.left_out(n_seen)) ** 2 > _LOOSE * weight.sum()
    ):
        return None
    least = np.maximum(0.15 * step * np.exp(power.log_slope(y)), 1e-7)
    spread, by_location = _spread(search, np.hypot(left_out, least), fit.target - left_out, weight)
    catalogue, used = search.catalogue, weight > 0
    own = spread(catalogue.X, catalogue.basis)
    log_spread = own + np.interp(fit.target - fit.residual, *by_location)
    usual = np.log(np.average(np.exp(-2 * log_spread), weights=weight)) / -2
    log_spread, by_location[1] = log_spread - usual, by_location[1] - usual
    fit = fit.reweighted(np.exp(-2 * log_spread))
    sd = max(fit.variance**0.5, np.median((least / np.exp(log_spread))[used]))
    by_location[1] += np.log(sd)
    low, high = fit.target[used].min(), fit.target[used].max()
    limits = np.array([-np.inf, np.inf if power.power == 1 else high + _HEADROOM * (high - low)])
    limits_of_spread = np.quantile(
        log_spread, _USUAL, weights=weight, method="inverted_cdf"
    ) + np.log(sd)
    anchor = Anchor(power, fit.sum, *_onward(fit), limits, spread, by_location, limits_of_spread)
    scale = anchor.place(np.array([fit.target - fit.residual, own]))[1]
    draft = replace(fit.draft, widths=fit.draft.widths * sd)
    return Anchored(anchor, draft, scale, fit.residual / scale, fit.left_out(n_seen) / scale)


def _best_power(
    search: Search, y: Array, weight: Array, has_zero: bool
) -> tuple[LeastSquares, Power]:
    """Choose by the likelihood of a fit with curves, as Box and Cox do."""
    used = weight > 0
    plain, low = Power.of(1, y[used], weight[used]), y[used].min()
    skewed = (
        has_zero and 0 <= 3 * low < y[used].max() and weight @ plain(y) ** 3 > 0.2 * weight.sum()
    )
    best = None
    for exponent in (1, 0.5, 0)[: (2 + (low > 0)) if skewed else 1]:
        power = Power.of(exponent, y[used], weight[used])
        fit = LeastSquares(search, power(y), weight).grown(pairs=False)
        likelihood = np.average(power.log_slope(y), weights=weight) - np.log(fit.variance) / 2
        if best and likelihood < best[0]:
            break
        best = likelihood, fit, power
    assert best
    return best[1:]


def _spread(search: Search, size: Array, location: Array, weight: Array) -> tuple[Sum, Array]:
    """Regress the log size of the residuals on the location, and then on the columns."""
    used, target = weight > 0, np.zeros(len(size))
    knots = np.unique(
        np.quantile(
            location[used],
            [0, 0.1, 0.35, 0.65, 0.9, 1],
            weights=weight[used],
            method="inverted_cdf",
        )
    )
    hats = np.array([np.interp(location, knots, one) for one in np.eye(len(knots))])
    steps = np.diff(np.eye(len(knots)), axis=0)
    rough = (
        np.diff(np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None], axis=0)
        * np.ptp(knots)
        / 5
    )
    gram = (hats * weight) @ hats.T + 10 * steps.T @ steps + 30 * rough.T @ rough
    values = np.full(len(knots), np.log(np.average(size, weights=weight)))
    for _ in range(2):
        ratio = size / np.exp(values @ hats)
        target = np.log(ratio / np.average(ratio, weights=weight) + 0.3)
        target = _SPREAD_GAIN * (target - np.average(target, weights=weight))
        values = np.linalg.solve(gram, hats @ (weight * (target + values @ hats)))
    ratio = size / np.exp(values @ hats)
    target = np.log(ratio / np.average(ratio, weights=weight) + 0.3)
    target = _SPREAD_GAIN * (target - np.average(target, weights=weight))
    draft = Draft.empty(Equations(1, (), np.empty((0, 2), int))).including([(0, One())], 3.0)
    fit = LeastSquares(search, target, weight, draft, n_updates=0).grown(pairs=False)
    return fit.sum, np.array([knots, values])


def _onward(fit: LeastSquares) -> tuple[tuple[Line, ...], Array]:
    """Find the columns whose own effect is a line, and large beside the remainder."""
    equations, catalogue, weight = fit.draft.equations, fit.search.catalogue, fit.weight
    coef, effects = (
        np.split(fit.draft.point, equations.lengths.cumsum()),
        dict[tuple[int, ...], Array](),
    )
    for term, own in zip(equations.terms, coef, strict=False):
        if len(term.columns) == 1 and not isinstance(term, Spot):
            effects[term.columns] = effects.get(term.columns, 0) + own @ catalogue.basis(term)
    best, noise = (
        dict[int, tuple[float, Line, float]](),
        np.average(fit.residual**2, weights=weight),
    )
    for line in (term for term in equations.terms if isinstance(term, Line)):
        (x, both), (_, effect) = np.cov(
            catalogue.basis(line)[0], effects[line.columns], ddof=0, aweights=weight
        )
        if both**2 > x * max(_STRAIGHT * effect, _STEEP**2 * noise, best.get(line.column, [0])[0]):
            best[line.column] = both**2 / x, line, both / x
    return tuple(line for _, line, _ in best.values()), np.array([s for *_, s in best.values()])
