"""How far a number lies from its first guess, as that guess and the columns tell."""

from dataclasses import replace

import numpy as np

from bothways._link.draft import Draft
from bothways._link.equations import Sum
from bothways._link.search import Search
from bothways._link.squares import LeastSquares
from bothways._link.terms import MARK_SIZE, Bases, Levels, One
from bothways._link.widths import INTERCEPT_WIDTH
from bothways._util.arrays import Array, weighted_quantiles
from bothways._util.records import record

_KNOTS = np.array([0, 0.1, 0.35, 0.65, 0.9, 1])  # quantiles of the guess
_STIFFNESS = (10, 30)  # in rows, against steps and against bends between the knots
_USUAL = np.array([0.005, 0.99])  # quantiles of the spread, beyond which it is not trusted
_SOFTENING, _GAIN = 0.3, 1.3  # of the logarithm that sizes are fitted in; and what undoes it


@record
class Spread:
    """log spread = own(x) + a curve of the guess. A new level adds the variance between levels."""

    own: Sum
    by_location: Array  # (2, knots), to interpolate
    limits: Array
    known: tuple[Levels, ...] = ()
    between: Array | tuple[()] = ()

    @classmethod
    def of(cls, search: Search, size: Array, location: Array, weight: Array) -> "Spread":
        """Regress the log size of the residuals on the location, and then on the columns."""
        knots = np.unique(weighted_quantiles(location, weight, _KNOTS).round(6))
        eye = np.eye(len(knots))
        hats = np.array([np.interp(location, knots, one) for one in eye])
        steps = np.diff(eye, axis=0)
        bends = np.diff(steps / np.diff(knots)[:, None], axis=0) * np.ptp(knots) / len(_KNOTS)
        gram = (
            (hats * weight) @ hats.T
            + _STIFFNESS[0] * steps.T @ steps
            + _STIFFNESS[1] * bends.T @ bends
        )

        def excess(log_spread: Array) -> Array:
            ratio = size / np.exp(log_spread)
            softened = np.log(ratio / np.average(ratio, weights=weight) + _SOFTENING)
            return _GAIN * (softened - np.average(softened, weights=weight))

        values = np.zeros(len(knots))
        for _ in range(2):
            values = np.linalg.lstsq(
                gram, hats @ (weight * (excess(values @ hats) + values @ hats))
            )[0]
        draft = Draft.empty().including([(0, One())], INTERCEPT_WIDTH)
        fit = LeastSquares(
            search._replace(effort=search.effort._replace(effect_bar=np.inf)),
            excess(values @ hats),
            weight,
            draft,
            n_updates=0,
        ).grown(pairs=False)
        log_spread = fit.target - fit.residual + values @ hats
        return cls(
            fit.sum, np.array([knots, values]), weighted_quantiles(log_spread, weight, _USUAL)
        )

    def times(self, factor: float) -> "Spread":
        shift = np.log(factor)
        return replace(
            self,
            by_location=self.by_location + np.array([[0], [shift]]),
            limits=self.limits + shift,
        )

    def expecting_new_levels(self, search: Search, location: Draft) -> "Spread":
        """Take the variance of each column's effects from their prior's width."""
        equations, offer = location.equations, search.catalogue.offer
        sd = location.widths[1:] * np.append(
            np.full(len(equations.terms), MARK_SIZE), np.ones(len(equations.effects))
        )
        found = {
            t.column: s**2
            for t, s in zip((*equations.terms, *equations.effects), sd, strict=True)
            if isinstance(t, Levels)
        }
        known = tuple(Levels(j, offer(j).values.astype(int), np.zeros(1)) for j in found)
        return replace(self, known=known, between=np.array([*found.values()]))

    def novelty(self, X: Array) -> Array:
        """Return the variance that each column of `known` levels adds: (those columns, rows)."""
        new = [(levels.places(X) < 0) & ~np.isnan(X[:, levels.column]) for levels in self.known]
        return np.reshape(new, (len(new), len(X))) * np.reshape(self.between, (-1, 1))

    def sums(self, bases: Bases) -> Array:
        return np.array([self.own(bases), self.novelty(bases.X).sum(0)])

    def by_column(self, X: Array) -> Array:
        novelty = np.zeros((1, *X.shape))
        novelty[0][:, [levels.column for levels in self.known]] = self.novelty(X).T
        return np.vstack([self.own.equations.by_column(self.own.coef, X), novelty])

    def __call__(self, location: Array, sums: Array) -> Array:
        log_spread = (sums[0] + np.interp(location, *self.by_location)).clip(*self.limits)
        return np.sqrt(np.exp(2 * log_spread) + sums[1].clip(0))
