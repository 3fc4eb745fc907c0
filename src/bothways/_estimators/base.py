"""What every estimator shares: reading tables, printing and saving."""

import html
import os
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from bothways._data.encoding import Encoded, align
from bothways._data.partitions import map_rows
from bothways._data.reading import is_dask, read_table
from bothways._data.training import TrainingSet
from bothways._inference.fitted import Fitted, GraphState, State
from bothways._inference.settings import Sampling
from bothways._storage.models import save
from bothways._util.arrays import Array
from bothways._util.messages import listed


class Estimator[S](BaseEstimator):
    """A scikit-learn estimator over a schema and a fitted state."""

    _fitted: Fitted[S]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    @property
    def _fit(self) -> Fitted[S]:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _state(self) -> S:
        return self._fit.state

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self._fit.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The column names in training, where all are strings: shape (n_features,)."""
        names = self._fit.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ needs a DataFrame whose names are strings.")
        return np.array(names, dtype=object)

    @property
    def engine_(self) -> str:
        """The name of the method that fitted the model."""
        return cast(GraphState, self._state).engine

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one netCDF file, which `bothways.load` reads.

        An interrupted write leaves any earlier file as it was.

        Parameters
        ----------
        path : str or path-like
        """
        _ = self._fit
        save(self, path)

    def _fit_is_current(self) -> bool:
        """Say whether the settings are still those that the fit was made with."""
        return True

    def _keep(self, fitted: Fitted[S]) -> Self:
        self._fitted = fitted
        return self

    def _holding(self, fitted: Fitted[S]) -> Self:
        """Return a copy with another fitted state, and with settings of its own."""
        other, settings = copy(self), {k: v for k, v in vars(self).items() if k != "_fitted"}
        other.__dict__ = deepcopy(settings) | {"_fitted": fitted}
        return other

    def _by_rows(
        self,
        X: Any,
        answer: Callable[[Encoded], Array],
        tail: tuple[int, ...],
        dtype: Any = float,
        *,
        sized: bool = False,
    ) -> Any:
        """Answer for a table; or lazily for each partition, whatever becomes of this model."""
        if not is_dask(X):
            return answer(self._encode(X))
        model = copy(self)
        return map_rows(lambda part: answer(model._encode(part)), X, tail, dtype, sized=sized)

    def _encode(self, X: Any) -> Encoded:
        schema = self._fit.schema
        return Encoded(align(read_table(X, schema.names), schema, type(self).__name__), schema)

    def _aligned(self, X: Any, y: Any, sample_weight: Any = None) -> TrainingSet:
        schema = self._fit.schema
        return TrainingSet.read(X, y, sample_weight, schema.names).aligned(
            schema, type(self).__name__
        )

    def _sampling(self, method: str) -> Sampling:
        if (sampling := getattr(self._state, "sampling", None)) is None:
            raise ValueError(
                f"{method} needs a posterior, and this model holds only a mode (MAP). "
                "Fit it with inference='posterior'."
            )
        return sampling

    def _facts(self) -> dict[str, str]:
        """Describe the fitted model, for printing."""
        schema, target, state = self._fit.schema, self._fit.target, cast(State, self._state)
        engine = self.engine_
        if sampling := getattr(state, "sampling", None):
            engine += f", {sampling.chains} chains of {sampling.draws:,} draws"
        facts = {
            "engine": engine,
            "trained on": f"{schema.n_rows:,} rows, {schema.n_columns:,} columns",
        }
        if target.name is not None:
            facts["classes"] = f"{target.name}: {listed(target.classes, 12)}"
        if schema.empty.any():
            facts["ignored"] = listed(schema.named(np.flatnonzero(schema.empty)))
        return facts | state.facts()

    def __str__(self) -> str:
        facts = self._facts() if self.__sklearn_is_fitted__() else {}
        width = max(map(len, facts), default=0)
        return "\n".join(
            [
                repr(self),
                *(
                    f"  {k:<{width}}  {v}".replace("\n", "\n" + " " * (width + 4))
                    for k, v in facts.items()
                ),
            ]
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        facts = self._facts() if self.__sklearn_is_fitted__() else {"state": "not fitted"}
        left = 'style="text-align: left; white-space: pre-line"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(key)}</th><td {left}>{html.escape(value)}</td></tr>"
            for key, value in facts.items()
        )
        return f"<div><code>{html.escape(repr(self))}</code><table>{rows}</table></div>"

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": self._repr_html_()}
