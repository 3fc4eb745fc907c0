"""A fitted model as JSON and flat arrays, and back.

Anything but a plain scalar is written as {kind: content}. Decoding makes only the classes in
`STORABLE`, PyMC's distributions, and what the caller passes; it imports nothing by name.
"""

import inspect
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bothways._arrays import Array
from bothways._lazy import pm
from bothways._records import STORABLE
from bothways.families import Family

_MOST_INLINE = 256  # cells of an array that is written into the description
_SEQUENCES = {"tuple": tuple, "list": list}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class MissingCustomError(Exception):
    """A stored model names a class or function that the caller did not pass."""


class Encoder:
    """Describes values in JSON, and collects their large arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._tags = {cls: tag for tag, cls in STORABLE.items()}

    def encode(self, value: Any, where: str) -> Any:
        """Describe `value`; `where` names it if it cannot be stored."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (tuple, list):
            return {type(value).__name__: [self.encode(item, where) for item in value]}
        if isinstance(value, Mapping | pd.Series):
            return {
                "dict": [[self.encode(k, where), self.encode(v, where)] for k, v in value.items()]
            }
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufUO":
            return {"array": self._array(value, where)}
        if isinstance(value, Decimal):
            return {"decimal": str(value)}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state, where)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(), where)}
        if isinstance(value, partial):
            return {"partial": self.encode([value.func, value.args, value.keywords], where)}
        if (inspect.isfunction(value) or inspect.isclass(value)) and value.__name__.isidentifier():
            return {"distribution" if _is_distribution(value) else "custom": value.__name__}
        return self._instance(value, where)

    def _array(self, array: Array, where: str) -> dict[str, Any]:
        # The memory order decides the order of sums, and so the last digit of predictions.
        order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        flat = array.ravel(order)
        header = {"dtype": array.dtype.str, "shape": array.shape, "order": order}
        if array.size <= _MOST_INLINE or array.dtype.kind in "UO":
            return header | {"cells": [self.encode(cell, where) for cell in flat.tolist()]}
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = flat.astype(np.uint8) if flat.dtype == bool else flat
        return header | {"variable": name}

    def _instance(self, value: Any, where: str) -> dict[str, Any]:
        cls = type(value)
        if cls in self._tags:
            kind, name = "object", self._tags[cls]
        elif isinstance(value, (Family, *self._tags)):
            kind, name = "custom_object", cls.__name__
        else:
            raise TypeError(
                f"Cannot save {where}: {value!r} is not something that a stored model can hold. "
                "Families, named functions and plain values are; pickle keeps anything else "
                "within one release."
            )
        if isinstance(value, tuple):
            return {kind: [name, self.encode(list(value), where)]}
        state = value.__getstate__() or {}
        fields = {
            key: self.encode(item, f"{cls.__name__}.{key}")
            for key, item in state.items()
            if key != "_sklearn_version"
        }
        return {kind: [name, {"fields": fields}]}


class Decoder:
    """Rebuilds values from their description."""

    def __init__(self, custom: Iterable[Any]) -> None:
        items = custom if isinstance(custom, Iterable) else [custom]
        named = (item if hasattr(item, "__name__") else type(item) for item in items)
        self._custom = {item.__name__: item for item in named}

    def decode(self, description: Any, arrays: dict[str, Array]) -> Any:
        if not isinstance(description, dict):
            return description
        ((kind, content),) = description.items()
        inner = partial(self.decode, arrays=arrays)
        match kind:
            case "tuple" | "list":
                return _SEQUENCES[kind](map(inner, content))
            case "dict":
                return {inner(key): inner(value) for key, value in content}
            case "fields":
                return {key: inner(value) for key, value in content.items()}
            case "array":
                cells = (
                    arrays[content["variable"]]
                    if "variable" in content
                    else [*map(inner, content["cells"])]
                )
                return np.asarray(cells, content["dtype"]).reshape(
                    content["shape"], order=content["order"]
                )
            case "decimal":
                return Decimal(content)
            case "generator":
                return _generator(inner(content))
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(inner(content))
                return generator
            case "partial":
                function, arguments, keywords = inner(content)
                return partial(function, *arguments, **keywords)
            case "distribution" if _is_distribution(getattr(pm, content, None)):
                return getattr(pm, content)
            case "custom":
                return self._find(content)
            case "object":
                return _build(STORABLE[content[0]], inner(content[1]))
            case "custom_object":
                return _build(self._find(content[0]), inner(content[1]))
        raise KeyError(kind)

    def _find(self, name: str) -> Any:
        if name not in self._custom:
            raise MissingCustomError(name)
        return self._custom[name]


def _build(cls: Any, state: Any) -> Any:
    if issubclass(cls, tuple):
        return cls(state)
    instance = object.__new__(cls)
    vars(instance).update(state)
    return instance


def _generator(state: dict[str, Any]) -> np.random.Generator:
    known = {name: getattr(np.random, name) for name in _BIT_GENERATORS}
    bits = known[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


def _is_distribution(value: Any) -> bool:
    ours = inspect.isclass(value) and value.__module__.startswith("pymc.distributions")
    return ours and getattr(pm, value.__name__, None) is value and hasattr(value, "dist")
