"""The classes that a stored model may hold, each under a name that never changes.

A record's tag and fields are part of the file format: renaming either needs a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, dataclass_transform

STORABLE: dict[str, type] = {}


def storable[T](tag: str) -> Callable[[type[T]], type[T]]:
    """Allow instances of a class in stored models."""

    def register(cls: type[T]) -> type[T]:
        STORABLE[tag] = cls
        return cls

    return register


@dataclass_transform(frozen_default=True, eq_default=False)
def record[T](tag: str) -> Callable[[type[T]], type[T]]:
    """Make a storable, immutable dataclass that leaves its caches out of pickles."""

    def declared_fields(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def build(cls: type[T]) -> type[T]:
        cls.__getstate__ = declared_fields  # type: ignore[method-assign]
        return storable(tag)(dataclass(frozen=True, eq=False)(cls))

    return build
