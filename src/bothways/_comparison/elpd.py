"""Held-out scores of rows, and ArviZ's summary of them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bothways._inference.diagnostics import MAX_PARETO_K
from bothways._util.arrays import Array

_MOST_REPEATED_ROWS = 10**7


@dataclass(frozen=True)
class HeldOut:
    """log p(y | x) of each labelled row, with the row left out and left in."""

    left_out: Array
    fitted: Array
    pareto_k: Array | None
    weight: Array
    positions: Array
    n_draws: int
    rounded: frozenset[Hashable] = frozenset()  # columns scored by probability, on a step but 1

    @property
    def good_k(self) -> float:
        return min(MAX_PARETO_K, 1 - 1 / np.log10(max(self.n_draws, 11)))

    @property
    def n_unreliable(self) -> int:
        return 0 if self.pareto_k is None else int((self.pareto_k > self.good_k).sum())

    @property
    def repeats(self) -> bool:
        """Whether ArviZ, which has no weights, can be shown each row as often as it counts."""
        return bool((self.weight % 1 == 0).all() and self.weight.sum() <= _MOST_REPEATED_ROWS)

    def for_arviz(self) -> Any:
        from arviz_stats.utils import ELPDDataLOO

        weight, elpd = self.weight, float(self.weight @ self.left_out)
        rows = np.arange(len(weight)).repeat(weight.astype(int) if self.repeats else 1)

        def by_row(values: Array, name: str) -> Any:
            return xr.DataArray(values[rows], {"row": self.positions[rows]}, "row", name)

        return ELPDDataLOO(
            elpd=elpd,
            se=standard_error(self.left_out, weight),
            p=float(weight @ self.fitted - elpd),
            n_samples=0 if self.pareto_k is None else self.n_draws,
            n_data_points=len(rows),
            scale="log",
            warning=self.n_unreliable > 0,
            good_k=self.good_k,
            elpd_i=by_row(self.left_out * (1 if self.repeats else weight), "elpd_i"),
            pareto_k=None if self.pareto_k is None else by_row(self.pareto_k, "pareto_k"),
        )


def standard_error(values: Array, weight: Array) -> float:
    """Return that of a weighted sum over rows."""
    return float(np.sqrt(weight @ (values - np.average(values, weights=weight)) ** 2))
