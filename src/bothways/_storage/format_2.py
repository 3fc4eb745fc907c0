"""The upgrade from format 2, whose regressions had other terms. Their links are in `anchored`."""

from dataclasses import replace
from typing import Any

import numpy as np

from bothways._link.cells import Binned, Cells
from bothways._link.histograms import Histogram
from bothways._regression.terms import Continued, Contrasts, Interaction, Linear, Spline, Term
from bothways._storage.anchored import Anchored


def upgrade(model: dict[str, Any], estimator: Any) -> None:
    """Bring the document of an estimator's fitted model to format 3, but for its `RECORDS`."""
    if model["kind"] == "chain":
        model.setdefault("rules_are_found", estimator.rules == "auto")
    if model["kind"] == "logistic":
        smooths = tuple(_smooth(**smooth) for smooth in model["terms"].get("smooths", ()))
        model["terms"] |= {"smooths": smooths, "shelf": []}


def _smooth(kind: str, **fields: Any) -> Any:
    if kind == "pair":
        return Interaction(*((_smooth(**fields[side]),) for side in ("first", "second")))
    if kind == "marks":
        return Contrasts(**fields, kind="s" if fields["weights"].shape[1] > 1 else "trend")
    ends = (spline := Spline(**fields)).knots[[0, -1]]
    return Continued(spline, Linear(spline.column, ends[0], ends[1], 0.0, 1.0), spline.at(ends, 1))


def _bend(column: int, knots: Any, waves: Any, means: Any = 0.0) -> Term:
    if waves is not None:
        return Spline(column, knots, waves)
    return Spline(column, knots, 1.5 * (np.eye(len(knots) + 2) - means), "bump")


def _number_cells(**fields: Any) -> Cells:
    return Anchored(**fields) if fields.get("anchor") else Binned(fields["measure"])


def _histogram(**fields: Any) -> Histogram:
    if isinstance(old := fields["cells"], Anchored):
        by_value = (*fields["names"], "value").index("value")
        fields["cells"] = replace(old, by_value=by_value, n_outputs=len(fields["names"]))
    return Histogram(**fields)


RECORDS: dict[str, Any] = {"bend": _bend, "number_cells": _number_cells, "histogram": _histogram}
