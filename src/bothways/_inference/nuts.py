"""NUTS on any graph."""

import os
from typing import Any

import pymc as pm
from pymc.model.transform.optimization import freeze_dims_and_data

from bothways._inference.draws import Draws
from bothways._inference.settings import Sampling
from bothways._util.arrays import Params
from bothways._util.messages import listed
from bothways._util.symbolic import in_float64

_PYMC_ONLY = {"callback", "init", "n_init", "jitter_max_retries"}
_NEEDED = {
    "var_names": None,
    "model": None,
    "step": None,
    "trace": None,
    "return_inferencedata": True,
}


@in_float64
def sample_nuts(model: Any, sampling: Sampling, **defaults: Any) -> Draws:
    """Run `pm.sample`, with the user's arguments over `defaults`."""
    asked = dict(sampling.nuts or {})
    if refused := [name for name in asked if name in _NEEDED and asked[name] != _NEEDED[name]]:
        raise ValueError(
            f"NUTS cannot take {listed(refused)}: a fit needs every variable of its own graph, "
            "as a DataTree."
        )
    nuts = {
        **(asked.pop("nuts_sampler_kwargs", None) or {}),
        **asked.pop("nuts", {}),
    }  # PyMC writes to it
    arguments = {
        "nuts_sampler": "pymc" if _PYMC_ONLY.intersection(asked) else "nutpie",
        "random_seed": sampling.seed,
        "cores": min(sampling.chains, os.cpu_count() or 1),
        "compute_convergence_checks": False,  # they only log; `check_draws` warns
    } | asked
    arguments["nuts"] = (defaults if arguments["nuts_sampler"] == "nutpie" else {}) | nuts
    frozen = freeze_dims_and_data(model)  # what follows from the data alone is then not compiled
    tree = pm.sample(sampling.draws, chains=sampling.chains, model=frozen, **arguments)
    if (done := tree.posterior.sizes["chain"] * tree.posterior.sizes["draw"]) < sampling.total:
        raise KeyboardInterrupt(f"Sampling stopped after {done} of {sampling.total} draws.")
    values, stats = _end_to_end(tree.posterior), _end_to_end(tree.sample_stats)
    return Draws.of_model(
        model,
        {name: values[name] for name in model.named_vars if name in values},
        sampling.chains,
        {
            name: stat
            for name, stat in stats.items()
            if stat.ndim == 1 and stat.dtype.kind in "biuf"
        },
    )


def _end_to_end(group: Any) -> Params:
    return {name: v.to_numpy().reshape(-1, *v.shape[2:]) for name, v in group.data_vars.items()}
