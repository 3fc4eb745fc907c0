"""Correlated normal or Student t columns within a box."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special, stats

from bothways._core.distribution import Distribution
from bothways._data.region import Region
from bothways._util.arrays import Array, group_rows, members
from bothways._util.normal import log_kernel, standard_log_tail
from bothways._util.scores import LOG_IMPOSSIBLE, log
from bothways._util.tails import log_between
from bothways._util.triangular import inverse_root, log_diagonal
from bothways._util.truncated import draw_in_box

_POINTS, _FEWEST_POINTS = 200_000, 1000  # of SciPy's lattice: for one question, and for one box
_FAR, _SCALES = 1e-4, 12  # the mass below which SciPy's t is too rough; nodes of our own rule


class Elliptical(NamedTuple):
    """Vectors with a location (draws, classes, size), and a scale matrix; t where `dof` is set."""

    location: Array
    scale: Array
    dof: Array | None  # (draws, classes)

    def take(self, index: Array) -> "Elliptical":
        return Elliptical(
            self.location[..., index], self.scale[..., index[:, None], index], self.dof
        )

    def conditioned(self, row: Array) -> tuple[Array, "Elliptical"]:
        """Return the log density of a row's cells, and the distribution of its gaps."""
        seen, gaps = np.flatnonzero(~np.isnan(row)), np.flatnonzero(np.isnan(row))
        if not seen.size:
            return np.zeros(self.location.shape[:-1]), self
        whitener, rest = inverse_root(self.take(seen).scale), self.take(gaps)
        offset = whitener @ (row - self.location)[..., seen, None]
        slope, distance = whitener @ self.scale[..., seen[:, None], gaps], (offset**2).sum((-2, -1))
        density = log_kernel(distance, len(seen), self.dof) + log_diagonal(whitener)
        location, scale = rest.location + (slope.mT @ offset)[..., 0], rest.scale - slope.mT @ slope
        if self.dof is None:
            return density, Elliptical(location, scale, None)
        growth = (self.dof + distance) / (self.dof + len(seen))
        return density, Elliptical(location, scale * growth[..., None, None], self.dof + len(seen))

    def log_mass(self, low: Array, high: Array, n_points: int) -> Array:
        """Return the log probability of a box: exact for one column, and else by SciPy."""
        sd = np.sqrt(self.scale.diagonal(0, -2, -1))
        low, high = (low - self.location) / sd, (high - self.location) / sd
        dof = None if self.dof is None else self.dof[..., None]
        margins = log_between(lambda x, upper: standard_log_tail(x, dof, upper), low, high)
        if low.shape[-1] < 2:
            return margins.sum(-1)
        sign = np.where(low > -high, -1, 1)  # a lower tail keeps its digits
        ends, unit = np.sort([sign * low, sign * high], 0), sign / sd
        correlation = self.scale * unit[..., None] * unit[..., None, :]
        mass = np.full(sd.shape[:2], -np.inf)
        for at in map(tuple, np.argwhere(np.isfinite(margins).all(-1))):
            shape, box = correlation[at], {"x": ends[1][at], "lower_limit": ends[0][at]}
            if self.dof is None:
                mass[at] = log(np.maximum(_normal_box(shape, box, n_points), 0))
            else:
                mass[at] = _log_t_box(shape, box, self.dof[at], n_points)
        return np.minimum(mass, margins.min(-1))

    def pull(self, low: Array, high: Array, n_points: int) -> Array:
        """Return the offset of the mean within a box, divided by the scale: Tallis's formula."""
        faces, factor = self, np.ones(1)
        if self.dof is not None:
            factor = self.dof / (self.dof - 2)
            faces = Elliptical(self.location, self.scale * factor[..., None, None], self.dof - 2)
        mass, pull = (
            np.maximum(self.log_mass(low, high, n_points), LOG_IMPOSSIBLE),
            0 * self.location,
        )
        for side, k in np.argwhere(np.isfinite([low, high])):
            others = np.arange(len(low)) != k
            density, rest = faces.conditioned(np.where(others, np.nan, (low, high)[side]))
            face = density + rest.log_mass(low[others], high[others], n_points)
            pull[..., k] += (
                (-1) ** side
                * factor
                * np.exp(np.where(mass > LOG_IMPOSSIBLE, face - mass, -np.inf))
            )
        return pull


