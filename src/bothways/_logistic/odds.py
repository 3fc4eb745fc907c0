"""Odds ratios, as a table to report."""

import datetime
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bothways._data.schema import Schema
from bothways._data.target import Target
from bothways._logistic.design import Design
from bothways._logistic.objective import MAX_HESSIAN_SIZE
from bothways._logistic.state import LogisticState, date_units, log_odds_ratios
from bothways._util.arguments import interval_name, interval_tails
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn

_MOST_NAMED = 6


def odds_table(state: LogisticState, target: Target, prob: float, per: Any) -> pd.DataFrame:
    """Return the ratios and their bounds; with `per`, also what each compares."""
    design, logs = state.model.design, log_odds_ratios(state.model, state.stored.values["coef"])
    reported, (first, *events) = design.contrasts()[0], target.classes.tolist()
    columns, centre, tails = design.column[reported].tolist(), logs.mean(0), interval_tails(prob)
    steps = _read_steps(design, columns, {} if per is None else per)
    paired = {j for smooth in design.smooths if len(smooth.columns) > 1 for j in smooth.columns}
    if averaged := sorted(paired.intersection(columns)):
        warn(
            f"Column {listed(design.schema.named(averaged))} interacts with another, so its odds "
            "ratio is an average over the rows, and may hold for none of them."
        )
    if state.sampling is not None:
        bounds = np.quantile(logs, tails, axis=0)
    elif state.standard_errors is not None:
        bounds = centre + ndtri(tails)[:, None, None] * state.standard_errors
    else:
        bounds = np.full((2, *centre.shape), np.nan)
        warn(
            "The bounds are NaN: a model from to_logistic, one of more than "
            f"{MAX_HESSIAN_SIZE:,} coefficients, or one that smooths beside a column of very many "
            "levels, has no standard errors. Use inference='posterior'."
        )
    index = pd.Index(design.named(reported), name="term", tupleize_cols=False)
    if len(events) > 1:
        index = pd.MultiIndex.from_product([target.classes[1:], index], names=["class", "term"])
    with np.errstate(over="ignore"):
        ratios = np.exp([centre * steps, *np.sort(bounds * steps, 0)]).reshape(3, -1).T
    table, schema = pd.DataFrame(ratios, index, ["odds_ratio", "lower", "upper"]), design.schema
    references = {j: schema.levels(j)[0] for j in columns if schema.has_levels[j]}
    if per is None:  # numbers alone, with the rest in the heading
        named = [f"{schema.named([j])[0]}={level}" for j, level in references.items()]
        event = f"{target.name}={events[0] if len(events) == 1 else 'class'} against {first}"
        levels = ", ".join(named[:_MOST_NAMED] + ["..."] * (len(named) > _MOST_NAMED))
        notes = [
            event,
            f"reference {levels}" * bool(named),
            date_units(schema),
            interval_name(prob),
        ]
        return table.rename_axis(columns="; ".join(filter(None, notes)))
    return table.rename_axis(columns=interval_name(prob)).assign(
        event=[f"{target.name}={event} against {first}" for event in events for _ in columns],
        per=[_shown(schema, *pair) for pair in zip(columns, steps, strict=True)] * len(events),
        reference=pd.Series([references.get(j) for j in columns] * len(events), index, object),
    )


def _shown(schema: Schema, j: int, step: float) -> Any:
    if j in schema.dates:
        return step * schema.dates[j].one_unit
    return np.nan if schema.has_levels[j] else step


def _read_steps(design: Design, columns: list[int], per: Mapping[Hashable, Any]) -> Array:
    if not isinstance(per, Mapping):
        raise TypeError(f"per must be a dict of column to step; got {per!r}.")
    names = design.schema.named(columns)
    lines = [
        name for name, j in zip(names, columns, strict=True) if not design.schema.has_levels[j]
    ]
    dates, per = {design.schema.named([j])[0]: c for j, c in design.schema.dates.items()}, dict(per)
    for name, step in per.items():
        if name in dates and isinstance(step, datetime.timedelta | np.timedelta64):
            per[name] = step = pd.Timedelta(step) / dates[name].one_unit
        if name not in lines:
            raise ValueError(
                f"per names {name!r}, but the columns of numbers with one odds ratio are "
                f"{listed(lines) or 'none'}. contrast compares two values of a curve."
            )
        if not (isinstance(step, Real) and np.isfinite(float(step)) and step):
            raise ValueError(f"per must give {name!r} a finite step other than 0; got {step!r}.")
    return np.array([per.get(name, 1) for name in names], float)
