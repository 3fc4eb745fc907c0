"""Which rows are odd under a joint distribution, and why."""

from typing import Any

import numpy as np
import pandas as pd

from bothways._data.encoding import Encoded
from bothways._data.target import read_labels, warn_if_shuffled
from bothways._estimators.base import Estimator
from bothways._inference.state import JointState
from bothways._queries.cells import odd_cells
from bothways._util.arrays import WORK_CELLS, Array, dense, require_room, row_blocks
from bothways._util.messages import progress, warn

_MANY_COLUMNS, _ROWS_PER_COLUMN = 10, 16


class Outliers[S: JointState](Estimator[S]):
    """Checks of rows and cells against the model's own."""

    def outlier_pvalue(self, X: Any, y: Any = None) -> Array:
        """Return the chance that a row from the model has a p(x) as low or lower.

        The model's rows are given the same gaps, so values compare between rows with
        different gaps. They come from 10,000 seeded simulated rows, and are at least 1e-4
        unless p(x) is 0. Histograms and trees fit their own rows better than new ones, so on a
        small table they flag too few of the first and too many of the second.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            A row that has a label is judged by p(x, y), so that a wrong label shows.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        encoded, labels = self._labelled(X, y)
        if not encoded.n_rows:
            return np.empty(0)
        n_binned, n_rows = len(self._state.steps()), self._fit.schema.n_rows
        if n_binned >= _MANY_COLUMNS and n_rows < _ROWS_PER_COLUMN * n_binned:
            warn(
                f"{n_binned} binned columns were learnt from {n_rows} rows, so ordinary new rows "
                "get p-values that are too low. Use them only to rank rows."
            )
        return np.where(encoded.unseen_rows, 0, self._state.outlier_pvalues(encoded[:], labels))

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
            NaN at gaps, and 0 for a level that training never saw.
        """
        (encoded, labels), schema, state = self._labelled(X, y), self._fit.schema, self._state
        require_room((encoded.n_rows, schema.n_columns), "The explanation", "Pass fewer rows.")
        pvalues = np.empty((encoded.n_rows, schema.n_columns))
        width = schema.n_columns * len(self._fit.target.classes)
        blocks = list(row_blocks(encoded.n_rows, max(state.cells_per_row, width), WORK_CELLS))
        for rows in progress(blocks, "Judging cells", len(blocks)):
            pvalues[rows] = odd_cells(state, schema.sizes, dense(encoded[rows]), labels[rows])
        for j, rows_of_unseen in encoded.unseen_cells.items():
            pvalues[rows_of_unseen, j] = 0
        table = pd.DataFrame(pvalues, encoded.index, pd.Index(schema.named(), tupleize_cols=False))
        if not isinstance(X, pd.DataFrame) or schema.names is None:
            return table
        order = schema.positions(tuple(X.columns), X.shape[1], type(self).__name__)
        return table if order is None else table.iloc[:, order.argsort()]

    def _labelled(self, X: Any, y: Any) -> tuple[Encoded, Array]:
        encoded, target = self._encode(X), self._fit.target
        if y is None or target.name is None:
            return encoded, np.full(encoded.n_rows, -1)
        warn_if_shuffled(X, y=y)
        return encoded, target.encode(read_labels(y, encoded.n_rows)).astype(np.intp)
