"""The records of links and chains, as their fields under a name. Both belong to the format."""

from typing import Any

from bothways._bins.bins import Bins
from bothways._bins.cycle import Cycle, Even
from bothways._chain import gaps, guide, identifiers
from bothways._data.calendar import Ticks
from bothways._data.descriptions import DateColumn
from bothways._data.outcome import Outcome
from bothways._data.times import Form
from bothways._link import anchor, cells, draft, equations, histograms, link, spread, terms
from bothways._util.records import field_values

_RECORDS: dict[str, Any] = {
    "anchor": anchor.Anchor,
    "bend": terms.Bend,
    "bins": Bins,
    "cycle": Cycle,
    "coordinate": guide.Coordinate,
    "dates": DateColumn,
    "gaps": gaps.Gaps,
    "guide": guide.Guide,
    "identifier": identifiers.Identifier,
    "equations": equations.Equations,
    "even": Even,
    "form": Form,
    "histogram": histograms.Histogram,
    "level_cells": cells.LevelCells,
    "levels": terms.Levels,
    "line": terms.Line,
    "link": link.Link,
    "number_cells": cells.NumberCells,
    "one": terms.One,
    "outcome": Outcome,
    "power": anchor.Power,
    "prior": draft.Prior,
    "product": terms.Product,
    "rhythm": terms.Rhythm,
    "spot": terms.Spot,
    "spread": spread.Spread,
    "sum": equations.Sum,
    "ticks": Ticks,
    "trend": terms.Trend,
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
        if type(value) not in _NAMES:
            return value
        if id(value) not in self._places:
            fields = (
                value._asdict()
                if hasattr(value, "_asdict")
                else {}
                if type(value) is Even
                else field_values(value)
            )
            self.entries.append(
                {"record": _NAMES[type(value)]} | {k: self.put(v) for k, v in fields.items()}
            )
            self._places[id(value)] = len(self.entries) - 1
        return {"entry": self._places[id(value)]}


def unshelved(entries: list[dict[str, Any]], value: Any) -> Any:
    """Undo `Shelf.put`."""
    made: list[Any] = []

    def resolved(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(resolved, value))
        return made[value["entry"]] if isinstance(value, dict) else value

    for entry in entries:
        made.append(
            _RECORDS[entry["record"]](**{k: resolved(v) for k, v in entry.items() if k != "record"})
        )
    return resolved(value)
