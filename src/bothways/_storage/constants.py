"""A factor's constants as named arrays, and back. The names are part of the file format."""

from dataclasses import replace
from typing import Any

import numpy as np

from bothways._bins.bins import Bins
from bothways._bins.cycle import EVEN, Cycle
from bothways._core.columns import Columns, Constants
from bothways._core.factor import Factor
from bothways._util.records import field_values
from bothways.families._multinomial import Multinomial, Totals
from bothways.families._tree.coding import Coding
from bothways.families._tree.constants import TreeConstants
from bothways.families._tree.family import Binned
from bothways.families._tree.forest import Forest
from bothways.families._tree.levels import Levels
from bothways.families._tree.prior import TreePrior

_PIECES = ("knots", "bin", "share")


def flattened(columns: Columns) -> dict[str, Any]:
    """Lay out a built-in family's record. A user's own constants are a dict already."""
    prior = {} if columns.users_prior is None else {"prior": columns.users_prior}
    match columns.constants:
        case TreeConstants(coding=coding, forest=forest) as tree:
            stored: dict[str, Any]
            bins, nothing = coding.bins.values(), np.empty(0, int)
            stored = {n: np.concatenate([nothing, *(getattr(b, n) for b in bins)]) for n in _PIECES}
            counts = np.array([(len(b.bin), b.step, b.scale) for b in bins], int).reshape(-1, 3).T
            stored |= dict(zip(("pieces", "step", "scale"), counts, strict=True))
            stored |= {"parent": forest.parent, "strength": tree.strength}
            stored["unit"] = tree.unit
            stored["levels"] = {j: field_values(levels) for j, levels in coding.levels.items()}
            stored["spellings"] = {
                j: b.spellings for j, b in coding.bins.items() if b.spellings.size
            }
            stored["cycles"] = {
                j: field_values(b.cycle)
                for j, b in coding.bins.items()
                if isinstance(b.cycle, Cycle)
            }
            return stored | {"prior_mean": tree.prior.mean, "alpha": tree.prior.alpha}
        case Totals(total=total, frequency=frequency):
            return prior | {"total": total, "frequency": frequency}
        case Constants():
            return prior
    return columns.constants | prior


def with_records(factor: Factor) -> Columns:
    """Return the columns of a factor that was read with its constants still flat."""
    columns, stored = factor.columns, dict(factor.columns.constants)
    if factor.arguments and "prior" in stored:
        columns = replace(columns, users_prior=stored.pop("prior"))
    if isinstance(factor.family, Binned):
        return replace(columns, constants=_tree(stored, columns))
    is_totals = isinstance(factor.family, Multinomial) and stored.keys() == {"total", "frequency"}
    return replace(columns, constants=Totals(**stored) if is_totals else stored)


def _tree(stored: dict[str, Any], columns: Columns) -> TreeConstants:
    ends = stored["pieces"].cumsum()
    knots = np.split(stored["knots"], ends + np.arange(1, len(ends) + 1))
    pieces = knots, np.split(stored["bin"], ends), np.split(stored["share"], ends)
    numbers = np.flatnonzero(columns.sizes == 0).tolist()
    spellings = [stored.get("spellings", {}).get(j, np.empty(0)) for j in numbers]
    found = stored.get("cycles", {})
    cycles = [Cycle(**found[j]) if j in found else EVEN for j in numbers]
    bins = map(Bins, *pieces, stored["step"].tolist(), stored["scale"].tolist(), spellings, cycles)
    levels = {j: Levels(**fields) for j, fields in stored.get("levels", {}).items()}
    coding = Coding(dict(zip(numbers, bins, strict=True)), columns, levels)
    forest, unit = Forest(coding.sizes, stored["parent"]), stored.get("unit", np.ones(1))
    prior = TreePrior(stored["prior_mean"], stored["alpha"])
    return TreeConstants(coding, forest, stored["strength"], unit, prior)
