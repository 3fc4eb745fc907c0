"""Values of a model's variables, with their labels. A mode is the case of one draw."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
import xarray as xr

from bothways._util.arrays import Array, Coords, Dims, Params
from bothways._util.messages import distinct
from bothways._util.records import record


@record
class Draws:
    """Arrays that lead with all chains' draws end to end."""

    values: Params
    dims: Dims
    coords: Coords
    chains: int = 1
    stats: Params = field(default_factory=dict)  # the sampler's own, one value a draw

    @classmethod
    def of_model(
        cls, model: Any, values: Params, chains: int = 1, stats: Params | None = None
    ) -> "Draws":
        """Label values as a `pm.Model` does."""
        dims = {}
        for name, value in values.items():
            named = model.named_vars_to_dims.get(name) or [None] * (value.ndim - 1)
            dims[name] = tuple(dim or f"{name}_dim_{i}" for i, dim in enumerate(named))
        used = {dim for names in dims.values() for dim in names}
        coords: Coords = {
            dim: [label.item() if isinstance(label, np.generic) else label for label in labels]
            for dim, labels in model.coords.items()
            if dim in used and labels is not None
        }
        return cls(values, dims, coords, chains, stats or {})

    def __or__(self, other: "Draws") -> "Draws":
        """Join the variables of two independent sets of as many draws."""
        mappings = self.values | other.values, self.dims | other.dims, self.coords | other.coords
        return Draws(*mappings, max(self.chains, other.chains), self.stats | other.stats)

    def without(self, names: Container[str]) -> "Draws":
        return replace(self, values={n: v for n, v in self.values.items() if n not in names})

    def mean(self) -> Params:
        return {name: value.mean(0, keepdims=True) for name, value in self.values.items()}

    def as_point(self) -> Any:
        """Return the mean of the draws as an `xarray.Dataset`."""
        variables = {name: (self.dims[name], value[0]) for name, value in self.mean().items()}
        return labelled(variables, self.coords)

    def as_chains(self) -> Any:
        """Return an `xarray.Dataset` with the dimensions chain and draw."""
        return labelled_chains(self.values, self.dims, self.coords, self.chains)


def labelled(
    variables: Mapping[str, tuple[Sequence[str], Array]], coords: Mapping[str, Any]
) -> Any:
    """Make an `xarray.Dataset` with those of the coordinates that it uses."""
    used = {dim for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, {dim: coordinate(coords[dim]) for dim in coords if dim in used})


def labelled_chains(values: Params, dims: Dims, coords: Mapping[str, Any], chains: int) -> Any:
    """Make an `xarray.Dataset` from arrays that lead with all chains' draws end to end."""
    variables = {
        name: (("chain", "draw", *dims.get(name, ())), v.reshape(chains, -1, *v.shape[1:]).copy())
        for name, v in values.items()
    }
    dataset = labelled(variables, coords)
    return dataset.assign_coords(
        {dim: np.arange(dataset.sizes.get(dim, 0)) for dim in ("chain", "draw")}
    )


def coordinate(labels: Any) -> Array:
    """Make labels of one type, as netCDF and xarray's selection need."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iuf":
        return labels
    numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in labels)
    return np.array(labels if numeric else distinct(labels))


def stack(draws: Iterable[Params], n_draws: int) -> Params:
    """Join single draws, without ever holding them twice."""
    stacked: Params = {}
    for i, draw in enumerate(draws):
        for name, value in draw.items():
            if name not in stacked:
                stacked[name] = np.empty((n_draws, *value.shape[1:]), value.dtype)
            stacked[name][i] = value[0]
    return stacked


def thinned(points: Array, most: int) -> Array:
    """Keep a few draws, with the mean of all."""
    few = points[:: -(-len(points) // most)]
    return few + (points.mean(0) - few.mean(0))
