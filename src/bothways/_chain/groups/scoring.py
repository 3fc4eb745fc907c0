"""The scores in which groups' effects are normal, and a first completion of training rows."""

from typing import NamedTuple

import numpy as np

from bothways._chain.groups.approximation import KNOTS, Approximation
from bothways._chain.groups.effects import Means, draw_effects
from bothways._chain.groups.layout import Hidden, Layout
from bothways._chain.normal_proposal import Coordinate
from bothways._chain.rules.amounts import Amounts
from bothways._data.groups import Nesting
from bothways._data.times import spelt
from bothways._link.location_scale import exponents
from bothways._link.power import Power
from bothways._regression.catalogue import FEW_ROWS, Unveiled
from bothways._util.arrays import Array

_USUAL, _BEYOND = np.array([0.01, 0.99]), 0.5  # a score stops so many spans beyond these quantiles
_FAR = 1e6  # sd, up to which an effect is its own score
_POWERS_OF_TIME = 3
_LEFT_OF_START, _MOST_STEPS = 0.02, 12  # of EM, which ends when so much of its start is left


class Scored(NamedTuple):
    """A column's coordinate; and for each dimension, what it is called and its sd."""

    coordinate: Coordinate
    labels: list[str]
    units: Array

    @classmethod
    def of(
        cls, amounts: Amounts, j: int, cells: Array, codes: Array, veil: Unveiled, *, is_time: bool
    ) -> "Scored":
        """Describe a column whose cells lie in the groups that have these `codes`."""
        schema, step = amounts.schema, amounts.cell_step(j)
        name, seen = schema.named([j])[0], ~np.isnan(cells)
        if schema.has_levels[j]:
            # An effect on a level that few groups hold would single them out.
            codes, count = np.arange(schema.sizes[j]), np.bincount(cells[seen].astype(int))
            codes = np.where(veil.is_common(j, codes) | schema.ordered[j], codes, count.argmax())
            cells = codes[cells[seen].astype(int)] * 1.0
            found = Coordinate.of(schema, j, cells, np.ones(len(cells)), raw=False)
            found = Coordinate(found.values, found.scores[codes])
            if schema.ordered[j]:
                scored = cls(found, [f"{name}"], np.ones(1))
            else:
                marked = [spelt(schema.levels(j)[code]) for code in codes[found.scores.argmax(0)]]
                labels = [f"{name}={level}" if len(found) > 1 else f"{name}" for level in marked]
                scored = cls(found, labels, 1 / np.ptp(found.scores, axis=0))
        else:
            scored = cls._of_numbers(
                name, veil.covering(j, cells[seen]), codes[seen], step, j not in schema.dates
            )
        if not is_time:
            return scored
        values, scores = scored.coordinate.values, scored.coordinate.scores[:, :1]
        powers = scores ** np.arange(1, min(_POWERS_OF_TIME + 1, len(np.unique(cells[seen]))))
        return scored._replace(coordinate=Coordinate(values, powers))

    @classmethod
    def _of_numbers(
        cls, name: object, y: Array, codes: Array, step: float, has_zero: bool
    ) -> "Scored":
        """Take the power under which groups are most even, as Box and Cox do."""
        if len(values := np.unique(y)) < 2:
            return cls(Coordinate(values, np.empty((1, 0))), [], np.empty(0))
        low, high = np.quantile(y, _USUAL)
        if high > low:
            y = y.clip(low - _BEYOND * (high - low), high + _BEYOND * (high - low))
        weight, count = np.ones(len(y)), np.bincount(codes).clip(1)

        def log_likelihood(power: Power) -> float:
            errors = (t := power(y)) - (np.bincount(codes, t) / count)[codes]
            steep = y if power.power == 1 else np.maximum(y, y[y > 0].min() / 4)
            return power.log_derivative(steep).mean() - np.log(np.abs(errors).mean() + 1e-12)

        each = (
            Power.of(e, y, weight, step)
            for e in exponents(y, weight, step, has_zero and len(values) >= FEW_ROWS)
        )
        power = max(each, key=log_likelihood)
        if len(values) >= min(KNOTS, len(y) / FEW_ROWS):
            values = power.undone(np.linspace(power(y).min(), power(y).max(), KNOTS))
        scores = power(values.clip(y.min(), y.max()))[:, None]
        return cls(Coordinate(values, scores), [power.name(name)], np.array([power.sd]))

    def effects(self, j: int, depth: int, suffix: str) -> list[tuple[Hidden, "Scored"]]:
        """Describe the means of its dimensions in the groups of a depth."""
        ends = np.array([-_FAR, _FAR])
        return [
            (
                Hidden(f"mean({label}{suffix})", "effect", j, depth, ends * unit),
                Scored(Coordinate(ends * unit, ends[:, None]), [label], np.array([unit])),
            )
            for label, unit in zip(self.labels, self.units, strict=False)
        ]


def first_completion(
    normal: Approximation, X: Array, missing: Array, nesting: Nesting, rng: np.random.Generator
) -> tuple[Approximation, Array, Array]:
    """Fit the approximation by stochastic EM.

    Also return a draw of all scores, and the share of each column's effect that the rows tell.
    """
    layout, told = normal.layout, np.ones(X.shape[1])
    is_gap = missing[:, normal.owner] & ~np.isin(normal.owner, layout.having("effect"))
    scores = np.where(is_gap, rng.standard_normal(is_gap.shape), normal.scores(X))
    share = np.clip(is_gap.mean(0).max(initial=0), 1e-9, 0.9)
    n_steps = min(int(np.log(_LEFT_OF_START) / np.log(share)) + 2, _MOST_STEPS) * is_gap.any()
    for step in range(n_steps + 1):
        if step:
            found = normal.given(scores, missing, nesting, rng)
            scores = found.filling(scores, found.mean + found.noise)
        _redraw_effects(layout, normal.owner, scores, nesting, told, rng)
        normal = normal.fitted(scores, nesting)
    return normal, scores, told


def _redraw_effects(
    layout: Layout,
    owner: Array,
    scores: Array,
    nesting: Nesting,
    told: Array,
    rng: np.random.Generator,
) -> None:
    """Average from the rows outwards, and then draw from the outermost groups inwards."""
    depths, is_effect = layout.depth[owner], np.isin(owner, layout.having("effect"))
    is_time, means = np.isin(owner, [*layout.of("step")]), {}
    for depth in range(layout.of_rows - 1, -1, -1):
        members = scores[nesting.heads(depth + 1)][:, (depths == depth + 1) & ~is_time]
        if depth + 1 == layout.of_rows and is_time.any():
            means[depth] = Means.over_time(members, scores[:, is_time], nesting)
        else:
            means[depth] = Means.of(members, nesting, depth)
        scores[:, is_effect & (depths == depth)] = means[depth].values[nesting.codes(depth)]
    for depth in range(layout.of_rows):
        if (own := is_effect & (depths == depth)).any():
            given = scores[nesting.heads(depth)][:, (depths <= depth) & ~own]
            drawn, told[owner[own]] = draw_effects(means[depth], given, rng)
            scores[:, own] = drawn[nesting.codes(depth)]
