"""What any joint distribution does with tables: score them, generate them and fill their gaps."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.decoding import decode, within_dtypes
from bothways._data.encoding import Encoded
from bothways._data.evidence import Evidence, describe
from bothways._data.rows import Complete, Row
from bothways._estimators.classifier import Classifier
from bothways._estimators.outliers import Outliers
from bothways._estimators.probabilities import Probabilities
from bothways._inference.settings import read_random_state
from bothways._inference.state import JointState
from bothways._queries.events import draw_labels, only_class
from bothways._queries.imputation import best_guess
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, row_blocks


class Queries[S: JointState](Probabilities[S], Outliers[S]):
    """An estimator that knows p(x), or p(x, y).

    In queries the target goes by the name of the training Series, or else "y", and the
    columns of an array are "x0", "x1", ...
    """

    def score_samples(self, X: Any) -> Array:
        """Return the normalised log p(x) of each row's observed cells.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            -inf for a row with a level that training never saw. A binned column with a
            resolution, such as 0.1, counts by the probability of its value, not by a density.
        """
        state = self._state
        return self._densities(X, lambda x: state.log_density(x, np.full(x.shape[0], -1)), ())

    def sample(
        self, n: int | None = None, given: Any = None, random_state: Any = None
    ) -> tuple[Any, Any]:
        """Draw rows and their labels.

        After a posterior fit each call draws one set of parameters, so it is one replicated
        data set, and repeated calls with `given=X` are proper multiple imputations.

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
        """
        schema, target = self._fit.schema, self._fit.target
        if n is not None and not (isinstance(n, Integral) and n >= 1):
            raise ValueError(f"n must be a whole number, 1 or more; got {n!r}.")
        rng = read_random_state(random_state)
        if given is not None and not isinstance(given, Mapping):
            evidence = Evidence.read(given, schema, target, partial=True)
            if n is not None and n != len(evidence.y):
                raise ValueError(f"n is {n}, but given is a table of {len(evidence.y)} rows.")
            X, y = self._fill(evidence, self._within_dtypes(self._state.completer(rng)))
            return evidence.write(X), target.decode(y, evidence.encoded.index)

        event, _ = self._condition(given)
        state = self._state.restricted(event.region)
        complete = self._within_dtypes(state.completer(rng, (event.X, only_class(event))))
        labels = draw_labels(state, event, n or 1, rng)
        blocks = (labels[rows] for rows in row_blocks(n or 1, schema.n_columns, WORK_CELLS))
        X, y = _join((complete(event.X.repeat(len(y), 0), y) for y in blocks), schema.is_sparse)
        return decode(X, schema), target.decode(y)

    def impute(self, X: Any, y: Any = None) -> Any:
        """Fill each gap with its conditional mean, or its most probable level.

        Levels that hardly go together are chosen again, the surest first. Those of a `Table` are
        the most probable together. A mean need not be a value that its column can hold, such as a
        whole number; `sample(given=X)` draws values that are.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Labels to condition on; some may be missing.

        Returns
        -------
        table of shape (n_rows, n_features)
            Like X, extra columns included. Gaussian columns, and those with fractions, are float.
        """
        evidence = Evidence.read(X, self._fit.schema, self._fit.target, y)
        guess = partial(best_guess, self._state, self._fit.schema.sizes)
        return evidence.write(self._fill(evidence, lambda x, labels: (guess(x, labels), labels))[0])

    def _within_dtypes(self, draw: Complete) -> Complete:
        def complete(X: Array, y: Array) -> Row:
            filled, y = draw(X, y)
            return within_dtypes(filled, np.isnan(X), self._fit.schema), y

        return complete

    def _densities(
        self, X: Any, function: Callable[[Matrix], Array], tail: tuple[int, ...]
    ) -> Array:
        def answer(encoded: Encoded) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                result = encoded.map(function, cells_per_row, tail)
            result[encoded.unseen_rows] = -np.inf
            return np.fmax(result, -np.inf, out=result)  # NaN comes from overflow, far in a tail

        cells_per_row = self._state.cells_per_row
        return self._by_rows(X, answer, tail)

    def _fill(self, evidence: Evidence, complete: Complete) -> tuple[Matrix, Array]:
        """Complete the rows that have something unknown, a block at a time."""
        schema, state = self._fit.schema, self._state

        def block(rows: slice) -> tuple[Array, Array]:
            X, y = dense(evidence.encoded[rows]).copy(), evidence.y[rows].copy()
            open_rows = np.flatnonzero(
                np.isnan(X[:, ~schema.empty]).any(1) | ((y < 0) & evidence.open_labels)
            )
            if open_rows.size:
                possible = state.log_density(X[open_rows], y[open_rows]) > -np.inf
                if not possible.all():
                    row = open_rows[possible.argmin()]
                    found = describe(X[row], y[row], schema, self._fit.target)
                    raise ValueError(
                        f"Row {rows.start + row} ({found}) is impossible: it has probability zero."
                    )
                X[open_rows], y[open_rows] = complete(X[open_rows], y[open_rows])
            return X, y

        cells = max(state.cells_per_row, schema.n_columns * len(self._fit.target.classes))
        blocks = list(row_blocks(len(evidence.y), cells, WORK_CELLS)) or [slice(0, 0)]
        return _join(map(block, blocks), evidence.table.is_sparse)


class JointQueries[S: JointState](Queries[S], Classifier[S]):
    """A classifier that knows p(x, y)."""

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
        return self._densities(X, lambda block: state.log_joint(block).T, self.classes_.shape)


def _join(blocks: Any, as_sparse: bool) -> tuple[Matrix, Array]:
    X, y = zip(*((sparse.csr_array(x) if as_sparse else x, y) for x, y in blocks), strict=True)
    return sparse.vstack(X, format="csr") if as_sparse else np.vstack(X), np.concatenate(y)
