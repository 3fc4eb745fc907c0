"""Reading a model's variables out of anyone's posterior sample."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from bothways._inference.draws import Draws, coordinate
from bothways._util.arrays import Array, Params
from bothways._util.messages import listed
from bothways._util.symbolic import in_float64, interpret, is_proper, over_draws, starting_values

_PRIOR_DRAWS = 200


@in_float64
def read_draws(tree: Any, model: Any, needed: Collection[str]) -> Draws:
    """Return the draws of a model's variables. Those that follow from others may be absent."""
    groups = _groups(tree)
    posterior = groups["posterior"]
    if lacking := [dim for dim in ("chain", "draw") if not posterior.sizes.get(dim)]:
        raise ValueError(f"The posterior lacks the dimension {listed(lacking)}, or it is empty.")
    # What `pm.do` has fixed is constant data, and no longer in the posterior.
    sources = {**groups.get("constant_data", {}), **posterior}
    variables = model.free_RVs + model.deterministics
    outputs = [variable.shape for variable in model.replace_rvs_by_values(variables)]
    shapes = interpret(model.value_vars, outputs, once=True)
    every = {
        variable.name: np.broadcast_to(np.zeros((), variable.dtype), (1, *shape))
        for variable, shape in zip(variables, shapes(*starting_values(model)), strict=True)
    }
    layout = Draws.of_model(model, every)
    leading = {d: posterior.sizes[d] for d in ("chain", "draw")}
    values = {
        name: _read(sources[name], name, layout, leading) for name in every if name in sources
    }
    values |= _derived(model, values, [name for name in needed if name not in values])
    stats = groups.get("sample_stats", {})
    flat = {
        str(name): stat.transpose(*leading).to_numpy().ravel().copy()
        for name, stat in stats.items()
        if dict(stat.sizes) == leading and stat.dtype.kind in "biuf"
    }
    return Draws.of_model(
        model, {n: values[n] for n in every if n in values}, leading["chain"], flat
    )


def _groups(tree: Any) -> dict[str, Any]:
    """Take a whole tree, its posterior, or what ArviZ's `thin` and `extract` make of that."""
    if isinstance(tree, xr.DataTree) and tree.name == "posterior" and tree.parent:
        tree = tree.parent
    if isinstance(tree, xr.DataTree) and "posterior" in tree.children:
        return {name: group.to_dataset() for name, group in tree.children.items()}
    if (isinstance(tree, xr.DataTree) and tree.data_vars) or (
        isinstance(tree, xr.DataArray) and tree.name
    ):
        tree = tree.to_dataset()
    if not isinstance(tree, xr.Dataset):
        raise TypeError(
            "with_posterior needs a DataTree with a posterior group, or that group; got a "
            f"{type(tree).__name__} without one."
        )
    if "sample" in tree.dims and "chain" not in tree.dims:  # perhaps a shuffled part of the draws
        tree = tree.drop_vars(["sample", "chain", "draw"], errors="ignore")
        tree = tree.rename(sample="draw").expand_dims("chain")
    return {"posterior": tree}


def _read(source: Any, name: str, layout: Draws, leading: dict[str, int]) -> Array:
    dims, shape = layout.dims[name], layout.values[name].shape[1:]
    axes = [dim for dim in source.dims if dim not in leading]
    if set(axes) == set(dims):
        axes = list(dims)
    elif len(axes) != len(dims) or any(
        a != b and not a.startswith(f"{name}_dim") for a, b in zip(axes, dims, strict=True)
    ):
        raise ValueError(f"{name!r} has the dimensions {tuple(axes)}, and the model needs {dims}.")
    for dim, size in zip(axes, shape, strict=True):
        if dim in layout.coords and dim in source.coords:
            source = source.isel(
                {dim: _order(source[dim].to_numpy(), layout.coords[dim], name, dim)}
            )
        if source.sizes[dim] != size:
            raise ValueError(
                f"{name!r} has {source.sizes[dim]} of {dim!r}, and the model has {size}."
            )
    source = source.expand_dims(
        {dim: size for dim, size in leading.items() if dim not in source.dims}
    )
    values = source.transpose(*leading, *axes).to_numpy().reshape(-1, *shape)
    if not np.isfinite(values).all():
        raise ValueError(f"The draws of {name!r} are not all finite.")
    return values.astype(layout.values[name].dtype)


def _order(found: Array, labels: Any, name: str, dim: str) -> Array:
    """Find the model's labels among those of the draws, which may be in another order."""
    have = [str(label) for label in found]
    for want in [str(label) for label in labels], [str(label) for label in coordinate(labels)]:
        if have == want:
            return np.arange(len(want))
        if sorted(have) == sorted(want):
            return np.argsort(have, stable=True)[np.argsort(want, stable=True).argsort()]
    raise ValueError(
        f"The coordinate {dim!r} of {name!r} holds {listed(have)}, and the model's holds "
        f"{listed(labels)}. Take the graph from this fitted model's build_model."
    )


def _derived(model: Any, values: Params, names: list[str]) -> Params:
    """Compute deterministic variables from those that are given."""
    from pytensor.graph import ancestors, clone_replace

    known, outputs = {model[name]: model[name].type() for name in values}, [model[n] for n in names]
    unknown = [v.name for v in ancestors(outputs, known) if v in model.free_RVs and v not in known]
    if unknown:
        free = f", or else {listed(unknown)}" if set(unknown) != set(names) else ""
        raise ValueError(
            f"The posterior lacks the variable {listed(names)}{free}. It must have the graph's "
            "names, which to_arviz(by_column=True) changes."
        )
    if not names:
        return {}
    _refuse_prior_noise(model, values, names)
    found = interpret(*over_draws(clone_replace(outputs, known), list(known.values())))(
        *values.values()
    )
    n_draws = len(next(iter(values.values())))
    return {
        name: np.broadcast_to(value, (n_draws, *value.shape[value.ndim - output.ndim :])).copy()
        for name, value, output in zip(names, found, outputs, strict=True)
    }


def _refuse_prior_noise(model: Any, values: Params, names: list[str]) -> None:
    """Refuse to derive a variable that `pm.do` has cut off: the data never reached its parents."""
    from pytensor.graph import ancestors

    above = ancestors([model[name] for name in names], [model[name] for name in values])
    parents = [v for v in above if v in model.free_RVs]
    if not (parents and is_proper(model)):
        return
    draw = interpret([], parents)
    priors = map(np.array, zip(*(draw() for _ in range(_PRIOR_DRAWS)), strict=True))
    unmoved = [_are_alike(values[v.name], prior) for v, prior in zip(parents, priors, strict=True)]
    # A sampler keeps all derived variables or none, so one that alone is absent was fixed.
    if (any if any(v.name in values for v in model.deterministics) else all)(unmoved):
        raise ValueError(
            f"The posterior lacks {listed(names)}, and what it follows from looks like the prior, "
            "as after pm.do. Add the variable to the posterior, or to its constant_data."
        )


def _are_alike(draws: Array, prior: Array) -> bool:
    """Compare quartiles, in the prior's interquartile range."""
    found, expected = (np.quantile(v, [0.25, 0.5, 0.75], axis=0) for v in (draws, prior))
    return bool(np.mean(np.abs(found - expected).max(0) < 0.4 * (expected[2] - expected[0])) > 0.75)
