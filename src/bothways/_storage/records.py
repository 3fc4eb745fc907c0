"""The records of links and chains, as their fields under a name.

The names and the keys belong to the format. A key is its field's name, unless `_KEYS` has another.
"""

from typing import Any

from bothways._bins.bins import Bins
from bothways._bins.cycle import Cycle, Even
from bothways._chain import gaps, normal_proposal
from bothways._chain.groups import approximation, layout, summaries
from bothways._data.calendar import Ticks
from bothways._data.descriptions import DateColumn
from bothways._data.fresh import Identifier
from bothways._data.groups import Grouping
from bothways._data.outcome import Outcome
from bothways._data.times import Form
from bothways._link import cells, effects, extrapolation, histograms, kernels, link, measure, power
from bothways._link.rates import Rates
from bothways._regression import predictor, prior, terms
from bothways._regression.groups import GroupEffects
from bothways._storage import anchored, format_2
from bothways._util.records import field_values

_RECORDS: dict[str, Any] = {
    "anchor": anchored.Anchor,
    "anchored": anchored.Anchored,
    "approximation": approximation.Approximation,
    "binned": cells.Binned,
    "bins": Bins,
    "boxes": terms.Boxes,
    "continued": terms.Continued,
    "coordinate": normal_proposal.Coordinate,
    "cycle": Cycle,
    "dates": DateColumn,
    "equations": predictor.Predictor,
    "even": Even,
    "form": Form,
    "gaps": gaps.Gaps,
    "group_effects": GroupEffects,
    "grouping": Grouping,
    "guide": normal_proposal.NormalProposal,
    "histogram": histograms.Histogram,
    "identifier": Identifier,
    "kernels": kernels.Kernels,
    "layout": layout.Layout,
    "level_cells": cells.Levels,
    "levels": terms.Indicators,
    "line": terms.Linear,
    "link": link.Link,
    "measure": measure.Measure,
    "monotone": terms.Monotone,
    "normal": prior.Prior,
    "normals": effects.Normals,
    "novelty": extrapolation.Novelty,
    "one": terms.Intercept,
    "outcome": Outcome,
    "power": power.Power,
    "prior": anchored.LeaningPrior,
    "product": terms.Interaction,
    "products": terms.Products,
    "rates": Rates,
    "rhythm": terms.Fourier,
    "slots": terms.Slots,
    "spline": terms.Spline,
    "spot": terms.PointMass,
    "spread": anchored.Spread,
    "sum": anchored.Sum,
    "summary": summaries.Summary,
    "ticks": Ticks,
    "trend": terms.Contrasts,
}
_KEYS = {
    "equations": {"n_outputs": "n_scores", "pairs": "uses", "intercepts": "effects"},
    "link": {"predictor": "equations"},
}
_NAMES = {cls: name for name, cls in _RECORDS.items()}


class Shelf:
    """Lists records once each, however often they are shared, and refers to them by position."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._places: dict[int, int] = {}

    def put(self, value: Any) -> Any:
        """Return a value with references in place of its records."""
        if type(value) is tuple:
            return tuple(map(self.put, value))
        if not (name := _NAMES.get(type(value))):
            return value
        if id(value) not in self._places:
            keys = _KEYS.get(name, {})
            entry = {keys.get(field, field): self.put(v) for field, v in _fields(value).items()}
            self.entries.append({"record": name} | entry)
            self._places[id(value)] = len(self.entries) - 1
        return {"entry": self._places[id(value)]}


def _fields(value: Any) -> dict[str, Any]:
    if type(value) is Even:
        return {}
    return value._asdict() if hasattr(value, "_asdict") else field_values(value)


def unshelved(entries: list[dict[str, Any]], value: Any) -> Any:
    """Undo `Shelf.put`."""
    made: list[Any] = []

    def resolved(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(resolved, value))
        return made[value["entry"]] if isinstance(value, dict) else value

    for entry in entries:
        name = entry["record"]
        fields = {key: field for field, key in _KEYS.get(name, {}).items()}
        found = {fields.get(k, k): resolved(v) for k, v in entry.items() if k != "record"}
        made.append((_RECORDS | format_2.RECORDS)[name](**found))
    return resolved(value)
