"""Weighted completions of rows, from which every simulated answer is a summary.

They are importance samples. Their number is doubled for each row until its answer is precise.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bothways._util.arrays import WORK_CELLS, Array, row_blocks
from bothways._util.messages import warn
from bothways._util.scores import LOG_IMPOSSIBLE, log_mean_exp

_ROUGH = 4  # times the error that is aimed at, where a warning is due
_TIE = 1e-3  # nats, which single precision may add to the density of the same row
_TAIL_SHARE = 1 / 8  # of the mean ratio of densities, which a normal's tails hold past 2.5 sd


class Precision(NamedTuple):
    """The standard error that is aimed at, and the completions of a row: at first, and at most."""

    error: float
    first: int
    most: int

    def warn_if_missed(self, error: float, cause: str) -> None:
        if error > np.clip(_ROUGH * self.error, 0.05, 0.5):
            warn(f"The Monte Carlo error of this answer is large (about {error:.0%}): {cause}")


class Completions(NamedTuple):
    """Completions of some `rows`, or values of them, laid out (draws, rows, ...)."""

    rows: Array
    cells: Array
    log_weight: Array
    astray: Array  # marks those that break a rule
    is_exact: bool = False  # whether they are all that there are

    @classmethod
    def unweighted(cls, rows: Array, cells: Array) -> "Completions":
        return cls(rows, cells, np.zeros(cells.shape[:2]), np.zeros(cells.shape[:2], bool))

    def take(self, at: Array) -> "Completions":
        cells, log_weight, astray = (values[:, at] for values in self[1:4])
        return Completions(self.rows[at], cells, log_weight, astray, self.is_exact)

    @property
    def weight(self) -> Array:
        log_weight = np.maximum(self.log_weight, LOG_IMPOSSIBLE)
        weight = np.exp(log_weight - log_weight.max(0))
        return weight / weight.sum(0)

    def mean(self) -> Array:
        return np.einsum("dr,drc->rc", self.weight, self.cells)

    def sd(self) -> Array:
        return np.sqrt(np.einsum("dr,drc->rc", self.weight, (self.cells - self.mean()) ** 2))

    def error_of_mean(self) -> Array:
        """Return it in standard deviations; 1 where no completion is possible."""
        weight = self.weight
        failed = (weight * (self.astray | (self.log_weight == -np.inf))).sum(0) > 0.5
        return np.where(failed, 1, np.linalg.norm(weight, axis=0)) * (not self.is_exact)

    def log_mass(self) -> Array:
        return log_mean_exp(self.log_weight)

    def error_of_mass(self) -> Array:
        """Return it as a share of the mass."""
        variance = (self.weight**2).sum(0) - 1 / len(self.log_weight)
        return np.where((self.log_weight > -np.inf).any(0), np.sqrt(variance.clip(0)), 1)

    def tail(self) -> Array:
        """Return each row's p-value, where the cells are log densities less the row's own.

        Beyond the draws, the chance falls as the density does from theirs.
        """
        weight, excess = self.weight, self.cells[..., 0]
        beyond = _TAIL_SHARE * (weight * np.exp(-excess.clip(0))).sum(0)
        return np.maximum((weight * (excess <= _TIE)).sum(0), beyond.clip(max=1 / len(weight)))

    def error_of_tail(self) -> Array:
        """Return it as a share of the p-value."""
        return np.sqrt((1 / self.tail().clip(1e-300, 1) - 1) / len(self.cells))


# Of some rows, from a place in their sequence of completions, so many.
type Draw = Callable[[Array, int, int], Iterable[Completions]]


def refined(
    draw: Draw,
    rows: Array,
    n_columns: int,
    precision: Precision,
    error_of: Callable[[Completions], Array] = Completions.error_of_mean,
    held: Completions | None = None,
) -> Iterator[tuple[Completions, Array]]:
    """Yield the completions of the `rows`, as they become enough, with their errors."""
    done = len(held.cells) if held else 0
    count = done or precision.first
    for block in row_blocks(len(rows), (done + count) * n_columns, WORK_CELLS):
        pending = []
        for found in draw(rows[block], done, count):
            if held:
                found = _joined([held.take(rows.searchsorted(found.rows)), found], 0)
            error = error_of(found)
            is_rough = (error > precision.error) & (done + count < precision.most)
            if not is_rough.all():
                yield found.take(~is_rough) if is_rough.any() else found, error[~is_rough]
            if is_rough.any():
                pending.append(found.take(is_rough))
        if pending:
            rough = _joined(pending, 1)
            yield from refined(draw, rough.rows, n_columns, precision, error_of, rough)


def _joined(parts: list[Completions], axis: int) -> Completions:
    """Join further draws of the same rows, or as many draws of further rows."""
    rows, *arrays, _ = zip(*parts, strict=True)
    cells, log_weight, astray = (np.concatenate(each, axis) for each in arrays)
    return Completions(np.concatenate(rows) if axis else rows[0], cells, log_weight, astray)
