"""The effects of nested groups: random intercepts, and a random slope where rows ask for one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from bothways._data.schema import Schema
from bothways._data.times import spelt
from bothways._regression.terms import Indicators, Linear
from bothways._util.arrays import Array
from bothways._util.records import record

_BAR = 4.0  # nats that a slope must gain, beyond the log of the number that are tried
_FARTHEST = 20  # sd from the mean, at which groups' lines may cross


@record
class GroupEffects(Indicators):
    """One for each group: an intercept, or the slope of a `line`.

    A name is read within the `outer` columns, so `marked` holds numbers that have a digit for each.
    """

    outer: tuple[int, ...] = ()
    radix: tuple[int, ...] = ()  # the levels of those columns, and of its own
    line: Linear | None = None

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[int]) -> "GroupEffects":
        """Describe the last of some nested columns, as yet without any group."""
        radix = tuple(schema.sizes[list(columns)].tolist())
        return cls(columns[-1], np.empty(0, int), np.zeros(1), (), tuple(columns[:-1]), radix)

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column, *(self.line.columns if self.line else ()))

    def keys(self, X: Array) -> Array:
        codes = np.nan_to_num(X[:, [*self.outer, self.column]], nan=-1).astype(np.int64).T
        return np.where(codes.min(0) < 0, -1, np.ravel_multi_index(codes, self.radix, "clip"))

    def places(self, X: Array) -> Array:
        at = self.marked.searchsorted(keys := self.keys(X)).clip(0, len(self) - 1)
        return np.where(self.marked[at] == keys, at, -1)

    def factors(self, X: Array) -> Array:
        return self.line.at(X[:, self.line.column]) if self.line else np.ones(len(X))

    def newness(self, X: Array) -> Array:
        return (self.places(X) < 0) * self.factors(X) ** 2

    def name(self, schema: Schema) -> str:
        name = super().name(schema)
        return f"{self.line.name(schema)} | {name}" if self.line else name

    def labels(self, schema: Schema) -> list[str]:
        levels = [[*map(spelt, schema.levels(j))] for j in (*self.outer, self.column)]
        codes = zip(*np.unravel_index(self.marked, self.radix), strict=True)
        names = (
            "/".join(str(own[k]) for own, k in zip(levels, each, strict=True)) for each in codes
        )
        return [f"{self.name(schema)}={name}" for name in names]


def random_slope(
    groups: GroupEffects, lines: Sequence[Linear], X: Array, residual: Array, precision: Array
) -> GroupEffects | None:
    """Find the line whose slopes differ most between groups, if they clearly do.

    The `residual` still holds the groups' effects. The line is centred where those of all groups
    lie closest, which makes intercepts and slopes independent, whatever their correlation at 0.
    """
    seen = (group := groups.places(X)) >= 0
    group = np.unique(group[seen], return_inverse=True)[1]
    each = [
        _Lines(line.at(X[seen, line.column]), residual[seen], precision[seen], group)
        for line in lines
    ]
    if not each or (best := max(each, key=_Lines.unevenness)).unevenness() <= 0:
        return None
    plain = minimize(lambda root: best.loss(np.append(root, [0, 0])), [1.0], method="Nelder-Mead")
    sloped = minimize(best.loss, [plain.x[0], 0, 0.5], method="Nelder-Mead")
    if plain.fun - sloped.fun < _BAR + np.log(len(lines)):
        return None
    line, (level, along, apart) = lines[each.index(best)], sloped.x
    centre = np.clip(-level * along / (along**2 + apart**2), -_FARTHEST, _FARTHEST)
    return replace(groups, line=replace(line, mean=line.mean + centre * line.sd))


class _Lines:
    """What a regression on 1 and x needs of each group."""

    def __init__(self, x: Array, y: Array, weight: Array, group: Array) -> None:
        n, sx, sxx, sy, sxy = (np.bincount(group, weight * v) for v in (1, x, x * x, y, x * y))
        self.grams, self.scores = np.array([[n, sx], [sx, sxx]]).T, np.array([sy, sxy]).T
        self.squares, self.n_rows = weight @ y**2, np.count_nonzero(weight)

    def unevenness(self) -> float:
        """Return the score test of the slopes' variance, as a z."""
        (n, sx), (_, sxx) = self.grams.T
        (sy, sxy), n = self.scores.T, n + 1e-300
        information, score = sxx - sx**2 / n, sxy - sx * sy / n
        variance = (self.squares - np.sum(sy**2 / n)) / max(self.n_rows - len(n), 1) + 1e-300
        size = np.sqrt(2 * information @ information)
        return float(np.sum(score**2 / variance - information) / size) if size > 1e-6 else 0

    def loss(self, entries: Array) -> float:
        """Return minus the profile log likelihood of a root of the covariance, as lme4 has it."""
        root = np.array([[entries[0], 0], entries[1:]])
        (a, b), (_, d) = (np.eye(2) + root.T @ self.grams @ root).T
        u, v = (self.scores @ root).T
        left = self.squares - np.sum((d * u**2 - 2 * b * u * v + a * v**2) / (a * d - b**2))
        return (self.n_rows * np.log(max(left, 1e-300)) + np.log(a * d - b**2).sum()) / 2
