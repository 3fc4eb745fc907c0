"""The course of the sampler that imputes, as ArviZ reads it."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bothways._data.incomplete import Incomplete
from bothways._util.arrays import Array
from bothways._util.messages import distinct

type Sweeps = Callable[[Incomplete, int, np.random.Generator], Iterator[Array]]


def traced(
    sweeps: Sweeps, table: Incomplete, n_chains: int, n_draws: int, rng: np.random.Generator
) -> xr.DataTree:
    """Sum up each column's imputed cells after each sweep. Those that stay gaps are left out."""
    schema, X, gaps = table.encoded.schema, table.encoded[:], table.gaps
    columns = np.flatnonzero(gaps.any(0) & ~schema.empty).tolist()
    if not columns:
        raise ValueError("X has no gaps to fill, so there is nothing to trace.")
    commonest = {j: pd.Series(X[:, j]).mode().get(0, 0) for j in columns if schema.has_levels[j]}

    def summary(j: int, filled: Array) -> tuple[float, float]:
        if not (cells := (cells := filled[gaps[:, j], j])[~np.isnan(cells)]).size:
            return np.nan, np.nan
        values = cells == commonest[j] if j in commonest else schema.in_days(j, cells)
        return values.mean(), values.std()

    runs = (sweeps(table, n_draws, rng) for _ in range(n_chains))
    found = np.array([[[summary(j, filled) for j in columns] for filled in run] for run in runs])
    coords = {"chain": range(n_chains), "draw": range(n_draws)}
    coords |= {"column": distinct(schema.named(columns))}  # type: ignore[dict-item]
    values = {name: ([*coords], found[..., k]) for k, name in enumerate(("mean", "sd"))}
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset(values, coords).dropna("column", how="all")}
    )
