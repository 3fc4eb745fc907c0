"""What the presets of GenerativeClassifier share."""

from typing import Any

import numpy as np

from bothways._estimators.generative import GenerativeClassifier
from bothways._util.arrays import Array


class Preset(GenerativeClassifier):
    """A GenerativeClassifier of one family, whose parameters it shows as scikit-learn does."""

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
