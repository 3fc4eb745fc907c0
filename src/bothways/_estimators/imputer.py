"""The Imputer: any joint's `impute`, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from bothways._data.containers import join_columns, write_column
from bothways._data.filling import filled_column, with_levels, written_over
from bothways._data.incomplete import Incomplete
from bothways._data.partitions import read_sample
from bothways._data.rows import Reservoir
from bothways._data.schema import Schema, column_names
from bothways._data.table import Coded, Column, is_missing, recode
from bothways._data.target import NO_LABELS, NO_TARGET
from bothways._data.times import Times
from bothways._data.training import TrainingSet
from bothways._estimators.chain import Chain
from bothways._estimators.queryable import Queryable
from bothways._inference.settings import read_random_state
from bothways._queries.tables import filled_cells, read_strategy, without_pooled
from bothways._util.arguments import read_flag
from bothways._util.arrays import Array, dense
from bothways._util.messages import distinct


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill every gap from the rest of its row, in a pipeline. For an analysis, use `imputations`.

    A cell that a listed `if` rule excludes gets its column's median or commonest level. A column
    that is not modelled, being empty in training or an identifier, gets 0 or "missing".

    Parameters
    ----------
    model : a joint model, optional
        By default `Chain(min_count=1)`. It is cloned. A classifier learns from y, but fills gaps
        without it.
    strategy : {"median", "mean", "draw"}, default="median"
        As in `impute`. A median keeps its column's dtype, and a mean has the least squared error.
    add_indicator : bool, default=False
        Appends `missingindicator_<name>`, as floats, for each column that had gaps in training.
        Names that are not all strings then become `x0`, `x1`, ..., as in scikit-learn.
    random_state : int or numpy.random.Generator, optional
        Seeds the draws, and the model if that has no seed.

    Attributes
    ----------
    model_ : the fitted model
    """

    def __init__(
        self,
        model: Any = None,
        strategy: str = "median",
        add_indicator: bool = False,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.strategy = strategy
        self.add_indicator = add_indicator
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self.model_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The column names in training, where all are strings: shape (n_features,)."""
        return self.model_.feature_names_in_

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Used only if the model is a classifier.

        Returns
        -------
        self
        """
        read_strategy(self.strategy)
        read_flag("add_indicator", self.add_indicator)
        model = Chain(min_count=1) if self.model is None else self.model
        if not isinstance(model, Queryable):
            raise TypeError(f"model must be a joint model, such as Chain(); got {model!r}.")
        sample, model = read_sample(X, NO_LABELS, None), clone(model)
        if sample.header.is_sparse:
            raise TypeError("An Imputer needs dense data, and X is sparse. Pass X.toarray().")
        if model.random_state is None:
            model.set_params(random_state=self.random_state)
        fit = model.fit(X, y)._fit
        cells = sample.encode(fit.schema, NO_TARGET).sum(Reservoir.of).batch.X
        cells = without_pooled(fit.schema, cells)
        typical = np.array([*map(_typical, cells.T, fit.schema.sizes)])
        gappy = np.flatnonzero(sample.sum(_count_gaps)).tolist() if self.add_indicator else []
        self.model_, self._typical, self._indicated = model, typical, gappy
        return self

    def transform(self, X: Any) -> Any:
        """Return X without gaps.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Any column may have gaps, whether or not it had any in training.

        Returns
        -------
        table of shape (n_rows, n_features + n_indicators)
            With the container, dtypes and index of X, and the columns of training, in their order.
        """
        check_is_fitted(self)
        schema, strategy = (fit := self.model_._fit).schema, read_strategy(self.strategy)
        given = Incomplete.read(X, schema, fit.target, owner="Imputer")
        cells = dense(filled_cells(fit, given, strategy, read_random_state(self.random_state)))
        fit.state.remark_on_filling(given, cells, is_final=False)
        table, cells = given.table, np.where(np.isnan(cells), self._typical, cells)
        written, names = [], column_names(table.names, range(schema.n_columns))
        for j in range(schema.n_columns):
            column, dtype = filled_column(table, cells[:, j], schema, j, strategy == "median")
            column = _stuffed(_with_all(column, schema, j), dtype)
            written.append(written_over(table, j, column, dtype))
        narrow = all(str(dtype).lower() == "float32" for dtype in table.dtypes)
        dtype = "float32" if narrow else "float64"
        for j in self._indicated:
            marks = is_missing(table.column(j)).astype(dtype)
            written.append(write_column(table.container, marks, ""))
        if self._indicated and not all(isinstance(name, str) for name in names):
            names = column_names(None, range(len(names)))  # scikit-learn refuses mixed types
        names += _marks(names, self._indicated)
        return join_columns(table.container, names, written, table.index)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), optional

        Returns
        -------
        ndarray of str of shape (n_features + n_indicators,)
        """
        names = super().get_feature_names_out(input_features)
        return np.array([*names, *_marks([*names], self._indicated)], object)


def _marks(names: list[Any], indicated: list[int]) -> list[str]:
    return distinct([*names, *(f"missingindicator_{names[j]}" for j in indicated)])[len(names) :]


def _count_gaps(sample: TrainingSet) -> Array:
    return np.array(
        [is_missing(sample.table.column(j)).sum() for j in range(len(sample.table.dtypes))]
    )


def _typical(cells: Array, n_levels: int) -> Any:
    if not (seen := cells[~np.isnan(cells)]).size:
        return np.nan
    return (
        np.bincount(seen.astype(int)).argmax()
        if n_levels
        else np.quantile(seen, 0.5, method="lower")
    )


def _with_all(column: Column, schema: Schema, j: int) -> Column:
    """Give categories those of training, so that their codes mean the same in every table."""
    if not (isinstance(column, Coded) and column.declared and j in schema.declared):
        return column
    named = [level for code, level in enumerate(schema.levels(j)) if code != schema.pooled.get(j)]
    if (values := with_levels(column.values, named, named)) == column.values:
        return column
    return column._replace(codes=recode(column.values, values)[column.codes], values=values)


def _stuffed(column: Column, dtype: str) -> Column:
    if not (gaps := is_missing(column)).any():
        return column
    if isinstance(column, Times):
        return column._replace(
            elapsed=np.where(gaps, np.zeros(1, column.elapsed.dtype), column.elapsed)
        )
    if gaps.all() and "str" in dtype.lower():
        column = Coded(np.full(len(gaps), -1), ())
    if not isinstance(column, Coded):
        return np.nan_to_num(column)
    values = tuple(dict.fromkeys([*column.values, filler := 0 if column.numeric else "missing"]))
    return column._replace(
        codes=np.where(gaps, np.intp(values.index(filler)), column.codes), values=values
    )
