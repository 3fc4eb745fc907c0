"""Terms whose coefficients share a normal prior whose scale is learnt."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from bothways._data.duplicates import Observations
from bothways._data.rows import Rows
from bothways._logistic.design import Design
from bothways._regression.hyperprior import (
    GROUP_SCALE,
    NARROWEST,
    SMOOTH_MEDIAN,
    SMOOTH_SPREAD,
    Hyperprior,
)
from bothways._regression.terms import Boxes
from bothways._util.arrays import Array, Coords, Params
from bothways._util.messages import distinct

_FIXED = 0.01  # the spread of a log scale that is not to be learnt
_WIDEST = 100  # only separable rows ask for more
_FEW_DUPLICATES = 0.1  # in log weight: they would move a standard error by under 5%


class Scales:
    """One for each smoothed column, then for each smooth, and then for each column of groups."""

    def __init__(self, design: Design) -> None:
        self.design, plain = design, [j for j in design.smoothed if j in design.column]
        self._plain, self.n_smooth = plain, len(plain) + len(design.smooths)
        of_column = np.full(design.schema.n_columns, -1)
        of_column[plain] = np.arange(len(plain))
        of_column[list(design.groups)] = self.n_smooth + np.arange(len(design.groups))
        of_smooth = np.arange(len(plain), self.n_smooth).repeat([*map(len, design.smooths)])
        self.of_term = np.append(of_column[design.column], of_smooth)  # or -1
        self.terms = np.flatnonzero(self.of_term >= 0)
        self.is_group = np.arange(self.n_smooth + len(design.groups)) >= self.n_smooth

    def __len__(self) -> int:
        return len(self.is_group)

    @cached_property
    def unit(self) -> Array:
        """The prior sd of each of `terms`, at a scale of 1. A line's is per sd of its column."""
        design = self.design
        is_line = np.append(design.level < 0, np.zeros(len(design) - len(design.level), bool))
        size = np.where(design.variance > 0, design.variance, design.mean**2 * 1e12)
        return np.where(is_line & (size > 0), size, 1)[self.terms] ** -0.5

    def prior_sd(self, scales: Array) -> Array:
        """Turn scales (..., scales) into the prior sd of `terms`."""
        return scales[..., self.of_term[self.terms]] * self.unit

    def sums(self, values: Array) -> Array:
        """Add up values (..., `terms`) for each scale."""
        return np.add.reduceat(values[..., self._order], self._starts, axis=-1)

    @cached_property
    def _order(self) -> Array:
        return self.of_term[self.terms].argsort(stable=True)

    @cached_property
    def _starts(self) -> Array:
        return np.sort(self.of_term[self.terms]).searchsorted(np.arange(len(self)))

    def start(self) -> Array:
        return np.where(self.is_group, 1.0, SMOOTH_MEDIAN * 2 ** self.spread.round())

    @cached_property
    def spread(self) -> Array:
        """That of each log scale. The rows chose the trees, so theirs is as good as fixed."""
        are_boxes = [isinstance(term, Boxes) for term in self.design.smooths]
        others = len(self._plain), len(self.design.groups)
        return np.where(np.pad(are_boxes, others), _FIXED, SMOOTH_SPREAD)

    def hyperprior(self, n_terms: int) -> Hyperprior:
        """Describe them to the engine, and after them a scale of 1 for all other terms."""
        group = np.append(self.of_term, -1)[:n_terms] % (len(self) + 1)
        is_fixed = self.spread == _FIXED
        least, most = (
            np.append(np.where(is_fixed, SMOOTH_MEDIAN, end), 1) for end in (NARROWEST, _WIDEST)
        )
        return Hyperprior(
            group, least, most, np.zeros(len(self) + 1, int), np.append(self.is_group, False)
        )

    def log_prior(self, log_scales: Array) -> tuple[Array, Array]:
        """Return the density of each log scale, up to a constant, and its gradient."""
        z, square = (log_scales - np.log(SMOOTH_MEDIAN)) / self.spread, np.exp(2 * log_scales)
        group = log_scales - square / GROUP_SCALE**2 / 2, 1 - square / GROUP_SCALE**2
        density, gradient = np.where(self.is_group, group, (-(z**2) / 2, -z / self.spread))
        return density, gradient

    def named(self, scales: Array) -> Params:
        """Split scales (draws, scales) into the graph's variables."""
        parts = {"smooth_sd": scales[:, ~self.is_group], "group_sd": scales[:, self.is_group]}
        return {name: part for name, part in parts.items() if part.size}

    def joined(self, values: Params) -> Array:
        """Undo `named`."""
        return np.hstack([values[name] for name in ("smooth_sd", "group_sd") if name in values])

    def coords(self) -> Coords:
        names = self.design.schema.named()
        smooth: list[Hashable] = [names[j] for j in self._plain]
        smooth += [term.name(self.design.schema) for term in self.design.smooths]
        return {
            "smooth": distinct(smooth),
            "group": [names[j] for j in self.design.groups],
            "effect": self.design.named(self.terms),
            "fixed_term": self.design.named(self.of_term < 0),
        }


def without_duplicates(
    design: Design, rows: Rows, class_weight: Array | None, n_classes: int
) -> Array | None:
    """Scale the classes' weights to Kish's effective number of rows.

    The evidence for a scale would else take a row's duplicates for rows that agree with it.
    """
    seen = Observations.among(rows, design.schema.sizes, design.groups)
    by_class = np.ones(n_classes) if class_weight is None else class_weight
    factor = by_class[seen.batch.y]
    unit = np.average(seen.unit_in_table * factor, weights=seen.batch.weight * factor)
    return class_weight if abs(np.log(unit)) < _FEW_DUPLICATES else by_class / unit
