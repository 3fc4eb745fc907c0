"""Handing weights to anyone's estimator, however deep in others it lies."""

import inspect
from contextlib import suppress
from typing import Any

import sklearn
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from bothways._util.arrays import Array


def takes_weights(estimator: Any) -> bool:
    """Say whether `fit_clone` can pass weights on."""
    return _argument(estimator, "sample_weight") is not None or _routes(estimator, "sample_weight")


def weighs_only_its_last_step(estimator: Any) -> bool:
    return isinstance(estimator, Pipeline) and not sklearn.get_config()["enable_metadata_routing"]


def fit_clone(estimator: Any, X: Any, y: Any, weight: Array, **by_row: Any) -> Any:
    """Fit a clone. Weights and the like go where routing sends them, or else to the last steps."""
    if not (by_row := by_row | ({} if (weight == 1).all() else {"sample_weight": weight})):
        return clone(estimator).fit(X, y)
    names = {key: _argument(estimator, key) for key in by_row}
    if lacking := [key for key, name in names.items() if not (name or _routes(estimator, key))]:
        raise ValueError(f"{estimator!r} takes no {lacking[0]}.")
    routing = sklearn.get_config()["enable_metadata_routing"]
    routed = not all(names.values()) or (routing and all(_routes(estimator, key) for key in names))
    with sklearn.config_context(enable_metadata_routing=routed):
        return clone(estimator).fit(
            X, y, **{key if routed else str(names[key]): v for key, v in by_row.items()}
        )


def _routes(estimator: Any, key: str) -> bool:
    with sklearn.config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        return bool(get_routing_for_object(estimator).consumes("fit", [key]))
    return False


def _argument(estimator: Any, key: str) -> str | None:
    """Name the argument of `fit` that reaches the final estimators' own, without routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _argument(last, key)) and f"{name}__{inner}"
    if has_fit_parameter(estimator, key):
        return key
    # Searches and ensembles hand on whatever they are given.
    if not any(
        p.kind == p.VAR_KEYWORD for p in inspect.signature(estimator.fit).parameters.values()
    ):
        return None
    if hasattr(estimator, "estimator"):
        return _argument(estimator.estimator, key)
    names = {_argument(e, key) for _, e in getattr(estimator, "estimators", ()) if e != "drop"}
    return key if names == {key} else None
