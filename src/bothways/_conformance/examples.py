"""Made-up rows that suit a family."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bothways._core.factor import Factor, closed_form_holds
from bothways._core.factors import distribution_of
from bothways._core.layout import leaves
from bothways._util.arrays import Array
from bothways._util.symbolic import evaluate, starting_values
from bothways.families import Columns, Family, Independent, Mixture

_N_ROWS, _N_CLASSES = 60, 3


def example_rows(family: Family, seed: int) -> tuple[pd.DataFrame, Array]:
    """Return a table with the columns that the family names, or else with three."""
    names: list[Hashable] = ["a", "b", "c"]
    if isinstance(listing := family.family if isinstance(family, Mixture) else family, Independent):
        names = [name for columns, _ in listing.parts for name in columns]
        names = list(range(len(names))) if all(isinstance(n, Integral) for n in names) else names
    rng, y = np.random.default_rng(seed), np.arange(_N_ROWS) % _N_CLASSES
    table: dict[Hashable, Array] = {}
    for index, part in leaves(family, names, np.arange(len(names))):
        cells = _cells(part, y, len(index), rng)
        table |= {names[j]: column for j, column in zip(index, cells.T, strict=True)}
    return pd.DataFrame(table)[names], y


def _cells(family: Family, y: Array, width: int, rng: np.random.Generator) -> Array:
    shape, lean = (len(y), width), rng.uniform(0.35, 0.65, (_N_CLASSES, width))[y]
    match family.support.kind:
        case "real" if np.isinf([family.support.lower, family.support.upper]).all():
            return 5 + 6 * lean + rng.standard_normal(shape) + rng.standard_normal((len(y), 1))
        case "numbers" | "any" if closed_form_holds(family, ()):
            cells = rng.poisson(4 * lean + 2 * rng.random((len(y), 1))) / 10 ** (
                np.arange(width) % 2
            )
            return cells * (rng.random(shape) < 0.8)
        case "amounts":
            return rng.poisson(4 * lean)
        case "binary":
            return rng.binomial(1, lean)
        case "levels":
            return np.array(["p", "q", "r"])[rng.binomial(2 - np.arange(width) % 2, lean)]
    return _drawn_rows(family, y, width, rng)


def _drawn_rows(family: Family, y: Array, width: int, rng: np.random.Generator) -> Array:
    """Draw from the family near the centre of its prior, since only it knows its support."""
    ones, no_levels = np.ones(width), np.zeros(width, int)
    alpha = getattr(family, "alpha", np.nan)
    summaries: Any = {"alpha": alpha, "mean": 3 * ones, "sd": ones, "within_variance": ones}
    columns = Columns(
        None,
        np.arange(width),
        no_levels,
        ((),) * width,
        _N_CLASSES,
        ordered=no_levels > 0,
        **summaries,
    )
    factor = Factor(family, columns)
    with pm.Model(
        coords={"class": range(_N_CLASSES), columns.dim: columns.names}, model=None
    ) as model:
        params = factor.declare()
    point = [value + 0.3 * rng.standard_normal(value.shape) for value in starting_values(model)]
    near_centre = distribution_of(factor, evaluate(model, params, point))
    return near_centre.draw(np.full((len(y), width), np.nan), y, rng)
