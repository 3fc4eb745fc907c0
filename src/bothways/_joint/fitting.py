"""Fitting P(y | x) P(x) to rows with gaps: EM, with completions weighted by P(y | x)."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from bothways._data.rows import Batch
from bothways._data.schema import Schema
from bothways._generative.state import GenerativeState
from bothways._joint.conditional import (
    fit_conditional,
    log_conditional,
    only_adds_rows_up,
    repeated,
)
from bothways._util.arrays import Array, by_row_blocks, class_sums, count_gaps, dense, take_columns
from bothways._util.messages import listed, progress, warn
from bothways._util.scores import LOG_IMPOSSIBLE, log_softmax, of_class
from bothways._util.weighting import takes_weights

_MAX_ITERATIONS, _TOLERANCE = 60, 1e-3  # of the mean change in P(y | x), over all rows
_MOST_EACH, _FEWEST_EACH, _CANDIDATE_CELLS = 64, 12, 2**20
_FEWEST_EFFECTIVE, _MOST_TOPPED_UP = 4, 1024
_FEWEST_ADDED_ROWS, _CELLS_OF_A_DRAW = 4000, 256
_LEAST_FIRST_SCORE = -5  # so that an overconfident marginal rules out no completion at the start
_STREAM = 2**20  # of random numbers, apart from those of the queries' rounds


class _Candidates:
    """Completions of gappy rows, drawn once and then reweighted. A row with too few gets more."""

    def __init__(self, rows: Batch, marginal: GenerativeState, rng: np.random.Generator) -> None:
        self.rows, self.rng, self.owner = rows, rng, np.empty(0, int)
        self.X, self.log_proposal = rows.X[:0], np.empty(0)
        self.each = int(np.clip(_CANDIDATE_CELLS // rows.X.size, _FEWEST_EACH, _MOST_EACH))
        self.by_class = marginal.network.has_classes
        self.add(np.arange(len(rows.y)).repeat(self.each), marginal)

    def add(self, owner: Array, marginal: GenerativeState) -> None:
        complete, unknown = marginal.completer(self.rng), -1 if self.by_class else 0
        X = by_row_blocks(
            lambda x: complete(x, np.full(len(x), unknown))[0],
            self.rows.X[owner],
            _CELLS_OF_A_DRAW,
            0,
        )
        self.X, self.owner = np.vstack([self.X, X]), np.append(self.owner, owner)
        self.log_proposal = np.append(self.log_proposal, self._log_marginal(marginal, X, owner))

    def _log_marginal(self, marginal: GenerativeState, X: Array, owner: Array) -> Array:
        if self.by_class:  # it stays as it is, and cancels
            return np.zeros(len(X))
        return _log_joint(marginal, X)[0] - _log_joint(marginal, self.rows.X)[0, owner]

    @property
    def y(self) -> Array:
        return self.rows.y[self.owner]

    def shares(self, marginal: GenerativeState, log_label: Array) -> Array:
        """Return each completion's probability among those of its row."""
        logs = log_label + self._log_marginal(marginal, self.X, self.owner) - self.log_proposal
        logs, peak = np.maximum(logs, LOG_IMPOSSIBLE), np.full(len(self.rows.y), -np.inf)
        np.maximum.at(peak, self.owner, logs)
        mass = np.exp(logs - peak[self.owner])
        return mass / np.bincount(self.owner, mass)[self.owner]

    def weights(self, share: Array) -> Array:
        return share * self.rows.weight[self.owner]

    def wanting(self, share: Array) -> Array:
        """List rows whose weight falls on very few completions, once for each to be added."""
        count = np.bincount(self.owner)
        poor = (np.bincount(self.owner, share**2) > 1 / _FEWEST_EFFECTIVE) & (
            count < _MOST_TOPPED_UP
        )
        added = np.flatnonzero(poor).repeat(3 * count[poor])
        return (
            added
            if (len(share) + len(added)) * self.X.shape[1]
            < 4 * max(_CANDIDATE_CELLS, self.each * self.rows.X.size)
            else added[:0]
        )

    def resampled(self, share: Array, each: int, offset: Array) -> Batch:
        """Keep a few completions of each row, evenly spaced along their shares."""
        order, n_rows = self.owner.argsort(stable=True), len(self.rows.y)
        points = np.arange(n_rows)[:, None] + (np.arange(each) + offset[:, None]) / each
        found = order[share[order].cumsum().searchsorted(points.ravel()).clip(max=len(order) - 1)]
        kept, count = np.unique(found, return_counts=True)
        return Batch(self.X[kept], self.y[kept], self.rows.weight[self.owner[kept]] * count / each)


