"""The order of a chain's columns."""

from collections.abc import Sequence

import numpy as np

from bothways._chain.rules.book import Rules
from bothways._util.arrays import Array

_MANY_LEVELS, _FEW_GAPS, _MOSTLY = 12, 0.02, 0.5


def chain_order(
    rules: Rules,
    X: Array,
    first: Sequence[int],
    within: Array | None = None,
    last: int | None = None,
) -> list[int]:
    """Put a column after those that its rules need, and a derived one as soon as it can be.

    Many levels are easier to read than to predict, so they lead, and then dates, whose cycles any
    link can read. Columns with gaps come late, where fewer links read them. Otherwise levels
    precede numbers, and coarse numbers fine ones.
    In groups, those of few values go by their share of variance `within`, as own columns lead.
    The `last` is an outcome, which is simpler given the others than they are given it.
    """
    schema, order = rules.schema, list[int]()

    def rank(j: int) -> tuple[float, ...]:
        size, gaps = schema.sizes[j], np.mean(np.isnan(X[:, j]) & ~rules.empties(j, X))
        late, n_values = np.ceil(3 * gaps) * (gaps > _FEW_GAPS), len(np.unique(X[:, j]))
        if j == last:
            return (np.inf,)
        if (size > _MANY_LEVELS and not schema.ordered[j]) or (j in rules.codes and not late):
            return -1, -(size or n_values)
        if j in schema.dates and not late:
            return -1, 0, n_values
        if within is not None and n_values <= _MANY_LEVELS:
            return late, -1, round(within[j], 9)
        return late, not size, -size, n_values

    def place(j: int) -> None:
        if j not in order:
            for needed in sorted(rules.needs.get(j, ()), key=ranks.__getitem__):
                place(needed)
            order.append(j)

    names = schema.named()  # which break ties, so that the table's own order has no say
    ranks = {j: (rank(j), str(names[j])) for j in np.flatnonzero(~schema.empty).tolist()}
    for j in first:
        place(j)
    # A column that its link mostly draws has no reason to come sooner than others like it.
    gates, loose = (
        rules.gates,
        {j for j in rules.shared if np.mean(np.isnan(rules.gives(j, X))) > _MOSTLY},
    )
    follows = {j for j in ranks if rules.is_ruled(j)} - loose
    every = sorted(ranks.keys() - gates, key=ranks.__getitem__)
    for j in every:
        if j not in follows or schema.sizes[j] > _MANY_LEVELS or rules.needs[j] <= gates:
            place(j)
        while ready := [
            k
            for k in every
            if k in follows and k not in order and set() < rules.needs[k] - gates <= set(order)
        ]:
            for k in ready:
                place(k)
    return order
