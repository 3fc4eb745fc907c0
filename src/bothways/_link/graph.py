"""The PyMC graph of a link."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._link.link import Link, Tilted
from bothways._link.naming import Names
from bothways._util.arrays import Array, Tensor
from bothways._util.symbolic import in_float64


@in_float64
def declare(link: Link, names: Names) -> tuple[Tensor, Tensor]:
    """Add the priors to the open model; return the histogram's heights and the coefficients."""
    pm.modelcontext(None).add_coords(names.coords)
    (sd, start), n = (link.prior.sd, -link.prior.centre), link.n_cells
    heights = pm.Normal(names.histogram, 0, sd[:n], dims=names.cell)
    return heights, pm.Normal(names.coef, 0, sd[n:], dims=names.term, initval=start[n:])


@in_float64
def observe(link: Link, names: Names, tilted: Tilted, y: Array, weight: Array) -> None:
    """Add a link to the open model, with the values of its column observed."""
    (heights, coef), histogram, placed = declare(link, names), link.histogram, tilted.placed
    if link.prior.centre.any():  # the tilt is what the coefficients add to the anchor's
        width = link.prior.lean @ pt.concatenate([heights, coef])
        coef += link.prior.centre[link.n_cells :] * (1 - width)
    tilt = _sums(names, tilted, coef) * tilted.scale.T
    logits = histogram.base + heights + tilt @ histogram.scores.T
    log_room = 0 if placed.room is None else np.log(placed.room.T)

    def log_density(value: Tensor, logits: Tensor) -> Tensor:
        cell = placed.codes(value, pt)
        own = logits[pt.arange(len(y)), cell] - pt.logsumexp(logits + log_room, -1)
        return weight * (own + placed.log_shape(value, cell, pt))

    def draw(logits: Array, rng: Any = None, size: Any = None) -> Array:
        return tilted.draw(tilted.normalised(logits.T.copy())[0], rng)

    observed = pm.Data(names.observed, y, dims="row")
    pm.CustomDist(
        names.value,
        logits,
        logp=log_density,
        random=draw,
        signature="(cell)->()",
        class_name="TiltedHistogram",
        observed=observed,
        dims="row",
    )


def _sums(names: Names, tilted: Tilted, coef: Tensor) -> Tensor:
    """Add the rows' terms to the open model, and return each score's sum: (rows, scores)."""
    inputs, equations = tilted.inputs, tilted.inputs.equations
    table = pt.zeros((equations.n_scores, len(inputs.functions)))
    table = table[equations.places].set(coef[: equations.n_core])
    sums = pm.Data(names.inputs, inputs.functions.T, dims=("row", names.function)) @ table.T
    if inputs.marks is None:
        return sums
    marks = inputs.marks.tocoo()
    levels = coef[equations.n_core :].reshape((-1, equations.n_leading))
    return sums[marks.col, : equations.n_leading].inc(marks.data[:, None] * levels[marks.row])