def fit_by_em(
    conditional: Any,
    marginal: GenerativeState,
    refit_marginal: Callable[[Batch], GenerativeState],
    batch: Batch,
    schema: Schema,
    classes: Array,
    seed: int,
) -> tuple[Any, GenerativeState]:
    """Return the fitted conditional, and the marginal once it has heard of the labels.

    A marginal that is a sum over the classes has done so already, and stays as it is.
    """
    inputs, labelled = np.flatnonzero(~schema.empty), batch.y >= 0
    gappy = labelled & (count_gaps(take_columns(batch.X, inputs)) > 0)
    if not gappy.any():
        return fit_conditional(conditional, batch.take(labelled), schema, classes), marginal
    _warn_of_unseen_columns(batch.take(labelled), schema, classes)
    batch, rng = batch._replace(X=dense(batch.X)), np.random.default_rng([seed, _STREAM])
    whole = batch.take(labelled & ~gappy)
    rows = batch.take(gappy)
    is_weighted = takes_weights(conditional)
    candidates = _Candidates(rows if is_weighted else repeated(conditional, rows), marginal, rng)
    kept_per_row = (
        int(np.clip(max(_FEWEST_ADDED_ROWS, len(batch.y)) // len(rows.y), 2, candidates.each))
        if is_weighted and only_adds_rows_up(conditional)
        else 1
    )
    offset = rng.uniform(1e-6, 1 - 1e-6, len(candidates.rows.y))
    last_log_label = np.zeros(len(candidates.y))
    least_change: Any = np.inf
    if candidates.by_class:
        last_log_label = np.maximum(
            of_class(log_softmax(_log_joint(marginal, candidates.X)), candidates.y),
            _LEAST_FIRST_SCORE,
        )
    share, at_mode = candidates.shares(marginal, last_log_label), _at_the_mode(conditional)
    for _ in progress(range(_MAX_ITERATIONS), "EM"):
        completed = whole.joined(candidates.resampled(share, kept_per_row, offset))
        with warnings.catch_warnings(record=True, action="always") as remarks:
            fitted = fit_conditional(at_mode, completed, schema, classes)
        log_label = of_class(log_conditional(fitted, candidates.X, schema, inputs), candidates.y)
        change = np.abs(np.exp(log_label) - np.exp(last_log_label)) @ candidates.weights(share)
        change /= batch.weight[labelled].sum()
        # It has converged, or is down to its Monte Carlo error.
        if not _TOLERANCE < change < least_change:
            break
        if (wanting := candidates.wanting(candidates.shares(marginal, log_label))).size:
            candidates.add(wanting, marginal)
            added = log_conditional(fitted, candidates.X[-len(wanting) :], schema, inputs)
            log_label = np.append(log_label, of_class(added, candidates.y[-len(wanting) :]))
        share = candidates.shares(marginal, log_label)
        last_log_label, least_change = log_label, change
        if not candidates.by_class:
            weighted = Batch(candidates.X, candidates.y, candidates.weights(share))
            marginal = refit_marginal(batch.take(~gappy).joined(weighted.take(share > 1e-12)))
    else:
        warn(f"EM over the gaps did not converge in {_MAX_ITERATIONS} steps.", ConvergenceWarning)
    if at_mode is not conditional:
        return fit_conditional(conditional, completed, schema, classes), marginal
    for remark in remarks or ():
        warn(str(remark.message), remark.category)
    return fitted, marginal


def _warn_of_unseen_columns(batch: Batch, schema: Schema, classes: Array) -> None:
    seen = class_sums(1.0 - np.isnan(dense(batch.X)), batch.y, batch.weight, len(classes))
    if (unseen := (seen == 0) & ~schema.empty & seen.any(1, keepdims=True)).any():
        warn(
            f"Class {listed(classes[unseen.any(1)])} has no value in column "
            f"{listed(schema.named(np.flatnonzero(unseen.any(0))))}, so the rows cannot say how "
            "that column bears on it. If the column does not apply, make that a level of its own."
        )


def _at_the_mode(conditional: Any) -> Any:
    samples = hasattr(conditional, "to_arviz") and conditional.inference != "map"
    return clone(conditional).set_params(inference="map") if samples else conditional


def _log_joint(marginal: GenerativeState, X: Array) -> Array:
    return by_row_blocks(marginal.log_joint, X, max(marginal.cells_per_row, X.shape[1]))