def _normal_box(correlation: Array, box: dict[str, Array], n_points: int) -> float:
    # With two columns SciPy adds up four orthants, to an absolute error that swamps a far box.
    def integral(shape: Array, ends: dict[str, Array]) -> float:
        settings = {"allow_singular": True, "maxpts": n_points, "abseps": 0}
        return stats.multivariate_normal.cdf(cov=shape, rng=0, **ends, **settings)

    if (mass := integral(correlation, box)) > 1e-10 or len(correlation) > 2:
        return mass
    wider = {
        "x": np.append(box["x"], np.inf),
        "lower_limit": np.append(box["lower_limit"], -np.inf),
    }
    return integral(np.pad(correlation, (0, 1)) + np.diag([0, 0, 1]), wider)


def _log_t_box(correlation: Array, box: dict[str, Array], dof: float, n_points: int) -> float:
    """Return a box's log mass. A far one is a normal's, averaged over the t's random scale."""
    t = stats.multivariate_t(None, correlation, dof, allow_singular=True)
    if (mass := t.cdf(**box, maxpts=n_points // 4, random_state=0)) > _FAR:
        return float(np.log(mass))

    def log_normal(precision: float) -> float:
        scaled = {side: ends * np.sqrt(precision) for side, ends in box.items()}
        return float(log(np.maximum(_normal_box(correlation, scaled, n_points // 8), 0)))

    # The normal mass falls about exponentially with the precision, which tilts its Gamma prior.
    guess = dof / (dof + np.minimum(box["x"], 0).min() ** 2)
    if not np.isfinite(slope := (log_normal(guess / 2) - log_normal(guess)) / (guess / 2)):
        return -np.inf
    prior, tilted = (stats.gamma(dof / 2, scale=1 / (dof / 2 + s)) for s in (0, max(slope, 0)))
    nodes, weights = hermegauss(_SCALES)
    precisions = tilted.ppf(special.ndtr(nodes))
    logs = prior.logpdf(precisions) - tilted.logpdf(precisions) + [*map(log_normal, precisions)]
    return float(special.logsumexp(logs, b=weights / weights.sum()))


class Boxed(Distribution):
    """Correlated columns, restricted to a range of each of some."""

    by_column = False

    def __init__(self, whole: Distribution, vectors: Elliptical, region: Region) -> None:
        self.whole, self.vectors, self.cells_per_row = whole, vectors, whole.cells_per_row
        self.index = np.array(sorted(region))
        # Several spans are points, and the first has as little mass as all of them.
        self.low, self.high = np.array([np.array(region[j])[:, 0] for j in self.index]).T

    def _alike(self, X: Array) -> Iterator[tuple[Array, Array, Elliptical, Array, int]]:
        """Yield equal rows, their density, their gaps, the box's among those, and a budget."""
        first, group = group_rows(X)
        n_points = max(_POINTS // (len(first) * self.vectors.location[..., 0].size), _FEWEST_POINTS)
        for row, rows in zip(X[first], members(group), strict=True):
            boxed = np.flatnonzero(np.isnan(row)).searchsorted(self.index)
            yield rows, *self.vectors.conditioned(row), boxed, n_points

    def log_density(self, X: Array) -> Array:
        found = np.empty((*self.vectors.location.shape[:2], len(X)))
        for rows, density, gaps, boxed, n_points in self._alike(X):
            mass = gaps.take(boxed).log_mass(self.low, self.high, n_points)
            found[..., rows] = (density + mass)[..., None]
        return found

    def mean(self, X: Array) -> Array:
        filled = np.tile(X, (*self.vectors.location.shape[:2], 1, 1))
        for rows, _, gaps, boxed, n_points in self._alike(X):
            pull = gaps.take(boxed).pull(self.low, self.high, n_points)
            mean = gaps.location + (gaps.scale[..., boxed] @ pull[..., None])[..., 0]
            mean[..., boxed] = mean[..., boxed].clip(self.low, self.high)
            filled[:, :, rows[:, None], np.flatnonzero(np.isnan(X[rows[0]]))] = mean[:, :, None]
        return filled

    def draw(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        filled = X.copy()
        for rows, _, gaps, boxed, _ in self._alike(X):
            location, scale, _ = gaps.take(boxed)
            for k in np.unique(y[rows]):
                in_class, ends = rows[y[rows] == k], (self.low, self.high)
                drawn = draw_in_box(location[0, k], scale[0, k], *ends, len(in_class), rng)
                filled[in_class[:, None], self.index] = drawn.clip(*ends)
        return self.whole.draw(filled, y, rng)
