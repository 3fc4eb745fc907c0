"""A design matrix for one visit to many rows, in which those that are alike share their work."""

import numpy as np
import pandas as pd

from bothways._regression.predictor import DesignMatrix, Predictor
from bothways._regression.terms import Bases
from bothways._util.arrays import Array, offsets


class DistinctDesign(DesignMatrix):
    """Each term is worked out at the distinct values of its columns. It gives no Hessian."""

    def __init__(self, predictor: Predictor, bases: Bases) -> None:
        super().__init__(predictor.using([]), bases)
        X, self.predictor, self._parts = bases.X, predictor, list[tuple[Array, ...]]()
        by_column = {j: pd.factorize(X[:, j], use_na_sentinel=False)[0] for j in predictor.columns}
        starts, (output, function) = offsets(predictor.lengths), predictor.places
        for columns in dict.fromkeys(term.columns for term in predictor.terms):
            codes = np.zeros(len(X), int)
            for k, j in enumerate(columns):
                codes = pd.factorize(codes * len(X) + by_column[j])[0] if k else by_column[j]
            one_of_each = np.empty(codes.max() + 1, int)
            one_of_each[codes] = np.arange(len(X))
            own = [t for t, term in enumerate(predictor.terms) if term.columns == columns]
            at = np.hstack([starts[t] + np.arange(predictor.lengths[t]) for t in own])
            values = np.vstack([*map(Bases(X[one_of_each]), (predictor.terms[t] for t in own))])
            self._parts.append((codes, at, values, np.unique(output[np.isin(function, at)])))

    def _of_terms(self, table: Array, dtype: type) -> Array:
        sums = np.zeros((len(table), self.functions.shape[1]))
        for codes, at, values, outputs in self._parts:
            for r in outputs:
                sums[r] += (table[r, at] @ values)[codes]
        return sums

    def _by_function(self, by_sum: Array, dtype: type) -> Array:
        found = np.zeros((len(by_sum), self.predictor.lengths.sum()))
        for codes, at, values, outputs in self._parts:
            for r in outputs:
                found[r, at] = values @ np.bincount(codes, by_sum[r])
        return found
