"""The PyMC graph of a link: its priors, and its column given the variables of its parents.

All that depends on the parameters is written in PyTensor. What follows from the data alone, such
as a basis or the cell of a value, is a node that NumPy works out.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._data.censoring import EXACT
from bothways._data.schema import Schema
from bothways._link.cells import TINY
from bothways._link.components import RATIO
from bothways._link.effects import Normals
from bothways._link.kernels import FARTHEST, LEAST_ROOM, Kernels
from bothways._link.link import Link
from bothways._link.measure import Limits
from bothways._link.naming import EffectNames, Names
from bothways._link.rates import Rates
from bothways._regression.draft import RATIO_SCALE
from bothways._regression.predictor import DesignMatrix
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, Tensor
from bothways._util.half_normal import normal
from bothways._util.numpy_op import InNumPy
from bothways._util.symbolic import in_float64

_SLACK = 0.02  # the sd of a coefficient about its anchor
_NUDGE = 1e-6  # of a free parent's range, by which a basis is differentiated


@dataclass(frozen=True)
class Node:
    """A column of a table, with the `parents` that the graph hands it as (rows, parents).

    In a graph, dates are days. A table's rules may set `limits`, say that the column `is_empty`,
    or themselves give some cells. Some parents may be `free` variables, as groups' effects are.
    """

    schema: Schema
    j: int
    parents: list[int]
    limits: Callable[[Array], Limits] = lambda X: None
    is_empty: Callable[[Array], Any] = lambda X: False
    free: Collection[int] = ()
    dim: str = "row"
    anchors: Array | None = None  # values at which coefficients are held; NaN for the free ones
    gives: Callable[[Array], Array] | None = None  # NaN where the link does
    is_censored: bool = False  # then each row's side follows its parents

    def sides(self, parents: Array) -> Array | None:
        return parents[:, -1] if self.is_censored else None

    def rows(self, parents: Array) -> Array:
        """Return encoded rows in which only the parents are known."""
        X = np.full((len(parents), self.schema.n_columns), np.nan, order="F")
        for j, values in zip(self.parents, parents.T, strict=not self.is_censored):
            X[:, j] = self._encoded(j, values)
        return X

    def cells(self, values: Array) -> Array:
        return np.nan_to_num(self._encoded(self.j, values))

    def _encoded(self, j: int, values: Array) -> Array:
        if (size := self.schema.sizes[j]) and not np.isin(np.nan_to_num(values), range(size)).all():
            name = self.schema.named([j])[0]
            raise ValueError(f"In a graph, column {name!r} holds the codes 0 to {size - 1}.")
        return self.schema.from_days(j, values)


@in_float64
def declare(link: Link, names: Names) -> tuple[Tensor, Tensor]:
    """Add the priors to the open model; return the histogram's heights and the coefficients."""
    pm.modelcontext(None).add_coords(names.coords)
    sd, n = link.prior.sd, link.n_cells
    sign = np.broadcast_to(link.prior.sign, sd.shape)[n:]
    heights = pm.Normal(names.histogram, 0, sd[:n], dims=names.cell)
    if isinstance(names, EffectNames):
        log_sd = pt.log(pm.LogNormal(names.sd, np.log(names.unit), sd[n]) / names.unit)
        coef = pt.concatenate([[log_sd], pm.Normal(names.coef, 0, sd[n + 1 :], dims=names.term)])
    elif parts := names.components:
        ratio = pm.HalfNormal(RATIO, RATIO_SCALE, dims="effect")
        own = pt.where(parts.is_own.any(0), ratio[parts.is_own.argmax(0)], sd)
        coef = normal(names.coef, own[n:], sign, names.term)
        for name, value in parts.values(ratio, coef[link.prior.log_unit - n], pt).items():
            pm.Deterministic(name, value, dims="group" if value.ndim else None)
    else:
        coef = normal(names.coef, sd[n:], sign, names.term)
    return heights, link.prior.points(pt.concatenate([heights, coef]), pt)[n:]


def _anchored(link: Link, names: Names, node: Node) -> tuple[Tensor, Tensor]:
    heights, coef = declare(link, names)
    if node.anchors is not None:
        held = np.flatnonzero(~np.isnan(node.anchors))
        apart = (coef[held] - node.anchors[held]) / _SLACK
        pm.Potential(f"{names.value}::anchor", -(apart**2).sum() / 2)
    return heights, coef


def data(name: str, values: Array, dims: Any = "row") -> Tensor:
    """Add values to the open model. PyMC would refuse their gaps, or make variables of them."""
    shared = pm.Data(name, np.nan_to_num(values), dims=dims)
    shared.set_value(np.array(values, float))
    return shared


