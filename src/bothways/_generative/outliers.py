"""A generative model's own rows, simulated to judge others by."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bothways._core.distribution import Predictive, Texts
from bothways._core.factor import Factor
from bothways._core.product import PredictiveProduct, Product
from bothways._data.rows import Row
from bothways._generative.network import Network
from bothways._queries.ranks import LastReference, Reference, ScoreTail, ranks
from bothways._util.arrays import Array, Matrix, by_row_blocks, group_rows, members
from bothways._util.messages import progress
from bothways._util.scores import draw_index, log_sum_exp, of_class

_PARAMETER_SETS, _ROWS_PER_SET = 200, 50
_LONGEST_GROWN = 4096

type OneDraw = Callable[[np.random.Generator], Product]


class Judge:
    """Ranks each row's density among those of simulated rows, which are given its gaps."""

    def __init__(self, network: Network, predictive: Predictive, one_draw: OneDraw) -> None:
        self._network, self._predictive, self._one_draw = network, predictive, one_draw
        self._references = LastReference(
            lambda like: Reference(simulate(one_draw, network.classes, like), self._log_density)
        )

    def pvalues(self, X: Matrix, y: Array, held_out: ScoreTail | None) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            scores, pvalues = self._log_density(X, y), np.full(len(y), np.nan)
        conditions = np.column_stack([np.zeros(len(y)), self._network.features.conditions(X)])
        if _grows(self._predictive):
            short = np.flatnonzero(conditions[:, 1] <= _LONGEST_GROWN)
            pvalues[short] = self._of_texts(
                conditions[short, 1].astype(int), y[short], scores[short]
            )
        if (rest := np.flatnonzero(np.isnan(pvalues))).size:
            for alike in progress(members(group_rows(conditions[rest])[1]), "Outliers"):
                rows = rest[alike]
                reference = self._references.like(X[rows[:1]], conditions[rows[0]])
                pvalues[rows] = reference.pvalues(X[rows], y[rows], scores[rows], held_out)
        return pvalues

    def _log_density(self, X: Matrix, y: Array) -> Array:
        cells = max(self._predictive.cells_per_row, 1 if sparse.issparse(X) else X.shape[1])
        return of_class(by_row_blocks(lambda x: self._predictive.log_density(x)[0], X, cells), y)

    def _of_texts(self, lengths: Array, y: Array, scores: Array) -> Array:
        pvalues, (totals, which) = np.empty(len(y)), np.unique(lengths, return_inverse=True)
        if not len(y):
            return pvalues
        references = np.sort(_grown(self._predictive, self._one_draw, totals))
        for by_label, alike in zip(references.swapaxes(0, 1), members(which), strict=True):
            for labelled, reference in enumerate(by_label):
                rows = alike[(y[alike] >= 0) == labelled]
                pvalues[rows] = ranks(reference, scores[rows])
        return pvalues


def simulate(one_draw: OneDraw, classes: Factor, like: Matrix) -> Row:
    """Draw complete rows from the predictive, always the same ones."""
    rng, rows, parts, labels = np.random.default_rng(0), like[np.zeros(_ROWS_PER_SET, int)], [], []
    for _ in range(_PARAMETER_SETS):
        distribution = one_draw(rng)
        labels.append(draw_index(np.exp(distribution.parts[classes].log_density(rows)[0]), rng))
        drawn = distribution.replicate(rows, labels[-1], rng)
        parts.append(sparse.csr_array(drawn) if sparse.issparse(like) else drawn)
    X = sparse.vstack(parts, format="csr") if sparse.issparse(like) else np.vstack(parts)
    return X, np.concatenate(labels)


def _grows(predictive: Predictive) -> bool:
    parts = list(predictive.parts.values()) if isinstance(predictive, PredictiveProduct) else []
    return len(parts) == 2 and isinstance(parts[1], Texts)


def _grown(predictive: Predictive, one_draw: OneDraw, totals: Array) -> Array:
    """Score texts at every length on their way: (without and with the label, totals, texts)."""
    assert isinstance(predictive, PredictiveProduct)
    (classes, words), nothing, found = predictive.parts.values(), np.empty((_ROWS_PER_SET, 0)), []
    for seed in progress(range(_PARAMETER_SETS), "Outliers", _PARAMETER_SETS):
        rng = np.random.default_rng(seed)
        drawn_classes, drawn_words = one_draw(rng).parts.values()
        assert isinstance(drawn_words, Texts)
        y = draw_index(np.exp(drawn_classes.log_density(nothing)[0]), rng)
        texts = drawn_words.draw_texts(y, totals.max(), rng)
        scores = words.log_prefixes(texts)[totals] + classes.log_density(nothing)[0]
        found.append([log_sum_exp(scores, 1), of_class(scores, y)])
    return np.concatenate(found, axis=-1)
