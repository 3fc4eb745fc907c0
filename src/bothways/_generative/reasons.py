"""What lies behind a row's score: each column's part in it, and its latent class."""

from functools import partial

import numpy as np

from bothways._generative.state import GenerativeState
from bothways._util.arrays import Array, Matrix, dense, hiding
from bothways._util.scores import LOG_IMPOSSIBLE, label_scores, softmax
from bothways.families._mixture.density import MixtureRows


class ByColumn:
    """A state's terms, with those of several columns split as the columns are revealed in turn."""

    def __init__(self, state: GenerativeState) -> None:
        place = np.arange(state.network.width, dtype=float)
        for index, constants in state.features.located_constants():
            if order := constants.column_order:
                place[index[order]] = np.sort(index)
        self.state = state
        self.turns = [columns[place[columns].argsort()] for columns in state.term_columns()]

    def term_columns(self) -> list[Array]:
        return [part for turns in self.turns for part in np.array_split(turns, max(len(turns), 1))]

    def terms(self, X: Matrix) -> Array:
        whole, parts = self.state.terms(X), []
        for t, turns in enumerate(self.turns):
            so_far = map(partial(self._without, X, t), (turns[k:] for k in range(1, len(turns))))
            totals = np.stack([*so_far, whole[..., t]], -1)
            # Once a class is impossible, later columns add nothing.
            with np.errstate(invalid="ignore"):
                parts.append(np.nan_to_num(np.diff(totals, prepend=0), neginf=-np.inf))
        return np.concatenate(parts, -1)

    def _without(self, X: Matrix, t: int, hidden: Array) -> Array:
        return self.state.terms(hiding(dense(X), hidden))[..., t]


def component_shares(state: GenerativeState, X: Matrix, y: Array) -> Array:
    """Return P(class and component | row) in the first mixture: (rows, classes * components)."""
    parts = state.at_point.parts
    mixed, mixture = next((f, part) for f, part in parts.items() if isinstance(part, MixtureRows))
    others = sum(part.discriminants(f.cells(X)) for f, part in parts.items() if f is not mixed)
    scores = (mixture.component_scores(mixed.cells(X)) + np.expand_dims(others, 2))[0]
    scores = np.maximum(scores, LOG_IMPOSSIBLE) + label_scores(y, len(scores))[0, :, None]
    return softmax(scores.reshape(-1, len(y)), 0).T
