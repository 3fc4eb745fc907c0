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
    return _weight_argument(estimator) is not None or _routes_weights(estimator)


def weighs_only_its_last_step(estimator: Any) -> bool:
    return isinstance(estimator, Pipeline) and not sklearn.get_config()["enable_metadata_routing"]


def fit_clone(estimator: Any, X: Any, y: Any, weight: Array) -> Any:
    """Fit a clone. Weights go where routing sends them, or else to the final classifiers."""
    if (weight == 1).all():
        return clone(estimator).fit(X, y)
    if not takes_weights(estimator):
        raise ValueError(f"{estimator!r} takes no sample_weight.")
    name, routing = _weight_argument(estimator), sklearn.get_config()["enable_metadata_routing"]
    routed = name is None or (routing and _routes_weights(estimator))
    with sklearn.config_context(enable_metadata_routing=routed):
        return clone(estimator).fit(
            X, y, **{name if name and not routed else "sample_weight": weight}
        )


def _routes_weights(estimator: Any) -> bool:
    with sklearn.config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))
    return False


def _weight_argument(estimator: Any) -> str | None:
    """Name the argument of `fit` that reaches the final classifiers, without routing."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _weight_argument(last)) and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # Searches and ensembles hand on whatever they are given.
    if not any(
        p.kind == p.VAR_KEYWORD for p in inspect.signature(estimator.fit).parameters.values()
    ):
        return None
    if hasattr(estimator, "estimator"):
        return _weight_argument(estimator.estimator)
    names = {_weight_argument(e) for _, e in getattr(estimator, "estimators", ()) if e != "drop"}
    return "sample_weight" if names == {"sample_weight"} else None