@in_float64
def observe(
    link: Link, names: Names, node: Node, parents: Tensor, cells: Array, weight: Tensor | None
) -> Tensor:
    """Add a link to the open model, with the cells of its column observed."""
    heights, coef = _anchored(link, names, node)
    kinds = {Kernels: ("LocationScale", _in_kernels), Rates: ("Rate", _in_rates)}
    kind, log_densities = kinds.get(type(link.histogram.cells), ("TiltedHistogram", _in_cells))
    of_rows = partial(log_densities, link, node)

    def log_density(
        value: Tensor, heights: Tensor, sums: Tensor, parents: Tensor, *weight: Tensor
    ) -> Tensor:
        each = of_rows(value, parents, link.histogram.base + heights.ravel(), sums)
        is_idle = pt.isnan(value)
        if gives := node.gives:
            is_idle |= ~pt.isnan(InNumPy(lambda p: [gives(node.rows(p))], 1, name="rule")(parents))
        return pt.switch(is_idle, 0, each * weight[0] if weight else each)

    def draw(heights: Array, sums: Array, parents: Array, seed: Array) -> list[Array]:
        X, rng = node.rows(parents), np.random.default_rng(int(seed))
        offsets = link.histogram.cells.offsets(Bases(X))
        drawn = link.given(heights.ravel(), sums.T, offsets, node.limits(X)).draw(rng)
        if node.gives:
            drawn = np.where(np.isnan(given := node.gives(X)), drawn, given)
        return [np.where(node.is_empty(X), np.nan, node.schema.in_days(node.j, drawn))]

    def random(heights: Tensor, sums: Tensor, parents: Tensor, *_: Tensor) -> Tensor:
        seed = pm.Uniform.dist(0, 2.0**53)
        return InNumPy(draw, 1, name="draw")(heights, sums, parents, seed)

    observed = data(names.observed, node.schema.in_days(node.j, cells), node.dim)
    return pm.CustomDist(
        names.value,
        *(heights, _sums(link, node, parents, coef), parents),
        *([] if weight is None else [weight]),
        logp=log_density,
        dist=random,
        signature="(cell),(output),(parent)" + ",()" * (weight is not None) + "->()",
        class_name=kind,
        observed=observed,
        dims=node.dim,
    )


@in_float64
def effect(link: Link, names: Names, node: Node, parents: Tensor) -> Tensor:
    """Add a link to the open model whose column is never seen."""
    (heights, coef), cells = _anchored(link, names, node), link.histogram.cells
    assert isinstance(cells, Normals)
    location, sd = (sums := _sums(link, node, parents, coef))[:, 0], pt.exp(sums[:, 1])
    centres, scale = cells.moved(location, sd).T, cells.unit * cells.width * sd
    if link.n_cells == 1:
        return pm.Normal(names.value, centres[:, 0], scale, dims=node.dim)
    logits = link.histogram.base + heights + (location / sd)[:, None] * cells.centres
    shares = pt.special.softmax(logits, -1)
    return pm.NormalMixture(names.value, shares, centres, sigma=scale[:, None], dims=node.dim)


def _sums(link: Link, node: Node, parents: Tensor, coef: Tensor) -> Tensor:
    """Return each output's sum of terms: (rows, outputs)."""
    predictor, free = link.predictor, [node.parents.index(j) for j in node.free]

    def basis(parents: Array) -> tuple[Array, Array]:
        X, start, levels = node.rows(parents), 1, []
        for term in predictor.intercepts:
            levels.append([np.where((at := term.places(X)) < 0, 0, start + at), term.factors(X)])
            start += len(term)
        return DesignMatrix(predictor, Bases(X)).functions.T, np.reshape(levels, (-1, 2, len(X)))

    def pulled(parents: Array, by_function: Array) -> list[Array]:
        found = np.zeros(parents.shape)
        for k in free:
            step = _NUDGE * (np.ptp(parents[:, k]) or 1) * (np.arange(parents.shape[1]) == k)
            rise = basis(parents + step)[0] - basis(parents - step)[0]
            found[:, k] = (rise * by_function).sum(1) / (2 * step[k])
        return [found]

    functions, levels = InNumPy(basis, 2, 3, name="basis", pulled=pulled if free else None)(parents)
    table = pt.zeros((predictor.lengths.sum(), predictor.n_outputs))
    sums = functions @ table[predictor.places[::-1]].set(coef[: predictor.n_core])
    if not predictor.intercepts:
        return sums
    intercepts = pt.concatenate([pt.zeros(predictor.n_leading), coef[predictor.n_core :]])
    by_level = intercepts.reshape((-1, predictor.n_leading))[levels[:, 0].astype("int64")]
    return sums[:, : predictor.n_leading].inc((by_level * levels[:, 1, :, None]).sum(0))


def _placed(link: Link, node: Node, parents: Array) -> tuple[Any, Array]:
    """Place the cells as if all sums were 0; also return the rows' offsets."""
    cells, X = link.histogram.cells, node.rows(parents)
    offsets, sums = cells.offsets(Bases(X)), np.zeros((link.predictor.n_outputs, len(X)))
    return cells.place(sums, offsets, node.limits(X)), offsets


