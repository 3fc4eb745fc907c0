"""Immutable fitted state."""

from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform


@dataclass_transform(field_specifiers=(field,), frozen_default=True, eq_default=False)
def record[T](cls: type[T]) -> type[T]:
    """Make a frozen dataclass that leaves its caches out of pickles."""
    cls.__getstate__ = field_values  # type: ignore[method-assign, assignment]
    return dataclass(frozen=True, eq=False)(cls)


def field_values(instance: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name, without copying them."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
