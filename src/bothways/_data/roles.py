"""Columns whose effect the user has a say in: an exposure, and those that are monotone."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bothways._data.schema import Schema, locate
from bothways._data.support import Kind
from bothways._util.messages import listed


class Roles(NamedTuple):
    """The position of any exposure, and the sign of each monotone column's effect."""

    exposure: int | None
    signs: dict[int, int]

    @classmethod
    def read(cls, names: Sequence[Hashable], exposure: Any, monotone: Any) -> "Roles":
        if not pd.api.types.is_hashable(exposure) or isinstance(exposure, bool):
            raise TypeError(f"exposure must name a column of X; got a {type(exposure).__name__}.")
        monotone = {} if monotone is None else monotone
        if not (
            isinstance(monotone, Mapping)
            and all(pd.api.types.is_number(v) and v in (-1, 0, 1) for v in monotone.values())
        ):
            raise ValueError(f"monotone must be a dict of column to 1 or -1; got {monotone!r}.")
        signs = {locate([name], names, "monotone")[0]: int(v) for name, v in monotone.items()}
        j = None if exposure is None else locate([exposure], names, "exposure")[0]
        if j is not None and signs.get(j, 0) < 0:
            raise ValueError(f"The mean rises with the exposure {exposure!r}: it cannot fall too.")
        return cls(j, {k: signs[k] for k in sorted(signs) if signs[k] and k != j})

    @property
    def columns(self) -> list[int]:
        return [*self.signs, *([] if self.exposure is None else [self.exposure])]

    def check(self, schema: Schema) -> None:
        """Refuse the columns that cannot have these roles."""
        for j in self.columns:
            name, has_levels = listed(schema.named([j])), schema.has_levels[j]
            if j == self.exposure:
                if has_levels or (j in schema.dates and schema.dates[j].form.has_calendar):
                    raise ValueError(
                        f"exposure names {name}, which must hold numbers or durations."
                    )
            elif schema.kind[j] == Kind.GROUPS:
                raise ValueError(f"Column {name} is in both monotone and groups.")
            elif has_levels and not (schema.ordered[j] or schema.empty[j] or _are_flags(schema, j)):
                raise ValueError(
                    f"monotone names column {name}, whose levels have no order. Give it one, with "
                    "pandas.CategoricalDtype(levels, ordered=True)."
                )


def _are_flags(schema: Schema, j: int) -> bool:
    return list(schema.levels(j)) in ([False, True], [False], [True])
