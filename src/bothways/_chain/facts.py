"""What a user is told of a fitted chain, in which no hidden column appears."""

from collections.abc import Sequence

import numpy as np

from bothways._chain.model import Links
from bothways._chain.rules.book import Rules
from bothways._util.arrays import Array
from bothways._util.messages import listed

type Parents = dict[int, tuple[Array, float]]  # the columns that each is given, and their nats


def in_the_tables_terms(links: Links, found: Parents) -> Parents:
    """Add what rules read to what links do, and let a column stand for those in its aid."""
    rules, merged = links.rules, {}
    for j in (j for j in links.order if j not in rules.hidden):
        aids = [k for k in rules.hidden if rules.hidden[k] == j and k in found]
        own = [found[k] for k in (*aids, j) if k in found]
        if not (own or j in rules.derived):
            continue
        given = [
            *sorted(rules.needs[j] if rules.is_ruled(j) else ()),
            *(k for columns, _ in own for k in columns),
        ]
        given = [*dict.fromkeys(rules.hidden.get(k, k) for k in given)]
        strength = sum(nats for _, nats in own) if own else np.inf
        merged[j] = np.array([k for k in given if k != j], int), strength
    return merged


def described(rules: Rules, parents: Parents, texts: Sequence[str]) -> dict[str, str]:
    """Describe links and rules, for printing."""
    schema = rules.schema
    near = [f"{text} ({np.floor(1000 * share) / 10:g}%)" for text, share in rules.shares.items()]
    withheld = (
        [listed(schema.named(pooled))]
        if (pooled := [j for j in schema.pooled if schema.sizes[j] > 1])
        else []
    )
    links = [
        f"{schema.named([j])[0]}"
        + f" given {', '.join(map(str, schema.named(given[:3])))}" * bool(len(given))
        + ", ..." * (len(given) > 3)
        for j, (given, strength) in parents.items()
        if strength < np.inf
    ]
    facts = {"links": links, "rules": texts, "near rules": near, "rare names": withheld}
    return {name: "\n".join(lines) for name, lines in facts.items() if lines}
