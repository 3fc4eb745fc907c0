"""The upgrade from format 1, which dumped private classes by name. This module is frozen.

It gives format 2's document, and imports nothing from the package.
"""

import hashlib
from typing import Any

import numpy as np

_KINDS = ("real", "amounts", "binary", "levels", "any", "guessed")
_SUMMARIES = ("stem", "alpha", "mean", "sd", "within_variance")
_RENAMED = {"by dtype": "ByDtype", "constant": "Constant"}
_PLAIN = ("target", "sampling", "draws", "columns", "counts", "moments", "network")


def is_intact(content: bytes, arrays: dict[str, Any]) -> bool:
    """Look for the arrays' digest among the bytes: reading it as an attribute could hang."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest().encode() in content


def upgrade(tag: Any, old: Any) -> tuple[Any, Any]:
    """Turn one object, whose fields are upgraded already, into a class and its arguments.

    Where the class is None, the result is a plain part of the document.
    """
    if "_fitted" in old:
        old["fit"] = old.pop("_fitted")
    if not isinstance(tag, str):  # a user's own class
        return tag, old
    if tag in (*_PLAIN, "sums") or tag.endswith("block"):
        return None, old
    if tag in _PARTS:
        return None, _PARTS[tag](**old)
    if tag == "by dtype":
        old["parts"] = old.pop("overrides").parts
    if tag == "NUTS":
        old |= old.pop("pm_sample_kwargs")
    return (None, old["fixed"]) if tag == "class prior" else (_RENAMED.get(tag, tag), old)


def _schema(reading: Any, **old: Any) -> dict[str, Any]:
    bounds = {"lower": np.where(reading == 1, 0, -np.inf), "upper": np.full(len(reading), np.inf)}
    return old | bounds | {"kind": [_KINDS[code] for code in reading]}


def _factor(family: Any, columns: Any, totals: Any = None, **found: Any) -> dict[str, Any]:
    constants = {}
    if totals:
        weight = np.array(list(totals.values()))
        constants = {"total": np.array(list(totals)), "frequency": weight / weight.sum()}
    summaries = {name: columns[name] for name in _SUMMARIES} | {"constants": constants}
    if type(family).__name__ == "Constant":
        summaries["alpha"] = np.nan
    return {"family": family, "columns": columns["index"], "summaries": summaries, **found}


def _generative(network: Any, statistics: Any, stored: Any, **old: Any) -> dict[str, Any]:
    classes, *blocks = network["blocks"]
    named = {}
    for block, own in zip(network["blocks"], statistics or (), strict=False):
        if not own.pop("partial"):
            totals = own.pop("totals", None)
            plain = own if "totals" in block or "mean" in own else own["counts"]
            name = "P(y)" if block is classes else block["columns"]["stem"]
            named[name] = plain | {"totals": totals} if "totals" in block else plain
    return old | {
        "kind": "generative",
        "family": network["family"],
        "class_prior": classes["family"],
        "factors": [_factor(**block) for block in blocks],
        "statistics": named,
        "draws": stored or {"values": {}, "dims": {}, "coords": {}},
    }


def _logistic(model: Any, stored: Any, **old: Any) -> dict[str, Any]:
    return old | model | {"kind": "logistic", "draws": stored}


_PARTS: dict[str, Any] = {
    "fitted": lambda schema, target, state: {"columns": schema, "target": target, "model": state},
    "schema": _schema,
    "generative state": _generative,
    "design": lambda schema, **old: old,
    "logit": lambda design, classes, **old: old | {"terms": design},
    "logistic state": _logistic,
    "joint state": lambda schema, **old: old | {"kind": "joint"},
}
