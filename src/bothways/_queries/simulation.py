"""Answers by simulation, from proposals that are each kept with some chance.

Rounds of proposals are added until the standard error is 0.005 for a probability, 1% for the
probability of a row's own class, and 2% of a standard deviation for a mean. One mean that is
asked for by itself goes on to a third of 1% of its size, or of half a standard deviation.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import splev, splrep

from bothways._util.arrays import WORK_CELLS, Array, group_rows, members, row_blocks
from bothways._util.messages import progress, warn

ROUND, FIRST_ROUND = 2048, 256  # completions of a row that are drawn at a time
_ABSOLUTE_ERROR = 0.005  # five rounds reach it for any probability
_RELATIVE_ERROR, _MOST_ROUNDS = 0.01, 64
_LARGE_ERROR = 0.05
_MOST_REJECTIONS = 2**21
_ALONG_A_COLUMN, _MOST_KNOTS, FEWEST_KNOTS = 2**17, 512, 16
_MOST_SMOOTHED_ERROR = 0.1


class Completions(NamedTuple):
    """Proposals for one row, with their probabilities, or else their shares of a full round."""

    rows: Array
    weight: Array
    exact: bool


class Simulation(ABC):
    """A way to complete rows: proposals, and the chance that each is kept."""

    seed = 0

    @property
    @abstractmethod
    def labels(self) -> Sequence[Hashable]:
        """Of the classes."""

    @abstractmethod
    def propose(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Complete each row once."""

    def chances(self, rows: Array) -> Array:
        """Return the chance (classes, rows) that complete rows are kept as rows of each class."""
        return np.ones((len(self.labels), len(rows)))

    def completions(self, row: Array, y: int, rng: np.random.Generator, n: int) -> Completions:
        rows = self.propose(np.tile(row, (n, 1)), np.full(n, y), rng)
        return Completions(rows, np.full(n, 1 / ROUND), False)

    def round_size(self, step: int) -> int:
        return ROUND

    def kept_share(self, X: Array, y: Array, precise: Array) -> Array:
        """Return the mean of `chances`, with a relative error for the classes `precise`, or -1."""
        moments = np.zeros((2, len(self.labels), len(X)))
        pending, rounds, exact = np.arange(len(X)), np.zeros(len(X)), np.zeros(len(X), bool)
        for step in range(_MOST_ROUNDS):
            for i, completions, chance in self._scored(X, y, pending, step):
                moments[..., i] += chance @ completions.weight, chance**2 @ completions.weight
                exact[i] = completions.exact
            rounds[pending] += np.where(exact[pending], 1, self.round_size(step) / ROUND)
            mean, square = moments / rounds
            errors = np.sqrt(np.maximum(square - mean**2, 0) / (rounds * ROUND))
            at = precise, np.arange(len(y))
            relative = np.divide(errors[at], mean[at], out=np.ones(len(y)), where=mean[at] > 0)
            error = np.where(exact | (precise < 0), 0, relative)
            rough = (errors.max(0) > _ABSOLUTE_ERROR) | (error > _RELATIVE_ERROR)
            if not (pending := np.flatnonzero(rough & ~exact)).size:
                break
        _warn_if_rough(error.max())
        return mean

    def kept_share_along(self, X: Array, y: int, j: int) -> Array:
        """Return the mean chance of a class, for rows that differ only in one column of numbers.

        The rows share one budget of completions. Their means are then smoothed along the column,
        as far as their standard errors allow. It is NaN where that budget does not suffice.
        """
        values, first, same = np.unique(X[:, j], return_index=True, return_inverse=True)
        knots = np.unique(np.linspace(0, len(values) - 1, _MOST_KNOTS).astype(int))
        each, rng, found = _ALONG_A_COLUMN // len(knots), np.random.default_rng(self.seed), []
        for some in row_blocks(len(knots), each * X.shape[1], WORK_CELLS):
            rows = X[first[knots[some]]].repeat(each, 0)
            found.append(self.chances(self.propose(rows, np.full(len(rows), y), rng))[y])
        chance = np.concatenate(found).reshape(-1, each)
        with np.errstate(invalid="ignore"):
            error = chance.std(1) / chance.mean(1) / np.sqrt(each) + 1e-4
        # Where few completions carry the mean, neither it nor its error can be trusted.
        if (sure := error < _MOST_SMOOTHED_ERROR).sum() < FEWEST_KNOTS:
            return np.full(len(X), np.nan)
        unbiased = np.log(chance[sure].mean(1)) + error[sure] ** 2 / 2
        curve = splrep(knots[sure], unbiased, 1 / error[sure], s=sure.sum(), full_output=True)[0]
        return np.where(
            np.interp(same, knots, sure) == 1, np.exp(np.minimum(splev(same, curve), 0)), np.nan
        )

    def kept_mean(self, X: Array, y: Array, precise: int | None = None) -> Array:
        """Return the mean of each row's completions, with a relative error for one column."""
        pending, total = np.arange(len(X)), 0 * np.nan_to_num(X)
        mass, square, error, spread, relative = np.zeros((5, len(X)))
        for step in range(_MOST_ROUNDS * (1 if precise is None else 4)):
            for i, completions, chance in self._scored(X, y, pending, step):
                weight = completions.weight * chance[y[i]]
                total[i] += weight @ completions.rows
                mass[i] += weight.sum()
                square[i] += weight @ weight
                error[i] = 0 if completions.exact else np.sqrt(square[i]) / max(mass[i], 1e-300)
                if precise is not None and mass[i]:
                    mean = total[i, precise] / mass[i]
                    spread[i] += weight @ (completions.rows[:, precise] - mean) ** 2
                    sd = np.sqrt(spread[i] / mass[i])
                    relative[i] = error[i] * sd / max(abs(mean), sd / 2, 1e-300)
            rough = (error > 2 * _RELATIVE_ERROR) | (relative > _RELATIVE_ERROR / 3)
            if not (pending := np.flatnonzero(rough)).size:
                break
        _warn_if_rough(error.max(initial=0))
        return total / mass[:, None]

    def kept_rows(self, X: Array, y: Array, rng: np.random.Generator) -> Array:
        """Complete rows of known classes: from the enumeration, or else by rejection."""
        filled = X.copy()
        for rows in members(group_rows(np.column_stack([X, y]))[1]):
            filled[rows] = self._kept(X[rows[0]], y[rows[0]], len(rows), rng)
        return filled

    def _kept(self, row: Array, y: int, n: int, rng: np.random.Generator) -> Array:
        kept, n_kept, n_rejected = [], 0, 0
        while n_kept < n:
            rows, weight, exact = self.completions(row, y, rng, ROUND)
            chance = self.chances(rows)[y]
            if exact:
                return rng.choice(rows, n, p=weight * chance / (weight * chance).sum())
            kept.append(rows[rng.random(len(rows)) < chance])
            n_kept += len(kept[-1])
            n_rejected = 0 if len(kept[-1]) else n_rejected + len(rows)
            if n_rejected > _MOST_REJECTIONS:
                raise ValueError(
                    f"Class {self.labels[y]!r} is too improbable, given the rest of the evidence, "
                    f"to draw from: none of {n_rejected:,} completions had it."
                )
        return np.vstack(kept)[:n]

    def _scored(
        self, X: Array, y: Array, rows: Array, step: int
    ) -> Iterator[tuple[int, Completions, Array]]:
        """Yield each of some rows with its completions and their chances, found in bulk."""
        held, n_cells = dict[int, Completions](), 0
        for i in progress(rows, "Integrating gaps", len(rows)):
            # Every row meets the same random numbers, so no answer depends on its neighbours.
            rng = np.random.default_rng([self.seed, step])
            held[i] = self.completions(X[i], y[i], rng, self.round_size(step))
            n_cells += held[i].rows.size
            if n_cells >= WORK_CELLS or i == rows[-1]:
                chances = self.chances(np.vstack([c.rows for c in held.values()]))
                ends = np.cumsum([len(c.rows) for c in held.values()])
                yield from zip(held, held.values(), np.split(chances, ends[:-1], 1), strict=True)
                held, n_cells = {}, 0


def _warn_if_rough(error: float) -> None:
    if error > _LARGE_ERROR:
        warn(
            f"The Monte Carlo error of this answer is large (about {error:.0%}): few completions "
            "of the gaps make the class probable. Give more columns, or use a generative model."
        )
