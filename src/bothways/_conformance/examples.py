"""Made-up rows that suit a family."""

from collections.abc import Hashable
from numbers import Integral

import numpy as np
import pandas as pd

from bothways._arrays import Array
from bothways._data.schema import Reading
from bothways._lazy import pm
from bothways._symbolic import interpret, starting_values
from bothways.families import Columns, Family, Independent
from bothways.families._block import Block
from bothways.families._independent import assign

_N_ROWS, _N_CLASSES = 60, 3


def example_rows(family: Family, seed: int) -> tuple[pd.DataFrame, Array]:
    """Return a table with the columns that the family names, or else with three."""
    names: list[Hashable] = ["a", "b", "c"]
    if isinstance(family, Independent):
        names = [name for columns, _ in family.parts for name in columns]
        names = list(range(len(names))) if all(isinstance(n, Integral) for n in names) else names
    rng, y = np.random.default_rng(seed), np.arange(_N_ROWS) % _N_CLASSES
    table: dict[Hashable, Array] = {}
    for index, part in assign(family, names, len(names)):
        cells = _cells(part, y, len(index), rng)
        table |= {names[j]: column for j, column in zip(index, cells.T, strict=True)}
    return pd.DataFrame(table)[names], y


def _cells(family: Family, y: Array, width: int, rng: np.random.Generator) -> Array:
    shape, lean = (len(y), width), rng.uniform(0.35, 0.65, (_N_CLASSES, width))[y]
    match Block.type_for(family).reading:
        case Reading.REAL:
            return 5 + 6 * lean + rng.standard_normal(shape) + rng.standard_normal((len(y), 1))
        case Reading.COUNT:
            return rng.poisson(4 * lean)
        case Reading.BINARY:
            return rng.binomial(1, lean)
        case Reading.CATEGORICAL:
            return np.array(["p", "q", "r"])[rng.binomial(2 - np.arange(width) % 2, lean)]
    return _own_rows(family, y, width, rng)


def _own_rows(family: Family, y: Array, width: int, rng: np.random.Generator) -> Array:
    """Draw from the family near the centre of its prior, since only it knows its support."""
    ones, no_levels = np.ones(width), np.zeros(width, int)
    summary = {"mean": 3 * ones, "sd": ones, "within_variance": ones}
    columns = Columns(None, np.arange(width), no_levels, ((),) * width, _N_CLASSES)
    block = Block(family, columns).with_columns(**summary)
    with pm.Model(coords={"class": range(_N_CLASSES), **block.coords()}, model=None) as model:
        params = block.declare()
    point = [value + 0.3 * rng.standard_normal(value.shape) for value in starting_values(model)]
    values = interpret(model.value_vars, model.replace_rvs_by_values(list(params.values())))(*point)
    distribution = block.distribution(
        {k: np.array(v)[None] for k, v in zip(params, values, strict=True)}
    )
    return distribution.draw(np.full((len(y), width), np.nan), y, rng)
