"""What an estimator that knows p(x), or p(x, y), can be asked."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bothways._data.encoding import Encoded
from bothways._data.fresh import with_subjects
from bothways._data.target import read_labels, warn_if_shuffled
from bothways._data.training import Survey
from bothways._estimators.base import Estimator
from bothways._generative import shapes
from bothways._generative.reasons import component_shares
from bothways._inference.settings import read_random_state
from bothways._queries.by_row import EachRow, is_table
from bothways._queries.distribution import RowDistribution
from bothways._queries.outliers import log_novelty, odd_cells, odd_rows
from bothways._queries.questions import (
    Values,
    column_distribution,
    column_mean,
    column_quantile,
    log_probability,
    probability_draws,
)
from bothways._queries.tables import draw_rows, imputations, imputed, require_possible
from bothways._util.arguments import interval_tails
from bothways._util.arrays import Array, Matrix
from bothways.families._mixture.form import Components


class Queryable[S: RowDistribution](Estimator[S]):
    """Any columns given any others: probabilities, new rows, filled gaps and odd cells.

    In queries the target goes by the name of the training Series, or else "y", and the
    columns of an array are "x0", "x1", ...
    """

    @property
    def alpha_(self) -> float:
        """The strength of the prior, with "auto" resolved; of the first family among several."""
        if not (features := self._state.features) or np.isnan(features[0].columns.first_alpha):
            raise AttributeError("This model has no family with an alpha.")
        return features[0].columns.first_alpha

    @property
    def bins_(self) -> dict[Hashable, Array]:
        """For each binned column, the edges (n_bins + 1,), from -inf to inf; for dates, NaT."""
        return shapes.bin_edges(self._state.features)

    @property
    def edges_(self) -> pd.DataFrame:
        """The tree's `parent` and `child` columns, with each edge's `strength` in nats a row."""
        return shapes.tree_edges(self._state.features)

    @property
    def components_(self) -> int:
        """The number of components in each class; of the first mixture among several."""
        return shapes.n_components(self._state.features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def prob(self, values: Values, given: Values | None = None) -> float:
        """Return P(values | given), for any columns given any others.

        Parameters
        ----------
        values : dict of column to value, range or set
            A range is a `slice`, which holds both its ends, or a `pandas.Interval`. A `set` holds
            levels. A date is a timestamp or an ISO string. The target counts as a column.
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
        return log_probability(self._fit, values, given)

    def prob_interval(
        self, values: Values, given: Values | None = None, prob: float = 0.95
    ) -> tuple[float, float]:
        """Return an equal-tailed posterior interval of P(values | given).

        Parameters
        ----------
        values, given : dict of column to value, range or set
        prob : float, default=0.95
            The posterior probability between the bounds.

        Returns
        -------
        lower, upper : float
        """
        self._sampling("prob_interval")
        tails = interval_tails(prob)
        lower, upper = np.quantile(probability_draws(self._fit, values, given), tails)
        return float(lower), float(upper)

    def distribution(self, column: Hashable, given: Any = None, at: Any = None) -> Any:
        """Return the whole distribution of a column, or of the class.

        Parameters
        ----------
        column : column name
        given : dict of column to value, range or set, or table of shape (n_rows, any), optional
            A table gets an answer for each row. It may lack columns, and may hold the target.
            The column itself is ignored there.
        at : array-like of shape (n_points,), optional
            By default every level, or a grid over the bulk of the numbers.

        Returns
        -------
        pandas.Series of shape (n_points,), or pandas.DataFrame of shape (n_rows, n_points)
            Probabilities of levels, classes and whole numbers, and else densities. A Series is
            named "probability" or "density".
        """
        if is_table(given):
            return EachRow(self._fit, column, given).distribution(at)
        return column_distribution(self._fit, column, given, at)

    def expect(self, column: Hashable, given: Any = None) -> Any:
        """Return the mean of a column of numbers or dates.

        Parameters
        ----------
        column : column name
            Levels or classes will do, if they are numbers or booleans.
        given : dict or table, optional
            As in `distribution`.

        Returns
        -------
        float, or a date or duration of the column's own type and zone
            For a table, a pandas.Series of shape (n_rows,).
        """
        if is_table(given):
            return EachRow(self._fit, column, given).mean()
        return column_mean(self._fit, column, given)

    def quantile(self, column: Hashable, q: Any, given: Any = None) -> Any:
        """Return the least value of a column that has a share q at or below it.

        Parameters
        ----------
        column : column name
            Of numbers, dates or ordered levels.
        q : float or array-like of shape (n_quantiles,)
            Each between 0 and 1. Those two stand for the far tails, of a share of 1e-9.
        given : dict or table, optional
            As in `distribution`.

        Returns
        -------
        a value, or pandas.Series of shape (n_quantiles,)
            For a table, a Series of shape (n_rows,) or a DataFrame of shape (n_rows, n_quantiles).
            They are simulated in a `Chain` or a `Joint`.
        """
        if is_table(given):
            return EachRow(self._fit, column, given).quantile(q)
        return column_quantile(self._fit, column, q, given)

    def score_samples(self, X: Any) -> Array:
        """Return the normalised log p(x) of each row's observed cells.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            A level that training never saw gives -inf or, in a tree or a chain, the share of the
            levels seen once. A binned column with a resolution, such as 0.1, counts by the
            probability of its value, not by a density.
        """
        state = self._state
        return self._densities(X, lambda x: state.log_density(x, np.full(x.shape[0], -1)), ())

    def predict_joint_log_proba(self, X: Any) -> Array:
        """Return log p(x, y), with gaps integrated out.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        state = self._state
        return self._densities(X, lambda block: state.log_joint(block).T, (len(state.labels),))

    def sample(
        self, n: int | None = None, given: Any = None, random_state: Any = None
    ) -> tuple[Any, Any]:
        """Draw rows and their labels.

        After a posterior fit each call draws one set of parameters, so it is one replicated
        data set.

        Parameters
        ----------
        n : int, optional
            The number of rows: by default 1, or as many as a table in `given` has.
        given : dict or table, optional
            Values, ranges and sets that hold in all rows, as in `prob`; or a table whose gaps
            are drawn. Either may include the target.
        random_state : int or numpy.random.Generator, optional
            Without it, every call gives new rows.

        Returns
        -------
        X : table of shape (n, n_features)
        y : array-like of shape (n,)
            In the containers and dtypes of training, but Gaussian columns are always float.
            A column that names subjects gets fresh names, unless its dtype is categorical.
        """
        return draw_rows(self._fit, n, given, read_random_state(random_state))

    def impute(self, X: Any, y: Any = None, strategy: str = "mean") -> Any:
        """Fill each gap with its conditional mean or median, or its most probable level.

        Levels that hardly go together are chosen again, the surest first. Those of a `Table` are
        the most probable together. A `Chain` keeps its rules. For an analysis, use `imputations`.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Labels to condition on; some may be missing.
        strategy : {"mean", "median", "draw"}, default="mean"
            A mean need not be a value that its column can hold, such as a whole number, though a
            date keeps its step. A median is one, and keeps the column's dtype. A draw is seeded by
            the model's `random_state`.

        Returns
        -------
        table of shape (n_rows, n_features)
            Like X, extra columns included. Means and draws turn a Gaussian column of whole
            numbers into floats, if it has gaps.
        """
        return imputed(
            self._fit, X, y, strategy, read_random_state(getattr(self, "random_state", None))
        )

    def imputations(
        self,
        X: Any,
        y: Any = None,
        m: int = 20,
        shift: Any = None,
        random_state: Any = None,
        *,
        where: Any = None,
    ) -> list[Any]:
        """Complete a table several times, each from its own draw of the parameters.

        Analyse each, and combine the results with `bothways.pool`. A `Chain` needs no posterior
        fit for this; other models do.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Labels to condition on; some may be missing.
        m : int, default=20
        shift : dict of column to number, timedelta or dict, optional
            Moves that column's imputed cells, to see what gaps that depend on the missing value
            would do to a result. Rules still hold. In a column of two values or of ordered
            levels it is added to the log-odds of each against the one before. Any levels take a
            dict of level to log-odds.
        random_state : int or numpy.random.Generator, optional
        where : array-like of bool of shape (n_rows,), optional
            The rows that `shift` is for, such as one arm of a trial. By default it is for all.

        Returns
        -------
        list of m tables of shape (n_rows, n_features)
        """
        if self._state.needs_posterior:
            self._sampling("imputations")
        return imputations(self._fit, X, y, m, shift, where, read_random_state(random_state))

    def outlier_pvalue(self, X: Any, y: Any = None) -> Array:
        """Return the chance that a row from the model has a p(x) as low or lower.

        The model's rows are given the same gaps, so values compare between rows with
        different gaps. They come from 10,000 seeded simulated rows, and are at least 1e-4
        unless p(x) is 0. Histograms and trees correct them by the scores of held-out rows, so that
        they hold for new rows; their own training rows get values that are too high.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            A row that has a label is judged by p(x, y), so that a wrong label shows.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return odd_rows(self._fit, *self._labelled(X, y))

    def explain_outlier(self, X: Any, y: Any = None) -> pd.DataFrame:
        """Return each cell's chance of a value as unlikely, given the rest of its row.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Labels to condition on; some may be missing.

        Returns
        -------
        pandas.DataFrame of shape (n_rows, n_features)
            NaN at gaps, and 0 for a new level that has a p(x) of 0.
        """
        (encoded, labels), schema = self._labelled(X, y), self._fit.schema
        columns = pd.Index(schema.named(), tupleize_cols=False)
        table = pd.DataFrame(odd_cells(self._fit, encoded, labels), encoded.index, columns)
        if not isinstance(X, pd.DataFrame) or schema.names is None:
            return table
        order = schema.positions(tuple(X.columns), X.shape[1], type(self).__name__)
        return table if order is None else table.iloc[:, order.argsort()]

    def _with_subjects(self, survey: Survey, sample: Any) -> Survey:
        return replace(survey, schema=with_subjects(survey.schema, sample))

    def _labelled(self, X: Any, y: Any) -> tuple[Encoded, Array]:
        encoded, target = self._encode(X), self._fit.target
        if y is None or target.name is None:
            return encoded, np.full(encoded.n_rows, -1)
        warn_if_shuffled(X, y=y)
        return encoded, target.encode(read_labels(y, encoded.n_rows)).astype(np.intp)

    def _densities(
        self, X: Any, function: Callable[[Matrix], Array], tail: tuple[int, ...]
    ) -> Array:
        def answer(encoded: Encoded) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                result = encoded.map(lambda rows: function(encoded[rows]), cells_per_row, tail)
            if encoded.unseen_cells:
                result = (result.T + log_novelty(state, encoded)).T
            return np.fmax(result, -np.inf, out=result)  # NaN comes from overflow, far in a tail

        cells_per_row, state = self._state.cells_per_row, self._state
        return self._by_rows(X, answer, tail)


def component_proba(self: Queryable[Any], X: Any, y: Any = None) -> Array:
    """Return each row's probability of each component of the mixture: its latent class.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,), optional
        Labels to condition on; some may be missing.

    Returns
    -------
    ndarray of shape (n_rows, n_classes * components_)
        Under `params_`. Each class has components of its own, and they come class by class; a
        `Density` has one class. Of several mixtures, the first is meant.
    """
    state, (encoded, labels) = self._state, self._labelled(X, y)
    if not state.features.holding(Components):
        raise ValueError("component_proba needs a model that holds a Mixture, and this has none.")

    def shares(rows: slice) -> Array:
        cells, known = encoded[rows], labels[rows]
        require_possible(self._fit, cells, known, rows.start + np.arange(len(known)))
        return component_shares(state, cells, known)

    found = encoded.map(shares, state.cells_per_row, (len(state.labels) * self.components_,))
    encoded.warn_of_unseen()
    return found
