"""Questions about one new row, put as dicts of column to value, range or set."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bothways._data.containers import ORDERED
from bothways._data.descriptions import DateColumn
from bothways._data.event import CLASS, Event, position, read_cell
from bothways._data.region import Spans
from bothways._data.table import recode
from bothways._inference.fitted import Fitted
from bothways._queries.distribution import RowDistribution
from bothways._queries.events import (
    conditional_mean,
    draw_labels,
    log_mass,
    log_mass_draws,
    only_class,
)
from bothways._queries.grid import bulk, on_step, point_masses
from bothways._queries.quantiles import event_quantiles, step_of
from bothways._util.arguments import read_shares
from bothways._util.arrays import Array, column_quantiles
from bothways._util.messages import listed, warn
from bothways._util.scores import log_sum_exp

type Values = Mapping[Hashable, Any]
type JointFit = Fitted[RowDistribution]

_LEAST_LOG_EVIDENCE = -1e9  # below it, a difference of two log densities is mostly rounding
_PILOT_ROWS = 10_000


def log_probability(fit: JointFit, values: Values, given: Values | None) -> float:
    """Return log P(values | given)."""
    fit, condition, evidence = _question(fit, values, given)
    return float(log_mass(fit.state, _both(fit, values, given, condition))[0] - evidence)


def probability_draws(fit: Fitted[Any], values: Values, given: Values | None) -> Array:
    """Return P(values | given) under each posterior draw."""
    fit, condition, _ = _question(fit, values, given)
    both = _both(fit, values, given, condition)
    asked = np.vstack([both.X, condition.X])
    scorer = fit.state.scorer(None if both.region or condition.region else lambda: asked)
    return np.exp(log_mass_draws(scorer, both) - log_mass_draws(scorer, condition))


class Points(NamedTuple):
    """The values at which a distribution is shown."""

    index: pd.Index
    cells: Array
    name: str
    unit: float  # that a probability is spread over
    are_all: bool

    @classmethod
    def of(cls, fit: JointFit, column: Hashable, condition: Event, at: Any) -> "Points":
        schema, j = fit.schema, position(column, fit.schema, fit.target)
        name, unit, step = "probability", 1.0, 0.0
        if levels := levels_of(fit, j):
            points = list(levels if at is None else np.ravel(np.array(at, object)))
            cells: Array = np.arange(len(levels))
            if at is not None:
                cells = np.array([_code(fit, column, j, point) for point in points])
        else:
            points, step = column_grid(fit, j, condition, at)
            cells = np.array(points)
            if not step or step % 1:  # a probability on a finer resolution, spread over its step
                name, unit = "density", step or 1.0
                cells = on_step(cells, step) if step else cells
        are_all = at is None and bool(levels or (step and np.allclose(np.diff(cells), step)))
        if j in schema.dates:
            points = schema.dates[j].decode(np.array(points, float)).as_pandas()
        return cls(pd.Index(points, name=column, tupleize_cols=False), cells, name, unit, are_all)


def levels_of(fit: JointFit, j: int) -> Sequence[Any]:
    """List a column's levels, or the classes."""
    return fit.target.classes.tolist() if j == CLASS else fit.schema.levels(j)


def numeric_levels(fit: JointFit, column: Hashable, j: int) -> Array:
    """Return levels as numbers, to be averaged."""
    if not pd.api.types.is_numeric_dtype(pd.Series(levels := levels_of(fit, j))):
        raise ValueError(
            f"Column {column!r} holds levels ({listed(levels, 3)}), which have no mean. "
            "Ask for its distribution."
        )
    return np.array(levels, float)