def _in_cells(
    link: Link, node: Node, value: Tensor, parents: Tensor, heights: Tensor, sums: Tensor
) -> Tensor:
    """A softmax over the cells, times the density within the one that a value is in."""

    def locate(values: Array, parents: Array) -> tuple[Array, ...]:
        placed, y = _placed(link, node, parents)[0], node.cells(values)
        room = np.ones((link.n_cells, len(y))) * (1 if placed.room is None else placed.room)
        gain = np.ones((link.predictor.n_outputs, len(y))) * placed.gain
        return placed.codes(y), placed.log_shape(y), np.log(room).T, gain.T

    def holding(values: Array, parents: Array) -> list[Array]:
        held = _placed(link, node, parents)[0].holding(node.cells(values), node.sides(parents))
        return [np.log(held + TINY).T]

    cell, log_shape, log_room, gain = InNumPy(locate, 1, 1, 2, 2, name="cell")(value, parents)
    logits = heights + (sums * gain) @ link.histogram.scores.T
    if node.is_censored:
        log_held = InNumPy(holding, 2, name="range")(value, parents)
        own, log_shape = (
            pt.logsumexp(logits + log_held, -1),
            log_shape * pt.eq(parents[:, -1], EXACT),
        )
    else:
        own = logits[pt.arange(value.shape[0]), cell.astype("int64")]
    return own - pt.logsumexp(logits + log_room, -1) + log_shape


def _in_kernels(
    link: Link, node: Node, value: Tensor, parents: Tensor, heights: Tensor, sums: Tensor
) -> Tensor:
    """The mass of a value's stretch and of its heap, over that of all values within the limits."""
    kernels = link.histogram.cells
    assert isinstance(kernels, Kernels)
    n_heaps = len(kernels.heaps)

    def locate(values: Array, parents: Array) -> tuple[Array, ...]:
        placed, offsets = _placed(link, node, parents)
        stretch = kernels.stretch(y := node.cells(values), node.sides(parents))
        stretch = stretch._replace(log_factor=stretch.log_factor + placed.log_leak(y))
        ends = [kernels.transformed(end) + 0 * stretch.low for end in placed.span]
        is_on = np.arange(n_heaps)[:, None] == stretch.heap
        allowed = placed.within_limits(kernels.heaps) & np.ones(len(values), bool)
        return np.array([*stretch[:5], *ends, offsets[0]]), is_on.T, allowed.T

    known, is_on, allowed = InNumPy(locate, 2, 2, 2, name="stretch")(value, parents)
    low, high, length, log_factor, log_floor, least, most, novelty = (known[k] for k in range(8))
    location, log_sd, log_scale = (sums[:, r, None] for r in kernels.placing)
    log_scale = log_sd + log_scale * kernels.damping(log_scale, pt)
    scale = pt.sqrt(pt.exp(2 * log_scale) + novelty[:, None])
    if kernels.usual_stretch:
        tilt = sums[:, -1:] * kernels.by_value(location, scale, pt)
        sums = pt.concatenate([sums[:, :-1], tilt], 1)
    share = pt.special.softmax(heights + sums @ link.histogram.scores.T, -1)

    def mass(low: Tensor, high: Tensor, length: Tensor) -> Tensor:
        """Return F(high) - F(low) of each logistic kernel, in a form that keeps its digits."""
        low, high = (
            (((end[:, None] - location) / scale).clip(-FARTHEST, FARTHEST) - kernels.centres)
            / kernels.widths
            for end in (low, high)
        )
        within = -pt.expm1(-length[:, None] / scale / kernels.widths)
        return pt.sigmoid(high) * pt.sigmoid(-low) * within

    of_heaps, of_kernels = share[:, :n_heaps], share[:, n_heaps:]
    own = (of_kernels * mass(low, high, length)).sum(-1) * pt.exp(log_factor)
    total = (of_kernels * (mass(least, most, most - least) + LEAST_ROOM)).sum(-1)
    if n_heaps:
        own, total = own + (of_heaps * is_on).sum(-1), total + (of_heaps * allowed).sum(-1)
    return pt.log(own / total + pt.exp(log_floor))


def _in_rates(
    link: Link, node: Node, value: Tensor, parents: Tensor, heights: Tensor, sums: Tensor
) -> Tensor:
    """PyMC's own negative binomial, of the steps of a value."""
    rates = link.histogram.cells
    assert isinstance(rates, Rates)

    def locate(values: Array, parents: Array) -> tuple[Array, ...]:
        return *rates.counted(node.cells(values)), _placed(link, node, parents)[1]

    steps, log_height, offsets = InNumPy(locate, 1, 1, 2, name="steps")(value, parents)
    mean, dispersion, counted = rates.moments(sums.T, offsets, pt)
    count = pm.NegativeBinomial.dist(mu=(mean + TINY) / counted, alpha=1 / dispersion)
    own = pt.log(counted) + pm.logp(count, steps)
    if rates.has_zeros:
        own = pt.switch(steps > 0, own, pt.logaddexp(own, pt.log1p(-counted)))
    return own + log_height
