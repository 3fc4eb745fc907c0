"""ArviZ's groups with a variable for each column, so that default plots keep units apart."""

from collections.abc import Container, Hashable
from typing import Any

import numpy as np
import xarray as xr

from bothways._data.schema import Schema
from bothways._util.arrays import Array
from bothways._util.messages import distinct

_RESERVED = ("y", "row", "chain", "draw", "class")


def split_by_column(
    groups: dict[str, Any],
    schema: Schema,
    owners: dict[str, Array],
    observed: Container[Hashable],
    hidden: Container[Hashable],
) -> dict[str, Any]:
    """Split every variable along its dimension in `owners`, which gives each entry's column."""
    # A tree's names are paths, and none is empty.
    texts = (str(name).replace("/", "∕") or "unnamed" for name in schema.named())
    names = distinct([*_RESERVED, *texts])[len(_RESERVED) :]

    def split(dataset: Any) -> Any:
        variables = {}
        for name, variable in dataset.items():
            if name in hidden:
                continue
            if len(dims := [dim for dim in variable.dims if dim in owners]) != 1:
                variables[name] = variable
                continue
            (dim,), is_cell = dims, name in observed
            for j in np.unique(owners[dim]).tolist():
                part = variable.isel({dim: owners[dim] == j})
                if part.sizes[dim] == 1:
                    part = part.squeeze(dim, drop=True)
                else:
                    part = part.rename({dim: f"{names[j]}_{dim}"})
                if is_cell:
                    part = _seen_cells(part, names[j], is_level=bool(schema.has_levels[j]))
                variables[names[j] if is_cell else f"{name}_{names[j]}"] = part
        return xr.Dataset(variables)

    return {group: split(dataset) for group, dataset in groups.items()}


def _seen_cells(cells: Any, name: str, *, is_level: bool) -> Any:
    """Leave out the gaps, which integers cannot hold and ArviZ's plots do not skip."""
    seen = cells.notnull().all([dim for dim in cells.dims if dim != "row"]).to_numpy()
    if not seen.all():
        cells = cells.isel(row=seen).rename(row=f"{name}_row")
    return cells.astype(int) if is_level else cells
