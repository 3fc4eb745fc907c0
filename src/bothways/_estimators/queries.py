"""Questions that any joint distribution answers, from its density and its completions."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from bothways._data.decoding import decode, within_dtypes
from bothways._data.encoding import Encoded
from bothways._data.evidence import Evidence, describe, read_assignment
from bothways._data.rows import Complete, Row
from bothways._estimators.base import Estimator
from bothways._estimators.classifier import Classifier
from bothways._inference.settings import read_random_state
from bothways._inference.state import JointState
from bothways._queries.imputation import best_guess
from bothways._util.arrays import WORK_CELLS, Array, Matrix, dense, row_blocks
from bothways._util.messages import listed

_LEAST_LOG_EVIDENCE = -1e9  # below it, a difference of two log densities is mostly rounding


class Queries[S: JointState](Estimator[S]):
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
            -inf for a row with a level that training never saw.
        """
        state = self._state
        return self._densities(X, lambda x: state.log_density(x, np.full(x.shape[0], -1)), ())

    def outlier_pvalue(self, X: Any) -> Array:
        """Return the chance that a row from the model has a p(x) as low or lower.

        The model's rows are given the same gaps, so values compare between rows with
        different gaps. They come from 10,000 seeded simulated rows, and are at least 1e-4
        unless p(x) is 0.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        encoded = self._encode(X)
        if not encoded.n_rows:
            return np.empty(0)
        return np.where(encoded.unseen_rows, 0, self._state.outlier_pvalues(encoded[:]))

    def log_prob(
        self, values: Mapping[Hashable, Any], given: Mapping[Hashable, Any] | None = None
    ) -> float:
        """Return log P(values | given); see `prob`.

        Parameters
        ----------
        values, given : dict of column to value

        Returns
        -------
        float
        """
        given = {} if given is None else given
        evidence = self._log_evidence(given)
        read_assignment(values, self._fit.schema, self._fit.target, "values")
        if both := [name for name in values if name in given]:
            raise ValueError(f"Column {listed(both)} is in both values and given.")
        X, y = read_assignment({**given, **values}, self._fit.schema, self._fit.target, "values")
        return float(self._state.log_density(X, y)[0] - evidence)

    def prob(
        self, values: Mapping[Hashable, Any], given: Mapping[Hashable, Any] | None = None
    ) -> float:
        """Return P(values | given), for any columns given any others.

        Parameters
        ----------
        values : dict of column to value
            The target counts as a column.
        given : dict of column to value, optional

        Returns
        -------
        float
            A probability, or a density where `values` is continuous.
        """
        return float(np.exp(self.log_prob(values, given)))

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
            Values held fixed in all rows, or a table whose gaps are drawn. Either may
            include the target.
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
            X, y = self._fill(evidence, self._completer(rng))
            return evidence.write(X), target.decode(y, evidence.encoded.index)

        self._log_evidence(given or {})
        row, label = read_assignment(given or {}, schema, target, "given")
        complete = self._completer(rng, (row, label))
        sizes = [
            rows.stop - rows.start for rows in row_blocks(n or 1, schema.n_columns, WORK_CELLS)
        ]
        X, y = _join(
            (complete(row.repeat(size, 0), label.repeat(size)) for size in sizes), schema.is_sparse
        )
        return decode(X, schema), target.decode(y)

    def impute(self, X: Any, y: Any = None) -> Any:
        """Fill each gap with its conditional mean, or its most probable level.

        Levels that hardly go together are chosen again, the surest first. Those of a `Table` are
        the most probable together.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Labels to condition on; some may be missing.

        Returns
        -------
        table of shape (n_rows, n_features)
            Like X, extra columns included, but Gaussian columns are always float.
        """
        evidence = Evidence.read(X, self._fit.schema, self._fit.target, y)
        guess = partial(best_guess, self._state, self._fit.schema.sizes)
        return evidence.write(self._fill(evidence, lambda x, labels: (guess(x, labels), labels))[0])

    def _completer(self, rng: np.random.Generator, given: Row | None = None) -> Complete:
        draw, schema = self._state.completer(rng, given), self._fit.schema

        def complete(X: Array, y: Array) -> Row:
            filled, y = draw(X, y)
            return within_dtypes(filled, np.isnan(X), schema), y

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

    def _log_evidence(self, given: Mapping[Hashable, Any]) -> float:
        X, y = read_assignment(given, self._fit.schema, self._fit.target, "given")
        evidence = float(self._state.log_density(X, y)[0]) if given else 0.0
        if not evidence > _LEAST_LOG_EVIDENCE:
            raise ValueError(
                f"The evidence {dict(given)!r} is impossible: its probability is zero, or too "
                "near zero to condition on."
            )
        return evidence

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