def level_quantiles(fit: JointFit, column: Hashable, j: int, probability: Array, q: Array) -> Array:
    """Return (q, rows) from the probabilities (rows, levels) of levels that have an order."""
    levels = pd.Series(levels_of(fit, j))
    if fit.target.dtype in ORDERED if j == CLASS else fit.schema.ordered[j]:
        order = recode(levels.tolist(), fit.target.categories)[:-1] if j == CLASS else levels.index
    elif not pd.api.types.is_numeric_dtype(order := levels):
        raise ValueError(
            f"Column {column!r} holds levels ({listed(levels, 3)}) that have no order, and so no "
            "quantiles. Ask for its distribution."
        )
    order = np.argsort(np.asarray(order))
    places = np.broadcast_to(np.arange(len(order))[:, None], probability.T.shape)
    found = levels.to_numpy()[order[column_quantiles(places, probability.T[order], q)]]
    is_void = np.isnan(probability[:, 0])
    return np.where(is_void, np.array(None), found) if is_void.any() else found


def column_distribution(
    fit: JointFit, column: Hashable, given: Values | None, at: Any = None
) -> pd.Series:
    """Return the probability or the density of each of a column's values."""
    fit, condition, evidence = _question(fit, {column: None}, given)
    if (j := position(column, fit.schema, fit.target)) != CLASS and not np.isnan(condition.X[0, j]):
        raise ValueError(f"Column {column!r} is asked for, but given fixes it.")
    cells = (points := Points.of(fit, column, condition, at)).cells
    state = fit.state if levels_of(fit, j) else fit.state.along(j)
    mass = log_mass(state, Event.each(j, cells, condition) & condition) if len(cells) else cells
    # Simulated parts each have their own error. Where they are all there, they are their own total.
    if points.are_all and not fit.state.is_exact:
        evidence = float(log_sum_exp(mass, 0))
    return pd.Series(np.exp(mass - evidence) / points.unit, points.index, name=points.name)


def column_quantile(fit: JointFit, column: Hashable, q: Any, given: Values | None) -> Any:
    """Return one quantile, or a Series of them."""
    shares, (fit, condition, _) = read_shares(q), _question(fit, {column: None}, given)
    if not (levels := levels_of(fit, j := position(column, fit.schema, fit.target))):
        cells = event_quantiles(fit.state, fit.schema, condition, j, shares)
        found = fit.schema.column(j).values(cells)
    else:
        if j != CLASS and not np.isnan(cell := condition.X[0, j]):
            probability = 1.0 * (np.arange(len(levels)) == cell)
        else:
            probability = column_distribution(fit, column, given).to_numpy()
        found = level_quantiles(fit, column, j, probability[None], shares)[:, 0].tolist()
    return pd.Series(found, pd.Index(shares, name="q"), name=column) if np.ndim(q) else found[0]


def column_mean(fit: JointFit, column: Hashable, given: Values | None) -> Any:
    """Return the mean of numbers, of moments, or of levels that are numbers."""
    fit, condition, _ = _question(fit, {column: None}, given)
    schema, j = fit.schema, position(column, fit.schema, fit.target)
    if not levels_of(fit, j):
        return schema.value(j, conditional_mean(fit.state, condition, j))
    levels = numeric_levels(fit, column, j)
    if j != CLASS and not np.isnan(cell := condition.X[0, j]):
        return float(levels[int(cell)])
    return float(np.average(levels, weights=column_distribution(fit, column, given)))


def _question(fit: Fitted[Any], asked: Values, given: Values | None) -> tuple[Any, Event, float]:
    """Return the model as it answers for some columns, and then as `read_condition` does."""
    event = _given(fit, given)
    names = [*(asked if isinstance(asked, Mapping) else ()), *(given or ())]
    columns = [position(name, fit.schema, fit.target) for name in names]
    fit = replace(fit, state=fit.state.asked_of(columns, event.X, event.region))
    return fit, *_with_evidence(fit, event, given)


def read_condition(fit: JointFit, given: Values | None) -> tuple[Event, float]:
    """Read what is given, and find its log probability."""
    return _with_evidence(fit, _given(fit, given), given)


def _given(fit: JointFit, given: Values | None) -> Event:
    return _event(fit, {} if given is None else given, "given")


