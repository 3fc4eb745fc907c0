"""Class scores of a table's rows, and their terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bothways._data.encoding import Encoded
from bothways._inference.fitted import Fitted, GraphClassifier, State
from bothways._util.arrays import Array, require_room
from bothways._util.messages import distinct, warn


def over_scores(
    state: State,
    scores_of: Callable[[Encoded, slice], Array],
    cells_per_row: float,
    finish: Callable[[Array], Array],
    tail: tuple[int, ...],
    dtype: Any,
    encoded: Encoded,
) -> Array:
    """Finish the scores (..., classes, rows) of each block into rows of the result."""
    n_impossible = 0

    def block_result(rows: slice) -> Array:
        nonlocal n_impossible
        scores = scores_of(encoded, rows)
        if not np.isfinite(scores.sum()):
            impossible = ~np.isfinite(scores.max(-2, keepdims=True))
            n_impossible += int(impossible.reshape(-1, scores.shape[-1]).any(0).sum())
            if impossible.any():
                scores = np.where(impossible, state.class_scores(), scores)
        return finish(scores)

    with np.errstate(over="ignore", invalid="ignore"):
        result = encoded.map(block_result, cells_per_row, tail, dtype)
    encoded.warn_of_unseen()
    if n_impossible:
        warn(
            f"{n_impossible:,} of the rows have probability zero under every class, and are "
            "given the class probabilities. With alpha above 0 no level is impossible."
        )
    return result


def scores_over_draws(state: Any, finish: Any, tail: tuple[int, ...], encoded: Encoded) -> Array:
    """Finish the scores under every posterior draw."""
    scorer = state.scorer(lambda: encoded[:])

    def scores(encoded: Encoded, rows: slice) -> Array:
        return scorer.discriminants(encoded[rows])

    cells = 4 * scorer.cells_per_row  # small blocks, which stay in the cache to be transposed
    return over_scores(state, scores, cells, finish, tail, float, encoded)


def explanation(fit: Fitted[GraphClassifier], encoded: Encoded) -> tuple[Array, list[str]]:
    """Return centred terms (rows, classes, terms) in the order of the columns, and their labels."""
    schema, state = fit.schema, fit.state
    owners = state.term_columns()
    order = sorted(
        range(len(owners)), key=lambda t: owners[t].min(initial=schema.n_columns) if t else -1
    )
    tail = (len(fit.target.classes), len(order))
    require_room((encoded.n_rows, *tail), "The explanation", "Pass fewer rows.")

    def centred_terms(rows: slice) -> Array:
        terms = state.terms(encoded[rows])[..., order]
        terms[:, np.isneginf(terms.sum(-1)).all(0), 1:] = 0  # an impossible row says nothing
        finite = np.isfinite(terms)
        return (terms - np.where(finite, terms, 0).sum(0) / finite.sum(0)).transpose(1, 0, 2)

    values = encoded.map(centred_terms, tail[0] * tail[1], tail)
    encoded.warn_of_unseen()
    names = [schema.named(owners[t].tolist()) for t in order[1:]]
    return values, distinct(["baseline", *(" & ".join(map(str, term)) for term in names)])
