"""What the presets of GenerativeClassifier share: constructors, and scikit-learn's attributes."""

from typing import Any, Literal

import numpy as np

from bothways._estimators.generative import GenerativeClassifier
from bothways._util.arrays import Array


class _OneFamily(GenerativeClassifier):
    def _parameter(self, name: str, constant: float | None = 0.0) -> Array:
        """Return a parameter of the only family, over all of the table's columns.

        A constant column gets `constant`, or else its own value; an ignored one gets NaN.
        """
        schema, index = self._fit.schema, self._state.network.features[0].columns.index
        if name not in self._state.point:
            raise AttributeError(f"There is no {name}: every column is constant.")
        value = self._state.point[name][0]
        fill = np.where(schema.empty, np.nan, schema.low if constant is None else constant)
        cells: Any = (..., index)
        if name == "covariance":
            fill, cells = fill + fill[:, None], (..., index[:, None], index)
        full = np.broadcast_to(fill, value.shape[: -fill.ndim] + fill.shape).copy()
        full[cells] = value
        return full


class Preset(_OneFamily):
    """A GenerativeClassifier whose family follows from `alpha`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self._set_shared(class_prior, inference, random_state)


class AutoPreset(_OneFamily):
    """A `Preset` whose `alpha` is by default chosen from the data."""

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        class_prior: Any = None,
        inference: Any = "map",
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self._set_shared(class_prior, inference, random_state)
