"""Columns that are independent given the class: their ranges, and their odd cells."""

from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.distribution import Distribution
from bothways._data.region import Region, Spans
from bothways._util.arrays import Array, hiding, row_blocks
from bothways._util.scores import draw_index, log, log_sum_exp, shares, shares_of_all
from bothways._util.tails import PILOT_DRAWS, draw_between, log_between, quadrature


class Columnwise(Distribution):
    """A distribution that goes column by column."""

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        """Return log P(cell <= x), or else log P(cell > x), in classes y: (draws, points)."""
        raise NotImplementedError

    def restricted(self, region: Region, width: int) -> Distribution:
        return RestrictedColumns(self, region, width)

    def cell_pvalues(self, X: Array, scores: Array, sizes: Array) -> Array:
        # Adding all terms, and taking one out again, weighs the classes by the rest of the row.
        pvalues, terms = np.ones(X.shape), _removable(self.terms(X))
        total = scores + terms.sum(-1)
        for j in np.flatnonzero(~np.isnan(X).all(0)).tolist():
            # This refuses where a cell cannot be taken out.
            self.log_density(hiding(X[:1], j))
            pvalues[:, j] = self._column_pvalues(j, X, terms[..., j], total, sizes[j])
        return pvalues

    def _column_pvalues(self, j: int, X: Array, term: Array, scores: Array, size: int) -> Array:
        points, weights = np.arange(size), np.ones(size)
        if not size:
            y = np.arange(term.shape[1]).repeat(PILOT_DRAWS)
            nothing = np.full((len(y), X.shape[1]), np.nan)
            points, weights = quadrature(self.draw(nothing, y, np.random.default_rng(0))[:, j])
        trial = np.where(np.arange(X.shape[1]) == j, points[:, None], np.nan)
        table = np.nan_to_num(np.exp(self.log_density(trial))).reshape(-1, len(points))
        share = shares_of_all(scores - term).reshape(len(table), -1)
        bars, pvalues = (share * np.exp(term).reshape(share.shape)).sum(0), np.empty(len(X))
        for rows in row_blocks(len(X), len(points)):
            density = share[:, rows].T @ table
            lower = density * (density <= bars[rows, None] * (1 + 1e-9))
            pvalues[rows] = lower @ weights / (density @ weights)
        return pvalues


class CellByCell(Columnwise):
    """Columns that are independent given the class, each with one of SciPy's distributions.

    Parameters
    ----------
    distribution : scipy.stats.rv_continuous or rv_discrete
    *parameters : ndarray of shape (n_draws, n_classes, n_columns)
        The arguments of `distribution`, or anything that broadcasts to them.
    """

    def __init__(self, distribution: Any, *parameters: Any) -> None:
        self.distribution, self.parameters = distribution, np.broadcast_arrays(*parameters)
        self.cells_per_row = 4 * self.parameters[0].size

    def log_density(self, X: Array) -> Array:
        return self.terms(X).sum(-1)

    def terms(self, X: Array) -> Array:
        density = getattr(self.distribution, "logpmf", None) or self.distribution.logpdf
        return np.where(np.isnan(X), 0, density(X, *(p[:, :, None] for p in self.parameters)))

    def mean(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.distribution.mean(*self.parameters)[:, :, None], X)

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        drawn = self.distribution.rvs(*(p[0, y] for p in self.parameters), random_state=rng)
        return np.where(np.isnan(X), drawn, X)

    def log_tail(self, j: int, y: Array, x: Array, upper: bool) -> Array:
        tail = self.distribution.logsf if upper else self.distribution.logcdf
        parameters, side = [parameter[:, y, j] for parameter in self.parameters], 1 if upper else -1
        with np.errstate(all="ignore"):
            found = tail(x, *parameters)
            if not hasattr(self.distribution, "logpmf") or (found > -700).all():
                return found
            # SciPy's tails of counts underflow. That far out, the terms fall geometrically.
            first, second = (
                self.distribution.logpmf(np.floor(x) + upper + k, *parameters) for k in (0, side)
            )
            series = np.fmax(first - np.log1p(-np.exp(np.minimum(second - first, -1e-9))), -np.inf)
        return np.where(found > -700, found, series)


class RestrictedColumns(Distribution):
    """Independent columns, some of which are confined to ranges or sets."""

    def __init__(self, whole: Columnwise, region: Region, width: int) -> None:
        self.whole, self.region, self.cells_per_row = whole, region, whole.cells_per_row
        self._nothing = np.full((1, width), np.nan)
        self._classes = np.arange(whole.log_density(self._nothing).shape[1])

    @cached_property
    def _log_masses(self) -> dict[int, Array]:
        """Of each allowed level or range: (draws, classes, options)."""
        masses = {}
        for j, allowed in self.region.items():
            if isinstance(allowed, Spans):
                y = self._classes.repeat(len(allowed.low))
                ends = np.tile(allowed, len(self._classes))
                found = log_between(lambda x, up: self.whole.log_tail(j, y, x, up), *ends)  # noqa: B023
                masses[j] = found.reshape(len(found), len(self._classes), -1)
            else:
                masses[j] = self._log_densities(j, np.flatnonzero(allowed))
        return masses

    def _log_densities(self, j: int, cells: Array) -> Array:
        rows = self._nothing.repeat(len(cells), 0)
        rows[:, j] = cells
        return self.whole.log_density(rows)

    def log_density(self, X: Array) -> Array:
        masses = (log_sum_exp(mass, -1)[..., None] for mass in self._log_masses.values())
        return self.whole.log_density(X) + sum(masses)

    def terms(self, X: Array) -> Array:
        terms = self.whole.terms(X)
        for j, mass in self._log_masses.items():
            terms[..., j] = log_sum_exp(mass, -1)[..., None]
        return terms

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = self.whole.draw(X, y, rng)
        for j in self.region:
            filled[:, j] = self._draw_column(j, y, rng)
        return filled

    def _draw_column(self, j: int, y: Array, rng: np.random.Generator) -> Array:
        option = draw_index(shares(self._log_masses[j][0].T)[:, y], rng)
        if not isinstance(allowed := self.region[j], Spans):
            return np.flatnonzero(allowed)[option]
        ends = allowed.low[option], allowed.high[option]
        return draw_between(lambda x, upper: self.whole.log_tail(j, y, x, upper)[0], *ends, rng)

    def mean(self, X: Array) -> Array:
        means = {j: self._mean(j, s) for j, s in self.region.items() if isinstance(s, Spans)}
        filled = self.whole.mean(X)
        for j, mean in means.items():
            filled = np.where(np.arange(X.shape[1]) == j, mean[..., None, None], filled)
        return filled

    def _mean(self, j: int, spans: Spans) -> Array:
        points, weights = spans.low, np.ones(1)
        if (spans.low < spans.high).any():
            y = self._classes[np.isfinite(self._log_masses[j][0, :, 0])].repeat(PILOT_DRAWS)
            sample = self._draw_column(j, y, np.random.default_rng(0))
            points, weights = quadrature(sample, spans.low[0], spans.high[0])
        return shares(self._log_densities(j, points) + log(weights), -1) @ points


def _removable(scores: Array) -> Array:
    """Make the impossible merely negligible, so that it can be subtracted again."""
    return np.where(scores > -np.inf, scores, -1e5)
