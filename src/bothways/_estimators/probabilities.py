"""Questions about one new row, which any joint distribution answers."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bothways._data.event import CLASS, Event, position
from bothways._data.schema import Schema
from bothways._data.target import Target
from bothways._estimators.base import Estimator
from bothways._inference.state import JointState
from bothways._queries.events import (
    conditional_mean,
    draw_labels,
    log_mass,
    only_class,
)
from bothways._queries.grid import bulk, point_masses
from bothways._util.arrays import Array
from bothways._util.messages import listed, warn

type Values = Mapping[Hashable, Any]

_LEAST_LOG_EVIDENCE = -1e9  # below it, a difference of two log densities is mostly rounding
_PILOT_ROWS = 10_000


class Probabilities[S: JointState](Estimator[S]):
    """Any columns given any others.

    The target goes by the name of the training Series, or else "y", and the columns of an array
    are "x0", "x1", ...
    """

    def prob(self, values: Values, given: Values | None = None) -> float:
        """Return P(values | given), for any columns given any others.

        Parameters
        ----------
        values : dict of column to value, range or set
            A range is a `slice`, which holds both its ends, or a `pandas.Interval`. A `set` holds
            levels. The target counts as a column.
        given : dict of column to value, range or set, optional

        Returns
        -------
        float
            A probability, or a density where `values` fixes a continuous column. A binned column
            with a resolution, such as 0.1, is not continuous.
        """
        return float(np.exp(self.log_prob(values, given)))

    def log_prob(self, values: Values, given: Values | None = None) -> float:
        """Return log P(values | given); see `prob`.

        Parameters
        ----------
        values, given : dict of column to value, range or set

        Returns
        -------
        float
        """
        condition, evidence = self._condition(given)
        return float(log_mass(self._state, self._both(values, given, condition))[0] - evidence)

    def distribution(
        self, column: Hashable, given: Values | None = None, at: Any = None
    ) -> pd.Series:
        """Return the whole distribution of a column, or of the class.

        Parameters
        ----------
        column : column name
        given : dict of column to value, range or set, optional
        at : array-like of shape (n_points,), optional
            By default every level, or a grid over the bulk of the numbers.

        Returns
        -------
        pandas.Series of shape (n_points,)
            Named "probability" for levels, classes and whole numbers, and else "density".
        """
        (schema, target), (condition, evidence) = self._columns, self._condition(given)
        if (j := position(column, schema, target)) != CLASS and not np.isnan(condition.X[0, j]):
            raise ValueError(f"Column {column!r} is asked for, but given fixes it.")
        name, unit = "probability", 1.0
        if levels := target.classes.tolist() if j == CLASS else schema.levels(j):
            points = list(levels if at is None else np.ravel(np.array(at, object)))
            cells: Array = np.arange(len(levels))
            if at is not None:
                cells = np.array([self._code(column, j, point) for point in points])
        else:
            points, step = self._grid(j, condition, at)
            cells = np.array(points)
            if not step or step % 1:  # a probability on a finer resolution, spread over its step
                name, unit = "density", step or 1.0
                cells = (np.rint(cells / step) * step).round(6) if step else cells
        mass = (
            log_mass(self._state, Event.each(j, cells, condition) & condition) if points else cells
        )
        index = pd.Index(points, name=column, tupleize_cols=False)
        return pd.Series(np.exp(mass - evidence) / unit, index, name=name)

    def expect(self, column: Hashable, given: Values | None = None) -> float:
        """Return the mean of a column of numbers.

        Parameters
        ----------
        column : column name
            Levels or classes will do, if they are numbers or booleans.
        given : dict of column to value, range or set, optional

        Returns
        -------
        float
        """
        (schema, target), (condition, _) = self._columns, self._condition(given)
        j = position(column, schema, target)
        if not (levels := target.classes.tolist() if j == CLASS else schema.levels(j)):
            return float(conditional_mean(self._state, condition)[j])
        if not pd.api.types.is_numeric_dtype(pd.Series(levels)):
            raise ValueError(
                f"Column {column!r} holds levels ({listed(levels, 3)}), which have no mean. "
                "Ask for its distribution."
            )
        if j != CLASS and not np.isnan(cell := condition.X[0, j]):
            return float(levels[int(cell)])
        return float(np.average(levels, weights=self.distribution(column, given)))

    @property
    def _columns(self) -> tuple[Schema, Target]:
        return self._fit.schema, self._fit.target

    def _event(self, values: Values, argument: str) -> Event:
        return Event.read(values, *self._columns, argument, self._state.steps())

    def _condition(self, given: Values | None) -> tuple[Event, float]:
        """Read what is given, and find its log probability."""
        event = self._event({} if given is None else given, "given")
        evidence = 0.0 if event.is_certain else float(log_mass(self._state, event)[0])
        if not evidence > _LEAST_LOG_EVIDENCE:
            raise ValueError(
                f"The evidence {dict(given or {})!r} is impossible: its probability is zero, or "
                "too near zero to condition on."
            )
        return event, evidence

    def _both(self, values: Values, given: Values | None, condition: Event) -> Event:
        event = self._event(values, "values")
        for name in (name for name in values if name in (given or ())):
            j = position(name, *self._columns)
            fixed = condition.classes.sum() == 1 if j == CLASS else not np.isnan(condition.X[0, j])
            if fixed and not (j in event.region or isinstance(values[name], set | slice)):
                raise ValueError(f"Column {name!r} is in both values and given.")
        if values and all(pd.isna(value) is True for value in values.values()):
            warn(
                f"Nothing is asked of column {listed(values)}, so the answer is 1: a gap stands "
                "for any value, and whether a cell is missing is not modelled."
            )
        return event & condition

    def _code(self, column: Hashable, j: int, level: Any) -> int:
        event = self._event({column: {level}}, "at")
        return int(np.argmax(event.classes if j == CLASS else event.region[j]))

    def _grid(self, j: int, condition: Event, at: Any) -> tuple[list[float], float]:
        """Return points of a column of numbers, and its resolution or 0."""
        state, rng = self._state.restricted(condition.region), np.random.default_rng(0)
        name, n = self._fit.schema.named([j])[0], _PILOT_ROWS if at is None else 200
        complete = state.completer(rng, (condition.X, only_class(condition)))
        sample = complete(condition.X.repeat(n, 0), draw_labels(state, condition, n, rng))[0][:, j]
        continuous = self._fit.schema.continuous[j]
        step = state.steps().get(name, float(not continuous and (sample % 1 == 0).all()))
        if not (step or self._fit.schema.constant[j]) and (heaps := point_masses(sample)).size:
            warn(
                f"Column {name!r} has a point mass at {listed(heaps.tolist())}, which a density "
                "cannot show. Ask prob for it, as a set of one value."
            )
        try:
            points = bulk(sample, step) if at is None else np.asarray(at, float).ravel()
        except (TypeError, ValueError):
            points = np.array([np.nan])
        if not np.isfinite(points).all():
            raise ValueError(f"at must hold finite numbers for column {name!r}; got {at!r}.")
        whole = step and not step % 1 and not (points % 1).any()
        return (points.astype(int) if whole else points).tolist(), step
