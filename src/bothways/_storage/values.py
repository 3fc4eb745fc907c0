"""Values as JSON and flat arrays, and back.

Anything but a plain scalar is written as {kind: content}. Decoding makes only the classes that
it is given, PyMC's distributions, and what the user passes; it imports nothing by name.
"""

import datetime
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bothways._util.arrays import Array

type Fields = dict[str, Any]

_MOST_INLINE = 256  # cells of an array that is written into the description
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def _generator(state: Fields) -> np.random.Generator:
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    return pd.Timestamp(parts[0]).tz_convert(parts[1]) if parts[1] else pd.Timestamp(parts[0])


# Each kind's class, what is written of it, and how it is made from that. Subclasses come first.
_SIMPLE: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "generator": (np.random.Generator, lambda v: v.bit_generator.state, _generator),
    "random_state": (np.random.RandomState, lambda v: v.get_state(), _random_state),
    "partial": (
        partial,
        lambda v: [v.func, v.args, v.keywords],
        lambda p: partial(p[0], *p[1], **p[2]),
    ),
    "na": (type(pd.NA), lambda _: None, lambda _: pd.NA),
    "timestamp": (
        datetime.datetime,
        lambda v: [v.isoformat(), getattr(v.tzinfo, "key", None)],
        _timestamp,
    ),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: pd.Timedelta(v).value, pd.Timedelta),
    "period": (
        pd.Period,
        lambda v: [v.ordinal, v.freqstr],
        lambda p: pd.Period(ordinal=p[0], freq=p[1]),
    ),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda p: pd.Interval(*p)),
}


class MissingCustomError(Exception):
    """A stored model names a class or function that the caller did not pass."""


class Encoder:
    """Describes values in JSON, and collects their large arrays."""

    def __init__(self, classes: Iterable[type], fields: Callable[[Any], Fields]) -> None:
        self.arrays: dict[str, Array] = {}
        self._classes, self._fields = tuple(classes), fields

    def encode(self, value: Any, where: str) -> Any:
        """Describe `value`; `where` names it if it cannot be stored."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        inner = partial(self.encode, where=where)
        if type(value) in (tuple, list):
            return {type(value).__name__: [*map(inner, value)]}
        if isinstance(value, pd.Index | Set | range):
            return inner(list(value))
        if isinstance(value, Mapping | pd.Series):
            if all(type(key) is str for key in value.keys()):  # noqa: SIM118
                return {"fields": {key: inner(item) for key, item in value.items()}}
            return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufUO":
            return {"array": self._array(value, where)}
        for kind, (cls, content, _) in _SIMPLE.items():
            if isinstance(value, cls):
                return {kind: inner(content(value))}
        if (inspect.isfunction(value) or inspect.isclass(value)) and value.__name__.isidentifier():
            return {"distribution" if _is_distribution(value) else "custom": value.__name__}
        if not isinstance(value, self._classes):
            raise TypeError(
                f"Cannot save {where}: {value!r} is not something that a stored model can hold. "
                "Families, named functions and plain values are; pickle keeps anything else "
                "within one release."
            )
        name = type(value).__name__
        fields = {k: self.encode(v, f"{name}.{k}") for k, v in self._fields(value).items()}
        return {
            "object" if type(value) in self._classes else "custom_object": [
                name,
                {"fields": fields},
            ]
        }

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


class Decoder:
    """Rebuilds values. `build` makes an object from the name of a class, or a user's class."""

    def __init__(
        self, arrays: dict[str, Array], custom: Iterable[Any], build: Callable[[Any, Any], Any]
    ) -> None:
        items = custom if isinstance(custom, Iterable) else [custom]
        named = (item if hasattr(item, "__name__") else type(item) for item in items)
        self._arrays, self._custom, self._build = arrays, {c.__name__: c for c in named}, build

    def decode(self, description: Any) -> Any:
        if not isinstance(description, dict):
            return np.nan if description != description else description
        ((kind, content),), inner = description.items(), self.decode
        match kind:
            case "tuple":
                return tuple(map(inner, content))
            case "list":
                return list(map(inner, content))
            case "dict":
                return {inner(key): inner(value) for key, value in content}
            case "fields":
                return {key: inner(value) for key, value in content.items()}
            case "array":
                stored = "variable" in content
                cells = (
                    self._arrays[content["variable"]] if stored else [*map(inner, content["cells"])]
                )
                return np.asarray(cells, content["dtype"]).reshape(
                    content["shape"], order=content["order"]
                )
            case "distribution" if _is_distribution(found := _in_pymc(content)):
                return found
            case "custom" if content not in self._custom:
                raise MissingCustomError(content)
            case "custom":
                return self._custom[content]
            case "object":
                return self._build(content[0], inner(content[1]))
            case "custom_object":
                return self._build(inner({"custom": content[0]}), inner(content[1]))
        return _SIMPLE[kind][2](inner(content))


def _in_pymc(name: str) -> Any:
    import pymc as pm

    return getattr(pm, name, None)


def _is_distribution(value: Any) -> bool:
    ours = inspect.isclass(value) and value.__module__.startswith("pymc.distributions")
    return ours and _in_pymc(value.__name__) is value and hasattr(value, "dist")
