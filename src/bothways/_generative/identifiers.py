"""A warning for columns of whole numbers that name their rows, and measure nothing."""

import re

from bothways._core.shortcuts import Trait
from bothways._data.identifiers import number_identifiers
from bothways._data.rows import Reservoir, Rows
from bothways._data.schema import Schema
from bothways._generative.network import Network
from bothways._util.arrays import dense
from bothways._util.messages import listed, warn

_FEWEST_ROWS = 50
_NAMED_SO = re.compile(r"(^|[\W_])(?i:id|key|index|rownames|unnamed)($|[\W_])|[a-z](Id|ID)$")


def warn_of_identifiers(network: Network, rows: Rows, schema: Schema) -> None:
    """Look at every column of a flexible model, and at those of others that are named so."""
    if schema.is_sparse or schema.n_rows < _FEWEST_ROWS:
        return
    suspects = {
        j for f in network.features.having(Trait.FLEXIBLE) for j in f.columns.index.tolist()
    }
    suspects |= {j for j, name in enumerate(schema.names or ()) if _NAMED_SO.search(str(name))}
    if not (
        numbers := sorted(j for j in suspects if not (schema.has_levels[j] or j in schema.dates))
    ):
        return
    X = rows.sum(lambda batch: Reservoir.of(batch._replace(X=dense(batch.X)))).batch.X
    keys = number_identifiers(schema, X, in_any_step=True)
    if found := sorted({*keys.forgotten, *keys.renumbered}.intersection(numbers)):
        warn(
            f"Column {listed(schema.named(found))} looks like an identifier: its whole numbers "
            "never repeat. It is modelled as a measure, so generated values repeat and new rows "
            "are outliers. Drop it."
        )
