"""Estimators, families and settings as their constructors' arguments, in a file and back."""

import inspect
import json
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import sklearn
from pandas.api.types import is_list_like
from sklearn.base import BaseEstimator

from bothways import families
from bothways._core.unvarying import Constant
from bothways._inference.settings import NUTS, Posterior
from bothways._storage import document, file, format_1, format_2
from bothways._storage.values import Decoder, Encoder, Fields, MissingCustomError
from bothways.families._independent import ByDtype

_FAMILIES: list[Any] = [
    cls
    for cls in vars(families).values()
    if isinstance(cls, type) and issubclass(cls, families.Family)
]
CLASSES: dict[str, Any] = {
    cls.__name__: cls for cls in [*_FAMILIES, ByDtype, Constant, NUTS, Posterior]
}


def storable[T](estimator: type[T]) -> type[T]:
    """Allow a public estimator in stored models."""
    CLASSES[estimator.__name__] = estimator
    return estimator


def save(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator."""
    encoder = Encoder(CLASSES.values(), _fields)
    file.write(path, json.dumps(encoder.encode(estimator, "the model")), encoder.arrays)


def _fields(instance: Any) -> Fields:
    fields = dict(instance.__getstate__() or {})
    if type(instance) is NUTS:
        fields |= fields.pop("pm_sample_kwargs")
    for name in getattr(instance, "_column_lists", ()):
        if is_list_like(fields.get(name)) and not isinstance(fields[name], tuple | np.ndarray):
            fields[name] = list(fields[name])
    if fit := fields.pop("_fitted", None):
        fields["fit"] = document.describe(fit) | {"is_current": instance._fit_is_current()}
    if requests := fields.pop("_metadata_request", None):
        methods = [
            name.removeprefix("set_").removesuffix("_request")
            for name in dir(type(instance))
            if name.endswith("_request") and name.startswith("set_")
        ]
        fields["requests"] = {method: getattr(requests, method).requests for method in methods}
    return fields


def _build(version: int, cls: Any, fields: Fields) -> Any:
    if version == 1:
        cls, fields = format_1.upgrade(cls, fields)
    if cls is None:
        return fields
    ours, cls = (True, CLASSES[cls]) if isinstance(cls, str) else (False, cls)
    if ours and not issubclass(cls, BaseEstimator):
        return cls(**fields)
    if not issubclass(cls, BaseEstimator):  # nothing is known of a user's constructor
        instance = object.__new__(cls)
    else:
        arguments = inspect.signature(cls).parameters
        instance = cls(**{name: fields.pop(name) for name in arguments if name in fields})
        if fit := fields.pop("fit", None):
            if version <= 2:
                format_2.upgrade(fit["model"], instance)
            restored = document.restore(fit)
            instance = (
                instance._keep(restored)
                if fit.get("is_current", True)
                else instance._holding(restored)
            )
        with sklearn.config_context(enable_metadata_routing=True):
            for method, requests in fields.pop("requests", {}).items():
                getattr(instance, f"set_{method}_request")(**requests)
    vars(instance).update(fields)
    return instance


def load(path: str | os.PathLike[str], custom: Iterable[Any] = ()) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    custom : iterable of class or function, optional
        The user's own families and `coef_prior` functions that the model was fitted with.

    Returns
    -------
    estimator
        With the predictions, labels and dtypes of the one that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a stored model, comes from a newer release, or needs
        something that `custom` lacks.
    """
    (version, text, arrays), name = file.read(path), repr(os.fspath(path))
    decoder = Decoder(arrays, custom, partial(_build, version))
    try:
        return decoder.decode(json.loads(text))
    except MissingCustomError as error:
        raise ValueError(
            f"{name} needs your own {error}. Pass it: load(path, custom=[{error}])."
        ) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: its description is not valid ({error!r}).") from error