def _with_evidence(fit: JointFit, event: Event, given: Values | None) -> tuple[Event, float]:
    evidence = 0.0 if event.is_certain else float(log_mass(fit.state, event)[0])
    if evidence == -np.inf and event.region:
        event = _at_nearest_values(fit, event)
        evidence = float(log_mass(fit.state, event)[0])
    if not evidence > _LEAST_LOG_EVIDENCE:
        raise ValueError(
            f"The evidence {dict(given or {})!r} is impossible: its probability is zero, or "
            "too near zero to condition on."
        )
    return event, evidence


def _at_nearest_values(fit: JointFit, event: Event) -> Event:
    """Give a binned column any value at all, even where a range or set holds none of its mass.

    Such a range stands for its value that lies nearest to the column's mean.
    """
    X, region, nothing = event.X.copy(), dict(event.region), np.full_like(event.X, np.nan)
    for j, spans in event.region.items():
        if not isinstance(spans, Spans) or fit.schema.named([j])[0] not in fit.state.steps:
            continue
        if log_mass(fit.state, Event(nothing, {j: spans}, event.classes | True))[0] == -np.inf:
            mean = conditional_mean(fit.state, Event(nothing, {}, event.classes | True), j)
            nearest = np.clip(mean, *region.pop(j))
            X[0, j] = nearest[np.abs(nearest - mean).argmin()]
    return Event(X, region, event.classes)


def column_grid(fit: JointFit, j: int, condition: Event, at: Any) -> tuple[list[float], float]:
    """Return points of a column of numbers, and its resolution or 0."""
    state, rng = fit.state.for_questions(1).restricted(condition.region), np.random.default_rng(0)
    name, n = fit.schema.named([j])[0], _PILOT_ROWS if at is None else 200
    complete = state.completer(rng, (condition.X, only_class(condition)))
    sample = complete(condition.X.repeat(n, 0), draw_labels(state, condition, n, rng))[0][:, j]
    if not (sample := sample[~np.isnan(sample)]).size:
        raise ValueError(f"Column {name!r} does not apply to such rows.")
    step, described = step_of(state, fit.schema, j, sample), fit.schema.column(j)
    if not (step or fit.schema.constant[j]) and (heaps := point_masses(sample)).size:
        warn(
            f"Column {name!r} has a point mass at {listed(described.values(heaps))}, which a "
            "density cannot show. Ask prob for it, as a set of one value."
        )
    if isinstance(described, DateColumn):
        if at is None:
            return np.unique(described.held(bulk(sample, step))).tolist(), step
        at = [read_cell(fit.schema, j, v) for v in (at if pd.api.types.is_list_like(at) else [at])]
    try:
        points = bulk(sample, step) if at is None else np.asarray(at, float).ravel()
    except (TypeError, ValueError):
        points = np.array([np.nan])
    if not np.isfinite(points).all():
        raise ValueError(f"at must hold finite numbers for column {name!r}; got {at!r}.")
    whole = step and not step % 1 and not (points % 1).any()
    return (points.astype(int) if whole else points).tolist(), step


def _event(fit: JointFit, values: Values, argument: str) -> Event:
    return Event.read(values, fit.schema, fit.target, argument, fit.state.steps)


def _both(fit: JointFit, values: Values, given: Values | None, condition: Event) -> Event:
    event = _event(fit, values, "values")
    for name in (name for name in values if name in (given or ())):
        j = position(name, fit.schema, fit.target)
        fixed = condition.classes.sum() == 1 if j == CLASS else not np.isnan(condition.X[0, j])
        if fixed and not (j in event.region or isinstance(values[name], set | slice)):
            raise ValueError(f"Column {name!r} is in both values and given.")
    if values and all(pd.isna(value) is True for value in values.values()):
        warn(
            f"Nothing is asked of column {listed(values)}, so the answer is 1: a gap stands "
            "for any value, and whether a cell is missing is not modelled."
        )
    return event & condition


def _code(fit: JointFit, column: Hashable, j: int, level: Any) -> int:
    event = _event(fit, {column: {level}}, "at")
    return int(np.argmax(event.classes if j == CLASS else event.region[j]))
